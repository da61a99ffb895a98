"""The journal of a traced body's side effects on outer objects."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from traceonce._frontend.capture import slots
from traceonce._frontend.capture.slots import UNBOUND, ObjectSlot
from traceonce._ir.graph.source_info import Origin, user_line


class FirstWrite(NamedTuple):
    """What an outer slot held before the trace, and the line that first wrote to it."""

    original: Any
    line: Origin | None


class AppendedItems(NamedTuple):
    """What has been appended to an outer list that the body does not read."""

    target: list[Any]
    items: list[Any]
    line: Origin | None


class Journal:
    """The side effects of one trace.

    Writes are made in place, so that all code sees them, and are undone when the trace ends. Each
    call of the compiled code then replays them. Output waits until the trace is known to be kept,
    since Python would otherwise repeat it.
    """

    def __init__(self) -> None:
        self.writes: dict[ObjectSlot, FirstWrite] = {}
        self.removed: set[ObjectSlot] = set()
        """The keys that were deleted at some point, and so have moved to the end of their dict."""
        self.appends: dict[int, AppendedItems] = {}
        """By the id of the list."""
        self.counts: dict[ObjectSlot, int] = {}
        """For each counter that is incremented and never read, the sum of the increments."""
        self.logs: set[int] = set()
        """The ids of the lists to which only constants are appended, which counts as output."""
        self.output: list[Callable[[], Any]] = []
        """Prints and the like, which are made once for each trace that is kept."""
        self.on_abandon: list[Callable[[], Any]] = []
        """Each undoes a change that stands if the trace does, and is not replayed."""
        self.has_kept_writes = False
        self._keys: dict[int, tuple[dict[Any, Any], tuple[Any, ...]]] = {}
        self._log: list[tuple[ObjectSlot, Any]] = []
        self._is_logged: set[ObjectSlot] = set()

    def record(self, slot: ObjectSlot) -> None:
        """Save an outer slot's original value. Call this before the first write to it."""
        if slot not in self.writes:
            if isinstance(slot.holder, dict) and slot.address not in self._keys:
                self._keys[slot.address] = slot.holder, tuple(dict.keys(slot.holder))
            self.writes[slot] = FirstWrite(slot.get(), user_line())

    def is_written(self, slot: ObjectSlot) -> bool:
        """Whether a slot holds the body's own value, and no longer the one that it came with."""
        write = self.writes.get(slot)
        return write is not None and (slot.is_whole_list or slot.get() is not write.original)

    def original_keys(self, holder: dict[Any, Any]) -> tuple[Any, ...]:
        """The keys that a dict had before the trace."""
        return self._keys[id(holder)][1] if id(holder) in self._keys else tuple(dict.keys(holder))

    def log(self, slot: ObjectSlot) -> None:
        """Save the value that a write replaces, for checkpoints. Call this before each write."""
        if slot not in self._is_logged:
            self._is_logged.add(slot)
            self._log.append((slot, slot.get()))

    def mark(self) -> int:
        """A position in the log, for `since`."""
        self._is_logged.clear()
        return len(self._log)

    def since(self, position: int) -> list[tuple[ObjectSlot, Any]]:
        """The slots written since a mark. The first entry for each has its value at the mark."""
        return self._log[position:]

    def keep(self, made: Iterable[ObjectSlot]) -> None:
        """Let some writes stand. No checkpoint undoes them, and no call repeats them."""
        for slot in made:
            self.has_kept_writes = True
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
        """Undo everything, even the writes that were to stand, since the trace has failed."""
        self.undo()
        while self.on_abandon:
            self.on_abandon.pop()()

    def flush(self) -> None:
        """Perform the output and advance the counters, which happens once for a trace."""
        for slot, count in self.counts.items():
            if (value := slot.get()) is not UNBOUND:
                slot.set(value + count)
        for effect in self.output:
            effect()


OPEN_JOURNALS: dict[Journal, int] = {}
"""The journal of each trace that is under way, and its thread."""


def _abandon_other_threads() -> None:
    """After a fork, undo the traces of other threads, which do not exist in the child."""
    for journal, thread in list(OPEN_JOURNALS.items()):
        if thread != threading.get_ident():
            journal.abandon()
            del OPEN_JOURNALS[journal]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_other_threads)
