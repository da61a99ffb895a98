"""Tangents and cotangents: from the user's nests to nodes with their primals' types, and back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from traceonce._errors import TraceError
from traceonce._frontend.tracer.nests import Structure, flatten_like
from traceonce._frontend.tracer.tracer import Tracer, kind_of, node_of, wrap
from traceonce._ir.graph.node import Node, Tangent
from traceonce._ir.graph.source_info import located, user_line
from traceonce._ir.ops.complex_numbers import conjugate
from traceonce._ir.ops.elementwise import convert
from traceonce._ir.ops.shaping import conform, full
from traceonce._passes.autodiff.jvp import Pushforward
from traceonce._passes.autodiff.vjp import Pullback


def direction_along(tangents: Any, structure: Structure, primals: Sequence[Node]) -> Pushforward:
    """The forward derivative in which each primal moves by its leaf of the nest `tangents`."""
    nodes = tangent_nodes(tangents, structure, primals)
    seeds: dict[Node, Node] = {}
    for primal, tangent in zip(primals, nodes, strict=True):  # Two modules may share a variable.
        seeds[primal] = seeds[primal] + tangent if primal in seeds else tangent
    return Pushforward(seeds)


def conjugates(cotangents: Sequence[Tangent]) -> list[Tangent]:
    """Converts between the user's cotangents and those of the rules, in either direction.

    The user's gradient by `x + iy` is `df/dx + i df/dy`, so that a step against it descends. The
    rules work with its conjugate, for which they are those of the reals (`complex_numbers.py`).
    """
    return [None if each is None else conjugate(each) for each in cotangents]


def pull_back(
    sources: Sequence[Node], targets: Sequence[Node]
) -> Callable[[Sequence[Tangent]], list[Tangent]]:
    """A `Pullback` that takes and gives the user's cotangents."""
    pull = Pullback(sources, targets)
    return lambda cotangents: conjugates(pull(conjugates(cotangents)))


def tangent_nodes(tangents: Any, structure: Structure, primals: Sequence[Node]) -> list[Node]:
    """The leaves of a nest that must have a tangent for every primal."""
    leaves = leaves_like(structure, tangents, "tangents")
    return list(map(_matching_node, leaves, primals, structure.paths("tangents")))


def optional_nodes(
    nest: Any, structure: Structure, primals: Sequence[Tangent], name: str
) -> list[Tangent]:
    """The leaves of a nest of derivatives. Where a leaf or its primal is None, so is the result."""
    leaves = leaves_like(structure, nest, name)
    return [
        None if leaf is None or primal is None else _matching_node(leaf, primal, path)
        for leaf, primal, path in zip(leaves, primals, structure.paths(name), strict=True)
    ]


def leaves_like(structure: Structure, nest: Any, name: str) -> list[Any]:
    """`flatten_like`, with the user's line in its error."""
    try:
        return flatten_like(structure, nest, name)
    except ValueError as error:
        raise ValueError(located(str(error), user_line())) from None


def _matching_node(value: Any, primal: Node, name: str) -> Node:
    """A tangent or cotangent, in the dtype of its primal and checked against its shape."""
    if value is None:
        raise ValueError(located(f"{name} is None. Give zeros of the right shape", user_line()))
    node, what = node_of(value), f"{name} must have the shape of the value that it belongs to"
    if node.dtype.kind == "c" and primal.dtype.kind != "c":
        message = f"{name} is complex, and the value that it belongs to is real. Take its real part"
        raise TraceError(located(message, user_line()))
    if node.rank != primal.rank:
        message = f"{what}: got shape {known_shape(node)} where {known_shape(primal)} was expected"
        raise ValueError(located(message, user_line()))
    return conform(convert(node, primal.dtype), primal.shape, what)


def known_shape(node: Node) -> tuple[int | None, ...]:
    """A node's shape for a message, with None for each symbolic size."""
    return tuple(size if isinstance(size, int) else None for size in node.shape)


def derivative_like(value: Any, derivative: Tangent) -> Tracer:
    """A derivative as the same kind of value as `value`, with zeros in place of None."""
    if derivative is None:
        node = node_of(value)
        derivative = full(node.shape, 0, node.dtype)
    return wrap(derivative, kind_of(value))
