"""Subclasses of `Distribution` and `Bijector` that define the public methods."""

import dataclasses
import pickle
from typing import ClassVar

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import traceonce as to
from traceonce import prob

SCALES, X = np.array([0.5, 2.0, 3.0]), np.array([0.3, 1.0, 4.0])


def on_numpy(body, *args):
    return to.function(body, jit_compile=False)(*args)


class Rayleigh(prob.Distribution):
    support = prob.Interval(low=0.0)

    def __init__(self, scale, name=None):
        super().__init__(scale=scale, name=name)

    def log_prob(self, value):
        return np.log(value / self.scale**2) + self.log_survival_function(value)

    def log_survival_function(self, value):
        return -0.5 * (value / self.scale) ** 2

    def sample(self, sample_shape=(), seed=None):
        return to.random.Generator(seed).rayleigh(self.scale, (*sample_shape, *self.batch_shape))

    def mean(self):
        return self.scale * np.sqrt(np.pi / 2)


class Bare(prob.Distribution):
    """It calls no constructor, branches in Python, and keeps an array of indices."""

    def __init__(self, loc):
        self.loc, self.order = loc, np.array([1, 0])

    event_shape = (2,)

    def log_prob(self, value):
        gap = value[..., self.order] - self.loc
        return -(gap**2).sum(-1) if gap.sum() > 0 else -abs(gap).sum(-1)


class Tempered(prob.Gamma):
    def log_prob(self, value):
        return super().log_prob(value) / 2


class Cube(prob.Bijector):
    def forward(self, x):
        return x**3

    def inverse(self, y):
        return np.cbrt(y)

    def forward_log_det_jacobian(self, x, event_ndims=0):
        return np.log(3 * x**2)


class Above(prob.Bijector):
    """With the private names of TensorFlow Probability, and the inverse's Jacobian alone."""

    def __init__(self, low):
        super().__init__(forward_min_event_ndims=0)
        self.low = low

    def _forward(self, x):
        return self.low + np.exp(x)

    def _inverse(self, y):
        return np.log(y - self.low)

    def _inverse_log_det_jacobian(self, y):
        return -np.log(y - self.low)


def test_the_other_methods_and_compounds_follow():
    d, law = Rayleigh(SCALES), stats.rayleigh(0, SCALES)
    mixture = prob.MixtureSameFamily(prob.Categorical([0, 0, 0]), d)
    rows = [
        (lambda: d.cdf(X), law.cdf(X)),
        (lambda: d.quantile(0.3), law.ppf(0.3)),
        (lambda: prob.Independent(d, 1).log_prob([X, -X]), [law.logpdf(X).sum(), -np.inf]),
        (lambda: prob.Sample(d, 3).log_prob(X), law.logpdf(X[:, None]).sum(0)),
        (lambda: prob.Truncated(d, 0.2).log_prob(X), law.logpdf(X) - law.logsf(0.2)),
        (lambda: mixture.log_prob(1.0), special.logsumexp(law.logpdf(1), b=1 / 3)),
        (mixture.mean, law.mean().mean()),
    ]
    results = on_numpy(lambda: [row[0]() for row in rows])
    for found, (_, expected) in zip(results, rows, strict=True):
        assert_allclose(found, expected)
    assert repr(pickle.loads(pickle.dumps(d))) == "Rayleigh(scale=float64[3])"


def test_draws_in_a_compound():
    draws = on_numpy(lambda d: prob.Sample(d, 2).sample(2000, seed=0), Rayleigh(SCALES))
    assert draws.shape == (2000, 3, 2)
    assert len(np.unique(draws)) == draws.size
    assert stats.kstest(draws / SCALES[:, None], "rayleigh", axis=0).pvalue.min() > 1e-3


def test_draws_from_numpys_generator():
    class Plain(Rayleigh):
        def sample(self, sample_shape=(), seed=None):
            return self.scale * np.sqrt(
                2 * np.random.default_rng(seed).exponential(size=sample_shape)
            )

    draws = on_numpy(lambda: prob.JointDistribution({"x": Plain(2.0)}).sample(200, seed=0))
    assert stats.kstest(draws["x"], stats.rayleigh(0, 2).cdf).pvalue > 1e-3


