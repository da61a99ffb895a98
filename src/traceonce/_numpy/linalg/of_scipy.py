"""The common functions of `scipy.linalg`. Like SciPy's, they keep single precision.

An `overwrite_` keyword only permits an argument to be destroyed, so it changes nothing here.
"""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from traceonce._errors import TraceError
from traceonce._graph import sizes
from traceonce._graph.leaves import from_size, results
from traceonce._graph.node import Node
from traceonce._graph.types import FLOAT32, FLOAT64, INT64, is_inexact
from traceonce._numpy.linalg import checked
from traceonce._numpy.linalg.norms import norm
from traceonce._numpy.linalg.of_numpy import refuse_real, residuals_if_unique
from traceonce._numpy.registry import implements, invoke, unsupported
from traceonce._numpy.values import (
    as_array,
    error,
    ordered,
    python_int,
    require,
    result,
    same_size,
    size_of,
)
from traceonce._ops import elementwise as ew
from traceonce._ops.complex_numbers import conjugate, real_part
from traceonce._ops.contraction import matmul, swap
from traceonce._ops.linalg import functions
from traceonce._ops.linalg.exponential import exponential
from traceonce._ops.linalg.factors import LU, QR
from traceonce._ops.linalg.matrices import (
    adjoint,
    identity_like,
    in_triangle,
    is_finite,
    join_rows,
    mirrored,
    over_matrix,
    positions,
    stack_type,
    triangle,
)
from traceonce._ops.linalg.solves import BandedSolve, Solve, SwapRows, TriangularSolve
from traceonce._ops.linalg.spectra import Eigh
from traceonce._ops.reductions import reduce
from traceonce._ops.shaping import (
    broadcast,
    broadcast_together,
    conform,
    full,
    with_item,
    with_rank,
)
from traceonce._tracing.tracer import Kind, node_of, refusal, wrap


def _finite(node: Node) -> Node:
    if not is_inexact(node.dtype):
        return node
    return require(node, is_finite(node), ValueError, "array must not contain infs or NaNs")


def _operands(check_finite: bool, *values: Any) -> list[Node]:
    nodes = [_finite(node) if check_finite else node for node in map(node_of, values)]
    dtype = np.result_type(FLOAT32, *(node.dtype for node in nodes))
    return [ew.convert(node, dtype) for node in nodes]


def _matrix(a: Any, check_finite: bool) -> Node:
    return checked.matrices(_operands(check_finite, a)[0], ValueError)


def _square(node: Node) -> Node:
    return checked.square(node, ValueError)


def _double(node: Node) -> Node:
    return ew.convert(node, np.result_type(node.dtype, FLOAT64))


def _result(node: Node) -> Any:
    return result(node, ordered("F"))


def _choice(options: dict[Any, Any], key: Any, what: str) -> Any:
    if key not in options:
        raise error(ValueError, f"{key!r} is not a recognized {what}")
    return options[key]


def _with_trans(matrix: Node, trans: Any) -> tuple[Node, bool]:
    """The matrix to solve with, and whether it is to be transposed."""
    code = _choice({0: 0, 1: 1, 2: 2, "N": 0, "T": 1, "C": 2}, trans, "`trans`")
    return conjugate(matrix) if code == 2 else matrix, code > 0


def _solve_triangle(op: TriangularSolve, matrix: Node, right: Node) -> Node:
    def solution(columns: Node) -> Node:
        found = checked.apply(op, matrix, columns)
        return found if op.unit else checked.nonsingular(found, matrix)

    return checked.by_columns(right, matrix.shape[-1], solution)


def _solve_factored(factor: Node, right: Node, *, lower: bool) -> Node:
    def solution(columns: Node) -> Node:
        for is_adjoint in (not lower, lower):
            matrix = conjugate(factor) if is_adjoint else factor
            columns = checked.apply(TriangularSolve(lower, is_adjoint), matrix, columns)
        return columns

    return checked.by_columns(right, factor.shape[-1], solution)


