"""Linear algebra gives the values, dtypes and errors of NumPy and SciPy."""

import numpy as np
import pytest
import scipy.linalg as sl
from numpy import linalg as la
from support.matrices import RECTANGULAR, SQUARE, UNSTACKED, conditioned, dominant, positive, random
from support.oracle import agree, agree_on, assert_same

import traceonce as to
from traceonce._passes.lower.lower import lower

SQUARES = [(2, 6, 6), (1, 1, 1), (1, 30, 30)]
SHAPES = (
    dict.fromkeys(SQUARE, SQUARES)
    | {name: [*SQUARES, (2, 5, 3), (1, 2, 7), (1, 0, 3)] for name in RECTANGULAR}
    | {name: [(7, 3), (3, 5), (4, 4)] for name in UNSTACKED}
)
ROWS = SQUARE | RECTANGULAR | UNSTACKED
DTYPES = ["float32", "float64", "complex64", "complex128"]


def calls(shapes, dtype):
    return [(conditioned(*s, dtype=dtype), random(*s[:-1], 2, dtype=dtype)) for s in shapes]


def tolerances(dtype):
    return dict.fromkeys(("rtol", "atol"), 3e-4 if np.finfo(dtype).bits == 32 else 1e-10)


def interpreted(fn, *args, open_sizes=False):
    specs = [to.TensorSpec((None,) * x.ndim, x.dtype) for x in args] if open_sizes else None
    return to.function(fn, input_signature=specs, jit_compile=False)


