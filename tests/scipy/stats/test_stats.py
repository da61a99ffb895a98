"""Distributions against SciPy: inside the support, at its ends, and with bad parameters."""

import numpy as np
import pytest
from scipy import stats
from support.derivatives import check_derivatives
from support.oracle import agree, agree_on, assert_same

import traceonce as to

# Two good sets of shape parameters, and a bad one.
SHAPES = {
    **dict.fromkeys(("norm", "cauchy", "laplace", "logistic", "uniform", "expon", "rayleigh"), ()),
    **dict.fromkeys(("gumbel_l", "gumbel_r", "halfnorm", "halfcauchy"), ()),
    **dict.fromkeys(("t", "weibull_min", "pareto", "lomax", "lognorm"), ([0.7, 3, -1],)),
    **dict.fromkeys(("gamma", "chi2", "invgamma", "vonmises"), ([1, 4.5, -1],)),
    **dict.fromkeys(("beta", "f"), ([0.5, 3, 0], [2, 7, 1])),
    "truncnorm": ([-1, 2, 1], [0.6, np.inf, 0]),
    "poisson": ([0, 11.5, -1],),
    **dict.fromkeys(("bernoulli", "geom"), ([0.3, 1, 1.1],)),
    "binom": ([12, 3, 2.5], [0.3, 1, 0.5]),
    "nbinom": ([2.5, 3, 1], [0.3, 1, 0]),
    "randint": ([-2, 1, 1], [4, 2, 1]),
    "betabinom": ([12, 1, 1], [0.5, 2, 0], [3, 1, 1]),
    "hypergeom": ([20, 5, 3], [7, 4, 4], [12, 3, 1]),
}
POINTS = np.array([np.nan, -np.inf, -30, -1, 0.5, 1, 1.3, 2, 3, 3.5, 4, 13, 30, np.inf])
CHANCES = np.array([np.nan, -0.1, 0, 1e-5, 0.2, 0.5, 0.97, 1, 1.1])


def methods_of(name):
    prefix = f"scipy.stats.{name}."
    return [each.removeprefix(prefix) for each in to.supported() if each.startswith(prefix)]


def check(name, **options):
    law = getattr(stats, name)
    placed = {"loc": 1} if isinstance(law, stats.rv_discrete) else {"loc": 1, "scale": 2}

    def everything(x, q, *shapes):
        return {
            method: getattr(law, method)(q if method in ("ppf", "isf") else x, *shapes, **placed)
            for method in methods_of(name)
        }

    def comparable(x, q, *shapes):
        found = everything(x, q, *shapes)
        if shapes and "logcdf" in found:  # Beyond the support, SciPy's forgets bad parameters.
            found["logcdf"] = found["logcdf"][:, :2]
        return found

    assert len(methods_of(name)) >= 2
    agree(
        comparable,
        POINTS[: -1 if name == "poisson" else None, None],  # SciPy has NaN for an infinite count.
        CHANCES[:, None],
        *map(np.array, SHAPES[name]),
        rtol=1e-9,
        atol=1e-14,
        **options,
    )


@pytest.mark.parametrize("name", SHAPES)
def test_methods(name):
    check(name, modes=["interpreted"])


@pytest.mark.slow
@pytest.mark.parametrize("name", SHAPES)
def test_methods_compiled(name):
    check(name)


PRIOR, COUNTS = stats.gamma(2.0, scale=3), stats.poisson(4)
MEAN, COV = np.array([1.0, -1.0]), np.array([[2.0, 0.5], [0.5, 1.0]])
CLOUD = stats.multivariate_normal(MEAN, COV)
X = np.array([[0.5, 2.0], [3.0, 0.25], [1.0, 1.0]])
logpdf = stats.multivariate_normal.logpdf

CALLS = {
    "frozen outside": lambda x: (
        PRIOR.logpdf(x),
        PRIOR.cdf(x=x),
        COUNTS.pmf(x),
    ),
    "frozen inside": lambda x: stats.t(3, x[0], scale=x[1]).logpdf(x),
    "types": lambda x: (stats.norm.pdf(x[0, 0]), stats.norm.cdf(x.astype("f"))),
    "keywords": lambda x: stats.binom.pmf(k=x, n=4, p=0.5),
    "bad scale": lambda x: stats.norm.logpdf(1, 0, x - 1),
    "missing shape": lambda x: stats.gamma.pdf(x),
    "multivariate": lambda x: (
        logpdf(x, MEAN, COV),
        logpdf(x[0], x[1], x[2]),
        logpdf(x[None], cov=COV),
    ),
    "univariate": lambda x: (logpdf(x[0], 1, 2), logpdf(x[0, 0])),
    "multivariate frozen": lambda x: (
        CLOUD.pdf(x),
        stats.multivariate_normal(x[0], 2).pdf(x),
    ),
    "singular": lambda x: logpdf(x, MEAN, np.ones((2, 2))),
}


@pytest.mark.parametrize("name", CALLS)
def test_calls(name):
    errors = {"missing shape": TypeError, "singular": np.linalg.LinAlgError}
    agree(CALLS[name], X, modes=["interpreted"], raises=errors.get(name, ()))


def test_a_likelihood_compiled_for_every_size():
    def likelihood(x, scale):
        return stats.t.logpdf(x, 4, scale=scale).sum() + logpdf(x, MEAN, COV).sum()

    agree_on(likelihood, [(X, X[0]), (X[:2], X[1])], open_sizes=True)


def test_derivatives():
    def likelihood(x, a):
        terms = stats.gamma.logpdf(x, a, scale=a) + stats.norm.logcdf(x, a)
        return terms.sum() + stats.binom.logpmf(np.arange(4), 3, a / 4).sum()

    check_derivatives(likelihood, X, np.float64(1.5), modes=("reverse",))


def test_a_point_outside_the_support_has_no_slope():
    slope = to.grad(lambda a: stats.gamma.pdf(np.array([-1.0, 1.0]), a).sum())
    assert_same(to.function(slope, jit_compile=False)(np.float64(1)), np.euler_gamma / np.exp(1))


def test_a_subclass_is_not_taken_for_its_namesake():
    class Shifted(type(stats.norm)):
        def _pdf(self, x):
            return super()._pdf(x - 1)

    frozen = Shifted(name="norm")()
    with pytest.raises(to.TraceError, match="Shifted"):
        to.function(lambda x: frozen.pdf(x), strict=True)(X)
