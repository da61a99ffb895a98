"""The solvers and triangular factorisations of `scipy.linalg`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from traceonce._errors import TraceError
from traceonce._frontend.tracer.tracer import node_of
from traceonce._ir.graph.core_ops import from_size, results
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import FLOAT64, INT64
from traceonce._ir.ops import elementwise as ew
from traceonce._ir.ops.complex_numbers import conjugate, real_part
from traceonce._ir.ops.contraction import swap
from traceonce._ir.ops.linalg import functions
from traceonce._ir.ops.linalg.factorizations import LU
from traceonce._ir.ops.linalg.matrices import (
    identity_like,
    in_triangle,
    is_finite,
    mirrored,
    over_matrix,
    positions,
    triangle,
)
from traceonce._ir.ops.linalg.solves import BandedSolve, Solve, SwapRows, TriangularSolve
from traceonce._ir.ops.shaping import broadcast, conform, with_item
from traceonce._numpy.linalg import checked
from traceonce._numpy.registry import implements
from traceonce._numpy.values import as_array, error, require, result, same_size
from traceonce._scipy.linalg.operands import (
    choice,
    in_columns,
    in_double,
    one_matrix,
    operands,
    square,
)


def _with_trans(matrix: Node, trans: Any) -> tuple[Node, bool]:
    """The matrix to solve with, and whether it is to be transposed."""
    code = choice({0: 0, 1: 1, 2: 2, "N": 0, "T": 1, "C": 2}, trans, "`trans`")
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
    """Solve with `assume_a=structure`, reading only the part of the matrix that it names."""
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
    matrix, right = operands(check_finite, a, b)
    return in_columns(
        _solve_assuming(assume_a, square(matrix), right, bool(lower), bool(transposed))
    )


@implements("scipy.linalg.inv")
def _inv(
    a: Any,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: str | None = None,
    lower: bool = False,
) -> Any:
    matrix = square(*operands(check_finite, a))
    return in_columns(_solve_assuming(assume_a, matrix, identity_like(matrix), bool(lower), False))


@implements("scipy.linalg.solve_triangular")
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    matrix, right = operands(check_finite, a, b)
    matrix, transposed = _with_trans(square(matrix), trans)
    op = TriangularSolve(bool(lower), transposed, bool(unit_diagonal))
    return in_columns(_solve_triangle(op, matrix, right))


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
    bands, right = operands(check_finite, ab, b)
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
        return checked.require_that(x, ~is_singular, "singular matrix")

    return in_columns(checked.by_columns(right, bands.shape[-1], solution))


@implements("scipy.linalg.cholesky")
def _cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    matrix = square(*operands(check_finite, np.atleast_2d(a)))
    return in_columns(checked.cholesky(matrix, lower=bool(lower)))


@implements("scipy.linalg.cho_factor")
def _cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    matrix = square(*operands(check_finite, np.atleast_2d(a)))
    factor = checked.cholesky(matrix, lower=bool(lower))
    return in_columns(ew.where(in_triangle(matrix, lower=bool(lower)), factor, matrix)), lower


@implements("scipy.linalg.cho_solve")
def _cho_solve(
    c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    c, lower = c_and_lower
    factor, right = operands(check_finite, c, b)
    return in_columns(_solve_factored(square(factor), right, lower=bool(lower)))


def _lu_of_square(a: Any, check_finite: bool) -> list[Node]:
    matrix = one_matrix(a, check_finite)
    message = "only a square matrix's LU factors can be traced. Use qr, or to.numpy_function"
    return results(
        LU()(square(require(matrix, same_size(*matrix.shape[-2:]), TraceError, message)))
    )


@implements("scipy.linalg.lu_factor")
def _lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    factors, swaps = _lu_of_square(a, check_finite)
    return in_columns(factors), result(checked.vectors(swaps)).astype(np.int32)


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
    upper = in_columns(triangle(factors, lower=False))
    if permute_l:
        return in_columns(unswap(swaps, lower)), upper
    if not p_indices:
        return in_columns(real_part(unswap(swaps, identity))), in_columns(lower), upper
    rows = broadcast(ew.convert(positions(swaps)[0], FLOAT64), swaps.shape)
    return result(checked.vectors(unswap(swaps, rows))).astype(np.int32), in_columns(lower), upper


@implements("scipy.linalg.lu_solve")
def _lu_solve(
    lu_and_piv: Any, b: Any, trans: Any = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    lu, pivots = lu_and_piv
    factors, right = operands(False, lu, in_columns(*operands(check_finite, b)))
    order, swaps = (
        square(factors).shape[-1],
        ew.convert(node_of(as_array(pivots)[..., None]), INT64),
    )
    swaps = conform(swaps, (*swaps.shape[:-2], order, 1), "there must be a pivot for each row")
    is_valid = (swaps >= positions(swaps)[0]) & (swaps < from_size(order))
    swaps = require(swaps, is_valid, ValueError, "the pivots are not those of lu_factor")
    factors, transposed = _with_trans(square(factors), trans)
    steps = Solve(transposed).steps(factors, swaps)

    def solution(columns: Node) -> Node:
        for op, matrix in steps:
            columns = checked.apply(op, matrix, columns)
        return columns

    return in_columns(checked.by_columns(right, order, solution))


@implements("scipy.linalg.det")
def _det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    matrix = square(*operands(check_finite, a))
    return result(checked.numbers(functions.determinant(in_double(matrix))))
