"""The Dirichlet and multinomial densities, and the normal with a singular covariance."""

import numpy as np
import pytest
from scipy import stats
from support.derivatives import check_derivatives
from support.oracle import agree, agree_on, assert_same

import traceonce as to

ALPHA, POINT = np.array([0.5, 1, 3]), np.array([0.2, 0.3, 0.5])
POINTS = np.array([[0.2, 0.6], [0.3, 0], [0.5, 0.4]])
COUNTS = np.array([[1, 0, 3], [2, 2, 1], [-1, 4, 1]])
DIRICHLET, MULTINOMIAL = stats.dirichlet(ALPHA), stats.multinomial(4, POINT.astype(np.float32))
ROOT = np.random.default_rng(0).normal(size=(3, 2))
SINGULAR = stats.multivariate_normal(POINT, ROOT @ ROOT.T, allow_singular=True)


def dirichlet(x, alpha):
    return stats.dirichlet.logpdf(x, alpha), stats.dirichlet(alpha).pdf(x)


def multinomial(x, n, p):
    return stats.multinomial.logpmf(x, n, p), stats.multinomial(n, p=p).pmf(x)


def normal(x, cov):
    return stats.multivariate_normal.logpdf(x, None, cov, allow_singular=True)


CALLS = {
    "a point": (dirichlet, POINT, ALPHA),
    "points": (dirichlet, POINTS, ALPHA),
    "one in a column": (dirichlet, POINTS[:, :1], ALPHA),
    "the last left out": (dirichlet, POINTS[:2], np.array([1, 2, 3])),
    "single": (dirichlet, np.array([0.25, 0.75], "f"), ALPHA[1:].astype("f")),
    "counts": (multinomial, COUNTS, 4, POINT),
    "one count": (multinomial, COUNTS[0], 4, POINT),
    "an impossible count": (multinomial, COUNTS[1] / 2, 4, POINT),
    "broadcast": (multinomial, COUNTS[:2], np.array([[4], [5], [-1]]), POINTS.T),
    "chances that are off": (multinomial, COUNTS[0], 4, POINT * [[0.9], [3], [1]]),
    "frozen": (lambda x, k: (DIRICHLET.logpdf(x), MULTINOMIAL.logpmf(k)), POINTS, COUNTS),
    "singular": (normal, np.array([[0.5, 0], [0.5, 0.1]]), np.diag([1.0, 0])),
    "not singular": (normal, POINTS.T, np.tril(ROOT @ ROOT.T) + np.eye(3)),
    "frozen singular": (lambda x: SINGULAR.pdf(x), POINT + ROOT[:, 0]),
}
RAISES = {
    "alpha of 0": (dirichlet, POINT, ALPHA - 0.5),
    "too short": (dirichlet, POINT[:1], ALPHA),
    "off the simplex": (dirichlet, POINT / 2, ALPHA),
    "negative": (dirichlet, np.array([0.7, 0.7]), ALPHA),
    "at a pole": (dirichlet, np.array([0, 0.5]), ALPHA),
    "too few classes": (multinomial, COUNTS[:, :2], 4, POINT),
    "indefinite": (normal, np.zeros(2), np.diag([1.0, -1])),
}


@pytest.mark.parametrize("mode", ["interpreted", pytest.param("compiled", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", CALLS | RAISES)
def test_calls(name, mode):
    agree(*(CALLS | RAISES)[name], modes=[mode], raises=ValueError if name in RAISES else ())


def test_a_covariance_that_is_singular_but_for_rounding():
    cov = np.array([[1, 1], [1, 1 + 1e-15]])
    agree(
        lambda c: stats.multivariate_normal.logpdf([0, 1], cov=c),
        cov,
        raises=np.linalg.LinAlgError,
        modes=["interpreted"],
    )


def test_open_sizes():
    def fn(x, alpha, counts):
        return (
            dirichlet(x, alpha),
            multinomial(counts, 4, alpha / alpha.sum()),
            normal(alpha, np.diag(alpha)),
        )

    calls = [
        (POINT, ALPHA, COUNTS),
        (POINT[:2], ALPHA, COUNTS),
        (POINT[:1], ALPHA[1:], COUNTS[:, ::2]),
    ]
    agree_on(fn, calls, open_sizes=True, modes=["interpreted"])


def test_other_methods_fall_back():
    with pytest.warns(to.FallbackWarning, match="`mean` of a frozen"):
        assert_same(to.function(lambda a: stats.dirichlet(a).mean())(ALPHA), DIRICHLET.mean())


@pytest.mark.parametrize(
    ("fn", "arguments"),
    [
        (dirichlet, (POINT[:2], ALPHA)),
        (lambda w: multinomial(COUNTS[0], 4, w / w.sum()), (ALPHA,)),
        (normal, (POINT, np.eye(3))),
        (lambda root, z: normal(root @ z, root @ root.T), (ROOT, POINT[:2])),
        (lambda root, z: normal(root @ z, root @ root.T), (np.eye(4, 2), POINT[:2])),
    ],
)
@pytest.mark.parametrize(
    ("order", "modes"),
    [(1, ["reverse"]), pytest.param(2, ["forward", "reverse"], marks=pytest.mark.slow)],
)
def test_derivatives(fn, arguments, order, modes):
    check_derivatives(fn, *arguments, order=order, modes=modes)
