"""Each family against scipy.stats: densities, tails, moments, draws and derivatives."""

import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats
from support.derivatives import check_derivatives

import traceonce as to
from traceonce import prob

A, B = np.array([0.6, 2.5, 7.0]), np.array([[0.7], [3.0]])
LOC, P = np.array([-1.0, 0.0, 2.0]), np.array([0.1, 0.5, 0.85])
N = np.array([[4], [60]])
POINTS = np.array([-np.inf, -2.0, 0.0, 0.3, 0.9, 1.0, 2.0, 4.0, 4.5, 50.0, np.inf, np.nan])

FAMILIES = {
    "Normal": ({"loc": LOC, "scale": B}, stats.norm(LOC, B)),
    "HalfNormal": ({"scale": A}, stats.halfnorm(0, A)),
    "LogNormal": ({"loc": LOC, "scale": B}, stats.lognorm(B, 0, np.exp(LOC))),
    "StudentT": ({"df": A + 2, "loc": LOC, "scale": B}, stats.t(A + 2, LOC, B)),
    "Cauchy": ({"loc": LOC, "scale": B}, stats.cauchy(LOC, B)),
    "HalfCauchy": ({"loc": LOC, "scale": B}, stats.halfcauchy(LOC, B)),
    "Laplace": ({"loc": LOC, "scale": B}, stats.laplace(LOC, B)),
    "Logistic": ({"loc": LOC, "scale": B}, stats.logistic(LOC, B)),
    "Gumbel": ({"loc": LOC, "scale": B}, stats.gumbel_r(LOC, B)),
    "Weibull": ({"concentration": A, "scale": B}, stats.weibull_min(A, 0, B)),
    "Exponential": ({"rate": A}, stats.expon(0, 1 / A)),
    "Gamma": ({"concentration": A, "rate": B}, stats.gamma(A, 0, 1 / B)),
    "Gamma by log": ({"concentration": A, "log_rate": np.log(B)}, stats.gamma(A, 0, 1 / B)),
    "InverseGamma": ({"concentration": A, "scale": B}, stats.invgamma(A, 0, B)),
    "Beta": ({"concentration1": A, "concentration0": B}, stats.beta(A, B)),
    "Uniform": ({"low": LOC, "high": LOC + B}, stats.uniform(LOC, B)),
    "Bernoulli": ({"probs": P}, stats.bernoulli(P)),
    "Bernoulli by odds": ({"logits": special.logit(P)}, stats.bernoulli(P)),
    "Binomial": ({"total_count": N, "probs": P}, stats.binom(N, P)),
    "Binomial by odds": ({"total_count": N, "logits": special.logit(P)}, stats.binom(N, P)),
    "BetaBinomial": (
        {"total_count": N, "concentration1": A, "concentration0": B},
        stats.betabinom(N, A, B),
    ),
    "Geometric": ({"probs": P}, stats.geom(P, -1)),
    "Geometric by odds": ({"logits": special.logit(P)}, stats.geom(P, -1)),
    "Poisson": ({"rate": 3 * A}, stats.poisson(3 * A)),
    "Poisson by log": ({"log_rate": np.log(A)}, stats.poisson(A)),
    "NegativeBinomial": ({"total_count": B, "probs": P}, stats.nbinom(B, 1 - P)),
    "NegativeBinomial by odds": (
        {"total_count": B, "logits": special.logit(P)},
        stats.nbinom(B, 1 - P),
    ),
}
families = pytest.mark.parametrize("row", FAMILIES)


def on_numpy(body, *args):
    return to.function(body, jit_compile=False)(*args)


def make(row, **changes):
    return getattr(prob, row.split()[0])(**FAMILIES[row][0] | changes)


def is_discrete(row):
    return isinstance(FAMILIES[row][1].dist, stats.rv_discrete)


def reference_log_prob(row, x):
    law = FAMILIES[row][1]
    with np.errstate(all="ignore"):
        found = law.logpmf(x) if is_discrete(row) else law.logpdf(x)
    return np.where(np.isinf(x), -np.inf, found)