@pytest.mark.parametrize("dtype", ["float64", pytest.param("complex64", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ROWS)
def test_interpreted(name, dtype):
    given = calls(SHAPES[name], dtype)
    function = interpreted(ROWS[name], *given[0], open_sizes=True)
    for args in given:
        assert_same(function(*args), ROWS[name](*args), **tolerances(dtype))


@pytest.mark.slow
@pytest.mark.parametrize("open_sizes", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ROWS)
def test_compiled(name, dtype, open_sizes):
    shapes = SHAPES[name] if open_sizes else [(3, 3)]
    found = agree_on(ROWS[name], calls(shapes, dtype), open_sizes=open_sizes, **tolerances(dtype))
    assert not any(isinstance(each, Exception) for each in found)


def square_routines(a, p, b):
    options = {"check_finite": False}
    return (
        sl.solve(a, b, **options),
        sl.solve_triangular(p, b[:, 0], trans=1, **options),
        sl.cholesky(p, **options),
        sl.eigh(a, driver="evd", **options),
        sl.eigh(a, **options),
        sl.eig(a, right=a.dtype.kind == "c", **options),
    )


def rectangular_routines(a, b):
    options = {"check_finite": False}
    solution, _, rank, _ = sl.lstsq(a, b, **options)
    return sl.qr(a, **options), sl.svd(a, **options), solution, np.int64(rank)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_each_native_routine(dtype):
    given = [(a, dominant(a), b) for a, b in calls([(6, 6), (1, 1), (0, 0), (40, 40)], dtype)]
    found = agree_on(square_routines, given, open_sizes=True, **tolerances(dtype))
    given = calls([(9, 4), (4, 9), (0, 3), (3, 0), (60, 30)], dtype)
    found += agree_on(rectangular_routines, given, open_sizes=True, **tolerances(dtype))
    assert all(isinstance(each, tuple) for each in found)


def test_stacks_of_any_length():
    def fn(a, b):
        return la.solve(a, b), la.solve(a[:1], b), la.eigvalsh(a), la.slogdet(a)

    agree_on(fn, calls([(3, 5, 5), (0, 5, 5), (2, 0, 0), (700, 6, 6)], "float64"), open_sizes=True)


@pytest.mark.parametrize(("order", "dtype"), [(1, "float64"), (2, "complex128"), (4, "float32")])
def test_tiny_matrices(order, dtype):
    def fn(a, p, b):
        return la.solve(a, b), la.det(a), la.cholesky(p)

    ((a, b),) = calls([(19, order, order)], dtype)
    agree(fn, a, positive(a), b)


@pytest.mark.parametrize("function", [la.inv, la.cholesky])
def test_a_tiny_singular_matrix_raises(function):
    singular = [[[1, 2, 3], [2, 4, 6], [3, 6, 10]], np.zeros((3, 3)), np.ones((3, 3))]
    found = agree_on(
        lambda a: function(a),
        [(np.array(each, float),) for each in singular],
        raises=np.linalg.LinAlgError,
    )
    assert all(isinstance(each, la.LinAlgError) for each in found)


def test_a_map_of_tiny_solves_calls_no_library():
    graph = to.function(to.vmap(la.solve)).get_concrete_function(random(99, 3, 3), random(99, 3))
    assert not {"lu", "triangular_solve", "swap_rows", "map"} & {
        node.op.name for node in lower(graph.graph).walk()
    }


@pytest.mark.parametrize("bands", [(1, 1), (2, 0)])
def test_banded(bands):
    def ab(order):
        return random(3, order) + 5 * (np.arange(3) == bands[1])[:, None]

    given = [(ab(n), random(n, 2)) for n in (1, 2, 9, 0)] + [(np.zeros((3, 4)), random(4, 2))]
    found = agree_on(
        lambda ab, b: sl.solve_banded(bands, ab, b),
        given,
        open_sizes=True,
        may_raise=np.linalg.LinAlgError,
    )
    assert [isinstance(each, la.LinAlgError) for each in found] == [False] * 4 + [True]


def test_some_of_the_eigenvalues():
    def fn(a):
        return sl.eigh(a, subset_by_index=[a.shape[0] - 3, a.shape[0] - 2])

    found = agree_on(fn, [(random(n, n),) for n in (3, 40, 2)], open_sizes=True, raises=ValueError)
    assert isinstance(found[-1], ValueError)


def test_least_squares_has_residuals_only_at_full_rank():
    deficient = np.repeat(random(6, 1), 2, axis=1)
    given = [(random(6, 2), random(6)), (deficient, random(6)), (random(2, 2), random(2))]
    found = agree_on(lambda a, b: la.lstsq(a, b), given, open_sizes=True)
    assert [each[1].size for each in found] == [1, 0, 0]


@pytest.mark.parametrize(
    "matrix",
    [
        np.zeros((2, 2)),
        np.diag([-1e10, -1.0]),
        np.array([[1, 1e8], [0, -1.0]]),
        np.array([[-49.0, 24], [-64, 31]]),
        np.array([[-1e6, 0, 0], [1e6, -1, 0], [0, 1, -1e-3]]),
        np.full((2, 2), np.nan),
        np.stack([random(5, 5) * scale for scale in (1e-9, 1, 30)]),
    ],
)
def test_hard_exponentials(matrix):
    assert_same(interpreted(lambda a: sl.expm(a))(matrix), sl.expm(matrix))


ORDERS = [None, 1, -1, 2, -2, np.inf, -np.inf]
OTHERS = {
    "vector norms": lambda a: [
        la.norm(a, p, -1, keep) for p in (*ORDERS, 0, 0.5, 3) for keep in (False, True)
    ],
    "matrix norms": lambda a: [
        la.norm(a, p, (2, 0), keep) for p in (*ORDERS, "fro", "nuc") for keep in (False, True)
    ],
    "whole norms": lambda a: (la.norm(a), la.norm(a[0], 2), la.vector_norm(a, axis=(0, 2), ord=3)),
    "scipy norms": lambda a: (sl.norm(a), sl.norm(a[0, 0]), sl.norm(a[0], 1), sl.norm(a, axis=1)),
    # Older releases of NumPy give some of these a complex dtype.
    "cond": lambda a: [la.cond(a[:, :3], p).real for p in (*ORDERS, "fro")],
    "singular cond": lambda a: (la.cond(a[0, :3] * 0), la.cond(a[0, :3] * 0, 1).real),
    "rank": lambda a: (la.matrix_rank(a[0, 0]), la.matrix_rank(a, rtol=[0.5, 0.01])),
    "multi_dot": lambda a: (
        la.multi_dot([a[0], a[1].T, a[0], a[1].T]),
        la.multi_dot([a[0, 0], a[1].T, a[0, :, 0]]),
    ),
    "tensorsolve": lambda a: la.tensorsolve(a[:, :, :2].reshape(2, 4, 2), a[0, :, 0], axes=(2, 0)),
    "tensorinv": lambda a: la.tensorinv(a[:, :, :2].reshape(4, 2, 2), 1),
    "broadcast": lambda a: la.solve(a[:, None, :3], a[:, :3, :2]),
    "parts": lambda a: (la.diagonal(a, offset=1), la.trace(a), la.outer(a[0, 0], a[1, :, 0])),
    "cross": lambda a: la.cross(a[0], a[1, 0]),
    "integer powers": lambda a: la.matrix_power(a[:, :3], 3),
    "permutations": lambda a: (sl.lu(a[0, :3]), sl.lu(a[1, :3], p_indices=True)),
    "structures": lambda a: [
        sl.solve(a[0, :3], a[1, 0], assume_a=each, transposed=a.dtype.kind != "c")
        for each in ("diagonal", "tridiagonal", "upper triangular", "lower triangular", "gen")
    ],
    "scipy qr": lambda a: (sl.qr(a[0]), sl.qr(a[0], mode="r"), sl.svd(a[0], full_matrices=False)),
    "scipy residual": lambda a: sl.lstsq(a[0], a[1, :, 0]),
    "toeplitz": lambda a: (sl.toeplitz(a[0, 0]), sl.toeplitz(a[:, 0], a[1, :, 0])),
    "circulant": lambda a: (sl.circulant(a[0, 0]), sl.hankel(a[0, 0], a[1, :, 0])),
    "block_diag": lambda a: sl.block_diag(a[0], a[1, 0], [[2]], a[1, 0, 0]),
}


@pytest.mark.parametrize("dtype", ["float32", "int64", "complex128"])
@pytest.mark.parametrize("name", OTHERS)
def test_other_functions(name, dtype):
    a = (random(2, 4, 3, dtype=np.result_type(dtype, 1.0)) * 20).astype(dtype)
    with np.errstate(all="ignore"):
        expected = OTHERS[name](a)
    found = interpreted(OTHERS[name], a, open_sizes=dtype != "int64")(a)
    assert_same(found, expected, *[2e-4 if dtype == "float32" else 1e-9] * 2)


@pytest.mark.parametrize(("order", "columns", "dtype"), [(11, 11, "float64"), (24, 23, "float32")])
def test_a_short_triangular_solve_takes_every_option(order, columns, dtype):
    def solves(a, b):
        return [sl.solve_triangular(a, b, *flags) for flags in np.ndindex(2, 2, 2)]

    a = (random(order, order) / order + np.eye(order) * 2).astype(dtype)
    arguments = a, random(order, columns, dtype=dtype)
    agree_on(solves, [arguments], modes=["compiled"], **tolerances(dtype))
