"""Eigenvalues, singular values and least squares: the ops that LAPACK finds by iteration.

LAPACK might never return from a matrix that is not finite, so it is not given one. The status is
then 1 if there is a NaN, and otherwise -1.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import from_size, results
from traceonce._ir.graph.failures import Failure, Requirement
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Shape, Size
from traceonce._ir.graph.types import INT64, ArrayType, is_inexact
from traceonce._ir.ops.complex_numbers import (
    complex_dtype,
    conjugate,
    make_complex,
    parts,
    real_dtype,
    real_part,
    squared_size,
)
from traceonce._ir.ops.contraction import matmul, swap
from traceonce._ir.ops.elementwise import Convert, absolute, convert, equal, where
from traceonce._ir.ops.linalg.factorizations import (
    BASES,
    LU,
    Factorization,
    factor_each,
    with_complement,
)
from traceonce._ir.ops.linalg.matrices import (
    TOO_LARGE,
    Stacked,
    adjoint,
    column_sums,
    columns_of,
    diagonal,
    each_matrix,
    lapack,
    largest,
    magnitude,
    mirrored,
    on_diagonal,
    positions,
    rows_of,
    scaled,
    scipy_linalg,
    stack_type,
    status_type,
    values_type,
)
from traceonce._ir.ops.linalg.solves import Solve
from traceonce._ir.ops.shaping import Zero, ints
from traceonce._records import record

_BAD_SUBSET = Failure(ValueError, "the eigenvalue indices {} to {} are not valid at order {}")
_NOISE = {"f": 4, "d": 64}
"""How far rounding may move an eigenvalue, in units of the last place of the largest one."""


def _finiteness_status(matrix: Any) -> int:
    """The status of a matrix that is not finite, or else 0."""
    return 1 if np.isnan(matrix).any() else -int(np.isinf(matrix).any())


def _attempt(function: Callable[..., Any], matrix: Any, **options: Any) -> list[Any]:
    """The results of one of SciPy's functions, followed by a status."""
    try:
        found = function(matrix, check_finite=False, **options)
    except np.linalg.LinAlgError:
        return [1]
    return [*found, 0] if isinstance(found, tuple) else [found, 0]


def _reciprocal_except(is_left_out: Node, numbers: Node) -> Node:
    return where(is_left_out, 0, 1 / where(is_left_out, 1, numbers))


def _over_gaps(is_own: Node, gaps: Node, values: Node, spectrum: Node, matrix: Node) -> Node:
    """The reciprocal gaps between a row of values and the spectrum, with 0 from each to itself.

    It is NaN where rounding alone may have made the gap, since the vectors are then arbitrary.
    """
    working = float(np.finfo(matrix.dtype).eps)
    # NumPy works in double precision, also on matrices that were rounded to single.
    source = matrix.inputs[0] if isinstance(matrix.op, Convert) else matrix
    given = float(np.finfo(source.dtype if is_inexact(source.dtype) else matrix.dtype).eps)
    own, every = magnitude(values), magnitude(spectrum)
    noise = largest(every) * (_NOISE[real_dtype(matrix.dtype).char] * working)
    is_arbitrary = magnitude(gaps) <= noise + (own + swap(every)) * (4 * given)
    # As a factor, the NaN reaches the higher derivatives too.
    poison = convert(where(is_arbitrary & ~is_own, math.nan, 1.0), own.dtype)
    return scaled(_reciprocal_except(is_own, gaps), poison)


def _column_dots(left: Node, right: Node) -> Node:
    """The real part of the inner product of each pair of columns."""
    return column_sums(real_part(conjugate(left) * right))


