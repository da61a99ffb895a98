"""Converts between formats. Most work goes through a matrix's `Entries`."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from traceonce._errors import TraceError
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import node_of
from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import constant, results
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import INT64
from traceonce._ir.ops.sparse.patterns import (
    DAMAGED,
    SparsePattern,
    checked_indices,
    rows_of_entries,
)
from traceonce._numpy.composing import arange, checked, conformed, filled, max_size, min_size
from traceonce._numpy.values import as_array, extent, new_array, python_int, size_of
from traceonce._scipy.sparse.matrix import SparseMatrix, unsupported
from traceonce._scipy.sparse.specimens import SparseType, result_type

_MOST_FOLDED = 1 << 18
"""A constant pattern with up to so many entries is sorted once, while tracing."""
_MISFIT = "the arrays of a sparse matrix must fit each other and its shape"
_UNORDERED = (
    "SciPy may store the entries of this sparse matrix in another order. "
    "Call its sort_indices() before reading its data or indices"
)


class Entries(NamedTuple):
    """Values with valid coordinates in int64, which may repeat."""

    values: Any
    row: Any
    column: Any
    is_kept: Any = None


def known(node: Node) -> Any:
    """A node as an array. A constant one is computed now, so that sizes made from it are fixed."""
    count, evaluator = sizes.static_count(node.shape), recording().evaluator
    if count is not None and count <= _MOST_FOLDED and not evaluator.depends_on(node):
        node = constant(evaluator.value(node))
    return new_array(node)


def last_of(counts: Any) -> Any:
    """The last of some running totals, as a size."""
    return python_int(extent(size_of(known(node_of(counts[-1])))))


def by_major(format: str, row: Any, column: Any) -> tuple[Any, Any]:
    """A pair in the order in which a format sorts it. Applied twice, it changes nothing."""
    return (column, row) if format == "csc" else (row, column)


def compressed_arrays(matrix: SparseMatrix) -> tuple[Any, Any, Any]:
    """The values, indices and pointers of a CSR or CSC matrix, with their sizes checked."""
    (indices, pointers), major = matrix._index, by_major(matrix._format, *matrix._shape)[0]
    indices = conformed(indices, matrix._values.shape, _MISFIT)
    return matrix._values, indices, conformed(pointers, (major + 1,), _MISFIT)


def expand(pointers: Any, count: Any) -> Any:
    """For each of `count` entries, the run of the pointers that it is in."""
    return new_array(rows_of_entries(node_of(pointers), size_of(count)))


def running_counts(matrix: SparseMatrix, lines: Any) -> Any:
    """The pointers of a matrix made of some rows of a CSR matrix, or columns of a CSC one."""
    pointers = compressed_arrays(matrix)[2].astype(INT64)
    starts, stops = pointers[lines], pointers[lines + 1]
    is_valid = (starts >= 0) & (starts <= stops) & (stops <= matrix._values.shape[0])
    counts = checked(stops - starts, is_valid, *DAMAGED)
    return np.concatenate([filled(1, 0, INT64), np.cumsum(counts)])


def entries_in(matrix: SparseMatrix, lines: Any, ends: Any) -> tuple[Any, Any]:
    """For each entry of those lines, given their `running_counts`: its line, and its position."""
    count = last_of(ends)
    owner = known(node_of(expand(ends, count)))
    shifts = compressed_arrays(matrix)[2][lines] - ends[:-1]
    return owner, known(node_of(arange(count) + shifts[owner]))


def _inside(indices: Any, limit: Any) -> Any:
    return new_array(checked_indices(node_of(indices), size_of(limit)))


def bands(matrix: SparseMatrix) -> list[tuple[int, Any, Any]]:
    """For each diagonal of a DIA matrix: its offset, its first column, and its values."""
    (rows, columns), found = matrix._shape, []
    stored = conformed(matrix._values, (len(matrix._index), matrix._values.shape[1]), _MISFIT)
    for at, offset in enumerate(map(operator.index, matrix._index)):
        stop = max_size(min_size(rows + offset, columns, stored.shape[1]), 0)
        start = min_size(max(offset, 0), stop)
        found.append((offset, start, stored[at, start:stop]))
    return found


def entries_of(matrix: SparseMatrix) -> Entries:
    """The entries in their stored order. Those of a DIA matrix are kept if they are not zero."""
    values, kept, shape = matrix._values, matrix._is_kept, matrix._shape
    if matrix._format == "dia":
        none = filled(0, 0, INT64)
        parts = [(filled(0, 0, values.dtype), none, none)]
        for offset, start, band in bands(matrix):
            column = arange(band.shape[0]) + start
            parts.append((band, column - offset, column))
        values, row, column = map(np.concatenate, zip(*parts, strict=True))
        return Entries(values, row, column, values != 0)
    if matrix._format == "coo":
        index = (conformed(each, values.shape, _MISFIT) for each in matrix._index)
        row, column = map(_inside, index, shape)
        return Entries(values, row, column, kept)
    _, indices, pointers = compressed_arrays(matrix)
    minor = _inside(indices, by_major(matrix._format, *shape)[1])
    major = expand(pointers, values.shape[0])
    return Entries(values, *by_major(matrix._format, major, minor), kept)


def as_indices(indices: Any, dtype: Any, *limits: Any, are_valid: bool = False) -> Any:
    """A copy in a dtype, which is widened if a matrix with these sizes needs that."""
    indices, largest = as_array(indices), max_size(*limits)
    if dtype == INT64 or (type(largest) is int and largest >= 2**31):
        return indices.astype(INT64)
    if not np.can_cast(indices.dtype, dtype):
        indices = checked(indices, largest < 2**31, OverflowError, "the indices need 64 bits")
        fits = are_valid or indices.astype(dtype) == indices
        indices = checked(indices, fits, *DAMAGED)
    return known(node_of(indices.astype(dtype)))


def sums_at(positions: Any, values: Any, count: Any) -> Any:
    totals = filled(count, 0, values.dtype)
    np.add.at(totals, positions, values)
    return totals


def sorted_pattern(
    row: Any, column: Any, shape: tuple[Any, Any], type: SparseType, *, merges: bool
) -> tuple[tuple[Any, Any], Any]:
    """The indices and pointers for some coordinates, and the position of each one's entry."""
    format = type.format
    op = SparsePattern(*by_major(format, *map(size_of, shape)), merges)
    made = results(op(*map(node_of, by_major(format, row, column))))
    pointers, indices, positions = map(known, made)
    count = last_of(pointers) if merges else row.shape[0]
    indices = conformed(indices[:count], (count,), _MISFIT)
    first, second = (
        as_indices(x, type.index_dtype, count, *shape, are_valid=True) for x in (indices, pointers)
    )
    return (first, second), positions


