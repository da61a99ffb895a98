"""A derivative repeats the work of a branch or a loop, but must not repeat its effects."""

from __future__ import annotations

import dataclasses

from traceonce._ir.graph.graph import Graph, copy_node, inline, rebuild
from traceonce._ir.graph.leaves import Result, constant
from traceonce._ir.graph.node import Node, Op
from traceonce._ir.graph.types import FLAG
from traceonce._ir.ops.control import Control, Nodes
from traceonce._ir.ops.effects.draws import StreamOp
from traceonce._passes.rewriting import map_subgraphs


def without_effects(graph: Graph) -> Graph:
    """The graph, less every effect whose only use was its token. Its draws are replayed."""

    def quietly(op: Op, inputs: Nodes) -> Node:
        if isinstance(op, StreamOp):
            op = dataclasses.replace(op, is_replay=True)
        node = copy_node(
            map_subgraphs(op, without_effects) if isinstance(op, Control) else op, inputs
        )
        effect = inputs[0].op if op == Result(0) else op
        return constant(True) if effect.has_effect and node.type == FLAG else node

    if not graph.has_effect:
        return graph
    return rebuild(graph, lambda parameters: inline(graph, parameters, quietly))
