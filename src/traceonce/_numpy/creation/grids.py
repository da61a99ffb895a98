"""Grids of coordinates, and conversions between flat positions and coordinates."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from traceonce._frontend.tracer.recording import call_user
from traceonce._numpy.composing import arange, checked, max_size
from traceonce._numpy.creation.ranges import linspace
from traceonce._numpy.indexing.take_put import bounded
from traceonce._numpy.registry import call, implements, unsupported
from traceonce._numpy.values import as_array, common_dtype, error, python_int, shape_of


def _sizes(shape: Any) -> list[Any]:
    return [python_int(size) for size in shape_of(shape)]


def _on_own_axes(vectors: list[Any]) -> list[Any]:
    """The vectors, each along its own axis of an open grid."""
    last = len(vectors) - 1
    return [each[(*[None] * at, ..., *[None] * (last - at))] for at, each in enumerate(vectors)]


@implements(np.meshgrid)
def _meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise error(ValueError, "Valid values for `indexing` are 'xy' and 'ij'.")
    grids = _on_own_axes([as_array(each).reshape(-1) for each in xi])
    if indexing == "xy" and len(grids) > 1:
        grids = [grid.swapaxes(0, 1) for grid in grids]
    spread = grids if sparse else np.broadcast_arrays(*grids)
    return tuple(grid.copy() for grid in spread) if copy else spread


@implements(np.ix_)
def _ix(*args: Any) -> tuple[Any, ...]:
    vectors = [as_array(np.zeros(0, int) if type(x) is list and not x else x) for x in args]
    if any(each.ndim != 1 for each in vectors):
        raise error(ValueError, "Cross index must be 1 dimensional")
    return tuple(_on_own_axes([np.flatnonzero(x) if x.dtype == bool else x for x in vectors]))


@implements(np.indices)
def _indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    grids = _on_own_axes([arange(size).astype(dtype) for size in dimensions])
    return tuple(grids) if sparse else np.stack(np.broadcast_arrays(*grids))


@implements(np.fromfunction)
def _fromfunction(function: Any, shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    return call_user(function, *_indices(shape, dtype), **kwargs)


@implements(np.broadcast_shapes)
def _broadcast_shapes(*args: Any) -> Any:
    return np.broadcast_arrays(*(np.broadcast_to(as_array(0), shape) for shape in args))[0].shape


def _in_order(items: list[Any], order: str) -> list[Any]:
    """Items for each axis, ordered from the slowest axis to the fastest."""
    if order not in ("C", "F"):
        raise error(ValueError, "only 'C' or 'F' order is permitted")
    return items if order == "C" else items[::-1]


@implements(np.unravel_index)
def _unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Any, ...]:
    sizes = _in_order(_sizes(shape), order)
    rest = bounded(as_array(indices), None, "raise")[()]
    is_inside = (rest >= 0) & (rest < math.prod(sizes))
    rest = checked(rest, is_inside, ValueError, "index is out of bounds for the shape")
    coordinates = []
    for size in reversed(sizes[1:]):
        rest, coordinate = np.divmod(rest, size)
        coordinates.append(coordinate)
    return tuple(_in_order([rest, *reversed(coordinates)][: len(sizes)], order))


@implements(np.ravel_multi_index)
def _ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Any:
    sizes = _sizes(dims)
    modes = [mode] * len(sizes) if isinstance(mode, str) else mode
    if not len(multi_index) == len(sizes) == len(modes):
        raise error(ValueError, f"multi_index and mode must have {len(sizes)} entries")
    indices = np.broadcast_arrays(*map(as_array, multi_index))
    position: Any = 0
    for index, size, how in _in_order(list(zip(indices, sizes, modes, strict=True)), order):
        own = bounded(index, size, how)
        is_inside = (own >= 0) & (own < size)
        position = position * size + checked(own, is_inside, ValueError, "invalid coordinates")
    return position


def _from_slice(item: slice) -> Any:
    """The range for a slice in `np.mgrid` or `np.r_`. An imaginary step is a number of points."""
    start, step = 0 if item.start is None else item.start, 1 if item.step is None else item.step
    if np.iscomplexobj(step):
        count = (
            as_array(abs(step)).astype(np.int64) if type(step) is not complex else int(abs(step))
        )
        return linspace(start, item.stop, count)
    return as_array(call(np.arange, (start, item.stop, step), {}))


@implements(type(np.mgrid).__getitem__)
def _grid(self: Any, key: Any) -> Any:
    if isinstance(key, slice):
        return _from_slice(key)
    vectors = [_from_slice(item) for item in key]
    dtype = np.result_type(*vectors)
    grids = _on_own_axes([each.astype(dtype) for each in vectors])
    return tuple(grids) if self.sparse else np.stack(np.broadcast_arrays(*grids))


@implements(type(np.r_).__getitem__)
def _join(self: Any, key: Any) -> Any:
    """`np.r_[...]` and `np.c_[...]`."""
    items = list(key) if isinstance(key, tuple) else [key]
    settings = [self.axis, self.ndmin, self.trans1d]
    if isinstance(items[0], str):
        if (text := items.pop(0)) in ("r", "c"):
            raise unsupported("making a np.matrix")
        settings[: text.count(",") + 1] = map(int, text.split(","))
    axis, rank, place = settings
    items = [_from_slice(item) if isinstance(item, slice) else item for item in items]

    def widened(item: Any) -> Any:
        array = as_array(item)
        added = max_size(rank - array.ndim, 0)
        before = place if place >= 0 else place + added + 1
        if not added or not array.ndim:
            before = added
        return array[(*[None] * before, ..., *[None] * (added - before))]

    dtype = common_dtype(*items)
    return np.concatenate([widened(item).astype(dtype) for item in items], axis)
