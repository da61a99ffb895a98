"""Clones a graph's nodes into the current trace, which is how every pass builds its output."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from traceonce._errors import GraphError
from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import Parameter, SizeValue, as_size, from_size
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node, Op, current_trace, new_trace
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import ArrayType

Rule: TypeAlias = Callable[[Op, Sequence[Node]], Node]
"""Makes the new node for an op, whose sizes and inputs are already the new ones."""


def copy_node(op: Op, inputs: Sequence[Node]) -> Node:
    """Apply an op to new inputs. A size that has become a constant is folded."""
    return from_size(op.size) if isinstance(op, SizeValue) else op(*inputs)


class NodeMap(dict[Node, Node]):
    """Maps the nodes of a graph to their clones in the current trace."""

    def size(self, size: Size) -> Size:
        return sizes.substitute(size, lambda symbol: as_size(self[symbol]))

    def type(self, type: ArrayType) -> ArrayType:
        return type.map_sizes(self.size)

    def op(self, node: Node) -> Op:
        """A node's op, with the sizes in its attributes mapped."""
        op = node.op
        if not op.symbols:
            return op
        key: tuple[Op | Node, ...] = (op, *(self[symbol] for symbol in op.symbols))
        if key not in self._ops:
            self._ops[key] = op.map_sizes(self.size)
        return self._ops[key]

    @functools.cached_property
    def _ops(self) -> dict[tuple[Op | Node, ...], Op]:
        """A cache for `op`, since a graph uses few distinct ops and rewriting sizes is slow."""
        return {}

    def add_parameters(self, nodes: Iterable[Node]) -> list[Node]:
        """Map each node to a new parameter of its type."""
        fresh = []
        for node in nodes:
            self[node] = Parameter(self.type(node.array_type), node.nonnegative)()
            fresh.append(self[node])
        return fresh

    def bind(self, parameters: Sequence[Node], operands: Sequence[Node]) -> None:
        """Map a graph's parameters to operands, whose types must match."""
        if len(parameters) != len(operands):
            raise GraphError(f"expected {len(parameters)} operands for a graph")
        for node, operand in zip(parameters, operands, strict=True):
            if operand.type != (expected := self.type(node.array_type)):
                raise GraphError(f"expected {expected} for a graph, not {operand.array_type}")
            self[node] = operand

    def add(self, nodes: Iterable[Node], rule: Rule = copy_node) -> None:
        """Clone nodes, which must come in topological order, and keep their source locations."""
        trace = current_trace()
        with trace.at_origin(None):
            fallback = trace.origin
            for node in nodes:
                trace.origin = node.origin or fallback
                self[node] = rule(self.op(node), [self[each] for each in node.inputs])


def inline(graph: Graph, operands: Sequence[Node], rule: Rule = copy_node) -> list[Node]:
    """Clone a graph into the current trace, with operands for parameters. Returns its results."""
    copy = NodeMap()
    copy.bind(graph.parameters, operands)
    copy.add(graph.nodes, rule)
    return [copy[node] for node in graph.results]


def rebuild(graph: Graph, results: Callable[[list[Node]], Iterable[Node]]) -> Graph:
    """A new graph with the signature of `graph`. `results` builds it from the new parameters."""
    with new_trace():
        parameters = NodeMap().add_parameters(graph.parameters)
        return Graph(parameters, results(parameters))
