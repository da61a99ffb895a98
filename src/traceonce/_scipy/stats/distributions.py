"""The common distributions of `scipy.stats`, in standard form: without `loc` and `scale`.

A formula takes a point inside the support, or a probability strictly between 0 and 1, and then
valid shape parameters. What lies outside is dealt with once, in `methods.py`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from traceonce._ir.graph.node import Node
from traceonce._ir.ops.elementwise import (
    absolute,
    arctan,
    arctan2,
    equal,
    erf,
    erfc,
    exp,
    expm1,
    log,
    log1p,
    maximum,
    minimum,
    power,
    sin,
    sqrt,
    where,
)
from traceonce._scipy.special.functions import Formula, f_lower_tail, f_upper_tail
from traceonce._scipy.special.ops.bessel import i0, i0e
from traceonce._scipy.special.ops.gamma import (
    betaln,
    cospi,
    gammaln,
    is_whole,
    log_poch,
    log_poisson,
    sinpi,
)
from traceonce._scipy.special.ops.gaussian import erfcinv, erfinv, log_ndtr, ndtr, ndtri
from traceonce._scipy.special.ops.incomplete_beta import (
    betainc,
    betaincc,
    betainccinv,
    betaincinv,
    log_betainc,
    log_stdtr,
    log_student_density,
    stdtr,
    stdtrit,
)
from traceonce._scipy.special.ops.incomplete_gamma import (
    gammainc,
    gammaincc,
    gammainccinv,
    gammaincinv,
    log_gammainc,
    log_gammaincc,
)
from traceonce._scipy.special.ops.logarithmic import (
    expit,
    log1p_square,
    log_expit,
    logit,
    xlog1py,
    xlogy,
)

INF, PI = math.inf, math.pi
LOG_TWO, ROOT_TWO, LOG_ROOT_TWO_PI = math.log(2), math.sqrt(2), math.log(2 * PI) / 2

Ends = tuple[Node | float, Node | float]


def _all_positive(first: Node, *others: Node) -> Node:
    return (first > 0) & _all_positive(*others) if others else first > 0


class StandardForm(NamedTuple):
    """The formulas of one distribution. A method whose formula is None does not trace."""

    shapes: str
    """The names of the shape parameters."""
    support: Ends | Callable[..., Ends]
    logpdf: Formula
    """The log of the density, or of the mass for a discrete distribution."""
    cdf: Formula | None = None
    sf: Formula | None = None
    ppf: Formula | None = None
    isf: Formula | None = None
    logcdf: Formula | None = None
    logsf: Formula | None = None
    is_valid: Formula = _all_positive
    is_open: bool = False
    """Whether the density is zero at the ends of the support, whatever its formula gives."""
    in_powers: Formula | None = None
    """The mass as a product, for its derivatives where a parameter at its limit makes it 0."""
    far_logcdf: Formula | None = None
    far_logsf: Formula | None = None
    """The logs of the tails, where SciPy's underflow. Its rules keep its answer, and skip these."""


def _symmetric(
    shapes: str, logpdf: Formula, cdf: Formula, ppf: Formula, logcdf: Formula | None = None
) -> StandardForm:
    def isf(q: Node, *shapes: Node) -> Node:
        return 0 - ppf(q, *shapes)

    logsf = logcdf and _mirrored(logcdf)
    return StandardForm(shapes, (-INF, INF), logpdf, cdf, _mirrored(cdf), ppf, isf, logcdf, logsf)


def _mirrored(formula: Formula) -> Formula:
    return lambda x, *shapes: formula(-x, *shapes)


def _with_far_tails(form: StandardForm, logcdf: Formula) -> StandardForm:
    """For a symmetric distribution."""
    return form._replace(far_logcdf=logcdf, far_logsf=_mirrored(logcdf))


def _by_hazard(
    shapes: str, low: float, logpdf: Formula, hazard: Formula, inverse: Formula
) -> StandardForm:
    """The distribution whose survival function is `exp(-hazard(x))`."""
    return StandardForm(
        shapes,
        (low, INF),
        logpdf,
        cdf=lambda *given: -expm1(-hazard(*given)),
        sf=lambda *given: exp(-hazard(*given)),
        ppf=lambda p, *shapes: inverse(-log1p(-p), *shapes),
        isf=lambda q, *shapes: inverse(-log(q), *shapes),
        logsf=lambda *given: -hazard(*given),
    )


def _log_normal_density(x: Node) -> Node:
    return -0.5 * (x * x) - LOG_ROOT_TWO_PI


def _log_gamma_density(x: Node, a: Node) -> Node:
    return xlogy(a - 1, x) - x - gammaln(a)


