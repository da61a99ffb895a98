import math

import numpy as np
import pytest
from scipy import optimize
from support.oracle import assert_same
from support.solvers import assert_derivatives, assert_like_scipy, raised

import traceonce as to

SLOW = pytest.mark.slow


def cubic(x, a):
    return x * x * x + x - a


def slope(x, a):
    return 3 * x * x + 1


def curvature(x, a):
    return 6 * x


def with_a_hole(x, a):
    return np.nan if a - 0.5 < x < a + 0.5 else x - a


@pytest.mark.parametrize("solver", [optimize.brentq, optimize.brenth, optimize.bisect])
def test_a_search_in_a_bracket_takes_scipys_steps(solver):
    def root(a):
        return solver(cubic, -1, 4, args=a, full_output=True)

    found = assert_like_scipy(root, 0.3, 2.0, 41.7, 99.0, np.nan, tolerance=0)
    assert raised(found) == [None, None, None, "ValueError", "ValueError"]


def test_a_root_at_an_end():
    assert_like_scipy(lambda a: optimize.brentq(cubic, 0, 1, (a,)), 0.0, 2.0, tolerance=0)


ROOTS = {
    "newton": lambda a: optimize.newton(cubic, 1, slope, (a,), full_output=True),
    "halley": lambda a: optimize.newton(cubic, 1, slope, (a,), fprime2=curvature, full_output=True),
    "secant": lambda a: optimize.newton(lambda x: cubic(x, a), 1.5, full_output=True),
    "two points": lambda a: optimize.newton(cubic, a, args=(a,), x1=3, rtol=1e-3, full_output=True),
    "bracket": lambda a: optimize.root_scalar(cubic, a, bracket=[-1, a + 1], xtol=1e-4),
    "differences": lambda a: optimize.root_scalar(cubic, (a,), x0=1.5),
    "joint": lambda a: optimize.root_scalar(
        lambda x: (cubic(x, a), slope(x, a), 6 * x), x0=1.5, fprime2=True
    ),
    "options": lambda a: optimize.root_scalar(cubic, a, x0=1, x1=3, options={"maxiter": 2}),
    "each": lambda a: optimize.newton(cubic, np.ones(3), slope, (a * np.arange(3),)),
    "each by halley": lambda a: optimize.newton(cubic, [1, 2], slope, (a,), fprime2=curvature),
    "each by secants": lambda a: optimize.newton(
        cubic, np.ones((2, 2)), args=(a * np.eye(2),), full_output=True
    ),
    "complex": lambda a: optimize.newton(lambda z: z * z + a, 1 + 1j),
    "float32": lambda a: optimize.newton(cubic, np.float32(1), slope, (a,), tol=1e-4),
    "python floats": lambda a: optimize.brentq(lambda x: math.exp(x) - a, -5, 5),
}


@pytest.mark.parametrize("root", ROOTS.values(), ids=ROOTS)
def test_results(root):
    assert not any(raised(assert_like_scipy(root, 0.3, 2.0, 7.5)))


def square(x, a):
    return x * x - a


def double(x, a):
    return 2 * x


def picky(x, a):
    if x > 2:
        raise ValueError(f"{x} is too large")
    return x - a


