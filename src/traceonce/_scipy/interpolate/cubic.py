"""Piecewise cubics through data. They differ only in how they choose the slope at each point."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from traceonce._numpy.composing import arange, checked, conformed, filled, max_size, min_size
from traceonce._numpy.values import as_array, error
from traceonce._scipy.interpolate.interpolator import (
    ZERO_DERIVATIVES,
    as_double,
    is_pair,
    solve_banded,
    spread,
)
from traceonce._scipy.interpolate.piecewise import PPoly
from traceonce._scipy.partial_values import implements_on_data
from traceonce._scipy.stencils import extended, stretch


def _finite(values: Any, name: str) -> Any:
    message = f"`{name}` must contain only finite values."
    return checked(values, np.isfinite(values), ValueError, message)


def _neighbours(rows: Any) -> tuple[Any, Any]:
    """All rows but the last, and all but the first."""
    count = max_size(rows.shape[0] - 1, 0)
    return stretch(rows, 0, 0, count), stretch(rows, 0, 1, count)


def _joined(first: Any, inner: Any, last: Any, count: Any) -> Any:
    """A row for each of `count` points."""
    ends = (
        filled((1, *inner.shape[1:]), each, np.result_type(each, inner)) for each in (first, last)
    )
    return stretch(np.concatenate([next(ends), inner, next(ends)]), 0, 0, count)


class _Data:
    """Checked points and values, with the values' axis first, and the chords between them."""

    def __init__(self, x: Any, y: Any, axis: Any) -> None:
        x, y = as_double(x), as_double(y)
        if x.dtype.kind == "c" or x.ndim != 1:
            raise error(ValueError, "`x` must be 1-dimensional, and contain real values.")
        self.axis = operator.index(axis) % y.ndim
        y = np.moveaxis(y, self.axis, 0)
        x = checked(x, x.size > 1, ValueError, "`x` must contain at least 2 elements.")
        y = conformed(y, (x.size, *y.shape[1:]), "`y` must match the length of `x` along `axis`")
        message = "`x` must be strictly increasing sequence."
        self.x = checked(_finite(x, "x"), np.all(np.diff(x) > 0), ValueError, message)
        self.y = _finite(y, "y")
        self.widths = -operator.sub(*_neighbours(self.x))
        self.chords = -operator.sub(*_neighbours(self.y)) / spread(self.widths, y)

    def end(self, is_last: bool) -> tuple[Any, Any, Any, Any]:
        """The widths and chords of the outermost interval, and of the next if there is one."""
        second = min_size(1, self.x.size - 2)
        outer, inner = (-1, -1 - second) if is_last else (0, second)
        return self.widths[outer], self.widths[inner], self.chords[outer], self.chords[inner]

    def hermite(self, name: str, slopes: Any, extrapolate: Any) -> PPoly:
        (left, right), widths = _neighbours(slopes), spread(self.widths, self.y)
        bend = (left + right - 2 * self.chords) / widths
        c = [bend / widths, (self.chords - left) / widths - bend, left, _neighbours(self.y)[0]]
        return PPoly(name, np.stack(c), self.x, extrapolate, self.axis)


@implements_on_data("scipy.interpolate.CubicHermiteSpline")
def _hermite_spline(x: Any, y: Any, dydx: Any, axis: Any = 0, extrapolate: Any = None) -> Any:
    data, message = _Data(x, y, axis), "The shapes of `y` and `dydx` must be identical"
    slopes = np.moveaxis(conformed(as_double(dydx), as_array(y).shape, message), data.axis, 0)
    slopes = conformed(_finite(slopes, "dydx"), data.y.shape, message)
    return data.hermite("CubicHermiteSpline", slopes, extrapolate)


def _monotone_end(width: Any, next_width: Any, chord: Any, next_chord: Any) -> Any:
    """The slope of the parabola through three points, limited to keep the data's shape."""
    slope = ((2 * width + next_width) * chord - width * next_chord) / (width + next_width)
    overshoots = (np.sign(chord) != np.sign(next_chord)) & (abs(slope) > 3 * abs(chord))
    return np.where(np.sign(slope) != np.sign(chord), 0, np.where(overshoots, 3 * chord, slope))


@implements_on_data("scipy.interpolate.PchipInterpolator")
def _pchip(x: Any, y: Any, axis: Any = 0, extrapolate: Any = None) -> Any:
    """Weighted harmonic means of the chords, after Fritsch and Butland (1984)."""
    data = _Data(x, y, axis)
    if data.y.dtype.kind == "c":
        raise error(ValueError, "`PchipInterpolator` only works with real values for `y`.")
    before, after = _neighbours(spread(data.widths, data.y))
    is_monotone = operator.mul(*_neighbours(np.sign(data.chords))) > 0
    left, right = (np.where(is_monotone, each, 1) for each in _neighbours(data.chords))
    first, second = 2 * after + before, after + 2 * before
    inner = np.where(is_monotone, (first + second) / (first / left + second / right), 0)
    start, stop = (_monotone_end(*data.end(is_last)) for is_last in (False, True))
    return data.hermite("PchipInterpolator", _joined(start, inner, stop, data.x.size), extrapolate)


