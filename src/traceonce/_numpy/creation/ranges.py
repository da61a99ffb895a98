"""Evenly spaced numbers, to NumPy's last bit, since data is often compared with them."""

from __future__ import annotations

from typing import Any

import numpy as np

from traceonce._numpy.composing import checked, counting, most, unfused
from traceonce._numpy.registry import implements
from traceonce._numpy.values import as_array, common_dtype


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
    working = common_dtype(start, stop, 1.0)
    start, stop = (as_array(end).astype(working) for end in (start, stop))
    span, gaps = stop - start, num - 1 if endpoint else num
    places = counting(num)[(..., *[None] * span.ndim)]
    step = span / as_array(most(gaps, 1)).astype(working)
    points = unfused(places.astype(working) * step) + start
    if endpoint:
        points = np.where((places == gaps) & (places > 0), stop, points)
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
    places = counting(num)[(..., *[None] * (points.ndim - 1))]
    points = np.where(places == 0, start, np.where((places == num - 1) & endpoint, stop, points))
    return np.moveaxis(points * sign, 0, axis).astype(working if dtype is None else dtype)
