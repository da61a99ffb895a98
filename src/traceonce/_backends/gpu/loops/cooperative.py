"""Writes a nest's statements for a whole work group, whose threads share its independent loops.

Outside those loops every thread computes the same values, so all take the same branches and meet
at the same barriers. The first alone stores.
"""

from __future__ import annotations

from traceonce._backends.gpu.c.groups import WHOLE_GROUP, GroupReducer, Partial
from traceonce._backends.gpu.loops import reductions
from traceonce._backends.gpu.loops.statements import StatementWriter
from traceonce._ir.graph.types import BOOL
from traceonce._schedule.grids.limits import GROUP_SIZE
from traceonce._schedule.grids.nest_costs import Way
from traceonce._schedule.grids.nests import GridNest
from traceonce._schedule.nests.statements import (
    Access,
    Block,
    Branch,
    Loop,
    Statement,
    Store,
    access_of,
    can_give_up,
    walk,
)


class CooperativeWriter(StatementWriter):
    worker = "GROUP"
    polls = False  # Its threads might not all see the flag in the same iteration.

    def __init__(self, grid: GridNest) -> None:
        super().__init__(grid, Way.GROUPS)
        self._reducer = GroupReducer(self.code, WHOLE_GROUP)
        self._is_together = True

    def _scratch_offset(self, access: Access, offset: str) -> str:
        return f"(GROUP * {self._capacities[access.array]} + {offset})"

    def go_alone(self) -> None:
        self._is_together = False

    def block(self, block: Block) -> None:
        """Put a barrier between the loads and the stores of the arrays that the nest writes."""
        if not self._is_together:
            super().block(block)
            return
        pending = None
        for statement in block:
            kind = _memory_use(statement)
            if kind is not None:
                if pending not in (None, kind):
                    self.code.line("BARRIER();")
                pending = None if kind is Loop else kind
            if isinstance(statement, Store):
                with self.code.block("if (THREAD == 0)"):
                    super().block([statement])
            else:
                super().block([statement])
        if pending is not None:
            self.code.line("BARRIER();")

    def _loop(self, loop: Loop) -> None:
        if loop not in self.grid.spread:
            super()._loop(loop)
            return
        code, chain, leave = self.code, self.grid.spread[loop], self._leave
        cells = reductions.start_parts(self, loop)
        failed, done = code.variable(BOOL, "false"), code.name("done")
        first, *inner = (code.index(self.size(x.extent)) for x in chain if x.extent is not None)
        inner = [code.index(f"{each} > 0 ? {each} : 1") for each in inner]
        self._is_together, self._leave = False, f"{failed} = true; goto {done};"
        with code.block(""):
            self.share(chain, cells, ("0", first), inner, "THREAD", str(GROUP_SIZE))
        self._is_together, self._leave = True, leave
        code.line(f"{done}: BARRIER();")
        totals = [
            reductions.partial_of(self, each, [cells[carry] for carry in each.carries])
            for each in loop.reductions
        ]
        may_fail = any(map(can_give_up, walk(loop.body)))
        self._reducer.fold(
            [*totals, *[Partial.of(code, "add", failed, BOOL)] * may_fail], to_all=True
        )
        if may_fail:
            code.line(f"if ({failed}) return;")
        for reduction, total in zip(loop.reductions, totals, strict=True):
            reductions.finish(self, reduction, total)


def _memory_use(statement: Statement) -> type | None:
    """How it touches written arrays: by its own class, where `Loop` is any control flow.

    Control flow leaves nothing pending, since each block ends with a barrier if it needs one.
    """
    accesses = filter(None, map(access_of, walk([statement])))
    if all(each.array.node is not None for each in accesses):
        return None
    return Loop if isinstance(statement, Branch) else type(statement)
