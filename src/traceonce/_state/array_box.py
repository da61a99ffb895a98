"""`ArrayBox`: NumPy's interface for variables and watched arrays."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.protocols import BaseVariable, snapshot
from traceonce._frontend.tracer.recording import active_recording
from traceonce._frontend.tracer.tracer import Kind, node_of, view_of, wrap
from traceonce._frontend.tracer.views import ReadOnly
from traceonce._ir.graph.types import DType
from traceonce._numpy.registry import name_of
from traceonce._state import call_log
from traceonce._state.device_storage import Resident
from traceonce._state.transactions import value_of

_BINARY_OPERATORS = (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"),
    *("and", "or", "xor", "lshift", "rshift"),
)
_OTHER_OPERATORS = ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert")
"""These have no reflected or in-place method."""
PLAIN_TYPES = {np.ndarray, np.float32, np.float64, float, int, slice, str}
"""Common arguments that can hold no box, and so need no search."""
_WRITE_TO_THEIR_FIRST = {
    *("numpy.copyto", "numpy.fill_diagonal", "numpy.place", "numpy.put", "numpy.put_along_axis"),
    *("numpy.putmask", "at", "the method fill", "the method partition", "the method put"),
    "the method sort",
}


class ArrayBox(BaseVariable):
    """A mutable box that acts as the array inside it. Each use takes the value of that moment.

    Operators, methods and NumPy's functions end in `_unboxed_call` if they read, and `_update` if
    they write. A subclass defines those two and `_logged_value`.
    """

    __slots__ = ()

    @staticmethod
    def _unboxed_call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a function of arrays, with each box replaced by its present value."""
        raise NotImplementedError

    def _logged_value(self, array: Any = None) -> call_log.LoggedValue | None:
        """Log a read of the value, or of the earlier value `array`. None if no tape logs it."""
        raise NotImplementedError

    def _update(self, write: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        """Replace the value by what `write(array, *args, **kwargs)` leaves in a copy of it."""
        raise NotImplementedError

    def _snapshot(self) -> Any:
        value = value_of(self)
        if active_recording():
            if type(value) is not np.ndarray:
                return wrap(node_of(self), Kind.SCALAR)
            return view_of(wrap(node_of(self), Kind.ARRAY), ReadOnly())
        if type(value) is np.ndarray:
            value.setflags(write=False)
        return value

    @property
    def dtype(self) -> DType:
        return self._value.dtype  # type: ignore[no-any-return]

    @property
    def shape(self) -> tuple[int, ...]:
        return self._value.shape  # type: ignore[no-any-return]

    @property
    def _outline(self) -> Any:
        """Something with the value's type, dtype and shape, which takes no copy from a device."""
        value = self._value
        if type(value) is not Resident:
            return value
        return np.broadcast_to(np.zeros((), value.dtype), value.shape)

    def numpy(self) -> Any:
        """A copy of the value, or a NumPy scalar if it has no axes. It has no derivative."""
        if record := active_recording():
            node = record.variables.contents(self)
            return wrap(node, Kind.ARRAY if node.rank else Kind.SCALAR)
        return value_of(self).copy()[()]

    def _escaping_value(self) -> Any:
        """The snapshot, for a conversion to a plain array or number, which loses derivatives."""
        if not active_recording() and (value := self._logged_value()):
            call_log.log_escape(value)
        return self._snapshot()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self._escaping_value(), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        if ufunc.nout == 1 and "out" in kwargs:
            (kwargs["out"],) = kwargs["out"]
        return self._dispatch(function, method, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self._dispatch(function, name_of(function), args, kwargs)

    def _dispatch(self, function: Any, name: str, args: Any, kwargs: Any) -> Any:
        """Make a NumPy call. One that writes to a box becomes an update of that box."""
        if isinstance(out := kwargs.get("out"), ArrayBox):
            others = {key: value for key, value in kwargs.items() if key != "out"}
            out._update(_call_with_out, function, *args, **others)
            return out
        if name in _WRITE_TO_THEIR_FIRST and args and isinstance(args[0], ArrayBox):
            return args[0]._update(function, *args[1:], **kwargs)
        return self._unboxed_call(function, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(kind := type(self._outline), name):
            raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")
        if name in ("ndim", "size", "itemsize", "nbytes"):
            return getattr(self._outline, name)
        if not callable(getattr(kind, name)):
            return self._unboxed_call(getattr, self, name)
        return lambda *args, **kwargs: self._dispatch(
            _call_method, f"the method {name}", (self, name, *args), kwargs
        )

    def __getitem__(self, key: Any) -> Any:
        return self._unboxed_call(operator.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._update(operator.setitem, key, value)

    def __len__(self) -> int:
        return len(self._outline)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(self._unboxed_call(operator.contains, self, value))

    def __bool__(self) -> bool:
        return bool(self._snapshot())

    def __int__(self) -> int:
        return int(self._snapshot())

    def __index__(self) -> int:
        return operator.index(self._snapshot())

    def __float__(self) -> float:
        return float(self._escaping_value())

    def __complex__(self) -> complex:
        return complex(self._escaping_value())

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self._snapshot()[()], ndigits)

    def __format__(self, spec: str) -> str:
        return format(self._snapshot(), spec)

    def __str__(self) -> str:
        return str(self._snapshot())

    def __divmod__(self, other: Any) -> Any:
        return self._unboxed_call(divmod, self, other)

    def __rdivmod__(self, other: Any) -> Any:
        return self._unboxed_call(divmod, other, self)

    if TYPE_CHECKING:

        def __add__(self, other: Any) -> Any: ...
        def __radd__(self, other: Any) -> Any: ...
        def __iadd__(self, other: Any) -> Self: ...
        def __sub__(self, other: Any) -> Any: ...
        def __rsub__(self, other: Any) -> Any: ...
        def __isub__(self, other: Any) -> Self: ...
        def __mul__(self, other: Any) -> Any: ...
        def __rmul__(self, other: Any) -> Any: ...
        def __truediv__(self, other: Any) -> Any: ...
        def __rtruediv__(self, other: Any) -> Any: ...
        def __pow__(self, other: Any) -> Any: ...
        def __rpow__(self, other: Any) -> Any: ...
        def __matmul__(self, other: Any) -> Any: ...
        def __rmatmul__(self, other: Any) -> Any: ...
        def __neg__(self) -> Any: ...


def _operator(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *other: self._unboxed_call(function, self, *other)


def _reflected(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: self._unboxed_call(function, other, self)


def _in_place(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: ArrayBox, other: Any) -> Any:
        if type(self._value) not in (np.ndarray, Resident):  # A scalar is immutable.
            return NotImplemented
        self._update(function, other)
        return self

    return method


for _name in (*_BINARY_OPERATORS, *_OTHER_OPERATORS):
    setattr(ArrayBox, f"__{_name}__", _operator(getattr(operator, f"__{_name}__")))
for _name in _BINARY_OPERATORS:
    setattr(ArrayBox, f"__r{_name}__", _reflected(getattr(operator, f"__{_name}__")))
    setattr(ArrayBox, f"__i{_name}__", _in_place(getattr(operator, f"__i{_name}__")))


def _call_method(array: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(array, name)(*args, **kwargs)


def _call_with_out(out: Any, function: Any, /, *args: Any, **kwargs: Any) -> None:
    function(*args, **kwargs, out=out)


def written(array: Any, write: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A copy of the array, after the write."""
    copy = np.copy(array, order="C")
    write(copy, *args, **kwargs)
    return copy


def snapshots(nest: Any) -> Any:
    """The nest with each box replaced by its present value, or the same nest if it has none."""
    if type(nest) in PLAIN_TYPES:
        return nest
    leaves, structure = nests.flatten(nest)
    has_boxes = any(isinstance(leaf, ArrayBox) for leaf in leaves)
    return nests.unflatten(structure, map(snapshot, leaves)) if has_boxes else nest
