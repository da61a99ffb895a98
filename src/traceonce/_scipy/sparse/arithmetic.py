"""Sums and products of sparse matrices, with each other and with dense ones."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._errors import TraceError
from traceonce._frontend.tracer.tracer import node_of
from traceonce._ir.ops.sparse.products import SparseProduct, coordinate_product
from traceonce._numpy.composing import checked, conformed, filled
from traceonce._numpy.values import new_array, size_of
from traceonce._scipy.sparse import formats
from traceonce._scipy.sparse.formats import Entries, by_major, entries_of
from traceonce._scipy.sparse.matrix import SparseMatrix, unsupported
from traceonce._scipy.sparse.specimens import SparseType, result_type

_MISMATCH = "matmul: dimension mismatch"
_MOST_BANDS = 32
"""A product with up to so many diagonals is a sum of slices, which fuses like a stencil."""
_TERMS_PER_ENTRY, _FEW_TERMS = 16, 1 << 22
_TOO_MANY_TERMS = (
    "this product of sparse matrices has too many terms to hold at once. "
    "Multiply a vector by each in turn, or compute it outside the function"
)


def unless_dropped(values: Any, is_kept: Any) -> Any:
    """Results for some entries. One that SciPy has dropped stays zero against any infinity."""
    if is_kept is None or values.dtype.kind not in "fc":
        return values
    return np.where(is_kept | ~np.isnan(values), values, 0)


def map_values(function: Callable[[Any], Any], matrix: SparseMatrix) -> SparseMatrix:
    return matrix._copy(values=unless_dropped(function(matrix._values), matrix._is_kept))


def times_dense(matrix: SparseMatrix, dense: Any) -> Any:
    """`matrix @ dense`, for a vector or a matrix."""
    if dense.ndim == 1:
        return times_dense(matrix, dense[:, None])[:, 0].copy()
    if dense.ndim != 2:
        raise unsupported(f"a sparse matrix times an array of {dense.ndim} dimensions")
    (rows, columns), dtype = matrix._shape, np.result_type(matrix._values.dtype, dense.dtype)
    dense = conformed(dense, (columns, dense.shape[1]), _MISMATCH).astype(dtype)
    matrix = matrix._with(values=matrix._values.astype(dtype))
    if matrix._format == "dia" and len(matrix._index) <= _MOST_BANDS:
        total = filled((rows, dense.shape[1]), 0, dtype)
        for offset, start, band in formats.bands(matrix):
            count = band.shape[0]
            total[max(-offset, 0) :][:count] += band[:, None] * dense[start : start + count]
        return total
    skips_zeros = matrix._is_kept is not None
    if matrix._format in ("coo", "dia"):
        values, row, column = map(node_of, entries_of(matrix)[:3])
        made = coordinate_product(values, row, column, node_of(dense), size_of(rows), skips_zeros)
        return new_array(made)
    minor = size_of(by_major(matrix._format, rows, columns)[1])
    op = SparseProduct(minor, matrix._format == "csc", skips_zeros)
    return new_array(op(*map(node_of, (*formats.compressed_arrays(matrix), dense))))


def scale_entries(matrix: SparseMatrix, dense: Any) -> SparseMatrix:
    """`matrix.multiply(dense)`, where the dense one broadcasts to the matrix's shape."""
    if dense.ndim > 2 or matrix._format == "dia":
        raise unsupported(f"this elementwise product of a {matrix._name} and an array")
    type = result_type(lambda real, other: real.multiply(other), matrix, dense)
    for own, size in zip(dense.shape[::-1], matrix._shape[::-1], strict=False):
        fits = (own == size) | (own == 1)
        if fits is False:
            raise unsupported("broadcasting a sparse matrix")
        dense = checked(dense, fits, TraceError, "a sparse matrix cannot be broadcast")
    values, row, column, kept = entries_of(matrix)
    values = values * np.broadcast_to(dense, matrix._shape)[row, column]
    return formats.as_type(matrix._copy(values=unless_dropped(values, kept)), type)


def _of_shape(matrix: SparseMatrix, shape: tuple[Any, Any], error: Any, why: str) -> SparseMatrix:
    fits = (matrix._shape[0] == shape[0]) & (matrix._shape[1] == shape[1])
    return matrix._with(values=checked(matrix._values, fits, error, why), shape=shape)


