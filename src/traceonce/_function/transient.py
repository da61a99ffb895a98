"""Maps, loops and derivatives that are called outside `function`.

They run as compiled functions too. A function among their arguments is known by its code and by
what it captures, not by its identity, so a fresh lambda finds the trace of the one before it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from traceonce._errors import Unsupported
from traceonce._frontend.capture.context import TraceMode
from traceonce._frontend.tracer.recording import active_recording
from traceonce._function.fallback.routing import mark_as_needing_graph
from traceonce._function.function import Function
from traceonce._function.internal import internal_function, trace_for
from traceonce._function.traces import FunctionTrace

_MAX_FUNCTIONS = 256
_WRAPPER_DEPTH = 6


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
    return trace_for(_function_for(TraceMode.GRAPH, *codes_of(body, *args)), body, args, kwargs)


def codes_of(*values: Any, depth: int = _WRAPPER_DEPTH) -> list[object]:
    """The code objects of the functions among some values, and of those in their closures.

    They are a key that only sorts traces into caches: the traces' guards do the deciding.
    """
    found: list[object] = []
    for value in values:
        kind = type(value)
        if kind is MethodType:
            value, kind = value.__func__, type(value.__func__)
        if kind is FunctionType:
            found.append(value.__code__)
            if value.__closure__ and depth:
                found += codes_of(*_contents(value), depth=depth - 1)
        elif kind is functools.partial:
            found += codes_of(value.func, depth=depth)
        elif kind is Function:
            found += codes_of(value.python_function, depth=depth)
    return found


def _contents(function: FunctionType) -> list[Any]:
    """The other functions in a closure."""
    try:
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:  # A cell is still empty.
        return []
    return [each for each in cells if callable(each) and each is not function]


def _apply(body: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return body(*args, **kwargs)


@functools.lru_cache(maxsize=_MAX_FUNCTIONS)
def _function_for(mode: TraceMode, *codes: object) -> Function:
    name = "the map" if mode is TraceMode.CALL else None
    return internal_function(_apply, mode=mode, name=name, lifts_closures=True)
