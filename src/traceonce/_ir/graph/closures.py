"""Traces the body of a branch or a loop, and closes it into a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from traceonce._ir.graph.cloning import NodeMap
from traceonce._ir.graph.core_ops import Parameter, Result, parameter
from traceonce._ir.graph.graph import Graph, subgraphs
from traceonce._ir.graph.node import (
    Node,
    Scope,
    current_trace,
    new_trace,
    require_visible,
    symbols_of,
)
from traceonce._ir.graph.types import ArrayType
from traceonce._records import record


@record
class Body:
    """A traced branch or loop body, which still refers to outer nodes as free variables."""

    scope: Scope
    parameters: Sequence[Node]
    results: Sequence[Node]


def trace_body(types: Iterable[ArrayType], build: Callable[[list[Node]], Iterable[Node]]) -> Body:
    """Trace `build` in a nested scope, on new parameters of these types."""
    with current_trace().nested() as scope:
        parameters = [parameter(type) for type in types]
        results = list(build(parameters))
        for node in results:
            require_visible(node)
        return Body(scope, parameters, results)


def _is_literal(node: Node) -> bool:
    return not (node.dependencies or isinstance(node.op, Parameter) or node.rank)


def is_progression(node: Node, depth: int = 4) -> bool:
    """Whether a node is an arithmetic progression, and so can serve as an affine index."""
    arrays = [each for each in node.inputs if any(type.rank for type in each.types)]
    if depth and node.op.name in ("add", "multiply", "reshape") and len(arrays) == 1:
        return is_progression(arrays[0], depth - 1)
    return node.op.name == "iota"


def _makes_buffer(node: Node) -> bool:
    """Whether a node is or holds a buffer, and can be computed a second time."""
    has_effect = node.op.has_effect or any(each.has_effect for each in subgraphs(node.op))
    is_pure = not (has_effect or isinstance(node.op, Parameter))
    if isinstance(node.op, Result):
        is_pure = _makes_buffer(node.inputs[0])
    return is_pure and any(type.is_buffer for type in node.types)


def close(*bodies: Body, copies_buffers: bool = False) -> tuple[list[Graph], list[Node]]:
    """Closure conversion: a graph for each body, and the outer nodes that the bodies capture.

    Every graph takes all the captured nodes first, and then its own parameters. For an op that
    takes no buffers, `copies_buffers` has the graph make any that it can.
    """
    captured: set[Node] = set()
    insides = []
    for body in bodies:
        inside: set[Node] = set()
        pending = [*body.results, *body.parameters]
        while pending:
            node = pending.pop()
            if node in inside or node in captured:
                continue
            # Literals are copied in, so that the body can still be simplified with them.
            # A node of several results is met only if interning has found it outside.
            is_copied = type(node.type) is tuple or _is_literal(node) or is_progression(node)
            if node.scope is body.scope or is_copied or (copies_buffers and _makes_buffer(node)):
                inside.add(node)
                pending.extend(node.dependencies)
            else:
                captured.add(node)
                pending.extend(symbols_of(node.shape))
        insides.append(sorted(inside.difference(body.parameters), key=lambda node: node.serial))
    operands = sorted(captured, key=lambda node: node.serial)
    graphs = []
    for body, nodes in zip(bodies, insides, strict=True):
        with new_trace():
            copy = NodeMap()
            parameters = copy.add_parameters([*operands, *body.parameters])
            copy.add(nodes)
            graphs.append(Graph(parameters, [copy[node] for node in body.results]))
    return graphs, operands
