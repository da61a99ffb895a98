"""Emits the loops that run on vectors, with one iteration in each lane."""

from __future__ import annotations

from traceonce._backends.cpu.nests.blocks import BlockWriter, Cells
from traceonce._backends.llvm import dtypes
from traceonce._backends.llvm.builder import BOOL, I64, Local, Value
from traceonce._backends.llvm.vectors import Lanes, count_true, rank_of_true
from traceonce._schedule.nests.statements import (
    Loop,
    Scalar,
    Vectors,
    defined_in,
    loops_in,
    uses,
    walk,
)

State = list[list[Value]]
"""The values of each of a loop's reductions."""

_TINY = 4
_REFILL_WORK = 64
_MOST_STEPS = 1 << 12
"""A lane that has left waits no longer than this: it may raise, and another may never leave."""


class NestWriter(BlockWriter):
    def run_range(self, loop: Loop, cells: Cells, begin: Value, end: Value) -> None:
        if loop.vectors is None:
            super().run_range(loop, cells, begin, end)
        elif not loop.vectors.may_be_tiny:
            self._run_vectors(loop, loop.vectors, cells, begin, end)
        else:
            for is_tiny in self.code.cases(end - begin <= _TINY):
                if is_tiny:
                    super().run_range(loop, cells, begin, end)
                else:
                    self._run_vectors(loop, loop.vectors, cells, begin, end)

    def _run_vectors(
        self, loop: Loop, vectors: Vectors, cells: Cells, begin: Value, end: Value
    ) -> None:
        before, was_inline = _state(loop, cells), self.inline
        starts = map(self.start, loop.reductions, before)
        state = [[each.splat(vectors.step) for each in start] for start in starts]
        if vectors.lanes:
            rest = end - ((end - begin) & (vectors.lanes - 1)) if vectors.masked_lanes else end
            state = self._vector_loop(loop, state, (begin, rest), vectors.lanes, is_masked=False)
            begin = rest
            self.inline &= any(loops_in(loop.body))
        if count := vectors.masked_lanes:
            state = self._narrowed(loop, state, count)
            state = self._vector_loop(loop, state, (begin, end), count, is_masked=True)
        self.inline = was_inline
        for reduction, *sides in zip(
            loop.reductions, before, self._narrowed(loop, state, 1), strict=True
        ):
            for carry, value in zip(
                reduction.carries, self.combine(reduction, *sides), strict=True
            ):
                cells[carry].set(value)

    def _narrowed(self, loop: Loop, state: State, count: int) -> State:
        """The state in only so many lanes, by combining its halves."""
        while state and (half := state[0][0].type.lanes // 2) >= count:
            low, high = (
                [[each.shuffle(range(start, start + half)) for each in own] for own in state]
                for start in (0, half)
            )
            state = [*map(self.combine, loop.reductions, low, high)]
        return state

    def _vector_loop(
        self, loop: Loop, state: State, bounds: tuple[Value, Value], count: int, *, is_masked: bool
    ) -> State:
        """Run iterations `count` at a time."""
        cells = {
            carry: self.code.variable(value)
            for reduction, own in zip(loop.reductions, state, strict=True)
            for carry, value in zip(reduction.carries, own, strict=True)
        }
        self.along, self.lanes = loop, Lanes(count)
        if loop.vectors is not None and loop.vectors.refilled is not None:
            _Refill(self, loop, loop.vectors.refilled, cells).run(*bounds)
        else:
            with self.counting(loop, *bounds, count) as first:
                self.lanes = Lanes.limited(count, bounds[1] - first) if is_masked else Lanes(count)
                self.iteration(loop, cells, first, self.lanes.mask)
        self.along, self.lanes = None, Lanes()
        return _state(loop, cells)


def _state(loop: Loop, cells: Cells) -> State:
    return [[cells[carry].get() for carry in each.carries] for each in loop.reductions]


class _Refill:
    """A vector loop around an uneven one. Lanes that have left that take new iterations, by halves.

    So one long iteration does not hold up the others.
    """

    def __init__(self, writer: NestWriter, loop: Loop, inner: Loop, cells: Cells) -> None:
        self._writer, self._loop, self._inner, self._cells = writer, loop, inner, cells
        place, self._count = loop.body.index(inner), writer.lanes.count
        self._before, self._after = loop.body[:place], loop.body[place + 1 :]
        later = {used for each in walk(loop.body[place:]) for used in uses(each)}
        later |= {carry.next for each in loops_in([loop]) for carry in each.carries}
        later |= {carry.initial for each in loops_in(loop.body[place:]) for carry in each.carries}
        kept = [loop.counter, *(each for each in defined_in(self._before) if each in later)]
        self._kept = {each: self._zeros(each) for each in kept}
        """What an iteration computed before the inner loop, and still needs."""
        self._carries = {carry: self._zeros(carry.inside) for carry in inner.carries}
        self._rounds = self._zeros(inner.counter)
        self._going = writer.code.variable(writer.code.constant(0, BOOL.with_lanes(self._count)))

    def _zeros(self, scalar: Scalar) -> Local:
        code, lanes = self._writer.code, self._count if scalar in self._writer.varying else 1
        return code.variable(code.constant(0, dtypes.register_type(scalar.dtype).with_lanes(lanes)))

    def run(self, begin: Value, end: Value) -> None:
        code, going = self._writer.code, self._going
        taken = code.variable(begin)
        with code.forever() as done:
            self._writer.frame.charge_and_poll(_REFILL_WORK)
            idle = ~going.get()
            numbers = taken.get() + rank_of_true(idle).cast(I64)
            fresh = idle & (numbers < end)
            taken.set(taken.get() + count_true(fresh))
            busy = going.get() | fresh
            code.jump_if(~busy.any(), done)
            with code.when(fresh.any()):
                self._begin(fresh, numbers)
            fewest = (taken.get() < end).select(end.like(self._count // 2), 0)
            patience = code.variable(end.like(_MOST_STEPS))
            with code.when(count_true(going.get()) > fewest), code.forever() as paused:
                self._step()
                patience.set(patience.get() - 1)
                code.jump_if((count_true(going.get()) <= fewest) | patience.get().equals(0), paused)
            with code.when((finished := busy & ~going.get()).any()):
                self._finish(finished)

    def _enter(self, mask: Value) -> None:
        writer = self._writer
        writer.lanes = Lanes(self._count, None, mask)
        writer.values.update({scalar: kept.get() for scalar, kept in self._kept.items()})
        writer.values.update({carry.inside: cell.get() for carry, cell in self._cells.items()})

    def _begin(self, fresh: Value, numbers: Value) -> None:
        writer = self._writer
        self._enter(fresh)
        writer.values[self._loop.counter] = numbers
        writer.block(self._before)
        starts = [(cell, writer.get(carry.initial)) for carry, cell in self._carries.items()]
        starts += [(kept, writer.get(scalar)) for scalar, kept in self._kept.items()]
        for variable, value in (*starts, (self._rounds, numbers.like(0))):
            variable.set(fresh.select(value, variable.get()) if variable.type.lanes > 1 else value)
        self._going.set(fresh.select(self._goes_on(), self._going.get()))

    def _step(self) -> None:
        self._enter(going := self._going.get())
        self._writer.iteration(self._inner, self._carries, self._rounds.get(), going)
        self._rounds.set(self._rounds.get() + 1)
        self._going.set(going & self._goes_on())

    def _goes_on(self) -> Value:
        return self._writer.goes_on(self._inner, self._carries, self._rounds.get())

    def _finish(self, finished: Value) -> None:
        writer = self._writer
        self._enter(finished)
        writer.values.update({carry.final: cell.get() for carry, cell in self._carries.items()})
        writer.block(self._after)
        writer.hand_on(self._loop, self._cells, finished)
