"""Ops that apply the inverse of a matrix. None raises: a singular one gives infinity or NaN."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from traceonce._ir.graph import sizes
from traceonce._ir.graph.node import Node, NoRule, Tangent
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import INT64, ArrayType
from traceonce._ir.ops.contraction import matmul, swap
from traceonce._ir.ops.elementwise import add_tangents, align_batch
from traceonce._ir.ops.linalg import unrolled
from traceonce._ir.ops.linalg.matrices import (
    Stacked,
    each_matrix,
    is_tiny,
    join_rows,
    rows_of,
    scipy_linalg,
    stack_type,
    triangle,
)
from traceonce._ir.ops.shaping import broadcast, reshape, transpose, zeros
from traceonce._records import record


class Solver(Stacked):
    """The base of the ops that are linear in each column of their last input.

    The inputs before it describe a matrix.
    """

    def applied(self, *inputs: Node) -> Node:
        """Apply the op to stacks of one rank, whose leading sizes agree or are the constant 1."""
        *matrix, right = inputs
        axes = range(right.rank - 2)
        stack = [sizes.broadcast(*(node.shape[axis] for node in inputs)) for axis in axes]
        # Right-hand sides that share a matrix become its columns, and so share one call too.
        shared = [
            axis
            for axis in axes
            if all(node.shape[axis] == 1 for node in matrix) and not is_tiny(right.shape[-2])
        ]
        kept = [1 if axis in shared else stack[axis] for axis in axes]
        matrix = [broadcast(node, (*kept, *node.shape[-2:])) for node in matrix]
        right = broadcast(right, (*stack, *right.shape[-2:]))
        if kept == stack:
            return self(*matrix, right)
        order = [*(axis for axis in axes if axis not in shared), len(axes), *shared, len(axes) + 1]
        moved = transpose(right, order)
        width = sizes.product(moved.shape[-len(shared) - 1 :])
        solved = self(*matrix, reshape(moved, (*kept, right.shape[-2], width)))
        return transpose(reshape(solved, moved.shape), map(order.index, range(right.rank)))

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return self.applied(*align_batch(inputs, batched))

    def product(self, tangent: Node, solution: Node) -> Node:
        """The matrix that a tangent of the first input describes, times the solution."""
        raise NotImplementedError

    def of_transpose(self, *inputs: Node) -> Node:
        """The same op with the matrix transposed."""
        flipped = not self.attributes["transposed"]
        return dataclasses.replace(self, transposed=flipped)(*inputs)  # type: ignore[type-var]

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        moved = None if tangents[0] is None else -self.product(tangents[0], node)
        total = add_tangents([tangents[-1], moved])
        return None if total is None else self(*node.inputs[:-1], total)

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> list[Tangent]:
        *matrix, _ = node.inputs
        if any(linear[:-1]):
            raise NoRule(f"{self.name} is not linear in its matrix")
        return [*[None] * len(matrix), self.of_transpose(*matrix, cotangent)]


@record
class SwapRows(Solver):
    """`SwapRows(transposed)(swaps, b)` exchanges row i with row `swaps[i]`, for each i in turn.

    A swap counts only if it names a later row. Transposed, the last one comes first.
    """

    kind = "swap_rows"
    transposed: bool

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect_stacks(inputs, 2)
        swaps, right = inputs
        self.expect_one_dtype(right)
        self.expect(swaps.type == stack_type(right, right.shape[-2], 1, INT64), "a swap a row")
        return right.array_type

    def evaluate(self, *arrays: Any) -> Any:
        swaps, rows = arrays[0], np.array(arrays[1])
        for at in each_matrix(rows):
            for i, j in list(enumerate(swaps[at][:, 0]))[:: -1 if self.transposed else 1]:
                if i < j < rows.shape[-2]:
                    rows[at][[i, j]] = rows[at][[j, i]]
        return rows

    def decompose(self, *inputs: Node) -> Node | None:
        if not is_tiny(inputs[1].shape[-2]):
            return None
        return unrolled.swap_rows(*inputs, backwards=self.transposed)


@record
class TriangularSolve(Solver):
    """Solves with one triangle of a matrix. If `unit`, its diagonal is taken to be ones."""

    kind = "triangular_solve"
    lower: bool
    transposed: bool = False
    unit: bool = False

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect_stacks(inputs, 2)
        self.expect_one_dtype(*inputs)
        self.expect(self.expect_square(inputs[0]) == inputs[1].shape[-2], "a row an equation")
        return inputs[1].array_type

    def evaluate(self, *arrays: Any) -> Any:
        (matrix, right), solution = arrays, np.empty_like(arrays[1])
        trsm = scipy_linalg().get_blas_funcs("trsm", dtype=right.dtype)
        for at in each_matrix(right):
            solution[at] = trsm(1, matrix[at], right[at], 0, self.lower, self.transposed, self.unit)
        return solution

    def decompose(self, *inputs: Node) -> Node | None:
        matrix, right = inputs
        if not is_tiny(matrix.shape[-1]):
            return None
        matrix, lower = swap(matrix) if self.transposed else matrix, self.lower != self.transposed
        return unrolled.substitute(matrix, right, lower=lower, unit=self.unit)

    def product(self, tangent: Node, solution: Node) -> Node:
        used = triangle(tangent, lower=self.lower, strict=self.unit)
        return matmul(swap(used) if self.transposed else used, solution)


@record
class Solve(Solver):
    """`Solve(transposed)(a, factors, swaps, b)` solves with the results of `LU()(a)`.

    Only derivatives read `a`. They reuse the factors, where differentiating those would be cubic.
    """

    kind = "solve"
    transposed: bool = False

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect_stacks(inputs, 4)
        matrix, factors, swaps, right = inputs
        self.expect(matrix.type == factors.type, "factors of the matrix's type")
        SwapRows(self.transposed).infer(swaps, right)
        return TriangularSolve(lower=True).infer(factors, right)

    def steps(self, factors: Any, swaps: Any) -> list[tuple[Solver, Any]]:
        steps = [
            (SwapRows(self.transposed), swaps),
            (TriangularSolve(lower=True, transposed=self.transposed, unit=True), factors),
            (TriangularSolve(lower=False, transposed=self.transposed), factors),
        ]
        return steps[::-1] if self.transposed else steps

    def evaluate(self, *arrays: Any) -> Any:
        _, factors, swaps, right = arrays
        for op, matrix in self.steps(factors, swaps):
            right = op.evaluate(matrix, right)
        return right

    def decompose(self, *inputs: Node) -> Node:
        _, factors, swaps, right = inputs
        for op, matrix in self.steps(factors, swaps):
            right = op(matrix, right)
        return right

    def product(self, tangent: Node, solution: Node) -> Node:
        return matmul(swap(tangent) if self.transposed else tangent, solution)


@record
class BandedSolve(Solver):
    """Solves with the matrix whose element (i, j) is `bands[above + i - j, j]`. Singular is NaN."""

    kind = "banded_solve"
    below: int
    above: int

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect_stacks(inputs, 2)
        self.expect_one_dtype(*inputs)
        bands, right = inputs
        self.expect(0 <= self.below < 2**29 and 0 <= self.above < 2**29, "counts of bands")
        shape = (self.below + self.above + 1, right.shape[-2])
        self.expect(bands.shape[-2:] == shape, "a row a band, and a column an equation")
        return right.array_type

    def evaluate(self, *arrays: Any) -> Any:
        (bands, right), solution = arrays, np.empty_like(arrays[1])
        solve = functools.partial(scipy_linalg().solve_banded, check_finite=False)
        for at in each_matrix(right):
            try:
                solution[at] = solve((self.below, self.above), bands[at], right[at])
            except np.linalg.LinAlgError:
                solution[at] = np.nan
        return solution

    def _columns(self, bands: Node) -> list[tuple[Node, int]]:
        """Each band as a column, and how far above the diagonal it lies."""
        rows = range(self.below + self.above + 1)
        return [(swap(rows_of(bands, row, 1)), self.above - row) for row in rows]

    def product(self, tangent: Node, solution: Node) -> Node:
        total = add_tangents(
            _shifted_up(band * solution, by) for band, by in self._columns(tangent)
        )
        assert total is not None
        return total

    def of_transpose(self, *inputs: Node) -> Node:
        bands = [swap(_shifted_up(band, by)) for band, by in reversed(self._columns(inputs[0]))]
        return BandedSolve(self.above, self.below)(join_rows(bands), inputs[1])


def _shifted_up(matrix: Node, by: int) -> Node:
    """Shift the rows up, or down if `by` is negative, and fill the gap with zeros."""
    if not by:
        return matrix
    gap = zeros(stack_type(matrix, abs(by), matrix.shape[-1]))
    return rows_of(
        join_rows([matrix, gap] if by > 0 else [gap, matrix]), max(by, 0), matrix.shape[-2]
    )
