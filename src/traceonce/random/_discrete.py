"""Samplers of integers. Each takes a stream, the result's shape, and arrays that fit it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce import scan
from traceonce.extend import error
from traceonce.random._continuous import chisquare, standard_exponential, standard_gamma
from traceonce.random._stream import (
    Bits,
    Shape,
    Stream,
    not_negative,
    open_unit,
    positive,
    probability,
    result_shape,
    special,
    valid,
)

_log_poisson = functools.partial(special, "log_poisson")

_SMALL_MEAN = 10.0
_TERMS = 48
"""A count whose mean is small exceeds this less often than once in 2**53 draws."""
_LARGEST = float(2**63 - 1024)
_LARGEST_MEAN = 2.0**63 - 10 * 2**31.5


def _high_product(x: Any, y: Any) -> Any:
    """The upper word of the product of two uint64s."""
    low = 2**32 - 1
    middle = (x >> 32) * (y & low) + ((x & low) * (y & low) >> 32)
    return (x >> 32) * (y >> 32) + (middle >> 32) + ((x & low) * (y >> 32) + (middle & low) >> 32)


def up_to(stream: Stream, shape: Shape, last: Any) -> Any:
    """Uniform on 0 to `last`, as uint64s. With 128 bits to scale, any bias is below 2**-64."""
    first, second = stream.bits(shape)
    count = last.astype(np.uint64) + 1
    fraction = first * count
    carry = fraction + _high_product(second, count) < fraction
    return np.where(count == 0, first, _high_product(first, count) + carry)


def integers(stream: Stream, size: Any, low: Any, high: Any, *, dtype: Any, endpoint: bool) -> Any:
    shape = result_shape(size, low, high)
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    is_empty = math.prod(shape) == 0
    low = valid(low, is_empty | (low >= least), f"low is out of bounds for {dtype}")
    fits = high <= most + (not endpoint)
    high = valid(high, is_empty | fits, f"high is out of bounds for {dtype}")
    is_ordered, message = (low <= high, "low > high") if endpoint else (low < high, "low >= high")
    low = valid(low, is_empty | is_ordered, message).astype(np.uint64)
    last = high.astype(np.uint64) - low - (not endpoint)
    drawn = np.broadcast_to(low + up_to(stream, shape, last), shape).astype(dtype)
    return drawn[()] if size is None else drawn


def _count(value: Any) -> Any:
    return np.minimum(value, _LARGEST).astype(np.int64)


def _by_inversion(bits: Bits, mass: Any, ratio: Callable[[int], Any]) -> Any:
    """A count, from the mass at 0 and the ratio of each mass to the one before."""
    u, total = open_unit(bits.first), mass
    count: Any = 0.0
    for k in range(1, _TERMS):
        count = np.where(u > total, float(k), count)
        mass = mass * ratio(k)
        total = total + mass
    return count


def _under_hat(bits: Bits, a: Any, b: Any, centre: Any) -> tuple[Any, Any]:
    """A count, and the log of a height below the hat there: Hörmann's PTRS and BTRS (1993)."""
    u = open_unit(bits.first) - 0.5
    reach = 1 / (0.5 - abs(u))
    count = np.floor((2 * a * reach + b) * u + centre)
    return count, np.log(open_unit(bits.second) / (a * reach * reach + b))


def _poisson(stream: Stream, shape: Shape, lam: Any) -> Any:
    def invert(bits: Bits) -> Any:
        return _by_inversion(bits, np.exp(-lam), lambda k: lam * (1 / k))

    def attempt(bits: Bits, lam: Any, b: Any, scale: Any) -> tuple[Any, Any]:
        count, height = _under_hat(bits, -0.059 + 0.02483 * b, b, lam + 0.43)
        return count, (count < 0) | (height + scale > _log_poisson(count, lam))

    is_large, b = lam >= _SMALL_MEAN, 0.931 + 2.53 * np.sqrt(lam)
    scale = np.log(1.1239 + 1.1328 / (b - 3.4))
    large = stream.until_accepted(shape, attempt, lam, b, scale, needed=is_large)
    return _count(np.where(is_large, large, stream.only_if(~is_large, shape, invert)))


