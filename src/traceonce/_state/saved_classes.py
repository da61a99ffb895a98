"""The classes of our own libraries that a saved file may name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

Class = TypeVar("Class", bound=type[Any])

SAVED_CLASSES: dict[str, type[Any]] = {}
SAVED_NAMES: dict[type[Any], str] = {}


def saved_as(name: str) -> Callable[[Class], Class]:
    """Let a class come back from a file as itself. `name` is "library.Name" and must not change.

    Loading imports `traceonce.library`, makes an instance without `__init__`, and gives it the
    saved attributes. It then calls any `_check_loaded` method, which raises ValueError to refuse.
    """

    def register(cls: Class) -> Class:
        SAVED_CLASSES[name], SAVED_NAMES[cls] = cls, name
        return cls

    return register
