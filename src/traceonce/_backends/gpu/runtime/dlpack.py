"""Exchanges arrays with other libraries by DLPack, which on CUDA needs no copy."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, cast

from traceonce._backends.gpu.runtime.device import Device
from traceonce._backends.gpu.runtime.discovery import canonical_name, open_device
from traceonce._backends.gpu.runtime.pool import Memory
from traceonce._backends.gpu.runtime.values import DeviceValue
from traceonce._ir.graph.types import DTYPES, DType

if TYPE_CHECKING:
    from traceonce._backends.gpu.runtime.cuda import Cuda

# DLPack's numbers for devices.
_HOST = (1, 0)
_CUDA, _CUDA_MANAGED = 2, 13


def dlpack_device(value: DeviceValue) -> tuple[int, int]:
    """Where a consumer gets the elements. None reads OpenCL's memory, so that says the host."""
    kind, _, number = value.device.name.partition(":")
    return (_CUDA, int(number or 0)) if kind == "cuda" else _HOST


def export(
    value: DeviceValue,
    *,
    stream: int | None = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """The capsule for `__dlpack__`. Our work is finished first, so any `stream` may use it."""
    device, own = value.device, dlpack_device(value)
    wanted = own if dl_device is None else tuple(dl_device)
    if value.dtype.hasobject:
        raise BufferError("DLPack has no type for strings")
    if wanted not in (own, _HOST):
        raise BufferError(f"an array on {device.name} cannot go to the DLPack device {wanted}")
    if wanted == _HOST and copy is False:
        raise BufferError(f"an array on {device.name} reaches the host only as a copy")
    with device:
        if wanted == _HOST:
            return value.numpy().__dlpack__(max_version=max_version)
        return _lend(value.copy() if copy else value, max_version)


def borrow(foreign: Any) -> DeviceValue | None:
    """Another library's CUDA array as a value over the same memory, or None for anything else."""
    if not hasattr(type(foreign), "__dlpack_device__"):
        return None
    kind, number = foreign.__dlpack_device__()
    if kind not in (_CUDA, _CUDA_MANAGED):
        return None
    device = open_device(canonical_name(f"cuda:{number}"))
    from cuda.core.utils import StridedMemoryView

    driver = _cuda(device)
    with device:
        # The producer makes our stream wait for its own work. PyTorch does that only for the
        # current device.
        with driver.context:
            view = StridedMemoryView.from_dlpack(_Producer(foreign), driver.stream_handle)
        dtype, shape = _dtype(view, foreign), view.shape
        if 0 in shape:
            return DeviceValue.empty(device, dtype, shape)
        if not _is_contiguous(shape, view.strides):
            raise ValueError(
                f"a CUDA array must be in C order with no gaps, but this one of shape {shape} has "
                f"strides {view.strides}. Call .contiguous() on it, or cupy.ascontiguousarray"
            )
        memory = Memory(driver.foreign_block(view.ptr, view), math.prod(shape) * dtype.itemsize)
    value = DeviceValue(device, dtype, shape, memory)
    value.is_shared = True
    return value


class _Producer:
    """Hides an array's class from cuda.core.

    That would read a PyTorch tensor's fields itself, and miss that one is lazily conjugated.
    """

    def __init__(self, array: Any) -> None:
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class _Loan:
    """Keeps memory out of its pool for as long as a consumer holds it."""

    def __init__(self, memory: Memory, driver: Cuda) -> None:
        self._memory, self._driver = memory, driver
        driver.shared.add(self)

    def __del__(self) -> None:
        # A consumer lets go as soon as it has queued its last kernel, on a stream unknown to us.
        self._driver.must_wait_for_others = True


def _lend(value: DeviceValue, max_version: tuple[int, int] | None) -> Any:
    from cuda.core import Buffer
    from cuda.core.utils import StridedMemoryView

    driver, memory = _cuda(value.device), value.memory
    value.is_shared = True
    value.device.wait()
    with driver.context:
        buffer = Buffer.from_handle(
            memory.block.address, memory.nbytes, owner=_Loan(memory, driver)
        )
        view = StridedMemoryView.from_buffer(buffer, value.shape, dtype=value.dtype)
        return view.__dlpack__(max_version=max_version)


def _cuda(device: Device) -> Cuda:
    return cast("Cuda", device.driver)


def _dtype(view: Any, foreign: Any) -> DType:
    try:
        return DTYPES[view.dtype.name]
    except (KeyError, NotImplementedError, TypeError, ValueError):
        raise TypeError(
            f"a CUDA array of {getattr(foreign, 'dtype', 'this type')} cannot be used, since NumPy "
            "has no such dtype. Convert it first, for instance to float32"
        ) from None


def _is_contiguous(shape: tuple[int, ...], strides: tuple[int, ...] | None) -> bool:
    return strides is None or all(
        shape[axis] == 1 or stride == math.prod(shape[axis + 1 :])
        for axis, stride in enumerate(strides)
    )
