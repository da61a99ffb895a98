"""The base class and helpers of linear algebra, where every value is a stack of matrices.

So a vector is a row or a column, and a number for each matrix has the shape `[..., 1, 1]`.
"""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, TypeGuard

import numpy as np

from traceonce._ir.graph import sizes
from traceonce._ir.graph.failures import Failure, Requirement
from traceonce._ir.graph.node import Node, Op
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import INT64, ArrayType, DType
from traceonce._ir.ops.complex_numbers import conjugate, make_complex, parts, real_dtype, real_part
from traceonce._ir.ops.contraction import swap
from traceonce._ir.ops.elementwise import absolute, convert, equal, hypot, where
from traceonce._ir.ops.indexing import Gather
from traceonce._ir.ops.reductions import reduce
from traceonce._ir.ops.shaping import (
    Zero,
    batch_all,
    broadcast,
    concatenate,
    full,
    iota,
    move_axis,
    reshape,
    slice_axis,
)

TINY = 4
"""Up to this order, plain arithmetic beats a library call, and fuses with its neighbours."""
TOO_LARGE = Failure(ValueError, "a {} by {} matrix is too large for LAPACK's 32-bit integers")


class Stacked(Op):
    """The base of the ops that work on each matrix of a stack independently."""

    limits: ClassVar[tuple[int, int]] = (2**31 - 1, 2**31 - 1)
    """The largest shorter and longer side for which LAPACK's workspace size fits an int32."""

    def expect_stacks(self, inputs: Sequence[Node], count: int) -> None:
        self.expect(len(inputs) == count, f"{count} input(s)")
        self.expect(all(node.rank >= 2 for node in inputs), "matrices")
        self.expect(len({node.shape[:-2] for node in inputs}) == 1, "equal leading sizes")

    def expect_one_dtype(self, *inputs: Node) -> None:
        dtype, *others = {node.dtype for node in inputs}
        self.expect(not others and dtype.char in "fdFD", "one of LAPACK's dtypes throughout")

    def expect_square(self, matrix: Node) -> Size:
        self.expect(matrix.shape[-2] == matrix.shape[-1], "square matrices")
        return matrix.shape[-1]

    def requirements(self, *inputs: Node) -> Iterator[Requirement]:
        shorter, longer = self.limits
        for rows, columns in dict.fromkeys(node.shape[-2:] for node in inputs):
            room = (shorter - sizes.minimum(rows, columns), longer - rows, longer - columns)
            yield Requirement((room,), TOO_LARGE, (rows, columns))

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return self(*batch_all(count, inputs, batched))


def stack_type(like: Node, rows: Size, columns: Size, dtype: DType | None = None) -> ArrayType:
    return ArrayType(like.dtype if dtype is None else dtype, (*like.shape[:-2], rows, columns))


def values_type(like: Node, count: Size) -> ArrayType:
    """A row of real numbers for each matrix."""
    return stack_type(like, 1, count, real_dtype(like.dtype))


def status_type(like: Node) -> ArrayType:
    return stack_type(like, 1, 1, INT64)


@functools.cache
def scipy_linalg() -> Any:
    """`scipy.linalg`, imported on first use."""
    with sleepy_openblas():
        import scipy.linalg.cython_blas
        import scipy.linalg.cython_lapack
    return scipy.linalg


@contextlib.contextmanager
def sleepy_openblas() -> Iterator[None]:
    """An OpenBLAS that loads in this block lets its idle threads sleep soon.

    NumPy and SciPy each bring one, whose threads would otherwise spin and starve the other's.
    """
    variable = "OPENBLAS_THREAD_TIMEOUT"
    chosen_by_user = variable in os.environ
    os.environ.setdefault(variable, "16")
    try:
        yield
    finally:
        if not chosen_by_user:
            os.environ.pop(variable, None)


def lapack(name: str, array: Any) -> Callable[..., Any]:
    """SciPy's wrapper of the routine that compiled code calls."""
    routine: Callable[..., Any] = scipy_linalg().get_lapack_funcs(name, dtype=array.dtype)
    return routine


