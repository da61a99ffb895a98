"""Each bijector against its closed form, its inverse, and the Jacobian that autodiff gives."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from support.derivatives import check_derivatives

import traceonce as to
from traceonce import prob

X = np.array([[0.0, -1.5, 0.8], [2.0, 0.3, -0.4]])
LOW = np.array([-1.0, 0.0, 2.0])
FACTOR = np.array([[2, 0, 0], [1, -1, 0], [-1, 0.5, 3]])


def ascending(x):
    return np.cumsum([x[0], *np.exp(x[1:])])


def broken_stick(x):
    shares, left = [], 1.0
    for position, odds in enumerate(x):
        shares.append(left * special.expit(odds - np.log(len(x) - position)))
        left -= shares[-1]
    return np.array([*shares, left])


def correlation_factor(x):
    rows = np.array([[1, 0, 0], [x[2], 1, 0], [x[1], x[0], 1]])
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


BIJECTORS = [
    (prob.Identity(), lambda x: x),
    (prob.Chain([]), lambda x: x),
    (prob.Exp(), np.exp),
    (prob.Chain([prob.Log(), prob.Shift(2)]), lambda x: np.log(x + 2)),
    (prob.Softplus(), lambda x: np.log1p(np.exp(x))),
    (prob.Softplus(0.5, LOW), lambda x: LOW + 0.5 * np.log1p(np.exp(2 * x))),
    (prob.Sigmoid(), special.expit),
    (prob.Sigmoid(LOW, 3.0), lambda x: LOW + (3 - LOW) * special.expit(x)),
    (prob.Tanh(), np.tanh),
    (prob.Scale(-2), lambda x: -2 * x),
    (prob.Scale(log_scale=LOW), lambda x: x * np.exp(LOW)),
    (prob.ScaleMatvecTriL(FACTOR + np.tri(3, k=-1).T), lambda x: FACTOR @ x),
    (prob.Ascending(), ascending),
    (prob.Exp()(prob.Ascending()), lambda x: np.exp(ascending(x))),
    (prob.SoftmaxCentered(), lambda x: special.softmax([*x, 0])),
    (prob.IteratedSigmoidCentered(), broken_stick),
    (prob.CorrelationCholesky(), correlation_factor),
    (
        prob.Chain([prob.CorrelationCholesky(), prob.Scale(2.0), prob.Shift(LOW)]),
        lambda x: correlation_factor(2 * (x + LOW)),
    ),
]


def free_entries(y):
    return y[np.tril_indices(3, -1)] if y.ndim == 2 else y[:3]


@pytest.mark.parametrize(("bijector", "formula"), BIJECTORS, ids=[repr(b) for b, _ in BIJECTORS])
def test_maps_and_jacobians(bijector, formula):
    @to.function(jit_compile=False)
    def measure(b, x):
        y = b.forward(x)
        jacobians = to.vmap(to.jacobian(lambda x: free_entries(b(x))))(x)
        volumes = b.forward_log_det_jacobian(x, 1), -b.inverse_log_det_jacobian(y, y.ndim - 1)
        return y, b.inverse(y), jacobians, volumes, b.forward_log_det_jacobian(x, event_ndims=2)

    y, back, jacobians, volumes, total = measure(bijector, X)
    assert_allclose(y, list(map(formula, X)), atol=1e-15)
    assert_allclose(back, X, atol=1e-12)
    expected = np.linalg.slogdet(jacobians)[1]
    assert_allclose(volumes, [expected] * 2, atol=1e-12, strict=True)
    assert_allclose(total, expected.sum(), atol=1e-12)
    assert bijector.forward_event_shape(X.shape) == y.shape
    assert bijector.inverse_event_shape(y.shape) == X.shape


def test_outside_a_function():
    chain = prob.bijectors.Chain([prob.Exp(), prob.Scale(to.Variable(2.0))])
    assert [type(each) for each in chain.bijectors] == [prob.Exp, prob.Scale]
    with to.GradientTape() as tape:
        volume = chain.forward_log_det_jacobian([1.0, 2.0], 1)
    assert tape.gradient(volume, chain.trainable_variables) == [pytest.approx(3 + 2 / 2)]
    assert chain.forward(np.float32(1)) == pytest.approx(np.exp(2))


def test_the_sigmoid_is_smooth_at_zero_and_stays_inside():
    sigmoid = prob.Sigmoid(0.1, 0.7)
    check_derivatives(lambda x: (sigmoid(x), sigmoid.forward_log_det_jacobian(x)), 0.0)
    far = np.array([-800.0, 800.0])
    y, volume = to.function(lambda x: (sigmoid(x), sigmoid.forward_log_det_jacobian(x)))(far)
    assert y.tolist() == [0.1, 0.7]
    assert_allclose(volume, np.log(0.6) - 800)


@pytest.mark.parametrize(
    ("action", "kind", "message"),
    [
        (lambda: prob.Ascending().forward(1.0), ValueError, "at least 1 ax"),
        (lambda: prob.Ascending().forward_log_det_jacobian(X, 0), ValueError, "event_ndims"),
        (lambda: prob.Exp().forward_log_det_jacobian(X, 3), ValueError, "event_ndims"),
        (lambda: prob.CorrelationCholesky().forward([1, 2]), ValueError, "and not 2"),
        (lambda: prob.CorrelationCholesky().inverse(X), ValueError, r"end in \(3, 3\)"),
        (lambda: prob.Chain([prob.Exp]), TypeError, "must be a bijector"),
        (lambda: prob.Sigmoid(low=1), ValueError, "both low and high"),
        (lambda: prob.Poisson(1).support.bijector(), ValueError, "discrete"),
    ],
)
def test_bad_input(action, kind, message):
    with pytest.raises(kind, match=message):
        action()