FAILURES = {
    "too few steps": lambda a: optimize.brentq(cubic, 0, 9, a, maxiter=2),
    "and no error": lambda a: optimize.brentq(cubic, 0, 9, a, 1e-9, 1e-9, 2, True, False),
    "no steps": lambda a: optimize.bisect(cubic, 0, 9, a, maxiter=0, full_output=True, disp=False),
    "tolerance": lambda a: optimize.brentq(cubic, 0, 9, a, xtol=-a),
    "nan": lambda a: optimize.bisect(with_a_hole, 0, 9, a),
    "nan in the result": lambda a: optimize.root_scalar(with_a_hole, a, bracket=(0, 9)),
    "its own error": lambda a: optimize.brentq(picky, 0, 3 * a, a),
    "flat": lambda a: optimize.newton(square, 0, double, (a,)),
    "flat, with a warning": lambda a: optimize.root_scalar(square, a, x0=0, fprime=double),
    "no root": lambda a: optimize.newton(square, 0.7, double, (-a,), maxiter=4),
    "tied": lambda a: optimize.newton(square, -2, args=(a,), x1=2.0),
    "equal points": lambda a: optimize.newton(square, 1, args=(a,), x1=a),
    "some flat": lambda a: optimize.newton(square, [0, 1], double, (a,), full_output=True),
    "some late": lambda a: optimize.newton(square, [0.7, 0.7], double, (a - np.arange(0, 4, 2),)),
    "all late": lambda a: optimize.newton(square, [0.7, 0.7], args=(-a,), maxiter=3),
    "no method": lambda a: optimize.root_scalar(cubic, a),
}


@pytest.mark.parametrize("root", FAILURES.values(), ids=FAILURES)
def test_failures(root):
    assert_like_scipy(root, 1.0)


def test_an_error_can_be_caught():
    def root(a):
        try:
            return optimize.brentq(cubic, 0, 1, a)
        except ValueError:
            return -1.0

    assert assert_like_scipy(root, 1.0, 5.0)[1] == -1


def test_a_result_in_traced_code():
    def root(a):
        found = optimize.root_scalar(square, a, x0=0.7, fprime=double, maxiter=9)
        assert isinstance(found, optimize.RootResults)
        assert "root" in found
        if found.flag != "converged":
            raise RuntimeError(f"no root: {found.flag}")
        return found["root"] + found.get("iterations"), len(found)

    assert raised(assert_like_scipy(root, 2.0, -2.0)) == [None, "RuntimeError"]


@pytest.mark.parametrize(
    "root",
    [
        lambda a: optimize.brentq(cubic, 0, a, a),
        lambda a: optimize.newton(cubic, np.ones(3), slope, (a * np.arange(3),)).sum(),
        pytest.param(lambda a: optimize.newton(lambda x: cubic(x, a), a), marks=SLOW),
        pytest.param(lambda a: optimize.newton(lambda z: z * z + a, 1 + 1j).imag, marks=SLOW),
        pytest.param(
            lambda a: optimize.brentq(lambda y: optimize.brentq(cubic, -9, 9, y) - a, 0, 99),
            marks=SLOW,
        ),
    ],
)
def test_derivatives(root):
    assert_derivatives(root, 1.7)


def test_a_failure_in_a_map_leaves_the_other_elements_right():
    def roots(a):
        return to.vmap(lambda a: optimize.root_scalar(square, a, x0=0.7, fprime=double))(a)

    @to.function(strict=True)
    def results(a):
        return roots(a), to.grad(lambda a: roots(a).root.sum())(a)

    found, slopes = results(np.array([4.0, -1.0, 9.0]))
    assert list(found.flag) == ["converged", "convergence error", "converged"]
    assert_same(found.root[::2], np.array([2.0, 3.0]))
    assert_same(slopes, np.array([1 / 4, np.nan, 1 / 6]))


@pytest.mark.filterwarnings("ignore:some failed")
@pytest.mark.parametrize(
    ("root", "expected"),
    [
        (lambda a: optimize.brentq(lambda x: x - a[0] + 9 * (x > a[0] / 9), 0, 2), [np.nan, 0]),
        (
            lambda a: optimize.newton(square, [1, 0.7], double, (a * [1, -1],)).sum(),
            [1 / 4, np.nan],
        ),
        (lambda a: optimize.newton(lambda x: x + x[::-1] / 9 - a, a, lambda x: 1)[0], [np.nan] * 2),
    ],
    ids=["a jump", "an element that fails", "not elementwise"],
)
def test_no_plausible_derivative(root, expected):
    found = to.function(to.grad(root), jit_compile=False)(np.array([4.0, 1.0]))
    assert_same(found, np.array(expected))


