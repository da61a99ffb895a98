"""Makes a holder act as an array: each use takes the value that it has at that moment."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.protocols import Holder, snapshot
from traceonce._frontend.tracer.recording import active_recording
from traceonce._frontend.tracer.tracer import Kind, node_of, view_of, wrap
from traceonce._frontend.tracer.views import ReadOnly
from traceonce._ir.graph.types import DType
from traceonce._numpy.registry import name_of
from traceonce._state import history
from traceonce._state.access import value_of

_ARITHMETIC = (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"),
    *("and", "or", "xor", "lshift", "rshift"),
)
_PLAIN = {np.ndarray, np.float32, np.float64, float, int, slice, str}
_WRITE_TO_THEIR_FIRST = {
    *("numpy.copyto", "numpy.fill_diagonal", "numpy.place", "numpy.put", "numpy.put_along_axis"),
    *("numpy.putmask", "at", "the method fill", "the method partition", "the method put"),
    "the method sort",
}


class ArrayLike(Holder):
    __slots__ = ()

    _is_always_watched = False
    """Whether what is computed from it is watched even when no tape is open."""

    def _followed(self, array: Any = None) -> history.Value | None:
        """Its value, or the earlier `array`, as the open tapes see it. None if they do not."""
        raise NotImplementedError

    def _update(self, write: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        """Have the effect of `write(array, *args, **kwargs)`."""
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

    def numpy(self) -> Any:
        """A copy of the value, or a NumPy scalar if it has no axes. It has no derivative."""
        if record := active_recording():
            node = record.state.contents(self)
            return wrap(node, Kind.ARRAY if node.rank else Kind.SCALAR)
        return value_of(self).copy()[()]

    def _plain(self) -> Any:
        """The snapshot, for a use whose result no tape can follow."""
        if not active_recording() and (value := self._followed()):
            history.escape(value)
        return self._snapshot()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self._plain(), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        if ufunc.nout == 1 and "out" in kwargs:
            (kwargs["out"],) = kwargs["out"]
        return self._dispatch(function, method, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self._dispatch(function, name_of(function), args, kwargs)

    def _dispatch(self, function: Any, name: str, args: Any, kwargs: Any) -> Any:
        if isinstance(out := kwargs.get("out"), ArrayLike):
            others = {key: value for key, value in kwargs.items() if key != "out"}
            out._update(_call_with_out, function, *args, **others)
            return out
        if name in _WRITE_TO_THEIR_FIRST and args and isinstance(args[0], ArrayLike):
            return args[0]._update(function, *args[1:], **kwargs)
        return apply(function, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(type(self._value), name):
            raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")
        if name in ("ndim", "size", "itemsize", "nbytes"):
            return getattr(self._value, name)
        if not callable(getattr(type(self._value), name)):
            return apply(getattr, self, name)
        return lambda *args, **kwargs: self._dispatch(
            _call_method, f"the method {name}", (self, name, *args), kwargs
        )

    def __getitem__(self, key: Any) -> Any:
        return apply(operator.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._update(operator.setitem, key, value)

    def __len__(self) -> int:
        return len(self._value)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(apply(operator.contains, self, value))

    def __bool__(self) -> bool:
        return bool(self._snapshot())

    def __int__(self) -> int:
        return int(self._snapshot())

    def __index__(self) -> int:
        return operator.index(self._snapshot())

    def __float__(self) -> float:
        return float(self._plain())

    def __complex__(self) -> complex:
        return complex(self._plain())

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self._snapshot()[()], ndigits)

    def __format__(self, spec: str) -> str:
        return format(self._snapshot(), spec)

    def __str__(self) -> str:
        return str(self._snapshot())

    def __divmod__(self, other: Any) -> Any:
        return apply(divmod, self, other)

    def __rdivmod__(self, other: Any) -> Any:
        return apply(divmod, other, self)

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


def _forward(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *other: apply(function, self, *other)


def _reflected(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: apply(function, other, self)


def _in_place(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: ArrayLike, other: Any) -> Any:
        if type(self._value) is not np.ndarray:  # A scalar is immutable.
            return NotImplemented
        self._update(function, other)
        return self

    return method


for _name in (*_ARITHMETIC, "eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert"):
    setattr(ArrayLike, f"__{_name}__", _forward(getattr(operator, f"__{_name}__")))
for _name in _ARITHMETIC:
    setattr(ArrayLike, f"__r{_name}__", _reflected(getattr(operator, f"__{_name}__")))
    setattr(ArrayLike, f"__i{_name}__", _in_place(getattr(operator, f"__i{_name}__")))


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
    """The nest with each holder read. One that has none is not copied."""
    if type(nest) in _PLAIN:
        return nest
    leaves, structure = nests.flatten(nest)
    has_holders = any(isinstance(leaf, ArrayLike) for leaf in leaves)
    return nests.unflatten(structure, map(snapshot, leaves)) if has_holders else nest


def _is_simple(value: Any) -> bool:
    """Whether it neither is nor holds a watched array, as can be seen without a search."""
    kind = type(value)
    return kind in _PLAIN or (issubclass(kind, ArrayLike) and not kind._is_always_watched)


def apply(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function of arrays, with its value in the place of each holder."""
    if not kwargs and not history.DETOURS and all(map(_is_simple, args)):
        return function(*map(snapshot, args))
    leaves, structure = nests.flatten((args, kwargs))
    holders = [leaf for leaf in leaves if isinstance(leaf, ArrayLike)]
    if not holders and isinstance(function, np.ufunc | type(np.sum)):
        # NumPy found one in some other sequence, and would only come back here.
        raise TypeError(f"give {function.__name__} its variables in a list or a tuple")
    if not active_recording() and any(x._is_always_watched or x._followed() for x in holders):
        return _watched().apply(function, structure, leaves)
    args, kwargs = nests.unflatten(structure, map(snapshot, leaves))
    return function(*args, **kwargs)


@functools.cache
def _watched() -> Any:
    from traceonce._state import watched  # Its arrays are a kind of these.

    return watched
