"""Reverse-mode derivatives: `grad`, `value_and_grad` and `vjp`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from traceonce._api.differentiable import (
    Argnums,
    Variables,
    matching_nodes,
    refuse_complex,
)
from traceonce._errors import TraceError
from traceonce._frontend.tracer.nests import (
    LEAF,
    Structure,
    children_of,
    flatten,
    flatten_like,
    plain,
    unflatten,
)
from traceonce._frontend.tracer.tracer import Kind, kind_of, node_of, wrap
from traceonce._function.transient import run_staged
from traceonce._ir.graph.failures import located, user_line
from traceonce._ir.graph.graph import Copy, close, trace_body
from traceonce._ir.graph.leaves import constant
from traceonce._ir.graph.node import Node, Tangent
from traceonce._ir.ops.elementwise import Extent
from traceonce._ir.ops.shaping import conform, or_zeros, zeros
from traceonce._passes.autodiff.vjp import Pullback


def grad(fn: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """A function for the gradient of `fn`, whose result is a scalar, by some of its arguments.

    With `has_aux`, `fn` returns `(loss, aux)` and the new function `(gradient, aux)`.
    """
    return transformed(_grad, fn, argnums, bool(has_aux))


def value_and_grad(
    fn: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """Like `grad`, but the new function returns `fn`'s own result and then the gradient."""
    return transformed(_value_and_grad, fn, argnums, bool(has_aux))


def transformed(
    body: Callable[..., Any], fn: Callable[..., Any], argnums: Argnums, *options: Any
) -> Callable[..., Any]:
    """A function that stages `body(fn, argnums, *options, args, kwargs)`."""
    if not callable(fn):
        message = f"a derivative is taken of a function, not of a {type(fn).__name__}"
        raise TypeError(located(message, user_line()))
    several = isinstance(argnums, Sequence)
    chosen = tuple(map(operator.index, argnums)) if several else operator.index(argnums)  # type: ignore[arg-type]

    @functools.wraps(fn, updated=())
    def derivative(*args: Any, **kwargs: Any) -> Any:
        return run_staged(body, fn, chosen, *options, args, kwargs)

    return derivative


def _grad(fn: Callable[..., Any], argnums: Argnums, has_aux: bool, args: Any, kwargs: Any) -> Any:
    value, gradient = _value_and_grad(fn, argnums, has_aux, args, kwargs)
    return (gradient, value[1]) if has_aux else gradient


def _value_and_grad(
    fn: Callable[..., Any], argnums: Argnums, has_aux: bool, args: Any, kwargs: Any
) -> tuple[Any, Any]:
    variables = Variables(args, argnums)
    value = variables.call(fn, kwargs)
    loss = _scalar_loss(first_of_pair(value) if has_aux else value)
    found = Pullback(variables.nodes, [loss])([constant(1, loss.dtype)])
    return value, variables.nest_of(found)


def first_of_pair(value: Any) -> Any:
    if not isinstance(value, tuple | list) or len(value) != 2:
        message = f"with has_aux, the function must return (value, aux), not {flatten(value)[1]}"
        raise TraceError(located(message, user_line()))
    return value[0]


def _scalar_loss(value: Any) -> Node:
    if children_of(value) is not None:
        found = f"{flatten(value)[1]}. Use has_aux=True to return more beside it"
    elif (node := node_of(value)).rank:
        shape = tuple(size if isinstance(size, int) else None for size in node.shape)
        found = f"an array of shape {shape}. Sum it, or use to.jacobian or to.vjp"
    elif node.dtype.kind != "f":
        found = f"a value of dtype {node.dtype}"
    else:
        return node
    message = f"a gradient needs a floating-point scalar, but the function returned {found}"
    raise TraceError(located(message, user_line()))


def optional_nodes(
    nest: Any, structure: Structure, primals: Sequence[Tangent], name: str
) -> list[Tangent]:
    """The leaves of a nest of derivatives. Where a leaf or its primal is None, so is the result."""
    try:
        leaves = flatten_like(structure, nest, name)
    except ValueError as error:
        raise ValueError(located(str(error), user_line())) from None
    return [
        None if leaf is None or primal is None else matching_nodes(leaf, LEAF, [primal], path)[0]
        for leaf, primal, path in zip(leaves, primals, structure.paths(name), strict=True)
    ]


def vjp(fn: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`fn(*primals)`, and a function from a cotangent of that to a tuple of the primals'.

    The pullback may be called many times, and does not run `fn` again. With `has_aux`, `fn`
    returns `(value, aux)` and the result is `(value, pullback, aux)`.
    """
    value, backward, residuals = run_staged(_vjp, fn, primals, bool(has_aux))

    def pullback(cotangent: Any) -> Any:
        return run_staged(_Backward.run, backward, residuals, cotangent)

    return (value[0], pullback, value[1]) if has_aux else (value, pullback)


def _vjp(fn: Callable[..., Any], primals: Any, has_aux: bool) -> tuple[Any, _Backward, list[Any]]:
    variables = Variables(primals, range(len(primals)), "primals")
    value = variables.call(fn, {})
    differentiated = first_of_pair(value) if has_aux else value
    backward = _Backward(variables.primals, variables.nodes, differentiated)
    return value, backward, [wrap(node, Kind.ARRAY) for node in backward.release_residuals()]


class _Backward:
    """A pullback as a graph, which outlives the trace that made it."""

    def __init__(self, primals: Any, variables: Sequence[Node], value: Any) -> None:
        inputs, self._primal_structure = flatten(primals)
        self._kinds = list(map(kind_of, inputs))
        outputs, self._structure = flatten(plain(value))
        nodes = list(map(node_of, outputs))
        refuse_complex(nodes, "the result")
        self._is_float = [node.dtype.kind == "f" for node in nodes]
        targets = [node for node in nodes if node.dtype.kind == "f"]
        pull = Pullback(variables, targets)
        types = [node.array_type for node in targets]
        body = trace_body(types, lambda given: list(map(or_zeros, pull(given), variables)))
        (self._graph,), self._residuals = close(body)

    def release_residuals(self) -> list[Node]:
        """The values of the forward pass that the graph takes first."""
        residuals, self._residuals = self._residuals, []
        return residuals

    def run(self, residuals: Sequence[Any], cotangent: Any) -> Any:
        graph, copy = self._graph, Copy()
        for taken, node in zip(graph.parameters, map(node_of, residuals), strict=False):
            shape = copy.type(taken.array_type).shape
            copy[taken] = Extent()(node) if taken.nonnegative else conform(node, shape, "pullback")
        own = graph.parameters[len(residuals) :]
        blanks = iter(zeros(copy.type(node.array_type)) for node in own)
        like = [next(blanks) if flag else None for flag in self._is_float]
        given = optional_nodes(cotangent, self._structure, like, "the cotangent")
        pairs = zip(given, like, strict=True)
        copy.bind(own, [or_zeros(each, blank) for each, blank in pairs if blank is not None])
        copy.add(graph.nodes)
        found = (copy[node] for node in graph.results)
        return unflatten(self._primal_structure, map(wrap, found, self._kinds))
