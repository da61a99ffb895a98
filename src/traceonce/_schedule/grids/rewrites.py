"""The graph rewrites for a grid."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from traceonce._ir.graph import sizes
from traceonce._ir.graph.cloning import copy_node, inline, rebuild
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node, Op
from traceonce._ir.graph.sizes import Shape
from traceonce._ir.graph.types import INT64, ArrayType
from traceonce._ir.ops.contraction import MatMul, swap
from traceonce._ir.ops.elementwise import common_shape
from traceonce._ir.ops.indexing import Gather, Nonzero, Scatter
from traceonce._ir.ops.reductions import Cumulate, Reduce, reduce
from traceonce._ir.ops.shaping import Iota, Transpose, broadcast, full, ints, reshape
from traceonce._ir.ops.sparse.products import SparseProduct
from traceonce._ir.ops.windows import OverlapAdd
from traceonce._passes.lower.lower import lower
from traceonce._passes.rewriting import Rules, unstretched
from traceonce._records import record
from traceonce._schedule.access import storage
from traceonce._schedule.costs import typical_count
from traceonce._schedule.grids.limits import ENOUGH_GROUPS, ENOUGH_THREADS
from traceonce._schedule.ops import BlockReduce
from traceonce._schedule.prepare import rewrite_lowered
from traceonce._schedule.read_back import read_back
from traceonce._schedule.regions import written_region

_ENOUGH_RESULTS = ENOUGH_THREADS // 8
"""A reduction with so many results, or blocks of them, keeps a large card busy."""
_MOST_BLOCKS, _SHORT = ENOUGH_GROUPS, 4096
_LEAST_TERMS = sizes.TYPICAL_SIZE // 2
"""With a typical count of just one block, the cost model would take an open count for many."""

_KEPT = Rules()


@_KEPT.on(SparseProduct, despite_checks=True)
def _sparse_product_as_scatter(node: Node) -> Node:
    assert isinstance(node.op, SparseProduct)
    return node.op.as_scatter(*node.inputs)


@_KEPT.on(Cumulate)
def _keep_prefix_scan(node: Node) -> Node | None:
    """Others become a serial loop: float16 rounds coarsely, and part of a product may overflow."""
    assert isinstance(node.op, Cumulate)
    is_product = node.op.combine == "multiply" and node.dtype.kind == "f"
    return None if is_product or node.dtype.kind == "c" or node.dtype == np.float16 else node


@record
class Gemm(Op):
    """A `MatMul` of stored matrices, either of which may be stored as its transpose.

    Each input has all of the result's leading sizes, or else is one matrix.
    """

    name = "matmul"
    is_transposed: tuple[bool, bool]

    def infer(self, *inputs: Node) -> ArrayType:
        left, right = inputs
        pairs = zip(left.shape[:-2], right.shape[:-2], strict=True)
        rows = left.shape[-1 if self.is_transposed[0] else -2]
        columns = right.shape[-2 if self.is_transposed[1] else -1]
        return ArrayType(left.dtype, (*(b if a == 1 else a for a, b in pairs), rows, columns))

    def evaluate(self, *arrays: Any) -> Any:
        pairs = zip(arrays, self.is_transposed, strict=True)
        return np.matmul(*(each.mT if flag else each for each, flag in pairs))


@record
class Unset(Op):
    """An array of int64s of which nothing is read before it is written, so it needs no fill."""

    name = "unset"
    shape: Shape

    def infer(self, *inputs: Node) -> ArrayType:
        return ArrayType(INT64, self.shape)

    def evaluate(self, *arrays: Any) -> Any:
        return np.empty(ints(self.shape), INT64)


def prepare(graph: Graph) -> Graph:
    """A whole program, lowered. Whether threads or kernels run each loop's body is still open."""
    return rewrite_lowered(read_back(lower(graph, _KEPT)), threaded=False)


def for_kernels(graph: Graph) -> Graph:
    """A graph whose own ops are to run as kernels. The graphs inside it are left as they are."""
    return rebuild(graph, lambda parameters: inline(graph, parameters, _for_kernel))


def _for_kernel(op: Op, inputs: Sequence[Node]) -> Node:
    if isinstance(op, Reduce):
        return _reduction(op, inputs[0])
    if isinstance(op, MatMul):
        return _product(inputs)
    node = copy_node(op, inputs)
    if isinstance(op, Scatter) and op.combine == "set" and may_collide(node):
        return _last_write_wins(op, inputs[0], inputs[1], inputs[2:])
    return node


def _reduction(op: Reduce, operand: Node) -> Node:
    """The reduction, by blocks if it may have too few results. Sizes alone fix the blocks."""
    results, lengths = op.infer(operand).shape, tuple(operand.shape[axis] for axis in op.axes)
    if sizes.is_small(lengths, _SHORT) or 2 * typical_count(results) > _ENOUGH_RESULTS:
        return op(operand)
    axis = max(op.axes, key=lambda axis: min(typical_count([operand.shape[axis]]), _MOST_BLOCKS))
    row = sizes.maximum(sizes.product(operand.shape[each] for each in op.axes if each != axis), 1)
    wanted = _ENOUGH_RESULTS // sizes.maximum(sizes.product(results), 1)
    filled = operand.shape[axis] * row // _LEAST_TERMS
    blocks = sizes.maximum(sizes.minimum(wanted, filled, _MOST_BLOCKS), 1)
    # The blocks are even, since the cost model would take a short last one for repeated work.
    block = sizes.maximum((operand.shape[axis] + blocks - 1) // blocks, 1)
    return reduce(BlockReduce(op.combine, op.axes, axis, block)(operand), op.combine, [0])


def _product(inputs: Sequence[Node]) -> Node:
    leading, stored, flags = MatMul().infer(*inputs).shape[:-2], [], []
    for each in inputs:
        if any(size != 1 for size in each.shape[:-2]):
            each = broadcast(each, (*leading, *each.shape[-2:]))
        flags.append(isinstance(each.op, Transpose) and each.op == swap(each).op)
        stored.append(each.inputs[0] if flags[-1] else each)
    return Gemm((flags[0], flags[1]))(*stored)


def may_collide(update: Node) -> bool:
    """Whether two of an update's writes may be to one element."""
    op = update.op
    if isinstance(op, OverlapAdd):
        windows = zip(op.widths, op.steps, op.dilations, strict=True)
        return not all(sizes.is_nonnegative(step - 1 - (n - 1) * gap) for n, step, gap in windows)
    if not isinstance(op, Scatter) or written_region(update) is not None:
        return False
    shape = common_shape(op, update.inputs[2:])
    whole = (storage(each) for each in update.inputs[2:] if each.shape == shape)
    return not any(isinstance(each.op, Nonzero | Iota) for each in whole)


def _last_write_wins(op: Scatter, array: Node, updates: Node, positions: Sequence[Node]) -> Node:
    """A scatter in which all the writes to an element are of the last value, so any order does."""
    shape = common_shape(op, positions)
    if all(size == 1 for size in unstretched(updates).shape[: len(shape)]):
        return op(array, updates, *positions)
    count, axes = sizes.product(shape), tuple(range(len(op.axes)))
    unset = Unset(tuple(array.shape[axis] for axis in op.axes))()
    blank = Scatter(axes, "set")(unset, full(shape, 0, INT64), *positions)
    last = Scatter(axes, "maximum")(blank, reshape(Iota(count)(), shape), *positions)
    rows = reshape(updates, (count, *updates.shape[len(shape) :]))
    return op(array, Gather((0,))(rows, Gather(axes)(last, *positions)), *positions)
