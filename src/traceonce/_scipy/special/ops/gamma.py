"""The gamma function, its logarithm and their derivatives."""

from __future__ import annotations

import math

from traceonce._ir.graph.core_ops import constant
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import INT64
from traceonce._ir.ops.elementwise import (
    absolute,
    convert,
    equal,
    exp,
    floor,
    log,
    log1p,
    minimum,
    not_equal,
    power,
    rint,
    signbit,
    where,
)
from traceonce._ir.ops.indexing import Gather
from traceonce._scipy.special.ops import coefficients
from traceonce._scipy.special.ops.base import Special, polynomial, special
from traceonce._scipy.special.ops.logarithmic import over

FAR = 7.5
"""From this argument on, Stirling's series is exact to double precision."""
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)
_LAST_FACTORIAL = 170
_ZETA_TERMS = 8


def is_whole(x: Node) -> Node:
    return equal(x, rint(x))


def is_pole(x: Node) -> Node:
    return is_whole(x) & (x <= 0)


def alternating(whole: Node, value: Node) -> Node:
    """`(-1)**whole * value`."""
    return where(is_whole(0.5 * whole), value, -value)


def _sine(fraction: Node) -> Node:
    return fraction * polynomial(fraction * fraction, coefficients.SINPI)


@special(lambda x, y: math.pi * Special("cospi")(x), in_scipy=False)
def sinpi(x: Node) -> Node:
    return alternating(rint(x), _sine(x - rint(x)))


@special(lambda x, y: -math.pi * sinpi(x), in_scipy=False)
def cospi(x: Node) -> Node:
    return alternating(rint(x), _sine(0.5 - absolute(x - rint(x))))


def _stirling_error(x: Node) -> Node:
    inverse = 1 / x
    return inverse * polynomial(inverse * inverse, coefficients.STIRLING)


def log_gamma_near_two(t: Node) -> Node:
    """`log(gamma(2 + t))`, for a `t` of at most a half."""
    return t * polynomial(t, coefficients.LOG_GAMMA)


def _stepped(x: Node) -> tuple[Node, Node, Node]:
    """For -1/2 <= x < FAR + 1, gamma is `exp(near)` times a factor, or over it near 0 and 1."""
    whole = rint(x)
    factor = where(whole < 1, x * (1 + x), where(whole < 2, x, 1))
    for step in range(1, int(FAR)):
        factor = where(whole >= step + 2, factor * (x - step), factor)
    return log_gamma_near_two(x - whole), factor, whole < 2


def _log_gamma(x: Node) -> Node:
    """`log(abs(gamma(x)))` for x >= -1/2."""
    near, factor, divides = _stepped(x)
    logarithm = log(where(x < FAR, absolute(factor), x))
    far = (x - 0.5) * (logarithm - 1) + (_LOG_ROOT_TWO_PI - 0.5 + _stirling_error(x))
    return where(x < FAR, near + where(divides, -logarithm, logarithm), far)


@special(lambda x, y: Special("digamma")(x))
def gammaln(x: Node) -> Node:
    is_mirrored = x < -0.5
    value = _log_gamma(where(is_mirrored, -x, x))
    mirrored = -log(absolute(x * _sine(x - rint(x))) * (1 / math.pi)) - value
    return where(equal(x, -math.inf), x, where(is_mirrored, mirrored, value))


@special(lambda x, y: y * Special("digamma")(x))
def gamma(x: Node) -> Node:
    is_mirrored = x < -0.5
    size = minimum(where(is_mirrored, -x, x), 200)
    near, factor, divides = _stepped(size)
    series = exp(where(size < FAR, near, _stirling_error(size)))
    # The power comes in two halves, since it overflows before the result does.
    half = power(size, 0.5 * size - 0.25)
    rest = math.sqrt(2 * math.pi) * series * (half * exp(-size))
    first = where(size < FAR, where(divides, series / factor, series * factor), rest)
    second = where(size < FAR, 1, half)
    mirrored = where(is_whole(x), math.nan, -math.pi / (x * sinpi(x) * first) / second)
    is_listed = is_whole(x) & (x >= 1) & (x <= _LAST_FACTORIAL + 1)
    factorials = constant([float(math.factorial(n)) for n in range(_LAST_FACTORIAL + 1)])
    listed = Gather((0,))(factorials, convert(where(is_listed, x - 1, 0), INT64))
    return where(is_listed, listed, where(is_mirrored, mirrored, first * second))


def _rgamma_derivative(x: Node, y: Node) -> Node:
    mirrored = gamma(1 - x) * (cospi(x) - sinpi(x) * digamma(1 - x) / math.pi)
    return where(x < 0.5, mirrored, -y * digamma(x))


@special(_rgamma_derivative)
def rgamma(x: Node) -> Node:
    return where(absolute(x) < 1e-17, x, where(is_pole(x), 0, 1 / gamma(x)))


