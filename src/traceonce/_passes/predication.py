"""Predication: work on `x[mask]` is done on all of `x` under the mask, with no compaction.

A value with an axis as long as the count of a mask has an *uncompacted* form, in which that axis is
as long as the mask. Reductions and masked assignments read that form through a `where`. Floats also
enter it through a `where`, so that no NaN outside the mask reaches a derivative.
"""

from __future__ import annotations

import functools
import operator
from typing import NamedTuple

from traceonce._ir.graph import sizes
from traceonce._ir.graph.cloning import NodeMap, copy_node, rebuild
from traceonce._ir.graph.core_ops import Constant, SizeValue, as_size, constant
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node, current_trace, symbols_of
from traceonce._ir.graph.sizes import Size, is_small
from traceonce._ir.graph.types import BOOL, INT64, is_inexact
from traceonce._ir.ops import elementwise as ew
from traceonce._ir.ops.contraction import MatMul
from traceonce._ir.ops.elementwise import Convert, Elementwise, Extent, Pointwise, Require, where
from traceonce._ir.ops.indexing import Gather, Nonzero, Scatter
from traceonce._ir.ops.reductions import Reduce, neutral
from traceonce._ir.ops.shaping import (
    Broadcast,
    Iota,
    Reshape,
    Slice,
    Transpose,
    Zero,
    move_axis,
    reshape,
    with_item,
)
from traceonce._passes.rewriting import LOOPS_AND_BRANCHES, map_subgraphs

_NESTING = 3
"""Each pass undoes one level of `x[first][second]`."""


def predicate_masks(graph: Graph) -> Graph:
    """A graph with the same values and derivatives, or the graph itself if it uses no mask."""
    for _ in range(_NESTING if _count_masks(graph) else 0):
        before, graph = _count_masks(graph), _one_pass(graph)
        if _count_masks(graph) in (0, before):
            break
    return graph


def _count_masks(graph: Graph) -> int:
    return sum(_counted_mask(node) is not None for node in graph.walk())


def _one_pass(graph: Graph) -> Graph:
    if not _count_masks(graph):
        return graph
    # These sums are how masks are recognised, so they stay as they are.
    counts = {_total(node) for node in graph.nodes if isinstance(node.op, Extent)}

    def results(parameters: list[Node]) -> list[Node]:
        copy, predicator = NodeMap(zip(graph.parameters, parameters, strict=True)), _Predicator()
        for node in graph.nodes:
            current_trace().origin = node.origin
            op = copy.op(node)
            if type(op) in LOOPS_AND_BRANCHES:
                op = map_subgraphs(op, _one_pass)
            new = copy_node(op, [copy[each] for each in node.inputs])
            copy[node] = new if node in counts else predicator.visit(new)
        return [predicator.as_number(copy[node]) for node in graph.results]

    return rebuild(graph, results)


def _total(extent: Node) -> Node:
    (total,) = extent.inputs
    return total.inputs[0] if isinstance(total.op, Reshape) else total


def _counted_mask(node: Node) -> Node | None:
    """The vector of bools whose true elements an `Extent` counts, or None for any other node."""
    if not isinstance(node.op, Extent):
        return None
    total = _total(node)
    if total.op != Reduce("add", (0,)) or not isinstance(total.inputs[0].op, Convert):
        return None
    mask = total.inputs[0].inputs[0]
    return mask if mask.dtype == BOOL and mask.rank == 1 else None


class _MaskedAxis(NamedTuple):
    """The one axis of a value that is as long as the count of a mask."""

    axis: int
    extent: Node
    mask: Node

    def aligned(self, rank: int) -> Node:
        return reshape(self.mask, with_item((1,) * rank, self.axis, self.mask.shape[0]))

    def widen(self, size: Size) -> Size:
        (length,) = self.mask.shape
        return sizes.substitute(size, lambda s: length if s is self.extent else sizes.of(s))


