"""Chooses the loops that run on vectors: at most one on each path, wherever that costs least.

Any loop with independent iterations will do, not just an innermost one. Each lane then runs the
loops inside it with its own carries, which interchanges the loops and tiles them in registers.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Container, Iterator
from typing import NamedTuple, TypeAlias

from traceonce._ir.graph import sizes
from traceonce._ir.graph.sizes import Size, is_small
from traceonce._schedule.nests.estimates import scalar_cost, typical_length
from traceonce._schedule.nests.inequalities import coefficient
from traceonce._schedule.nests.statements import (
    MOST_LANES,
    Access,
    Allocate,
    Array,
    Block,
    Branch,
    Loop,
    Nest,
    Scalar,
    Statement,
    Store,
    TransposedCopy,
    Vectors,
    access_of,
    blocks_of,
    loops_in,
    scalars_in,
    uses,
    walk,
)
from traceonce._schedule.toposort import topological_order

Varying: TypeAlias = Container[Scalar | Array | Loop]

LARGEST_PRIVATE = 256
"""Each lane has its own scratch arrays, so they must be small."""
_LEAST_REUSE = 8
"""A transposed copy pays if each element is read this often."""
_FOLD, _LATENCY, _SCATTER = 10, 6, 8
_IDLING, _IDLING_WITH_REFILL = 2.5, 1.4
"""How much longer a loop takes because its lanes do not all finish together."""
_LIGHT, _HEAVY = 16, 250


class Machine(NamedTuple):
    """What a schedule needs to know of a processor."""

    vector_bits: int
    registers: int
    can_mask: bool
    """Whether one instruction loads or stores only some lanes."""


class Pattern(enum.Enum):
    """Where the lanes of an access lie."""

    UNIFORM = "at one place"
    ADJACENT = "side by side"
    MOSTLY_ADJACENT = "side by side, but for a wrap or a clamp"
    STRIDED = "a stride apart"
    SCATTERED = "anywhere"


def varying_in(loop: Loop, *given: Scalar) -> frozenset[Scalar | Array | Loop]:
    """What differs between lanes, if each takes one iteration of a loop and the `given` differ."""
    found: set[Scalar | Array | Loop] = {loop.counter, *(each.inside for each in loop.carries)}
    found.update(given)
    statements, before = list(walk(loop.body)), 0
    while before != (before := len(found)):
        for statement in statements:
            access, differs = access_of(statement), not found.isdisjoint(uses(statement))
            if isinstance(statement, Scalar) and (differs or (access and access.array in found)):
                found.add(statement)
            elif isinstance(statement, Allocate):
                found.add(statement.array)
            elif isinstance(statement, Loop):
                found.update([statement] * differs)
                for carry in statement.carries:
                    if differs or not found.isdisjoint(uses(carry.inside)):
                        found |= {carry.inside, carry.final}
    return frozenset(found)


def split_offset(access: Access, loop: Loop, varying: Varying) -> tuple[Size, Size, Size]:
    """An access's offset as a uniform part, a stride along the loop, and any other varying part."""
    parts: tuple[list[tuple[sizes.Monomial, int]], ...] = ([], [], [])
    for term, count in sizes.terms(access.offset).items():
        moving = [x for x in term if any(s in varying for s in scalars_in(sizes.of(x)))]
        if moving == [loop.counter] and not (loop.vectors and loop.vectors.refilled):
            parts[1].append((tuple(each for each in term if each is not loop.counter), count))
        else:
            parts[2 if moving else 0].append((term, count))
    first, stride, rest = map(sizes.from_terms, parts)
    return first, stride, rest


def pattern_of(access: Access, loop: Loop, varying: Varying) -> Pattern:
    _, stride, rest = split_offset(access, loop, varying)
    if access.array in varying:
        return Pattern.ADJACENT if stride == rest == 0 else Pattern.SCATTERED
    if rest == 0:
        if stride == 0:
            return Pattern.UNIFORM
        return Pattern.ADJACENT if stride in (1, -1) else Pattern.STRIDED
    behind = topological_order(scalars_in(rest), lambda x: [y for y in uses(x) if y in varying])
    is_computed = all(x.kind not in ("load", "carried", "final") for x in behind if x in varying)
    is_last = not any(each in varying for each in scalars_in(*access.at[:-1]))
    return Pattern.MOSTLY_ADJACENT if is_computed and is_last else Pattern.SCATTERED


