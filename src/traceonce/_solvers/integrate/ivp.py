"""The rules for `solve_ivp` and `odeint`: their arguments, checks and results."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import scipy.integrate

from traceonce._frontend.python.operations.attributes import get_attribute
from traceonce._frontend.tracer.recording import call_user, recording
from traceonce._frontend.tracer.tracer import Kind, node_of, refusal, wrap
from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import constant
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import COMPLEX128, FLOAT64, INT64
from traceonce._ir.ops.elementwise import convert, equal, maximum, where
from traceonce._ir.ops.integrals import METHODS, Problem
from traceonce._ir.ops.shaping import broadcast, concatenate, conform, slice_axis, transpose
from traceonce._ir.ops.warning import Warn
from traceonce._numpy.composing import checked
from traceonce._numpy.registry import higher_order, implements
from traceonce._numpy.values import (
    as_array,
    cast,
    error,
    flat,
    new_array,
    python_int,
)
from traceonce._solvers.graphs import EPSILON, extent, float64, integer, row
from traceonce._solvers.integrate.functions import as_scalar
from traceonce._solvers.integrate.outputs import Solution
from traceonce._solvers.integrate.results import DenseSolution, OdeResult, as_parts, from_parts
from traceonce._solvers.integrate.systems import Call, check_hints, trace_system

_ODEINT_TOLERANCE = 1.49012e-8
_PATIENCE_IN_A_SEARCH = 100_000
"""A sampler tries absurd parameters, for which a solve could take years."""
_ODEINT_STEPS, _ATTEMPTS_FOR_A_STEP = 500, 200
"""LSODA's orders go up to 12, so a bound on its steps must allow for many more of ours."""

_STIFF_OPTIONS = {
    "Radau": ("jac", "jac_sparsity"),
    "BDF": ("jac", "jac_sparsity"),
    "LSODA": ("jac", "lband", "uband", "min_step"),
}


@implements("scipy.integrate.solve_ivp")
@higher_order
def _solve_ivp(
    fun: Any,
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: Any = False,
    events: Any = None,
    vectorized: Any = False,
    args: Any = None,
    *,
    rtol: Any = 1e-3,
    atol: Any = 1e-6,
    max_step: Any = math.inf,
    first_step: Any = None,
    **others: Any,
) -> Any:
    name = _method_name(method)
    extraneous = [each for each in others if each not in _STIFF_OPTIONS.get(name, ())]
    hints = {key: x for key, x in others.items() if key not in extraneous and x is not None}
    if hints.pop("min_step", 0):
        raise refusal("solve_ivp cannot be traced with `min_step`. Leave it out")
    t0, t1 = (as_scalar(each) for each in t_span)
    try:
        extra = () if args is None else tuple(args)
    except TypeError:
        message = "`args` must be a tuple, since it is unpacked"
        raise error(TypeError, message) from None
    watched = [] if events is None else [events] if callable(events) else list(events)

    def slope(t: Node, y: Any) -> Node:
        found = node_of(
            call_user(fun, wrap(t, Kind.SCALAR), y[:, None] if vectorized else y, *extra)
        )
        return flat(found) if vectorized else found

    def event(function: Any) -> Call:
        return lambda t, y: as_scalar(call_user(function, wrap(t, Kind.SCALAR), y, *extra))

    start, times = _initial_state(y0, name), None if t_eval is None else cast(t_eval, FLOAT64)
    is_complex, reached = start.dtype.kind == "c", (fun, extra, watched)
    function, start = trace_system([slope, *map(event, watched)], start, reached, "solve_ivp", name)
    jac = hints.pop("jac", None)
    if name == "LSODA" and not (jac is None or callable(jac)):
        raise refusal("LSODA needs a function as `jac`")

    def jacobian(t: Node, y: Any) -> Any:
        return call_user(jac, wrap(t, Kind.SCALAR), y, *extra) if callable(jac) else jac

    if jac is not None or hints:
        check_hints(jacobian, start, (jac, extra), "solve_ivp", structure=list(hints))
    if extraneous:
        listed = ", ".join(f"`{each}`" for each in extraneous)
        message = f"The following arguments have no effect for a chosen solver: {listed}."
        start = Warn("UserWarning", message)(start, constant(True))
    first = float64(0) if first_step is None else as_scalar(first_step)
    problem = _problem(t0, t1, start, rtol, atol, as_scalar(max_step), first)
    problem = _checked(problem, times, has_first_step=first_step is not None)
    options = [(as_scalar(_setting(x, "direction")), _terminal(x)) for x in watched]
    solution = Solution(
        function,
        name,
        problem,
        times,
        events=options,
        is_dense=bool(dense_output),
        is_complex=is_complex,
        patience=integer(_PATIENCE_IN_A_SEARCH) if recording().is_objective else None,
    )
    if times is None:
        times, states = solution.steps()
    else:
        states = solution.samples()
        # In a map, a failure must not change the shape, so the rows that it missed stay as NaN.
        if not recording().is_stacking or any(terminal for _, terminal in options):
            count = extent(where(equal(t0, t1), 0, solution.sampled))
            times, states = (slice_axis(each, 0, 0, count) for each in (times, states))
    found = solution.events()
    y_events = (from_parts(slice_axis(x, 1, 1, x.shape[1] - 1), is_complex) for x in found)
    numbers = {
        "nfev": solution.evaluations,
        "njev": solution.factorizations,
        "nlu": solution.factorizations,
        "status": where(solution.success, convert(solution.stops, INT64), -1),
        "success": solution.success,
    }
    fields = {
        "t": new_array(times),
        "y": new_array(transpose(from_parts(states, is_complex), (1, 0))),
        "sol": DenseSolution.of(solution, is_complex) if dense_output else None,
        "t_events": None
        if events is None
        else [new_array(row(transpose(x, (1, 0)), 0)) for x in found],
        "y_events": None if events is None else list(map(new_array, y_events)),
    }
    return OdeResult(fields | {key: wrap(node, Kind.PYTHON) for key, node in numbers.items()})


