"""Truncated and censored distributions, and the far tails that they rest on."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats
from support.derivatives import check_derivatives

import traceonce as to
from traceonce import prob

INF = np.inf
slow = pytest.mark.slow


def on_numpy(body, *args):
    return to.function(body, jit_compile=False)(*args)


def log_density_of(law):
    return law.logpmf if isinstance(law.dist, stats.rv_discrete) else law.logpdf


def log_mass(law, low, high):
    """From the density alone, since SciPy's own tails underflow."""
    low, high = max(low, law.support()[0]), min(high, law.support()[1])
    if isinstance(law.dist, stats.rv_discrete):
        return special.logsumexp(law.logpmf(np.arange(low, min(high, low + 20_000) + 1)))
    peak = law.logpdf(np.clip(law.median(), low, high))
    area = integrate.quad(lambda x: np.exp(law.logpdf(x) - peak), low, high, epsabs=0, epsrel=1e-11)
    return peak + np.log(area[0])


# A family, its parameters, the same in SciPy, and bounds: in the bulk, and where tails underflow.
ROWS = {
    "normal": (
        prob.Normal,
        (1.0, 2.0),
        stats.norm(1, 2),
        [(-1, 2), (90, INF), (-INF, -99), (80, 81)],
    ),
    "gamma": (
        prob.Gamma,
        (30.0, 2.0),
        stats.gamma(30, 0, 0.5),
        [(9, INF), (600, INF), (-1, 1e-12)],
    ),
    "poisson": (prob.Poisson, (900.0,), stats.poisson(900), [(880, 910), (2500, INF), (-INF, 4)]),
    "t": (prob.StudentT, (900.0, 0.0, 1.0), stats.t(900), [(0, INF), (80, INF), (-91, -90)]),
    "beta": (prob.Beta, (200.0, 300.0), stats.beta(200, 300), [(0.3, 0.4), (0.99, 2), (0, 1e-3)]),
    "laplace": (
        prob.Laplace,
        (0.0, 1.0),
        stats.laplace_asymmetric(1),
        [(0, 3), (900, INF), (-INF, -900)],
    ),
    "logistic": (prob.Logistic, (0.0, 1.0), stats.logistic(), [(-1, 3), (900, INF)]),
    "half normal": (prob.HalfNormal, (1.0,), stats.halfnorm(), [(-1, 3), (50, INF)]),
    "log-normal": (prob.LogNormal, (0.0, 0.02), stats.lognorm(0.02), [(1, 1.1), (3, 4)]),
    "weibull": (prob.Weibull, (2.0, 3.0), stats.weibull_min(2, 0, 3), [(0, 2), (100, INF)]),
    "exponential": (prob.Exponential, (2.0,), stats.expon(0, 0.5), [(-INF, 2), (500, INF)]),
    "inverse gamma": (prob.InverseGamma, (3.0, 900.0), stats.invgamma(3, 0, 900), [(0.9, 1)]),
    "cauchy": (prob.Cauchy, (0.0, 1.0), stats.cauchy(), [(-1, 3), (1e9, 2e9)]),
    "geometric": (prob.Geometric, (0.0,), stats.geom(0.5, -1), [(1, 4), (2000, INF)]),
    "binomial": (prob.Binomial, (4000, 0.0), stats.binom(4000, 0.5), [(0, 9), (3900, INF)]),
    "negative binomial": (
        prob.NegativeBinomial,
        (3.0, 0.0),
        stats.nbinom(3, 0.5),
        [(1, INF), (2000, INF)],
    ),
    "beta-binomial": (
        prob.BetaBinomial,
        (20, 2.0, 3.0),
        stats.betabinom(20, 2, 3),
        [(1, 7), (18, INF)],
    ),
}
QUICK = ("normal", "poisson")
rows = pytest.mark.parametrize(
    "row", [pytest.param(row, marks=() if row in QUICK else slow) for row in ROWS]
)


def unpacked(row):
    family, parameters, law, bounds = ROWS[row]
    return family, parameters, law, *np.array(bounds, float).T


