"""Applies the rule of a `Custom` node."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

from traceonce._ir.graph.cloning import copy_node, inline, rebuild
from traceonce._ir.graph.closures import close, trace_body
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node, NoRule, Op, Tangent
from traceonce._ir.ops.control import Nodes, row_type
from traceonce._ir.ops.custom import Custom, Recurrence
from traceonce._ir.ops.elementwise import Pointwise, Require
from traceonce._ir.ops.reductions import reduce
from traceonce._ir.ops.shaping import zeros_like
from traceonce._passes.autodiff.activity import is_linear
from traceonce._passes.batching.batch import vectorize
from traceonce._passes.rewriting import map_subgraphs

Linearize = Callable[[Graph, Nodes, Sequence[Tangent]], Sequence[Tangent]]
"""The tangents of a graph's results from those of its operands, in the mode that is running."""

GRAPH_RULES: dict[type[Op], Callable[[Node, Sequence[Tangent], Linearize], Tangent]] = {}
"""The derivative rules that differentiate an op's own graphs. `implicit.py` fills it."""


class BoundRule:
    """The rule of a `Custom` node, bound to the values of its call."""

    def __init__(self, node: Node) -> None:
        assert isinstance(node.op, Custom)
        self.op = op = node.op
        _, self.arguments, _, self._captured = op.split(node.inputs)
        # The rule sees the outputs through the op, so that its own derivative uses the rule too.
        self.outputs = [
            dataclasses.replace(op, position=position)(*node.inputs)
            for position in range(op.outputs)
        ]
        self._variables = self.outputs if op.reverse else self.arguments

    def is_linear(self) -> bool:
        count = len(self._variables)
        fixed = len(self.op.rule.parameters) - count
        return is_linear(self.op.rule, [False] * fixed + [True] * count)

    def is_elementwise(self) -> bool:
        """Whether the rule is elementwise and has no check, which transposing would drop."""
        ops = [node.op for node in self.op.rule.nodes if node.inputs]
        return all(isinstance(op, Pointwise) and not isinstance(op, Require) for op in ops)

    def argument_tangents(self, tangents: Sequence[Tangent]) -> Sequence[Tangent]:
        """The tangents of the function's arguments, out of those of all the node's inputs."""
        _, given, hidden, _ = self.op.split(tangents)
        if any(each is not None for each in hidden):
            raise NoRule(
                f"{self.op.label} has a custom rule, and reads a value that is being "
                "differentiated but is not among its arguments. Pass that value as an argument"
            )
        return given

    def apply(self, variables: Nodes) -> list[Node]:
        """The outputs' tangents from the arguments', or the other way round for cotangents."""
        operands = [*self._captured, *self.arguments, *self.outputs, *variables]
        return self._mapped(_resolve_recursion(self.op.rule, self.op), operands, self.op.maps)

    def at_zero(self, mode: str) -> tuple[Graph, list[Node], list[bool]]:
        """The rule as a graph to transpose, its operands, and flags for the linear ones."""
        like = self._variables
        if not self.is_linear():
            kind = "gradient function" if self.op.reverse else "jvp rule"
            raise NoRule(
                f"{mode} mode needs the {kind} of {self.op.label} to be linear in the "
                "derivatives that it is given, and it is not"
            )
        (graph,), captured = close(trace_body([node.array_type for node in like], self.apply))
        active = [False] * len(captured) + [True] * len(like)
        return graph, [*captured, *map(zeros_like, like)], active

    def _mapped(self, rule: Graph, operands: Nodes, maps: Sequence[Sequence[bool]]) -> list[Node]:
        if not maps:
            return inline(rule, operands)
        outputs, arguments, _, captured = self.op.split(maps[0])
        flags = [*captured, *arguments, *outputs, *(outputs if self.op.reverse else arguments)]
        sliced = [node for node, flag in zip(operands, flags, strict=True) if flag]

        def one_element(rows: list[Node]) -> list[Node]:
            remaining, pairs = iter(rows), zip(operands, flags, strict=True)
            return self._mapped(rule, [next(remaining) if f else n for n, f in pairs], maps[1:])

        body = trace_body(map(row_type, sliced), one_element)
        stacked = vectorize(body, sliced, sliced[0].shape[0])[0]
        if not self.op.reverse:
            return stacked
        pairs = zip(stacked, arguments, strict=True)
        return [node if flag else reduce(node, "add", [0]) for node, flag in pairs]


def _resolve_recursion(graph: Graph, custom: Custom) -> Graph:
    """The graph, with `custom` in place of each recursive reference to it."""

    def refers(op: Op) -> bool:
        return isinstance(op, Recurrence) and op.label == custom.label

    def resolve(op: Op, inputs: Nodes) -> Node:
        if refers(op):
            op = dataclasses.replace(custom, **op.attributes)
        elif not (isinstance(op, Custom) and op.label == custom.label):
            op = map_subgraphs(op, lambda inner: _resolve_recursion(inner, custom))
        return copy_node(op, inputs)

    if not any(refers(node.op) for node in graph.walk()):
        return graph
    return rebuild(graph, lambda parameters: inline(graph, parameters, resolve))
