"""`WatchedArray`: a real array whose uses are logged, for the tapes outside a trace.

`apply` runs every NumPy call on a variable or a watched array, and logs it if a tape is open.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.nests import Structure
from traceonce._frontend.tracer.protocols import snapshot
from traceonce._frontend.tracer.recording import active_recording
from traceonce._frontend.tracer.tracer import refusal
from traceonce._ir.graph.source_info import located, user_line
from traceonce._state import call_log
from traceonce._state.array_box import PLAIN_TYPES, ArrayBox, written
from traceonce._state.call_log import LoggedCall, LoggedValue
from traceonce._state.device_array import DeviceArray


def apply(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function of arrays, with each box replaced by its present value."""
    if not kwargs and not call_log.FAST_PATH_BLOCKERS and all(map(_is_unwatched_leaf, args)):
        return function(*map(snapshot, args))
    leaves, structure = nests.flatten((args, kwargs))
    boxes = [leaf for leaf in leaves if isinstance(leaf, ArrayBox)]
    if not boxes and isinstance(function, np.ufunc | type(np.sum)):
        # NumPy found one in some other sequence, and would only come back here.
        raise TypeError(f"give {function.__name__} its variables in a list or a tuple")
    if not active_recording() and any(type(x) in _WATCHED or x._logged_value() for x in boxes):
        return _apply_and_watch(function, structure, leaves)
    args, kwargs = nests.unflatten(structure, map(snapshot, leaves))
    return function(*args, **kwargs)


def _is_unwatched_leaf(value: Any) -> bool:
    """A quick test that a value neither is nor holds a watched array."""
    kind = type(value)
    return kind in PLAIN_TYPES or (kind not in _WATCHED and issubclass(kind, ArrayBox))


class _ViewCall(NamedTuple):
    """The call that makes a view: it is one leaf of `function(base, *args, **kwargs)`."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    position: int


def _read_view(base: Any, view: _ViewCall) -> Any:
    return nests.flatten(view.function(base, *view.args, **view.kwargs))[0][view.position]


def _write_view(base: Any, view: _ViewCall, write: Any, /, *args: Any, **kwargs: Any) -> None:
    write(_read_view(base, view), *args, **kwargs)


class WatchedArray(ArrayBox):
    """A mutable box around a `LoggedValue`, as a tracer is around a node.

    `isinstance` takes it for the ndarray or NumPy scalar that it holds. A write puts a changed copy
    in the box, or for a view in the box of its base, from which the view is then read again.
    """

    __slots__ = ("_base", "_base_value", "_current", "_view")
    __hash__ = None  # type: ignore[assignment]
    _unboxed_call = staticmethod(apply)

    def __new__(cls, value: LoggedValue) -> WatchedArray:
        return object.__new__(WatchedArray if type(value.array) is np.ndarray else _WatchedScalar)

    def __init__(self, value: LoggedValue) -> None:
        self._current = value
        self._base: ArrayBox | None = None
        """The array that this is a view of."""
        self._view: _ViewCall | None = None
        """How to read it from the base. A view without this is read-only."""
        self._base_value: LoggedValue | None = None
        """What the base held when `_current` was read from it."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._current.array)

    @property
    def value(self) -> LoggedValue:
        base = self._base
        if self._view and isinstance(base, WatchedArray) and base.value is not self._base_value:
            leaves, structure = nests.flatten(((base, self._view), {}))
            self._current = _apply_and_watch(_read_view, structure, leaves)._current
            self._base_value = base.value
        return self._current

    @property
    def _value(self) -> Any:
        return self.value.array

    def _logged_value(self, array: Any = None) -> LoggedValue | None:
        return self.value if call_log.open_call_logs() else None

    def _update(self, write: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        if active_recording():
            raise refusal("the function writes to a watched array. Pass that as an argument")
        if type(self._value) is not np.ndarray:
            raise TypeError(f"'{self.dtype}' object does not support item assignment")
        if self._base is None:
            self._current = apply(written, self, write, *args, **kwargs).value
        elif self._view is None:
            raise ValueError(located("assignment destination is read-only", user_line()))
        else:
            self._base._update(_write_view, self._view, write, *args, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._escaping_value().copy().__reduce_ex__(protocol)

    def __copy__(self, memo: object = None) -> Any:
        return self.copy()

    __deepcopy__ = __copy__

    def __repr__(self) -> str:
        return f"to.watch({self._value!r})"


class _WatchedScalar(WatchedArray):
    """A watched NumPy scalar. Like one, it is hashable and is not a collection."""

    __slots__ = ()
    __len__ = __iter__ = __contains__ = None  # type: ignore[assignment]

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self._value)


_WATCHED = frozenset({WatchedArray, _WatchedScalar})


def is_inexact(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind in "fc"


def _as_operand(leaf: Any) -> Any:
    """What a logged call keeps of an argument: a `LoggedValue` for data, or else the leaf."""
    if isinstance(leaf, WatchedArray):
        return leaf.value
    if isinstance(leaf, ArrayBox):
        return leaf._logged_value() or call_log.constant(leaf._snapshot())
    if type(leaf) is float or isinstance(leaf, np.inexact):
        return call_log.constant(leaf)
    if isinstance(leaf, DeviceArray):
        return call_log.constant(leaf.numpy())
    # The caller may write to it before the derivative is asked for.
    return call_log.constant(np.array(leaf)) if isinstance(leaf, np.ndarray) else leaf


def as_logged_value(leaf: Any) -> LoggedValue:
    """The present value of any array or number, safe from later writes."""
    value = _as_operand(leaf)
    return value if isinstance(value, LoggedValue) else call_log.constant(np.asarray(leaf)[()])


def watched_result(call: LoggedCall | None, position: int, leaf: Any) -> Any:
    """One leaf of a call's result, watched if it is a float. Nothing else may write to it."""
    return WatchedArray(LoggedValue(leaf, call, position)) if is_inexact(leaf) else leaf


def _apply_and_watch(
    function: Callable[..., Any], structure: Structure, leaves: Sequence[Any]
) -> Any:
    """Call a function on real values, log the call, and watch its floating-point results."""
    call = None
    if call_log.open_call_logs():
        call = call_log.log_call(function, structure, list(map(_as_operand, leaves)))
    given = list(map(snapshot, leaves))
    args, kwargs = nests.unflatten(structure, given)
    result = function(*args, **kwargs)
    results, layout = nests.flatten(result)
    writes_plain_array = result is None or kwargs.get("out") is not None
    if call and (writes_plain_array or any(type(each) in (float, complex) for each in results)):
        for leaf in call.leaves:
            if isinstance(leaf, LoggedValue) and not leaf.is_constant:
                call_log.log_escape(leaf)
    if writes_plain_array:
        return result
    first = leaves[0] if args and args[0] is given[0] else None
    for position, leaf in enumerate(results):
        box = results[position] = watched_result(call, position, leaf)
        bases = (each for each, array in zip(leaves, given, strict=True) if _is_view(leaf, array))
        if box is leaf or (base := next(bases, None)) is None:
            continue
        if not isinstance(base, ArrayBox):  # A write to a plain base could not be seen.
            box._current.array = leaf.copy()
            continue
        box._base = base
        if base is first and isinstance(base, WatchedArray):
            box._view, box._base_value = _ViewCall(function, args[1:], kwargs, position), base.value
    return nests.unflatten(layout, results)


def _is_view(result: Any, operand: Any) -> bool:
    if type(result) is not np.ndarray or not isinstance(operand, np.ndarray):
        return False
    return result is operand or (result.base is not None and np.may_share_memory(result, operand))
