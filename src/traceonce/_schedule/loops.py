"""A kernel: a tree of loops, and the elements of nodes that are computed and written in it."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Container, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from traceonce._ir.graph import sizes
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import SMALL, Shape, Size, is_small
from traceonce._schedule.costs import typical_count

_SHORT_AXIS = 4
"""A constant axis no longer than this is unrolled even in a large array."""

WRITING = -1
"""The phase of the loops that write results. A reduction's is how many others wait for it."""

Index: TypeAlias = tuple[Size, ...]
"""One position for each axis, in terms of loops, lookups and the graph's sizes."""


class Element(NamedTuple):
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
        """The extent on the first turn of the loops outside. Only a last block is shorter."""
        return sizes.substitute(
            self.extent, lambda symbol: 0 if isinstance(symbol, Loop) else sizes.of(symbol)
        )

    @property
    def children(self) -> Collection[Loop]:
        return self._children.values()

    def descend(self, extents: Iterable[Size], phase: int) -> list[Loop]:
        """Nested loops inside this one. All who ask for the same extents and phase share them."""
        nest = [self]
        for extent in extents:
            children = nest[-1]._children
            if (extent, phase) not in children:
                children[extent, phase] = Loop(nest[-1], extent, phase)
            nest.append(children[extent, phase])
        return nest[1:]


class Lookup(sizes.Symbol):
    """A position that is read from data, checked against `size`, and made non-negative."""

    __slots__ = ("element", "size", "user")

    def __init__(self, element: Element, size: Size, user: Node) -> None:
        super().__init__()
        self.element, self.size, self.user = element, size, user


def lookups_in(index: Index) -> list[Lookup]:
    return [symbol for symbol in sizes.symbols(*index) if isinstance(symbol, Lookup)]


class Write(NamedTuple):
    """Puts one element into the buffer of `target`, on every turn of `loop`."""

    target: Node
    at: Index
    value: Element
    loop: Loop
    combine: str = "set"


class Recipe(NamedTuple):
    """What an element is computed from, and for a reduction, the loops that it runs over."""

    operands: Sequence[Element]
    loops: Sequence[Loop] = ()
    lookups: Sequence[Lookup] = ()


@dataclass(eq=False)
class Step:
    """A part of a plan. Plain steps run one op that does not fuse."""

    node: Node
    """The last of the nodes that it makes."""
    stage: int
    """Counted from the end of the plan: a step only waits for steps of higher stages."""
    reads: dict[Node, None] = field(default_factory=dict)
    """The nodes whose buffers it needs."""
    after: list[Step] = field(default_factory=list)
    """Steps that must come first, besides those that make what it reads."""


@dataclass(eq=False)
class Claim(Step):
    """Gives an update the buffer that it changes, or a copy if the old value is still needed."""


@dataclass(eq=False)
class Kernel(Step):
    root: Loop = field(default_factory=Loop)
    targets: list[Node] = field(default_factory=list)
    """The nodes that it writes all or part of. An empty one has no `writes`."""
    writes: list[Write] = field(default_factory=list)
    recipes: dict[Element, Recipe] = field(default_factory=dict)
    """Any other element that is needed is loaded from its node's buffer."""
    aliases: dict[Node, Node] = field(default_factory=dict)
    """Nodes to load from the buffer of the update that claimed theirs."""
    is_ordered: bool = False
    """Whether two turns may write one place, so that they must run in order."""
    is_packing: bool = False
    """Whether it runs on blocks of a product's operand, and perhaps more than once on each."""
    loads: dict[Node, Collection[Index]] = field(default_factory=dict)
    lookups: dict[tuple[Element, Size], Lookup] = field(default_factory=dict)

    def lookup(self, element: Element, size: Size, user: Node) -> Lookup:
        return self.lookups.setdefault((element, size), Lookup(element, size, user))

    def innermost(self, index: Index) -> Loop:
        """The loop in which an element at this index would be computed."""
        loops = [self.root]
        for symbol in sizes.symbols(*index):
            if isinstance(symbol, Lookup):
                loops.append(self.innermost(symbol.element.at))
            elif isinstance(symbol, Loop):
                loops.append(symbol)
        return max(loops, key=lambda loop: len(loop.nest))


class Packing(NamedTuple):
    """The kernel that computes the elements of one operand of a product."""

    kernel: Kernel
    element: Element
    loops: Sequence[Sequence[Loop]]
    """For each axis of the operand, the nested loops that run through it."""
    is_transposed: bool


@dataclass(eq=False)
class Product(Step):
    """A matrix product. Its kernels' reads count as its own."""

    operands: list[Packing] = field(default_factory=list)
    epilogue: Kernel | None = None


class Domain:
    """How to visit some axes of an array: which share a loop, and which are unrolled.

    An axis in `joins` shares a loop with the one before it. The counter then goes on the last
    axis of the run and overshoots it, which is right because only flat offsets are formed from it.
    An axis in `rolled` gets a loop however short it is.
    """

    def __init__(
        self, shape: Shape, axes: Iterable[int], joins: Container[int], rolled: Container[int] = ()
    ) -> None:
        axes = [axis for axis in axes if shape[axis] != 1]
        is_whole_unrolled = is_small(tuple(shape[axis] for axis in axes))
        runs: dict[int, Size] = {}
        for axis in axes:
            previous = previous_axis(shape, axis)
            is_joined = axis in joins and previous in runs and not is_whole_unrolled
            runs[axis] = shape[axis] * (runs.pop(previous) if is_joined else 1)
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
        """The indices that one turn of the loops visits, counted from `start`."""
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
    offset: Size = 0
    for size, position in zip(shape, index, strict=True):
        offset = offset * size + position
    return offset
