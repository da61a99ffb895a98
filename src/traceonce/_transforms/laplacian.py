"""The Laplacian in one forward pass (Li et al., "Forward Laplacian", 2023).

Each value carries a jet: its slope along every direction, and then the sum of its second
derivatives along them. For `y = f(x)`, with `f'` the op's own forward rule,

    slopes(y)[i] = f'(x) slopes(x)[i]
    summed(y) = f'(x) summed(x) + sum over i of f''(x)(slopes(x)[i], slopes(x)[i])

so a linear op meets the second derivatives once, however many directions there are.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from traceonce._graph import sizes
from traceonce._graph.graph import trace_body
from traceonce._graph.leaves import from_size
from traceonce._graph.node import Node, Tangent
from traceonce._graph.sizes import Size
from traceonce._ops.control import row_type
from traceonce._ops.elementwise import add_tangents, convert, equal
from traceonce._ops.reductions import reduce
from traceonce._ops.shaping import (
    Concatenate,
    Iota,
    reshape,
    slice_axis,
    zeros,
)
from traceonce._transforms.batch import vectorize
from traceonce._transforms.forward import Direction, Tangents


def laplacian_by(variables: Sequence[Node]) -> Callable[[Node], Tangent]:
    """A function that gives a node's Laplacian by all the elements of the variables."""
    counts = [sizes.product(node.shape) for node in variables]
    jets = _Jets(sum(counts))
    seeds: dict[Node, Tangent] = {}
    start: Size = 0
    for node, count in zip(variables, counts, strict=True):
        rows = reshape(Iota(jets.directions)(), (jets.directions, 1))
        columns = reshape(Iota(count)() + from_size(start), (1, count))
        basis = convert(equal(rows, columns), node.dtype)
        seeds[node] = jets.join(reshape(basis, (jets.directions, *node.shape)), None)
        start += count
    direction = Direction(seeds, jets)
    return lambda node: jets.split(direction.tangent(node))[1]


class _Jets(Tangents):
    """A jet is one stack, so that branches and loops carry it as they would a tangent.

    Other ops take it apart again, and the stack itself is then never computed.
    """

    def __init__(self, directions: Size) -> None:
        self.directions = directions
        self.leading = (directions + 1,)

    def join(self, slopes: Node, summed: Tangent) -> Node:
        last = zeros(row_type(slopes)) if summed is None else summed
        return Concatenate(0)(slopes, reshape(last, (1, *last.shape)))

    def split(self, jet: Tangent) -> tuple[Tangent, Tangent]:
        if jet is None:
            return None, None
        row = row_type(jet)
        if not isinstance(jet.op, Concatenate):
            last = slice_axis(jet, 0, self.directions, 1)
            return slice_axis(jet, 0, 0, self.directions), reshape(last, row.shape)
        slopes, last = jet.inputs
        (summed,) = last.inputs
        return slopes, None if summed is zeros(row) else summed

    def by_rule(self, node: Node, tangents: Sequence[Tangent]) -> list[Tangent]:
        slopes, summed = zip(*map(self.split, tangents), strict=True)
        sliced = [each for each in slopes if each is not None]
        firsts: list[Tangent] = []
        seconds: list[Tangent] = []

        def along_one(rows: list[Node]) -> list[Node]:
            remaining = iter(rows)
            given = [None if each is None else next(remaining) for each in slopes]
            firsts.extend(Tangents.by_rule(self, node, given))
            again = Direction(dict(zip(node.inputs, given, strict=True)))
            seconds.extend(None if each is None else again.tangent(each) for each in firsts)
            return [each for each in firsts + seconds if each is not None]

        made = iter(
            vectorize(trace_body(map(row_type, sliced), along_one), sliced, self.directions)[0]
        )
        new_slopes = [None if each is None else next(made) for each in firsts]
        bends = [None if each is None else reduce(next(made), "add", [0]) for each in seconds]
        is_flat = all(each is None for each in summed)
        carried = [None] * len(firsts) if is_flat else super().by_rule(node, summed)
        return [
            None if first is None else self.join(first, add_tangents(terms))
            for first, *terms in zip(new_slopes, carried, bends, strict=True)
        ]
