"""How much tracing and compiling this process has done."""

import collections
import threading
from typing import Literal

Event = Literal["traces", "compiles", "cache_hits"]

totals: collections.Counter[Event] = collections.Counter()
_lock = threading.Lock()


def count(event: Event) -> None:
    with _lock:
        totals[event] += 1
