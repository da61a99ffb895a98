"""Locks that a child process does not inherit in their held state."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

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


_all: weakref.WeakSet[ForkSafeLock] = weakref.WeakSet()


def _release_all() -> None:
    for each in _all:
        if each._lock.acquire(blocking=False):
            each._lock.release()
        else:
            each._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_release_all)
