"""The running trace's `Capture`, through which converted code reads and writes outer objects."""

from __future__ import annotations

import enum
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from traceonce._frontend.capture import guards, journal, sources
from traceonce._frontend.capture.assumptions import Assumptions
from traceonce._frontend.capture.checkpoints import Checkpoint
from traceonce._frontend.capture.classify import has_arbitrary_order
from traceonce._frontend.capture.guards import Check, Guard
from traceonce._frontend.capture.journal import Journal
from traceonce._frontend.capture.reachability import ReachableSet
from traceonce._frontend.capture.reads import Lift, Reads
from traceonce._frontend.capture.retracing import Hint, Retrace, TraceHints
from traceonce._frontend.capture.slots import UNBOUND, ObjectSlot
from traceonce._frontend.tracer.recording import active_recording
from traceonce._frontend.tracer.tracer import refusal
from traceonce._ir.graph.source_info import is_users_frame
from traceonce._user_code import is_fixed


class TraceMode(enum.Enum):
    """What a trace is for, which decides whether Python may take over."""

    GRAPH = enum.auto()
    """A derivative, a file or a concrete function, where Python cannot take over."""
    CALL = enum.auto()
    """A call of a decorated function or a map."""
    REGION = enum.auto()
    """A part of a function that runs as Python. No effect at all may happen while tracing."""


class Capture:
    """The reads and the journal of one trace, and the operations that involve both."""

    def __init__(self, mode: TraceMode, hints: TraceHints, lift: Lift) -> None:
        self.mode, self.hints = mode, hints
        self.journal, self.assumptions = Journal(), Assumptions()
        self.remedy: tuple[Hint, str] | None = None
        """A hint with which to try again, if this trace is refused or may fail for a view."""
        self.reads = Reads(self.journal, lift, hints)
        self.library_arguments: dict[int, Any] = {}
        """By id, what traceonce's own libraries were given. It is guarded as the trace ends."""
        self.converted: set[int] = set()
        """The ids of the functions that have reported their own reads."""
        self.speculations = 0
        """How many staged branches and loops are open, whose writes may yet be undone."""

    def prefer_python(self, message: str) -> None:
        """Raise `Unsupported` for what would differ from Python, unless a graph is required."""
        if self.mode is not TraceMode.GRAPH:
            raise refusal(message)

    def impure_read(self, what: str, advice: str) -> None:
        """Refuse a read of the clock, a file or the like. A required graph serves one call only."""
        self.prefer_python(f"{what} may give something new in each call. {advice}")
        self.reads.add(guards.never(what))

    def note_order(self, value: Any) -> None:
        """Note that the body may go through the items of a value."""
        if has_arbitrary_order(value):
            self.assumptions.keep_off_disk("it depends on the order of a set")

    def require_hint(self, hint: Hint, label: str) -> None:
        """Restart the trace with a hint, unless it has that hint already."""
        if (hint, label) not in self.hints:
            raise Retrace(hint, label)

    def store(self, slot: ObjectSlot, value: Any) -> None:
        """Assign to a slot, or empty it with `UNBOUND`."""
        if self.reads.is_outer(slot.holder):
            self.will_write(slot, is_read=value is UNBOUND)
            if value is UNBOUND:
                self.journal.removed.add(slot)
        slot.set(value)

    def will_write(self, slot: ObjectSlot, *, is_read: bool = False) -> None:
        """Enter an outer slot in the journal before a write. `is_read` guards its old value too."""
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
        """A checkpoint of all outer objects, and of the body's own that the roots can reach."""
        reads, log = self.reads, self.journal
        held = [(each.get(), each.label) for each in log.writes]
        held += [(each.items, reads.label(each.target)) for each in log.appends.values()]
        held += [(value, source.label) for source, value in reads.inputs.items()]
        reachable = ReachableSet(
            [*((root, "") for root in roots), *held, *reads.shared], reads.is_outer
        )
        return Checkpoint(reachable, log, reads.has_address)


class _ActiveCapture(threading.local):
    capture: Capture | None = None


_active = _ActiveCapture()


@contextmanager
def capturing(capture: Capture) -> Iterator[Capture]:
    """Make a capture the active one in this thread."""
    outer, _active.capture = _active.capture, capture
    journal.OPEN_JOURNALS[capture.journal] = threading.get_ident()
    try:
        yield capture
    finally:
        _active.capture = outer
        journal.OPEN_JOURNALS.pop(capture.journal, None)


def active_capture() -> Capture | None:
    """None outside a trace, as when converted code is called back by a compiled program."""
    return _active.capture if active_recording() else None


def current_capture() -> Capture:
    """The active capture, for code that runs only inside a trace."""
    capture = active_capture()
    assert capture is not None
    return capture


def assume(value: Any, label: str, holds: Callable[[Any], bool]) -> None:
    """Add a guard that `holds(value)`, for this very object. Outside a trace it does nothing."""
    if capture := active_capture():
        guard = Guard(sources.constant(value, label), Check.HOLDS, (holds,))
        capture.reads.add(guard, (id(value), label))


class _ImportWatcher:
    """A finder that finds nothing. Python asks it about each module that is not imported yet."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if active_capture() and not is_fixed(name):
            frame: FrameType | None = sys._getframe(1)
            while frame and "importlib" in frame.f_code.co_filename:
                frame = frame.f_back
            if frame and is_users_frame(frame):
                keep_off_disk(f"it imports {name}. Do that at the top of the file")


sys.meta_path.insert(0, _ImportWatcher)


def keep_off_disk(reason: str) -> None:
    """Say that the running trace, if there is one, would not do for another process."""
    if capture := active_capture():
        capture.assumptions.keep_off_disk(reason)
