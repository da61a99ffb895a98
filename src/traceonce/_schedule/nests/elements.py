"""The array ops inside a nest. Each element is computed where it is needed.

A small array is a list of scalars. A large one is in memory, or is a recipe for any one element.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import TypeAlias, cast

from traceonce._ir.graph import sizes
from traceonce._ir.graph.node import Node, Op
from traceonce._ir.graph.sizes import Shape, Size, is_small
from traceonce._ir.graph.types import BOOL, FLOAT32, FLOAT64, INT64, DType
from traceonce._ir.ops.elementwise import Require, common_shape
from traceonce._ir.ops.indexing import Gather, Indexed
from traceonce._ir.ops.reductions import Reduce, neutral
from traceonce._ir.ops.shaping import (
    Broadcast,
    Concatenate,
    Conform,
    Iota,
    Reshape,
    Slice,
    Transpose,
    Window,
    Zero,
    with_item,
)
from traceonce._ir.ops.windows import Windows
from traceonce._schedule.access import reshape_groups, window_index
from traceonce._schedule.loops import Index, flat_offset
from traceonce._schedule.nests.builder import NestBuilder
from traceonce._schedule.nests.statements import (
    WIDENED,
    Allocate,
    Array,
    Loop,
    NotScheduled,
    Scalar,
)

_SHORT_AXIS = 3
"""A constant axis no longer than this is unrolled even in a large array."""
_LONG_SUM = 2048
"""A float32 sum that may be longer is kept in float64, to be as accurate as NumPy's."""

ElementOf: TypeAlias = Callable[[Index], Scalar]


@dataclass(eq=False)
class ArrayValue:
    """The value of a node: a way to get each element."""

    dtype: DType
    shape: Shape
    at: ElementOf
    reads: frozenset[Array] = frozenset()
    """The arrays that must not change while it is in use."""
    array: Array | None = None
    """The array that it is the whole of, and that its last user may update."""
    cost: int = 0
    """The work for one element, beyond loads."""
    height: int = 0
    """The longest chain of recipes behind it."""
    scalars: list[Scalar] = field(default_factory=list)
    """Every element, if it is in registers."""

    @property
    def scalar(self) -> Scalar:
        return self.at((0,) * len(self.shape))


def indices(shape: Shape) -> list[Index]:
    """Every index of a constant shape."""
    return list(itertools.product(*(range(cast("int", size)) for size in shape)))


def in_registers(
    builder: NestBuilder, dtype: DType, shape: Shape, scalars: Sequence[Scalar]
) -> ArrayValue:
    def at(index: Index) -> Scalar:
        offset = flat_offset(shape, index)
        if isinstance(offset, int):
            return scalars[offset] if 0 <= offset < len(scalars) else builder.literal(0, dtype)
        chosen = scalars[0] if scalars else builder.literal(0, dtype)
        for place, scalar in enumerate(scalars[1:], 1):
            chosen = builder.apply("where", dtype, is_at(builder, offset, place), scalar, chosen)
        return chosen

    return ArrayValue(dtype, shape, at, scalars=list(scalars))


def is_at(builder: NestBuilder, offset: Size, place: int) -> Scalar:
    return builder.apply("equal", BOOL, builder.size(offset), builder.literal(place))


def elements_of(source: ArrayValue) -> list[Scalar]:
    return source.scalars or [source.at(index) for index in indices(source.shape)]


def in_memory(builder: NestBuilder, array: Array) -> ArrayValue:
    """The present contents of an array."""
    version = array.version

    def at(index: Index) -> Scalar:
        if array.version != version:
            raise NotScheduled("it needs the old contents of an array that it has changed")
        return builder.load(array, index)

    is_constant = array.node is not None
    reads = frozenset(() if is_constant else [array])
    return ArrayValue(array.dtype, array.shape, at, reads, None if is_constant else array)


def row_of(builder: NestBuilder, source: ArrayValue, position: Size) -> ArrayValue:
    def at(index: Index) -> Scalar:
        return source.at((position, *index))

    if is_small(shape := source.shape[1:]):
        return in_registers(builder, source.dtype, shape, [*map(at, indices(shape))])
    return ArrayValue(source.dtype, shape, at, source.reads, None, source.cost, source.height)


