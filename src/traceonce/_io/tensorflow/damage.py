"""A model is converted lazily, so damage may first show long after it has loaded."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from traceonce._errors import Error, LoadError

_NONSENSE = (AssertionError, AttributeError, KeyError, RuntimeError, StopIteration, TypeError)
"""What a graph that makes no sense causes. Bad data raises ValueError or IndexError instead."""


@contextlib.contextmanager
def blaming_the_model(name: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except _NONSENSE as cause:
        detail = " ".join([f"{type(cause).__name__}: {cause}", *getattr(cause, "__notes__", [])])
        raise LoadError(
            f"{name} cannot run: it is damaged, or uses an op in a way that is not supported "
            f"({detail})"
        ) from cause