@record
class Eigh(Factorization):
    """A row of rising eigenvalues and, if asked, the vectors, from one triangle of the matrix.

    The driver and the triangle decide the vectors' signs. NumPy uses "evd", which copes with any
    numbers. SciPy uses "evr", which can find just a `subset`: its first position, and its length.
    """

    kind = "eigh"
    limits = (32000, 32000)
    vectors: bool
    lower: bool
    driver: str = "evd"
    subset: Shape = ()

    def infer(self, *inputs: Node) -> tuple[ArrayType, ...]:
        order = self.expect_square(matrix := self.expect_matrix(inputs))
        self.expect(self.driver in ("evd", "evr"), "a known driver")
        self.expect(not self.subset or (self.driver, len(self.subset)) == ("evr", 2), "a subset")
        _, count = self.subset or (0, order)
        vectors = [stack_type(matrix, order, count)] * self.vectors
        return values_type(matrix, count), *vectors, status_type(matrix)

    def requirements(self, *inputs: Node) -> Iterator[Requirement]:
        yield from super().requirements(*inputs)
        if self.subset:
            (first, count), order = self.subset, inputs[0].shape[-1]
            inside = (first, count - 1, order - first - count)
            yield Requirement((inside,), _BAD_SUBSET, (first, first + count - 1, order))

    def evaluate(self, *arrays: Any) -> list[Any]:
        (matrices,), order = arrays, arrays[0].shape[-1]
        first, count = ints(self.subset or (0, order))
        options: dict[str, Any] = {
            "lower": self.lower,
            "eigvals_only": not self.vectors,
            "driver": self.driver,
        }
        if self.subset:
            options["subset_by_index"] = (first, first + count - 1)

        def factor(a: Any) -> Any:
            if self.driver == "evr" and (
                status := _finiteness_status((np.tril if self.lower else np.triu)(a))
            ):
                return [status]
            return _attempt(scipy_linalg().eigh, a, **options)

        vectors = [np.empty((order, count), matrices.dtype)] * self.vectors
        return factor_each(matrices, [np.empty((1, count), matrices.real.dtype), *vectors], factor)

    def result_tangents(self, matrix: Node, tangent: Node) -> list[Node]:
        values, vectors, _ = results(dataclasses.replace(self, vectors=True)(matrix))
        moved = matmul(mirrored(tangent, lower=self.lower), vectors)
        if not self.vectors:
            return [_column_dots(vectors, moved)]
        spectrum, basis, _ = results(dataclasses.replace(self, subset=())(matrix))
        row, column = positions(gaps := values - swap(spectrum))
        is_own = equal(row, column + from_size(self.subset[0] if self.subset else 0))
        factors = _over_gaps(is_own, gaps, values, spectrum, matrix)
        rotation = scaled(matmul(adjoint(basis), moved), factors)
        return [_column_dots(vectors, moved), matmul(basis, rotation)]


@record
class Eig(Factorization):
    """A row of eigenvalues and, if asked, the vectors. They are complex even for a real matrix.

    Each vector has length 1, and its largest element is real.
    """

    kind = "eig"
    limits = (2**20, 2**20)
    vectors: bool

    def infer(self, *inputs: Node) -> tuple[ArrayType, ...]:
        order = self.expect_square(matrix := self.expect_matrix(inputs))
        heights = (1, order) if self.vectors else (1,)
        found = (stack_type(matrix, rows, order, complex_dtype(matrix.dtype)) for rows in heights)
        return *found, status_type(matrix)

    def evaluate(self, *arrays: Any) -> list[Any]:
        def factor(a: Any) -> Any:
            if status := _finiteness_status(a):
                return [status]
            return _attempt(scipy_linalg().eig, a, right=self.vectors)

        (matrices,), order = arrays, arrays[0].shape[-1]
        heights = (1, order) if self.vectors else (1,)
        blanks = [np.empty((rows, order), complex_dtype(matrices.dtype)) for rows in heights]
        return factor_each(matrices, blanks, factor)

    def result_tangents(self, matrix: Node, tangent: Node) -> list[Node]:
        values, vectors, _ = results(Eig(vectors=True)(matrix))
        moved = matmul(convert(tangent, vectors.dtype), vectors)
        inner = Solve()(vectors, *results(LU()(vectors)), moved)
        if not self.vectors:
            # Rounding decides the order, so it may differ between the two ways to the values.
            nearness = 1 / squared_size(values - swap(results(self(matrix))[0]))
            is_same = swap(convert(equal(nearness, largest(nearness)), inner.dtype))
            return [matmul(diagonal(inner), is_same) / column_sums(is_same)]
        rotation = inner * _over_gaps(
            on_diagonal(inner), values - swap(values), values, values, matrix
        )
        free = matmul(vectors, rotation)
        # Add the multiple of each vector that keeps its length, and keeps its pivot real.
        x, y = parts(vectors)
        size = where(equal(y, 0), absolute(x), 0)
        pivot = where(equal(size, swap(largest(swap(size)))), x, Zero(x.dtype)())
        phase = column_sums(pivot * parts(free)[1]) / column_sums(pivot * pivot)
        return [diagonal(inner), free - vectors * make_complex(_column_dots(vectors, free), phase)]


