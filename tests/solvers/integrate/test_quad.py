"""`quad` converges where SciPy's does, and is differentiated by its limits and parameters."""

import math

import numpy as np
import pytest
from scipy.integrate import IntegrationWarning, dblquad, quad, tplquad
from support.oracle import agree, agree_on

import traceonce as to

slow = pytest.mark.slow
INTEGRALS = {
    "a singular end": lambda k: quad(lambda x: math.log(x) * x ** (-k / 4), 0, 1),
    "two singular ends": lambda k: quad(lambda x, k: k / np.sqrt(1 - x * x), -1, 1, k),
    "a singular point": lambda k: quad(lambda x: k / np.sqrt(abs(x - 1 / 3)), 0, 1),
    "a jump": lambda k: quad(lambda x: k if x < 0.3 else 0.0, 0, 1),
    "oscillation": lambda k: quad(lambda x: np.sin(50 * k * x), 3, 0, limit=200),
    "a slow tail": lambda k: quad(lambda x: 1 / (1 + x ** (0.6 * k)), 0, np.inf),
    "break points": lambda k: quad(lambda x: abs(x - k) ** -0.5, 0, 3, points=[5, k, 1, k]),
    "complex": lambda k: quad(lambda x: np.exp(1j * k * x), 0, 1, complex_func=True),
    "nested": lambda k: quad(lambda x: quad(lambda y: np.exp(-k * x * y), 0, x)[0], 0, 1),
    "tolerances": lambda k: quad(lambda x: 1e-20 * x**k * np.exp(x), 0, 9, epsabs=0, epsrel=1e-10),
    "nothing": lambda k: quad(lambda x: 1 / (x - k), k, k),
}


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[slow] * bool(at)) for at, x in enumerate(INTEGRALS)]
)
def test_values_and_errors(name):
    agree(INTEGRALS[name], 2.0, rtol=1e-9, atol=2e-8, modes=["compiled"])


def bell(a, b):
    return quad(lambda x: np.exp(-((x - 1) ** 2)), a, b)


@slow
def test_limits_may_be_infinite_or_reversed_at_run_time():
    ends = (-np.inf, 0.0, 2.5, np.inf)
    agree_on(bell, [(a, b) for a in ends for b in ends], atol=1e-13)


POINT = np.array([0.3, 0.5, 2.0])
CLOSED_FORMS = {
    "limits": (
        lambda p: quad(lambda x: np.exp(p[0] * x), p[1], p[2])[0],
        lambda p: (np.exp(p[0] * p[2]) - np.exp(p[0] * p[1])) / p[0],
    ),
    "singular": (
        lambda p: quad(lambda x: x ** -p[0], 0, p[2])[0],
        lambda p: p[2] ** (1 - p[0]) / (1 - p[0]),
    ),
    "infinite": (
        lambda p: quad(lambda x: np.exp(-p[0] * x), p[1], p[2] + np.inf)[0],
        lambda p: np.exp(-p[0] * p[1]) / p[0],
    ),
    "zero, with a slope that needs more intervals": (
        lambda p: quad(lambda x: (p[0] - 0.3) * np.sin(90 * x), 0, 2)[0],
        lambda p: (p[0] - 0.3) * (1 - np.cos(180)) / 90,
    ),
    "a triangle": (
        lambda p: dblquad(lambda y, x, k: k * y, 0, p[0], 0, lambda x: p[1] * x, (p[2],))[0],
        lambda p: p[2] * p[1] ** 2 * p[0] ** 3 / 6,
    ),
    "a jump": (
        lambda p: quad(lambda x: p[1] * x if x < p[0] else 0.0, 0, 1, epsabs=1e-11, epsrel=0)[0],
        lambda p: p[1] * p[0] ** 2 / 2,
    ),
    "kinks, backwards": (
        lambda p: quad(
            lambda x: abs(x - p[0]) + max(x, 2 * p[0]), 1, 0, points=p[0] * np.arange(3)
        )[0],
        lambda p: -1 + p[0] - 3 * p[0] ** 2,
    ),
    "a jump on the whole line": (
        lambda p: quad(lambda x: np.exp(-abs(x)) * (x < -p[0]), -np.inf, np.inf, epsabs=1e-11)[0],
        lambda p: np.exp(-p[0]),
    ),
    "a map": (
        lambda p: to.vmap(lambda b: quad(lambda x: (p[0] * x) ** 2, 0, b)[0])(p).sum(),
        lambda p: p[0] ** 2 * (p**3).sum() / 3,
    ),
}
MODES = {
    "reverse": to.grad,
    "hessian": to.hessian,
    "reverse twice": lambda f: to.grad(lambda p: to.grad(f)(p) @ POINT),
    "laplacian": to.laplacian,
}
CASES = [("limits", mode) for mode in MODES] + [(x, "hessian") for x in [*CLOSED_FORMS][1:]]
CASES += [(x, "reverse") for x in [*CLOSED_FORMS][1:]]


@pytest.mark.parametrize(
    ("name", "mode"), [pytest.param(*x, marks=[slow] * bool(at)) for at, x in enumerate(CASES)]
)
def test_derivatives(name, mode):
    found, expected = (MODES[mode](each)(POINT) for each in CLOSED_FORMS[name])
    np.testing.assert_allclose(found, expected, 1e-7, 1e-9)


@slow
def test_the_order_of_three_variables():
    def volume(p):
        limits = 0, p[0], 0, lambda x: 1 + x, lambda x, y: -x, lambda x, y: y * p[1]
        return tplquad(lambda z, y, x: x + 2 * y * y + 3 * z, *limits)[0]

    assert to.function(volume, strict=True)(POINT) == pytest.approx(volume(POINT))


@slow
def test_a_divergent_integral_warns_and_has_no_derivative():
    def area(power):
        return quad(lambda x: x**power, 0, 1)[0]

    with pytest.warns(IntegrationWarning, match="divergent"):
        values, slopes = to.vmap(to.value_and_grad(area))(np.array([1.0, -1.5, -0.5]))
    np.testing.assert_allclose(values, [0.5, -2, 2])
    np.testing.assert_allclose(slopes, [-0.25, np.nan, -4])


@slow
def test_too_few_subintervals_warn_in_every_such_call():
    run = to.function(lambda k: quad(lambda x: np.sin(k * x), 0, 1, limit=3)[0], strict=True)
    for _ in range(2):
        with pytest.warns(IntegrationWarning, match=r"subdivisions \(3\)"):
            run(900.0)


@slow
@pytest.mark.parametrize("options", [{"limit": 0}, {"epsabs": 0, "epsrel": 0}, {"points": [1]}])
def test_errors(options):
    agree(lambda k: quad(np.exp, -np.inf, k, **options), 2.0, raises=ValueError)


def test_a_weight_is_left_to_scipy():
    def program(k):
        return quad(np.exp, 0, k[0], weight="cos", wvar=3)

    with pytest.warns(to.FallbackWarning, match="weight"):
        assert to.function(program)(POINT) == program(POINT)
