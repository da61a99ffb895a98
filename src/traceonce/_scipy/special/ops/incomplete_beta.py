"""The distribution functions of beta and Student variables, and their inverses.

Each formula takes `y = 1 - x` beside x, so that whichever is small keeps its digits.
"""

from __future__ import annotations

import math

from traceonce._ir.graph.core_ops import constant
from traceonce._ir.graph.node import Node
from traceonce._ir.ops.elementwise import (
    Partial,
    absolute,
    equal,
    exp,
    log,
    log1p,
    minimum,
    sqrt,
    where,
)
from traceonce._scipy.special.ops.base import Special, special
from traceonce._scipy.special.ops.gamma import betaln, log_poisson
from traceonce._scipy.special.ops.gaussian import log_ndtr, ndtr, ndtri
from traceonce._scipy.special.ops.incomplete_gamma import LEAST_LOG
from traceonce._scipy.special.ops.iteration import ScaledTail, continued_fraction, quantile
from traceonce._scipy.special.ops.logarithmic import log1p_square, xlog1py, xlogy

_NORMAL = 1e25
"""With more degrees of freedom than this, Student's distribution rounds to the normal one."""


def _log_front(a: Node, b: Node, x: Node, y: Node) -> Node:
    """`log(x**a * y**b / beta(a, b))`."""
    n = a + b
    large = log_poisson(a, n * x) + log_poisson(b, n * y) - log_poisson(n, n) + log(a * (b / n))
    return where(n < 8, a * log(x) + b * log(y) - betaln(a, b), large)


def _tail(a: Node, b: Node, x: Node, y: Node) -> ScaledTail:
    """One tail, by the continued fraction of DiDonato and Morris (1992), where that converges."""
    scale, is_upper = _log_front(a, b, x, y), x * (b + 1) > y * (a + 1)
    active = (a > 0) & (b > 0) & (a + b < math.inf) & (x > 0) & (y > 0)
    a, b, x, y = (where(is_upper, *pair) for pair in ((b, a), (a, b), (y, x), (x, y)))
    offset = a * y - b * x + 1

    def terms(n: Node) -> tuple[Node, Node, Node]:
        share = x / (a + (2 * n - 1))
        last = (a + n) * (offset + n * (1 + y)) / (a + (2 * n + 1))
        rest = n * ((a + (n - 1)) * share) * ((a + b + (n - 1)) * share)
        return b - n, rest, n + n * (b - n) * share + last

    return ScaledTail(scale, continued_fraction(a * offset / (a + 1), terms, active), is_upper)


def _mass(a: Node, b: Node, x: Node, *, upper: bool) -> Node:
    at_zero, at_one = equal(a, 0) | equal(b, math.inf), equal(b, 0) | equal(a, math.inf)
    is_empty, is_full = equal(x, 0) | (at_one & (x < 1)), equal(x, 1) | at_zero
    value = _tail(a, b, x, 1 - x).mass(upper=upper)
    value = where(is_empty, float(upper), where(is_full, float(not upper), value))
    return where((a >= 0) & (b >= 0) & (x >= 0) & (x <= 1) & ~(at_zero & at_one), value, math.nan)


def _density(a: Node, b: Node, x: Node) -> Node:
    at_ends = exp(xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b))
    return where((x > 0) & (x < 1), exp(_log_front(a, b, x, 1 - x)) / (x * (1 - x)), at_ends)


@special(None, None, lambda a, b, x, y: _density(a, b, x), loops=True)
def betainc(a: Node, b: Node, x: Node) -> Node:
    return _mass(a, b, x, upper=False)


@special(None, None, lambda a, b, x, y: -_density(a, b, x), loops=True)
def betaincc(a: Node, b: Node, x: Node) -> Node:
    return _mass(a, b, x, upper=True)


def _log_slope(a: Node, b: Node, x: Node, y: Node, log_mass: Node) -> Node:
    inside = exp(_log_front(a, b, x, y) - log_mass) / (x * y)
    return where((x > 0) & (y > 0), inside, _density(a, b, x) / exp(log_mass))


