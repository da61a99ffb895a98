"""`sample_posterior` and `sample_chain`, against posteriors that have closed forms."""

import signal
import threading

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import traceonce as to
from traceonce import prob
from traceonce.prob._mcmc.diagnostics import mcse

pytestmark = pytest.mark.filterwarnings("error")

COVARIANCE = np.array([[1.0, 1.8], [1.8, 4.0]])
PRECISION = np.linalg.inv(COVARIANCE)
X = np.linspace(-1, 3, 12)
Y = 1 + 2 * X + np.sin(7 * X)
SHORT = {"draws": 20, "warmup": 60, "chains": 2, "seed": 0, "target_accept": 0.95}


def assert_mean(draws, expected):
    """Within 4.5 Monte Carlo standard errors."""
    assert np.all(np.abs(draws.mean((0, 1)) - expected) < 4.5 * mcse(draws))


def assert_moments(draws, mean, variance):
    assert_mean(draws, mean)
    assert_mean((draws - mean) ** 2, variance)


def correlated(x):
    return -x @ PRECISION @ x / 2


@prob.JointDistribution
def line(x):
    weights = yield prob.Normal(np.zeros(2), 3.0, name="weights")
    fitted = yield prob.Deterministic(weights[0] + weights[1] * x, name="fitted")
    yield prob.Normal(fitted, 0.7, name="y")


def line_posterior(x, y):
    design = np.stack([np.ones_like(x), x], axis=1)
    covariance = np.linalg.inv(design.T @ design / 0.7**2 + np.eye(2) / 3.0**2)
    return covariance @ design.T @ y / 0.7**2, covariance, design


@pytest.fixture(scope="module")
def fit():
    return prob.sample_posterior(line(X).pin(y=Y), seed=0)


@pytest.mark.parametrize(
    "options",
    [
        {"chains": 1},
        {"chains": 4},
        {"chains": 1, "draws": 60_000},
        {"draws": 20_000, "mass_matrix": "diagonal"},
        {"draws": 5000, "mass_matrix": "dense", "max_tree_depth": 1},
        {"draws": 5000, "adapt": False, "step_size": 0.6},
        {"draws": 5000, "method": "hmc", "num_leapfrog_steps": 5},
    ],
    ids=str,
)
def test_a_correlated_normal(options):
    draws = prob.sample_chain(correlated, np.zeros(2), seed=1, **options).draws
    assert draws.shape == (options.get("chains", 4), options.get("draws", 1000), 2)
    assert_mean(draws, 0)
    assert_mean(draws[..., None] * draws[..., None, :], COVARIANCE)


def test_linear_regression(fit):
    mean, covariance, design = line_posterior(X, Y)
    assert_moments(fit.draws["weights"], mean, np.diag(covariance))
    np.testing.assert_allclose(fit.draws["fitted"], fit.draws["weights"] @ design.T, atol=1e-12)
    assert fit.divergences == 0 and fit.r_hat()["weights"].max() < 1.01
    assert min(fit.ess_bulk()["weights"].min(), fit.ess_tail()["weights"].min()) > 1000
    assert 0.75 < fit.stats["acceptance_rate"].mean() < 0.97


def test_conjugate_pairs_on_bounded_supports():
    @prob.JointDistribution
    def model():
        chance = yield prob.Beta(2.0, 3.0, name="chance")
        rate = yield prob.Gamma(2.0, 0.5, name="rate")
        shares = yield prob.Dirichlet(np.ones(3), name="shares")
        yield prob.Uniform(0.0, chance, name="below")
        yield prob.Binomial(10, probs=chance, name="hits")
        yield prob.Poisson(rate, name="counts")
        yield prob.Categorical(probs=shares, name="kinds")

    pinned = model.pin(hits=7, counts=[3, 0, 4], kinds=[0, 2, 2, 2, 1, 2])
    draws = prob.sample_posterior(pinned, draws=3000, seed=0, target_accept=0.9).draws
    assert_moments(draws["chance"], *stats.beta(9, 6).stats())
    assert_moments(draws["rate"], *stats.gamma(9, scale=1 / 3.5).stats())
    assert_moments(
        draws["shares"], *(f([2, 2, 5]) for f in (stats.dirichlet.mean, stats.dirichlet.var))
    )
    assert_moments(draws["below"] / draws["chance"], 1 / 2, 1 / 12)


