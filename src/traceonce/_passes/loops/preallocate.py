"""Replaces a loop's buffers by arrays, where it is known how many rows they will need.

Such a loop can then be batched, and run on vectors and threads.
"""

from __future__ import annotations

import functools

from traceonce._ir.graph.cloning import NodeMap, copy_node
from traceonce._ir.graph.core_ops import Bundle, Result, from_size
from traceonce._ir.graph.graph import Graph, subgraphs
from traceonce._ir.graph.node import Node, Op
from traceonce._ir.ops import buffers
from traceonce._ir.ops.control import (
    Cond,
    Control,
    Map,
    Nodes,
    Scan,
    While,
    cond,
    map_rows,
    scan,
    while_loop,
)


def inline_preallocated(graph: Graph, operands: Nodes) -> list[Node]:
    """Like `inline`, but an array that is long enough may be given for a buffer."""
    copy = NodeMap(zip(graph.parameters, operands, strict=True))
    copy.add(graph.nodes, _on_arrays)
    return [copy[node] for node in graph.results]


def _on_arrays(op: Op, inputs: Nodes) -> Node:
    match op:
        case buffers.ReadBuffer():
            return buffers.read(inputs[0], op.start, op.count)
        case buffers.WriteBuffer():
            return buffers.write(inputs[0], op.start, inputs[1], op.combine)
        case buffers.BufferLength() if not inputs[0].is_buffer:
            return from_size(inputs[0].shape[0])
        case Result() if isinstance(inputs[0].op, Bundle):
            return inputs[0].inputs[op.position]
        case Control():
            pairs = zip(subgraphs(op)[0].parameters, inputs, strict=False)
            if any(taken.is_buffer and not given.is_buffer for taken, given in pairs):
                return Bundle()(*_retraced(op, inputs))
    return copy_node(op, inputs)


def _retraced(op: Control, inputs: Nodes) -> list[Node]:
    if isinstance(op, Cond):
        sides = (functools.partial(inline_preallocated, x, inputs[:-1]) for x in subgraphs(op))
        return cond(inputs[-1], *sides)
    assert isinstance(op, While | Scan | Map)
    captured, carried, *sliced = op.split(inputs)

    def step(carries: Nodes, rows: Nodes = ()) -> list[Node]:
        return inline_preallocated(op.body, [*captured, *carries, *rows])

    if isinstance(op, While):
        return while_loop(step, carried)
    if isinstance(op, Scan):
        return scan(step, carried, sliced[0], op.length, op.reverse)
    return map_rows(step, sliced[0], op.length, op.threads)