def compress(
    entries: Entries, shape: tuple[Any, Any], type: SparseType, *, merges: bool = True
) -> SparseMatrix:
    """A CSR or CSC matrix with sorted indices. If it `merges`, duplicates are summed."""
    index, positions = sorted_pattern(entries.row, entries.column, shape, type, merges=merges)
    count, kept = index[0].shape[0], entries.is_kept
    values = sums_at(positions, entries.values.astype(type.dtype), count)
    kept = None if kept is None else sums_at(positions, kept.astype(np.int32), count) != 0
    return SparseMatrix(type.name, values, index, shape, kept)


def from_coordinates(
    entries: Entries, shape: tuple[Any, Any], type: SparseType, is_ordered: Any
) -> SparseMatrix:
    """A COO matrix."""
    index = tuple(as_indices(x, type.index_dtype, *shape) for x in (entries.row, entries.column))
    return SparseMatrix(type.name, entries.values, index, shape, entries.is_kept, is_ordered)


def as_type(matrix: SparseMatrix, type: SparseType) -> SparseMatrix:
    """The matrix in a type of SciPy's choice. It shares the arrays that need no change."""
    source, target, shape = matrix._format, type.format, matrix._shape
    values = matrix._values.astype(type.dtype, copy=False)
    if source == target:
        index = matrix._index
        if target != "dia" and index[0].dtype != type.index_dtype:
            index = tuple(as_indices(x, type.index_dtype, values.shape[0], *shape) for x in index)
        return matrix._with(name=type.name, values=values, index=index)
    if target == "dia":
        raise unsupported("converting to the DIA format")
    entries = entries_of(matrix._with(values=values))
    if target != "coo":
        return compress(entries, shape, type, merges=source == "coo")
    return from_coordinates(entries, shape, type, source != "dia" and matrix._is_ordered)


