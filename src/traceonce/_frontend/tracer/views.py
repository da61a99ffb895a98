"""The kinds of view that one array can be of another, each as a pure read and a pure update."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Shape, Size
from traceonce._ir.graph.source_info import located, user_line
from traceonce._ir.ops.indexing import Gather, Scatter
from traceonce._ir.ops.shaping import (
    Slice,
    UpdateSlice,
    broadcast,
    conform,
    iota,
    move_axis,
    reshape,
    transpose,
)
from traceonce._records import record


class View:
    """How an array derives from its parent. It is read-only unless a subclass defines `write`."""

    def read(self, whole: Node) -> Node:
        """The view's contents, given its parent's."""
        raise NotImplementedError

    def write(self, whole: Node, part: Node) -> Node:
        """The parent's new contents, after `part` is written to the view."""
        raise ValueError(located("assignment destination is read-only", user_line()))

    def in_numpy(self) -> tuple[Callable[..., Any], tuple[Size | Node, ...]] | None:
        """A function that takes this view of a real array, and the integers that it also needs."""
        return None

    def strides(self, shape: Shape, strides: Shape) -> Shape | None:
        """The strides that NumPy would give the view, in elements, or None if they are unknown."""
        return None


class ReadOnly(View):
    """The whole of an array, with writes refused."""

    def read(self, whole: Node) -> Node:
        return whole

    def strides(self, shape: Shape, strides: Shape) -> Shape:
        return strides


@record
class Sliced(View):
    """A basic slice of every axis, with constant steps."""

    starts: Shape
    steps: tuple[int, ...]
    shape: Shape

    def _is_all_of(self, whole: Node) -> bool:
        return self.shape == whole.shape and {*self.starts} <= {0} and {*self.steps} <= {1}

    def read(self, whole: Node) -> Node:
        if self._is_all_of(whole):
            return whole
        return Slice(self.starts, self.steps, self.shape)(whole)

    def write(self, whole: Node, part: Node) -> Node:
        return part if self._is_all_of(whole) else UpdateSlice(self.starts, self.steps)(whole, part)

    def in_numpy(self) -> tuple[Callable[..., Any], tuple[Size | Node, ...]]:
        def take(array: Any, *sizes: int) -> Any:
            array = array[(*map(slice, sizes, itertools.repeat(None), steps), ...)]
            return array[(*map(slice, sizes[len(steps) :]), ...)]

        steps = self.steps
        return take, (*self.starts, *self.shape)

    def strides(self, shape: Shape, strides: Shape) -> Shape:
        return tuple(stride * step for stride, step in zip(strides, self.steps, strict=True))


@record
class Picked(View):
    """An index by a traced integer on each of some axes, which disappear."""

    axes: tuple[int, ...]
    positions: tuple[Node, ...]

    def read(self, whole: Node) -> Node:
        return Gather(self.axes)(whole, *self.positions)

    def write(self, whole: Node, part: Node) -> Node:
        return Scatter(self.axes, "set")(whole, part, *self.positions)

    def in_numpy(self) -> tuple[Callable[..., Any], tuple[Size | Node, ...]]:
        def take(array: Any, *positions: int) -> Any:
            picks = dict(zip(axes, positions, strict=True))
            return array[(*(picks.get(axis, slice(None)) for axis in range(array.ndim)), ...)]

        axes = self.axes
        return take, self.positions

    def strides(self, shape: Shape, strides: Shape) -> Shape:
        return tuple(stride for axis, stride in enumerate(strides) if axis not in self.axes)


@record
class Stepped(View):
    """A slice of one axis whose step is traced, as the positions that it takes."""

    axis: int
    positions: Node

    def read(self, whole: Node) -> Node:
        return move_axis(Gather((self.axis,))(whole, self.positions), 0, self.axis)

    def write(self, whole: Node, part: Node) -> Node:
        return Scatter((self.axis,), "set")(whole, move_axis(part, self.axis, 0), self.positions)


