"""How much work this process has done."""

from __future__ import annotations

from dataclasses import dataclass, fields

from traceonce._backends import counters


@dataclass(frozen=True)
class Stats:
    traces: int
    """Runs of a function's body."""
    compiles: int
    """Programs that were compiled, though some of their kernels may have been cached.

    On a GPU, each batch of new kernels counts as one.
    """
    cache_hits: int
    """Programs whose machine code was found in memory or on disk."""
    restored_traces: int = 0
    """Traces that were read from disk, in place of a run of the body."""


def stats() -> Stats:
    """The counts so far."""
    return Stats(**{each.name: counters.totals[each.name] for each in fields(Stats)})
