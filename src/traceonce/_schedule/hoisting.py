"""Hoists a loop-invariant operand of a matrix product, as in `h = tanh(h @ w.T)`, out of its loop.

Fused into the product, a transpose or other work on the weights would be done as they are packed,
in every iteration. Stored once, they are read in place.
"""

from __future__ import annotations

import dataclasses

from traceonce._ir.graph import sizes
from traceonce._ir.graph.cloning import NodeMap, copy_node, rebuild
from traceonce._ir.graph.closures import close, trace_body
from traceonce._ir.graph.core_ops import Constant
from traceonce._ir.graph.graph import Graph, ancestors
from traceonce._ir.graph.node import Node, current_trace
from traceonce._ir.ops.contraction import MatMul
from traceonce._ir.ops.control import Scan, While
from traceonce._ir.ops.shaping import Conform, Reshape, Slice
from traceonce._schedule.access import is_fusable
from traceonce._schedule.costs import typical_count

_FEW_ITERATIONS = 4
_MOST_ROWS = 256
"""A product with more rows than this repays its packing."""
_MOST_BYTES = 64 << 20
"""The stored operand is a second copy, so a larger one is left as it is."""


def hoist_operands(graph: Graph) -> Graph:
    """The graph with such operands computed ahead of its own loops."""
    hoisted = {node: found for node in graph.nodes if (found := _invariant_operands(node))}
    if not hoisted:
        return graph

    def results(parameters: list[Node]) -> list[Node]:
        copy = NodeMap(zip(graph.parameters, parameters, strict=True))
        for node in graph.nodes:
            current_trace().origin = node.origin
            op, inputs = copy.op(node), [copy[each] for each in node.inputs]
            if node in hoisted and isinstance(op, Scan | While):
                copy[node] = _loop_after(hoisted[node], op, inputs)
            else:
                copy[node] = copy_node(op, inputs)
        return [copy[node] for node in graph.results]

    return rebuild(graph, results)


def _invariant_operands(loop: Node) -> list[Node]:
    op = loop.op
    if not isinstance(op, Scan | While):
        return []
    if isinstance(op, Scan) and typical_count([op.length]) <= _FEW_ITERATIONS:
        return []
    invariant, found = set(op.split(op.body.parameters)[0]), []
    computed: set[Node] = set()
    for node in op.body.nodes:
        if isinstance(node.op, MatMul) and node.inputs[1] in computed and _is_worth_storing(node):
            found.append(node.inputs[1])
        # The loop may never run, so nothing that can fail is moved.
        is_movable = (is_fusable(node) or isinstance(node.op, Constant)) and not node.can_fail
        if is_movable and invariant.issuperset(node.dependencies):
            invariant.add(node)
            is_view = isinstance(node.op, Conform | Reshape | Slice | Constant)
            if not is_view or not computed.isdisjoint(node.inputs):
                computed.add(node)
    return found


def _is_worth_storing(product: Node) -> bool:
    count = sizes.static_count(product.inputs[1].shape)
    is_short = not isinstance(rows := product.shape[-2], int) or rows <= _MOST_ROWS
    return is_short and count is not None and count * product.dtype.itemsize <= _MOST_BYTES


def _loop_after(operands: list[Node], op: Scan | While, inputs: list[Node]) -> Node:
    """The loop, capturing these nodes of its body instead of computing them."""
    body, count = op.body, len(op.split(inputs)[0])
    outer = NodeMap()
    outer.bind(body.parameters[:count], inputs[:count])
    outer.add(ancestors(operands, known=outer))

    def iteration(own: list[Node]) -> list[Node]:
        inner = NodeMap({node: outer[node] for node in (*body.parameters[:count], *operands)})
        inner.bind(body.parameters[count:], own)
        inner.add(ancestors(body.results, known=inner))
        return [inner[node] for node in body.results]

    types = (outer.type(node.array_type) for node in body.parameters[count:])
    (graph,), captured = close(trace_body(types, iteration))
    if isinstance(op, While):
        return While(graph)(*captured, *inputs[count:])
    return dataclasses.replace(op, body=graph, captured=len(captured))(*captured, *inputs[count:])