def as_format(matrix: SparseMatrix, format: str | None) -> SparseMatrix:
    if format in (None, matrix._format):
        return matrix
    return as_type(matrix, result_type(lambda real: real.asformat(format), matrix))


def own_type(matrix: SparseMatrix) -> SparseType:
    return result_type(lambda real: real, matrix)


def canonical(matrix: SparseMatrix) -> SparseMatrix:
    """The same matrix with sorted indices and no duplicates."""
    if matrix._format == "dia":
        return matrix
    own = own_type(matrix)
    merged = own._replace(name=matrix._named("csr")) if matrix._format == "coo" else own
    return as_type(compress(entries_of(matrix), matrix._shape, merged), own)


def has_canonical_order(matrix: SparseMatrix, format: str) -> Any:
    """Whether SciPy's own copy in a compressed format would be sorted and free of duplicates."""
    if matrix._format in ("coo", "dia"):
        return True
    entries = entries_of(as_format(matrix, format))
    major, minor = by_major(format, entries.row, entries.column)
    rises = np.all((major[1:] > major[:-1]) | (minor[1:] > minor[:-1]))
    return rises & (matrix._format != format or matrix._is_ordered)


def transposed(matrix: SparseMatrix) -> SparseMatrix:
    rows, columns = matrix._shape
    if matrix._format == "dia":
        values = filled((len(matrix._index), rows), 0, matrix._values.dtype)
        for at, (offset, _, band) in enumerate(bands(matrix)):
            values[at, max(-offset, 0) :][: band.shape[0]] = band
        offsets = tuple(-each for each in matrix._index)
        return matrix._with(values=values, index=offsets, shape=(columns, rows), is_ordered=False)
    name = matrix._named({"csr": "csc", "csc": "csr"}.get(matrix._format, "coo"))
    index = matrix._index[:: -1 if matrix._format == "coo" else 1]
    turned = matrix._with(name=name, index=index, shape=(columns, rows))
    return as_type(turned, result_type(lambda real: real.T, matrix))


def without_dropped(matrix: SparseMatrix) -> SparseMatrix:
    """The matrix with just the entries that SciPy would store, in the same order."""
    kept, values, index = matrix._is_kept, matrix._values, matrix._index
    if matrix._is_ordered is False:
        raise unsupported("reading the arrays of this sparse matrix before its sort_indices()")
    if kept is not None:
        values, index = matrix._kept_arrays()
    if matrix._is_ordered is not True:
        values, *vectors = (
            checked(each, matrix._is_ordered, TraceError, _UNORDERED) for each in (values, *index)
        )
        index = tuple(vectors)
    return matrix._with(values=values, index=index, is_kept=None, is_ordered=True)


def to_dense(matrix: SparseMatrix) -> Any:
    entries = entries_of(matrix)
    dense = filled(matrix._shape, 0, entries.values.dtype)
    np.add.at(dense, (entries.row, entries.column), entries.values)
    return dense


def diagonal(matrix: SparseMatrix, k: Any = 0) -> Any:
    (rows, columns), (values, row, column, _) = matrix._shape, entries_of(matrix)
    length = max_size(min_size(rows + min_size(k, 0), columns - max_size(k, 0)), 0)
    # The other entries go to a place past the end.
    place = np.where(column - row == k, np.minimum(row, column), length)
    return sums_at(place, values, length + 1)[:length].copy()
