"""The one way in which the library calls the user's code while it traces."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from traceonce._frontend.tracer.recording import active_recording

Caller = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]

_callers: list[Caller] = []


def calls_users(caller: Caller) -> Caller:
    """Register source conversion, which lies above this layer."""
    _callers.append(caller)
    return caller


def call_user(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if _callers and active_recording():
        return _callers[-1](fn, args, kwargs)
    return fn(*args, **kwargs)
