"""Differences and integrals of sampled values, and interpolation between them."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from traceonce._numpy.composing import can_hold_nan, checked, conformed, flat_copy, on_axis
from traceonce._numpy.registry import implements
from traceonce._numpy.values import MISSING, as_array, axes_of, axis_of, error


def _pairs(array: Any, axis: int) -> tuple[Any, Any]:
    """Each element along an axis but the first, and the one before it."""
    return array[on_axis(axis, slice(1, None))], array[on_axis(axis, slice(None, -1))]


@implements(np.diff)
def _diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = MISSING, append: Any = MISSING) -> Any:
    if (n := operator.index(n)) == 0:
        return a
    array = as_array(a)
    if n < 0 or not array.ndim:
        raise error(ValueError, "diff needs an order that is not negative, and an axis")
    axis = axis_of(axis, array.ndim)
    border = (*array.shape[:axis], 1, *array.shape[axis + 1 :])
    parts = [as_array(part) for part in (prepend, array, append) if part is not MISSING]
    array = np.concatenate([p if p.ndim else np.broadcast_to(p, border) for p in parts], axis)
    for _ in range(n):
        array = (np.not_equal if array.dtype == bool else np.subtract)(*_pairs(array, axis))
    return array


@implements(np.ediff1d)
def _ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    steps = np.subtract(*_pairs(flat_copy(ary), 0))
    parts = [flat_copy(part) for part in (to_begin, steps, to_end) if part is not None]
    return np.concatenate(parts, dtype=steps.dtype)


@implements(np.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    heights = as_array(y)
    axis = axis_of(axis, heights.ndim)
    if x is not None and as_array(x).ndim == 1:
        dx = _diff(x)[(..., *[None] * (heights.ndim - 1 - axis))]
    elif x is not None:
        dx = _diff(x, axis=axis - heights.ndim)
    return np.sum(dx * np.add(*_pairs(heights, axis)) / 2.0, axis - heights.ndim)


def _slopes_on_grid(f: Any, step: Any, edge_order: int) -> list[Any]:
    """The slopes at the first of some evenly spaced rows, inside, and at the last."""
    inside = (f[2:] - f[:-2]) / (2 * step)
    if edge_order == 1:
        return [(f[1] - f[0]) / step, inside, (f[-1] - f[-2]) / step]
    first, last = (
        2 * f[at[1]] - 1.5 * f[at[0]] - 0.5 * f[at[2]] for at in [(0, 1, 2), (-1, -2, -3)]
    )
    return [first / step, inside, -last / step]


def _slopes_at_points(f: Any, points: Any, edge_order: int) -> list[Any]:
    """Like `_slopes_on_grid`, from parabolas through unevenly spaced rows."""
    steps = _diff(points if can_hold_nan(points) else points.astype(np.float64))
    steps = steps[(..., *[None] * (f.ndim - 1))]
    chords = _diff(f, axis=0) / steps
    spans = steps[:-1] + steps[1:]
    inside = (steps[1:] * chords[:-1] + steps[:-1] * chords[1:]) / spans
    # NumPy's formula for even steps leaves the middle value out, which shows where that is NaN.
    inside = np.where(np.all(steps == steps[0]), (f[2:] - f[:-2]) / spans, inside)
    if edge_order == 1:
        return [chords[0], inside, chords[-1]]
    bends = _diff(chords, axis=0) / spans
    return [chords[0] - steps[0] * bends[0], inside, chords[-1] + steps[-1] * bends[-1]]


@implements(np.gradient)
def _gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    values = as_array(f)
    values = values.astype(np.float64) if values.dtype.kind in "iu" else values
    axes, spacings = axes_of(axis, values.ndim), varargs or (1.0,)
    if len(spacings) == 1 and not as_array(spacings[0]).ndim:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise error(TypeError, "gradient needs one spacing, or one for each axis")
    if edge_order > 2:
        raise error(ValueError, "'edge_order' greater than 2 not supported")
    gradients = []
    for line, spacing in zip(axes, spacings, strict=True):
        rows = np.moveaxis(values, line, 0)
        message = "a numerical gradient needs at least (edge_order + 1) elements"
        rows = checked(rows, rows.shape[0] > edge_order, ValueError, message)
        if as_array(spacing).ndim:
            points = conformed(spacing, rows.shape[:1], "distances must match the axis")
            first, inside, last = _slopes_at_points(rows, points, edge_order)
        else:
            first, inside, last = _slopes_on_grid(rows, spacing, edge_order)
        parts = [np.moveaxis(part, 0, line) for part in (first[None], inside, last[None])]
        joined = np.concatenate(parts, line, dtype=values.dtype)
        gradients.append(conformed(joined, values.shape, message))
    return gradients[0] if len(gradients) == 1 else tuple(gradients)


@implements(np.unwrap)
def _unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = 2 * math.pi) -> Any:
    phases = as_array(p)
    axis = axis_of(axis, phases.ndim)
    steps, dtype = _diff(phases, axis=axis), np.result_type(phases, period)
    half = period // 2 if dtype.kind in "iu" else period / 2
    wrapped = (steps + half) % period - half
    # A step of just half a period keeps its direction.
    wrapped = np.where((wrapped == -half) & (steps > 0) & (2 * half == period), half, wrapped)
    is_jump = ~(abs(steps) < (period / 2 if discont is None else discont))
    unwrapped = phases.astype(dtype)
    later = on_axis(axis, slice(1, None))
    unwrapped[later] = phases[later] + np.where(is_jump, wrapped - steps, 0).cumsum(axis)
    return unwrapped


def _periodic(xp: Any, fp: Any, period: Any) -> tuple[Any, Any]:
    """One period of a table in order, with one more point on either side."""
    order = np.argsort(xp % period)
    xp, fp = (xp % period)[order], fp[order]
    return (
        np.concatenate([xp[-1:] - period, xp, xp[:1] + period]),
        np.concatenate([fp[-1:], fp, fp[:1]]),
    )


@implements(np.interp)
def _interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    x, xp = (as_array(each).astype(np.float64, casting="safe") for each in (x, xp))
    if xp.ndim != 1:
        raise error(ValueError, "Data points must be 1-D sequences")
    fp = conformed(fp, xp.shape, "fp and xp are not of the same length")
    fp = checked(fp, xp.size > 0, ValueError, "array of sample points is empty")
    fp = fp.astype(np.result_type(fp, np.float64))
    if period is not None:
        period = abs(checked(period, period != 0, ValueError, "period must be a non-zero value"))
        x, (xp, fp), left, right = x % period, _periodic(xp, fp, period), None, None
    last = xp.size - 1
    passed = np.searchsorted(xp, x, "right")
    below, above = np.maximum(passed - 1, 0), np.minimum(passed, last)
    start, height, following = xp[below], fp[below], fp[above]
    run = np.where(below == above, 1, xp[above] - start)
    found = (following - height) / run * (x - start) + height
    # Beside an infinite value that gives NaN. The stretch then has one value, bar its first point.
    is_unsound = np.isnan(found) & (~np.isnan(x) | (last == 0))
    found = np.where(is_unsound, np.where(x == start, height, height / 2 + following / 2), found)
    found = np.where(x > xp[last], fp[last] if right is None else right, found)
    return np.where(x < xp[0], fp[0] if left is None else left, found)[()]