def combine(function: Any, left: SparseMatrix, right: SparseMatrix) -> SparseMatrix:
    """`operator.add`, `sub` or `mul` of two sparse matrices, entry by entry."""
    shape, is_product = left._shape, function is operator.mul
    type = result_type((lambda a, b: a.multiply(b)) if is_product else function, left, right)
    if is_product and any(a != b for a, b in zip(shape, right._shape, strict=True)):
        raise unsupported("broadcasting a sparse matrix")
    right = _of_shape(right, shape, ValueError, "inconsistent shapes")
    if type.format == "dia":
        first, second = _diagonals(left), _diagonals(right)
        offsets = first.keys() & second.keys() if is_product else first.keys() | second.keys()
        made = {k: function(first.get(k, 0), second.get(k, 0)) for k in offsets}
        return _from_diagonals(made, shape, type)
    if type.format == "coo":
        raise unsupported("this operation on matrices in the COO format")
    ones, others = entries_of(left), entries_of(right)
    row, column = (np.concatenate(pair) for pair in zip(ones[1:3], others[1:3], strict=True))
    index, positions = formats.sorted_pattern(row, column, shape, type, merges=True)
    count, split = index[0].shape[0], ones.values.shape[0]
    values = function(
        formats.sums_at(positions[:split], ones.values.astype(type.dtype), count),
        formats.sums_at(positions[split:], others.values.astype(type.dtype), count),
    )
    orders = (formats.has_canonical_order(each, type.format) for each in (left, right))
    return SparseMatrix(type.name, values, index, shape, values != 0, operator.and_(*orders))


def times_sparse(left: SparseMatrix, right: SparseMatrix) -> SparseMatrix:
    """`left @ right`, by expanding, sorting and compressing its terms (Bell, Dalton and Olson)."""
    type, shape = result_type(operator.matmul, left, right), (left._shape[0], right._shape[1])
    right = _of_shape(right, (left._shape[1], shape[1]), ValueError, _MISMATCH)
    if type.format == "dia":
        return _from_diagonals(_product_of_diagonals(left, right), shape, type)
    if type.format == "coo":
        raise unsupported("this product of matrices in the COO format")
    right = formats.as_format(right, "csr")
    ones, others = entries_of(left), entries_of(right)
    ends = formats.running_counts(right, ones.column)
    most = _TERMS_PER_ENTRY * (ones.row.shape[0] + others.row.shape[0]) + _FEW_TERMS
    ends = checked(ends, ends[-1] <= most, TraceError, _TOO_MANY_TERMS)
    one, other = formats.entries_in(right, ones.column, ends)
    values = ones.values[one].astype(type.dtype) * others.values[other].astype(type.dtype)
    for kept, at in ((ones.is_kept, one), (others.is_kept, other)):
        values = values if kept is None else unless_dropped(values, kept[at])
    made = formats.compress(Entries(values, ones.row[one], others.column[other]), shape, type)
    return made._with(is_kept=made._values != 0, is_ordered=False)


def _diagonals(matrix: SparseMatrix) -> dict[int, Any]:
    """By offset, the element of each column that lies on that diagonal of a DIA matrix."""
    found = {}
    for offset, start, band in formats.bands(matrix):
        found[offset] = filled(matrix._shape[1], 0, band.dtype)
        found[offset][start : start + band.shape[0]] = band
    return found


def _product_of_diagonals(left: SparseMatrix, right: SparseMatrix) -> dict[int, Any]:
    dtype, found = np.result_type(left._values.dtype, right._values.dtype), dict[int, Any]()
    for first, column in _diagonals(left).items():
        for second, start, band in formats.bands(right):
            total = found.setdefault(first + second, filled(right._shape[1], 0, dtype))
            total[start : start + band.shape[0]] += (
                column[max(-second, 0) :][: band.shape[0]] * band
            )
    return found


def _from_diagonals(made: dict[int, Any], shape: tuple[Any, Any], type: SparseType) -> SparseMatrix:
    offsets = tuple(sorted(made))
    values = filled((len(offsets), shape[1]), 0, type.dtype)
    for at, offset in enumerate(offsets):
        values[at] = made[offset]
    return SparseMatrix(type.name, values, offsets, shape, is_ordered=False)
