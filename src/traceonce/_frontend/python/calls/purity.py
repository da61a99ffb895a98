"""Tells whether a call into a library depends on, or acts on, more than it was given."""

from __future__ import annotations

import io
import os
import sys
import warnings
from collections.abc import Callable, Iterable
from types import BuiltinFunctionType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np

from traceonce._user_code import is_ours, is_users, package_of

PURE_PACKAGES = frozenset(
    {"builtins", "math", "cmath", "operator", "itertools", "functools", "collections", "copy"}
    | {"dataclasses", "enum", "typing", "abc", "contextlib", "numbers", "heapq", "bisect", "types"}
    | {"fractions", "decimal", "statistics", "string", "re", "struct", "textwrap", "numpy"}
)
"""Packages whose functions need no watching, but for those in `IMPURE_NAMES`."""
IMPURE_NAMES = frozenset(
    {"open", "input", "breakpoint", "fromfile", "tofile", "memmap", "load", "loadtxt", "genfromtxt"}
    | {"save", "savez", "savez_compressed", "savetxt", "now", "utcnow", "today", "start_new_thread"}
    | {"default_rng", "RandomState", "Random", "SeedSequence", "start_joinable_thread"}
    | {"fromregex", "open_memmap"}
)
_AMBIENT = {
    "numpy": {"set_printoptions", "get_printoptions", "setbufsize", "getbufsize"},
    "decimal": {"getcontext", "setcontext"},
    "thread": {"get_ident", "get_native_id"},
    "threading": {"get_ident", "get_native_id", "current_thread", "active_count"},
    "contextvars": {"copy_context"},
    "linecache": {"getline", "getlines", "checkcache", "clearcache"},
}
"""Functions that use the state of the thread or the process. Only the user's calls count."""
_PER_PROCESS = frozenset(
    {"hash", "id", "set", "frozenset", "print", "write", "warn", "__import__", "import_module"}
    | {"os", "sys", "platform", "logging"}
)
"""Names by which code without source may write output, or learn which process it is in."""
_WARN = warnings.warn
_READ_DATES = frozenset(
    {"datetime64", "Timestamp", "Period", "to_datetime", "date_range", "busday_count", "is_busday"}
)
_PRESENT = frozenset({"now", "today"})
_SPELLINGS = {"numpy": "np", "pandas": "pd", "posix": "os", "nt": "os", "thread": "threading"}
_SYSTEM = frozenset({"time", "posix", "nt", "_socket", "_posixsubprocess", "select", "_sqlite3"})
_HARMLESS = frozenset(
    {"fspath", "getpid", "cpu_count", "sched_getaffinity"}
    | {"_path_normpath", "_path_splitroot", "_path_splitroot_ex"}
)
_UNWATCHED_PACKAGES = frozenset(
    {"importlib", "_frozen_importlib", "linecache", "logging", "warnings"}
)
"""Packages whose use of the system does not show in any result."""


class _Impure(BaseException):
    """Unwinds an impure call. It is no `Exception`, so that the library's handlers miss it."""


def display_name(function: Any) -> str:
    """A library's function, as the user would write it."""
    name = getattr(function, "__qualname__", None) or type(function).__name__
    package = package_of(getattr(function, "__module__", None)).lstrip("_")
    if "." in name or package in ("", "builtins", "io"):
        return f"{name}()"
    if not hasattr(sys.modules.get(package), name) and package not in _SPELLINGS:
        return f"{name}()"
    return f"{_SPELLINGS.get(package, package)}.{name}()"


def ambient_use(objects: Iterable[Any], names: set[str]) -> str | None:
    """Name a use of ambient state that `watching` would miss, among what some code reaches."""
    for each in objects:
        if type(each) in (FunctionType, BuiltinFunctionType):
            if each.__name__ in _AMBIENT.get(package_of(each.__module__).lstrip("_"), ()):
                return display_name(each)
        elif type(each) is ModuleType and (used := names & _AMBIENT.get(each.__name__, set())):
            return display_name(getattr(each, min(used)))
    is_dated = not (names.isdisjoint(_READ_DATES) or names.isdisjoint(_PRESENT))
    return "the present date" if is_dated else None


def process_use(objects: Iterable[Any], names: set[str]) -> str | None:
    """Name something that may differ between processes, among what some code reaches."""
    if used := names & _PER_PROCESS:
        return f"code that uses `{min(used)}`"
    for each in objects:
        if each is hash or each is id or each is print:
            return f"{each.__name__}()"
        is_code = issubclass(type(each), (type, FunctionType, BuiltinFunctionType))
        module = (each if is_code else type(each)).__module__ or "builtins"
        module = each.__name__ if issubclass(type(each), ModuleType) else module
        package = package_of(module).lstrip("_")
        if not (is_users(module) or package in PURE_PACKAGES or package in ("scipy", "traceonce")):
            return f"code of {package}"
    return None


def present_date(function: Any, args: Iterable[Any]) -> str | None:
    """Name the call if it parses "now" or "today", for which NumPy and pandas read the clock."""
    given = [x for each in args for x in (each if type(each) in (list, tuple) else [each])]
    words = {each.lower() for each in given if type(each) is str}
    if words.isdisjoint(_PRESENT):
        return None
    is_dated = getattr(function, "__name__", None) in _READ_DATES or any(
        each is np.datetime64
        or (isinstance(each, np.dtype) and each.kind == "M")
        or (type(each) is str and each.lstrip("<=").startswith(("datetime64", "M8")))
        for each in given
    )
    return f"{display_name(function)[:-2]}({min(words & _PRESENT)!r})" if is_dated else None


def watching(
    call: Callable[[], Any], report: Callable[[str], None], on_output: Callable[[], None]
) -> Any:
    """Make a call, and `report` any use of the clock, the environment or a file before it happens.

    If `report` raises, that ends the call. `on_output` is told if it may have printed or warned.
    """
    if sys.getprofile() is not None:  # A profiler is at work, and there is room for only one.
        report("a library")
        on_output()
        return call()
    home = sys._getframe()

    def watch(frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call":
            what = _system_call(function)
            if (
                function is print
                or function is _WARN
                or _is_stream(getattr(function, "__self__", 0))
            ):
                on_output()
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


def _is_stream(value: Any) -> bool:
    return value is sys.stdout or value is sys.stderr


def _system_call(function: Any) -> str | None:
    name, owner = function.__name__, getattr(function, "__self__", None)
    if isinstance(owner, io.FileIO | io.TextIOWrapper | io.BufferedIOBase):
        return None if _is_stream(owner) or isinstance(owner, io.BytesIO) else "a file"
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
    return not any(is_ours(x) or package_of(x) in _UNWATCHED_PACKAGES for x in callers[:-1])
