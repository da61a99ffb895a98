"""Tells a user at a terminal or in a notebook why a first call keeps them waiting."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

PATIENCE = 2.0
"""The seconds of tracing and compiling that pass in silence."""


class _Wait:
    """One first call, which may be traced in one block and compiled in the next."""

    def __init__(self, name: str | None) -> None:
        self.name, self.is_open, self.is_told = name, False, False
        self.started = self.paused = time.monotonic()

    def tell(self) -> None:
        self.is_told = True
        with suppress(OSError, ValueError):  # The terminal has gone.
            subject = self.name or "a function"
            sys.stderr.write(f"traceonce: compiling {subject}. Later calls will be fast.\n")
            sys.stderr.flush()


_thread = threading.local()


@contextmanager
def slow_notice(name: str | None = None) -> Iterator[None]:
    """Say once on stderr that the function `name` is being compiled, if the block takes long.

    A block inside another is part of it. One with no name continues a wait that has just paused.
    """
    wait: _Wait | None = getattr(_thread, "wait", None)
    if (wait and wait.is_open) or not _is_watched():
        yield
        return
    if name or not wait or time.monotonic() - wait.paused > PATIENCE / 2:
        wait = _thread.wait = _Wait(name)
    timer = threading.Timer(wait.started + PATIENCE - time.monotonic(), wait.tell)
    timer.daemon = True
    try:
        wait.is_open = True
        if not wait.is_told:
            with suppress(RuntimeError):  # There are no threads to be had.
                timer.start()
        yield
    finally:
        wait.is_open, wait.paused = False, time.monotonic()
        timer.cancel()
        if timer.is_alive():
            timer.join()


def _is_watched() -> bool:
    """Whether stderr leads to a terminal or to an IPython kernel's front end."""
    if type(sys.stderr).__module__.startswith("ipykernel."):
        return True
    try:
        return sys.stderr.isatty()
    except (AttributeError, OSError, ValueError):  # It is None, closed, or not much of a file.
        return False
