"""The CUDA driver, through NVIDIA's cuda-bindings.

cuda.core has no stack of contexts, no plain allocations and no public error codes, so it serves
only for DLPack.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import struct
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from cuda.bindings import driver as cu

from traceonce._backends.gpu.c.dialects import CUDA
from traceonce._backends.gpu.runtime import nvrtc
from traceonce._backends.gpu.runtime.cublas import Cublas
from traceonce._backends.gpu.runtime.driver import BlasProduct
from traceonce._backends.gpu.runtime.nvrtc import compile_cubin
from traceonce._errors import DeviceError
from traceonce._ir.graph.types import Array
from traceonce._locks import cached_property
from traceonce._schedule.grids.limits import GROUP_SIZE

__all__ = ["Cuda", "compile_cubin", "drivers"]

_MOST_GROUPS = 2**31 - 1
_MOST_ARGUMENTS = 32764 // 8
"""NVRTC refuses a kernel whose parameters have more bytes."""


def drivers() -> list[Callable[[], Cuda]]:
    """What opens each card, in CUDA's own order. Raises if none can be used."""
    try:
        release = _checked(cu.cuDriverGetVersion())
    except (OSError, RuntimeError) as error:
        raise DeviceError(
            f"no NVIDIA driver was found. Install it, or run on another device ({error})"
        ) from None
    needed, _ = nvrtc.version()
    if release // 1000 < needed:  # Machine code from any minor release runs on the whole major one.
        other = ', or pip install "traceonce[cuda12]"' if release // 1000 == 12 else ""
        raise DeviceError(
            f"the NVIDIA driver is for CUDA {release // 1000}.{release % 1000 // 10}, but the "
            f"installed packages need CUDA {needed}. Update the driver{other}"
        )
    (status,) = cu.cuInit(0)
    if status not in (cu.CUresult.CUDA_SUCCESS, cu.CUresult.CUDA_ERROR_NO_DEVICE):
        raise DeviceError(f"the NVIDIA driver cannot start ({_reason(status)})")
    count = 0 if status else _checked(cu.cuDeviceGetCount())
    if not count:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        hint = "" if visible is None else f" (CUDA_VISIBLE_DEVICES is {visible!r})"
        raise DeviceError(f"the NVIDIA driver found no card{hint}")
    return [functools.partial(Cuda, number) for number in range(count)]


class Allocation:
    """An address on the card. A finalizer releases its memory along with this object."""

    __slots__ = ("__weakref__", "address")

    def __init__(self, address: int) -> None:
        self.address = address


class Context:
    """Makes a card's primary context current for a `with`, and then the caller's own again.

    Other libraries use the primary context too, so memory can be shared with them.
    """

    def __init__(self, card: Any) -> None:
        self._handle = _checked(cu.cuDevicePrimaryCtxRetain(card))

    def __enter__(self) -> None:
        _checked(cu.cuCtxPushCurrent(self._handle))

    def __exit__(self, *failure: object) -> None:
        cu.cuCtxPopCurrent()


