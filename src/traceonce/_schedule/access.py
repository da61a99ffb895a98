"""Indexing maps: which elements of its inputs an op reads for one element of its result."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import Constant
from traceonce._ir.graph.node import Node, symbols_of
from traceonce._ir.graph.sizes import Shape, Size
from traceonce._ir.ops.elementwise import Extent, Pointwise, common_shape
from traceonce._ir.ops.indexing import Gather, Indexed, Scatter
from traceonce._ir.ops.reductions import Reduce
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
    Zero,
    with_item,
)
from traceonce._ir.ops.windows import OverlapAdd, Windows
from traceonce._passes.lower.split_complex import Pairs
from traceonce._schedule.loops import Domain, Element, Index, Lookup, flat_offset, previous_axis
from traceonce._schedule.ops import BlockReduce
from traceonce._schedule.steps import Kernel, Recipe

VIEWS = (Broadcast, Transpose, Reshape, Conform, Slice, Concatenate, Windows)
"""The ops whose element is one element of an input."""

UPDATES = (UpdateSlice, Scatter, OverlapAdd)
"""The ops that change part of their first input."""

Collapsible: TypeAlias = Mapping[Node, frozenset[int]]
"""For each node, the axes that can share a loop with the axis before. See `Domain`."""

_UNUSED, _IRREGULAR = -2, -3
"""In place of an input's axis: its index does not move, or does not move one for one."""


def is_fusable(node: Node) -> bool:
    """Whether a kernel can compute any one element of a node without computing the others."""
    fusable = isinstance(node.op, (Pointwise, Reduce, Gather, Iota, Zero, *VIEWS))
    return fusable and not isinstance(node.op, Extent)


def is_literal(op: Constant) -> bool:
    """Whether a constant is written into the code. Others are data, so changing them is free."""
    value = op.value
    return value.size == 1 and (value.dtype.kind != "f" or value.item() in (0, 1, -1))


def storage(node: Node) -> Node:
    """The node whose buffer holds this one's elements, in the same order."""
    while isinstance(node.op, Reshape | Conform | Pairs):
        node = node.inputs[0]
    return node


def size_symbols(node: Node) -> tuple[Node, ...]:
    """The scalars that the sizes of a node and of its inputs are made of, and its checks."""
    shapes = [type.shape for each in (node, *node.inputs) for type in each.types]
    for requirement in node.requirements:
        shapes += requirement.alternatives
    symbolic = {size for shape in shapes for size in shape if not isinstance(size, int)}
    found = {*node.op.symbols, *symbols_of(symbolic)} if symbolic else node.op.symbols
    return tuple(sorted(found, key=lambda symbol: symbol.serial))


def recipe(kernel: Kernel, element: Element, phase: int, collapsible: Collapsible) -> Recipe:
    """How a kernel computes an element. A reduction's loops are added to the kernel in `phase`."""
    node, index = element
    op, inputs = node.op, node.inputs
    if isinstance(op, Reduce):
        domain, start = reduced_domain(element, collapsible)
        loops = kernel.innermost(index).descend(domain.extents, phase)
        return Recipe([Element(inputs[0], at) for at in domain.indices(loops, start)], loops)
    if isinstance(op, Gather):
        at, lookups = selected_index(kernel, node, inputs[1:], index)
        return Recipe([Element(inputs[0], at)], lookups=lookups)
    if isinstance(op, Concatenate):
        piece = concatenated_element(element)
        assert piece is not None
        return Recipe([piece])
    return Recipe([Element(operand, _operand_index(element, operand)) for operand in inputs])


def _operand_index(element: Element, operand: Node) -> Index:
    node, index = element
    match node.op:
        case Transpose(axes=axes):
            return tuple(index[axes.index(axis)] for axis in range(len(axes)))
        case Slice() as window:
            return window_index(window, index)
        case Windows() as windows:
            return windows.source(index)
        case Conform():
            return index
        case Reshape():
            source: list[Size] = [0] * operand.rank
            for taken, given in reshape_groups(operand.shape, node.shape):
                shape, at = (tuple(each[axis] for axis in given) for each in (node.shape, index))
                if taken:
                    source[taken[-1]] = flat_offset(shape, at)
            return tuple(source)
    return _broadcast_index(operand.shape, node.shape, index)


