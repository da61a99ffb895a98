"""Graphs as text: for people to read, and for caches to hash."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from traceonce._ir.graph import sizes
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.leaves import Constant
from traceonce._ir.graph.node import Node, Op
from traceonce._ir.graph.types import ArrayType


def readable_text(graph: Graph) -> str:
    def show_constant(op: Constant) -> str:
        return str(op.value.tolist()) if op.value.size <= 6 else "..."

    return Printer(show_constant, lambda value: getattr(value, "__name__", repr(value))).text(graph)


def exact_text(graph: Graph) -> str:
    """Text that two graphs share only if they compute the same thing."""
    return Printer(lambda op: op.content[2].hex(), lambda value: str(id(value))).text(graph)


class Printer:
    """Prints graphs, given how to spell constants and the Python objects that ops hold."""

    def __init__(
        self, show_constant: Callable[[Constant], str], show_object: Callable[[Any], str]
    ) -> None:
        self._show_constant, self._show_object = show_constant, show_object
        self._names: dict[Node, str] = {}
        self._count = 0

    def text(self, graph: Graph) -> str:
        return "\n".join(self._lines("graph", graph))

    def _define(self, node: Node) -> str:
        self._names[node] = f"{'n' if node.nonnegative else 'v'}{self._count}"
        self._count += 1
        return f"{self._names[node]}: {self._show(node.type)}"

    def _lines(self, title: str, graph: Graph) -> Iterator[str]:
        yield f"{title}({', '.join(map(self._define, graph.parameters))}):"
        for node in graph.nodes:
            arguments = [self._names[each] for each in node.inputs] + self._attributes(node.op)
            yield f"    {self._define(node)} = {node.op.name}({', '.join(arguments)})"
            for name, value in node.op.attributes.items():
                if isinstance(value, Graph):
                    yield from (f"        {line}" for line in self._lines(name, value))
        yield f"    return {', '.join(self._names[node] for node in graph.results)}"

    def _attributes(self, op: Op) -> list[str]:
        if isinstance(op, Constant):
            return [self._show_constant(op)]
        return [
            f"{name}={self._show(value)}"
            for name, value in op.attributes.items()
            if not isinstance(value, Graph) and value is not op.name
        ]

    def _show(self, value: Any) -> str:
        if isinstance(value, ArrayType):
            return value.show(self._names.__getitem__)
        if isinstance(value, sizes.Polynomial):
            return sizes.show(value, self._names.__getitem__)
        if type(value) is tuple:
            return f"({', '.join(map(self._show, value))})"
        if isinstance(value, np.dtype):
            return value.name
        if value is None or isinstance(value, bool | int | float | str):
            return repr(value)
        return self._show_object(value)
