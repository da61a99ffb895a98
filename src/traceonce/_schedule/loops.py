"""The loops of a kernel, and the indices that are made of their counters."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Container, Iterable, Sequence
from typing import NamedTuple, TypeAlias

from traceonce._ir.graph import sizes
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import SMALL, Shape, Size, is_small
from traceonce._schedule.costs import typical_count

_SHORT_AXIS = 4
"""A constant axis no longer than this is unrolled even in a large array."""

WRITING = -1
"""The phase of loops that write results. A reduction's phase is how many others wait for it."""

Index: TypeAlias = tuple[Size, ...]
"""One position for each axis, in terms of loops, lookups and the graph's sizes."""


class Element(NamedTuple):
    """One element of a node."""

    node: Node
    at: Index


class Loop(sizes.Symbol):
    """A loop, and the symbol for its counter. The root of a kernel is a loop that runs once."""

    __slots__ = ("_children", "counter", "extent", "is_reduction", "nest", "parent", "trips")

    def __init__(self, parent: Loop | None = None, extent: Size = 1, phase: int = WRITING) -> None:
        super().__init__()
        self.is_reduction = phase != WRITING
        self.parent, self.extent, self.counter = parent, extent, sizes.of(self)
        self.nest: tuple[Loop, ...] = (*parent.nest, self) if parent else ()
        """The loops from the outermost down to this one, without the root."""
        self.trips: int = (parent.trips if parent else 1) * typical_count([self.longest])
        """How often the body typically runs in all."""
        self._children: dict[tuple[Size, int], Loop] = {}

    @property
    def longest(self) -> Size:
        """The extent in the first iteration of the outer loops. Only a last block is shorter."""
        return sizes.substitute(
            self.extent, lambda symbol: 0 if isinstance(symbol, Loop) else sizes.of(symbol)
        )

    @property
    def children(self) -> Collection[Loop]:
        return self._children.values()

    def descend(self, extents: Iterable[Size], phase: int) -> list[Loop]:
        """A nest of loops inside this one. Loops of the same extent and phase are shared."""
        nest = [self]
        for extent in extents:
            children = nest[-1]._children
            if (extent, phase) not in children:
                children[extent, phase] = Loop(nest[-1], extent, phase)
            nest.append(children[extent, phase])
        return nest[1:]


class Lookup(sizes.Symbol):
    """An indirect index: read from data, checked against `size`, and made non-negative."""

    __slots__ = ("element", "size", "user")

    def __init__(self, element: Element, size: Size, user: Node) -> None:
        super().__init__()
        self.element, self.size, self.user = element, size, user


def lookups_in(index: Index) -> list[Lookup]:
    return [symbol for symbol in sizes.symbols(*index) if isinstance(symbol, Lookup)]


class Domain:
    """An iteration domain over some axes of an array: which share a loop, and which are unrolled.

    An axis in `collapsible` shares a loop with the one before it. The counter then goes on the last
    axis of the run and overshoots it, which is right because only flat offsets are formed from it.
    An axis in `rolled` gets a loop however short it is.
    """

    def __init__(
        self,
        shape: Shape,
        axes: Iterable[int],
        collapsible: Container[int],
        rolled: Container[int] = (),
    ) -> None:
        axes = [axis for axis in axes if shape[axis] != 1]
        is_whole_unrolled = is_small(tuple(shape[axis] for axis in axes))
        runs: dict[int, Size] = {}
        for axis in axes:
            previous = previous_axis(shape, axis)
            is_collapsed = axis in collapsible and previous in runs and not is_whole_unrolled
            runs[axis] = shape[axis] * (runs.pop(previous) if is_collapsed else 1)
        self._unrolled: dict[int, range] = {}
        copies = 1
        for axis, extent in reversed(runs.items()):
            if (
                isinstance(extent, int)
                and axis not in rolled
                and (is_whole_unrolled or (extent <= _SHORT_AXIS and copies * extent <= SMALL))
            ):
                self._unrolled[axis] = range(extent)
                copies *= extent
        self._looped = [axis for axis in runs if axis not in self._unrolled]
        self.extents = tuple(runs[axis] for axis in self._looped)

    def indices(self, loops: Sequence[Loop], start: Index) -> list[Index]:
        """The indices that one iteration of the loops visits, counted from `start`."""
        steps: list[Iterable[Size]] = [[0]] * len(start)
        for axis, loop in zip(self._looped, loops, strict=True):
            steps[axis] = [loop.counter]
        for axis, positions in self._unrolled.items():
            steps[axis] = positions
        each = ([first + step for step in own] for first, own in zip(start, steps, strict=True))
        return list(itertools.product(*each))


def previous_axis(shape: Shape, axis: int) -> int:
    """The nearest earlier axis whose size is not 1, or -1."""
    return next((earlier for earlier in reversed(range(axis)) if shape[earlier] != 1), -1)


def flat_offset(shape: Shape, index: Index) -> Size:
    """The position of an element in C order."""
    offset: Size = 0
    for size, position in zip(shape, index, strict=True):
        offset = offset * size + position
    return offset
