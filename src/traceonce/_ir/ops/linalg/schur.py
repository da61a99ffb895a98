"""The Schur form, and Sylvester's equation and the square root for matrices that are in it.

The basis is held constant, so a tangent of the form is a full matrix. That needs no derivative of
the decomposition, which does not exist at repeated eigenvalues.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from traceonce._ir.graph.node import Node, NoRule, Tangent
from traceonce._ir.graph.types import ArrayType
from traceonce._ir.ops.complex_numbers import complex_dtype
from traceonce._ir.ops.contraction import matmul, swap
from traceonce._ir.ops.elementwise import add_tangents
from traceonce._ir.ops.linalg.factorizations import Factorization, factor_each
from traceonce._ir.ops.linalg.functions import Formula
from traceonce._ir.ops.linalg.matrices import Stacked, each_matrix, lapack, stack_type, status_type
from traceonce._records import record


@record
class Schur(Factorization):
    """The form, a column of its eigenvalues, and the unitary basis. It has no derivative.

    The form is upper triangular but, if it is real, for a 2 by 2 block with equal diagonal
    elements for each pair of complex eigenvalues. A matrix that is not finite fails.
    """

    kind = "schur"
    limits = (2**20, 2**20)

    def infer(self, *inputs: Node) -> tuple[ArrayType, ...]:
        order = self.expect_square(matrix := self.expect_matrix(inputs))
        values = stack_type(matrix, order, 1, complex_dtype(matrix.dtype))
        return matrix.array_type, values, matrix.array_type, status_type(matrix)

    def evaluate(self, *arrays: Any) -> list[Any]:
        def factor(a: Any) -> Any:
            if not np.isfinite(a).all():
                return [1 if np.isnan(a).any() else -1]
            gees = lapack("gees", a)
            room = int(gees(_none, a, lwork=-1)[-2][0].real)
            form, _, *parts, basis, _, status = gees(_none, a, lwork=room)
            values = parts[0] + 1j * parts[1] if parts[1:] else parts[0]
            return form, values[:, None], basis, status

        (matrices,), order = arrays, arrays[0].shape[-1]
        square = np.empty((order, order), matrices.dtype)
        values = np.empty((order, 1), complex_dtype(matrices.dtype))
        return factor_each(matrices, [square, values, square], factor)

    def result_tangents(self, matrix: Node, tangent: Node) -> list[Node]:
        raise NoRule("the Schur form has no derivative")


def _none(*eigenvalue: Any) -> None:
    """Selects no eigenvalue to be sorted first."""


class MatrixEquation(Stacked):
    """The base of the ops that solve `a @ x + x @ b = c`."""

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect_stacks(inputs, 3)
        self.expect_one_dtype(*inputs)
        a, b, c = inputs
        sides = (self.expect_square(a), self.expect_square(b))
        self.expect(c.shape[-2:] == sides, "a right-hand side that fits both matrices")
        return c.array_type

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        (a, b, _), (left, right, own) = node.inputs, tangents
        moved = (
            None if left is None else -matmul(left, node),
            None if right is None else -matmul(node, right),
        )
        total = add_tangents([own, *moved])
        return None if total is None else self._exact()(a, b, total)

    def _exact(self) -> MatrixEquation:
        """The op that solves for a tangent."""
        return self

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> list[Tangent]:
        a, b, _ = node.inputs
        if any(linear[:2]):
            raise NoRule(f"{self.name} is not linear in its matrices")
        return [None, None, swap(self(b, a, swap(cotangent)))]


@record
class Sylvester(MatrixEquation):
    """`Sylvester(perturbs)(a, b, c)` solves `a @ x + x @ b = c`, for `a` and `b` in Schur form.

    If the equation is singular to rounding, it `perturbs` it as LAPACK does, or else gives NaN.
    """

    kind = "sylvester"
    perturbs: bool

    def evaluate(self, *arrays: Any) -> Any:
        a, b, c = arrays
        x = np.empty_like(c)
        for at in each_matrix(c):
            solution, scale, status = lapack("trsyl", c)(a[at], b[at], c[at])
            x[at] = math.nan if status and not self.perturbs else solution / scale
        return x

    def _exact(self) -> Sylvester:
        return dataclasses.replace(self, perturbs=False)


@record
class CompleteRoot(Stacked):
    """The square root of a Schur form, given the form with the roots of its diagonal blocks.

    It solves for one block column at a time (Higham, "Computing real square roots of a real
    matrix", 1987). Where there is no root, as for some singular matrices, the result is not one.
    """

    kind = "schur_sqrt"

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect_stacks(inputs, 1)
        self.expect_one_dtype(*inputs)
        self.expect_square(inputs[0])
        return inputs[0].array_type

    def evaluate(self, *arrays: Any) -> Any:
        roots, order = np.array(arrays[0]), arrays[0].shape[-1]
        for at in each_matrix(roots):
            root, start = roots[at], 0
            while start < order:
                is_pair = start + 1 < order and root.dtype.kind == "f" and root[start + 1, start]
                block = slice(start, start + (2 if is_pair else 1))
                if start:
                    given = root[:start, :start], root[block, block], root[:start, block]
                    solution, scale, _ = lapack("trsyl", root)(*given)
                    root[:start, block] = solution / scale
                start = block.stop
        return roots


@record
class SquareRoot(Formula):
    """Gives the square root of a Schur form its derivative."""

    kind = "schur_sqrt_rule"

    def type_for(self, matrix: Node) -> ArrayType:
        self.expect_square(matrix)
        return matrix.array_type

    def value_tangent(self, value: Node, matrix: Node, tangent: Node) -> Node:
        return Sylvester(perturbs=False)(value, value, tangent)
