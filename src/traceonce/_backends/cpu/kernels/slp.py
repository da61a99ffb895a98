"""Superword-level parallelism: packs independent calls of an expensive function into a vector."""

from __future__ import annotations

import collections

from traceonce._backends.llvm.arithmetic import is_expensive
from traceonce._schedule.loops import Loop
from traceonce._schedule.scalarize import Dependences, Packs
from traceonce._schedule.terms import Term
from traceonce._schedule.toposort import topological_order

LANES = 4
"""There is one width, since each costs a copy of the function."""


def pack(needs: Dependences) -> Packs:
    """The pack of each term that is in one. Every member is made to need what the others do."""
    depth: dict[Term | Loop, int] = {}
    peers: dict[object, list[Term]] = collections.defaultdict(list)
    for item in topological_order(needs, needs.__getitem__):
        depth[item] = max((depth[each] for each in needs[item]), default=0)
        if isinstance(item, Term) and is_expensive(item.kind, item.dtype):
            # Calls that have equally long chains of calls behind them cannot need one another.
            depth[item] += 1
            peers[item.kind, item.dtype, depth[item]].append(item)
    packs: Packs = {}
    for terms in peers.values():
        for first in range(0, len(terms) - 1, LANES):
            members = terms[first : first + LANES]
            shared = [each for member in members for each in needs[member]]
            needs.update(dict.fromkeys(members, shared))
            packs.update(dict.fromkeys(members, members))
    return packs
