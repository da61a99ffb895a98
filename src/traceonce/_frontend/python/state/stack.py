"""The stack of branches and loops whose bodies are being staged."""

from __future__ import annotations

from typing import NamedTuple

from traceonce._frontend.python.state.conversion import trace_local
from traceonce._ir.graph.node import Node, Scope


class OpenStatement(NamedTuple):
    """A branch or a loop whose body is being traced into a sub-graph."""

    place: object
    """The statement's code object and line."""
    frame: int
    """The id of the frame that runs it."""
    scope: Scope
    """The scope around the statement."""
    condition: Node | None
    """The condition of a branch, or None for a loop."""
    can_fall_back: bool
    """Whether its condition or count is known, so that Python can run it if staging fails."""
    began: int
    """How many nodes the trace had when the statement began."""


class StagingStack(list[OpenStatement]):
    """The open statements, outermost first."""

    @property
    def can_fall_back(self) -> bool:
        """Whether a refusal would only make Python run one of these, and not end the trace."""
        return any(each.can_fall_back for each in self)


staging_stack = trace_local(StagingStack)
