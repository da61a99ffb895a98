"""The conversion of the running trace, and `trace_local`, by which each file keeps state for it."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from traceonce._frontend.python.syntax.converter import SourceConverter
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import refusal

T = TypeVar("T")


class SourceConversion:
    """How the user's code is converted for one trace."""

    def __init__(self, converter: SourceConverter, *, autograph: bool) -> None:
        self.recording = recording()
        self.converter = converter
        self.autograph = autograph
        """Whether to stage branches and loops. It follows the option of the running function."""
        self.has_begun = False
        """Whether the outermost function has been called."""
        self.has_proxies = False
        """Whether any proxy has been made. Until then, no value needs to be searched for one."""


class _RunningConversion(threading.local):
    def __init__(self) -> None:
        self.conversion: SourceConversion | None = None
        self.locals: dict[object, Any] = {}


_running = _RunningConversion()


@contextlib.contextmanager
def new_conversion(converter: SourceConverter, *, autograph: bool) -> Iterator[None]:
    """Start a conversion for the running trace, with fresh trace-local values."""
    outer = _running.conversion, _running.locals
    _running.conversion, _running.locals = SourceConversion(converter, autograph=autograph), {}
    try:
        yield
    finally:
        _running.conversion, _running.locals = outer


def active_conversion() -> SourceConversion | None:
    """The running conversion, or None if converted code has outlived it, as a callback does."""
    return _running.conversion


def current_conversion() -> SourceConversion:
    if (current := _running.conversion) is None:
        raise refusal("a traced value was used after its function returned. Return it instead")
    return current


def trace_local(make: Callable[[], T]) -> Callable[[], T]:
    """A getter for a value that each trace has its own of. `make` is called on first use."""

    def get() -> T:
        if (value := _running.locals.get(get)) is None:
            current_conversion()  # Outside a trace, nothing would ever drop the value.
            value = _running.locals[get] = make()
        return value

    return get
