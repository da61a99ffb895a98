"""Evenly spaced numbers. They match NumPy's to the last bit, since data is compared with them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import (
    Kind,
    Tracer,
    kind_of,
    node_of,
    refusal,
    supported_dtype,
    wrap,
)
from traceonce._ir.graph.types import FLOAT64
from traceonce._numpy.composing import arange, checked, max_size
from traceonce._numpy.registry import implements
from traceonce._numpy.values import as_array, cast, common_dtype


def evenly_spaced(start: Any, stop: Any, gaps: Any, places: Any) -> tuple[Any, Any]:
    """The points of `linspace` at some places before the last, and the step between them."""
    working = common_dtype(start, stop, 1.0)
    start, stop = (as_array(end).astype(working) for end in (start, stop))
    step = (stop - start) / as_array(max_size(gaps, 1)).astype(working)
    return places.astype(working) * step + start, step


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
    axis: Any = 0,
    *,
    device: Any = None,
) -> Any:
    gaps = num - 1 if endpoint else num
    places = arange(num)[(..., *[None] * max(as_array(end).ndim for end in (start, stop)))]
    points, step = evenly_spaced(start, stop, gaps, places)
    if endpoint:
        last = as_array(stop).astype(points.dtype)
        points = np.where((places == gaps) & (places > 0), last, points)
    if dtype is not None:
        points = (np.floor(points) if np.dtype(dtype).kind in "iu" else points).astype(dtype)
    points = np.moveaxis(points, 0, axis)
    return (points, np.where(gaps > 0, step, np.nan)[()]) if retstep else points


@implements(np.logspace)
def _logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    if as_array(base).ndim:
        start, stop, base = np.broadcast_arrays(*map(as_array, (start, stop, base)))
    points = np.moveaxis(np.power(base, linspace(start, stop, num, endpoint)), 0, axis)
    return points if dtype is None else points.astype(dtype)


@implements(np.geomspace)
def _geomspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, dtype: Any = None, axis: Any = 0
) -> Any:
    start, stop = as_array(start), as_array(stop)
    working = np.result_type(start, stop, 1.0, np.float64 if dtype is None else dtype)
    message = "Geometric sequence cannot include zero"
    start = checked(start.astype(working), (start != 0) & (stop != 0), ValueError, message)
    sign = np.sign(start)
    start, stop = start / sign, stop.astype(working) / sign
    points = _logspace(np.log10(start), np.log10(stop), num, endpoint)
    places = arange(num)[(..., *[None] * (points.ndim - 1))]
    points = np.where(places == 0, start, np.where((places == num - 1) & endpoint, stop, points))
    return np.moveaxis(points * sign, 0, axis).astype(working if dtype is None else dtype)


@implements(np.arange)
def _arange(
    start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None, *, device: Any = None
) -> Any:
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    ends = [start, stop, 1 if step is None else step]
    if not all(isinstance(end, int | float | np.integer | np.floating | Tracer) for end in ends):
        raise refusal("np.arange can be traced only for real numbers")
    own = np.result_type(np.intp, *(node_of(end).dtype for end in ends))
    dtype = own if dtype is None else supported_dtype(dtype)
    if own.kind == "c" or dtype.kind in "bc":
        raise refusal("np.arange can be traced only for real numbers")
    start, stop, step = (_python_number(end) if own.kind == "i" else end for end in ends)
    step = checked(step, step != 0, ZeroDivisionError, "division by zero")
    if own.kind == "i":
        count = (
            (stop - start + step - 1) // step if (step > 0) is True else -((start - stop) // step)
        )
    else:
        exact = np.ceil(np.divide(stop - start, step), dtype=FLOAT64)
        count = math.ceil(
            checked(exact, np.isfinite(exact), ValueError, "arange: cannot compute length")
        )
    positions = arange(max_size(count, 0))
    if own == dtype and own.kind == "i":
        return positions if (start == 0) is (step == 1) is True else start + positions * step
    # NumPy takes the step from the first two values, as they are once cast.
    first, second = (wrap(cast(end, dtype), Kind.SCALAR) for end in (start, start + step))
    return first + positions.astype(dtype) * (second - first)  # type: ignore[operator]


def _python_number(number: Any) -> Any:
    return number if kind_of(number) is Kind.PYTHON else number.item()
