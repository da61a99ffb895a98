"""The one way in which the library calls the user's code while it traces."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def call_user(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return fn(*args, **kwargs)