@families
def test_density_tails_and_moments(row):
    ours, law, x = make(row), FAMILIES[row][1], POINTS[:, None, None]

    def measure(d, x):
        return d.log_prob(x), d.cdf(x), d.log_survival_function(x), d.mean(), d.stddev()

    density, cdf, log_sf, mean, stddev = on_numpy(measure, ours, x)
    assert_allclose(density, reference_log_prob(row, x), rtol=1e-11, atol=1e-14, strict=True)
    assert_allclose(cdf, law.cdf(x), rtol=1e-9)
    expected = law.logsf(x[1:-3])  # SciPy's may underflow, or be 1 - cdf.
    is_exact = (expected > -12) | (law.support()[1] <= x[1:-3])
    assert_allclose(log_sf[1:-3][is_exact], expected[is_exact], rtol=1e-8, atol=1e-13)
    assert_allclose(mean, law.mean(), rtol=1e-12, strict=True)
    assert_allclose(stddev, law.std(), rtol=1e-12, strict=True)
    assert ours.batch_shape == mean.shape
    assert ours.event_shape == ()
    assert ours.support.is_discrete == is_discrete(row)
    inside = on_numpy(lambda d, x: d.support.contains(x), ours, x[[1, 3, 7, 8, 9, 10, 11]])
    expected = density[[1, 3, 7, 8, 9, 10, 11]] > -np.inf
    assert_array_equal(np.broadcast_to(inside, expected.shape), expected)


def test_compiled_densities():
    x = POINTS[:, None, None]
    found = to.function(lambda ds, x: [d.log_prob(x) for d in ds])(list(map(make, FAMILIES)), x)
    for row, density in zip(FAMILIES, found, strict=True):
        assert_allclose(density, reference_log_prob(row, x), rtol=1e-11, atol=1e-14, err_msg=row)


def _at(table, rows, draws):
    """SciPy sums some cdfs for each value apart, so they are looked up."""
    rows = rows.reshape(len(draws), -1)
    return np.take_along_axis(table.reshape(len(table), -1), rows, 0).reshape(draws.shape)


def fit_of(draws, law, discrete):
    """The p-value of the draws' ranks being uniform. Ties are broken at random."""
    values, at = np.unique(draws, return_inverse=True)
    ranks = law.cdf(draws) if not discrete else _at(law.cdf(values[:, None, None]), at, draws)
    if discrete:
        ranks -= law.pmf(draws) * np.random.default_rng(0).random(draws.shape)
    return stats.kstest(ranks.reshape(len(draws), -1), "uniform", axis=0).pvalue.min()


@families
def test_draws_fit(row):
    ours = make(row)
    draws = on_numpy(lambda d: d.sample(3000, seed=1), ours)
    assert draws.shape == (3000, *ours.batch_shape)
    assert draws.dtype == ours.dtype == (np.int64 if is_discrete(row) else np.float64)
    assert fit_of(draws, FAMILIES[row][1], is_discrete(row)) > 1e-4


@pytest.mark.slow
@families
def test_many_compiled_draws_fit(row):
    assert fit_of(make(row).sample(100_000, seed=2), FAMILIES[row][1], is_discrete(row)) > 1e-4


@families
def test_derivatives_of_the_density(row):
    parameters, law = FAMILIES[row]
    x = law.ppf(0.7).astype(np.int64) if is_discrete(row) else law.ppf(0.7)
    check_derivatives(
        lambda parameters, x: make(row, **parameters).log_prob(x),
        parameters,
        x,
        order=1,
        modes=("reverse",),
    )


@families
def test_float32_stays_float32(row):
    narrow = {key: x.astype(np.float32) for key, x in FAMILIES[row][0].items()}
    x = FAMILIES[row][1].ppf(0.7).astype(np.float32)
    found = on_numpy(lambda d, x: (d.log_prob(x), d.variance()), make(row, **narrow), x)
    assert [each.dtype for each in found] == [np.float32] * 2
    assert_allclose(found[0], reference_log_prob(row, x), rtol=2e-4, atol=2e-4)


