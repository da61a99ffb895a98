"""The warm-up from starts that are far off, and what is said of chains that stay there."""

import numpy as np
import pytest
from scipy import special, stats
from scipy.integrate import solve_ivp

from traceonce import prob

pytestmark = pytest.mark.filterwarnings("error::traceonce.prob.ConvergenceWarning")


@prob.JointDistribution
def counts(x):
    a = yield prob.Normal(0.0, 5.0, name="a")
    b = yield prob.Normal(0.0, 1.0, name="b")
    yield prob.Poisson(log_rate=a + b * x, name="y")


@prob.JointDistribution
def two_modes(centres, log_weights):
    x = yield prob.Flat(name="x")
    yield prob.Factor(special.logsumexp(prob.Normal(centres, 0.05).log_prob(x) + log_weights))


@pytest.mark.parametrize(("low", "high", "slope"), [(20, 70, 0.02), (100, 300, 0.005)])
@pytest.mark.parametrize("start", [None, {"a": 2.0, "b": 2.0}])
def test_every_chain_finds_a_regression_on_an_unscaled_predictor(low, high, slope, start):
    x = np.linspace(low, high, 200)
    y = np.random.default_rng(0).poisson(np.exp(0.5 + slope * x))
    a, b = np.meshgrid(np.linspace(-0.5, 1.5, 200), np.linspace(0, 2 * slope, 200))
    log_rates = a[..., None] + b[..., None] * x
    grid = special.softmax(np.sum(y * log_rates - np.exp(log_rates), -1) - a**2 / 50 - b**2 / 2)
    mean = np.sum(grid * b)
    spread = np.sqrt(np.sum(grid * (b - mean) ** 2))
    fit = prob.sample_posterior(counts(x).pin(y=y), 300, 300, 40, seed=0, initial_state=start)
    assert np.all(np.abs(fit.draws["b"].mean(1) - mean) < 0.4 * spread)
    np.testing.assert_allclose(fit.draws["b"].std(1), spread, rtol=0.3)


@pytest.mark.parametrize(("centre", "scale"), [(1e9, 1e-3), (0, 1e9), (1, 1e-9)])
def test_scales_far_from_one(centre, scale):
    centres, scales = np.array([centre, 0.0]), np.array([scale, 1.0])
    model = prob.JointDistribution({"x": prob.Normal(centres, scales)})
    scores = (prob.sample_posterior(model, seed=0).draws["x"] - centres) / scales
    assert np.abs(scores.mean(1)).max() < 0.2 and np.abs(scores.std(1) - 1).max() < 0.15


@pytest.mark.slow
def test_a_density_that_is_finite_only_near_zero():
    @prob.JointDistribution
    def buys(income):
        a, b = yield prob.Flat(2, name="weights")
        yield prob.Bernoulli(probs=special.expit(a + b * income), name="y")

    rng = np.random.default_rng(0)
    income = rng.normal(5e4, 2e4, 300)
    y = rng.random(300) < special.expit(income / 3e4 - 2)
    a, b = np.meshgrid(np.linspace(-5, 1, 100), np.linspace(-1e-5, 8e-5, 100))
    logits = a[..., None] + b[..., None] * income
    grid = special.softmax(special.log_expit(np.where(y, logits, -logits)).sum(-1))
    draws = prob.sample_posterior(buys(income).pin(y=y), chains=20, seed=0).draws["weights"]
    np.testing.assert_allclose(draws.mean(1) / [np.sum(grid * a), np.sum(grid * b)], 1, atol=0.05)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::traceonce.prob.DivergenceWarning")
def test_a_density_that_is_finite_only_far_from_zero():
    model = prob.JointDistribution(
        {"top": prob.Flat(low=0.0), "y": lambda top: prob.Uniform(0.0, top)}
    )
    fit = prob.sample_posterior(model.pin(y=np.linspace(1, 250, 6)), 4000, seed=0)
    assert np.median(fit.draws["top"]) == pytest.approx(
        stats.pareto(5, scale=250).median(), rel=0.02
    )


def test_scouts_leave_a_minor_mode_and_keep_one_that_matters():
    def share_on_the_left(log_weight):
        model = two_modes(np.array([-1.0, 1.0]), np.array([log_weight, 0.0]))
        return np.mean(prob.sample_posterior(model, 1, 200, 200, seed=0).draws["x"] < 0)

    assert share_on_the_left(-50.0) < 0.05  # All six start there for one chain in 64.
    assert 0.3 < share_on_the_left(-2.0) < 0.6


def test_the_advice_for_a_stuck_chain_works():
    model = two_modes(np.array([-1e6, 1.0]), np.array([-50.0, 0.0]))
    with pytest.warns(prob.ConvergenceWarning, match=r"Chain 2 is stuck, \S+ below chain [013]"):
        fit = prob.sample_posterior(model, initial_state={"x": [1, 1, -1e6, 1]}, seed=0)
    advice = fit.summary().splitlines()[-1]
    assert advice.startswith("Chain 2 is stuck") and "for longer" not in fit.summary()
    start = eval(advice.partition("initial_state=")[2].rstrip("."), {"fit": fit})
    again = prob.sample_posterior(model, initial_state=start, seed=0)
    assert again.summary().endswith("no problem.") and abs(again.draws["x"].mean() - 1) < 0.01


