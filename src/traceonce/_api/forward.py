"""Forward-mode derivatives: `jvp`, `ForwardAccumulator`, `laplacian` and `stop_gradient`."""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from traceonce._api.differentiable import (
    Variables,
    derivative_like,
    matching_nodes,
    with_variables,
)
from traceonce._api.observers import Observer, Traced, dtype_of
from traceonce._errors import TraceError
from traceonce._frontend.tracer.nests import Structure, flatten, map_leaves, plain
from traceonce._frontend.tracer.recording import active_recording, new_recording
from traceonce._frontend.tracer.tracer import Kind, kind_of, node_of, wrap
from traceonce._function.transient import run_staged
from traceonce._ir.graph.failures import located, user_line
from traceonce._ir.graph.node import Node, Tangent
from traceonce._ir.ops.elementwise import StopGradient
from traceonce._ir.ops.shaping import full
from traceonce._passes.autodiff.jvp import Direction
from traceonce._passes.autodiff.laplacian import laplacian_by
from traceonce._state import history
from traceonce._state.arraylike import snapshots
from traceonce._state.watched import Watched, as_data_value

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

    Use it as a context manager. Accumulators nest to any depth. Outside `to.function`, the primals
    are variables, modules, or arrays from `to.watch`.
    """

    def __init__(self, primals: Any, tangents: Any) -> None:
        self._primals, self._tangents = with_variables(primals), tangents
        self._observer: Observer | None = None
        self._direction: Direction | None = None

    def __enter__(self) -> Self:
        is_new = self._observer is None
        observer = self._observer or Observer.here(follows_trainable=False)
        observer.require_home()
        observer.open()
        try:
            if is_new:
                self._start(observer)
        except BaseException:
            observer.close(has_failed=True)
            raise
        self._observer = observer
        return self

    def _start(self, observer: Observer) -> None:
        leaves, structure = flatten(self._primals)
        if len(set(map(id, leaves))) < len(leaves):
            message = "one value occurs twice among the primals. Give it once, with one tangent"
            raise ValueError(located(message, user_line()))
        for leaf, name in zip(leaves, structure.paths("primals"), strict=True):
            observer.watch(leaf, name)
        if isinstance(observer, Traced):
            for leaf in leaves:
                node_of(leaf)  # The first read of a variable makes its anchor.
            nodes = list(map(observer.source_node, leaves))
            self._direction = _direction(nodes, structure, self._tangents)
        else:
            self._tangents = _kept_tangents(self._tangents, structure, leaves)

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        assert self._observer is not None
        self._observer.close(has_failed=error is not None)

    def jvp(self, primals: Any, unconnected_gradients: str = UnconnectedGradients.NONE) -> Any:
        """The tangent of each value in a nest. It may be asked for after the block has ended."""
        wants_zeros = UnconnectedGradients(unconnected_gradients) is UnconnectedGradients.ZERO
        if (observer := self._observer) is None:
            message = "this ForwardAccumulator has followed nothing. Enter it with `with` first"
            raise TraceError(located(message, user_line()))
        observer.require_home()
        if not isinstance(observer, Traced):
            return observer.ask(_replayed, primals, self._primals, self._tangents, wants_zeros)
        assert self._direction is not None
        values = map_leaves(lambda x: wrap(observer.target_node(x), kind_of(x)), primals)
        return _tangents_of(values, self._direction, wants_zeros)


def _direction(nodes: Sequence[Node], structure: Structure, tangents: Any) -> Direction:
    seeds: dict[Node, Node] = {}
    pairs = zip(nodes, matching_nodes(tangents, structure, nodes, "tangents"), strict=True)
    for node, tangent in pairs:  # Two modules may share a variable.
        seeds[node] = seeds[node] + tangent if node in seeds else tangent
    return Direction(seeds)


def _tangents_of(nest: Any, direction: Direction, wants_zeros: bool) -> Any:
    def tangent_of(value: Any) -> Any:
        tangent = direction.tangent(node_of(value))
        return None if tangent is None and not wants_zeros else derivative_like(value, tangent)

    return map_leaves(tangent_of, nest)


def _replayed(nest: Any, primals: Any, tangents: Any, wants_zeros: bool) -> Any:
    leaves, structure = flatten(primals)
    direction = _direction(list(map(node_of, leaves)), structure, tangents)
    return _tangents_of(nest, direction, wants_zeros)


def _kept_tangents(tangents: Any, structure: Structure, primals: Sequence[Any]) -> Any:
    """Real tangents, checked now and safe from later writes."""

    def blank(leaf: Any) -> Any:
        return wrap(full(np.shape(leaf), 0, dtype_of(leaf)), Kind.ARRAY)

    with history.only([]), new_recording():
        nodes = [node_of(blank(primal)) for primal in primals]
        matching_nodes(map_leaves(blank, tangents), structure, nodes, "tangents")
    return map_leaves(lambda leaf: Watched(as_data_value(leaf)), tangents)


def jvp(fn: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`fn(*primals)`, and its derivative along `tangents`."""
    for name, given in (("primals", primals), ("tangents", tangents)):
        if not isinstance(given, tuple | list):
            message = f"{name} must be a tuple or a list, with one entry for each argument"
            raise TypeError(located(message, user_line()))
    value, tangent = run_staged(_jvp, fn, tuple(primals), tuple(tangents))
    return value, tangent


def _jvp(fn: Callable[..., Any], primals: Any, tangents: Any) -> tuple[Any, Any]:
    variables = Variables(primals, range(len(primals)), "primals")
    # The function may write to an array that is also among the tangents.
    tangents = map_leaves(lambda x: wrap(node_of(x), kind_of(x)), plain(tangents))
    value = variables.call(fn, {})
    direction = _direction(variables.nodes, variables.structure, tangents)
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
    variables = Variables(args, list(dict.fromkeys(map(operator.index, positions))))
    value = variables.call(fn, kwargs)
    return _derivatives(value, laplacian_by(variables.nodes))


def _derivatives(nest: Any, derivative: Callable[[Node], Tangent]) -> Any:
    return map_leaves(lambda value: derivative_like(value, derivative(node_of(value))), nest)


def stop_gradient(x: Nest) -> Nest:
    """The same nest of values, which every derivative treats as constants."""

    def stopped(value: Any) -> Any:
        if issubclass(type(value), np.ndarray | np.generic | int | float | complex | str | bytes):
            return value
        return wrap(StopGradient()(node_of(value)), kind_of(value))

    return map_leaves(stopped, x) if active_recording() else snapshots(x)  # type: ignore[no-any-return]
