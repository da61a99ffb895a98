"""Array regions: the part of a buffer that a value reads, or that an update writes.

They decide whether a kernel can read from the very buffer that it is updating.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from traceonce._ir.graph import sizes
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Shape, Size
from traceonce._ir.ops.elementwise import common_shape
from traceonce._ir.ops.indexing import Gather, Scatter
from traceonce._ir.ops.shaping import Reshape, Slice, UpdateSlice, Window
from traceonce._passes.simplify.views import progression


class Run(NamedTuple):
    """Evenly spaced positions along one axis. A single one may have an unknown `start`."""

    start: Size | None
    step: int
    length: Size

    def is_before(self, other: Run) -> bool:
        if self.start is None or other.start is None:
            return False
        highest = self.start + max(self.step, 0) * (self.length - 1)
        lowest = other.start + min(other.step, 0) * (other.length - 1)
        return sizes.is_nonnegative(lowest - highest - 1)


_ANYWHERE = Run(None, 1, 1)


class Region(NamedTuple):
    """A run for each axis of a buffer."""

    runs: tuple[Run, ...]
    is_aligned: bool = True
    """Whether each element of the value goes with the one at its own place in the region."""

    @staticmethod
    def whole(shape: Shape) -> Region:
        return Region(tuple(Run(0, 1, size) for size in shape))

    def is_apart_from(self, other: Region) -> bool:
        pairs = zip(self.runs, other.runs, strict=True)
        return any(one.is_before(two) or two.is_before(one) for one, two in pairs)

    def can_be_read_during(self, written: Region) -> bool:
        """Whether no element is read from here after another has been written over it."""
        pairs = zip(self.runs, written.runs, strict=True)
        # Two single positions are either the same or apart.
        is_parallel = all(one == two or one.length == two.length == 1 for one, two in pairs)
        is_aligned = self.is_aligned and written.is_aligned
        return (is_parallel and is_aligned) or self.is_apart_from(written)

    def through(self, node: Node, position: int) -> Region:
        """What a node that moves elements reads, if its input at `position` reads this."""
        op, shape = node.op, node.inputs[position].shape
        if not self.is_aligned:
            return self
        if isinstance(op, Slice):
            return self._narrowed(shape, _window(op, node.shape))
        if isinstance(op, Gather) and not position and not common_shape(op, node.inputs[1:]):
            runs = enumerate(Region.whole(shape).runs)
            return self._narrowed(shape, [_ANYWHERE if at in op.axes else run for at, run in runs])
        is_reshaped = isinstance(op, Reshape) and _lengths(shape) == _lengths(node.shape)
        return self if is_reshaped else Region(self.runs, is_aligned=False)

    def _narrowed(self, shape: Shape, parts: Sequence[Run]) -> Region:
        """Take part of each axis of a value. Its axes longer than 1 are those of the region."""
        if any(size == 1 != part.length for size, part in zip(shape, parts, strict=True)):
            return Region(self.runs, is_aligned=False)
        pending = (part for size, part in zip(shape, parts, strict=True) if size != 1)
        runs = []
        for run in self.runs:
            if run.length != 1:
                start, step, length = next(pending)
                first = None if start is None or run.start is None else run.start + start * run.step
                run = Run(first, run.step * step, length)
            runs.append(run)
        return Region(tuple(runs))


def written_region(update: Node) -> Region | None:
    """The region of an update that writes each place once, in the order of its value."""
    op, (base, value, *positions) = update.op, update.inputs
    if isinstance(op, UpdateSlice):
        return Region(_window(op, value.shape))
    if not isinstance(op, Scatter):
        return None
    runs = list(Region.whole(base.shape).runs)
    for axis, each in zip(op.axes, positions, strict=True):
        if not each.rank:
            runs[axis] = _ANYWHERE
            continue
        found = progression(each) if each.rank == 1 else None
        # The axis of the positions is the value's first.
        is_first = all(at in op.axes for at in range(axis))
        if found is None or found[0] < 0 or found[1] <= 0 or not is_first:
            return None
        runs[axis] = Run(*found, each.shape[0])
    return Region(tuple(runs)) if sum(each.rank for each in positions) <= 1 else None


def _window(window: Window, shape: Shape) -> tuple[Run, ...]:
    return tuple(map(Run, window.starts, window.steps, shape))


def _lengths(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)
