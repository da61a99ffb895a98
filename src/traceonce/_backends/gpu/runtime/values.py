"""An array that is on a device, on the host or on both, and is copied across when needed."""

from __future__ import annotations

import math

import numpy as np

from traceonce._backends.gpu.runtime.device import Device
from traceonce._backends.gpu.runtime.pool import Memory
from traceonce._ir.graph.types import Array, DType


class DeviceValue:
    """Elements in C order, which never change. It must be used inside `with value.device:`."""

    __slots__ = ("_host", "_memory", "device", "dtype", "is_shared", "shape")

    def __init__(
        self, device: Device, dtype: DType, shape: tuple[int, ...], memory: Memory | None
    ) -> None:
        self.device, self.dtype, self.shape, self._memory = device, dtype, shape, memory
        self._host: Array | None = None
        self.is_shared = False
        """Whether something else may still need it, so that no update can take its memory."""

    @staticmethod
    def empty(device: Device, dtype: DType, shape: tuple[int, ...]) -> DeviceValue:
        """New memory, for a kernel to fill."""
        return DeviceValue(
            device, dtype, shape, device.pool.allocate(math.prod(shape) * dtype.itemsize)
        )

    @staticmethod
    def of(device: Device, array: Array) -> DeviceValue:
        """A host array, which must not change while the value is in use."""
        value = DeviceValue(device, array.dtype, array.shape, None)
        value._host = array
        return value

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_on_host(self) -> bool:
        return self._host is not None

    @property
    def is_on_device(self) -> bool:
        return self._memory is not None

    @property
    def memory(self) -> Memory:
        if self._memory is None:
            memory = self.device.pool.allocate(self.nbytes)
            self.device.upload(memory, np.ascontiguousarray(self._host))
            self._memory = memory
        return self._memory

    @property
    def host(self) -> Array:
        """The elements on the host, where they are then kept. The array must not be changed."""
        if self._host is None:
            self._host = self.numpy()
        return self._host

    def numpy(self) -> Array:
        """A new array with the elements."""
        if self._host is not None:
            return np.array(self._host, order="C")
        array = np.empty(self.shape, self.dtype)
        self.device.download(array, self.memory)
        return array

    def viewed(self, dtype: DType, shape: tuple[int, ...]) -> DeviceValue:
        """The same bytes as another type."""
        if (dtype, shape) == (self.dtype, self.shape):
            return self
        view = DeviceValue(self.device, dtype, shape, self._memory)
        if self._host is not None:
            view._host = np.ravel(self._host).view(dtype).reshape(shape)
        view.is_shared = self.is_shared
        return view

    def copy(self) -> DeviceValue:
        """The same elements in device memory that nothing else has."""
        copy = DeviceValue.empty(self.device, self.dtype, self.shape)
        if self._memory is None:
            self.device.upload(copy.memory, np.ascontiguousarray(self._host))
        else:
            self.device.copy(copy.memory, 0, self._memory, 0, self.nbytes)
        return copy
