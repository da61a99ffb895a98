"""Loops and maps as the Python that they mean, for when functions run eagerly."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._graph.leaves import parameter
from traceonce._graph.types import ArrayType
from traceonce._tracing.control import sweep
from traceonce._tracing.nests import flatten, flatten_like, map_leaves, unflatten
from traceonce._tracing.recording import new_recording
from traceonce._tracing.tracer import Kind, holds_tracer, node_of, wrap


def expect_callable(**functions: Any) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise TypeError(f"{name} must be a function, not a {type(function).__name__}")


def as_arrays(nest: Any) -> Any:
    """Lists and ranges of numbers become arrays. As nests of scalars they would have no rows."""

    def is_numbers(part: Any) -> bool:
        if type(part) is not list:
            return type(part) is range
        return all(isinstance(each, int | float | np.generic) or is_numbers(each) for each in part)

    def as_array(numbers: Any) -> Any:
        return wrap(node_of(numbers), Kind.ARRAY) if holds_tracer(numbers) else np.array(numbers)

    leaves, structure = flatten(nest, is_numbers)
    return unflatten(structure, (as_array(leaf) if is_numbers(leaf) else leaf for leaf in leaves))


def while_loop(
    cond: Callable[..., Any], advance: Callable[[Any], Any], variables: Any, limit: Any
) -> Any:
    for rounds in itertools.count():
        if not cond(*variables) or (limit is not None and rounds >= limit):
            break
        variables = advance(variables)
    return variables


def scan(step: sweep.Step, state: Any, xs: Any, length: Any, *, reverse: bool) -> tuple[Any, Any]:
    arrays, structure = flatten(xs)
    claims = {len(array) for array in arrays} | ({int(length)} if length is not None else set())
    if len(claims) != 1:
        shapes = ", ".join(str(np.shape(array)) for array in arrays)
        raise ValueError(f"expected one leading size, given length {length} and shapes {shapes}")
    (count,) = claims
    if not count:
        return state, _nothing(step, state, xs)
    outputs: list[Any] = [None] * count
    for index in reversed(range(count)) if reverse else range(count):
        state, y = step(state, unflatten(structure, (array[index] for array in arrays)))
        outputs[index] = map_leaves(np.copy, y)
    structure = flatten(outputs[0])[1]
    columns = zip(*(flatten_like(structure, y, "result") for y in outputs), strict=True)
    return state, unflatten(structure, map(np.stack, columns))


def _nothing(step: sweep.Step, state: Any, xs: Any) -> Any:
    """With no row to run on, only a trace can tell the type of the results."""
    with new_recording():
        blank = map_leaves(lambda x: wrap(parameter(ArrayType(x.dtype, x.shape)), Kind.ARRAY), xs)
        ys = sweep.scan(step, state, sweep.Rows(blank, "xs", 0), "carry", reverse=False)[1]
        return map_leaves(lambda y: np.empty(y.shape, y.dtype), ys)
