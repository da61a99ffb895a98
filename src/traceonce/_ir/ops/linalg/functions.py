"""Determinants, inverses and least squares: computed from factors, differentiated in closed form.

The factors' own derivatives would cost more, and do not exist at some matrices where these do.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from traceonce._ir.graph.core_ops import results
from traceonce._ir.graph.failures import Requirement
from traceonce._ir.graph.node import Node, Tangent
from traceonce._ir.graph.types import ArrayType
from traceonce._ir.ops import elementwise as ew
from traceonce._ir.ops.complex_numbers import conjugate, imag, make_complex, real
from traceonce._ir.ops.contraction import matmul, swap
from traceonce._ir.ops.control import cond
from traceonce._ir.ops.linalg import unrolled
from traceonce._ir.ops.linalg.factorizations import LU
from traceonce._ir.ops.linalg.matrices import (
    Stacked,
    adjoint,
    diagonal,
    identity_like,
    is_finite,
    is_tiny,
    largest,
    magnitude,
    on_diagonal,
    over_matrix,
    positions,
    scaled,
    stack_type,
)
from traceonce._ir.ops.linalg.solves import Solve
from traceonce._ir.ops.linalg.spectral import SVD, LeastSquares
from traceonce._ir.ops.reductions import product_of_others, reduce
from traceonce._ir.ops.shaping import broadcast
from traceonce._records import record


class Formula(Stacked):
    """`op(value, matrix)` is `value`, with the derivative of a known function of the matrix."""

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect_stacks(inputs, 2)
        self.expect_one_dtype(*inputs)
        self.expect(inputs[0].type == self.type_for(inputs[1]), "a value that fits the matrix")
        return inputs[0].array_type

    def type_for(self, matrix: Node) -> ArrayType:
        """The type of the function's value."""
        self.expect_square(matrix)
        return stack_type(matrix, 1, 1)

    def requirements(self, *inputs: Node) -> Iterator[Requirement]:
        return iter(())

    def evaluate(self, *arrays: Any) -> Any:
        return arrays[0]

    def decompose(self, *inputs: Node) -> Node:
        return inputs[0]

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        return (
            None if tangents[1] is None else self.value_tangent(node, node.inputs[1], tangents[1])
        )

    def value_tangent(self, value: Node, matrix: Node, tangent: Node) -> Node:
        """The tangent of the function's value, given the tangent of the matrix."""
        raise NotImplementedError


@record
class LogDeterminant(Formula):
    """Gives a value the derivative of `log(det(matrix))`."""

    kind = "log_determinant"

    def value_tangent(self, value: Node, matrix: Node, tangent: Node) -> Node:
        return over_matrix(swap(inverse_of(matrix)) * tangent, "add")


@record
class Determinant(Formula):
    """Gives a value the derivative of `det(matrix)`."""

    kind = "determinant"

    def value_tangent(self, value: Node, matrix: Node, tangent: Node) -> Node:
        return over_matrix(_cofactors(matrix) * tangent, "add")


@record
class Cofactors(Formula):
    """The gradient of the determinant. Its own derivative never divides, so any rank will do."""

    kind = "cofactors"

    def type_for(self, matrix: Node) -> ArrayType:
        self.expect_square(matrix)
        return matrix.array_type

    def value_tangent(self, value: Node, matrix: Node, tangent: Node) -> Node:
        left, minors, right = _diagonalized(matrix)
        inner = matmul(matmul(swap(left), tangent), swap(right))
        pairs = ew.where(on_diagonal(minors), 0, minors)
        along = matmul(pairs, swap(diagonal(inner))) * identity_like(pairs)
        return matmul(matmul(left, along - pairs * swap(inner)), right)


@record
class PseudoInverse(Formula):
    """The derivative at a constant rank (Golub and Pereyra, 1973)."""

    kind = "pseudo_inverse"

    def type_for(self, matrix: Node) -> ArrayType:
        return stack_type(matrix, matrix.shape[-1], matrix.shape[-2])

    def value_tangent(self, value: Node, matrix: Node, tangent: Node) -> Node:
        rows, columns = matrix.shape[-2:]
        if isinstance(rows, int) and not (isinstance(columns, int) and columns <= rows):
            return swap(self._when_tall(swap(value), swap(matrix), swap(tangent)))
        return self._when_tall(value, matrix, tangent)

    @staticmethod
    def _when_tall(inverse: Node, matrix: Node, tangent: Node) -> Node:
        """The tangent for any shape, arranged so that no product has rows by rows elements."""
        left = matmul(matmul(inverse, adjoint(inverse)), adjoint(tangent))
        right = adjoint(inner := matmul(inverse, tangent))
        square = right - matmul(matmul(inverse, matrix), right) - matmul(left, matrix) - inner
        return left + matmul(square, inverse)