@pytest.mark.parametrize(
    ("ours", "x", "expected"),
    [
        (prob.Bernoulli(probs=[0.0, 1.0]), [[0], [1]], [[0, -np.inf], [-np.inf, 0]]),
        (prob.Bernoulli(logits=[-np.inf, np.inf]), [[0], [1]], [[0, -np.inf], [-np.inf, 0]]),
        (prob.Bernoulli(logits=800.0), [0, 1], [-800, 0]),
        (prob.Binomial(0, probs=0.3), [0, 1], [0, -np.inf]),
        (prob.Poisson(0.0), [0, 1], [0, -np.inf]),
        (prob.Poisson(log_rate=-np.inf), [0, 1], [0, -np.inf]),
        (prob.Gamma(1.0, 2.0), 0.0, np.log(2)),
        (prob.Cauchy(0.0, 1.0), 1e200, -np.log(np.pi) - 400 * np.log(10)),
        (prob.StudentT(1e14, 0.0, 1.0), 1.0, stats.norm.logpdf(1)),
        (prob.Categorical(probs=[1, 3, 0]), [0, 1, 2], [np.log(0.25), np.log(0.75), -np.inf]),
        (prob.Categorical([0.0, -np.inf]), [0, 1, 2, -1, 0.5], [0, *[-np.inf] * 4]),
        (prob.OrderedLogistic([0.0, 1.0], 900.0), [0, 2, 3], [-900, 0, -np.inf]),
        (prob.Multinomial(2, probs=[1, 0]), [[2, 0], [1, 1], [1, 0]], [0, -np.inf, -np.inf]),
        (prob.MultivariateNormalFullCovariance(0.0, [[1, 2], [2, 1]]), [0, 0], np.nan),
        (prob.MultivariateNormalFullCovariance(0.0, [[1, 0], [0.5, 1]]), [0, 0], np.nan),
        (prob.MultivariateNormalFullCovariance(0.0, -np.eye(20)), np.zeros(20), np.nan),
        (prob.Deterministic(2.0, atol=0.1), [2.05, 3], [0, -np.inf]),
        (prob.Flat(low=0), [-1, 1e9], [-np.inf, 0]),
        (prob.Flat(2, bijector=prob.Ascending()), [[1, 2], [2, 1]], [0, -np.inf]),
    ],
    ids=repr,
)
def test_edges(ours, x, expected):
    assert_allclose(on_numpy(lambda d, x: d.log_prob(x), ours, np.array(x)), expected, rtol=1e-12)


def test_second_derivative_at_even_odds():
    check_derivatives(lambda odds: prob.Bernoulli(odds).log_prob([0, 1]), 0.0)


@pytest.mark.parametrize(
    ("family", "parameters", "cause"),
    [
        (prob.Normal, (0, -1), "scale is"),
        (prob.Gamma, (-1, 1), "concentration is"),
        (prob.Uniform, (1, 0), "high is not above low"),
        (prob.Bernoulli, (None, 1.5), "probs is above 1"),
        (prob.Binomial, (2.5, 0.0), "total_count is not a whole number"),
        (prob.Categorical, (None, [0, 0]), "no category"),
        (prob.Geometric, (None, 0), "probs is 0"),
        (prob.OrderedLogistic, ([1, 0], 0), "the cutpoints are not in increasing order"),
        (prob.TruncatedNormal, (0, 1, 2, 1), "high is not above low"),
    ],
)
def test_invalid_parameters(family, parameters, cause):
    assert np.isnan(on_numpy(lambda d: [d.log_prob(1), d.mean()], family(*parameters))).all()
    with pytest.raises(ValueError, match=f"'w': {cause}"):
        on_numpy(lambda d: d.log_prob(1), family(*parameters, name="w", validate_args=True))
    with pytest.raises(ValueError, match=f"'w': {cause}"):
        on_numpy(lambda d: d.sample(seed=0), family(*parameters, name="w"))