@pytest.mark.parametrize("name", ["bracket", pytest.param("each", marks=SLOW)])
def test_it_saves_with_its_derivative(tmp_path, name):
    def total(found):
        return found["root"] if name == "bracket" else found.sum()

    root = to.function(ROOTS[name], input_signature=[to.TensorSpec((), float)])
    to.save(root, tmp_path / "root.tonce")
    loaded = to.load(tmp_path / "root.tonce")
    for transform in (lambda f: f, to.grad):
        expected = transform(lambda a: total(root(a)))(2.5)
        assert np.isclose(transform(lambda a: total(loaded(a)))(2.5), expected)


def test_open_sizes():
    def roots(a):
        return optimize.newton(cubic, a, slope, (a,)), optimize.brentq(
            lambda x: x * a.sum() - 1, 0, 9
        )

    signature = [to.TensorSpec([None], float)]
    assert_like_scipy(roots, np.ones(1), np.arange(5.0), input_signature=signature)


def test_a_constant_problem_is_solved_while_tracing():
    scaled = to.function(lambda a: a * optimize.brentq(cubic, 0, 9, 2.0), strict=True)
    assert np.isclose(scaled(3.0), 3)
    assert "while" not in str(scaled.get_concrete_function(3.0).graph)


def test_a_variable_is_read_in_each_call():
    a = to.Variable(2.0)
    root = to.function(lambda: optimize.brentq(lambda x: cubic(x, a), 0, 9), strict=True)
    assert np.isclose(root(), 1)
    a.assign(10.0)
    assert np.isclose(root(), 2)


def logged(a):
    tried = []
    root = optimize.brentq(lambda x: tried.append(x) or cubic(x, a[0]), 0, 9)
    return root, len(tried)


@pytest.mark.parametrize(
    "root",
    [
        logged,
        lambda a: optimize.root_scalar(cubic, a[0], "ridder", [0, 9]).root,
        lambda a: optimize.newton(lambda x: x * x + a[0] * 1j, 1.0),
    ],
)
def test_what_is_not_honoured_falls_back(root):
    with pytest.warns(to.FallbackWarning):
        assert to.function(root)(np.ones(1)) == root(np.ones(1))


def test_a_jump_taken_for_a_root_has_no_derivative_by_its_place():
    def root(place, level):
        return optimize.brentq(lambda x: x + np.where(x > place, 1, -1) - level, -3, 5)

    slopes = to.function(to.vmap(to.grad(root)), jit_compile=False)(np.ones(2), np.array([1, -1.0]))
    np.testing.assert_array_equal(slopes, [np.nan, 0])


def test_nor_has_a_small_jump():
    def root(a):
        return optimize.brentq(lambda z: np.where(z > a, 1e-4, -1e-4) + z - a / 2, -1, 1)

    slopes = to.function(to.vmap(to.grad(root)), jit_compile=False)(np.array([1e-7, 0.1]))
    np.testing.assert_array_equal(slopes, [np.nan, 0.5])


@SLOW
def test_a_result_can_be_the_carry_of_a_scan():
    def solved(a):
        return optimize.root_scalar(cubic, a, bracket=[0, 9])

    def roots(a):
        return to.scan(lambda last, x: (solved(x + last.root), last.root), solved(a[0]), a)[1]

    np.testing.assert_allclose(
        to.function(roots, strict=True)(np.array([2.0, 0])), [1, solved(3.0).root]
    )


@SLOW
def test_a_map_warns_at_the_callers_line_with_the_numbers_of_the_first_failure():
    def root(slope):
        return optimize.newton(lambda x: slope * x - 1, 1.0, x1=3.0, disp=False)

    with pytest.warns(RuntimeWarning, match="Tolerance of 2.0 reached") as seen:
        to.vmap(root)(np.array([1.0, 0, 0]))
    assert {each.filename for each in seen} == {__file__}
