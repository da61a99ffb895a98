"""Maps a fused kernel's loops to a grid.

The loops that write become one flat range of *rows*. Some threads of one work group, its *lanes*,
share each row's reductions. How many is decided at launch, from the sizes alone, so one kernel
serves long and short rows, and a sum is always added in the same order.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from traceonce._schedule.affine import AffinePositions
from traceonce._schedule.costs import typical_count
from traceonce._schedule.grids.limits import ENOUGH_THREADS, GROUP_SIZE
from traceonce._schedule.loops import Loop
from traceonce._schedule.scalarize import LoopNest, scalarize
from traceonce._schedule.steps import Kernel
from traceonce._schedule.terms import Term

_WARP = 32
"""So many neighbouring threads should read neighbouring elements."""
_SECTOR = 8
"""So many will do, since memory comes in pieces of 32 bytes, if more lanes are needed."""
_TERMS_PER_LANE = 4


class GridKernel(NamedTuple):
    nest: LoopNest
    rows: list[Loop]
    """The loops that write, from the outermost in."""
    shared: list[list[Loop]]
    """For each outermost loop of a row's reductions, it and those inside that lanes divide."""
    reads_along: bool
    """Whether memory is contiguous along the reductions, so that lanes should be neighbours."""
    reads_across: bool
    """Whether it is contiguous across the rows, so that those should be."""
    checks_ahead: bool
    """Whether it has a check outside some of the rows' loops, to make even if those are empty."""

    def lanes(self, rows: Sequence[int], terms: int) -> int:
        """The lanes for each row, given the rows' extents and the longest reduction's."""
        wanted, most = ENOUGH_THREADS // math.prod(rows), GROUP_SIZE
        useful = power_of_two(-(-terms // _TERMS_PER_LANE))
        if self.reads_along:
            wanted, useful = max(wanted, _WARP), max(useful, min(power_of_two(terms), _WARP))
        elif self.reads_across:
            most //= min(power_of_two(rows[-1]), _SECTOR)
        return min(power_of_two(wanted), useful, most)


def power_of_two(number: int) -> int:
    """The least one that is at least the number."""
    return 1 << max(number - 1, 0).bit_length()


def map_kernel(kernel: Kernel) -> GridKernel:
    nest = scalarize(kernel, AffinePositions())
    rows = [nest.root]
    while writing := [each for each in nest.children(rows[-1]) if not each.is_reduction]:
        (inner,) = writing
        rows.append(inner)
    shared = [_shared_loops(nest, each) for each in nest.children(rows[-1])]
    votes = [
        vote
        for loops in shared
        for term in nest.terms(loops[0])
        if term.kind == "load" and (vote := _is_along(term, rows[1:], loops)) is not None
    ]
    is_along = bool(votes) and 2 * sum(votes) >= len(votes)
    outer = (each for loop in rows[:-1] for each in nest.bodies[loop] if isinstance(each, Term))
    checks_ahead = any(each.kind in ("lookup", "require") for each in outer)
    return GridKernel(nest, rows[1:], shared, is_along, bool(votes) and not is_along, checks_ahead)


def _shared_loops(nest: LoopNest, outermost: Loop) -> list[Loop]:
    """The loops that every reduction which starts in `outermost` runs over."""
    sums = (term for term in nest.terms(outermost) if term.kind == "accumulate")
    chains = [term.detail.loops for term in sums if term.detail.loops[0] is outermost]
    return [loops[0] for loops in zip(*chains, strict=False) if len(set(loops)) == 1]


def _is_along(load: Term, rows: list[Loop], shared: list[Loop]) -> bool | None:
    """Whether a load takes shorter steps in a reduction than between rows. None if not in both."""

    def shortest(loops: list[Loop]) -> int | None:
        strides = filter(None, map(load.detail.stride, loops))
        return min(map(_typical_stride, strides), default=None)

    along, across = shortest(shared), shortest(rows)
    return None if along is None or across is None else along <= across


def _typical_stride(stride: Term) -> int:
    return abs(stride.number) if stride.kind == "literal" else typical_count([stride.detail])
