"""What a transform works on when an op has no rule for it."""

from __future__ import annotations

from collections.abc import Sequence

from traceonce._ir.graph.graph import Graph, close, trace_body
from traceonce._ir.graph.leaves import results
from traceonce._ir.graph.node import Node, Op
from traceonce._ir.graph.types import ArrayType
from traceonce._ir.ops.custom import Overridden


def decomposition(op: Op, types: Sequence[ArrayType]) -> tuple[Graph, list[Node]] | None:
    """The op as a graph of other ops, and the sizes that this takes ahead of the inputs."""

    def build(parameters: list[Node]) -> list[Node]:
        node = op.decompose(*parameters)
        return [] if node is None else results(node)

    if isinstance(op, Overridden):  # Only lowering may drop a custom rule.
        return None
    body = trace_body(types, build)
    if not body.results:
        return None
    (graph,), captured = close(body)
    return graph, captured
