"""Maps, loops and derivatives that are called outside `function`.

They run as compiled functions too. A function among their arguments is known by its code and by
what it captures, not by its identity, so a fresh lambda finds the trace of the one before it.

They have no device of their own. They take that of the first decorated function that they call, or
else that of a device array which they read.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from traceonce._errors import Unsupported
from traceonce._frontend.capture.context import TraceMode
from traceonce._frontend.tracer.recording import active_recording
from traceonce._function.arguments.signatures import codes_of
from traceonce._function.fallback.routing import mark_as_needing_graph
from traceonce._function.function import Function
from traceonce._function.internal import internal_function, trace_for
from traceonce._function.traces import FunctionTrace

_MAX_FUNCTIONS = 256


def run_or_loop(body: Callable[..., Any], /, *args: Any) -> Any:
    """Like `run_staged`, for a body that also works as plain Python, should it not compile."""
    if active_recording():
        return _run_inline(body, *args)
    return _function_for(TraceMode.CALL, *codes_of(body, *args))(body, args, {})


def run_staged(body: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`body(*args, **kwargs)`: as part of the trace that is under way, or else compiled."""
    if active_recording():
        return _run_inline(body, *args, **kwargs)
    return _function_for(TraceMode.GRAPH, *codes_of(body, *args))(body, args, kwargs)


def _run_inline(body: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Trace a body in place. It would still be traced if the function around it fell back."""
    try:
        return body(*args, **kwargs)
    except Unsupported as error:
        mark_as_needing_graph(error)
        raise


def trace_staged(
    body: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> tuple[FunctionTrace, list[Any]]:
    """The trace that `run_staged` would run, and the arguments of its graph."""
    return trace_for(*staged_call(body, *args, **kwargs))


def staged_call(body: Callable[..., Any], /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
    """The function that `run_staged` would call, and then its arguments."""
    return _function_for(TraceMode.GRAPH, *codes_of(body, *args)), body, args, kwargs


def _apply(body: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return body(*args, **kwargs)


@functools.lru_cache(maxsize=_MAX_FUNCTIONS)
def _function_for(mode: TraceMode, *codes: object) -> Function:
    name = "the map" if mode is TraceMode.CALL else None
    return internal_function(_apply, mode=mode, name=name, lifts_closures=True)
