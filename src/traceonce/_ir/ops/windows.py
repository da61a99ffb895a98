"""Sliding windows, and their transpose. Convolution and pooling are made of these."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from traceonce._ir.graph import sizes
from traceonce._ir.graph.failures import Failure, Requirement
from traceonce._ir.graph.node import Node, Tangent
from traceonce._ir.graph.sizes import Shape, Size
from traceonce._ir.graph.types import Array, ArrayType
from traceonce._ir.ops.shaping import (
    Linear,
    Slice,
    UpdateSlice,
    batch_all,
    full,
    ints,
    only,
    valid_shape,
    zeros,
)
from traceonce._records import record

_TOO_SHORT = Failure(ValueError, "windows of {} elements do not fit an axis of size {}")


@record
class Sliding(Linear):
    """Along each of some adjacent axes, window `p` holds the elements `p * step + q * dilation`.

    The windows have the array's shape with the `counts` and then the `widths` in place of those
    axes: an image (n, h, w, c) gives (n, rows, columns, height, width, c).
    """

    first_axis: int
    counts: Shape
    widths: Shape
    steps: tuple[int, ...]
    dilations: tuple[int, ...]

    @property
    def end_axis(self) -> int:
        return self.first_axis + len(self.counts)

    def windows_of(self, array: Node) -> ArrayType:
        """The type of an array's windows."""
        lengths = set(map(len, (self.counts, self.widths, self.steps, self.dilations)))
        self.expect(len(lengths) == 1, "equally many of each attribute")
        self.expect(0 <= self.first_axis < self.end_axis <= array.rank, "axes of the array")
        self.expect(all(0 < n < 2**63 for n in self.steps + self.dilations), "positive steps")
        before, after = array.shape[: self.first_axis], array.shape[self.end_axis :]
        return ArrayType(array.dtype, (*before, *self.counts, *self.widths, *after))

    def requirements(self, *inputs: Node) -> Iterator[Requirement]:
        yield from valid_shape(self.counts + self.widths)
        last = self.source(tuple(size - 1 for size in self.windows_of(inputs[0]).shape))
        for axis, (count, width) in enumerate(zip(self.counts, self.widths, strict=True)):
            size, end = inputs[0].shape[self.first_axis + axis], last[self.first_axis + axis]
            yield Requirement(((-count,), (-width,), (size - 1 - end,)), _TOO_SHORT, (width, size))

    def source(self, index: Sequence[Any]) -> tuple[Any, ...]:
        """The index in the array of an element of the windows."""
        first, end, axes = self.first_axis, self.end_axis, len(self.counts)
        slid = (
            index[first + axis] * self.steps[axis] + index[end + axis] * self.dilations[axis]
            for axis in range(axes)
        )
        return (*index[:first], *slid, *index[end + axes :])

    def _places(self, shape: tuple[int, ...]) -> tuple[Any, ...]:
        grids = np.indices(ints(self.counts + self.widths), sparse=True)
        everything = slice(None)
        before, after = [everything] * self.first_axis, [everything] * (len(shape) - self.end_axis)
        return self.source([*before, *grids, *after])

    def _batched(self) -> Self:
        return dataclasses.replace(self, first_axis=self.first_axis + 1)


@record
class Windows(Sliding):
    """Extracts the windows of an array (im2col)."""

    kind = "windows"
    takes_strings = True

    def infer(self, *inputs: Node) -> ArrayType:
        only(self, inputs)
        return self.windows_of(inputs[0])

    def evaluate(self, *arrays: Any) -> Any:
        return arrays[0][self._places(arrays[0].shape)]

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> list[Tangent]:
        blank = zeros(ArrayType(cotangent.dtype, node.inputs[0].shape))
        return [OverlapAdd(**self.attributes)(blank, cotangent)]

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return self._batched()(*inputs)


@record
class OverlapAdd(Sliding):
    """The first input, with each window of the second added to the elements it covers (col2im)."""

    kind = "overlap_add"
    combine = "add"

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(len(inputs) == 2, "an array and windows")
        self.expect(inputs[1].type == self.windows_of(inputs[0]), "windows that fit the array")
        return inputs[0].array_type

    def evaluate(self, *arrays: Any) -> Array:
        total = np.array(arrays[0])
        np.add.at(total, self._places(total.shape), arrays[1])
        return total

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> list[Tangent]:
        return [cotangent, Windows(**self.attributes)(cotangent)]

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return self._batched()(*batch_all(count, inputs, batched))


def spans(counts: Shape, widths: Shape, steps: Sequence[int], dilations: Sequence[int]) -> Shape:
    """The length that the windows cover along each axis."""
    return tuple(
        sizes.maximum((count - 1) * step + (width - 1) * dilation + 1, 0)
        for count, width, step, dilation in zip(counts, widths, steps, dilations, strict=True)
    )


def framed(node: Node, first_axis: int, before: Shape, lengths: Shape, fill: float = 0) -> Node:
    """Pad or crop some adjacent axes to these lengths, shifting the elements by `before`."""
    origin, ones = [0] * node.rank, (1,) * node.rank
    taken: list[Size] = [*origin]
    placed: list[Size] = [*origin]
    kept, shape = list(node.shape), list(node.shape)
    for axis, (shift, length) in enumerate(zip(before, lengths, strict=True), first_axis):
        taken[axis], placed[axis] = sizes.maximum(-shift, 0), sizes.maximum(shift, 0)
        room = sizes.minimum(node.shape[axis] - taken[axis], length - placed[axis])
        kept[axis], shape[axis] = sizes.maximum(room, 0), length
    if tuple(kept) != node.shape:
        node = Slice(tuple(taken), ones, tuple(kept))(node)
    if kept == shape:
        return node
    return UpdateSlice(tuple(placed), ones)(full(tuple(shape), fill, node.dtype), node)
