"""Where the elements of device arrays and of variables lie, and when they cross to the host.

Devices go by their names here, and the GPU back end is imported only when one is opened.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from traceonce._ir.graph.types import Array

if TYPE_CHECKING:
    from traceonce._backends.gpu.runtime.device import Device
    from traceonce._backends.gpu.runtime.values import DeviceValue

CPU = "cpu"
_DLPACK_CUDA = (2, 13)
"""DLPack's numbers for CUDA's own memory, and for its managed memory."""


def device_name(name: object) -> str:
    """A device's name in its one spelling. A misspelled one raises, and nothing is opened."""
    if isinstance(name, str) and name == CPU:
        return CPU
    from traceonce._backends.gpu.runtime.discovery import canonical_name

    return canonical_name(name)


def opened(name: str) -> Device:
    """The device of a name other than "cpu". Raises `DeviceError` if there is none."""
    from traceonce._backends.gpu.runtime.discovery import open_device

    return open_device(name)


def is_foreign_cuda(value: Any) -> bool:
    """Whether a value says by DLPack that it is on CUDA, as those of CuPy and PyTorch may."""
    if type(value) is np.ndarray or not hasattr(type(value), "__dlpack_device__"):
        return False
    try:
        return value.__dlpack_device__()[0] in _DLPACK_CUDA
    except Exception:  # Each library has its own way to say that DLPack cannot hold an array.
        return False


def _value_of(device: Device, array: Array) -> DeviceValue:
    from traceonce._backends.gpu.runtime.values import DeviceValue

    return DeviceValue.of(device, array)


class DeviceStorage:
    """The elements of one device array. They change in place, so DLPack's consumers see writes.

    Those consumers may write too, so no copy is kept on the host, except while the elements are
    *checked out*: that copy is then the only one that counts.
    """

    __slots__ = ("_host", "_users", "_value", "device", "dtype", "shape")

    def __init__(self, elements: Array | DeviceValue) -> None:
        """Take over an ndarray, for the CPU, or a device's value."""
        self.dtype, self.shape, self._users = elements.dtype, elements.shape, 0
        self._host: Array | None = None
        self._value: DeviceValue | None = None
        if isinstance(elements, np.ndarray):
            self._host, self.device = elements, CPU
        else:
            self._value, self.device = elements, elements.device.name

    @staticmethod
    def copy_of(elements: Array | DeviceValue, name: str) -> DeviceStorage:
        """A copy of an ndarray, or of a value that is on the named device already."""
        if name == CPU:
            return DeviceStorage(np.array(elements, order="C"))
        device = opened(name)
        with device:
            value = _value_of(device, elements) if isinstance(elements, np.ndarray) else elements
            return DeviceStorage(value.copy())

    def _in_memory(self) -> DeviceValue:
        """A new value over the device's memory. An old one may have a stale copy on the host."""
        assert self._value is not None
        value = type(self._value)(self._value.device, self.dtype, self.shape, self._value.memory)
        value.is_shared = True
        return value

    def numpy(self) -> Array:
        """A new array with the elements."""
        if (host := self._host) is not None:
            return host.copy()
        assert self._value is not None
        with self._value.device:
            return (self._in_memory() if self._value.is_on_device else self._value).numpy()

    def operand(self, device: str) -> Array | DeviceValue:
        """The elements for one call on a device: as they lie, if that can take them."""
        if (host := self._host) is not None:
            return host
        assert self._value is not None
        if device != self.device:
            return self.numpy()
        with self._value.device:
            return self._in_memory()

    def write(self, elements: Array | DeviceValue) -> None:
        """Copy in an ndarray or a value of this device, which has this dtype and shape."""
        with self._value.device if self._value else contextlib.nullcontext():
            if self._host is None:
                self._write_to_device(elements)
            else:
                self._host[...] = elements if isinstance(elements, np.ndarray) else elements.numpy()

    def _write_to_device(self, elements: Array | DeviceValue) -> None:
        own = self._in_memory()
        if isinstance(elements, np.ndarray):
            own.device.upload(own.memory, np.ascontiguousarray(elements))
        elif elements.memory is not own.memory:
            own.device.copy(own.memory, 0, elements.memory, 0, own.nbytes)
            own.device.wait()  # Another library may read it next, on a stream of its own.

    @contextlib.contextmanager
    def checked_out(self) -> Iterator[Array]:
        """The elements as an ndarray. What is written to it meanwhile goes back to the device."""
        if self._value is None:
            assert self._host is not None
            yield self._host.view()
            return
        with self._value.device:
            host = self.numpy() if self._host is None else self._host
            before = host.tobytes()
            self._host, self._users = host, self._users + 1
        try:
            yield host.view()
        finally:
            with self._value.device:
                self._users -= 1
                self._host = host if self._users else None
                if not before.startswith(host):  # type: ignore[arg-type]  # This makes no copy.
                    self._write_to_device(host)

    def overlaps(self, other: DeviceStorage | Array) -> bool:
        if isinstance(other, np.ndarray):
            return self._host is not None and np.may_share_memory(self._host, other)
        if other is self:
            return 0 not in self.shape
        own, theirs = self._addresses(), other._addresses()
        is_shared = max(own.start, theirs.start) < min(own.stop, theirs.stop)
        return is_shared and self.device == other.device

    def coincides(self, other: DeviceStorage) -> bool:
        """Whether two arrays are the same elements, as two views from another library may be."""
        is_alike = (self.dtype, self.shape) == (other.dtype, other.shape)
        return is_alike and self.overlaps(other) and self._addresses() == other._addresses()

    def _addresses(self) -> range:
        """Its bytes on CUDA, where another library's views may overlap it. Elsewhere none can."""
        if self._value is None or not self._value.is_on_device:
            return range(0)
        start = getattr(self._value.memory.block, "address", None)
        return range(0) if start is None else range(start, start + self._value.nbytes)

    def dlpack_device(self) -> tuple[int, int]:
        if self._value is None:
            return np.empty(0).__dlpack_device__()
        from traceonce._backends.gpu.runtime.dlpack import dlpack_device

        return dlpack_device(self._value)

    def export(self, **options: Any) -> Any:
        """A DLPack capsule."""
        if self._value is None:
            assert self._host is not None
            return self._host.__dlpack__(**options)
        from traceonce._backends.gpu.runtime.dlpack import export

        with self._value.device:
            if self._host is not None:
                self._write_to_device(self._host)
            return export(self._in_memory(), **options)


class Resident:
    """What a variable holds in the place of its ndarray, once a device has used that value.

    It never changes, so it crosses to the host and to each device at most once.
    """

    __slots__ = ("_host", "_values", "dtype", "shape")

    def __init__(self, elements: Array | DeviceValue) -> None:
        self.dtype, self.shape = elements.dtype, elements.shape
        self._host: Array | None = None
        self._values: dict[str, DeviceValue] = {}
        if isinstance(elements, np.ndarray):
            self._host = elements
        else:
            self._values[elements.device.name] = elements

    @property
    def host(self) -> Array:
        if self._host is None:
            value, *_ = self._values.values()
            with value.device:
                if self._host is None:
                    self._host = np.require(value.host, requirements="C")
        return self._host

    def operand(self, device: str) -> Array | DeviceValue:
        """The elements for a call on a device."""
        if device == CPU:
            return self.host
        if device not in self._values:
            self._values[device] = _value_of(opened(device), self.host)
        return self._values[device]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.host, dtype, copy=copy)


def on_host(held: Any) -> Any:
    """The ndarray for what a variable holds."""
    return held.host if type(held) is Resident else held