def each_matrix(array: Any) -> Iterator[tuple[int, ...]]:
    """The index of every matrix in a stack, unless they are empty."""
    return np.ndindex(array.shape[:-2]) if array.size else iter(())


def is_tiny(size: Size) -> TypeGuard[int]:
    return isinstance(size, int) and 0 < size <= TINY


def rows_of(matrix: Node, start: Size, count: Size) -> Node:
    return slice_axis(matrix, matrix.rank - 2, start, count)


def columns_of(matrix: Node, start: Size, count: Size) -> Node:
    return slice_axis(matrix, matrix.rank - 1, start, count)


def entry(matrix: Node, row: int, column: int) -> Node:
    return columns_of(rows_of(matrix, row, 1), column, 1)


def join_rows(blocks: Sequence[Node]) -> Node:
    return concatenate(blocks, blocks[0].rank - 2)


def join_columns(blocks: Sequence[Node]) -> Node:
    return concatenate(blocks, blocks[0].rank - 1)


def positions(matrix: Node) -> tuple[Node, Node]:
    """The row and the column of each element."""
    return iota(matrix.shape, matrix.rank - 2), iota(matrix.shape, matrix.rank - 1)


def on_diagonal(matrix: Node) -> Node:
    return equal(*positions(matrix))


def identity_like(matrix: Node) -> Node:
    return broadcast(convert(on_diagonal(matrix), matrix.dtype), matrix.shape)


def in_triangle(matrix: Node, *, lower: bool, strict: bool = False) -> Node:
    row, column = positions(matrix)
    near, far = (column, row) if lower else (row, column)
    return near < far if strict else near <= far


def triangle(matrix: Node, *, lower: bool, strict: bool = False) -> Node:
    return where(in_triangle(matrix, lower=lower, strict=strict), matrix, Zero(matrix.dtype)())


def adjoint(matrix: Node) -> Node:
    return conjugate(swap(matrix))


def mirrored(matrix: Node, *, lower: bool) -> Node:
    """The Hermitian matrix that has this triangle, less the imaginary part of its diagonal."""
    whole = where(in_triangle(matrix, lower=lower), matrix, adjoint(matrix))
    if matrix.dtype.kind != "c":
        return whole
    return where(on_diagonal(matrix), convert(real_part(matrix), matrix.dtype), whole)


def scaled(matrix: Node, factors: Node) -> Node:
    """A real or complex matrix times real factors."""
    if matrix.dtype.kind != "c":
        return matrix * factors
    return make_complex(*(part * factors for part in parts(matrix)))


def magnitude(matrix: Node) -> Node:
    return hypot(*parts(matrix)) if matrix.dtype.kind == "c" else absolute(matrix)


def is_finite(matrix: Node) -> Node:
    return equal(matrix - matrix, 0)


def diagonal(matrix: Node) -> Node:
    """A square matrix's diagonal, as a row."""
    if is_tiny(order := matrix.shape[-1]):
        return join_columns([entry(matrix, i, i) for i in range(order)])
    places = iota((order,), 0)
    found = Gather((matrix.rank - 2, matrix.rank - 1))(matrix, places, places)
    return reshape(move_axis(found, 0, -1), stack_type(matrix, 1, order).shape)


def column_sums(matrix: Node) -> Node:
    return reduce(matrix, "add", [matrix.rank - 2], keepdims=True)


def largest(magnitudes: Node) -> Node:
    """The maximum of each row, or 0 if it is empty."""
    padded = join_columns([magnitudes, full((*magnitudes.shape[:-1], 1), 0, magnitudes.dtype)])
    return reduce(padded, "maximum", [padded.rank - 1], keepdims=True)


def over_matrix(matrix: Node, combine: str) -> Node:
    """Reduce each matrix to one number."""
    return reduce(matrix, combine, [matrix.rank - 2, matrix.rank - 1], keepdims=True)
