"""Cotangents with masks, by which an element that the result does not use adds exactly zero.

A plain zero would not do, since zero times an infinite or NaN partial derivative is NaN. Nor may
every zero absorb those, since then `sqrt(x) * sqrt(x)` would get a wrong, finite slope at 0. So a
mask records what was dropped: by a `where`, a slice, a gather, or a write over it.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from traceonce._ir.graph.core_ops import Constant
from traceonce._ir.graph.node import Node, Tangent
from traceonce._ir.graph.sizes import Shape
from traceonce._ir.graph.types import BOOL, FLOAT32, ArrayType, is_inexact
from traceonce._ir.ops.contraction import MatMul
from traceonce._ir.ops.convolution import Convolution
from traceonce._ir.ops.elementwise import Kink, convert, invert, where
from traceonce._ir.ops.reductions import reduce
from traceonce._ir.ops.shaping import Iota, Reshape, Zero, broadcast, full, zeros
from traceonce._ir.ops.unbroadcast import unbroadcast


class Mask(NamedTuple):
    """The elements that the result uses, as bools that broadcast to the cotangent."""

    flags: Node
    is_selective: bool = True
    """False if it drops too little to be worth following through a product, as a ReLU's does."""

    def moved(self, shape: Shape, move: Callable[[Node], Node]) -> Mask:
        """The mask after `move`, which only rearranges and adds. On bools that is "any"."""
        return self._replace(flags=move(broadcast(self.flags, shape))) if self.flags.rank else self


class MaskedCotangent(NamedTuple):
    """A cotangent that counts as exactly zero wherever its mask is false."""

    value: Node
    mask: Mask | None = None
    is_cleared: bool = False
    """Whether the value already is zero there."""

    def cleared(self) -> Node:
        if self.mask is None or self.is_cleared:
            return self.value
        return where(self.mask.flags, self.value, Zero(self.value.dtype)())

    def settled(self) -> MaskedCotangent:
        return MaskedCotangent(self.cleared(), self.mask, is_cleared=True)


def unmasked(terms: Iterable[MaskedCotangent | None]) -> list[Tangent]:
    return [None if each is None else each.cleared() for each in terms]


def masked(terms: Iterable[MaskedCotangent | Tangent]) -> list[MaskedCotangent | None]:
    return [MaskedCotangent(each) if isinstance(each, Node) else each for each in terms]


def union(masks: Iterable[Mask | None]) -> Mask | None:
    """The mask of a sum. None stands for all the elements."""
    distinct = dict.fromkeys(masks)
    present = [each for each in distinct if each is not None]
    flags = dict.fromkeys(each.flags for each in present)
    if None in distinct or any(each.op == invert and each.inputs[0] in flags for each in flags):
        return None
    return Mask(functools.reduce(operator.or_, flags), all(each.is_selective for each in present))


def sides(condition: Node, mask: Mask | None) -> list[Mask]:
    """The masks for the two choices of a `where`, whose own cotangent has `mask`."""
    test = condition.inputs[0] if condition.op == invert else condition
    is_selective = not isinstance(test.op, Kink) or (mask is not None and mask.is_selective)
    each = (condition, ~condition)
    return [Mask(side if mask is None else side & mask.flags, is_selective) for side in each]


def visits_every_row(array: Node, positions: Sequence[Node]) -> bool:
    """Whether a gather picks from each row, as `scores[np.arange(n), labels]` does."""
    if len(positions) < 2:
        return False
    rows = positions[0].inputs[0] if isinstance(positions[0].op, Reshape) else positions[0]
    if isinstance(rows.op, Constant) and rows.op.value.size == array.shape[0]:
        return bool((rows.op.value.ravel() == np.arange(rows.op.value.size)).all())
    return rows.op == Iota(array.shape[0])


def input_flags(node: Node, flags: Node, linear: Sequence[bool]) -> Sequence[Tangent]:
    """For an op that only moves and adds, the elements of each input that some `flags` use."""
    inputs = (zeros(ArrayType(BOOL, x.shape)) if is_inexact(x.dtype) else x for x in node.inputs)
    return node.op.transpose(node.op(*inputs), broadcast(flags, node.shape), linear)


def through_product(node: Node, flags: Node, position: int) -> tuple[Node, Node | None]:
    """A product, with zeros for the parts of its constant factor that only dropped results read.

    Also gives flags for the linear factor at `position`, or None if they would drop nothing more.
    """
    reached = _reached_by_matmul if isinstance(node.op, MatMul) else _reached_by_convolution
    used, factors = reached(node, flags) if flags.rank else (flags, flags), list(node.inputs)
    own, other, factor = used[position], used[1 - position], factors[1 - position]
    if other is None or (_is_uniform(other) and own is not None):
        return node, own
    narrowed = any_within(other, factor.shape)
    factors[1 - position] = where(narrowed, factor, Zero(factor.dtype)())
    return node.op(*factors), None if own is None or _is_uniform(own) else own


def _reached_by_matmul(node: Node, flags: Node) -> tuple[Tangent, Tangent]:
    """A row of the result reads one row of the left factor, and a column one of the right."""
    rows, columns = (reduce(flags, "add", [node.rank - back], keepdims=True) for back in (1, 2))
    return rows, columns


def _reached_by_convolution(node: Node, flags: Node) -> tuple[Tangent, Tangent]:
    """The pixels in the windows of the outputs that are used, found with a single channel."""
    op = node.op
    assert isinstance(op, Convolution)
    if op.makes != "output":
        return None, None
    places = reduce(flags, "add", [node.rank - 2, node.rank - 1], keepdims=True)
    counts = convert(broadcast(places, (*node.shape[:-2], 1, 1)), FLOAT32)
    spread = dataclasses.replace(op, makes="image")(full((*op.widths, 1, 1, 1), 1, FLOAT32), counts)
    return spread > 0, None


def _is_uniform(flags: Node) -> bool:
    return all(size == 1 for size in flags.shape)


def any_within(flags: Node, shape: Shape) -> Node:
    """Flags that broadcast to a shape, with "any" along the axes where that has size 1."""
    pairs = zip(flags.shape, shape, strict=False)
    return unbroadcast(flags, tuple(1 if size == 1 else own for own, size in pairs))
