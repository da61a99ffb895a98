"""Sorting and partitioning."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import Tracer, node_of
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import INT64
from traceonce._ir.ops.elementwise import convert
from traceonce._ir.ops.indexing import Sort
from traceonce._ir.ops.searching import Partition
from traceonce._ir.ops.shaping import move_axis
from traceonce._numpy.composing import arange, checked, conformed, fold
from traceonce._numpy.registry import implements
from traceonce._numpy.values import (
    as_array,
    axis_of,
    flat,
    new_array,
    node_and_axis,
    overwrite,
    result,
)


def _rearranged(a: Any, axis: Any, op: Callable[[Node], Node], *, positions: bool) -> Any:
    """Apply an op that works along the last axis."""
    if axis is not None and not positions:
        axis = axis_of(axis, np.ndim(a))
    node, axis = node_and_axis(node_of(a), axis)
    return new_array(move_axis(op(move_axis(node, axis, -1)), -1, axis), [] if positions else [a])


def _sorting(*, positions: bool) -> Callable[..., Any]:
    def function(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
        np.sort([0], kind=kind, stable=stable)  # Checks the keywords.
        op = Sort(positions, stable=bool(stable) or (kind or "q")[0] in "msMS")
        return _rearranged(a, axis, op, positions=positions)

    return function


def _partitioning(*, positions: bool) -> Callable[..., Any]:
    def function(a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect") -> Any:
        given = node_of(kth)
        np.partition([0], np.zeros((1,) * given.rank, given.dtype), kind=kind)  # Checks these.
        ranks, op = flat(convert(given, INT64)), Partition(positions)
        return _rearranged(a, axis, lambda node: op(node, ranks), positions=positions)

    return function


_sort = implements(np.sort)(_sorting(positions=False))
_partition = implements(np.partition)(_partitioning(positions=False))
implements(np.argsort, method="argsort")(_sorting(positions=True))
implements(np.argpartition, method="argpartition")(_partitioning(positions=True))


@implements(method="sort")
def _sort_in_place(self: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    overwrite(self, node_of(_sort(self, operator.index(axis), kind, stable=stable)))


@implements(method="partition")
def _partition_in_place(self: Any, kth: Any, axis: Any = -1, kind: Any = "introselect") -> None:
    overwrite(self, node_of(_partition(self, kth, operator.index(axis), kind)))


@implements(np.lexsort)
def _lexsort(keys: Any, axis: Any = -1) -> Any:
    is_array = isinstance(keys, Tracer)
    shape = keys.shape[1:] if is_array else np.shape(as_array(keys[0]))
    count = keys.shape[0] if is_array else len(keys)
    if not shape:
        return result(node_of(0))
    axis = axis_of(axis, len(shape))

    def refine(order: Any, key: Any) -> Any:
        key = conformed(key, shape, "all keys need to be the same shape")
        moves = np.argsort(np.take_along_axis(key, order, axis), axis, stable=True)
        return np.take_along_axis(order, moves, axis)

    places = arange(shape[axis])[(..., *[None] * (len(shape) - 1 - axis))]
    order = checked(np.broadcast_to(places, shape).copy(), count > 0, TypeError, "no keys to sort")
    if is_array:
        return fold(refine, order, keys)
    for key in keys:
        order = refine(order, key)
    return order
