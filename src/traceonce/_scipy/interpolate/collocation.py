"""`make_interp_spline`: the B-spline through some data, from a banded system of equations."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from traceonce._numpy.composing import arange, checked, conformed, filled, max_size
from traceonce._numpy.registry import unsupported
from traceonce._numpy.values import axis_of, error
from traceonce._scipy.interpolate.bsplines import BSpline, basis, checked_knots
from traceonce._scipy.interpolate.interpolator import (
    ZERO_DERIVATIVES,
    as_double,
    is_pair,
    real_points,
    solve_banded,
)
from traceonce._scipy.partial_values import implements_on_data
from traceonce._scipy.stencils import extended, stretch

_SINGULAR = "The collocation matrix is singular."


def _midpoints(x: Any) -> Any:
    count = max_size(x.size - 1, 0)
    return (stretch(x, 0, 0, count) + stretch(x, 0, 1, count)) / 2


def _not_a_knot(x: Any, k: int) -> Any:
    x = checked(x, x.size > k, ValueError, f"a spline of degree {k} needs {k + 1} points")
    inner = stretch(x if k % 2 else _midpoints(x), 0, (k + 1) // 2, max_size(x.size - k - 1, 0))
    return extended(np.concatenate([x[:1], inner, x[-1:]]), 0, k, k, "nearest")


def _periodic_knots(x: Any, k: int) -> Any:
    cells = max_size(x.size - 1, 1)
    starts = x if k % 2 else np.concatenate([x[:1], _midpoints(x)])
    laps, at = np.divmod(arange(cells + 1 + 2 * k) - k, cells)
    is_end = (laps == 1) & (at == 0)
    return np.where(is_end, x[-1], starts[at] + laps * (x[-1] - x[0]))


def _bands(t: Any, k: int, x: Any, left: list[int], right: list[int]) -> Any:
    """The matrix, with a row for each point between rows for the derivatives at the ends."""
    count = x.size + len(left) + len(right)
    groups = [*((x[:1], nu) for nu in left), (x, 0), *((x[-1:], nu) for nu in right)]
    bands, rows = filled((2 * k + 1, count), 0, np.float64), arange(count)
    for parts in zip(*(basis(t, k, *group) for group in groups), strict=True):
        columns, values = (
            conformed(np.concatenate(each), (count,), "the rows")
            for each in zip(*parts, strict=True)
        )
        # A row that leaves the band has a zero on the diagonal (Schoenberg and Whitney).
        is_inside = abs(rows - columns) <= k
        values = checked(values, is_inside | (values == 0), np.linalg.LinAlgError, _SINGULAR)
        np.add.at(bands, (np.where(is_inside, k + rows - columns, k), columns), values)
    return bands


def _solved(bands: Any, right: Any) -> Any:
    c = solve_banded(bands, right)
    was_finite = np.isfinite(bands).all() & np.isfinite(right).all()
    return checked(c, ~(was_finite & np.isnan(c).any()), np.linalg.LinAlgError, _SINGULAR)


def _periodic(x: Any, y: Any, k: int, axis: int) -> BSpline:
    """Solve with stand-in conditions at the ends, and choose their values to close the curve."""
    if y.dtype.kind == "c":
        raise unsupported("a periodic B-spline of complex numbers")
    t, left, right = _periodic_knots(x, k), k // 2, (k - 1) // 2
    bands = _bands(t, k, x, [*range(1, left + 1)], [*range(1, right + 1)])
    count = bands.shape[1]
    columns = y.reshape(x.size, math.prod(y.shape[1:]))
    fixed = _solved(bands, extended(columns, 0, left, right, "constant"))
    ends = np.stack([arange(count) == (at if at < left else x.size + at) for at in range(k - 1)], 1)
    responses = solve_banded(bands, ends * 1.0)

    def gap(c: Any) -> Any:
        """The coefficients of a periodic spline repeat. The equal end values settle the last."""
        return stretch(c, 0, 0, k - 1) - stretch(c, 0, x.size - 1, k - 1)

    c = fixed - responses @ np.linalg.solve(gap(responses), gap(fixed))
    return BSpline(t, c.reshape(count, *y.shape[1:]), k, "periodic", axis)


def _conditions(given: Any, k: int, y: Any) -> tuple[list[int], list[Any]]:
    """The orders of the derivatives at one end, and a row of values for each."""
    if isinstance(given, str):
        if given not in ZERO_DERIVATIVES:
            raise error(ValueError, f"Unknown boundary condition : {given}")
        given = [(ZERO_DERIVATIVES[given], filled(y.shape[1:], 0, y.dtype))]
    pairs = [] if given is None else list(given)
    if not all(map(is_pair, pairs)):
        raise error(ValueError, "each end of `bc_type` must be an iterable of (order, value) pairs")
    orders = [operator.index(order) for order, _ in pairs]
    if not all(0 <= order <= k for order in orders):
        raise error(ValueError, "Bad boundary conditions: an order must be from 0 to k")
    values = [as_double(value) for _, value in pairs]
    if not all(np.can_cast(value.dtype, y.dtype) for value in values):
        raise unsupported("complex derivatives at the ends of a real spline")
    return orders, [value.reshape(1, *y.shape[1:]) for value in values]


def _finite(values: Any) -> Any:
    return checked(values, np.isfinite(values), ValueError, "Array must not contain infs or nans.")


@implements_on_data("scipy.interpolate.make_interp_spline")
def make_interp_spline(
    x: Any,
    y: Any,
    k: Any = 3,
    t: Any = None,
    bc_type: Any = None,
    axis: Any = 0,
    check_finite: Any = True,
) -> BSpline:
    x, y, k = real_points(x), as_double(y), operator.index(k)
    x, y = (_finite(x), _finite(y)) if check_finite else (x, y)
    if x.ndim != 1:
        raise error(ValueError, "`x` must be a strictly increasing vector")
    y = np.moveaxis(y, axis := axis_of(axis, y.ndim), 0)
    y = conformed(y, (x.size, *y.shape[1:]), "Shapes of x and y are incompatible")
    x = checked(x, ~(np.diff(x) <= 0), ValueError, "`x` must be strictly increasing")
    name = bc_type if isinstance(bc_type, str) else None
    if name == "periodic":
        message = "A periodic spline needs equal first and last values"
        y = checked(y, np.isclose(y[0], y[-1], atol=1e-15), ValueError, message)
    if bc_type is None or name in ("not-a-knot", "periodic"):
        ends: Any = (None, None)
    elif not is_pair(ends := (name, name) if name else bc_type):
        raise error(ValueError, f"Unknown boundary condition: {bc_type}")
    is_free = all(end is None for end in ends)
    if k < 0:
        raise error(ValueError, "`k` must not be negative")
    if k == 0 or (k == 1 and t is None):
        if t is not None or not is_free:
            raise error(ValueError, f"A spline of degree {k} takes no `t` and no `bc_type`")
        return BSpline(extended(x, 0, k, 1, "nearest"), y, k, axis=axis)
    if name == "periodic":
        if t is not None:
            raise error(NotImplementedError, "A periodic spline chooses its own knots")
        return _periodic(x, y, k, axis)
    if t is None:
        t = _not_a_knot(x, k) if is_free else extended(x, 0, k, k, "nearest")
    else:
        t = checked_knots(_finite(real_points(t)) if check_finite else t, k)
        t = checked(t, (x[0] >= t[k]) & (x[-1] <= t[-k]), ValueError, "x is out of bounds")
    (left, first), (right, last) = (_conditions(end, k, y) for end in ends)
    rows = np.concatenate([*first, y, *last])
    message = "The number of derivatives at boundaries does not match the knots"
    t = checked(t, t.size == rows.shape[0] + k + 1, ValueError, message)
    c = _solved(_bands(t, k, x, left, right), _finite(rows) if check_finite else rows)
    return BSpline(t, c, k, axis=axis)