def test_in_a_model():
    @prob.JointDistribution
    def model():
        scale = yield Tempered(2.0, 1.0, name="scale")
        yield Rayleigh(scale, name="y")
        yield Bare(scale * X[:2])

    found = model.pin(y=X, var2=[1.0, 3.0]).log_prob(scale=2.0)
    prior = stats.gamma(2).logpdf(2) / 2
    assert found == pytest.approx(prior + stats.rayleigh(0, 2).logpdf(X).sum() - 2.4**2 - 1)
    assert Tempered(2.0, 1.0).log_prob(2.0) == pytest.approx(prior)


def test_shapes_and_a_support_that_are_stated():
    class Steps(prob.Distribution):
        def __init__(self, heights):
            super().__init__(heights=heights)

        batch_shape = ()

        def experimental_default_event_space_bijector(self):
            return prob.Sigmoid(0.0, 3.0)

        def log_prob(self, value):
            return np.log(self.heights[np.clip(value, 0, 2).astype(int)])

    class Table(Steps):
        parameter_ndims: ClassVar = {"heights": 1}

        @property
        def batch_shape(self):
            return super(Steps, self).batch_shape

    for d in (Steps([0.2, 0.3, 0.5]), Table([0.2, 0.3, 0.5])):
        found = on_numpy(lambda d: prob.Sample(d, 2).log_prob([[0.5, 2.5], [0.5, 4]]), d)
        assert_allclose(found, [np.log(0.1), -np.inf])


def test_bijectors():
    def measure():
        shifted = prob.Chain([Above(SCALES), prob.Shift(1.0)])(prob.Normal(0.0, 1.0))
        return Cube()(prob.Normal(0.0, 1.0)).log_prob(X), shifted.log_prob(5.0), shifted.cdf(5.0)

    cubed, shifted, cdf = on_numpy(measure)
    assert_allclose(cubed, stats.norm.logpdf(np.cbrt(X)) - np.log(3 * X ** (2 / 3)))
    law = stats.lognorm(1, SCALES, np.e)
    assert_allclose([shifted, cdf], [law.logpdf(5), law.cdf(5)])


@pytest.mark.slow
def test_in_the_sampler():
    model = prob.JointDistribution(
        {"r": Rayleigh(SCALES), "t": Tempered(5.0, 2.0), "a": Above(1.0)(prob.Normal(0.0, 0.5))}
    )
    draws = prob.sample_posterior(model, seed=0).draws
    assert_allclose(draws["r"].mean((0, 1)), stats.rayleigh(0, SCALES).mean(), rtol=0.05)
    assert draws["t"].mean() == pytest.approx(3, rel=0.05)
    assert draws["a"].mean() == pytest.approx(1 + np.exp(0.125), rel=0.05)
    fit = prob.sample_chain(lambda x: -x, 2.0, bijectors=Above(1.0), seed=0)
    assert fit.draws.mean() == pytest.approx(2, rel=0.05)


@dataclasses.dataclass
class Skewed(prob.Distribution):
    skew: float
    loc: float = 0.0
    name: str | None = None

    def log_prob(self, value):
        z = value - self.loc
        return np.log(2) + stats.norm.logpdf(z) + stats.norm.logcdf(self.skew * z)

    def sample(self, sample_shape=(), seed=None):
        size = (*sample_shape, *self.batch_shape)
        return stats.skewnorm.rvs(self.skew, self.loc, size=size, random_state=seed)


def test_a_dataclass_with_a_list_and_scipy_inside():
    pairs = prob.Sample(Skewed(3.0, [0.0, 1.0], "y"), 2)
    law = stats.skewnorm(3, [[0.0], [1.0]])
    assert pairs.name == "y"
    assert_allclose(on_numpy(pairs.log_prob, X[:2]), law.logpdf(X[:2]).sum(1))
    draws, again = on_numpy(lambda: [pairs.sample(500, seed=0) for _ in range(2)])
    assert (draws == again).all()
    assert stats.kstest(law.cdf(draws).ravel(), "uniform").pvalue > 1e-3


