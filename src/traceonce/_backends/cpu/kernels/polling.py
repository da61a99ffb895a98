"""Chooses where a kernel polls for signals, so that Ctrl-C can stop it.

A short row takes only a few instructions, so it must gain none. A reduction polls between its
blocks, which a short one never reaches, and the loop around it counts it as a few steps. Other
loops are cut into stretches, except for cheap rows, which end as soon as their memory is written.
The chunks of threads and the blocks of products need nothing, since a poll comes between them.
"""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from traceonce._backends.cpu.kernels.vectorize import body_cost
from traceonce._schedule.costs import GRAIN
from traceonce._schedule.loops import Loop
from traceonce._schedule.scalarize import LoopNest

_FEW_STEPS = 8
_SHORT = 8 * GRAIN
"""A loop whose work is known to be less than this is part of the iteration around it."""
_COSTLY = 30
"""Beside an iteration that costs so much, the start of a stretch does not show."""


class Polling(NamedTuple):
    """How a loop that may be long counts its work."""

    cost: int
    """The scalar cost of an iteration, without the loops in it that count for themselves."""
    by_stretches: bool
    is_charged: bool
    """Whether its work is counted once it has ended."""


def choose_polling(nest: LoopNest, chunked: Container[Loop]) -> dict[Loop, Polling]:
    chosen: dict[Loop, Polling] = {}

    def uncounted(loop: Loop) -> int:
        """The work of the whole loop that is left for the one around it to count."""
        earlier, is_nested = len(chosen), len(loop.nest) > 1
        inner = [uncounted(child) for child in nest.children(loop)]
        cost, count = body_cost(nest, loop) + sum(inner), loop.longest
        if loop in chunked or (inner and not any(inner)):
            return 0
        if isinstance(count, int) and count * cost <= _SHORT:
            return count * cost
        if loop.is_reduction and is_nested and len(chosen) == earlier:
            chosen[loop] = Polling(cost, by_stretches=False, is_charged=False)
            return _FEW_STEPS * cost
        by_stretches = not loop.is_reduction and (not is_nested or cost >= _COSTLY)
        chosen[loop] = Polling(cost, by_stretches, not by_stretches and loop.parent not in chunked)
        return 0

    for loop in nest.children(nest.root):
        uncounted(loop)
    return chosen
