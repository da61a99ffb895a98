"""Copies pure work into a branch that is always taken, so that reverse mode recomputes it."""

from __future__ import annotations

from traceonce._ir.graph.core_ops import Parameter, Result, literal
from traceonce._ir.graph.graph import subgraphs
from traceonce._ir.graph.node import Node, current_trace
from traceonce._ir.graph.types import SIZE, is_inexact
from traceonce._ir.ops.checkpoint import Checkpointed
from traceonce._ir.ops.control import Control, Nodes, cond
from traceonce._ir.ops.elementwise import Fresh
from traceonce._ir.ops.shaping import zeros_like


def rematerialized(outputs: Nodes, start: int) -> dict[Node, Node]:
    """For each output that has pure work since the serial `start`, the result of a branch."""
    inside = _pure_work(outputs, start)
    made = [node for node in dict.fromkeys(outputs) if node in inside]
    if not made:
        return {}

    def compute() -> list[Node]:
        # On the very same inputs, interning would find the nodes outside again.
        read = dict.fromkeys(x for node in inside for x in node.inputs if x not in inside)
        copy = {node: Fresh()(node) for node in read if _is_varying_float(node)}
        for node in inside:
            with current_trace().at_origin(node.origin):
                copy[node] = node.op(*(copy.get(each, each) for each in node.inputs))
        return [copy[node] for node in made]

    found = cond(Checkpointed(is_recomputed=False)(), compute, lambda: list(map(zeros_like, made)))
    return dict(zip(made, found, strict=True))


def _pure_work(outputs: Nodes, start: int) -> dict[Node, None]:
    """The new nodes that lead to the outputs with no effect in between, in order."""
    pending, found = list(outputs), set[Node]()
    while pending:
        node = pending.pop()
        if node not in found and not _is_input(node, start):
            found.add(node)
            pending += node.inputs
    return dict.fromkeys(sorted(found, key=lambda node: node.serial))


def _is_varying_float(node: Node) -> bool:
    return is_inexact(node.dtype) and not node.is_buffer and literal(node) is None


def _is_input(node: Node, start: int) -> bool:
    op = node.op
    if node.serial < start or isinstance(op, Parameter) or op.has_effect:
        return True
    if node.type == SIZE:  # It may be a symbol in some shape, which must mean the same outside.
        return True
    # A derivative by a variable is taken by the `Fresh` node that its first read makes.
    if isinstance(op, Result | Fresh):
        return _is_input(node.inputs[0], start)
    return isinstance(op, Control) and any(graph.has_effect for graph in subgraphs(op))