def _broadcast_index(source: Shape, target: Shape, index: Index) -> Index:
    if source == target:
        return index
    return tuple(
        position if own == size else position * _broadcast_stride(own)
        for own, size, position in zip(source, target, index, strict=False)
    )


def _broadcast_stride(size: Size) -> Size:
    """0 along an axis that iterations out to have one element, and 1 along a longer one."""
    step = sizes.minimum(sizes.maximum(size - 1, 0), 1)
    # A constant 0 lets the load move out of its loop, which is safe only if there is an element.
    return 1 - size if step == 0 else step


def window_index(window: Window, index: Index) -> Index:
    axes = zip(window.starts, window.steps, index, strict=True)
    return tuple(start + step * position for start, step, position in axes)


def selected_index(
    kernel: Kernel, node: Node, positions: Sequence[Node], index: Index, known: Index = ()
) -> tuple[Index, list[Lookup]]:
    """Where in its array a gather or a scatter finds the element `index` of its selection.

    `known` has the values of the first few positions, which are then not looked up.
    """
    assert isinstance(node.op, Indexed)
    array, shape = node.inputs[0], common_shape(node.op, positions)
    at = dict(zip(node.op.other_axes(array.rank), index[len(shape) :], strict=True))
    lookups = []
    for axis, each in zip(node.op.axes, positions, strict=True):
        element = Element(each, _broadcast_index(each.shape, shape, index[: len(shape)]))
        if axis in node.op.axes[: len(known)]:
            at[axis] = known[node.op.axes.index(axis)]
        elif storage(each).op == Iota(array.shape[axis]):  # Every position, so nothing to check.
            at[axis] = flat_offset(each.shape, element.at)
        else:
            lookups.append(kernel.lookup(element, array.shape[axis], node))
            at[axis] = sizes.of(lookups[-1])
    return tuple(at[axis] for axis in range(array.rank)), lookups


def concatenated_element(element: Element) -> Element | None:
    """The input's element that a concatenation's element is, if that is known at compile time."""
    node, index = element
    assert isinstance(node.op, Concatenate)
    axis = node.op.axis
    position = index[axis]
    for piece in node.inputs:
        length = piece.shape[axis]
        if not isinstance(position, int) or not isinstance(length, int):
            break
        if 0 <= position < length:
            return Element(piece, with_item(index, axis, position))
        position -= length
    return None


def reduced_domain(element: Element, collapsible: Collapsible) -> tuple[Domain, Index]:
    """What one element of a reduction combines, and the index at which that starts."""
    (operand,), op, start = element.node.inputs, element.node.op, element.at
    assert isinstance(op, Reduce)
    shape, collapsed = operand.shape, collapsible[operand]
    if isinstance(op, BlockReduce):
        first = start[0] * op.block
        start = with_item(start[1:], op.axis, first)
        shape = with_item(shape, op.axis, sizes.minimum(op.block, shape[op.axis] - first))
        if shape[op.axis] == 1:  # The axes on either side of it are not adjacent in memory.
            collapsed = frozenset(
                axis for axis in collapsed if previous_axis(shape, axis) > op.axis
            )
        collapsed -= {op.axis}
    return Domain(shape, op.axes, collapsed), start


def matrices(node: Node) -> tuple[Size, Size, Size] | None:
    """The count, rows and columns of a transpose's input, if it only swaps two runs of axes."""
    assert isinstance(node.op, Transpose)
    axes, shape = node.op.axes, node.inputs[0].shape
    kept = next((at for at, axis in enumerate(axes) if at != axis), None)
    if kept is None or axes[kept:] != (*range(axes[kept], len(axes)), *range(kept, axes[kept])):
        return None
    count, rows, columns = shape[:kept], shape[kept : axes[kept]], shape[axes[kept] :]
    return sizes.product(count), sizes.product(rows), sizes.product(columns)


