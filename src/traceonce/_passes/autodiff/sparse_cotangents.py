"""Sparse cotangents: those of the parts of an array that slices and gathers have read."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import NamedTuple

from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import constant
from traceonce._ir.graph.node import Node, Tangent, symbols_of
from traceonce._ir.graph.sizes import Shape, is_small
from traceonce._ir.graph.types import BOOL, ArrayType
from traceonce._ir.ops.buffers import ReadBuffer, WriteBuffer
from traceonce._ir.ops.elementwise import add_tangents
from traceonce._ir.ops.indexing import Gather, Nonzero, Scatter
from traceonce._ir.ops.shaping import (
    Concatenate,
    Slice,
    UpdateSlice,
    broadcast,
    ints,
    iota,
    reshape,
    with_item,
    zeros,
)
from traceonce._passes.autodiff.masks import Mask, union, visits_every_row
from traceonce._passes.autodiff.residuals import elements, estimate
from traceonce._passes.simplify.views import progression

_FEWEST_SHIFTS = 3
"""So many additions of one value in place cost more than padding it."""
_MOST_CELLS = 1 << 12


class Patch(NamedTuple):
    """The cotangent of one part."""

    reads: tuple[Node, ...]
    """The nodes that lead from the array to the part. Each is the first input of the next."""
    value: Node
    mask: Mask | None
    """That of the part. The value is zero outside it."""

    def add_to(self, total: Tangent) -> Node:
        op, (array, *positions) = self.reads[0].op, self.reads[0].inputs
        start = zeros(ArrayType(self.value.dtype, array.shape)) if total is None else total
        if len(self.reads) > 1:
            # The same reads, made from each element's own position, say where the part lies.
            axes = tuple(range(array.rank))
            positions = [broadcast(iota(array.shape, axis), array.shape) for axis in axes]
            for read in self.reads:
                positions = [read.op(each, *read.inputs[1:]) for each in positions]
            return Scatter(axes, "add")(start, self.value, *positions)
        if isinstance(op, ReadBuffer):
            return WriteBuffer(op.start, "add")(start, self.value)
        if isinstance(op, Gather):
            return Scatter(op.axes, "add")(start, self.value, *positions)
        assert isinstance(op, Slice)
        part = self.value if total is None else op(total) + self.value
        return UpdateSlice(op.starts, op.steps)(start, part)


def add_patches(total: Tangent, patches: Sequence[Patch]) -> Tangent:
    """The sum. Patches are added in place, so that none costs as much as the whole array."""
    shifts: dict[Node, list[Patch]] = collections.defaultdict(list)
    for patch in filter(_is_shift, patches):
        shifts[patch.value].append(patch)
    stencils = {value: group for value, group in shifts.items() if len(group) >= _FEWEST_SHIFTS}
    if total is None and len(patches) == 1 and shifts:
        (((read,), value, _),) = patches
        assert isinstance(read.op, Slice)
        return _padded(value, read.op.starts, read.inputs[0].shape)
    for patch in patches:
        if patch.value not in stencils or not _is_shift(patch):
            total = patch.add_to(total)
    return add_tangents([total, *map(_stencil, stencils.values())])


def _is_shift(patch: Patch) -> bool:
    """Whether a part is all of a large array but for a border."""
    (read, *others), array = patch.reads, patch.reads[0].inputs[0]
    if others or not isinstance(read.op, Slice) or set(read.op.steps) != {1}:
        return False
    is_fixed = set(read.op.symbols) <= set(symbols_of(array.shape))
    margins = (estimate(a) - estimate(b) for a, b in zip(array.shape, read.shape, strict=True))
    is_most = 2 * elements(read) > elements(array) and max(margins) <= sizes.SMALL
    return is_fixed and is_most and not is_small(array.shape)


def _stencil(patches: Sequence[Patch]) -> Tangent:
    """One value at several offsets, as a sum of slices of it padded, which is a single kernel."""
    value, shape = patches[0].value, patches[0].reads[0].inputs[0].shape
    starts = [op.starts for each in patches if isinstance(op := each.reads[0].op, Slice)]
    axes, ones = list(zip(*starts, strict=True)), (1,) * len(shape)
    before = tuple(sizes.maximum(*axis) for axis in axes)
    wide = (n + at - sizes.minimum(*axis) for n, at, axis in zip(shape, before, axes, strict=True))
    padded = _padded(value, before, tuple(wide))
    offsets = (tuple(a - b for a, b in zip(before, each, strict=True)) for each in starts)
    return add_tangents(Slice(offset, ones, shape)(padded) for offset in offsets)


def _padded(value: Node, before: Shape, shape: Shape) -> Node:
    """A value among zeros. Unlike an update, a concatenation shares the kernel that makes it."""
    if sizes.static_count((*value.shape, *before, *shape)) is None:  # It may be empty, anywhere.
        return UpdateSlice(before, (1,) * value.rank)(zeros(ArrayType(value.dtype, shape)), value)
    for axis in reversed(range(value.rank)):
        margins = before[axis], shape[axis] - before[axis] - value.shape[axis]
        low, high = (ArrayType(value.dtype, with_item(value.shape, axis, n)) for n in margins)
        value = Concatenate(axis)(zeros(low), value, zeros(high))
    return value


def mask_of(patches: Sequence[Patch], array: Node) -> Mask | None:
    """The elements of an array that some patches reach, or None if that is known to be all."""
    if _covers([each for each in patches if each.mask is None], array.shape):
        return None
    masks: list[Mask] = []
    flags: Tangent = None
    is_selective = True
    for patch in patches:
        if patch.mask is None and (selected := _selected_by(patch)) is not None:
            masks.append(Mask(selected))
            continue
        own = constant(True, BOOL) if patch.mask is None else patch.mask.flags
        flags = patch._replace(value=broadcast(own, patch.value.shape)).add_to(flags)
        if patch.mask is None or not patch.mask.is_selective:
            is_selective &= not visits_every_row(array, patch.reads[0].inputs[1:])
    return union(masks if flags is None else [*masks, Mask(flags, is_selective)])


def _selected_by(patch: Patch) -> Node | None:
    """The mask if a read is `array[mask]`, and otherwise None."""
    (read, *others), (array, *positions) = patch.reads, patch.reads[0].inputs
    if others or not isinstance(read.op, Gather) or [type(x.op) for x in positions] != [Nonzero]:
        return None
    (mask,), (axis,) = positions[0].inputs, read.op.axes
    if mask.shape[0] != array.shape[axis]:
        return None
    return reshape(mask, with_item((1,) * array.rank, axis, mask.shape[0]))


def _covers(patches: Sequence[Patch], shape: Shape) -> bool:
    """Whether parts that are constant runs along one axis are sure to make up a whole array."""
    runs: dict[int, list[range]] = collections.defaultdict(list)
    for patch in patches:
        match _runs(patch, shape):
            case []:
                return True
            case [(axis, run)]:
                runs[axis].append(run)
    return any(_fill(found, *ints([shape[axis]])) for axis, found in runs.items())


def _runs(patch: Patch, shape: Shape) -> list[tuple[int, range]] | None:
    """The positions along each axis that is not taken whole, or None unless they are constant."""
    read, *others = patch.reads
    op, found = read.op, []
    if others or not isinstance(op, Slice | Gather):
        return None
    if isinstance(op, Gather):
        positions, size = read.inputs[1], shape[op.axes[0]]
        line = progression(positions) if len(op.axes) == 1 and not positions.rank else None
        if line is None or not isinstance(size, int) or size == 0:
            return None
        return [(op.axes[0], range(line[0] % size, line[0] % size + 1))]
    for axis, (start, step, count) in enumerate(zip(op.starts, op.steps, op.shape, strict=True)):
        if count != shape[axis]:
            if not (isinstance(start, int) and isinstance(count, int)):
                return None
            found.append((axis, range(start, start + step * count, step)))
    return found if all(isinstance(shape[axis], int) for axis, _ in found) else None


def _fill(runs: Sequence[range], size: int) -> bool:
    if size <= _MOST_CELLS:
        return set().union(*runs) >= set(range(size))
    end = 0
    for run in sorted((run for run in runs if run.step == 1), key=lambda run: run.start):
        end = max(end, run.stop) if run.start <= end else end
    return end >= size
