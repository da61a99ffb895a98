"""What one trace has to tell the user: why it was refused, and remarks for `explain`."""

from __future__ import annotations

from traceonce._errors import Unsupported
from traceonce._ir.graph.source_info import Origin, located, user_line
from traceonce._ir.graph.types import DType


class Diagnostics:
    """The refusals and remarks of one trace."""

    def __init__(self) -> None:
        self.last_refusal: Unsupported | None = None
        """Kept so that it can be raised again, should a library's `except` swallow it."""
        self.notes: list[str] = []
        """Lines for `explain`."""
        self.promotions: list[DType] = []
        """The common dtype of each value whose dtype differed between the sides of a branch."""

    def refusal(
        self, message: str, origin: Origin | None = None, kind: type[Unsupported] = Unsupported
    ) -> Unsupported:
        """The error for something that cannot be traced, by default at the user's running line."""
        self.last_refusal = kind(located(message, origin or user_line()))
        return self.last_refusal
