"""Writes a fused kernel as C, and launches it."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from contextlib import ExitStack

from traceonce._backends.gpu.c import arithmetic, dtypes
from traceonce._backends.gpu.c.builder import GLOBAL_THREAD, KernelBuilder, groups_for
from traceonce._backends.gpu.c.groups import GroupLanes, GroupReducer, Partial, update_atomically
from traceonce._backends.gpu.frames import HostFrame
from traceonce._backends.gpu.operands import Operands
from traceonce._backends.gpu.tasks import DeviceTask, SizeNamer
from traceonce._ir.graph import sizes
from traceonce._ir.graph.types import BOOL, DTYPES
from traceonce._ir.ops.reductions import neutral
from traceonce._schedule.grids.kernels import GridKernel, map_kernel, power_of_two
from traceonce._schedule.grids.limits import GROUP_SIZE
from traceonce._schedule.grids.rewrites import may_collide
from traceonce._schedule.loops import Loop
from traceonce._schedule.steps import Kernel, computed
from traceonce._schedule.terms import Term

_BLOCK = 128
"""A lane adds its sum to its total after so many terms, to be as accurate as NumPy's."""
_INT32 = DTYPES["int32"]


class KernelTask(DeviceTask):
    def __init__(self, kernel: Kernel) -> None:
        self._targets, self._grid = kernel.targets, map_kernel(kernel)
        self._rows = [loop.extent for loop in self._grid.rows]
        self._shared = [[loop.longest for loop in loops] for loops in self._grid.shared]
        code = KernelBuilder()
        self._operands = _KernelWriter(code, kernel, self._grid).write()
        has_work = bool(self._grid.nest.bodies[kernel.root])
        super().__init__(kernel.node, *[code.finish("fused")] * has_work)
        self.kind, self.nodes = "kernel", computed(kernel)

    def run(self, frame: HostFrame) -> None:
        for target in self._targets:
            frame.allocate(target)
        rows = [max(frame.size(each), self._grid.checks_ahead) for each in self._rows]
        if not self.sources or not (count := math.prod(rows)):
            return
        lanes, widths = self._divide(frame, rows) if self._shared else (1, [])
        arguments = (count, *widths, *self._operands.arguments(frame))
        frame.device.launch(self.sources[0], groups_for(count * lanes), *arguments)

    def _divide(self, frame: HostFrame, rows: list[int]) -> tuple[int, list[int]]:
        """The lanes of a row, and the logarithms of that and of how many each shared loop gets."""
        extents = [frame.shape(tuple(each)) for each in self._shared]
        lanes = self._grid.lanes(rows, max(map(math.prod, extents)))
        widths = [lanes]
        for nest in extents:
            left = lanes
            for extent in nest[:0:-1]:
                widths.append(min(power_of_two(extent), left))
                left //= widths[-1]
        return lanes, [each.bit_length() - 1 for each in widths]

    def describe(self, show: SizeNamer) -> Iterator[str]:
        if self._rows:
            yield f"threads over {' by '.join(map(show, self._rows))}"
        for extents in self._shared:
            yield f"reduce over {' by '.join(map(show, extents))}, in a work group"


