"""Solves with a sparse matrix: by SuperLU, and by substitution with a triangular one."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from traceonce._ir.graph.node import Node, NoRule, Tangent
from traceonce._ir.graph.types import SIZE, ArrayType
from traceonce._ir.ops.elementwise import add_tangents
from traceonce._ir.ops.sparse.patterns import check_pattern
from traceonce._ir.ops.sparse.products import SparseLinear, SparseOp, SparseProduct
from traceonce._records import record

ORDERINGS = ("COLAMD", "NATURAL", "MMD_ATA", "MMD_AT_PLUS_A")
SINGULAR = -1
"""The handle of a matrix that has no factorisation."""


def _superlu() -> Any:
    return importlib.import_module("traceonce._ir.ops.sparse.superlu")


def _expect_factorable(op: SparseOp, values: Node, ordering: str) -> None:
    op.expect(values.dtype.kind in "fc" and ordering in ORDERINGS, "floats and a known ordering")


@record
class SparseFactor(SparseOp):
    """Factors a square matrix, and gives a handle."""

    kind = "sparse_factor"
    ordering: str

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect_matrix(inputs, 3)
        _expect_factorable(self, inputs[0], self.ordering)
        return SIZE

    def evaluate(self, *arrays: Any) -> Any:
        handle = _superlu().factor(arrays, self.ordering)
        return np.int64(SINGULAR if handle is None else handle)


@record
class SparseSolve(SparseLinear):
    """`SparseSolve(ordering, transposed)(values, indices, pointers, handle, b)`. Singular is NaN.

    Tangent and adjoint solves have the same handle, and so share one factorisation.
    """

    kind = "sparse_solve"
    ordering: str
    transposed: bool

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect_dense(inputs, self.expect_matrix(inputs, 5))
        _expect_factorable(self, inputs[0], self.ordering)
        self.expect(inputs[3].type == SIZE, "a handle")
        return inputs[4].array_type

    def evaluate(self, *arrays: Any) -> Any:
        *matrix, handle, right = arrays
        if not right.size:
            return right
        factors = None if handle == SINGULAR else _superlu().find(handle, matrix, self.ordering)
        if factors is None:
            return np.full_like(right, np.nan)
        # SuperLU reads the vectors as CSC, so what it has factored is the transpose.
        return factors.solve(right, "N" if self.transposed else "T")

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        product, moved = SparseProduct(node.shape[0], self.transposed), tangents[0]
        change = None if moved is None else -product(moved, *node.inputs[1:3], node)
        total = add_tangents([tangents[-1], change])
        return None if total is None else self(*node.inputs[:-1], total)


@record
class SparseSubstitute(SparseLinear):
    """Solves with one triangle of a square matrix. The other one's entries are ignored."""

    kind = "sparse_substitute"
    lower: bool
    transposed: bool

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect_dense(inputs, self.expect_matrix(inputs, 4))
        self.expect(inputs[0].dtype.kind == "f", "real floats")
        return inputs[3].array_type

    def evaluate(self, *arrays: Any) -> Any:
        (values, indices, pointers), solution = arrays[:3], np.array(arrays[3])
        check_pattern(indices, pointers, len(solution))
        for row in range(len(solution))[:: 1 if self.lower != self.transposed else -1]:
            own, columns = (x[pointers[row] : pointers[row + 1]] for x in (values, indices))
            is_used = columns < row if self.lower else columns > row
            if not self.transposed:
                solution[row] -= own[is_used] @ solution[columns[is_used]]
            solution[row] /= own[columns == row].sum()
            if self.transposed:
                np.subtract.at(solution, columns[is_used], np.outer(own[is_used], solution[row]))
        return solution

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        if tangents[0] is not None or tangents[3] is None:
            raise NoRule(f"{self.name} has no derivative by its matrix")
        return self(*node.inputs[:3], tangents[3])
