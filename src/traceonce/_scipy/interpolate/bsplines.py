"""B-splines: `BSpline`, `splev` and FITPACK's spline objects.

The algorithms are those of de Boor, "A Practical Guide to Splines" (1978).
"""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from traceonce._numpy.composing import checked, max_size
from traceonce._numpy.registry import implements, unsupported
from traceonce._numpy.values import as_array, axis_of, error
from traceonce._scipy.interpolate.interpolator import (
    Interpolator,
    as_double,
    implement_methods,
    interval_of,
    periodic_integral,
    points_at_axis,
    private_part,
    read_object,
    real_points,
    scipy_class,
    spread,
    wrapped,
)
from traceonce._scipy.partial_values import implements_on_data, is_constant, refusing
from traceonce._scipy.stencils import Taps, extended, stretch, tensor_product

_EXTENSIONS = ("extrapolate", "zeros", "raise", "const")
"""The names of the values of FITPACK's `ext`."""


def basis(t: Any, k: int, x: Any, nu: int = 0) -> Taps:
    """The `k + 1` B-splines that are not zero at each point, or their `nu`-th derivatives."""
    at = interval_of(t, x, k, t.size - k - 2)
    knots = {offset: t[at + offset] for offset in range(1 - k, k + 1)}
    values = [np.full_like(x, nu <= k)]
    for degree in range(1, k + 1):
        raised: list[Any] = [0.0]
        for position, value in enumerate(values, 1):
            left, right = knots[position - degree], knots[position]
            share = np.where(left == right, 0, value / np.where(left == right, 1, right - left))
            down, up = (-degree, degree) if degree > k - nu else (right - x, x - left)
            raised[-1:] = raised[-1] + share * down, share * up
        values = raised
    return [(at + (position - k), as_array(value)) for position, value in enumerate(values)]


class BSpline(Interpolator):
    """The sum of the B-splines of degree `k` on the knots `t`, weighted by the rows of `c`."""

    def __init__(self, t: Any, c: Any, k: int, extrapolate: Any = True, axis: int = 0) -> None:
        extrapolate = extrapolate if extrapolate == "periodic" else bool(extrapolate)
        t, c = as_array(t), as_array(c)
        super().__init__("BSpline", t=t, c=c, k=k, extrapolate=extrapolate, axis=axis)

    @property
    def tck(self) -> tuple[Any, Any, int]:
        return self.t, self.c, self.k

    @property
    def _ends(self) -> tuple[Any, Any]:
        return self.t[self.k], self.t[-self.k - 1]

    def __call__(self, x: Any, nu: Any = 0, extrapolate: Any = None) -> Any:
        if (nu := operator.index(nu)) < 0:
            raise unsupported("a B-spline with a negative `nu`")
        x, (start, end) = real_points(x), self._ends
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        if extrapolate == "periodic":
            x, extrapolate = wrapped(x, start, end), False
        values = tensor_product(self.c, [basis(self.t, self.k, x, nu)])
        is_inside = x == x if extrapolate else (x >= start) & (x <= end)
        missing = complex(np.nan, np.nan) if values.dtype.kind == "c" else np.nan
        values = np.where(spread(is_inside, values), values, missing)
        return points_at_axis(values, x.ndim, self.axis)

    def derivative(self, nu: Any = 1) -> BSpline:
        if (nu := operator.index(nu)) < 0:
            return self.antiderivative(-nu)
        t, c, k = self.tck
        if nu > k:
            raise error(ValueError, f"Order of derivative ({nu}) must be <= order of spline ({k})")
        for degree in range(k, k - nu, -1):
            count = max_size(t.size - degree - 2, 0)
            spans = stretch(t, 0, degree + 1, count) - stretch(t, 0, 1, count)
            message = f"The spline has repeated knots, and is not differentiable {nu} times"
            spans = checked(spans, spans != 0, ValueError, message)
            steps = stretch(c, 0, 1, count) - stretch(c, 0, 0, count)
            c = extended(steps * degree / spread(spans, c), 0, 0, degree, "constant")
            t = stretch(t, 0, 1, count + degree)
        c = c if nu else extended(c, 0, 0, max_size(t.size - c.shape[0], 0), "constant")
        return BSpline(t, c, k - nu, self.extrapolate, self.axis)

    def antiderivative(self, nu: Any = 1) -> BSpline:
        if (nu := operator.index(nu)) <= 0:
            return self.derivative(-nu)
        t, c, k = self.tck
        for order in range(k + 1, k + 1 + nu):
            count = max_size(t.size - order, 0)
            spans = stretch(t, 0, order, count) - stretch(t, 0, 0, count)
            sums = np.cumsum(stretch(c, 0, 0, count) * spread(spans, c), 0) / order
            c = extended(extended(sums, 0, 1, 0, "constant"), 0, 0, order + 1, "nearest")
            t = extended(t, 0, 1, 1, "nearest")
        return BSpline(t, c, k + nu, self.extrapolate is True, self.axis)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        primitive = functools.partial(self.antiderivative(), extrapolate=True)
        a, b = map(real_points, (a, b))
        if extrapolate == "periodic":
            return as_array(periodic_integral(primitive, a, b, *self._ends))
        if not extrapolate:
            if self.c.ndim > 1:
                raise unsupported("integrating a vector-valued B-spline that does not extrapolate")
            a, b = (np.clip(each, *self._ends) for each in (a, b))
        return as_array(primitive(b) - primitive(a))


