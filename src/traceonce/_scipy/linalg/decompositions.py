"""Eigenvalues, SVD, QR and least squares in `scipy.linalg`, with `expm` and `norm`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from traceonce._errors import TraceError
from traceonce._frontend.tracer.tracer import Kind, node_of, refusal, wrap
from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import from_size, results
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import FLOAT32, FLOAT64, is_inexact
from traceonce._ir.ops import elementwise as ew
from traceonce._ir.ops.complex_numbers import conjugate
from traceonce._ir.ops.contraction import matmul
from traceonce._ir.ops.linalg.expm import exponential
from traceonce._ir.ops.linalg.factorizations import QR
from traceonce._ir.ops.linalg.matrices import adjoint, join_rows, mirrored, stack_type
from traceonce._ir.ops.linalg.solves import TriangularSolve
from traceonce._ir.ops.linalg.spectral import Eigh
from traceonce._ir.ops.reductions import reduce
from traceonce._ir.ops.shaping import broadcast_together, conform, full, with_rank
from traceonce._numpy.linalg import checked
from traceonce._numpy.linalg.decompositions import refuse_real, residuals_if_unique
from traceonce._numpy.linalg.norms import norm
from traceonce._numpy.registry import implements, invoke, is_at_least, unsupported
from traceonce._numpy.values import as_array, error, python_int, require, result, same_size, size_of
from traceonce._scipy.linalg.operands import (
    choice,
    finite,
    in_columns,
    in_double,
    one_matrix,
    operands,
    square,
)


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
        values, *vectors = checked.eigh(op, square(*operands(check_finite, a)))
    else:
        matrix, metric = map(square, operands(check_finite, a, b))
        values, *vectors = _generalized(op, matrix, metric, type)
    return (result(values), *map(in_columns, vectors)) if vectors else result(values)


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
    found = checked.eig(square(*operands(check_finite, a)), with_vectors=bool(right))
    return tuple(map(in_columns, found)) if right else result(found[0])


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
    if choice({"gesdd": False, "gesvd": True}, lapack_driver, "driver") and compute_uv:
        raise unsupported("the driver 'gesvd', whose vectors have other signs,")
    matrix = one_matrix(a, check_finite)
    found = checked.svd(matrix, complete=bool(full_matrices), with_vectors=bool(compute_uv))
    return tuple(map(in_columns, found)) if compute_uv else result(found[0])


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
    matrix = one_matrix(a, check_finite)
    r, *q = results(QR(choice(bases, mode, "mode"))(matrix))
    if mode == "r":
        gap = stack_type(r, matrix.shape[-2] - r.shape[-2], r.shape[-1])
        r = join_rows([r, full(gap.shape, 0, gap.dtype)])
    return tuple(map(in_columns, (*q, r)))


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
    matrix, right = operands(check_finite, a, b)
    if max(matrix.rank, right.rank) > 2:
        raise refusal("scipy.linalg.lstsq cannot be traced on a stack. Map it with to.vmap")
    cutoff = np.finfo(matrix.dtype).eps if cond is None else cond
    x, residuals, rank, values = checked.least_squares(
        matrix, right, cutoff, may_truncate=cond is not None
    )
    # SciPy 1.18 gives arrays of the solution's dtype, and NaN in place of no residuals.
    is_batched, full = is_at_least("scipy", 1, 18), from_size(matrix.shape[1])
    if is_batched:
        residuals = ew.convert(ew.where(rank < full, np.nan, residuals), x.dtype)
    residuals = residuals_if_unique(residuals, full if is_batched else rank, matrix)
    if right.rank == 1 and residuals.shape != (0,):
        message = (
            "the residual of this least-squares problem is an empty array, where a number was "
            "traced. Pass the right-hand side as a column, or use np.linalg.lstsq"
        )
        total = reduce(residuals, "add", [0])
        residuals = require(total, same_size(residuals.shape[0], 1), TraceError, message)
    if is_batched:
        return in_columns(x), wrap(residuals, Kind.ARRAY), result(rank), result(values)
    return in_columns(x), result(residuals), wrap(rank, Kind.PYTHON), result(values)


@implements("scipy.linalg.pinv")
def _pinv(
    a: Any,
    *,
    atol: Any = None,
    rtol: Any = None,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    matrix = one_matrix(a, check_finite)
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
    return (in_columns(inverse), result(rank)) if return_rank else in_columns(inverse)


@implements("scipy.linalg.expm")
def _expm(A: Any) -> Any:
    node = node_of(A)
    matrix = checked.square(with_rank(node, 2) if node.shape in ((), (1,)) else node)
    dtype = np.result_type(matrix.dtype, FLOAT32 if is_inexact(matrix.dtype) else FLOAT64)
    return result(ew.convert(exponential(in_double(matrix)), dtype))


@implements("scipy.linalg.norm")
def _norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Any:
    x = as_array(result(finite(node_of(a))) if check_finite else a)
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
