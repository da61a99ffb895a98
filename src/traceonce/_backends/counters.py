"""How much tracing and compiling this process has done."""

import collections
from typing import Literal

from traceonce._locks import ForkSafeLock

Event = Literal["traces", "restored_traces", "compiles", "cache_hits"]

totals: collections.Counter[str] = collections.Counter()
_lock = ForkSafeLock()


def count(event: Event) -> None:
    with _lock:
        totals[event] += 1
