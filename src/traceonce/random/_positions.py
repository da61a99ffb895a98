"""Samplers of positions in an array: orders, and choices with and without replacement."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from traceonce import cond, scan
from traceonce.extend import error
from traceonce.random._continuous import random, standard_exponential
from traceonce.random._discrete import up_to
from traceonce.random._stream import Shape, Stream, arange, result_shape, valid


def _swaps(stream: Stream, total: Any, count: Any) -> tuple[Any, Any]:
    """The first steps of Fisher and Yates's shuffle: each position, and the one that it takes."""
    steps = arange(count)
    return steps, steps + up_to(stream, steps.shape, total - 1 - steps).astype(np.int64)


def _after(swaps: tuple[Any, Any], total: Any) -> Any:
    def swap(order: Any, pair: tuple[Any, Any]) -> tuple[Any, Any]:
        here, there = pair
        taken = order[there]
        order[there] = order[here]
        return order, taken

    return scan(swap, arange(total), swaps)[1]


def _traced_back(swaps: tuple[Any, Any]) -> Any:
    """The same as `_after`, in a time that is quadratic in the swaps and free of the total."""

    def undo(sources: Any, pair: tuple[Any, Any]) -> tuple[Any, None]:
        here, there = pair
        return np.where((swaps[0] > here) & (sources == there), here, sources), None

    return scan(undo, swaps[1].copy(), swaps, reverse=True)[0]


def permutation(stream: Stream, size: Any) -> Any:
    (total,) = result_shape(size)
    return _after(_swaps(stream, total, total), total)


def orders(stream: Stream, size: Any, *, axis: int) -> Any:
    """A permutation of its own for each line along the axis."""
    return np.argsort(stream.bits(result_shape(size)).first, axis=axis)


def choice(stream: Stream, size: Any, total: Any, p: Any, *, replace: bool) -> Any:
    shape: Shape = result_shape(size)
    count = math.prod(shape)
    message = "a must be a positive integer, or not empty, unless no samples are taken"
    total = valid(total, (total > 0) | (count == 0), message)
    if p is not None:
        p = _probabilities(p, total)
    if replace:
        if p is None:
            return up_to(stream, shape, total - 1).astype(np.int64)
        bounds = np.cumsum(p)
        return np.searchsorted(bounds / bounds[-1], random(stream, shape), side="right")
    message = "Cannot take a larger sample than population when replace is False"
    total = valid(total, total >= count, message)
    if p is None:
        swaps = _swaps(stream, total, count)
        is_few = count <= np.sqrt(8.0 * total)
        chosen = cond(is_few, lambda: _traced_back(swaps), lambda: _after(swaps, total))
        return chosen.reshape(shape)
    # Clocks with these rates ring in the order of draws in turn (Efraimidis and Spirakis, 2006).
    p = valid(p, np.count_nonzero(p) >= count, "Fewer non-zero entries in p than size")
    order = np.argsort(np.log(standard_exponential(stream, p.shape)) - np.log(p))
    return order[arange(count)].reshape(shape)


def _probabilities(p: Any, total: Any) -> Any:
    if p.ndim != 1:
        raise error(ValueError, "p must be 1-dimensional")
    tolerance = math.sqrt(np.finfo(p.dtype if p.dtype.kind == "f" else float).eps)
    p = valid(p.astype(np.float64), p.shape[0] == total, "a and p must have same size")
    p = valid(p, ~np.isnan(p), "Probabilities contain NaN")
    p = valid(p, p >= 0, "Probabilities are not non-negative")
    return valid(p, abs(p.sum() - 1) <= tolerance, "Probabilities do not sum to 1")