class _Equation(NamedTuple):
    """`own * (the slope at an end) + neighbour * (the slope next to it) = total`"""

    own: Any
    neighbour: Any
    total: Any


def _end_equation(data: _Data, condition: Any, is_last: bool, are_both_free: bool) -> _Equation:
    (width, next_width, chord, next_chord), n = data.end(is_last), data.x.size
    if isinstance(condition, str) and condition == "not-a-knot":
        span = width + next_width
        total = ((width + 2 * span) * next_width * chord + width**2 * next_chord) / span
        general = _Equation(next_width, span, total)
        # Two points give a line. With three, both ends would ask the same, so they give a parabola.
        is_short = (n == 2) | ((n == 3) & are_both_free)
        short = _Equation(1.0, 1.0 * (n - 2), (n - 1) * chord)
        return _Equation(*(np.where(is_short, *pair) for pair in zip(short, general, strict=True)))
    if isinstance(condition, str):
        if condition not in ZERO_DERIVATIVES:
            raise error(ValueError, f"bc_type={condition} is not allowed here.")
        order, value = ZERO_DERIVATIVES[condition], 0.0
    else:
        if not is_pair(condition) or condition[0] not in (1, 2):
            raise error(
                ValueError, "A derivative must be given as (order, value), of order 1 or 2."
            )
        order = condition[0]
        value = conformed(as_double(condition[1]), data.y.shape[1:], "`deriv_value` must fit `y`")
    if order == 1:
        return _Equation(1.0, 0.0, value)
    return _Equation(
        2 * width, width, (3 * chord + (0.5 if is_last else -0.5) * value * width) * width
    )


def _continuity(before: Any, after: Any, left: Any, right: Any) -> Any:
    """The right side of the equation that makes the second derivative continuous at a point."""
    return 3 * (spread(after, left) * left + spread(before, right) * right)


def _bands(data: _Data, first: _Equation, last: _Equation) -> Any:
    n, (before, after) = data.x.size, _neighbours(data.widths)
    upper = _joined(first.neighbour, before, 0.0, n)
    lower = _joined(0.0, after, last.neighbour, n)
    diagonal = _joined(first.own, 2 * (before + after), last.own, n)
    shifted = (
        stretch(extended(x, 0, 1, 1, "constant"), 0, at, n) for x, at in ((upper, 0), (lower, 2))
    )
    return np.stack([next(shifted), diagonal, next(shifted)])


def _slopes(data: _Data, first: _Equation, last: _Equation) -> Any:
    inner = _continuity(*_neighbours(data.widths), *_neighbours(data.chords))
    right = _joined(first.total, inner, last.total, data.x.size)
    return solve_banded(_bands(data, first, last), right)


def _periodic_slopes(data: _Data) -> Any:
    """Solve with both ends flat, and add the response to the slope that closes the curve."""
    y, n, flat = data.y, data.x.size, _Equation(1.0, 0.0, 0.0)
    is_closed = abs(y[0] - y[-1]) <= 1e-15 * (1 + abs(y[-1]))
    message = "The first and last `y` must be identical when bc_type='periodic'."
    fixed = checked(_slopes(data, flat, flat), is_closed, ValueError, message)
    is_end = (arange(n) == 0) | (arange(n) == n - 1)
    response = solve_banded(_bands(data, flat, flat), is_end * 1.0)
    before, after = data.widths[-1], data.widths[0]

    def left_side(slopes: Any) -> Any:
        return after * slopes[-2] + 2 * (before + after) * slopes[0] + before * slopes[1]

    missing = _continuity(before, after, data.chords[-1], data.chords[0]) - left_side(fixed)
    return fixed + spread(response, fixed) * (missing / left_side(response))


@implements_on_data("scipy.interpolate.CubicSpline")
def _cubic_spline(
    x: Any, y: Any, axis: Any = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
) -> Any:
    data = _Data(x, y, axis)
    if isinstance(bc_type, str) and bc_type == "periodic":
        extrapolate = "periodic" if extrapolate is None else extrapolate
        return data.hermite("CubicSpline", _periodic_slopes(data), extrapolate)
    ends = (bc_type, bc_type) if isinstance(bc_type, str) else tuple(bc_type)
    if len(ends) != 2:
        raise error(ValueError, "`bc_type` must contain 2 elements, for the start and the end.")
    are_free = all(isinstance(each, str) and each == "not-a-knot" for each in ends)
    first, last = (_end_equation(data, ends[at], bool(at), are_free) for at in range(2))
    return data.hermite("CubicSpline", _slopes(data, first, last), extrapolate)
