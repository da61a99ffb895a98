"""`fsolve` and `root`."""

from __future__ import annotations

from typing import Any

import numpy as np

from traceonce._api.custom_rules.root import as_root
from traceonce._frontend.tracer.tracer import refusal
from traceonce._ir.graph.sizes import Shape, Size
from traceonce._numpy.registry import higher_order, implements
from traceonce._numpy.values import error
from traceonce._solvers.optimize import driver
from traceonce._solvers.optimize.objectives import Objective, as_tuple
from traceonce._solvers.optimize.optimality import at_minimum, derive_fields


@implements("scipy.optimize.fsolve")
@higher_order
def _fsolve(
    func: Any,
    x0: Any,
    args: Any = (),
    fprime: Any = None,
    full_output: Any = False,
    col_deriv: Any = False,
    xtol: Any = 1.49012e-8,
    maxfev: Any = 0,
    band: Any = None,
    epsfcn: Any = None,
    factor: Any = 100,
    diag: Any = None,
) -> Any:
    x = driver.float64_vector("fsolve", x0)
    f = driver.check_callback("fsolve", Objective.of(func, [x], as_tuple(args)))
    slopes = None if fprime is None else Objective.of(fprime, [x], as_tuple(args))
    keywords = {"func": f, "x0": x, "fprime": slopes, "full_output": bool(full_output)}
    keywords |= {"col_deriv": col_deriv, "xtol": xtol, "maxfev": maxfev, "band": band}
    keywords |= {"epsfcn": epsfcn, "factor": factor, "diag": diag}
    example = {"func": f.like_its_result, "x0": [1.0], "fprime": slopes and _unit_slope}
    n = _size_of_square("fsolve", f, x)
    shapes = {f"1.{name}": shape for name, shape in _shapes(n, n).items()} | {"0": (n,)}
    leaves = driver.solve("fsolve", keywords, example | {"full_output": True}, shapes)
    success = leaves["2"] == 1
    leaves["0"] = _as_root(f, leaves["0"], success)
    derive_fields(leaves, leaves["0"], success, **{"1.fvec": f.value})
    return driver.nested(leaves) if full_output else leaves["0"]


@implements("scipy.optimize.root")
@higher_order
def _root(
    fun: Any,
    x0: Any,
    args: Any = (),
    method: Any = "hybr",
    jac: Any = None,
    tol: Any = None,
    options: Any = None,
) -> Any:
    is_minpack = method.lower() in ("hybr", "lm")
    if not is_minpack and np.ndim(x0) != 1:
        raise refusal(f"root can be traced with method={method!r} only from a vector")
    x, is_joint = driver.float64_vector("root", x0), is_minpack and not callable(jac) and jac
    f = Objective.of(fun, [x], as_tuple(args), count=2 if is_joint else 0)
    driver.check_callback("root", f)
    slopes = Objective.of(jac, [x], as_tuple(args)) if callable(jac) else jac
    keywords = {"fun": f, "x0": x, "method": method, "jac": slopes, "tol": tol, "options": options}
    example = {"fun": f.like_its_result, "x0": [1.0], "method": method}
    is_fit = method.lower() == "lm"
    n = driver.length_of(x) if is_fit else _size_of_square("root", f, x)
    shapes = _shapes(driver.length_of(f.value(x)) if is_fit else n, n)
    leaves = driver.solve("root", keywords, example | {"jac": _unit_slope if jac else None}, shapes)
    if is_fit:  # It also succeeds at a least-squares solution that is no root.
        found = at_minimum(lambda x: f.value(x) ** 2, leaves["x"], leaves["success"])
    else:
        found = _as_root(f, leaves["x"], leaves["success"])
    if found is not None:
        leaves["x"] = found
        derive_fields(leaves, found, leaves["success"], fun=f.value)
    return driver.as_result(leaves)


def _unit_slope(x: Any) -> Any:
    return np.eye(1)


def _size_of_square(function: str, f: Objective, x: Any) -> Size:
    """The number of unknowns. For open sizes, SciPy itself counts the equations."""
    n, m = driver.length_of(x), driver.length_of(f.value(x))
    if isinstance(n, int) and isinstance(m, int) and n != m:
        raise error(TypeError, f"{function} needs one equation for each of {n} unknowns, not {m}")
    return n


def _shapes(m: Size, n: Size) -> dict[str, Shape]:
    """The shapes of MINPACK's arrays, for `m` equations in `n` unknowns."""
    shapes: dict[str, Shape] = {"fun": (m,), "fvec": (m,), "fjac": (n, m), "cov_x.value": (n, n)}
    return shapes | {"r": (n * (n + 1) // 2,)} | dict.fromkeys(("x", "qtf", "ipvt"), (n,))


def _as_root(f: Objective, x: Any, success: Any) -> Any:
    return as_root(lambda x: np.ravel(f.value(x)), x, success, is_checked=True)
