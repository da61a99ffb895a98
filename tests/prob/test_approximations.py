"""`find_map`, `fit_laplace` and `fit_variational`, against closed forms and Newton's method."""

import pickle

import numpy as np
import pytest
from scipy import optimize, stats

from traceonce import prob

pytestmark = pytest.mark.filterwarnings("error")
slow = pytest.mark.slow


@prob.JointDistribution
def counts(design):
    weights = yield prob.Normal(np.zeros(design.shape[1]), 50.0, name="weights")
    yield prob.Poisson(log_rate=design @ weights, name="y")


def poisson_regression(low, high):
    """The model, and the mode and the covariance that Newton's method gives."""
    design = np.stack([np.ones(200), np.linspace(low, high, 200)], axis=1)
    y = np.random.default_rng(0).poisson(np.exp(np.linspace(1, 2, 200)))
    mode = np.array([np.log(y.mean()), 0])
    for _ in range(30):
        rate = np.exp(design @ mode)
        covariance = np.linalg.inv(design.T * rate @ design + np.eye(2) / 50**2)
        mode = mode + covariance @ (design.T @ (y - rate) - mode / 50**2)
    return counts(design).pin(y=y), mode, covariance


def assert_normal(draws, mean, covariance):
    standard = np.linalg.solve(np.linalg.cholesky(covariance), (draws[0] - mean).T)
    np.testing.assert_allclose(standard.mean(1), 0, atol=0.1)
    np.testing.assert_allclose(np.cov(standard), np.eye(len(mean)), atol=0.08)


@pytest.mark.parametrize("span", [(20, 70), (1990, 2020), (1e5, 1e7), (0, 1e-3)], ids=str)
def test_a_predictor_of_any_scale(span):
    model, mode, covariance = poisson_regression(*span)
    assert np.all(abs(prob.find_map(model)["weights"] - mode) < 1e-4 * np.diag(covariance) ** 0.5)
    for method in (prob.fit_laplace, prob.fit_variational):
        fit = method(model, draws=4000, seed=0)
        assert_normal(fit.draws["weights"], mode, covariance)
        assert fit.converged and "show no problem" in fit.summary()


def test_a_mean_field_has_the_conditional_spreads_and_says_that_it_is_poor():
    model, mode, covariance = poisson_regression(1990, 2020)
    fit = prob.fit_variational(model, draws=4000, seed=0, family="mean_field")
    spreads = np.diag(np.linalg.inv(covariance)) ** -0.5
    np.testing.assert_allclose(fit.draws["weights"][0].std(0), spreads, rtol=0.05)
    assert np.all(abs(fit.draws["weights"][0].mean(0) - mode) < 0.05 * np.diag(covariance) ** 0.5)
    assert "The approximation is poor" in fit.summary()


@prob.JointDistribution
def tosses():
    chance = yield prob.Uniform(0.0, 1.0, name="chance")
    yield prob.Deterministic(chance / (1 - chance), name="odds")
    yield prob.Binomial(9, probs=chance, name="hits")


def test_the_mode_is_on_the_variables_own_scale():
    assert prob.find_map(tosses.pin(hits=6)) == pytest.approx({"chance": 6 / 9, "odds": 2})
    with pytest.warns(prob.ConvergenceWarning, match="on the edge of the support of 'chance'"):
        assert prob.find_map(tosses.pin(hits=0))["chance"] < 1e-6


def test_laplace_is_on_the_unconstrained_scale():
    fit = pickle.loads(pickle.dumps(prob.fit_laplace(tosses.pin(hits=6), draws=4000, seed=0)))
    assert_normal(np.log(fit.draws["odds"])[..., None], [np.log(7 / 4)], [[11 / 28]])
    assert np.exp(fit.stats["log_weight"]).mean() == pytest.approx(1 / 10, rel=0.03)
    assert fit.summary("chance").startswith("Laplace approximation: 4000 independent draws.")
    assert fit.posterior_predictive(seed=0)["hits"].shape == (1, 4000)


def test_the_variational_optimum_for_a_gamma():
    """For the logarithm of a Gamma(a, 1), it has variance 1 / a and mean log(a) - 1 / (2 a)."""
    model = prob.JointDistribution({"x": prob.Gamma(3.0, 1.0)})
    draws = prob.fit_variational(model, draws=4000, seed=0).draws["x"]
    assert_normal(np.log(draws)[..., None], [np.log(3) - 1 / 6], [[1 / 3]])


@prob.JointDistribution
def centred_schools():
    mu = yield prob.Normal(0.0, 5.0, name="mu")
    tau = yield prob.HalfCauchy(0.0, 5.0, name="tau")
    theta = yield prob.Normal(np.full(8, mu), tau, name="theta")
    yield prob.Normal(theta, np.array([15.0, 10, 16, 11, 9, 11, 10, 18]), name="y")


def test_a_funnel_has_a_variational_fit_and_no_mode():
    model = centred_schools.pin(y=[28.0, 8, -3, 7, -1, 1, 18, 12])
    for method in (prob.find_map, prob.fit_laplace):
        with pytest.raises(ValueError, match=r"no mode.*support of 'tau'"):
            method(model, seed=0)
    assert abs(prob.fit_variational(model, seed=0).draws["mu"].mean() - 4.4) < 0.7


