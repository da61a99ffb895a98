"""Models: batching, the three ways to write one, data, pins, and what each call costs."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import traceonce as to
from traceonce import prob

X = np.array([0.5, -1.0, 2.0, 1.5])
Y = np.array([1.0, -2.5, 4.0, 2.0])


@prob.JointDistribution
def spread():
    m = yield prob.Normal(0.0, 1.0, name="m")
    s = yield prob.HalfCauchy(np.zeros(3), 2.0, name="s")
    yield prob.Normal(m, s, name="z")


def spread_density(m, s, z):
    each = stats.halfcauchy(0, 2).logpdf(s) + stats.norm(np.expand_dims(m, -1), s).logpdf(z)
    return stats.norm.logpdf(m) + each.sum(-1)


@prob.JointDistribution
def line(x):
    slope = yield prob.Normal(0.0, 2.0, name="slope")
    fitted = yield prob.Deterministic(slope * x, name="fitted")
    yield prob.Factor(-abs(slope), name="penalty")
    yield prob.Normal(fitted, 0.5, name="y")


def line_density(slope, x, y):
    return stats.norm(0, 2).logpdf(slope) - abs(slope) + stats.norm(slope * x, 0.5).logpdf(y).sum()


def on_numpy(body, *args):
    return to.function(body, jit_compile=False)(*args)


def test_a_batch_as_long_as_a_variable_is_scored_draw_by_draw():
    for count in (3, 4):
        draws = spread.sample(count, seed=count)
        assert_allclose(spread.log_prob(draws), spread_density(**draws), strict=True)
    assert spread.log_prob(m=0.0, s=np.ones(3), z=np.zeros(3)) == pytest.approx(-7.7793744443)
    assert on_numpy(lambda: spread.log_prob(m=0, s=1, z=0)) == pytest.approx(-7.7793744443)


@pytest.mark.parametrize("shape", [(), (0,), (1,), (3, 3), (2, 0, 3)])
def test_sample_shapes(shape):
    draws = on_numpy(lambda: spread.sample(shape, seed=0))
    assert {k: x.shape for k, x in draws.items()} == {
        "m": shape,
        "s": (*shape, 3),
        "z": (*shape, 3),
    }
    assert_allclose(on_numpy(spread.log_prob, draws), spread_density(**draws), strict=True)


def test_sample_shapes_broadcast():
    m, s, z = np.array([[0.0], [1.0]]), np.array([1.0, 2.0, 3.0]), np.arange(12.0).reshape(4, 3)
    assert_allclose(on_numpy(spread.log_prob, m, s, z), spread_density(m, s, z), strict=True)


def test_each_draw_follows_its_own_parents():
    draws = spread.sample(4000, seed=0)
    residuals = (draws["z"] - draws["m"][:, None]) / draws["s"]
    assert stats.kstest(residuals.ravel(), "norm").pvalue > 1e-3
    assert stats.kstest(draws["s"].ravel(), stats.halfcauchy(0, 2).cdf).pvalue > 1e-3
    assert_array_equal(draws["z"], spread.sample(4000, seed=0)["z"])


def parts(**names):
    return [
        prob.Normal(0, 1, name=names.get("m")),
        prob.HalfCauchy([0] * 3, 2, name=names.get("s")),
    ]


def nested():
    def priors():
        m = yield prob.Normal(0, 1, name="m")
        return m, (yield prob.Sample(prob.HalfCauchy(0, 2), 3, name="s"))

    m, s = yield from priors()
    yield prob.Normal(m, s, name="z")


@pytest.mark.parametrize(
    "model",
    [
        [*parts(m="m", s="s"), lambda s, m: prob.Normal(m, s, name="z")],
        [*parts(m="m", s="s"), lambda m, s: prob.Normal(m, s, name="z")],
        [*parts(m="m", s="s"), lambda *latest: prob.Normal(latest[1], latest[0], name="z")],
        {"z": lambda m, s, k=1: prob.Normal(m, k * s), **dict(zip("ms", parts(), strict=True))},
        nested,
    ],
)
def test_ways_to_write_a_model(model):
    def measure(joint):
        draws = joint.sample(3, seed=0)
        return draws, joint.log_prob(draws)

    draws, density = on_numpy(measure, prob.JointDistribution(model))
    assert list(draws) == ["m", "s", "z"]
    assert_allclose(density, spread_density(**draws))


def test_a_list_without_names_gives_a_list():
    joint = prob.JointDistribution([*parts(), lambda s, m: prob.Normal(m, s)])
    draws = on_numpy(lambda: joint.sample(3, seed=0))
    assert_allclose(on_numpy(joint.log_prob, draws), spread_density(*draws))


def test_a_discrete_variable_indexes_and_branches():
    @prob.JointDistribution
    def model():
        k = yield prob.Categorical(probs=[0.25, 0.75], name="k")
        scale = 1.0 if k == 0 else 3.0
        yield prob.Normal(X[k], scale, name="x")

    draws = on_numpy(lambda: model.sample(6, seed=0))
    k, x = draws.values()
    expected = np.log(0.25 + k / 2) + stats.norm(X[k], 1 + 2 * k).logpdf(x)
    assert_allclose(on_numpy(model.log_prob, draws), expected)


def test_data_pins_factors_and_derived_values():
    pinned = line(X).pin(y=Y)
    draws = on_numpy(lambda: pinned.sample(2, seed=0))
    assert list(draws) == ["slope", "fitted"]
    assert_allclose(draws["fitted"], draws["slope"][:, None] * X)
    assert_allclose(
        on_numpy(pinned.log_prob, draws), [line_density(b, X, Y) for b in draws["slope"]]
    )
    terms = on_numpy(line.pin({"y": Y})(x=X).log_prob_parts, 1.5)
    assert list(terms) == ["slope", "penalty", "y"]
    assert sum(terms.values()) == pytest.approx(line_density(1.5, X, Y))


def test_new_data_and_pandas_columns_reuse_the_code():
    line(X).pin(y=Y).log_prob(slope=1.0)
    before = to.stats()
    frame = pd.DataFrame({"x": 2 * X, "y": pd.array(Y + 1, dtype="Float64")}, index=[7, 5, 3, 1])
    found = line(frame["x"]).pin(frame[["y"]]).log_prob(slope=0.3)
    assert found == pytest.approx(line_density(0.3, 2 * X, Y + 1))
    assert to.stats() == before


def test_open_sizes():
    @to.function(input_signature=[to.TensorSpec((None,), float)] * 3, jit_compile=False)
    def score(slopes, x, y):
        return line(x).pin(y=y).log_prob(slope=slopes)

    for n in (4, 1, 0):
        assert_allclose(score(X[n:], X[:n], Y[:n]), [line_density(b, X[:n], Y[:n]) for b in X[n:]])
    with pytest.raises(ValueError, match=r"'y' has shape \(3,\), which does not end in \(4,\)"):
        score(X, X, Y[:3])
    with pytest.raises(ValueError, match=r"'y' at \[1\] is NaN"):
        score(X, X[:2], [0, np.nan])


def test_a_pin_may_hold_many_observations():
    model = prob.JointDistribution({"m": prob.Normal(0, 1), "y": lambda m: prob.Normal(m, 1)})
    expected = stats.norm.logpdf(X) + stats.norm(X[:, None]).logpdf(Y).sum(1)
    assert_allclose(on_numpy(model.pin(y=Y).log_prob, X), expected)


def test_an_impossible_value_outweighs_the_nan_that_it_causes():
    assert spread.log_prob(m=0.0, s=-np.ones(3), z=np.zeros(3)) == -np.inf


def test_a_thousand_calls_cause_one_trace():
    @prob.JointDistribution
    def model():
        yield prob.Normal(X, 1.0, name="x")

    before = to.stats().traces
    for step in range(1000):
        found = model.log_prob(x=np.full((2, 4), step / 1000))
    assert to.stats().traces == before + 1
    assert_allclose(found, stats.norm(X).logpdf(0.999).sum())


def test_an_eager_loop_fits_variables():
    class Model(to.Module):
        def __init__(self):
            self.loc = to.Variable(0.0)

        @prob.JointDistribution
        def joint(self):
            yield prob.Normal(self.loc, 1.0, name="y")

    model, traces = Model(), []
    pinned = model.joint.pin(y=Y)
    for _ in range(30):
        with to.GradientTape() as tape:
            density = pinned.log_prob()
        model.loc.assign_add(0.2 * tape.gradient(density, model.loc))
        traces.append(to.stats().traces)
    assert model.loc.numpy() == pytest.approx(Y.mean())
    assert traces[-1] == traces[0]


def test_gradients_by_values_and_data():
    def density(slope, x):
        return line(x).pin(y=Y).log_prob(slope=slope)

    by_slope, by_x = to.grad(density, argnums=(0, 1))(1.5, X)
    assert by_slope == pytest.approx(-1.5 / 4 - 1 + 4 * (Y - 1.5 * X) @ X)
    assert_allclose(by_x, 4 * 1.5 * (Y - 1.5 * X))


def test_what_a_model_captures_is_followed():
    settings = {"loc": 0.0}
    model = prob.JointDistribution([lambda: prob.Normal(settings["loc"], 1.0)])
    outer = to.function(lambda: model.log_prob(0.0), jit_compile=False)
    for settings["loc"] in (0.0, 1.0, 2.0):
        assert model.log_prob(0.0) == outer() == pytest.approx(stats.norm.logpdf(settings["loc"]))


def test_effects_happen_once_and_only_on_real_values(capsys):
    @prob.JointDistribution
    def model():
        x = yield prob.Exponential(1.0, name="x")
        to.check(x > 0, "x is positive")
        to.print(x)
        x += 1
        yield prob.Normal(x, 1.0, name="y")

    found = on_numpy(model.pin(y=3.0).log_prob, 2.0)
    assert found == pytest.approx(-2 + stats.norm.logpdf(0))
    assert capsys.readouterr().out == "2.0\n"


def test_pickling():
    copy = pickle.loads(pickle.dumps(line(X).pin(y=Y)))
    assert on_numpy(copy.log_prob, 0.5) == pytest.approx(line_density(0.5, X, Y))


def single(distribution):
    return prob.JointDistribution({"k": distribution})


def twice():
    yield prob.Normal(0, 1, name="a")
    yield prob.Normal(0, 1, name="a")


def bounded():
    top = yield prob.Exponential(1.0, name="top")
    yield prob.Uniform(0.0, top, name="k")


@pytest.mark.parametrize(
    ("action", "kind", "message"),
    [
        (lambda: line(X).pin(y=[0, 1, np.nan, 2]), ValueError, r"'y' at \[2\] is NaN"),
        (lambda: line.pin(y=[0, np.inf, 1, 2])(X), ValueError, r"'y' at \[1\] is infinite"),
        (lambda: line(X).pin(y=pd.array([1, None, 2, 3])), ValueError, "'y'"),
        (lambda: line(X).pin(y=Y[:, None]), ValueError, r"'y' has shape \(4, 1\)"),
        (lambda: line(X).pin(y=list("abcd")), TypeError, "'y' must be real numbers"),
        (
            lambda: line(X).pin(why=Y),
            ValueError,
            "unknown variable 'why' in pin. It takes slope, y",
        ),
        (lambda: line(X).pin(fitted=Y), ValueError, "'fitted' is a Deterministic"),
        (lambda: line(X).pin(Y), TypeError, "by name"),
        (lambda: spread.pin(s=[1, 1, -1]), ValueError, r"'s' at \[2\] is below.*support"),
        (
            lambda: single(prob.Poisson(1)).pin(k=[[1, 2.5]]),
            ValueError,
            r"'k' at \[0, 1\] is not a wh",
        ),
        (lambda: single(prob.Dirichlet([1, 1])).pin(k=[0.5, 0.6]), ValueError, "'k' does not sum"),
        (
            lambda: prob.JointDistribution(bounded).pin(k=[9, -1]),
            ValueError,
            r"'k' at \[1\] is below",
        ),
        (lambda: prob.JointDistribution(twice).sample(), ValueError, "duplicate.*'a'"),
        (lambda: line.sample(), TypeError, "needs its data.*'x'"),
        (lambda: line(X, X), TypeError, "too many"),
        (lambda: spread.log_prob(m=0.0), ValueError, "needs a value for 's', 'z'"),
        (lambda: spread.log_prob(0, 1, 0, q=1), ValueError, "unknown variable 'q'"),
        (lambda: spread.log_prob(0, 1, 0, m=1), ValueError, "two values for 'm'"),
        (lambda: spread.log_prob(0, 1, 0, 0), ValueError, "got 4 values"),
        (lambda: spread.log_prob(0, 1, X), ValueError, r"'z' has shape \(4,\)"),
        (lambda: spread.log_prob(X, 1, np.eye(3)), ValueError, r"sample shapes: m \(4,\)"),
        (lambda: line(X).pin(y=Y).log_prob(slope=0, y=Y), ValueError, "'y' is pinned"),
        (lambda: single(prob.Flat()).sample(), ValueError, "'k' is improper"),
        (lambda: single(lambda k: prob.Normal(k, 1)).sample(), ValueError, "depend on each other"),
        (lambda: single(lambda j: prob.Normal(j, 1)).sample(), ValueError, "'k' takes 'j'"),
        (lambda: single(lambda: 3).sample(), TypeError, "distributions and factors"),
        (lambda: prob.JointDistribution(lambda: None).sample(), TypeError, "must yield"),
        (lambda: prob.JointDistribution(twice()), TypeError, "takes a generator function"),
    ],
)
def test_bad_input(action, kind, message):
    with pytest.raises(kind, match=message):
        action()
