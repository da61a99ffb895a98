"""Carries whose first size varies, because each iteration filters them, as in `x = x[keep]`.

A loop op keeps its shapes, so it carries the rows in a buffer, along with their count. Arrays that
always have as many rows as each other share a count, so the body needs no check that they fit.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping

from traceonce._ir.graph.core_ops import as_size, from_size, parameter
from traceonce._ir.graph.graph import ancestors, subgraphs
from traceonce._ir.graph.node import Node, Scope, symbols_of
from traceonce._ir.graph.sizes import Shape
from traceonce._ir.graph.types import SIZE, UNBOUNDED, ArrayType
from traceonce._ir.ops.buffers import read, to_buffer
from traceonce._ir.ops.elementwise import Extent
from traceonce._ir.ops.reductions import Reduce


def find_ragged(before: Mapping[int, Shape], after: Mapping[int, Shape], scope: Scope) -> set[int]:
    """The carries whose rows an iteration in `scope` counts with a mask, given their shapes.

    Once there is one, so is any other whose first size the iteration computes.
    """

    def made(shape: Shape) -> list[Node]:
        return [symbol for symbol in symbols_of(shape[:1]) if symbol.scope is scope]

    known = {at for at, shape in before.items() if made(shape)}
    return known | {
        at
        for at, shape in before.items()
        if shape and shape[1:] == after[at][1:] and (symbols := made(after[at]))
        if known or _counts_a_mask(symbols, scope)
    }


def _counts_a_mask(symbols: list[Node], scope: Scope) -> bool:
    work = [node for node in ancestors(symbols) if node.scope is scope]
    inner = (node for each in work for graph in subgraphs(each.op) for node in graph.walk())
    return any(
        isinstance(node.op, Reduce) and node.dtype.kind == "i" and set(node.shape) <= {1}
        for node in (*work, *inner)
    )


class RaggedCarries:
    """Turns a loop's variables, by position, into the carries of a loop op and back."""

    def __init__(self) -> None:
        self._leaders: dict[int, int] = {}
        """For each ragged variable, the first of those that share its count."""

    def __contains__(self, position: int) -> bool:
        return position in self._leaders

    def __iter__(self) -> Iterator[int]:
        return iter(self._leaders)

    def regroup(self, counts: Mapping[int, Hashable]) -> bool:
        """Take these as the ragged ones, and part those whose counts differ. True on a change."""
        firsts: dict[Hashable, int] = {}
        known = self._leaders
        self._leaders = {
            at: firsts.setdefault((known.get(at), counts[at]), at) for at in sorted(counts)
        }
        return self._leaders != known

    def parameters(self, types: Mapping[int, ArrayType]) -> list[Node]:
        """New parameters for a body whose variables have these types."""
        carried = (
            ArrayType(type.dtype, (UNBOUNDED, *type.shape[1:])) if at in self else type
            for at, type in types.items()
        )
        return [*map(parameter, carried), *(parameter(SIZE) for _ in self._counted)]

    def pack(self, values: Mapping[int, Node]) -> list[Node]:
        carries = (to_buffer(node) if at in self else node for at, node in values.items())
        return [*carries, *(from_size(values[at].shape[0]) for at in self._counted)]

    def unpack(self, positions: Iterable[int], carries: Iterator[Node]) -> dict[int, Node]:
        """The variables at these positions. It takes no more carries than they need."""
        values = {at: next(carries) for at in positions}
        counts = {at: as_size(Extent()(next(carries))) for at in self._counted}
        for at, leader in self._leaders.items():
            values[at] = read(values[at], (0,), counts[leader])
        return values

    @property
    def _counted(self) -> list[int]:
        return [at for at, leader in self._leaders.items() if at == leader]
