"""The capture of the running trace, and what it does about meaning that it cannot keep."""

from __future__ import annotations

import enum
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from traceonce._frontend.capture import guards, journal, sources
from traceonce._frontend.capture.checkpoints import Checkpoint
from traceonce._frontend.capture.guards import Check, Guard
from traceonce._frontend.capture.journal import Journal
from traceonce._frontend.capture.reach import Reach
from traceonce._frontend.capture.reads import Lift, Reads
from traceonce._frontend.capture.retracing import Hint, Retrace, TraceHints
from traceonce._frontend.capture.slots import UNBOUND, Slot
from traceonce._frontend.tracer.recording import active_recording
from traceonce._frontend.tracer.tracer import refusal


class Mode(enum.Enum):
    """What a trace is for."""

    GRAPH = enum.auto()
    """A derivative, a file or a concrete function, where Python cannot take over."""
    CALL = enum.auto()
    """A call of a decorated function or a map."""
    REGION = enum.auto()
    """A part of a function that runs as Python. No effect at all may happen while tracing."""


class Capture:
    def __init__(self, mode: Mode, hints: TraceHints, lift: Lift) -> None:
        self.mode, self.hints = mode, hints
        self.journal = Journal()
        self.reads = Reads(self.journal, lift, hints)
        self.handed_over: dict[int, Any] = {}
        """What our own libraries were given. It is guarded as they leave it."""
        self.converted: set[int] = set()
        """The ids of the functions that have reported their own reads."""
        self.speculations = 0
        """How many statements are running that may undo their writes."""

    def inexact(self, message: str) -> None:
        """Refuse what would differ from Python. Only where a graph must be had is it accepted."""
        if self.mode is not Mode.GRAPH:
            raise refusal(message)

    def unrepeatable(self, what: str, way_out: str) -> None:
        """For what may give something new in each call. Any graph then serves this call alone."""
        self.inexact(f"{what} may give something new in each call. {way_out}")
        self.reads.add(guards.never(what))

    def require(self, hint: Hint, label: str) -> None:
        """Start again, unless an earlier run has asked for this already."""
        if (hint, label) not in self.hints:
            raise Retrace(hint, label)

    def store(self, slot: Slot, value: Any) -> None:
        """Assign to a slot, or empty it with `UNBOUND`."""
        if self.reads.is_outer(slot.holder):
            self.will_write(slot, is_read=value is UNBOUND)
            if value is UNBOUND:
                self.journal.removed.add(slot)
        slot.set(value)

    def will_write(self, slot: Slot, *, is_read: bool = False) -> None:
        """Enter an outer slot in the journal."""
        reads, log = self.reads, self.journal
        if slot in log.counts:
            raise Retrace(Hint.STATE, slot.label)
        if reads.is_read_in_bulk(slot.holder):
            raise refusal(f"this changes `{slot.label}`, a part of a long table. Use an array")
        # A write that does not happen in every run must leave what was there.
        if not log.is_written(slot) and (is_read or self.speculations or slot.is_whole_list):
            given = tuple(reads.items(slot.holder)) if slot.is_whole_list else reads.load(slot)
            log.record(slot)
            slot.set(given)
        log.record(slot)
        log.log(slot)

    def checkpoint(self, roots: Iterable[Any]) -> Checkpoint:
        """For the body's own objects that the roots lead to, and for any outer one."""
        reads, log = self.reads, self.journal
        held = [(each.get(), each.label) for each in log.writes]
        held += [(each.items, reads.label(each.target)) for each in log.tails.values()]
        held += [(value, source.label) for source, value in reads.inputs.items()]
        reach = Reach([*((root, "") for root in roots), *held, *reads.shared], reads.is_outer)
        return Checkpoint(reach, log, reads.has_address)


class _Running(threading.local):
    capture: Capture | None = None


_running = _Running()


@contextmanager
def capturing(capture: Capture) -> Iterator[Capture]:
    outer, _running.capture = _running.capture, capture
    journal.OPEN[capture.journal] = threading.get_ident()
    try:
        yield capture
    finally:
        _running.capture = outer
        journal.OPEN.pop(capture.journal, None)


def active_capture() -> Capture | None:
    """None outside a trace, as when converted code is called back by a compiled program."""
    return _running.capture if active_recording() else None


def current_capture() -> Capture:
    capture = active_capture()
    assert capture is not None
    return capture


def assume(value: Any, label: str, holds: Callable[[Any], bool]) -> None:
    """Let the running trace serve only the calls in which something holds of this very object."""
    if capture := active_capture():
        guard = Guard(sources.constant(value, label), Check.HOLDS, (holds,))
        capture.reads.add(guard, (id(value), label))
