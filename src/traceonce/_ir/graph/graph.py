"""Closed graphs, and how to copy one into a trace or close one out of it."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from traceonce._errors import GraphError
from traceonce._ir.graph import sizes
from traceonce._ir.graph.leaves import Constant, Parameter, SizeValue, as_size, from_size, parameter
from traceonce._ir.graph.node import (
    Node,
    Op,
    Scope,
    current_trace,
    new_trace,
    require_visible,
    symbols_of,
)
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import ArrayType


def ancestors(roots: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """The roots and all they depend on, oldest first. The search stops short of `known` nodes."""
    pending = [root for root in roots if root not in known]
    seen = set(pending)
    while pending:
        for dependency in pending.pop().dependencies:
            if dependency not in seen and dependency not in known:
                seen.add(dependency)
                pending.append(dependency)
    return sorted(seen, key=lambda node: node.serial)


class Graph:
    """A pure function from parameters to results. Graphs that print alike are equal.

    A parameter's sizes refer only to the parameters before it.
    """

    def __init__(self, parameters: Iterable[Node], results: Iterable[Node]) -> None:
        self.parameters, self.results = tuple(parameters), tuple(results)
        self.nodes = tuple(ancestors(self.results, known=set(self.parameters)))
        """What the results need, in the order in which it was traced. Parameters are left out."""

    @property
    def arguments(self) -> tuple[Node, ...]:
        """The parameters that a whole program is passed: all but the dimensions."""
        return tuple(node for node in self.parameters if not node.nonnegative)

    def walk(self) -> Iterator[Node]:
        """Every node, sub-graphs included."""
        return iter(self._all_nodes)

    @functools.cached_property
    def _all_nodes(self) -> list[Node]:
        found = []
        for node in self.nodes:
            found.append(node)
            for inner in subgraphs(node.op):
                found += inner._all_nodes
        return found

    @functools.cached_property
    def can_fail(self) -> bool:
        return any(node.can_fail for node in self.walk())

    @functools.cached_property
    def has_effect(self) -> bool:
        return any(node.op.has_effect for node in self.walk())

    @functools.cached_property
    def digest(self) -> bytes:
        from traceonce._ir.graph.printer import exact_text

        return hashlib.sha256(exact_text(self).encode()).digest()

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Graph) and self.digest == other.digest)

    def __hash__(self) -> int:
        return self._outline

    @functools.cached_property
    def _outline(self) -> int:
        """A hash that is far cheaper than the digest, which only equal outlines then need."""
        ops = (node.op if isinstance(node.op, Constant) else node.op.name for node in self.nodes)
        return hash((len(self.parameters), len(self.results), *ops))

    def __getstate__(self) -> dict[str, object]:
        # With the oldest nodes first, pickling a long chain needs no deep recursion.
        return {"parameters": self.parameters, "nodes": self.nodes, "results": self.results}

    def __len__(self) -> int:
        return len(self._all_nodes)

    def __repr__(self) -> str:
        from traceonce._ir.graph.printer import readable_text

        return readable_text(self)


def subgraphs(op: Op) -> list[Graph]:
    return [value for value in op.attributes.values() if isinstance(value, Graph)]


Rule: TypeAlias = Callable[[Op, Sequence[Node]], Node]
"""Makes the new node for an op, whose sizes and inputs are already the new ones."""


def copy_node(op: Op, inputs: Sequence[Node]) -> Node:
    return from_size(op.size) if isinstance(op, SizeValue) else op(*inputs)


class Copy(dict[Node, Node]):
    """Maps old nodes to their counterparts in the current trace."""

    def size(self, size: Size) -> Size:
        return sizes.substitute(size, lambda symbol: as_size(self[symbol]))

    def type(self, type: ArrayType) -> ArrayType:
        return type.map_sizes(self.size)

    def op(self, node: Node) -> Op:
        op = node.op
        if not op.symbols:
            return op
        key: tuple[Op | Node, ...] = (op, *(self[symbol] for symbol in op.symbols))
        if key not in self._ops:
            self._ops[key] = op.map_sizes(self.size)
        return self._ops[key]

    @functools.cached_property
    def _ops(self) -> dict[tuple[Op | Node, ...], Op]:
        """A graph uses few distinct ops, and rewriting their sizes is slow."""
        return {}

    def add_parameters(self, nodes: Iterable[Node]) -> list[Node]:
        """Stand a fresh parameter in for each node."""
        fresh = []
        for node in nodes:
            self[node] = Parameter(self.type(node.array_type), node.nonnegative)()
            fresh.append(self[node])
        return fresh

    def bind(self, parameters: Sequence[Node], operands: Sequence[Node]) -> None:
        if len(parameters) != len(operands):
            raise GraphError(f"expected {len(parameters)} operands for a graph")
        for node, operand in zip(parameters, operands, strict=True):
            if operand.type != (expected := self.type(node.array_type)):
                raise GraphError(f"expected {expected} for a graph, not {operand.array_type}")
            self[node] = operand

    def add(self, nodes: Iterable[Node], rule: Rule = copy_node) -> None:
        trace = current_trace()
        with trace.crediting(None):
            fallback = trace.origin
            for node in nodes:
                trace.origin = node.origin or fallback
                self[node] = rule(self.op(node), [self[each] for each in node.inputs])


def inline(graph: Graph, operands: Sequence[Node], rule: Rule = copy_node) -> list[Node]:
    """Apply a graph to one node for each parameter, in the current trace."""
    copy = Copy()
    copy.bind(graph.parameters, operands)
    copy.add(graph.nodes, rule)
    return [copy[node] for node in graph.results]


def rebuild(graph: Graph, results: Callable[[list[Node]], Iterable[Node]]) -> Graph:
    """A graph with parameters like those of `graph`, and the results that are built from them."""
    with new_trace():
        parameters = Copy().add_parameters(graph.parameters)
        return Graph(parameters, results(parameters))


@dataclass(frozen=True)
class Body:
    """A traced branch or loop body that still refers to the nodes around it."""

    scope: Scope
    parameters: Sequence[Node]
    results: Sequence[Node]


def trace_body(types: Iterable[ArrayType], build: Callable[[list[Node]], Iterable[Node]]) -> Body:
    with current_trace().nested() as scope:
        parameters = [parameter(type) for type in types]
        results = list(build(parameters))
        for node in results:
            require_visible(node)
        return Body(scope, parameters, results)


def _is_literal(node: Node) -> bool:
    return not (node.dependencies or isinstance(node.op, Parameter) or node.rank)


def is_progression(node: Node, depth: int = 4) -> bool:
    """Evenly spaced integers. As positions they cost nothing, if the compiler can see that."""
    arrays = [each for each in node.inputs if any(type.rank for type in each.types)]
    if depth and node.op.name in ("add", "multiply", "reshape") and len(arrays) == 1:
        return is_progression(arrays[0], depth - 1)
    return node.op.name == "iota"


def close(*bodies: Body) -> tuple[list[Graph], list[Node]]:
    """Graphs for the bodies, and the outer nodes that they capture.

    Every graph takes all the captured nodes first, and then its own parameters.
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
            if node.scope is body.scope or _is_literal(node) or is_progression(node):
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
            copy = Copy()
            parameters = copy.add_parameters([*operands, *body.parameters])
            copy.add(nodes)
            graphs.append(Graph(parameters, [copy[node] for node in body.results]))
    return graphs, operands
