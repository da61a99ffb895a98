"""Arranges for the arguments that a function writes to be changed where they lie."""

from __future__ import annotations

from collections.abc import Mapping

from traceonce._ir.graph.graph import Copy, Graph, rebuild
from traceonce._ir.graph.leaves import Result, constant
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import is_small
from traceonce._ir.graph.types import BOOL
from traceonce._ir.ops.control import Cond, Sweep, While
from traceonce._ir.ops.shaping import UpdateSlice
from traceonce._schedule.access import UPDATES, storage
from traceonce._schedule.analysis import overwritten


def write_in_place(graph: Graph, written: Mapping[int, int]) -> tuple[Graph, tuple[int, ...]]:
    """`written` gives the argument, by position, whose new contents a result is.

    Those that are worth it move to the front of the results, and a scalar takes their place.
    The positions of their parameters come back with the new graph.
    """
    pairs = ((position, graph.arguments[argument]) for position, argument in written.items())
    homes = {
        position: home
        for position, home in pairs
        if home.type == graph.results[position].type
        and home.dtype.kind != "c"
        and not is_small(home.shape)
    }
    if not homes:
        return graph, ()
    wanted = {graph.results[position]: home for position, home in homes.items()}

    def results(parameters: list[Node]) -> list[Node]:
        copy = Copy(zip(graph.parameters, parameters, strict=True))

        def contents(node: Node, home: Node) -> Node:
            if _descends(copy[node], copy[home]):
                return copy[node]
            return UpdateSlice((0,) * home.rank, (1,) * home.rank)(copy[home], copy[node])

        for node in graph.nodes:
            copy.add([node])
            if node in wanted:  # Later work reads the argument, so nothing else has to be stored.
                copy[node] = contents(node, wanted[node])
        new = [contents(graph.results[position], home) for position, home in homes.items()]
        others = (
            constant(False, BOOL) if position in homes else copy[node]
            for position, node in enumerate(graph.results)
        )
        return [*new, *others]

    return rebuild(graph, results), tuple(map(graph.parameters.index, homes.values()))


def _descends(node: Node, home: Node) -> bool:
    """Whether updates, branches and loops can hand one buffer on from `home` to `node`."""
    pending, seen = [node], set()
    while pending:
        node = storage(pending.pop())
        if node is home:
            return True
        if node in seen:
            continue
        seen.add(node)
        if isinstance(node.op, UPDATES):
            pending.append(node.inputs[0])
        elif isinstance(node.op, Result):
            (maker,), position = node.inputs, node.op.position
            if isinstance(maker.op, While | Sweep):
                pending += maker.op.split(maker.inputs)[1][position : position + 1]
            elif isinstance(maker.op, Cond):
                pending += overwritten(maker)
    return False
