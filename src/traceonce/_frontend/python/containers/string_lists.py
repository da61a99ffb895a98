"""A list of strings that is an argument, and whose length and items are traced."""

from __future__ import annotations

from traceonce._frontend.python.containers import columns
from traceonce._frontend.python.containers.lists import TracedList
from traceonce._graph.node import Node


class StringList(TracedList):
    """The library's functions are given it as it is, since its items may be very many."""

    def __init__(self, strings: Node) -> None:
        super().__init__(columns.of_rows(strings), "a list of strings")
        self.is_read_only, self._given = True, self.arrays

    @property
    def is_unchanged(self) -> bool:
        return self.is_live and self.arrays is self._given
