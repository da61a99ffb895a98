"""The verifier: checks that a graph is well formed, so that it is safe to run or compile."""

from __future__ import annotations

from traceonce._errors import GraphError
from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import Parameter
from traceonce._ir.graph.graph import Graph, subgraphs
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import SIZE, ArrayType


def check(graph: Graph) -> None:
    """Raise GraphError unless every node is defined before its use, and has the right type."""
    defined: set[Node] = set()
    for position, node in enumerate([*graph.parameters, *graph.nodes]):
        op = node.op
        is_parameter = position < len(graph.parameters)
        op.expect(isinstance(op, Parameter) == is_parameter, "parameters in the graph's own list")
        op.expect(node not in defined, "one definition")
        op.expect(defined.issuperset(node.dependencies), "its inputs to be defined before it")
        op.expect(all(symbol.type == SIZE for symbol in op.symbols), "sizes to be int64 scalars")
        op.expect(op.infer(*node.inputs) == node.type, "the type that its rule gives")
        for inner in subgraphs(op):
            check(inner)
        defined.add(node)
    if not all(isinstance(node.type, ArrayType) for node in graph.results):
        raise GraphError("a graph's results must be arrays")


def check_program(graph: Graph) -> None:
    """`check`, and also that the arguments' shapes determine every dimension parameter."""
    check(graph)
    axes = [size for node in graph.arguments for size in node.shape]
    named = {sizes.as_factor(size) for size in axes if not isinstance(size, int)}
    if named != {node for node in graph.parameters if node.nonnegative}:
        raise GraphError("each symbolic size of an argument must be a dimension, and the reverse")
    if any(isinstance(size, int) and not 0 <= size < 2**63 for size in axes):
        raise GraphError("an argument has an impossible size")
    if any(node.is_buffer for node in (*graph.parameters, *graph.results)):
        raise GraphError("a buffer cannot enter or leave a program")
