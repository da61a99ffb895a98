"""What filters and grid interpolators share: boundary extension, and weighted sums of neighbours.

The boundary modes have the names of `scipy.ndimage`.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import node_of
from traceonce._ir.ops.shaping import slice_axis
from traceonce._ir.ops.windows import Windows
from traceonce._numpy.composing import arange, filled, max_size, on_axis
from traceonce._numpy.values import as_array, new_array, size_of

MOST_UNROLLED = 32
"""A filter of up to this many taps is written out as a sum, which fuses with its neighbours."""


def stretch(array: Any, axis: int, start: Any, count: Any, step: int = 1) -> Any:
    """A slice that is known to lie inside, so that its size is `count` even if that is symbolic."""
    return new_array(slice_axis(node_of(array), axis, size_of(start), size_of(count), step))


def along(vector: Any, axis: int, rank: int) -> Any:
    """A vector that broadcasts along one axis of an array of this rank."""
    return vector[(slice(None), *[None] * (rank - 1 - axis))]


def with_size(shape: Sequence[Any], axis: int, size: Any) -> tuple[Any, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])


def folded(index: Any, size: Any, mode: str) -> Any:
    """The index inside an axis of the element that a mode puts at any index."""
    if mode == "nearest":
        return np.clip(index, 0, size - 1)
    if mode == "wrap":
        return index % size
    turn = {"reflect": 2 * size - 1, "mirror": 2 * size - 2}[mode]
    phase = index % (2 * size if mode == "reflect" else max_size(turn, 1))
    return np.minimum(phase, turn - phase)


def extended(array: Any, axis: int, before: Any, after: Any, mode: str, fill: Any = 0) -> Any:
    """An array with a margin at both ends of an axis. Only "constant" extends an empty one."""

    def margin(start: Any, count: Any) -> list[Any]:
        if type(count) is int and not count:
            return []
        if mode == "constant":
            return [filled(with_size(array.shape, axis, count), fill, array.dtype)]
        return [array[on_axis(axis, folded(arange(count) + start, array.shape[axis], mode))]]

    return np.concatenate(
        [*margin(-before, before), array, *margin(array.shape[axis], after)], axis
    )


def tap_count(shape: Sequence[Any]) -> float:
    """The size of a kernel, or infinity if it is symbolic."""
    return math.prod(shape) if all(type(size) is int for size in shape) else math.inf


def shifted(padded: Any, tap: Sequence[int], counts: Sequence[Any]) -> Any:
    """The elements that one tap of a kernel meets."""
    for axis, (start, count) in enumerate(zip(tap, counts, strict=True)):
        padded = stretch(padded, axis, start, count)
    return padded


def windows(padded: Any, widths: Sequence[Any], counts: Sequence[Any]) -> Any:
    """The elements that all taps meet, with the kernel's axes first."""
    ones = (1,) * padded.ndim
    op = Windows(0, tuple(map(size_of, widths)), tuple(map(size_of, counts)), ones, ones)
    return new_array(op(node_of(padded)))


def correlated(padded: Any, kernel: Any, counts: Sequence[Any]) -> Any:
    """`counts` values of the correlation of two arrays of one rank and dtype, by direct sums."""
    kernel = as_array(kernel)
    if tap_count(kernel.shape) <= MOST_UNROLLED:
        terms = (shifted(padded, tap, counts) * kernel[tap] for tap in np.ndindex(kernel.shape))
        return functools.reduce(operator.add, terms)
    terms = windows(padded, kernel.shape, counts) * kernel[(..., *[None] * padded.ndim)]
    return np.sum(terms, tuple(range(padded.ndim)), kernel.dtype)


Taps = Sequence[tuple[Any, Any]]
"""For some points, the neighbours along one axis of a grid: each one's indices and weights."""


def tensor_product(values: Any, taps: Sequence[Taps]) -> Any:
    """Interpolate along the leading axes of a grid. The result has the points' axes first."""
    trailing = (..., *[None] * (values.ndim - len(taps)))

    def total(place: tuple[Any, ...]) -> Any:
        if len(place) == len(taps):
            return values[place]
        terms = (total((*place, at)) * weight[trailing] for at, weight in taps[len(place)])
        return functools.reduce(operator.add, terms)

    return total(())
