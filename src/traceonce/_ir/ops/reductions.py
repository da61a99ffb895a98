"""Reductions and cumulative reductions along axes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from traceonce._ir.graph import sizes
from traceonce._ir.graph.failures import Failure, Requirement
from traceonce._ir.graph.node import Node, NoRule, Op, Tangent
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import ArrayType, DType
from traceonce._ir.ops.control import map_rows, scan
from traceonce._ir.ops.elementwise import Elementwise, Kink, convert, equal, where
from traceonce._ir.ops.shaping import (
    Zero,
    broadcast,
    concatenate,
    flip,
    full,
    only,
    or_zeros,
    reshape,
    shifted,
    slice_axis,
    transpose,
)
from traceonce._records import record

COMBINERS = ("add", "multiply", "maximum", "minimum")
"""The elementwise functions that reduce. On bools, `add` is "any" and `multiply` is "all"."""


def neutral(combine: str, dtype: DType) -> Any:
    """The identity element of `combine`."""
    if combine in ("add", "multiply"):
        return int(combine == "multiply")
    if dtype.kind in "fc":
        end = -math.inf if combine == "maximum" else math.inf
        return end if dtype.kind == "f" else complex(end, end)
    if dtype.kind == "b":
        return combine == "minimum"
    return np.iinfo(dtype).min if combine == "maximum" else np.iinfo(dtype).max


@record
class Reduce(Op):
    """Reduces along some axes, in any order, and keeps them with size 1."""

    kind = "reduce"
    combine: str
    axes: tuple[int, ...]

    def infer(self, *inputs: Node) -> ArrayType:
        operand = only(self, inputs)
        self.expect(self.combine in COMBINERS, "a function that reduces")
        ordered = tuple(axis for axis in range(operand.rank) if axis in self.axes)
        self.expect(self.axes == ordered, "axes of the input, in order")
        shape = (1 if axis in self.axes else size for axis, size in enumerate(operand.shape))
        return ArrayType(operand.dtype, tuple(shape))

    def requirements(self, *inputs: Node) -> Iterator[Requirement]:
        if self.combine in ("maximum", "minimum"):
            message = f"zero-size array to reduction operation {self.combine} which has no identity"
            filled = tuple(inputs[0].shape[axis] - 1 for axis in self.axes)
            yield Requirement((filled,), Failure(ValueError, message))

    def evaluate(self, *arrays: Any) -> Any:
        ufunc, dtype = getattr(np, self.combine), np.result_type(arrays[0])
        working = np.float32 if dtype == np.float16 else dtype
        return ufunc.reduce(arrays[0], self.axes, working, keepdims=True).astype(dtype)

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        (operand,) = node.inputs
        tangent, total = or_zeros(tangents[0], operand), Reduce("add", self.axes)
        if self.combine == "add":
            return total(tangent)
        if self.combine == "multiply":
            return total(tangent * product_of_others(operand, self.axes))
        # Ties share the derivative evenly.
        chosen = equal(operand, node)
        share = 1 / total(convert(chosen, node.dtype))
        return total(where(Kink()(chosen), tangent, Zero(node.dtype)())) * share

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> list[Tangent]:
        if self.combine != "add":
            raise NoRule(f"a reduction by {self.combine} is not linear")
        return [broadcast(cotangent, node.inputs[0].shape)]

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return Reduce(self.combine, shifted(self.axes))(*inputs)


@record
class Cumulate(Op):
    """An inclusive prefix scan along an axis, such as `cumsum`."""

    kind = "cumulate"
    combine: str
    axis: int

    def infer(self, *inputs: Node) -> ArrayType:
        operand = only(self, inputs)
        self.expect(self.combine in COMBINERS, "a function that reduces")
        self.expect(0 <= self.axis < operand.rank, "an axis of the input")
        return operand

    def evaluate(self, *arrays: Any) -> Any:
        return getattr(np, self.combine).accumulate(arrays[0], self.axis, arrays[0].dtype)

    def decompose(self, *inputs: Node) -> Node:
        (operand,) = inputs
        before, length = operand.shape[: self.axis], operand.shape[self.axis]
        after = operand.shape[self.axis + 1 :]
        # Adding 0.0 would lose the sign of a leading -0.0.
        start = -0.0 if self.combine == "add" else neutral(self.combine, operand.dtype)

        def step(carries: list[Node], rows: list[Node]) -> list[Node]:
            return [Elementwise(self.combine)(*carries, *rows)] * 2

        def along_first(blocks: list[Node]) -> list[Node]:
            return scan(step, [full(after, start, operand.dtype)], blocks, length)[1:]

        if not before:
            return along_first([operand])[0]
        blocks = reshape(operand, (sizes.product(before), length, *after))
        return reshape(map_rows(along_first, [blocks], blocks.shape[0])[0], operand.shape)

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        if self.combine != "add":
            raise NoRule(f"cumulating by {self.combine} is differentiated as a scan")
        return self(or_zeros(tangents[0], node))

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> list[Tangent]:
        if self.combine != "add":
            raise NoRule(f"cumulating by {self.combine} is not linear")
        return [flip(self(flip(cotangent, self.axis)), self.axis)]

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return Cumulate(self.combine, self.axis + 1)(*inputs)


def reduce(node: Node, combine: str, axes: Iterable[int], *, keepdims: bool = False) -> Node:
    axes = sorted(axes)
    needed = tuple(axis for axis in axes if node.shape[axis] != 1)
    reduced = Reduce(combine, needed)(node) if needed else node
    if keepdims:
        return reduced
    return reshape(reduced, (size for axis, size in enumerate(node.shape) if axis not in axes))


def product_of_others(node: Node, axes: tuple[int, ...]) -> Node:
    """For each element, the product of all the others. It never divides, so zeros are safe."""
    order = [*axes, *(axis for axis in range(node.rank) if axis not in axes)]
    moved = transpose(node, order)
    count, rest = sizes.product(moved.shape[: len(axes)]), moved.shape[len(axes) :]
    rows = reshape(moved, (count, *rest))

    def before(rows: Node) -> Node:
        padded = concatenate([full((1, *rest), 1, node.dtype), rows], 0)
        return slice_axis(Cumulate("multiply", 0)(padded), 0, 0, count)

    others = reshape(before(rows) * flip(before(flip(rows, 0)), 0), moved.shape)
    return transpose(others, map(order.index, range(node.rank)))
