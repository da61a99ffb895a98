"""The ops that `prepare` introduces. They exist only inside the compiler, and are never saved."""

from __future__ import annotations

from typing import Any

import numpy as np

from traceonce._ir.graph.node import Node, Op
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import ArrayType
from traceonce._ir.ops.indexing import Scatter
from traceonce._ir.ops.reductions import Reduce
from traceonce._ir.ops.shaping import Concatenate, ints
from traceonce._records import record


@record
class JoinRows(Op):
    """A concatenation along the first axis, as one plain copy for each input. It never fuses."""

    name = "join_rows"

    def infer(self, *inputs: Node) -> ArrayType:
        return Concatenate(0).infer(*inputs)

    def evaluate(self, *arrays: Any) -> Any:
        return np.concatenate(arrays)


@record
class BlockReduce(Reduce):
    """Reduces each run of `block` positions along `axis` separately, onto a new leading axis."""

    name = "block_reduce"
    axis: int
    block: Size

    def infer(self, *inputs: Node) -> ArrayType:
        reduced = super().infer(*inputs)
        blocks = (inputs[0].shape[self.axis] + self.block - 1) // self.block
        return ArrayType(reduced.dtype, (blocks, *reduced.shape))

    def evaluate(self, *arrays: Any) -> Any:
        (block,), length = ints([self.block]), arrays[0].shape[self.axis]
        parts = np.split(arrays[0], range(block, length, block), self.axis)
        return np.stack([Reduce.evaluate(self, part) for part in parts])[: -(-length // block)]


@record
class BlockScatter(Scatter):
    """A scatter whose first position is `i // block * spacing` for the updates in row `i`.

    So each block of rows has its own part of the array, and the blocks can run on threads.
    """

    name = "block_scatter"
    block: Size
    spacing: Size
