"""The journal of what a traced body does to the world outside it."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from traceonce._frontend.capture import slots
from traceonce._frontend.capture.slots import UNBOUND, Slot
from traceonce._ir.graph.failures import Origin, user_line


class Write(NamedTuple):
    """The first write to an outer slot."""

    original: Any
    line: Origin | None


class Tail(NamedTuple):
    """What has been appended to an outer list that the body does not read."""

    target: list[Any]
    items: list[Any]
    line: Origin | None


class Journal:
    """Writes are made in place, so that all code sees them, and are undone when the trace ends.

    A call of the compiled code then replays them. Output waits until the trace is known to be
    kept, since Python would otherwise repeat it.
    """

    def __init__(self) -> None:
        self.writes: dict[Slot, Write] = {}
        self.removed: set[Slot] = set()
        """The keys that were deleted at some point, and so have moved to the end of their dict."""
        self.tails: dict[int, Tail] = {}
        """By the list's identity."""
        self.counts: dict[Slot, int] = {}
        """How far each call counter is to be advanced."""
        self.logs: set[int] = set()
        """The ids of the lists to which constants are appended as output."""
        self.output: list[Callable[[], Any]] = []
        self.on_abandon: list[Callable[[], Any]] = []
        """Each undoes a change that stands if the trace does, and is not replayed."""
        self._keys: dict[int, tuple[dict[Any, Any], tuple[Any, ...]]] = {}
        self._log: list[tuple[Slot, Any]] = []
        self._is_logged: set[Slot] = set()

    def record(self, slot: Slot) -> None:
        """Call this before the first write to an outer slot."""
        if slot not in self.writes:
            if isinstance(slot.holder, dict) and slot.address not in self._keys:
                self._keys[slot.address] = slot.holder, tuple(dict.keys(slot.holder))
            self.writes[slot] = Write(slot.get(), user_line())

    def is_written(self, slot: Slot) -> bool:
        """Whether a slot holds the body's own value, and no longer the one that it came with."""
        write = self.writes.get(slot)
        return write is not None and (slot.is_whole_list or slot.get() is not write.original)

    def original_keys(self, holder: dict[Any, Any]) -> tuple[Any, ...]:
        return self._keys[id(holder)][1] if id(holder) in self._keys else tuple(dict.keys(holder))

    def log(self, slot: Slot) -> None:
        """Call this before each write, so that checkpoints learn the value that it replaces."""
        if slot not in self._is_logged:
            self._is_logged.add(slot)
            self._log.append((slot, slot.get()))

    def mark(self) -> int:
        """A position in the log, from which on it has each slot's value as it is now."""
        self._is_logged.clear()
        return len(self._log)

    def since(self, position: int) -> list[tuple[Slot, Any]]:
        return self._log[position:]

    def keep(self, made: Iterable[Slot]) -> None:
        """Let some writes stand. No checkpoint undoes them, and no call repeats them."""
        for slot in made:
            self.on_abandon.append(functools.partial(slot.set, self.writes.pop(slot).original))
            self._keys.pop(slot.address, None)
            self._is_logged.discard(slot)
            self._log = [(each, each.get() if each == slot else old) for each, old in self._log]

    def undo(self) -> None:
        """Give each written slot the value that it had before the trace."""
        for slot, write in self.writes.items():
            slot.set(write.original)
        for address in {slot.address for slot in self.removed} & self._keys.keys():
            slots.reorder(*self._keys[address])

    def abandon(self) -> None:
        """Leave the world as the body found it."""
        self.undo()
        while self.on_abandon:
            self.on_abandon.pop()()

    def flush(self) -> None:
        """Make the effects that happen once for a trace."""
        for slot, count in self.counts.items():
            if (value := slot.get()) is not UNBOUND:
                slot.set(value + count)
        for effect in self.output:
            effect()


OPEN: dict[Journal, int] = {}
"""The journal of each trace that is under way, and its thread."""


def _abandon_other_threads() -> None:
    """A child process has none of them, so their traces will never end."""
    for journal, thread in list(OPEN.items()):
        if thread != threading.get_ident():
            journal.abandon()
            del OPEN[journal]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_other_threads)