def choose_vectors(nest: Nest, machine: Machine) -> None:
    """Give `vectors` to the best loops, and transpose the arrays that they would stride through."""
    for choice in _best(nest.body, (), machine)[1]:
        choice.loop.vectors = choice.vectors
        for load, axis in choice.transposable.items():
            access = load.detail
            order = [*(each for each in range(len(access.at)) if each != axis), axis]
            known = (x.copy for x in nest.transposed if (x.source, x.axis) == (access.array, axis))
            if (copy := next(known, None)) is None:
                copy = Array(access.array.dtype, tuple(access.array.shape[each] for each in order))
                nest.transposed.append(TransposedCopy(access.array, axis, copy))
            load.detail = access._replace(array=copy, at=tuple(access.at[x] for x in order))


def _best(block: Block, around: tuple[Loop, ...], machine: Machine) -> tuple[float, list[_Choice]]:
    """The least cost of a block, and the choices that give it."""
    cost, chosen = 0.0, list[_Choice]()
    for statement in block:
        if not isinstance(statement, Loop):
            cost += scalar_cost(statement)
            for arm in blocks_of(statement):
                own, inside = _best(arm, around, machine)
                cost, chosen = cost + own / 2, chosen + inside
            continue
        own, inside = _best(statement.body, (*around, statement), machine)
        waits = any(each.inside.dtype.kind == "f" for each in statement.carries)
        length = 1 if _is_catching_up(statement, around) else typical_length(statement)
        own = length * max(own + 1, _LATENCY * waits)
        if (
            statement.obstacle is None
            and (choice := _Choice(statement, around, machine)).cost < own
        ):
            own, inside = choice.cost, [choice]
        cost, chosen = cost + own, chosen + inside
    return cost, chosen


def _is_catching_up(loop: Loop, around: tuple[Loop, ...]) -> bool:
    """Whether a `while` moves on an index that an outer `while` carries, as in a merge.

    It then takes about one iteration for each of the outer loop's.
    """
    if loop.extent is not None or not around or around[-1].extent is not None:
        return False
    cursors = {carry.inside for carry in around[-1].carries if carry.inside.dtype.kind == "i"}
    return any(carry.initial in cursors for carry in loop.carries)


def fits_lanes(scratch: Array, loop: Loop) -> bool:
    """Whether each lane can have its own copy. The work of a `while` pays for a larger one."""
    is_long = any(each.extent is None for each in loops_in(loop.body))
    return is_small(scratch.shape, LARGEST_PRIVATE * (8 if is_long else 1))