def _solve_assuming(structure: Any, a: Node, b: Node, lower: bool, transposed: bool) -> Node:
    """Only the part of the matrix that its structure names is read."""
    if structure in ("pos", "positive definite"):
        return _solve_factored(checked.cholesky(a, lower=lower), b, lower=lower)
    if structure in ("lower triangular", "upper triangular"):
        return _solve_triangle(TriangularSolve(structure.startswith("lower"), transposed), a, b)
    if structure in ("sym", "symmetric"):
        a = ew.where(in_triangle(a, lower=lower), a, swap(a))
    elif structure in ("her", "hermitian"):
        a = mirrored(a, lower=lower)
    elif structure in ("diagonal", "tridiagonal"):
        row, column = positions(a)
        a = ew.where(ew.absolute(row - column) <= int(structure == "tridiagonal"), a, 0)
    elif structure not in (None, "gen", "general", "banded"):
        raise error(ValueError, f"{structure!r} is not a recognized matrix structure")
    return checked.solve(a, b, transposed=transposed)


@implements("scipy.linalg.solve")
def _solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Any:
    a, b = np.atleast_2d(as_array(a)), np.atleast_1d(as_array(b))
    if np.result_type(a, b).kind not in "fc":
        a = a.astype(float)
    matrix, right = _operands(check_finite, a, b)
    return _result(_solve_assuming(assume_a, _square(matrix), right, bool(lower), bool(transposed)))


@implements("scipy.linalg.inv")
def _inv(
    a: Any,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: str | None = None,
    lower: bool = False,
) -> Any:
    matrix = _square(*_operands(check_finite, a))
    return _result(_solve_assuming(assume_a, matrix, identity_like(matrix), bool(lower), False))


@implements("scipy.linalg.solve_triangular")
def _solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    matrix, right = _operands(check_finite, a, b)
    matrix, transposed = _with_trans(_square(matrix), trans)
    op = TriangularSolve(bool(lower), transposed, bool(unit_diagonal))
    return _result(_solve_triangle(op, matrix, right))


