"""The product `u @ vh` of one SVD, which is the unitary factor of the polar decomposition.

It is smooth at repeated singular values, as in a rotation, where `u` and `vh` each have no
derivative. No rule for those two alone can be right there, so their product is given its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import Parameter, Result, constant, from_size, results
from traceonce._ir.graph.node import Node, Tangent
from traceonce._ir.graph.types import ArrayType
from traceonce._ir.ops.contraction import matmul, swap
from traceonce._ir.ops.control import cond
from traceonce._ir.ops.elementwise import (
    Convert,
    Require,
    Surrogate,
    Where,
    convert,
    equal,
    stop_gradient,
    where,
)
from traceonce._ir.ops.linalg.functions import Formula, inverse_of
from traceonce._ir.ops.linalg.matrices import adjoint, diagonal, identity_like, largest, on_diagonal
from traceonce._ir.ops.linalg.schur import MatrixEquation
from traceonce._ir.ops.linalg.spectral import SVD
from traceonce._ir.ops.shaping import Conform, Transpose, Zero
from traceonce._records import record


@record
class SkewLyapunov(MatrixEquation):
    """Sylvester's equation with one diagonal matrix twice, for a skew-Hermitian right-hand side.

    A real solution has a diagonal of zeros, so one 0 in the matrix does no harm.
    """

    kind = "skew_lyapunov"

    def evaluate(self, *arrays: Any) -> Any:
        values, right = np.diagonal(arrays[0], 0, -2, -1), arrays[2]
        x = right / (values[..., None] + values[..., None, :])
        return x if x.dtype.kind == "c" else np.where(np.eye(x.shape[-1], dtype=bool), 0, x)

    def infer(self, *inputs: Node) -> ArrayType:
        found = super().infer(*inputs)
        self.expect_square(inputs[2])
        return found

    def decompose(self, *inputs: Node) -> Node:
        values, right = diagonal(inputs[0]), inputs[2]
        x = right / (values + swap(values))
        return x if x.dtype.kind == "c" else where(on_diagonal(x), 0, x)


@record
class Polar(Formula):
    """Gives a value the derivative of the unitary factor of a matrix."""

    kind = "polar_rule"

    def type_for(self, matrix: Node) -> ArrayType:
        return matrix.array_type

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        own, moved = tangents
        if own is not None and _has_other_seed(node, own, moved):
            return own
        return super().jvp(node, tangents)

    def value_tangent(self, value: Node, matrix: Node, tangent: Node) -> Node:
        def tall() -> list[Node]:
            return [_when_tall(value, matrix, tangent)]

        def wide() -> list[Node]:
            return [swap(_when_tall(swap(value), swap(matrix), swap(tangent)))]

        rows, columns = matrix.shape[-2:]
        if sizes.is_nonnegative(rows - columns):
            return tall()[0]
        if sizes.is_nonnegative(columns - rows):
            return wide()[0]
        return cond(from_size(rows) >= from_size(columns), tall, wide)[0]


def _has_other_seed(node: Node, tangent: Node, expected: Tangent) -> bool:
    """Whether a tape is also asked for the derivative by `u` or `vh`, which needs the plain rule.

    The tangent of such a source is a parameter, made after the node, that `expected` does not hide.
    """
    pending, seen = list(tangent.inputs), set() if expected is None else {_source(expected)[0]}
    while pending:
        if (each := pending.pop()) not in seen and each.serial > node.serial:
            if isinstance(each.op, Parameter):
                return True
            seen.add(each)
            pending.extend(each.inputs)
    return False


def _when_tall(value: Node, matrix: Node, tangent: Node) -> Node:
    """With A = Q P, this is Q W plus a part outside Q's range, where P W + W P = Q' dA - dA' Q.

    It is solved in a constant basis in which P is diagonal, and so holds to any order.
    """
    values, _, vh, _ = results(SVD("reduced")(stop_gradient(matrix)))
    q, a, moved = (matmul(each, adjoint(vh)) for each in (value, matrix, tangent))
    exact, inner = matmul(adjoint(q), a), matmul(adjoint(q), moved)
    # Below rounding, a singular value is 0 and the vectors that it scales are arbitrary.
    values = where(values > largest(values) * (4 * float(np.finfo(values.dtype).eps)), values, 0)
    p = Surrogate()(identity_like(exact) * convert(values, exact.dtype), exact)
    total = matmul(q, SkewLyapunov()(p, p, inner - adjoint(inner)))
    rows, columns = matrix.shape[-2:]
    if rows != columns:
        # A square matrix has no outside, and then a singular value of 0 must do no harm.
        is_square = equal(from_size(rows), from_size(columns))
        inverse = where(is_square, 0, inverse_of(where(is_square, identity_like(p), p)))
        total = total + matmul(moved - matmul(q, inner), inverse)
    return matmul(total, vh)


def with_polar_derivative(product: Node, left: Node, right: Node) -> Node:
    """The product of two matrices, with the rule above if they are the bases of one SVD."""
    (first, is_swapped), (second, is_also_swapped) = _source(left), _source(right)
    u, vh = (second, first) if is_swapped else (first, second)
    if (u.op, vh.op, is_swapped) != (Result(1), Result(2), is_also_swapped):
        return product
    if u.inputs != vh.inputs or not isinstance(u.inputs[0].op, SVD):
        return product
    if product.scope is not u.scope:  # In an inner branch, `_has_other_seed` could not see a tape.
        return product
    matrix = convert(u.inputs[0].inputs[0], product.dtype)
    matrix = swap(matrix) if is_swapped else matrix
    fits = matrix.shape == product.shape and product.dtype.char in "fdFD"
    return Polar()(product, matrix) if fits else product


def _source(node: Node) -> tuple[Node, bool]:
    """What a matrix is, but for checks, precision and a transpose, and whether there was one."""
    is_swapped = False
    while True:
        op, rank = node.op, node.rank
        if isinstance(op, Transpose) and op.axes == (*range(rank - 2), rank - 1, rank - 2):
            is_swapped, node = not is_swapped, node.inputs[0]
        elif isinstance(op, Conform) or (
            isinstance(op, Convert) and node.inputs[0].dtype.kind == node.dtype.kind
        ):
            node = node.inputs[0]
        elif isinstance(op, Where) and _is_check(*node.inputs):
            node = node.inputs[1]
        else:
            return node, is_swapped


def _is_check(condition: Node, chosen: Node, other: Node) -> bool:
    """Whether a `where` only waits for a check, which gives True unless it raises."""
    is_required = isinstance(condition.op, Require) and isinstance(other.op, Zero)
    return is_required and condition.inputs[0] is constant(True)