def test_a_nest_with_bijectors():
    def density(rate, offsets):
        return 2 * np.log(rate) - rate - np.sum((offsets - 1e4) ** 2) / 2e-4

    state, bijectors = {"rate": 1.0, "offsets": np.zeros(3)}, {"rate": prob.Exp()}
    fit = prob.sample_chain(density, state, bijectors, seed=0, target_accept=0.9)
    assert_moments(fit.draws["rate"], 3, 3)
    assert_moments(fit.draws["offsets"], 1e4, 1e-4)
    with pytest.raises(TypeError, match="posterior_predictive needs a model"):
        fit.posterior_predictive()


def test_invalid_parameters_and_a_failed_cholesky_reject_the_step():
    @prob.JointDistribution
    def model():
        scale = yield prob.Normal(0.0, 1.0, name="scale")
        link = yield prob.Normal(0.0, 1.0, name="link")
        yield prob.Factor(0 * prob.Normal(0.0, scale).log_prob(0.0))
        yield prob.Factor(0 * np.linalg.cholesky(np.array([[1, link], [link, 1]])))

    with pytest.warns(prob.DivergenceWarning, match=r"\d+ of 16000 draws.*Raise target_accept"):
        fit = prob.sample_posterior(model, draws=4000, seed=0)
    assert fit.draws["scale"].min() > 0 and np.abs(fit.draws["link"]).max() < 1
    assert_moments(fit.draws["scale"], *stats.halfnorm.stats())
    assert_moments(fit.draws["link"], *stats.truncnorm(-1, 1).stats())
    assert f"{fit.divergences} of 16000 draws" in fit.summary()


def test_posterior_predictive(fit):
    mean, covariance, design = line_posterior(X, Y)
    ((name, again),) = fit.posterior_predictive(seed=1).items()
    assert name == "y" and again.shape == (4, 1000, 12)
    assert_moments(again, design @ mean, np.diag(design @ covariance @ design.T) + 0.7**2)
    assert np.array_equal(again, fit.posterior_predictive(seed=1)["y"])
    assert len(np.unique(again - fit.draws["fitted"])) == again.size


@pytest.mark.filterwarnings("default")
def test_to_arviz(fit):
    arviz = pytest.importorskip("arviz")
    data = fit.to_arviz()
    assert np.array_equal(data.posterior["weights"], fit.draws["weights"])
    assert np.array_equal(data.observed_data["y"], Y)
    assert {"lp", "diverging", "energy", "tree_depth"} <= set(data.sample_stats)
    pointwise = stats.norm.logpdf(Y, fit.draws["fitted"], 0.7)
    np.testing.assert_allclose(data.log_likelihood["y"], pointwise)
    prior = stats.norm.logpdf(fit.draws["weights"], 0, 3).sum(-1)
    np.testing.assert_allclose(data.sample_stats["lp"], prior + pointwise.sum(-1))
    theirs = arviz.rhat(data), arviz.ess(data), arviz.ess(data, method="tail", prob=(0.05, 0.95))
    for ours, table in zip((fit.r_hat(), fit.ess_bulk(), fit.ess_tail()), theirs, strict=True):
        np.testing.assert_allclose(ours["fitted"], table["fitted"], rtol=1e-3)


def test_the_summary(fit):
    heading, _, columns, first, *_, verdict = fit.summary().splitlines()
    row = dict(zip(columns.split(), map(float, first.split()[1:]), strict=True))
    assert heading == "NUTS: 4 chains of 1000 draws, after a warm-up of 1000."
    assert first.startswith("weights[0]") and verdict == "The diagnostics show no problem."
    assert row["95%"] == pytest.approx(np.quantile(fit.draws["weights"][..., 0], 0.95), 1e-3)


