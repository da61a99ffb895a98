"""Finds sums of products that are matrix products, and has them computed ahead of the nest.

The product is taken over the boxes of elements that the two loads can reach, into scratch memory.
So any loops may be around the sum, in any order, and a triangle costs as much as its square.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import dimension, parameter
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node, new_trace
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import FLOAT32, FLOAT64, INT64, ArrayType
from traceonce._ir.ops.contraction import matmul, swap
from traceonce._ir.ops.shaping import Slice, reshape, transpose
from traceonce._schedule.costs import typical_count
from traceonce._schedule.nests.builder import last_iteration
from traceonce._schedule.nests.dependence import written_arrays
from traceonce._schedule.nests.estimates import typical_length
from traceonce._schedule.nests.inequalities import coefficient, highest, lowest, proves
from traceonce._schedule.nests.reductions import convert_to_sums
from traceonce._schedule.nests.statements import (
    WIDENED,
    Access,
    Array,
    Block,
    HoistedMatMul,
    Loop,
    Nest,
    Scalar,
    Store,
    replace,
    scalars_in,
    walk,
)
from traceonce._schedule.prepare import prepare

_LEAST_SIDE = 24
"""A thinner product is as fast on the nest's own vectors."""
_MOST_WASTE = 4
"""How many times the loops' work, or their results' memory, a product may take."""
_SPARE_ELEMENTS = 1 << 24


class _Axis(NamedTuple):
    """The elements along one axis of an operand that a load can reach."""

    position: Size
    first: Size
    length: Size
    step: int = 1


def extract_products(nest: Nest) -> None:
    for around in list(_loop_paths(nest.body, ())):
        loop = around[-1]
        for store in [each for each in loop.body if isinstance(each, Store)]:
            _extract_from_store(nest, around, store)
        for carry in loop.carries if len(around) > 1 else ():
            factors = _factors(carry.next, carry.inside)
            if factors and (element := _product(nest, around, loop, factors)):
                depth, dtype = carry.final.depth, carry.final.dtype
                made = [Scalar("load", element.array.dtype, (), element, depth)]
                if element.array.dtype != dtype:
                    made.append(Scalar("convert", dtype, (made[-1],), None, depth))
                made.append(Scalar("add", dtype, (carry.initial, made[-1]), None, depth))
                block = around[-2].body
                block[block.index(loop) : block.index(loop)] = made
                replace(walk(nest.body), {carry.final: made[-1]})


def _loop_paths(block: Block, around: tuple[Loop, ...]) -> Iterator[tuple[Loop, ...]]:
    """Each counted loop that no branch is around, after the loops that are."""
    for statement in block:
        if isinstance(statement, Loop) and statement.extent is not None:
            yield (*around, statement)
            yield from _loop_paths(statement.body, (*around, statement))


def _factors(value: Scalar, total: Scalar | None = None) -> tuple[Access, Access] | None:
    """The two elements whose product a value adds to `total`, or to anything."""
    if value.kind == "multiply_add":
        pairs = [(value.operands[:2], value.operands[2])]
    else:
        sides = (value.operands, value.operands[::-1]) if value.kind == "add" else ()
        terms = ((x.operands[0] if x.detail is WIDENED else x, other) for x, other in sides)
        pairs = [(x.operands, other) for x, other in terms if x.kind == "multiply"]
    for (left, right), other in pairs:
        if left.kind == right.kind == "load" and total in (None, other):
            return (left.detail, right.detail) if left.dtype in (FLOAT32, FLOAT64) else None
    return None


def _extract_from_store(nest: Nest, around: Sequence[Loop], store: Store) -> None:
    """Move `c[i, j] += a[i, k] * b[k, j]` out of its loops, to loops of its own without `k`."""
    moving = scalars_in(*store.access.at)
    kept = [loop for loop in around if loop.counter in moving]
    extents = [loop.extent for loop in around if loop.extent is not None]
    fixed = {*scalars_in(*extents, *store.access.array.shape), *moving} - {x.counter for x in kept}
    statements = written_arrays(nest.root).get(store.access.array)
    if len(kept) != len(around) - 1 or any(each.depth for each in fixed) or not statements:
        return
    start = next((x for x in store.value.operands if _is_start_of(x, store)), None)
    factors = start and _factors(store.value, start)
    (summed,) = set(around) - set(kept)
    if not factors or factors[0].array.dtype != store.value.dtype:
        return
    if not _axes(nest, around, summed, factors):
        return
    if not (store.is_sum or convert_to_sums(nest, statements)):
        return
    element = _product(nest, around, summed, factors)
    assert element is not None
    around[-1].body.remove(store)
    block, counters, end = nest.body, {}, len(nest.body)
    for depth, old in enumerate(kept, 1):
        counter = counters[old.counter] = Scalar("counter", INT64, (), None, depth)
        counter.detail = Loop(counter, old.extent, old.origin, old.is_users)
        block.append(counter.detail)
        block = counter.detail.body
    value = Scalar("load", element.array.dtype, (), element, len(kept))
    block += [value, Store(store.access, value, is_sum=True)]
    replace(walk(nest.body[end:]), counters)


def _is_start_of(value: Scalar, store: Store) -> bool:
    """Whether a value is what a store's element held, or stands for that in a store that adds."""
    if store.is_sum:
        return bool(value.number == 0)
    return value.kind == "load" and value.detail[:2] == store.access[:2]


