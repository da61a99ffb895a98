"""The ways to run a loop nest, and what each costs in the instructions of one thread."""

from __future__ import annotations

import enum
from collections.abc import Container, Mapping

from traceonce._ir.graph import sizes
from traceonce._ir.graph.sizes import Size
from traceonce._schedule.grids.limits import ENOUGH_GROUPS, ENOUGH_THREADS, GROUP_SIZE
from traceonce._schedule.nests.estimates import average_length, scalar_cost
from traceonce._schedule.nests.statements import Block, Loop, blocks_of, loops_in

_BARRIERS, _LAUNCH, _CALL = 200, 10_000, 1 << 20
"""What it takes for a work group to meet, to launch a kernel, and to turn to the CPU."""
_CPU_SPEED = 30
_BYTES_PER_INSTRUCTION = 16
"""So many cross to or from the host meanwhile."""


class Way(enum.Enum):
    THREADS = "a thread takes an iteration"
    GROUPS = "a work group takes an iteration"
    LAUNCHES = "the host launches each iteration"
    CPU = "the CPU runs it"


def costs(root: Loop, rows: Mapping[Loop, Size], spread: Container[Loop]) -> dict[Way, Size]:
    """The ways that make sense, but for the CPU's copies. A group shares the `spread` loops."""
    body: Block = [*rows][-1].body if rows else [root]
    count = sizes.product(sizes.maximum(average_length(each), 1) for each in rows)
    found = {Way.THREADS: _work(body, (), 1, 0) * _parts(count, ENOUGH_THREADS)}
    if any(loop in spread for loop in loops_in(body)):
        found[Way.GROUPS] = _work(body, spread, GROUP_SIZE, _BARRIERS) * _parts(
            count, ENOUGH_GROUPS
        )
    if free := {loop for loop in loops_in(root.body) if loop.obstacle is None}:
        if free - rows.keys():
            iteration = _work(root.body, free, ENOUGH_THREADS, _LAUNCH) + _LAUNCH
            found[Way.LAUNCHES] = average_length(root) * iteration
    elif not rows and root.extent is not None:
        found[Way.CPU] = _CALL + found[Way.THREADS] // _CPU_SPEED
    return found


def copying(nbytes: Size) -> Size:
    return nbytes // _BYTES_PER_INSTRUCTION


def _work(block: Block, shared: Container[Loop], width: int, overhead: int) -> Size:
    """The work of a block, if `width` threads take each of the `shared` loops."""
    total: Size = 0
    for each in block:
        if each in shared:
            total += _parts(_work([each], (), 1, 0), width) + overhead
        elif isinstance(each, Loop):
            total += average_length(each) * (_work(each.body, shared, width, overhead) + 1)
        else:
            arms = (_work(arm, shared, width, overhead) for arm in blocks_of(each))
            total += sum(arms, scalar_cost(each))
    return total


def _parts(count: Size, width: int) -> Size:
    return (count + width - 1) // width