@record
class Transposed(View):
    axes: tuple[int, ...]

    def read(self, whole: Node) -> Node:
        return transpose(whole, self.axes)

    def write(self, whole: Node, part: Node) -> Node:
        return transpose(part, map(self.axes.index, range(whole.rank)))

    def in_numpy(self) -> tuple[Callable[..., Any], tuple[Size | Node, ...]]:
        return lambda array, *axes: array.transpose(axes), self.axes

    def strides(self, shape: Shape, strides: Shape) -> Shape:
        return tuple(strides[axis] for axis in self.axes)


@record
class Reshaped(View):
    """A reshape for which NumPy is known to need no copy."""

    shape: Shape

    def read(self, whole: Node) -> Node:
        return reshape(whole, self.shape)

    def write(self, whole: Node, part: Node) -> Node:
        return reshape(part, whole.shape)

    def in_numpy(self) -> tuple[Callable[..., Any], tuple[Size | Node, ...]]:
        return lambda array, *shape: array.reshape(shape), self.shape

    def strides(self, shape: Shape, strides: Shape) -> Shape:
        result = [*packed_strides(self.shape)]
        for old, new in axis_groups(shape, self.shape):
            inner = packed_strides(tuple(self.shape[axis] for axis in new))
            for axis, stride in zip(new, inner, strict=True):
                result[axis] = stride * strides[old[-1]] if old else stride
        return tuple(result)


@record
class Squeezed(Reshaped):
    """A reshape that drops axes, whose sizes are checked to be 1."""

    axes: tuple[int, ...]

    def read(self, whole: Node) -> Node:
        ones = tuple(1 if axis in self.axes else size for axis, size in enumerate(whole.shape))
        return super().read(conform(whole, ones, "only axes of size 1 can be squeezed out"))

    def strides(self, shape: Shape, strides: Shape) -> Shape:
        return tuple(stride for axis, stride in enumerate(strides) if axis not in self.axes)


@record
class Diagonal(View):
    """A diagonal, as in einsum: the parent's axis `i` follows the view's axis `targets[i]`."""

    targets: tuple[int, ...]

    def _positions(self, whole: Node) -> list[Node]:
        shape = tuple(whole.shape[self.targets.index(at)] for at in sorted(set(self.targets)))
        return [iota(shape, target) for target in self.targets]

    def read(self, whole: Node) -> Node:
        if len(set(self.targets)) == whole.rank:
            return transpose(whole, map(self.targets.index, range(whole.rank)))
        shape = tuple(whole.shape[self.targets.index(target)] for target in self.targets)
        square = conform(whole, shape, "the axes of a diagonal must have equal sizes")
        return Gather(tuple(range(whole.rank)))(square, *self._positions(whole))

    def write(self, whole: Node, part: Node) -> Node:
        return Scatter(tuple(range(whole.rank)), "set")(whole, part, *self._positions(whole))


@record
class Broadcasted(View):
    """The result of `np.broadcast_to`, which is read-only."""

    shape: Shape

    def read(self, whole: Node) -> Node:
        return broadcast(whole, self.shape)


def packed_strides(shape: Shape) -> Shape:
    """The strides of an array in C order."""
    strides: Shape = (1,)
    for size in reversed(shape):
        strides = (strides[0] * size, *strides)
    return strides[1:]


def axis_groups(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """Pairs the smallest groups of axes that a reshape maps to each other. Size 1 is skipped."""
    counts = [packed_strides((1, *shape)) for shape in (old, new)]
    cuts = set(counts[0]) & set(counts[1]) - {0}
    runs: list[list[list[int]]] = []
    for shape, after in zip((old, new), counts, strict=True):
        runs.append([])
        for axis, size in enumerate(shape):
            if size != 1:
                if not runs[-1] or after[axis] in cuts:
                    runs[-1].append([])
                runs[-1][-1].append(axis)
    if len(runs[0]) != len(runs[1]):
        runs = [[[axis for run in each for axis in run]] for each in runs]
    return list(zip(*runs, strict=True))
