"""`RegularGridInterpolator` and `interpn`."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from traceonce._numpy.composing import checked, max_size
from traceonce._numpy.registry import unsupported
from traceonce._numpy.values import as_array, error
from traceonce._scipy.interpolate.bsplines import basis
from traceonce._scipy.interpolate.collocation import make_interp_spline
from traceonce._scipy.interpolate.interpolator import (
    Interpolator,
    implement_methods,
    interval_of,
    private_part,
    real_points,
    spread,
)
from traceonce._scipy.partial_values import either, implements_on_data
from traceonce._scipy.stencils import tensor_product

_DEGREES = {"slinear": 1, "cubic": 3, "quintic": 5}
_LEFT_TO_SCIPY = ("pchip", "splinef2d", *(f"{name}_legacy" for name in _DEGREES))

Fit = tuple[list[Any], Any]
"""The knots along each axis of a tensor-product spline, and its coefficients."""


def _method_of(method: Any) -> str:
    if method in _LEFT_TO_SCIPY:
        raise unsupported(f"interpolation on a grid by the method {method!r}")
    if method not in ("linear", "nearest", *_DEGREES):
        raise error(ValueError, f"Method '{method}' is not defined")
    return str(method)


def _fit(grid: Any, values: Any, degree: int) -> Fit:
    """The system is a Kronecker product, so it is solved exactly, one axis after another."""
    knots = []
    for axis, points in enumerate(grid):
        spline = make_interp_spline(points, values, degree, axis=axis, check_finite=False)
        knots.append(spline.t)
        values = np.moveaxis(spline.c, 0, axis)
    return knots, values


def _cell(points: Any, x: Any) -> tuple[Any, Any, Any]:
    """The grid points on either side of each coordinate, and how far across it lies."""
    low = interval_of(points, x, 0, max_size(points.size - 2, 0))
    high = np.minimum(low + 1, points.size - 1)
    width = np.where(low == high, np.inf, points[high] - points[low])
    return low, high, as_array((x - points[low]) / width)


def _coordinates(xi: Any, rank: int) -> list[Any]:
    """An array of one shape for each axis of the grid."""
    xi = xi[0] if isinstance(xi, tuple) and len(xi) == 1 else xi
    message = f"The requested sample points xi must have dimension {rank}"
    if isinstance(xi, tuple):
        return list(
            np.broadcast_arrays(
                *map(real_points, checked(xi, len(xi) == rank, ValueError, message))
            )
        )
    if not (xi := real_points(xi)).ndim:
        raise unsupported("interpolation on a grid at a bare number")
    xi = xi.reshape(-1, rank) if xi.ndim == 1 else xi
    xi = checked(xi, xi.shape[-1] == rank, ValueError, message)
    return [xi[..., axis] for axis in range(rank)]


class RegularGridInterpolator(Interpolator):
    """Values on the product of some ascending vectors, and the `_fit` of a spline method."""

    def __init__(
        self, grid: Any, values: Any, method: str, bounds_error: Any, fill_value: Any, fit: Any
    ) -> None:
        grid, values = tuple(map(as_array, grid)), as_array(values)
        options = {"method": method, "bounds_error": bounds_error, "fill_value": fill_value}
        super().__init__("RegularGridInterpolator", grid=grid, values=values, _fit=fit, **options)

    def _inside(self, coordinates: list[Any], method: str, nu: Any) -> Any:
        if method in _DEGREES:
            degree = _DEGREES[method]
            knots, c = self._fit if method == self.method else _fit(self.grid, self.values, degree)
            orders = [0] * len(knots) if nu is None else list(map(operator.index, nu))
            if len(orders) != len(knots) or min(orders) < 0:
                raise error(ValueError, "`nu` must have an order of at least 0 for each axis")
            each = zip(knots, coordinates, orders, strict=True)
            return tensor_product(c, [basis(t, degree, x, order) for t, x, order in each])
        if nu is not None:
            raise error(ValueError, f"Can only compute derivatives for methods {list(_DEGREES)}")
        cells = list(map(_cell, self.grid, coordinates))
        if method == "nearest":
            return self.values[tuple(np.where(far <= 0.5, low, high) for low, high, far in cells)]
        taps = [[(low, as_array(1 - far)), (high, far)] for low, high, far in cells]
        return tensor_product(self.values, taps)

    def __call__(self, xi: Any, method: Any = None, *, nu: Any = None) -> Any:
        method = _method_of(self.method if method is None else method)
        coordinates = _coordinates(xi, len(self.grid))
        are_inside = [
            (x >= p[0]) & (x <= p[-1]) for x, p in zip(coordinates, self.grid, strict=True)
        ]
        if self.bounds_error:
            for axis, is_inside in enumerate(are_inside):
                message = f"One of the requested xi is out of bounds in dimension {axis}"
                coordinates[axis] = checked(coordinates[axis], is_inside, ValueError, message)
            return as_array(self._inside(coordinates, method, nu))
        values = as_array(self._inside(coordinates, method, nu))
        if self.fill_value is not None:
            is_inside = spread(functools.reduce(operator.and_, are_inside), values)
            values = np.where(is_inside, values, as_array(self.fill_value).astype(values.dtype))
        is_nan = functools.reduce(operator.or_, map(np.isnan, coordinates))
        return np.where(spread(is_nan, values), np.nan, values)


def _ascending(points: Any, values: Any, axis: int) -> Any:
    """The points and the values, both reversed along this axis if the points descend."""
    what = f"The points in dimension {axis} must"
    if (points := real_points(points)).ndim != 1:
        raise error(ValueError, f"{what} be 1-dimensional")
    is_rising, is_falling = np.all(points[1:] > points[:-1]), np.all(points[1:] < points[:-1])
    points = checked(
        points, points.size == values.shape[axis], ValueError, f"{what} fit the values"
    )
    message = f"{what} be strictly ascending or descending"
    points = checked(points, is_rising | is_falling, ValueError, message)
    return either(
        is_rising, lambda: (points, values), lambda: (points[::-1], np.flip(values, axis))
    )


@implements_on_data("scipy.interpolate.RegularGridInterpolator")
def _regular_grid(
    points: Any,
    values: Any,
    method: Any = "linear",
    bounds_error: Any = True,
    fill_value: Any = np.nan,
) -> RegularGridInterpolator:
    method, values, grid = _method_of(method), as_array(values), list(points)
    values = values if values.dtype.kind in "fc" else values.astype(np.float64)
    if not 0 < len(grid) <= values.ndim:
        raise error(ValueError, f"There are {len(grid)} point arrays for {values.ndim} dimensions")
    if fill_value is not None and not np.can_cast(
        as_array(fill_value).dtype, values.dtype, "same_kind"
    ):
        raise error(ValueError, "fill_value must be 'None' or of a type compatible with values")
    for axis, given in enumerate(grid):
        grid[axis], values = _ascending(given, values, axis)
    fit = _fit(grid, values, _DEGREES[method]) if method in _DEGREES else None
    return RegularGridInterpolator(grid, values, method, bounds_error, fill_value, fit)


@implements_on_data("scipy.interpolate.interpn")
def _interpn(
    points: Any,
    values: Any,
    xi: Any,
    method: Any = "linear",
    bounds_error: Any = True,
    fill_value: Any = np.nan,
) -> Any:
    if isinstance(xi, tuple) and not any(map(np.ndim, xi)):
        xi = as_array(xi)  # One point then keeps an axis.
    return _regular_grid(points, values, method, bounds_error, fill_value)(xi)


def _grid_of(real: Any) -> RegularGridInterpolator:
    if type(real.values) is not np.ndarray:
        raise unsupported(f"a grid whose values are a {type(real.values).__name__}")
    fit = None
    if real.method in _DEGREES:
        spline = private_part(real, "_spline")
        fit = list(map(as_array, spline.t)), as_array(spline.c)
    return RegularGridInterpolator(
        real.grid, real.values, real.method, real.bounds_error, real.fill_value, fit
    )


implement_methods("RegularGridInterpolator", _grid_of, "__call__")
