"""Maps, loops and derivatives that are called outside `function`.

They run as compiled functions too. A function among their arguments is known by its code and by
what it captures, not by its identity, so a fresh lambda finds the trace of the one before it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from traceonce._frontend.capture.context import Mode
from traceonce._frontend.tracer.recording import active_recording
from traceonce._function.function import Function
from traceonce._function.options import Options
from traceonce._function.traces import FunctionTrace

_MAX_FUNCTIONS = 256
_WRAPPER_DEPTH = 6


def run_or_loop(body: Callable[..., Any], /, *args: Any) -> Any:
    """Like `run_staged`, for a body that also works as plain Python, should it not compile."""
    if active_recording():
        return body(*args)
    return _function_for(Mode.CALL, *codes_of(body, *args))(body, args, {})


def run_staged(body: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`body(*args, **kwargs)`: as part of the trace that is under way, or else compiled."""
    if active_recording():
        return body(*args, **kwargs)
    return _function_for(Mode.GRAPH, *codes_of(body, *args))(body, args, kwargs)


def trace_staged(
    body: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> tuple[FunctionTrace, list[Any]]:
    """The trace that `run_staged` would run, and the arguments of its graph."""
    return _function_for(Mode.GRAPH, *codes_of(body, *args))._traced_for(body, args, kwargs)


def codes_of(*values: Any, depth: int = _WRAPPER_DEPTH) -> list[object]:
    """What tells one use from another. It only sorts the traces: their guards do the deciding."""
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
def _function_for(mode: Mode, *codes: object) -> Function:
    function = Function._internal(_apply, Options(), mode)
    function._name = "the map" if mode is Mode.CALL else function._name
    function._tracing.lifts_closures = True
    return function
