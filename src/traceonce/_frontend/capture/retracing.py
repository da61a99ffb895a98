"""What one run of a body can find out too late, and so must tell the next run."""

from __future__ import annotations

import enum
from typing import Any

from traceonce._ir.graph.failures import user_line


class Hint(enum.Enum):
    """How something is to be treated. The values are for `explain`."""

    INPUT = "the body writes to {}, or keeps it"
    """An outer array is an input of the graph, and not a constant."""
    SHARED = "{} is also reached from outside"
    """A branch or a loop may change the copy of an argument without naming it."""
    STATE = "the body also reads {}"
    """A counter or a list is state like any other, and not a log of the calls."""
    REPLAY = "the body appends traced values to {}"
    """Even the constants that are appended to a list are appended in each call."""
    READ_ONLY = "{} is read-only"


class Retrace(BaseException):
    """The body must run again from the start. It is not an error, so no handler may take it."""

    def __init__(self, hint: Hint, label: str) -> None:
        super().__init__(hint.value.format(label))
        self.hint, self.label, self.line = hint, label, user_line()


class TraceHints(set[tuple[Hint, Any]]):
    """All that the earlier runs of one function have found, by label."""

    recursion = 2
    """How deep a function may call itself under a traced condition."""
    minds_types = False
    """Whether the body has asked for the type of a number that has no one type."""
