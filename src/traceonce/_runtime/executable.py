"""A graph as something to call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from traceonce._graph.graph import Graph
from traceonce._graph.interpreter import interpret
from traceonce._graph.types import Array


class Executable:
    """Runs a whole program, given an array or a number for each of `graph.arguments`."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.fast: Callable[..., Any] = self.__call__
        """The native entry. It returns NotImplemented for anything that needs `__call__`."""

    def __call__(self, *arguments: Any) -> tuple[Array, ...]:
        return interpret(self.graph, *arguments)
