"""The Kullback-Leibler divergences that have closed forms, by pair of families."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce.extend import require
from traceonce.prob._distributions.base import (
    DIVERGENCES,
    Distribution,
    divergence,
    expect_distribution,
    no_divergence,
)
from traceonce.prob._distributions.composite import Independent, Sample
from traceonce.prob._distributions.continuous import (
    Beta,
    Cauchy,
    Gamma,
    GammaFamily,
    Gumbel,
    HalfNormal,
    InverseGamma,
    Laplace,
    LogNormal,
    Normal,
    Uniform,
    Weibull,
)
from traceonce.prob._distributions.discrete import (
    Bernoulli,
    Binomial,
    CategoricalBase,
    Geometric,
    Poisson,
)
from traceonce.prob._distributions.multivariate import Dirichlet, MultivariateNormal
from traceonce.prob._maths import digamma, gammaln, multiply_no_nan

Formula = Callable[[Any, Any], Any]


def kl_divergence(distribution_a: Distribution, distribution_b: Distribution) -> Any:
    """The mean of `a.log_prob - b.log_prob` over draws from `a`, in closed form."""
    first = expect_distribution(distribution_a, "the first argument of kl_divergence")
    return first.kl_divergence(distribution_b)


def _within(*families: type) -> Callable[[Formula], Formula]:
    """Register a formula for two members of any one of these families."""

    def register(formula: Formula) -> Formula:
        DIVERGENCES.update({(family, family): formula for family in families})
        return formula

    return register


@_within(Normal, LogNormal, HalfNormal)
def _normal(p: Any, q: Any) -> Any:
    log_ratio = np.log(p.scale) - np.log(q.scale)
    return (((p.loc - q.loc) / q.scale) ** 2 + np.expm1(2 * log_ratio)) / 2 - log_ratio


@_within(Laplace)
def _laplace(p: Laplace, q: Laplace) -> Any:
    gap, ratio = abs(p.loc - q.loc), p.scale / q.scale
    return ratio * np.exp(-gap / p.scale) + gap / q.scale - np.log(ratio) - 1


@_within(Cauchy)
def _cauchy(p: Cauchy, q: Cauchy) -> Any:
    return np.log1p(((p.scale - q.scale) ** 2 + (p.loc - q.loc) ** 2) / (4 * p.scale * q.scale))


def _of_maxima(gap: Any, ratio: Any) -> Any:
    """From a Gumbel with this location and scale to the standard one."""
    expected = np.expm1(gammaln(1 + ratio) - gap)
    return gap + np.euler_gamma * (ratio - 1) - np.log(ratio) + expected


@_within(Gumbel)
def _gumbel(p: Gumbel, q: Gumbel) -> Any:
    return _of_maxima(q._standardized(p.loc), p.scale / q.scale)


@_within(Weibull)
def _weibull(p: Weibull, q: Weibull) -> Any:
    gap = q.concentration * np.log(q.scale / p.scale)
    return _of_maxima(gap, q.concentration / p.concentration)


@_within(GammaFamily)
def _gamma(p: GammaFamily, q: GammaFamily) -> Any:
    a, b, log_ratio = p.concentration, q.concentration, q._log_rate - p._log_rate
    shapes = (a - b) * digamma(a) + gammaln(b) - gammaln(a)
    return shapes + a * np.expm1(log_ratio) - b * log_ratio


@_within(InverseGamma)
def _inverse_gamma(p: InverseGamma, q: InverseGamma) -> Any:
    return _gamma(Gamma(p.concentration, p.scale), Gamma(q.concentration, q.scale))


@_within(Dirichlet)
def _dirichlet(p: Dirichlet, q: Dirichlet) -> Any:
    powers = ((p.concentration - q.concentration) * p._mean_log()).sum(axis=-1)
    return powers + p._log_constant - q._log_constant


@_within(Beta)
def _beta(p: Beta, q: Beta) -> Any:
    pairs = (np.stack(np.broadcast_arrays(*each._shapes), axis=-1) for each in (p, q))
    return _dirichlet(*map(Dirichlet, pairs))


@_within(Uniform)
def _uniform(p: Uniform, q: Uniform) -> Any:
    return np.where((p.low < q.low) | (p.high > q.high), np.inf, q._entropy() - p._entropy())


@_within(Bernoulli)
def _trial(p: Any, q: Any) -> Any:
    return p._log_chance(p._success, p._failure) - q._log_chance(p._success, p._failure)


@_within(Binomial)
def _binomial(p: Binomial, q: Binomial) -> Any:
    message = "kl_divergence of two Binomials needs the same total_count"
    is_alike = p.total_count == q.total_count
    return require(multiply_no_nan(p.total_count, _trial(p, q)), is_alike, ValueError, message)


@_within(Geometric)
def _geometric(p: Geometric, q: Geometric) -> Any:
    return _trial(p, q) / p._success


@_within(Poisson)
def _poisson(p: Poisson, q: Poisson) -> Any:
    # The other term of the log mass is the same in both.
    return p._terms(p._mean())[0] - q._terms(p._mean())[0]


@_within(CategoricalBase)
def _categories(p: CategoricalBase, q: CategoricalBase) -> Any:
    message = f"{p._label} and {q._label} have different numbers of categories"
    require(None, p._count == q._count, ValueError, message)
    return np.where(p._shares == 0, 0, p._shares * (p._log_shares - q._log_shares)).sum(axis=-1)


@_within(MultivariateNormal)
def _multivariate_normal(p: MultivariateNormal, q: MultivariateNormal) -> Any:
    if p._is_diagonal and q._is_diagonal:
        spread = ((p._pivots / q._pivots) ** 2).sum(axis=-1)
    else:
        spread = (q._expanded(1)._whitened(np.tril(p._factor).mT) ** 2).sum(axis=(-2, -1))
    gap = (q._whitened(np.zeros_like(p._pivots) + p._mode() - q._mode()) ** 2).sum(axis=-1)
    return (spread + gap - p.event_shape[0]) / 2 + q._log_det() - p._log_det()


@_within(Independent, Sample)
def _grouped(p: Independent | Sample, q: Independent | Sample) -> Any:
    if len(p._group) != len(q._group):
        raise no_divergence(p, q)
    return p._summed([divergence(p._inner, q._inner)])[0]


DIVERGENCES[Independent, Sample] = DIVERGENCES[Sample, Independent] = _grouped