@pytest.mark.parametrize(
    ("action", "kind", "message"),
    [
        (lambda: prob.Normal([0, 1], [1, 2, 3], name="w"), ValueError, r"'w'.*\(2,\).*\(3,\)"),
        (lambda: prob.Normal(0, "one"), TypeError, "scale of Normal must be real"),
        (lambda: prob.Normal(0, None), TypeError, "scale of Normal must be real"),
        (lambda: prob.Normal(0, 1j), TypeError, "scale of Normal must be real"),
        (lambda: prob.Normal(0, 1, sigma=2), TypeError, "no parameter 'sigma'"),
        (lambda: prob.Poisson(), ValueError, "exactly one of rate and log_rate"),
        (lambda: prob.Dirichlet(1.0), ValueError, "needs at least an axis"),
        (lambda: prob.Dirichlet([1, 2]).log_prob([1.0]), ValueError, r"\(1,\).*end in \(2,\)"),
        (lambda: prob.Normal([0, 1], 1).log_prob([1, 2, 3]), ValueError, "does not fit the batch"),
        (lambda: prob.Normal(0, 1).sample(-1), ValueError, "must not be negative"),
        (lambda: prob.Normal(0, 1).sample(2.5), TypeError, "sample_shape must be an integer"),
        (lambda: prob.Normal(0, 1).sample(seed="a"), TypeError, "a seed is"),
        (lambda: prob.Flat(name="w").sample(), ValueError, "'w' is improper"),
        (lambda: prob.Exp()(prob.Normal(0, 1)).mean(), NotImplementedError, "no formula"),
        (lambda: prob.Cauchy(0, 1, allow_nan_stats=False).mean(), ValueError, "does not exist"),
        (lambda: prob.Independent(prob.Normal(0, 1), 1), ValueError, r"batch shape \(\)"),
        (
            lambda: prob.MixtureSameFamily(prob.Categorical([0, 0]), prob.Normal(LOC, 1)),
            ValueError,
            "must end in the 2 categories",
        ),
        (
            lambda: prob.MultivariateNormalTriL(LOC, np.eye(2)).sample(seed=0),
            ValueError,
            "loc of MultivariateNormalTriL has shape",
        ),
    ],
)
def test_bad_input(action, kind, message):
    with pytest.raises(kind, match=message):
        action()


FACTORS = np.array([[[2, 0, 0], [1, 1, 0], [-1, 0.5, 3]], [[1, 0, 0], [0, 2, 0], [1, 1, 0.5]]])
WEIGHTS = np.array([0.2, 0.3, 0.5])
MIXTURE = prob.MixtureSameFamily(prob.Categorical(probs=WEIGHTS), prob.Normal(3 * LOC, A))


def mvn(factor, mean=LOC):
    return stats.multivariate_normal(mean, factor @ factor.T).logpdf


def inflated(law):
    return lambda k: np.log(0.3 * (k == 0) + 0.7 * law.pmf(k))


def mixed(*laws):
    return lambda x: special.logsumexp([law(x) for law in laws], b=WEIGHTS[: len(laws)])


