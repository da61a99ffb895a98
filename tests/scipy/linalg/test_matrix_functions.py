"""Roots and logarithms of matrices, and the equations of Sylvester and Lyapunov."""

import numpy as np
import pytest
import scipy.linalg as sl
from support.derivatives import check_derivatives
from support.matrices import random
from support.oracle import agree, agree_on, assert_same

import traceonce as to


def shifted(order, *stack):
    """Matrices with real and complex eigenvalues, all in the right half-plane."""
    return random(*stack, order, order, seed=order) + 3 * order**0.5 * np.eye(order)


TURN = np.array([[-1.0, -0.2], [0.2, -1.0]])
JORDAN = 2 * np.eye(3) + np.eye(3, k=1)
MATRICES = {
    "general": shifted(6),
    "stack": shifted(3, 2) * np.array([1, 1e6])[:, None, None],
    "complex": random(4, 4) + 1j * random(4, 4, seed=1),
    "single": np.array([[2, 1], [0.5, 3]], np.float32),
    "integers": np.array([[2, 1], [1, 3]]),
    "near the cut": TURN,
    "defective": JORDAN,
    "far from normal": np.array([[1, 1e9], [0, 3]]),
}
MODES = [["interpreted"], pytest.param(["compiled"], marks=pytest.mark.slow)]


def everything(a):
    return sl.sqrtm(a), sl.logm(a), sl.solve_continuous_lyapunov(a, a * a)


@pytest.mark.filterwarnings("ignore:logm result may be inaccurate")
@pytest.mark.parametrize("modes", MODES)
@pytest.mark.parametrize("name", MATRICES)
def test_values(name, modes):
    tolerance = 1e-5 if name == "single" else None
    agree(everything, MATRICES[name], modes=modes, rtol=tolerance, atol=tolerance)


def test_compiled():
    def fn(a):
        return sl.sqrtm(a), sl.solve_sylvester(a, a, a.T)

    agree(fn, shifted(12), modes=["compiled"])


@pytest.mark.slow
def test_every_size_compiled():
    def fn(a, b, q):
        return sl.sqrtm(a), sl.logm(b), sl.solve_sylvester(a, b, q)

    calls = [(shifted(m), shifted(n), random(m, n)) for m, n in [(5, 2), (1, 1), (30, 7)]]
    agree_on(fn, calls, open_sizes=True, modes=["compiled"])


@pytest.mark.parametrize("modes", MODES)
@pytest.mark.parametrize(
    ("fn", "a", "raises"),
    [
        (lambda a: sl.sqrtm(a), np.diag([4.0, 0, 0]), ()),
        (lambda a: sl.sqrtm(a), np.zeros((0, 0)), ()),
        (lambda a: sl.sqrtm(a), np.ones((2, 3)), np.linalg.LinAlgError),
        (lambda a: sl.logm(a), np.ones((2, 3)), ValueError),
        (lambda a: sl.logm(a), np.full((2, 2), np.nan), ValueError),
        (lambda a: sl.solve_sylvester(a, a, a[:1]), JORDAN, ValueError),
        (lambda a: sl.solve_sylvester(a * np.inf, a, a), JORDAN, ValueError),
        (lambda a: sl.solve_sylvester(a, a[0] + 1, np.ones((3, 3))), shifted(3, 2), ()),
        (lambda a: a + sl.sqrtm(-np.eye(2)), TURN, ()),
    ],
)
def test_edges(fn, a, raises, modes):
    agree(fn, a, raises=raises, modes=modes)


@pytest.mark.filterwarnings("ignore:.*singular", "ignore:logm result")
@pytest.mark.parametrize(
    ("function", "a", "words"),
    [
        (sl.sqrtm, np.diag([1.0, -4]), "is complex"),
        (sl.logm, np.diag([1.0, -4]), "is complex"),
        (sl.logm, TURN.astype(np.float32), "is complex if"),
        (sl.sqrtm, np.eye(2, k=1), "singular"),
        (sl.logm, np.diag([1.0, 0]), "singular"),
    ],
)
def test_python_takes_over_where_the_data_decide(function, a, words):
    def fn(a):
        return function(a)

    with pytest.raises(to.TraceError, match=words):
        to.function(fn, strict=True, jit_compile=False)(a)
    with pytest.raises(to.TraceError, match=words):
        to.function(to.grad(lambda a: fn(a).sum()), strict=True, jit_compile=False)(a)
    with pytest.warns(to.FallbackWarning, match=words):
        assert_same(to.function(fn, jit_compile=False)(a), fn(a))


FUNCTIONS = {
    "sqrtm": lambda a: sl.sqrtm(a),
    "logm": lambda a: sl.logm(a),
    "sylvester": lambda a: sl.solve_sylvester(a, a[:2, :2].T, a[:, :2] ** 2),
    "complex": lambda a: abs(sl.sqrtm(a + 1j * a.T) + sl.solve_continuous_lyapunov(a + 1j, a + 2j)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize(
    ("a", "modes"),
    [
        (2 * np.eye(3), ["forward"]),
        pytest.param(2 * np.eye(3), ["reverse"], marks=pytest.mark.slow),
        *(
            pytest.param(a, ["forward", "reverse"], marks=pytest.mark.slow)
            for a in (JORDAN, shifted(4))
        ),
    ],
)
def test_derivatives_to_the_second_order(name, a, modes):
    check_derivatives(FUNCTIONS[name], a, modes=modes)


@pytest.mark.slow
def test_a_singular_equation_has_no_derivative():
    slopes = to.grad(lambda a: sl.sqrtm(a).sum() + sl.solve_sylvester(a, a, a).sum())
    found = to.vectorized_map(slopes, np.array([np.diag([1.0, 0]), np.eye(2)]))
    assert np.isnan(found[0]).all()
    assert_same(found[1], np.full((2, 2), 0.5))


@pytest.mark.slow
def test_saved_and_differentiated(tmp_path):
    spec = to.TensorSpec((None, None), np.float64)
    to.save(to.function(everything, input_signature=[spec]), tmp_path / "f.tonce")
    loaded, a, direction = to.load(tmp_path / "f.tonce"), shifted(5), random(5, 5)
    assert_same(loaded(a), everything(a))
    root, logarithm, _ = to.jvp(loaded, (a,), (direction,))[1]
    assert_same(root @ sl.sqrtm(a) + sl.sqrtm(a) @ root, direction)
    assert_same(sl.expm_frechet(sl.logm(a), logarithm)[1], direction)


def test_sqrtm_itself_can_be_decorated():
    root = to.function(sl.sqrtm, strict=True, jit_compile=False)
    np.testing.assert_allclose(root(np.diag([4.0, 9])), np.diag([2, 3]))
