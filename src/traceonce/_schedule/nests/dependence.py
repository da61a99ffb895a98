"""The dependence test: whether two iterations of a loop can touch one element."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from traceonce._ir.graph import sizes
from traceonce._ir.graph.sizes import Size
from traceonce._schedule.loops import Index
from traceonce._schedule.nests.inequalities import coefficient, contradict, proves
from traceonce._schedule.nests.statements import (
    Access,
    Allocate,
    Array,
    Loop,
    Scalar,
    Statement,
    Store,
    access_of,
    scalars_in,
    walk,
)

_MOST_BARRIERS = 3
_MOST_PAIRS = 400


class Conflict(NamedTuple):
    """A store, and an access that may touch the same element in another iteration."""

    store: Access
    other: Access
    is_read: bool


def written_arrays(loop: Loop) -> dict[Array, list[Statement]]:
    """The loads and stores of each array that a loop writes, unless each iteration has its own."""
    found: dict[Array, list[Statement]] = collections.defaultdict(list)
    private = {each.array for each in walk(loop.body) if isinstance(each, Allocate)}
    for statement in walk(loop.body):
        if (access := access_of(statement)) is not None and access.array not in private:
            found[access.array].append(statement)
    return {array: all_ for array, all_ in found.items() if any(isinstance(x, Store) for x in all_)}


def is_invariant(loop: Loop, *expressions: Size) -> bool:
    return all(each.depth < loop.counter.depth for each in scalars_in(*expressions))


def find_conflict(
    loop: Loop, statements: Sequence[Statement], barriers: list[Size]
) -> Conflict | None:
    """A conflict among the accesses of one array. One that a barrier avoids adds it to the list."""
    stores = [each.access for each in statements if isinstance(each, Store)]
    loads = [each.detail for each in statements if isinstance(each, Scalar)]
    pairs = itertools.chain(
        (Conflict(one, other, is_read=True) for one, other in itertools.product(stores, loads)),
        (
            Conflict(one, other, is_read=False)
            for one, other in itertools.combinations_with_replacement(stores, 2)
        ),
    )
    budget = _MOST_PAIRS
    for pair in pairs:
        if _have_own_places(loop, pair.store.at, pair.other.at):
            continue
        if (budget := budget - 1) < 0:
            return pair
        if _may_precede(loop, pair.store, pair.other) or _may_precede(loop, pair.other, pair.store):
            barrier = _barrier(loop, pair.store.at, pair.other.at)
            if barrier is None or len({barrier, *barriers}) > _MOST_BARRIERS:
                return pair
            barriers += [barrier] * (barrier not in barriers)
    return None


def reads_own_writes(loop: Loop, array: Array) -> bool:
    """Whether an iteration may load what an earlier one has stored."""
    statements = written_arrays(loop).get(array, [])
    return any(
        not _have_own_places(loop, store.access.at, load.detail.at)
        and _may_precede(loop, store.access, load.detail)
        for store, load in itertools.product(statements, repeat=2)
        if isinstance(store, Store) and isinstance(load, Scalar)
    )


def may_touch(access: Access, index: Index) -> bool:
    """Whether an access may be to the element at an index that does not move around it."""
    return not contradict(access.facts, _equations(access.at, index))


def _have_own_places(loop: Loop, first: Index, second: Index) -> bool:
    """The usual case: along some axis both are at one place, which moves with the loop alone."""
    for one, other in zip(first, second, strict=True):
        step = coefficient(one, loop.counter) if one == other else None
        if isinstance(step, int) and step and is_invariant(loop, one - step * loop.counter.size):
            return True
    return False


def _may_precede(loop: Loop, first: Access, second: Access) -> bool:
    """Whether `second` may touch an element that `first` touched in an earlier iteration."""

    @functools.cache
    def later(symbol: Scalar) -> Size:
        if symbol.depth < loop.counter.depth:
            return sizes.of(symbol)
        return sizes.of(Scalar(symbol.kind, symbol.dtype, (), symbol.detail, symbol.depth))

    def renamed(expressions: Iterable[Size]) -> list[Size]:
        return [x if is_invariant(loop, x) else sizes.substitute(x, later) for x in expressions]

    one, other = _delinearized(loop, first, second)
    claims = [later(loop.counter) - loop.counter.size - 1, *_equations(one, renamed(other))]
    return not contradict([*first.facts, *renamed(second.facts)], claims)


def _equations(first: Sequence[Size], second: Sequence[Size]) -> Iterator[Size]:
    for one, other in zip(first, second, strict=True):
        yield from (one - other, other - one)


def _delinearized(loop: Loop, first: Access, second: Access) -> tuple[list[Size], list[Size]]:
    """Both indices, with each position like `i * n + j` split in two, which makes it linear."""
    pending = list(zip(first.at, second.at, strict=True))
    done = []
    while pending:
        pair = pending.pop()
        steps = (coefficient(pair[0], x) for x in scalars_in(pair[0]) if x.kind == "counter")
        strides = (
            x for x in steps if x is not None and sizes.as_factor(x) and is_invariant(loop, x)
        )
        for stride in strides:
            rows, columns = zip(*(_divided(each, stride) for each in pair), strict=True)
            if all(
                proves(access.facts, column) and proves(access.facts, stride - 1 - column)
                for access, column in zip((first, second), columns, strict=True)
            ):
                pending += [rows, columns]
                break
        else:
            done.append(pair)
    return [pair[0] for pair in done], [pair[1] for pair in done]


def _divided(size: Size, stride: Size) -> tuple[Size, Size]:
    """The multiple of a one-factor stride in a size, and the rest."""
    factor = sizes.as_factor(stride)
    quotient = sizes.from_terms(
        (term[: term.index(factor)] + term[term.index(factor) + 1 :], count)
        for term, count in sizes.terms(size).items()
        if factor is not None and factor in term
    )
    return quotient, size - quotient * stride


def _barrier(loop: Loop, first: Index, second: Index) -> Size | None:
    """The one iteration in which a moving index crosses a fixed one, as at a pivot's row."""
    for pair in zip(first, second, strict=True):
        for moving, fixed in (pair, pair[::-1]):
            step = coefficient(moving, loop.counter)
            if step == 1 or step == -1:
                start = moving - step * loop.counter.size
                if is_invariant(loop, start, fixed):
                    return (fixed - start) * step
    return None
