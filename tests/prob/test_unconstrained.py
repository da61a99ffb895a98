"""The sampler's view of a model is its joint density times the Jacobian that autodiff gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import traceonce as to
from traceonce import prob
from traceonce.prob._models import unconstrained as view

A = np.array([0.6, 2.5])
FACTOR = np.array([[2.0, 0.0], [1.0, 0.5]])


def on_numpy(body, *args):
    return to.function(body, jit_compile=False)(*args)


def all_of(x):
    return x.ravel()


LATENTS = [
    (lambda a: prob.StudentT(3, a, A), all_of),
    (lambda a: prob.HalfNormal(a * A), all_of),
    (lambda a: prob.HalfCauchy(a, A), all_of),
    (lambda a: prob.LogNormal(a, A), all_of),
    (lambda a: prob.Gamma(A, a), all_of),
    (lambda a: prob.InverseGamma(A, a), all_of),
    (lambda a: prob.Beta(A, a), all_of),
    (lambda a: prob.Uniform(a, 2 * a + A), all_of),
    (lambda a: prob.Flat(2, high=a), all_of),
    (lambda a: prob.Flat((2, 3), bijector=prob.Chain([prob.Exp(), prob.Ascending()])), all_of),
    (lambda a: prob.Flat(3, bijector=prob.SoftmaxCentered()), lambda x: x[:-1]),
    (lambda a: prob.Sample(prob.Uniform(-A, a), 3), all_of),
    (lambda a: prob.Independent(prob.Gamma(a, A), 1), all_of),
    (lambda a: prob.Sample(prob.Dirichlet([a, 1, 2]), 2), lambda x: x[:, :-1].ravel()),
    (lambda a: prob.CholeskyLKJ(4, a), lambda x: x[np.tril_indices(4, -1)]),
    (lambda a: prob.MultivariateNormalTriL(A, a * FACTOR), all_of),
    (lambda a: prob.Ascending()(prob.Gamma(A, a)), all_of),
    (lambda a: prob.Scale(A)(prob.Exponential(a)), all_of),
    (lambda a: prob.MixtureSameFamily(prob.Categorical(A), prob.HalfCauchy(-A, a)), all_of),
]


@pytest.mark.parametrize(("make", "free_entries"), LATENTS, ids=[repr(m(1.0)) for m, _ in LATENTS])
def test_density_with_jacobian(make, free_entries):
    model = prob.JointDistribution({"a": prob.Exponential(1.0), "x": lambda a: make(a)})
    position = np.random.default_rng(0).normal(size=view.describe(model).size)

    def flat(position):
        a, x = view.constrain(model, position).values()
        return np.append(a, free_entries(x))

    def measure(position):
        values = view.constrain(model, position)
        back = view.unconstrain(model, values, np.zeros_like(position))
        density = view.log_density(model, position)
        return density, model.log_prob(values), to.jacobian(flat)(position), back

    density, joint, jacobian, back = on_numpy(measure, position)
    assert density == pytest.approx(joint + np.linalg.slogdet(jacobian)[1], rel=1e-11)
    assert_allclose(back, position)


@prob.JointDistribution
def tanks():
    top = yield prob.Exponential(0.1, name="top")
    yield prob.Deterministic(top / 2, name="half")
    yield prob.Uniform(0.0, top, name="serial")
    yield prob.Poisson(top * A, name="seen")


def test_observations():
    model = tanks.pin(serial=[1, 4, 2], seen=[3, 9])

    def measure(position):
        predicted = view.predict(model, position, to.random.Generator(0))
        return (
            view.log_density_parts(model, position),
            view.log_likelihood(model, position),
            predicted,
        )

    parts, pointwise, predicted = on_numpy(measure, np.log([5.0]))
    assert_allclose(pointwise["serial"], [-np.log(5)] * 3, strict=True)
    assert_allclose(pointwise["seen"], stats.poisson(5 * A).logpmf([3, 9]))
    assert_allclose([parts["serial"], parts["seen"]], [x.sum() for x in pointwise.values()])
    assert len(set(predicted["serial"])) == 3
    assert predicted["seen"].shape == (2,)
    assert on_numpy(view.log_density, model, np.log([3.0])) == -np.inf
    assert np.isnan(on_numpy(view.unconstrain, model, {"top": -1.0}, np.zeros(1)))


def test_the_density_is_finite_where_the_value_underflows():
    model = prob.JointDistribution([prob.Gamma(1e-3, 1), prob.Beta(0.5, 0.5), prob.Dirichlet(A)])
    density = to.value_and_grad(lambda position: view.log_density(model, position))
    value, gradient = on_numpy(density, np.array([-900.0, 900.0, -900.0]))
    assert np.isfinite(value)
    assert_allclose(gradient, [1e-3, -0.5, 0.6])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (tanks, "'seen' is a discrete latent variable"),
        (prob.JointDistribution({"w": prob.Normal(0, [1, -1])}), r"'w'.*scale"),
        (prob.JointDistribution([]), "no latent variable"),
    ],
)
def test_what_cannot_be_sampled(model, message):
    with pytest.raises(ValueError, match=message):
        view.describe(model)