@implements("scipy.integrate.odeint")
@higher_order
def _odeint(
    func: Any,
    y0: Any,
    t: Any,
    args: Any = (),
    Dfun: Any = None,
    col_deriv: Any = 0,
    full_output: Any = 0,
    ml: Any = None,
    mu: Any = None,
    rtol: Any = None,
    atol: Any = None,
    *,
    h0: Any = 0.0,
    hmax: Any = 0.0,
    mxstep: Any = 0,
    tfirst: Any = False,
) -> Any:
    if full_output:
        raise refusal("odeint cannot be traced with `full_output`. Use solve_ivp")
    start, times = node_of(y0), cast(t, FLOAT64)
    if not isinstance(args, tuple) or start.dtype.kind == "c" or start.rank > 1 or times.rank != 1:
        raise refusal("odeint needs a tuple of args, and real vectors for `y0` and `t`")

    def call(function: Any, t: Node, y: Any) -> Any:
        pair = (wrap(t, Kind.PYTHON), y)
        return call_user(function, *(pair if tfirst else pair[::-1]), *args)

    def slope(t: Node, y: Any) -> Node:
        found = node_of(call(func, t, y))
        if found.rank > 1:
            message = f"func must return a vector, and its result has {found.rank} axes."
            raise error(RuntimeError, message)
        fits = python_int(sizes.product(found.shape)) == y.shape[0]
        message = "The size of the array returned by func does not match the size of y0."
        return node_of(checked(new_array(flat(found)), fits, RuntimeError, message))

    function, start = trace_system(
        [slope], convert(flat(start), FLOAT64), (func, args), "odeint", "LSODA"
    )

    def jacobian(t: Node, y: Any) -> Any:
        return None if Dfun is None else np.atleast_2d(as_array(call(Dfun, t, y)))

    bands = [name for name, width in (("ml", ml), ("mu", mu)) if width is not None and width >= 0]
    if Dfun is not None or bands:
        check_hints(jacobian, start, (Dfun, args), "odeint", structure=bands)
    gaps = np.diff(new_array(times))
    message = "The values in t must be monotonically increasing or monotonically decreasing"
    start = node_of(
        checked(new_array(start), (gaps >= 0).all() | (gaps <= 0).all(), ValueError, message)
    )
    t0, t1 = (node_of(new_array(times)[at]) for at in (0, -1))
    rtol, atol = (_ODEINT_TOLERANCE if each is None else each for each in (rtol, atol))
    longest, first = as_scalar(hmax), as_scalar(abs(h0))
    problem = _problem(t0, t1, start, rtol, atol, where(longest > 0, longest, math.inf), first)
    steps = cast(mxstep, INT64)
    patience = where(steps > 0, steps, integer(_ODEINT_STEPS)) * _ATTEMPTS_FOR_A_STEP
    solution = Solution(function, "LSODA", problem, times, patience=patience)
    message = "Excess work done on this call, or the step became too small. Later rows are NaN."
    return new_array(Warn("ODEintWarning", message)(solution.samples(), ~solution.success))


