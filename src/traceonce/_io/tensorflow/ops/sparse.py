"""Segments, and sparse and ragged tensors. Values are only ever gathered, so strings can be too."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from traceonce._errors import LoadError
from traceonce._io.tensorflow.conversion.arrays import (
    as_size,
    checked,
    conformed,
    counting,
    filled,
    is_traced,
    most,
    not_negative,
    traced,
    zeros,
)
from traceonce._io.tensorflow.conversion.registry import converts
from traceonce._io.tensorflow.conversion.values import (
    Shape,
    Size,
    Tensor,
    Tensors,
    Value,
    elements_of,
    shape_tensor,
)
from traceonce._io.tensorflow.format.tensors import INT64, DType
from traceonce._io.tensorflow.ops.indexing import coordinates, scattered
from traceonce._io.tensorflow.ops.reductions import count_into_bins


def _neutral(ufunc: np.ufunc, dtype: DType) -> Any:
    if ufunc.identity is not None:
        return ufunc.identity
    limits = np.iinfo(dtype) if dtype.kind in "iu" else np.finfo(dtype)
    return limits.min if ufunc is np.maximum else limits.max


def _by_segment(ufunc: np.ufunc, x: Tensor, ids: Tensor, count: Any) -> Tensor:
    """Combine the rows of each id. A negative id leaves its row out."""
    count = as_size(count)
    ids = checked(ids, ids < count, IndexError, "a segment id is beyond the number of segments")
    start = filled((count + 1, *x.shape[ids.ndim :]), _neutral(ufunc, x.dtype), x.dtype)
    return scattered(start, np.where(ids < 0, count, ids), x, ufunc)[:count]


def _members(ids: Tensor, count: Any, like: Tensor) -> Tensor:
    """How many rows each segment has, shaped to divide a result."""
    counts = _by_segment(np.add, np.ones_like(ids), ids, count).astype(like.dtype)
    return counts[(..., *[None] * (like.ndim - 1))]


def _sorted_segments(kind: str, x: Tensor, ids: Tensor, count: Any = None) -> Tensor:
    count = ids.max(initial=-1) + 1 if count is None else count
    combined = _by_segment(_COMBINERS.get(kind, np.add), x, not_negative(ids), count)
    if kind in ("Sum", "Prod"):
        return combined
    members = _members(ids, count, combined)
    if kind in ("Max", "Min"):
        return np.where(members == 0, 0, combined)
    divisor = np.maximum(members, 1)
    return (combined / (np.sqrt(divisor) if kind == "SqrtN" else divisor)).astype(x.dtype)


def _register_segments(kind: str) -> None:
    def unsorted(x: Tensor, ids: Tensor, count: Size) -> Tensor:
        return _by_segment(_COMBINERS[kind], x, ids, count)

    def of_rows(x: Tensor, rows: Tensor, ids: Tensor, count: Size) -> Tensor:
        return _sorted_segments(kind, x[not_negative(rows)], ids, count)

    if kind in _COMBINERS:
        converts(f"UnsortedSegment{kind}")(unsorted)
    if kind != "SqrtN":
        converts(f"Segment{kind}")(lambda x, ids: _sorted_segments(kind, x, ids))
    if kind in ("Sum", "Mean", "SqrtN"):
        converts(f"SparseSegment{kind}WithNumSegments")(of_rows)
        converts(f"SparseSegment{kind}")(lambda x, rows, ids: of_rows(x, rows, ids, None))


_COMBINERS = {"Sum": np.add, "Prod": np.multiply, "Max": np.maximum, "Min": np.minimum}
for _kind in (*_COMBINERS, "Mean", "SqrtN"):
    _register_segments(_kind)


def _take(values: Tensor, positions: Tensor, default: Tensor) -> Tensor:
    """The rows at these positions, with the default for a position just past the last."""
    extra = np.broadcast_to(default, (1, *values.shape[1:]))
    return traced(np.concatenate([values, extra]))[positions]


@converts("SparseToDense")
def _densify(places: Tensor, shape: Shape, values: Tensor, default: Tensor) -> Tensor:
    places = places.reshape(places.size, 1) if places.ndim < 2 else places
    count = places.shape[0]
    sources = scattered(filled(shape, count, INT64), coordinates(places), counting(count), None)
    return _take(np.broadcast_to(values, (count,)), sources, default)


@converts("SparseReshape", outputs="output_indices output_shape")
def _reshape_sparse(places: Tensor, old: Shape, new: Shape) -> tuple[Tensor, Value]:
    rest = math.prod(old) // np.maximum(abs(math.prod(new)), 1)
    new = [
        as_size(np.where(size == -1, rest, size)) if _may_be_free(size) else size for size in new
    ]
    message = "a sparse tensor cannot take a shape with another number of elements"
    places = checked(places, math.prod(old) == math.prod(new), ValueError, message)
    flat = np.zeros_like(places, shape=places.shape[:1])
    for axis, size in enumerate(old):
        flat = flat * size + places[:, axis]
    columns = []
    for size in reversed(new):
        flat, column = np.divmod(flat, size)
        columns.append(column)
    return np.stack(columns[::-1], 1), shape_tensor(tuple(new), INT64)


def _may_be_free(size: Any) -> bool:
    return not isinstance(size, int) or (not is_traced(size) and size == -1)


@converts(
    "SparseFillEmptyRows",
    outputs="output_indices output_values empty_row_indicator reverse_index_map",
)
def _fill_empty_rows(
    places: Tensor, values: Tensor, shape: Shape, default: Tensor
) -> tuple[Tensor, ...]:
    count, rows = places.shape[0], not_negative(places[:, 0])
    is_empty = _by_segment(np.add, np.ones_like(rows), rows, shape[0]) == 0
    (empty_rows,) = np.nonzero(is_empty)
    added = empty_rows[:, None] * (counting(places.shape[1]) == 0)
    places = np.concatenate([places, added])
    order = np.argsort(places[:, 0], kind="stable")
    moved_to = scattered(np.zeros_like(order), order, counting(order.shape[0]), None)[:count]
    return places[order], _take(values, np.minimum(order, count), default), is_empty, moved_to


@converts("SparseTensorDenseMatMul")
def _sparse_product(
    places: Tensor,
    values: Tensor,
    shape: Shape,
    b: Tensor,
    *,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Tensor:
    rows, columns = coordinates(places)[:: -1 if adjoint_a else 1]
    values, b = np.conjugate(values) if adjoint_a else values, np.conjugate(b).T if adjoint_b else b
    start = zeros((shape[adjoint_a], b.shape[1]), b.dtype)
    return scattered(start, rows, values[:, None] * b[columns], np.add)


@converts("SparseBincount")
def _count_sparse(
    places: Tensor,
    bins: Tensor,
    shape: Shape,
    size: Size,
    weights: Tensor,
    *,
    binary_output: bool = False,
) -> Tensor:
    rows = (as_size(shape[0]), places[:, 0]) if len(shape) == 2 else None
    return count_into_bins(rows, bins, size, weights, binary_output)


def _row_of_each(splits: Tensor, count: Any) -> Tensor:
    """The row of each of `count` values, from where each row starts."""
    return np.searchsorted(traced(splits), counting(count), "right") - 1


@converts("RaggedBincount")
def _count_ragged(
    splits: Tensor, bins: Tensor, size: Size, weights: Tensor, *, binary_output: bool = False
) -> Tensor:
    rows = most(splits.shape[0] - 1, 0), _row_of_each(splits, bins.shape[0])
    return count_into_bins(rows, bins, size, weights, binary_output)


def _row_splits(kinds: Sequence[str], partitions: Tensors) -> list[Tensor]:
    """Where each row starts and ends, for each ragged axis."""
    found: list[Tensor] = []
    rows = 0
    for kind, partition in zip(kinds, partitions, strict=True):
        if kind == "FIRST_DIM_SIZE":
            rows = as_size(partition)
            continue
        if kind not in ("ROW_SPLITS", "VALUE_ROWIDS"):
            raise LoadError(f"ragged tensors that are partitioned by {kind} are not supported")
        is_splits = kind == "ROW_SPLITS"
        found.append(partition if is_splits else np.searchsorted(partition, counting(rows + 1)))
        rows = as_size(found[-1][-1]) if is_splits else partition.shape[0]
    return found


@converts("RaggedTensorToTensor")
def _pad_ragged(
    shape: Value,
    values: Tensor,
    default: Tensor,
    partitions: Tensors,
    *,
    row_partition_types: Sequence[str],
) -> Tensor:
    levels = _row_splits(row_partition_types, partitions)
    wanted = list(elements_of(shape).flat) if shape.shape else [-1] * (len(levels) + values.ndim)

    def settled(size: Any, own: Any) -> Any:
        if not isinstance(size, int):
            return as_size(np.where(size < 0, own, size))
        return as_size(own) if not is_traced(size) and size < 0 else size

    # At each level, a position just past the last row stands for padding, and has no values.
    rows = most(levels[0].shape[0] - 1, 0)
    positions = np.minimum(counting(settled(wanted[0], rows)), rows)
    for splits, size in zip(levels, wanted[1:], strict=False):
        splits = traced(np.append(splits, splits[-1:]))
        starts, ends = splits[positions][..., None], splits[positions + 1][..., None]
        positions = starts + counting(settled(size, np.diff(splits).max(initial=0)))
        positions = np.where(positions < ends, positions, splits[-1])
    inner = zip(wanted[len(levels) + 1 :], values.shape[1:], strict=True)
    dense = _take(values, positions, default)
    return conformed(dense, [None] * positions.ndim + [settled(*each) for each in inner], "a row")


@converts("RaggedTensorToSparse", outputs="sparse_indices sparse_values sparse_dense_shape")
def _ragged_to_sparse(levels: Tensors, values: Tensor) -> tuple[Tensor, Tensor, Value]:
    shape = [as_size(np.diff(splits).max(initial=0)) for splits in levels]
    flat = counting(values.size)
    columns = []
    for size in reversed(values.shape[1:]):
        flat, column = np.divmod(flat, size)
        columns.append(column)
    for splits in reversed(levels):
        rows = np.searchsorted(traced(splits), flat, "right") - 1
        flat, column = rows, flat - splits[rows]
        columns.append(column)
    whole = shape_tensor((most(levels[0].shape[0] - 1, 0), *shape, *values.shape[1:]), INT64)
    return np.stack([flat, *columns[::-1]], 1), values.ravel(), whole


@converts("RaggedRange", outputs="rt_nested_splits rt_dense_values")
def _ranges(
    starts: Tensor, limits: Tensor, deltas: Tensor, *, Tsplits: DType = INT64
) -> tuple[Tensor, Tensor]:
    starts, limits, deltas = np.broadcast_arrays(*np.atleast_1d(starts, limits, deltas))
    deltas = checked(deltas, deltas != 0, ValueError, "a range has a step of zero")
    counts = np.maximum(np.ceil((limits - starts) / deltas), 0).astype(Tsplits)
    splits = np.cumulative_sum(counts, dtype=Tsplits, include_initial=True)
    rows = _row_of_each(splits, count := as_size(splits[-1]))
    steps = (counting(count) - traced(splits)[rows]).astype(starts.dtype)
    return splits, traced(starts)[rows] + steps * traced(deltas)[rows]
