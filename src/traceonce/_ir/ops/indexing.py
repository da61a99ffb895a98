"""Ops whose positions come from data: gather, scatter, nonzero and sort."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import as_size, from_size
from traceonce._ir.graph.failures import Failed, Failure, Requirement
from traceonce._ir.graph.node import Node, NoRule, Op, Tangent
from traceonce._ir.graph.sizes import Shape, Size
from traceonce._ir.graph.types import BOOL, INT64, ArrayType
from traceonce._ir.ops.control import scan
from traceonce._ir.ops.elementwise import Extent, align_batch, common_shape, convert, equal, where
from traceonce._ir.ops.reductions import COMBINERS, reduce
from traceonce._ir.ops.shaping import (
    Iota,
    Zero,
    batch_all,
    broadcast,
    full,
    iota,
    move_axis,
    only,
    or_zeros,
    reshape,
    shifted,
    valid_shape,
    zeros_like,
)
from traceonce._records import record

_FEW_POSITIONS = 64
"""Up to this many positions, duplicates are found by comparing all pairs, with no scratch array."""


@record
class Indexed(Op):
    """Selects from an array with one int64 array of positions for each of `axes`.

    The positions broadcast as an elementwise op's inputs do, and negative ones count from the end.
    The selection has their shape, followed by the array's other axes.
    """

    axes: tuple[int, ...]

    @property
    def failure(self) -> Failure:
        return Failure(IndexError, "index {} is out of bounds for an axis with size {}")

    def other_axes(self, rank: int) -> list[int]:
        return [axis for axis in range(rank) if axis not in self.axes]

    def selection(self, array: Node, positions: Sequence[Node]) -> ArrayType:
        """The type of the selected elements."""
        others = self.other_axes(array.rank)
        self.expect(0 < len(positions) == len(self.axes), "positions for each of the axes")
        self.expect(len(self.axes) + len(others) == array.rank, "distinct axes of the array")
        self.expect(all(node.dtype == INT64 for node in positions), "int64 positions")
        shape = (*common_shape(self, positions), *(array.shape[axis] for axis in others))
        return ArrayType(array.dtype, shape)

    def _view(self, array: Any, positions: Sequence[Any]) -> Any:
        """The array with the indexed axes in front, once the positions are known to be inside."""
        for axis, index in zip(self.axes, np.broadcast_arrays(*positions), strict=True):
            size = array.shape[axis]
            if (outside := (index < -size) | (index >= size)).any():
                raise Failed(index[outside].flat[0], size)
        return np.moveaxis(array, self.axes, range(len(self.axes)))

    def _with_batch_positions(
        self, count: Size, positions: Sequence[Node], batched: Sequence[bool]
    ) -> list[Node]:
        """Positions that also pick each element's own row of a batched array."""
        return align_batch([Iota(count)(), *positions], [True, *batched])


@record
class Gather(Indexed):
    """`Gather(axes)(array, *positions)` reads the selected elements."""

    kind = "gather"
    takes_strings = True

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(bool(inputs), "an array")
        return self.selection(inputs[0], inputs[1:])

    def evaluate(self, *arrays: Any) -> Any:
        return self._view(arrays[0], arrays[1:])[arrays[1:]]

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        return self(or_zeros(tangents[0], node.inputs[0]), *node.inputs[1:])

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> list[Tangent]:
        array, *positions = node.inputs
        total = Scatter(self.axes, "add")(zeros_like(array), cotangent, *positions)
        return [total, *[None] * len(positions)]

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        array, *positions = inputs
        if not batched[0]:
            return self(array, *align_batch(positions, batched[1:]))
        if not any(batched[1:]):
            selected = Gather(shifted(self.axes))(*inputs)
            return move_axis(selected, len(common_shape(self, positions)), 0)
        positions = self._with_batch_positions(count, positions, batched[1:])
        return Gather((0, *shifted(self.axes)))(array, *positions)


