"""The Laplacian in one forward pass (Li et al., "Forward Laplacian", 2023).

Each value carries a jet: its derivative along every direction, and then the sum of its second
derivatives along them. For `y = f(x)`, with `f'` the op's own forward rule,

    firsts(y)[i] = f'(x) firsts(x)[i]
    summed(y) = f'(x) summed(x) + sum over i of f''(x)(firsts(x)[i], firsts(x)[i])

so a linear op meets the second derivatives once, however many directions there are.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from traceonce._ir.graph import sizes
from traceonce._ir.graph.closures import trace_body
from traceonce._ir.graph.core_ops import constant, from_size
from traceonce._ir.graph.node import Node, Tangent
from traceonce._ir.graph.sizes import Size
from traceonce._ir.ops.buffers import BufferAccess
from traceonce._ir.ops.control import row_type
from traceonce._ir.ops.elementwise import Pointwise, add_tangents, convert, equal, where
from traceonce._ir.ops.reductions import reduce
from traceonce._ir.ops.shaping import Concatenate, Iota, full, move_axis, reshape, slice_axis, zeros
from traceonce._passes.autodiff.jvp import FIRST_ORDER, JvpRules, Pushforward
from traceonce._passes.batching.batch import vectorize


def laplacian_by(variables: Sequence[Node]) -> Callable[[Node], Tangent]:
    """A function that gives a node's Laplacian by all the elements of the variables.

    A complex element counts as its two parts.
    """
    counts = [sizes.product(node.shape) for node in variables]
    jets = _Jets(
        sum(counts) + sum(sizes.product(x.shape) for x in variables if x.dtype.kind == "c")
    )
    seeds: dict[Node, Tangent] = {}
    start: Size = 0
    for node, count in zip(variables, counts, strict=True):
        rows = reshape(Iota(jets.directions)(), (jets.directions, 1))
        columns = reshape(Iota(count)() + from_size(start), (1, count))
        basis = convert(equal(rows, columns), node.dtype)
        if node.dtype.kind == "c":
            basis = where(equal(rows, columns + from_size(count)), constant(1j, node.dtype), basis)
            start += count
        seeds[node] = jets.join(reshape(basis, (jets.directions, *node.shape)), None)
        start += count
    direction = Pushforward(seeds, jets)
    return lambda node: jets.split(direction.tangent(node))[1]


class _Jets(JvpRules):
    """Propagates jets. A jet is one array, so branches and loops carry it like a tangent.

    Other ops split it again, so that array is never computed outside control flow.
    """

    def __init__(self, directions: Size) -> None:
        self.directions = directions
        self.leading = (directions + 1,)

    def join(self, firsts: Node, summed: Tangent) -> Node:
        last = zeros(row_type(firsts)) if summed is None else summed
        return Concatenate(0)(firsts, reshape(last, (1, *last.shape)))

    def split(self, jet: Tangent) -> tuple[Tangent, Tangent]:
        if jet is None:
            return None, None
        row = row_type(jet)
        if not isinstance(jet.op, Concatenate):
            last = slice_axis(jet, 0, self.directions, 1)
            return slice_axis(jet, 0, 0, self.directions), reshape(last, row.shape)
        firsts, last = jet.inputs
        (summed,) = last.inputs
        return firsts, None if summed is zeros(row) else summed

    def by_rule(self, node: Node, tangents: Sequence[Tangent]) -> list[Tangent]:
        if isinstance(node.op, BufferAccess):
            return [self._through_buffer(node, tangents)]
        firsts, summed = zip(*map(self.split, tangents), strict=True)
        new_firsts = self._along_each(firsts, functools.partial(FIRST_ORDER.by_rule, node))
        is_flat = all(each is None for each in summed)
        carried = [None] * len(node.types) if is_flat else FIRST_ORDER.by_rule(node, summed)
        return [
            None if first is None else self.join(first, add_tangents(terms))
            for first, *terms in zip(
                new_firsts, carried, self._curvature_terms(node, firsts), strict=True
            )
        ]

    def _through_buffer(self, node: Node, tangents: Sequence[Tangent]) -> Node:
        """A read or a write is linear, and moves whole jets."""
        jets = (
            self.zeros(x) if jet is None else jet
            for x, jet in zip(node.inputs, tangents, strict=True)
        )
        jet = node.op(*(x if x.is_buffer else move_axis(x, 0, x.rank - 1) for x in jets))
        return jet if jet.is_buffer else move_axis(jet, jet.rank - 1, 0)

    def _curvature_terms(self, node: Node, firsts: Sequence[Tangent]) -> list[Tangent]:
        """The second-order term that the op itself adds to the Laplacian of each result."""
        moving = {each for each in firsts if each is not None}
        if isinstance(node.op, Pointwise) and len(moving) == 1:
            # With one variable, the curvature is the same factor along every direction.
            (first,) = moving
            ones = full(first.shape[1:], 1, first.dtype)
            (factor,) = _second_order(node, [None if each is None else ones for each in firsts])
            return [None if factor is None else factor * reduce(first * first, "add", [0])]
        terms = self._along_each(firsts, functools.partial(_second_order, node))
        return [None if each is None else reduce(each, "add", [0]) for each in terms]

    def _along_each(
        self, firsts: Sequence[Tangent], rule: Callable[[Sequence[Tangent]], list[Tangent]]
    ) -> list[Tangent]:
        """Map a rule for one direction over all of them."""
        found: list[Tangent] = []

        def along_one(rows: list[Node]) -> list[Node]:
            found.extend(rule(_with_gaps(rows, firsts)))
            return [each for each in found if each is not None]

        sliced = [each for each in firsts if each is not None]
        body = trace_body(map(row_type, sliced), along_one)
        return _with_gaps(vectorize(body, sliced, self.directions)[0], found)


def _second_order(node: Node, tangents: Sequence[Tangent]) -> list[Tangent]:
    """The second derivative of each result, as the inputs move in a straight line."""
    again = Pushforward(dict(zip(node.inputs, tangents, strict=True)))
    first_order = FIRST_ORDER.by_rule(node, tangents)
    return [None if each is None else again.tangent(each) for each in first_order]


def _with_gaps(nodes: Sequence[Node], pattern: Sequence[Tangent]) -> list[Tangent]:
    """The nodes, with a None inserted wherever the pattern has one."""
    remaining = iter(nodes)
    return [None if each is None else next(remaining) for each in pattern]
