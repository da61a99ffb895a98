"""Rules for `zip`, `enumerate` and the like, where the result goes straight into a loop.

Each gives an iteration space in the place of an iterator, so that the loop can be staged.
"""

from __future__ import annotations

import builtins
import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._frontend.control.stage import emit_effect
from traceonce._frontend.python.containers.sequences import (
    IterationSpace,
    iteration_space,
    length_of,
    progression,
    range_,
)
from traceonce._frontend.tracer.tracer import Kind, Tracer, kind_of, node_of
from traceonce._ir.ops.elementwise import Require
from traceonce._numpy import registry
from traceonce._numpy.composing import max_size, min_size
from traceonce._numpy.values import error, python_int, size_of

_ENDLESS = 2**62


def _zip(*parts: IterationSpace, strict: bool = False) -> IterationSpace:
    counts = [part.count for part in parts]
    for count in counts[1:] if strict else ():
        _require(count == counts[0], "zip() arguments have different lengths")

    def shortest() -> Any:
        return min_size(*[each.count for each in parts if each.count is not _ENDLESS] or [_ENDLESS])

    return _combined(shortest, lambda at: tuple(part.item(at) for part in parts), parts)


def _require(condition: Any, message: str) -> None:
    if isinstance(condition, Tracer):
        emit_effect(Require(ValueError, message), node_of(condition))
    elif not condition:
        raise error(ValueError, message)


def _enumerate(part: IterationSpace, start: Any = 0) -> IterationSpace:
    first = python_int(size_of(start))
    return _combined(lambda: part.count, lambda at: (first + at, part.item(at)), [part])


def _reversed(part: IterationSpace) -> IterationSpace:
    count = part.count
    return _combined(count, lambda at: part.item(count - 1 - at), [part])


def _pairwise(part: IterationSpace) -> IterationSpace:
    return _combined(
        max_size(part.count - 1, 0), lambda at: (part.item(at), part.item(at + 1)), [part]
    )


def _product(*parts: IterationSpace, repeat: int = 1) -> IterationSpace:
    parts *= repeat

    def item(position: Any) -> tuple[Any, ...]:
        items = []
        for part in reversed(parts[1:]):
            position, own = divmod(position, part.count)
            items.append(part.item(own))
        return (parts[0].item(position), *reversed(items))

    return _combined(functools.reduce(operator.mul, (part.count for part in parts)), item, parts)


def _pairs(part: IterationSpace) -> IterationSpace:
    first, second = registry.call(np.triu_indices, (part.count, 1), {})

    def item(position: Any) -> tuple[Any, Any]:
        return part.item(first[position].item()), part.item(second[position].item())

    return _combined(length_of(first), item, [part])


def _combinations(items: Any, r: Any) -> Any:
    """Only pairs can be staged. The items are copied first, as Python's own does."""
    is_fixed = isinstance(items, range | IterationSpace) or (
        isinstance(items, Tracer) and items.ndim == 1
    )
    if type(r) is not int or r != 2 or not is_fixed or (length_of(items) <= 4) is True:
        return itertools.combinations(items, r)
    return _pairs(iteration_space(items.copy() if isinstance(items, Tracer) else items))  # type: ignore[arg-type]


def _ndenumerate(arr: Any) -> Any:
    if not isinstance(arr, Tracer) or not arr.ndim:
        return np.ndenumerate(arr)
    array: Any = arr
    places = _ndindex(arr.shape)
    return _combined(places.count, lambda at: (index := places.item(at), array[index]), [places])


def _combined(count: Any, item: Callable[[Any], Any], parts: Any) -> IterationSpace:
    return IterationSpace(
        count, item, tuple(x for part in parts for x in (*part.watched, part.item))
    )


def _ndindex(*shape: Any) -> Any:
    sizes = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    return iterator_rule(itertools.product)(*map(range_, sizes))  # type: ignore[misc]


def _count(start: Any = 0, step: Any = 1) -> Any:
    if not all(isinstance(each, int) and kind_of(each) is Kind.PYTHON for each in (start, step)):
        return itertools.count(start, step)
    return IterationSpace(_ENDLESS, progression(start, step))


_COMBINERS: dict[Any, Callable[..., IterationSpace]] = {
    builtins.zip: _zip,
    builtins.enumerate: _enumerate,
    builtins.reversed: _reversed,
    itertools.pairwise: _pairwise,
    itertools.product: _product,
}


_SOURCES: dict[Any, Callable[..., Any]] = {
    np.ndindex: _ndindex,
    np.ndenumerate: _ndenumerate,
    itertools.count: _count,
    itertools.combinations: _combinations,
}


def iterator_rule(function: Any) -> Callable[..., Any] | None:
    """The rule for `zip` or the like, or None if the function has none."""
    if not isinstance(function, type) or function not in _COMBINERS:
        return _SOURCES.get(function) if isinstance(function, type) else None

    def combine(*args: Any, **kwargs: Any) -> Any:
        count = 1 if function is enumerate else len(args)
        parts = list(map(iteration_space, args[:count]))
        is_copied = function is itertools.product  # It reads its inputs at once.
        if (
            not parts
            or None in parts
            or (is_copied and any(isinstance(x, np.ndarray | list) for x in args))
        ):
            return function(*args, **kwargs)
        return _COMBINERS[function](*parts, *args[count:], **kwargs)

    return combine