COMPOUND = {
    "dirichlet": (prob.Dirichlet(A * B), [stats.dirichlet(A * b).logpdf for b in B]),
    "multinomial": (
        prob.Multinomial([5, 20], probs=2 * WEIGHTS),
        [stats.multinomial(n, WEIGHTS).logpmf for n in (5, 20)],
    ),
    "multinomial by odds": (
        prob.Multinomial(7, np.log(WEIGHTS) + 1),
        [stats.multinomial(7, WEIGHTS).logpmf],
    ),
    "covariances": (
        prob.MultivariateNormalFullCovariance(LOC, FACTORS @ FACTORS.mT),
        list(map(mvn, FACTORS)),
    ),
    "diagonal": (prob.MultivariateNormalDiag(LOC, A * B), [mvn(np.diag(A * b)) for b in B]),
    "t by factor": (
        prob.MultivariateStudentT([9.0, 30.0], LOC, scale_tril=FACTORS[0]),
        [stats.multivariate_t(LOC, FACTORS[0] @ FACTORS[0].T, df).logpdf for df in (9, 30)],
    ),
    "t by matrix": (
        prob.MultivariateStudentT(12.0, LOC, scale_matrix=FACTORS @ FACTORS.mT),
        [stats.multivariate_t(LOC, each @ each.T, 12).logpdf for each in FACTORS],
    ),
    "half t": (
        prob.HalfStudentT(12.0, LOC, 2.0),
        [lambda x, m=m: stats.t(12, m, 2).logpdf(x) + np.log(2) for m in LOC],
    ),
    "ordered": (
        prob.OrderedLogistic(LOC, [0.3, -1.0]),
        [
            lambda k, m=m: np.log(np.diff(special.expit(np.r_[-np.inf, LOC - m, np.inf]))[k])
            for m in (0.3, -1)
        ],
    ),
    "inflated poisson": (
        prob.ZeroInflatedPoisson(rate=A, inflated_loc_probs=0.3),
        [inflated(stats.poisson(rate)) for rate in A],
    ),
    "inflated negative binomial": (
        prob.ZeroInflatedNegativeBinomial(
            total_count=A + 2, probs=0.4, inflated_loc_logits=special.logit(0.3)
        ),
        [inflated(stats.nbinom(n + 2, 0.6)) for n in A],
    ),
    "inflated binomial": (
        prob.ZeroInflatedBinomial(total_count=6, probs=P, inflated_loc_probs=0.3),
        [inflated(stats.binom(6, p)) for p in P],
    ),
    "truncated normal": (
        prob.TruncatedNormal(1.0, 2.0, [-np.inf, 0, 21], [2, np.inf, 23]),
        [
            stats.truncnorm(*ends, 1, 2).logpdf
            for ends in [(-np.inf, 0.5), (-0.5, np.inf), (10, 11)]
        ],
    ),
    "one factor": (
        prob.MultivariateNormalTriL(LOC, FACTORS[0] + np.tri(3, k=-1).T),
        [mvn(FACTORS[0])],
    ),
    "many factors": (prob.MultivariateNormalTriL(LOC, FACTORS), list(map(mvn, FACTORS))),
    "no factor": (prob.MultivariateNormalTriL(LOC), [mvn(np.eye(3))]),
    "no mean": (prob.MultivariateNormalTriL(0.0, FACTORS[0]), [mvn(FACTORS[0], 0 * LOC)]),
    "categorical": (
        prob.Categorical(np.log([WEIGHTS, WEIGHTS[::-1]]) + 2),
        [lambda k: np.log(WEIGHTS[k]), lambda k: np.log(WEIGHTS[2 - k])],
    ),
    "one categorical": (prob.Categorical(probs=WEIGHTS), [lambda k: np.log(WEIGHTS[k])]),
    "independent": (
        prob.Independent(prob.Gamma(A + 1, B), 1),
        [lambda x, b=b: stats.gamma(A + 1, 0, 1 / b).logpdf(x).sum() for b in B],
    ),
    "sample": (
        prob.Sample(prob.Uniform(LOC, 5.0), 3),
        [lambda x, low=low: stats.uniform(low, 5 - low).logpdf(x).sum() for low in LOC],
    ),
    "sample of vectors": (
        prob.Sample(prob.MultivariateNormalTriL(LOC, FACTORS), (2, 2)),
        [lambda x, factor=factor: mvn(factor)(x).sum() for factor in FACTORS],
    ),
    "mixture": (
        MIXTURE,
        [mixed(*(stats.norm(3 * m, s).logpdf for m, s in zip(LOC, A, strict=True)))],
    ),
    "mixture of counts": (
        prob.MixtureSameFamily(prob.Categorical(probs=WEIGHTS), prob.Poisson(A)),
        [mixed(*(stats.poisson(rate).logpmf for rate in A))],
    ),
    "mixture with gaps": (
        prob.MixtureSameFamily(prob.Categorical(probs=WEIGHTS), prob.Uniform(LOC, LOC + 0.5)),
        [mixed(*(stats.uniform(low, 0.5).logpdf for low in LOC))],
    ),
    "mixture of vectors": (
        prob.MixtureSameFamily(
            prob.Categorical(probs=WEIGHTS[:2]), prob.MultivariateNormalTriL([LOC, -LOC], FACTORS)
        ),
        [lambda x: mixed(mvn(FACTORS[0]), mvn(FACTORS[1], -LOC))(x) + np.log(2)],
    ),
    "a batch of maps": (
        prob.Chain([prob.Shift(LOC), prob.Scale(-2.0)])(prob.Normal(1.0, 1.0)),
        [stats.norm(m - 2, 2).logpdf for m in LOC],
    ),
    "scaled counts": (
        prob.Scale(0.1)(prob.Poisson(4.0)),
        [lambda x: stats.poisson(4).logpmf(np.rint(10 * x))],
    ),
}


@pytest.mark.parametrize("row", COMPOUND)
def test_compound_densities_and_moments(row):
    ours, references = COMPOUND[row]

    def measure(d):
        x = d.sample(20_000, seed=0)
        covariance = d.covariance() if len(d.event_shape) == 1 else None
        return x, d.log_prob(x[:5]), d.support.contains(x), d.mean(), d.variance(), covariance

    x, density, inside, mean, variance, covariance = on_numpy(measure, ours)
    assert x.shape == (20_000, *ours.batch_shape, *ours.event_shape)
    assert density.shape == (5, *ours.batch_shape)
    assert inside.all()
    events = x.reshape(20_000, len(references), *ours.event_shape)
    expected = [[law(events[i, j]) for j, law in enumerate(references)] for i in range(5)]
    assert_allclose(density.reshape(5, -1), expected, rtol=1e-10)
    assert mean.shape == variance.shape == x.shape[1:]
    assert_allclose((x.mean(0) - mean) / np.sqrt(variance), 0, atol=0.03)
    assert_allclose(x.var(0), variance, rtol=0.08)
    if covariance is not None:
        found = np.einsum("n...i,n...j->...ij", x - mean, x - mean) / len(x)
        assert_allclose(found, covariance, atol=0.06 * covariance.max())