def poisson(stream: Stream, shape: Shape, lam: Any) -> Any:
    lam = valid(lam, lam >= 0, "lam < 0 or lam contains NaNs")
    return _poisson(stream, shape, valid(lam, lam <= _LARGEST_MEAN, "lam value too large"))


def binomial(stream: Stream, shape: Shape, n: Any, p: Any) -> Any:
    def invert(bits: Bits) -> Any:
        odds, none = rare / (1 - rare), np.exp(n * np.log1p(-rare))
        return _by_inversion(bits, none, lambda k: odds * ((n + 1 - k) * (1 / k)))

    def log_mass(k: Any, n: Any, p: Any) -> Any:
        return _log_poisson(k, n * p) + _log_poisson(n - k, n * (1 - p))

    def attempt(bits: Bits, n: Any, p: Any, b: Any, scale: Any) -> tuple[Any, Any]:
        count, height = _under_hat(bits, -0.0873 + 0.0248 * b + 0.01 * p, b, n * p + 0.5)
        return count, (count < 0) | (count > n) | (height + scale > log_mass(count, n, p))

    trials, p = valid(n, n >= 0, "n < 0"), probability(p, "p")
    n, rare = trials.astype(np.float64), np.minimum(p, 1 - p)
    is_large, spread = n * rare >= _SMALL_MEAN, np.sqrt(n * rare * (1 - rare))
    b = 1.15 + 2.53 * spread
    scale = np.log((2.83 + 5.1 / b) * spread) + log_mass(np.floor((n + 1) * rare), n, rare)
    large = stream.until_accepted(shape, attempt, n, rare, b, scale, needed=is_large)
    small = stream.only_if(~is_large, shape, invert)
    count = np.minimum(_count(np.where(is_large, large, small)), trials)
    return np.where(p > 0.5, trials - count, count)


def negative_binomial(stream: Stream, shape: Shape, n: Any, p: Any) -> Any:
    n = valid(n, n > 0, "n <= 0 or n contains NaNs")
    p = valid(p, (p > 0) & (p <= 1), "p <= 0, p > 1 or p contains NaNs")
    odds = (1 - p) / p
    odds = valid(odds, odds * (n + 10 * np.sqrt(n)) <= _LARGEST_MEAN, "n too large or p too small")
    return _poisson(stream, shape, standard_gamma(stream, shape, n) * odds)


def geometric(stream: Stream, shape: Shape, p: Any) -> Any:
    p = valid(p, (p > 0) & (p <= 1), "p <= 0, p > 1 or p contains NaNs")
    return _count(np.floor(standard_exponential(stream, shape) / -np.log1p(-p)) + 1)


def logseries(stream: Stream, shape: Shape, p: Any) -> Any:
    """A mixture of geometric distributions (Kemp, 1981)."""
    p = valid(p, (p >= 0) & (p < 1), "p < 0, p >= 1 or p contains NaNs")
    first, second = map(open_unit, stream.bits(shape))
    return _count(np.floor(np.log(first) / np.log(-np.expm1(second * np.log1p(-p)))) + 1)


def zipf(stream: Stream, shape: Shape, a: Any) -> Any:
    """Under a Pareto curve (Devroye, 1986), which is cut off where int64 ends."""

    def attempt(bits: Bits, power: Any, reach: Any, top: Any) -> tuple[Any, Any]:
        count = np.floor(np.exp(-np.log1p(reach * open_unit(bits.first)) / power))
        share = -np.expm1(-power * np.log1p(1 / count))
        return count, open_unit(bits.second) * count * share > top

    power = valid(a, a > 1, "a <= 1 or a contains NaNs") - 1
    reach, top = np.expm1(-power * math.log(_LARGEST)), -np.expm1(-power * math.log(2))
    return _count(stream.until_accepted(shape, attempt, power, reach, top))


