"""Samplers of floats. Each takes a stream, the result's shape, and float64 arrays that fit it.

A draw moves smoothly with its parameters, so the derivative of a mean of draws estimates that of
the expectation without bias. Only `wald`, and `vonmises` in `kappa`, can also jump.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from traceonce import stop_gradient
from traceonce.extend import apply_op, error, require
from traceonce.random._stream import (
    Bits,
    Shape,
    Stream,
    gaussian,
    not_negative,
    open_unit,
    positive,
    result_shape,
    special,
    unit,
    valid,
)


def random(stream: Stream, shape: Shape, *, dtype: Any = np.float64) -> Any:
    return unit(stream.bits(shape).first, dtype)


def uniform(stream: Stream, shape: Shape, low: Any, high: Any) -> Any:
    width = not_negative(high - low, "high - low")
    width = require(width, np.isfinite(width), OverflowError, "Range exceeds valid bounds")
    return low + width * random(stream, shape)


def standard_normal(stream: Stream, shape: Shape, *, dtype: Any) -> Any:
    return stream.normal(shape, dtype)


def normal(stream: Stream, shape: Shape, loc: Any, scale: Any) -> Any:
    return loc + not_negative(scale, "scale") * stream.normal(shape)


def lognormal(stream: Stream, shape: Shape, mean: Any, sigma: Any) -> Any:
    return np.exp(mean + not_negative(sigma, "sigma") * stream.normal(shape))


def standard_exponential(stream: Stream, shape: Shape, *, dtype: Any = np.float64) -> Any:
    return (-np.log(stream.uniform(shape))).astype(dtype)


def exponential(stream: Stream, shape: Shape, scale: Any) -> Any:
    return not_negative(scale, "scale") * standard_exponential(stream, shape)


def laplace(stream: Stream, shape: Shape, loc: Any, scale: Any) -> Any:
    centred = stream.uniform(shape) - 0.5
    return loc + not_negative(scale, "scale") * np.copysign(np.log(1 - 2 * abs(centred)), centred)


def logistic(stream: Stream, shape: Shape, loc: Any, scale: Any) -> Any:
    u = stream.uniform(shape)
    return loc + not_negative(scale, "scale") * np.log(u / (1 - u))


def gumbel(stream: Stream, shape: Shape, loc: Any, scale: Any) -> Any:
    return loc - not_negative(scale, "scale") * np.log(standard_exponential(stream, shape))


def standard_cauchy(stream: Stream, shape: Shape) -> Any:
    return np.tan(math.pi * (stream.uniform(shape) - 0.5))


def rayleigh(stream: Stream, shape: Shape, scale: Any) -> Any:
    return not_negative(scale, "scale") * np.sqrt(2 * standard_exponential(stream, shape))


def weibull(stream: Stream, shape: Shape, a: Any) -> Any:
    a = not_negative(a, "a")
    return np.where(a == 0, 0.0, np.exp(np.log(standard_exponential(stream, shape)) / a))


def pareto(stream: Stream, shape: Shape, a: Any) -> Any:
    return np.expm1(standard_exponential(stream, shape) / positive(a, "a"))


def power(stream: Stream, shape: Shape, a: Any) -> Any:
    return np.exp(-standard_exponential(stream, shape) / positive(a, "a"))


def triangular(stream: Stream, shape: Shape, left: Any, mode: Any, right: Any) -> Any:
    left = valid(left, ~(left > mode), "left > mode")
    right = valid(right, ~(mode > right), "mode > right")
    base = valid(right - left, left != right, "left == right")
    u = stream.uniform(shape)
    is_rising = u * base <= mode - left
    offset = np.sqrt(base * np.where(is_rising, u * (mode - left), (1 - u) * (right - mode)))
    return np.where(is_rising, left + offset, right - offset)


def wald(stream: Stream, shape: Shape, mean: Any, scale: Any) -> Any:
    """One of two roots (Michael, Schucany and Haas, 1976), in a form that does not cancel."""
    mean, scale = positive(mean, "mean"), positive(scale, "scale")
    half = mean * stream.normal(shape) ** 2 / (2 * scale)
    ratio = 1 + half + np.sqrt(half * (2 + half))
    return mean * np.where(stream.uniform(shape) * (1 + ratio) <= ratio, 1 / ratio, ratio)


def vonmises(stream: Stream, shape: Shape, mu: Any, kappa: Any) -> Any:
    """Under a wrapped Cauchy curve (Best and Fisher, 1979), written with tan(angle / 2)."""

    def attempt(bits: Bits, kappa: Any, width: Any, least: Any) -> tuple[Any, Any]:
        tangent = width * np.tan(math.pi * (open_unit(bits.first) - 0.5))
        c = least + 2 * kappa * tangent**2 / (1 + tangent**2)
        return 2 * np.arctan(tangent), open_unit(bits.second) > c * np.exp(1 - c)

    kappa = np.minimum(not_negative(kappa, "kappa"), 1e300)
    least = 0.5 + 0.25 / (np.hypot(kappa, 0.5) + kappa)
    width = np.sqrt(least / (least + 2 * kappa))
    angle = mu + stream.until_accepted(shape, attempt, kappa, width, least)
    return angle - 2 * math.pi * np.rint(angle / (2 * math.pi))


def _gamma_factors(stream: Stream, shape: Shape, a: Any) -> tuple[Any, Any]:
    """A gamma draw as `core * exp(shrink)`, since it underflows for a small `a`.

    The method is that of Marsaglia and Tsang (2000).
    """

    def attempt(bits: Bits, d: Any, c: Any) -> tuple[Any, Any]:
        x = gaussian(open_unit(bits.first), open_unit(bits.second))
        # The angle is decided long before its low half, which is free to serve again.
        u = open_unit(bits.second << 32 | bits.first << 53 >> 32)
        step = c * x
        excess = step * (3 + step * (3 + step))
        is_rejected = np.log(u) > 0.5 * x * x + d * (3 * np.log1p(step) - excess)
        return d * (1 + step) ** 3, is_rejected | (step <= -1)

    is_small = a < 1
    raised = np.where(is_small, a + 1, a)
    d = stop_gradient(raised) - 1 / 3
    core = stream.until_accepted(shape, attempt, d, 1 / np.sqrt(9 * d))
    shrink = stream.only_if(is_small, shape, lambda bits: np.log(open_unit(bits.first)) / a)
    return special("gamma_draw", raised, core), shrink


def standard_gamma(stream: Stream, shape: Shape, a: Any, *, dtype: Any = np.float64) -> Any:
    core, shrink = _gamma_factors(stream, shape, not_negative(a, "shape"))
    return (core * np.exp(shrink)).astype(dtype)


def gamma(stream: Stream, shape: Shape, a: Any, scale: Any) -> Any:
    return standard_gamma(stream, shape, a) * not_negative(scale, "scale")


def beta(stream: Stream, shape: Shape, a: Any, b: Any) -> Any:
    x, x_shrink = _gamma_factors(stream, shape, positive(a, "a"))
    y, y_shrink = _gamma_factors(stream, shape, positive(b, "b"))
    gap = x_shrink - y_shrink
    lesser = np.exp(np.where(gap < 0, gap, -gap))
    x, y = np.where(gap < 0, x * lesser, x), np.where(gap < 0, y, y * lesser)
    return x / (x + y)


def dirichlet(stream: Stream, size: Any, alpha: Any) -> Any:
    if alpha.ndim != 1:
        raise error(ValueError, f"alpha must have one axis, and has {alpha.ndim}")
    shape = (*result_shape(size), alpha.shape[0])
    core, shrink = _gamma_factors(stream, shape, not_negative(alpha, "alpha"))
    largest = shrink.max(axis=-1, keepdims=True, initial=np.finfo(float).min)
    parts = core * np.exp(shrink - stop_gradient(largest))
    return np.where(alpha == 0, 0.0, parts / parts.sum(axis=-1, keepdims=True))


def chisquare(stream: Stream, shape: Shape, df: Any) -> Any:
    return 2 * standard_gamma(stream, shape, positive(df, "df") / 2)


def standard_t(stream: Stream, shape: Shape, df: Any) -> Any:
    return stream.normal(shape) * np.sqrt(df / chisquare(stream, shape, df))


def f(stream: Stream, shape: Shape, dfnum: Any, dfden: Any) -> Any:
    above = chisquare(stream, shape, positive(dfnum, "dfnum"))
    return above * dfden / (chisquare(stream, shape, positive(dfden, "dfden")) * dfnum)


NOT_A_COVARIANCE = "covariance is not symmetric positive-semidefinite."


def symmetric_root(cov: Any) -> Any:
    """The one root that does not depend on the signs that LAPACK picks."""
    values, vectors = np.linalg.eigh(cov)
    return (vectors * np.sqrt(abs(values))) @ vectors.T


def is_root(root: Any, cov: Any, tolerance: float) -> Any:
    return np.isclose(root @ root.T, cov, tolerance, tolerance).all()


def multivariate_normal(
    stream: Stream, size: Any, mean: Any, cov: Any, *, method: str, tolerance: float | None
) -> Any:
    if mean.ndim != 1:
        raise error(ValueError, "mean must be 1 dimensional")
    if cov.ndim != 2:
        raise error(ValueError, "cov must be 2 dimensional and square")
    count = mean.shape[0]
    message = "cov must be square, and as long as mean"
    if cov.ndim != 2:
        raise error(ValueError, f"{message}: got {cov.ndim} dimensions, and not 2")
    cov = apply_op("conform", cov, shape=(count, count), what=message)
    if method == "cholesky":
        root = np.linalg.cholesky(cov)
    else:
        root = symmetric_root(cov)
        if tolerance is not None:
            root = valid(root, is_root(root, cov, tolerance), NOT_A_COVARIANCE)
    return mean + stream.normal((*result_shape(size), count)) @ root.T