def test_the_summary_tells_of_chains_that_disagree():
    options = {"draws": 50, "warmup": 0, "step_size": 1e-3, "max_tree_depth": 2, "seed": 0}
    summary = prob.sample_posterior(line(X).pin(y=Y), **options).summary()
    for concern in ("R-hat is above", "effective sample size is below", "max_tree_depth"):
        assert concern in summary


def test_draws_depend_on_the_seed_alone(capsys):
    def draws(**options):
        return prob.sample_posterior(line(X).pin(y=Y), **SHORT | options).draws["weights"]

    usual = draws()
    assert not capsys.readouterr().err
    assert np.array_equal(draws(progress_bar=True), usual)
    assert "160/160" in capsys.readouterr().err
    assert np.array_equal(draws(chains=3, draws=30)[:2, :20], usual)
    assert not np.array_equal(usual[0], usual[1])
    assert not np.array_equal(draws(seed=1), usual)
    assert not np.array_equal(draws(seed=None), draws(seed=None))


def test_new_data_compiles_nothing(fit):
    frame, before = pd.DataFrame({"x": X[::-1] / 2, "y": -Y}), to.stats()
    draws = prob.sample_posterior(line(frame["x"]).pin(y=frame["y"]), seed=3).draws
    assert (to.stats().traces, to.stats().compiles) == (before.traces, before.compiles)
    assert_mean(draws["weights"], line_posterior(X[::-1] / 2, -Y)[0])


def test_ten_models_through_one_helper(fit):
    def mean_of(link):
        @prob.JointDistribution
        def model():
            x = yield prob.Normal(0.0, 1.0, name="x")
            yield prob.Normal(link(x), 1.0, name="y")

        return prob.sample_posterior(model.pin(y=0.8), seed=0, target_accept=0.95).draws["x"]

    links = [np.negative, np.positive, np.sin, np.cos, np.tanh, np.arctan, np.square, np.abs]
    grid, before = np.linspace(-8, 8, 4001), to.stats()
    for link in [*links, np.arcsinh, np.zeros_like]:
        weights = stats.norm.pdf(grid) * stats.norm.pdf(0.8, link(grid))
        assert_mean(mean_of(link), np.average(grid, weights=weights))
    assert to.stats().compiles - before.compiles <= 2 * 10  # Its density, and its values.


def test_a_fit_sees_the_current_value_of_a_variable():
    centre = to.Variable(0.0)
    model = prob.JointDistribution({"x": prob.Normal(centre, 1.0)})
    for value in (0.0, 50.0):
        centre.assign(value)
        assert_mean(prob.sample_posterior(model, seed=0).draws["x"], value)


def test_an_initial_state():
    options = {"draws": 1, "warmup": 0, "step_size": 1e-9, "max_tree_depth": 1}
    fit = prob.sample_posterior(line(X).pin(y=Y), initial_state={"weights": [5, 6]}, **options)
    np.testing.assert_allclose(fit.draws["weights"], np.tile([5, 6], (4, 1, 1)), atol=1e-6)


def test_ctrl_c_stops_a_trajectory_that_would_take_hours(fit):
    endless = {"warmup": 0, "step_size": 1e-14, "max_tree_depth": 30}
    usual = prob.sample_posterior(line(X).pin(y=Y), **SHORT).draws["weights"]
    timer = threading.Timer(0.3, signal.raise_signal, [signal.SIGINT])
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            prob.sample_posterior(line(X).pin(y=Y), **endless)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, handler)
    assert np.array_equal(prob.sample_posterior(line(X).pin(y=Y), **SHORT).draws["weights"], usual)


