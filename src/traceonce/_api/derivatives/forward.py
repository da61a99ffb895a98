"""Forward-mode derivatives of functions, `jvp` and `laplacian`, and also `stop_gradient`."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np

from traceonce._api.derivatives.primals import Argnums, Primals, transformed
from traceonce._api.derivatives.tangents import derivative_like, direction_along
from traceonce._frontend.tracer.nests import differentiable, map_leaves, plain
from traceonce._frontend.tracer.recording import active_recording
from traceonce._frontend.tracer.tracer import kind_of, node_of, wrap
from traceonce._function.transient import run_staged
from traceonce._ir.graph.node import Node, Tangent
from traceonce._ir.graph.source_info import located, user_line
from traceonce._ir.ops.elementwise import StopGradient
from traceonce._passes.autodiff.laplacian import laplacian_by
from traceonce._state.array_box import snapshots

P = ParamSpec("P")
Nest = TypeVar("Nest")


def jvp(fn: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`fn(*primals)`, and its derivative along `tangents`."""
    for name, given in (("primals", primals), ("tangents", tangents)):
        if not isinstance(given, tuple | list):
            message = f"{name} must be a tuple or a list, with one entry for each argument"
            raise TypeError(located(message, user_line()))
    value, tangent = run_staged(_jvp, fn, tuple(primals), tuple(tangents))
    return value, tangent


def _jvp(fn: Callable[..., Any], args: Any, tangents: Any) -> tuple[Any, Any]:
    primals = Primals(args, range(len(args)), "primals")
    # The function may write to an array that is also among the tangents.
    tangents = map_leaves(lambda x: wrap(node_of(x), kind_of(x)), plain(tangents))
    value = primals.call(fn, {})
    direction = direction_along(tangents, primals.structure, primals.nodes)
    return value, _derivatives(value, direction.tangent)


def laplacian(fn: Callable[P, Any], argnums: Argnums = 0) -> Callable[P, Any]:
    """A function for the sum of `fn`'s second derivatives by each element of some arguments.

    The result has the form of `fn`'s own. It takes one forward pass, and builds no Hessian.
    """
    return transformed(_laplacian, fn, argnums if isinstance(argnums, Sequence) else [argnums])


def _laplacian(
    fn: Callable[..., Any], positions: Sequence[int], args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    primals = Primals(args, list(dict.fromkeys(map(operator.index, positions))))
    value = primals.call(fn, kwargs)
    return _derivatives(value, laplacian_by(primals.nodes))


def _derivatives(nest: Any, derivative: Callable[[Node], Tangent]) -> Any:
    nest = differentiable(nest)
    return map_leaves(lambda value: derivative_like(value, derivative(node_of(value))), nest)


def stop_gradient(x: Nest) -> Nest:
    """The same nest of values, which every derivative treats as constants."""

    def stopped(value: Any) -> Any:
        if issubclass(type(value), np.ndarray | np.generic | int | float | complex | str | bytes):
            return value
        return wrap(StopGradient()(node_of(value)), kind_of(value))

    return map_leaves(stopped, x) if active_recording() else snapshots(x)  # type: ignore[no-any-return]