@pytest.mark.parametrize(
    ("density", "parameters"),
    [
        (lambda c, m: prob.OrderedLogistic(c, m).log_prob([0, 1, 2, 3]), (LOC, 0.3)),
        (lambda a: prob.Multinomial(4, a).log_prob([1, 0, 3]), (LOC,)),
        (lambda a: prob.Multinomial(4, probs=a).log_prob([1, 0, 3]), (A,)),
        (lambda f: prob.MultivariateNormalFullCovariance(A, f @ f.T).log_prob(LOC), (FACTORS[0],)),
        (lambda n, f: prob.MultivariateStudentT(n, A, scale_tril=f).log_prob(LOC), (4.0, FACTORS)),
        (lambda n, s: prob.HalfStudentT(n, 0.0, s).log_cdf(A), (4.0, 2.0)),
        (
            lambda m, p: prob.ZeroInflatedPoisson(rate=m, inflated_loc_probs=p).log_prob([0, 2]),
            (2.0, 0.3),
        ),
    ],
)
def test_derivatives_of_compound_densities(density, parameters):
    check_derivatives(density, *parameters, order=1, modes=("reverse",))


def test_draws_of_a_batch_of_maps_are_independent():
    draws = on_numpy(lambda d: d.sample(5000, seed=0), COMPOUND["a batch of maps"][0])
    assert_allclose(np.corrcoef(draws.T), np.eye(3), atol=0.06)


def test_transformed_densities():
    x = POINTS[:, None]
    log_normal = prob.TransformedDistribution(prob.Normal(LOC, 0.5), prob.Exp())
    expected = stats.lognorm(0.5, 0, np.exp(LOC)).logpdf(x)
    assert_allclose(on_numpy(lambda d: d.log_prob(x), log_normal), expected)
    ordered = prob.TransformedDistribution(prob.Normal([0, 0], 1), prob.Ascending())
    found = on_numpy(lambda d: d.log_prob([[1, 3], [3, 1]]), ordered)
    assert_allclose(found, [stats.norm.logpdf([1, np.log(2)]).sum() - np.log(2), -np.inf])


@pytest.mark.parametrize(("size", "eta"), [(2, 0.7), (3, 1.0), (5, 3.0)])
def test_lkj(size, eta):
    """Each correlation is a beta on (-1, 1), and the constant is that of Lewandowski et al."""

    def measure(d):
        factors = d.sample(4000, seed=0)
        return factors, d.log_prob(factors[:5]), d.mean(), d.variance()

    factors, density, mean, variance = on_numpy(measure, prob.CholeskyLKJ(size, eta))
    matrices, a = factors @ factors.mT, eta - 1 + size / 2
    for i, j in itertools.combinations(range(size), 2):
        assert stats.kstest(matrices[:, i, j], stats.beta(a, a, -1, 2).cdf).pvalue > 1e-3
    k = np.arange(1, size)
    b = eta + (size - 1 - k) / 2
    constant = ((size - k) * ((2 * eta - 2 + size - k) * np.log(2) + special.betaln(b, b))).sum()
    jacobian = np.log(np.diagonal(factors[:5], 0, 1, 2)) @ np.arange(size)[::-1]
    assert_allclose(density, (eta - 1) * np.linalg.slogdet(matrices[:5])[1] - constant + jacobian)
    assert_allclose(factors.mean(0), mean, atol=0.04)
    assert_allclose(factors.var(0), variance, atol=0.02)


def test_lkj_of_matrices():
    def measure(d, free):
        x, onto = d.sample(4000, seed=0), d.support.bijector()
        jacobian = to.jacobian(lambda free: onto.forward(free)[np.tril_indices(3, -1)])(free)
        volume = onto.forward_log_det_jacobian(free) - np.linalg.slogdet(jacobian)[1]
        return x, d.log_prob(x[:5]), d.variance(), d.log_prob(np.ones((3, 3))), volume

    x, density, variance, singular, volume = on_numpy(measure, prob.LKJ(3, 2.0), P)
    # Over the 3 by 3 correlation matrices, the determinant integrates to 3 pi**2 / 16.
    assert_allclose(density, np.log(np.linalg.det(x[:5]) / (3 * np.pi**2 / 16)))
    assert_allclose(x.var(0), variance, atol=0.02)
    assert singular == -np.inf
    assert volume == pytest.approx(0, abs=1e-12)


