"""Slices, gathers and scatters."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._io.tensorflow.conversion.arrays import (
    as_size,
    checked,
    copied,
    counting,
    is_traced,
    not_negative,
    on_axis,
    traced,
    zeros,
)
from traceonce._io.tensorflow.conversion.registry import converts
from traceonce._io.tensorflow.conversion.values import (
    Int,
    Ints,
    Shape,
    Size,
    Tensor,
    Tensors,
    Value,
    tensor_of,
)
from traceonce._io.tensorflow.ops.shapes import window


def strided_key(begin: Shape, end: Shape, strides: Ints, *masks: int) -> tuple[Any, ...]:
    """The Python index for which TensorFlow wrote these. Bit i of each mask is for entry i."""
    key: list[Any] = []
    for position, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        no_start, no_stop, is_ellipsis, is_new, is_one = (mask >> position & 1 for mask in masks)
        if is_ellipsis or is_new:
            key.append(... if is_ellipsis else None)
        elif is_one:
            key.append(start)
        else:
            key.append(slice(None if no_start else start, None if no_stop else stop, step))
    return (*key,) if any(each is ... for each in key) else (*key, ...)


@converts("StridedSlice", on_shapes=True)
def _strided_slice(
    x: Tensor,
    begin: Shape,
    end: Shape,
    strides: Ints,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    return x[strided_key(begin, end, strides, *masks)]


@converts("TensorStridedSliceUpdate")
def update_slice(
    x: Tensor,
    begin: Shape,
    end: Shape,
    strides: Ints,
    value: Tensor,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
) -> Tensor:
    masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
    x = copied(x)
    x[strided_key(begin, end, strides, *masks)] = value
    return x


@converts("Slice", on_shapes=True)
def _slice(x: Tensor, begin: Shape, lengths: Shape) -> Tensor:
    for axis, start, length in zip(range(x.ndim), begin, lengths, strict=True):
        rest = x.shape[axis] - start
        if not isinstance(length, int):
            length = as_size(np.where(length == -1, rest, length))
        x = window(x, axis, start, rest if type(length) is int and length == -1 else length)
    return x


@converts("GatherV2", on_shapes=True)
def gather(x: Tensor, indices: Value, axis: Int, *, batch_dims: int = 0) -> Tensor:
    indices, axis = not_negative(tensor_of(indices)), axis % x.ndim
    batch_dims += indices.ndim * (batch_dims < 0)
    if not batch_dims:
        return x[(*on_axis(axis, indices), ...)]
    rows = [_along(axis, x.shape[axis], indices.ndim) for axis in range(batch_dims)]
    picked = np.moveaxis(x, axis, batch_dims)[(*rows, indices)]
    skipped = range(indices.ndim, indices.ndim + axis - batch_dims)
    return np.moveaxis(picked, skipped, range(batch_dims, axis))


def _along(axis: int, size: Any, rank: int) -> Tensor:
    """The positions along one axis, shaped to broadcast against all the others."""
    return counting(size).reshape([size if each == axis else 1 for each in range(rank)])


@converts("Gather", on_shapes=True)
def _gather_rows(x: Tensor, indices: Value) -> Tensor:
    return gather(x, indices, 0)


def coordinates(indices: Tensor) -> tuple[Tensor, ...]:
    """An index, from a tensor whose last axis holds the coordinates of each place."""
    indices = not_negative(indices)
    return tuple(indices[..., axis] for axis in range(indices.shape[-1]))


@converts("GatherNd")
def gather_places(x: Tensor, indices: Tensor) -> Tensor:
    key = coordinates(indices)
    return x[(*key, ...)] if key else np.broadcast_to(x, indices.shape[:-1] + x.shape)


def scattered(x: Tensor, key: Any, updates: Tensor, ufunc: np.ufunc | None) -> Tensor:
    """A copy in which the updates have replaced some places, or been combined with them."""
    x = copied(traced(x) if is_traced([updates, key]) else x)
    if ufunc is None:
        x[key] = updates
    elif ufunc is np.subtract:
        np.add.at(x, key, -updates)
    else:
        ufunc.at(x, key, updates)
    return x


COMBINATIONS: dict[str, np.ufunc | None] = {
    "Update": None,
    "Add": np.add,
    "Sub": np.subtract,
    "Max": np.maximum,
    "Min": np.minimum,
}


def _scatter(ufunc: np.ufunc | None) -> Callable[..., Any]:
    return lambda x, indices, updates: scattered(x, coordinates(indices), updates, ufunc)


for _name, _ufunc in COMBINATIONS.items():
    converts(f"TensorScatter{_name}")(_scatter(_ufunc))


@converts("ScatterNd")
def _scatter_into_zeros(indices: Tensor, updates: Tensor, shape: Shape) -> Tensor:
    ufunc = np.maximum if updates.dtype == bool else np.add
    return scattered(zeros(shape, updates.dtype), coordinates(indices), updates, ufunc)


@converts("OneHot")
def _one_hot(indices: Tensor, depth: Size, on: Tensor, off: Tensor, *, axis: int = -1) -> Tensor:
    rows: Any = np.where(indices[..., None] == counting(depth), on, off)
    return np.moveaxis(rows, -1, axis)


@converts("Where")
def _true_places(x: Tensor) -> Tensor:
    return np.argwhere(x)


@converts("ReverseSequence")
def _reverse_starts(x: Tensor, lengths: Tensor, *, seq_dim: int, batch_dim: int = 0) -> Tensor:
    x = np.moveaxis(x, (batch_dim, seq_dim), (0, 1))
    fits = (lengths >= 0) & (lengths <= x.shape[1])
    lengths = checked(lengths, fits, ValueError, "a sequence's length is not within its axis")
    steps, last = counting(x.shape[1]), lengths[:, None] - 1
    x = x[counting(x.shape[0])[:, None], np.where(steps <= last, last - steps, steps)]
    return np.moveaxis(x, (0, 1), (batch_dim, seq_dim))


@converts("DynamicPartition")
def _partition(x: Tensor, parts: Tensor, *, num_partitions: int) -> Tensors:
    fits = (parts >= 0) & (parts < num_partitions)
    parts = checked(parts, fits, IndexError, "there is no such partition")
    return [x[parts == part] for part in range(num_partitions)]


@converts("DynamicStitch ParallelDynamicStitch")
def _stitch(inputs: Tensors) -> Tensor:
    places, parts = inputs[: len(inputs) // 2], inputs[len(inputs) // 2 :]
    row = parts[0].shape[places[0].ndim :]
    flat = [x.reshape(math.prod(at.shape), *row) for at, x in zip(places, parts, strict=True)]
    key = not_negative(np.concatenate([at.ravel() for at in places]))
    whole = zeros((as_size(key.max(initial=-1) + 1), *row), parts[0].dtype)
    return scattered(whole, key, np.concatenate(flat), None)