@record
class SVD(Factorization):
    """A row of falling singular values and then, unless `basis` is "none", U and V's adjoint."""

    kind = "svd"
    limits = (20000, 2**26 - 1)
    basis: str

    def _bases(self, rows: Size, columns: Size) -> list[Any]:
        count = sizes.minimum(rows, columns)
        left, right = (rows, columns) if self.basis == "complete" else (count, count)
        return [] if self.basis == "none" else [(rows, left), (right, columns)]

    def infer(self, *inputs: Node) -> tuple[ArrayType, ...]:
        sides = (matrix := self.expect_matrix(inputs)).shape[-2:]
        self.expect(self.basis in BASES, "a known kind of basis")
        bases = (stack_type(matrix, *shape) for shape in self._bases(*sides))
        return values_type(matrix, sizes.minimum(*sides)), *bases, status_type(matrix)

    def evaluate(self, *arrays: Any) -> list[Any]:
        def factor(a: Any) -> Any:
            if status := _finiteness_status(a):
                return [status]
            wanted = {"compute_uv": self.basis != "none", "full_matrices": self.basis == "complete"}
            *found, status = _attempt(scipy_linalg().svd, a, **wanted)
            return [*found[1:2], *found[::2], status]

        (matrices,), sides = arrays, arrays[0].shape[-2:]
        bases = (np.eye(*shape, dtype=matrices.dtype) for shape in self._bases(*sides))
        values = np.empty((1, min(sides)), matrices.real.dtype)
        return factor_each(matrices, [values, *bases], factor)

    def result_tangents(self, matrix: Node, tangent: Node) -> list[Node]:
        op = SVD("reduced") if self.basis == "none" else self
        values, whole_u, whole_vh, _ = results(op(matrix))
        count = values.shape[-1]
        u, v = columns_of(whole_u, 0, count), adjoint(rows_of(whole_vh, 0, count))
        moved = matmul(tangent, v)
        if self.basis == "none":
            return [_column_dots(u, moved)]
        inner = matmul(adjoint(u), moved)
        gaps = _over_gaps(on_diagonal(inner), values - swap(values), values, values, matrix)
        # Only a complex pair of vectors has a phase, which turns with the diagonal.
        sums = values + swap(values)
        sums = (
            1 / sums if matrix.dtype.kind == "c" else _reciprocal_except(on_diagonal(inner), sums)
        )
        together = scaled(inner + adjoint(inner), 0.5 * gaps)
        apart = scaled(inner - adjoint(inner), 0.5 * sums)

        def basis_tangent(basis: Node, rotation: Node, image: Node, part_inside: Node) -> Node:
            inside, length = matmul(basis, rotation), basis.shape[-2]
            if length == count:
                return inside
            # A square basis has no outside, and then a singular value of 0 must do no harm.
            scale = _reciprocal_except(equal(from_size(length), from_size(count)), values)
            return inside + scaled(image - matmul(basis, part_inside), scale)

        new_u = basis_tangent(u, together + apart, moved, inner)
        new_v = basis_tangent(v, together - apart, matmul(adjoint(tangent), u), adjoint(inner))
        new_vh = adjoint(with_complement(adjoint(whole_vh), new_v))
        return [_column_dots(u, moved), with_complement(whole_u, new_u), new_vh]


@record
class LeastSquares(Stacked):
    """`LeastSquares()(a, cutoff, b)` gives the shortest solution, singular values, rank and status.

    Singular values count as 0 up to `cutoff` times the largest. It has no derivative of its own.
    """

    kind = "least_squares"
    limits = (2**20, 2**24)

    def infer(self, *inputs: Node) -> tuple[ArrayType, ...]:
        self.expect_stacks(inputs, 3)
        matrix, cutoff, right = inputs
        self.expect_one_dtype(matrix, right)
        rows, columns = matrix.shape[-2:]
        self.expect(right.shape[-2] == rows, "a row an equation")
        self.expect(cutoff.type == values_type(matrix, 1), "one real cutoff a matrix")
        values = values_type(matrix, sizes.minimum(rows, columns))
        return stack_type(right, columns, right.shape[-1]), values, *[status_type(matrix)] * 2

    def requirements(self, *inputs: Node) -> Iterator[Requirement]:
        yield from super().requirements(*inputs)
        count, width = sizes.minimum(*inputs[0].shape[-2:]), inputs[2].shape[-1]
        yield Requirement(((2**29 - count * (count + width),),), TOO_LARGE, (count, width))

    def evaluate(self, *arrays: Any) -> list[Any]:
        matrices, cutoff, right = arrays
        *stack, rows, columns = matrices.shape
        solution = np.zeros((*stack, columns, width := right.shape[-1]), right.dtype)
        values = np.zeros((*stack, 1, min(rows, columns)), cutoff.dtype)
        rank, status = np.zeros((2, *stack, 1, 1), INT64)
        for at in each_matrix(matrices):
            status[at] = _finiteness_status(a := matrices[at])
            if not status[at]:
                b = np.pad(right[at], ((0, max(columns - rows, 0)), (0, int(not width))))
                *rooms, _ = lapack("gelsd_lwork", a)(rows, columns, b.shape[1])
                found = lapack("gelsd", a)(a, b, *map(_length, rooms), cutoff[at].item())
                solution[at] = found[0][:columns, :width]
                values[at], rank[at], status[at] = found[1:]
            if status[at]:
                solution[at] = values[at] = math.nan
        return [solution, values, rank, status]


def _length(answer: complex) -> int:
    """LAPACK gives the length of a workspace as a float, which may have been rounded down."""
    return int(answer.real * (1 + 2**-20)) + 1