def _log_f_density(x: Node, above: Node, below: Node) -> Node:
    ratio = above / below
    powers = xlogy(above / 2 - 1, x) - (above + below) / 2 * log1p(ratio * x)
    return powers + (above / 2 * log(ratio) - betaln(above / 2, below / 2))


def _f_quantile(inverse: Formula, mirror: Formula) -> Formula:
    return lambda p, m, n: n * inverse(m / 2, n / 2, p) / (m * mirror(n / 2, m / 2, p))


def _log1m_exp(x: Node) -> Node:
    return where(x < -LOG_TWO, log1p(-exp(x)), log(-expm1(x)))


def _log_normal_mass(low: Node, high: Node) -> Node:
    """The log of the normal mass of an interval, from the side where the CDF is small."""
    low, high = where(low > 0, -high, low), where(low > 0, -low, high)
    return log_ndtr(high) + log(-expm1(log_ndtr(low) - log_ndtr(high)))


def _log_binomial(k: Node, n: Node, p: Node) -> Node:
    inside = log_poisson(k, n * p) + log_poisson(n - k, n * (1 - p)) - log_poisson(n, n)
    # At the ends, the plain form keeps the digits of a logarithm that is near zero.
    return where(equal(k, 0) | equal(k, n), xlogy(k, p) + xlog1py(n - k, -p), inside)


def _log_choose(n: Node, k: Node) -> Node:
    return -log1p(n) - betaln(n - k + 1, k + 1)


def _log_multichoose(k: Node, n: Node) -> Node:
    return log_poch(n, k) - gammaln(k + 1)


def _log_beta_binomial(k: Node, n: Node, a: Node, b: Node) -> Node:
    """By rising factorials, since a ratio of beta functions loses its digits as a and b grow."""
    return _log_choose(n, k) + (log_poch(a, k) + log_poch(b, n - k) - log_poch(a + b, n))


def _log_von_mises_density(x: Node, kappa: Node) -> Node:
    scaled = where(equal(kappa, 0), i0(kappa) * exp(-kappa), i0e(kappa))  # i0e has a kink at 0.
    return -2 * kappa * sin(x / 2) * sin(x / 2) - log(2 * PI * scaled)


def _trials(log_ways: Node, p: Node, successes: Node, failures: Node) -> Node:
    return exp(minimum(log_ways, 700)) * power(p, successes) * power(1 - p, failures)


def _is_probability(p: Node) -> Node:
    return (p >= 0) & (p <= 1)


def _is_count(n: Node) -> Node:
    return (n >= 0) & is_whole(n)


