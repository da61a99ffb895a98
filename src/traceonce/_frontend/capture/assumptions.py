"""What a trace relies on without a guard, because it cannot change while the process lives."""

from __future__ import annotations

import sys
from collections.abc import Collection
from types import CodeType, ModuleType
from typing import Any

from traceonce._user_code import is_fixed

_UNSEEN = frozenset(
    {"__annotations__", "get_annotations", "get_type_hints", "__hash__"}
    | {"get_num_threads", "eval", "exec", "globals"}
)
"""Names by which code learns something that no guard tests, and no fingerprint covers."""


class Assumptions:
    """The trace cache on disk must test these too, or else leave the trace out."""

    def __init__(self) -> None:
        self.obstacle: str | None = None
        """Why another process could not use the trace in place of its own."""
        self.members: dict[tuple[str, str], tuple[ModuleType, str]] = {}
        """The attributes of modules that were read, or found to be missing, with no guard."""
        self.codes: dict[int, CodeType] = {}
        """By id, all the code that was converted."""
        self.inlined_calls: list[tuple[Any, ...]] = []
        """The decorated functions that were called, and how. Saving one needs to know."""

    def keep_off_disk(self, reason: str) -> None:
        self.obstacle = self.obstacle or reason

    def note_member(self, module: ModuleType, name: str) -> None:
        self.members[module.__name__, name] = module, name

    def note_names(self, names: Collection[str]) -> None:
        """Note all the names in some code of the user's that runs."""
        if unseen := _UNSEEN.intersection(names):
            self.keep_off_disk(f"it uses `{min(unseen)}`")
        for name in sorted(sys.modules.keys() & names):
            # Where this module has not been imported yet, importing it might fail or have effects.
            if isinstance(module := sys.modules[name], ModuleType) and not is_fixed(name):
                self.note_member(module, "__name__")
