"""Removes the effects from the copy of a branch or loop that a derivative runs again."""

from __future__ import annotations

import dataclasses

from traceonce._ir.graph.cloning import copy_node, inline, rebuild
from traceonce._ir.graph.core_ops import Result, constant
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node, Op
from traceonce._ir.graph.types import FLAG
from traceonce._ir.ops.control import Control, Nodes
from traceonce._ir.ops.effects.draws import StreamOp
from traceonce._passes.rewriting import map_subgraphs


def repeated_callback(op: Op) -> str:
    """The message for a control op that still has an effect after `without_effects`."""
    return (
        f"the derivative of this {op.name} would run the callback in it a second time. "
        "Call it outside, and pass its result in"
    )


def without_effects(graph: Graph) -> Graph:
    """The graph without the effects of which only the token is used. Its draws become replays."""

    def strip(op: Op, inputs: Nodes) -> Node:
        if isinstance(op, StreamOp):
            op = dataclasses.replace(op, is_replay=True)
        node = copy_node(
            map_subgraphs(op, without_effects) if isinstance(op, Control) else op, inputs
        )
        effect = inputs[0].op if op == Result(0) else op
        return constant(True) if effect.has_effect and node.type == FLAG else node

    if not graph.has_effect:
        return graph
    return rebuild(graph, lambda parameters: inline(graph, parameters, strip))
