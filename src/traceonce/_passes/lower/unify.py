"""Specialises a program to the case in which the sizes that it compares are equal."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from traceonce._ir.graph import sizes
from traceonce._ir.graph.cloning import NodeMap
from traceonce._ir.graph.core_ops import as_size, from_size
from traceonce._ir.graph.graph import Graph, subgraphs
from traceonce._ir.graph.node import Node, new_trace, symbols_of
from traceonce._ir.graph.sizes import Size
from traceonce._passes.rewriting import LOOPS_AND_BRANCHES, applying
from traceonce._passes.simplify.simplify import SIMPLIFY

_MOST_SYMBOLS = 6


def assume_equal_sizes(graph: Graph) -> Graph:
    """The graph with the dimensions that it compares unified, or `graph` itself if there are none.

    The new graph takes the same arguments, but has fewer dimensions, so the arguments' shapes say
    whether it applies.
    """
    dimensions = _Substitution([node for node in graph.parameters if node.nonnegative])
    if not dimensions.values:
        return graph
    for difference in dict.fromkeys(_differences(graph, {})):
        dimensions.make_zero(difference)
    if all(value == sizes.of(node) for node, value in dimensions.values.items()):
        return graph
    with new_trace():
        copy, parameters = NodeMap(), []
        for node in graph.parameters:
            if node.nonnegative and dimensions.values[node] != sizes.of(node):
                copy[node] = from_size(copy.size(dimensions.values[node]))
            else:
                parameters += copy.add_parameters([node])
        with applying(SIMPLIFY):
            copy.add(graph.nodes)
        return Graph(parameters, [copy[node] for node in graph.results])


def _differences(graph: Graph, outer: dict[Node, Size]) -> Iterator[Size]:
    """The sizes that checks expect to be zero, in the symbols of the whole program."""

    def translated(size: Size) -> Size:
        return sizes.substitute(size, lambda s: outer.get(s, sizes.of(s))) if outer else size

    for node in graph.nodes:
        for requirement in node.requirements:
            for usual in requirement.alternatives[:1]:
                yield from (translated(size) for size in usual if -size in usual)
        for inner in subgraphs(node.op) if type(node.op) in LOOPS_AND_BRANCHES else ():
            pairs = zip(inner.parameters, node.inputs, strict=False)
            bound = {own: translated(as_size(value)) for own, value in pairs if own.nonnegative}
            yield from _differences(inner, bound)


class _Substitution:
    """A substitution that maps each dimension to itself, an earlier dimension or a constant."""

    def __init__(self, nodes: list[Node]) -> None:
        self.values: dict[Node, Size] = {node: sizes.of(node) for node in nodes}

    def make_zero(self, difference: Size) -> None:
        """Assume one equation between dimensions that makes a size zero, if there is one."""
        self._join_broadcasts(difference)
        difference = sizes.substitute(difference, lambda s: self.values.get(s, sizes.of(s)))
        free = [node for node in symbols_of([difference]) if node in self.values]
        if len(free) > _MOST_SYMBOLS:
            return
        free.sort(key=lambda node: node.serial)
        guesses: list[tuple[Node, Size]] = [
            (later, sizes.of(earlier)) for earlier, later in itertools.combinations(free, 2)
        ]
        if len(free) == 1 and (offset := abs(sizes.terms(difference).get((), 0))) < 2**63:
            guesses += [(free[0], offset)] if offset else []
        for node, value in guesses:
            if _with(difference, node, value) == 0:
                self.values = {key: _with(old, node, value) for key, old in self.values.items()}
                return

    def _join_broadcasts(self, size: Size) -> None:
        for factor in sizes.factors(size):
            if isinstance(factor, sizes.Call):
                for argument in factor.arguments:
                    self._join_broadcasts(argument)
                for other in factor.arguments[1:] if factor.name == "broadcast" else ():
                    self.make_zero(factor.arguments[0] - other)


def _with(size: Size, node: Node, value: Size) -> Size:
    return sizes.substitute(size, lambda symbol: value if symbol is node else sizes.of(symbol))