@special(None, None, _log_slope, lambda *_: 0.0, in_scipy=False, loops=True)
def log_betainc(a: Node, b: Node, x: Node, y: Node) -> Node:
    """The log of the lower tail, which does not underflow. `y` only lends its digits."""
    value = _tail(a, b, x, y).log_mass(constant(False))
    return where(equal(x, 0), -math.inf, where(equal(y, 0), 0, value))


def _shares(log_odds: Node) -> tuple[Node, Node]:
    """`x` and `1 - x` from their log odds, each to full precision."""
    lesser = exp(-absolute(log_odds))
    small, large = lesser / (1 + lesser), 1 / (1 + lesser)
    return where(log_odds < 0, small, large), where(log_odds < 0, large, small)


def _log_odds(a: Node, b: Node, lower: Node, upper: Node) -> Node:
    def distribution(point: Node) -> tuple[ScaledTail, Node]:
        tail = _tail(a, b, *_shares(point))
        return tail, tail.scale

    start = where((a > 0) & (minimum(lower, upper) >= 0), log(a / b), math.nan)
    point = quantile(distribution, lower, upper, start, lambda point: (LEAST_LOG, -LEAST_LOG))
    return where(absolute(point) >= -LEAST_LOG, point * math.inf, point)


def _quantile_by(position: int) -> Partial:
    def partial(a: Node, b: Node, _: Node, x: Node) -> Node:
        moved = -Special("betainc", (position,))(a, b, x) / _density(a, b, x)
        return where((x > 0) & (x < 1), moved, 0)

    return partial


@special(_quantile_by(0), _quantile_by(1), lambda a, b, p, x: 1 / _density(a, b, x), loops=True)
def betaincinv(a: Node, b: Node, p: Node) -> Node:
    return _shares(_log_odds(a, b, p, 1 - p))[0]


@special(_quantile_by(0), _quantile_by(1), lambda a, b, q, x: -1 / _density(a, b, x), loops=True)
def betainccinv(a: Node, b: Node, q: Node) -> Node:
    return _shares(_log_odds(a, b, 1 - q, q))[0]


def log_student_density(df: Node, t: Node) -> Node:
    df = minimum(df, _NORMAL)
    log_constant = betaln(0.5 * df, 0.5) + 0.5 * log(df)
    return -0.5 * (df + 1) * log1p_square(t * (1 / sqrt(df))) - log_constant


@special(None, lambda df, t, y: exp(log_student_density(df, t)), loops=True)
def stdtr(df: Node, t: Node) -> Node:
    ratio = t * t / df
    both = _tail(0.5 * df, constant(0.5), 1 / (1 + ratio), ratio / (1 + ratio)).mass(upper=False)
    tail = 0.5 * where(equal(ratio, math.inf), 0, where(equal(ratio, 0), 1, both))
    return where(df > _NORMAL, ndtr(t), where(df > 0, where(t < 0, tail, 1 - tail), math.nan))


@special(
    lambda df, p, t: -Special("stdtr", (0,))(df, t) * exp(-log_student_density(df, t)),
    lambda df, p, t: exp(-log_student_density(df, t)),
    loops=True,
)
def stdtrit(df: Node, p: Node) -> Node:
    odds = _log_odds(0.5 * df, constant(0.5), 2 * minimum(p, 1 - p), absolute(2 * p - 1))
    size = sqrt(df) * exp(-0.5 * odds)
    return where(df > _NORMAL, ndtri(p), where(p < 0.5, -size, size))


@special(None, lambda df, t, y: exp(log_student_density(df, t) - y), in_scipy=False, loops=True)
def log_stdtr(df: Node, t: Node) -> Node:
    ratio = t * t / df
    tail = log_betainc(0.5 * df, 0.5, 1 / (1 + ratio), ratio / (1 + ratio)) - math.log(2)
    tail = where(equal(ratio, 0), -math.log(2), where(equal(ratio, math.inf), -math.inf, tail))
    return where(df > _NORMAL, log_ndtr(t), where(t < 0, tail, log1p(-exp(tail))))
