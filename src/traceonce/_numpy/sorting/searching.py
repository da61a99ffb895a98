"""Finding elements by a condition, or by binary search in a sorted array."""

from __future__ import annotations

from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import node_of
from traceonce._ir.graph.core_ops import from_size
from traceonce._ir.graph.types import BOOL, FLOAT32
from traceonce._ir.ops.elementwise import convert, floor_divide, remainder, where
from traceonce._ir.ops.indexing import nonzero
from traceonce._ir.ops.searching import Search
from traceonce._ir.ops.shaping import broadcast_together, reshape
from traceonce._numpy.composing import checked, conformed
from traceonce._numpy.registry import implements, unsupported
from traceonce._numpy.values import as_array, cast, common_dtype, error, flat, new_array, result


@implements(np.where)
def _where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return _nonzero(condition)
    if len(choices) != 2:
        raise error(ValueError, "either both or neither of x and y should be given")
    dtype = common_dtype(*choices)
    # Here a Python int that does not fit wraps around.
    nodes = [convert(node_of(x), dtype) if isinstance(x, int) else cast(x, dtype) for x in choices]
    chosen = where(*broadcast_together(convert(node_of(condition), BOOL), *nodes))
    return new_array(chosen, [condition, *choices])


@implements(np.flatnonzero)
def _flatnonzero(a: Any) -> Any:
    return new_array(nonzero(flat(convert(node_of(a), BOOL))))


@implements(np.nonzero, method="nonzero")
def _nonzero(a: Any) -> tuple[Any, ...]:
    if not (shape := node_of(a).shape):
        raise error(ValueError, "Calling nonzero on 0d arrays is not allowed.")
    positions = [node_of(_flatnonzero(a))]
    for size in map(from_size, reversed(shape[1:])):
        positions[:1] = floor_divide(positions[0], size), remainder(positions[0], size)
    return tuple(map(new_array, positions))


@implements(np.argwhere)
def _argwhere(a: Any) -> Any:
    return np.stack(_nonzero(np.atleast_1d(a)), axis=1)[:, : np.ndim(a)]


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
