"""A list of strings or numbers that is one input of the graph, whatever its length."""

from __future__ import annotations

from traceonce._frontend.python.containers import columns
from traceonce._frontend.python.containers.lists import TracedList
from traceonce._frontend.tracer.tracer import Kind
from traceonce._ir.graph.node import Node


class ListInput(TracedList):
    """The library's functions are given it as it is, since its items may be very many."""

    def __init__(self, items: Node) -> None:
        kind, name = (Kind.SCALAR, "strings") if items.is_string else (Kind.PYTHON, "numbers")
        super().__init__(columns.of_rows(items, kind), f"a list of {name}")
        self.is_read_only, self._given = True, self.arrays

    @property
    def is_unchanged(self) -> bool:
        return self.is_live and self.arrays is self._given
