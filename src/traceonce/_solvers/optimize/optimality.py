"""Differentiates a minimum by the conditions that hold there (Karush, Kuhn and Tucker).

The bounds and inequalities that are active count as equations, and the others are left out.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from traceonce._api.custom_rules.root import as_root
from traceonce._api.derivatives.forward import stop_gradient
from traceonce._api.derivatives.jacobians import jacobian
from traceonce._api.derivatives.reverse import grad
from traceonce._errors import TraceError
from traceonce._frontend.tracer.tracer import kind_of, node_of, wrap
from traceonce._ir.ops import elementwise as ew
from traceonce._ir.ops.shaping import conform, reshape
from traceonce._solvers.optimize.objectives import Objective

_Function = Callable[[Any], Any]


class Constraints(NamedTuple):
    """`values(x)` are zero or more. The `multipliers` are as the solver left them."""

    values: _Function
    multipliers: Any
    is_active: Any


def at_minimum(
    cost: _Function,
    x: Any,
    success: Any,
    bounds: Sequence[Any] | None = None,
    constraints: Constraints | None = None,
) -> Any:
    """`x`, with the derivatives of a minimum of `cost`. None if that has no gradient."""
    point = stop_gradient((x,) if constraints is None else (x, constraints.multipliers))

    def lagrangian(x: Any, *multipliers: Any) -> Any:
        total = np.sum(cost(x))
        return total - multipliers[0] @ constraints.values(x) if constraints else total

    try:
        gradient = Objective.trace(lambda *given: [grad(lagrangian)(*given)], point)
        pinned = None if bounds is None else _active_bounds(gradient.frozen(), point, *bounds)
    except TraceError:
        return None

    def residual(given: Sequence[Any]) -> tuple[Any, ...]:
        slopes = gradient.value(*given)
        slopes = slopes if pinned is None else np.where(pinned[0], given[0] - pinned[1], slopes)
        if constraints is None:
            return (slopes,)
        return slopes, np.where(constraints.is_active, constraints.values(given[0]), given[1])

    return as_root(residual, point, success, is_checked=True)[0]


def _active_bounds(gradient: Objective, point: Sequence[Any], low: Any, high: Any) -> list[Any]:
    """Which unknowns are held by a bound, and the value of that.

    Solvers stop at any distance from an active bound. So a bound counts if Newton's method along
    that one axis would cross it, which does not depend on how the problem is scaled.
    """
    x, slopes = point[0], gradient.value(*point)
    curvatures = np.maximum(np.diagonal(jacobian(gradient.value)(*point)), 0)
    is_low = (slopes > curvatures * (x - low)) | ((x <= low) & (slopes >= 0))
    is_high = (-slopes > curvatures * (high - x)) | ((x >= high) & (slopes <= 0))
    return [is_low | is_high, np.where(is_low, low, np.where(is_high, high, 0.0))]


def with_derivative_of(value: Any, formula: Any) -> Any:
    """A value as the solver gave it, with the derivative of another way to compute it."""
    node, same = ew.stop_gradient(node_of(value)), node_of(formula)
    same = (
        conform(same, node.shape, "a field")
        if same.rank == node.rank
        else reshape(same, node.shape)
    )
    return wrap(ew.Surrogate()(node, ew.convert(same, node.dtype)), kind_of(value))


def derive_fields(leaves: dict[str, Any], x: Any, success: Any, **formulas: _Function) -> None:
    """Give fields the derivatives of formulas in the solution `x`, or NaN if it is no solution.

    Any other field keeps the solver's op, whose derivative raises.
    """
    spoiler = np.where(success, 1.0, np.nan)
    for name, formula in formulas.items():
        if leaves.get(name) is not None:
            try:
                leaves[name] = with_derivative_of(leaves[name], formula(x) * spoiler)
            except TraceError:
                continue
