"""Turns the user's values into variables to differentiate by, and into tangents for them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from traceonce._errors import TraceError
from traceonce._graph.failures import located, user_line
from traceonce._graph.graph import ancestors
from traceonce._graph.node import Node
from traceonce._ops.elementwise import Fresh, convert
from traceonce._ops.shaping import conform, full
from traceonce._tracing.nests import Structure, flatten, flatten_like, unflatten
from traceonce._tracing.tracer import Tracer, is_view, kind_of, node_of, rebind, wrap


def floating_node(value: Any, name: str) -> Node:
    """The node of a value that a derivative is taken by. `name` is what the user calls it."""
    node = node_of(value)
    refuse_complex([node], name)
    if node.dtype.kind != "f":
        message = (
            f"{name} has dtype {node.dtype}, and only floating-point values have derivatives. "
            "Write 1.0 for 1, or convert it with .astype(float)"
        )
        raise TraceError(located(message, user_line()))
    return node


def refuse_complex(nodes: Iterable[Node], name: str) -> None:
    """Libraries disagree on whether a complex gradient is conjugated, so none is given or taken."""
    if any(node.dtype.kind == "c" for node in nodes):
        message = (
            f"{name} is complex, and derivatives are for real values. Use its real and imaginary "
            "parts here: the values in between may be complex"
        )
        raise TraceError(located(message, user_line()))


def fresh_variables(nest: Any, name: str) -> tuple[Any, list[Node]]:
    """A copy of a nest whose leaves no other value is mistaken for, and their nodes."""
    leaves, structure = flatten(nest)
    nodes = [Fresh()(node) for node in map(floating_node, leaves, structure.paths(name))]
    return unflatten(structure, map(wrap, nodes, map(kind_of, leaves))), nodes


def watch_in_place(value: Any, name: str) -> Node:
    """Make the caller's own traced value a variable from here on, and give its node."""
    if not isinstance(value, Tracer):
        message = (
            f"{name} is a plain {type(value).__name__}, whose uses cannot be followed. "
            "Pass it as an argument to a function decorated with to.function, or use to.jvp"
        )
        raise TraceError(located(message, user_line()))
    node = floating_node(value, name)
    # The value may outlive the branch or loop body that is being traced, and so must its node.
    variable = Node(Fresh(), (node,), node.type, node.scope, user_line())
    rebind(value, variable)
    return variable


def require_followed(value: Tracer, variable: Node) -> None:
    """Raise if a watched view has since been read from its base again, which lost the variable."""
    if is_view(value) and variable not in ancestors([node_of(value)]):
        message = (
            "a derivative is taken by a view, and the array behind it was written or watched "
            "meanwhile. Take it by a .copy() of the view"
        )
        raise TraceError(located(message, user_line()))


def matching_nodes(
    nest: Any, structure: Structure, primals: Sequence[Node], name: str
) -> list[Node]:
    """The leaves of a nest of tangents or cotangents, each with the type of its primal."""
    try:
        leaves = flatten_like(structure, nest, name)
    except ValueError as error:
        raise ValueError(located(str(error), user_line())) from None
    return list(map(_matching_node, leaves, primals, structure.paths(name)))


def _matching_node(value: Any, primal: Node, name: str) -> Node:
    if value is None:
        raise ValueError(located(f"{name} is None. Give zeros of the right shape", user_line()))
    node, what = node_of(value), f"{name} must have the shape of the value that it belongs to"
    if primal.dtype.kind != "c":
        refuse_complex([node], name)
    if node.rank != primal.rank:
        message = f"{what}: got shape {_shown(node)} where {_shown(primal)} was expected"
        raise ValueError(located(message, user_line()))
    return conform(convert(node, primal.dtype), primal.shape, what)


def _shown(node: Node) -> tuple[int | None, ...]:
    return tuple(size if isinstance(size, int) else None for size in node.shape)


def derivative_like(value: Any, derivative: Node | None) -> Tracer:
    """A derivative as the same kind of value as `value`, with zeros in place of None."""
    if derivative is None:
        node = node_of(value)
        derivative = full(node.shape, 0, node.dtype)
    return wrap(derivative, kind_of(value))
