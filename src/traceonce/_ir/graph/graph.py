"""Closed graphs, and their text, which serves both for reading and to decide equality."""

from __future__ import annotations

import functools
import hashlib
import operator
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any

import numpy as np

from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import Constant
from traceonce._ir.graph.node import Node, Op
from traceonce._ir.graph.types import ArrayType


def ancestors(roots: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """The roots and all they depend on, in topological order. The search stops at `known` nodes."""
    pending = [root for root in roots if root not in known]
    seen = set(pending)
    while pending:
        for dependency in pending.pop().dependencies:
            if dependency not in seen and dependency not in known:
                seen.add(dependency)
                pending.append(dependency)
    return sorted(seen, key=operator.attrgetter("serial"))


class Graph:
    """A pure function from parameters to results. Graphs that print alike are equal.

    A parameter's sizes refer only to the parameters before it.
    """

    def __init__(self, parameters: Iterable[Node], results: Iterable[Node]) -> None:
        self.parameters, self.results = tuple(parameters), tuple(results)
        self.nodes = tuple(ancestors(self.results, known=set(self.parameters)))
        """The nodes that the results depend on, in the order of tracing, without the parameters."""

    @property
    def arguments(self) -> tuple[Node, ...]:
        """The parameters that a whole program is passed: all but the dimensions."""
        return tuple(node for node in self.parameters if not node.nonnegative)

    def walk(self) -> Iterator[Node]:
        """Every node, sub-graphs included."""
        return iter(self._all_nodes)

    @functools.cached_property
    def _all_nodes(self) -> list[Node]:
        found = []
        for node in self.nodes:
            found.append(node)
            for inner in subgraphs(node.op):
                found += inner._all_nodes
        return found

    @functools.cached_property
    def can_fail(self) -> bool:
        return any(node.can_fail for node in self.walk())

    @functools.cached_property
    def has_effect(self) -> bool:
        return any(node.op.has_effect for node in self.walk())

    @functools.cached_property
    def digest(self) -> bytes:
        """A hash of the exact text, which decides equality."""
        return hashlib.sha256(_exact_text(self).encode()).digest()

    @functools.cached_property
    def portable_digest(self) -> str | None:
        """A hash that means the same in every process, or None if an op holds a live object."""
        objects: list[Any] = []

        def show_object(value: Any) -> str:
            objects.append(value)
            return str(objects.index(value))

        text = Printer(lambda op: op.content[2].hex(), show_object).text(self)
        if not all(isinstance(each, type) for each in objects):
            return None
        text += str([(each.__module__, each.__qualname__) for each in objects])
        return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()

    def __fingerprint__(self) -> Any:
        origins = [node.origin for node in self.walk()]
        return (self.portable_digest, origins) if self.portable_digest else NotImplemented

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Graph) and self.digest == other.digest)

    def __hash__(self) -> int:
        return self._cheap_hash

    @functools.cached_property
    def _cheap_hash(self) -> int:
        """A cheap hash of the ops' names. The digest is computed only when these collide."""
        ops = (node.op if isinstance(node.op, Constant) else node.op.name for node in self.nodes)
        return hash((len(self.parameters), len(self.results), *ops))

    def __getstate__(self) -> dict[str, object]:
        # With the nodes in topological order, pickling a long chain needs no deep recursion.
        return {"parameters": self.parameters, "nodes": self.nodes, "results": self.results}

    def __len__(self) -> int:
        return len(self._all_nodes)

    def __repr__(self) -> str:
        return _readable_text(self)


def subgraphs(op: Op) -> list[Graph]:
    """The graphs among an op's attributes, such as a loop's body."""
    return [value for value in op.attributes.values() if isinstance(value, Graph)]


def _readable_text(graph: Graph) -> str:
    """Text for people, with large constants left out."""

    def show_constant(op: Constant) -> str:
        return str(op.value.tolist()) if op.value.size <= 6 else "..."

    return Printer(show_constant, lambda value: getattr(value, "__name__", repr(value))).text(graph)


def _exact_text(graph: Graph) -> str:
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
            yield f"    {self._define(node)} = {node.op.printed_name}({', '.join(arguments)})"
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
