"""Special functions against SciPy and mpmath. Formulas run on NumPy, except where noted."""

import itertools
import math
import os
from unittest import mock

import numpy as np
import pytest
import scipy.special as sp
from mpmath import mp
from scipy.special import comb, logsumexp, softmax
from support.derivatives import check_derivatives
from support.oracle import agree, agree_on, assert_same
from support.special_functions import ROWS

import traceonce as to
from traceonce._scipy.special import functions
from traceonce._scipy.special.ops.base import DEFINITIONS

UFUNCS = sorted(functions._UFUNCS)
EDGES = [
    np.nan,
    -np.inf,
    -1e300,
    -200.5,
    -3,
    -1.5,
    -1,
    -0.25,
    -0.0,
    0,
    1e-310,
    0.5,
    1,
    2,
    7.5,
    172,
    1e300,
    np.inf,
]
FEW_EDGES = [np.nan, -np.inf, -3, -1, -0.5, 0, 0.25, 1, 2, 40, np.inf]
# Where SciPy is wrong, or answers for a parameter that is not valid.
SCIPY_FAILS = {
    **dict.fromkeys(("gammaln", "loggamma"), lambda x: x == 1e-310),
    **dict.fromkeys(("j0", "j1", "y0", "y1"), lambda x: abs(x) > 100),
    **dict.fromkeys(("gammaincinv", "gammainccinv", "chdtri"), lambda a, p: a == 0),
    **dict.fromkeys(("pdtr", "pdtrc", "pseudo_huber"), lambda first, x: np.isnan(first)),
    "beta": lambda a, b: (a <= 0) & (b < 0) & (a == a.round()) & (b == b.round()),
    "stdtrit": lambda df, p: p == 0,
}
NO_INFINITE_LAST = ("binom", "poch", "boxcox", "boxcox1p")


def is_costly(name):
    """Whether a function is made of one with loops. Those themselves run by default."""
    return name.endswith(("incinv", "inccinv")) or name.startswith(
        ("chdtr", "fdtr", "pdtr", "stdtr")
    )


def cases(names):
    return [pytest.param(name, marks=[pytest.mark.slow] * is_costly(name)) for name in names]


def compiled(fn, *arrays):
    return to.function(fn)(*arrays)


def by_formula(fn, *arrays):
    """Interpret a function, without the calls to SciPy that would stand for our formulas."""
    own = {name: each._replace(in_scipy=False) for name, each in DEFINITIONS.items()}
    with mock.patch.dict(DEFINITIONS, own):
        return to.function(fn, jit_compile=False)(*arrays)


