"""Has later work read a large value from the array that it was written into.

Simplifying forwards `a[1:-1]` to the value that was assigned there, which lets dead updates go. If
the update stays, its value would be computed or stored a second time.
"""

from __future__ import annotations

import collections

from traceonce._ir.graph.cloning import NodeMap, copy_node, rebuild
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node, current_trace
from traceonce._ir.graph.sizes import is_small
from traceonce._ir.ops.elementwise import Pointwise
from traceonce._ir.ops.shaping import Slice, UpdateSlice
from traceonce._passes.rewriting import LOOPS_AND_BRANCHES, map_subgraphs
from traceonce._schedule.access import VIEWS
from traceonce._schedule.analysis import overwritten
from traceonce._schedule.regions import written_region

_LOOKBACK = 16
"""How many values are followed in one array, which keeps the pass linear."""


def read_back(graph: Graph) -> Graph:
    """The graph with such values read back, or the graph itself if it has none."""
    reads = _find_reads(graph)
    ops = {
        node: op
        for node in graph.nodes
        if isinstance(node.op, LOOPS_AND_BRANCHES)
        and (op := map_subgraphs(node.op, read_back)) is not node.op
    }
    if not reads and not ops:
        return graph

    def results(parameters: list[Node]) -> list[Node]:
        copy = NodeMap(zip(graph.parameters, parameters, strict=True))

        def operand(user: Node, node: Node) -> Node:
            if (user, node) not in reads:
                return copy[node]
            update, array = reads[user, node]
            window = copy.op(update)
            assert isinstance(window, UpdateSlice)
            return Slice(window.starts, window.steps, copy[node].shape)(copy[array])

        for node in graph.nodes:
            current_trace().origin = node.origin
            op = ops[node].map_sizes(copy.size) if node in ops else copy.op(node)
            copy[node] = copy_node(op, [operand(node, each) for each in node.inputs])
        return [copy[node] for node in graph.results]

    return rebuild(graph, results)


def _find_reads(graph: Graph) -> dict[tuple[Node, Node], tuple[Node, Node]]:
    """For a node and its input: the update that wrote the input, and the array that has it now."""
    reads: dict[tuple[Node, Node], tuple[Node, Node]] = {}
    homes: dict[Node, tuple[Node, Node]] = {}
    held: dict[Node, list[Node]] = collections.defaultdict(list)
    for node in graph.nodes:
        if isinstance(node.op, (Pointwise, *VIEWS)):
            reads |= {(node, each): homes[each] for each in node.inputs if each in homes}
        for array in overwritten(node):
            for value in held.pop(array, ()):
                update = homes.pop(value)[0]
                is_kept = node.inputs[0] is array and _spares(node, update)
                if is_kept and len(held[node]) < _LOOKBACK:
                    homes[value] = update, node
                    held[node].append(value)
        if _writes_computed_rows(node) and node.inputs[1] not in homes:
            homes[node.inputs[1]] = node, node
            held[node].append(node.inputs[1])
    return reads


def _spares(later: Node, update: Node) -> bool:
    if not isinstance(later.op, UpdateSlice):
        return False
    first, second = written_region(update), written_region(later)
    return first is not None and second is not None and first.is_apart_from(second)


def _writes_computed_rows(node: Node) -> bool:
    if not isinstance(node.op, UpdateSlice) or node.op.steps[-1:] != (1,):
        return False
    value = node.inputs[1]
    return isinstance(value.op, Pointwise) and value.shape[-1] != 1 and not is_small(value.shape)
