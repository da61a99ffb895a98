"""How much work this process has done."""

from __future__ import annotations

from dataclasses import dataclass

from traceonce._backends.cpu.runtime import counters


@dataclass(frozen=True)
class Stats:
    traces: int
    """Runs of a function's body."""
    compiles: int
    """Runs of LLVM."""
    cache_hits: int
    """Programs whose machine code was found in memory or on disk."""


def stats() -> Stats:
    """The counts so far."""
    totals = counters.totals
    return Stats(totals["traces"], totals["compiles"], totals["cache_hits"])
