"""The rules for fixed samples."""

import numpy as np
import pytest
from scipy.integrate import cumulative_trapezoid, simpson, trapezoid
from support.derivatives import check_derivatives
from support.oracle import agree, agree_on

RULES = [trapezoid, cumulative_trapezoid, simpson]


def samples(count, dtype=float):
    rng = np.random.default_rng(count)
    return (9 * rng.random((count, 3))).astype(dtype), rng.random((count, 3)).cumsum(axis=0)


def forms(rule):
    def program(y, x):
        along = rule(y, x, axis=0), rule(y, x[:, 0], axis=0), rule(y.T, dx=0.3)
        return *along, rule(y[:, 0]), rule(y[:, 0], x=x[:, 1])

    return program


@pytest.mark.parametrize("rule", RULES)
def test_every_length(rule):
    modes = ["interpreted"]
    agree_on(forms(rule), [*map(samples, range(1, 7))], open_sizes=True, modes=modes)
    agree(forms(rule), *samples(6), modes=["compiled"])


@pytest.mark.slow
@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("dtype", [np.float32, int, complex])
def test_dtypes(rule, dtype):
    calls = [samples(count, dtype) for count in range(1, 6)]
    agree_on(forms(rule), calls, rtol=1e-5, modes=["interpreted"])


def test_places_that_coincide_and_an_initial_value():
    def program(y, x):
        return simpson(y, x), cumulative_trapezoid(y, x, initial=0)

    agree(program, np.arange(6.0) ** 2, np.array([0, 0, 1, 2, 2, 3]), modes=["interpreted"])


@pytest.mark.parametrize(
    "program",
    [
        lambda y: simpson(y, y[1:]),
        lambda y: cumulative_trapezoid(y, y[1:]),
        lambda y: cumulative_trapezoid(y, y[None]),
        lambda y: cumulative_trapezoid(y[:0]),
        lambda y: cumulative_trapezoid(y, initial=1),
    ],
)
def test_errors(program):
    agree(program, np.arange(5.0), raises=ValueError, modes=["interpreted"])


@pytest.mark.slow
@pytest.mark.parametrize("rule", RULES)
def test_derivatives(rule):
    check_derivatives(lambda y, x: rule(y, x, axis=0), *samples(4), modes=("forward", "reverse"))
