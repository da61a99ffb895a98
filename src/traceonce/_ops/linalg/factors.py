"""Factorisations. None raises: one that can fail gives NaN, and last of all a status that is not 0."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from traceonce._graph import sizes
from traceonce._graph.leaves import Bundle, from_size, results
from traceonce._graph.node import Node, Tangent
from traceonce._graph.sizes import Size
from traceonce._graph.types import INT64, ArrayType
from traceonce._ops.contraction import matmul, swap
from traceonce._ops.elementwise import where
from traceonce._ops.linalg import tiny
from traceonce._ops.linalg.matrices import (
    Stacked,
    column_sums,
    columns_of,
    each_matrix,
    identity_like,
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
from traceonce._ops.linalg.solves import SwapRows, TriangularSolve
from traceonce._ops.shaping import or_zeros, zeros

BASES = ("none", "reduced", "complete")
"""How many orthonormal vectors to give: none, as many as the shorter side, or a square of them."""


class Factorization(Stacked):
    def expect_matrix(self, inputs: Sequence[Node]) -> Node:
        self.expect_stacks(inputs, 1)
        self.expect_real(*inputs)
        return inputs[0]

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        (matrix,) = node.inputs
        found = self.changes(matrix, or_zeros(tangents[0], matrix))
        return Bundle()(*found, *map(zeros, node.types[len(found) :]))

    def changes(self, matrix: Node, change: Node) -> list[Node]:
        """The tangents of the floating-point results."""
        raise NotImplementedError


def _factored(
    matrices: Any, shapes: Sequence[tuple[int, int]], factor: Callable[[Any], Sequence[Any]]
) -> list[Any]:
    """Stack what `factor` gives for each matrix, with its status last."""
    stack = matrices.shape[:-2]
    # An empty matrix has the identity for a complete basis.
    factors = [np.tile(np.eye(*shape, dtype=matrices.dtype), (*stack, 1, 1)) for shape in shapes]
    statuses = np.zeros((*stack, 1, 1), INT64)
    for at in each_matrix(matrices):
        *found, statuses[at] = factor(matrices[at])
        for index, each in enumerate(factors):
            each[at] = np.nan if statuses[at] else found[index]
    return [*factors, statuses]


def _over_upper(matrix: Node, upper: Node) -> Node:
    """`matrix @ inv(upper)`"""
    return swap(TriangularSolve(lower=False, transposed=True)(upper, swap(matrix)))


def _off_diagonal_reciprocal(matrix: Node) -> Node:
    return 1 / where(on_diagonal(matrix), math.inf, matrix)


def _with_complement(basis: Node, change: Node) -> Node:
    """Extend the tangent of a basis's first columns. The rest turn no more than they have to."""
    count = change.shape[-1]
    if basis.shape[-1] == count:
        return change
    first, rest = columns_of(basis, 0, count), columns_of(basis, count, basis.shape[-1] - count)
    return join_columns([change, -matmul(first, matmul(swap(change), rest))])


@dataclass(frozen=True)
class Cholesky(Factorization):
    """The lower factor, from the lower triangle. The status is the order of the minor that failed."""

    kind = "cholesky"

    def infer(self, *inputs: Node) -> tuple[ArrayType, ...]:
        self.expect_square(matrix := self.expect_matrix(inputs))
        return matrix.array_type, status_type(matrix)

    def evaluate(self, *arrays: Any) -> list[Any]:
        (matrices,) = arrays
        return _factored(matrices, [matrices.shape[-2:]], lambda a: lapack("potrf", a)(a, lower=1))

    def decompose(self, *inputs: Node) -> Node | None:
        return Bundle()(*tiny.cholesky(*inputs)) if is_tiny(inputs[0].shape[-1]) else None

    def changes(self, matrix: Node, change: Node) -> list[Node]:
        factor, solve = results(self(matrix))[0], TriangularSolve(lower=True)
        inner = solve(factor, swap(solve(factor, mirrored(change, lower=True))))
        half = triangle(inner, lower=True) * (1 - 0.5 * identity_like(inner))
        return [matmul(factor, half)]


@dataclass(frozen=True)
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
        return Bundle()(*tiny.lu(*inputs)) if is_tiny(inputs[0].shape[-1]) else None

    def changes(self, matrix: Node, change: Node) -> list[Node]:
        factors, swaps = results(self(matrix))
        swapped = SwapRows(transposed=False)(swaps, change)
        inner = _over_upper(TriangularSolve(lower=True, unit=True)(factors, swapped), factors)
        below = triangle(inner, lower=True, strict=True)
        lower = below + matmul(triangle(factors, lower=True, strict=True), below)
        return [lower + matmul(triangle(inner, lower=False), triangle(factors, lower=False))]


