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
    MOST_LANES,
    Access,
    Allocate,
    Array,
    Loop,
    RuntimeTests,
    Scalar,
    Statement,
    Store,
    access_of,
    loops_in,
    scalars_in,
    walk,
)

_MOST_SPLIT_POINTS = 3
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
    loop: Loop, statements: Sequence[Statement], tests: RuntimeTests
) -> Conflict | None:
    """A conflict among the accesses of one array. One that a test avoids adds it to `tests`."""
    for count, (first, second) in enumerate(_doubtful_pairs(loop, statements)):
        one, other = _access(first), _access(second)
        if count < _MOST_PAIRS:
            if not (_may_precede(loop, one, other) or _may_precede(loop, other, one)):
                continue
            split_point = _split_point(loop, one.at, other.at)
            if (
                split_point is not None
                and len({split_point, *tests.split_points}) <= _MOST_SPLIT_POINTS
            ):
                tests.split_points[split_point] = None
                continue
            gaps = (
                a - b for a, b in zip(one.at, other.at, strict=True) if is_invariant(loop, a, b)
            )
            if (gap := next((x for x in gaps if x != 0 and _is_given(x)), None)) is not None:
                tests.margins.append(gap * gap - 1)
                continue
        if isinstance(first, Store):
            return Conflict(one, other, is_read=not isinstance(second, Store))
        return Conflict(other, one, is_read=True)
    return None


def allows_lockstep(loop: Loop, statements: Sequence[Statement], tests: RuntimeTests) -> bool:
    """Whether lanes keep the order of an array's accesses, by doing each statement together.

    They do unless a statement must come before an earlier one, in an iteration soon after.
    """
    if not {*statements}.isdisjoint(x for inner in loops_in(loop.body) for x in walk(inner.body)):
        return False
    for count, (first, second) in enumerate(_doubtful_pairs(loop, statements)):
        one, other = _access(first), _access(second)
        if count >= _MOST_PAIRS:
            return False
        if first is not second and _may_precede(loop, other, one):
            lead = _lead(loop, one.at, other.at)
            margin = -1 if lead is None else lead * (lead + MOST_LANES)
            if isinstance(margin, int) and margin < 0:
                return False
            tests.margins.append(margin)
    return True


def _access(statement: Statement) -> Access:
    access = access_of(statement)
    assert access is not None
    return access


def _doubtful_pairs(
    loop: Loop, statements: Sequence[Statement]
) -> Iterator[tuple[Statement, Statement]]:
    """The pairs with a store, each in program order, that are not plainly independent."""
    for first, second in itertools.combinations_with_replacement(statements, 2):
        has_store = isinstance(first, Store) or isinstance(second, Store)
        if has_store and not _have_own_places(loop, _access(first).at, _access(second).at):
            yield first, second


def _is_given(size: Size) -> bool:
    """Whether a size is known before the nest."""
    return not any(each.depth for each in scalars_in(size))


def _lead(loop: Loop, first: Index, second: Index) -> Size | None:
    """How many iterations sooner than `second` the index `first` reaches each element."""
    for one, other in zip(first, second, strict=True):
        step = coefficient(one, loop.counter)
        if step in (1, -1) and _is_given(one - other):
            assert step is not None
            if is_invariant(loop, one - step * loop.counter.size):
                return (one - other) * step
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
    for place, other in zip(first, second, strict=True):
        if (one := place) != other:
            continue
        wrapped = sizes.as_factor(one)
        if isinstance(wrapped, Scalar) and wrapped.kind in ("lookup", "wrap", "remainder"):
            # Positions that wrap around are distinct for as long as one lap takes.
            lap = wrapped.detail if wrapped.kind == "lookup" else wrapped.operands[1].size
            one = wrapped.operands[0].size
            if loop.extent is None or coefficient(one, loop.counter) not in (1, -1):
                continue
            if not (is_invariant(loop, lap) and proves(loop.facts, lap - loop.extent)):
                continue
        step = coefficient(one, loop.counter)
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


def _split_point(loop: Loop, first: Index, second: Index) -> Size | None:
    """The one iteration in which a moving index crosses a fixed one, as at a pivot's row."""
    for pair in zip(first, second, strict=True):
        for moving, fixed in (pair, pair[::-1]):
            step = coefficient(moving, loop.counter)
            if step == 1 or step == -1:
                start = moving - step * loop.counter.size
                if is_invariant(loop, start, fixed):
                    return (fixed - start) * step
    return None
