"""Prepares a graph for the compiler."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from traceonce._graph.graph import Graph, copy_node, inline, rebuild
from traceonce._graph.node import Node, Op


def lower(graph: Graph) -> Graph:
    return rebuild(graph, lambda parameters: inline(graph, parameters, _decompose))


def _decompose(op: Op, inputs: Sequence[Node]) -> Node:
    inner = {name: lower(each) for name, each in op.attributes.items() if isinstance(each, Graph)}
    op = dataclasses.replace(op, **inner) if inner else op  # type: ignore[type-var]
    parts = op.decompose(*inputs)
    return copy_node(op, inputs) if parts is None else parts
