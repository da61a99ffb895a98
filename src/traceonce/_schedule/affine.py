"""Finds the positions in a kernel that move evenly with its loops, as in `a[arange(n) + 1]`.

If their extremes lie inside the array, they are plain index arithmetic: nothing is checked in the
loops, and neighbouring elements are read and written as vectors.
"""

from __future__ import annotations

from typing import NamedTuple

from traceonce._ir.graph import sizes
from traceonce._ir.graph.leaves import Constant
from traceonce._ir.graph.sizes import Size
from traceonce._ir.ops.elementwise import add, multiply, subtract
from traceonce._ir.ops.shaping import Iota
from traceonce._schedule.access import VIEWS
from traceonce._schedule.loops import Element, Index, Kernel, Lookup, Loop
from traceonce._schedule.manifest import is_literal

_DEPTH = 10
_LARGEST_LITERAL = 1 << 24
"""A position with a larger number in it is probably a hash, which counts on wrapping around."""


class _Span(NamedTuple):
    """A position, and bounds on it that hold on every turn."""

    position: Size
    lowest: Size
    highest: Size

    @property
    def moves(self) -> bool:
        return any(isinstance(symbol, Loop | Lookup) for symbol in sizes.symbols(self.position))

    def times(self, factor: Size) -> _Span:
        ends = self.lowest * factor, self.highest * factor
        if isinstance(factor, int):
            return _Span(self.position * factor, *(ends if factor >= 0 else ends[::-1]))
        return _Span(self.position * factor, sizes.minimum(*ends), sizes.maximum(*ends))

    def plus(self, other: _Span) -> _Span:
        return _Span(*(one + two for one, two in zip(self, other, strict=True)))


def _fixed(size: Size) -> _Span:
    return _Span(size, size, size)


class Progressions:
    """The lookups of a kernel that can be done without, or none if no kernel is given."""

    def __init__(self, kernel: Kernel | None = None) -> None:
        self.positions: dict[Lookup, Size] = {}
        self.margins: list[Size] = []
        """The positions hold if none of these is negative."""
        self._recipes = kernel.recipes if kernel else {}
        for lookup in kernel.lookups.values() if kernel else ():
            span = self._span(lookup.element, _DEPTH)
            if span is not None and span.moves:
                margins = span.lowest, lookup.size - 1 - span.highest
                if not any(sizes.is_nonnegative(-1 - margin) for margin in margins):
                    self.positions[lookup] = span.position
                    self.margins += [each for each in margins if not sizes.is_nonnegative(each)]

    def index(self, index: Index) -> Index:
        if not self.positions:
            return index
        return tuple(sizes.substitute(size, self._position) for size in index)

    def _position(self, symbol: sizes.Symbol) -> Size:
        if isinstance(symbol, Lookup) and symbol in self.positions:
            return self.index((self.positions[symbol],))[0]
        return sizes.of(symbol)

    def _span(self, element: Element, depth: int) -> _Span | None:
        node, recipe = element.node, self._recipes.get(element)
        if isinstance(node.op, Constant):
            is_usable = is_literal(node.op) and abs(node.op.value.item()) < _LARGEST_LITERAL
            return _fixed(node.op.value.item()) if is_usable else None
        if recipe is None:
            return None if node.rank else _fixed(sizes.of(node))
        if isinstance(node.op, Iota):
            span = _Span(element.at[0], 0, node.shape[0] - 1)
            return span if span.moves else _fixed(span.position)
        if not depth or not (isinstance(node.op, VIEWS) or node.op in (add, subtract, multiply)):
            return None
        first = self._span(recipe.operands[0], depth - 1)
        if first is None or isinstance(node.op, VIEWS):
            return first
        if (second := self._span(recipe.operands[1], depth - 1)) is None:
            return None
        if node.op != multiply:
            return first.plus(second if node.op == add else second.times(-1))
        moving, factor = (second, first) if second.moves else (first, second)
        return None if factor.moves else moving.times(factor.position)