class _Choice:
    """One loop on vectors: the best widths, and the cost."""

    def __init__(self, loop: Loop, around: tuple[Loop, ...], machine: Machine) -> None:
        self.loop, self._machine, self._varying = loop, machine, varying_in(loop)
        self.transposable: dict[Scalar, int] = {}
        """The loads that can read a transposed copy, with the axis that goes last."""
        self._is_irregular, self._refilled = False, _refillable(loop, self._varying)
        values = [x for x in self._varying if isinstance(x, Scalar)]
        data = [x for x in values if x.kind in ("load", "carried", "lookup") or x.dtype.kind == "f"]
        widest = max((max(x.dtype.itemsize, 4 * (x.dtype.kind == "f")) for x in data), default=8)
        self._native = min(machine.vector_bits // (8 * widest), 32)
        length = typical_length(loop)
        iteration = self._cost(loop.body, (*around, loop), is_masked=False) + 1
        self.vectors = self._widths(length, iteration)
        waits = any(x.carries for x in loops_in(loop.body)) and self.vectors.step == self._native
        self.cost = math.ceil(length / self._native) * iteration * (1 + waits / 4)
        self.cost += _FOLD * (len(loop.carries) + len(loop.tests.split_points))

    def _cost(self, block: Block, around: tuple[Loop, ...], *, is_masked: bool) -> float:
        total, varying = 0.0, self._varying
        for statement in block:
            if isinstance(statement, Loop):
                diverges = statement in varying
                idling = _IDLING_WITH_REFILL if statement is self._refilled else _IDLING
                own = self._cost(
                    statement.body, (*around, statement), is_masked=is_masked or diverges
                )
                if _is_catching_up(statement, around):
                    total += own + 3
                    continue
                total += typical_length(statement) * (idling * (own + 3) if diverges else own + 0.5)
            elif isinstance(statement, Branch):
                diverges = statement.condition in varying
                own = sum(
                    self._cost(x, around, is_masked=is_masked or diverges) for x in statement.arms
                )
                total += 2 + len(statement.merges) + (own if diverges else own / 2)
            elif isinstance(statement, Allocate):
                total += 0 if fits_lanes(statement.array, self.loop) else math.inf
            elif (access := access_of(statement)) is not None:
                total += self._access_cost(statement, access, around, is_masked=is_masked)
            else:
                total += scalar_cost(statement) * (
                    self._native / 2 if self._divides(statement) else 1
                )
        return total

    def _divides(self, statement: Statement) -> bool:
        """Whether lanes divide integers, which gains them little."""
        is_division = isinstance(statement, Scalar) and statement.kind in (
            "remainder",
            "floor_divide",
        )
        return is_division and statement in self._varying

    def _access_cost(
        self, statement: Statement, access: Access, around: tuple[Loop, ...], *, is_masked: bool
    ) -> float:
        pattern, lanes = pattern_of(access, self.loop, self._varying), self._native
        if pattern is Pattern.STRIDED and isinstance(statement, Scalar):
            for axis in _transposable_axes(access, self.loop, self._varying, around):
                self.transposable[statement], pattern = axis, Pattern.ADJACENT
        # Lanes that go down a column use only a little of each page that they touch.
        descends = around[-1] is not self.loop and around[-1].counter in scalars_in(*access.at[:-1])
        if pattern is Pattern.UNIFORM:
            return _FOLD if isinstance(statement, Store) else 1
        if pattern in (Pattern.ADJACENT, Pattern.MOSTLY_ADJACENT):
            if is_masked and not self._machine.can_mask:
                return 3 * lanes
            return descends + (1 if pattern is Pattern.ADJACENT else 4)
        self._is_irregular = True
        if isinstance(statement, Store) and (pattern is Pattern.SCATTERED or is_masked):
            return lanes * _SCATTER
        return lanes * (1.25 if pattern is Pattern.STRIDED and not is_masked else 2)

    def _widths(self, length: int, iteration: float) -> Vectors:
        """Several vectors go at once, so that the processor has work while it waits for one."""
        native, loop, machine = self._native, self.loop, self._machine
        statements, inner = list(walk(loop.body)), list(loops_in(loop.body))
        carried = max(
            sum(x.inside in self._varying for x in each.carries) for each in (loop, *inner)
        )
        code = sum(map(scalar_cost, statements))
        if self._is_irregular or code > 2 * _HEAVY:
            unroll = 1
        elif any(each in self._varying for each in inner):
            unroll = 2
        else:
            unroll = 4 if (inner and carried) or (carried and iteration <= _LIGHT) else 2
        while unroll > 1 and (
            unroll * carried > machine.registers // 2
            or unroll * native > min(MOST_LANES, length * 1.5)
        ):
            unroll //= 2
        lanes, extent = native * unroll, loop.extent
        if self._refilled is not None:
            return Vectors(0, lanes, varying_in(loop, self._refilled.counter), self._refilled)
        if isinstance(extent, int) and extent % lanes == 0 and not loop.tests.split_points:
            return Vectors(lanes, 0, self._varying)
        is_short = isinstance(extent, int) and extent < lanes
        if is_short or (code > _HEAVY and machine.can_mask):
            return Vectors(0, lanes, self._varying)
        may_be_tiny = not isinstance(extent, int) and loop.counter.depth > 1 and code <= 2 * _LIGHT
        return Vectors(lanes, native, self._varying, may_be_tiny=may_be_tiny)


def _refillable(loop: Loop, varying: Varying) -> Loop | None:
    """The one inner loop whose length differs by lane, if its loads do not need lanes in step."""
    inner = [each for each in loop.body if isinstance(each, Loop) and each in varying]
    has_scratch = any(isinstance(each, Allocate) for each in walk(loop.body))
    if len(inner) != 1 or loop.is_ordered or has_scratch:
        return None
    apart = varying_in(loop, inner[0].counter)
    for load in (x for x in walk(inner[0].body) if isinstance(x, Scalar) and x.kind == "load"):
        if load in apart and pattern_of(load.detail, loop, varying) is not Pattern.SCATTERED:
            return None
    return inner[0]


def _transposable_axes(
    access: Access, loop: Loop, varying: Varying, around: tuple[Loop, ...]
) -> Iterator[int]:
    """The one axis of an input along which the lanes lie, if a copy with that last would pay."""
    index, shape = access.at, access.array.shape
    moving = [axis for axis, at in enumerate(index) if any(x in varying for x in scalars_in(at))]
    if (
        access.array.node is None
        or len(moving) != 1
        or coefficient(index[moving[0]], loop.counter) != 1
    ):
        return
    used = {x for each in scalars_in(*index) for x in topological_order([each], uses)}
    reuse = math.prod(typical_length(each) for each in around if each.counter not in used)
    is_covered = all(
        is_small((size,)) or any(x.kind == "counter" for x in scalars_in(at))
        for at, size in zip(index, shape, strict=True)
    )
    if is_covered and reuse >= _LEAST_REUSE:
        yield moving[0]
