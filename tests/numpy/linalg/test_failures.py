"""Bad matrices raise what NumPy and SciPy raise, and what cannot be kept is refused."""

import numpy as np
import pytest
import scipy.linalg as sl
from numpy import linalg as la
from support.matrices import conditioned, positive, random
from support.oracle import agree_on

import traceonce as to
from traceonce._numpy.registry import is_at_least

SINGULAR, WIDE, VECTOR = np.ones((5, 5)), random(2, 3), random(5)
WITH_NAN = np.where(np.eye(5), np.nan, 1)

ERRORS = [
    (lambda a: la.inv(a), SINGULAR, "Singular"),
    (lambda a: la.solve(a, a[0]), SINGULAR, "Singular"),
    (lambda a: la.matrix_power(a, -1), SINGULAR, "Singular"),
    (lambda a: la.cholesky(a), SINGULAR, "not positive definite.*order 2"),
    (lambda a: la.svdvals(a), WITH_NAN, "did not converge"),
    (lambda a: la.pinv(a), WITH_NAN, "did not converge"),
    (lambda a: la.eigvals(a + 0j), WITH_NAN, "infs or NaNs"),
    (lambda a: la.det(a), WIDE, "must be square"),
    (lambda a: la.eigh(a), WIDE, "must be square"),
    (lambda a: la.qr(a), VECTOR, "at least two-dimensional"),
    (lambda a: la.solve(a[:, :2], a[0]), WIDE, "a row for each equation"),
    (lambda a: la.lstsq(a, a[0]), WIDE, "Incompatible dimensions"),
    (lambda a: la.cond(a[:0]), WIDE, "empty"),
    (lambda a: la.inv(a.astype(np.float16)), SINGULAR, "float16"),
    (lambda a: la.norm(a, 3), WIDE, "Invalid norm order"),
    (lambda a: la.norm(a, "fro"), VECTOR, "Invalid norm order"),
    (lambda a: la.qr(a, "thin"), WIDE, "Unrecognized mode"),
    (lambda a: la.eigvalsh(a, "X"), SINGULAR, "UPLO"),
    (lambda a: la.matrix_power(a, 0.5), SINGULAR, "integer"),
    (lambda a: la.cross(a.T, a.T), WIDE, "3-dimensional"),
    (lambda a: sl.solve(a, a), WITH_NAN, "infs or NaNs"),
    (lambda a: sl.solve(a, a, assume_a="sparse"), SINGULAR, "structure"),
    (lambda a: sl.solve(a, a, assume_a="pos"), SINGULAR, "not positive definite"),
    (lambda a: sl.solve_triangular(a - 1, a), SINGULAR, "Singular"),
    (lambda a: sl.solve_banded((1, 1), a, a[0]), SINGULAR, "diagonals"),
    (lambda a: sl.cho_factor(a), WIDE, "must be square"),
    (lambda a: sl.eigh(a, a), SINGULAR, "not positive definite"),
    (lambda a: sl.pinv(a, atol=-1.0), WIDE, "positive"),
]


@pytest.mark.parametrize("open_sizes", [False, True])
@pytest.mark.parametrize(("fn", "matrix", "message"), ERRORS)
def test_errors(fn, matrix, message, open_sizes):
    with pytest.raises((ValueError, TypeError)) as plain:
        fn(matrix)
    specs = [to.TensorSpec((None,) * matrix.ndim, float)] if open_sizes else None
    with pytest.raises(plain.type, match=message) as traced:
        to.function(fn, input_signature=specs, jit_compile=False)(matrix)
    assert traced.type is plain.type and __file__ in str(traced.value)


@pytest.mark.parametrize("function", [la.cholesky, la.inv])
def test_one_bad_matrix_of_a_stack_raises_in_compiled_code(function):
    good = positive(conditioned(3, 5, 5))
    given = [(np.stack([*good, SINGULAR]),), (random(1, 2, 3),), (good,)]
    found = agree_on(lambda a: function(a), given, open_sizes=True, raises=np.linalg.LinAlgError)
    assert [isinstance(each, la.LinAlgError) for each in found] == [True, True, False]


@pytest.mark.parametrize("order", [2, 5])
@pytest.mark.parametrize("function", [la.cholesky, la.inv])
def test_a_gradient_raises_though_the_value_is_unused(function, order):
    slope = to.function(to.grad(lambda a: function(a).sum()), jit_compile=False)
    with pytest.raises(la.LinAlgError):
        slope(np.ones((order, order)))


def test_a_branch_that_is_not_taken_does_not_raise():
    def logarithm(a):
        return to.cond(a[0, 0] > 0, lambda: np.log(la.cholesky(a)[0, 0]), lambda: a[0, 0])

    stack = np.stack([np.eye(2) * 4, -np.eye(2)])
    np.testing.assert_allclose(to.vectorized_map(logarithm, stack), [np.log(2), -1])


@pytest.mark.parametrize("jit_compile", [False, True])
def test_an_infinite_matrix_never_reaches_an_iteration(jit_compile):
    """NumPy's own SVD may not return from these."""
    a = np.where(np.eye(3), np.inf, 1)
    factors = to.function(la.svd, jit_compile=jit_compile)(a)
    assert all(np.isnan(each).all() for each in factors)
    with pytest.raises(la.LinAlgError, match="Least Squares"):
        to.function(lambda a: la.lstsq(a, a)[0], jit_compile=jit_compile)(a)


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda a: sl.eig(a), r"a \+ 0j"),
        (lambda a: la.qr(a, "raw"), "raw"),
        (lambda a: sl.qr(a, pivoting=True), "pivoting"),
        (lambda a: sl.lu_factor(a[1:]), "square"),
        (lambda a: sl.eigh(a, subset_by_value=(0, 1)), "subset_by_value"),
        pytest.param(
            lambda a: sl.lstsq(a[:, :2], a[0])[1],
            "residual",
            marks=pytest.mark.skipif(is_at_least("scipy", 1, 18), reason="SciPy gives NaN"),
        ),
    ],
)
def test_refusals(fn, message):
    with pytest.raises(to.TraceError, match=message):
        to.function(fn, jit_compile=False, strict=True)(SINGULAR)


def test_pivots_are_checked():
    solve = to.function(lambda lu, pivots: sl.lu_solve((lu, pivots), lu), jit_compile=False)
    with pytest.raises(ValueError, match="pivots"):
        solve(np.eye(5), np.arange(5) * 10**6)
