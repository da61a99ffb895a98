"""Whole Jacobians and Hessians, as a map of one derivative over a basis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeAlias

from traceonce._api.derivatives.primals import (
    Argnums,
    Primals,
    refuse_complex,
    transformed,
    without_aux,
)
from traceonce._errors import TraceError
from traceonce._frontend.tracer.nests import flatten, unflatten
from traceonce._frontend.tracer.tracer import Kind, Tracer, node_of, wrap
from traceonce._ir.graph import sizes
from traceonce._ir.graph.closures import trace_body
from traceonce._ir.graph.node import Node, Tangent
from traceonce._ir.ops.control import Nodes
from traceonce._ir.ops.elementwise import convert, equal
from traceonce._ir.ops.shaping import full, iota, move_axis, reshape
from traceonce._passes.autodiff.jvp import Pushforward
from traceonce._passes.autodiff.residuals import elements
from traceonce._passes.autodiff.vjp import Pullback
from traceonce._passes.batching.batch import vectorize

P = ParamSpec("P")
Blocks: TypeAlias = list[list[Tangent]]
"""For each target, its derivative by each source."""


def jacobian(fn: Callable[P, Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[P, Any]:
    """A function for the derivative of each element of `fn`'s result by each of some arguments.

    Each leaf of the result becomes a nest like the arguments. A block has the result's axes first.
    """
    return transformed(_jacobian, fn, argnums, bool(has_aux))


def hessian(fn: Callable[P, Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[P, Any]:
    """The Jacobian of the Jacobian."""
    return jacobian(jacobian(fn, argnums, has_aux), argnums, has_aux)


def _jacobian(
    fn: Callable[..., Any], argnums: Argnums, has_aux: bool, args: Any, kwargs: Any
) -> Any:
    primals = Primals(args, argnums)
    value = primals.call(fn, kwargs)
    outputs, structure = flatten(without_aux(value) if has_aux else value)
    sources, targets = primals.nodes, list(map(node_of, outputs))
    refuse_complex(targets, "the result")
    rows = [
        unflatten(primals.structure, map(as_block, row, [target] * len(row), sources))
        for row, target in zip(_by_cheaper_mode(sources, targets), targets, strict=True)
    ]
    found = unflatten(structure, rows)
    return (found, value[1]) if has_aux else found


def as_block(block: Tangent, target: Node, source: Node) -> Tracer:
    """One block as the user gets it: in the dtype of its source, and zeros in place of None."""
    node = full((*target.shape, *source.shape), 0, source.dtype) if block is None else block
    return wrap(convert(node, source.dtype), Kind.ARRAY if node.rank else Kind.SCALAR)


def _by_cheaper_mode(sources: Nodes, targets: Nodes) -> Blocks:
    """Forward mode takes a pass for each source element, and reverse for each target element."""
    if sum(map(elements, targets)) >= max(2, sum(map(elements, sources))):
        try:
            return _by_columns(sources, targets)
        except TraceError:  # A custom gradient that is not linear works only in reverse.
            pass
    return by_rows(sources, targets)


def by_rows(sources: Nodes, targets: Nodes) -> Blocks:
    """The blocks in reverse mode. Each has its target's axes and then its source's."""

    def row(target: Node) -> list[Tangent]:
        pull = Pullback(sources, [target])
        return [
            None if stack is None else reshape(stack, (*target.shape, *stack.shape[1:]))
            for stack in _over_basis(target, lambda unit: pull([unit]))
        ]

    return list(map(row, targets))


def _by_columns(sources: Nodes, targets: Nodes) -> Blocks:
    """The same blocks in forward mode."""

    def column(source: Node) -> list[Tangent]:
        stacks = _over_basis(
            source, lambda unit: list(map(Pushforward({source: unit}).tangent, targets))
        )
        return [
            None
            if stack is None
            else reshape(move_axis(stack, 0, -1), (*stack.shape[1:], *source.shape))
            for stack in stacks
        ]

    columns = list(map(column, sources))
    return [[each[position] for each in columns] for position in range(len(targets))]


def _over_basis(like: Node, derive: Callable[[Node], Sequence[Tangent]]) -> list[Tangent]:
    """`derive` of each one-hot array with the type of `like`, batched and stacked."""
    count = sizes.product(like.shape)
    identity = convert(equal(iota((count, count), 0), iota((count, count), 1)), like.dtype)
    found: list[Tangent] = []

    def along(units: list[Node]) -> list[Node]:
        found.extend(derive(units[0]))
        return [each for each in found if each is not None]

    body = trace_body([like.array_type], along)
    stacks = iter(vectorize(body, [reshape(identity, (count, *like.shape))], count)[0])
    return [None if each is None else next(stacks) for each in found]