def test_a_table_of_counts_and_a_support_for_entries():
    class Die(prob.Distribution):
        support, event_shape = prob.Integers(0, 2), (2,)

        def log_prob(self, value):
            return np.log(X[value] / 2).sum(-1)

    found = on_numpy(prob.Sample(Die()).log_prob, np.array([[0, 2], [1, 7], [np.nan, 1]]))
    assert_allclose(found, [np.log(0.3), -np.inf, np.nan])
    assert_allclose(on_numpy(Rayleigh(1.0).prob, np.array([1.0, -1.0])), [np.exp(-0.5), 0])


def test_a_support_and_a_shape_that_the_constructor_assigns():
    class Delays(prob.Distribution):
        def __init__(self, starts):
            self.starts, self.support, self.event_shape = (
                starts,
                prob.Interval(starts),
                starts.shape,
            )

        def log_prob(self, value):
            return (self.starts - value).sum(-1)

    assert Delays(X).batch_shape == ()
    found = on_numpy(prob.Sample(Delays(X), 1).log_prob, np.array([[X + 1], [SCALES]]))
    assert_allclose(found, [-3, -np.inf])


def test_the_private_names_of_tensorflow_probability():
    """Without a `__name__`, as here, a class claims to be built in."""
    source = """
class Waiting(prob.Normal):
    support = prob.Interval(0.0)
    def _log_prob(self, x): return -x
    def _cdf(self, x): return -np.expm1(-x)
    def _sample_n(self, n, seed=None): return prob.Exponential(1.0).sample(n, seed)
"""
    exec(source, scope := {"prob": prob, "np": np})
    d = scope["Waiting"](0.0, 1.0)
    density, draws = on_numpy(lambda: (prob.Truncated(d, 0.2).log_prob(X), d.sample(200, seed=0)))
    assert_allclose(density, 0.2 - X)
    assert stats.kstest(draws, "expon").pvalue > 1e-3


@pytest.mark.parametrize("sign", [1.0, -1.0])
def test_a_bijector_that_is_nan_at_infinity(sign):
    class Squash(prob.Bijector):
        def forward(self, x):
            return sign * np.exp(x) / (1 + np.exp(x))

        def inverse(self, y):
            return special.logit(sign * y)

    found = on_numpy(Squash()(prob.Normal(0.0, 1.0)).cdf, np.array([-2, sign * 0.3, 2]))
    assert_allclose(found, [0, stats.norm.cdf(sign * special.logit(0.3)), 1])


class Empty(prob.Distribution):
    pass


class Summed(prob.Distribution):
    def log_prob(self, value):
        return -(value**2).sum()


class OneWay(prob.Bijector):
    def forward(self, x):
        return 2 * x


@pytest.mark.parametrize(
    ("action", "kind", "message"),
    [
        (lambda: Empty().log_prob(0.0), NotImplementedError, r"Empty.*Define the method log_prob"),
        (lambda: Summed().sample(), NotImplementedError, "Define the method sample"),
        (lambda: prob.Censored(Summed(), 0).log_prob(1), NotImplementedError, "the method cdf"),
        (lambda: OneWay().inverse(1.0), NotImplementedError, "Define the method inverse"),
        (
            lambda: OneWay().forward_log_det_jacobian(1.0),
            NotImplementedError,
            "Define the method forward_log_det_jacobian",
        ),
        (lambda: prob.Sample(Summed(), 3).log_prob(X), ValueError, "a number for each event"),
        (lambda: Bare(np.eye(2)).batch_shape, ValueError, "one parameter or a batch"),
        (lambda: Tempered(1, 1).kl_divergence(prob.Gamma(1, 1)), NotImplementedError, "Tempered"),
    ],
)
def test_what_is_missing_is_named(action, kind, message):
    with pytest.raises(kind, match=message):
        action()
