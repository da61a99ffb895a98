"""How the package's other folders make compiled functions, and reach behind a `Function`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from traceonce._frontend.capture.context import TraceMode
from traceonce._function.arguments.calls import Declared
from traceonce._function.dispatch.dispatcher import Dispatcher, internal_dispatcher
from traceonce._function.execution.placement import operand
from traceonce._function.function import Function
from traceonce._function.options import FunctionOptions
from traceonce._function.traces import FunctionTrace
from traceonce._state.device_storage import CPU

_DEFAULTS = FunctionOptions(device=None)


def internal_function(
    fn: Callable[..., Any],
    options: FunctionOptions = _DEFAULTS,
    mode: TraceMode = TraceMode.GRAPH,
    *,
    name: str | None = None,
    declared: Declared | None = None,
    lifts_closures: bool = False,
) -> Function:
    """Compile a function of our own, which gives no retracing warning and never runs eagerly.

    By default it raises rather than fall back. `name` is for messages, and `declared` takes the
    place of an `input_signature`. With `lifts_closures`, the floats and arrays in the closures
    among its arguments are inputs of the graph from the first trace.
    """
    dispatcher = internal_dispatcher(
        fn, options, mode, name=name, declared=declared, lifts_closures=lifts_closures
    )
    return Function.__new__(Function)._attach(dispatcher)


def dispatcher_of(function: Function) -> Dispatcher:
    """For a caller that has bound the arguments itself, or that needs the function's cache."""
    return function._dispatcher


def trace_for(function: Function, /, *args: Any, **kwargs: Any) -> tuple[FunctionTrace, list[Any]]:
    """The trace that would serve a call, and the arguments of its graph. No program runs."""
    dispatcher = function._dispatcher
    entry, arguments = dispatcher.graph_call(dispatcher.function.bind(args, kwargs))
    return entry.trace, [operand(each, CPU) for each in arguments]
