"""Finds arrays and scalars that are written before they are read, so old contents do not matter.

Each iteration can have its own copy of such a work array, and such a result needs no first fill.
"""

from __future__ import annotations

import itertools
from collections.abc import Container, Sequence
from typing import TypeAlias

from traceonce._ir.graph.sizes import Size
from traceonce._schedule.nests.builder import last_iteration
from traceonce._schedule.nests.dependence import is_invariant, written_arrays
from traceonce._schedule.nests.inequalities import coefficient, proves
from traceonce._schedule.nests.reductions import Users, update_of
from traceonce._schedule.nests.statements import (
    Access,
    Allocate,
    Array,
    Block,
    Branch,
    Carry,
    Check,
    Loop,
    Nest,
    Scalar,
    Store,
    access_of,
    blocks_of,
    loops_in,
    replace,
    walk,
)

_MOST_BOXES = 32

Box: TypeAlias = tuple[tuple[Size, Size], ...]
"""The first and the last position along each axis."""


def privatize(nest: Nest, unused: Container[int]) -> None:
    """Move each such array, if nothing reads it after the nest, into the innermost loop it can."""
    for position, scalars in nest.results.items():
        if position in unused:
            scalars[:] = [nest.literal(0, each.dtype) for each in scalars]
    carries = (carry for loop in loops_in(nest.body) for carry in loop.carries)
    replace(walk(nest.body), {x.inside: x.initial for x in carries if x.next is x.inside})
    for block in [block for each in walk(nest.body) for block in blocks_of(each)]:
        checked = {each.condition for each in block if isinstance(each, Check)}
        for loop in (each for each in block if isinstance(each, Loop)):
            _reset_carries(nest, loop, checked)
    for array, statements in written_arrays(nest.root).items():
        if array.result not in unused:
            continue
        for loop in reversed(list(loops_in([nest.root]))):
            holds_all = written_arrays(loop).get(array) == statements
            if holds_all and _written_before_read(loop.body, array, []) is not None:
                own = Array(array.dtype, array.shape)
                loop.body.insert(0, Allocate(own))
                for each in statements:
                    if isinstance(each, Store):
                        each.access = each.access._replace(array=own)
                    elif isinstance(each, Scalar):
                        each.detail = each.detail._replace(array=own)
                break


def _reset_carries(nest: Nest, loop: Loop, checked: Container[Scalar]) -> None:
    """Cut off from an outer loop the carries that an inner one is sure to assign.

    A variable that may be unbound has a flag, which is checked where it is used. If that starts
    false each time, the nest gives up unless the variable was assigned this time.
    """
    users = Users(loop)

    def conditions(carry: Carry) -> tuple[Scalar, object] | None:
        """A carry's new value and when it takes that, if nothing else reads the old one."""
        if not users.of(carry.inside):
            return carry.next, frozenset()
        found = update_of(carry, users)
        is_alone = found and all({*users.of(x)} <= {*found[2], carry} for x in found[2])
        return found[:2] if found and is_alone else None

    inherited = (each for each in loop.carries if each.initial.kind == "carried")
    updates = {each: found for each in inherited if (found := conditions(each))}
    sure = {when for x, (new, when) in updates.items() if x.final in checked and new.number is True}
    if (
        loop.carries[0].initial.number
        if loop.extent is None
        else proves(loop.facts, loop.extent - 1)
    ):
        sure.add(frozenset())
    for carry, (_, when) in updates.items():
        if when in sure:
            carry.initial = nest.literal(0, carry.initial.dtype)


def overwritten_results(nest: Nest) -> list[int]:
    """The positions of the results that the nest writes in full, reading only what it wrote."""
    positions = []
    for array in written_arrays(nest.root):
        if array.result is not None:
            for box in _written_before_read(nest.body, array, []) or ():
                sides = zip(box, array.shape, strict=True)
                margins = (x for (first, last), size in sides for x in (-first, last + 1 - size))
                if all(proves(nest.root.facts, margin) for margin in margins):
                    positions.append(array.result)
    return positions


def _written_before_read(block: Block, array: Array, known: Sequence[Box]) -> list[Box] | None:
    """The boxes that a block is sure to write. None if it may read outside them and `known`."""
    written: list[Box] = []
    for statement in block:
        access = access_of(statement)
        if access is not None and access.array is array:
            if isinstance(statement, Store):
                written = _joined([*written, tuple((at, at) for at in access.at)])
            elif not any(_contains(box, access) for box in (*known, *written)):
                return None
        elif isinstance(statement, Branch):
            arms = [_written_before_read(x, array, [*known, *written]) for x in statement.arms]
            if arms[0] is None or arms[1] is None:
                return None
            written = _joined([*written, *(box for box in arms[0] if box in arms[1])])
        elif isinstance(statement, Loop):
            inside = _written_before_read(statement.body, array, [*known, *written])
            if inside is None:
                return None
            written = _joined([*written, *filter(None, (_swept(x, statement) for x in inside))])
    return written


def _contains(box: Box, access: Access) -> bool:
    sides = zip(box, access.at, strict=True)
    return all(
        proves(access.facts, at - x) and proves(access.facts, y - at) for (x, y), at in sides
    )


def _swept(box: Box, loop: Loop) -> Box | None:
    """What a loop writes, if each iteration writes the next box along one axis."""
    moving = [axis for axis, ends in enumerate(box) if not is_invariant(loop, *ends)]
    if len(moving) != 1 or (last := last_iteration(loop)) is None:
        return None
    (axis,), (low, high) = moving, box[moving[0]]
    width = high - low + 1
    start = low - width * loop.counter.size
    if coefficient(low, loop.counter) != width or not is_invariant(loop, start, width):
        return None
    if not proves(loop.facts, width):
        return None
    return (*box[:axis], (start, start + width * (last + 1) - 1), *box[axis + 1 :])


def _joined(boxes: list[Box]) -> list[Box]:
    """The boxes, with each two that lie end to end made one."""
    for one, other in itertools.permutations(boxes, 2):
        apart = [axis for axis, ends in enumerate(one) if ends != other[axis]]
        if len(apart) == 1 and one[axis := apart[0]][1] + 1 == other[axis][0]:
            whole = (*one[:axis], (one[axis][0], other[axis][1]), *one[axis + 1 :])
            return _joined([whole, *(box for box in boxes if box not in (one, other))])
    return boxes[-_MOST_BOXES:]
