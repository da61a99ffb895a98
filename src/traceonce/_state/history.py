"""What a tape or an accumulator remembers outside `function`.

NumPy does the work at once, on real arrays. Each result notes the call that made it, so that the
calls can be traced later, when a derivative is asked for.
"""

from __future__ import annotations

import itertools
import sys
import threading
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from traceonce._frontend.tracer.nests import Structure
from traceonce._frontend.tracer.protocols import Holder
from traceonce._ir.graph.failures import Origin, located, user_line

_serials = itertools.count()

DETOURS: list[object] = []
"""While this is empty, no thread needs more of a compiled function than its result."""


class Step(NamedTuple):
    """`function(*args, **kwargs)`, where the two are a nest of values and other leaves."""

    function: Callable[..., Any]
    structure: Structure
    leaves: Sequence[Any]
    line: Origin | None


class Value:
    """An array or a number that nothing will change. A later one has a greater serial."""

    __slots__ = ("array", "is_constant", "position", "serial", "spans", "step", "variable")

    def __init__(self, array: Any, step: Step | None = None, position: int = 0) -> None:
        self.array, self.serial = array, next(_serials)
        self.step, self.position = step, position
        """The call that made it, and where it is among the leaves of that call's result."""
        self.is_constant = False
        """Whether it came as a plain array or number."""
        self.variable: Holder | None = None
        self.spans: tuple[Span, ...] = ()
        """For a read of a variable, the spans that were open."""

    def since(self, serial: int) -> Value:
        """The same value, without its history if that is older than `serial`."""
        if self.step is None or self.serial > serial:
            return self
        bare = Value(self.array)
        bare.serial = self.serial
        return bare


class Escape(NamedTuple):
    """A followed value became a plain array or number, whose uses cannot be seen."""

    serial: int
    value: Value
    line: Origin | None


class Span:
    """The block of one tape or accumulator."""

    def __init__(self, variables: Container[int]) -> None:
        self.start = next(_serials)
        self.enclosing: tuple[Span, ...] = ()
        self.used: dict[int, Holder] = {}
        self.variables = variables
        """By identity, those that it follows even if they are not trainable."""
        self.escapes: list[Escape] = []
        self._was_open = False

    def open(self) -> None:
        if self in _thread.spans:
            raise ValueError(located("this tape or accumulator is open already", user_line()))
        if not self._was_open:
            self.start, self._was_open = next(_serials), True
        self.enclosing += _thread.spans
        DETOURS.append(self)
        _set_spans((*_thread.spans, self))

    def close(self) -> None:
        DETOURS.remove(self)
        _set_spans(tuple(span for span in _thread.spans if span is not self))


class _Thread(threading.local):
    spans: tuple[Span, ...] = ()

    def __init__(self) -> None:
        self.reads: dict[int, Value] = {}
        """The last read of each variable, which serves again until something changes."""


_thread = _Thread()


def _set_spans(spans: tuple[Span, ...]) -> None:
    _thread.spans, _thread.reads = spans, {}


def open_spans() -> tuple[Span, ...]:
    return _thread.spans


@contextmanager
def only(spans: Sequence[Span]) -> Iterator[None]:
    """Let just these spans see what happens meanwhile."""
    outer = _thread.spans
    DETOURS.append(marker := object())
    _set_spans(tuple(spans))
    try:
        yield
    finally:
        DETOURS.remove(marker)
        _set_spans(outer)


def constant(array: Any) -> Value:
    value = Value(array)
    value.is_constant = True
    return value


def read(variable: Holder, array: Any) -> Value:
    value = _thread.reads.get(id(variable))
    if value is None or value.array is not array:
        value = _thread.reads[id(variable)] = Value(array)
        value.variable, value.spans = variable, _thread.spans
        for span in _thread.spans:
            span.used[id(variable)] = variable
    return value


def record(function: Callable[..., Any], structure: Structure, leaves: Sequence[Any]) -> Step:
    # A loop that carries a value from one tape to the next must not keep every round alive.
    start = min(span.start for span in _thread.spans)
    kept = [leaf.since(start) if isinstance(leaf, Value) else leaf for leaf in leaves]
    return Step(function, structure, kept, user_line())


def escape(value: Value) -> None:
    if _thread.spans and not _is_asserting():
        noted = Escape(next(_serials), value, user_line())
        for span in _thread.spans:
            span.escapes.append(noted)


def _is_asserting() -> bool:
    """Whether NumPy's assertions asked, which give no value back."""
    frame: Any = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith(("traceonce.", "numpy.")):
        if frame.f_globals["__name__"].startswith("numpy.testing"):
            return True
        frame = frame.f_back
    return False
