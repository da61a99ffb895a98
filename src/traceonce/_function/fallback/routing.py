"""Which calls of a function run as Python, and what the user is told of that."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Iterator
from inspect import Parameter
from traceback import walk_tb
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from traceonce._errors import FallbackWarning, NeedsValue, TraceError, Unsupported
from traceonce._frontend.capture.classify import is_users_function
from traceonce._frontend.python.staging.blocks import TOO_DEEP
from traceonce._frontend.python.state.budget import TooLarge
from traceonce._function.arguments.calls import Values
from traceonce._function.arguments.signatures import PythonFunction
from traceonce._function.codegen import PythonWriter
from traceonce._function.execution.rollback import Undone, is_compiler_limit, public_error
from traceonce._function.fallback import budget
from traceonce._function.fallback.plans import CallSite, PlanTable, RegionCompiler
from traceonce._ir.graph.source_info import origin_in, user_line

_PREFIXES: dict[object, str] = {
    Parameter.VAR_POSITIONAL: "*",
    Parameter.VAR_KEYWORD: "**",
    Parameter.KEYWORD_ONLY: "{}=",
}
_MOST_ROUTES = 4
"""After this many kinds of call have failed to trace, no other kind is tried."""
_NEEDS_GRAPH = "_needs_graph"


class Route(NamedTuple):
    """Sends some calls straight to Python. Both functions take a value for each parameter."""

    applies: Callable[..., bool]
    run: Callable[..., Any]


class Fallback:
    """Runs the calls of one function that cannot be compiled whole.

    A call of `decorated` from its own body skips its stub, and so takes no more of the stack.
    """

    def __init__(
        self, function: PythonFunction, compile: RegionCompiler, decorated: object
    ) -> None:
        self._function, self._plans = function, PlanTable(compile, decorated, function.fn)
        self.routes: list[Route] = []
        """The list that the function's stub goes through."""
        self.run: Callable[..., Any] | None = None
        """Runs the rewritten function on a value for each parameter. None before `begin`."""
        self.warned: set[str] = set()
        """The reasons that were warned of. A method's instances share them."""
        self._reasons: list[str] = []
        self._serving: dict[int, Callable[..., Any]] = {}
        """By thread, what runs the call that is being served."""

    def begin(self) -> Callable[..., Any]:
        """Return `run`, after making it if no call has fallen back before."""
        if self.run is None:
            fn = self._function.fn
            inner: Any = getattr(fn, "__func__", getattr(fn, "func", fn))
            inner = inner if is_users_function(inner) else type(fn).__call__
            if is_users_function(inner):
                self._plans.of(inner).is_whole_refused = True
            self.run = self._runner()
        return self.run

    def _runner(self) -> Callable[..., Any]:
        writer, passed = PythonWriter(), []
        for position, each in enumerate(self._function.signature.parameters.values()):
            prefix = _PREFIXES.get(each.kind, "").format(each.name)
            passed.append(f"{prefix}value{position}")
        callee = writer.name(CallSite(self._plans, lambda: None, is_lasting=True).callee)
        writer.add(f"return {callee}({writer.name(self._function.fn)})({', '.join(passed)})")
        return writer.define(", ".join(f"value{at}" for at in range(len(passed))))

    def route_for(self, values: Values, *, has_failed: bool) -> Callable[..., Any] | None:
        """What runs a call that is known to need Python, or None if it is worth tracing.

        The recursive calls of one that is falling back would fail alike.
        """
        for route in () if has_failed else self.routes:
            if route.applies(*values.values()):
                return route.run
        return self._serving.get(threading.get_ident())

    def serve(self, values: Values, run: Callable[..., Any], cause: Exception) -> Any:
        """Run a call that could not be compiled, or whose compiled code has failed.

        Python may raise as well. It is then the program that is at fault, and there is no warning.
        """
        self._serving[thread := threading.get_ident()] = run
        try:
            with budget.remembering():
                return self._serve(values, run, cause)
        finally:
            self._serving.pop(thread, None)

    def _serve(self, values: Values, run: Callable[..., Any], cause: Exception) -> Any:
        error = cause.error if isinstance(cause, Undone) else cause
        is_ours = isinstance(error, Unsupported) or is_compiler_limit(error)
        reason = str(error) if is_ours else f"compiled code raises {error!r}"
        is_refused = type(cause) in (Unsupported, NeedsValue, TooLarge)
        is_certain = is_too_deep(cause) or (is_refused and _NEEDS_GRAPH not in vars(cause))
        self._plans.learn(error)
        if is_certain:  # Python is expected to do better, so the user need not wait to be told.
            self._warn(reason)
            self._remember(values, run)
            return run(*values.values())
        try:
            result = run(*values.values())
        except Exception as raised:
            traced = public_error(cause)
            if not _says_it_better(traced, raised):
                raise
            raise traced from traced.__cause__
        self._warn(reason)
        if not isinstance(cause, Undone):
            self._remember(values, run)
        return result

    def _remember(self, values: Values, run: Callable[..., Any]) -> None:
        """Send the calls that are like this one straight to Python."""
        writer, tests = PythonWriter(), ["True"]
        for position, value in enumerate(values.values()):
            tests += _tests(writer, f"value{position}", value)
        is_blanket = len(self.routes) >= _MOST_ROUTES
        writer.add(f"return {' and '.join(tests[:1] if is_blanket else tests)}")
        applies = writer.define(", ".join(f"value{at}" for at in range(len(values))))
        self.routes.append(Route(applies, run))

    def _warn(self, reason: str) -> None:
        if reason not in self._reasons and len(self._reasons) <= _MOST_ROUTES:
            self._reasons.append(reason)
        if not self.warned:
            name = self._function.name
            message = (
                f"{name} runs as Python, with only its parts compiled, because {reason}\n"
                f"See {name}.explain(), or pass strict=True to make this an error"
            )
            file, line = origin_in(reason) or user_line() or (__file__, 0)
            warnings.warn_explicit(message, FallbackWarning, file, line)
            self.warned.add(reason)

    def describe(self) -> Iterator[str]:
        """Lines for `explain`: none, unless a call has fallen back."""
        if self.run is None:
            return
        yield from (f"It runs as Python because {reason}" for reason in self._reasons)
        regions = [f"   {line}" for line in self._plans.describe()]
        yield from ["Its regions:", *regions] if regions else ["No region is compiled."]


