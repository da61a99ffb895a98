"""Graphs in Graphviz's DOT language. The body of a loop or a branch is a box of its own."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from traceonce._ir.graph.core_ops import Constant
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node


def dot_lines(graphs: Sequence[Graph]) -> Iterator[str]:
    numbers = itertools.count()
    yield "digraph traceonce {"
    yield '  compound=true; node [shape=box, fontname="monospace"];'
    for position, graph in enumerate(graphs, 1):
        yield from _cluster(f"trace {position}", graph, numbers, None)
    yield "}"


def _cluster(title: str, graph: Graph, numbers: Iterator[int], owner: str | None) -> Iterator[str]:
    own = next(numbers)
    names = {node: f"v{next(numbers)}" for node in (*graph.parameters, *graph.nodes)}

    def label(title: str, node: Node) -> str:
        types = ", ".join(type.show(names.__getitem__) for type in node.types)
        return _quoted(f"{names[node]} = {title}\n{types}")

    yield f"  subgraph cluster_{own} {{"
    yield f"  label={_quoted(title)}; return{own} [label=return, shape=ellipse];"
    for position, node in enumerate(graph.parameters):
        yield f"  {names[node]} [label={label(f'parameter {position}', node)}, shape=ellipse];"
    for node in graph.nodes:
        is_shown = isinstance(node.op, Constant) and node.op.value.size == 1
        text = repr(node.op.attributes["value"].item()) if is_shown else node.op.name
        yield f"  {names[node]} [label={label(text, node)}];"
        yield from _edges([names[each] for each in node.inputs], names[node])
        for name, value in node.op.attributes.items():
            if isinstance(value, Graph):
                yield from _cluster(name, value, numbers, names[node])
    yield from _edges([names[node] for node in graph.results], f"return{own}")
    yield "  }"
    if owner:
        yield f"  return{own} -> {owner} [style=dashed, ltail=cluster_{own}];"


def _edges(sources: Sequence[str], target: str) -> Iterator[str]:
    for position, source in enumerate(sources):
        yield f"  {source} -> {target}{f' [label={position}]' * (len(sources) > 1)};"


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