def _axes(
    nest: Nest, around: Sequence[Loop], summed: Loop, factors: Sequence[Access]
) -> list[list[_Axis]] | None:
    """The box of each operand, if their product can be computed beforehand and is worth it."""
    written = written_arrays(nest.root)
    ranges = {loop.counter: last_iteration(loop) for loop in around}
    boxes = []
    for access in factors:
        array, box = access.array, [_axis(each, summed, ranges) for each in access.at]
        if array in written or (array.node is None and array.result is None):
            return None
        found = [axis for axis in box if axis is not None]
        bounds = scalars_in(*(size for axis in found for size in (axis.first, axis.length)))
        if len(found) < len(box) or any(each.depth for each in bounds):
            return None
        if sum(summed.counter in scalars_in(axis.position) for axis in found) != 1:
            return None
        if not all(_is_filled(axis, ranges) for axis in found):
            return None
        boxes.append(found)
    batch, rows, columns = (
        typical_count(x.length for x in group) for group in _groups(boxes, summed)
    )
    iterations = math.prod(typical_length(loop) for loop in around if loop is not summed)
    stored = max((typical_count(x.shape) for x in written if x.result is not None), default=0)
    is_thick = min(rows, columns, typical_length(summed)) >= _LEAST_SIDE
    if batch > 1:  # A stack of matrices whose sizes are open is most often one of tiny ones.
        is_thick &= isinstance(summed.extent, int)
    is_dense = batch * rows * columns <= _MOST_WASTE * min(iterations, stored)
    return boxes if is_thick and is_dense else None


def _is_filled(axis: _Axis, ranges: dict[Scalar, Size | None]) -> bool:
    """Whether an axis that follows several loops is only as long as one, unlike a band's."""
    lasts = [ranges[each] for each in scalars_in(axis.position) if each in ranges]
    longest = (highest(each, ranges) for each in lasts if each is not None)
    return len(lasts) < 2 or any(x is not None and proves((), x + 1 - axis.length) for x in longest)


def _axis(position: Size, summed: Loop, ranges: dict[Scalar, Size | None]) -> _Axis | None:
    step = coefficient(position, summed.counter)
    if step == 0:
        first, last = lowest(position, ranges), highest(position, ranges)
        return None if first is None or last is None else _Axis(position, first, last - first + 1)
    if not isinstance(step, int) or summed.extent is None:
        return None
    return _Axis(position, position - step * summed.counter.size, summed.extent, step)


def _groups(boxes: Sequence[Sequence[_Axis]], summed: Loop) -> list[list[_Axis]]:
    """The axes that both operands have, and those that only the first has, and only the second."""
    left, right = (
        [x for x in box if summed.counter not in scalars_in(x.position)] for box in boxes
    )
    shared = [axis for axis in left if left.count(axis) == right.count(axis) == 1]
    return [shared, *([axis for axis in side if axis not in shared] for side in (left, right))]


def _product(
    nest: Nest, around: Sequence[Loop], summed: Loop, factors: Sequence[Access]
) -> Access | None:
    """Add a product to the nest, and return its element that stands for the sum."""
    if (boxes := _axes(nest, around, summed, factors)) is None:
        return None
    batch, *sides = _groups(boxes, summed)
    axes = [*batch, *sides[0], *sides[1]]
    result = Array(factors[0].array.dtype, tuple(axis.length for axis in axes))
    given: dict[Size | Array, Node] = {}

    def size(each: Size) -> Size:
        if not isinstance(each, int) and each not in given:
            given[each] = dimension()
        return each if isinstance(each, int) else sizes.of(given[each])

    def matrices(array: Array, box: list[_Axis], own: list[_Axis]) -> Node:
        shape = tuple(map(size, array.shape))
        if array not in given:
            given[array] = parameter(ArrayType(array.dtype, shape))
        firsts, counts = (tuple(size(axis[part]) for axis in box) for part in (1, 2))
        part = Slice(firsts, tuple(axis.step for axis in box), counts)(given[array])
        order = [box.index(axis) for axis in batch] + [at for at, x in enumerate(box) if x in own]
        order += [at for at in range(len(box)) if at not in order]
        merged = (sizes.product(size(axis.length) for axis in group) for group in (batch, own))
        return reshape(transpose(part, order), (*merged, counts[order[-1]]))

    for access, box in zip(factors, boxes, strict=True):
        for axis, length in zip(box, access.array.shape, strict=True):
            ends = axis.first, axis.first + axis.step * (axis.length - 1)
            nest.margins += [axis.length - 1, *ends, *(length - 1 - end for end in ends)]
    stored = (x.shape for x in written_arrays(nest.root) if x.result is not None)
    room = _MOST_WASTE * sum(map(sizes.product, stored)) + _SPARE_ELEMENTS
    nest.margins.append(room - sizes.product(result.shape))
    with new_trace():
        left, right = map(matrices, (each.array for each in factors), boxes, sides)
        product = matmul(left, swap(right))
        graph = Graph(given.values(), [product])
    nest.products.append(HoistedMatMul(prepare(graph), tuple(given), result))
    return Access(result, tuple(axis.position - axis.first for axis in axes))
