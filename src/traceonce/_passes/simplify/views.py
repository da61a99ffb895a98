"""Rules for the ops that only move elements. Broadcasts move to consumers, slices to producers."""

from __future__ import annotations

import numpy as np

from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import Constant
from traceonce._ir.graph.node import Node, Op
from traceonce._ir.graph.sizes import Shape, Size, is_small
from traceonce._ir.ops import elementwise as ew
from traceonce._ir.ops.indexing import Gather
from traceonce._ir.ops.shaping import (
    Broadcast,
    Concatenate,
    Conform,
    Iota,
    Reshape,
    Slice,
    Transpose,
    UpdateSlice,
    Window,
    ints,
    move_axis,
    reshape,
    slice_axis,
    transpose,
    with_item,
)
from traceonce._ir.ops.unbroadcast import Unbroadcast
from traceonce._passes.rewriting import Rules, number, unstretched

VIEWS = Rules()
_LOOKBACK = 64
"""How many pieces or updates a rule looks through, which keeps the whole pass linear."""


def _made_by(node: Node, kind: type[Op]) -> bool:
    """Whether a node comes from this kind of op, and no check is lost by looking through it."""
    return isinstance(node.op, kind) and not node.requirements


def _unless_checked(node: Node) -> Node | None:
    return None if node.requirements else node


def _is_whole(window: Window, whole: Shape, part: Shape) -> bool:
    axes = zip(window.starts, window.steps, part, strict=True)
    return whole == part and all(at == 0 and 1 in (step, size) for at, step, size in axes)


