"""The Cholesky, LU and QR factorisations, and the base class of all factorisations."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import Bundle, results
from traceonce._ir.graph.node import Node, Tangent
from traceonce._ir.graph.types import INT64, ArrayType
from traceonce._ir.ops.complex_numbers import conjugate, imag, make_complex
from traceonce._ir.ops.contraction import matmul, swap
from traceonce._ir.ops.elementwise import where
from traceonce._ir.ops.linalg import unrolled
from traceonce._ir.ops.linalg.matrices import (
    Stacked,
    adjoint,
    columns_of,
    each_matrix,
    is_tiny,
    join_columns,
    join_rows,
    lapack,
    mirrored,
    on_diagonal,
    rows_of,
    stack_type,
    status_type,
    triangle,
)
from traceonce._ir.ops.linalg.solves import SwapRows, TriangularSolve
from traceonce._ir.ops.shaping import Zero, or_zeros, zeros
from traceonce._records import record

BASES = ("none", "reduced", "complete")
"""How many orthonormal vectors to give: none, as many as the shorter side, or a square of them."""


class Factorization(Stacked):
    """The base of the factorisations. None raises: a failure gives NaN and a nonzero status."""

    def expect_matrix(self, inputs: Sequence[Node]) -> Node:
        self.expect_stacks(inputs, 1)
        self.expect_one_dtype(*inputs)
        return inputs[0]

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        (matrix,) = node.inputs
        found = self.result_tangents(matrix, or_zeros(tangents[0], matrix))
        return Bundle()(*found, *map(zeros, node.types[len(found) :]))

    def result_tangents(self, matrix: Node, tangent: Node) -> list[Node]:
        """The tangents of the floating-point results, given the tangent of the matrix."""
        raise NotImplementedError


def factor_each(
    matrices: Any, blanks: Sequence[Any], factor: Callable[[Any], Sequence[Any]]
) -> list[Any]:
    """Stack the results of `factor` for each matrix, with the status last.

    `blanks` give the results' shapes and dtypes, and their values for empty matrices.
    """
    stack = matrices.shape[:-2]
    factors = [np.tile(blank, (*stack, 1, 1)) for blank in blanks]
    statuses = np.zeros((*stack, 1, 1), INT64)
    for at in each_matrix(matrices):
        *found, statuses[at] = factor(matrices[at])
        for index, each in enumerate(factors):
            each[at] = math.nan if statuses[at] else found[index]
    return [*factors, statuses]


def with_complement(basis: Node, tangent: Node) -> Node:
    """Extend the tangent of a basis's first columns to all of it, rotating the rest minimally."""
    count = tangent.shape[-1]
    if basis.shape[-1] == count:
        return tangent
    first, rest = columns_of(basis, 0, count), columns_of(basis, count, basis.shape[-1] - count)
    return join_columns([tangent, -matmul(first, matmul(adjoint(tangent), rest))])


def _over_upper(matrix: Node, upper: Node) -> Node:
    """`matrix @ inv(upper)`"""
    return swap(TriangularSolve(lower=False, transposed=True)(upper, swap(matrix)))


@record
class Cholesky(Factorization):
    """The lower factor, from the lower triangle. The status is the order of a failed minor."""

    kind = "cholesky"

    def infer(self, *inputs: Node) -> tuple[ArrayType, ...]:
        self.expect_square(matrix := self.expect_matrix(inputs))
        return matrix.array_type, status_type(matrix)

    def evaluate(self, *arrays: Any) -> list[Any]:
        (matrices,) = arrays
        blank = np.empty(matrices.shape[-2:], matrices.dtype)
        return factor_each(matrices, [blank], lambda a: lapack("potrf", a)(a, lower=True))

    def decompose(self, *inputs: Node) -> Node | None:
        (matrix,) = inputs
        is_simple = is_tiny(matrix.shape[-1]) and matrix.dtype.kind == "f"
        return Bundle()(*unrolled.cholesky(matrix)) if is_simple else None

    def result_tangents(self, matrix: Node, tangent: Node) -> list[Node]:
        factor, solve = results(self(matrix))[0], TriangularSolve(lower=True)
        inner = solve(conjugate(factor), swap(solve(factor, mirrored(tangent, lower=True))))
        half = where(on_diagonal(inner), 0.5 * inner, triangle(swap(inner), lower=True))
        return [triangle(matmul(factor, half), lower=True)]


