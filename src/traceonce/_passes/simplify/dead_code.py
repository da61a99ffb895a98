"""Dead code elimination across control flow: removes unused results, carries and operands."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

from traceonce._ir.graph.cloning import NodeMap
from traceonce._ir.graph.core_ops import Result
from traceonce._ir.graph.graph import Graph, subgraphs
from traceonce._ir.graph.node import Node, Op, current_trace, new_trace
from traceonce._ir.ops.control import Cond, Scan, Sweep, While
from traceonce._passes.rewriting import LOOPS_AND_BRANCHES


def prune(graph: Graph) -> Graph:
    if not any(type(node.op) in LOOPS_AND_BRANCHES for node in graph.nodes):
        return graph
    liveness = _GraphLiveness(graph)
    for node in graph.results:
        liveness.demand(node)
    return liveness.narrowed(list(range(len(graph.parameters))), list(range(len(graph.results))))


class Narrowed(NamedTuple):
    """A control op without its dead parts, and the positions of the inputs and results it kept."""

    op: Op
    inputs: list[int]
    results: list[int]


def narrowed_to(node: Node, results: Iterable[int]) -> Narrowed:
    """The part of a control op that some of its results need."""
    liveness = _ControlLiveness(node)
    for position in results:
        liveness.demand(position)
    return Narrowed(liveness.narrowed(), sorted(liveness.inputs), sorted(liveness.results))


class _GraphLiveness:
    """The live nodes of one graph, marked on demand. No node is visited twice, at any depth."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._positions = {node: position for position, node in enumerate(graph.parameters)}
        self._live: set[Node] = set()
        self._controls: dict[Node, _ControlLiveness] = {}

    def demand(self, root: Node) -> list[int]:
        """Mark a node live. Returns the positions of the parameters that this makes live."""
        found, pending = [], [root]
        while pending:
            node = pending.pop()
            if node in self._live:
                continue
            self._live.add(node)
            if isinstance(node.op, Result) and type(node.inputs[0].op) in LOOPS_AND_BRANCHES:
                (source,) = node.inputs
                if source not in self._controls:
                    self._controls[source] = _ControlLiveness(source)
                    pending += source.op.symbols
                pending += self._controls[source].demand(node.op.position)
                continue
            if node in self._positions:
                found.append(self._positions[node])
            pending += node.dependencies
        return found

    def narrowed(self, parameters: list[int], results: list[int]) -> Graph:
        """The graph with only these parameters and results, and without its dead code."""
        graph = self.graph
        ops = {node: control.narrowed() for node, control in self._controls.items()}
        keeps_edges = len(parameters) + len(results) == len(graph.parameters + graph.results)
        if keeps_edges and all(op is node.op for node, op in ops.items()):
            return graph
        with new_trace():
            copy = NodeMap()
            taken = copy.add_parameters(graph.parameters[position] for position in parameters)
            for node in graph.nodes:
                if (control := self._controls.get(node)) is not None:
                    with current_trace().at_origin(node.origin):
                        inputs = (copy[node.inputs[each]] for each in sorted(control.inputs))
                        copy[node] = ops[node].map_sizes(copy.size)(*inputs)
                elif node not in self._live:
                    continue
                elif isinstance(node.op, Result) and node.inputs[0] in self._controls:
                    position = sorted(self._controls[node.inputs[0]].results).index(
                        node.op.position
                    )
                    copy[node] = Result(position)(copy[node.inputs[0]])
                else:
                    copy.add([node])
            return Graph(taken, [copy[graph.results[position]] for position in results])


class _ControlLiveness:
    """The positions of the live inputs and results of one control op."""

    def __init__(self, node: Node) -> None:
        self._node, op = node, node.op
        self._graphs = [_GraphLiveness(graph) for graph in subgraphs(op)]
        positions = range(len(node.inputs))
        self._carried = op.split(positions)[1] if isinstance(op, While | Sweep) else ()
        self.inputs: set[int] = set()
        self.results: set[int] = set()

    def demand(self, result: int) -> list[Node]:
        """Mark a result live. Returns the inputs that it needs."""
        op, carried = self._node.op, self._carried
        needed = [len(self._node.inputs) - 1] if isinstance(op, Cond) else []
        pending = [result, 0] if isinstance(op, While) else [result]
        while pending:
            position = pending.pop()
            if position in self.results:
                continue
            self.results.add(position)
            for liveness in self._graphs:
                found = liveness.demand(liveness.graph.results[position])
                if position < len(carried):
                    found += liveness.demand(liveness.graph.parameters[carried[position]])
                needed += found
                pending += [carried.index(each) for each in found if each in carried]
        self.inputs.update(needed)
        return [self._node.inputs[position] for position in needed]

    def narrowed(self) -> Op:
        op, results = self._node.op, sorted(self.results)
        count = len(self._graphs[0].graph.parameters)
        parameters = sorted(position for position in self.inputs if position < count)
        graphs = [liveness.narrowed(parameters, results) for liveness in self._graphs]
        if all(new is old for new, old in zip(graphs, subgraphs(op), strict=True)):
            return op
        if isinstance(op, Cond):
            return Cond(*graphs)
        changes: dict[str, Any] = {"body": graphs[0]}
        if isinstance(op, Sweep):
            changes["captured"] = sum(position < op.captured for position in parameters)
        if isinstance(op, Scan):
            changes["carries"] = sum(position < op.carries for position in results)
        return dataclasses.replace(op, **changes)  # type: ignore[type-var]
