"""Runs LLVM on other threads, while the caller writes the text of the next units."""

from __future__ import annotations

import heapq
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from traceonce._locks import ForkSafeLock

_SWITCH_INTERVAL = 2e-4
"""A worker needs the GIL several times for each unit, and would wait 5 ms each time."""


class CompileQueue:
    """Jobs that compile something. They run on `threads` threads, counting the caller's.

    A job that a worker did not finish, because it raised or the process forked, is run again by the
    caller. So all errors are raised there, and a worker leaves nothing to clean up.
    """

    def __init__(self, threads: int) -> None:
        self._most_workers = threads - 1
        self._jobs: list[Callable[[], Any]] = []
        self._done: dict[int, Any] = {}
        self._waiting: list[tuple[int, int]] = []
        self._workers: list[threading.Thread] = []
        self._lock = ForkSafeLock()
        self._usual_interval: float | None = None

    def __enter__(self) -> CompileQueue:
        return self

    def __exit__(self, *failure: object) -> None:
        with self._lock:
            self._waiting.clear()  # After Ctrl-C, each worker ends with the job that it has.
        if self._usual_interval and sys.getswitchinterval() < 2 * _SWITCH_INTERVAL:
            sys.setswitchinterval(self._usual_interval)

    def put(self, job: Callable[[], Any], cost: int, *, at_once: bool = False) -> None:
        """Add a job. The costliest go first, so that the threads finish together.

        A lone job gets no thread of its own, unless it is to start `at_once`.
        """
        with self._lock:
            heapq.heappush(self._waiting, (-cost, len(self._jobs)))
            self._jobs.append(job)
        self._workers = [worker for worker in self._workers if worker.is_alive()]
        if (at_once or len(self._waiting) > 1) and len(self._workers) < self._most_workers:
            self._start_worker()

    def results(self) -> list[Any]:
        """Help with what is left, and give each job's result in order."""
        self._work()
        for worker in self._workers:
            worker.join()
        return [self._done.get(number) or job() for number, job in enumerate(self._jobs)]

    def _start_worker(self) -> None:
        if (interval := sys.getswitchinterval()) > 2 * _SWITCH_INTERVAL:
            self._usual_interval = interval
            sys.setswitchinterval(_SWITCH_INTERVAL)
        # It is no daemon, since a process that exits must not destroy LLVM under it.
        worker = threading.Thread(target=self._assist, name="traceonce compiler", daemon=False)
        with suppress(RuntimeError):  # There are no threads to be had, or Python is exiting.
            worker.start()
            self._workers.append(worker)

    def _assist(self) -> None:
        with suppress(Exception):
            self._work()

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    return
                _, number = heapq.heappop(self._waiting)
            self._done[number] = self._jobs[number]()
