"""Forward-mode derivatives: `jvp`, `ForwardAccumulator`, `laplacian` and `stop_gradient`."""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from traceonce._api.differentiable import (
    derivative_like,
    fresh_variables,
    matching_nodes,
    require_followed,
    watch_in_place,
)
from traceonce._api.transient import run_staged
from traceonce._errors import TraceError
from traceonce._graph.failures import located, user_line
from traceonce._graph.node import Node, Tangent
from traceonce._ops.elementwise import StopGradient
from traceonce._tracing.calls import call_user
from traceonce._tracing.nests import flatten, map_leaves
from traceonce._tracing.recording import active_recording
from traceonce._tracing.tracer import Tracer, kind_of, node_of, wrap
from traceonce._transforms.forward import Direction
from traceonce._transforms.laplacian import laplacian_by

Nest = TypeVar("Nest")


class UnconnectedGradients(enum.StrEnum):
    """What stands for the derivative of a value that does not depend on the variables."""

    NONE = "none"
    ZERO = "zero"

    @classmethod
    def _missing_(cls, value: object) -> None:
        message = f'unconnected_gradients must be "none" or "zero", not {value!r}'
        raise ValueError(located(message, user_line()))


class ForwardAccumulator:
    """Follows how values change when `primals` move along `tangents`, a nest of the same form.

    Use it as a context manager inside `to.function`. Accumulators nest to any depth.
    """

    def __init__(self, primals: Any, tangents: Any) -> None:
        self._primals, self._tangents = primals, tangents
        self._direction: Direction | None = None
        self._watched: list[tuple[Tracer, Node]] = []

    def __enter__(self) -> Self:
        if self._direction is None:
            leaves, structure = flatten(self._primals)
            if len(set(map(id, leaves))) < len(leaves):
                message = "one value occurs twice among the primals. Give it once, with one tangent"
                raise ValueError(located(message, user_line()))
            variables = list(map(watch_in_place, leaves, structure.paths("primals")))
            tangents = matching_nodes(self._tangents, structure, variables, "tangents")
            self._direction = Direction(dict(zip(variables, tangents, strict=True)))
            self._watched = list(zip(leaves, variables, strict=True))
        return self

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        if error is None:
            for value, variable in self._watched:
                require_followed(value, variable)

    def jvp(self, primals: Any, unconnected_gradients: str = UnconnectedGradients.NONE) -> Any:
        """The tangent of each value in a nest. It may be asked for after the block has ended."""
        wants_zeros = UnconnectedGradients(unconnected_gradients) is UnconnectedGradients.ZERO
        if (direction := self._direction) is None:
            message = "this ForwardAccumulator has followed nothing. Enter it with `with` first"
            raise TraceError(located(message, user_line()))

        def tangent_of(value: Any) -> Any:
            tangent = direction.tangent(node_of(value))
            return None if tangent is None and not wants_zeros else derivative_like(value, tangent)

        return map_leaves(tangent_of, primals)


def jvp(fn: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`fn(*primals)`, and its derivative along `tangents`."""
    for name, given in (("primals", primals), ("tangents", tangents)):
        if not isinstance(given, tuple | list):
            message = f"{name} must be a tuple or a list, with one entry for each argument"
            raise TypeError(located(message, user_line()))
    value, tangent = run_staged(_jvp, fn, tuple(primals), tuple(tangents))
    return value, tangent


def _jvp(fn: Callable[..., Any], primals: Any, tangents: Any) -> tuple[Any, Any]:
    arguments, variables = fresh_variables(primals, "primals")
    seeds = matching_nodes(tangents, flatten(primals)[1], variables, "tangents")
    direction = Direction(dict(zip(variables, seeds, strict=True)))
    value = call_user(fn, *arguments)
    return value, _derivatives(value, direction.tangent)


def laplacian(fn: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """A function for the sum of `fn`'s second derivatives by each element of some arguments.

    The result has the form of `fn`'s own. It takes one forward pass, and builds no Hessian.
    """
    positions = tuple(map(operator.index, argnums if isinstance(argnums, Sequence) else [argnums]))

    @functools.wraps(fn, updated=())
    def summed_second_derivatives(*args: Any, **kwargs: Any) -> Any:
        return run_staged(_laplacian, fn, positions, args, kwargs)

    return summed_second_derivatives


def _laplacian(
    fn: Callable[..., Any], positions: Sequence[int], args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    arguments, variables = list(args), {}
    for position in map(operator.index, positions):
        if not -len(args) <= position < len(args):
            message = f"argnums names argument {position}, but {len(args)} came by position"
            raise TypeError(located(message, user_line()))
        index = position % len(args)
        arguments[index], variables[index] = fresh_variables(args[index], f"args[{index}]")
    derivative = laplacian_by([node for nodes in variables.values() for node in nodes])
    return _derivatives(call_user(fn, *arguments, **kwargs), derivative)


def _derivatives(nest: Any, derivative: Callable[[Node], Tangent]) -> Any:
    return map_leaves(lambda value: derivative_like(value, derivative(node_of(value))), nest)


def stop_gradient(x: Nest) -> Nest:
    """The same nest of values, which every derivative treats as constants."""

    def stopped(value: Any) -> Any:
        if issubclass(type(value), np.ndarray | np.generic | int | float | complex | str | bytes):
            return value
        return wrap(StopGradient()(node_of(value)), kind_of(value))

    return x if active_recording() is None else map_leaves(stopped, x)
