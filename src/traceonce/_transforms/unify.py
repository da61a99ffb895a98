"""Specialises a program to the case in which the sizes that it compares are equal."""

from __future__ import annotations

from traceonce._graph.graph import Graph


def assume_equal_sizes(graph: Graph) -> Graph:
    return graph
