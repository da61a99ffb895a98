"""Recognises reduction variables: carries that a loop accumulates into, and never reads."""

from __future__ import annotations

from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import Result, SizeValue
from traceonce._ir.graph.graph import Graph, subgraphs
from traceonce._ir.graph.node import Node
from traceonce._ir.ops.control import Cond, Scan, While
from traceonce._ir.ops.elementwise import Elementwise, where

COUNT = "count"
"""The reduction that adds small constants to a Python int, which must not wrap around."""

_KINDS = ("add", "maximum", "minimum", COUNT)
_LARGEST_INCREMENT = 1 << 16


def reduction_kind(body: Graph, carry: Node, position: int) -> str | None:
    """The reduction by which result `position` accumulates onto `carry`, or None."""
    if carry.dtype.name == "float16":  # Its sums saturate, so their order matters too much.
        return None
    return next(
        (kind for kind in _KINDS if _results_holding(body, carry, kind) == {position}), None
    )


def _results_holding(graph: Graph, total: Node, kind: str) -> set[int] | None:
    """The positions of the results that hold the total, or None if it has any other use."""
    held = {total}
    members: dict[Node, set[int]] = {}
    for node in graph.nodes:
        if isinstance(node.op, Result) and node.inputs[0] in members:
            if node.op.position in members[node.inputs[0]]:
                held.add(node)
        elif not held.isdisjoint(node.dependencies):
            if node.type == total.type and _accumulates(node, held, kind):
                held.add(node)
            elif (found := _passes_through(node, held, kind)) is not None:
                members[node] = found
            else:
                return None
    return {position for position, node in enumerate(graph.results) if node in held}


def _accumulates(node: Node, held: set[Node], kind: str) -> bool:
    op, flags = node.op, [each in held for each in node.inputs]
    if isinstance(op, SizeValue):
        increment = op.size - sizes.of(op.symbols[0])
        return kind == COUNT and isinstance(increment, int) and abs(increment) < _LARGEST_INCREMENT
    if op.name == "subtract":
        return kind == "add" and flags == [True, False]
    if node.op == where:
        return flags == [False, True, True]
    return isinstance(op, Elementwise) and op.function == kind and sum(flags) == 1


def _passes_through(node: Node, held: set[Node], kind: str) -> set[int] | None:
    """The results of a branch or inner loop that hold the total, or None if it has another use."""
    op, places = node.op, [at for at, each in enumerate(node.inputs) if each in held]
    if not isinstance(op, Cond | While | Scan) or len(places) != 1 or held & {*op.symbols}:
        return None
    if isinstance(op, Cond):
        if places[0] == len(node.inputs) - 1:
            return None
        first, second = (_results_holding(g, g.parameters[places[0]], kind) for g in subgraphs(op))
        return first if first == second else None
    carried = op.split(range(len(node.inputs)))[1]
    if places[0] not in carried[isinstance(op, While) :]:
        return None
    own = {carried.index(places[0])}
    return own if _results_holding(op.body, op.body.parameters[places[0]], kind) == own else None