def is_too_deep(cause: Exception) -> bool:
    """Whether a recursion has outrun its compiled code."""
    return isinstance(cause, Undone) and str(cause.error).startswith(TOO_DEEP)


def mark_as_needing_graph(error: Exception) -> None:
    """Note that an error may be from a derivative or the like, which Python would trace as well.

    The call may then raise in Python too, so the warning waits until Python has run it.
    """
    vars(error)[_NEEDS_GRAPH] = True


def _says_it_better(traced: BaseException, raised: Exception) -> bool:
    """Whether two errors are the same one, and the first has the user's line in its message."""
    where = origin_in(str(traced))
    lines = {(frame.f_code.co_filename, line) for frame, line in walk_tb(raised.__traceback__)}
    is_same = type(traced) is type(raised) and where in lines
    return is_same or (isinstance(raised, TraceError) and isinstance(traced, TraceError))


def _tests(writer: PythonWriter, variable: str, value: Any) -> Iterator[str]:
    """Conditions on an argument that are quick to test, and likely to decide whether it traces."""
    yield f"type({variable}) is {writer.name(type(value))}"
    if type(value) is np.ndarray:
        yield f"{variable}.dtype == {writer.name(value.dtype)}"
    elif type(value) in (bool, str, NoneType):
        yield f"{variable} == {writer.name(value)}"
