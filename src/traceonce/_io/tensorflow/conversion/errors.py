"""Reports a malformed graph as `LoadError`. Conversion is lazy, so that may be at a call."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from traceonce._errors import Error, LoadError

_MALFORMED = (AssertionError, AttributeError, KeyError, RuntimeError, StopIteration, TypeError)
"""What a malformed graph causes. Bad data raises ValueError or IndexError instead."""


@contextlib.contextmanager
def as_load_error(name: str) -> Iterator[None]:
    """Turn the errors that a malformed graph causes in the function `name` into `LoadError`."""
    try:
        yield
    except Error:
        raise
    except _MALFORMED as cause:
        detail = " ".join([f"{type(cause).__name__}: {cause}", *getattr(cause, "__notes__", [])])
        raise LoadError(
            f"{name} cannot run: it is damaged, or uses an op in a way that is not supported "
            f"({detail})"
        ) from cause
