"""`root_scalar`, which chooses among the native searches."""

from __future__ import annotations

from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import refusal
from traceonce._numpy.registry import higher_order, implements
from traceonce._numpy.values import error
from traceonce._solvers.optimize.bracketing import SEARCHES, find_in_bracket
from traceonce._solvers.optimize.newton import find_from_guess, starting_point
from traceonce._solvers.optimize.objectives import Objective, as_tuple

_DERIVATIVES = {"secant": 0, "newton": 1, "halley": 2}


@implements("scipy.optimize.root_scalar")
@higher_order
def _root_scalar(
    f: Any,
    args: Any = (),
    method: Any = None,
    bracket: Any = None,
    fprime: Any = None,
    fprime2: Any = None,
    x0: Any = None,
    x1: Any = None,
    xtol: Any = None,
    rtol: Any = None,
    maxiter: Any = None,
    options: Any = None,
) -> Any:
    given = {"xtol": xtol, "rtol": rtol, "maxiter": maxiter}
    settings = {name: x for name, x in given.items() if x is not None} | dict(options or {})
    if unknown := settings.keys() - given.keys():
        raise refusal(f"root_scalar cannot be traced with the option {min(unknown)!r}")
    # With True for a derivative, `f` gives that too, and any before it.
    flags = [bool(each) and not callable(each) for each in (fprime, fprime2)]
    count = 3 if flags[1] else 2 * flags[0]
    order = 2 if fprime2 and (fprime or flags[1]) else int(bool(fprime))
    method = (method or _default_method(bracket, x0, x1, order)).lower()

    def trace(example: Any) -> Objective:
        return Objective.of(f, [example], as_tuple(args), count=count)

    if method in SEARCHES:
        if not isinstance(bracket, list | tuple | np.ndarray):
            raise error(ValueError, f"Bracket needed for {method}")
        a, b = bracket[:2]
        return find_in_bracket(method, trace, a, b, **settings, raises_for_nan=False)
    if method in ("ridder", "toms748"):
        raise refusal(f"root_scalar cannot be traced with method={method!r}. Use 'brentq'")
    if method not in _DERIVATIVES:
        raise error(ValueError, f"Unknown solver {method}")
    if x0 is None:
        raise error(ValueError, f"x0 must not be None for {method}")
    if method == "halley" and order < 2:
        raise error(ValueError, f"{'fprime2' if order else 'fprime'} must be specified for halley")
    if (x := starting_point(x0)).ndim:
        raise refusal("root_scalar needs a number as x0. For an array, use newton or to.vmap")
    objectives = [whole := trace(x)]
    for at, each in enumerate((fprime, fprime2)[: _DERIVATIVES[method]], 1):
        if at < count:
            objectives.append(whole.part(at))
        elif each:
            objectives.append(Objective.of(each, [x], as_tuple(args)))
        else:
            objectives.append(_forward_difference(whole, x))
    if "xtol" in settings:
        settings["tol"] = settings.pop("xtol")
    return find_from_guess(
        objectives, x, x1, **settings, raises=False, counts_derivatives=not count
    )


def _default_method(bracket: Any, x0: Any, x1: Any, order: int) -> str:
    if bracket is not None:
        return "brentq"
    if x0 is None:
        message = "Unable to select a solver as neither bracket nor starting point provided."
        raise error(ValueError, message)
    return "halley" if order == 2 else "newton" if order or x1 is None else "secant"


def _forward_difference(f: Objective, example: Any) -> Objective:
    """The slope with the step that SciPy's finite differences take."""
    if example.dtype != np.float64 or f.dtype != np.float64:
        raise refusal("root_scalar needs fprime or x1, unless it works in float64")

    def slope(x: Any) -> list[Any]:
        ahead = x + np.finfo(float).eps ** 0.5 * np.where(x >= 0, 1, -1) * np.maximum(1, abs(x))
        return [(f(ahead) - f(x)) / (ahead - x)]

    return Objective.trace(slope, [example])