def allocate(builder: NestBuilder, dtype: DType, shape: Shape) -> Array:
    builder.size(sizes.product(shape) * dtype.itemsize * 64)  # Room for any number of lanes.
    builder.add(Allocate(array := Array(dtype, shape)))
    return array


def stored(builder: NestBuilder, source: ArrayValue) -> ArrayValue:
    """A copy in scratch memory."""
    array = allocate(builder, source.dtype, source.shape)
    write(builder, source, array, lambda index: index)
    return in_memory(builder, array)


def joined(
    builder: NestBuilder, axis: int, shape: Shape, pieces: Sequence[ArrayValue]
) -> ArrayValue:
    """A concatenation in scratch memory."""
    array = allocate(builder, pieces[0].dtype, shape)
    starts = itertools.accumulate((each.shape[axis] for each in pieces), initial=0)
    for piece, start in zip(pieces, starts, strict=False):
        window = Window(with_item((0,) * len(shape), axis, start), (1,) * len(shape))
        write(builder, piece, array, functools.partial(window_index, window))
    return in_memory(builder, array)


def write(
    builder: NestBuilder,
    source: ArrayValue,
    array: Array,
    place: Callable[[Index], Index],
    combine: str = "set",
) -> list[Loop]:
    """Put each element of a source at its place in an array. Returns the loops that do it."""
    with _over(builder, source.shape, range(len(source.shape))) as (loops, visited):
        for value, index in [(source.at(each), place(each)) for each in visited]:
            joined = value
            if combine != "set":
                joined = builder.apply(combine, array.dtype, builder.load(array, index), value)
            builder.store(array, index, joined)
    return loops


@contextmanager
def _over(
    builder: NestBuilder, shape: Shape, axes: Sequence[int], initial: Sequence[Scalar] = ()
) -> Iterator[tuple[list[Loop], list[Index]]]:
    """Open loops over some axes, and yield them with the indices that one iteration visits.

    Each loop hands its carries to the next. The caller sets the next values in the innermost.
    """
    is_whole_unrolled, copies = is_small(tuple(shape[axis] for axis in axes)), 1
    steps: list[Sequence[Size]] = [[0]] * len(shape)
    looped = []
    for axis in reversed(axes):
        size = shape[axis]
        if isinstance(size, int) and (
            is_whole_unrolled or copies * size <= _SHORT_AXIS or size == 1
        ):
            steps[axis], copies = range(size), copies * size
        else:
            looped.append(axis)
    loops: list[Loop] = []
    with ExitStack() as stack:
        for axis in reversed(looped):
            handed = [each.inside for each in loops[-1].carries] if loops else initial
            loops.append(stack.enter_context(builder.loop(shape[axis], handed)))
            steps[axis] = [loops[-1].counter.size]
        for outer, inner in itertools.pairwise(loops):
            for carry, within in zip(outer.carries, inner.carries, strict=True):
                carry.next = within.final
        yield loops, list(itertools.product(*steps))


def reduced(
    builder: NestBuilder, op: Reduce, source: ArrayValue, starts: Sequence[Index]
) -> list[Scalar]:
    """Some elements of a reduction, which share their loops."""
    dtype = working = source.dtype
    is_float_sum = op.combine == "add" and dtype.kind == "f"
    lengths = tuple(source.shape[axis] for axis in op.axes)
    if is_float_sum and dtype == FLOAT32 and not is_small(lengths, _LONG_SUM):
        working = FLOAT64

    def join(total: Scalar | None, part: Scalar) -> Scalar:
        if working != dtype:
            part = builder.make("convert", working, part, detail=WIDENED)
        if total is None:
            return part
        if is_float_sum and part.kind == "multiply":
            return builder.apply("multiply_add", working, *part.operands, total)
        return builder.apply(op.combine, working, total, part)

    empty = builder.literal(neutral(op.combine, working), working)
    with _over(builder, source.shape, op.axes, [empty] * len(starts)) as (loops, visited):
        totals = []
        for position, start in enumerate(starts):
            places = (tuple(a + b for a, b in zip(start, each, strict=True)) for each in visited)
            total = loops[-1].carries[position].inside if loops else None
            for place in places:
                total = join(total, source.at(place))
            totals.append(total or empty)
        for carry, total in zip(loops[-1].carries if loops else (), totals, strict=False):
            carry.next = total
    totals = [carry.final for carry in loops[0].carries] if loops else totals
    return [each if working == dtype else builder.apply("convert", dtype, each) for each in totals]