@dataclass(frozen=True)
class Eigh(Factorization):
    """A row of rising eigenvalues and, if asked, the vectors, from one triangle of the matrix.

    The driver and the triangle decide the vectors' signs. NumPy uses "evd", and SciPy "evr".
    """

    kind = "eigh"
    limits = (32000, 32000)
    vectors: bool
    lower: bool
    driver: str = "evd"

    def infer(self, *inputs: Node) -> tuple[ArrayType, ...]:
        order = self.expect_square(matrix := self.expect_matrix(inputs))
        self.expect(self.driver in ("evd", "evr"), "a known driver")
        vectors = [matrix.array_type] * self.vectors
        return stack_type(matrix, 1, order), *vectors, status_type(matrix)

    def evaluate(self, *arrays: Any) -> list[Any]:
        def factor(a: Any) -> Any:
            used = np.tril(a) if self.lower else np.triu(a)
            if self.driver == "evr" and not np.isfinite(used).all():
                return [1]
            return lapack("sy" + self.driver, a)(a, compute_v=self.vectors, lower=self.lower)

        order = arrays[0].shape[-1]
        return _factored(arrays[0], [(1, order), *[(order, order)] * self.vectors], factor)

    def changes(self, matrix: Node, change: Node) -> list[Node]:
        values, vectors, _ = results(dataclasses.replace(self, vectors=True)(matrix))
        moved = matmul(mirrored(change, lower=self.lower), vectors)
        found = [column_sums(vectors * moved)]
        if self.vectors:
            turn = matmul(swap(vectors), moved) * _off_diagonal_reciprocal(values - swap(values))
            found.append(matmul(vectors, turn))
        return found


@dataclass(frozen=True)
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

    def changes(self, matrix: Node, change: Node) -> list[Node]:
        whole_r, whole_q = results((QR("reduced") if self.basis == "none" else self)(matrix))
        count = sizes.minimum(*matrix.shape[-2:])
        r, q = rows_of(whole_r, 0, count), columns_of(whole_q, 0, count)
        moved = _over_upper(columns_of(change, 0, count), columns_of(r, 0, count))
        inner = matmul(swap(q), moved)
        below = triangle(inner, lower=True, strict=True)
        turn = below - swap(below)
        new_r = triangle(matmul(swap(q), change) - matmul(turn, r), lower=False)
        if self.basis == "none":
            return [new_r]
        padding = zeros(stack_type(r, whole_r.shape[-2] - count, r.shape[-1]))
        new_q = moved + matmul(q, turn - inner)
        return [join_rows([new_r, padding]), _with_complement(whole_q, new_q)]


@dataclass(frozen=True)
class SVD(Factorization):
    """A row of falling singular values and then, unless `basis` is "none", U and V transposed.

    A matrix that is not finite fails at once, since LAPACK might never return.
    """

    kind = "svd"
    limits = (20000, 2**26 - 1)
    basis: str

    def _shapes(self, rows: Size, columns: Size) -> list[Any]:
        count = sizes.minimum(rows, columns)
        left, right = (rows, columns) if self.basis == "complete" else (count, count)
        return [(1, count), *[(rows, left), (right, columns)] * (self.basis != "none")]

    def infer(self, *inputs: Node) -> tuple[ArrayType, ...]:
        matrix = self.expect_matrix(inputs)
        self.expect(self.basis in BASES, "a known kind of basis")
        factors = (stack_type(matrix, *shape) for shape in self._shapes(*matrix.shape[-2:]))
        return *factors, status_type(matrix)

    def evaluate(self, *arrays: Any) -> list[Any]:
        def factor(a: Any) -> Any:
            if not np.isfinite(a).all():
                return [1]
            wanted = {"compute_uv": self.basis != "none", "full_matrices": self.basis == "complete"}
            room, _ = lapack("gesdd_lwork", a)(*a.shape, **wanted)
            u, values, vt, status = lapack("gesdd", a)(a, lwork=int(room * 1.001) + 1, **wanted)
            return values, u, vt, status

        return _factored(arrays[0], self._shapes(*arrays[0].shape[-2:]), factor)

    def changes(self, matrix: Node, change: Node) -> list[Node]:
        op = SVD("reduced") if self.basis == "none" else self
        values, whole_u, whole_vt, _ = results(op(matrix))
        count = values.shape[-1]
        u, v = columns_of(whole_u, 0, count), swap(rows_of(whole_vt, 0, count))
        moved = matmul(change, v)
        new_values = column_sums(u * moved)
        if self.basis == "none":
            return [new_values]
        inner = matmul(swap(u), moved)
        together = (inner + swap(inner)) * (0.5 * _off_diagonal_reciprocal(values - swap(values)))
        apart = (inner - swap(inner)) * (0.5 * _off_diagonal_reciprocal(values + swap(values)))

        def turned(basis: Node, turn: Node, image: Node, part_inside: Node) -> Node:
            inside, length = matmul(basis, turn), basis.shape[-2]
            if length == count:
                return inside
            # A square basis has no outside, and then a singular value of 0 must do no harm.
            scale = 1 / where(from_size(length) > from_size(count), values, math.inf)
            return inside + (image - matmul(basis, part_inside)) * scale

        new_u = turned(u, together + apart, moved, inner)
        new_v = turned(v, together - apart, matmul(swap(change), u), swap(inner))
        return [
            new_values,
            _with_complement(whole_u, new_u),
            swap(_with_complement(swap(whole_vt), new_v)),
        ]
