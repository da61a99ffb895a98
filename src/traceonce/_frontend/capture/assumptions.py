"""What a trace relies on without a guard, because it cannot change while the process lives."""

from __future__ import annotations

from types import CodeType, ModuleType
from typing import Any


class Assumptions:
    """The trace cache on disk must test these too, or else leave the trace out."""

    def __init__(self) -> None:
        self.obstacle: str | None = None
        """Why another process could not use the trace in place of its own."""
        self.members: dict[tuple[str, str], tuple[ModuleType, str]] = {}
        """The attributes that were read from the modules of Python, NumPy, SciPy and traceonce."""
        self.codes: list[CodeType] = []
        """All the code that was converted."""
        self.inlined_calls: list[tuple[Any, ...]] = []
        """The decorated functions that were called, and how. Saving one needs to know."""

    def keep_off_disk(self, reason: str) -> None:
        self.obstacle = self.obstacle or reason
