"""Entropies, divergences and modes against sums over each distribution's own density."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import traceonce as to
from traceonce import prob

MEAN, FACTOR = np.array([1.0, -1.0]), np.array([[2.0, 0], [1, 0.5]])
COVARIANCE = FACTOR @ FACTOR.T

PAIRS = [
    (prob.Normal(1, 2), prob.Normal(0, 3)),
    (prob.LogNormal(1, 0.5), prob.LogNormal(0, 1)),
    (prob.HalfNormal(2), prob.HalfNormal(1)),
    (prob.Laplace(1, 2), prob.Laplace(0, 3)),
    (prob.Cauchy(1, 2), prob.Cauchy(0, 3)),
    (prob.Gumbel(1, 2), prob.Gumbel(0, 3)),
    (prob.Weibull(2, 3), prob.Weibull(1.5, 2)),
    (prob.Exponential(2), prob.Gamma(2, 3)),
    (prob.Gamma(3, log_rate=1), prob.Exponential(1)),
    (prob.InverseGamma(3, 2), prob.InverseGamma(2, 4)),
    (prob.Beta(2, 3), prob.Beta(4, 1.5)),
    (prob.Logistic(1, 2), None),
    (prob.StudentT(4, 1, 2), None),
    (prob.HalfStudentT(4, 1, 2), None),
    (prob.HalfCauchy(1, 2), None),
    (prob.Scale(-2.0)(prob.Gumbel(0, 1)), None),
    (prob.Bernoulli(probs=0.7), prob.Bernoulli(-1)),
    (prob.Binomial(9, probs=0.33), prob.Binomial(9, 1)),
    (prob.Geometric(probs=0.3), prob.Geometric(1)),
    (prob.Categorical(probs=[1, 3, 0]), prob.OrderedLogistic([0, 1], 0.5)),
    (prob.BetaBinomial(9, 2, 3), None),
]


def on_numpy(body, *args):
    return to.function(body, jit_compile=False)(*args)


@pytest.mark.parametrize(("p", "q"), PAIRS, ids=repr)
def test_against_quadrature(p, q):
    if p.support.is_discrete:
        x, widths = np.arange(200.0), 1
    else:
        steps = np.linspace(-4, 4, 8001)
        free = np.sinh(steps) / 2 + np.sinh(steps) ** 3 / 500
        is_real = on_numpy(p.support.contains, np.array([-1e9, 1e9])).all()
        x = np.sinh(free) if is_real else on_numpy(p.support.bijector().forward, free)
        widths = np.gradient(x)

    def measure(p, q):
        others = (q.log_prob(x), p.kl_divergence(q), p.cross_entropy(q)) if q else None
        return p.log_prob(x), p.entropy(), p.log_prob(p.mode()), others

    density, entropy, peak, others = on_numpy(measure, p, q)
    weights = np.exp(density) * widths
    has_mass = weights > 0
    assert entropy == pytest.approx(-weights[has_mass] @ density[has_mass], abs=3e-4)
    assert peak >= density.max() - 1e-12
    if others:
        cross = -weights[has_mass] @ others[0][has_mass]
        assert_allclose(others[1:], [cross - entropy, cross], atol=3e-4)


def test_entropies_of_vectors():
    rows = [
        (prob.MultivariateNormalTriL(MEAN, FACTOR), stats.multivariate_normal(MEAN, COVARIANCE)),
        (
            prob.MultivariateStudentT(4, MEAN, scale_tril=FACTOR),
            stats.multivariate_t(MEAN, COVARIANCE, 4),
        ),
        (prob.Dirichlet([1, 2, 3]), stats.dirichlet([1, 2, 3])),
        (prob.Sample(prob.Normal(0, 1), 2), stats.multivariate_normal(MEAN)),
    ]
    found = on_numpy(lambda: [ours.entropy() for ours, _ in rows])
    assert_allclose(found, [law.entropy() for _, law in rows])


@pytest.mark.parametrize(
    ("p", "q"),
    [
        (
            prob.MultivariateNormalFullCovariance(MEAN, COVARIANCE),
            prob.MultivariateNormalTriL(0.0, [3 * FACTOR, 2 * np.eye(2)]),
        ),
        (prob.MultivariateNormalTriL(MEAN, FACTOR), prob.MultivariateNormalDiag(-MEAN, [2, 3])),
        (prob.MultivariateNormalDiag(MEAN, [1, 2]), prob.MultivariateNormalDiag(-MEAN)),
        (prob.Dirichlet([1, 2, 3]), prob.Dirichlet([2, 2, 1])),
        (prob.Independent(prob.Poisson([1, 4]), 1), prob.Sample(prob.Poisson(log_rate=1), 2)),
        (prob.Uniform(0, 1), prob.Uniform([-1, 0.5], 2)),
    ],
    ids=repr,
)
def test_divergences_against_draws(p, q):
    def measure(p, q):
        x = p.sample((40_000, 1), seed=0)
        return prob.kl_divergence(p, q), (p.log_prob(x) - q.log_prob(x)).mean(axis=0)

    assert_allclose(*on_numpy(measure, p, q), rtol=0.03)


@pytest.mark.parametrize(
    ("p", "q", "kind", "message"),
    [
        (prob.Normal(0, 1), prob.Laplace(0, 1), NotImplementedError, "from Normal to Laplace"),
        (prob.Normal(0, 1), 2.0, TypeError, "must be a distribution"),
        (prob.Dirichlet([1, 1]), prob.Dirichlet([1]), ValueError, "event shape"),
        (prob.Binomial(2, 0), prob.Binomial(3, 0), ValueError, "same total_count"),
        (prob.Categorical([0, 0]), prob.Categorical([0]), ValueError, "numbers of categories"),
    ],
)
def test_bad_pairs(p, q, kind, message):
    with pytest.raises(kind, match=message):
        on_numpy(prob.kl_divergence, p, q)
