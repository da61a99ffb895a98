"""Finds costly values that one pass over a row can leave in the result's memory for the next.

A softmax needs its exponentials for their sum, and again for the quotients. The row of the result
is not yet written and is about to be in the cache, so it holds them in between.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from traceonce._ir.graph import sizes
from traceonce._schedule.access import VIEWS
from traceonce._schedule.costs import op_cost, typical_count
from traceonce._schedule.loops import Element, Index, Loop, lookups_in
from traceonce._schedule.steps import Kernel, Write
from traceonce._schedule.toposort import topological_order

_LEAST_COST = 8
_SHORTEST_ROW = 32
"""Shorter rows may run side by side in the lanes of a vector, where memory is slow to reach."""


class Spill(NamedTuple):
    """`early` stores an element ahead of time in the place that the write `late` then fills."""

    early: Write
    late: Write


def find_spills(kernel: Kernel) -> dict[Element, Spill]:
    """The elements to load again, at most one for each write."""
    spills: dict[Element, Spill] = {}
    if kernel.is_ordered or kernel.aliases:
        return spills
    for write in kernel.writes:
        row, outer = write.loop, write.loop.parent
        if outer in (None, kernel.root) or row.is_reduction or row.children:
            continue
        if lookups_in(write.at) or typical_count([row.longest]) < _SHORTEST_ROW:
            continue
        assert outer is not None
        passes = (each for each in outer.children if each.is_reduction)
        options = [
            option
            for earlier in passes
            if earlier.extent == row.extent
            for option in _shared(kernel, write, earlier)
        ]
        if options:
            _, element, spill = max(options, key=lambda option: option[0])
            spills.setdefault(element, spill)
    return spills


def _shared(kernel: Kernel, write: Write, earlier: Loop) -> list[tuple[int, Element, Spill]]:
    """The last elements on the way to a write that an earlier loop computes too, with costs."""

    def moved(index: Index) -> Index:
        return tuple(
            sizes.substitute(size, lambda s: sizes.of(earlier if s is write.loop else s))
            for size in index
        )

    def is_in_row(element: Element) -> bool:
        return element in kernel.recipes and write.loop in sizes.symbols(*element.at)

    def is_shared(element: Element) -> bool:
        twin = Element(element.node, moved(element.at))
        return element.node.dtype == write.target.dtype and twin in kernel.recipes

    def behind(last: Element, stops: Callable[[Element], bool]) -> list[Element]:
        def operands(element: Element) -> list[Element]:
            own = () if stops(element) else kernel.recipes[element].operands
            return [*filter(is_in_row, own)]

        return topological_order(filter(is_in_row, [last]), operands)

    found = []
    for element in filter(is_shared, behind(write.value, is_shared)):
        ops = (each.node.op for each in behind(element, lambda _: False))
        cost = sum(op_cost(op.name) for op in ops if not isinstance(op, VIEWS))
        if cost >= _LEAST_COST and not lookups_in(element.at):
            twin = Element(element.node, moved(element.at))
            early = Write(write.target, moved(write.at), twin, earlier)
            found.append((cost, element, Spill(early, write)))
    return found
