"""Recognises an array that a loop only passes from one variable to another, as in `a, b = b, a`.

Its contents after the loop are those of the variable that holds it then. So the loop need not
keep it up to date as well, which would cost a pass over it in every iteration.
"""

from __future__ import annotations

from traceonce._ir.graph.core_ops import Result
from traceonce._ir.graph.graph import subgraphs
from traceonce._ir.graph.node import Node
from traceonce._ir.ops.control import Cond
from traceonce._ir.ops.elementwise import where


def flag_stays_set(before: set[Node], after: set[Node]) -> bool:
    """Whether one of the alias flags `after` an iteration is set whenever one `before` it is."""
    if before <= after:
        return True
    latest = max(after, key=lambda node: node.serial)
    if latest.op == where:
        sides = [{_chosen(node, latest.inputs[0], side) for node in after} for side in (1, 2)]
    elif isinstance(latest.op, Result) and isinstance(latest.inputs[0].op, Cond):
        sides = _through_branch(latest.inputs[0], after)
    else:
        return False
    return all(side and flag_stays_set(before, side) for side in sides)


def _chosen(node: Node, condition: Node, side: int) -> Node:
    return node.inputs[side] if node.op == where and node.inputs[0] is condition else node


def _through_branch(branch: Node, flags: set[Node]) -> list[set[Node]]:
    """For each side of a `Cond`, the flags from before it that become these flags."""
    places = {
        node: node.op.position
        for node in flags
        if isinstance(node.op, Result) and node.inputs[0] is branch
    }
    sides = []
    for graph in subgraphs(branch.op):
        given = dict(zip(graph.parameters, branch.inputs, strict=False))
        results = (graph.results[position] for position in places.values())
        sides.append({given[node] for node in results if node in given} | (flags - places.keys()))
    return sides
