"""Power spectra, by averaging the periodograms of overlapping segments (Welch, 1967)."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import node_of
from traceonce._ir.ops.windows import Windows
from traceonce._numpy.composing import (
    arange,
    checked,
    conformed,
    decide_rare,
    filled,
    max_size,
    min_size,
)
from traceonce._numpy.registry import unsupported
from traceonce._numpy.values import as_array, axis_of, error, new_array, size_of
from traceonce._scipy.partial_values import concrete, implements_on_data, refusing, warned
from traceonce._scipy.signal import smoothing
from traceonce._scipy.stencils import stretch


def _taper(window: Any, length: Any) -> Any:
    """A window of this length, from its name or its values."""
    from scipy.signal import get_window

    if not isinstance(window, str | tuple):
        if (taper := as_array(window)).dtype.kind != "f":
            raise unsupported(f"a window of dtype {taper.dtype}")
        return conformed(taper, (length,), "the window must have the length of a segment")
    if isinstance(window, str):
        if window == "boxcar":
            return filled(length, 1, np.float64)
    else:
        window = tuple(x if isinstance(x, str) else concrete(x, "a window") for x in window)
    return as_array(get_window(window, operator.index(length)))


def _lines(x: Any, axis: Any) -> tuple[Any, int]:
    """The signal with time last, and where that axis was."""
    x = refusing(np.size(x) == 0, as_array(x), "the spectrum of an empty array")
    axis = axis_of(axis, x.ndim)
    return np.moveaxis(x, axis, -1), axis


def _powers(
    segments: Any, fs: Any, taper: Any, nfft: Any, detrend: Any, is_onesided: Any, scaling: Any
) -> tuple[Any, Any]:
    """The frequencies, and the periodogram of each segment along the last axis."""
    if scaling not in ("density", "spectrum"):
        raise error(ValueError, f"scaling must be 'density' or 'spectrum', not {scaling!r}")
    if isinstance(detrend, str):
        segments = smoothing.detrend(segments, type=detrend)
    elif detrend is not False and detrend is not None:
        raise unsupported("a spectrum with a function for `detrend`")
    taper = checked(taper, nfft >= taper.size, ValueError, "nfft must be at least nperseg")
    taper = checked(taper, fs > 0, ValueError, "the sampling frequency must be positive")
    scale = 1 / (fs * np.sum(taper * taper) if scaling == "density" else np.sum(taper) ** 2)
    if is_onesided and segments.dtype.kind != "c":
        spectrum, bins = np.fft.rfft(segments * taper, nfft), arange(nfft // 2 + 1)
        scale = np.where((bins == 0) | (2 * bins == nfft), scale, 2 * scale)
    else:
        spectrum, bins = np.fft.fft(segments * taper, nfft), arange(nfft)
        bins = np.where(2 * bins < nfft, bins, bins - nfft)
    return bins * (1 / (nfft * (1 / fs))), (spectrum.real**2 + spectrum.imag**2) * scale


def _restored(power: Any, x: Any, axis: int) -> Any:
    precision = np.finfo(np.result_type(x.dtype, np.complex64)).dtype
    return np.moveaxis(power, -1, axis).astype(precision)


@implements_on_data("scipy.signal.welch")
def _welch(
    x: Any,
    fs: Any = 1.0,
    window: Any = "hann",
    nperseg: Any = None,
    noverlap: Any = None,
    nfft: Any = None,
    detrend: Any = "constant",
    return_onesided: Any = True,
    scaling: Any = "density",
    axis: Any = -1,
    average: Any = "mean",
) -> tuple[Any, Any]:
    if average not in ("mean", "median"):
        raise unsupported(f"welch with average={average!r}")
    (x, axis), is_named = _lines(x, axis), isinstance(window, str | tuple)
    length = int((256 if is_named else np.size(window)) if nperseg is None else nperseg)
    if length < 1:
        raise error(ValueError, f"nperseg={length} is not a positive integer")
    is_short, x = decide_rare(x.shape[-1] < length, x, "welch of less than one segment")
    if is_short:
        if not is_named:
            raise unsupported("welch with a window that is longer than the signal")
        message = f"nperseg={length} is greater than the signal's length, which is used instead"
        x = warned(x, True, "UserWarning", message)
        length = operator.index(x.shape[-1])
    hop = length - (length // 2 if noverlap is None else int(noverlap))
    if hop < 1:
        raise error(ValueError, "noverlap must be less than nperseg")
    count = max_size((x.shape[-1] - length) // hop, 0) + 1
    segments = new_array(
        Windows(x.ndim - 1, (size_of(count),), (length,), (hop,), (1,))(node_of(x))
    )
    taper, nfft = _taper(window, length), length if nfft is None else int(nfft)
    frequencies, powers = _powers(segments, fs, taper, nfft, detrend, return_onesided, scaling)
    if average == "mean":
        return frequencies, _restored(powers.mean(-2), x, axis)
    # The median of exponentially distributed powers falls short of their mean by this factor.
    evens = 2.0 * (arange((count - 1) // 2) + 1)
    bias = 1 + np.sum(1 / (evens + 1) - 1 / evens)
    return frequencies, _restored(np.median(powers, -2) / bias, x, axis)


@implements_on_data("scipy.signal.periodogram")
def _periodogram(
    x: Any,
    fs: Any = 1.0,
    window: Any = "boxcar",
    nfft: Any = None,
    detrend: Any = "constant",
    return_onesided: Any = True,
    scaling: Any = "density",
    axis: Any = -1,
) -> tuple[Any, Any]:
    x, axis = _lines(x, axis)
    nfft = x.shape[-1] if nfft is None else nfft
    x = checked(x, nfft > 0, ValueError, "nfft must be a positive integer")
    length = min_size(x.shape[-1], max_size(nfft, 0))
    segment, taper = (
        stretch(x, x.ndim - 1, 0, length),
        _taper("boxcar" if window is None else window, length),
    )
    frequencies, power = _powers(segment, fs, taper, nfft, detrend, return_onesided, scaling)
    return frequencies, _restored(power, x, axis)
