import numpy as np
import pytest
import scipy.optimize
from support.oracle import assert_same

import traceonce as to

MIXING = np.array([[3.0, 1.0, 0.0], [-1.0, 2.0, 0.5], [0.0, 0.2, 4.0]])
POINT = np.array([0.7, 1.3, 2.1])


def cube_root(a, **options):
    """The solver hides its work, so only the equation can give a derivative."""
    return to.custom_root(lambda x: x**3 - a, a, lambda _, x: np.cbrt(x), **options)


def by_callback(a):
    def solve(_, guess):
        return to.numpy_function(np.cbrt, [guess], guess)

    return to.custom_root(lambda x: x**3 - a, a, solve)


def coupled(a, **options):
    def residual(x):
        return (MIXING * a) @ x**3 - np.sin(a)

    return to.custom_root(residual, a, lambda *_: plain_coupled(a), **options)


def plain_coupled(a):
    return np.cbrt(np.linalg.solve(MIXING * a, np.sin(a)))


def richardson(product, right, root, transposed):
    """Uses only the product, in a loop whose derivative would be wrong at zero."""
    matrix = np.stack([product(unit) for unit in np.eye(3)], axis=1)
    inverse = to.stop_gradient(np.linalg.inv(matrix)) * 0.999
    y = np.zeros(3)
    while np.abs(product(y) - right).max() > 1e-14 * np.abs(right).max():
        y = y + inverse @ (right - product(y))
    return y


def outside_solver(a):
    def linear_solve(product, right, root, transposed):
        matrix = MIXING * a * 3 * root**2
        return to.numpy_function(np.linalg.solve, [matrix.T if transposed else matrix, right], a)

    return coupled(a, linear_solve=linear_solve)


def nest(a):
    def residual(x):
        return {"sum": x["sum"] - x["roots"].sum(), "roots": x["roots"] ** 2 - a}

    found = to.custom_root(residual, None, lambda *_: {"roots": a**0.5, "sum": np.sum(a**0.5)})
    return found["roots"] * found["sum"]


def with_conjugate(a):
    def residual(z):
        return z * z + 0 * z.conj() - (a + 1j)

    return to.custom_root(residual, a, lambda *_: np.sqrt(a + 1j)).imag


def newton(residual, x):
    while abs(residual(x)) > 1e-14:
        x = x - residual(x) / to.grad(residual)(x)
    return x


def mapped(a):
    def one(b):
        return to.custom_root(lambda x: x * x - b * a[0], 1.0, newton)

    return to.vectorized_map(one, a)


def nested(a):
    return to.custom_root(lambda x: cube_root(x) - a, a, lambda *_: a**3)


def in_a_loop(a):
    return to.scan(lambda x, b: (cube_root(x + b), x), a[0], a)[1]


SLOW = pytest.mark.slow
CASES = [
    (cube_root, np.cbrt),
    (by_callback, np.cbrt),
    (coupled, plain_coupled),
    (outside_solver, plain_coupled),
    (mapped, lambda a: np.sqrt(a * a[0])),
    pytest.param(lambda a: coupled(a, linear_solve=richardson), plain_coupled, marks=SLOW),
    pytest.param(nest, lambda a: a**0.5 * np.sum(a**0.5), marks=SLOW),
    pytest.param(with_conjugate, lambda a: np.sqrt(a + 1j).imag, marks=SLOW),
    pytest.param(nested, lambda a: a**3, marks=SLOW),
    pytest.param(
        in_a_loop, lambda a: to.scan(lambda x, b: (np.cbrt(x + b), x), a[0], a)[1], marks=SLOW
    ),
    pytest.param(
        lambda a: to.vmap(lambda b: to.vmap(lambda c: outside_solver(a * b + c))(a / 9))(a),
        lambda a: to.vmap(lambda b: to.vmap(lambda c: plain_coupled(a * b + c))(a / 9))(a),
        marks=SLOW,
    ),
    pytest.param(
        lambda a: to.vmap(lambda b: to.vmap(lambda c: coupled(a * b + c))(a / 9))(a),
        lambda a: to.vmap(lambda b: to.vmap(lambda c: plain_coupled(a * b + c))(a / 9))(a),
        marks=SLOW,
    ),
]


def derivatives(fn, *, jit_compile=False):
    """The value, and derivatives in every order of the two modes."""

    def total(a):
        return np.sum(np.sin(fn(a)))

    def forward(f):
        return lambda a: to.jvp(f, (a,), (POINT[::-1],))[1]

    def reverse(f):
        return lambda a: to.grad(f)(a) @ POINT

    firsts = [forward(total), reverse(total)]
    every = [fn, *firsts, *(mode(f) for mode in (forward, reverse) for f in firsts)]
    return to.function(lambda a: [f(a) for f in every], strict=True, jit_compile=jit_compile)(POINT)


