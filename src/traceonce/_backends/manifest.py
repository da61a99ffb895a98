"""What a program's machine code leaves out, so that one compile serves many graphs.

Constants, Python objects and the user's lines stay with the graph, and the code refers to them by
number. Two graphs with the same `text` number them alike.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from traceonce._ir.graph.core_ops import Constant
from traceonce._ir.graph.failures import OVERFLOW, ZERO_DIVISION, Failure
from traceonce._ir.graph.graph import Graph, Printer
from traceonce._ir.graph.node import Node
from traceonce._locks import cached_property
from traceonce._schedule.access import is_literal, size_symbols
from traceonce._schedule.in_place import write_in_place
from traceonce._schedule.prepare import prepare

OWN, OVERFLOWED, DIVIDED_BY_ZERO, EXHAUSTED, FIRST_REQUIREMENT = range(5)
"""The reasons for which a node can fail: its op's own check, three general ones, and then each of
its requirements."""

_REASON_BITS = 16
_OUT_OF_MEMORY = Failure(MemoryError, "cannot allocate working memory")


class Manifest:
    """A prepared graph, its cache key `text`, and the numbers of its constants and checks."""

    def __init__(self, graph: Graph, aliased: Sequence[int] = ()) -> None:
        self.graph, self.aliased = graph, aliased
        """The first results are left in the memory of the parameters at `aliased`."""
        self.constants: dict[Constant, int] = {}
        """Each constant's position in the pool, whose words hold a value or else its address."""
        objects: dict[int, int] = {}

        def show_constant(op: Constant) -> str:
            if is_literal(op):
                return op.content[2].hex()
            return f"#{self.constants.setdefault(op, len(self.constants))}"

        def show_object(value: Any) -> str:
            return f"&{objects.setdefault(id(value), len(objects))}"

        self.text = Printer(show_constant, show_object).text(graph) + str([*aliased])

    @classmethod
    def prepared(cls, graph: Graph, written: Mapping[int, int]) -> Manifest:
        """For a graph as it was traced. `written` gives the argument that a result is left in."""
        return cls(*write_in_place(prepare(graph), written))

    @cached_property
    def _nodes(self) -> list[Node]:
        return list(self.graph.walk())

    @cached_property
    def _positions(self) -> dict[Node, int]:
        return {node: position for position, node in enumerate(self._nodes)}

    def site(self, node: Node, reason: int = OWN) -> int:
        """The number by which code reports a failure of a node, or asks Python to run it."""
        return self._positions.get(node, 0) << _REASON_BITS | reason

    def node(self, site: int) -> Node:
        return self._nodes[site >> _REASON_BITS]

    def exception(self, site: int, details: Sequence[int]) -> Exception:
        """The exception for a failure that the code has reported."""
        node, reason = self.node(site), site % (1 << _REASON_BITS)
        general = [node.op.failure, OVERFLOW, ZERO_DIVISION, _OUT_OF_MEMORY]
        failure = [*general, *(each.failure for each in node.requirements)][reason]
        assert failure is not None
        return failure.exception(details, node.origin)


def callback_operands(node: Node) -> list[Node]:
    """The nodes whose addresses a callback is given, ahead of those of its results."""
    return [*size_symbols(node), *node.inputs]
