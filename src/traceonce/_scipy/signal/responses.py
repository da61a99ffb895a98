"""The frequency responses of digital filters."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from traceonce._numpy.composing import arange, at_least_rank, checked, max_size
from traceonce._numpy.registry import unsupported
from traceonce._scipy.partial_values import implements_on_data
from traceonce._scipy.signal.filters import sections


def _angles(worN: Any, whole: Any, fs: Any, include_nyquist: Any) -> Any:
    """The frequencies in radians a sample. `worN` is their number, or else they in `fs`'s units."""
    worN = 512 if worN is None else worN
    if np.ndim(fs) or np.iscomplexobj(worN):
        raise unsupported("a frequency response with such an `fs` or `worN`")
    if np.ndim(worN) or np.result_type(worN).kind == "f":
        return 2 * np.pi * at_least_rank(worN, 1).astype(np.float64) / fs
    count = max_size(checked(worN, worN >= 0, ValueError, "worN must be nonnegative"), 0)
    steps = max_size(count - 1 if include_nyquist and not whole else count, 1)
    return arange(count) * ((2 if whole else 1) * np.pi / steps)


def _response(b: Any, a: Any, angles: Any) -> Any:
    if b.ndim != 1 or a.ndim != 1 or np.result_type(b, a) not in (np.float64, np.complex128):
        raise unsupported("the frequency response of anything but vectors of double precision")
    delay = np.exp(-1j * angles)
    return np.polyval(b[::-1], delay) / np.polyval(a[::-1], delay)


@implements_on_data("scipy.signal.freqz")
def _freqz(
    b: Any,
    a: Any = 1,
    worN: Any = 512,
    whole: Any = False,
    plot: Any = None,
    fs: Any = 2 * np.pi,
    include_nyquist: Any = False,
) -> tuple[Any, Any]:
    b, a = at_least_rank(b, 1), at_least_rank(a, 1)
    # SciPy gives the frequencies that it is given the dtype of complex coefficients.
    if plot is not None or (np.result_type(b, a).kind == "c" and not isinstance(worN, int)):
        raise unsupported("freqz with `plot`, or of a complex filter at given frequencies,")
    angles = _angles(worN, whole, fs, include_nyquist)
    return angles * (fs / (2 * np.pi)), _response(b, a if a.dtype.kind in "fc" else a * 1.0, angles)


def _freqz_sos(sos: Any, worN: Any = 512, whole: Any = False, fs: Any = 2 * np.pi) -> Any:
    if not (responses := [_freqz(x[:3], x[3:], worN, whole, fs=fs) for x in sections(sos)]):
        raise unsupported("the frequency response of no sections")
    return responses[0][0], math.prod(h for _, h in responses)


for _name in ("freqz_sos", "sosfreqz"):
    implements_on_data(f"scipy.signal.{_name}")(_freqz_sos)
