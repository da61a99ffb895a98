"""Whole Jacobians and Hessians, as a map of one derivative over a basis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeAlias

from traceonce._api.derivatives.primals import (
    Argnums,
    Primals,
    transformed,
    without_aux,
)
from traceonce._api.derivatives.tangents import conjugates
from traceonce._errors import TraceError
from traceonce._frontend.tracer.nests import differentiable, flatten, unflatten
from traceonce._frontend.tracer.tracer import Kind, Tracer, node_of, wrap
from traceonce._ir.graph import sizes
from traceonce._ir.graph.closures import close, trace_body
from traceonce._ir.graph.core_ops import constant
from traceonce._ir.graph.node import Node, Tangent
from traceonce._ir.graph.source_info import located, user_line
from traceonce._ir.ops.complex_numbers import complex_dtype, make_complex, real_dtype
from traceonce._ir.ops.control import Nodes
from traceonce._ir.ops.elementwise import convert, equal
from traceonce._ir.ops.shaping import full, iota, move_axis, reshape
from traceonce._passes.autodiff.activity import stays_complex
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
    outputs, structure = flatten(differentiable(without_aux(value) if has_aux else value))
    sources, targets = primals.nodes, list(map(node_of, outputs))
    rows = [
        unflatten(primals.structure, map(as_block, row, [target] * len(row), sources))
        for row, target in zip(_by_cheaper_mode(sources, targets), targets, strict=True)
    ]
    found = unflatten(structure, rows)
    return (found, value[1]) if has_aux else found


def as_block(block: Tangent, target: Node, source: Node) -> Tracer:
    """One block as the user gets it: in its source's precision, and zeros in place of None."""
    dtype = complex_dtype(source.dtype) if _is_complex(target) else source.dtype
    node = full((*target.shape, *source.shape), 0, dtype) if block is None else block
    return wrap(convert(node, dtype), Kind.ARRAY if node.rank else Kind.SCALAR)


def _by_cheaper_mode(sources: Nodes, targets: Nodes) -> Blocks:
    """Forward mode takes a pass for each source element, and reverse for each target element."""
    is_tall = sum(map(elements, targets)) >= max(2, sum(map(elements, sources)))
    if is_tall and not any(map(_is_complex, sources)):
        try:
            return _by_columns(sources, targets)
        except TraceError:  # A custom gradient that is not linear works only in reverse.
            pass
    return by_rows(sources, targets)


def by_rows(sources: Nodes, targets: Nodes) -> Blocks:
    """The blocks in reverse mode. Each has its target's axes and then its source's."""

    def row(target: Node) -> list[Tangent]:
        pull = Pullback(sources, [target])
        if _is_complex(target):
            _require_holomorphic(list(filter(_is_complex, sources)), target)

        def derivatives(unit: Node) -> list[Tangent]:
            if not _is_complex(target):
                return conjugates(pull([unit]))
            # A cotangent of 1 gives the derivative of the real part, and one of -i the other's.
            turned = unit * constant(-1j, unit.dtype)
            triples = zip(sources, pull([unit]), pull([turned]), strict=True)
            return [_joined(*each) for each in triples]

        return [
            None if stack is None else reshape(stack, (*target.shape, *stack.shape[1:]))
            for stack in _over_basis(target, derivatives)
        ]

    return list(map(row, targets))


def _is_complex(node: Node) -> bool:
    return node.dtype.kind == "c"


def _joined(source: Node, real: Tangent, imaginary: Tangent) -> Tangent:
    """The derivative of a complex value, from those of its parts."""
    if real is None or imaginary is None or _is_complex(source):
        return real
    dtype = real_dtype(complex_dtype(source.dtype))
    return make_complex(convert(real, dtype), convert(imaginary, dtype))


def _require_holomorphic(sources: Nodes, target: Node) -> None:
    """Otherwise the derivative depends on the direction in the plane, and is no single matrix."""

    def tangent(seeds: list[Node]) -> list[Node]:
        found = Pushforward(dict(zip(sources, seeds, strict=True))).tangent(target)
        return [] if found is None else [found]

    (graph,), captured = close(trace_body([node.array_type for node in sources], tangent))
    if not stays_complex(graph, [False] * len(captured) + [True] * len(sources)):
        message = (
            "a complex result has a Jacobian by a complex value only if it is holomorphic, and "
            "this one goes through conj, abs or a real or imaginary part, as the gradient of a "
            "real function does. Use to.jvp or to.vjp, or pass the two parts as real values"
        )
        raise TraceError(located(message, user_line()))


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
