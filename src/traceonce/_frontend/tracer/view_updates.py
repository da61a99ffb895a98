"""Collapses a chain of views with a traced position, so that a write through it is one update.

View by view, `a[i][j] = x` and `a[i, 0] = x` would copy a row or a column out and back.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from traceonce._frontend.tracer.views import Picked, Reshaped, Sliced, Transposed, View
from traceonce._ir.graph.core_ops import from_size
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Shape, Size
from traceonce._ir.ops.indexing import Gather, Scatter
from traceonce._ir.ops.shaping import Iota, iota, reshape, transpose


class _AxisRange(NamedTuple):
    """The positions that a view covers along one axis of the base."""

    start: Size
    step: int
    length: Size


class _Subarray:
    """A part of a base array, as a range or a traced position on each axis."""

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self._ranges = {axis: _AxisRange(0, 1, size) for axis, size in enumerate(shape)}
        self._picks: dict[int, Node] = {}
        self._axes: list[int | None] = [*self._ranges]
        """The base's axis for each of the view's, unless that has size 1 and was added."""

    def _is_whole(self, axis: int) -> bool:
        return self._ranges[axis] == (0, 1, self._shape[axis])

    def narrow(self, view: View, parent: Node) -> bool:
        """Apply one more view. Returns False if the result cannot be described in this way."""
        if isinstance(view, Sliced):
            return self._slice(view, parent)
        if isinstance(view, Picked):
            return self._pick(view)
        if isinstance(view, Transposed):
            self._axes = [self._axes[axis] for axis in view.axes]
            return True
        if type(view) is not Reshaped or _without_ones(view.shape) != _without_ones(parent.shape):
            return False
        kept = (axis for axis, size in zip(self._axes, parent.shape, strict=True) if size != 1)
        self._axes = [None if size == 1 else next(kept) for size in view.shape]
        return True

    def _slice(self, view: Sliced, parent: Node) -> bool:
        windows = zip(view.starts, view.steps, view.shape, strict=True)
        for axis, size, (start, step, length) in zip(
            self._axes, parent.shape, windows, strict=True
        ):
            if (start, step, length) == (0, 1, size):
                continue
            # The update checks positions against the base alone.
            if axis is None or (not self._is_whole(axis) and view.read(parent).requirements):
                return False
            run = self._ranges[axis]
            self._ranges[axis] = _AxisRange(run.start + run.step * start, run.step * step, length)
        return True

    def _pick(self, view: Picked) -> bool:
        for at, position in zip(view.axes, view.positions, strict=True):
            if (axis := self._axes[at]) is None:
                return False
            if not self._is_whole(axis):
                start, step, length = self._ranges[axis]
                position = from_size(start) + step * Gather((0,))(Iota(length)(), position)
            self._picks[axis] = position
        self._axes = [axis for at, axis in enumerate(self._axes) if at not in view.axes]
        return True

    def update(self, base: Node, part: Node) -> Node:
        """The base with this subarray replaced by `part`, as one scatter."""
        positions = dict(self._picks)
        others = [axis for axis in self._ranges if axis not in positions]
        whole = [axis for axis in others if self._is_whole(axis)]
        windows = [axis for axis in others if axis not in whole and self._ranges[axis].length != 1]
        counts = tuple(self._ranges[axis].length for axis in windows)
        for axis in others:
            start, step, _ = self._ranges[axis]
            if axis in windows:
                positions[axis] = from_size(start) + step * iota(counts, windows.index(axis))
            elif axis not in whole:
                # One that was counted from the end must not wrap around a second time.
                from_end = start - self._shape[axis]
                is_negative = isinstance(from_end, int) and from_end < 0
                keeps_sign = is_negative and not isinstance(start, int)
                positions[axis] = from_size(from_end if keeps_sign else start)
        order = [self._axes.index(axis) for axis in windows + whole if axis in self._axes]
        part = transpose(part, [*order, *(at for at in range(part.rank) if at not in order)])
        part = reshape(part, (*counts, *(self._shape[axis] for axis in whole)))
        axes = tuple(sorted(positions))
        return Scatter(axes, "set")(base, part, *(positions[axis] for axis in axes))


def _without_ones(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def write_through(views: Sequence[View], parents: Sequence[Node], part: Node) -> Node:
    """The new base after writing `part` to the last view. `parents[i]` is what `views[i]` is of."""
    if any(isinstance(view, Picked) for view in views):
        subarray = _Subarray(parents[0].shape)
        if all(map(subarray.narrow, views, parents)):
            return subarray.update(parents[0], part)
    for view, parent in zip(views[::-1], parents[::-1], strict=True):
        part = view.write(parent, part)
    return part
