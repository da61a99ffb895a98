"""`minimize` and `minimize_scalar`."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from traceonce._api.derivatives.jacobians import hessian
from traceonce._api.derivatives.reverse import grad
from traceonce._frontend.tracer.tracer import holds_tracer, refusal
from traceonce._ir.graph.sizes import Shape, Size
from traceonce._numpy.registry import higher_order, implements
from traceonce._numpy.values import as_array, error
from traceonce._solvers.optimize import driver
from traceonce._solvers.optimize.objectives import Objective, as_tuple
from traceonce._solvers.optimize.optimality import Constraints, at_minimum, derive_fields

_TAKE_CONSTRAINTS = ("slsqp", "cobyla", "cobyqa")
_TAKE_BOUNDS = (*_TAKE_CONSTRAINTS, "l-bfgs-b", "tnc", "nelder-mead", "powell")
"""The other methods warn, and go on without them."""


@implements("scipy.optimize.minimize")
@higher_order
def _minimize(
    fun: Any,
    x0: Any,
    args: Any = (),
    method: Any = None,
    jac: Any = None,
    hess: Any = None,
    hessp: Any = None,
    bounds: Any = None,
    constraints: Any = (),
    tol: Any = None,
    callback: None = None,
    options: Any = None,
) -> Any:
    if np.ndim(as_array(x0)) > 1:
        raise error(ValueError, "'x0' must only have one dimension.")
    method = method or ("SLSQP" if constraints else "BFGS" if bounds is None else "L-BFGS-B")
    _expect_traceable(method, callback, options or {})
    name, x, args = method.lower(), driver.float64_vector("minimize", x0), as_tuple(args)

    def traced(function: Any, *examples: Any) -> Any:
        if not callable(function):
            return driver.check_derivative("minimize", function)
        return Objective.of(function, examples, args)

    f = driver.check_callback("minimize", Objective.of(fun, [x], args, count=2 * (jac is True)))
    box, conditions = _box(bounds), _conditions(constraints, x)
    derivatives = {"jac": traced(jac, x), "hess": traced(hess, x), "hessp": traced(hessp, x, x)}
    keywords = {"fun": f, "x0": x, "method": method, "bounds": box, "constraints": conditions}
    example = _example(f, method, derivatives, has_bounds=box is not None)
    count = sum(driver.length_of(each["fun"].value(x)) for each in conditions)
    history = operator.index((options or {}).get("maxcor", 10))
    leaves = driver.solve(
        "minimize",
        keywords | derivatives | {"tol": tol, "options": options},
        example,
        _shapes(driver.length_of(x), count, history),
    )
    limits = None
    if conditions and name in _TAKE_CONSTRAINTS:
        if "multipliers" not in leaves:  # Without those, nothing says which constraints are active.
            return driver.as_result(leaves)
        limits = _constraints(conditions, leaves["multipliers"], x)
    success = leaves["success"]
    found = at_minimum(f.value, leaves["x"], success, box if name in _TAKE_BOUNDS else None, limits)
    if found is not None:

        def cost(x: Any) -> Any:
            return np.sum(f.value(x))

        leaves["x"] = found
        derive_fields(leaves, found, success, fun=cost, jac=grad(cost), hess=hessian(cost))
    return driver.as_result(leaves)


@implements("scipy.optimize.minimize_scalar")
@higher_order
def _minimize_scalar(
    fun: Any,
    bracket: Any = None,
    bounds: Any = None,
    args: Any = (),
    method: Any = None,
    tol: Any = None,
    options: Any = None,
) -> Any:
    method = method or ("brent" if bounds is None else "bounded")
    _expect_traceable(method, None, {})
    f = driver.check_callback("minimize_scalar", Objective.of(fun, [np.float64(0)], as_tuple(args)))
    if f.rank or f.dtype != np.float64:
        raise refusal("minimize_scalar can be traced only if its function gives a float64 number")
    keywords = {"fun": f, "bracket": bracket, "bounds": bounds, "method": method}
    example = {"fun": lambda x: np.float64(x * x), "bounds": None if bounds is None else (-1, 2)}
    leaves = driver.solve(
        "minimize_scalar",
        keywords | {"tol": tol, "options": options},
        example | {"method": method},
        {},
    )
    x, success = np.reshape(leaves["x"], 1), leaves["success"]
    if (found := at_minimum(lambda x: f.value(x[0]), x, success, bounds)) is not None:
        leaves["x"] = found[0]
        derive_fields(leaves, found[0], success, fun=f.value)
    return driver.as_result(leaves)


def _expect_traceable(method: Any, callback: Any, options: Any) -> None:
    if not isinstance(method, str) or method.lower() == "trust-constr":
        raise refusal(f"minimize cannot be traced with method={method!r}")
    if callback is not None or options.get("return_all"):
        raise refusal("minimize cannot be traced with a callback or with return_all")


def _box(bounds: Any) -> driver.Box | None:
    if bounds is None or isinstance(bounds := driver.unpacked(bounds), driver.Box):
        return bounds
    if isinstance(bounds, np.ndarray) and bounds.dtype.kind != "O":
        return driver.Box((bounds[:, 0], bounds[:, 1]))
    pairs = [(-np.inf if a is None else a, np.inf if b is None else b) for a, b in bounds]
    sides = (list(side) for side in zip(*pairs, strict=True))
    return driver.Box(as_array(x) * 1.0 if holds_tracer(x) else np.array(x, float) for x in sides)


def _conditions(constraints: Any, x: Any) -> list[dict[str, Any]]:
    """The constraints, with their functions traced."""
    is_sequence = isinstance(constraints, tuple | list)
    given = constraints if is_sequence else [] if constraints is None else [constraints]
    if not all(type(each) is dict and callable(each.get("fun")) for each in given):
        raise refusal("minimize can be traced only with constraints that are dicts of functions")
    return [
        {
            key: Objective.of(part, [x], each.get("args", ())) if callable(part) else part
            for key, part in each.items()
            if key != "args"
        }
        for each in given
    ]


def _constraints(conditions: Sequence[dict[str, Any]], multipliers: Any, x: Any) -> Constraints:
    """SLSQP orders its multipliers with the equations first."""
    equations, others = (
        [each["fun"] for each in conditions if str(each.get("type")).lower() == kind]
        for kind in ("eq", "ineq")
    )
    count = sum(np.size(each.value(x)) for each in equations)

    def values(x: Any) -> Any:
        return np.concatenate([np.ravel(each.value(x)) for each in equations + others])

    is_equation = np.cumsum(np.ones_like(multipliers, int)) <= count
    return Constraints(values, multipliers, is_equation | (multipliers > 0))


def _example(f: Objective, method: str, derivatives: Any, *, has_bounds: bool) -> dict[str, Any]:
    known = {"jac": lambda x: 2 * x, "hess": lambda x: 2 * np.eye(1), "hessp": lambda x, p: 2 * p}
    given = {
        name: known[name] if each is True or isinstance(each, Objective) else each
        for name, each in derivatives.items()
    }
    example = {"fun": lambda x: f.like_its_result(x @ x), "x0": [1.0], "method": method}
    return example | given | {"bounds": [(-2, 2)] if has_bounds else None, "tol": 0.1}


def _shapes(n: Size, constraints: Size, history: int) -> dict[str, Shape]:
    shapes: dict[str, Shape] = {"x": (n,), "jac": (n,), "fun": (1,), "multipliers": (constraints,)}
    shapes |= dict.fromkeys(("hess", "hess_inv", "direc"), (n, n))
    shapes |= dict.fromkeys(("hess_inv.sk", "hess_inv.yk"), (history, n))
    return shapes | {"final_simplex.0": (n + 1, n), "final_simplex.1": (n + 1,)}
