"""Writes a loop nest's kernels: one for its iterations, and one that merges its reductions."""

from __future__ import annotations

from typing import NamedTuple

from traceonce._backends.gpu.c import dtypes
from traceonce._backends.gpu.c.builder import GLOBAL_THREAD
from traceonce._backends.gpu.c.dialects import KernelSource
from traceonce._backends.gpu.c.groups import WHOLE_GROUP, GroupReducer
from traceonce._backends.gpu.loops import reductions
from traceonce._backends.gpu.loops.cooperative import CooperativeWriter
from traceonce._backends.gpu.loops.statements import StatementWriter
from traceonce._backends.gpu.operands import Operands
from traceonce._schedule.grids.limits import GROUP_SIZE, MOST_PARAMETERS
from traceonce._schedule.grids.nest_costs import Way
from traceonce._schedule.grids.nests import GridNest
from traceonce._schedule.nests.statements import Block, NotScheduled, Reduction, access_of, walk


class NestKernel(NamedTuple):
    """Its parameters are those that a `StatementWriter` starts with, and then the operands."""

    source: KernelSource
    results: list[int]
    """The positions of the loop's results that it is passed."""
    operands: Operands


def write_kernels(grid: GridNest, way: Way) -> list[NestKernel]:
    """The kernel for a nest's iterations, and perhaps one for what has to wait for them all."""
    writer = CooperativeWriter(grid) if way is Way.GROUPS else StatementWriter(grid, way)
    code, root = writer.code, grid.nest.root
    must_wait = bool(grid.rows) and bool(root.carries or any(map(access_of, walk(_after(grid)))))
    if not grid.rows:
        code.line(f"if ({writer.worker}) return;")
    _start(writer)
    if grid.rows:
        _deal(writer)
    else:
        writer.block([root])
    if must_wait:
        return [_kernel(writer, "nest"), _merging_kernel(StatementWriter(grid, way))]
    code.line(f"if ({GLOBAL_THREAD}) return;")
    writer.go_alone()
    _finish(writer)
    return [_kernel(writer, "nest")]


def _after(grid: GridNest) -> Block:
    return grid.nest.body[grid.nest.body.index(grid.nest.root) + 1 :]


def _start(writer: StatementWriter) -> None:
    nest = writer.grid.nest
    writer.block(nest.setup)
    for margin in nest.margins:
        writer.give_up_if(f"{writer.checked_size(margin)} < 0")
    writer.block(nest.body[: nest.body.index(nest.root)])


def _finish(writer: StatementWriter) -> None:
    writer.block(_after(writer.grid))
    for position, array in writer.small_results.items():
        for offset, scalar in enumerate(writer.grid.nest.results[position]):
            stored = dtypes.to_memory(writer.values[scalar], scalar.dtype)
            writer.code.line(f"{array}[{offset}] = {stored};")


def _kernel(writer: StatementWriter, stem: str) -> NestKernel:
    if writer.code.parameter_count > MOST_PARAMETERS:
        raise NotScheduled("it uses too many arrays for one kernel")
    return NestKernel(writer.code.finish(stem), writer.results, writer.operands)


def _deal(writer: StatementWriter) -> None:
    """Run this worker's iterations, and leave its part of each reduction."""
    code, rows, worker = writer.code, list(writer.grid.rows), writer.worker
    cells = reductions.start_parts(writer, rows[0])
    with code.block(f"if ({worker} < {writer.workers})"):
        writer.share(rows, cells, writer.range, writer.extents, worker, writer.workers)
    for number, (carry, cell) in enumerate(cells.items()):
        place = f"{writer.parts}[{number} * GROUPS * {GROUP_SIZE} + {worker}]"
        code.line(f"{place} = {dtypes.to_bits(cell, carry.inside.dtype)};")


def _merging_kernel(writer: StatementWriter) -> NestKernel:
    """One work group merges the parts, whose number is the end of its range."""
    code, found, count = writer.code, writer.grid.nest.root.reductions, writer.range[1]
    carries = [carry for each in found for carry in each.carries]

    def part(reduction: Reduction, thread: str) -> list[str]:
        words = (
            f"{writer.parts}[{carries.index(x)} * {count} + {thread}]" for x in reduction.carries
        )
        types = [carry.inside.dtype for carry in reduction.carries]
        return [*map(code.variable, types, map(dtypes.from_bits, words, types))]

    totals = [reductions.partial_of(writer, each, part(each, "THREAD")) for each in found]
    with code.loop(f"THREAD + {GROUP_SIZE}", count, GROUP_SIZE) as thread:
        for reduction, total in zip(found, totals, strict=True):
            total.merge(code, part(reduction, thread))
    GroupReducer(code, WHOLE_GROUP).fold(totals)
    with code.block("if (THREAD == 0)"):
        _start(writer)
        for reduction, total in zip(found, totals, strict=True):
            reductions.finish(writer, reduction, total)
        _finish(writer)
    return _kernel(writer, "merge")
