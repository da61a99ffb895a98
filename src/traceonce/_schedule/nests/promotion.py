"""Scalar promotion: an element that a loop keeps updating becomes one of its carries."""

from __future__ import annotations

from traceonce._ir.graph import sizes
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import BOOL, INT64
from traceonce._schedule.loops import Index
from traceonce._schedule.nests.builder import is_inside, last_iteration
from traceonce._schedule.nests.dependence import is_invariant, may_touch, written_arrays
from traceonce._schedule.nests.inequalities import coefficient
from traceonce._schedule.nests.statements import (
    Access,
    Block,
    Branch,
    Carry,
    Loop,
    Nest,
    Scalar,
    Statement,
    Store,
    access_of,
    blocks_of,
    replace,
    walk,
)


def promote_all(nest: Nest, block: Block) -> None:
    """Promote what can be in each loop of a block, out of the outermost loops first."""
    for statement in list(block):
        if isinstance(statement, Loop):
            promote(nest, block, statement)
        for inner in blocks_of(statement):
            promote_all(nest, inner)


def promote(nest: Nest, block: Block, loop: Loop) -> None:
    """Move the loads and stores of each fixed element out of a loop, into the block around it."""
    for array, statements in written_arrays(loop).items():
        places = {x.access.at: x for x in statements if isinstance(x, Store)}
        for index, store in places.items():
            if not is_invariant(loop, *index) or not is_inside(loop.facts, array, index):
                continue
            accesses = {x: access for x in statements if (access := access_of(x)) is not None}
            own = {x for x, access in accesses.items() if access.at == index}
            others = (access for x, access in accesses.items() if x not in own)
            if store.is_sum or not any(may_touch(access, index) for access in others):
                _Promotion(nest, own).move(block, loop, store)


def carry_recurrences(nest: Nest, block: Block) -> None:
    """In serial loops, take what the last iteration stored from a register, and not from memory."""
    for statement in list(block):
        for inner in blocks_of(statement):
            carry_recurrences(nest, inner)
        if isinstance(statement, Loop) and statement.obstacle:
            for statements in written_arrays(statement).values():
                store, *others = (each for each in statements if isinstance(each, Store))
                if not others and not store.is_sum and store in statement.body:
                    _carry_stored(nest, block, statement, store)


def _carry_stored(nest: Nest, block: Block, loop: Loop, store: Store) -> None:
    def at(index: Index, iteration: Size) -> Index:
        def value(symbol: Scalar) -> Size:
            return iteration if symbol is loop.counter else sizes.of(symbol)

        return tuple(sizes.substitute(each, value) for each in index)

    array, index, value = store.access.array, store.access.at, store.value
    steps = [coefficient(each, loop.counter) for each in index]
    last = last_iteration(loop)
    if last is None or not all(isinstance(x, int) for x in steps) or not any(steps):
        return
    loads = {x.detail[:2]: x for x in loop.body if isinstance(x, Scalar) and x.kind == "load"}
    while is_invariant(loop, *at(index, 0)):
        index = at(index, loop.counter.size - 1)
        if (load := loads.get((array, index))) is None:
            return
        first = load.detail._replace(at=at(index, 0), facts=loop.facts)
        # A check inside the loop may be all that keeps the load inside the array.
        if not is_inside([*loop.facts, last], array, first.at):
            return
        loop.carries.append(carry := Carry(_load_ahead(nest, block, loop, first), load.depth))
        carry.next, value = value, carry.inside
        replace(walk([loop]), {load: carry.inside})


def _load_ahead(nest: Nest, block: Block, loop: Loop, access: Access) -> Scalar:
    """Load an element just before a loop, unless that has no iteration to read it."""
    dtype, depth, place = access.array.dtype, loop.counter.depth - 1, block.index(loop)
    length = Scalar("size", INT64, (), loop.extent, depth)
    runs = Scalar("less", BOOL, (nest.literal(0, INT64), length), None, depth)
    load = Scalar("load", dtype, (), access, depth + 1)
    value = Scalar("merge", dtype, (runs, load, nest.additive_identity(dtype)), None, depth)
    block[place:place] = [length, runs, Branch(runs, ([load], []), [value])]
    return value


class _Promotion:
    """Replaces the loads and stores of one element by the values that pass through it."""

    def __init__(self, nest: Nest, accesses: set[Statement]) -> None:
        self._nest, self._accesses = nest, accesses
        self._loaded: dict[Scalar, Scalar] = {}

    def move(self, block: Block, loop: Loop, store: Store) -> None:
        access: Access = store.access._replace(facts=loop.facts)
        dtype, depth = access.array.dtype, loop.counter.depth - 1
        first = (
            self._nest.additive_identity(dtype)
            if store.is_sum
            else Scalar("load", dtype, (), access, depth)
        )
        last = self._through([loop], first, depth)
        place = block.index(loop)
        block[place : place + 1] = [
            *[first] * (not store.is_sum),
            loop,
            Store(access, last, store.is_sum),
        ]
        replace(walk(block), self._loaded)

    def _through(self, block: Block, value: Scalar, depth: int) -> Scalar:
        """The element's value after a block, given that before it."""
        kept: Block = []
        for statement in block:
            if statement not in self._accesses:
                kept.append(statement)
                if not self._accesses.isdisjoint(walk([statement])):
                    value = self._through_control(statement, value, depth)
            elif isinstance(statement, Scalar):
                self._loaded[statement] = value
            elif isinstance(statement, Store) and statement.is_sum:
                kept.append(
                    value := Scalar("add", value.dtype, (value, statement.value), None, depth)
                )
            elif isinstance(statement, Store):
                value = statement.value
        block[:] = kept
        return value

    def _through_control(self, statement: Statement, value: Scalar, depth: int) -> Scalar:
        if isinstance(statement, Branch):
            one, other = (self._through(arm, value, depth + 1) for arm in statement.arms)
            if one is other:
                return one
            statement.merges.append(
                Scalar("merge", value.dtype, (statement.condition, one, other), None, depth)
            )
            return statement.merges[-1]
        assert isinstance(statement, Loop)
        if not any(isinstance(x, Store) and x in self._accesses for x in walk(statement.body)):
            return self._through(statement.body, value, depth + 1)
        statement.carries.append(carry := Carry(value, depth + 1))
        carry.next = self._through(statement.body, carry.inside, depth + 1)
        return carry.final
