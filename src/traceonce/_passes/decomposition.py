"""An op's decomposition as a graph, for a pass that has no rule for the op itself."""

from __future__ import annotations

from collections.abc import Sequence

from traceonce._ir.graph.closures import close, trace_body
from traceonce._ir.graph.core_ops import results
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node, Op
from traceonce._ir.graph.types import ArrayType
from traceonce._ir.ops.custom import Overridden
from traceonce._ir.ops.implicit import JacobianSolve


def decomposition(op: Op, types: Sequence[ArrayType]) -> tuple[Graph, list[Node]] | None:
    """A graph of other ops and the sizes that it captures, or None if the op is irreducible."""

    def build(parameters: list[Node]) -> list[Node]:
        node = op.decompose(*parameters)
        return [] if node is None else results(node)

    if isinstance(op, Overridden | JacobianSolve):  # Only lowering may drop a custom rule.
        return None
    body = trace_body(types, build)
    if not body.results:
        return None
    (graph,), captured = close(body)
    return graph, captured