@prob.JointDistribution
def waiting():
    longest = yield prob.Uniform(0.0, 2.0, name="longest")
    yield prob.Uniform(0.0, longest, name="wait")


def model_of(*parts):
    return prob.JointDistribution(list(parts))


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda: line(X).pin(y=np.where(X > 0, np.nan, Y)), {}, r"'y' at \[3\] is NaN"),
        (lambda: waiting.pin(wait=-1.0), {}, "'wait' .* outside the support"),
        (lambda: line(X).pin(z=Y), {}, "unknown variable 'z' in pin"),
        (lambda: model_of(*[prob.Normal(0, 1, name="a")] * 2), {}, "two variables called 'a'"),
        (lambda: model_of(prob.Poisson(1.0, name="n")), {}, "'n' is a discrete latent"),
        (lambda: model_of(prob.Normal(0, -1, name="a")), {}, "'a' has no finite density"),
        (lambda: waiting.pin(wait=3.0), {}, "160 random starts: the log density of 'wait' is -inf"),
        (lambda: line(X * np.nan).pin(y=Y), {}, "the log density of 'y' is nan"),
        (lambda: waiting.pin(wait=1.0, longest=1.5), {}, "no latent variable"),
        (
            lambda: waiting.pin(wait=1.0),
            {"initial_state": {"longest": 0.5}},
            "initial state: the log density of 'wait' is -inf",
        ),
        (
            lambda: waiting.pin(wait=1.0),
            {"initial_state": {"longest": 2.5}},
            "'longest' is not inside its support",
        ),
        (lambda: waiting, {"initial_state": {"long": 1.0}}, "unknown variable 'long'"),
        (lambda: waiting, {"draws": 0}, "draws must be at least 1"),
        (lambda: waiting, {"chains": 2.0}, "chains must be an integer"),
        (lambda: waiting, {"target_accept": 1}, "target_accept must be above 0 and below 1"),
        (lambda: waiting, {"step_size": np.nan}, "step_size must be above 0"),
        (lambda: waiting, {"method": "gibbs"}, "method must be 'nuts' or 'hmc'"),
        (lambda: waiting, {"num_leapfrog_steps": 3}, "is for method='hmc'"),
        (lambda: waiting, {"executor": 4}, "executor"),
        (lambda: line, {}, "needs its data"),
        (lambda: correlated, {}, "expected a JointDistribution"),
    ],
)
def test_bad_models_and_options(model, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        prob.sample_posterior(model(), **options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((lambda a, b: np.log(a) + b, {"a": -1.0, "b": 0.0}), "log density of 'a', 'b' is nan"),
        ((lambda a, b: np.sqrt(b) + a, {"a": 1.0, "b": 0.0}), "'b' has no finite gradient"),
        ((np.negative, -1.0, prob.Exp()), "'x' is not inside its support"),
        ((np.negative, np.zeros(3)), r"one number for one state.*\(3,\)"),
        ((np.sum, np.zeros(0)), "holds no numbers"),
        ((np.add, [1.0, 2.0], [prob.Exp()] * 3), "bijectors has"),
        ((3, 1.0), "target_log_prob_fn"),
    ],
)
def test_bad_densities_and_states(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        prob.sample_chain(*arguments)


def test_a_density_must_not_have_state():
    rng = to.random.Generator(0)
    with pytest.raises(to.TraceError, match="cannot assign a variable, draw from a generator"):
        prob.sample_chain(lambda x: -((x - rng.normal()) ** 2), 0.0)
    with pytest.raises(to.TraceError, match="cannot assign a variable, draw from a generator"):
        to.function(lambda x: prob.sample_chain(lambda y: y * rng.normal(), x), strict=True)(0.0)


STILL = {"draws": 1, "warmup": 0, "step_size": 1e-9, "max_tree_depth": 1, "chains": 2}


@pytest.mark.parametrize(
    "starts", [[{"weights": [5, 6]}, {"weights": [7, 8]}], {"weights": [[5, 6], [7, 8]]}]
)
def test_a_start_for_each_chain(starts):
    fit = prob.sample_posterior(line(X).pin(y=Y), initial_state=starts, **STILL)
    np.testing.assert_allclose(fit.draws["weights"][:, 0], [[5, 6], [7, 8]], atol=1e-6)
    with pytest.raises(ValueError, match="starts for 2 chains, and chains is 4"):
        prob.sample_posterior(line(X).pin(y=Y), initial_state=starts)


def test_a_start_for_each_chain_of_a_function():
    starts = np.array([[5.0, 6], [7, 8]])
    fit = prob.sample_chain(correlated, starts, per_chain=True, **STILL)
    np.testing.assert_allclose(fit.draws[:, 0], starts, atol=1e-6)
    with pytest.raises(ValueError, match=r"each of 4 chains.*shape \(2, 2\)"):
        prob.sample_chain(correlated, starts, per_chain=True)


def test_a_summary_of_some_variables(fit):
    def labels(var_names):
        return [row.split()[0] for row in fit.summary(var_names).splitlines()[3:-2]]

    assert labels("weights") == labels(["~fitted"]) == ["weights[0]", "weights[1]"]
    with pytest.raises(ValueError, match="unknown variable 'w' in var_names"):
        fit.summary(var_names=["w"])


def test_a_sampler_in_a_compiled_function(fit):
    @to.function(strict=True)
    def posterior(x, y, seed):
        @prob.JointDistribution
        def model():
            weights = yield prob.Normal(np.zeros(2), 3.0, name="weights")
            yield prob.Normal(weights[0] + weights[1] * x, 0.7, name="y")

        fit = prob.sample_posterior(model.pin(y=y), seed=seed)
        return fit.draws["weights"], fit.r_hat()["weights"], fit.divergences

    np.testing.assert_allclose(posterior(X, Y, np.int64(0))[0], fit.draws["weights"], atol=1e-6)
    before = to.stats()
    draws, r_hat, divergences = posterior(X / 2, -Y, np.int64(1))
    assert (to.stats().traces, to.stats().compiles) == (before.traces, before.compiles)
    assert_mean(draws, line_posterior(X / 2, -Y)[0])
    assert r_hat.max() < 1.01 and divergences == 0


@pytest.mark.slow
def test_a_compiled_function_returns_a_fit(fit):
    found = to.function(lambda x, y: prob.sample_posterior(line(x).pin(y=y), seed=0))(X, Y)
    assert found.summary() == fit.summary()
    np.testing.assert_allclose(found.log_likelihood()["y"], fit.log_likelihood()["y"])


@pytest.mark.slow
def test_samplers_in_a_map():
    def mean(y):
        return prob.sample_chain(lambda x: -((x - y) ** 2) / 2, y * 0, seed=0).draws.mean()

    centres = np.array([-3.0, 0.0, 8.0])
    np.testing.assert_allclose(to.vectorized_map(mean, centres), centres, atol=0.1)


@pytest.mark.parametrize("as_model", [True, False])
def test_a_flattened_network_in_a_density(as_model):
    network = to.nn.Dense(1)
    network(X[:, None])
    before, load = to.flatten(network)

    def fitted(weights):
        return load(weights)(X[:, None])[:, 0]

    def model():
        weights = yield prob.Normal(np.zeros(2), 3.0, name="weights")
        yield prob.Normal((yield prob.Deterministic(fitted(weights))), 0.7, name="y")

    def density(weights):
        return -np.sum((fitted(weights) - Y) ** 2) / (2 * 0.7**2) - weights @ weights / 18

    if as_model:
        draws = prob.sample_posterior(prob.JointDistribution(model).pin(y=Y), seed=0).draws[
            "weights"
        ]
    else:
        draws = prob.sample_chain(density, before, seed=0).draws
    assert_mean(draws, line_posterior(X, Y)[0][::-1])
    assert np.array_equal(to.flatten(network)[0], before)
