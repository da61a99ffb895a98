"""Runs LLVM on other threads, while the caller writes the text of the next units."""

from __future__ import annotations

import heapq
import os
import sys
from collections.abc import Callable
from typing import Any

from traceonce._locks import ForkSafeLock, in_background

_SWITCH_INTERVAL = 2e-4
"""A worker needs the GIL several times for each unit, and would wait 5 ms each time."""
_usual_intervals: list[float] = []


class CompileQueue:
    """Jobs that compile something. They run on `threads` threads, counting the caller's."""

    def __init__(self, threads: int) -> None:
        self._free_workers = threads - 1
        self._waiting: list[tuple[int, int, Callable[[], Any]]] = []
        self._results: list[Any] = []
        self._workers: list[Callable[[], None]] = []
        """What waits for each."""
        self._lock = ForkSafeLock()

    def __enter__(self) -> CompileQueue:
        return self

    def __exit__(self, *failure: object) -> None:
        with self._lock:
            self._waiting.clear()  # After Ctrl-C, each worker ends with the job that it has.
        _switch_as_usual()

    def put(self, job: Callable[[], Any], cost: int, *, at_once: bool = False) -> None:
        """Add a job. The costliest go first, so that the threads finish together.

        A lone job gets no thread of its own, unless it is to start `at_once`.
        """
        with self._lock:
            heapq.heappush(self._waiting, (-cost, len(self._results), job))
            self._results.append(None)
            needs_worker = self._free_workers > 0 and (at_once or len(self._waiting) > 1)
            self._free_workers -= needs_worker
        if needs_worker and (wait := in_background(self._work)):
            self._workers.append(wait)
            _switch_often()

    def results(self) -> list[Any]:
        """Help with what is left, and give each job's result in order. Any error is raised here."""
        self._work()
        while self._workers:
            self._workers.pop()()
        return self._results

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._free_workers += 1
                    return
                _, number, job = heapq.heappop(self._waiting)
            self._results[number] = job()


def _switch_often() -> None:
    if (interval := sys.getswitchinterval()) > 2 * _SWITCH_INTERVAL:
        _usual_intervals[:] = [interval]
        sys.setswitchinterval(_SWITCH_INTERVAL)


def _switch_as_usual() -> None:
    """Undo `_switch_often`, unless the user has chosen another interval since."""
    for interval in _usual_intervals:
        if abs(sys.getswitchinterval() / _SWITCH_INTERVAL - 1) < 0.01:
            sys.setswitchinterval(interval)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_switch_as_usual)
