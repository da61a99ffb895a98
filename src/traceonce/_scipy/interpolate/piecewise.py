"""`PPoly`: polynomials in the distance from the breakpoint that begins each interval."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from traceonce._numpy.composing import checked, conformed
from traceonce._numpy.values import as_array, error
from traceonce._scipy.interpolate.interpolator import (
    Interpolator,
    as_double,
    implement_methods,
    interval_of,
    periodic_integral,
    points_at_axis,
    real_points,
    spread,
    wrapped,
)
from traceonce._scipy.partial_values import concrete, implements_on_data, is_constant
from traceonce._scipy.stencils import extended, stretch


def _horner(coefficients: list[Any], offset: Any) -> Any:
    value = coefficients[0]
    for each in coefficients[1:]:
        value = value * spread(offset, each) + each
    return value


class PPoly(Interpolator):
    """`c[m, i]` is the coefficient on interval `i` of the power that is `m` below the highest."""

    def __init__(self, name: str, c: Any, x: Any, extrapolate: Any, axis: int) -> None:
        if extrapolate != "periodic":
            extrapolate = extrapolate is None or bool(extrapolate)
        super().__init__(name, c=as_array(c), x=as_array(x), extrapolate=extrapolate, axis=axis)

    def _with(self, rows: list[Any], extrapolate: Any) -> PPoly:
        return PPoly(self._name, np.stack(rows), self.x, extrapolate, self.axis)

    def _derived(self, rows: list[Any], nu: int) -> list[Any]:
        """The coefficients of a derivative."""
        kept = zip(range(len(rows) - 1, nu - 1, -1), rows, strict=False)
        found = [row * math.perm(power, nu) if nu else row for power, row in kept]
        return found or [np.zeros_like(rows[0])]

    def __call__(self, x: Any, nu: Any = 0, extrapolate: Any = None) -> Any:
        if (nu := operator.index(nu)) < 0:
            raise error(ValueError, "Order of derivative cannot be negative")
        x, breaks = real_points(x), self.x
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        if extrapolate == "periodic":
            x, extrapolate = wrapped(x, breaks[0], breaks[-1]), False
        sign = np.where(breaks[-1] < breaks[0], -1.0, 1.0)
        is_rising = is_constant(sign) and concrete(sign, "") > 0
        rising, keys = (breaks, x) if is_rising else (sign * breaks, sign * x)
        at = interval_of(rising, keys, 0, breaks.size - 2)
        rows = [self.c[power, at] for power in range(operator.index(self.c.shape[0]))]
        values = _horner(self._derived(rows, nu), x - breaks[at])
        is_inside = keys == keys if extrapolate else (keys >= rising[0]) & (keys <= rising[-1])
        values = np.where(spread(is_inside, values), values, np.nan)
        return points_at_axis(values, x.ndim, self.axis)

    def derivative(self, nu: Any = 1) -> PPoly:
        if (nu := operator.index(nu)) < 0:
            return self.antiderivative(-nu)
        return self._with(self._derived(list(self.c), nu), self.extrapolate)

    def antiderivative(self, nu: Any = 1) -> PPoly:
        if (nu := operator.index(nu)) <= 0:
            return self.derivative(-nu)
        rows, count = list(self.c), self.c.shape[1]
        widths = stretch(self.x, 0, 1, count) - stretch(self.x, 0, 0, count)
        for _ in range(nu):
            rows = [row / (len(rows) - at) for at, row in enumerate(rows)]
            areas = _horner(rows, widths) * spread(widths, rows[0])
            rows.append(stretch(extended(areas, 0, 1, 0, "constant"), 0, 0, count).cumsum(0))
        return self._with(rows, self.extrapolate is True)

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Any:
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        (a, b), primitive = map(real_points, (a, b)), self.antiderivative()
        if extrapolate != "periodic":
            return as_array(primitive(b, 0, extrapolate) - primitive(a, 0, extrapolate))
        ends = self.x[0], self.x[-1]
        return as_array(periodic_integral(lambda x: primitive(x, 0, True), a, b, *ends))


@implements_on_data("scipy.interpolate.PPoly")
def _ppoly(c: Any, x: Any, extrapolate: Any = None, axis: Any = 0) -> PPoly:
    c, x, axis = as_double(c), real_points(x), operator.index(axis)
    if not 0 <= axis < c.ndim - 1:
        raise error(
            ValueError, "c must have an axis of powers at `axis`, and then one of intervals"
        )
    if x.ndim != 1:
        raise error(ValueError, "x must be 1-dimensional")
    c = np.moveaxis(c, (axis, axis + 1), (0, 1)) if axis else c
    if not operator.index(c.shape[0]):
        raise error(ValueError, "polynomial must be at least of order 0")
    x = checked(x, x.size > 1, ValueError, "at least 2 breakpoints are needed")
    x = conformed(x, (c.shape[1] + 1,), "number of coefficients != len(x)-1")
    steps, message = np.diff(x), "`x` must be strictly increasing or decreasing."
    x = checked(x, np.all(steps >= 0) | np.all(steps <= 0), ValueError, message)
    return PPoly("PPoly", c, x, extrapolate, axis)


implement_methods(
    "PPoly",
    lambda real: PPoly("PPoly", real.c, real.x, real.extrapolate, real.axis),
    "__call__",
    "integrate",
)