def recipe(
    builder: NestBuilder, node: Node, op: Op, shape: Shape, sources: Sequence[ArrayValue]
) -> ElementOf:
    """How to compute an element of a fusable node. `op` and `shape` are in the nest's sizes."""
    dtype, first = node.dtype, sources[0] if sources else cast("ArrayValue", None)
    match op:
        case Zero():
            return lambda index: builder.make("zero", dtype)
        case Iota():
            return lambda index: builder.size(index[0])
        case Reduce():
            return lambda index: reduced(builder, op, first, [index])[0]
        case Transpose(axes=axes):
            return lambda index: first.at(tuple(index[axes.index(a)] for a in range(len(axes))))
        case Slice():
            return lambda index: first.at(window_index(op, index))
        case Windows():
            return lambda index: first.at(op.source(index))
        case Conform():
            return first.at
        case Reshape():
            return functools.partial(_reshaped, builder, first, node, shape)
        case Concatenate():
            return functools.partial(_concatenated, op.axis, sources)
        case Gather():
            return lambda index: first.at(selected(builder, node, first.shape, sources[1:], index))
    operands = [_stretched(builder, each, shape) for each in sources]

    def at(index: Index) -> Scalar:
        values = [operand(index) for operand in operands[: 2 if isinstance(op, Require) else None]]
        if isinstance(op, Require):
            builder.check(values[1])
        is_same = isinstance(op, Broadcast | Require)
        return values[0] if is_same else builder.apply(op.name, dtype, *values)

    return at


def _stretched(builder: NestBuilder, source: ArrayValue, shape: Shape) -> ElementOf:
    """The elements of a source broadcast to a shape. It gives up if an open size proves to be 1."""
    for own, size in zip(source.shape, shape, strict=False):
        if own not in (1, size):
            builder.require(own - size)
    moves = [own != 1 for own in source.shape]
    return lambda index: source.at(tuple(at * flag for at, flag in zip(index, moves, strict=False)))


def _reshaped(
    builder: NestBuilder, source: ArrayValue, node: Node, shape: Shape, index: Index
) -> Scalar:
    place: list[Size] = [0] * len(source.shape)
    for taken, given in reshape_groups(node.inputs[0].shape, node.shape):
        offset = flat_offset(*(tuple(each[axis] for axis in given) for each in (shape, index)))
        for axis in reversed(taken[1:]):
            size = source.shape[axis]
            if not (isinstance(offset, int) and isinstance(size, int) and size):
                builder.copy_or_refuse("it merges the axes of an array")
            offset, place[axis] = offset // size, offset % size
        if taken:
            place[taken[0]] = offset
    return source.at(tuple(place))


def _concatenated(axis: int, pieces: Sequence[ArrayValue], index: Index) -> Scalar:
    position = index[axis]
    for piece in pieces:
        if not isinstance(position, int) or not isinstance(length := piece.shape[axis], int):
            break
        if position < length:
            return piece.at(with_item(index, axis, position))
        position -= length
    raise NotScheduled("it joins large arrays")


def selected(
    builder: NestBuilder, node: Node, shape: Shape, positions: Sequence[ArrayValue], index: Index
) -> Index:
    """Where in an array of this shape a gather or a scatter finds an element of its selection."""
    op = node.op
    assert isinstance(op, Indexed)
    rank = len(common_shape(op, node.inputs[-len(positions) :]))
    at: dict[int, Size] = dict(zip(op.other_axes(len(shape)), index[rank:], strict=True))
    for axis, each in zip(op.axes, positions, strict=True):
        own = tuple(place * (size != 1) for place, size in zip(index, each.shape, strict=False))
        for place, size in zip(own, each.shape, strict=True):
            builder.require(size - 1 - place)
        found = each.at(own)
        at[axis] = builder.position(
            builder.literal(0, INT64) if found.kind == "zero" else found, shape[axis]
        )
    return tuple(at[axis] for axis in range(len(shape)))


def remembered(builder: NestBuilder, at: ElementOf) -> ElementOf:
    """A recipe that computes each element once in a block, however many paths lead to it."""

    def cached(index: Index) -> Scalar:
        known: Mapping[object, Scalar] = builder.known
        if (at, index) not in known:
            builder.known[at, index] = at(index)
        return known[at, index]

    return cached
