"""NumPy's choices and permutations. The generator draws positions, and indexing does the rest."""

from __future__ import annotations

from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import Kind, node_of, refusal, wrap
from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import as_size, from_size
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import FLOAT64, INT64, ArrayType
from traceonce._ir.ops.effects.draws import GENERATOR, LEGACY
from traceonce._numpy.composing import arange
from traceonce._numpy.random.distributions import count_dtype, integers
from traceonce._numpy.random.rules import TracedGenerator, check, operand, rule, scalar
from traceonce._numpy.values import (
    as_array,
    axis_of,
    extent,
    python_int,
    shape_of,
    size_of,
    writable,
)


def permutation(rng: TracedGenerator, count: Size) -> Any:
    type = ArrayType(INT64, (count,))
    return wrap(rng.draw("permutation", type, from_size(count)), Kind.ARRAY)


def _numbers(value: Any) -> Any:
    if (array := as_array(value)).dtype.kind not in "biufc":
        raise refusal("a draw from strings cannot be traced. Draw their positions")
    return array


@rule("permutation", GENERATOR)
def _permutation(rng: TracedGenerator, x: Any, axis: Any = 0) -> Any:
    if isinstance(x, int | np.integer):
        count = extent(sizes.maximum(size_of(x), 0))
        return permutation(rng, count).astype(count_dtype(rng))
    array = _numbers(x)
    axis = axis_of(axis, array.ndim)
    return np.take(array, permutation(rng, node_of(array).shape[axis]), axis)


@rule("shuffle", GENERATOR)
def _shuffle(rng: TracedGenerator, x: Any, axis: Any = 0) -> None:
    array = writable(x)
    if array.ndim > 1:
        has_rows = array.shape[axis_of(axis, array.ndim)] > 1
        message = "a shuffle of rows without elements cannot be compiled"
        check(np.logical_not(has_rows) | (array.size > 0), ValueError, message)
    x[...] = _permutation(rng, array, axis)


rule("permutation", LEGACY)(lambda rng, x: _permutation(rng, x))
rule("shuffle", LEGACY)(lambda rng, x: _shuffle(rng, x))


@rule("permuted", GENERATOR)
def _permuted(rng: TracedGenerator, x: Any, *, axis: Any = None) -> Any:
    array = _numbers(x)
    if array.ndim == 1:
        return _permutation(rng, array, axis or 0)
    if axis is None:
        raise refusal("permuted cannot be traced without an axis, since the layout then matters")
    places = node_of(arange(array.size).reshape(array.shape))
    drawn = rng.draw("permuted", places.array_type, places, axis=axis_of(axis, array.ndim))
    return array.reshape(-1)[wrap(drawn, Kind.ARRAY)]


@rule("choice", GENERATOR)
def _choice(
    rng: TracedGenerator,
    a: Any,
    size: Any = None,
    replace: bool = True,
    p: Any = None,
    axis: Any = 0,
    shuffle: bool = True,
) -> Any:
    array = _numbers(a)
    shape = None if size is None else shape_of(size)
    if shape == () or (rng.family == LEGACY and array.ndim > 1):
        raise refusal("choice cannot be traced with these shapes")
    count = array.shape[axis_of(axis, array.ndim)] if array.ndim else python_int(as_size(scalar(a)))
    if replace and p is None:
        positions = integers(rng, 0, count, size, count_dtype(rng))
    elif rng.family == LEGACY and p is None:
        wanted = python_int(sizes.product(shape or ()))
        check((count > 0) & (wanted <= count), ValueError, "cannot take so large a sample")
        first = permutation(rng, extent(size_of(count)))[arange(wanted)]
        positions = first.reshape(() if size is None else size).astype(count_dtype(rng))
    else:
        options: dict[str, Any] = {"replace": bool(replace), "size": shape}
        if rng.family == GENERATOR:
            options["shuffle"] = bool(shuffle)
        if p is not None and operand(p, FLOAT64).rank != 1:
            raise refusal("choice can be traced only for a vector of probabilities")
        given = [node_of(count), *([] if p is None else [node_of(p)])]
        type, keywords = ArrayType(count_dtype(rng), shape or ()), ["p"] * (p is not None)
        positions = wrap(rng.draw("choice", type, *given, keywords=keywords, **options), Kind.ARRAY)
    if array.ndim:
        return np.take(array, positions, axis)
    return positions if shape else wrap(scalar(positions), Kind.PYTHON)


@rule("choice", LEGACY)
def _legacy_choice(
    rng: TracedGenerator, a: Any, size: Any = None, replace: bool = True, p: Any = None
) -> Any:
    return _choice(rng, a, size, replace, p)
