"""R-hat and effective sample sizes, for draws whose first axes are (chains, draws).

They follow Vehtari et al., "Rank-normalization, folding, and localization: an improved R-hat for
assessing convergence of MCMC", 2021. Each is NaN for what is constant or not finite, and for
chains of fewer than four draws.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce import TensorSpec, numpy_function
from traceonce.extend import is_traced, tree_map

_BLOCK = 1 << 20
"""How many draws are worked on at once, over all elements."""


def of_nest(diagnostic: Callable[[Any], Any], draws: Any) -> Any:
    """A diagnostic of each array, which may be traced."""

    def of_array(array: Any) -> Any:
        if not is_traced(array):
            return diagnostic(array)
        return numpy_function(
            diagnostic, [array], TensorSpec(tuple(map(int, array.shape[2:])), float)
        )

    return tree_map(of_array, draws)


def _for_each_element(diagnostic: Callable[[np.ndarray], np.ndarray]) -> Callable[[Any], Any]:
    """The diagnostic gets an array of (elements, halves of chains, draws)."""

    @functools.wraps(diagnostic)
    def diagnose(draws: Any) -> Any:
        chains, count, *shape = np.shape(draws)
        series = np.moveaxis(np.reshape(draws, (chains, count, math.prod(shape))), 2, 0)
        found, half, step = np.full(len(series), np.nan), count // 2, _BLOCK // (chains * count) + 1
        for first in range(0, len(series) if half > 1 else 0, step):
            block = series[first : first + step].astype(float)
            halves = np.concatenate([block[..., :half], block[..., -half:]], axis=1)
            with np.errstate(all="ignore"):
                is_sound = np.isfinite(block).all((1, 2)) & (np.ptp(halves, axis=(1, 2)) > 0)
                found[first : first + step] = np.where(is_sound, diagnostic(halves), np.nan)
        return found.reshape(shape)[()]

    return diagnose


@_for_each_element
def r_hat(halves: np.ndarray) -> np.ndarray:
    """How much wider the chains are together than alone, in location or in spread."""
    folded = np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True))
    ratios = (np.divide(*_variances(_normal_scores(each))) for each in (halves, folded))
    return np.asarray(np.sqrt(np.fmax(*ratios)))


@_for_each_element
def ess_bulk(halves: np.ndarray) -> np.ndarray:
    """How many independent draws would tell as much about the centre."""
    return _effective_size(_normal_scores(halves))


@_for_each_element
def ess_tail(halves: np.ndarray) -> np.ndarray:
    """The same for the 5% or the 95% quantile, whichever is less."""
    bounds = np.quantile(halves, [0.05, 0.95], axis=(1, 2), keepdims=True)
    return np.asarray(np.fmin(*(_effective_size(1.0 * (halves <= bound)) for bound in bounds)))


@_for_each_element
def mcse(halves: np.ndarray) -> np.ndarray:
    """The standard error of the mean."""
    return np.asarray(halves.std((1, 2), ddof=1) / np.sqrt(_effective_size(halves)))


def _normal_scores(halves: np.ndarray) -> np.ndarray:
    from scipy.special import ndtri
    from scipy.stats import rankdata

    ranks = rankdata(halves.reshape(len(halves), -1), axis=1)
    return np.reshape(ndtri((ranks - 3 / 8) / (ranks.shape[1] + 1 / 4)), halves.shape)


def _variances(halves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of all the chains together, and within one."""
    count, within = halves.shape[2], halves.var(2, ddof=1).mean(1)
    return within * (count - 1) / count + halves.mean(2).var(1, ddof=1), within


def _effective_size(halves: np.ndarray) -> np.ndarray:
    """Autocorrelations are summed in pairs, for as long as those are positive, and made to fall."""
    _, chains, count = halves.shape
    spectrum = np.fft.rfft(halves - halves.mean(2, keepdims=True), 2 * count)
    covariances = np.fft.irfft(np.mean(np.abs(spectrum) ** 2, 1))[:, :count] / count
    pooled, within = _variances(halves)
    correlations = 1 - (within[:, None] - covariances) / pooled[:, None]
    correlations[:, 0] = 1
    lags = max((count - 1) // 2, 1) * 2
    even, odd = correlations[:, 0:lags:2], correlations[:, 1:lags:2]
    pairs = np.minimum.accumulate(even + odd, axis=1)
    is_kept = pairs > 0
    is_kept[:, -1] = False
    # The first half of the pair that ends the sum steadies the estimate for antithetic chains.
    last = np.take_along_axis(even, is_kept.sum(1, keepdims=True), axis=1)[:, 0]
    time = 2 * np.sum(pairs, 1, where=is_kept) - 1 + np.maximum(last, 0)
    total = chains * count
    return np.where(pooled > 0, total / np.maximum(time, 1 / math.log10(total)), np.nan)