CONTINUOUS = {
    "norm": _symmetric("", _log_normal_density, ndtr, ndtri, log_ndtr),
    "t": _with_far_tails(
        _symmetric(
            "df",
            lambda x, df: log_student_density(df, x),
            lambda x, df: stdtr(df, x),
            lambda p, df: stdtrit(df, p),
        ),
        lambda x, df: log_stdtr(df, x),
    ),
    "cauchy": _symmetric(
        "",
        lambda x: -log1p_square(x) - math.log(PI),
        lambda x: arctan2(1, -x) / PI,
        lambda p: -cospi(p) / sinpi(p),
    ),
    "laplace": _with_far_tails(
        _symmetric(
            "",
            lambda x: -absolute(x) - LOG_TWO,
            lambda x: where(x > 0, 1 - 0.5 * exp(-x), 0.5 * exp(x)),
            lambda p: where(p > 0.5, -log(2 * (1 - p)), log(2 * p)),
        ),
        lambda x: where(x > 0, log1p(-0.5 * exp(-x)), x - LOG_TWO),
    ),
    "logistic": _symmetric("", lambda x: log_expit(x) + log_expit(-x), expit, logit, log_expit),
    "uniform": StandardForm(
        "", (0, 1), lambda x: 0 * x, lambda x: x, lambda x: 1 - x, lambda p: p, lambda q: 1 - q
    ),
    "expon": _by_hazard("", 0, lambda x: -x, lambda x: x, lambda h: h),
    "rayleigh": _by_hazard(
        "", 0, lambda x: log(x) - x * x / 2, lambda x: x * x / 2, lambda h: sqrt(2 * h)
    )._replace(is_open=True),
    "weibull_min": _by_hazard(
        "c",
        0,
        lambda x, c: log(c) + xlogy(c - 1, x) - power(x, c),
        power,
        lambda h, c: power(h, 1 / c),
    )._replace(
        far_logcdf=lambda x, c: where(c * log(x) < -40, c * log(x), _log1m_exp(-power(x, c)))
    ),
    "pareto": _by_hazard(
        "b",
        1,
        lambda x, b: log(b) - (b + 1) * log(x),
        lambda x, b: b * log(x),
        lambda h, b: exp(h / b),
    ),
    "lomax": _by_hazard(
        "c",
        0,
        lambda x, c: log(c) - (c + 1) * log1p(x),
        lambda x, c: c * log1p(x),
        lambda h, c: expm1(h / c),
    ),
    "gumbel_l": _by_hazard("", -INF, lambda x: x - exp(x), exp, log),
    "gumbel_r": StandardForm(
        "",
        (-INF, INF),
        lambda x: -x - exp(-x),
        cdf=lambda x: exp(-exp(-x)),
        sf=lambda x: -expm1(-exp(-x)),
        ppf=lambda p: -log(-log(p)),
        isf=lambda q: -log(-log1p(-q)),
        logcdf=lambda x: -exp(-x),
        far_logsf=lambda x: where(x > 40, -x, _log1m_exp(-exp(-x))),
    ),
    "halfnorm": StandardForm(
        "",
        (0, INF),
        lambda x: _log_normal_density(x) + LOG_TWO,
        cdf=lambda x: erf(x / ROOT_TWO),
        sf=lambda x: erfc(x / ROOT_TWO),
        ppf=lambda p: ROOT_TWO * erfinv(p),
        isf=lambda q: ROOT_TWO * erfcinv(q),
        far_logsf=lambda x: where(x < 1, log1p(-erf(x / ROOT_TWO)), log_ndtr(-x) + LOG_TWO),
    ),
    "halfcauchy": StandardForm(
        "",
        (0, INF),
        lambda x: math.log(2 / PI) - log1p_square(x),
        cdf=lambda x: 2 / PI * arctan(x),
        sf=lambda x: 2 / PI * arctan2(1, x),
        ppf=lambda p: sinpi(p / 2) / cospi(p / 2),
        isf=lambda q: cospi(q / 2) / sinpi(q / 2),
    ),
    "lognorm": StandardForm(
        "s",
        (0, INF),
        lambda x, s: _log_normal_density(log(x) / s) - log(x) - log(s),
        cdf=lambda x, s: ndtr(log(x) / s),
        sf=lambda x, s: ndtr(-log(x) / s),
        ppf=lambda p, s: exp(s * ndtri(p)),
        isf=lambda q, s: exp(-s * ndtri(q)),
        logcdf=lambda x, s: log_ndtr(log(x) / s),
        logsf=lambda x, s: log_ndtr(-log(x) / s),
        is_open=True,
    ),
    "truncnorm": StandardForm(
        "a b",
        lambda a, b: (a, b),
        lambda x, a, b: _log_normal_density(x) - _log_normal_mass(a, b),
        cdf=lambda x, a, b: exp(_log_normal_mass(a, x) - _log_normal_mass(a, b)),
        sf=lambda x, a, b: exp(_log_normal_mass(x, b) - _log_normal_mass(a, b)),
        logcdf=lambda x, a, b: _log_normal_mass(a, x) - _log_normal_mass(a, b),
        logsf=lambda x, a, b: _log_normal_mass(x, b) - _log_normal_mass(a, b),
        is_valid=lambda a, b: a < b,
    ),
    "gamma": StandardForm(
        "a",
        (0, INF),
        _log_gamma_density,
        cdf=lambda x, a: gammainc(a, x),
        sf=lambda x, a: gammaincc(a, x),
        ppf=lambda p, a: gammaincinv(a, p),
        isf=lambda q, a: gammainccinv(a, q),
        far_logcdf=lambda x, a: log_gammainc(a, x),
        far_logsf=lambda x, a: log_gammaincc(a, x),
    ),
    "chi2": StandardForm(
        "df",
        (0, INF),
        lambda x, df: _log_gamma_density(x / 2, df / 2) - LOG_TWO,
        cdf=lambda x, df: gammainc(df / 2, x / 2),
        sf=lambda x, df: gammaincc(df / 2, x / 2),
        ppf=lambda p, df: 2 * gammaincinv(df / 2, p),
        isf=lambda q, df: 2 * gammainccinv(df / 2, q),
    ),
    "invgamma": StandardForm(
        "a",
        (0, INF),
        lambda x, a: -(a + 1) * log(x) - 1 / x - gammaln(a),
        cdf=lambda x, a: gammaincc(a, 1 / x),
        sf=lambda x, a: gammainc(a, 1 / x),
        ppf=lambda p, a: 1 / gammainccinv(a, p),
        isf=lambda q, a: 1 / gammaincinv(a, q),
        far_logcdf=lambda x, a: log_gammaincc(a, 1 / x),
        far_logsf=lambda x, a: log_gammainc(a, 1 / x),
        is_open=True,
    ),
    "beta": StandardForm(
        "a b",
        (0, 1),
        lambda x, a, b: xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b),
        cdf=lambda x, a, b: betainc(a, b, x),
        sf=lambda x, a, b: betaincc(a, b, x),
        ppf=lambda p, a, b: betaincinv(a, b, p),
        isf=lambda q, a, b: betainccinv(a, b, q),
        far_logcdf=lambda x, a, b: log_betainc(a, b, x, 1 - x),
        far_logsf=lambda x, a, b: log_betainc(b, a, 1 - x, x),
    ),
    "f": StandardForm(
        "dfn dfd",
        (0, INF),
        _log_f_density,
        cdf=lambda x, m, n: f_lower_tail(m, n, x),
        sf=lambda x, m, n: f_upper_tail(m, n, x),
        ppf=_f_quantile(betaincinv, betainccinv),
        isf=_f_quantile(betainccinv, betaincinv),
    ),
    "vonmises": StandardForm(
        "kappa",
        (-INF, INF),
        _log_von_mises_density,
        is_valid=lambda kappa: kappa >= 0,
    ),
}

