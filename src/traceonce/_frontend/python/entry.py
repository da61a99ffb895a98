"""Where the library calls into the user's code, and takes its results back."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from traceonce._frontend.capture.context import (
    Capture,
    TraceMode,
    active_capture,
    capturing,
    current_capture,
)
from traceonce._frontend.capture.retracing import TraceHints
from traceonce._frontend.python import hooks
from traceonce._frontend.python.calls.dispatch import callee
from traceonce._frontend.python.containers import lists
from traceonce._frontend.python.containers.copies import copy_tracker
from traceonce._frontend.python.containers.lists import ListInput
from traceonce._frontend.python.containers.proxies import as_plain, as_result, replace_proxies
from traceonce._frontend.python.staging import raising
from traceonce._frontend.python.staging.exits import Unreachable
from traceonce._frontend.python.staging.lazy_init import commit_all_writes
from traceonce._frontend.python.state.conversion import (
    active_conversion,
    current_conversion,
    new_conversion,
)
from traceonce._frontend.python.syntax.converter import SourceConverter
from traceonce._frontend.python.values import formatting
from traceonce._frontend.python.values.arrays import trace_result
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import refusal
from traceonce._user_code import claim

_CONVERTER = SourceConverter(hooks)


def tracing(*, autograph: bool) -> contextlib.AbstractContextManager[None]:
    """Convert the user's code for the running trace. This must enclose all of that code."""
    return new_conversion(_CONVERTER, autograph=autograph)


@contextlib.contextmanager
def converting(autograph: bool) -> Iterator[None]:
    """Turn the staging of branches and loops on or off, for a function that is inlined."""
    current = current_conversion()
    outer, current.autograph = current.autograph, autograph
    try:
        yield
    finally:
        current.autograph = outer


def end(*, commits_writes: bool) -> None:
    """Finish a trace whose outermost function has returned.

    `commits_writes` is for a trace that will run without the objects around it, as a saved one
    does.
    """
    capture = current_capture()
    copy_tracker().note_uses(capture.reads.is_outer)
    if commits_writes:
        commit_all_writes(capture)


def call_converted(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a function of the user's, converted, and replace the proxies that it gives back."""
    if active_capture() is None:  # A rule of the user's is traced apart from any function.
        with capturing(
            Capture(TraceMode.GRAPH, TraceHints(), lambda source, value: None)
        ) as capture:
            returned = call_converted(fn, args, kwargs)
        capture.journal.flush()
        return returned
    if (current := active_conversion()) is None or current.recording is not recording():
        with tracing(autograph=True):
            return call_converted(fn, args, kwargs)
    claim(getattr(getattr(fn, "__func__", fn), "__module__", None))
    is_outermost, current.has_begun = not current.has_begun, True
    try:
        returned = trace_result(callee(fn, takes_defaults=not is_outermost)(*args, **kwargs))
    except Unreachable:
        if is_outermost:
            return None
        raise refusal("this function raises whichever way it goes, so it has no result") from None
    except NameError as error:
        if not raising.is_unbound(error):
            raise
        raise UnboundLocalError(*error.args).with_traceback(error.__traceback__) from None
    if current.has_proxies:
        _hand_back((args, kwargs))
        returned = replace_proxies(returned, as_result if is_outermost else as_plain)
    if is_outermost and formatting.placeholders().values:
        _check_text(returned)
    return returned


def _hand_back(arguments: Any) -> None:
    """Turn the traced lists among the arguments back into plain ones, which the caller holds."""
    if type(arguments) is ListInput:
        return
    if lists.is_traced(arguments):
        arguments = lists.current(arguments).plain()
    copy_tracker().note_use(arguments)
    for part in (nests.children_of(arguments) or {}).values():
        _hand_back(part)


def _check_text(returned: Any) -> None:
    if any(
        type(leaf) in (str, formatting.SymbolicText) and formatting.PLACEHOLDER.search(leaf)
        for leaf in nests.flatten(returned)[0]
    ):
        raise refusal(
            "the function returns text made from a traced value, which is not known until it "
            "runs. Return the value, and format it outside"
        )
