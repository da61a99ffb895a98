"""Derivatives where a function is smooth, and its usual formula is 0 times infinity."""

import numpy as np
import pytest
import scipy.special as sp
from mpmath import mp
from scipy import stats
from support.oracle import assert_same

import traceonce as to


def slopes(fn, x):
    """The first two derivatives in reverse mode, and the first in forward mode."""

    def found(x):
        return [to.grad(fn)(x), to.grad(to.grad(fn))(x), to.jvp(fn, (x,), (1.0,))[1]]

    return np.array(to.function(found, jit_compile=False)(np.float64(x)))


LIMITS = {
    "binom by n": (lambda x: sp.binom(x, 2), 1, lambda x: x * (x - 1) / 2),
    "binom near there": (lambda x: sp.binom(x, 3), 1 + 1e-9, lambda x: mp.binomial(x, 3)),
    "binom of a large k": (lambda x: sp.binom(x, 400), 2, lambda x: mp.binomial(x, 400)),
    "binom by k": (
        lambda k: sp.binom(2, k) + sp.binom(2.5, -k),
        3,
        lambda k: mp.binomial(2, k) + mp.binomial(2.5, -k),
    ),
    "poch": (lambda x: sp.poch(x, 2.5), -1, lambda x: mp.rf(x, 2.5)),
    "poch of two poles": (lambda x: sp.poch(x, 2), -3, lambda x: x * (x + 1)),
    "beta": (lambda x: sp.beta(x, 0.5), -1.5, lambda x: mp.beta(x, 0.5)),
    "poisson": (
        lambda r: stats.poisson.logpmf(np.array([0, 3]), r * np.array([0, 2])).sum(),
        1,
        lambda r: 3 * mp.log(r) - 2 * r,
    ),
    "poisson at 0": (lambda r: stats.poisson.logpmf(0, r), 0, lambda r: -r),
    "its mass": (
        lambda r: stats.poisson.pmf(np.arange(1, 3), r).sum(),
        0,
        lambda r: (r + r * r / 2) * mp.exp(-r),
    ),
    "binomial mass": (lambda p: stats.binom.pmf(2, 3, p), 1, lambda p: 3 * p * p * (1 - p)),
    "bernoulli mass": (lambda p: stats.bernoulli.pmf(1, p), 0, lambda p: p),
    "nbinom mass": (lambda p: stats.nbinom.pmf(1, 2, p), 1, lambda p: 2 * p * p * (1 - p)),
    "geom": (lambda p: stats.geom.pmf(2, p) + stats.geom.cdf(2, p), 1, lambda p: 3 * p - 2 * p * p),
    "vonmises": (
        lambda k: stats.vonmises.logpdf(1, k),
        0,
        lambda k: k * mp.cos(1) - mp.log(mp.besseli(0, k)),
    ),
    "a weight of 0": (
        lambda w: sp.logsumexp(np.array([1.0, 0]), b=np.stack([w, w * 0 + 1])),
        0,
        lambda w: mp.log(w * mp.e + 1),
    ),
}


@pytest.mark.parametrize("name", LIMITS)
def test_limits(name):
    fn, x, exact = LIMITS[name]
    with mp.workdps(30):
        _, first, second = map(float, mp.diffs(exact, x, 2))
    assert_same(slopes(fn, x), np.array([first, second, first]), 1e-9, 1e-20 + 1e-11 * abs(first))


@pytest.mark.parametrize(
    ("row", "weights"), [(-np.inf, None), (-np.inf, np.ones(2)), (5.0, np.array([[1.0], [0]]))]
)
def test_a_sum_of_no_terms_inside_another(row, weights):
    def fn(x):
        return sp.logsumexp(sp.logsumexp(x, axis=1, b=weights))

    def derivatives(x):
        return to.grad(fn)(x), to.jvp(fn, (x,), (np.ones((2, 2)),))[1], to.hessian(fn)(x)

    slope, along, curvature = to.function(derivatives, jit_compile=False)(
        np.array([[0, 0], [row, row]])
    )
    assert (slope.tolist(), along) == ([[0.5, 0.5], [0, 0]], 1)
    assert_same(curvature.reshape(4, 4), np.pad([[0.25, -0.25], [-0.25, 0.25]], (0, 2)))


def test_the_mixed_derivative_of_powm1_at_an_exponent_of_zero():
    hessian = to.function(to.hessian(lambda p: sp.powm1(*p)), jit_compile=False)
    np.testing.assert_allclose(hessian(np.array([2.0, 0])), [[0, 0.5], [0.5, np.log(2) ** 2]])