@pytest.mark.parametrize(("implicit", "explicit"), CASES)
def test_derivatives_match_the_closed_form(implicit, explicit):
    assert_same(derivatives(implicit), derivatives(explicit), 1e-9, 1e-9)


@SLOW
@pytest.mark.parametrize("implicit", [coupled, outside_solver])
def test_compiled_derivatives(implicit):
    assert_same(derivatives(implicit, jit_compile=True), derivatives(plain_coupled), 1e-9, 1e-9)
    for transform in (to.hessian, to.laplacian):
        assert_same(transform(implicit)(POINT), transform(plain_coupled)(POINT), 1e-9, 1e-9)


def test_any_order_outside_a_function():
    assert cube_root(8.0) == 2
    assert np.isclose(to.grad(to.grad(to.grad(cube_root)))(8.0), 10 / 27 * 8 ** (-8 / 3))


def test_a_variable_and_a_tape():
    a = to.Variable(8.0)
    with to.GradientTape() as tape:
        root = to.custom_root(lambda x: x**3 - a, 1.0, newton)
    assert np.isclose(tape.gradient(root, a), 1 / 12)


def test_only_what_moves_needs_a_derivative():
    def root(a, b):
        def residual(x):
            return x - a * np.sqrt(b) - to.numpy_function(np.cos, [b], float)

        return to.custom_root(residual, a, lambda *_: a * np.sqrt(b) + np.cos(b))

    assert to.grad(root)(2.0, 0.0) == 0
    with pytest.raises(to.TraceError, match="numpy_function"):
        to.grad(root, 1)(2.0, 1.0)
    with pytest.raises(to.TraceError, match="numpy_function"):
        to.jvp(root, (2.0, 1.0), (1.0, 1.0))


@pytest.mark.parametrize("size", [(), (2,)])
def test_a_failure_or_a_singular_jacobian_spoils_only_its_own_element(size):
    def root(a):
        def solve(_, guess):
            return np.cbrt(guess), a < 5, "more"

        x, _, more = to.custom_root(lambda x: x**3 - a, np.full(size, a), solve, full_output=True)
        assert more == "more"
        return np.mean(x)

    @to.function(strict=True, jit_compile=False)
    def slopes(a):
        roots = to.vmap(root)
        return to.grad(lambda a: roots(a).sum())(a), to.jvp(roots, (a,), (np.ones(3),))[1]

    for found in slopes(np.array([0.0, 1.0, 8.0])):
        np.testing.assert_allclose(found, [np.nan, 1 / 3, np.nan])


@pytest.mark.parametrize("linear_solve", [None, lambda _, right, root, t: right / (3 * root**2)])
def test_it_saves_with_open_sizes(tmp_path, linear_solve):
    signature = [to.TensorSpec([None], float)]
    root = to.function(lambda a: cube_root(a, linear_solve=linear_solve), input_signature=signature)
    to.save(root, tmp_path / "root.tonce")
    loaded = to.load(tmp_path / "root.tonce")
    assert_same(to.grad(lambda a: loaded(a).sum())(POINT), POINT ** (-2 / 3) / 3)


def test_scipy_may_solve_in_a_callback():
    def root(a):
        def outside(a):
            return scipy.optimize.brentq(lambda x: x * np.exp(x) - a, 0, 9)

        def solve(_, guess):
            return to.numpy_function(outside, [a], float)

        return to.custom_root(lambda x: x * np.exp(x) - a, 0.0, solve)

    assert np.isclose(to.grad(root)(np.e), 1 / (2 * np.e))


def writes(x, seen=to.Variable(0.0)):  # noqa: B008
    seen.assign(x)
    return x


@pytest.mark.parametrize(
    ("residual", "solve", "options", "error", "message"),
    [
        (1.0, newton, {}, TypeError, "residual must be a function"),
        (np.sin, newton, {"linear_solve": 1}, TypeError, "linear_solve must be a function"),
        (np.sin, lambda *_: 1, {}, to.TraceError, "floating-point"),
        (np.sin, lambda *_: 0.0, {"full_output": True}, to.TraceError, "converged"),
        (lambda x: x * POINT, lambda *_: 0.0, {}, ValueError, "the residual has shape"),
        (lambda x: x * 1j, lambda *_: 0.0, {}, to.TraceError, "the residual has dtype"),
        (writes, lambda *_: 0.0, {}, to.TraceError, "must not write"),
    ],
)
def test_bad_input(residual, solve, options, error, message):
    with pytest.raises(error, match=message):
        to.custom_root(residual, 0.0, solve, **options)
