"""Traces the user's right-hand side, events or integrand once, as a graph to inline many times."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from traceonce._frontend.capture.context import current_capture
from traceonce._frontend.control.stage import staging, store
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import node_of, refusal
from traceonce._ir.graph.cloning import inline
from traceonce._ir.graph.closures import close, trace_body
from traceonce._ir.graph.core_ops import constant, parameter
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import FLOAT64, ArrayType
from traceonce._ir.ops.complex_numbers import imag, make_complex, real
from traceonce._ir.ops.elementwise import Require, convert
from traceonce._solvers.closures import Closure

_AFTER_CHECKS = Require(RuntimeError, "the checks of an integrated function did not run")


def trace_function(
    build: Callable[..., Sequence[Node]], types: Sequence[ArrayType], reached: Any, name: str
) -> Closure:
    """Trace `build`, which calls the user's functions in the nest `reached`.

    A solver calls them any number of times, so they must have no effect but to raise.
    """
    token, idle = recording().token, constant(True)
    checkpoint = current_capture().checkpoint([reached])
    with staging() as stage:
        store(token, idle)
        parameters = list(map(parameter, types))
        found = build(*parameters)
        if token.node is not idle:
            found = [_AFTER_CHECKS(node, token.node) for node in found]
    stage.written.pop(token, None)
    (graph,), captured = close(stage.body(parameters, found))
    if stage.written or graph.has_effect or checkpoint.opaque_change() or checkpoint.changes():
        checkpoint.restore()
        raise refusal(
            f"the function that {name} integrates changes something outside it, draws random "
            "numbers or calls back into Python. Let it only compute and return its result"
        )
    if any(node.is_buffer for node in captured):
        raise refusal(f"the function that {name} integrates reads a growing list. Pass an array")
    return _with_real_captures(Closure(graph, captured), types)


def _with_real_captures(function: Closure, types: Sequence[ArrayType]) -> Closure:
    """The same function, which captures the parts of each complex value."""
    parts = {x: (real(x), imag(x)) for x in function.captured if x.dtype.kind == "c"}
    if not parts:
        return function

    def joined(arguments: list[Node]) -> list[Node]:
        captured = (make_complex(*parts[x]) if x in parts else x for x in function.captured)
        return inline(function.graph, [*captured, *arguments])

    (graph,), captured = close(trace_body(types, joined))
    return Closure(graph, captured)


def as_scalar(value: Any) -> Node:
    """A real number as a float64. SciPy's versions differ on what else they take for one."""
    node = node_of(value)
    if node.rank or node.dtype.kind not in "biuf":
        raise refusal(f"scipy.integrate cannot be traced with {value!r} in place of a real number")
    return convert(node, FLOAT64)