@special(lambda x, y: 0.0)
def gammasgn(x: Node) -> Node:
    negative = where(is_whole(x), math.nan, alternating(floor(x), constant(1.0)))
    return where(x >= 0, where(signbit(x), -1.0, 1.0), where(x < 0, negative, x))


@special(lambda x, y: Special("hurwitz_zeta")(2, x))
def digamma(x: Node) -> Node:
    size = where(x < 0, 1 - x, x)
    fraction, (high, low) = size - floor(size), coefficients.DIGAMMA_ROOT
    near = (fraction - high - low) * polynomial(fraction - 0.5, coefficients.DIGAMMA)
    # The steps from [1, 2) add up reciprocals, over one denominator.
    above, below = where(size < 1, -1.0, 0.0), where(size < 1, size, 1)
    for step in range(1, 7):
        is_taken = size >= step + 1
        above = where(is_taken, above * (size - step) + below, above)
        below = where(is_taken, below * (size - step), below)
    quotient = where(size < 8, above, 1) / where(size < 8, below, size)
    square = quotient * quotient
    far = log(size) - (0.5 * quotient + square * polynomial(square, coefficients.DIGAMMA_FAR))
    value = where(size < 8, near + quotient, far)
    mirrored = where(is_whole(x), math.nan, value - math.pi * cospi(x) / sinpi(x))
    return where(x < 0, mirrored, value)


def _euler_maclaurin(s: Node, q: Node) -> Node:
    """The sum of `(q + k)**-s` over all k, for a positive q."""
    edge = q + _ZETA_TERMS
    last, inverse = power(edge, -s), 1 / edge
    factor, tail = s * inverse, constant(0.5)
    for k, bernoulli in enumerate(coefficients.BERNOULLI):
        tail = tail + bernoulli * factor
        factor = factor * ((s + (2 * k + 1)) * (s + (2 * k + 2))) * (inverse * inverse)
    total = power(edge, 1 - s) / (s - 1) + where(equal(last, 0), 0, last * tail)
    for k in reversed(range(_ZETA_TERMS)):
        total = total + power(q + k, -s)
    return total


@special(None, lambda s, q, y: -s * Special("hurwitz_zeta")(s + 1, q), in_scipy=False)
def hurwitz_zeta(s: Node, q: Node) -> Node:
    value = _euler_maclaurin(s, where(q < 0, q - floor(q), q))
    negative_terms = _euler_maclaurin(s, 1 + floor(q) - q) - _euler_maclaurin(s, 1 - q)
    mirrored = where(is_whole(s), value + alternating(s, negative_terms), math.nan)
    value = where(is_pole(q) | equal(s, 1), math.inf, where(q < 0, mirrored, value))
    return where(s >= 1, value, math.nan)


@special(None, in_scipy=False)
def riemann_zeta(s: Node) -> Node:
    is_mirrored = s < -0.01
    other = where(is_mirrored, 1 - s, s)
    value = _euler_maclaurin(minimum(other, 1e4), constant(1.0))
    factor = 2 * sinpi(0.5 * s) * exp(gammaln(other) - other * math.log(2 * math.pi))
    is_trivial = is_whole(0.5 * s) & not_equal(factor, factor) & (s > -math.inf)
    return where(is_mirrored, where(is_trivial, 0, factor * value), value)


def log_ratio_excess(s: Node) -> Node:
    """`(log((1 + s) / (1 - s)) - 2 s) / s**2`, for an `s` of at most a third."""
    return 2 * s * polynomial(s * s, coefficients.ATANH)


@special(
    lambda k, mean, y: log(mean) - digamma(k + 1),
    lambda k, mean, y: over(k, mean) - 1,
    in_scipy=False,
)
def log_poisson(k: Node, mean: Node) -> Node:
    """`log(mean**k * exp(-mean) / k!)`, without the cancellation that large arguments bring.

    The arrangement is that of Loader, "Fast and accurate computation of binomial probabilities".
    """
    is_near = k < FAR
    # A ratio that underflows gives minus infinity, where the mass is far below the least float.
    power_term = where(equal(k, 0), 0, k * log(mean / where(is_near, 1, k)))
    s = (mean - k) / (mean + k)
    close = s * (k * s * log_ratio_excess(s) - (mean - k))
    deviance = where(absolute(s) < 1 / 3, close, power_term + (k - mean))
    near, factor, divides = _stepped(k + 1)
    logarithm = log(where(is_near, factor, k))
    log_factorial = near + where(divides, -logarithm, logarithm)
    far = deviance - (0.5 * logarithm + _LOG_ROOT_TWO_PI + _stirling_error(k))
    return where(is_near, power_term - mean - log_factorial, far)


