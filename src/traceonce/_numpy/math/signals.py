"""Sliding windows, convolution in one dimension, and tapers."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import Tracer, node_of, view_of
from traceonce._frontend.tracer.views import View
from traceonce._ir.graph import sizes
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Shape
from traceonce._ir.ops.control import cond
from traceonce._ir.ops.shaping import move_axis, slice_axis
from traceonce._ir.ops.windows import Windows
from traceonce._numpy.composing import checked, counting, filled, least, most, with_axes
from traceonce._numpy.registry import implements, unsupported
from traceonce._numpy.values import (
    as_array,
    at_least,
    axis_of,
    error,
    new_array,
    require,
    shape_of,
    size_of,
)


@dataclass(frozen=True)
class _Slid(View):
    """Windows along some axes, with a new last axis for each."""

    axes: tuple[int, ...]
    widths: Shape

    def read(self, whole: Node) -> Node:
        for axis, width in zip(self.axes, self.widths, strict=True):
            size, message = (
                whole.shape[axis],
                "window shape cannot be larger than input array shape",
            )
            whole = require(whole, at_least(size, width), ValueError, message)
            windows = Windows(axis, (sizes.maximum(size - width, 0) + 1,), (width,), (1,), (1,))
            whole = move_axis(windows(whole), axis + 1, -1)
        return whole


@implements(np.lib.stride_tricks.sliding_window_view)
def _sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Any:
    if writeable:
        raise unsupported("a writeable sliding_window_view")
    array, widths = as_array(x), shape_of(window_shape)
    given = range(array.ndim) if axis is None else np.ravel(axis)
    axes = tuple(axis_of(each, array.ndim) for each in given)
    if len(axes) != len(widths):
        raise error(ValueError, "window_shape must have one entry for each axis")
    return view_of(array, _Slid(axes, widths))


def _rising_edge(signal: Any, kernel: Any, count: Any) -> Any:
    """The last `count` values of a convolution before the kernel lies wholly on the signal."""
    head = new_array(slice_axis(node_of(signal), 0, 0, size_of(kernel.size - 1)))
    padded = np.concatenate([filled(count, 0, signal.dtype), head])
    # A mask, since the zeros would turn an infinite weight into NaN.
    is_inside = counting(count) + counting(kernel.size)[:, None] >= count
    return _weighted_windows(padded, kernel, count).sum(0, kernel.dtype, where=is_inside)


def _weighted_windows(signal: Any, kernel: Any, count: Any) -> Any:
    """The terms of `count` values of a convolution, as a column for each."""
    windows = Windows(0, (size_of(kernel.size),), (size_of(count),), (1,), (1,))
    return new_array(windows(node_of(signal))) * kernel[::-1, None]


def _in_parts(signal: Any, kernel: Any, before: Any, inside: Any, after: Any) -> Any:
    """So many values from before, while and after the shorter vector lies wholly on the longer."""
    middle = _weighted_windows(signal, kernel, inside).sum(0, kernel.dtype)
    falling = _rising_edge(signal[::-1], kernel[::-1], after)[::-1]
    return np.concatenate([_rising_edge(signal, kernel, before), middle, falling])


def _convolution(a: Any, v: Any, mode: Any, *, is_correlation: bool) -> Any:
    np.convolve([1], [1], mode)  # Checks the keyword.
    if a.ndim != 1 or v.ndim != 1:
        raise error(ValueError, "both arrays must be one-dimensional")
    dtype = np.result_type(a, v)
    a, v = (each.astype(np.float32 if dtype == np.float16 else dtype) for each in (a, v))
    longer, shorter = most(a.size, v.size), least(a.size, v.size)
    is_swapped = checked(a.size < v.size, shorter > 0, ValueError, "neither array may be empty")
    overhang = most(shorter - 1, 0)
    before = after = 0 if mode in ("valid", 0) else overhang
    if mode in ("same", 1):  # A kernel of even length has two middles.
        lean = least(most(v.size - a.size, 0), 1) if is_correlation else 0
        before = most(shorter - lean, 0) // 2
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
    return _convolution(with_axes(a, 1), with_axes(v, 1), mode, is_correlation=False)


@implements(np.correlate)
def _correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = as_array(a), as_array(v)
    return _convolution(a, np.flip(v).conj(), mode, is_correlation=True)


def _taper(shape: Callable[[Any], Any]) -> Callable[..., Any]:
    """`shape` gives the weight at positions from -1 to 1."""

    def function(M: Any) -> Any:
        return shape((2 * counting(most(M, 0)) + 1 - M) / most(M - 1, 1))

    return function


implements(np.bartlett)(_taper(lambda x: 1 - abs(x)))
implements(np.hanning)(_taper(lambda x: 0.5 + 0.5 * np.cos(math.pi * x)))
implements(np.hamming)(_taper(lambda x: 0.54 + 0.46 * np.cos(math.pi * x)))
implements(np.blackman)(
    _taper(lambda x: 0.42 + 0.5 * np.cos(math.pi * x) + 0.08 * np.cos(2 * math.pi * x))
)


@implements(np.kaiser)
def _kaiser(M: Any, beta: Any) -> Any:
    beta = as_array(beta).astype(np.float64)
    return _taper(lambda x: np.i0(beta * np.sqrt(1 - x * x)) / np.i0(beta))(M)


@implements(np.sinc)
def _sinc(x: Any) -> Any:
    angle = math.pi * as_array(x)
    # Near 0 the quotient's derivatives cancel, so the series stands in.
    is_small, square = abs(angle) < 0.05, angle * angle
    series = 1 - square / 6 * (1 - square / 20 * (1 - square / 42 * (1 - square / 72)))
    return np.where(is_small, series, np.sin(angle) / angle)[()]
