"""The last rewrites before fusion, and the two ops that exist only for the compiler."""

from __future__ import annotations

import collections
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from traceonce._ir.graph import sizes
from traceonce._ir.graph.graph import Copy, Graph, copy_node, rebuild
from traceonce._ir.graph.node import Node, Op, current_trace
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import FLOAT32, ArrayType
from traceonce._ir.ops.control import Map
from traceonce._ir.ops.elementwise import Pointwise, add, common_shape, convert, multiply, subtract
from traceonce._ir.ops.reductions import Reduce, reduce
from traceonce._ir.ops.shaping import Conform, Reshape, ints, with_item
from traceonce._passes.lower.lower import lower
from traceonce._passes.rewriting import map_subgraphs
from traceonce._schedule.costs import GRAIN, typical_count

_MAX_BLOCKS = 64
_LANES = 16
"""Blocks of costly elements are short, so they are made of whole vectors."""
_FEW_RESULTS = 256
"""With more results than this, a reduction has enough of them to share among threads."""


@dataclass(frozen=True)
class MultiplyAdd(Pointwise):
    """`x * y + z`, rounded once where the processor can.

    The graph decides what fuses, not LLVM, so a value that is computed twice is the same twice.
    """

    name = "multiply_add"

    def infer(self, *inputs: Node) -> ArrayType:
        return ArrayType(inputs[0].dtype, common_shape(self, inputs))

    def evaluate(self, *arrays: Any) -> Any:
        return arrays[0] * arrays[1] + arrays[2]


@dataclass(frozen=True)
class BlockReduce(Reduce):
    """Reduces each run of `block` positions along `axis` apart, onto a new leading axis."""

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


def prepare(graph: Graph) -> Graph:
    """The graph that code is generated from, and that the code cache is keyed by."""
    return _rewrite(lower(graph), threaded=True)


def _rewrite(graph: Graph, *, threaded: bool) -> Graph:
    uses = collections.Counter(each for node in graph.nodes for each in node.inputs)
    uses.update(graph.results)
    weights = _weights(graph)

    def results(parameters: list[Node]) -> list[Node]:
        copy = Copy(zip(graph.parameters, parameters, strict=True))
        for node in graph.nodes:
            current_trace().origin = node.origin
            op, inputs = copy.op(node), [copy[each] for each in node.inputs]
            if isinstance(op, Reduce):
                weight = copy.size(weights[node.inputs[0]]) if node.inputs[0] in weights else 1
                copy[node] = _reduction(op, inputs[0], weight, threaded=threaded)
            elif (side := _fusable_product(node, uses)) is not None:
                copy[node] = _multiply_add(op, inputs, side)
            else:
                inner = functools.partial(_rewrite, threaded=threaded and not isinstance(op, Map))
                copy[node] = copy_node(map_subgraphs(op, inner), inputs)
        return [copy[node] for node in graph.results]

    return rebuild(graph, results)


def _weights(graph: Graph) -> dict[Node, Size]:
    """For what is made from a reduction, the terms behind each element, which may fuse with it."""
    weights: dict[Node, Size] = {}
    for node in graph.nodes:
        if isinstance(node.op, Reduce) and node.rank:
            (operand,) = node.inputs
            terms = sizes.product(operand.shape[axis] for axis in node.op.axes)
            weights[node] = terms * weights.get(operand, 1)
        elif isinstance(node.op, Pointwise | Reshape | Conform):
            count = sizes.product(node.shape)
            found = [x for x in node.inputs if x in weights and sizes.product(x.shape) == count]
            if found:
                weights[node] = max((weights[x] for x in found), key=lambda x: typical_count([x]))
    return weights


def _fusable_product(node: Node, uses: collections.Counter[Node]) -> int | None:
    """Which term of a sum is a product that nothing else needs."""
    if node.op in (add, subtract) and node.dtype.name in ("float32", "float64"):
        for side in (1, 0):
            term = node.inputs[side]
            if term.op == multiply and uses[term] == 1 and term.shape == node.shape:
                return side
    return None


def _multiply_add(op: Op, terms: Sequence[Node], side: int) -> Node:
    (left, right), other = terms[side].inputs, terms[1 - side]
    if op == add:
        return MultiplyAdd()(left, right, other)
    return MultiplyAdd()(-left, right, other) if side else MultiplyAdd()(left, right, -other)


def _reduction(op: Reduce, operand: Node, weight: Size, *, threaded: bool) -> Node:
    """A long reduction to few results goes by blocks, which the sizes alone determine."""
    if operand.dtype == np.float16:
        wide = _reduction(op, convert(operand, FLOAT32), weight, threaded=threaded)
        return convert(wide, operand.dtype)
    results = sizes.static_count(op.infer(operand).shape)
    elements = sizes.static_count((*operand.shape, weight))
    is_short = elements is not None and elements < 2 * GRAIN
    if not threaded or not op.axes or results is None or results > _FEW_RESULTS or is_short:
        return op(operand)
    axis = max(op.axes, key=lambda axis: min(typical_count([operand.shape[axis]]), _MAX_BLOCKS))
    row = sizes.maximum(sizes.product(with_item(operand.shape, axis, weight)), 1)
    even_share = (operand.shape[axis] + _MAX_BLOCKS - 1) // _MAX_BLOCKS
    block = sizes.maximum(even_share, (GRAIN + row - 1) // row, 1)
    if weight != 1:
        block = (block + _LANES - 1) // _LANES * _LANES
    return reduce(BlockReduce(op.combine, op.axes, axis, block)(operand), op.combine, [0])
