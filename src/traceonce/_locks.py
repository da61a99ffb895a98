"""Locks that neither a fork nor Ctrl-C leaves in their held state."""

from __future__ import annotations

import contextlib
import functools
import os
import queue
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar, cast

T = TypeVar("T")


class ForkSafeLock:
    """A reentrant lock that is freed in a forked child, unless the forking thread holds it."""

    __slots__ = ("__weakref__", "_lock")

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _all.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *failure: object) -> None:
        self._lock.release()


class cached_property(functools.cached_property[T]):
    """`functools.cached_property` without Python 3.11's lock, which all instances share."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        super().__init__(compute)
        self.lock = contextlib.nullcontext()


def in_background(call: Callable[[], T]) -> Callable[[], T] | None:
    """Start a call on a new thread, if one is to be had. Returns what waits for its result."""
    outcomes: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()

    def run() -> None:
        try:
            outcomes.put((call(), None))
        except BaseException as error:
            outcomes.put((None, error))

    def wait() -> T:
        # After Ctrl-C in `Thread.join`, Python 3.11 would exit without waiting for the thread.
        result, error = outcomes.get()
        if error is not None:
            raise error
        return cast("T", result)

    try:
        # It is no daemon, since a process that exits must not destroy LLVM under it.
        threading.Thread(target=run, name="traceonce compiler", daemon=False).start()
    except RuntimeError:  # There are too many, or Python is exiting.
        return None
    return wait


def uninterrupted(call: Callable[[], T]) -> T:
    """Make a call off the main thread, where no signal handler raises in the middle of it.

    llvmlite takes its lock and frees its objects in Python, and survives no exception there.
    """
    is_exposed = threading.current_thread() is threading.main_thread()
    return ((in_background(call) if is_exposed else None) or call)()


_all: weakref.WeakSet[ForkSafeLock] = weakref.WeakSet()


def _release_all() -> None:
    for each in _all:
        if each._lock.acquire(blocking=False):
            each._lock.release()
        else:
            each._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_all)