@prob.JointDistribution
def flat_logistic(design):
    weights = yield prob.Flat(2, name="weights")
    yield prob.Bernoulli(logits=design @ weights, name="y")


@pytest.mark.parametrize(
    "column",
    [[-3, -2, -1, 1, 2, 3], [0, 0, 0, 0, 1, 1], [2, 2, 2, 2, 2, 2], [0, 0, 0, 0, 0, 0]],
    ids=["separated", "partly separated", "collinear", "unused"],
)
def test_an_improper_posterior(column):
    model = flat_logistic(np.stack([np.ones(6), column], axis=1)).pin(y=[0, 0, 0, 1, 1, 1])
    for method in (prob.find_map, prob.fit_laplace):
        with pytest.raises(ValueError, match=r"no single mode.*'weights'"):
            method(model, seed=0)
    with pytest.warns(prob.ConvergenceWarning, match="not converged in 'weights'"):
        fit = prob.fit_variational(model, seed=0)
    assert not fit.converged and "not converged" in fit.summary()


@slow
@pytest.mark.parametrize("spike", [prob.Gamma(0.95, 1.0), prob.Beta(0.5, 0.5)], ids=repr)
def test_a_density_without_a_bound(spike):
    with pytest.raises(ValueError, match=r"grows without bound.*'x'"):
        prob.find_map(prob.JointDistribution({"x": spike}))


@slow
def test_a_mode_at_a_kink():
    model = prob.JointDistribution(
        {"w": prob.Laplace(np.zeros(3), 1.0), "y": lambda w: prob.Normal(w, 1.0)}
    )
    found = prob.find_map(model.pin(y=[0.5, 3.0, -0.2]))["w"]
    np.testing.assert_allclose(found, [0, 2, 0], atol=1e-3)


@slow
def test_least_absolute_deviations():
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(41), rng.uniform(20, 70, (41, 2))])
    y = rng.laplace(design @ [1, 0.5, -0.2])
    model = prob.JointDistribution(
        {"w": prob.Flat(3), "y": lambda w: prob.Laplace(design @ w, 1.0)}
    )
    dual = optimize.linprog(-y, A_eq=design.T, b_eq=np.zeros(3), bounds=(-1, 1))
    found = prob.find_map(model.pin(y=y))["w"]
    assert np.abs(y - design @ found).sum() == pytest.approx(-dual.fun, abs=1e-4)


@slow
def test_a_mode_at_a_jump_is_reported():
    model = prob.JointDistribution(
        {"top": prob.Exponential(1.0), "y": lambda top: prob.Uniform(0.0, top)}
    )
    with pytest.warns(prob.ConvergenceWarning, match="not converged in 'top'"):
        assert prob.find_map(model.pin(y=[0.5, 2.0]))["top"] == pytest.approx(2)


@slow
def test_a_saddle_at_the_first_start_and_an_initial_state():
    model = prob.JointDistribution(
        {"x": prob.Normal(0.0, 9.0), "y": lambda x: prob.Normal(x**2, 1.0)}
    )
    root = np.sqrt(4 - 1 / 162)
    assert abs(prob.find_map(model.pin(y=4.0))["x"]) == pytest.approx(root)
    for sign in (-1, 1):
        found = prob.find_map(model.pin(y=4.0), initial_state={"x": sign})
        assert found["x"] == pytest.approx(sign * root)


@slow
def test_thousands_of_parameters_on_all_scales():
    scales = np.logspace(-4, 4, 3000)
    model = prob.JointDistribution({"x": prob.StudentT(30.0, 3 * scales, scales)})
    np.testing.assert_allclose(prob.find_map(model)["x"], 3 * scales, rtol=1e-5)
    draws = prob.fit_variational(model, seed=0).draws["x"]
    np.testing.assert_allclose(draws.std((0, 1)) / scales, stats.t(30).std(), rtol=0.12)


def test_bad_arguments():
    with pytest.raises(ValueError, match="family must be"):
        prob.fit_variational(tosses.pin(hits=6), family="flow")
    with pytest.raises(ValueError, match="'hits' is a discrete latent"):
        prob.find_map(tosses)
    with pytest.raises(ValueError, match="'chance' is not inside its support"):
        prob.find_map(tosses.pin(hits=6), initial_state={"chance": 2.0})


@pytest.mark.parametrize(("rows", "start"), [(60, None), (5000, None), (60, {"sigma": 10.0})])
def test_a_scale_that_strays_to_its_bound_comes_back(rows, start):
    @prob.JointDistribution
    def heights():
        mu = yield prob.Flat(name="mu")
        sigma = yield prob.Uniform(0.0, 50.0, name="sigma")
        yield prob.Normal(mu, sigma, name="y")

    y = np.random.default_rng(0).normal(155, 7, rows)
    found = prob.find_map(heights.pin(y=y), initial_state=start)
    np.testing.assert_allclose([found["mu"], found["sigma"]], [y.mean(), y.std()], rtol=1e-6)
