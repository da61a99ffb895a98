"""`trapezoid`, `cumulative_trapezoid` and `simpson`."""

from __future__ import annotations

from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import Tracer, node_of, refusal
from traceonce._numpy.composing import arange, can_hold_nan, checked, conformed, filled, max_size
from traceonce._numpy.registry import implements, is_at_least
from traceonce._numpy.values import as_array, axis_of, common_dtype, error, result


def _along_last(y: Any, x: Any, axis: Any) -> tuple[Any, Any]:
    """The samples and their places, if they have any, with the axis of integration last."""
    heights = np.moveaxis(as_array(y), axis, -1)
    if x is None:
        return heights, None
    places = as_array(x)
    if places.ndim not in (1, heights.ndim):
        raise error(ValueError, "If given, shape of x must be 1-D or the same as y.")
    places = places if places.ndim == 1 else np.moveaxis(places, axis, -1)
    shape = (*places.shape[:-1], heights.shape[-1])
    return heights, conformed(places, shape, "the length of x along axis must be that of y")


@implements("scipy.integrate.trapezoid")
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    heights = as_array(y)
    if x is not None and as_array(x).ndim != 1:
        x = np.broadcast_to(as_array(x), heights.shape)
    area = np.trapezoid(heights, x, dx, axis)
    if area.dtype.kind == "c" and heights.dtype.kind != "c":
        raise refusal("trapezoid cannot be traced for real samples at complex places")
    return area.astype(heights.dtype if can_hold_nan(heights) else np.float64)


@implements("scipy.integrate.cumulative_trapezoid")
def _cumulative_trapezoid(
    y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1, initial: Any = None
) -> Any:
    heights, places = _along_last(y, x, axis)
    message = "At least one point is required along `axis`."
    heights = checked(heights, heights.shape[-1] > 0, ValueError, message)
    if x is None and np.ndim(dx):
        dx = np.moveaxis(as_array(dx)[(None,) * (heights.ndim - np.ndim(dx))], axis, -1)
    widths = dx if x is None else np.diff(places)
    areas = np.cumsum(widths * (heights[..., 1:] + heights[..., :-1]) / 2.0, axis=-1)
    if initial is not None:
        if not np.isscalar(initial):
            raise error(ValueError, "`initial` parameter should be a scalar.")
        areas = checked(areas, initial == 0, ValueError, "`initial` must be `None` or `0`.")
        areas = np.concatenate([filled((*areas.shape[:-1], 1), 0, areas.dtype), areas], axis=-1)
    return np.moveaxis(areas, -1, axis_of(axis, areas.ndim)).copy()


def _ratio(top: Any, bottom: Any) -> Any:
    """A quotient, or zero where two places coincide."""
    return np.where(bottom != 0, top / np.where(bottom != 0, bottom, 1), 0)


@implements("scipy.integrate.simpson")
def _simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: Any = -1) -> Any:
    heights, places = _along_last(y, x, axis)
    if np.ndim(dx) or heights.dtype.kind == "b" or np.iscomplexobj(dx if x is None else places):
        raise refusal("simpson can be traced only for numbers at real places, or a scalar `dx`")
    if not is_at_least("scipy", 1, 18):
        return _parabolas(heights, places, dx)
    dtype = common_dtype(heights, dx, 1.0, *([] if x is None else [places]))
    return _parabolas(heights.astype(dtype), places, dx).astype(dtype)


def _parabolas(heights: Any, places: Any, dx: Any) -> Any:
    """Simpson's rule along the last axis, in the dtype that SciPy gives before 1.18."""
    count = heights.shape[-1]
    if heights.dtype.itemsize < (16 if heights.dtype.kind == "c" else 8) and can_hold_nan(heights):
        count = int(count)  # SciPy's dtype depends on it.
    heights = checked(heights, count > 0, IndexError, "simpson needs at least one sample")
    end = max_size(count - 1, 0) // 2 * 2
    left, middle, right = (heights[..., at : end + at : 2] for at in range(3))
    if places is None:
        area = np.sum(left + 4.0 * middle + right, axis=-1)
        area = (area * (dx / 3.0)).astype(area.dtype)
    else:
        first, second = (np.diff(places)[..., at:end:2].astype(np.float64) for at in range(2))
        both = first + second
        weighted = left * (2 - _ratio(second, first)) + right * (2 - _ratio(first, second))
        weighted = weighted + middle * (both * _ratio(both, first * second))
        area = np.sum(both / 6 * weighted, axis=-1)
    if not isinstance(count, Tracer) and count % 2:
        return area
    rest = np.where(count % 2 == 0, _last_interval(heights, places, dx, count), 0)
    if not isinstance(count, Tracer) and count == 2:  # The trapezoid keeps its operands' dtype.
        width = dx if places is None else places[..., 1] - places[..., 0]
        return 0.5 * width * (heights[..., 0] + heights[..., 1])
    total = area + rest
    return result(node_of(total.astype(area.dtype) if area.ndim else total))


def _last_interval(heights: Any, places: Any, dx: Any, count: Any) -> Any:
    """The last interval's area, by the parabola through three samples (Cartwright, 2017)."""
    last = np.maximum(count - 3 + arange(3), 0)
    y = heights[..., last]
    gaps = filled(2, dx, np.float64) if places is None else np.diff(places[..., last])
    near, far = gaps[..., 1].astype(np.float64), gaps[..., 0].astype(np.float64)
    area = y[..., 2] * _ratio(near * (2 * near + 3 * far), 6 * (near + far))
    area = area + y[..., 1] * _ratio(near * (near + 3 * far), 6 * far)
    area = area - y[..., 0] * _ratio(near**3, 6 * far * (near + far))
    return np.where(count == 2, 0.5 * near * (y[..., 1] + y[..., 2]), area)
