"""The last rewrites before fusion: lowering, multiply-adds, and long reductions by blocks."""

from __future__ import annotations

import collections
import functools
from collections.abc import Sequence

import numpy as np

from traceonce._ir.graph import sizes
from traceonce._ir.graph.cloning import NodeMap, copy_node, rebuild
from traceonce._ir.graph.core_ops import Parameter
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node, Op, current_trace
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import FLOAT32
from traceonce._ir.ops.control import Map
from traceonce._ir.ops.elementwise import Elementwise, Fusable, MultiplyAdd, Pointwise, convert
from traceonce._ir.ops.indexing import Scatter
from traceonce._ir.ops.reductions import Reduce, reduce
from traceonce._ir.ops.shaping import Concatenate, Conform, Reshape, with_item
from traceonce._passes.lower.lower import lower
from traceonce._passes.rewriting import map_subgraphs
from traceonce._schedule.access import is_fusable, storage
from traceonce._schedule.block_scatter import privatized
from traceonce._schedule.column_sweeps import turn_swept_arrays
from traceonce._schedule.costs import GRAIN, typical_count
from traceonce._schedule.hoisting import hoist_operands
from traceonce._schedule.matmul_fusion import fastest_axis
from traceonce._schedule.ops import BlockReduce, JoinRows
from traceonce._schedule.read_back import read_back
from traceonce._schedule.row_tiling import tile_rows

_SUMS, _PRODUCT = (Fusable("add"), Fusable("subtract")), Fusable("multiply")
_MANY_PIECES = 16
_MAX_BLOCKS = 64
_LANES = 16
"""Blocks of costly elements are short, so they are made of whole vectors."""
_FEW_RESULTS = 256
"""With more results than this, a reduction has enough of them to share among threads."""
_MANY_ROWS, _LONG_ROW = 32, 1 << 16
"""So many rows will do too, unless they are so long that their blocks are long as well."""


def prepare(graph: Graph) -> Graph:
    """The graph that code is generated from, and that the code cache is keyed by."""
    return rewrite_lowered(read_back(turn_swept_arrays(lower(graph))), threaded=True)


def rewrite_lowered(graph: Graph, *, threaded: bool) -> Graph:
    """Choose multiply-adds and, if `threaded`, cut long work into blocks for a few threads."""
    graph = hoist_operands(tile_rows(graph) if threaded else graph)
    uses = collections.Counter(each for node in graph.nodes for each in node.inputs)
    uses.update(graph.results)
    weights = _terms_per_element(graph)

    def results(parameters: list[Node]) -> list[Node]:
        copy = NodeMap(zip(graph.parameters, parameters, strict=True))
        for node in graph.nodes:
            current_trace().origin = node.origin
            op, inputs = copy.op(node), [copy[each] for each in node.inputs]
            if isinstance(op, Reduce):
                weight = copy.size(weights[node.inputs[0]]) if node.inputs[0] in weights else 1
                copy[node] = _reduction(op, inputs[0], weight, threaded=threaded)
            elif isinstance(op, Scatter) and threaded:
                copy[node] = privatized(op, *inputs)
            elif _has_many_pieces(node):
                copy[node] = JoinRows()(*inputs)
            elif (side := _fusable_product(node, uses)) is not None:
                copy[node] = _multiply_add(op, inputs, side)
            elif isinstance(op, Fusable):
                copy[node] = Elementwise(op.function)(*inputs)
            else:
                is_inner_threaded = threaded and not isinstance(op, Map)
                inner = functools.partial(rewrite_lowered, threaded=is_inner_threaded)
                copy[node] = copy_node(map_subgraphs(op, inner), inputs)
        return [copy[node] for node in graph.results]

    return rebuild(graph, results)


def _has_many_pieces(node: Node) -> bool:
    """Whether it stacks so many stored arrays that a kernel for each would be slow to compile."""
    if node.op != Concatenate(0) or len(node.inputs) < _MANY_PIECES:
        return False
    pieces = (x.inputs[0] if isinstance(x.op, Reshape | Conform) else x for x in node.inputs)
    return all(x.rank and isinstance(x.op, Parameter | Reshape | Conform) for x in pieces)


def _terms_per_element(graph: Graph) -> dict[Node, Size]:
    """For each node that is computed from a reduction, how many terms one element sums."""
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
    """The position of a sum's operand that is a product with no other use, if both may fuse."""
    if node.op in _SUMS and node.dtype.name in ("float32", "float64"):
        for side in (1, 0):
            term = node.inputs[side]
            if term.op == _PRODUCT and uses[term] == 1 and term.shape == node.shape:
                return side
    return None


def _multiply_add(op: Op, terms: Sequence[Node], side: int) -> Node:
    (left, right), other = terms[side].inputs, terms[1 - side]
    if op.name == "add":
        return MultiplyAdd()(left, right, other)
    return MultiplyAdd()(-left, right, other) if side else MultiplyAdd()(left, right, -other)


def _reduction(op: Reduce, operand: Node, weight: Size, *, threaded: bool) -> Node:
    """The reduction, by blocks if it is long and has few results. Sizes alone fix the blocks."""
    if operand.dtype == np.float16:
        wide = _reduction(op, convert(operand, FLOAT32), weight, threaded=threaded)
        return convert(wide, operand.dtype)
    results = sizes.static_count(op.infer(operand).shape)
    elements = sizes.static_count((*operand.shape, weight))
    is_short = elements is not None and elements < 2 * GRAIN
    if not threaded or not op.axes or results is None or results > _FEW_RESULTS or is_short:
        return op(operand)
    if results == 1 and operand.dtype == np.bool_ and not is_fusable(storage(operand)):
        return op(operand)  # One thread can stop at the first flag that decides it.
    is_by_rows = results >= _MANY_ROWS and fastest_axis(operand) in op.axes
    if is_by_rows and elements is not None and elements <= results * _LONG_ROW:
        return op(operand)
    axis = max(op.axes, key=lambda axis: min(typical_count([operand.shape[axis]]), _MAX_BLOCKS))
    row = sizes.maximum(sizes.product(with_item(operand.shape, axis, weight)), 1)
    even_share = (operand.shape[axis] + _MAX_BLOCKS - 1) // _MAX_BLOCKS
    block = sizes.maximum(even_share, (GRAIN + row - 1) // row, 1)
    if weight != 1:
        block = (block + _LANES - 1) // _LANES * _LANES
    return reduce(BlockReduce(op.combine, op.axes, axis, block)(operand), op.combine, [0])
