"""Input-output aliasing: an argument that a function writes is updated in its own memory."""

from __future__ import annotations

from collections.abc import Mapping

from traceonce._ir.graph.cloning import NodeMap, rebuild
from traceonce._ir.graph.core_ops import Result, constant
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import is_small
from traceonce._ir.graph.types import BOOL
from traceonce._ir.ops.control import Cond, Sweep, While
from traceonce._ir.ops.shaping import UpdateSlice
from traceonce._schedule.access import UPDATES, storage
from traceonce._schedule.analysis import overwritten


def write_in_place(graph: Graph, written: Mapping[int, int]) -> tuple[Graph, tuple[int, ...]]:
    """The graph with its large written arguments updated in place, and their parameters' positions.

    `written` maps the position of a result to that of the argument whose new contents it is. Each
    result that is updated in place moves to the front of the results, and leaves a scalar behind.
    """
    pairs = ((position, graph.arguments[argument]) for position, argument in written.items())
    targets = {
        position: target
        for position, target in pairs
        if target.type == graph.results[position].type
        and target.dtype.kind != "c"
        and not is_small(target.shape)
    }
    if not targets:
        return graph, ()
    wanted = {graph.results[position]: target for position, target in targets.items()}

    def results(parameters: list[Node]) -> list[Node]:
        copy = NodeMap(zip(graph.parameters, parameters, strict=True))

        def contents(node: Node, target: Node) -> Node:
            if _is_updated_from(copy[node], copy[target]):
                return copy[node]
            return UpdateSlice((0,) * target.rank, (1,) * target.rank)(copy[target], copy[node])

        for node in graph.nodes:
            copy.add([node])
            if node in wanted:  # Later work reads the argument, so nothing else has to be stored.
                copy[node] = contents(node, wanted[node])
        new = [contents(graph.results[position], target) for position, target in targets.items()]
        others = (
            constant(False, BOOL) if position in targets else copy[node]
            for position, node in enumerate(graph.results)
        )
        return [*new, *others]

    return rebuild(graph, results), tuple(map(graph.parameters.index, targets.values()))


def _is_updated_from(node: Node, target: Node) -> bool:
    """Whether updates, branches and loops can hand one buffer on from `target` to `node`."""
    pending, seen = [node], set()
    while pending:
        node = storage(pending.pop())
        if node is target:
            return True
        if node in seen:
            continue
        seen.add(node)
        if isinstance(node.op, UPDATES):
            pending.append(node.inputs[0])
        elif isinstance(node.op, Result):
            (producer,), position = node.inputs, node.op.position
            if isinstance(producer.op, While | Sweep):
                pending += producer.op.split(producer.inputs)[1][position : position + 1]
            elif isinstance(producer.op, Cond):
                pending += overwritten(producer)
    return False