def _log_rising(x: Node, count: Node) -> Node:
    """`log(gamma(x + count) / gamma(x))`, where both arguments are at least `FAR`."""
    end = x + count
    errors = _stirling_error(end) - _stirling_error(x)
    return (x - 0.5) * log1p(count / x) + count * (log(end) - 1) + errors


@special(
    lambda x, m, y: digamma(x + m) - digamma(x), lambda x, m, y: digamma(x + m), in_scipy=False
)
def log_poch(x: Node, m: Node) -> Node:
    """`gammaln(x + m) - gammaln(x)`, by Stirling's series where those would cancel."""
    return where(minimum(x, x + m) >= FAR, _log_rising(x, m), gammaln(x + m) - gammaln(x))


def _off_poles(a: Node, b: Node) -> tuple[Node, Node, Node]:
    """The arguments of beta in order, and whether poles that cancel had to be reflected away."""
    low, high = where(a < b, a, b), where(a < b, b, a)
    cancel = is_pole(low) & is_pole(low + high) & (high > 0) & (low > -math.inf)
    low = where(cancel, 1 - low - high, low)
    return where(low < high, low, high), where(low < high, high, low), cancel


@special(lambda a, b, y: digamma(a) - digamma(a + b), lambda a, b, y: digamma(b) - digamma(a + b))
def betaln(a: Node, b: Node) -> Node:
    low, high, _ = _off_poles(a, b)
    is_far = (high >= FAR) & (low + high >= FAR)
    ratio = where(is_far, _log_rising(high, low), gammaln(low + high) - gammaln(high))
    ratio = where(equal(high, math.inf), low * high, ratio)
    return where(is_pole(low) | is_pole(high), math.inf, gammaln(low) - ratio)


def _ratio_slope(y: Node, above: Node, below: Node, residue: Node) -> Node:
    """The slope of `y`, a multiple of `gamma(above) / gamma(below)`, as both arguments move.

    At a pole of the denominator, `y` is 0 and its digamma infinite, so near one that is reflected.
    `residue` is `pi * y / sinpi(below)`. Where there are two poles, they cancel.
    """
    is_near = (below < 0.5) & (absolute(below - rint(below)) < 1e-3)
    cancel = is_pole(above) & is_pole(below)
    upper = digamma(where(cancel, 1 - above, above))
    smooth = y * (upper - digamma(where(is_near, 1 - below, below)))
    return smooth + where(is_near & ~cancel, cospi(below) * residue, 0)


def _beta_slope(a: Node, b: Node, y: Node) -> Node:
    return _ratio_slope(y, a, a + b, gamma(a) * gamma(b) * gamma(1 - (a + b)))


@special(_beta_slope, lambda a, b, y: _beta_slope(b, a, y))
def beta(a: Node, b: Node) -> Node:
    low, high, cancel = _off_poles(a, b)
    signs = gammasgn(low) * gammasgn(high) * where(is_pole(low + high), 1, gammasgn(low + high))
    direct = gamma(high) * rgamma(low + high) * gamma(low)
    is_moderate = absolute(low) + absolute(high) < 30
    value = where(is_moderate, direct, signs * exp(betaln(low, high)))
    value = where(cancel, alternating(where(a < b, b, a), value), value)
    return where(is_pole(low) | is_pole(high), math.inf, value)


def _whole_if(condition: Node, value: Node) -> Node:
    return where(condition, rint(value), value)


@special(
    lambda x, m, y: _ratio_slope(y, x + m, x, gamma(x + m) * gamma(1 - x)),
    lambda x, m, y: y * digamma(x + m),
)
def poch(x: Node, m: Node) -> Node:
    cancel = is_pole(x) & is_pole(x + m)
    start = where(cancel, 1 - x - m, x)
    end = start + m
    logarithm = log_poch(start, m)
    is_moderate = (absolute(start) < 171) & (absolute(end) < 171)
    direct = gamma(end) * rgamma(start)
    value = where(is_moderate, direct, gammasgn(start) * gammasgn(end) * exp(logarithm))
    value = where(is_pole(end), math.inf, where(is_pole(start), 0, value))
    value = _whole_if(is_whole(x) & is_whole(m) & (m > 0), value)
    return where(equal(m, 0), 1, where(cancel, alternating(m, value), value))


def _binom_slope(n: Node, k: Node, y: Node) -> Node:
    """The slope by `n`. The function is the same with `n - k` for `k`."""
    return _ratio_slope(y, n + 1, n - k + 1, beta(n + 1, k - n))


@special(_binom_slope, lambda n, k, y: _binom_slope(n, n - k, y) - _binom_slope(n, k, y))
def binom(n: Node, k: Node) -> Node:
    value = _whole_if(is_whole(n) & is_whole(k), 1 / ((n + 1) * beta(n - k + 1, k + 1)))
    return where(is_whole(n) & (n < 0), math.nan, where(equal(k, 0) & equal(n, n), 1, value))
