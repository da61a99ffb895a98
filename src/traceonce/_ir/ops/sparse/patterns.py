"""The pattern of a sparse matrix: where its entries are, whatever their values."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from traceonce._ir.graph.core_ops import constant, from_size
from traceonce._ir.graph.failures import Failed, Failure, Requirement
from traceonce._ir.graph.node import Node, Op
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import INT64, ArrayType
from traceonce._ir.ops.elementwise import Require, convert, equal
from traceonce._ir.ops.indexing import Scatter
from traceonce._ir.ops.reductions import Cumulate, reduce
from traceonce._ir.ops.shaping import concatenate, full, reshape, slice_axis, valid_shape
from traceonce._records import record

DAMAGED = Failure(
    ValueError,
    "a sparse matrix has damaged indices: each must lie within its shape, and indptr must rise "
    "from 0 to the number of entries",
)


def is_index_vector(node: Node) -> bool:
    return node.rank == 1 and node.dtype in (np.int32, np.int64)


def check_pattern(indices: Any, pointers: Any, columns: int) -> None:
    """For `Op.evaluate`, ahead of SciPy's code, which would read out of bounds."""
    has_ends = pointers[0] == 0 and pointers[-1] == len(indices)
    if not has_ends or (pointers[1:] < pointers[:-1]).any() or not _are_below(indices, columns):
        raise Failed


def _are_below(indices: Any, limit: int) -> bool:
    return not indices.size or bool(indices.min() >= 0 and indices.max() < limit)


def checked_indices(indices: Node, limit: Size) -> Node:
    """The indices as int64. Unlike NumPy's, a negative one is an error."""
    wide = convert(indices, INT64)
    return Require(*DAMAGED)(wide, (wide >= 0) & (wide < from_size(limit)))


def rows_of_entries(pointers: Node, count: Size) -> Node:
    """The row of each of `count` entries."""
    wide, rows = convert(pointers, INT64), pointers.shape[0] - 1
    first, last = (reshape(constant(0, INT64), (1,)), reshape(from_size(count), (1,)))
    falls = concatenate([wide, last], 0) < concatenate([first, wide], 0)
    has_ends = equal(slice_axis(wide, 0, 0, 1), first) & equal(slice_axis(wide, 0, rows, 1), last)
    wide = Require(*DAMAGED)(wide, ~reduce(falls, "add", [0]) & reshape(has_ends, ()))
    # An entry's row is the number of rows that end at or before it.
    ends = Scatter((0,), "add")(
        full((count + 1,), 0, INT64), full((rows,), 1, INT64), slice_axis(wide, 0, 1, rows)
    )
    return slice_axis(Cumulate("add", 0)(ends), 0, 0, count)


@record
class SparsePattern(Op):
    """`SparsePattern(rows, columns, merges)(row, column)` sorts coordinates into CSR form.

    It gives the pointers, the indices, and for each coordinate the position of its entry. If it
    `merges`, equal coordinates share an entry, and the indices are padded with zeros.
    """

    kind = "sparse_pattern"
    rows: Size
    columns: Size
    merges: bool

    @property
    def failure(self) -> Failure:
        return DAMAGED

    def infer(self, *inputs: Node) -> tuple[ArrayType, ...]:
        self.expect(len(inputs) == 2 and all(map(is_index_vector, inputs)), "two index vectors")
        self.expect(inputs[0].shape == inputs[1].shape, "a column for each row")
        each = ArrayType(INT64, inputs[0].shape)
        return ArrayType(INT64, (self.rows + 1,)), each, each

    def requirements(self, *inputs: Node) -> Iterable[Requirement]:
        return valid_shape((self.rows, self.columns))

    def evaluate(self, *arrays: Any) -> Any:
        assert isinstance(self.rows, int) and isinstance(self.columns, int)
        if not all(map(_are_below, arrays, (self.rows, self.columns))):
            raise Failed
        order = np.lexsort(arrays[::-1])
        row, column = (each[order] for each in arrays)
        is_first = np.ones(len(order), bool)
        if self.merges:
            is_first[1:] = (row[1:] != row[:-1]) | (column[1:] != column[:-1])
        pointers = np.searchsorted(row[is_first], np.arange(self.rows + 1)).astype(INT64)
        indices, positions = np.zeros((2, len(order)), INT64)
        indices[: pointers[-1]], positions[order] = column[is_first], np.cumsum(is_first) - 1
        return pointers, indices, positions