class _Predicator:
    """Visits a graph's nodes in order, and keeps the uncompacted form of each that has one."""

    def __init__(self) -> None:
        self._masks: dict[Node, Node] = {}
        """The mask behind each count."""
        self._uncompacted: dict[Node, tuple[Node, _MaskedAxis]] = {}

    def visit(self, node: Node) -> Node:
        """The node to use in place of this one. Its uncompacted form is kept for its users."""
        if (mask := _counted_mask(node)) is not None:
            self._masks[node] = mask
            return node
        if not self._masks or isinstance(node.type, tuple):
            return node
        if isinstance(node.op, Pointwise) and not isinstance(node.op, Extent):
            node = node.op(*map(self.as_number, node.inputs))
        if isinstance(node.op, Reduce):
            node = self._reduction(node, node.op)
        elif isinstance(node.op, Scatter):
            node = self._assignment(node, node.op)
        elif isinstance(node.op, MatMul):
            node = self._contraction(node)
        masked = self._masked_axis(node)
        if masked and (uncompacted := self._uncompacted_form(node, masked)) is not None:
            self._uncompacted[node] = uncompacted, masked
        return node

    def _masked_axis(self, node: Node) -> _MaskedAxis | None:
        found = [
            (axis, symbol)
            for axis, size in enumerate(node.shape)
            for symbol in symbols_of([size])
            if symbol in self._masks
        ]
        if len(found) != 1:
            return None
        ((axis, extent),) = found
        is_plain = node.shape[axis] == sizes.of(extent)
        return _MaskedAxis(axis, extent, self._masks[extent]) if is_plain else None

    def as_number(self, node: Node) -> Node:
        """A mask's count as a plain sum, which needs no check and can be batched."""
        if node in self._masks:
            return node.inputs[0]
        if isinstance(node.op, SizeValue) and not self._masks.keys().isdisjoint(node.op.symbols):
            plain = self._size_as_number(node.op.size)
            return node if plain is None else plain
        return node

    def _size_as_number(self, size: Size) -> Node | None:
        """A size in int64 arithmetic, or None unless it is too simple to overflow."""
        terms = [constant(0, INT64)] if size == 0 else []
        for term, coefficient in sizes.terms(size).items():
            factors = [self._factor_as_number(factor) for factor in term]
            known = [each for each in factors if each is not None]
            if len(known) < len(factors) or len(term) > 2 or abs(coefficient) > 2**16:
                return None
            terms.append(functools.reduce(operator.mul, known, constant(coefficient, INT64)))
        total: Node = functools.reduce(operator.add, terms)
        return total

    def _factor_as_number(self, factor: sizes.Factor) -> Node | None:
        if isinstance(factor, Node):
            is_length = factor in self._masks or (factor.nonnegative and not factor.inputs)
            return self.as_number(factor) if is_length else None
        assert isinstance(factor, sizes.Call)
        known = [n for each in factor.arguments if (n := self._size_as_number(each)) is not None]
        if factor.name not in ("max", "min") or len(known) < len(factor.arguments):
            return None
        return functools.reduce(ew.maximum if factor.name == "max" else ew.minimum, known)

    def _selected_axis(self, node: Node, positions: tuple[Node, ...]) -> int | None:
        """The axis along which a gather or a scatter applies a mask, or None if it does not."""
        assert isinstance(node.op, Gather | Scatter)
        first, axis = positions[0], node.op.axes[0]
        if len(positions) == 1 and isinstance(first.op, Nonzero) and first in self._uncompacted:
            return axis if first.inputs[0].shape == (node.inputs[0].shape[axis],) else None
        return None

    def _uncompacted_form(self, node: Node, masked: _MaskedAxis) -> Node | None:
        op = node.op
        if isinstance(op, Nonzero):
            return Iota(masked.mask.shape[0])() if node.inputs[0] is masked.mask else None
        if isinstance(op, Gather):
            axis = self._selected_axis(node, node.inputs[1:])
            if axis is None:
                return None
            return move_axis(_sanitized(node.inputs[0], masked._replace(axis=axis)), axis, 0)
        # A reduction along other axes checks the same sizes in either form.
        is_checked = node.can_fail and not isinstance(op, Reduce)
        if is_checked or not _keeps_rows_apart(node, masked):
            return None
        inputs = []
        for each in node.inputs:
            if each in self._uncompacted:
                inputs.append(self._uncompacted[each][0])
            elif masked.extent in symbols_of(each.shape):
                return None
            else:
                inputs.append(_sanitized(each, masked, node.rank))
        return op.map_sizes(masked.widen)(*inputs)

    def _filled(self, node: Node, value: float) -> Node:
        uncompacted, masked = self._uncompacted[node]
        return where(masked.aligned(node.rank), uncompacted, value)

    def _reduction(self, node: Node, op: Reduce) -> Node:
        (operand,) = node.inputs
        if operand not in self._uncompacted or self._uncompacted[operand][1].axis not in op.axes:
            return node
        total = op(self._filled(operand, neutral(op.combine, node.dtype)))
        for requirement in node.requirements:
            count = self.as_number(self._uncompacted[operand][1].extent)
            total = Require(*requirement.failure)(total, count > 0)
        return total

    def _contraction(self, node: Node) -> Node:
        if not all(each in self._uncompacted for each in node.inputs):
            return node
        axes = [self._uncompacted[each][1].axis for each in node.inputs]
        if axes != [node.rank - 1, node.rank - 2]:
            return node
        return node.op(*(self._filled(each, 0) for each in node.inputs))

    def _assignment(self, node: Node, op: Scatter) -> Node:
        array, updates = node.inputs[:2]
        axis = self._selected_axis(node, node.inputs[2:])
        if axis is None or updates not in self._uncompacted:
            return node
        uncompacted, masked = self._uncompacted[updates]
        new, masked = move_axis(uncompacted, 0, axis), masked._replace(axis=axis)
        if op.combine != "set":
            new = Elementwise(op.combine)(_sanitized(array, masked), new)
        return where(masked.aligned(array.rank), new, array)


def _sanitized(node: Node, masked: _MaskedAxis, rank: int | None = None) -> Node:
    """A float with 1 outside the mask, so that nothing computed there is NaN."""
    if not is_inexact(node.dtype) or isinstance(node.op, Constant | Zero):
        return node
    return where(masked.aligned(rank or node.rank), node, 1)


def _keeps_rows_apart(node: Node, masked: _MaskedAxis) -> bool:
    """Whether an op treats the selected rows independently, and does not enlarge them much."""
    op, axis, count = node.op, masked.axis, as_size(masked.extent)
    if isinstance(op, Pointwise | Broadcast):
        # Few rows may be selected, so a table of all pairs must not be made for every row.
        selected = [each.shape for each in node.inputs if count in each.shape]
        return not selected or node.shape in selected or is_small(with_item(node.shape, axis, 1))
    if not isinstance(op, Reshape | Slice | Transpose | Reduce):
        return False
    if count not in (source := node.inputs[0].shape):
        return False
    if isinstance(op, Reshape):
        return sizes.product(source[: source.index(count)]) == sizes.product(node.shape[:axis])
    if isinstance(op, Slice):
        is_whole = (op.starts[axis], op.steps[axis], source[axis]) == (0, 1, count)
        return is_whole and masked.extent not in symbols_of(op.starts)
    return True
