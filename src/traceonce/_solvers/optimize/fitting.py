"""`least_squares`, `leastsq` and `curve_fit`."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._api.derivatives.jacobians import jacobian
from traceonce._api.derivatives.reverse import grad
from traceonce._frontend.tracer.protocols import Proxy
from traceonce._frontend.tracer.recording import call_user
from traceonce._frontend.tracer.tracer import holds_tracer, node_of, refusal
from traceonce._ir.graph.sizes import Shape
from traceonce._ir.ops.linalg.functions import inverse_of
from traceonce._numpy.registry import higher_order, implements
from traceonce._numpy.values import as_array, error, result
from traceonce._solvers.optimize import driver
from traceonce._solvers.optimize.objectives import Objective, as_tuple
from traceonce._solvers.optimize.optimality import at_minimum, derive_fields

_Function = Callable[[Any], Any]
_UNBOUNDED = (-np.inf, np.inf)
_LOSSES: dict[str, _Function] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * (np.sqrt(1 + z) - 1),
    "huber": lambda z: np.where(z <= 1, z, 2 * np.sqrt(np.where(z <= 1, 1, z)) - 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
}
"""Each is a function of a squared residual."""
_POSITIONAL = ("ftol", "xtol", "gtol", "x_scale", "loss", "f_scale")


@implements("scipy.optimize.least_squares")
@higher_order
def _least_squares(
    fun: Any,
    x0: Any,
    jac: Any = "2-point",
    bounds: Any = _UNBOUNDED,
    method: Any = "trf",
    *positional: Any,
    args: Any = (),
    kwargs: Any = None,
    **options: Any,
) -> Any:
    if len(positional) > len(_POSITIONAL):
        raise refusal("least_squares can be traced only with its later arguments as keywords")
    if np.ndim(as_array(x0)) > 1:
        raise error(ValueError, "`x0` must have at most 1 dimension.")
    options = dict(**dict(zip(_POSITIONAL, positional, strict=False)), **options)
    x, bounds = driver.float64_vector("least_squares", x0), driver.unpacked(bounds)
    f = driver.check_callback("least_squares", Objective.of(fun, [x], args, kwargs))
    slopes = driver.check_derivative("least_squares", jac)
    slopes = Objective.of(jac, [x], args, kwargs) if callable(jac) else slopes
    keywords = {"fun": f, "x0": x, "jac": slopes, "bounds": bounds, "method": method} | options
    example = {"fun": f.like_its_result, "x0": [1.0], "method": method}
    example |= {"jac": (lambda x: np.eye(1)) if callable(jac) else jac}
    example |= {"bounds": (-2, 2) if _has_bounds(bounds) and method != "lm" else _UNBOUNDED}
    m, n = driver.length_of(f.value(x)), driver.length_of(x)
    shapes: dict[str, Shape] = {"fun": (m,), "jac": (m, n)}
    shapes |= dict.fromkeys(("x", "grad", "active_mask"), (n,))
    leaves = driver.solve("least_squares", keywords, example, shapes)

    def residuals(x: Any) -> Any:
        return np.ravel(f.value(x))

    cost, success = _cost(residuals, options), leaves["success"]
    if (found := at_minimum(cost, leaves["x"], success, _active(bounds))) is not None:
        leaves["x"] = found
        derive_fields(leaves, found, success, cost=cost, fun=residuals, grad=grad(cost))
        if options.get("loss", "linear") == "linear":  # Any other loss rescales it.
            derive_fields(leaves, found, success, jac=jacobian(residuals))
    return driver.as_result(leaves)


@implements("scipy.optimize.leastsq")
@higher_order
def _leastsq(
    func: Any, x0: Any, args: Any = (), Dfun: Any = None, full_output: Any = False, **options: Any
) -> Any:
    if full_output:
        raise refusal("leastsq cannot be traced with `full_output`. Use least_squares")
    x = driver.float64_vector("leastsq", x0)
    f = driver.check_callback("leastsq", Objective.of(func, [x], as_tuple(args)))
    slopes = None if Dfun is None else Objective.of(Dfun, [x], as_tuple(args))
    keywords, example = {"func": f, "x0": x, "Dfun": slopes}, {"func": np.sin, "x0": [0.5]}
    leaves = driver.solve("leastsq", keywords | options, example, {"0": (driver.length_of(x),)})
    found = at_minimum(lambda x: f.value(x) ** 2, leaves["0"], leaves["1"] <= 4)
    return leaves["0"] if found is None else found, leaves["1"]


def _has_bounds(bounds: Any) -> bool:
    return holds_tracer(bounds) or any(np.isfinite(side).any() for side in bounds)


def _active(bounds: Any) -> list[Any] | None:
    """The bounds as arrays, if any of them may be active."""
    if len(bounds) != 2:
        raise error(ValueError, "`bounds` must contain 2 elements.")
    return [as_array(side) * 1.0 for side in bounds] if _has_bounds(bounds) else None


def _cost(residuals: _Function, options: dict[str, Any]) -> _Function:
    if (loss := _LOSSES.get(options.get("loss", "linear"))) is None:
        raise error(ValueError, f"`loss` must be one of {', '.join(_LOSSES)} or a callable.")
    scale = options.get("f_scale", 1.0)
    return lambda x: scale**2 * np.sum(loss((residuals(x) / scale) ** 2)) / 2


@implements("scipy.optimize.curve_fit")
@higher_order
def _curve_fit(
    f: Any,
    xdata: Any,
    ydata: Any,
    p0: Any = None,
    sigma: Any = None,
    absolute_sigma: Any = False,
    check_finite: Any = None,
    bounds: Any = _UNBOUNDED,
    method: Any = None,
    jac: Any = None,
    *,
    full_output: Any = False,
    nan_policy: Any = None,
    **options: Any,
) -> Any:
    if nan_policy == "omit":
        raise refusal("curve_fit cannot be traced with nan_policy='omit'. Select the data first")
    # SciPy converts only these, and hands any other object to the model as it is.
    is_array = isinstance(xdata, list | tuple | np.ndarray) and not isinstance(xdata, Proxy)
    xdata = as_array(xdata).astype(np.float64) if is_array else xdata
    ydata, sigma = as_array(ydata).astype(np.float64), None if sigma is None else as_array(sigma)
    p0, bounds = (
        p0 if p0 is None else driver.float64_vector("curve_fit", p0),
        driver.unpacked(bounds),
    )
    n = _parameter_count(f) if p0 is None else operator.index(p0.size)

    def traced(function: Any) -> Objective:
        def results(p: Any) -> list[Any]:
            return [call_user(function, xdata, *(p[at] for at in range(n)))]

        return Objective.trace(results, [np.zeros(n)], (function, xdata))

    model = driver.check_callback("curve_fit", traced(f))
    if ydata.ndim != 1:
        raise refusal("curve_fit can be traced only with a vector as ydata")
    if method is None and full_output and holds_tracer(bounds):
        # SciPy goes by their values, but the fields of the result must be known now.
        method = "trf"
    slopes = traced(jac) if callable(jac) else driver.check_derivative("curve_fit", jac)
    keywords = {"f": model, "count": n, "xdata": xdata if is_array else 0.0, "ydata": ydata}
    keywords |= {"p0": p0, "sigma": sigma, "absolute_sigma": absolute_sigma, "bounds": bounds}
    keywords |= {"check_finite": check_finite, "method": method, "jac": slopes}
    keywords |= {"full_output": bool(full_output), "nan_policy": nan_policy} | options
    example = {"f": lambda p: np.full(2, p[0]), "count": 1, "xdata": 0.0, "ydata": [0.0, 1.0]}
    example |= {"jac": (lambda p: np.ones((2, 1))) if callable(jac) else None}
    example |= {"method": method or ("trf" if _has_bounds(bounds) else "lm")}
    m = driver.length_of(ydata)
    shapes: dict[str, Shape] = {"0": (n,), "1": (n, n), "2.fvec": (m,), "2.fjac": (n, m)}
    shapes |= {"2.ipvt": (n,), "2.qtf": (n,)}
    example |= {"full_output": bool(full_output)}
    leaves = driver.solve("curve_fit", keywords, example, shapes)

    def residuals(p: Any) -> Any:
        return _whitened(model.value(p) - ydata, sigma)

    def covariance(p: Any) -> Any:
        slopes = jacobian(residuals)(p)
        inverse = result(inverse_of(node_of(slopes.T @ slopes)))
        variance = 1 if absolute_sigma else np.sum(residuals(p) ** 2) / (ydata.size - n)
        return inverse * variance

    if (
        found := at_minimum(_cost(residuals, options), leaves["0"], True, _active(bounds))
    ) is not None:
        leaves["0"] = found
        derive_fields(leaves, found, True, **{"2.fvec": residuals})
        if options.get("loss", "linear") == "linear":
            derive_fields(leaves, found, np.isfinite(leaves["1"]).all(), **{"1": covariance})
    return driver.nested(leaves)


def _parameter_count(model: Any) -> int:
    kinds = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
    count = sum(each.kind in kinds for each in inspect.signature(model).parameters.values())
    if count < 2:
        raise error(ValueError, "Unable to determine number of fit parameters.")
    return count - 1


def _whitened(misses: Any, sigma: Any) -> Any:
    """Residuals of unit variance, given standard deviations or a covariance matrix."""
    if sigma is None:
        return misses
    if sigma.ndim < 2 or node_of(sigma).shape == (1, 1):
        return misses / np.ravel(sigma)
    return np.linalg.solve(np.linalg.cholesky(sigma), misses)
