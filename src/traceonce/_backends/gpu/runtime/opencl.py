"""The OpenCL driver, through pyopencl."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np
import pyopencl as cl

from traceonce._backends.gpu.c.dialects import OPENCL
from traceonce._backends.gpu.runtime.driver import BlasProduct, Block
from traceonce._errors import DeviceError
from traceonce._ir.graph.types import Array
from traceonce._schedule.grids.limits import GROUP_SIZE

P = ParamSpec("P")
R = TypeVar("R")

_I64 = struct.Struct("q")


def _translating_errors(call: Callable[P, R]) -> Callable[P, R]:
    @functools.wraps(call)
    def translated(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return call(*args, **kwargs)
        except cl.Error as error:
            kind = MemoryError if isinstance(error, cl.MemoryError) else DeviceError
            raise kind(f"OpenCL: {error}") from None

    return translated


def drivers() -> list[Callable[[], OpenCL]]:
    """What opens each device, with the graphics cards first. Raises if there is none."""
    found, reasons = [], []
    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        platforms, reasons = [], [str(error)]
    for platform in platforms:
        try:
            found += platform.get_devices()
        except cl.Error as error:  # One vendor's driver without a card must not hide the others.
            reasons.append(f"{platform.name}: {error}")
    found = [each for each in found if each.max_work_group_size >= GROUP_SIZE]
    if not found:
        why = "; ".join(reasons) or f"none has work groups of {GROUP_SIZE} threads"
        raise DeviceError(
            f"no OpenCL device was found ({why}). Install the OpenCL driver of your card, or PoCL "
            "to run on the processor"
        )
    found.sort(key=lambda each: not each.type & cl.device_type.GPU)
    return [functools.partial(OpenCL, each) for each in found]


class OpenCL:
    dialect, has_blas = OPENCL, False

    @_translating_errors
    def __init__(self, device: Any) -> None:
        self._context = cl.Context([device])
        self._queue = cl.CommandQueue(self._context)
        self._last: Any = None
        """The event of the last work that was queued."""
        self._largest: int = device.max_mem_alloc_size
        self._options = ["-w"]
        if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self._options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        self.description: str = device.name.strip()
        self.memory_size: int = device.global_mem_size
        self.has_float64 = "cl_khr_fp64" in device.extensions.split()

    def expect_others(self) -> None:
        """No other library is given our memory."""

    @_translating_errors
    def allocate(self, nbytes: int) -> Block:
        if nbytes > self._largest:
            raise MemoryError(f"OpenCL: this device takes at most {self._largest} bytes at once")
        block = cl.Buffer(self._context, cl.mem_flags.READ_WRITE, nbytes)
        self.clear(block, 0, 1)  # Most drivers find the memory only at its first use.
        return block

    @_translating_errors
    def upload(self, target: Block, source: Array) -> None:
        cl.enqueue_copy(self._queue, target, source)

    @_translating_errors
    def download(self, target: Array, source: Block) -> None:
        cl.enqueue_copy(self._queue, target, source)

    @_translating_errors
    def copy(self, target: Block, to: int, source: Block, start: int, nbytes: int) -> None:
        self._last = cl.enqueue_copy(
            self._queue, target, source, byte_count=nbytes, src_offset=start, dst_offset=to
        )

    @_translating_errors
    def clear(self, target: Block, start: int, nbytes: int) -> None:
        self._last = cl.enqueue_fill_buffer(self._queue, target, np.uint8(0), start, nbytes)

    @_translating_errors
    def compile(self, text: str, names: Sequence[str]) -> list[Any]:
        program = cl.Program(self._context, text).build(self._options)
        return [cl.Kernel(program, name) for name in names]

    @_translating_errors
    def launch(self, kernel: Any, groups: int, arguments: Sequence[Block | int | None]) -> None:
        for position, each in enumerate(arguments):
            kernel.set_arg(position, _I64.pack(each) if isinstance(each, int) else each)
        sizes = (groups * GROUP_SIZE,), (GROUP_SIZE,)
        self._last = cl.enqueue_nd_range_kernel(self._queue, kernel, *sizes)

    def multiply(self, product: BlasProduct, result: Block, left: Block, right: Block) -> None:
        raise DeviceError("OpenCL has no matrix product of its own")

    @_translating_errors
    def is_busy(self) -> bool:
        if self._last is None:
            return False
        self._queue.flush()
        status = self._last.command_execution_status
        if status > cl.command_execution_status.COMPLETE:
            return True
        last, self._last = self._last, None
        last.wait()  # This raises if the work has failed.
        return False