@rows
def test_truncated_densities_and_draws(row):
    family, parameters, law, low, high = unpacked(row)

    def measure(d):
        x = d.sample(1500, seed=0)
        return x, d.log_prob(x[:3]), d.cdf(x), d.prob(x), d.log_prob(np.stack([low - 1, high + 1]))

    run = on_numpy if row in QUICK else lambda body, d: to.function(body)(d)
    x, density, cdf, mass, outside = run(measure, prob.Truncated(family(*parameters), low, high))
    assert ((x >= low) & (x <= high)).all()
    assert (outside == -INF).all()
    total = [log_mass(law, *ends) for ends in zip(low, high, strict=True)]
    assert_allclose(density, log_density_of(law)(x[:3]) - total, rtol=1e-8, atol=1e-8)
    partial = [log_mass(law, *ends) for ends in zip(low, x[0], strict=True)]
    assert_allclose(cdf[0], np.exp(np.subtract(partial, total)), rtol=1e-7)
    if x.dtype == np.int64:
        cdf = cdf - mass * np.random.default_rng(0).random(x.shape)
    assert stats.kstest(cdf, "uniform", axis=0).pvalue.min() > 1e-4


@rows
def test_derivatives_in_far_tails(row):
    family, parameters, law, low, high = unpacked(row)
    x = np.where(np.isfinite(low) & (low > law.support()[0]), low, high)

    def densities(*parameters):
        inner = family(*parameters)
        return [kind(inner, low, high).log_prob(x) for kind in (prob.Truncated, prob.Censored)]

    check_derivatives(densities, *parameters, order=1, modes=("reverse",), tolerance=1e-4)


def test_derivatives_by_bounds_and_of_draws():
    def measure(loc, scale, low, high):
        ends = np.array([0, -INF, 0, 60]) + low, np.array([0, 0, INF, INF]) + high
        d = prob.Truncated(prob.Normal(loc, scale), *ends)
        return d.sample(2, seed=0), d.log_prob(np.array([1, 1, 1, 61]))

    check_derivatives(measure, 0.3, 1.2, 0.5, 2.0, order=1, modes=("forward", "reverse"))


@slow
def test_second_derivatives_of_draws():
    def draws(a, low):
        return prob.Truncated(prob.Gamma(a, 1.0), low).sample(3, seed=0)

    check_derivatives(draws, 2.5, np.array([1.0, 900.0]), tolerance=1e-4)


def test_moments_of_a_normal_far_out():
    d = prob.TruncatedNormal(0.0, 1.0, [-1, 1e4], [3, INF])
    mean, variance, entropy = on_numpy(lambda d: (d.mean(), d.variance(), d.entropy()), d)
    law = stats.truncnorm(-1, 3)
    assert_allclose(mean - [0, 1e4], [law.mean(), 1e-4], rtol=1e-6)
    assert_allclose(variance, [law.var(), 1e-8], rtol=1e-6)
    assert_allclose(entropy, [law.entropy(), 1 + np.log(1e-4)], rtol=1e-6)


def test_censored_masses_and_draws():
    def measure(d, x):
        return d.log_prob(x), d.cdf(x), d.sample(4000, seed=0)

    x, law = np.array([-2, -1, 0, 50, 51]), stats.norm()
    density, cdf, draws = on_numpy(measure, prob.Censored(prob.Normal(0.0, 1.0), -1, 50), x)
    assert_allclose(density, [-INF, law.logcdf(-1), law.logpdf(0), law.logsf(50), -INF])
    assert_allclose(cdf, [0, law.cdf(-1), 0.5, 1, 1])
    assert np.mean(draws == -1) == pytest.approx(law.cdf(-1), abs=0.02)

    x, law = np.arange(6), stats.poisson(3)
    density, cdf, draws = on_numpy(measure, prob.Censored(prob.Poisson(3.0), 1, 4), x)
    masses = [0, law.cdf(1), law.pmf(2), law.pmf(3), law.sf(3), 0]
    assert_allclose(np.exp(density), masses)
    assert_allclose(cdf, np.cumsum(masses))
    assert_allclose(np.bincount(draws, minlength=6) / 4000, masses, atol=0.025)


MIXTURE = prob.MixtureSameFamily(prob.Categorical(probs=[1, 3]), prob.Normal([0.0, 4.0], 1.0))


