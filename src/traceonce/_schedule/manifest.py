"""What a program's machine code leaves out, so that one compile serves many graphs.

Constants, Python objects and the user's lines stay with the graph, and the code refers to them by
number. Two graphs with the same `text` number them alike.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from traceonce._ir.graph.failures import OVERFLOW, ZERO_DIVISION, Failure
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.leaves import Constant
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.printer import Printer
from traceonce._locks import cached_property

OWN, OVERFLOWED, DIVIDED_BY_ZERO, EXHAUSTED, FIRST_REQUIREMENT = range(5)
"""The ways in which a node can fail."""

_REASON_BITS = 16
_OUT_OF_MEMORY = Failure(MemoryError, "cannot allocate working memory")


def is_literal(op: Constant) -> bool:
    """Whether a constant is written into the code. Others are data, so changing them is free."""
    value = op.value
    return value.size == 1 and (value.dtype.kind != "f" or value.item() in (0, 1, -1))


class Manifest:
    def __init__(self, graph: Graph, homes: Sequence[int] = ()) -> None:
        self.graph, self.homes = graph, homes
        """The first results are left in the memory of the parameters at `homes`."""
        self.constants: dict[Constant, int] = {}
        """The position of each in the pool, whose words hold a constant or else its address."""
        objects: dict[int, int] = {}

        def show_constant(op: Constant) -> str:
            if is_literal(op):
                return op.content[2].hex()
            return f"#{self.constants.setdefault(op, len(self.constants))}"

        def show_object(value: Any) -> str:
            return f"&{objects.setdefault(id(value), len(objects))}"

        self.text = Printer(show_constant, show_object).text(graph) + str([*homes])

    @cached_property
    def _nodes(self) -> list[Node]:
        return list(self.graph.walk())

    @cached_property
    def _positions(self) -> dict[Node, int]:
        return {node: position for position, node in enumerate(self._nodes)}

    def site(self, node: Node, reason: int = OWN) -> int:
        return self._positions.get(node, 0) << _REASON_BITS | reason

    def node(self, site: int) -> Node:
        return self._nodes[site >> _REASON_BITS]

    def exception(self, site: int, details: Sequence[int]) -> Exception:
        node, reason = self.node(site), site % (1 << _REASON_BITS)
        general = [node.op.failure, OVERFLOW, ZERO_DIVISION, _OUT_OF_MEMORY]
        failure = [*general, *(each.failure for each in node.requirements)][reason]
        assert failure is not None
        return failure.exception(details, node.origin)


def is_in_pool(op: Constant) -> bool:
    return op.value.nbytes <= 8