def checked_knots(t: Any, k: int) -> Any:
    if k < 0:
        raise error(ValueError, "Spline order cannot be negative.")
    if (t := real_points(t)).ndim != 1:
        raise error(ValueError, "Knot vector must be one-dimensional.")
    t = checked(t, t.size >= 2 * k + 2, ValueError, f"Need at least {2 * k + 2} knots")
    return checked(t, ~(np.diff(t) < 0), ValueError, "Knots must be in a non-decreasing order.")


@implements_on_data("scipy.interpolate.BSpline")
def _bspline(t: Any, c: Any, k: Any, extrapolate: Any = True, axis: Any = 0) -> BSpline:
    c, k = as_double(c), operator.index(k)
    t, axis = checked_knots(t, k), axis_of(axis, c.ndim)
    c = np.moveaxis(c, axis, 0) if axis else c
    t = checked(t, t[k] != t[-k - 1], ValueError, "The knots must span an interval")
    t = checked(t, np.isfinite(t), ValueError, "The knots must be finite")
    message = "There are too few coefficients for these knots and this degree"
    t = checked(t, c.shape[0] >= t.size - k - 1, ValueError, message)
    return BSpline(t, c, k, extrapolate, axis)


def spline_of(real: Any) -> BSpline:
    return BSpline(real.t, real.c, int(real.k), real.extrapolate, real.axis)


implement_methods("BSpline", spline_of, "__call__", "integrate")


@implements("scipy.interpolate.splev")
def _splev(x: Any, tck: Any, der: Any = 0, ext: Any = 0) -> Any:
    is_traced_spline = type(tck) is BSpline
    if not is_traced_spline and is_constant((x, tck, der, ext)):
        raise unsupported("splev of constants")
    if not is_traced_spline and isinstance(tck, scipy_class("BSpline")):
        read_object(tck, "BSpline")
        tck = spline_of(tck)
    if type(tck) is not BSpline:
        return _by_fitpack(x, tck, der, ext)
    if tck.c.ndim > 1 or ext != 0:
        raise error(ValueError, "splev takes a BSpline only with 1-d coefficients and ext=0")
    return tck(x, der, True)


def _by_fitpack(x: Any, tck: Any, der: Any, ext: Any) -> Any:
    (t, c, k), der, ext = tck, operator.index(der), operator.index(ext)
    if np.ndim(c[0]):  # A curve, with coefficients for each coordinate.
        return [_by_fitpack(x, (t, each, k), der, ext) for each in c]
    if not 0 <= der <= (k := operator.index(k)):
        raise error(ValueError, f"0<=der={der}<=k={k} must hold")
    if ext not in range(len(_EXTENSIONS)):
        raise error(ValueError, f"ext = {ext} not in (0, 1, 2, 3)")
    if der and ext == 3:
        raise unsupported("splev with both `der` and ext=3")
    x, spline = real_points(x), BSpline(real_points(t), real_points(c), k)
    x, (start, end) = checked(x, x.size > 0, ValueError, "Invalid input data"), spline._ends
    is_outside = (x < start) | (x > end)
    if ext == 2:
        x = checked(x, ~is_outside, ValueError, "Found x value not in the domain")
    elif ext == 3:
        x = np.where(x < start, start, np.where(x > end, end, x))
    return np.where(is_outside, 0, spline(x, der)) if ext == 1 else spline(x, der)


def _univariate(real: Any) -> Any:
    """What evaluates a `UnivariateSpline`. The public methods do not give all of its knots."""
    tck = private_part(real, "_eval_args")

    def evaluate(x: Any, nu: Any = 0, ext: Any = None) -> Any:
        if isinstance(ext, str) and ext not in _EXTENSIONS:
            raise error(ValueError, f"Unknown extrapolation mode {ext}.")
        ext = _EXTENSIONS.index(ext) if isinstance(ext, str) else ext
        x = refusing(np.size(x) == 0, as_array(x), "a UnivariateSpline at no points")
        return _by_fitpack(x, tck, nu, real.ext if ext is None else ext)

    return evaluate


implement_methods("UnivariateSpline", _univariate, "__call__")
