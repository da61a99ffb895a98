"""The product of a sparse matrix and a dense one."""

from __future__ import annotations

import dataclasses
import importlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from traceonce._ir.graph.failures import Failure, Requirement
from traceonce._ir.graph.node import Node, NoRule, Op, Tangent
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import ArrayType
from traceonce._ir.ops.complex_numbers import make_complex, parts
from traceonce._ir.ops.elementwise import add_tangents, equal, where
from traceonce._ir.ops.indexing import Gather, Scatter
from traceonce._ir.ops.reductions import reduce
from traceonce._ir.ops.shaping import full, move_axis, reshape, valid_shape
from traceonce._ir.ops.sparse.patterns import (
    DAMAGED,
    check_pattern,
    checked_indices,
    is_index_vector,
    rows_of_entries,
)
from traceonce._records import record


class SparseOp(Op):
    """The base of the ops whose first inputs are a matrix's values, indices and pointers."""

    @property
    def failure(self) -> Failure:
        return DAMAGED

    def expect_matrix(self, inputs: Sequence[Node], count: int) -> Size:
        """Check the matrix among `count` inputs, and give its number of rows."""
        self.expect(len(inputs) == count, f"{count} inputs")
        values, indices, pointers = inputs[:3]
        self.expect(is_index_vector(indices) and is_index_vector(pointers), "index vectors")
        self.expect(values.shape == indices.shape, "an index for each value")
        self.expect(values.dtype.kind in "iufc" and values.dtype != np.float16, "native numbers")
        return pointers.shape[0] - 1

    def requirements(self, *inputs: Node) -> Iterable[Requirement]:
        return valid_shape((inputs[2].shape[0] - 1,))


class SparseLinear(SparseOp):
    """The base of those that map each column of their last input linearly, or else `transposed`."""

    transposed: bool

    def expect_dense(self, inputs: Sequence[Node], rows: Size) -> None:
        dense = inputs[-1]
        self.expect(dense.dtype == inputs[0].dtype, "one dtype")
        self.expect(dense.rank == 2 and dense.shape[0] == rows, "a dense matrix that fits")

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> list[Tangent]:
        *matrix, _ = node.inputs
        if any(linear[:-1]):
            raise NoRule(f"{self.name} is not linear in its matrix")
        flipped = dataclasses.replace(self, transposed=not self.transposed)  # type: ignore[type-var]
        return [*[None] * len(matrix), flipped(*matrix, cotangent)]

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        if any(batched[:-1]):
            raise NoRule(f"each element has a matrix of its own for {self.name}")
        _, rows, width = inputs[-1].shape
        columns = self(*inputs[:-1], reshape(move_axis(inputs[-1], 0, 1), (rows, count * width)))
        return move_axis(reshape(columns, (columns.shape[0], count, width)), 1, 0)


@record
class SparseProduct(SparseLinear):
    """`SparseProduct(columns, transposed)(values, indices, pointers, dense)` is `A @ dense`.

    If it `skips_zeros`, a stored zero counts as absent, even against an infinity or a NaN.
    """

    kind = "sparse_product"
    columns: Size
    transposed: bool
    skips_zeros: bool = False

    def infer(self, *inputs: Node) -> ArrayType:
        rows = self.expect_matrix(inputs, 4)
        outer, inner = (self.columns, rows) if self.transposed else (rows, self.columns)
        self.expect_dense(inputs, inner)
        return ArrayType(inputs[0].dtype, (outer, inputs[3].shape[1]))

    def requirements(self, *inputs: Node) -> Iterable[Requirement]:
        return [*super().requirements(*inputs), *valid_shape((self.columns,))]

    def evaluate(self, *arrays: Any) -> Any:
        values, indices, pointers, dense = arrays
        assert isinstance(self.columns, int)
        check_pattern(indices, pointers, self.columns)
        matrix = importlib.import_module("scipy.sparse").csr_array(
            (values, indices, pointers), (len(pointers) - 1, self.columns), copy=self.skips_zeros
        )
        if self.skips_zeros:
            matrix.eliminate_zeros()
        return (matrix.T if self.transposed else matrix) @ dense

    def decompose(self, *inputs: Node) -> Node | None:
        values, indices, pointers, dense = inputs
        if values.dtype.kind != "c":
            return None
        (a, b), (x, y) = parts(values), parts(dense)
        ax, by, ay, bx = (
            self(left, indices, pointers, right) for left, right in ((a, x), (b, y), (a, y), (b, x))
        )
        return make_complex(ax - by, ay + bx)

    def _coordinates(self, indices: Node, pointers: Node) -> tuple[Node, Node]:
        """For each entry, the row that it adds to and the row of the dense matrix that it reads."""
        rows = rows_of_entries(pointers, indices.shape[0])
        columns = checked_indices(indices, self.columns)
        return (columns, rows) if self.transposed else (rows, columns)

    def as_scatter(self, *inputs: Node) -> Node:
        """The same value from other ops, for a target that has no routine."""
        values, indices, pointers, dense = inputs
        target, source = self._coordinates(indices, pointers)
        rows = self.infer(*inputs).shape[0]
        return coordinate_product(values, target, source, dense, rows, self.skips_zeros)

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        values, indices, pointers, dense = node.inputs
        pairs = ((tangents[0], dense), (values, tangents[3]))
        return add_tangents(
            None if left is None or right is None else self(left, indices, pointers, right)
            for left, right in pairs
        )

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> list[Tangent]:
        _, indices, pointers, dense = node.inputs
        if linear[3]:
            return super().transpose(node, cotangent, linear)
        target, source = self._coordinates(indices, pointers)
        terms = Gather((0,))(cotangent, target) * Gather((0,))(dense, source)
        return [reduce(terms, "add", [1]), None, None, None]


def coordinate_product(
    values: Node, target: Node, source: Node, dense: Node, rows: Size, skips_zeros: bool
) -> Node:
    """`A @ dense`, where A has `values` at the valid coordinates `(target, source)`."""
    factors, read = reshape(values, (*values.shape, 1)), Gather((0,))(dense, source)
    if skips_zeros:  # Only what is not finite is replaced, so the derivative by a zero stays.
        read = where(equal(factors, 0) & ~equal(read - read, 0), 0, read)
    start = full((rows, dense.shape[1]), 0, dense.dtype)
    return Scatter((0,), "add")(start, factors * read, target)
