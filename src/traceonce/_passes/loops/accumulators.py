"""Recognises a carry that a loop only accumulates into, and never looks at."""

from __future__ import annotations

from traceonce._ir.graph import sizes
from traceonce._ir.graph.graph import Graph, subgraphs
from traceonce._ir.graph.leaves import Result, SizeValue
from traceonce._ir.graph.node import Node
from traceonce._ir.ops.control import Cond, Scan, While
from traceonce._ir.ops.elementwise import Elementwise, subtract, where

COUNT = "count"
"""Adding small constants to a Python int, which must not wrap around."""

_WAYS = ("add", "maximum", "minimum", COUNT)
_LARGEST_INCREMENT = 1 << 16


def way_of_totalling(body: Graph, carry: Node, position: int) -> str | None:
    """The function by which the result at `position` accumulates onto `carry`, if it does."""
    if carry.dtype.name == "float16":  # Its sums stall, which no other order would repeat.
        return None
    return next((way for way in _WAYS if _carriers(body, carry, way) == {position}), None)


def _carriers(graph: Graph, total: Node, way: str) -> set[int] | None:
    """The results that hold the total, or None if anything else is done with it."""
    held = {total}
    members: dict[Node, set[int]] = {}
    for node in graph.nodes:
        if isinstance(node.op, Result) and node.inputs[0] in members:
            if node.op.position in members[node.inputs[0]]:
                held.add(node)
        elif not held.isdisjoint(node.dependencies):
            if node.type == total.type and _accumulates(node, held, way):
                held.add(node)
            elif (found := _passes_through(node, held, way)) is not None:
                members[node] = found
            else:
                return None
    return {position for position, node in enumerate(graph.results) if node in held}


def _accumulates(node: Node, held: set[Node], way: str) -> bool:
    op, flags = node.op, [each in held for each in node.inputs]
    if isinstance(op, SizeValue):
        increment = op.size - sizes.of(op.symbols[0])
        return way == COUNT and isinstance(increment, int) and abs(increment) < _LARGEST_INCREMENT
    if op == subtract:
        return way == "add" and flags == [True, False]
    if node.op == where:
        return flags == [False, True, True]
    return isinstance(op, Elementwise) and op.function == way and sum(flags) == 1


def _passes_through(node: Node, held: set[Node], way: str) -> set[int] | None:
    op, places = node.op, [at for at, each in enumerate(node.inputs) if each in held]
    if not isinstance(op, Cond | While | Scan) or len(places) != 1 or held & {*op.symbols}:
        return None
    if isinstance(op, Cond):
        if places[0] == len(node.inputs) - 1:
            return None
        first, second = (_carriers(g, g.parameters[places[0]], way) for g in subgraphs(op))
        return first if first == second else None
    carried = op.split(range(len(node.inputs)))[1]
    if places[0] not in carried[isinstance(op, While) :]:
        return None
    own = {carried.index(places[0])}
    return own if _carriers(op.body, op.body.parameters[places[0]], way) == own else None
