"""`interp1d`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from traceonce._numpy.composing import checked, conformed
from traceonce._numpy.registry import unsupported
from traceonce._numpy.values import as_array, axis_of, error
from traceonce._scipy.interpolate.bsplines import spline_of
from traceonce._scipy.interpolate.collocation import make_interp_spline
from traceonce._scipy.interpolate.interpolator import (
    Interpolator,
    implement_methods,
    points_at_axis,
    private_part,
    spread,
)
from traceonce._scipy.partial_values import implements_on_data

_DEGREES = {"zero": 0, "slinear": 1, "quadratic": 2, "cubic": 3}
_SIDES = {"nearest": "left", "nearest-up": "right", "previous": "right", "next": "left"}


def _inexact(values: Any) -> Any:
    values = as_array(values)
    return values if values.dtype.kind in "fc" else values.astype(np.float64)


class Interp1d(Interpolator):
    """Values `y` at sorted points `x`. `_kind` is a name, or else the spline through them."""

    def __init__(
        self, x: Any, y: Any, kind: Any, axis: int, bounds_error: Any, fill_value: Any
    ) -> None:
        x, y = as_array(x), as_array(y)
        options = {"axis": axis, "bounds_error": bounds_error, "fill_value": fill_value}
        super().__init__("interp1d", x=x, y=y, _kind=kind, **options)

    def _inside(self, x: Any, rows: Any) -> Any:
        kind, known, last = self._kind, self.x, self.x.size - 1
        if not isinstance(kind, str):
            values = kind(x).reshape((*x.shape, *rows.shape[1:]))
            is_spoilt = kind.k > 1 and np.isnan(known).any() | np.isnan(rows).any()
            return np.where(is_spoilt, np.nan, values)
        if kind in _SIDES:
            edges = known[1:] / 2.0 + known[:-1] / 2.0 if kind.startswith("nearest") else known
            at = np.searchsorted(edges, x, _SIDES[kind]) - (kind == "previous")  # type: ignore[call-overload]
            return rows[np.clip(at, 0, last)]
        is_plain = known.dtype in (np.float64, np.int64) and rows.dtype == np.float64
        if is_plain and rows.ndim == 1 and not isinstance(self.fill_value, str):
            return np.interp(x, known, rows)  # As in SciPy. It differs at repeated points.
        high = np.clip(np.searchsorted(known, x), 1, last)
        start, height = known[high - 1], rows[high - 1]
        slope = (rows[high] - height) / spread(known[high] - start, height)
        return slope * spread(x - start, height) + height

    def __call__(self, x: Any) -> Any:
        if (x := _inexact(x)).dtype.kind == "c":
            raise unsupported("interpolation at complex points")
        is_below, is_above = x < self.x[0], x > self.x[-1]
        if self.bounds_error and not isinstance(self.fill_value, str):
            message = "A value in x_new is {} the interpolation range."
            x = checked(x, ~is_below, ValueError, message.format("below"))
            x = checked(x, ~is_above, ValueError, message.format("above"))
        values = as_array(self._inside(x, np.moveaxis(self.y, self.axis, 0)))
        if not (self.bounds_error or isinstance(self.fill_value, str)):
            for is_outside, fill in zip((is_below, is_above), self._fills(), strict=True):
                values = np.where(spread(is_outside, values), fill.astype(values.dtype), values)
        return points_at_axis(values, x.ndim, self.axis)

    def _fills(self) -> list[Any]:
        """The values below and above the range."""
        given, shape = self.fill_value, self.y.shape[: self.axis] + self.y.shape[self.axis + 1 :]
        pair = given if isinstance(given, tuple) and len(given) == 2 else (given, given)
        return [np.broadcast_to(as_array(each), shape or (1,)).reshape(shape) for each in pair]


@implements_on_data("scipy.interpolate.interp1d")
def _interp1d(
    x: Any,
    y: Any,
    kind: Any = "linear",
    axis: Any = -1,
    copy: Any = True,
    bounds_error: Any = None,
    fill_value: Any = np.nan,
    assume_sorted: Any = False,
) -> Interp1d:
    x, y = as_array(x), _inexact(y)
    if x.ndim != 1 or not y.ndim:
        raise error(ValueError, "x must have exactly one dimension, and y at least one.")
    if x.dtype.kind not in "iuf" or (isinstance(fill_value, str) and fill_value != "extrapolate"):
        raise unsupported("interp1d with such an `x` or `fill_value`")
    axis, message = axis_of(axis, y.ndim), "x and y must be equal in length along the axis"
    x = checked(conformed(x, (y.shape[axis],), message), x.size > 0, ValueError, "x is empty")
    if not assume_sorted:
        order = np.argsort(x, stable=True)
        x, y = x[order], np.take(y, order, axis)
    elif copy:
        y = y.copy()
    if isinstance(fill_value, str):
        if bounds_error:
            raise error(ValueError, "Cannot extrapolate and raise at the same time.")
        bounds_error = False
        if kind in ("previous", "next"):
            held = np.take(y, -1 if kind == "previous" else 0, axis)
            fill_value = (np.nan, held) if kind == "previous" else (held, np.nan)
    if isinstance(kind, int) or kind in _DEGREES:
        degree = _DEGREES[kind] if isinstance(kind, str) else operator.index(kind)
        kind = make_interp_spline(x, np.moveaxis(y, axis, 0), degree, check_finite=False)
    elif kind != "linear" and kind not in _SIDES:
        raise error(NotImplementedError, f"{kind} is unsupported")
    return Interp1d(x, y, kind, axis, bounds_error is None or bool(bounds_error), fill_value)


def _table_of(real: Any) -> Interp1d:
    if (kind := private_part(real, "_kind")) == "spline":
        kind = spline_of(private_part(real, "_spline"))
    return Interp1d(real.x, real.y, kind, real.axis, real.bounds_error, real.fill_value)


implement_methods("interp1d", _table_of, "__call__")