DISCRETE = {
    "poisson": StandardForm(
        "mu",
        (0, INF),
        log_poisson,
        cdf=lambda k, mu: gammaincc(k + 1, mu),
        sf=lambda k, mu: gammainc(k + 1, mu),
        is_valid=lambda mu: mu >= 0,
        in_powers=lambda k, mu: power(mu, k) * exp(-mu - gammaln(k + 1)),
        far_logcdf=lambda k, mu: log_gammaincc(k + 1, mu),
        far_logsf=lambda k, mu: log_gammainc(k + 1, mu),
    ),
    "bernoulli": StandardForm(
        "p",
        (0, 1),
        lambda k, p: where(equal(k, 0), log1p(-p), log(p)),
        cdf=lambda k, p: 1 - p,
        sf=lambda k, p: p,
        is_valid=_is_probability,
        in_powers=lambda k, p: where(equal(k, 0), 1 - p, p),
    ),
    "binom": StandardForm(
        "n p",
        lambda n, p: (0, n),
        _log_binomial,
        cdf=lambda k, n, p: betaincc(k + 1, n - k, p),
        sf=lambda k, n, p: betainc(k + 1, n - k, p),
        is_valid=lambda n, p: _is_count(n) & _is_probability(p),
        in_powers=lambda k, n, p: _trials(_log_choose(n, k), p, k, n - k),
    ),
    "nbinom": StandardForm(
        "n p",
        (0, INF),
        lambda k, n, p: n * log(p) + xlog1py(k, -p) + _log_multichoose(k, n),
        cdf=lambda k, n, p: betainc(n, k + 1, p),
        sf=lambda k, n, p: betaincc(n, k + 1, p),
        is_valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
        in_powers=lambda k, n, p: _trials(_log_multichoose(k, n), p, n, k),
    ),
    "geom": StandardForm(
        "p",
        (1, INF),
        lambda k, p: xlog1py(k - 1, -p) + log(p),
        # The logarithm keeps the digits of a small `p`, but has no slope at 1.
        cdf=lambda k, p: where(p < 1, -expm1(k * log1p(-p)), 1 - power(1 - p, k)),
        sf=lambda k, p: where(p < 1, exp(k * log1p(-p)), power(1 - p, k)),
        logsf=lambda k, p: k * log1p(-p),
        is_valid=lambda p: (p > 0) & (p <= 1),
        in_powers=lambda k, p: p * power(1 - p, k - 1),
    ),
    "randint": StandardForm(
        "low high",
        lambda low, high: (low, high - 1),
        lambda k, low, high: -log(high - low),
        cdf=lambda k, low, high: (k + 1 - low) / (high - low),
        sf=lambda k, low, high: (high - k - 1) / (high - low),
        is_valid=lambda low, high: (high > low) & is_whole(low) & is_whole(high),
    ),
    "betabinom": StandardForm(
        "n a b",
        lambda n, a, b: (0, n),
        _log_beta_binomial,
        is_valid=lambda n, a, b: _is_count(n) & _all_positive(a, b),
    ),
    "hypergeom": StandardForm(
        "M n N",
        lambda total, good, taken: (maximum(taken + good - total, 0), minimum(good, taken)),
        lambda k, total, good, taken: (
            _log_choose(good, k) + _log_choose(total - good, taken - k) - _log_choose(total, taken)
        ),
        is_valid=lambda total, good, taken: (
            _is_count(total)
            & _is_count(good)
            & _is_count(taken)
            & (total > 0)
            & (maximum(good, taken) <= total)
        ),
    ),
}