@record
class LU(Factorization):
    """Both triangular factors in one matrix, and the column of swaps for `SwapRows`.

    It never fails: a singular matrix leaves a zero on the diagonal.
    """

    kind = "lu"

    def infer(self, *inputs: Node) -> tuple[ArrayType, ...]:
        order = self.expect_square(matrix := self.expect_matrix(inputs))
        return matrix.array_type, stack_type(matrix, order, 1, INT64)

    def evaluate(self, *arrays: Any) -> list[Any]:
        (matrices,) = arrays
        factors, swaps = np.empty_like(matrices), np.empty((*matrices.shape[:-1], 1), INT64)
        for at in each_matrix(matrices):
            factors[at], swaps[at][:, 0], _ = lapack("getrf", matrices)(matrices[at])
        return [factors, swaps]

    def decompose(self, *inputs: Node) -> Node | None:
        return Bundle()(*unrolled.lu(*inputs)) if is_tiny(inputs[0].shape[-1]) else None

    def result_tangents(self, matrix: Node, tangent: Node) -> list[Node]:
        factors, swaps = results(self(matrix))
        swapped = SwapRows(transposed=False)(swaps, tangent)
        inner = _over_upper(TriangularSolve(lower=True, unit=True)(factors, swapped), factors)
        below = triangle(inner, lower=True, strict=True)
        lower = below + matmul(triangle(factors, lower=True, strict=True), below)
        return [lower + matmul(triangle(inner, lower=False), triangle(factors, lower=False))]


@record
class QR(Factorization):
    """R and then, unless `basis` is "none", Q. It never fails."""

    kind = "qr"
    limits = (2**26 - 1, 2**26 - 1)
    basis: str

    def infer(self, *inputs: Node) -> tuple[ArrayType, ...]:
        rows, columns = (matrix := self.expect_matrix(inputs)).shape[-2:]
        self.expect(self.basis in BASES, "a known kind of basis")
        inner = rows if self.basis == "complete" else sizes.minimum(rows, columns)
        basis = [stack_type(matrix, rows, inner)] * (self.basis != "none")
        return stack_type(matrix, inner, columns), *basis

    def evaluate(self, *arrays: Any) -> list[Any]:
        q, r = np.linalg.qr(arrays[0], "complete" if self.basis == "complete" else "reduced")
        return [r] if self.basis == "none" else [r, q]

    def result_tangents(self, matrix: Node, tangent: Node) -> list[Node]:
        whole_r, whole_q = results((QR("reduced") if self.basis == "none" else self)(matrix))
        count = sizes.minimum(*matrix.shape[-2:])
        r, q = rows_of(whole_r, 0, count), columns_of(whole_q, 0, count)
        moved = _over_upper(columns_of(tangent, 0, count), columns_of(r, 0, count))
        inner = matmul(adjoint(q), moved)
        below = triangle(inner, lower=True, strict=True)
        rotation = below - adjoint(below)
        if matrix.dtype.kind == "c":  # The diagonal of R stays real.
            phase = imag(inner)
            rotation = where(
                on_diagonal(rotation), make_complex(Zero(phase.dtype)(), phase), rotation
            )
        new_r = triangle(matmul(adjoint(q), tangent) - matmul(rotation, r), lower=False)
        if self.basis == "none":
            return [new_r]
        padding = zeros(stack_type(r, whole_r.shape[-2] - count, r.shape[-1]))
        new_q = moved + matmul(q, rotation - inner)
        return [join_rows([new_r, padding]), with_complement(whole_q, new_q)]
