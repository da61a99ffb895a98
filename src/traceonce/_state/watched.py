"""The arrays that tapes and accumulators can follow outside `function`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.nests import Structure
from traceonce._frontend.tracer.protocols import snapshot
from traceonce._frontend.tracer.recording import active_recording
from traceonce._frontend.tracer.tracer import refusal
from traceonce._ir.graph.failures import located, user_line
from traceonce._state import arraylike, history
from traceonce._state.arraylike import ArrayLike, written
from traceonce._state.history import Step, Value


class _Window(NamedTuple):
    """How a view is had from its base: it is one leaf of `function(base, *args, **kwargs)`."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    position: int


def _look(base: Any, window: _Window) -> Any:
    return nests.flatten(window.function(base, *window.args, **window.kwargs))[0][window.position]


def _write_through(base: Any, window: _Window, write: Any, /, *args: Any, **kwargs: Any) -> None:
    write(_look(base, window), *args, **kwargs)


class Watched(ArrayLike):
    """An array or a NumPy scalar with a history. `isinstance` takes it for what it holds."""

    __slots__ = ("_base", "_current", "_seen", "_window")
    _is_always_watched = True
    __hash__ = None  # type: ignore[assignment]

    def __new__(cls, value: Value) -> Watched:
        return object.__new__(Watched if type(value.array) is np.ndarray else _Scalar)

    def __init__(self, value: Value) -> None:
        self._current = value
        self._base: ArrayLike | None = None
        """What it is a view of."""
        self._window: _Window | None = None
        """None for a view that cannot be written."""
        self._seen: Value | None = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._current.array)

    @property
    def value(self) -> Value:
        base = self._base
        if self._window and isinstance(base, Watched) and base.value is not self._seen:
            leaves, structure = nests.flatten(((base, self._window), {}))
            self._current, self._seen = apply(_look, structure, leaves)._current, base.value
        return self._current

    @property
    def _value(self) -> Any:
        return self.value.array

    def _followed(self, array: Any = None) -> Value | None:
        return self.value if history.open_spans() else None

    def _update(self, write: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        if active_recording():
            raise refusal("the function writes to a watched array. Pass that as an argument")
        if type(self._value) is not np.ndarray:
            raise TypeError(f"'{self.dtype}' object does not support item assignment")
        if self._base is None:
            self._current = arraylike.apply(written, self, write, *args, **kwargs).value
        elif self._window is None:
            raise ValueError(located("assignment destination is read-only", user_line()))
        else:
            self._base._update(_write_through, self._window, write, *args, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._plain().copy().__reduce_ex__(protocol)

    def __copy__(self, memo: object = None) -> Any:
        return self.copy()

    __deepcopy__ = __copy__

    def __repr__(self) -> str:
        return f"to.watch({self._value!r})"


class _Scalar(Watched):
    """Code that asks whether it is a collection must hear that it is not."""

    __slots__ = ()
    __len__ = __iter__ = __contains__ = None  # type: ignore[assignment]

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self._value)


def is_inexact(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind in "fc"


def as_value(leaf: Any) -> Any:
    """What a step keeps of a leaf: a `Value` for data, and anything else as it is."""
    if isinstance(leaf, ArrayLike):
        return (
            leaf.value
            if isinstance(leaf, Watched)
            else leaf._followed() or history.constant(leaf._snapshot())
        )
    if type(leaf) is float or isinstance(leaf, np.inexact):
        return history.constant(leaf)
    # The caller may write to it before the derivative is asked for.
    return history.constant(np.array(leaf)) if isinstance(leaf, np.ndarray) else leaf


def as_data_value(leaf: Any) -> Value:
    value = as_value(leaf)
    return value if isinstance(value, Value) else history.constant(np.asarray(leaf)[()])


def result_of(step: Step | None, position: int, leaf: Any) -> Any:
    """One leaf of a result, which nothing else may write to."""
    return Watched(Value(leaf, step, position)) if is_inexact(leaf) else leaf


def apply(function: Callable[..., Any], structure: Structure, leaves: Sequence[Any]) -> Any:
    """Call a function of arrays on real values, and watch its floating-point results."""
    step = None
    if history.open_spans():
        step = history.record(function, structure, list(map(as_value, leaves)))
    given = list(map(snapshot, leaves))
    args, kwargs = nests.unflatten(structure, given)
    result = function(*args, **kwargs)
    results, layout = nests.flatten(result)
    is_written = result is None or kwargs.get("out") is not None
    if step and (is_written or any(type(each) in (float, complex) for each in results)):
        for leaf in step.leaves:
            if isinstance(leaf, Value) and not leaf.is_constant:
                history.escape(leaf)
    if is_written:
        return result
    first = leaves[0] if args and args[0] is given[0] else None
    for position, leaf in enumerate(results):
        box = results[position] = result_of(step, position, leaf)
        shared = (each for each, array in zip(leaves, given, strict=True) if _shares(leaf, array))
        if box is leaf or (base := next(shared, None)) is None:
            continue
        if not isinstance(base, ArrayLike):
            box._current.array = leaf.copy()
            continue
        box._base = base
        if base is first and isinstance(base, Watched):
            box._window, box._seen = _Window(function, args[1:], kwargs, position), base.value
    return nests.unflatten(layout, results)


def _shares(result: Any, operand: Any) -> bool:
    if type(result) is not np.ndarray or not isinstance(operand, np.ndarray):
        return False
    return result is operand or (result.base is not None and np.may_share_memory(result, operand))
