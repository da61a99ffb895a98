"""Slopes far out, where a function has levelled off, and at the kinks that a square removes."""

import numpy as np
import pytest
from scipy.special import expit
from support.derivatives import assert_close, check_derivatives

import traceonce as to

FAR = np.array([-1500.0, -710.0, -300.0, -25.0, 0.0, 0.5, 25.0, 300.0, 710.0])
BELL = expit(FAR) * expit(-FAR)
SLOPES = {
    "tanh": (lambda x: np.tanh(x / 2), 2 * BELL),
    "logistic": (lambda x: 1 / (1 + np.exp(-x)), BELL),
    "power": (lambda x: (1 + np.exp(-x)) ** -1, BELL),
    "scaled": (lambda x: 3 / (3 + 3 * np.exp(x)), -BELL),
    "swish": (lambda x: x / (1 + np.exp(-x)), expit(FAR) + FAR * BELL),
    "sech": (lambda x: 0.5 / (1 + np.cosh(x)), -BELL * np.tanh(FAR / 2)),
    "soliton": (lambda x: 0.25 / np.cosh(x / 2) ** 2, -BELL * np.tanh(FAR / 2)),
    "a constant base": (lambda x: 1 / (1 + np.e**-x), BELL),
}


@pytest.mark.parametrize("name", SLOPES)
def test_slopes_far_out(name):
    fn, expected = SLOPES[name]

    def slopes(x):
        backward = to.grad(lambda x: fn(x).sum())
        second = to.grad(lambda x: backward(x).sum())(x)
        return to.jvp(fn, (x,), (np.ones_like(x),))[1], backward(x), second

    *firsts, second = to.function(slopes, jit_compile=name in ("tanh", "logistic"))(FAR)
    np.testing.assert_allclose(firsts, [expected] * 2, 1e-12, 1e-300, equal_nan=False)
    assert np.isfinite(second).all()
    check_derivatives(fn, FAR[4:6], modes=("forward", "reverse"))


def test_the_log_of_a_tiny_logistic_keeps_its_slope():
    assert np.isclose(to.grad(lambda x: np.log(1 / (1 + np.exp(-x))))(np.float32(-70)), 1)


SQUARES = {
    "abs": lambda x: (abs(x) ** 2).sum(),
    "product": lambda x: (abs(x) * abs(x)).sum(),
    "square": lambda x: np.square(np.linalg.norm(x)),
    "norm": lambda x: np.linalg.norm(x) ** 2 + np.linalg.norm(x) ** 4,
    "rows": lambda x: (np.linalg.norm(x[:, None], axis=1) ** 2).sum(),
    "scaled": lambda x: (2 * np.linalg.norm(x) / 4) ** 2 * 4,
    "elements": lambda x: abs(x)[0] ** 2 + (abs(x)[None].T[[1]] ** 2).sum(),
    "spectrum": lambda x: 2 * ((abs(np.fft.fft(x)) / 2) ** 2).sum(),
    "half power": lambda x: ((x @ x) ** 0.5) ** 2,
    "hypot": lambda x: np.hypot(x[0], x[1]) ** 2,
}


@pytest.mark.parametrize("name", SQUARES)
def test_the_square_of_a_length_is_smooth_at_zero(name):
    def derivatives(x):
        return to.grad(SQUARES[name])(x), to.hessian(SQUARES[name])(x)

    slope, curvature = to.function(derivatives, jit_compile=name == "norm")(np.zeros(2))
    assert_close(slope, [0, 0])
    assert_close(curvature, 2 * np.eye(2))
    check_derivatives(SQUARES[name], np.array([0.3, -0.7]), order=1, modes=("reverse",))


def test_the_square_of_a_python_float():
    assert to.grad(to.grad(lambda x: abs(x) ** 2))(0.0) == 2