class _KernelWriter:
    """A thread that has no row, or whose check has failed, is not `ok`.

    It goes on, since the others wait for it at barriers, but follows no index and stores nothing.
    """

    def __init__(self, code: KernelBuilder, kernel: Kernel, grid: GridKernel) -> None:
        self._code, self._kernel, self._grid, self._nest = code, kernel, grid, grid.nest
        self._count = code.integer("rows")
        self._log_lanes = code.integer("log_lanes") if grid.shared else "0"
        self._log_widths = {
            loop: code.integer("log_width") for loops in grid.shared for loop in loops[:0:-1]
        }
        self._operands = Operands(code)
        self._values: dict[Term, str] = {}
        self._counters: dict[Loop, str] = {}
        self._shares: dict[Loop, tuple[str, str]] = {}
        """For a loop that lanes divide, this lane's first iteration and its step's logarithm."""
        terms = list(self._nest.terms(self._nest.root))
        self._reductions = {term.operands[0]: term for term in terms if term.kind == "total"}
        self._partials: dict[Term, str] = {}
        self._totals: dict[Term, str] = {}
        self._is_atomic = kernel.is_ordered and may_collide(kernel.node)

    def write(self) -> Operands:
        code, grid = self._code, self._grid
        for target in self._kernel.targets:
            self._operands.array(target, is_written=True)
        row = self._place_lanes() if grid.shared else code.index(GLOBAL_THREAD)
        if not grid.shared:
            code.line(f"if ({row} >= {self._count}) return;")
        self._ok = code.variable(BOOL, f"{row} < {self._count}")
        extents = [self._operands.size(loop.extent) for loop in grid.rows]
        if grid.checks_ahead:
            extents = [code.index(f"{each} > 0 ? {each} : 1") for each in extents]
        index = code.unflatten(code.index(f"{self._ok} ? {row} : 0"), extents)
        self._counters.update(zip(grid.rows, index, strict=True))
        self._body(self._nest.root)
        return self._operands

    def _place_lanes(self) -> str:
        """Decide which lane of which row this thread is, and return the row."""
        code, log = self._code, self._log_lanes
        count, rows = code.let(_INT32, f"1 << {log}"), code.let(_INT32, f"{GROUP_SIZE} >> {log}")
        if self._grid.reads_across:
            log_rows = f"({GROUP_SIZE.bit_length() - 1} - {log})"
            lane, row, spacing = f"THREAD >> {log_rows}", f"THREAD & ({rows} - 1)", rows
        else:
            lane, row, spacing = f"THREAD & ({count} - 1)", f"THREAD >> {log}", "1"
        self._lanes = GroupLanes(code.let(_INT32, lane), count, spacing)
        self._reducer = GroupReducer(code, self._lanes)
        for outermost, *inner in self._grid.shared:
            rest, left = self._lanes.own, log
            for loop in reversed(inner):
                bits = self._log_widths[loop]
                self._shares[loop] = code.let(_INT32, f"{rest} & ((1 << {bits}) - 1)"), bits
                rest, left = code.let(_INT32, f"{rest} >> {bits}"), f"({left} - {bits})"
            self._shares[outermost] = rest, left
        return code.index(f"GROUP * {rows} + ({row})")

    def _body(self, loop: Loop) -> None:
        for item in sorted(self._nest.bodies[loop], key=self._grid.rows.__contains__):
            if isinstance(item, Term):
                self._term(item)
            elif item not in self._grid.rows:
                self._reduce(item)
            else:
                if self._grid.checks_ahead:
                    self._code.line(f"if ({self._operands.size(item.extent)} <= 0) return;")
                self._body(item)

    def _reduce(self, loop: Loop) -> None:
        """Run one loop of some reductions, and finish those that start with it."""
        code = self._code
        starting = {x: y for x, y in self._reductions.items() if y.detail.loops[0] is loop}
        for partial, total in starting.items():
            self._totals[partial] = code.variable(total.dtype, _neutral(total))
        self._iterations(loop)
        if starting and loop in self._shares:
            parts = [
                Partial.of(code, total.detail.combine, self._totals[partial], total.dtype)
                for partial, total in starting.items()
            ]
            is_last = loop is self._grid.shared[-1][0]
            self._reducer.fold(parts, to_all=not is_last)
            if is_last:
                code.line(f"{self._ok} = {self._ok} && {self._lanes.own} == 0;")

    def _iterations(self, loop: Loop) -> None:
        code, end = self._code, self._values[self._nest.extents[loop]]
        first, log_step = self._shares.get(loop, ("0", "0"))
        partials = [each for each in self._reductions if each.loop is loop]
        # With the count known ahead, a compiler unrolls the loop and has several loads in flight.
        begin, end = "0", code.index(f"(({end} - {first} - 1) >> {log_step}) + 1")
        with ExitStack() as blocks:
            if any(map(self._needs_blocks, partials)):
                begin = blocks.enter_context(code.loop(0, end, _BLOCK))
                end = code.index(f"{end} - {begin} < {_BLOCK} ? {end} : {begin} + {_BLOCK}")
            for each in partials:
                self._partials[each] = code.variable(each.dtype, _neutral(each))
            with code.loop(begin, end) as turn:
                self._counters[loop] = code.index(f"{first} + ({turn} << {log_step})")
                self._body(loop)
            for each in partials:
                dtype, total = self._reductions[each].dtype, self._totals[each]
                part = code.let(dtype, self._partials[each])
                joined = arithmetic.apply(code, each.detail.combine, dtype, total, part)
                code.line(f"{total} = {joined};")

    def _needs_blocks(self, partial: Term) -> bool:
        """Whether a long run would round badly, or overflow the narrow type that it counts in."""
        is_sum = partial.detail.combine == "add" and partial.dtype.kind == "f"
        is_narrow = partial.dtype != self._reductions[partial].dtype
        return (is_sum or is_narrow) and not sizes.is_small((partial.loop.longest,), _BLOCK)

    def _term(self, term: Term) -> None:
        code, dtype = self._code, term.dtype
        operands = [self._values.get(each, "") for each in term.operands]
        match term.kind:
            case "buffer":
                return
            case "literal" | "zero":
                number = 0 if term.kind == "zero" else term.number
                self._values[term] = arithmetic.constant(code, number, dtype)
                return
            case "store":
                self._store(term, operands[-1])
                return
            case "accumulate":
                self._accumulate(term, operands)
                return
            case "require":
                self._fail_unless(operands[0], term, operands[1:])
                return
            case "size":
                value = self._operands.size(term.detail)
            case "counter":
                value = self._counters[term.loop]
            case "advance":
                value = "{} + {} * {}".format(*operands)
            case "position":
                value = f"{operands[0]} + {term.detail.shift}"
            case "total":
                value = self._totals[term.operands[0]]
            case "load":
                value = self._operands.element(term.operands[0].detail, self._offset(term))
                if term.operands[2].kind != "literal":
                    value = f"{self._ok} ? {value} : {arithmetic.constant(code, 0, dtype)}"
            case "lookup":
                position, size = operands
                value = code.index(f"{position} < 0 ? {position} + {size} : {position}")
                self._fail_unless(f"((u64){value} < (u64){size})", term, operands)
                value = f"{self._ok} ? {value} : 0"
            case _:
                source = term.operands[0].dtype
                value = arithmetic.elementwise(code, term.kind, dtype, source, operands)
        self._values[term] = code.let(dtype, value)

    def _offset(self, access: Term) -> str:
        offset, looked_up = (self._values[each] for each in access.operands[1:3])
        return f"({offset} + {looked_up} + {access.detail.shift})"

    def _store(self, term: Term, value: str) -> None:
        code, dtype, combine = self._code, term.dtype, term.detail.combine
        array = self._operands.array(term.operands[0].detail)
        is_first_lane = self._grid.shared and not any(x.is_reduction for x in term.loop.nest)
        with code.block(f"if ({self._ok}{f' && !{self._lanes.own}' if is_first_lane else ''})"):
            offset = code.index(self._offset(term))
            if combine != "set" and self._is_atomic:
                update_atomically(code, array, offset, dtype, combine, value)
                return
            if combine != "set":
                old = code.let(dtype, dtypes.from_memory(f"{array}[{offset}]", dtype))
                value = code.let(dtype, arithmetic.apply(code, combine, dtype, old, value))
            code.line(f"{array}[{offset}] = {dtypes.to_memory(value, dtype)};")

    def _accumulate(self, term: Term, operands: list[str]) -> None:
        code, total = self._code, self._partials[term]
        if term.detail.is_dot:
            for left, right in zip(operands[::2], operands[1::2], strict=True):
                code.line(f"{total} = fma({left}, {right}, {total});")
            return
        for each in operands:
            joined = arithmetic.apply(code, term.detail.combine, term.dtype, total, each)
            code.line(f"{total} = {joined};")

    def _fail_unless(self, condition: str, check: Term, details: list[str]) -> None:
        """Of several failures, that of the iteration which a serial loop would reach first wins."""

        def further(position: str, loop: Loop) -> str:
            return f"({position} * {self._operands.size(loop.longest)} + {self._counters[loop]})"

        with self._code.block(f"if ({self._ok} && !{condition})"):
            position = self._code.index(functools.reduce(further, check.loop.nest, "(u64)0"))
            self._operands.failures.fail(check.detail, position, details)
            self._code.line(f"{self._ok} = false;")


def _neutral(term: Term) -> str:
    return dtypes.literal(neutral(term.detail.combine, term.dtype), term.dtype)
