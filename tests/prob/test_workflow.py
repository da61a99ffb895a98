"""Predictions, missing observations, factors and ArviZ, against closed forms."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import traceonce as to
from traceonce import prob

X = np.linspace(-1, 3, 12)
Y = 2 * X + np.sin(7 * X)
IS_MISSING = np.arange(12) % 5 == 1
MASKED = np.ma.masked_invalid(np.where(IS_MISSING, np.nan, Y))


@prob.JointDistribution
def line(x):
    slope = yield prob.Normal(0.0, 3.0, name="slope")
    fitted = yield prob.Deterministic(slope * x, name="fitted")
    yield prob.Normal(fitted, 0.7, name="y")


def slope_posterior(x, y):
    variance = 1 / (x @ x / 0.7**2 + 1 / 9)
    return variance * x @ y / 0.7**2, variance


def assert_moments(draws, mean, variance):
    standard = (draws - mean) / np.sqrt(variance)
    np.testing.assert_allclose(standard.mean((0, 1)), 0, atol=0.1)
    np.testing.assert_allclose(standard.std((0, 1)), 1, atol=0.07)


@pytest.fixture(scope="module")
def fit():
    return prob.sample_posterior(line(X).pin(y=Y), seed=0)


def test_predictions_for_new_data(fit):
    new, (mean, variance) = np.array([-4.0, 10.0]), slope_posterior(X, Y)
    found = fit.predict(line(new), seed=0)
    assert list(found) == ["fitted", "y"]
    np.testing.assert_allclose(found["fitted"], fit.draws["slope"][..., None] * new)
    assert_moments(found["y"], mean * new, variance * new**2 + 0.7**2)
    assert_moments(fit.predict(line(new), seed=0, redraw="slope")["slope"], 0, 9)
    held = fit.predict(line(new).pin(slope=1.0))
    assert list(held) == ["fitted", "y"] and np.all(held["fitted"] == new)


def test_predictions_from_a_model_that_does_not_fit(fit):
    with pytest.raises(ValueError, match=r"'slope' has another shape.*redraw=\['slope'\]"):
        fit.predict(prob.JointDistribution({"slope": prob.Normal(np.zeros(2), 1.0)}))
    with pytest.raises(ValueError, match="none of the fit's variables: slope"):
        fit.predict(prob.JointDistribution({"other": prob.Normal(0.0, 1.0)}))
    with pytest.raises(TypeError, match="needs its data"):
        fit.predict(line)


def test_missing_outcomes_are_summed_out_and_then_drawn():
    model = pickle.loads(pickle.dumps(line(X).pin(y=MASKED)))
    assert np.array_equal(model.pins["y"].mask, IS_MISSING)
    x, y = X[~IS_MISSING], Y[~IS_MISSING]
    assert model.log_prob(slope=1.0) == pytest.approx(line(x).pin(y=y).log_prob(slope=1.0))
    fit, (mean, variance) = prob.sample_posterior(model, seed=0), slope_posterior(x, y)
    assert_moments(fit.draws["slope"], mean, variance)
    gaps = X[IS_MISSING]
    assert_moments(fit.draws["y_missing"], mean * gaps, variance * gaps**2 + 0.7**2)
    pointwise = stats.norm.logpdf(y, fit.draws["slope"][..., None] * x, 0.7)
    np.testing.assert_allclose(fit.log_likelihood()["y"], pointwise)


@pytest.mark.slow
def test_missing_counts():
    model = prob.JointDistribution(
        {"rate": prob.Gamma(2.0, 1.0), "n": lambda rate: prob.Poisson(rate)}
    )
    pinned = model.pin(n=np.ma.masked_less([3, -1, 5, 4], 0))
    draws = prob.sample_posterior(pinned, seed=0).draws
    assert_moments(draws["rate"], *stats.gamma(14, scale=1 / 4).stats())
    assert_moments(draws["n_missing"], *stats.nbinom(14, 4 / 5).stats())
    assert prob.find_map(pinned) == pytest.approx({"rate": 13 / 4})


def test_a_missing_predictor_is_latent():
    @prob.JointDistribution
    def model():
        x = yield prob.LogNormal(0.0, 1.0, name="x")
        yield prob.Normal(np.log(x), 1.0, name="y")

    pinned = model.pin(x=np.ma.masked_invalid([1.0, np.nan, 2.0, np.nan]), y=[0.0, 3.0, 1.0, -1.0])
    draws = prob.sample_posterior(pinned, seed=0).draws
    assert_moments(np.log(draws["x_missing"]), [1.5, -0.5], 0.5)


@pytest.mark.slow
def test_gaps_in_vectors_are_imputed_from_the_rest():
    model = prob.JointDistribution(
        {"y": prob.MultivariateNormalTriL(np.zeros(2), [[1, 0], [0.8, 0.6]])}
    )
    fit = prob.sample_posterior(
        model.pin(y=np.ma.masked_invalid([[2, np.nan], [np.nan, -1]])), seed=0
    )
    assert_moments(fit.draws["y_missing"], [1.6, -0.8], 0.36)


def test_gaps_that_cannot_be_imputed():
    model = prob.JointDistribution({"n": prob.Poisson(1.0), "y": lambda n: prob.Normal(n, 1.0)})
    with pytest.raises(ValueError, match="'n_missing' is a discrete latent"):
        prob.sample_posterior(model.pin(n=np.ma.masked_less([3, -1], 0), y=[1.0, 2.0]))
    with pytest.raises(ValueError, match=r"'n' at \[2\] is below 0"):
        model.pin(n=np.ma.masked_equal([-9, 1, -1], -9))
    with pytest.raises(TypeError, match="yield a distribution for it and pin that"):
        line(MASKED)


@prob.JointDistribution
def lifetimes(censored, observed):
    rate = yield prob.Gamma(2.0, 1.0, name="rate")
    yield prob.Exponential(rate, name="ended")
    yield prob.Factor(-rate * censored, name="censored", observed=observed)


def test_a_factor_must_say_whether_it_is_a_likelihood():
    def fitted(observed):
        return prob.fit_laplace(lifetimes(np.array([2.0, 3.0]), observed).pin(ended=[1.0]), seed=0)

    with pytest.raises(ValueError, match=r"'censored' may be the likelihood.*or part of the prior"):
        fitted(None).log_likelihood()
    assert list(fitted(False).log_likelihood()) == ["ended"]
    fit = fitted(True)
    expected = stats.expon.logsf([2, 3], scale=1 / fit.draws["rate"][..., None])
    np.testing.assert_allclose(fit.log_likelihood()["censored"], expected)


def test_a_factor_that_reads_no_data_is_left_out_with_a_warning():
    @prob.JointDistribution
    def model():
        rate = yield prob.Flat(low=0.0, name="rate")
        yield prob.Factor(prob.Gamma(2.0, 1.0).log_prob(rate))
        yield prob.Exponential(rate, name="ended")

    with pytest.warns(UserWarning, match="counts as part of the prior"):
        assert list(prob.fit_laplace(model.pin(ended=[1.0]), seed=0).log_likelihood()) == ["ended"]


@pytest.mark.slow
def test_arviz_compares_and_plots(fit):
    arviz = pytest.importorskip("arviz")
    pytest.importorskip("matplotlib").use("agg")
    names = {"dims": {"y": "row", "fitted": ["row"]}, "coords": {"row": list("abcdefghijkl")}}
    data = fit.to_arviz(**names)
    assert data.posterior["fitted"].sel(row="b").equals(data.posterior["fitted"][..., 1])
    assert_moments(data.prior_predictive["y"].values, 0, 9 * X**2 + 0.7**2)
    mean, variance = np.transpose([slope_posterior(*np.delete([X, Y], at, 1)) for at in range(12)])
    exact = stats.norm.logpdf(Y, mean * X, np.sqrt(variance * X**2 + 0.7**2)).sum()
    assert arviz.loo(data).elpd_loo == pytest.approx(exact, abs=0.1)
    worse = prob.fit_laplace(line(X**2).pin(y=Y), seed=0).to_arviz()
    assert list(arviz.compare({"worse": worse, "line": data}).index) == ["line", "worse"]
    gappy = prob.sample_posterior(line(X).pin(y=MASKED), seed=0).to_arviz(**names)
    assert "".join(gappy.log_likelihood["y_observed"].values) == "acdefhijk"
    for each in (data, gappy):
        arviz.plot_ppc(each, num_pp_samples=5)
    with pytest.raises(ValueError, match="2 labels for 'row', and 'y' has 12"):
        fit.to_arviz(dims={"y": ["row"]}, coords={"row": [1, 2]})
    censored = lifetimes(np.array([2.0, 3.0]), True).pin(ended=[1.0])
    joined = prob.fit_laplace(censored, seed=0).to_arviz(log_likelihood="joined")
    assert arviz.loo(joined).n_data_points == 3


def test_a_frame_in_a_model():
    frame = pd.DataFrame({"x": X, "y": Y, "place": list("abcdefghijkl")})
    frame["day"], frame["kind"] = pd.date_range("2020", periods=12), pd.Categorical(["a", None] * 6)
    with pytest.raises(TypeError, match="the column 'day' holds dates"):
        prob.JointDistribution(lambda data: [prob.Normal(data.day, 1.0)])(frame).sample()

    def steps(data):
        slope = yield prob.Normal(0.0, 3.0, name="slope")
        yield prob.Normal(data.x * slope + np.zeros(len(data.x)), 0.7, name="y")

    def captures():
        yield from steps(frame)

    for model in (prob.JointDistribution(steps)(frame), prob.JointDistribution(captures)):
        assert prob.find_map(model.pin(y=frame.y))["slope"] == pytest.approx(
            slope_posterior(X, Y)[0]
        )


def test_pinned_draws_are_not_paired_with_rows():
    slopes = np.arange(12.0)
    with pytest.raises(ValueError, match=r"If they count draws.*If they count observations"):
        line(X).pin(slope=slopes).sample()
    with pytest.raises(ValueError, match=r"sample\(value=draws\)"):
        line(X).pin(slope=slopes[:5]).sample()
    found = line(X).sample(value={"slope": slopes}, seed=0)
    np.testing.assert_allclose(found["fitted"], np.outer(slopes, X))
    chain = prob.JointDistribution({"x": prob.Normal(0, 1), "y": lambda x: prob.Normal(x, 1e-9)})
    np.testing.assert_allclose(chain.pin(x=slopes).sample()["y"], slopes, atol=1e-7)


def test_one_seed_for_all_elements_of_a_map():
    zeros, normal = np.zeros(4), prob.Normal(0.0, 1.0)
    for draw in (lambda m: prob.Normal(m, 1.0).sample(seed=0), lambda m: line(m).sample(seed=0)):
        with pytest.raises(ValueError, match=r"For independent draws.*For the same noise"):
            to.vectorized_map(draw, zeros)
    with pytest.raises(ValueError, match="For independent draws"):
        to.scan(lambda total, _: (total + normal.sample(seed=0), total), 0.0, zeros)
    rng = to.random.Generator(0)
    assert len(set(to.vectorized_map(lambda m: normal.sample(seed=rng), zeros))) == 4
    assert len(set(to.vectorized_map(lambda at: normal.sample(seed=(0, at)), np.arange(4)))) == 4
    same = to.vectorized_map(lambda m: normal.sample(seed=to.random.Generator(0)), zeros)
    assert len(set(same)) == 1


def test_a_frame_in_a_model_is_a_nest_and_a_dict():
    def fitted(form):
        @prob.JointDistribution
        def model(data):
            slope = yield prob.Normal(0.0, 1.0, name="slope")
            data["x"] = 2 * data["x"]
            yield prob.Normal(slope * form(data), 1.0, name="y")

        return model(pd.DataFrame({"x": X, "z": Y})).log_prob_parts(slope=1.0, y=Y)["y"]

    expected = pytest.approx(stats.norm.logpdf(2 * X).sum())
    assert fitted(lambda d: to.vectorized_map(lambda row: row["x"] + row.z, d)) == expected
    assert fitted(lambda d: d @ np.ones(2)) == expected
    with pytest.warns(UserWarning, match="its length counts columns"):
        assert fitted(lambda d: sum({**d}.values()) * len(d) / 2) == expected
    with pytest.raises(AttributeError, match="is a NumPy array already"):
        fitted(lambda d: d.x.values)


def test_a_nan_among_the_data_is_named():
    with pytest.raises(ValueError, match="There is a NaN in x"):
        prob.find_map(line(np.where(IS_MISSING, np.nan, X)).pin(y=Y))


def test_data_that_changes_after_a_fit():
    x = X.copy()
    fit = prob.fit_laplace(line(x).pin(y=Y), seed=0)
    x *= 2
    with pytest.warns(UserWarning, match="has changed since the fit"):
        fit.log_likelihood()


@pytest.mark.slow
def test_fits_with_other_sizes_and_numbers_of_gaps():
    @prob.JointDistribution
    def model(rows):
        slope = yield prob.Flat(name="slope")
        x = yield prob.Normal(np.zeros(rows), 1.0, name="x")
        yield prob.Normal(slope * x, 1.0, name="y")

    for rows, in_x, in_y in [(30, 4, 5), (30, 0, 3), (7, 0, 2), (8, 2, 2), (9, 1, 3)]:
        x = np.arange(float(rows))
        pins = {"x": np.ma.masked_less(x, in_x), "y": 2 * np.ma.masked_less(x, in_y)}
        assert prob.find_map(model(rows).pin(pins))["slope"] == pytest.approx(2)


@pytest.mark.slow
def test_arviz_does_without_a_prior_that_the_model_cannot_run():
    pytest.importorskip("arviz")

    @prob.JointDistribution
    def model():
        place = yield prob.Normal(0.0, 50.0, name="place")
        yield prob.Normal(place + X[np.int64(place)], 0.1, name="y")

    fit = prob.fit_laplace(model.pin(y=-0.5), seed=0)
    with pytest.warns(UserWarning, match="prior's draws are left out: index"):
        assert {"prior", "posterior_predictive"} & {*fit.to_arviz().groups()} == {
            "posterior_predictive"
        }