@pytest.mark.parametrize(
    ("ours", "cdf"),
    [
        (MIXTURE, lambda x: (stats.norm.cdf(x) + 3 * stats.norm.cdf(x - 4)) / 4),
        (prob.Exp()(prob.Normal(0.0, 1.0)), stats.lognorm(1).cdf),
        (prob.Scale(-2.0)(prob.Exponential(1.0)), lambda x: stats.expon(0, 2).sf(-x)),
        (prob.HalfStudentT(3.0, 0.0, 1.0), lambda x: np.maximum(2 * stats.t(3).cdf(x) - 1, 0)),
        (prob.TruncatedCauchy(0.0, 1.0, 0.0), stats.halfcauchy.cdf),
    ],
    ids=["mixture", "increasing", "decreasing", "half t", "truncated"],
)
def test_the_tails_of_compounds_serve_too(ours, cdf):
    def measure(d):
        return d.cdf(x), prob.Truncated(d, -3, 2).quantile(p)

    x, p = np.array([-INF, -2.0, 0.0, 0.5, 3.0, INF]), np.array([0.01, 0.5, 0.9])
    found, quantiles = on_numpy(measure, ours)
    assert_allclose(found, cdf(x), atol=1e-15)
    assert_allclose((cdf(quantiles) - cdf(-3)) / (cdf(2) - cdf(-3)), p)


def test_counts_at_long_odds():
    d = prob.Truncated(prob.NegativeBinomial(2.0, logits=-45.0), low=1)
    found = on_numpy(lambda: [*d.log_prob([1, 2]), prob.Binomial(5, 45.0).log_cdf(2)])
    assert_allclose(found, [0, np.log(1.5) - 45, np.log(10) - 135], atol=1e-12)


def test_a_t_cut_at_its_centre_has_the_slope_of_a_half_t():
    def difference(df):
        cut = prob.Truncated(prob.StudentT(df, 0.0, 1.0), low=0.0)
        return cut.log_prob(1.0) - prob.HalfStudentT(df, 0.0, 1.0).log_prob(1.0)

    assert_allclose(on_numpy(to.value_and_grad(difference), 3.0), 0, atol=1e-14)


def test_a_sampler_refuses_point_masses_that_it_would_miss():
    parts = prob.Censored(prob.Normal([0.0, 1.0], 1.0), low=0.0)
    model = prob.JointDistribution({"x": prob.MixtureSameFamily(prob.Categorical([0, 0]), parts)})
    with pytest.raises(ValueError, match="'x' has point masses"):
        prob.sample_posterior(model, seed=0)


def test_quantiles_of_counts():
    law = stats.poisson(3)
    p = np.array([1e-9, 0.3, law.cdf(2), 1 - 1e-9, 1, 1.5, np.nan])
    assert_allclose(on_numpy(lambda d: d.quantile(p), prob.Poisson(3.0)), law.ppf(p))


def test_a_hurdle():
    hurdle = prob.Inflated(prob.Truncated(prob.Poisson(2.0), low=1), inflated_loc_probs=0.3)
    law, k = stats.poisson(2), np.arange(5)
    masses = np.where(k == 0, 0.3, 0.7 * law.pmf(k) / law.sf(0))
    assert_allclose(on_numpy(lambda d: [d.prob(k), d.cdf(k)], hurdle), [masses, masses.cumsum()])


