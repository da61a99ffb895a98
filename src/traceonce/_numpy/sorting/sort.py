"""Sorting, partitioning, and searching what is sorted."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import Tracer, node_of
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import FLOAT32, INT64
from traceonce._ir.ops.elementwise import convert
from traceonce._ir.ops.indexing import Sort
from traceonce._ir.ops.searching import Partition, Search
from traceonce._ir.ops.shaping import move_axis, reshape
from traceonce._numpy.composing import checked, conformed, counting, fold
from traceonce._numpy.registry import implements, unsupported
from traceonce._numpy.values import (
    along,
    as_array,
    axis_of,
    error,
    flat,
    new_array,
    overwrite,
    result,
)


def _rearranged(a: Any, axis: Any, op: Callable[[Node], Node], *, positions: bool) -> Any:
    """Apply an op that works along the last axis."""
    if axis is not None and not positions:
        axis = axis_of(axis, np.ndim(a))
    node, axis = along(node_of(a), axis)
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

    places = counting(shape[axis])[(..., *[None] * (len(shape) - 1 - axis))]
    order = checked(np.broadcast_to(places, shape).copy(), count > 0, TypeError, "no keys to sort")
    if is_array:
        return fold(refine, order, keys)
    for key in keys:
        order = refine(order, key)
    return order


def search(tables: Any, keys: Any, side: str) -> Any:
    """`np.searchsorted` along the last axis of two arrays that agree on the others."""
    np.searchsorted([0], 0, side)  # type: ignore[call-overload]  # Checks the keyword.
    dtype = np.result_type(tables.dtype, keys.dtype)
    if dtype.kind not in "biuf":
        raise unsupported(f"searching among values of dtype {dtype}")
    dtype = FLOAT32 if dtype in (np.bool_, np.float16) else dtype
    return new_array(Search(side == "right")(*(convert(node_of(x), dtype) for x in (tables, keys))))


@implements(np.searchsorted, method="searchsorted")
def _searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    table, keys = as_array(a), node_of(v)
    if table.ndim != 1:
        raise error(ValueError, "searchsorted needs a one-dimensional array to search")
    if sorter is not None:
        order = conformed(sorter, table.shape, "sorter.size must equal a.size")
        if order.dtype.kind not in "iu":
            raise error(TypeError, "sorter must only contain integers")
        is_inside = (order >= 0) & (order < table.size)
        table = table[checked(order, is_inside, ValueError, "Sorter index out of range.")]
    return result(reshape(node_of(search(table, new_array(flat(keys)), side)), keys.shape))


@implements(np.digitize)
def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    edges = as_array(bins)
    if edges.ndim != 1:
        raise error(ValueError, "bins must be one-dimensional")
    has_rise, has_fall = np.any(edges[:-1] < edges[1:]), np.any(edges[:-1] > edges[1:])
    message = "bins must be monotonically increasing or decreasing"
    is_falling = checked(has_fall, ~(has_rise & has_fall), ValueError, message)
    rising = np.where(is_falling, edges[::-1], edges)
    places = _searchsorted(rising, x, "left" if right else "right")
    return np.where(is_falling, edges.size - places, places)[()]
