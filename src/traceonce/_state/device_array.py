"""`DeviceArray`: an array that stays on a device, and uses a host copy outside compiled code."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from traceonce._errors import DeviceError
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.protocols import BaseDeviceArray
from traceonce._frontend.tracer.recording import active_recording
from traceonce._frontend.tracer.tracer import refusal
from traceonce._ir.graph.types import Array, DType
from traceonce._state.device_storage import DeviceStorage, is_foreign_cuda

DEVICE_ARRAYS_IN_USE: list[bool] = []
"""Empty until the first is made. Until then, calls that run as Python need not look for any."""
_FIXED = ("resize", "setflags")
"""These methods would change the host's copy, and not its elements."""
_PURE_METHODS = ("__contains__", "__format__", "__round__", "__str__")
_CONVERSIONS: dict[str, Callable[..., Any]] = {
    "__bool__": bool,
    "__complex__": complex,
    "__float__": float,
    "__index__": operator.index,
    "__int__": int,
    "__iter__": iter,
}


class _Flags(NamedTuple):
    c_contiguous: bool
    writeable: bool


class DeviceArray(BaseDeviceArray, NDArrayOperatorsMixin):
    """An array in a device's memory, from `device_put` or from a call that was given one.

    Compiled functions take it as they take an ndarray. Outside them, NumPy's operators, functions
    and methods work on a copy on the host, and give ndarrays. A write such as `x[0] = 1` goes back
    to the device. A view such as `x[0]` or `np.asarray(x)` is a read-only copy.
    """

    __slots__ = ("__weakref__", "_storage")
    __hash__: Any = None

    _storage: DeviceStorage

    def __init__(self) -> None:
        raise TypeError("a DeviceArray is made by to.device_put(array, device)")

    @property
    def device(self) -> str:
        """Its device's name, such as "cuda"."""
        return self._storage.device

    @property
    def dtype(self) -> DType:
        return self._storage.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self._storage.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def base(self) -> object:
        """What owns the memory. It is never None, since another library may share that."""
        return self._storage

    @property
    def flags(self) -> _Flags:
        return _Flags(c_contiguous=True, writeable=type(self) is DeviceArray)

    def numpy(self) -> Any:
        """A copy on the host. Where a function would have returned a NumPy scalar, it is one."""
        return self._storage.numpy()

    def copy(self, order: Any = "C") -> Any:
        """A copy on the same device, in C order."""
        if order in ("F", "f") or active_recording():
            return self.numpy().copy(order)
        return moved(self, self.device)

    def _snapshot(self) -> Any:
        array = self._storage.numpy()
        array.setflags(write=False)
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a DeviceArray becomes an ndarray only as a copy")
        array = self._storage.numpy()
        array.setflags(write=bool(copy))
        return np.asarray(array, dtype)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        export = self._storage.export
        return export(stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._storage.dlpack_device()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return _call_on_host(getattr(ufunc, method), *args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in (np.may_share_memory, np.shares_memory):
            other = args[1] if args[0] is self else args[0]
            is_ours = isinstance(other, DeviceArray)
            return self._storage.overlaps(other._storage if is_ours else np.asarray(other))
        if function in (np.shape, np.ndim, np.size) and len(args) == 1:
            return function(np.broadcast_to(False, self.shape), **kwargs)
        return _call_on_host(function, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in _FIXED or not hasattr(np.ndarray, name):
            raise AttributeError(f"'DeviceArray' object has no attribute '{name}'")
        if not callable(getattr(np.ndarray, name)):
            return getattr(self._snapshot(), name)
        return functools.partial(_call_on_host, _call_method, self, name)

    def __getitem__(self, key: Any) -> Any:
        return self._snapshot()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        is_whole = key is ... and type(value) in (np.ndarray, DeviceArray)
        if not is_whole or (value.dtype, value.shape) != (self.dtype, self.shape):
            _call_on_host(operator.setitem, self, key, value)
        elif active_recording():
            raise _write_refusal()
        else:
            is_ours = type(value) is DeviceArray
            self._storage.write(value._storage.operand(self.device) if is_ours else value)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __copy__(self, memo: object = None) -> Any:
        return self.copy()

    __deepcopy__ = __copy__

    def __fingerprint__(self) -> Any:
        return self.numpy()

    def __reduce__(self) -> tuple[Any, ...]:
        return placed, (self.numpy(), self.device)

    def __repr__(self) -> str:
        return f"to.device_put({self.numpy()!r}, {self.device!r})"


class DeviceScalar(DeviceArray):
    """A device array in the place of a NumPy scalar. Like one, it is hashable and never changes."""

    __slots__ = ()
    __len__ = __iter__ = __contains__ = None  # type: ignore[assignment]

    def numpy(self) -> Any:
        return self._storage.numpy()[()]

    _snapshot = numpy

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        if copy is False:
            raise BufferError("a scalar never changes, so it is exported only as a copy")
        return super().__dlpack__(copy=True, **options)

    def __setitem__(self, key: Any, value: Any) -> None:
        raise TypeError(f"'{self.dtype}' object does not support item assignment")

    def __hash__(self) -> int:
        return hash(self.numpy())


def _on_snapshot(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args: function(self._snapshot(), *args)


def _call_method(array: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(array, name)(*args, **kwargs)


def _pure_method(name: str) -> Callable[..., Any]:
    return lambda self, *args: getattr(self._snapshot()[()], name)(*args)


for _name, _function in _CONVERSIONS.items():
    setattr(DeviceArray, _name, _on_snapshot(_function))
for _name in _PURE_METHODS:
    setattr(DeviceArray, _name, _pure_method(_name))
for _name in vars(NDArrayOperatorsMixin):
    if _name.startswith("__i") and _name != "__invert__":
        setattr(DeviceScalar, _name, lambda self, other: NotImplemented)


def wrap_storage(storage: DeviceStorage, *, is_scalar: bool = False) -> DeviceArray:
    DEVICE_ARRAYS_IN_USE[:] = [True]
    array = object.__new__(DeviceScalar if is_scalar else DeviceArray)
    array._storage = storage
    return array


def placed(array: Any, device: str) -> DeviceArray:
    """A copy of an ndarray or a NumPy scalar on a device. Pickles name this function."""
    storage = DeviceStorage.copy_of(np.asarray(array), device)
    return wrap_storage(storage, is_scalar=isinstance(array, np.generic))


def moved(array: DeviceArray, device: str) -> DeviceArray:
    """A copy on the same device or another."""
    storage = DeviceStorage.copy_of(array._storage.operand(device), device)
    return wrap_storage(storage, is_scalar=type(array) is DeviceScalar)


def as_device_array(leaf: Any) -> DeviceArray | None:
    """A device array as it is, or one over the memory of another library's CUDA array."""
    if isinstance(leaf, DeviceArray):
        return leaf
    if not is_foreign_cuda(leaf):
        return None
    from traceonce._backends.gpu.runtime.dlpack import borrow

    try:
        value = borrow(leaf)
    except DeviceError:
        with contextlib.suppress(TypeError):
            np.asarray(leaf)
            return None  # We have no driver, but its library brings it to the host, as JAX does.
        raise
    return None if value is None else wrap_storage(DeviceStorage(value))


def to_host(leaf: Any) -> Any:
    """A copy of a device array on the host. Anything else is returned as it is."""
    return leaf.numpy() if isinstance(leaf, DeviceArray) else leaf


@contextlib.contextmanager
def checked_out() -> Iterator[Callable[[Any], Any]]:
    """Gives a function like `to_host`, whose arrays go back to their devices if changed."""
    known: dict[int, tuple[DeviceArray, Any]] = {}
    with contextlib.ExitStack() as stack:

        def check_out(leaf: Any) -> Any:
            if type(leaf) is not DeviceArray:
                return to_host(leaf)
            if id(leaf) not in known:
                for other, copy in known.values():
                    if leaf._storage.coincides(other._storage):
                        return copy
                host = stack.enter_context(leaf._storage.checked_out())
                for other, copy in known.values():
                    if leaf._storage.overlaps(other._storage):  # Each would miss some writes.
                        host.flags.writeable = copy.flags.writeable = False
                known[id(leaf)] = leaf, host
            return known[id(leaf)][1]

        yield check_out


def _call_on_host(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function of arrays on host copies. Views of those come out read-only."""
    leaves, structure = nests.flatten((args, kwargs))
    arrays = [leaf for leaf in leaves if isinstance(leaf, DeviceArray)]
    if not arrays:  # NumPy found one in some other sequence, and would only come back here.
        raise TypeError(f"give {function.__name__} its device arrays in a list or a tuple")
    with checked_out() as check_out:
        hosts = list(map(check_out, arrays))
        if active_recording():  # A write now would not be repeated in each call.
            for host in (each for each in hosts if type(each) is np.ndarray):
                host.setflags(write=False)
        args, kwargs = nests.unflatten(structure, map(check_out, leaves))
        result = function(*args, **kwargs)

    def protected(part: Any) -> Any:
        for array, host in zip(arrays, hosts, strict=True) if type(part) is np.ndarray else ():
            if part is host:
                return array
            if np.may_share_memory(part, host):
                part.setflags(write=False)
        return part

    is_several = isinstance(result, tuple | list) and np.ndarray in map(type, result)
    return nests.map_leaves(protected, result) if is_several else protected(result)


def _write_refusal() -> Exception:
    return refusal("this writes to a device array that is no input of the function. Pass it in")
