"""`with`: calls a manager's methods as any others, and keeps it from swallowing a refusal."""

from __future__ import annotations

import contextlib
import copy
from typing import Any

import numpy as np

from traceonce._frontend.capture.context import current_capture
from traceonce._frontend.python.calls.dispatch import callee
from traceonce._frontend.python.staging.handlers import catching, is_uncatchable
from traceonce._frontend.python.state.conversion import active_conversion
from traceonce._frontend.python.values.members import class_member
from traceonce._frontend.tracer.tracer import refusal
from traceonce._user_code import is_ours, package_of

_SAFE_MANAGERS = frozenset({"numpy", "contextlib", "warnings", "_pytest"})
"""The packages whose context managers leave the user's objects alone."""
_REDIRECTS = (contextlib.redirect_stdout, contextlib.redirect_stderr)


def context_manager(manager: Any) -> Any:
    """What `with` enters in the place of a manager."""
    kind = type(manager)
    if (
        active_conversion() is None
        or not hasattr(kind, "__enter__")
        or not hasattr(kind, "__exit__")
    ):
        return manager
    return _ManagerWrapper(manager)


def _refuse_traps(manager: np.errstate) -> None:
    with np.errstate(all="ignore"), copy.copy(manager):
        if {"raise", "call"} & set(np.geterr().values()):
            raise refusal(
                "compiled code does not trap floating-point errors. "
                "Test the result with np.isfinite, or with to.check"
            )


class _ManagerWrapper:
    """Enters and leaves a context manager, which may also act as a handler."""

    def __init__(self, manager: Any) -> None:
        self._manager, self._watch = manager, contextlib.ExitStack()

    def __enter__(self) -> Any:
        manager = self._manager
        if type(manager) is contextlib.suppress:
            self._watch.enter_context(catching(lambda: vars(manager)["_exceptions"]))
        if type(manager) is np.errstate:
            _refuse_traps(manager)
        return self._method("__enter__")()

    def _method(self, name: str) -> Any:
        kind = type(self._manager)
        bound = class_member(kind, name).__get__(self._manager, kind)
        capture = current_capture()
        if kind in _REDIRECTS:
            capture.prefer_python("this redirects output. Do that outside the function")
        if package_of(kind.__module__) in ("_thread", "threading", "multiprocessing"):
            capture.prefer_python("compiled code cannot hold a lock. Take it outside the function")
        is_safe = is_ours(kind.__module__) or package_of(kind.__module__) in _SAFE_MANAGERS
        is_outer_generator = hasattr(self._manager, "gen") and capture.reads.is_outer(self._manager)
        return bound if is_safe and not is_outer_generator else callee(bound)

    def __exit__(self, *failure: Any) -> bool:
        self._watch.close()
        is_swallowed = self._method("__exit__")(*failure)
        return bool(is_swallowed) and not is_uncatchable(failure[1])