def factorize(matrix: Node) -> list[Node]:
    """The factors and swaps that `Solve` takes, which every use of one matrix shares."""
    return results(LU()(ew.stop_gradient(matrix)))


def inverse_of(matrix: Node) -> Node:
    return Solve()(matrix, *factorize(matrix), identity_like(matrix))


def pseudo_inverse(matrix: Node, rank: Node, *, may_truncate: bool) -> Node:
    """The inverse on the first `rank` singular values. Unless it `may_truncate`, the rest are 0."""
    values, u, vh, _ = results(SVD("reduced")(ew.stop_gradient(matrix)))
    is_kept = positions(values)[1] < rank
    inverse = matmul(scaled(adjoint(vh), ew.where(is_kept, 1 / values, 0)), adjoint(u))
    if not may_truncate:
        return PseudoInverse()(inverse, matrix)

    def truncated() -> list[Node]:
        values, u, vh, _ = results(SVD("reduced")(matrix))
        # The vectors that are cut off may have no derivative, so they are dropped, not scaled.
        return [matmul(ew.where(is_kept, scaled(u, values), 0), ew.where(swap(is_kept), vh, 0))]

    # The derivative of the singular vectors is needed only if more than rounding is cut off.
    rounding = largest(values) * (64 * float(np.finfo(matrix.dtype).eps))
    truncates = reduce(~is_kept & (values > rounding), "add", range(matrix.rank))
    return PseudoInverse()(inverse, *cond(truncates, truncated, lambda: [matrix]))


def least_squares(matrix: Node, cutoff: Node, right: Node, *, may_truncate: bool) -> list[Node]:
    """The results of `LeastSquares`, with derivatives."""
    fixed = map(ew.stop_gradient, (matrix, cutoff, right))
    x, values, rank, status = results(LeastSquares()(*fixed))
    x = ew.Surrogate()(x, matmul(pseudo_inverse(matrix, rank, may_truncate=may_truncate), right))
    return [x, ew.Surrogate()(values, results(SVD("none")(matrix))[0]), rank, status]


def _sign_and_logarithm(matrix: Node) -> tuple[Node, Node]:
    factors, swaps = factorize(matrix)
    pivots = swap(diagonal(factors))
    size = magnitude(pivots)
    if matrix.dtype.kind == "c":
        signs = scaled(pivots, 1 / ew.where(ew.equal(size, 0), 1, size))
    else:
        signs = ew.where(ew.equal(pivots, pivots), ew.sign(pivots), 1)
    signs = ew.where(ew.equal(swaps, positions(swaps)[0]), signs, -signs)
    # Adding 0.0 turns the sign of a singular matrix from -0.0 to 0.0.
    return over_matrix(signs, "multiply") + 0.0, over_matrix(ew.log(size), "add")


def log_determinant(matrix: Node) -> tuple[Node, Node]:
    """The determinant's sign, and the logarithm of its magnitude."""
    sign, logarithm = _sign_and_logarithm(matrix)
    logarithm = LogDeterminant()(ew.convert(logarithm, matrix.dtype), matrix)
    if matrix.dtype.kind != "c":
        return sign, logarithm
    # The imaginary part is 0, but has the derivative of the sign's angle.
    return sign * ew.exp(make_complex(0, imag(logarithm))), real(logarithm)


def determinant(matrix: Node) -> Node:
    sign, logarithm = _sign_and_logarithm(matrix)
    return Determinant()(scaled(sign, ew.exp(logarithm)), matrix)


def _cofactors(matrix: Node) -> Node:
    if is_tiny(matrix.shape[-1]):
        return unrolled.cofactors(matrix)

    def by_singular_values() -> list[Node]:
        left, minors, right = _diagonalized(ew.stop_gradient(matrix))
        return [matmul(left * diagonal(minors), right)]

    # This is accurate however near to singular the matrix is (Stewart, 1998), and far cheaper.
    scale = ew.stop_gradient(determinant(matrix))
    quick = scale * ew.stop_gradient(swap(inverse_of(matrix)))
    all_usable = reduce(ew.not_equal(scale, 0) & is_finite(quick), "multiply", range(matrix.rank))
    return Cofactors()(*cond(all_usable, lambda: [quick], by_singular_values), matrix)


def _diagonalized(matrix: Node) -> tuple[Node, Node, Node]:
    """The SVD's conjugated bases, and the signed products of all singular values but i and j."""
    values, u, vh, _ = results(SVD("reduced")(matrix))
    rows = broadcast(ew.where(on_diagonal(matrix), 1, values), matrix.shape)
    sign = log_determinant(matmul(u, vh))[0]
    return conjugate(u), scaled(sign, product_of_others(rows, (matrix.rank - 1,))), conjugate(vh)
