"""Emits a nest's branches and serial loops. Where lanes disagree, each way runs under a mask."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import TypeAlias

from traceonce._backends.cpu.nests.values import ValueWriter
from traceonce._backends.llvm import dtypes
from traceonce._backends.llvm.builder import I64, PTR, Local, Value
from traceonce._backends.llvm.functions import Effort
from traceonce._backends.llvm.vectors import Lanes
from traceonce._ir.graph import sizes
from traceonce._schedule.nests.estimates import scalar_cost
from traceonce._schedule.nests.statements import (
    Allocate,
    Block,
    Branch,
    Carry,
    Check,
    Loop,
    Scalar,
    Statement,
    Store,
    access_of,
    blocks_of,
    can_give_up,
    scalars_in,
    walk,
)

Cells: TypeAlias = Mapping[Carry, Local]
"""The variable that holds each carry of a loop."""

_BRIEF = 1 << 16
"""A loop that is sure to do no more work than this does not poll."""
_MOST_STEPS = 1 << 28
"""Lanes wait no longer for one another: one may never end, where an earlier one would raise."""
_WORTH_SKIPPING = 12
"""An arm that costs more is skipped if no lane takes it."""


class BlockWriter(ValueWriter):
    def block(self, block: Block) -> None:
        slots = []
        for statement in block:
            match statement:
                case Scalar():
                    self.values[statement] = self.compute(statement)
                case Store():
                    self.store(statement)
                case Check():
                    self.give_up_if(~self.get(statement.condition))
                case Allocate(array=array):
                    size = sizes.product(array.shape) * array.dtype.itemsize * self.lanes.count
                    slots.append(self.frame.reserve(self.size(size)))
                    self.values[array] = slots[-1].load(PTR)
                case Branch():
                    self._branch(statement)
                case Loop():
                    self.loop(statement)
        self.frame.slots.release(*slots)

    def _variable(self, scalar: Scalar, value: Value) -> Local:
        return self.code.variable(value.splat(self.lanes.count if scalar in self.varying else 1))

    def _branch(self, branch: Branch) -> None:
        code, condition, outer = self.code, self.get(branch.condition), self.lanes
        zeros = (code.constant(0, dtypes.register_type(each.dtype)) for each in branch.merges)
        merged = [*map(self._variable, branch.merges, zeros)]
        is_uniform = branch.condition not in self.varying
        for is_true in code.cases(condition) if is_uniform else (True, False):
            arm = branch.arms[not is_true]
            with ExitStack() as stack:
                if not is_uniform:
                    mask = outer.only_active(
                        (condition if is_true else ~condition).splat(outer.count)
                    )
                    self.lanes = Lanes(outer.count, None, mask)
                    if self._needs_a_lane(arm):
                        stack.enter_context(code.when(mask.any()))
                self.block(arm)
                for merge, variable in zip(branch.merges, merged, strict=True):
                    value = self.get(merge.operands[2 - is_true])
                    is_first = is_true or is_uniform
                    variable.set(value if is_first else condition.select(variable.get(), value))
            self.lanes = outer
        self.values.update(zip(branch.merges, map(Local.get, merged), strict=True))

    def _needs_a_lane(self, arm: Block) -> bool:
        """Whether an arm is costly, or does a thing once for all lanes that may be unsafe."""

        def is_unsafe(statement: Statement) -> bool:
            if (access := access_of(statement)) is not None:
                return not any(each in self.varying for each in scalars_in(*access.at))
            return can_give_up(statement) or not isinstance(statement, Scalar)

        return any(map(is_unsafe, arm)) or sum(map(scalar_cost, arm)) > _WORTH_SKIPPING

    def loop(self, loop: Loop) -> None:
        cells = {x: self._variable(x.inside, self.get(x.initial)) for x in loop.carries}
        if loop.extent is None or loop in self.varying:
            self._while(loop, cells)
        else:
            for begin, end in self.between_split_points(loop):
                self.run_range(loop, cells, begin, end)
        self.values.update({carry.final: cell.get() for carry, cell in cells.items()})

    def between_split_points(self, loop: Loop) -> Iterator[tuple[Value, Value]]:
        """Emit a `for` body once, to run on each range of a loop's iterations that may overlap."""
        assert loop.extent is not None
        code, extent = self.code, self.size(loop.extent)
        if not loop.tests.split_points:
            yield extent.like(0), extent
            return
        split_points, done = (
            [*map(self.size, loop.tests.split_points)],
            code.variable(extent.like(0)),
        )
        with code.forever() as finished:
            begin, end = done.get(), extent
            code.jump_if(begin >= extent, finished)
            for split_point in split_points:
                end = (split_point < begin).select(end, end.minimum(split_point.maximum(begin + 1)))
            yield begin, end
            done.set(end)

    def run_range(self, loop: Loop, cells: Cells, begin: Value, end: Value) -> None:
        """Run some iterations of a counted loop."""
        with self.counting(loop, begin, end, 1) as number:
            self.iteration(loop, cells, number)

    @contextmanager
    def counting(self, loop: Loop, begin: Value, end: Value, step: int) -> Iterator[Value]:
        """A loop that polls for signals. It does so between stretches, to keep calls out of it."""
        self.code.effort = Effort.MOST
        if _brief_work(loop) is not None:
            with self.code.loop(begin, end, step) as number:
                yield number
            return
        work = _charge(loop.body)
        stretch = max(_BRIEF // work, 1) * step
        with self.code.loop(begin, end, stretch) as first:
            length = (end - first).minimum(stretch)
            self.frame.charge_and_poll(length * max(work // step, 1))
            with self.code.loop(first, first + length, step) as number:
                yield number

    def goes_on(self, loop: Loop, cells: Cells, done: Value) -> Value:
        """Whether a loop has another iteration, after so many."""
        if loop.extent is None:
            return cells[loop.carries[0]].get()
        return done < self.size(loop.extent)

    def _while(self, loop: Loop, cells: Cells) -> None:
        """Run a loop for as long as any lane has not finished it."""
        code, outer, diverges = self.code, self.lanes, loop in self.varying
        counter, code.effort = code.variable(code.constant(0, I64)), Effort.MOST

        def going() -> Value:
            return self.goes_on(loop, cells, counter.get())

        active = code.variable(
            outer.only_active(going().splat(outer.count)) if diverges else going()
        )
        with code.when(active.get().any()), code.forever() as done:
            mask = active.get() if diverges else None
            self.lanes = Lanes(outer.count, None, mask) if diverges else outer
            self.iteration(loop, cells, counter.get(), mask)
            counter.set(counter.get() + 1)
            if (
                diverges
                and loop.extent is None
                and self.along
                and any(map(can_give_up, walk(self.along.body)))
            ):
                self.give_up_if(counter.get().equals(_MOST_STEPS))
            active.set(going() if mask is None else going() & mask)
            code.jump_if(~active.get().any(), done)
        self.lanes = outer

    def iteration(self, loop: Loop, cells: Cells, number: Value, mask: Value | None = None) -> None:
        """Emit a loop's body. The lanes outside `mask` keep their carries."""
        if loop.extent is None or loop in self.varying:
            self.frame.charge_and_poll(_charge(loop.body))
        self.values[loop.counter] = number
        self.values.update({carry.inside: cell.get() for carry, cell in cells.items()})
        self.block(loop.body)
        self.hand_on(loop, cells, mask)

    def hand_on(self, loop: Loop, cells: Cells, mask: Value | None) -> None:
        for carry, cell in cells.items():
            value = self.get(carry.next)
            if mask is not None and (loop is self.along or carry.is_needed_after):
                value = mask.select(value, self.get(carry.inside))
            cell.set(value)


def _brief_work(loop: Loop) -> int | None:
    """All the work of a loop, if that is sure to be little."""
    inner = (each for each in walk(loop.body) if isinstance(each, Loop))
    if not isinstance(loop.extent, int) or any(_brief_work(each) is None for each in inner):
        return None
    work = loop.extent * _charge(loop.body)
    return work if work <= _BRIEF else None


def _charge(block: Block) -> int:
    """The work of a block, apart from that of the loops in it that poll."""
    total = 1
    for statement in block:
        if isinstance(statement, Loop):
            total += _brief_work(statement) or 0
        else:
            total += scalar_cost(statement) + sum(map(_charge, blocks_of(statement)))
    return total
