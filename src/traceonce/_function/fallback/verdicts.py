"""Which calls of a function run as Python, and what the user is told of that."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Iterator
from inspect import Parameter, Signature
from traceback import walk_tb
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from traceonce._errors import FallbackWarning, NeedsValue, TraceError, Unsupported
from traceonce._frontend.capture.reach import is_users_function
from traceonce._frontend.python.session import TooLarge
from traceonce._frontend.python.statements.blocks import TOO_DEEP
from traceonce._function.arguments import Values
from traceonce._function.dispatch import Writer
from traceonce._function.fallback import blame
from traceonce._function.fallback.plans import CallSite, Compile, Plans
from traceonce._function.recovery import Undone, gives_up, public
from traceonce._ir.graph.failures import origin_in, user_line

_PREFIXES: dict[object, str] = {
    Parameter.VAR_POSITIONAL: "*",
    Parameter.VAR_KEYWORD: "**",
    Parameter.KEYWORD_ONLY: "{}=",
}
_MOST_VERDICTS = 4
"""After this many kinds of call have failed to trace, no other kind is tried."""


class Verdict(NamedTuple):
    """Both functions take one value for each parameter."""

    applies: Callable[..., bool]
    run: Callable[..., Any]


class Fallback:
    """`verdicts` is the list that the function's front goes through.

    A call of `decorated` from its own body skips that front, and so takes no more of the stack.
    """

    def __init__(
        self,
        name: str,
        fn: Callable[..., Any],
        signature: Signature,
        verdicts: list[Verdict],
        compile: Compile,
        warned: set[str],
        decorated: object,
    ) -> None:
        self._name, self._fn, self._signature, self.verdicts = name, fn, signature, verdicts
        self._plans, self.reasons = Plans(compile, decorated, fn), list[str]()
        self._serving: dict[int, Callable[..., Any]] = {}
        self._warned = warned
        self.run = self._runner()
        inner: Any = getattr(fn, "__func__", getattr(fn, "func", fn))
        inner = inner if is_users_function(inner) else type(fn).__call__
        if is_users_function(inner):
            self._plans.of(inner).is_whole_refused = True

    def _runner(self) -> Callable[..., Any]:
        writer, passed = Writer(), []
        for position, each in enumerate(self._signature.parameters.values()):
            prefix = _PREFIXES.get(each.kind, "").format(each.name)
            passed.append(f"{prefix}value{position}")
        callee = writer.name(CallSite(self._plans, lambda: None, is_lasting=True).callee)
        writer.add(f"return {callee}({writer.name(self._fn)})({', '.join(passed)})")
        return writer.define(", ".join(f"value{at}" for at in range(len(passed))))

    def running(self) -> Callable[..., Any] | None:
        """What runs the call that this thread is serving. Its recursive calls would fail alike."""
        return self._serving.get(threading.get_ident())

    def serve(self, values: Values, run: Callable[..., Any], cause: Exception) -> Any:
        """Run a call that could not be compiled, or whose compiled code has failed.

        Python may raise as well. It is then the program that is at fault, and there is no warning.
        """
        self._serving[thread := threading.get_ident()] = run
        try:
            with blame.remembering():
                return self._serve(values, run, cause)
        finally:
            self._serving.pop(thread, None)

    def _serve(self, values: Values, run: Callable[..., Any], cause: Exception) -> Any:
        error = cause.error if isinstance(cause, Undone) else cause
        is_ours = isinstance(error, Unsupported) or gives_up(error)
        reason = str(error) if is_ours else f"compiled code raises {error!r}"
        is_refused = type(cause) in (Unsupported, NeedsValue, TooLarge)
        is_certain = is_too_deep(cause) or (is_refused and not _is_from_the_api(cause))
        self._plans.learn(error)
        if is_certain:
            self._warn(reason)
            self._remember(values, run)
            return run(*values.values())
        try:
            result = run(*values.values())
        except Exception as raised:
            traced = public(cause)
            if not _says_it_better(traced, raised):
                raise
            raise traced from traced.__cause__
        self._warn(reason)
        if not isinstance(cause, Undone):
            self._remember(values, run)
        return result

    def _remember(self, values: Values, run: Callable[..., Any]) -> None:
        """Send the calls that are like this one straight to Python."""
        writer, tests = Writer(), ["True"]
        for position, value in enumerate(values.values()):
            tests += _tests(writer, f"value{position}", value)
        is_blanket = len(self.verdicts) >= _MOST_VERDICTS
        writer.add(f"return {' and '.join(tests[:1] if is_blanket else tests)}")
        applies = writer.define(", ".join(f"value{at}" for at in range(len(values))))
        self.verdicts.append(Verdict(applies, run))

    def _warn(self, reason: str) -> None:
        if reason not in self.reasons and len(self.reasons) <= _MOST_VERDICTS:
            self.reasons.append(reason)
        if not self._warned:
            message = (
                f"{self._name} runs as Python, with only its parts compiled, because {reason}\n"
                f"See {self._name}.explain(), or pass strict=True to make this an error"
            )
            file, line = origin_in(reason) or user_line() or (__file__, 0)
            warnings.warn_explicit(message, FallbackWarning, file, line)
            self._warned.add(reason)

    def describe(self) -> Iterator[str]:
        yield from (f"It runs as Python because {reason}" for reason in self.reasons)
        regions = [f"   {line}" for line in self._plans.describe()]
        yield from ["Its regions:", *regions] if regions else ["No region is compiled."]


def is_too_deep(cause: Exception) -> bool:
    """Whether a recursion has outrun its compiled code."""
    return isinstance(cause, Undone) and str(cause.error).startswith(TOO_DEEP)


def _is_from_the_api(error: Exception) -> bool:
    """Whether it arose in a derivative or the like, which Python would have to trace as well."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_tb(error.__traceback__))
    return any(name.startswith("traceonce._api.") for name in modules)


def _says_it_better(traced: BaseException, raised: Exception) -> bool:
    """Whether two errors are the same one, and the first has the user's line in its message."""
    where = origin_in(str(traced))
    lines = {(frame.f_code.co_filename, line) for frame, line in walk_tb(raised.__traceback__)}
    is_same = type(traced) is type(raised) and where in lines
    return is_same or (isinstance(raised, TraceError) and isinstance(traced, TraceError))


def _tests(writer: Writer, variable: str, value: Any) -> Iterator[str]:
    """What of an argument is quick to test, and likely to decide whether the body traces."""
    yield f"type({variable}) is {writer.name(type(value))}"
    if type(value) is np.ndarray:
        yield f"{variable}.dtype == {writer.name(value.dtype)}"
    elif type(value) in (bool, str, NoneType):
        yield f"{variable} == {writer.name(value)}"