@record
class Scatter(Indexed):
    """`Scatter(axes, combine)(array, updates, *positions)` applies the updates one after another.

    `combine` is "set", or the elementwise function that joins the old value and the update.
    """

    kind = "scatter"
    combine: str

    @property
    def takes_strings(self) -> bool:
        return self.combine == "set"

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(len(inputs) >= 2, "an array and updates")
        self.expect(self.combine in ("set", *COMBINERS), "a way to combine")
        is_linear = self.combine in ("set", "add")
        self.expect(is_linear or inputs[0].dtype.kind != "c", "complex updates to be set or added")
        selection = self.selection(inputs[0], inputs[2:])
        self.expect(inputs[1].type == selection, "updates of the selection's type")
        return inputs[0].array_type

    def evaluate(self, *arrays: Any) -> Any:
        updated, updates, positions = np.array(arrays[0]), arrays[1], arrays[2:]
        view = self._view(updated, positions)
        if self.combine == "set":
            # Contiguous operands keep NumPy from choosing another order for repeated positions.
            spread = tuple(np.array(each, order="C") for each in np.broadcast_arrays(*positions))
            view[*spread, ...] = np.array(updates, order="C")
        else:
            getattr(np, self.combine).at(view, positions, updates)
        return updated

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        array, updates, *positions = node.inputs
        old, new = or_zeros(tangents[0], array), or_zeros(tangents[1], updates)
        if self.combine in ("set", "add"):
            return self(old, new, *positions)
        if self.combine == "multiply":
            return self._product_tangent(node, old, new)
        # Ties share the derivative evenly.
        kept, taken = equal(array, node), equal(updates, Gather(self.axes)(node, *positions))
        total, zero = Scatter(self.axes, "add"), Zero(node.dtype)()
        ties = total(convert(kept, node.dtype), convert(taken, node.dtype), *positions)
        return total(where(kept, old, zero), where(taken, new, zero), *positions) * (1 / ties)

    def _product_tangent(self, node: Node, old: Node, new: Node) -> Node:
        """The product rule, one update after another. It never divides, so zeros are safe."""
        array, updates, *positions = node.inputs
        shape = common_shape(self, positions)
        count = sizes.product(shape)
        read, write = Gather(self.axes), Scatter(self.axes, "set")

        def step(carries: list[Node], rows: list[Node]) -> list[Node]:
            (value, tangent), (factor, factor_tangent, *place) = carries, rows
            before = read(value, *place)
            updated = read(tangent, *place) * factor + factor_tangent * before
            return [write(value, before * factor, *place), write(tangent, updated, *place)]

        sliced = [updates, new, *(broadcast(each, shape) for each in positions)]
        rows = [reshape(each, (count, *each.shape[len(shape) :])) for each in sliced]
        return scan(step, [array, old], rows, count)[1]

    def transpose(self, node: Node, cotangent: Node, linear: Sequence[bool]) -> list[Tangent]:
        _, updates, *positions = node.inputs
        selected = Gather(self.axes)(cotangent, *positions)
        if self.combine == "set":
            if common_shape(self, positions):
                selected = where(self._survives(node), selected, Zero(node.dtype)())
            cotangent = self(cotangent, zeros_like(updates), *positions)
        elif self.combine != "add":
            raise NoRule(f"an indexed {self.combine} is not linear")
        return [cotangent, selected, *[None] * len(positions)]

    def _survives(self, node: Node) -> Node:
        """A mask of the updates that no later update overwrites."""
        array, updates, *positions = node.inputs
        shape = common_shape(self, positions)
        count, limits = sizes.product(shape), tuple(array.shape[axis] for axis in self.axes)
        if isinstance(count, int) and count <= _FEW_POSITIONS:
            overwrites = iota((count, count), 0) < iota((count, count), 1)
            for each, limit in zip(positions, limits, strict=True):
                index = broadcast(where(each < 0, each + from_size(limit), each), shape)
                overwrites &= equal(reshape(index, (count, 1)), reshape(index, (1, count)))
            survives = ~reduce(overwrites, "add", [1])
        else:
            turns, axes = reshape(Iota(count)(), shape), tuple(range(len(self.axes)))
            last = Scatter(axes, "set")(full(limits, 0, INT64), turns, *positions)
            survives = equal(Gather(axes)(last, *positions), turns)
        return reshape(survives, shape + (1,) * (updates.rank - len(shape)))

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        array, updates = batch_all(count, inputs[:2], batched[:2])
        positions = inputs[2:]
        if not any(batched[2:]):
            updates = move_axis(updates, 0, len(common_shape(self, positions)))
            return Scatter(shifted(self.axes), self.combine)(array, updates, *positions)
        positions = self._with_batch_positions(count, positions, batched[2:])
        return Scatter((0, *shifted(self.axes)), self.combine)(array, updates, *positions)


@record
class Nonzero(Op):
    """The positions at which a vector of bools is true. `count` must be their number."""

    kind = "nonzero"
    count: Size

    @property
    def failure(self) -> Failure:
        return Failure(ValueError, "a mask does not have the {} true elements that were counted")

    def infer(self, *inputs: Node) -> ArrayType:
        mask = only(self, inputs)
        self.expect(mask.dtype == BOOL and mask.rank == 1, "a vector of bools")
        return ArrayType(INT64, (self.count,))

    def requirements(self, *inputs: Node) -> Iterable[Requirement]:
        return valid_shape((self.count,))

    def evaluate(self, *arrays: Any) -> Any:
        positions = np.flatnonzero(arrays[0]).astype(INT64, copy=False)
        if len(positions) != self.count:
            raise Failed(self.count)
        return positions


@record
class Sort(Op):
    """Sorts along the last axis, with NaN at the end, or gives the positions that would."""

    kind = "sort"
    takes_strings = True
    positions: bool
    stable: bool

    def infer(self, *inputs: Node) -> ArrayType:
        operand = only(self, inputs)
        self.expect(operand.rank > 0, "an axis to sort along")
        return ArrayType(INT64 if self.positions else operand.dtype, operand.shape)

    def evaluate(self, *arrays: Any) -> Any:
        if self.positions:
            return np.argsort(arrays[0], stable=self.stable).astype(INT64, copy=False)
        return np.sort(arrays[0], stable=self.stable)

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        order = Sort(positions=True, stable=True)(*node.inputs)
        return take_along_axis(or_zeros(tangents[0], node), order, node.rank - 1)

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return self(*inputs)


def nonzero(mask: Node) -> Node:
    """The positions at which a vector of bools is true. One mask always gives one size symbol."""
    return Nonzero(as_size(Extent()(reduce(convert(mask, INT64), "add", [0]))))(mask)


def take_along_axis(array: Node, positions: Node, axis: int) -> Node:
    """As in NumPy. Along the other axes, `positions` has the array's sizes or 1."""
    shape: Shape = array.shape
    each = [positions if own == axis else iota(shape, own) for own in range(array.rank)]
    return Gather(tuple(range(array.rank)))(array, *each)
