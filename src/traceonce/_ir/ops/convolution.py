"""Convolution and its two transposes, as one op."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from traceonce._ir.graph import sizes
from traceonce._ir.graph.failures import Requirement
from traceonce._ir.graph.node import Node, NoRule, Tangent
from traceonce._ir.graph.sizes import Shape, Size
from traceonce._ir.graph.types import FLOAT32, Array, ArrayType
from traceonce._ir.ops.contraction import Bilinear, MatMul, is_tiled, swap
from traceonce._ir.ops.elementwise import convert
from traceonce._ir.ops.reductions import reduce
from traceonce._ir.ops.shaping import (
    Slice,
    flip,
    full,
    ints,
    move_axis,
    reshape,
    transpose,
    valid_shape,
)
from traceonce._ir.ops.windows import OverlapAdd, Windows, framed, spans
from traceonce._records import record

_LAYOUTS = {"image": "n*gc", "kernel": "*cgo", "output": "n*go"}
"""Examples, groups, and a group's channels in and out. The star is for the spatial axes."""


@record
class Convolution(Bilinear):
    """The derivative, by the factor that it `makes`, of the sum over all indices of

        image[n, p * step + q * dilation - before, g, c] * kernel[q, c, g, o] * output[n, p, g, o]

    The inputs are the other two factors, in that order. The image is zero beyond its `extents`,
    and `widths` and `counts` are the ranges of `q` and `p`.
    """

    kind = "convolution"
    makes: str
    extents: Shape
    widths: Shape
    counts: Shape
    before: Shape
    steps: tuple[int, ...]
    dilations: tuple[int, ...]

    @property
    def _given(self) -> list[str]:
        return [role for role in _LAYOUTS if role != self.makes]

    def _axis(self, role: str, label: str) -> int:
        return _LAYOUTS[role].replace("*", "*" * len(self.steps)).index(label)

    def _shapes(self, given: Sequence[Shape]) -> dict[str, Shape]:
        """The shape of every factor, from those of the inputs."""
        n, g, c, o = (
            next(
                shape[self._axis(role, label)]
                for role, shape in zip(self._given, given, strict=True)
                if label in _LAYOUTS[role]
            )
            for label in "ngco"
        )
        return {
            "image": (n, *self.extents, g, c),
            "kernel": (*self.widths, c, g, o),
            "output": (n, *self.counts, g, o),
        }

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(self.makes in _LAYOUTS, "to make an image, a kernel or an output")
        self.expect(len(inputs) == 2 and inputs[0].dtype == inputs[1].dtype, "two of one dtype")
        each = (self.extents, self.widths, self.counts, self.before, self.steps, self.dilations)
        ranks = {*map(len, each), *(node.rank - 3 for node in inputs)}
        self.expect(len(ranks) == 1 and 0 not in ranks, "one number of spatial axes")
        self.expect(all(0 < n < 2**63 for n in self.steps + self.dilations), "positive steps")
        shapes = self._shapes(given := [node.shape for node in inputs])
        self.expect(given == [shapes[role] for role in self._given], "shapes that agree")
        return ArrayType(inputs[0].dtype, shapes[self.makes])

    def requirements(self, *inputs: Node) -> Iterable[Requirement]:
        return valid_shape(self.extents + self.widths + self.counts)

    def evaluate(self, *arrays: Any) -> Array:
        dtype, shapes = arrays[0].dtype, self._shapes([each.shape for each in arrays])
        working = FLOAT32 if dtype == np.float16 else dtype
        factors = {role: a.astype(working) for role, a in zip(self._given, arrays, strict=True)}
        factors[self.makes] = np.zeros(ints(shapes[self.makes]), working)
        before, extents = ints(self.before), ints(self.extents)
        margins = [
            (max(first, 0), max(span - first - extent, 0))
            for first, extent, span in zip(before, extents, ints(self._spans), strict=True)
        ]
        padded = np.pad(factors["image"], [(0, 0), *margins, (0, 0), (0, 0)])
        labels = {"image": "n...gc", "kernel": "cgo", "output": "n...go"}
        for tap in np.ndindex(ints(self.widths)):
            starts = np.multiply(tap, self.dilations) - np.minimum(before, 0)
            stops = starts + np.multiply(self.steps, ints(self.counts))
            reached = map(slice, starts, stops, self.steps)
            parts = factors | {"image": padded[:, *reached], "kernel": factors["kernel"][tap]}
            formula = ",".join(labels[role] for role in self._given) + f"->{labels[self.makes]}"
            parts[self.makes] += np.einsum(formula, *map(parts.get, self._given), optimize=True)  # type: ignore[arg-type]
        inside = (slice(low, low + size) for (low, _), size in zip(margins, extents, strict=True))
        made: Array = (factors | {"image": padded[:, *inside]})[self.makes]
        return made.astype(dtype)

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> list[Tangent]:
        if all(linear):
            raise NoRule("convolution is not linear in both inputs at once")
        factors = dict(zip(self._given, node.inputs, strict=True)) | {self.makes: cotangent}
        other = dataclasses.replace(self, makes=self._given[linear.index(True)])
        return [other(*(factors[role] for role in other._given))] * 2

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        """The batch joins the axis that the result shares with just the batched inputs."""
        roles = {role for role, flag in zip(self._given, batched, strict=True) if flag}
        label = next(
            label
            for label in "ngco"
            if {role for role in _LAYOUTS if label in _LAYOUTS[role]} == {*roles, self.makes}
        )
        rows = [node.shape[flag:] for node, flag in zip(inputs, batched, strict=True)]
        joined = []
        for role, node, row in zip(self._given, inputs, rows, strict=True):
            if role in roles:
                at = self._axis(role, label)
                node = reshape(move_axis(node, 0, at), (*row[:at], count * row[at], *row[at + 1 :]))
            joined.append(node)
        row, at = self._shapes(rows)[self.makes], self._axis(self.makes, label)
        return move_axis(reshape(self(*joined), (*row[:at], count, *row[at:])), at, 0)

    def decompose(self, *inputs: Node) -> Node:
        """im2col and a matrix product. The compiler reads the windows in place."""
        if inputs[0].dtype == np.float16:
            return convert(self(*(convert(each, FLOAT32) for each in inputs)), inputs[0].dtype)
        if self.makes == "image":
            return self._transposed(*inputs)
        (image, other), rank = inputs, len(self.steps)
        shapes = self._shapes([image.shape, other.shape])
        (n, *_, g, c), o = image.shape, other.shape[-1]
        places, taps = n * sizes.product(self.counts), sizes.product(self.widths) * c
        is_forward, windows = self.makes == "output", self._windows(image)
        if not is_tiled(image.dtype, *((places, taps) if is_forward else (taps, places)), o):
            windows, units = reshape(windows, (*windows.shape, 1)), (1,) * rank
            if is_forward:
                kernel = reshape(move_axis(other, -2, -3), (1, *units, *self.widths, g, c, o))
                return reduce(
                    windows * kernel, "add", [*range(rank + 1, 2 * rank + 1), 2 * rank + 2]
                )
            output = reshape(other, (n, *self.counts, *units, g, 1, o))
            return move_axis(reduce(windows * output, "add", range(rank + 1)), -2, -3)
        patches = reshape(move_axis(windows, -2, 0), (g, places, taps))
        matrices = reshape(move_axis(other, -2, 0), (g, taps if is_forward else places, o))
        product = MatMul()(patches if is_forward else swap(patches), matrices)
        return move_axis(reshape(product, (g, *shapes[self.makes][:-2], o)), 0, -2)

    @property
    def _spans(self) -> Shape:
        return spans(self.counts, self.widths, self.steps, self.dilations)

    def _windows(self, image: Node) -> Node:
        """The im2col view of an image, with the axes `n, p, q, g, c`."""
        padded, (n, *_, g, c) = framed(image, 1, self.before, self._spans), image.shape
        if any(width != 1 for width in self.widths):
            return Windows(1, self.counts, self.widths, self.steps, self.dilations)(padded)
        taken = Slice((0,) * image.rank, (1, *self.steps, 1, 1), (n, *self.counts, g, c))(padded)
        return reshape(taken, (n, *self.counts, *self.widths, g, c))

    def _transposed(self, kernel: Node, output: Node) -> Node:
        """The transposed convolution, as a convolution of the output with the flipped kernel.

        With strides, only every so many taps reach a pixel. Each such phase of the kernel gets its
        own channels, which are then interleaved (sub-pixel convolution), so no zeros are inserted.
        """
        rank, n, (c, g, o) = len(self.steps), output.shape[0], kernel.shape[-3:]
        shared = list(map(math.gcd, self.steps, self.dilations))
        periods = [step // common for step, common in zip(self.steps, shared, strict=True)]
        gaps = tuple(gap // common for gap, common in zip(self.dilations, shared, strict=True))
        phases = tuple(map(sizes.minimum, self.widths, periods))
        widths = tuple((w + p - 1) // p for w, p in zip(self.widths, periods, strict=True))
        pairs = list(zip(widths, phases, strict=True))
        kernel = framed(kernel, 0, (0,) * rank, tuple(map(sizes.product, pairs)))
        kernel = reshape(kernel, (*(size for pair in pairs for size in pair), c, g, o))
        for axis in range(rank):
            kernel = flip(kernel, 2 * axis)
        end = 2 * rank
        kernel = transpose(kernel, (*range(0, end, 2), end + 2, end + 1, *range(1, end, 2), end))
        kernel = reshape(kernel, (*widths, o, g, sizes.product(phases) * c))
        ones = (1,) * rank
        reach = tuple((width - 1) * gap for width, gap in zip(widths, gaps, strict=True))
        if self.steps == ones:
            before = tuple(far - first for far, first in zip(reach, self.before, strict=True))
            op = Convolution("output", self.counts, widths, self.extents, before, ones, gaps)
            return op(output, reshape(kernel, (*widths, o, g, c)))
        counts = spans(self.counts, widths, ones, gaps)
        stacked = Convolution("output", self.counts, widths, counts, reach, ones, gaps)(
            output, kernel
        )
        stacked = move_axis(reshape(stacked, (n, *counts, g, *phases, c)), rank + 1, -2)
        blank = full((n, *spans(counts, phases, self.steps, self.dilations), g, c), 0, output.dtype)
        dealt = OverlapAdd(1, counts, phases, self.steps, self.dilations)(blank, stacked)
        return framed(dealt, 1, tuple(-first for first in self.before), self.extents)
