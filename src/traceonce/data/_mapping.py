"""The user's functions, each traced once for all the elements that it will meet."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from traceonce import (
    TensorSpec,
    TraceError,
    extend,
    function,
    functions_run_eagerly,
    vectorized_map,
)
from traceonce.data._elements import as_arguments, as_element, type_of
from traceonce.extend import as_array, as_strings, tree_flatten, tree_map, tree_unflatten

Shape = tuple[int | None, ...]


class ElementFunction:
    """Calls a function on elements. A string is data, and so is the size of a batch.

    Left to itself, a decorated function would be traced for each string, and again for the last,
    short batch. So it is asked for a trace in which those are open.
    """

    def __init__(self, fn: Callable[..., Any], is_batched: bool) -> None:
        self.fn, self._is_batched = fn, is_batched
        is_decorated = hasattr(fn, "get_concrete_function") and hasattr(fn, "python_function")
        self._function: Any = fn if is_decorated else function(fn)
        self._traces: dict[Hashable, tuple[list[Shape], Callable[..., Any] | None]] = {}
        """By structure, dtypes and ranks: the shapes that were asked for, and their trace."""
        self._last: tuple[Hashable, Callable[..., Any] | None] = (None, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return ElementFunction, (self._function, self._is_batched)

    def __call__(self, element: Any) -> Any:
        arguments = as_arguments(element)
        return (self.trace_for(arguments) or self._function)(*arguments)

    def trace_for(self, arguments: tuple[Any, ...]) -> Callable[..., Any] | None:
        """None if the body needs more than their types, and must be called in the ordinary way."""
        if functions_run_eagerly():
            return None
        leaves, structure = tree_flatten(arguments)
        types = tuple(map(type_of, leaves))
        if (last := self._last)[0] == (structure, types):
            return last[1]
        kind = structure, tuple((dtype, len(shape)) for dtype, shape in types)
        shapes: list[Shape] = [
            (None, *shape[1:]) if shape and self._is_batched else shape for _, shape in types
        ]
        known, trace = self._traces.get(kind, (None, None))
        shapes = list(map(_widened, known or shapes, shapes))
        if shapes != known:
            specs = map(TensorSpec, shapes, (dtype for dtype, _ in types))
            trace = self._trace(tree_unflatten(structure, specs))
            self._traces[kind] = shapes, trace
        self._last = (structure, types), trace
        return trace

    def _trace(self, specs: Sequence[Any]) -> Callable[..., Any] | None:
        try:
            return self._function.get_concrete_function(*specs)  # type: ignore[no-any-return]
        except (
            TraceError,
            TypeError,
            ValueError,
            LookupError,
            ArithmeticError,
            AttributeError,
        ):  # If the fault is the body's own, the ordinary call raises it again.
            return None

    def mapped(self, element: Any) -> Any:
        return as_element(self(element), "the result of map")

    def accepts(self, element: Any) -> bool:
        verdict = self(tree_map(_copy, element))
        if type(verdict) not in (bool, np.bool_):
            array = np.asarray(verdict)
            if array.dtype != bool or array.ndim:
                raise TypeError(
                    f"filter needs one bool for each element, and got {array.dtype}{[*array.shape]}"
                )
        return bool(verdict)


class BatchFunction(ElementFunction):
    """Some maps and the `batch` that follows them, as one vectorised call for each batch."""

    def __init__(self, maps: tuple[ElementFunction, ...]) -> None:
        super().__init__(functools.partial(_map_rows, [each.fn for each in maps]), is_batched=True)
        self._maps = maps

    def __reduce__(self) -> tuple[Any, ...]:
        return BatchFunction, (self._maps,)

    def _trace(self, specs: Sequence[Any]) -> Callable[..., Any] | None:
        """A body that is traced on every call, as for an unseeded generator, needs a call a row."""
        trace, count = super()._trace(specs), self._function.trace_count
        is_lasting = trace and super()._trace(specs) and self._function.trace_count == count
        return trace if is_lasting else None


def _map_rows(fns: Sequence[Callable[..., Any]], rows: Any) -> Any:
    def one(element: Any) -> Any:
        for fn in fns:
            made = extend.call(fn, *as_arguments(element))
            element = tree_map(_as_delivered, tuple(made) if type(made) is list else made)
        return element

    return vectorized_map(one, rows)


def _as_delivered(leaf: Any) -> Any:
    """As the next map would get it from a call: not weakly typed, and a view of nothing."""
    is_constant_string = type(leaf) in (bytes, str)
    return as_array(as_strings(leaf, "a result") if is_constant_string else leaf).copy()[()]


def _copy(leaf: Any) -> Any:
    return leaf.copy() if type(leaf) is np.ndarray else leaf


def _widened(known: Shape, shape: Shape) -> Shape:
    return tuple(old if old == new else None for old, new in zip(known, shape, strict=True))
