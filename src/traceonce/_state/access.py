"""Lets calls from many threads read and assign variables as if they took turns.

A call that assigns claims all of its variables at once, so no order of claims can deadlock, and
300 variables cost no more than one. A call that only reads takes a snapshot, and never waits.
"""

from __future__ import annotations

import collections
import itertools
import operator
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from traceonce._frontend.tracer.protocols import Holder
from traceonce._frontend.tracer.tracer import refusal

_value_of = operator.attrgetter("_value")
_shown: dict[int, dict[int, Any]] = {}
"""For each thread that is in a callback, the values so far of what its call assigns, by id."""


def value_of(holder: Holder) -> Any:
    """What it holds, as far as this thread is concerned."""
    if _shown:
        return _shown.get(threading.get_ident(), {}).get(id(holder), holder._value)
    return holder._value


@contextmanager
def showing(holders: Iterable[Holder], values: Iterable[Any]) -> Iterator[None]:
    """Let this thread alone read values that a running call has yet to commit."""
    outer = _shown.get(thread := threading.get_ident(), {})
    try:
        _shown[thread] = outer | dict(zip(map(id, holders), values, strict=True))
        yield
    finally:
        _shown[thread] = outer
        if not outer:
            del _shown[thread]


class _Claims:
    def __init__(self) -> None:
        self.held: list[tuple[int, Access]] = []
        self.after_fork()

    def after_fork(self) -> None:
        """The other threads are gone, and have changed nothing."""
        self.lock = threading.RLock()
        self.released = threading.Condition(self.lock)
        self.waiting = 0
        self.held[:] = [claim for claim in self.held if claim[0] == threading.get_ident()]

    def wait_for(self, access: Access, thread: int) -> None:
        if any(owner == thread and access.conflicts_with(held) for owner, held in self.held):
            raise refusal(
                "a callback assigns a variable that the running function uses too, and one of the "
                "two would be lost. Return the value from the callback, and assign it there"
            )
        while any(owner != thread and access.conflicts_with(held) for owner, held in self.held):
            self.waiting += 1
            try:
                self.released.wait()
            finally:
                self.waiting -= 1


_claims = _Claims()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_claims.after_fork)


class Access:
    """The holders that some work reads, and those among them that it assigns."""

    __slots__ = ("_assigned", "_assigned_ids", "_holders", "_ids")

    def __init__(self, holders: Iterable[Holder], assigned: Iterable[Holder] = ()) -> None:
        self._holders, self._assigned = tuple(holders), tuple(assigned)
        self._ids, self._assigned_ids = set(map(id, self._holders)), set(map(id, self._assigned))

    def conflicts_with(self, other: Access) -> bool:
        return not (
            self._assigned_ids.isdisjoint(other._ids) and self._ids.isdisjoint(other._assigned_ids)
        )

    def snapshot(self) -> list[Any]:
        """The values at one moment."""
        with _claims.lock:
            return list(map(value_of if _shown else _value_of, self._holders))

    def run(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """`work(*arguments, *values)`, whose last results are the new values.

        Nothing is assigned if it raises or gives NotImplemented.
        """
        if not self._assigned:
            return work(*arguments, *self.snapshot())
        claim, claims = (threading.get_ident(), self), _claims
        try:
            with claims.lock:
                if claims.held:
                    claims.wait_for(self, claim[0])
                claims.held.append(claim)
                values = list(map(_value_of, self._holders))
            results = work(*arguments, *values)
            if results is not NotImplemented:
                self._commit(results[-len(self._assigned) :])
            return results
        finally:
            with claims.lock:
                if claim in claims.held:
                    claims.held.remove(claim)
                if claims.waiting:
                    claims.released.notify_all()

    def _commit(self, values: Sequence[Any]) -> None:
        # No bytecode runs between the stores, so Ctrl-C cannot leave half of them undone.
        stores = map(setattr, self._assigned, itertools.repeat("_value"), values)
        with _claims.lock:
            collections.deque(stores, maxlen=0)
