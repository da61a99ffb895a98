"""Objectives that hold other solvers."""

import numpy as np
import pytest
import scipy.sparse
from scipy import integrate, optimize
from scipy.sparse.linalg import spsolve
from support.solvers import assert_derivatives, assert_like_scipy

pytestmark = pytest.mark.slow

TIMES = np.linspace(0, 2, 5)
PRECISE = {"rtol": 1e-11, "atol": 1e-13}
LAPLACIAN = scipy.sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(5, 5), format="csc")


def angle(speed, gravity):
    def pendulum(t, y):
        return [y[1], -gravity * np.sin(y[0])]

    return integrate.solve_ivp(pendulum, (0, 1), [0.0, speed], **PRECISE).y[0, -1]


def shooting(a):
    target = angle(1.0, 2.0 * a)
    return optimize.brentq(lambda speed: angle(speed, a) - target, 0, 3)


def rate_of_an_ode(a):
    def model(t, rate):
        return integrate.solve_ivp(lambda t, y: -rate * y, (0, 2), [1.0], t_eval=t, **PRECISE).y[0]

    return optimize.curve_fit(model, TIMES, 1 / (1 + a * TIMES), xtol=1e-13, ftol=1e-13)[0][0]


def shift_of_a_matrix(a):
    def misses(shift, matrix):
        shifted = (matrix + scipy.sparse.diags_array(shift * np.ones(5))).tocsc()
        return spsolve(shifted, TIMES) - a

    tight = {"xtol": 1e-14, "ftol": 1e-14, "gtol": 1e-14}
    return optimize.least_squares(misses, 1.0, "3-point", args=[LAPLACIAN], **tight).x[0]


def roots_of_roots(a):
    def inner(y):
        return optimize.fsolve(lambda x: x**3 + x - y, np.ones(2), xtol=1e-12)

    return optimize.newton(lambda y: inner(y) - a * TIMES[1:3], np.ones(2), tol=1e-11).sum()


@pytest.mark.parametrize("solution", [shooting, rate_of_an_ode, shift_of_a_matrix, roots_of_roots])
def test_values_and_derivatives(solution):
    assert_like_scipy(solution, 1.3, tolerance=1e-6, jit_compile=True)
    assert_derivatives(solution, 1.3, step=1e-2, tolerance=1e-3, jit_compile=True)