@pytest.mark.filterwarnings("ignore::traceonce.prob.DivergenceWarning")
def test_chains_that_cannot_move():
    model = two_modes(np.array([-1.0, 1.0]), np.zeros(2))
    with pytest.warns(prob.ConvergenceWarning, match="Every chain is stuck.*Lower step_size"):
        prob.sample_posterior(model, adapt=False, step_size=100.0, seed=0)


@pytest.mark.slow
def test_chains_are_compared_by_mass_and_not_by_height():
    def sampled(log_weight):
        def density(x):
            narrow, wide = prob.Normal(0.0, 1e-5).log_prob(x), prob.Normal(20.0, 1.0).log_prob(x)
            return np.logaddexp(narrow.sum() + log_weight, wide.sum())

        starts = np.outer([0.0, 20.0], np.ones(3))
        return prob.sample_chain(density, starts, per_chain=True, chains=2, seed=0)

    assert "look for several modes" in sampled(0.0).summary()
    with pytest.warns(prob.ConvergenceWarning, match="Chain 0 is stuck.*draws of chain 1"):
        sampled(-15.0)


def test_a_lone_chain_whose_steps_are_far_too_short():
    model = two_modes(np.array([-1.0, 1.0]), np.zeros(2))
    options = {"adapt": False, "step_size": 1e-4, "max_tree_depth": 5, "seed": 0}
    with pytest.warns(prob.ConvergenceWarning, match="has not reached the posterior's bulk"):
        prob.sample_posterior(model, 200, 0, 1, initial_state={"x": 9.0}, **options)


@pytest.mark.slow
def test_every_chain_finds_an_arma_model():
    """Beyond a `theta` of 1, the errors grow without bound."""

    @prob.JointDistribution
    def arma(y):
        phi, theta = yield prob.Normal(np.zeros(2), 2.0, name="weights")
        sigma = yield prob.HalfCauchy(0.0, 2.5, name="sigma")
        errors = y.copy()
        for t in range(1, len(y)):
            errors[t] -= phi * y[t - 1] + theta * errors[t - 1]
        yield prob.Factor(prob.Normal(0.0, sigma).log_prob(errors))

    shocks = np.random.default_rng(0).normal(0, 0.2, 300)
    y = shocks + 0.3 * np.append(0, shocks[:-1])
    for t in range(1, len(y)):
        y[t] += 0.8 * y[t - 1]
    weights = prob.sample_posterior(arma(y), 200, chains=40, seed=0).draws["weights"]
    assert np.abs(weights.mean(1) - [0.8, 0.3]).max() < 0.15


@pytest.mark.slow
def test_a_solve_that_would_take_years_is_rejected():
    @prob.JointDistribution
    def spring():
        power = yield prob.Normal(0.0, 1.0, name="power")
        solution = solve_ivp(lambda t, y: [y[1], -(10**power) * y[0]], (0, 1), [1.0, 0.0])
        yield prob.Normal(solution.y[0, -1], 0.1, name="y")

    leaps = {"adapt": False, "step_size": 7.0, "initial_state": {"power": -1.0}, "seed": 0}
    with pytest.warns(prob.DivergenceWarning):
        fit = prob.sample_posterior(spring.pin(y=1.0), 15, 0, **leaps)
    assert fit.draws["power"].max() < 5


@prob.JointDistribution
def regression():
    a = yield prob.Normal(0.0, 1.0, name="a")
    b = yield prob.Normal(0.0, 0.02, name="b")
    yield prob.Poisson(log_rate=a + b * np.linspace(20, 70, 30), name="y")


@prob.JointDistribution
def groups():
    mu = yield prob.Normal(0.0, 3.0, name="mu")
    tau = yield prob.HalfNormal(1.0, name="tau")
    z = yield prob.Normal(np.zeros(5), 1.0, name="z")
    yield prob.Normal(mu + tau * z, 1.5, name="y")


@prob.JointDistribution
def shares():
    weights = yield prob.Dirichlet(np.full(3, 2.0), name="weights")
    rate = yield prob.Gamma(3.0, 0.1, name="rate")
    yield prob.Poisson(rate * weights, name="y")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::traceonce.prob.DivergenceWarning")
@pytest.mark.parametrize("model", [regression, groups, shares], ids=repr)
def test_simulation_based_calibration(model):
    """The rank of a draw from the prior, among the draws given its own data, is uniform.

    See Talts et al., "Validating Bayesian inference algorithms with simulation-based calibration".
    """
    truths, ranks = dict(model.sample(1000, seed=0)), []
    for at, y in enumerate(truths.pop("y")):
        fit = prob.sample_posterior(model.pin(y=y), 190, 300, chains=1, seed=at)
        below = (np.sum(fit.draws[name][0, ::10] < x[at], 0) for name, x in truths.items())
        ranks.append(np.hstack(list(below)))
    for column in np.transpose(ranks):
        assert stats.chisquare(np.bincount(column, minlength=20)).pvalue > 1e-3
