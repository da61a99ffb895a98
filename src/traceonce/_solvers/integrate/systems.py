"""Traces the functions of an ODE: its slope, its events, and any Jacobian that the user gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from traceonce._errors import TraceError, Unsupported
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import node_of, refusal
from traceonce._ir.graph import sizes
from traceonce._ir.graph.closures import trace_body
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import FLOAT64, ArrayType
from traceonce._ir.ops.elementwise import convert
from traceonce._ir.ops.shaping import conform
from traceonce._numpy.values import (
    as_array,
    broadcast_assigned,
    new_array,
    python_int,
)
from traceonce._solvers.closures import Closure
from traceonce._solvers.integrate.functions import trace_function
from traceonce._solvers.integrate.methods import STIFF
from traceonce._solvers.integrate.results import as_parts, from_parts

_MOST_DENSE = 200
"""Beyond this many states, SciPy with a sparse Jacobian may be faster than we are."""

Call = Callable[[Node, Any], Any]
"""A function of the user's, from the time's node and the traced state."""


def trace_system(
    calls: Sequence[Call], start: Node, reached: Any, caller: str, method: str
) -> tuple[Closure, Node]:
    """The slope and the events as one function, and the initial state with the size that it takes.

    A small system gets a constant size wherever that can be had, so that it stays in registers.
    """
    count, evaluator, is_complex = (
        node_of(python_int(start.shape[0])),
        recording().evaluator,
        start.dtype.kind == "c",
    )
    if evaluator.is_concrete(count) and evaluator.value(count) <= sizes.SMALL:
        start = conform(start, (evaluator.concrete(count, caller),), "`y0` changed its size")
    returned: list[sizes.Size] = []

    def build(t: Node, parts: Node) -> list[Node]:
        state = conform(from_parts(parts, is_complex), start.shape, "the state changed its size")
        given = [new_array(state) for _ in calls]
        slope, *events = (call(t, y) for call, y in zip(calls, given, strict=True))
        if any(node_of(y) is not state for y in given):
            raise refusal(f"the function that {caller} integrates writes to its state. Copy it")
        if slope.dtype.kind == "c" and not is_complex:
            raise refusal(f"the function that {caller} integrates is complex, and `y0` is not")
        returned[:] = slope.shape[-1:]
        return [as_parts(broadcast_assigned(convert(slope, start.dtype), start.shape)), *events]

    def trace() -> Closure:
        types = [ArrayType(FLOAT64), as_parts(start).array_type]
        return trace_function(build, types, reached, caller)

    function = trace()
    if (
        returned
        and isinstance(returned[0], int)
        and returned[0] > 1
        and start.shape != (*returned,)
    ):
        start = conform(start, (returned[0],), "`y0` must have the size of the function's result")
        function = trace()
    if method in STIFF:
        _expect_jacobian(function.result(0), as_parts(start), caller)
    return function, start


def _expect_jacobian(rhs: Closure, state: Node, caller: str) -> None:
    try:
        trace_body([ArrayType(FLOAT64), state.array_type], lambda at: [rhs.tangent(at, at)])
    except Unsupported:
        raise
    except TraceError as missing:
        raise refusal(f"{caller} needs the Jacobian for a stiff method, but {missing}") from None


def check_hints(
    jacobian: Call, start: Node, reached: Any, caller: str, *, structure: Sequence[str]
) -> None:
    """Leave the call to SciPy if the user's Jacobian, or keywords for its `structure`, matter.

    In SciPy they steer only a Newton iteration, so an approximate Jacobian changes the cost and not
    the solution. In a Rosenbrock step it would change the solution, so ours comes from autodiff.
    """
    size, sparse = python_int(start.shape[0]), list(structure)

    def build(t: Node, y: Node) -> list[Node]:
        if (found := jacobian(t, new_array(y))) is None:
            return []
        if hasattr(found, "nnz"):
            sparse.append("jac")
        shape = found.shape if hasattr(found, "nnz") else as_array(found).shape
        if not structure and (len(shape) != 2 or any(x != size for x in shape)):
            raise refusal(f"the Jacobian for {caller} needs a row and a column for each state")
        return []

    trace_function(build, [ArrayType(FLOAT64), start.array_type], reached, caller)
    if sparse and size > _MOST_DENSE:
        raise refusal(
            f"{caller} is traced with a dense Jacobian, which is slow for over {_MOST_DENSE} "
            f"states. Leave out `{sparse[0]}` to accept that"
        )
