"""`brentq`, `brenth` and `bisect` as native loops, which take the same steps as SciPy's."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from traceonce._api.custom_rules.root import as_root
from traceonce._api.derivatives.forward import stop_gradient
from traceonce._frontend.control.branch import branch
from traceonce._frontend.control.loop import loop
from traceonce._frontend.tracer.tracer import Tracer, node_of, refusal
from traceonce._ir.graph.core_ops import constant
from traceonce._numpy.registry import higher_order, implements
from traceonce._numpy.values import result
from traceonce._solvers.closures import Closure
from traceonce._solvers.graphs import any_of
from traceonce._solvers.optimize.failures import as_python, either_text, raise_if
from traceonce._solvers.optimize.objectives import Objective, as_tuple
from traceonce._solvers.optimize.results import MET_NAN, RootResults
from traceonce._solvers.switches import Switches

_XTOL, _RTOL = 2e-12, 4 * np.finfo(float).eps

_Function = Callable[[Any], Any]


class _Point(NamedTuple):
    x: Any
    f: Any


class _Brent(NamedTuple):
    """The best point, the one before it, one across the root from it, and the last two steps."""

    best: _Point
    previous: _Point
    across: _Point
    step: Any
    step_before: Any


class _Outcome(NamedTuple):
    """Where a search has ended. If the function gave NaN, that is the `last` point."""

    last: _Point
    converged: Any
    iterations: Any
    calls: Any


def _pick(condition: Any, first: Any, second: Any) -> Any:
    if isinstance(first, tuple):
        return type(first)(*map(functools.partial(_pick, condition), first, second))
    return np.where(condition, first, second)[()]


def _brent(
    f: _Function, a: _Point, b: _Point, tolerance: _Function, limit: Any, *, is_hyperbolic: bool
) -> _Outcome:
    """Brent (1973), chapter 4. The hyperbolic extrapolation is from Bus and Dekker (1975)."""

    def is_done(state: _Brent) -> Any:
        half = abs(state.across.x - state.best.x) / 2
        return (state.best.f == 0) | (half < tolerance(state.best.x) / 2)

    def ordered(state: _Brent) -> Any:
        best, previous, width = state.best, state.previous, state.best.x - state.previous.x
        has_crossed = (best.f != 0) & (np.signbit(best.f) != np.signbit(previous.f))
        state = _pick(has_crossed, _Brent(best, previous, previous, width, width), state)
        swapped = state._replace(best=state.across, previous=best, across=best)
        return _pick(abs(state.across.f) < abs(best.f), swapped, state)

    def advanced(state: _Brent) -> _Brent:
        (x, y), previous, across = state.best, state.previous, state.across
        least, half = tolerance(x) / 2, (across.x - x) / 2
        near, far = ((each.f - y) / (each.x - x) for each in (previous, across))
        if is_hyperbolic:
            curved = -y * (across.f - previous.f) / (across.f * near - previous.f * far)
        else:
            curved = -y * (across.f * far - previous.f * near)
            curved /= far * near * (across.f - previous.f)
        trial = _pick(previous.x == across.x, -y * (x - previous.x) / (y - previous.f), curved)
        is_good = (abs(state.step_before) > least) & (abs(y) < abs(previous.f))
        is_good &= 2 * abs(trial) < np.minimum(abs(state.step_before), 3 * abs(half) - least)
        step = _pick(is_good, trial, half)
        x = x + _pick(abs(step) > least, step, _pick(half > 0, least, -least))
        return _Brent(_Point(x, f(x)), state.best, across, step, _pick(is_good, state.step, half))

    def examined(state: _Brent, count: Any) -> tuple[Any, tuple[_Brent, Any, Any]]:
        is_live = (count < limit) & ~np.isnan(state.best.f)
        state = _pick(is_live, ordered(state), state)
        converged = is_live & is_done(state)
        return is_live & ~converged, (state, count, converged)

    start = examined(_Brent(b, a, a, b.x - a.x, b.x - a.x), as_python(0))
    state, count, converged = loop(
        start[0], lambda last: examined(advanced(last[0]), last[1] + 1), start[1], "brent"
    )
    return _Outcome(state.best, converged, count + converged, count + 2)


def _bisect(f: _Function, a: _Point, b: _Point, tolerance: _Function, limit: Any) -> _Outcome:
    def halved(state: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
        last, width, count, _ = state
        middle = _Point(x := last.x + width / 2, f(x))
        converged = ~np.isnan(middle.f) & ((middle.f == 0) | (abs(width / 2) < tolerance(x)))
        stops = converged | np.isnan(middle.f)
        last = _pick(stops | (np.signbit(middle.f) == np.signbit(a.f)), middle, last)
        return ~stops & (count + 1 < limit), (last, width / 2, count + 1, converged)

    last, _, count, converged = loop(limit > 0, halved, (a, b.x - a.x, 0, np.False_), "bisect")
    return _Outcome(last, converged, count, count + 2)


SEARCHES: dict[str, Callable[..., _Outcome]] = {
    "brentq": functools.partial(_brent, is_hyperbolic=False),
    "brenth": functools.partial(_brent, is_hyperbolic=True),
    "bisect": _bisect,
}


def iteration_limit(maxiter: Any) -> Any:
    is_traced = type(maxiter) is Tracer and isinstance(maxiter, int | np.integer)
    return maxiter if is_traced else operator.index(maxiter)


def _real_number(value: Any, name: str) -> Any:
    if (node := node_of(value)).rank or node.dtype.kind not in "biuf":
        raise refusal(f"{name} must be a real number for a search in a bracket")
    return result(node_of(stop_gradient(as_python(value, float))))


def find_in_bracket(
    method: str,
    trace: Callable[[Any], Objective],
    a: Any,
    b: Any,
    xtol: Any = _XTOL,
    rtol: Any = _RTOL,
    maxiter: Any = 100,
    *,
    raises_for_nan: bool,
) -> RootResults:
    """Search between `a` and `b` for a root of `trace(example)`."""
    limit = iteration_limit(maxiter)
    raise_if(xtol <= 0, ValueError, "xtol too small ({:g} <= 0)", xtol)
    raise_if(rtol < _RTOL, ValueError, "rtol too small ({:g} < {:g})", rtol, _RTOL)
    raise_if(limit < 0, ValueError, "maxiter must be >= 0")
    ends, objective = (_real_number(a, "a"), _real_number(b, "b")), trace(0.0)
    xtol, rtol, frozen = stop_gradient(xtol), stop_gradient(rtol), objective.frozen()

    def f(x: Any) -> Any:
        return _real_number(frozen(x), "the function's result")

    low, high = (_Point(x, f(x)) for x in ends)
    is_nan = np.isnan(low.f) | np.isnan(high.f)
    is_over = is_nan | (low.f == 0) | (high.f == 0)
    is_one_sided = ~is_over & (np.signbit(low.f) == np.signbit(high.f))
    raise_if(is_one_sided, ValueError, "f(a) and f(b) must have different signs")
    end = _pick(np.isnan(low.f) | ((low.f == 0) & ~is_nan), low, high)
    last, converged, iterations, calls = branch(
        is_over | is_one_sided,
        lambda: _Outcome(end, ~is_nan, 0, 2 - np.isnan(low.f)),
        lambda: SEARCHES[method](f, low, high, lambda x: xtol + rtol * abs(x), limit),
    )
    flag = either_text(converged, "converged", "convergence error")
    if raises_for_nan:
        raise_if(np.isnan(last.f), ValueError, MET_NAN, last.x)
    else:
        iterations = _pick(np.isnan(last.f), -1, iterations)
        flag = either_text(np.isnan(last.f), MET_NAN.format("?"), flag)
    is_root = converged & ~_is_jump(frozen, last.x, 2 * (xtol + rtol * abs(last.x)), ends)
    root = as_root(objective.value, as_python(last.x), is_root, is_checked=True)
    return root_results(root, iterations, calls, converged, flag, method)


def _is_jump(objective: Objective, x: Any, reach: Any, ends: tuple[Any, Any]) -> Any:
    """Whether a switch flips within `reach` of `x`, and the function jumps there.

    Values alone would not tell a small jump from rounding errors.
    """
    switches = Switches.of(Closure(objective.graph, [*objective.captured, constant(True)]))
    if switches is None:
        return np.False_
    low, high = np.minimum(*ends), np.maximum(*ends)
    near, far = (
        [as_python(np.clip(x + side * reach, low, high)) for side in (-steps, steps)]
        for steps in (1, 16)
    )
    near_rise, far_rise = (
        abs(objective.value(b) - objective.value(a) * 1.0) for a, b in (near, far)
    )
    flips = switches.flips(*([node_of(each)] for each in near))
    return result(any_of(flips)) & (2 * near_rise > far_rise)


def root_results(
    root: Any, iterations: Any, calls: Any, converged: Any, flag: Any, method: Any
) -> RootResults:
    counts = {"iterations": as_python(iterations), "function_calls": as_python(calls)}
    verdict = {"converged": as_python(converged), "flag": flag}
    return RootResults({"root": root, **counts, **verdict, "method": method})


def _register(method: str) -> None:
    @implements(f"scipy.optimize.{method}")
    @higher_order
    def rule(
        f: Any,
        a: Any,
        b: Any,
        args: Any = (),
        xtol: Any = _XTOL,
        rtol: Any = _RTOL,
        maxiter: Any = 100,
        full_output: Any = False,
        disp: Any = True,
    ) -> Any:
        def trace(example: Any) -> Objective:
            return Objective.of(f, [example], as_tuple(args))

        found = find_in_bracket(method, trace, a, b, xtol, rtol, maxiter, raises_for_nan=True)
        if disp:
            message = "Failed to converge after {} iterations."
            raise_if(np.logical_not(found.converged), RuntimeError, message, found.iterations)
        return (found.root, found) if full_output else found.root


for _method in SEARCHES:
    _register(_method)
