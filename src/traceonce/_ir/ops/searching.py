"""Binary search and partitioning. As in `Sort`, NaN comes last."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from traceonce._ir.graph.failures import Failed, Failure
from traceonce._ir.graph.node import Node, Op, Tangent
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import INT64, ArrayType
from traceonce._ir.ops.indexing import Sort, take_along_axis
from traceonce._ir.ops.shaping import batch_all, move_axis, or_zeros, reshape
from traceonce._records import record


@record
class Search(Op):
    """`Search(after_equal)(table, keys)`: where each key belongs in a sorted table.

    Both lie along the last axis, and agree on the others. If the table is not sorted, each result
    is still from 0 to its length.
    """

    kind = "search"
    after_equal: bool

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(len(inputs) == 2, "a table and keys")
        table, keys = inputs
        self.expect(table.dtype == keys.dtype, "one dtype")
        self.expect(keys.dtype.kind in "iuf" and keys.dtype != np.float16, "native real numbers")
        self.expect(table.rank == keys.rank > 0, "an axis to search along")
        self.expect(table.shape[:-1] == keys.shape[:-1], "equal sizes along the other axes")
        return ArrayType(INT64, keys.shape)

    def evaluate(self, *arrays: Any) -> Any:
        table, keys = arrays
        places = np.empty(keys.shape, INT64)
        for row in np.ndindex(keys.shape[:-1]):
            places[row] = table[row].searchsorted(
                keys[row], "right" if self.after_equal else "left"
            )
        return places

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        if batched[0]:
            return self(*batch_all(count, inputs, batched))
        keys = move_axis(inputs[1], 0, -2)
        places = self(inputs[0], reshape(keys, (*keys.shape[:-2], count * keys.shape[-1])))
        return move_axis(reshape(places, keys.shape), -2, 0)


@record
class Partition(Op):
    """`Partition(positions)(array, ranks)` is `np.partition` or `np.argpartition` of rows.

    Compiled code calls NumPy too, since no other algorithm would leave the same arrangement.
    """

    kind = "partition"
    positions: bool

    @property
    def failure(self) -> Failure:
        return Failure(ValueError, "kth(={}) out of bounds ({})")

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(len(inputs) == 2 and inputs[0].rank > 0, "an array and ranks")
        array, ranks = inputs
        self.expect(ranks.dtype == INT64 and ranks.rank == 1, "a vector of int64 ranks")
        return ArrayType(INT64 if self.positions else array.dtype, array.shape)

    def evaluate(self, *arrays: Any) -> Any:
        array, ranks = arrays
        size = array.shape[-1]
        if array.size and (outside := (ranks < -size) | (ranks >= size)).any():
            raise Failed(ranks[outside][0], size)
        if self.positions:
            return np.argpartition(array, ranks).astype(INT64, copy=False)
        return np.partition(array, ranks)

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        # `argpartition` may arrange the elements otherwise, so they are matched by rank.
        order, last = Sort(positions=True, stable=True), node.rank - 1
        sources = take_along_axis(order(node.inputs[0]), order(order(node)), last)
        return take_along_axis(or_zeros(tangents[0], node), sources, last)

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return super().batch(count, inputs, batched) if batched[1] else self(*inputs)