def _without_units(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


@VIEWS.on(Broadcast, Reshape, Conform, Unbroadcast, despite_checks=True)
def _same_shape(node: Node) -> Node | None:
    return node.inputs[0] if node.inputs[0].shape == node.shape else None


@VIEWS.on(Broadcast, Reshape, Transpose, Slice, Concatenate, UpdateSlice)
def _view_of_one_value(node: Node) -> Node | None:
    value, *others = {unstretched(each) for each in node.inputs}
    return None if others or value.rank else value


@VIEWS.on(Broadcast)
def _broadcast(node: Node) -> Node | None:
    (x,) = node.inputs
    return source if (source := unstretched(x)) is not x else None


@VIEWS.on(Reshape)
def _reshape(node: Node) -> Node | None:
    (x,) = node.inputs
    if _made_by(x, Reshape):
        return _unless_checked(reshape(x.inputs[0], node.shape))
    if (source := unstretched(x)) is x or _without_units(x.shape) != _without_units(node.shape):
        return None
    kept = (own for own, size in zip(source.shape, x.shape, strict=True) if size != 1)
    return reshape(source, [1 if size == 1 else next(kept) for size in node.shape])


@VIEWS.on(Transpose)
def _transpose(node: Node) -> Node | None:
    assert isinstance(node.op, Transpose)
    (x,), axes = node.inputs, node.op.axes
    if isinstance(x.op, Transpose):
        return transpose(x.inputs[0], [x.op.axes[axis] for axis in axes])
    moved = [axis for axis in axes if x.shape[axis] != 1]
    if moved == sorted(moved):
        return _unless_checked(reshape(x, node.shape))
    return node.op(source) if (source := unstretched(x)) is not x else None


@VIEWS.on(Slice, UpdateSlice, despite_checks=True)
def _whole_window(node: Node) -> Node | None:
    assert isinstance(node.op, Window)
    part = node if isinstance(node.op, Slice) else node.inputs[1]
    return node.inputs[-1] if _is_whole(node.op, node.inputs[0].shape, part.shape) else None


@VIEWS.on(Slice)
def _slice_of_slice(node: Node) -> Node | None:
    outer, inner = node.op, node.inputs[0].op
    if not isinstance(outer, Slice) or not isinstance(inner, Slice) or node.inputs[0].requirements:
        return None
    axes = zip(inner.starts, inner.steps, outer.starts, strict=True)
    starts = tuple(first + step * second for first, step, second in axes)
    steps = tuple(first * second for first, second in zip(inner.steps, outer.steps, strict=True))
    if any(abs(step) >= 2**63 for step in steps):
        return None
    return _unless_checked(Slice(starts, steps, node.shape)(*node.inputs[0].inputs))


@VIEWS.on(Slice)
def _slice_of_broadcast(node: Node) -> Node | None:
    assert isinstance(node.op, Slice)
    if (source := unstretched(node.inputs[0])) is node.inputs[0]:
        return None
    stretched = [size == 1 for size in source.shape]
    starts = tuple(0 if flag else at for flag, at in zip(stretched, node.op.starts, strict=True))
    shape = tuple(1 if flag else size for flag, size in zip(stretched, node.shape, strict=True))
    return Slice(starts, node.op.steps, shape)(source)


def _span(window: Window, shape: Shape, axis: int) -> tuple[Size, Size]:
    """The lowest and the highest position in a window that is not empty."""
    first, step = window.starts[axis], window.steps[axis]
    last = first + (shape[axis] - 1) * step
    return (first, last) if step > 0 else (last, first)


def _lies_within(span: tuple[Size, Size], start: Size, length: Size) -> bool:
    low, high = span
    return sizes.is_nonnegative(low - start) and sizes.is_nonnegative(start + length - 1 - high)


@VIEWS.on(Slice)
def _slice_of_concatenation(node: Node) -> Node | None:
    (x,), window = node.inputs, node.op
    if (
        not isinstance(window, Slice)
        or not isinstance(x.op, Concatenate)
        or len(x.inputs) > _LOOKBACK
    ):
        return None
    axis = x.op.axis
    span = _span(window, node.shape, axis)
    for piece, start in zip(x.inputs, x.op.starts(x.inputs), strict=True):
        if _lies_within(span, start, piece.shape[axis]):
            starts = with_item(window.starts, axis, window.starts[axis] - start)
            return Slice(starts, window.steps, node.shape)(piece)
    if not is_small(x.shape) or window.symbols or window.steps[axis] != 1:
        return None
    # Small arrays are updated by cutting and joining, and the cuts must not pile up.
    low, high = ints(span)
    parts = []
    for piece, start in zip(x.inputs, ints(x.op.starts(x.inputs)), strict=True):
        first, end = max(low - start, 0), min(high + 1 - start, ints(piece.shape)[axis])
        if first < end:
            starts, shape = (
                with_item(window.starts, axis, first),
                with_item(node.shape, axis, end - first),
            )
            parts.append(Slice(starts, window.steps, shape)(piece))
    return x.op(*parts) if parts else None


@VIEWS.on(Slice)
def _slice_of_transposed_pieces(node: Node) -> Node | None:
    """A slice within one piece needs none of the others, as for the last column of a history."""
    (x,), window = node.inputs, node.op
    if not isinstance(x.op, Transpose) or not isinstance(x.inputs[0].op, Concatenate):
        return None
    assert isinstance(window, Slice)
    (joined,), axes, axis = x.inputs, x.op.axes, x.inputs[0].op.axis
    span, starts = _span(window, node.shape, axes.index(axis)), x.inputs[0].op.starts(joined.inputs)
    pieces = zip(joined.inputs[:_LOOKBACK], starts, strict=False)
    if not any(_lies_within(span, start, piece.shape[axis]) for piece, start in pieces):
        return None
    order = [axes.index(each) for each in range(node.rank)]
    part = Slice(
        tuple(window.starts[at] for at in order),
        tuple(window.steps[at] for at in order),
        tuple(node.shape[at] for at in order),
    )
    return transpose(part(joined), axes)


def _is_same_window(first: Window, first_shape: Shape, second: Window, second_shape: Shape) -> bool:
    return (first.starts, first.steps, first_shape) == (second.starts, second.steps, second_shape)


@VIEWS.on(Slice)
def _slice_of_update(node: Node) -> Node | None:
    assert isinstance(node.op, Slice)
    (x,), window = node.inputs, node.op
    if not isinstance(x.op, UpdateSlice):
        return None
    spans = [_span(window, node.shape, axis) for axis in range(node.rank)]
    for _ in range(_LOOKBACK):
        if not isinstance(x.op, UpdateSlice):
            # To read a large array from before an update would keep that from working in place.
            is_free = is_small(x.shape) or not unstretched(x).rank
            return window(x) if is_free else None
        update, (base, value) = x.op, x.inputs
        if x.requirements:
            break
        if _is_same_window(window, node.shape, update, value.shape):
            return value
        if set(update.steps) == {1} and all(map(_lies_within, spans, update.starts, value.shape)):
            starts = tuple(a - b for a, b in zip(window.starts, update.starts, strict=True))
            return Slice(starts, window.steps, node.shape)(value)
        written = (_span(update, value.shape, axis) for axis in range(node.rank))
        if not any(
            sizes.is_nonnegative(low - last - 1) or sizes.is_nonnegative(first - high - 1)
            for (low, high), (first, last) in zip(spans, written, strict=True)
        ):
            break
        x = base
    return None


@VIEWS.on(UpdateSlice)
def _needless_update(node: Node) -> Node | None:
    assert isinstance(node.op, UpdateSlice)
    (base, value), window = node.inputs, node.op
    if 0 in value.shape:
        return base
    if value.op == Slice(window.starts, window.steps, value.shape) and value.inputs[0] is base:
        return base
    if base.op == window and base.inputs[1].shape == value.shape:
        return window(base.inputs[0], value)
    return None


@VIEWS.on(Concatenate)
def _concatenate(node: Node) -> Node | None:
    assert isinstance(node.op, Concatenate)
    pieces: list[Node] = []
    for piece in node.inputs:
        if piece.op == node.op and len(piece.inputs) < _LOOKBACK:
            pieces += piece.inputs
        elif piece.shape[node.op.axis] != 0:
            pieces.append(piece)
    if len(pieces) <= 1:
        return (pieces or node.inputs)[0]
    return node.op(*pieces) if tuple(pieces) != node.inputs else None


def progression(positions: Node, depth: int = 3) -> tuple[int, int] | None:
    """The first position and the step, or None unless the positions are evenly spaced."""
    op = positions.op
    if isinstance(op, Iota):
        return 0, 1
    if (value := number(positions)) is not None:
        return int(value), 0
    if isinstance(op, Constant) and positions.rank == 1 and len(op.value) > 1:
        first, step = int(op.value[0]), int(op.value[1]) - int(op.value[0])
        return (first, step) if (np.diff(op.value) == step).all() else None
    if not depth or op not in (ew.add, ew.subtract, ew.multiply):
        return None
    left, right = (progression(each, depth - 1) for each in positions.inputs)
    # An input of size 1 is stretched, and then does not move by its step.
    if not left or not right or any(n.shape not in ((), positions.shape) for n in positions.inputs):
        return None
    if op == ew.multiply:
        step = left[0] * right[1] + left[1] * right[0]
        return None if left[1] and right[1] else (left[0] * right[0], step)
    sign = 1 if op == ew.add else -1
    return left[0] + sign * right[0], left[1] + sign * right[1]


@VIEWS.on(Gather)
def _gather_as_slice(node: Node) -> Node | None:
    assert isinstance(node.op, Gather)
    (array, positions, *others), axis = node.inputs, node.op.axes[0]
    if others or positions.rank > 1 or (found := progression(positions)) is None:
        return None
    first, step = found
    if positions.rank and not 0 < abs(step) < 2**63:
        return None
    start = first + array.shape[axis] if first < 0 else first
    count = positions.shape[0] if positions.rank else 1
    # A slice that is sure to lie inside also wraps all of the positions around, or none.
    taken = _unless_checked(slice_axis(array, axis, start, count, step or 1))
    return None if taken is None else reshape(move_axis(taken, axis, 0), node.shape)