@pytest.mark.parametrize("evaluate", [by_formula, pytest.param(compiled, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", cases(UFUNCS))
def test_edges_are_scipys(name, evaluate):
    if (name, os.name) == ("cosm1", "nt"):
        pytest.skip("SciPy's is wrong for huge arguments on Windows")
    function = getattr(sp, name)
    grid = np.array(
        [*itertools.product(EDGES if function.nin == 1 else FEW_EDGES, repeat=function.nin)]
    ).T
    got, expected = evaluate(lambda *xs: function(*xs), *grid), function(*grid)
    wrong = ~np.isclose(got, expected, 1e-12, 1e-305, equal_nan=True)
    wrong &= ~np.isinf(grid if name in NO_INFINITE_LAST else grid[:-1]).any(axis=0)
    if name in SCIPY_FAILS:
        wrong &= ~SCIPY_FAILS[name](*grid)
    assert not wrong.any(), np.column_stack([*grid, got, expected])[wrong]


@pytest.mark.parametrize(
    "row", [row for row in ROWS if not is_costly(row.name)], ids=lambda row: row.name
)
def test_ranges_against_scipy(row):
    function, arguments = row.function, row.sample(100)
    got = by_formula(lambda *xs: function(*xs), *arguments)
    assert np.quantile(row.errors(got, row.function(*arguments)), 0.6) < row.bound


@pytest.mark.slow
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_compiled_against_mpmath(row):
    function, arguments = row.function, row.sample(500)
    got = compiled(lambda *xs: function(*xs), *arguments)
    assert row.errors(got, row.reference(arguments)).max() < row.bound


X = np.array([[0.3, 2.5, 7.0], [1.0, 0.01, 30.0]])
FAR = np.array([[-np.inf, -np.inf], [1e4, 1e4], [np.inf, 0], [0, -50], [np.nan, 1]])

CALLS = {
    "dtypes": (lambda x: [sp.gammaln(x.astype(t)) for t in "efdbhi?"], X + 1),
    "weak": (lambda x, a: (sp.gammainc(a, x), sp.expit(a), sp.xlogy(2, x)), X.astype("f"), 1.5),
    "out": (lambda x: sp.ndtr(x, out=x), X),
    "logsumexp": (
        lambda x: (logsumexp(x), logsumexp(x, 1), logsumexp(x, (0, 1), keepdims=True)),
        X,
    ),
    "logsumexp far": (lambda x: logsumexp(x, -1, return_sign=True), FAR),
    "logsumexp weighted": (
        lambda x: (logsumexp(x, 0, x - 1, return_sign=True), logsumexp(x, 1, 1 - x)),
        X,
    ),
    "logsumexp kinds": (
        lambda x: (
            logsumexp(x.astype(int)),
            logsumexp(x.astype("f")),
            logsumexp(x[0, 0]),
            logsumexp([x, x], 0),
            logsumexp(x[:0], 0),
        ),
        X,
    ),
    "softmax": (lambda x: (softmax(x), softmax(x, 1), sp.log_softmax(x, 0)), X.astype("f")),
    "softmax far": (
        lambda x: (softmax(x, 1), sp.log_softmax(x, 1), sp.softplus(x)),
        FAR,
    ),
    "counting": (
        lambda n: (
            comb(n[:, None], n),
            comb(n[1:, None], n[1:], repetition=True),
            sp.perm(n[:, None], n),
            sp.factorial(n),
            sp.factorial(n[3]),
        ),
        np.array([-1, 0, 1, 7, 40, 171]),
    ),
    "polygamma": (
        lambda x: [sp.polygamma(n, x) for n in (0, 1, 2, np.array([[3], [0]]))],
        X - 2,
    ),
    "zeta": (
        lambda x: (sp.zeta(x), sp.zeta(x, 2.5), sp.zeta(3, x)),
        np.array([-2, -0.5, 0, 0.5, 1, 3]),
    ),
    "multigammaln": (lambda x: sp.multigammaln(x + 1, 3), X),
    "multigammaln too small": (lambda x: sp.multigammaln(x, 3), X),
    "i0": (lambda x: (np.i0(x), np.i0(x[0, 0]), np.i0(x.astype(int))), X),
}


RAISES = {"multigammaln too small": ValueError}


@pytest.mark.parametrize("name", CALLS)
def test_calls(name):
    agree(*CALLS[name], modes=["interpreted"], raises=RAISES.get(name, ()))


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_calls_compiled(name):
    agree(*CALLS[name], raises=RAISES.get(name, ()))


def test_loops_compiled_for_every_size():
    calls = [(np.linspace(0.1, 300, size), np.linspace(90, 0, size)) for size in (0, 1, 129)]
    agree_on(lambda a, x: sp.gammainc(a, x), calls, open_sizes=True)


@pytest.mark.parametrize("function", [math.gamma, math.lgamma, math.erfc])
def test_math(function):
    calls = [(x,) for x in (3.5, 6, -0.5, 0.0, -2.0, 1e308, math.inf, -math.inf)]
    agree_on(
        lambda x: function(x), calls, modes=["interpreted"], may_raise=(ValueError, OverflowError)
    )


def test_whole_results_are_exact():
    n = np.arange(23.0)
    assert by_formula(lambda n: sp.gamma(n + 1), n).tolist() == [*map(math.factorial, range(23))]
    exact = [math.comb(44, k) for k in range(23)]
    assert by_formula(lambda k: sp.binom(44, k), n).tolist() == exact


def lower_gamma(a, x):
    return mp.gammainc(a, 0, x, regularized=True)


def lower_beta(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


# The points include the seams between formulas, and whole parameters that end a fraction early.
SLOPES = {
    "gammaln": (sp.gammaln, lambda x: mp.loggamma(x).real, [-2.3, 1e-3, 1, 7.5, 1e4]),
    "gamma": (sp.gamma, mp.gamma, [-2.5, 1, 3, 20]),
    "rgamma": (sp.rgamma, mp.rgamma, [-2, 0, 0.5, 4]),
    "erfcx": (sp.erfcx, lambda x: mp.exp(x * x) * mp.erfc(x), [-1, 0, 3, 300]),
    "log_ndtr": (sp.log_ndtr, lambda x: mp.log(mp.ncdf(x)), [-50, 0, 6]),
    "ndtri": (sp.ndtri, lambda p: mp.sqrt(2) * mp.erfinv(2 * p - 1), [1e-6, 0.4, 0.9]),
    "logit": (
        lambda x: sp.logit(x) + sp.entr(x),
        lambda p: mp.log(p / (1 - p)) - p * mp.log(p),
        [0.2, 0.5],
    ),
    "log_expit": (sp.log_expit, lambda x: -mp.log1p(mp.exp(-x)), [-40, 0, 40]),
    "exprel": (sp.exprel, lambda x: mp.hyp1f1(1, 2, x), [0, 1e-9, -1, 5]),
    "i0": (sp.i0, lambda x: mp.besseli(0, x), [0, -3, 8, 8.001]),
    "i1e": (sp.i1e, lambda x: mp.besseli(1, x) * mp.exp(-x), [0.1, 8, 1e3]),
    "j0": (sp.j0, mp.j0, [0, -4, 4.001, 50]),
    "betaln": (lambda x: sp.betaln(x, 2 * x), lambda x: mp.log(mp.beta(x, 2 * x)), [0.1, 30]),
    "gammainc by x": (lambda x: sp.gammainc(2.5, x), lambda x: lower_gamma(2.5, x), [0.1, 9]),
    "gammainc by a": (lambda a: sp.gammainc(a, 4), lambda a: lower_gamma(a, 4), [0.1, 1, 2, 9]),
    "gammainc by a small a": (
        lambda a: sp.gammaincc(a, 0.5),
        lambda a: 1 - lower_gamma(a, 0.5),
        [0.01],
    ),
    "gammainc by a large a": (
        lambda a: sp.gammainc(a, 300),
        lambda a: lower_gamma(a, 300),
        [300, 330],
    ),
    "betainc": (
        lambda x: sp.betainc(x, 2 * x, x / 9),
        lambda x: lower_beta(x, 2 * x, x / 9),
        [0.3, 1, 5],
    ),
    "gammaincinv": (lambda a: sp.gammainc(a, sp.gammaincinv(a, a / 4)), lambda a: a / 4, [0.5, 3]),
    "stdtrit": (lambda x: sp.stdtr(x, sp.stdtrit(x, x / 4)), lambda x: x / 4, [1, 2, 3]),
}


def check_slopes(name, highest, evaluate):
    function, exact, points = SLOPES[name]

    def derivatives(x):
        found, derived = [], lambda x: function(x)
        for _ in range(highest):
            derived = to.grad(lambda x, below=derived: below(x).sum())
            found.append(derived(x))
        return [np.stack(found)]

    with mp.workdps(30):
        expected = [[*mp.diffs(exact, point, highest)][1:] for point in points]
    expected = np.array(expected, float).T
    got = np.reshape(evaluate(derivatives, np.array(points, float)), expected.shape)
    for order, (row, wanted) in enumerate(zip(got, expected, strict=True), 1):
        tolerance = 1e-14 * 50**order
        np.testing.assert_allclose(
            row, wanted, tolerance, tolerance * 1e-2, err_msg=f"order {order}"
        )


@pytest.mark.parametrize("name", cases(SLOPES))
def test_slopes(name):
    check_slopes(name, 1, by_formula)


@pytest.mark.slow
@pytest.mark.parametrize("name", SLOPES)
def test_higher_slopes_compiled(name):
    check_slopes(name, 3, compiled)


@pytest.mark.parametrize("name", cases(name for name in UFUNCS if name not in SLOPES))
def test_slopes_against_differences(name):
    function = getattr(sp, name)
    arguments = [np.array([0.7, 0.9]), np.array([0.4, 0.6]), np.array([0.2, 0.8])][: function.nin]
    check_derivatives(lambda *xs: function(*xs), *arguments, order=1)


def test_slopes_at_zero_weights():
    def loss(x):
        return (sp.xlogy(np.array([0.0, 2.0]), x) + logsumexp(np.array([0, -np.inf]) + x)).sum()

    assert_same(
        to.function(to.grad(loss), jit_compile=False)(np.array([0.0, 4.0])), np.array([2, 0.5])
    )
