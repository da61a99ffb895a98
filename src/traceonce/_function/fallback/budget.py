"""Remembers the lines that exhausted the unrolling budget, so that regions do not retry them.

They hold only for the call that fell back, since other arguments may unroll to less.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from types import CodeType

from traceonce._frontend.python.state.budget import TooLarge


class _Overruns(threading.local):
    errors: list[TooLarge] | None = None


_overruns = _Overruns()


@contextlib.contextmanager
def remembering() -> Iterator[None]:
    """Keep what `note` is told for the length of a call that falls back."""
    outer = _overruns.errors
    _overruns.errors = [] if outer is None else outer
    try:
        yield
    finally:
        _overruns.errors = outer


def note(error: BaseException | None) -> None:
    """Remember the lines of an error, if it says that a trace ran out of budget."""
    if isinstance(error, TooLarge) and error.lines and _overruns.errors is not None:
        _overruns.errors.append(error)


def check(code: CodeType, first: int = 0, last: int | None = None) -> None:
    """Refuse to trace some lines of a function, by default all, if one has overrun the budget."""
    for error in _overruns.errors or ():
        for _, _, line in code.co_lines():
            is_inside = line and first <= line <= (last or line)
            if is_inside and (code.co_filename, line) in error.lines:
                raise TooLarge(*error.args)
