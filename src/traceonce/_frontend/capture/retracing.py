"""Restarts a trace with a hint, when it finds out too late that it should have begun otherwise."""

from __future__ import annotations

import enum
from typing import Any

from traceonce._ir.graph.source_info import user_line


class Hint(enum.Enum):
    """How the next run must treat some source. The values are the reasons that `explain` gives."""

    INPUT = "the body writes to {}, or keeps it"
    """An outer array is an input of the graph, and not a constant."""
    SHARED = "{} is also reached from outside"
    """A branch or a loop may change the copy of an argument without naming it."""
    STATE = "the body also reads {}"
    """A counter or a list is state like any other, and not a log of the calls."""
    REPLAY = "the body appends traced values to {}"
    """Even the constants that are appended to a list are appended in each call."""
    READ_ONLY = "{} is read-only"
    UNROLL = "{} had to be unrolled"
    """Staging it has led to a refusal, though perhaps only after it."""


class Retrace(BaseException):
    """The body must run again from the start. It is not an error, so no handler may take it."""

    def __init__(self, hint: Hint, label: str) -> None:
        super().__init__(hint.value.format(label))
        self.hint, self.label, self.line = hint, label, user_line()


class TraceHints(set[tuple[Hint, Any]]):
    """The hints from one function's earlier runs, each with the label of its source."""

    recursion = 2
    """How deep a function may call itself under a traced condition."""
    inspects_types = False
    """Whether the body has asked for the type of a number whose type differs between runs."""
