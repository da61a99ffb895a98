"""`np.convolve` and `np.correlate`."""

from __future__ import annotations

from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import Tracer, node_of
from traceonce._ir.graph.node import Node
from traceonce._ir.ops.control import cond
from traceonce._ir.ops.shaping import slice_axis
from traceonce._ir.ops.windows import Windows
from traceonce._numpy.composing import arange, at_least_rank, checked, filled, max_size, min_size
from traceonce._numpy.registry import implements
from traceonce._numpy.values import as_array, error, new_array, size_of


def _rising_edge(signal: Any, kernel: Any, count: Any) -> Any:
    """The last `count` values of a convolution before the kernel lies wholly on the signal."""
    head = new_array(slice_axis(node_of(signal), 0, 0, size_of(kernel.size - 1)))
    padded = np.concatenate([filled(count, 0, signal.dtype), head])
    # A mask, since the zeros would turn an infinite weight into NaN.
    is_inside = arange(count) + arange(kernel.size)[:, None] >= count
    return _weighted_windows(padded, kernel, count).sum(0, kernel.dtype, where=is_inside)


def _weighted_windows(signal: Any, kernel: Any, count: Any) -> Any:
    """The terms of `count` values of a convolution, as a column for each."""
    windows = Windows(0, (size_of(kernel.size),), (size_of(count),), (1,), (1,))
    return new_array(windows(node_of(signal))) * kernel[::-1, None]


def _in_parts(signal: Any, kernel: Any, before: Any, inside: Any, after: Any) -> Any:
    """A convolution's values before, while and after the kernel lies wholly on the signal."""
    middle = _weighted_windows(signal, kernel, inside).sum(0, kernel.dtype)
    falling = _rising_edge(signal[::-1], kernel[::-1], after)[::-1]
    return np.concatenate([_rising_edge(signal, kernel, before), middle, falling])


def _convolution(a: Any, v: Any, mode: Any, *, is_correlation: bool) -> Any:
    np.convolve([1], [1], mode)  # Checks the keyword.
    if a.ndim != 1 or v.ndim != 1:
        raise error(ValueError, "both arrays must be one-dimensional")
    dtype = np.result_type(a, v)
    a, v = (each.astype(np.float32 if dtype == np.float16 else dtype) for each in (a, v))
    longer, shorter = max_size(a.size, v.size), min_size(a.size, v.size)
    is_swapped = checked(a.size < v.size, shorter > 0, ValueError, "neither array may be empty")
    overhang = max_size(shorter - 1, 0)
    before = after = 0 if mode in ("valid", 0) else overhang
    if mode in ("same", 1):  # A kernel of even length has two middles.
        lean = min_size(max_size(v.size - a.size, 0), 1) if is_correlation else 0
        before = max_size(shorter - lean, 0) // 2
        after = overhang - before
    counts = before, longer - overhang, after

    def computed(signal: Any, kernel: Any) -> list[Node]:
        return [node_of(_in_parts(signal, kernel, *counts))]

    if isinstance(is_swapped, Tracer):
        (node,) = cond(node_of(is_swapped), lambda: computed(v, a), lambda: computed(a, v))
    else:
        (node,) = computed(v, a) if is_swapped else computed(a, v)
    return new_array(node).astype(dtype)


@implements(np.convolve)
def _convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    return _convolution(at_least_rank(a, 1), at_least_rank(v, 1), mode, is_correlation=False)


@implements(np.correlate)
def _correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = as_array(a), as_array(v)
    return _convolution(a, np.flip(v).conj(), mode, is_correlation=True)
