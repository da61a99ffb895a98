"""The log of NumPy calls that a tape keeps outside a trace, where no graph records them.

NumPy does the work at once, on real arrays. Each result points to the call that made it, so that
the calls can be replayed in a trace when a derivative is asked for.
"""

from __future__ import annotations

import itertools
import sys
import threading
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from traceonce._frontend.tracer.nests import Structure
from traceonce._frontend.tracer.protocols import BaseVariable
from traceonce._ir.graph.source_info import Origin, located, user_line
from traceonce._user_code import is_fixed

_serials = itertools.count()

FAST_PATH_BLOCKERS: list[object] = []
"""The open logs of all threads, and `run_functions_eagerly`. Fast paths test that it is empty."""


class LoggedCall(NamedTuple):
    """`function(*args, **kwargs)`, with `(args, kwargs)` flattened. Data is a `LoggedValue`."""

    function: Callable[..., Any]
    structure: Structure
    leaves: Sequence[Any]
    line: Origin | None


class LoggedValue:
    """An immutable array or number, and where it came from. A later one has a greater serial."""

    __slots__ = ("array", "call", "is_constant", "logs", "position", "serial", "variable")

    def __init__(self, array: Any, call: LoggedCall | None = None, position: int = 0) -> None:
        self.array, self.serial = array, next(_serials)
        self.call, self.position = call, position
        """The call that made it, and its position among the leaves of that call's result."""
        self.is_constant = False
        """Whether it came as a plain array or number."""
        self.variable: BaseVariable | None = None
        self.logs: tuple[CallLog, ...] = ()
        """For a read of `variable`, the logs that were open."""

    def detached_before(self, serial: int) -> LoggedValue:
        """The same value, without the call that made it if that is older than `serial`."""
        if self.call is None or self.serial > serial:
            return self
        detached = LoggedValue(self.array)
        detached.serial = self.serial
        return detached


class Escape(NamedTuple):
    """The conversion of a logged value to a plain array or number, whose uses cannot be logged."""

    serial: int
    value: LoggedValue
    line: Origin | None


class CallLog:
    """What one tape has seen while it was open.

    It lists no calls, so those that no result needs are freed. They are found from a result, by
    walking back to the serial `start`.
    """

    def __init__(self, watched_ids: Container[int], *, sees_own_replays: bool = False) -> None:
        self.watched_ids = watched_ids
        """The ids of the variables whose reads are logged even if they are not trainable."""
        self.sees_own_replays = sees_own_replays
        """Whether a derivative that is taken while it is open can be differentiated in turn."""
        self.start = next(_serials)
        self.enclosing: tuple[CallLog, ...] = ()
        """The logs that were open around it."""
        self.variables: dict[int, BaseVariable] = {}
        """The variables that were read, by id."""
        self.escapes: list[Escape] = []
        self._was_open = False

    def open(self) -> None:
        if self in _thread.logs:
            raise ValueError(located("this tape or accumulator is open already", user_line()))
        if not self._was_open:
            self.start, self._was_open = next(_serials), True
        self.enclosing += _thread.logs
        FAST_PATH_BLOCKERS.append(self)
        _set_logs((*_thread.logs, self))

    def close(self) -> None:
        FAST_PATH_BLOCKERS.remove(self)
        _set_logs(tuple(log for log in _thread.logs if log is not self))


class _ThreadLogs(threading.local):
    logs: tuple[CallLog, ...] = ()

    def __init__(self) -> None:
        self.reads: dict[int, LoggedValue] = {}
        """The last read of each variable, reused until the variable or the open logs change."""


_thread = _ThreadLogs()


def _set_logs(logs: tuple[CallLog, ...]) -> None:
    _thread.logs, _thread.reads = logs, {}


def open_call_logs() -> tuple[CallLog, ...]:
    """The logs of the tapes that this thread has open outside a trace, outermost first."""
    return _thread.logs


@contextmanager
def logging_to(logs: Sequence[CallLog]) -> Iterator[None]:
    """Have exactly these logs open for the length of a block."""
    outer = _thread.logs
    FAST_PATH_BLOCKERS.append(marker := object())
    _set_logs(tuple(logs))
    try:
        yield
    finally:
        FAST_PATH_BLOCKERS.remove(marker)
        _set_logs(outer)


def constant(array: Any) -> LoggedValue:
    value = LoggedValue(array)
    value.is_constant = True
    return value


def log_read(variable: BaseVariable, array: Any) -> LoggedValue:
    value = _thread.reads.get(id(variable))
    if value is None or value.array is not array:
        value = _thread.reads[id(variable)] = LoggedValue(array)
        value.variable, value.logs = variable, _thread.logs
        for log in _thread.logs:
            log.variables[id(variable)] = variable
    return value


def log_call(
    function: Callable[..., Any], structure: Structure, leaves: Sequence[Any]
) -> LoggedCall:
    # A loop that carries a value from one tape to the next must not keep every iteration alive.
    start = min(log.start for log in _thread.logs)
    kept = [x.detached_before(start) if isinstance(x, LoggedValue) else x for x in leaves]
    return LoggedCall(function, structure, kept, user_line())


def log_escape(value: LoggedValue) -> None:
    if _thread.logs and not _is_in_numpy_testing():
        escape = Escape(next(_serials), value, user_line())
        for log in _thread.logs:
            log.escapes.append(escape)


def _is_in_numpy_testing() -> bool:
    """Whether the user called one of NumPy's assertions, which hand no converted value back."""
    frame: Any = sys._getframe()
    while frame and is_fixed(module := frame.f_globals.get("__name__")):
        if module.startswith("numpy.testing"):
            return True
        frame = frame.f_back
    return False