class Cuda:
    """Its stream and modules last as long as the process, as an open device does."""

    dialect, has_float64 = CUDA, True

    def __init__(self, number: int) -> None:
        card = _checked(cu.cuDeviceGet(number))
        name = _checked(cu.cuDeviceGetName(256, card)).partition(b"\0")[0]
        self.description: str = name.decode(errors="replace")
        self.memory_size: int = _checked(cu.cuDeviceTotalMem(card))
        self._arch = _architecture(card, self.description)
        self.context = Context(card)
        with self.context:
            self._stream = _checked(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))
        self.stream_handle = int(self._stream)
        self.must_wait_for_others = False
        """Whether another library's stream may still be using memory that is back in the pool."""
        self.shared: weakref.WeakSet[Any] = weakref.WeakSet()
        """What stands for each array that another library has too."""
        self._process = os.getpid()
        # A launch takes a pointer to each argument, and has copied them all when it returns.
        self._arguments = (ctypes.c_int64 * _MOST_ARGUMENTS)()
        first = ctypes.addressof(self._arguments)
        self._pointers = (ctypes.c_void_p * _MOST_ARGUMENTS)(
            *range(first, first + 8 * _MOST_ARGUMENTS, 8)
        )

    @property
    def has_blas(self) -> bool:
        return self._blas is not None

    def expect_others(self) -> None:
        self.must_wait_for_others |= bool(self.shared)

    def allocate(self, nbytes: int) -> Allocation:
        if nbytes > self.memory_size:  # It may not even fit a size_t.
            raise MemoryError("CUDA: that is more than the card has")
        with self.context:
            address = int(_checked(cu.cuMemAlloc(nbytes)))
        return _allocation(address, self._free, address)

    def foreign_block(self, address: int, owner: object) -> Allocation:
        """Another library's memory. Its owner is held until our queued work has read it."""
        self.shared.add(block := _allocation(address, self._give_back, owner))
        return block

    def upload(self, target: Allocation, source: Array) -> None:
        self._queue(cu.cuMemcpyHtoDAsync, target.address, source.ctypes.data, source.nbytes)
        self._queue(cu.cuStreamSynchronize)

    def download(self, target: Array, source: Allocation) -> None:
        self._queue(cu.cuMemcpyDtoHAsync, target.ctypes.data, source.address, target.nbytes)
        self._queue(cu.cuStreamSynchronize)

    def copy(
        self, target: Allocation, to: int, source: Allocation, start: int, nbytes: int
    ) -> None:
        self._queue(cu.cuMemcpyDtoDAsync, target.address + to, source.address + start, nbytes)

    def clear(self, target: Allocation, start: int, nbytes: int) -> None:
        self._queue(cu.cuMemsetD8Async, target.address + start, 0, nbytes)

    def compile(self, text: str, names: Sequence[str]) -> list[Any]:
        cubin = compile_cubin(text, self._arch)
        with self.context:
            module = _checked(cu.cuModuleLoadData(cubin))
            return [_checked(cu.cuModuleGetFunction(module, name.encode())) for name in names]

    def launch(
        self, kernel: Any, groups: int, arguments: Sequence[Allocation | int | None]
    ) -> None:
        if groups > _MOST_GROUPS:
            raise DeviceError(f"CUDA runs at most {_MOST_GROUPS:,} work groups, not {groups:,}")
        words = [each.address if isinstance(each, Allocation) else each or 0 for each in arguments]
        struct.pack_into(f"{len(words)}q", self._arguments, 0, *words)
        sizes, pointers = (groups, 1, 1, GROUP_SIZE, 1, 1), ctypes.addressof(self._pointers)
        with self.context:
            self._wait_for_others()
            _checked(cu.cuLaunchKernel(kernel, *sizes, 0, self._stream, pointers, 0))

    def multiply(
        self, product: BlasProduct, result: Allocation, left: Allocation, right: Allocation
    ) -> None:
        if self._blas is None:
            raise DeviceError('cuBLAS cannot be loaded: pip install "traceonce[cuda]"')
        with self.context:
            self._wait_for_others()
            self._blas.multiply(product, result.address, left.address, right.address)

    def is_busy(self) -> bool:
        with self.context:
            outcome = cu.cuStreamQuery(self._stream)
        if outcome[0] == cu.CUresult.CUDA_ERROR_NOT_READY:
            return True
        _checked(outcome)
        return False

    @cached_property
    def _blas(self) -> Cublas | None:
        with self.context:
            try:
                return Cublas(self.stream_handle)
            except DeviceError as error:
                message = f"{error}, so matrix products use a slower kernel"
                warnings.warn(message, RuntimeWarning, stacklevel=1)
                return None

    def _queue(self, call: Callable[..., Any], *arguments: int) -> None:
        with self.context:
            self._wait_for_others()
            _checked(call(*arguments, self._stream))

    def _wait_for_others(self) -> None:
        if self.must_wait_for_others:
            self.must_wait_for_others = False
            _checked(cu.cuCtxSynchronize())

    # These two run on whichever thread drops a block. A failure will show in the next call.

    def _free(self, address: int) -> None:
        if os.getpid() == self._process:
            with contextlib.suppress(DeviceError), self.context:
                cu.cuCtxSynchronize()  # Freeing is not promised to wait for kernels that use it.
                cu.cuMemFree(address)

    def _give_back(self, owner: object) -> None:
        if os.getpid() == self._process:
            with contextlib.suppress(DeviceError), self.context:
                cu.cuStreamSynchronize(self._stream)


def _allocation(address: int, release: Callable[[Any], None], argument: object) -> Allocation:
    block = Allocation(address)
    weakref.finalize(block, release, argument).atexit = False
    return block


def _architecture(card: Any, description: str) -> str:
    major, minor = (
        _checked(cu.cuDeviceGetAttribute(attribute, card))
        for attribute in (
            cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            cu.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        )
    )
    arch, known = f"sm_{major}{minor}", nvrtc.architectures()
    if arch not in known:
        raise DeviceError(
            f"{description} is an {arch} card, and the installed NVRTC compiles for "
            f'{", ".join(known)}. For an older card, pip install "traceonce[cuda12]". For a newer '
            "one, upgrade NVRTC"
        )
    return arch


def _checked(outcome: tuple[Any, ...]) -> Any:
    """The result of a call, which the bindings return after its status."""
    if status := outcome[0]:
        kind = MemoryError if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY else DeviceError
        raise kind(f"CUDA: {_reason(status)}")
    return outcome[-1]


def _reason(status: Any) -> str:
    failed, text = cu.cuGetErrorString(status)
    return str(status.name) if failed else f"{status.name}, {text.decode()}"
