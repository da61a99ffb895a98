"""`newton`: the methods of Newton and Halley and the secant method, for a number or elementwise.

They take the same steps as SciPy's, so that the counts and the failures are the same too.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from traceonce._api.custom_rules.root import as_root
from traceonce._api.derivatives.forward import stop_gradient
from traceonce._errors import TraceError
from traceonce._frontend.control.branch import branch
from traceonce._frontend.control.loop import loop
from traceonce._frontend.tracer.tracer import Kind, node_of, refusal
from traceonce._ir.graph.types import is_inexact
from traceonce._ir.ops.elementwise import convert
from traceonce._numpy.registry import higher_order, implements
from traceonce._numpy.values import broadcast_to, result
from traceonce._solvers.optimize.bracketing import iteration_limit, root_results
from traceonce._solvers.optimize.failures import either_text, raise_if, warn_if
from traceonce._solvers.optimize.objectives import Objective
from traceonce._solvers.optimize.optimality import with_derivative_of
from traceonce._solvers.optimize.results import RootResults

_TOL = 1.48e-8
_ArrayResult = collections.namedtuple("result", ("root", "converged", "zero_der"))  # type: ignore[name-match]

_Function = Callable[[Any], Any]
_State = tuple[Any, ...]


@implements("scipy.optimize.newton")
@higher_order
def _newton(
    func: Any,
    x0: Any,
    fprime: Any = None,
    args: Any = (),
    tol: Any = _TOL,
    maxiter: Any = 50,
    fprime2: Any = None,
    x1: Any = None,
    rtol: Any = 0.0,
    full_output: Any = False,
    disp: Any = True,
) -> Any:
    given = [func] if fprime is None else [func, fprime, *[fprime2] * bool(fprime2)]
    x = starting_point(x0)
    functions = [Objective.of(each, [x], args) for each in given]
    if not x.ndim:
        found = find_from_guess(functions, x, x1, tol, rtol, maxiter, raises=bool(disp))
        return (found.root, found) if full_output else found.root
    # SciPy treats a single element as a number, which matters only for these keywords.
    is_plain = not full_output and disp is True and x1 is None and type(rtol) is float and not rtol
    if not is_plain and not x.size > 1:
        raise refusal("newton with these keywords needs a number, or several starting points")
    each = _find_each(functions, x, tol, maxiter)
    return each if full_output else each.root


def starting_point(x0: Any) -> Any:
    """`x0` as floats. SciPy works on an array in double precision, and on a number in its own."""
    node = node_of(x0)
    is_kept = is_inexact(node.dtype) and not node.rank
    dtype = node.dtype if is_kept else np.result_type(node.dtype, np.float64)
    return stop_gradient(result(convert(node, dtype)))


def _in_type_of(x: Any, objective: Objective) -> _Function:
    """A function for the search, whose results have the type of `x`."""
    dtype, frozen = objective.dtype, objective.frozen()
    promoted = np.result_type(
        x.dtype, dtype.type(0).item() if objective.kinds[0] is Kind.PYTHON else dtype
    )
    if promoted != x.dtype or objective.rank > x.ndim:
        raise refusal("newton's function must return values of the shape and dtype of x0")
    return lambda x: result(broadcast_to(convert(node_of(frozen(x)), x.dtype), node_of(x).shape))


def _checked_limit(tol: Any, maxiter: Any) -> Any:
    raise_if(tol <= 0, ValueError, "tol too small ({:g} <= 0)", tol)
    raise_if((limit := iteration_limit(maxiter)) < 1, ValueError, "maxiter must be greater than 0")
    return limit


def find_from_guess(
    objectives: Sequence[Objective],
    x: Any,
    x1: Any = None,
    tol: Any = _TOL,
    rtol: Any = 0.0,
    maxiter: Any = 50,
    *,
    raises: bool,
    counts_derivatives: bool = True,
) -> RootResults:
    """A root of the first objective. Any others are its derivatives."""
    limit, functions = _checked_limit(tol, maxiter), [_in_type_of(x, each) for each in objectives]

    def is_close(new: Any, old: Any) -> Any:
        return (new == old) | ((abs(new - old) <= tol + rtol * abs(old)) & np.isfinite(old))

    if len(functions) > 1:
        x, count, is_exact, is_flat, converged = _tangent_search(functions, x, is_close, limit)
        stall, numbers, reached, stalls = "Derivative was zero.", list[Any](), x, is_flat
        calls = is_exact + count * (len(functions) if counts_derivatives else 1)
        calls -= is_flat & (len(functions) > 2 and counts_derivatives)
    else:
        x, count, old, reached, is_flat, converged = _secant_search(
            functions[0], x, x1, is_close, limit
        )
        stall, numbers = "Tolerance of {} reached.", [reached - old]
        stalls, calls = is_flat & (reached != old), count + 2 - (is_flat | converged)
    ending = "Failed to converge after {} iterations, value is {}."
    if raises:
        raise_if(stalls, RuntimeError, f"{stall} {ending}", *numbers, count, reached)
        raise_if(~converged & ~is_flat, RuntimeError, ending, count, x)
    else:
        warn_if(stalls, stall, *numbers)
    root = as_root(objectives[0].value, x, converged, is_checked=True)
    flag = either_text(converged, "converged", "convergence error")
    method = "newton" if len(functions) > 1 else "secant"
    if len(functions) > 2:  # SciPy names the method after the steps that it has taken.
        method = either_text(count > is_flat, "halley", method)
    return root_results(root, count, calls, converged, flag, method)


def _tangent_search(
    functions: Sequence[_Function], x: Any, is_close: Callable[..., Any], limit: Any
) -> _State:
    """The point, the steps taken, whether the value or the slope was 0, and if it converged."""
    f, slope_at, *curvature_at = functions

    def moved(x: Any, step: Any, slope: Any) -> Any:
        for each in curvature_at:  # Halley's correction, unless it would turn the step round.
            bend = step * each(x) / slope / 2
            step = np.where(abs(bend) < 1, step / (1 - bend), step)[()]
        return x - step

    def iteration(state: _State) -> tuple[Any, _State]:
        x, count = state[:2]
        is_exact = (y := f(x)) == 0
        slope = branch(is_exact, lambda: x.dtype.type(1), lambda: slope_at(x))
        is_flat = slope == 0
        new = branch(is_exact | is_flat, lambda: x, lambda: moved(x, y / slope, slope))
        converged, count = ~is_flat & (is_exact | is_close(new, x)), count + ~is_exact
        return ~(converged | is_flat) & (count < limit), (new, count, is_exact, is_flat, converged)

    return loop(True, iteration, (x, np.int64(0), *[np.False_] * 3), "newton")  # type: ignore[no-any-return]


def _secant_search(
    f: _Function, x: Any, x1: Any, is_close: Callable[..., Any], limit: Any
) -> _State:
    """The point, the steps taken, the last two points, whether their values tied, and success."""
    if x1 is None:
        x1 = x * (1 + 1e-4)
        x1 = x1 + np.where(_is_not_negative(x1), 1e-4, -1e-4).astype(x.dtype)[()]
    else:
        if np.ndim(x1) or np.result_type(x, x1) != x.dtype:
            raise refusal("newton's x1 must be a number of the dtype of x0")
        raise_if(x1 == x, ValueError, "x1 and x0 must be different")
        x1 = stop_gradient(result(convert(node_of(x1), x.dtype)))

    def iteration(state: _State) -> tuple[Any, _State]:
        _, count, x0, x1, _, _, y0, y1 = state
        is_flat = y0 == y1
        by_newer = (-y0 / y1 * x1 + x0) / (1 - y0 / y1)
        by_older = (-y1 / y0 * x0 + x1) / (1 - y1 / y0)
        x = np.where(is_flat, (x1 + x0) / 2, np.where(abs(y1) > abs(y0), by_newer, by_older))[()]
        converged = ~is_flat & is_close(x, x1)
        stops = is_flat | converged
        x0, x1, y0, y1 = branch(stops, lambda: (x0, x1, y0, y1), lambda: (x1, x, y1, f(x)))
        return ~stops & (count + 1 < limit), (x, count + 1, x0, x1, is_flat, converged, y0, y1)

    y0, y1 = f(x), f(x1)
    x0, x1, y0, y1 = branch(abs(y1) < abs(y0), lambda: (x1, x, y1, y0), lambda: (x, x1, y0, y1))
    start = x, np.int64(0), x0, x1, np.False_, np.False_, y0, y1
    return loop(True, iteration, start, "secant")[:6]  # type: ignore[no-any-return]


def _is_not_negative(x: Any) -> Any:
    """`x >= 0`, which NumPy decides for complex values by the real part first."""
    return (x.real > 0) | ((x.real == 0) & (x.imag >= 0))


def _find_each(objectives: Sequence[Objective], x: Any, tol: Any, maxiter: Any) -> _ArrayResult:
    """The roots of an elementwise function. All elements iterate until the last has converged."""
    limit, functions = _checked_limit(tol, maxiter), [_in_type_of(x, each) for each in objectives]
    search = _tangent_search_each if len(functions) > 1 else _secant_search_each
    x, other, fails, has_slope = search(functions, x, tol, limit)[:4]
    is_flat = fails & ~has_slope
    is_late, late = fails.any() & ~is_flat.any(), "failed to converge after {} iterations"
    raise_if(fails.all() & (is_late | (x.size == 1)), RuntimeError, f"all {late}", limit)
    warn_if(is_late, f"some {late}", limit)
    if len(functions) > 1:
        warn_if(is_flat.all() & is_flat.any(), "all derivatives were zero")
        warn_if(~is_flat.all() & is_flat.any(), "some derivatives were zero")
    else:
        gaps = np.where(is_flat, other - x, 0)
        warn_if((gaps != 0).any(), "RMS of {:g} reached", np.sqrt(np.sum(gaps**2)))
    try:
        root = as_root(objectives[0].value, x, True, _diagonal_solve)
    except TraceError:  # The function has no derivative. A dense root says so once one is wanted.
        root = as_root(objectives[0].value, x)
    spoiled = root * np.where(fails, np.nan, 1)
    return _ArrayResult(with_derivative_of(root, spoiled), ~fails, is_flat)


def _diagonal_solve(product: _Function, right: Any, root: Any, transposed: bool) -> Any:
    """Solve as if the function were elementwise, which SciPy assumes. If it is not, give NaN."""
    slopes = product(np.ones_like(right))
    found = np.where(slopes != 0, right / slopes, np.nan)
    is_coupled = np.any(abs(product(found) - right) > 1e-6 * abs(right))
    return np.where(is_coupled, np.nan, found)


def _tangent_search_each(functions: Sequence[_Function], x: Any, tol: Any, limit: Any) -> _State:
    f, slope_at, *curvature_at = functions

    def iteration(state: _State) -> tuple[Any, _State]:
        x, _, fails, has_slope, count = state

        def moved() -> _State:
            step = y / (slope := slope_at(x))
            for each in curvature_at:
                step = step / (1 - 0.5 * step * each(x) / slope)
            moves = slope != 0
            return np.where(moves, x - step, x), np.where(moves, abs(step) >= tol, fails), moves

        found = branch((y := f(x)).any(), moved, lambda: (x, np.zeros_like(fails), has_slope))
        return (found[1] & found[2]).any() & (count + 1 < limit), (found[0], *found, count + 1)

    everywhere = np.ones_like(x, bool)
    return loop(True, iteration, (x, x, everywhere, everywhere, 0), "newton")  # type: ignore[no-any-return]


def _secant_search_each(functions: Sequence[_Function], x: Any, tol: Any, limit: Any) -> _State:
    (f,) = functions

    def iteration(state: _State) -> tuple[Any, _State]:
        x0, x1, fails, _, is_active, y0, y1, count = state
        moves, step = y1 != y0, y1 * (x1 - x0) / (y1 - y0)
        x = np.where(moves, x1 - step, np.where(is_active | ~moves.any(), (x1 + x0) / 2, x0))
        fails = np.where(moves, abs(step) >= tol, fails)
        goes_on = (fails & moves).any()
        x0, x1, y0, y1 = branch(goes_on, lambda: (x1, x, y1, f(x)), lambda: (x, x1, y0, y1))
        state = x0, x1, fails, moves, is_active & moves, y0, y1, count + 1
        return goes_on & (count + 1 < limit), state

    gap, everywhere = np.finfo(float).eps ** 0.33, np.ones_like(x, bool)
    x1 = x * (1 + gap) + np.where(_is_not_negative(x), gap, -gap)
    return loop(True, iteration, (x, x1, *[everywhere] * 3, f(x), f(x1), 0), "secant")  # type: ignore[no-any-return]
