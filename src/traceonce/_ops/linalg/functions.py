"""Functions of a matrix that are computed from its factors, but differentiated by formulas.

The factors' own derivatives would cost more, and do not exist at some matrices where these do.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from traceonce._graph.leaves import results
from traceonce._graph.node import Node, Tangent
from traceonce._graph.types import ArrayType
from traceonce._ops import elementwise as ew
from traceonce._ops.contraction import matmul, swap
from traceonce._ops.control import cond
from traceonce._ops.linalg import tiny
from traceonce._ops.linalg.factors import LU, SVD
from traceonce._ops.linalg.matrices import (
    Stacked,
    diagonal,
    identity_like,
    is_tiny,
    on_diagonal,
    over_matrix,
    positions,
    stack_type,
)
from traceonce._ops.linalg.solves import Solve
from traceonce._ops.reductions import product_of_others, reduce
from traceonce._ops.shaping import broadcast


class Formula(Stacked):
    """`op(value, matrix)` is `value`, with the derivative of the function that it is a value of."""

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect_stacks(inputs, 2)
        self.expect_real(*inputs)
        self.expect(inputs[0].type == self.type_for(inputs[1]), "a value that fits the matrix")
        return inputs[0].array_type

    def type_for(self, matrix: Node) -> ArrayType:
        self.expect_square(matrix)
        return stack_type(matrix, 1, 1)

    def requirements(self, *inputs: Node) -> Any:
        return ()

    def evaluate(self, *arrays: Any) -> Any:
        return arrays[0]

    def decompose(self, *inputs: Node) -> Node:
        return inputs[0]

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        return None if tangents[1] is None else self.change(node, node.inputs[1], tangents[1])

    def change(self, value: Node, matrix: Node, change: Node) -> Node:
        raise NotImplementedError


@dataclass(frozen=True)
class LogDeterminant(Formula):
    kind = "log_determinant"

    def change(self, value: Node, matrix: Node, change: Node) -> Node:
        return over_matrix(swap(_inverse(matrix)) * change, "add")


@dataclass(frozen=True)
class Determinant(Formula):
    kind = "determinant"

    def change(self, value: Node, matrix: Node, change: Node) -> Node:
        return over_matrix(_cofactors(matrix) * change, "add")


@dataclass(frozen=True)
class Cofactors(Formula):
    """The gradient of the determinant. Its own derivative never divides, so any rank will do."""

    kind = "cofactors"

    def type_for(self, matrix: Node) -> ArrayType:
        self.expect_square(matrix)
        return matrix.array_type

    def change(self, value: Node, matrix: Node, change: Node) -> Node:
        u, minors, vt = _diagonalized(matrix)
        inner = matmul(matmul(swap(u), change), swap(vt))
        pairs = ew.where(on_diagonal(minors), 0, minors)
        along = matmul(pairs, swap(diagonal(inner))) * identity_like(pairs)
        return matmul(matmul(u, along - pairs * swap(inner)), vt)


@dataclass(frozen=True)
class PseudoInverse(Formula):
    """The derivative at a constant rank (Golub and Pereyra, 1973)."""

    kind = "pseudo_inverse"

    def type_for(self, matrix: Node) -> ArrayType:
        return stack_type(matrix, matrix.shape[-1], matrix.shape[-2])

    def change(self, value: Node, matrix: Node, change: Node) -> Node:
        rows, columns = matrix.shape[-2:]
        if isinstance(rows, int) and not (isinstance(columns, int) and columns <= rows):
            return swap(self._when_tall(swap(value), swap(matrix), swap(change)))
        return self._when_tall(value, matrix, change)

    @staticmethod
    def _when_tall(inverse: Node, matrix: Node, change: Node) -> Node:
        """Right for any shape, but no product is a square of the number of rows."""
        left = matmul(matmul(inverse, swap(inverse)), swap(change))
        right = swap(inner := matmul(inverse, change))
        square = right - matmul(matmul(inverse, matrix), right) - matmul(left, matrix) - inner
        return left + matmul(square, inverse)


def factorize(matrix: Node) -> list[Node]:
    """The factors and swaps that `Solve` takes, which every use of one matrix shares."""
    return results(LU()(ew.stop_gradient(matrix)))


def _inverse(matrix: Node) -> Node:
    return Solve()(matrix, *factorize(matrix), identity_like(matrix))


def _sign_and_logarithm(matrix: Node) -> tuple[Node, Node]:
    factors, swaps = factorize(matrix)
    pivots = swap(diagonal(factors))
    signs = ew.sign(ew.where(ew.equal(swaps, positions(swaps)[0]), pivots, -pivots))
    # Adding 0.0 turns the sign of a singular matrix from -0.0 to 0.0.
    return over_matrix(signs, "multiply") + 0.0, over_matrix(ew.log(ew.absolute(pivots)), "add")


def log_determinant(matrix: Node) -> tuple[Node, Node]:
    """The determinant's sign, and the logarithm of its magnitude."""
    sign, logarithm = _sign_and_logarithm(matrix)
    return sign, LogDeterminant()(logarithm, matrix)


def determinant(matrix: Node) -> Node:
    sign, logarithm = _sign_and_logarithm(matrix)
    return Determinant()(sign * ew.exp(logarithm), matrix)


def _cofactors(matrix: Node) -> Node:
    if is_tiny(matrix.shape[-1]):
        return tiny.cofactors(matrix)

    def by_singular_values() -> list[Node]:
        u, minors, vt = _diagonalized(ew.stop_gradient(matrix))
        return [matmul(u * diagonal(minors), vt)]

    # This is accurate however near to singular the matrix is (Stewart, 1998), and far cheaper.
    scale = ew.stop_gradient(determinant(matrix))
    quick = scale * ew.stop_gradient(swap(_inverse(matrix)))
    is_usable = ew.not_equal(scale, 0) & (ew.absolute(quick) < math.inf)
    all_usable = reduce(is_usable, "multiply", range(matrix.rank))
    return Cofactors()(*cond(all_usable, lambda: [quick], by_singular_values), matrix)


def _diagonalized(matrix: Node) -> tuple[Node, Node, Node]:
    """U and V transposed, and between them the signed product of all singular values but i and j."""
    values, u, vt, _ = results(SVD("reduced")(matrix))
    rows = broadcast(ew.where(on_diagonal(matrix), 1, values), matrix.shape)
    sign = _sign_and_logarithm(matmul(u, vt))[0]
    return u, sign * product_of_others(rows, (matrix.rank - 1,)), vt
