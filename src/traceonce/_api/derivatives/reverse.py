"""Reverse-mode derivatives of functions: `grad`, `value_and_grad` and `vjp`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

from traceonce._api.derivatives.primals import (
    Argnums,
    Primals,
    transformed,
    without_aux,
)
from traceonce._api.derivatives.tangents import (
    derivative_like,
    known_shape,
    optional_nodes,
    pull_back,
)
from traceonce._errors import TraceError
from traceonce._frontend.tracer.nests import (
    Structure,
    children_of,
    differentiable,
    flatten,
    plain,
    plain_structure,
    unflatten,
)
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import Kind, kind_of, node_of, wrap
from traceonce._function.options import calling_on
from traceonce._function.transient import run_staged
from traceonce._ir.graph.cloning import NodeMap
from traceonce._ir.graph.closures import close, trace_body
from traceonce._ir.graph.core_ops import constant
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.source_info import located, user_line
from traceonce._ir.graph.types import is_inexact
from traceonce._ir.ops.elementwise import Extent
from traceonce._ir.ops.shaping import conform, or_zeros, zeros

P = ParamSpec("P")
R = TypeVar("R")


def grad(fn: Callable[P, Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[P, Any]:
    """A function for the gradient of `fn`, whose result is a scalar, by some of its arguments.

    With `has_aux`, `fn` returns `(loss, aux)` and the new function `(gradient, aux)`.
    """
    return transformed(_grad, fn, argnums, bool(has_aux))


def value_and_grad(
    fn: Callable[P, R], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[P, tuple[R, Any]]:
    """Like `grad`, but the new function returns `fn`'s own result and then the gradient."""
    return transformed(_value_and_grad, fn, argnums, bool(has_aux))


def _grad(fn: Callable[..., Any], argnums: Argnums, has_aux: bool, args: Any, kwargs: Any) -> Any:
    value, gradient = _value_and_grad(fn, argnums, has_aux, args, kwargs)
    return (gradient, value[1]) if has_aux else gradient


def _value_and_grad(
    fn: Callable[..., Any], argnums: Argnums, has_aux: bool, args: Any, kwargs: Any
) -> tuple[Any, Any]:
    primals = Primals(args, argnums)
    value = primals.call(fn, kwargs)
    loss = _scalar_loss(without_aux(value) if has_aux else value)
    cotangents = pull_back(primals.nodes, [loss])([constant(1, loss.dtype)])
    return value, unflatten(primals.structure, map(derivative_like, primals.leaves, cotangents))


def _scalar_loss(value: Any) -> Node:
    if children_of(value) is not None:
        found = f"{flatten(value)[1]}. Use has_aux=True to return more beside it"
    elif (node := node_of(value)).rank:
        found = f"an array of shape {known_shape(node)}. Sum it, or use to.jacobian or to.vjp"
    elif node.dtype.kind == "c":
        found = "a complex one. Take its real part or its abs, or use to.jacobian or to.vjp"
    elif node.dtype.kind != "f":
        found = f"a value of dtype {node.dtype}"
    else:
        return node
    message = f"a gradient needs a floating-point scalar, but the function returned {found}"
    raise TraceError(located(message, user_line()))


def vjp(fn: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`fn(*primals)`, and a function from a cotangent of that to a tuple of the primals'.

    The pullback may be called many times, and does not run `fn` again. With `has_aux`, `fn`
    returns `(value, aux)` and the result is `(value, pullback, aux)`.
    """
    value, backward, residuals = run_staged(_vjp, fn, primals, bool(has_aux))

    def pullback(cotangent: Any) -> Any:
        return run_staged(_Backward.run, backward, residuals, cotangent)

    return (value[0], pullback, value[1]) if has_aux else (value, pullback)


def _vjp(fn: Callable[..., Any], args: Any, has_aux: bool) -> tuple[Any, _Backward, list[Any]]:
    primals = Primals(args, range(len(args)), "primals")
    value = primals.call(fn, {})
    backward = _Backward(primals, without_aux(value) if has_aux else value)
    return value, backward, [wrap(node, Kind.ARRAY) for node in backward.release_residuals()]


@dataclass(init=False, eq=False)  # The disk cache stores the fields.
class _Backward:
    """The backward pass as a graph of residuals and cotangents, which outlives its trace."""

    _primal_structure: Structure
    _kinds: list[Kind]
    _structure: Structure
    _is_float: list[bool]
    _graph: Graph
    _residuals: list[Node]
    _device: str | None = None
    """A pickle from release 0.1.0 lacks it."""

    def __init__(self, primals: Primals, value: Any) -> None:
        # A sparse matrix counts as its values, since its traced indices die with the trace.
        self._primal_structure = plain_structure(primals.structure)[0]
        self._kinds = list(map(kind_of, primals.leaves))
        outputs, structure = flatten(plain(differentiable(value)))
        self._structure = plain_structure(structure)[0]
        nodes = list(map(node_of, outputs))
        self._is_float = [is_inexact(node.dtype) for node in nodes]
        targets = [node for node in nodes if is_inexact(node.dtype)]
        pull = pull_back(primals.nodes, targets)
        types = [node.array_type for node in targets]
        body = trace_body(types, lambda given: list(map(or_zeros, pull(given), primals.nodes)))
        (self._graph,), self._residuals = close(body)
        self._device = recording().device

    def release_residuals(self) -> list[Node]:
        """Hand over the forward pass's nodes that the graph needs, which die with their trace."""
        residuals, self._residuals = self._residuals, []
        return residuals

    def run(self, residuals: Sequence[Any], cotangent: Any) -> Any:
        """Inline the graph into the current trace."""
        graph, copy = self._graph, NodeMap()
        for taken, node in zip(graph.parameters, map(node_of, residuals), strict=False):
            shape = copy.type(taken.array_type).shape
            copy[taken] = Extent()(node) if taken.nonnegative else conform(node, shape, "pullback")
        seeds = graph.parameters[len(residuals) :]
        blanks = iter(zeros(copy.type(node.array_type)) for node in seeds)
        like = [next(blanks) if flag else None for flag in self._is_float]
        given = optional_nodes(cotangent, self._structure, like, "the cotangent")
        pairs = zip(given, like, strict=True)
        copy.bind(seeds, [or_zeros(each, blank) for each, blank in pairs if blank is not None])
        with calling_on(self._device):
            copy.add(graph.nodes)
        found = (copy[node] for node in graph.results)
        return unflatten(self._primal_structure, map(wrap, found, self._kinds))
