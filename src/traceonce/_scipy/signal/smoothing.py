"""Least-squares polynomials: one through a whole signal, or one around each sample."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from traceonce._numpy.composing import arange, checked, max_size
from traceonce._numpy.registry import unsupported
from traceonce._numpy.values import as_array, axis_of, error
from traceonce._scipy.partial_values import implements_on_data, refusing
from traceonce._scipy.stencils import along, correlated, extended, stretch, with_size


@implements_on_data("scipy.signal.detrend")
def detrend(
    data: Any, axis: Any = -1, type: Any = "linear", bp: Any = 0, overwrite_data: Any = False
) -> Any:
    if type not in ("linear", "l", "constant", "c"):
        raise error(ValueError, "Trend type must be 'linear' or 'constant'.")
    data = as_array(data)
    if type in ("constant", "c"):
        return data - np.mean(data, axis, keepdims=True)
    if overwrite_data or np.ndim(bp) or bp != 0:
        raise unsupported("detrend with `bp` or `overwrite_data`")
    axis = axis_of(axis, data.ndim)
    data = refusing(data.size == 0, data, "detrending an empty array")
    data = checked(data, np.isfinite(data), ValueError, "array must not contain infs or NaNs")
    data, n = data if data.dtype.char in "dfDF" else data.astype(np.float64), data.shape[axis]
    ramp = along(arange(n) - (n - 1) / 2, axis, data.ndim)
    centred = data - np.mean(data, axis, keepdims=True)
    squares = max_size(n * n - 1, 1) / 12 * n
    slope = np.sum(centred * ramp, axis, keepdims=True) / squares
    return (centred - slope * ramp).astype(data.dtype)


@implements_on_data("scipy.signal.savgol_filter")
def _savgol_filter(
    x: Any,
    window_length: Any,
    polyorder: Any,
    deriv: Any = 0,
    delta: Any = 1.0,
    axis: Any = -1,
    mode: Any = "interp",
    cval: Any = 0.0,
) -> Any:
    from scipy.signal import savgol_coeffs, savgol_filter

    if mode not in ("mirror", "constant", "nearest", "interp", "wrap"):
        raise error(ValueError, "mode must be 'mirror', 'constant', 'nearest' 'wrap' or 'interp'.")
    if (x := as_array(x)).dtype.kind == "c":
        raise unsupported("savgol_filter of complex numbers")
    width, degree, deriv = map(operator.index, (window_length, polyorder, deriv))
    dtype, axis = np.float32 if x.dtype == np.float32 else np.float64, axis_of(axis, x.ndim)
    x = refusing(x.size == 0, x, "filtering an empty array").astype(np.float64)
    kernel = savgol_coeffs(width, degree, deriv)[::-1].reshape(with_size((1,) * x.ndim, axis, -1))
    n, half = x.shape[axis], width // 2
    boundary = "constant" if mode == "interp" else mode
    y = correlated(extended(x, axis, width - 1 - half, half, boundary, cval), kernel, x.shape)
    if mode == "interp":
        message = "If mode is 'interp', window_length must be at most the size of x."
        x = checked(x, width <= n, ValueError, message)
        # The fit is linear, so SciPy's own response to each sample of one window is its matrix.
        fit = savgol_filter(np.eye(width), width, degree, deriv)
        first, last = (
            np.moveaxis(np.tensordot(stretch(x, axis, start, width), part, (axis, 0)), -1, axis)
            for start, part in ((0, fit[:, :half]), (n - width, fit[:, width - half :]))
        )
        middle = stretch(y, axis, half, max_size(n - 2 * half, 0))
        y = stretch(np.concatenate([first, middle, last], axis), axis, 0, n)
    return (y / delta**deriv if deriv else y).astype(dtype)
