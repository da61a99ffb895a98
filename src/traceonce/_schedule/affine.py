"""Finds a kernel's indirect indices that are affine in its loops, as in `a[arange(n) + 1]`.

If their extremes lie inside the array, they are plain index arithmetic: nothing is checked in the
loops, and neighbouring elements are read and written as vectors.
"""

from __future__ import annotations

from typing import NamedTuple

from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import Constant
from traceonce._ir.graph.sizes import Size
from traceonce._ir.ops.elementwise import add, multiply, subtract
from traceonce._ir.ops.shaping import Iota
from traceonce._schedule.access import VIEWS, is_literal
from traceonce._schedule.loops import Element, Index, Lookup, Loop
from traceonce._schedule.steps import Kernel

_DEPTH = 10
_LARGEST_LITERAL = 1 << 24
"""A position with a larger number in it is probably a hash, which counts on wrapping around."""


class _Bounded(NamedTuple):
    """A position, and bounds on it that hold in every iteration."""

    position: Size
    lowest: Size
    highest: Size

    @property
    def moves(self) -> bool:
        return any(isinstance(symbol, Loop | Lookup) for symbol in sizes.symbols(self.position))

    def times(self, factor: Size) -> _Bounded:
        ends = self.lowest * factor, self.highest * factor
        if isinstance(factor, int):
            return _Bounded(self.position * factor, *(ends if factor >= 0 else ends[::-1]))
        return _Bounded(self.position * factor, sizes.minimum(*ends), sizes.maximum(*ends))

    def plus(self, other: _Bounded) -> _Bounded:
        return _Bounded(*(one + two for one, two in zip(self, other, strict=True)))


def _fixed(size: Size) -> _Bounded:
    return _Bounded(size, size, size)


class AffinePositions:
    """The lookups of a kernel that are affine in its loops. Without a kernel there are none."""

    def __init__(self, kernel: Kernel | None = None) -> None:
        self.positions: dict[Lookup, Size] = {}
        """What replaces each such lookup."""
        self.margins: list[Size] = []
        """Sizes to test before the kernel. If none is negative, every position is in bounds."""
        self._recipes = kernel.recipes if kernel else {}
        for lookup in kernel.lookups.values() if kernel else ():
            bounded = self._bounds(lookup.element, _DEPTH)
            if bounded is not None and bounded.moves:
                margins = bounded.lowest, lookup.size - 1 - bounded.highest
                if not any(sizes.is_nonnegative(-1 - margin) for margin in margins):
                    self.positions[lookup] = bounded.position
                    self.margins += [each for each in margins if not sizes.is_nonnegative(each)]

    def index(self, index: Index) -> Index:
        """An index with each affine lookup replaced by its position."""
        if not self.positions:
            return index
        return tuple(sizes.substitute(size, self._position) for size in index)

    def _position(self, symbol: sizes.Symbol) -> Size:
        if isinstance(symbol, Lookup) and symbol in self.positions:
            return self.index((self.positions[symbol],))[0]
        return sizes.of(symbol)

    def _bounds(self, element: Element, depth: int) -> _Bounded | None:
        """An integer element as an affine position, or None if it is not one."""
        node, recipe = element.node, self._recipes.get(element)
        if isinstance(node.op, Constant):
            is_usable = is_literal(node.op) and abs(node.op.value.item()) < _LARGEST_LITERAL
            return _fixed(node.op.value.item()) if is_usable else None
        if recipe is None:
            return None if node.rank else _fixed(sizes.of(node))
        if isinstance(node.op, Iota):
            bounded = _Bounded(element.at[0], 0, node.shape[0] - 1)
            return bounded if bounded.moves else _fixed(bounded.position)
        if not depth or not (isinstance(node.op, VIEWS) or node.op in (add, subtract, multiply)):
            return None
        first = self._bounds(recipe.operands[0], depth - 1)
        if first is None or isinstance(node.op, VIEWS):
            return first
        if (second := self._bounds(recipe.operands[1], depth - 1)) is None:
            return None
        if node.op != multiply:
            return first.plus(second if node.op == add else second.times(-1))
        moving, factor = (second, first) if second.moves else (first, second)
        return None if factor.moves else moving.times(factor.position)
