"""Times the steps of a program that is compiled for a profile."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from traceonce._backends.cpu.report import kind_of, touches_large_array
from traceonce._backends.llvm.builder import I64, FunctionBuilder, Value
from traceonce._ir.graph.node import Node
from traceonce._ir.ops.control import Control
from traceonce._schedule.steps import Step, computed

LAPS = "laps"
"""The exported i64s: the clock's last reading, and then the nanoseconds and runs of each row."""


@dataclass
class ProfileRow:
    """One row of a profile: the kind of step, and the nodes whose time it counts."""

    kind: str
    step: Step | None = None
    nodes: list[Node] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """How its loops run."""


class Stopwatch:
    """Emits timers around the steps that are worth one. Other steps count towards their loop."""

    def __init__(self, clock: Callable[[FunctionBuilder], Value]) -> None:
        self.rows, self._open, self._clock = [ProfileRow("scalars")], [0], clock

    def start(self, code: FunctionBuilder) -> None:
        code.address_of(LAPS).store(self._clock(code))

    def finish(self, code: FunctionBuilder) -> None:
        self._lap(code, runs=1)
        code.module.data(LAPS, f"global [{1 + 2 * len(self.rows)} x i64] zeroinitializer")

    @contextmanager
    def timing(self, code: FunctionBuilder, step: Step, *, is_alone: bool) -> Iterator[None]:
        """Time the block as `step`. `is_alone` says that no other thread runs it meanwhile."""
        is_outer_control = isinstance(step.node.op, Control) and len(self._open) == 1
        has_row = is_alone and (is_outer_control or touches_large_array(step))
        if has_row:
            self._lap(code, runs=0)
            self._open.append(len(self.rows))
            self.rows.append(ProfileRow(kind_of(step), step))
        self.rows[self._open[-1]].nodes += computed(step)
        yield
        if has_row:
            self._lap(code, runs=1)
            self._open.pop()

    def _lap(self, code: FunctionBuilder, runs: int) -> None:
        laps, now = code.address_of(LAPS), self._clock(code)
        time, count = (laps.at(I64, 2 * self._open[-1] + offset) for offset in (1, 2))
        time.store(time.load(I64) + now - laps.load(I64))
        count.store(count.load(I64) + runs)
        laps.store(now)