@slow
def test_as_priors_and_observations():
    low, high = np.array([-INF, 0, 40, -INF]), np.array([0, 1, INF, INF])
    times = np.random.default_rng(0).exponential(2, 200)

    @prob.JointDistribution
    def model():
        yield prob.Truncated(prob.Normal(0.0, 1.0), low, high, name="cut")
        yield prob.Censored(prob.Normal(0.0, 1.0), low=0.0, name="clipped")
        rate = yield prob.Gamma(1.0, 1.0, name="rate")
        limits = np.where(times > 3, 3, INF)
        yield prob.Censored(prob.Exponential(rate), high=limits, name="y")

    draws = prob.sample_posterior(model.pin(y=np.minimum(times, 3)), seed=0).draws
    law = stats.truncnorm(low, high)
    assert_allclose((draws["cut"].mean((0, 1)) - law.mean()) / law.std(), 0, atol=0.1)
    assert np.mean(draws["clipped"] == 0) == pytest.approx(0.5, abs=0.04)
    exact = (1 + np.sum(times < 3)) / (1 + np.minimum(times, 3).sum())
    assert draws["rate"].mean() == pytest.approx(exact, rel=0.01)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: prob.Truncated(prob.Dirichlet([1, 1]), 0), "takes a distribution of numbers"),
        (lambda: prob.Truncated(prob.Censored(prob.Normal(0, 1), 0), 0), "not Censored"),
        (lambda: prob.Truncated(prob.Exponential(1), high=-1).sample(seed=0), "no mass"),
        (lambda: prob.Censored(prob.Poisson(1), high=2.5).sample(seed=0), "not a whole number"),
        (lambda: prob.Censored(prob.Normal(0, 1), np.nan).sample(seed=0), "low is NaN"),
        (
            lambda: prob.JointDistribution({"y": prob.Censored(prob.Normal(0, 1), 0)}).pin(
                y=[1, -1]
            ),
            r"'y' at \[1\] is below its lower bound",
        ),
    ],
)
def test_bad_input(action, message):
    with pytest.raises(ValueError, match=message):
        on_numpy(action)


def test_bounds_too_close_for_the_tails_to_differ():
    scales = np.array([1e20, 1e12, 1e6, 1e3])
    d = prob.TruncatedNormal(0.0, scales, 0.0, 1.0)
    density, cdf, quantile = on_numpy(lambda: (d.log_prob(0.5), d.cdf(0.3), d.quantile(0.3)))
    assert_allclose(density, 1 / (24 * scales**2), atol=1e-10)
    assert_allclose([cdf, quantile], 0.3, rtol=1e-6)


@pytest.mark.parametrize(
    ("measure", "expected"),
    [
        (lambda: prob.Truncated(prob.Poisson(log_rate=-800.0), 1).log_prob(2), -800 - np.log(2)),
        (lambda: prob.Bernoulli(50.0).log_cdf(0), -50),
        (lambda: prob.Geometric(50.0).log_survival_function(2), -150),
        (lambda: prob.Geometric(-800.0).log_cdf(2), np.log(3) - 800),
        (lambda: prob.Binomial(5, -800.0).log_survival_function(1), np.log(10) - 1600),
        (lambda: prob.Weibull(50.0, 1.0).log_cdf(1e-10), 50 * np.log(1e-10)),
        (lambda: prob.Gamma(2.0, log_rate=-800.0).log_prob(1.0), -1600),
        (lambda: prob.BetaBinomial(10, 1e16, 1e16).log_prob(5), stats.binom.logpmf(5, 10, 0.5)),
        (lambda: prob.Gamma(np.float32(1e5), 1).entropy(), stats.gamma(1e5).entropy()),
    ],
)
def test_extreme_parameters(measure, expected):
    assert on_numpy(measure) == pytest.approx(expected, rel=1e-7)


def test_a_censored_value_in_float32_is_at_its_bound():
    parts = {
        "m": prob.Normal(0.0, 1.0),
        "y": lambda m: prob.Censored(prob.Normal(m, 1.0), 0.1, 0.3),
    }
    model = prob.JointDistribution(parts).pin(y=np.float32([0.1, 0.3]))
    found = on_numpy(lambda: model.log_prob_parts(m=1.0)["y"])
    assert found == pytest.approx(stats.norm.logcdf(-0.9) + stats.norm.logsf(-0.7))


def test_slopes_at_a_chance_of_zero():
    def occupancy(p):
        visits = prob.Binomial(3, probs=p * np.array([0, 1]))
        return prob.MixtureSameFamily(prob.Categorical([0, 0]), visits).log_prob(1)

    def inflated(p):
        return prob.ZeroInflatedPoisson(rate=2.0, inflated_loc_probs=p).log_prob(0)

    assert on_numpy(to.grad(occupancy), 0.2) == pytest.approx(1 / 0.2 - 2 / 0.8)
    assert on_numpy(to.grad(inflated), 0.0) == pytest.approx(np.expm1(2))
