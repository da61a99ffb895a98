"""Finds what a nest must copy, so that the loop can run again if the nest gives up midway."""

from __future__ import annotations

from traceonce._ir.graph import sizes
from traceonce._ir.graph.sizes import Size
from traceonce._schedule.nests import inequalities
from traceonce._schedule.nests.builder import last_iteration
from traceonce._schedule.nests.statements import (
    Backup,
    Nest,
    Scalar,
    Store,
    loops_in,
    scalars_in,
    walk,
)


def find_backups(nest: Nest) -> list[Backup]:
    """The rows of each result that the nest may store to, or all of them if that is not known."""
    if not nest.may_give_up_midway:
        return []
    ranges = {loop.counter: last_iteration(loop) for loop in loops_in(nest.body)}
    stores = [each for each in walk(nest.body) if isinstance(each, Store)]
    loaded = {x.detail.array for x in walk(nest.body) if isinstance(x, Scalar) and x.kind == "load"}
    backups = []
    for array in dict.fromkeys(x.access.array for x in stores if x.access.array.result is not None):
        own = [each for each in stores if each.access.array is array]
        rows = dict.fromkeys(each.access.at[0] for each in own)
        bounds = [
            bound(row, ranges)
            for row in rows
            for bound in (inequalities.lowest, inequalities.highest)
        ]
        known = [
            x for x in bounds if x is not None and all(map(nest.setup.__contains__, scalars_in(x)))
        ]
        first: Size = 0
        end = array.shape[0]
        if len(known) == len(bounds):
            first = sizes.maximum(sizes.minimum(*known[::2]), 0)
            end = sizes.maximum(sizes.minimum(sizes.maximum(*known[1::2]) + 1, end), first)
        backups.append(Backup(array, first, end, array in loaded or own[0].is_sum))
    return backups
