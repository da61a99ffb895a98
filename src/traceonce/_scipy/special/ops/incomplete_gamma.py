"""The distribution function of a gamma variable, and its inverse. Formulas are from DLMF 8."""

from __future__ import annotations

import math

from traceonce._ir.graph.core_ops import constant
from traceonce._ir.graph.node import Node
from traceonce._ir.ops.elementwise import (
    equal,
    exp,
    expm1,
    log,
    log1p,
    maximum,
    minimum,
    sqrt,
    where,
)
from traceonce._scipy.special.ops import coefficients
from traceonce._scipy.special.ops.base import Special, polynomial, special
from traceonce._scipy.special.ops.gamma import (
    gammaln,
    log_gamma_near_two,
    log_poisson,
    log_ratio_excess,
)
from traceonce._scipy.special.ops.gaussian import erfcx, ndtri
from traceonce._scipy.special.ops.iteration import ScaledTail, continued_fraction, quantile, series
from traceonce._scipy.special.ops.logarithmic import xlogy

LEAST_LOG = -744.0
"""Below this, exp gives at most the least subnormal."""


def _temme(a: Node, x: Node) -> ScaledTail:
    """Temme's expansion, for a large `a` with x near it, where the series needs sqrt(a) terms."""
    s = (x - a) / (x + a)
    eta = s * sqrt(4 / (1 - s) - 2 * log_ratio_excess(s))
    rest = polynomial(1 / a, [polynomial(eta, row) for row in coefficients.TEMME])
    is_upper = x > a
    side = where(is_upper, 1.0, -1.0)
    factor = 0.5 * erfcx(side * eta * sqrt(0.5 * a)) + side * rest / sqrt(2 * math.pi * a)
    return ScaledTail(-0.5 * a * eta * eta, factor, is_upper)


def _tail(a: Node, x: Node) -> ScaledTail:
    """The smaller tail, or one that is not much above a half."""
    is_inside = (a > 0) & (a < math.inf) & (x > 0) & (x < math.inf)
    is_central = (a > 200) & (x > 0.73 * a) & (x < 1.33 * a)
    is_far = x > a + 1
    # For a small `a`, the lower tail is near one long before x reaches a + 1.
    log_front = a * log(x) - (log_gamma_near_two(a) - log1p(a))
    is_steep = (a < 0.5) & ~is_far & (log_front > -0.5)
    iterates = is_inside & ~is_central

    def ratio(n: Node) -> Node:
        return where(is_steep, -x * (a + n), x) / where(is_steep, (a + n + 1) * (n + 1), a + n)

    total = series(ratio, iterates & ~is_far)
    fraction = continued_fraction(
        x - a + 1, lambda n: (a - n, n, x - a + (2 * n + 1)), iterates & is_far
    )
    steep = exp(log_front) * (a * x / (a + 1)) * total - expm1(log_front)
    plain = ScaledTail(
        where(is_steep, 0, log_poisson(a, x)),
        where(is_steep, steep, where(is_far, a * fraction, total)),
        is_far | is_steep,
    )
    return ScaledTail(*(where(is_central, *pair) for pair in zip(_temme(a, x), plain, strict=True)))


def _mass(a: Node, x: Node, *, upper: bool) -> Node:
    is_empty, is_full = equal(x, 0) | equal(a, math.inf), equal(a, 0) | equal(x, math.inf)
    value = _tail(a, x).mass(upper=upper)
    value = where(is_empty, float(upper), where(is_full, float(not upper), value))
    return where((a >= 0) & (x >= 0) & ~(is_empty & is_full), value, math.nan)


def _density(a: Node, x: Node) -> Node:
    at_zero = exp(xlogy(a - 1, x) - x - gammaln(a))
    return where(x > 0, where(x < math.inf, a * exp(log_poisson(a, x)) / x, 0), at_zero)


@special(None, lambda a, x, y: _density(a, x), loops=True)
def gammainc(a: Node, x: Node) -> Node:
    return _mass(a, x, upper=False)


@special(None, lambda a, x, y: -_density(a, x), loops=True)
def gammaincc(a: Node, x: Node) -> Node:
    return _mass(a, x, upper=True)


def _log_mass(a: Node, x: Node, *, upper: bool) -> Node:
    """The log of a tail, for a positive and finite `a`. It does not underflow."""
    at_zero, at_infinity = (0.0, -math.inf) if upper else (-math.inf, 0.0)
    value = _tail(a, x).log_mass(constant(upper))
    return where(equal(x, 0), at_zero, where(equal(x, math.inf), at_infinity, value))


def _hazard(a: Node, x: Node, log_mass: Node) -> Node:
    """The density over the mass of a tail."""
    return where(x > 0, a * exp(log_poisson(a, x) - log_mass) / x, _density(a, x) / exp(log_mass))


@special(None, _hazard, in_scipy=False, loops=True)
def log_gammainc(a: Node, x: Node) -> Node:
    return _log_mass(a, x, upper=False)


@special(None, lambda a, x, y: -_hazard(a, x, y), in_scipy=False, loops=True)
def log_gammaincc(a: Node, x: Node) -> Node:
    return _log_mass(a, x, upper=True)


def _inverse(a: Node, lower: Node, upper: Node) -> Node:
    def distribution(point: Node) -> tuple[ScaledTail, Node]:
        return _tail(a, exp(point)), log(a) + log_poisson(a, exp(point))

    # The start is Wilson and Hilferty's, or else the bound from the first term of the series.
    z = where(lower < upper, 1.0, -1.0) * ndtri(minimum(lower, upper))
    base = 1 - 1 / (9 * a) + z / (3 * sqrt(a))
    start = maximum(log(a) + 3 * log(maximum(base, 0)), (log(lower) + gammaln(a + 1)) / a)
    start = where(a > 0, minimum(maximum(start, LEAST_LOG), -LEAST_LOG), math.nan)
    # The upper tail falls so fast that a long step up would take hundreds to undo.
    point = quantile(
        distribution, lower, upper, start, lambda point: (LEAST_LOG, maximum(point, -1) + 1)
    )
    return where(point <= LEAST_LOG, 0, exp(point))


def _quantile_by_shape(a: Node, _: Node, x: Node) -> Node:
    return where(x > 0, -Special("gammainc", (0,))(a, x) / _density(a, x), 0)


@special(_quantile_by_shape, lambda a, p, x: 1 / _density(a, x), loops=True)
def gammaincinv(a: Node, p: Node) -> Node:
    return _inverse(a, p, 1 - p)


@special(_quantile_by_shape, lambda a, q, x: -1 / _density(a, x), loops=True)
def gammainccinv(a: Node, q: Node) -> Node:
    return _inverse(a, 1 - q, q)


@special(_quantile_by_shape, lambda a, x, y: 0.0, in_scipy=False)
def gamma_draw(a: Node, x: Node) -> Node:
    """A draw `x`, which keeps its quantile as `a` moves (Figurnov, Mohamed and Mnih, 2018)."""
    return x