def reshape_groups(source: Shape, target: Shape) -> list[tuple[list[int], list[int]]]:
    """Runs of axes, other than those of size 1, that hold the same elements before and after."""
    taken, given = ([axis for axis, size in enumerate(s) if size != 1] for s in (source, target))
    groups: list[tuple[list[int], list[int]]] = []
    rest = (taken, given)
    while rest[0] and rest[1]:
        for ends in itertools.product(*(range(1, len(axes) + 1) for axes in rest)):
            group = (rest[0][: ends[0]], rest[1][: ends[1]])
            if sizes.product(source[a] for a in group[0]) == sizes.product(
                target[a] for a in group[1]
            ):
                groups.append(group)
                rest = (rest[0][ends[0] :], rest[1][ends[1] :])
                break
        else:
            break
    return [(taken, given)] if rest[0] or rest[1] else groups


def is_fusable_reshape(node: Node, collapsible: Collapsible) -> bool:
    """Whether a reshape's input can be computed at a flat position along the axes that merge."""
    (operand,) = node.inputs
    groups = reshape_groups(operand.shape, node.shape)
    return all(collapsible[operand].issuperset(taken[1:]) for taken, _ in groups)


def collapsible_axes(node: Node, collapsible: Collapsible) -> frozenset[int]:
    """The axes that can share a loop with the axis before, because a flat position serves both."""
    if isinstance(node.type, tuple):
        return frozenset()
    axes = frozenset([axis for axis, size in enumerate(node.shape) if size != 1][1:])
    if not axes or not is_fusable(node):
        return axes
    if isinstance(node.op, Reshape):
        if not is_fusable_reshape(node, collapsible):
            return axes
        groups = reshape_groups(node.inputs[0].shape, node.shape)[1:]
        return axes - {
            given[0] for taken, given in groups if taken[0] not in collapsible[node.inputs[0]]
        }
    if isinstance(node.op, Conform):
        return (
            axes & collapsible[node.inputs[0]]
            if 1 not in node.shape + node.inputs[0].shape
            else frozenset()
        )
    for position, operand in enumerate(node.inputs):
        if operand.rank:
            source = _source_axes(node, position)
            axes = frozenset(
                axis
                for axis in axes
                if _stays_collapsible(node, axis, operand, source, collapsible)
            )
    return axes


def _stays_collapsible(
    node: Node, axis: int, operand: Node, source: list[int], collapsible: Collapsible
) -> bool:
    outer, inner = source[previous_axis(node.shape, axis)], source[axis]
    return outer == inner == _UNUSED or (
        inner in collapsible[operand]
        and previous_axis(operand.shape, inner) == outer
        and operand.shape[inner] == node.shape[axis]
    )


def _source_axes(node: Node, position: int) -> list[int]:
    """For each axis of a node, the axis of one input that moves in step with it."""
    operand, axes = node.inputs[position], range(node.rank)
    match node.op:
        case Transpose() as op:
            return list(op.axes)
        case Slice() as op:
            return [axis if op.steps[axis] == 1 else _IRREGULAR for axis in axes]
        case Concatenate() as op:
            return [_IRREGULAR if axis == op.axis else axis for axis in axes]
        case Windows() as op:
            slid = zip(range(op.first_axis, op.end_axis), op.dilations, strict=True)
            within = [axis if dilation == 1 else _IRREGULAR for axis, dilation in slid]
            before, after = range(op.first_axis), range(op.end_axis, operand.rank)
            return [*before, *[_IRREGULAR] * len(within), *within, *after]
        case BlockReduce():
            return [_IRREGULAR, *range(operand.rank)]
        case Gather() as op if position == 0:
            others = op.other_axes(operand.rank)
            return [_UNUSED] * (node.rank - len(others)) + others
    padded = operand.shape + (1,) * (node.rank - operand.rank)
    return [
        _UNUSED if own == 1 else axis if own == size else _IRREGULAR
        for axis, own, size in zip(axes, padded, node.shape, strict=True)
    ]
