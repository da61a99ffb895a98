"""The methods of `random.Random` that pick from or reorder a sequence."""

from __future__ import annotations

import itertools
from typing import Any, cast

import numpy as np

from traceonce._frontend.python.containers import lists, sequences
from traceonce._frontend.python.containers.optionals import OneOf
from traceonce._frontend.python.values.constants import is_known
from traceonce._frontend.tracer.tracer import Kind, node_of, refusal, wrap
from traceonce._ir.graph.types import FLOAT64, INT64, ArrayType
from traceonce._ir.ops.effects.draws import PYTHON
from traceonce._numpy.random.python import below
from traceonce._numpy.random.rules import TracedGenerator, check, rule, scalar
from traceonce._numpy.random.sampling import permutation
from traceonce._numpy.values import extent, size_of, writable

_LONGEST = 64
"""The most items of a list that is made or rewritten item by item."""


def _length(population: Any) -> Any:
    if not isinstance(population, list | tuple | str | range | np.ndarray | lists.ListView):
        raise refusal(f"a draw from a {type(population).__name__} cannot be traced. Use a list")
    return sequences.length_of(population)


def _item(population: Any, position: Any) -> Any:
    is_short = type(population) in (list, tuple, str) and 0 < len(population) <= _LONGEST
    if is_short and all(type(item) is str for item in population):
        if is_known(position):
            return population[position]
        return OneOf(position, tuple(population), "the item that is drawn")
    space = sequences.iteration_space(population)
    if space is None:
        raise refusal("a draw from this sequence cannot be traced")
    return space.item(position)


def _items(population: Any, positions: Any) -> list[Any]:
    if type(count := positions.shape[0]) is not int or count > _LONGEST:
        raise refusal("a draw that gives a long list cannot be traced. Use a NumPy generator")
    return [_item(population, wrap(node_of(positions[at]), Kind.PYTHON)) for at in range(count)]


@rule("choice", PYTHON)
def _choice(rng: TracedGenerator, seq: Any) -> Any:
    check((count := _length(seq)) > 0, IndexError, "Cannot choose from an empty sequence")
    return _item(seq, below(rng, count))


@rule("choices", PYTHON)
def _choices(
    rng: TracedGenerator,
    population: Any,
    weights: Any = None,
    *,
    cum_weights: Any = None,
    k: Any = 1,
) -> list[Any]:
    count, shape = _length(population), (extent(size_of(k)),)
    if weights is not None:
        if cum_weights is not None or type(_length(weights)) is not int or len(weights) > _LONGEST:
            raise refusal("choices cannot be traced with these weights. Use a NumPy generator")
        cum_weights = [*itertools.accumulate(weights)]  # A traced sum might be reordered.
    drawn: Any = wrap(rng.draw("random", ArrayType(FLOAT64, shape), size=shape), Kind.ARRAY)
    if cum_weights is None:
        return _items(population, np.floor(drawn * count).astype(INT64))
    totals: Any = wrap(node_of(cum_weights), Kind.ARRAY)
    if totals.ndim != 1 or totals.dtype not in (INT64, FLOAT64):
        raise refusal("choices cannot be traced with these weights")
    is_valid = (totals.shape[0] == count) & (totals[-1] > 0) & np.isfinite(totals[-1])
    check(is_valid, ValueError, "the weights must match the population, and have a positive total")
    check(totals[1:] >= totals[:-1], ValueError, "negative weights cannot be compiled")
    return _items(population, (totals[:-1] <= drawn[:, None] * totals[-1]).sum(axis=1))


@rule("sample", PYTHON)
def _sample(rng: TracedGenerator, population: Any, k: Any) -> list[Any]:
    if isinstance(population, np.ndarray):
        raise refusal("random.sample does not take an array")
    type = ArrayType(INT64, (extent(size_of(k)),))
    drawn = rng.draw("sample", type, scalar(_length(population)), scalar(k))
    return _items(population, wrap(drawn, Kind.ARRAY))


@rule("shuffle", PYTHON)
def shuffle(rng: TracedGenerator, x: Any) -> None:
    """NumPy's generators shuffle a list in the same way."""
    if isinstance(x, np.ndarray) and x.ndim == 1:
        x[...] = cast(Any, writable(x))[permutation(rng, node_of(x).shape[0])]
    elif type(x) is list:
        x[:] = _items(x, permutation(rng, len(x)))
    else:
        raise refusal("this shuffle cannot be traced. Shuffle an array with a NumPy generator")
