"""The lines that have just cost a trace its whole budget, so that no other trace repeats that.

They hold only for the call that fell back, since other arguments may unroll to less.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from types import CodeType

from traceonce._frontend.python.session import TooLarge


class _Blamed(threading.local):
    errors: list[TooLarge] | None = None


_blamed = _Blamed()


@contextlib.contextmanager
def remembering() -> Iterator[None]:
    """Around a call that falls back."""
    outer = _blamed.errors
    _blamed.errors = [] if outer is None else outer
    try:
        yield
    finally:
        _blamed.errors = outer


def note(error: BaseException | None) -> None:
    if isinstance(error, TooLarge) and error.lines and _blamed.errors is not None:
        _blamed.errors.append(error)


def check(code: CodeType, first: int = 0, last: int | None = None) -> None:
    """Refuse to trace some lines of a function, by default all, if one is to blame."""
    for error in _blamed.errors or ():
        for _, _, line in code.co_lines():
            is_inside = line and first <= line <= (last or line)
            if is_inside and (code.co_filename, line) in error.lines:
                raise TooLarge(*error.args)
