"""A list whose length a loop changes. The loop carries it in buffers, which grow as it runs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from traceonce._frontend.capture.slots import ObjectSlot
from traceonce._frontend.python.containers import columns
from traceonce._frontend.python.containers.lists import TracedList
from traceonce._frontend.python.staging import layouts
from traceonce._frontend.tracer.tracer import node_of
from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import as_size, from_size
from traceonce._ir.graph.node import Node, symbols_of
from traceonce._ir.graph.sizes import Size
from traceonce._ir.ops.control import scan
from traceonce._ir.ops.shaping import Iota, concatenate
from traceonce._numpy.values import extent, size_of


def _sum_over(position: Node, count: Size, term: Size) -> Size:
    def add(totals: list[Node], rows: list[Node]) -> list[Node]:
        own = sizes.substitute(term, lambda x: as_size(rows[0]) if x is position else sizes.of(x))
        return [from_size(as_size(totals[0]) + own)]

    return as_size(scan(add, [from_size(0)], [Iota(count)()], count)[0])


class GrowingList:
    """Moves a list into buffers, where it stays until `finish`."""

    def __init__(self, items: TracedList) -> None:
        self._items, self._initial, self._pops = items, items.arrays, items.pops.latest
        self._arrays, self._size = (
            ObjectSlot(vars(items), key, f"{items.name}.{key}") for key in ("arrays", "size")
        )
        items.to_buffers()

    def layouts(self) -> dict[ObjectSlot, layouts.ValueLayout]:
        """The layouts of the slots that any append changes."""
        buffers = layouts.EMPTY.widen(self._items.arrays, self._items.name, ())
        return {self._arrays: buffers, self._size: layouts.initial_layout(self._items.size)}

    def preallocated(
        self,
        count: Size,
        position: Node,
        before: Mapping[ObjectSlot, Any],
        after: Mapping[ObjectSlot, Any],
    ) -> dict[Node, Node]:
        """An array to carry in place of each buffer, if sizes alone say how many items will come.

        `before` and `after` are the values around the iteration at `position`, one of `count`.
        """
        step = size_of(after[self._size]) - size_of(before[self._size])
        inside = {symbol for symbol in symbols_of([step]) if not symbol.scope.is_visible}
        if inside - {position} or self._items.pops.latest is not self._pops:
            return {}
        total = _sum_over(position, count, step) if inside else count * step
        spares = columns.blank(self._items.item_type, extent(total))
        return {
            node_of(buffer): concatenate([node_of(array), spare], 0)
            for buffer, array, spare in zip(
                before[self._arrays], self._initial, spares, strict=True
            )
        }

    def finish(self) -> None:
        self._items.to_arrays()
