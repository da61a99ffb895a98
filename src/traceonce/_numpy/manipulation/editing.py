"""Adding, removing and rearranging elements: `insert`, `delete`, `block`, `rot90` and the like."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import node_of
from traceonce._numpy.composing import (
    arange,
    at_least_rank,
    checked,
    conformed,
    filled,
    flat_copy,
    max_size,
    on_axis,
)
from traceonce._numpy.registry import implements
from traceonce._numpy.values import (
    as_array,
    axes_of,
    axis_of,
    cast,
    error,
    new_array,
    node_and_axis,
    python_int,
    shape_of,
    size_of,
)


def _array_and_axis(arr: Any, axis: Any) -> tuple[Any, int]:
    node, line = node_and_axis(node_of(arr), axis if axis is None else axis_of(axis, np.ndim(arr)))
    return new_array(node, [arr]), line


def _positions(obj: Any, size: Any) -> Any:
    """The positions that a slice or some integers stand for. A mask stays a mask."""
    if isinstance(obj, slice):
        return arange(size)[obj]
    if isinstance(obj, int | np.integer) and not isinstance(obj, bool):
        return python_int(size_of(obj))  # A constant one keeps the sizes of the pieces known.
    places = as_array(np.zeros(0, int) if isinstance(obj, list | tuple) and not obj else obj)
    if places.dtype.kind not in "biu":
        raise error(IndexError, "arrays used as indices must be of integer (or boolean) type")
    if places.dtype == bool and places.ndim != 1:
        raise error(ValueError, "a boolean array of positions must be one dimensional")
    return places if places.dtype == bool else places.astype(np.int64)


def _from_start(places: Any, size: Any, limit: Any) -> Any:
    is_inside = (places >= -size) & (places < limit)
    return checked(places + size * (places < 0), is_inside, IndexError, "index is out of bounds")


def _spliced(array: Any, axis: int, start: Any, stop: Any, new: list[Any], length: Any) -> Any:
    """The array with the `new` parts in place of `start:stop`, which gives the axis this length."""
    parts = [array[on_axis(axis, slice(start))], *new, array[on_axis(axis, slice(stop, None))]]
    return conformed(np.concatenate(parts, axis), _resized(array, axis, length), "the edited array")


def _resized(array: Any, axis: int, length: Any) -> tuple[Any, ...]:
    return (*array.shape[:axis], length, *array.shape[axis + 1 :])


@implements(np.delete)
def _delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    array, axis = _array_and_axis(arr, axis)
    size = array.shape[axis]
    places = _positions(obj, size)
    if not np.ndim(places):
        at = _from_start(places, size, size)
        return _spliced(array, axis, at, at + 1, [], max_size(size - 1, 0))
    if places.dtype == bool:
        return array[on_axis(axis, ~conformed(places, [size], "the mask must match the axis"))]
    is_kept = filled(size, True, bool)
    is_kept[places] = False
    return array[on_axis(axis, is_kept)]


@implements(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    array, axis = _array_and_axis(arr, axis)
    size = array.shape[axis]
    places = _positions(obj, size)
    if np.ndim(places) > 1:
        raise error(ValueError, "the positions to insert at must be one dimensional or scalar")
    new = at_least_rank(new_array(cast(values, array.dtype)), array.ndim)
    if not np.ndim(places):
        at, new = _from_start(places, size, size + 1), np.moveaxis(new, 0, axis)
        block = filled(_resized(array, axis, new.shape[axis]), new, array.dtype)
        return _spliced(array, axis, at, at, [block], size + new.shape[axis])
    places = np.flatnonzero(places) if places.dtype == bool else places
    # A single position takes all the values that there are.
    places = np.broadcast_arrays(_from_start(places, size, size + 1), arange(new.shape[axis]))[0]
    count = places.size
    # Each new element moves on by the number of new ones before it. The old ones fill the rest.
    order = np.argsort(places, stable=True)
    targets = np.empty_like(order)
    targets[order] = places[order] + arange(count)
    grown = filled(_resized(array, axis, size + count), 0, array.dtype)
    is_old = filled(size + count, True, bool)
    is_old[targets] = False
    grown[on_axis(axis, conformed(np.flatnonzero(is_old), [size], "the old elements"))] = array
    grown[on_axis(axis, targets)] = new
    return grown


@implements(np.resize)
def _resize(a: Any, new_shape: Any) -> Any:
    shape, values = [python_int(size) for size in shape_of(new_shape)], flat_copy(a)
    pool = np.pad(values, (0, max_size(1 - values.size, 0)))  # An empty array gives zeros.
    count = math.prod(shape)
    tiled = np.tile(pool, count // max_size(pool.size, 1) + 1)
    return conformed(tiled[:count], [count], "the resized array").reshape(shape).copy()


@implements(np.trim_zeros)
def _trim_zeros(filt: Any, trim: str = "fb", axis: Any = None) -> Any:
    np.trim_zeros([0], trim)  # type: ignore[arg-type]  # Checks the keyword.
    array = as_array(filt)
    key = [slice(None)] * array.ndim
    for line in axes_of(axis, array.ndim):
        is_used = np.any(array, tuple(each for each in range(array.ndim) if each != line))
        places = arange(is_used.size)
        start = places.min(initial=places.size, where=is_used) if "f" in trim.lower() else None
        stop = places.max(initial=-1, where=is_used) + 1 if "b" in trim.lower() else None
        key[line] = slice(start, stop)
    return array[tuple(key)]


@implements(np.block)
def _block(arrays: Any) -> Any:
    def measure(item: Any) -> tuple[int, int]:
        """How deep the lists go, and the highest rank inside them."""
        if isinstance(item, tuple):
            raise error(TypeError, "only lists can be used to arrange blocks")
        if not isinstance(item, list):
            return 0, as_array(item).ndim
        depths, ranks = zip(*map(measure, item), strict=True) if item else ((), ())
        if len(set(depths)) != 1:
            raise error(ValueError, "the lists of blocks must be equally deep, and not empty")
        return depths[0] + 1, max(ranks)

    def join(item: Any, depth: int) -> Any:
        if not depth:
            return at_least_rank(item, rank).copy()
        return np.concatenate([join(each, depth - 1) for each in item], -depth)

    depth, highest = measure(arrays)
    rank = max(depth, highest)
    return join(arrays, depth)


@implements(np.rot90)
def _rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    array = as_array(m)
    if len(axes) != 2:
        raise error(ValueError, "len(axes) must be 2.")
    first, second = axes_of(axes, array.ndim)
    for _ in range(operator.index(k % 4)):
        array = np.flip(array, second).swapaxes(first, second)
    return array[...]


@implements(np.rollaxis)
def _rollaxis(a: Any, axis: Any, start: Any = 0) -> Any:
    axis, start = axis_of(axis, a.ndim), start + a.ndim * (start < 0)
    if start < 0:
        raise np.exceptions.AxisError(start - a.ndim, a.ndim)
    return np.moveaxis(a, axis, start - (axis < start))