@implements("scipy.linalg.solve_banded")
def _solve_banded(
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    below, above = map(operator.index, l_and_u)
    if min(below, above) < 0:
        raise error(ValueError, "the numbers of lower and upper diagonals cannot be negative")
    ab, b = (x if x.dtype.kind in "fc" else x.astype(float) for x in map(as_array, (ab, b)))
    bands, right = _operands(check_finite, ab, b)
    shape = with_item(checked.matrices(bands, ValueError).shape, bands.rank - 2, below + above + 1)
    bands = conform(bands, shape, "`ab` must have a row for each of the l + u + 1 diagonals")

    def has_no_nan(node: Node) -> Node:
        return over_matrix(is_finite(node), "multiply")

    def solution(columns: Node) -> Node:
        x = checked.apply(BandedSolve(below, above), bands, columns)
        stacks = (broadcast(each, (*x.shape[:-2], *each.shape[-2:])) for each in (bands, columns))
        was_finite = ew.bitwise_and(*map(has_no_nan, stacks))
        is_nan = ew.not_equal(x, x)
        is_singular = was_finite & over_matrix(is_nan, "multiply") & over_matrix(is_nan, "add")
        return checked.provided(x, ~is_singular, "singular matrix")

    return _result(checked.by_columns(right, bands.shape[-1], solution))


@implements("scipy.linalg.cholesky")
def _cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    matrix = _square(*_operands(check_finite, np.atleast_2d(a)))
    return _result(checked.cholesky(matrix, lower=bool(lower)))


@implements("scipy.linalg.cho_factor")
def _cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    matrix = _square(*_operands(check_finite, np.atleast_2d(a)))
    factor = checked.cholesky(matrix, lower=bool(lower))
    return _result(ew.where(in_triangle(matrix, lower=bool(lower)), factor, matrix)), lower


@implements("scipy.linalg.cho_solve")
def _cho_solve(
    c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    c, lower = c_and_lower
    factor, right = _operands(check_finite, c, b)
    return _result(_solve_factored(_square(factor), right, lower=bool(lower)))


def _lu_of_square(a: Any, check_finite: bool) -> list[Node]:
    matrix = _matrix(a, check_finite)
    message = "only a square matrix's LU factors can be traced. Use qr, or to.numpy_function"
    return results(
        LU()(_square(require(matrix, same_size(*matrix.shape[-2:]), TraceError, message)))
    )


@implements("scipy.linalg.lu_factor")
def _lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    factors, swaps = _lu_of_square(a, check_finite)
    return _result(factors), result(checked.vectors(swaps)).astype(np.int32)


@implements("scipy.linalg.lu")
def _lu(
    a: Any,
    permute_l: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    p_indices: bool = False,
) -> Any:
    factors, swaps = _lu_of_square(a, check_finite)
    identity, unswap = identity_like(factors), SwapRows(transposed=True)
    lower = triangle(factors, lower=True, strict=True) + identity
    upper = _result(triangle(factors, lower=False))
    if permute_l:
        return _result(unswap(swaps, lower)), upper
    if not p_indices:
        return _result(real_part(unswap(swaps, identity))), _result(lower), upper
    rows = broadcast(ew.convert(positions(swaps)[0], FLOAT64), swaps.shape)
    return result(checked.vectors(unswap(swaps, rows))).astype(np.int32), _result(lower), upper


@implements("scipy.linalg.lu_solve")
def _lu_solve(
    lu_and_piv: Any, b: Any, trans: Any = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    lu, pivots = lu_and_piv
    factors, right = _operands(False, lu, _result(*_operands(check_finite, b)))
    order, swaps = (
        _square(factors).shape[-1],
        ew.convert(node_of(as_array(pivots)[..., None]), INT64),
    )
    swaps = conform(swaps, (*swaps.shape[:-2], order, 1), "there must be a pivot for each row")
    is_valid = (swaps >= positions(swaps)[0]) & (swaps < from_size(order))
    swaps = require(swaps, is_valid, ValueError, "the pivots are not those of lu_factor")
    factors, transposed = _with_trans(_square(factors), trans)
    steps = Solve(transposed).steps(factors, swaps)

    def solution(columns: Node) -> Node:
        for op, matrix in steps:
            columns = checked.apply(op, matrix, columns)
        return columns

    return _result(checked.by_columns(right, order, solution))


@implements("scipy.linalg.det")
def _det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    matrix = _square(*_operands(check_finite, a))
    return result(checked.numbers(functions.determinant(_double(matrix))))


@implements("scipy.linalg.eigh")
def _eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
    driver: str | None = None,
) -> Any:
    subset: sizes.Shape = ()
    if subset_by_index is not None:
        first, last = map(size_of, subset_by_index)
        subset = (first, last - first + 1)
    usual = "evr" if b is None else "gvx" if subset else "gvd"
    if driver not in (None, usual) and (driver != "evd" or b is not None or subset):
        raise unsupported(f"the driver {driver!r} for this eigenproblem")
    lower, routine = bool(lower), "evd" if driver == "evd" or usual == "gvd" else "evr"
    op = Eigh(not eigvals_only, lower, routine, subset)
    if b is None:
        values, *vectors = checked.eigh(op, _square(*_operands(check_finite, a)))
    else:
        matrix, metric = map(_square, _operands(check_finite, a, b))
        values, *vectors = _generalized(op, matrix, metric, type)
    return (result(values), *map(_result, vectors)) if vectors else result(values)


def _generalized(op: Eigh, a: Node, b: Node, kind: int) -> list[Node]:
    """Reduce a v = w b v (kind 1), a b v = w v (2) or b a v = w v (3) by the factor of b."""
    if kind not in (1, 2, 3):
        raise error(ValueError, '"type" keyword only accepts 1, 2, and 3.')
    a, b = broadcast_together(
        a, conform(b, (*b.shape[:-2], *a.shape[-2:]), "b must be as large as a")
    )
    a = mirrored(a, lower=op.lower)
    factor = checked.cholesky(b if op.lower else adjoint(b), lower=True)
    if kind == 1:
        solve = TriangularSolve(lower=True).applied
        reduced = solve(factor, adjoint(solve(factor, a)))
    else:
        reduced = matmul(matmul(adjoint(factor), a), factor)
    values, *vectors = checked.eigh(op, reduced)
    if kind == 3:
        return [values, *(matmul(factor, each) for each in vectors)]
    back = TriangularSolve(lower=True, transposed=True).applied
    return [values, *(back(conjugate(factor), each) for each in vectors)]


@implements("scipy.linalg.eigvalsh")
def _eigvalsh(a: Any, b: Any = None, **options: Any) -> Any:
    return invoke("scipy.linalg.eigvalsh", _eigh, (a, b), {"eigvals_only": True, **options})


@implements("scipy.linalg.eig")
def _eig(
    a: Any, *, right: bool = True, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    if right:
        refuse_real(a, "eigenvectors")
    found = checked.eig(_square(*_operands(check_finite, a)), with_vectors=bool(right))
    return tuple(map(_result, found)) if right else result(found[0])


@implements("scipy.linalg.eigvals")
def _eigvals(a: Any, *, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return _eig(a, right=False, check_finite=check_finite)


@implements("scipy.linalg.svd")
def _svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    if _choice({"gesdd": False, "gesvd": True}, lapack_driver, "driver") and compute_uv:
        raise unsupported("the driver 'gesvd', whose vectors have other signs,")
    matrix = _matrix(a, check_finite)
    found = checked.svd(matrix, complete=bool(full_matrices), with_vectors=bool(compute_uv))
    return tuple(map(_result, found)) if compute_uv else result(found[0])


@implements("scipy.linalg.svdvals")
def _svdvals(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return _svd(a, compute_uv=False, check_finite=check_finite)


@implements("scipy.linalg.qr")
def _qr(
    a: Any,
    overwrite_a: bool = False,
    lwork: Any = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> Any:
    if pivoting or mode == "raw":
        raise unsupported("scipy.linalg.qr with pivoting or in the mode 'raw'")
    bases = {"full": "complete", "qr": "complete", "economic": "reduced", "r": "none"}
    matrix = _matrix(a, check_finite)
    r, *q = results(QR(_choice(bases, mode, "mode"))(matrix))
    if mode == "r":
        gap = stack_type(r, matrix.shape[-2] - r.shape[-2], r.shape[-1])
        r = join_rows([r, full(gap.shape, 0, gap.dtype)])
    return tuple(map(_result, (*q, r)))


@implements("scipy.linalg.lstsq")
def _lstsq(
    a: Any,
    b: Any,
    cond: Any = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: str | None = None,
) -> Any:
    if lapack_driver not in (None, "gelsd", "gelss"):
        raise unsupported(f"the driver {lapack_driver!r} of scipy.linalg.lstsq")
    matrix, right = _operands(check_finite, a, b)
    if max(matrix.rank, right.rank) > 2:
        raise refusal("scipy.linalg.lstsq cannot be traced on a stack. Map it with to.vmap")
    cutoff = np.finfo(matrix.dtype).eps if cond is None else cond
    x, residuals, rank, values = checked.least_squares(
        matrix, right, cutoff, may_truncate=cond is not None
    )
    residuals = residuals_if_unique(residuals, rank, matrix)
    if right.rank == 1 and residuals.shape != (0,):
        message = (
            "the residual of this least-squares problem is an empty array, where a number was "
            "traced. Pass the right-hand side as a column, or use np.linalg.lstsq"
        )
        total = reduce(residuals, "add", [0])
        residuals = require(total, same_size(residuals.shape[0], 1), TraceError, message)
    return _result(x), result(residuals), wrap(rank, Kind.PYTHON), result(values)


@implements("scipy.linalg.pinv")
def _pinv(
    a: Any,
    *,
    atol: Any = None,
    rtol: Any = None,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    matrix = _matrix(a, check_finite)
    may_truncate = atol is not None or rtol is not None
    for given in (each for each in (atol, rtol) if each is not None):
        matrix = require(
            matrix, ~(node_of(given) < 0), ValueError, "atol and rtol must be positive"
        )
    if rtol is None:
        rtol = python_int(sizes.maximum(*matrix.shape[-2:])) * np.finfo(matrix.dtype).eps
    inverse, rank = checked.pseudo_inverse(
        matrix, rtol, 0 if atol is None else atol, may_truncate=may_truncate
    )
    return (_result(inverse), result(rank)) if return_rank else _result(inverse)


@implements("scipy.linalg.expm")
def _expm(A: Any) -> Any:
    node = node_of(A)
    matrix = checked.square(with_rank(node, 2) if node.shape in ((), (1,)) else node)
    dtype = np.result_type(matrix.dtype, FLOAT32 if is_inexact(matrix.dtype) else FLOAT64)
    return result(ew.convert(exponential(_double(matrix)), dtype))


@implements("scipy.linalg.norm")
def _norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Any:
    x = as_array(result(_finite(node_of(a))) if check_finite else a)
    if x.dtype.char not in "fdFD" or axis is not None or keepdims:
        return norm(x, ord, axis, keepdims)
    # These two cases are BLAS's, which gives a Python float and does not overflow.
    if x.ndim == 1 and ord in (None, 2):
        largest = result(ew.stop_gradient(node_of(norm(x, math.inf))))
        scale = np.where((largest > 0) & (largest < math.inf), largest, 1)
        return wrap(ew.convert(node_of(norm(x / scale) * scale), FLOAT64), Kind.PYTHON)
    if x.ndim == 2 and ord in (1, math.inf):
        return wrap(ew.convert(node_of(norm(x, ord)), FLOAT64), Kind.PYTHON)
    return norm(x, ord)
