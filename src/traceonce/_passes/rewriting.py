"""Rewriting by tables of rules.

A graph is copied into a trace that offers each new node to the rules. So a rule always sees inputs
that are already rewritten, and whatever it builds is rewritten in turn.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

from traceonce._ir.graph.cloning import inline, rebuild
from traceonce._ir.graph.core_ops import literal
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node, Op, current_trace
from traceonce._ir.ops.control import Cond, Map, Scan, While
from traceonce._ir.ops.elementwise import Elementwise
from traceonce._ir.ops.shaping import Broadcast, Zero, broadcast

Rule: TypeAlias = Callable[[Node], Node | None]
"""Returns an equivalent node, or one that broadcasts to it, or None if the rule does not apply."""

LOOPS_AND_BRANCHES = (Cond, While, Scan, Map)


class _RuleEntry(NamedTuple):
    ops: tuple[type[Op] | Elementwise, ...]
    rule: Rule
    despite_checks: bool


class Rules:
    """A table of rules. The first that applies to a node wins."""

    def __init__(self, *tables: Rules) -> None:
        self._entries: list[_RuleEntry] = [entry for table in tables for entry in table._entries]
        self._by_op: dict[str | type[Op], list[_RuleEntry]] = {}

    def on(
        self, *ops: type[Op] | Elementwise, despite_checks: bool = False
    ) -> Callable[[Rule], Rule]:
        """Add a rule for some ops. Only `despite_checks` does it see nodes that check sizes."""

        def add(rule: Rule) -> Rule:
            self._entries.append(_RuleEntry(ops, rule, despite_checks))
            return rule

        return add

    def __call__(self, node: Node) -> Node:
        for _, rule, despite_checks in self._entries_for(node.op):
            if (despite_checks or not node.requirements) and (new := rule(node)) is not None:
                return new if new.type == node.type else broadcast(new, node.shape)
        return node

    def _entries_for(self, op: Op) -> list[_RuleEntry]:
        key = op.function if isinstance(op, Elementwise) else type(op)
        if key not in self._by_op:
            self._by_op[key] = [
                entry
                for entry in self._entries
                if any(
                    isinstance(op, o) if isinstance(o, type) else key == o.function
                    for o in entry.ops
                )
            ]
        return self._by_op[key]


@contextmanager
def applying(rules: Callable[[Node], Node] | None) -> Iterator[None]:
    """Rewrite the nodes that are built in the block by these rules, or by none."""
    trace = current_trace()
    previous, trace.rewrite = trace.rewrite, rules
    try:
        yield
    finally:
        trace.rewrite = previous


def rewrite(graph: Graph, rules: Callable[[Node], Node] | None) -> Graph:
    """A clone of the graph, with the rules applied to each node."""

    def results(parameters: list[Node]) -> list[Node]:
        with applying(rules):
            return inline(graph, parameters)

    return rebuild(graph, results)


def map_subgraphs(op: Op, function: Callable[[Graph], Graph]) -> Op:
    """The op with each of its graphs transformed, or the op itself if none changes."""
    graphs = {name: value for name, value in op.attributes.items() if isinstance(value, Graph)}
    changes = {name: new for name, old in graphs.items() if (new := function(old)) is not old}
    return dataclasses.replace(op, **changes) if changes else op  # type: ignore[type-var]


def unstretched(node: Node) -> Node:
    """The input of a broadcast that needs no run-time check, or else the node itself."""
    if isinstance(node.op, Broadcast) and not node.requirements:
        (source,) = node.inputs
        if all(own in (1, size) for own, size in zip(source.shape, node.shape, strict=False)):
            return source
    return node


def number(node: Node) -> float | None:
    """The constant that fills a node, or None if it is not filled with one."""
    value: float | None = literal(unstretched(node))
    return value


def is_zero(node: Node) -> bool:
    """Whether a node is filled with the symbolic `Zero`."""
    return isinstance(unstretched(node).op, Zero)
