"""The running trace: the objects that hold its state, and how to start one or find it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from traceonce._errors import Unsupported
from traceonce._frontend.tracer.aliases import Aliases
from traceonce._frontend.tracer.diagnostics import Diagnostics
from traceonce._frontend.tracer.partial_eval import PartialEvaluator
from traceonce._frontend.tracer.storage import Storage
from traceonce._frontend.tracer.streams import DrawPolicy, TracedStreams
from traceonce._frontend.tracer.string_widths import StringWidths
from traceonce._frontend.tracer.variables import SetUpLog, VariableTable
from traceonce._frontend.tracer.writes import WriteTracker
from traceonce._ir.graph.node import Scope, new_trace
from traceonce._ir.graph.source_info import located, user_line

UserCaller = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]
"""Calls one of the user's functions on `args` and `kwargs`, converting its source first."""


@dataclass
class ObservedLayout:
    """Which properties of the arguments the body has depended on that a graph's types leave out.

    Each that is true needs a guard.
    """

    strides: bool = False
    """They decide whether a reshape is a view, and so which writes it sees."""
    byte_order: bool = False
    """The body has reinterpreted an array's bytes."""
    string_widths: bool = False
    """The body writes to an argument's strings, or asks their dtype. A fixed width would show."""


class Recording:
    """The parts of one trace of the user's code, beyond its nodes. It has no logic of its own."""

    def __init__(self, caller: UserCaller | None) -> None:
        self.caller = caller
        self.diagnostics = Diagnostics()
        self.evaluator = PartialEvaluator(self.diagnostics)
        self.aliases = Aliases()
        self.token = Storage(self.aliases.true)
        """The effect token. Effects read and write it like an array, which keeps them in order."""
        self.writes = WriteTracker(self.aliases, self.token)
        self.variables = VariableTable(self.writes, self.evaluator, self.diagnostics)
        self.set_up = SetUpLog()
        self.string_widths = StringWidths()
        self.observed = ObservedLayout()
        self.draws = DrawPolicy.LIVE
        self.fastmath = False
        """The option of the decorated function whose body is running."""
        self.device: str | None = None
        """That of the first decorated function that the body calls, unless that is the CPU."""
        self.is_in_function = False
        """Whether such a function's body is running, so that those which it calls have no say."""
        self.streams: TracedStreams | None = None
        """None until the body uses a random generator. See `streams`."""
        self.loop: Scope | None = None
        """The body of the innermost loop or map that is being traced."""
        self.maps: list[Scope] = []
        """The bodies of the user's maps and scans that are being traced."""
        self.is_stacking = False
        """Whether a map or `to.scan` is being traced, whose results need one shape in every row."""
        self.is_objective = False
        """Whether the trace is of an `extend.Objective`, which may reject a point."""
        self.has_pure_callbacks = False
        """Whether `numpy_function` is taken to have no effect, as in the solver of a root."""
        self.formatter: Callable[[Any, str], str] | None = None
        """Replaces `format(tracer, spec)` while converted code builds a string."""


class _ActiveRecording(threading.local):
    recording: Recording | None = None


_active = _ActiveRecording()


@contextmanager
def new_recording(caller: UserCaller | None = None) -> Iterator[Recording]:
    """Start a trace of the user's code, apart from any that is under way in this thread.

    `call_user` goes through `caller`. Without one, the user's functions run unconverted.
    """
    outer = _active.recording
    with new_trace(recording=True):
        _active.recording = started = Recording(caller)
        try:
            yield started
        finally:
            _active.recording = outer


def active_recording() -> Recording | None:
    """This thread's running trace, or None if it is not tracing."""
    return _active.recording


def recording() -> Recording:
    """This thread's running trace, for code that holds a tracer. Raises if that has leaked."""
    if _active.recording is None:
        message = "a traced value was used after its function returned. Return it instead"
        raise Unsupported(located(message, user_line()))
    return _active.recording


def call_user(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that the user supplied. While tracing, its `if`s and loops are staged."""
    if (record := _active.recording) and record.caller:
        return record.caller(fn, args, kwargs)
    return fn(*args, **kwargs)


def streams() -> TracedStreams:
    """The running trace's random generators. The table is made at its first use."""
    record = recording()
    if record.streams is None:
        record.streams = TracedStreams(
            record.token, record.writes, record.diagnostics, record.draws
        )
    return record.streams


@contextmanager
def setting_up() -> Iterator[None]:
    """Mark one-time initialization that later calls will skip, such as a layer's `build`.

    Creating a variable otherwise costs a second trace, to see whether the body does it again.
    """
    if (record := _active.recording) is None:
        yield
        return
    log, slots = record.set_up, record.variables.slots
    known, outer, log.is_active = len(slots), log.is_active, True
    try:
        with record.writes.watching() as written:
            yield
    finally:
        log.is_active = outer
    log.writes.update(written)
    log.variables.update(id(slot.variable()) for slot in slots[known:])
