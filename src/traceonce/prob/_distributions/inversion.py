"""Quantiles from the logs of the tails, for any distribution of numbers, however far out."""

from __future__ import annotations

from typing import Any

import numpy as np

from traceonce import custom_jvp, stop_gradient, while_loop
from traceonce.prob._maths import broadcast_shapes, full

_LEAST_LOG = -600.0
"""A tail whose log is above this has all its digits as a plain number."""
_LARGEST_COUNT = 2.0**53
_MAGNITUDE = 2**63 - 1


def inverse_of_tails(distribution: Any, log_lower: Any, log_upper: Any) -> Any:
    """The least point with at least the one mass up to it, and at most the other above it."""
    wide = distribution._traced(np.float64)
    lower, upper = log_lower.astype(np.float64), log_upper.astype(np.float64)
    x = _search(wide._with_arrays(stop_gradient), stop_gradient(lower), stop_gradient(upper))
    if wide.support.is_discrete:
        return x
    # Newton's method stays at the root, and each step doubles the order of exact derivatives.
    for _ in range(2):
        log_mass, excess = _excess(wide, x, lower, upper)
        step = excess * np.exp(log_mass - wide._masked(x))
        x = _with_slope_of(x, x - np.where(np.isfinite(step), step, 0))
    return x


@custom_jvp
def _with_slope_of(value: Any, other: Any) -> Any:
    """Where no derivative is taken, `other` is never computed."""
    return value


@_with_slope_of.defjvp
def _slope_of_other(primals: Any, tangents: Any) -> tuple[Any, Any]:
    return _with_slope_of(*primals), tangents[1]


def _excess(distribution: Any, x: Any, lower: Any, upper: Any) -> tuple[Any, Any]:
    """The log of the tail that is to be the smaller, and by how much `x` overshoots in it."""
    below, above = (distribution._log_tail(x, upper=side) for side in (False, True))
    is_upper = upper < lower
    return np.where(is_upper, above, below), np.where(is_upper, upper - above, below - lower)


def _search(distribution: Any, lower: Any, upper: Any) -> Any:
    """By bisection, for the elements that no formula settles."""
    shape = broadcast_shapes(lower.shape, upper.shape, distribution.batch_shape)
    first, last = (full(shape, end, np.float64) for end in distribution.support._ends())
    is_whole, least = distribution.support.is_discrete, np.minimum(lower, upper)
    x, is_settled = np.where(upper < lower, last, first), ~(least > -np.inf)
    if (from_below := distribution._closed_quantile(np.exp(lower), upper=False)) is not None:
        from_above = distribution._closed_quantile(np.exp(upper), upper=True)
        x = np.where(is_settled, x, np.where(upper < lower, from_above, from_below))
        is_settled = is_settled | ((least > _LEAST_LOG) & np.isfinite(x))
    if is_whole:
        first, last = np.maximum(first - 1, -_LARGEST_COUNT), np.minimum(last, _LARGEST_COUNT)
    # Rounding must not move a count's quantile at a mass that its cdf has exactly.
    slack = 1e-13 * abs(least) if is_whole else 0

    def middle_of(short: Any, enough: Any) -> Any:
        middle = _midway(short, enough)
        return np.maximum(np.floor(middle), short + 1) if is_whole else middle

    def is_open(short: Any, enough: Any) -> Any:
        return (short < middle_of(short, enough)) & (middle_of(short, enough) < enough)

    def halved(short: Any, enough: Any) -> tuple[Any, Any]:
        middle, moves = middle_of(short, enough), is_open(short, enough)
        is_short = _excess(distribution, middle, lower, upper)[1] < -slack
        return np.where(moves & is_short, middle, short), np.where(
            moves & ~is_short, middle, enough
        )

    bracket = (np.where(is_settled, x, first), np.where(is_settled, x, last))
    x = while_loop(lambda *ends: is_open(*ends).any(), halved, bracket)[1]
    return np.where(np.isnan(least), np.nan, x)


def _midway(a: Any, b: Any) -> Any:
    """The float with as many floats on each side, so that 64 halvings always suffice."""

    def in_order(bits: Any) -> Any:
        return np.where(bits < 0, bits ^ _MAGNITUDE, bits)

    i, j = (in_order(each.copy().view(np.int64)) for each in (a, b))
    return in_order((i & j) + ((i ^ j) >> 1)).view(np.float64)
