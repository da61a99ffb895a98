"""Tells whether a call into a library depends on, or acts on, more than it was given."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from traceonce._user_code import is_ours, package_of

PURE_PACKAGES = frozenset(
    {"builtins", "math", "cmath", "operator", "itertools", "functools", "collections", "copy"}
    | {"dataclasses", "enum", "typing", "abc", "contextlib", "numbers", "heapq", "bisect", "types"}
    | {"fractions", "decimal", "statistics", "string", "re", "struct", "textwrap", "numpy"}
)
"""Their functions need no watching, but for those in `IMPURE_NAMES`."""
IMPURE_NAMES = frozenset(
    {"open", "input", "breakpoint", "fromfile", "tofile", "memmap", "load", "loadtxt", "genfromtxt"}
    | {"save", "savez", "savez_compressed", "savetxt", "now", "utcnow", "today", "start_new_thread"}
    | {"default_rng", "RandomState", "Random", "SeedSequence", "start_joinable_thread"}
)
_SYSTEM = frozenset({"time", "posix", "nt", "_socket", "_posixsubprocess", "select", "_sqlite3"})
_HARMLESS = frozenset({"fspath", "getpid", "cpu_count", "sched_getaffinity", "_path_normpath"})
_OWN_BUSINESS = frozenset({"importlib", "_frozen_importlib", "linecache", "logging", "warnings"})
"""What these do to the system does not show in any result."""


class _Impure(BaseException):
    """No handler of the library's may take it."""


def watching(call: Callable[[], Any], report: Callable[[str], None]) -> Any:
    """Make a call, and `report` any use of the clock, the environment or a file before it happens.

    If `report` raises, that ends the call.
    """
    if sys.getprofile() is not None:  # A profiler is at work, and there is room for only one.
        report("a library")
        return call()
    home = sys._getframe()

    def watch(frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call":
            what = _system_call(function)
        else:
            is_environment = event == "call" and frame.f_code.co_qualname.startswith("_Environ.")
            what = "os.environ" if is_environment and frame.f_globals is vars(os) else None
        if what and _is_on_behalf_of(home, frame):
            try:
                report(what)
            except TypeError as error:
                raise _Impure from error

    sys.setprofile(watch)
    try:
        return call()
    except _Impure as stopped:
        raise stopped.__cause__ from None  # type: ignore[misc]
    finally:
        sys.setprofile(None)


def _system_call(function: Any) -> str | None:
    name, owner = function.__name__, getattr(function, "__self__", None)
    if isinstance(owner, io.FileIO | io.TextIOWrapper | io.BufferedIOBase):
        is_output = owner in (sys.stdout, sys.stderr) or isinstance(owner, io.BytesIO)
        return None if is_output else "a file"
    module = getattr(function, "__module__", None)
    if name in IMPURE_NAMES or (module in _SYSTEM and name not in _HARMLESS):
        return f"{name}()"
    return None


def _is_on_behalf_of(home: FrameType, frame: FrameType | None) -> bool:
    callers = []
    while frame is not None and frame is not home:
        callers.append(frame.f_globals.get("__name__"))
        frame = frame.f_back
    # The outermost frame is the thunk that makes the call.
    return not any(is_ours(x) or package_of(x) in _OWN_BUSINESS for x in callers[:-1])
