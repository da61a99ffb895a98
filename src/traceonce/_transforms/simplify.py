"""Rewrites a graph into a smaller one with the same values, derivatives and errors."""

from __future__ import annotations

from traceonce._graph.graph import Graph, inline, rebuild


def simplify(graph: Graph) -> Graph:
    return rebuild(graph, lambda parameters: inline(graph, parameters))