def hypergeometric(stream: Stream, shape: Shape, ngood: Any, nbad: Any, nsample: Any) -> Any:
    """By a ratio of uniforms (Stadlober, 1989), for the rarer kind in the smaller part."""

    def log_mass(k: Any, few: Any, many: Any, taken: Any) -> Any:
        cells = (k, few - k, taken - k, many - taken + k)
        return -sum(special("gammaln", cell + 1) for cell in cells)

    def attempt(bits: Bits, centre: Any, width: Any, top: Any, *urn: Any) -> tuple[Any, Any]:
        u, v = map(open_unit, bits)
        count = np.floor(centre + width * (v - 0.5) / u)
        is_outside = (count < 0) | (count > np.minimum(urn[0], urn[2]))
        return count, is_outside | (2 * np.log(u) > log_mass(count, *urn) - top)

    good, bad, wanted = (
        valid(value, value >= 0, f"{name} < 0").astype(np.float64)
        for name, value in {"ngood": ngood, "nbad": nbad, "nsample": nsample}.items()
    )
    few, many = np.minimum(good, bad), np.maximum(good, bad)
    total = valid(good + bad, many < 1e9, "both ngood and nbad must be less than 1000000000")
    total = valid(total, total >= wanted, "ngood + nbad < nsample")
    taken, share = np.minimum(wanted, total - wanted), few / np.maximum(total, 1)
    variance = taken * share * (1 - share) * (total - taken) / np.maximum(total - 1, 1)
    width = 2 * math.sqrt(2 / math.e) * np.sqrt(variance + 0.5) + (3 - 2 * math.sqrt(3 / math.e))
    top = log_mass(np.floor((taken + 1) * (few + 1) / (total + 2)), few, many, taken)
    count = stream.until_accepted(shape, attempt, taken * share + 0.5, width, top, few, many, taken)
    count = np.where(good > bad, taken - count, count)
    return _count(np.where(taken < wanted, good - count, count))


def _shared_out(total: Any, weights: Any, share: Callable[[Any, Any, Any], Any]) -> Any:
    """Counts along the last axis, each `share(what is left, its weight, the weight before)`."""

    def step(left: Any, row: tuple[Any, Any]) -> tuple[Any, Any]:
        count = share(left, *row)
        return left - count, count

    rows = np.moveaxis(weights, -1, 0)
    left, counts = scan(step, total, (rows[:-1], (np.cumsum(rows, axis=0) - rows)[:-1]))
    return np.moveaxis(np.concatenate([counts, left[None]]), 0, -1)


def multinomial(stream: Stream, size: Any, n: Any, pvals: Any) -> Any:
    if not pvals.ndim:
        raise error(ValueError, "pvals must have at least 1 dimension")
    n, pvals = valid(n, n >= 0, "n < 0"), probability(pvals, "pvals")
    pvals = valid(pvals, pvals.shape[-1] > 0, "the last dimension of pvals must not be 0")
    leading = pvals[..., :-1].sum(axis=-1)
    pvals = valid(pvals, leading <= 1 + 1e-12, "sum(pvals[:-1]) > 1.0")
    shape = result_shape(size, n, leading)

    def share(left: Any, p: Any, before: Any) -> Any:
        return binomial(stream, shape, left, np.where(p < 1 - before, p / (1 - before), 1.0))

    return _shared_out(np.broadcast_to(n, shape).copy(), pvals, share)


def multivariate_hypergeometric(stream: Stream, size: Any, colors: Any, nsample: Any) -> Any:
    if colors.ndim != 1 or nsample.ndim:
        raise error(ValueError, "colors must have one axis, and nsample none")
    colors = valid(colors, colors >= 0, "colors must not be negative")
    total = colors.sum()
    nsample = valid(nsample, nsample >= 0, "nsample must be nonnegative")
    nsample, shape = valid(nsample, nsample <= total, "nsample > sum(colors)"), result_shape(size)

    def share(left: Any, own: Any, before: Any) -> Any:
        return hypergeometric(stream, shape, own, total - before - own, left)

    return _shared_out(np.broadcast_to(nsample, shape).copy(), colors, share)


def noncentral_chisquare(stream: Stream, shape: Shape, df: Any, nonc: Any) -> Any:
    """A Poisson mixture of central ones."""
    df, nonc = positive(df, "df"), not_negative(nonc, "nonc")
    mixed = chisquare(stream, shape, df + 2.0 * _poisson(stream, shape, nonc / 2))
    return np.where(np.isnan(nonc), nonc, mixed)


def noncentral_f(stream: Stream, shape: Shape, dfnum: Any, dfden: Any, nonc: Any) -> Any:
    above = noncentral_chisquare(stream, shape, positive(dfnum, "dfnum"), nonc)
    return above * dfden / (chisquare(stream, shape, positive(dfden, "dfden")) * dfnum)
