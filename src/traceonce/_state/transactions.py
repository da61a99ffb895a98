"""Serializable transactions on variables, so that calls from many threads act as if in turn.

A call that assigns locks all of its variables at once, so no order of locking can deadlock, and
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

from traceonce._frontend.tracer.protocols import BaseVariable
from traceonce._frontend.tracer.tracer import refusal
from traceonce._state.device_storage import Resident, on_host

_value_of = operator.attrgetter("_value")
_uncommitted: dict[int, dict[int, Any]] = {}
"""For each thread that is in a callback, what its call has assigned so far, by variable id."""


class MovableVariable(BaseVariable):
    """A variable whose `_value` can be replaced by an equal one on a device."""

    __slots__ = ()


def value_of(variable: BaseVariable) -> Any:
    """A variable's value, or in a callback the one that the running call has assigned to it."""
    held = _held_by(variable) if _uncommitted else variable._value
    return held.host if type(held) is Resident else held


def _held_by(variable: BaseVariable) -> Any:
    return _uncommitted.get(threading.get_ident(), {}).get(id(variable), variable._value)


def as_resident(variable: BaseVariable, held: Any) -> Resident:
    """What a variable held, as a value that remembers its uploads. The variable keeps that."""
    if type(held) is Resident:
        return held
    resident = Resident(held)
    with _table.lock:
        if isinstance(variable, MovableVariable) and variable._value is held:
            variable._value = resident
    return resident


@contextmanager
def reading_uncommitted(variables: Iterable[BaseVariable], values: Iterable[Any]) -> Iterator[None]:
    """Let this thread alone read values that a running call has yet to commit."""
    outer = _uncommitted.get(thread := threading.get_ident(), {})
    try:
        _uncommitted[thread] = outer | dict(zip(map(id, variables), values, strict=True))
        yield
    finally:
        _uncommitted[thread] = outer
        if not outer:
            del _uncommitted[thread]


class _LockTable:
    """The running transactions that assign, each with its thread."""

    def __init__(self) -> None:
        self.held: list[tuple[int, Transaction]] = []
        self.after_fork()

    def after_fork(self) -> None:
        """Drop the claims of the threads that a fork leaves behind. They committed nothing."""
        self.lock = threading.RLock()
        self.released = threading.Condition(self.lock)
        self.waiting = 0
        self.held[:] = [claim for claim in self.held if claim[0] == threading.get_ident()]

    def wait_for(self, new: Transaction, thread: int) -> None:
        """Block until no running transaction conflicts with a new one."""
        if any(owner == thread and new.conflicts_with(held) for owner, held in self.held):
            raise refusal(
                "a callback assigns a variable that the running function uses too, and one of the "
                "two would be lost. Return the value from the callback, and assign it there"
            )
        while any(owner != thread and new.conflicts_with(held) for owner, held in self.held):
            self.waiting += 1
            try:
                self.released.wait()
            finally:
                self.waiting -= 1


_table = _LockTable()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_table.after_fork)


class Transaction:
    """The variables that some work reads, and those among them that it assigns. It is reusable."""

    __slots__ = ("_assigned", "_assigned_ids", "_ids", "_variables")

    def __init__(
        self, variables: Iterable[BaseVariable], assigned: Iterable[BaseVariable] = ()
    ) -> None:
        self._variables, self._assigned = tuple(variables), tuple(assigned)
        self._ids, self._assigned_ids = set(map(id, self._variables)), set(map(id, self._assigned))

    def conflicts_with(self, other: Transaction) -> bool:
        return not (
            self._assigned_ids.isdisjoint(other._ids) and self._ids.isdisjoint(other._assigned_ids)
        )

    def snapshot(self) -> list[Any]:
        """The values of all the variables, read atomically."""
        return list(map(on_host, self.held()))

    def held(self) -> list[Any]:
        """The same, but those on a device stay there, as a `Resident`."""
        with _table.lock:
            return list(map(_held_by if _uncommitted else _value_of, self._variables))

    def run(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """Call `work(*arguments, *values)`, and commit its last results as the assigned values.

        The values are those of `held`. Nothing is assigned if it raises or gives NotImplemented.
        """
        if not self._assigned:
            return work(*arguments, *self.held())
        claim, table = (threading.get_ident(), self), _table
        try:
            with table.lock:
                if table.held:
                    table.wait_for(self, claim[0])
                table.held.append(claim)
                values = list(map(_value_of, self._variables))
            results = work(*arguments, *values)
            if results is not NotImplemented:
                self._commit(results[-len(self._assigned) :])
            return results
        finally:
            with table.lock:
                if claim in table.held:
                    table.held.remove(claim)
                if table.waiting:
                    table.released.notify_all()

    def _commit(self, values: Sequence[Any]) -> None:
        # No bytecode runs between the stores, so Ctrl-C cannot leave half of them undone.
        stores = map(setattr, self._assigned, itertools.repeat("_value"), values)
        with _table.lock:
            collections.deque(stores, maxlen=0)