def _method_name(method: Any) -> str:
    for name in METHODS:
        if method is getattr(scipy.integrate, name) or (isinstance(method, str) and method == name):
            return name
    if isinstance(method, type):
        raise refusal("solve_ivp cannot be traced with a solver class of your own")
    raise error(ValueError, f"`method` must be one of {METHODS} or OdeSolver class.")


def _setting(event: Any, name: str) -> Any:
    try:
        return get_attribute(event, name)
    except AttributeError:
        return 0


def _terminal(event: Any) -> int:
    terminal = _setting(event, "terminal") or 0
    if int(terminal) != terminal or terminal < 0:
        message = "The `terminal` attribute of each event must be a boolean or positive integer."
        raise error(ValueError, message)
    return int(terminal)


def _initial_state(y0: Any, method: str) -> Node:
    start = as_array(y0)
    if start.dtype.kind == "c" and method in ("Radau", "LSODA"):
        raise error(ValueError, f"`y0` is complex, but {method} does not support a complex domain.")
    if start.ndim != 1:
        raise error(ValueError, "`y0` must be 1-dimensional.")
    message = "All components of the initial state `y0` must be finite."
    start = checked(start, np.isfinite(start), ValueError, message)
    return cast(start, COMPLEX128 if start.dtype.kind == "c" else FLOAT64)


def _problem(
    t0: Node, t1: Node, start: Node, rtol: Any, atol: Any, max_step: Node, first_step: Node
) -> Problem:
    def per_component(tolerance: Any, name: str) -> Node:
        node = cast(tolerance, FLOAT64)
        if not node.rank:
            return node
        if node.rank > 1:
            raise error(ValueError, f"`{name}` has wrong shape.")
        node = (
            conform(node, start.shape, f"`{name}` has wrong shape")
            if name == "atol"
            else broadcast(node, start.shape)
        )
        return concatenate([node, node], 0) if start.dtype.kind == "c" else node

    relative, absolute = per_component(rtol, "rtol"), per_component(atol, "atol")
    absolute = node_of(
        checked(
            new_array(absolute), new_array(~(absolute < 0)), ValueError, "`atol` must be positive."
        )
    )
    message = f"At least one element of `rtol` is too small, and becomes {100 * EPSILON}."
    relative = Warn("UserWarning", message)(
        maximum(relative, 100 * EPSILON), relative < 100 * EPSILON
    )
    return Problem(t0, t1, as_parts(start), relative, absolute, max_step, first_step)


def _checked(problem: Problem, times: Node | None, *, has_first_step: bool) -> Problem:
    """The problem, whose initial state raises what `solve_ivp` raises for its other arguments."""
    t0, t1, start, _, _, max_step, first_step = map(new_array, problem)
    faults = {"`max_step` must be positive.": max_step <= 0}
    if has_first_step:
        faults["`first_step` must be positive."] = first_step <= 0
        faults["`first_step` exceeds bounds."] = first_step > abs(t1 - t0)
    if times is not None:
        if (at := new_array(times)).ndim != 1:
            raise error(ValueError, "`t_eval` must be 1-dimensional.")
        is_outside = (at < np.minimum(t0, t1)) | (at > np.maximum(t0, t1))
        faults["Values in `t_eval` are not within `t_span`."] = is_outside
        is_unsorted = ((t1 > t0) & (at[1:] <= at[:-1])) | ((t1 < t0) & (at[1:] >= at[:-1]))
        faults["Values in `t_eval` are not properly sorted."] = is_unsorted
    for message, fault in faults.items():
        start = checked(start, ~fault, ValueError, message)
    return problem._replace(y0=node_of(start))