def test_mixture_integrates_to_one_and_fits_its_draws():
    grid = np.linspace(-60, 70, 20_001)
    density, draws = to.function(lambda: (MIXTURE.prob(grid), MIXTURE.sample(5000, seed=0)))()
    cdf = integrate.cumulative_simpson(density, x=grid, initial=0)
    assert cdf[-1] == pytest.approx(1)
    assert stats.kstest(draws, lambda x: np.interp(x, grid, cdf)).pvalue > 1e-3


def test_tiny_concentrations_give_draws_with_a_density():
    for ours in (prob.Gamma(1e-3, 1e-3), prob.Beta(1e-3, 1e-3), prob.Dirichlet([1e-3] * 3)):
        assert np.isfinite(on_numpy(lambda d: d.log_prob(d.sample(500, seed=0)), ours)).all()


def test_seeds():
    normal = prob.Normal(0, 1)
    assert_array_equal(normal.sample(4, seed=3), to.function(normal.sample)(4, seed=3))
    assert_array_equal(normal.sample(4, seed=3), to.function(normal.sample)(4, np.int64(3)))
    before = to.stats().traces
    rng = to.random.Generator(0)
    draws = [normal.sample(4, seed) for seed in (0, 1, [0, 1], None, None, rng, rng)]
    assert len(np.unique(draws)) == 28
    assert to.stats().traces <= before + 1
    fresh = to.function(lambda x: to.vectorized_map(lambda _: normal.sample(), x))
    assert len(np.unique([fresh(np.zeros(3)), fresh(np.zeros(3))])) == 6
    assert fresh.trace_count == 1


def test_new_parameters_cost_no_trace():
    prob.Laplace(0, 1).log_prob(0)
    before = to.stats()
    for step in range(1, 50):
        assert prob.Laplace(step, 0.5).log_prob(step / 2) == pytest.approx(-step)
    assert to.stats() == before


def test_variables_are_read_at_each_use_and_differentiated():
    loc = to.Variable(1.0)
    normal = prob.Normal(loc, 2.0)
    loc.assign(3.0)
    with to.GradientTape() as tape:
        loss = normal.log_prob(5.0) + normal.sample(seed=0)
    assert tape.gradient(loss, normal.trainable_variables) == [pytest.approx(0.5 + 1)]


def test_a_captured_distribution_is_guarded():
    offset = [0.0]

    class Moved(prob.Normal):
        def _mean(self):
            return self.loc + offset[0]

    means = np.zeros(2)
    grouped = prob.Independent(Moved(means, 1.0), 1)
    read = to.function(lambda: grouped.mean().sum(), jit_compile=False)
    assert read() == 0
    means += 1
    assert read() == 2
    offset[0] = 1.0
    assert read() == 4


def test_open_sizes():
    @to.function(input_signature=[to.TensorSpec(("n", "k"), np.float64)], jit_compile=False)
    def measure(a):
        shares = prob.Dirichlet(a).sample(seed=0)
        labels = prob.Categorical(probs=shares)
        mixture = prob.MixtureSameFamily(labels, prob.Normal(a, 1.0))
        rows = prob.Sample(prob.Independent(prob.Poisson(a), 1), a.shape[1])
        normal = prob.MultivariateNormalTriL(a, np.eye(a.shape[1]))
        return [d.log_prob(d.sample(2, seed=1)) for d in (labels, mixture, rows, normal)]

    for shape in [(3, 2), (1, 1), (0, 4)]:
        a = np.random.default_rng(0).uniform(1, 2, shape)
        plain = on_numpy(measure.python_function, a)
        assert_allclose(measure(a), plain, strict=True)
    assert measure.trace_count == 1


def test_pickling_and_saving(tmp_path):
    assert repr(pickle.loads(pickle.dumps(MIXTURE))) == repr(MIXTURE)
    score = to.function(lambda x: MIXTURE.log_prob(x))
    expected = score(LOC)
    to.save(score, tmp_path / "score.tonce")
    assert_allclose(to.load(tmp_path / "score.tonce")(LOC), expected)
