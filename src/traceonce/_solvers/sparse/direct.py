"""`spsolve`, `splu` and `factorized`, and solves with a factorisation made outside the trace."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from traceonce._frontend.capture.context import keep_off_disk
from traceonce._frontend.tracer.tracer import node_of
from traceonce._ir.ops.sparse.solves import (
    ORDERINGS,
    SINGULAR,
    SparseFactor,
    SparseSolve,
    SparseSubstitute,
)
from traceonce._numpy.composing import checked, conformed, decide_rare
from traceonce._numpy.values import as_array, check_cast, new_array
from traceonce._scipy.partial_values import warned
from traceonce._scipy.sparse import formats
from traceonce._scipy.sparse.matrix import Opaque, SparseMatrix, scipy_sparse, unsupported
from traceonce._scipy.sparse.unboxing import rule

_MISMATCH = "matrix - rhs dimension mismatch"


def _in_format(matrix: Any, allowed: tuple[str, ...], warning: str) -> SparseMatrix:
    if type(matrix) is not SparseMatrix:
        raise unsupported("a sparse solve with a dense matrix")
    if matrix._format in allowed:
        return matrix
    csc = formats.as_format(matrix, "csc")
    return csc._with(values=warned(csc._values, True, "SparseEfficiencyWarning", warning))


def _float_type(dtype: Any) -> Any:
    return np.result_type(dtype, np.float32)


def _right_side(right: Any, order: Any) -> Any:
    """The right-hand sides as the columns of a matrix."""
    if type(right) is SparseMatrix or (right := as_array(right)).ndim not in (1, 2):
        raise unsupported("a right-hand side that is not a dense vector or matrix")
    columns = right[:, None] if right.ndim == 1 else right
    return conformed(columns, (order, columns.shape[1]), _MISMATCH)


def _solved(solve: Any, order: Any, dtype: Any, right: Any, trans: Any) -> Any:
    """`SuperLU.solve`, given a function of columns and of whether to transpose."""
    if trans not in ("N", "T", "H"):
        raise ValueError("trans must be N, T, or H")
    columns = _right_side(right, order)
    check_cast(columns.dtype, dtype, "safe")
    turn = np.conjugate if trans == "H" else as_array
    solution = turn(solve(turn(columns.astype(dtype)), trans != "N"))
    return solution[:, 0].copy() if np.ndim(right) == 1 else solution


class SuperLU(Opaque):
    """The proxy for a `SuperLU`: the arrays of a square matrix, and the handle of its factors."""

    def __init__(self, ordering: str, is_csr: bool, arrays: tuple[Any, ...]) -> None:
        self._ordering, self._is_csr, self._arrays = ordering, is_csr, arrays

    @classmethod
    def _of(cls, matrix: SparseMatrix, dtype: Any, ordering: Any, *, warns: bool) -> SuperLU:
        if (ordering := ordering or ORDERINGS[0]) not in ORDERINGS:
            raise unsupported(f"permc_spec={ordering!r}")
        values, *index = formats.compressed_arrays(matrix)
        rows, columns = matrix._shape
        values = checked(values.astype(dtype), rows == columns, ValueError, "matrix must be square")
        arrays = values, *(each.copy() for each in index)
        handle = new_array(SparseFactor(ordering)(*map(node_of, arrays)))
        if warns:
            handle = warned(
                handle, handle == SINGULAR, "MatrixRankWarning", "Matrix is exactly singular"
            )
        else:
            handle = checked(handle, handle != SINGULAR, RuntimeError, "Factor is exactly singular")
        return cls(ordering, matrix._format == "csr", (*arrays, handle))

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return sys.modules["scipy.sparse.linalg"].SuperLU

    def _parts(self) -> dict[Any, Any]:
        return {(self._ordering, self._is_csr): self._arrays}

    @classmethod
    def _from_parts(cls, parts: dict[Any, Any]) -> Any:
        (((ordering, is_csr), arrays),) = parts.items()
        return cls(ordering, is_csr, arrays)

    @classmethod
    def _expect_box(cls) -> None:
        raise unsupported("returning a SuperLU")

    @property
    def shape(self) -> tuple[Any, Any]:
        return (self._arrays[2].shape[0] - 1,) * 2

    def _solve_columns(self, columns: Any, transposed: bool) -> Any:
        op = SparseSolve(self._ordering, transposed == self._is_csr)
        return new_array(op(*map(node_of, (*self._arrays, columns))))

    def solve(self, rhs: Any, trans: Any = "N") -> Any:
        return _solved(self._solve_columns, self.shape[0], self._arrays[0].dtype, rhs, trans)


@rule("linalg.spsolve")
def _spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: Any = True) -> Any:
    matrix = _in_format(A, ("csc", "csr"), "spsolve requires A be CSC or CSR matrix format")
    columns = _right_side(b, matrix._shape[0])
    dtype = np.promote_types(_float_type(matrix._values.dtype), columns.dtype)
    solution = SuperLU._of(matrix, dtype, permc_spec, warns=True).solve(columns)
    is_vector = np.ndim(b) == 1
    if not is_vector:
        is_vector, solution = decide_rare(columns.shape[1] == 1, solution, "spsolve of a column")
    return solution[:, 0].copy() if is_vector else solution


@rule("linalg.splu")
def _splu(A: Any, permc_spec: Any = None) -> Any:
    matrix = _in_format(A, ("csc",), "splu converted its input to CSC format")
    return SuperLU._of(matrix, _float_type(matrix._values.dtype), permc_spec, warns=False)


@rule("linalg.factorized")
def _factorized(A: Any) -> Any:
    return _splu(A).solve


def _substitute(triangle: Any, is_lower: bool, columns: Any, transposed: bool) -> Any:
    """Solve with a constant triangular matrix, or with its transpose."""
    if triangle.dtype.kind == "f":
        arrays = map(node_of, (triangle.data, triangle.indices, triangle.indptr))
        return new_array(SparseSubstitute(is_lower, transposed)(*arrays, node_of(columns)))
    # With ones on its diagonal, it is a real triangle of 2 by 2 blocks, whose transpose conjugates.
    sparse, diagonal = scipy_sparse(), triangle.diagonal()[:, None]
    unit, turn = triangle.multiply(1 / diagonal), np.array([[0, -1], [1, 0]])
    blocks = sparse.kron(unit.real, np.eye(2), "csr") + sparse.kron(unit.imag, turn, "csr")
    columns = columns.conj() if transposed else columns / diagonal
    pairs = np.stack([columns.real, columns.imag], 1).reshape(blocks.shape[0], columns.shape[1])
    pairs = _substitute(blocks.astype(pairs.dtype), is_lower, pairs, transposed)
    solution = pairs[::2] + 1j * pairs[1::2]
    return solution.conj() / diagonal if transposed else solution


@rule("linalg.SuperLU.solve")
def _solve_with_constant(self: Any, rhs: Any, trans: Any = "N") -> Any:
    """Such a factorisation never changes, so its triangles are constants of the program."""
    steps = [(self.L.tocsr(), True), (self.U.tocsr(), False)]
    keep_off_disk("it holds the factors of a SuperLU")

    def solve(columns: Any, transposed: bool) -> Any:
        first, last = (self.perm_c, self.perm_r) if transposed else (self.perm_r, self.perm_c)
        columns = columns[np.argsort(first)]
        for triangle, is_lower in steps[:: -1 if transposed else 1]:
            columns = _substitute(triangle, is_lower, columns, transposed)
        return columns[last]

    return _solved(solve, self.shape[0], steps[0][0].dtype, rhs, trans)
