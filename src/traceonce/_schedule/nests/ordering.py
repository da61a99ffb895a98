"""Reorders independent iterations so that they go through memory forwards, and along its rows."""

from __future__ import annotations

from traceonce._ir.graph.types import INT64
from traceonce._schedule.nests.inequalities import coefficient
from traceonce._schedule.nests.statements import (
    Fold,
    Loop,
    Nest,
    Scalar,
    Store,
    access_of,
    can_give_up,
    loops_in,
    replace,
    scalars_in,
    walk,
)


def reorder(nest: Nest) -> None:
    loops = list(loops_in(nest.body))
    for _ in loops:  # A bubble sort, by how far each loop's iterations are apart in memory.
        if not [loop for loop in loops if _interchange(loop)]:
            break
    for loop in filter(_is_free, loops):
        _reverse_if_descending(loop)


def _is_free(loop: Loop) -> bool:
    """Whether nothing but the rounding of sums depends on the order of the iterations."""
    is_tied = loop.obstacle is not None or bool(loop.tests) or loop.is_ordered
    return not is_tied and all(isinstance(each, Fold) for each in loop.reductions)


def _interchange(outer: Loop) -> bool:
    """Swap a loop with the one inside it, if that is valid and the outer has shorter strides."""
    before, inner = outer.body[:-1], outer.body[-1] if outer.body else None
    if not isinstance(inner, Loop) or inner.extent is None or outer.carries or inner.carries:
        return False
    sunk = [each for each in before if isinstance(each, Scalar) and not can_give_up(each)]
    is_rectangular = all(each.depth < outer.counter.depth for each in scalars_in(inner.extent))
    if len(sunk) < len(before) or not (is_rectangular and _is_free(outer) and _is_free(inner)):
        return False
    written = {each.access.array for each in walk(inner.body) if isinstance(each, Store)}
    if any(each.kind == "load" and each.detail.array in written for each in sunk):
        return False
    if _preference(outer, inner) <= 0:
        return False
    for each in sunk:
        each.depth += 1
    outer.body, inner.body = [inner], [*sunk, *inner.body]
    for name in ("counter", "extent", "origin", "is_users"):
        one, other = getattr(outer, name), getattr(inner, name)
        setattr(outer, name, other)
        setattr(inner, name, one)
    outer.counter.depth, inner.counter.depth = inner.counter.depth, outer.counter.depth
    outer.counter.detail, inner.counter.detail = outer, inner
    return True


def _preference(outer: Loop, inner: Loop) -> int:
    """The votes for a swap: an access has one, and a store two, for the order of its own axes."""
    total = 0
    for statement in walk(inner.body):
        index = access.at if (access := access_of(statement)) else ()
        axes = [
            [a for a, at in enumerate(index) if x.counter in scalars_in(at)] for x in (outer, inner)
        ]
        if all(axes) and axes[0][0] != axes[1][0]:
            total += (1 if axes[0][0] > axes[1][0] else -1) * (1 + isinstance(statement, Store))
    return total


def _reverse_if_descending(loop: Loop) -> None:
    """Reverse a loop that goes down through memory."""
    accesses = filter(None, map(access_of, walk(loop.body)))
    steps = [coefficient(each.at[-1], loop.counter) for each in accesses if each.at]
    if steps.count(-1) <= steps.count(1):
        return
    assert loop.extent is not None
    old, loop.counter = loop.counter, Scalar("counter", INT64, (), loop, loop.counter.depth)
    mirrored = Scalar("size", INT64, (), loop.extent - 1 - loop.counter.size, old.depth)
    replace(walk([loop]), {old: mirrored})
    loop.body.insert(0, mirrored)
