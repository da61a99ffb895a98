"""Reductions, running totals, sorting and counting."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._api.control_flow.maps import vectorized_map
from traceonce._io.tensorflow.conversion.arrays import (
    as_scalar,
    as_size,
    checked,
    counting,
    filled,
    is_traced,
    not_negative,
    on_axis,
    traced,
    zeros,
)
from traceonce._io.tensorflow.conversion.registry import converts
from traceonce._io.tensorflow.conversion.values import Int, Ints, Size, Tensor
from traceonce._io.tensorflow.format.tensors import INT32, INT64, DType


def lowest(dtype: DType) -> Any:
    return np.iinfo(dtype).min if dtype.kind in "iu" else -np.inf


def highest(dtype: DType) -> Any:
    return np.iinfo(dtype).max if dtype.kind in "iu" else np.inf


def _mean(x: Tensor, axes: Ints, keepdims: bool) -> Tensor:
    if x.dtype.kind in "fc":
        return np.mean(x, axes, keepdims=keepdims)
    total = np.sum(x, axes, keepdims=keepdims)
    count = np.sum(np.ones_like(x), axes, keepdims=keepdims)
    return ((total - np.fmod(total, count)) // count).astype(x.dtype)


def _extreme(function: Callable[..., Any], identity: Callable[[DType], Any]) -> Callable[..., Any]:
    def reduce(x: Tensor, axes: Ints, keepdims: bool) -> Tensor:
        if all(not is_traced(x.shape[axis]) and x.shape[axis] for axis in axes):
            return function(x, axes, keepdims=keepdims)
        return function(x, axes, keepdims=keepdims, initial=identity(x.dtype))

    return reduce


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    def convert(x: Tensor, axes: Ints, *, keep_dims: bool = False) -> Tensor:
        return function(x, axes, keepdims=keep_dims) if axes else x

    return convert


_REDUCTIONS: dict[str, Callable[..., Any]] = {
    "All": np.all,
    "Any": np.any,
    "EuclideanNorm": lambda x, axes, keepdims: np.sqrt(
        np.sum(x * np.conjugate(x), axes, keepdims=keepdims)
    ).astype(x.dtype),
    "Max": _extreme(np.max, lowest),
    "Mean": _mean,
    "Min": _extreme(np.min, highest),
    "Prod": lambda x, axes, keepdims: np.prod(x, axes, x.dtype, keepdims=keepdims),
    "Sum": lambda x, axes, keepdims: np.sum(x, axes, x.dtype, keepdims=keepdims),
}
for _op, _function in _REDUCTIONS.items():
    converts(_op, on_shapes=_op in ("Prod", "Sum"))(_reduction(_function))


@converts("ArgMax")
def _argmax(x: Tensor, axis: Int, *, output_type: DType = INT64) -> Tensor:
    return np.argmax(x, axis).astype(output_type)


@converts("ArgMin")
def _argmin(x: Tensor, axis: Int, *, output_type: DType = INT64) -> Tensor:
    return np.argmin(x, axis).astype(output_type)


@converts("L2Loss")
def _half_sum_of_squares(x: Tensor) -> Tensor:
    return np.sum(x * x) / 2


def _running(ufunc: np.ufunc) -> Callable[..., Any]:
    def convert(x: Tensor, axis: Int, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
        x = np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]
        if exclusive:
            start = filled((1, *x.shape[1:]), ufunc.identity, x.dtype)
            x = np.concatenate([start, x])[:-1]
        return np.moveaxis(ufunc.accumulate(x, 0, x.dtype)[:: -1 if reverse else 1], 0, axis)

    return convert


converts("Cumsum")(_running(np.add))
converts("Cumprod")(_running(np.multiply))


@converts("TopKV2", outputs="values indices")
def _top(x: Tensor, k: Size, *, index_type: DType = INT32) -> tuple[Tensor, Tensor]:
    count = x.shape[-1]
    x = checked(x, (k >= 0) & (k <= count), ValueError, "k is not within the last axis")
    # Among equals the earliest comes first, so a stable sort is run on the reversed rows.
    order = count - 1 - np.argsort(x[..., ::-1], axis=-1, kind="stable")[..., ::-1]
    order = order[..., traced(counting(k))] if is_traced([k, count]) else order[..., :k]
    return np.take_along_axis(x, order, -1), order.astype(index_type)


@converts("InTopKV2")
def _is_in_top(scores: Tensor, targets: Tensor, k: Size) -> Tensor:
    is_valid = (targets >= 0) & (targets < scores.shape[1])
    own = np.take_along_axis(scores, np.where(is_valid, targets, 0)[:, None], 1)
    return is_valid & np.isfinite(scores).all(1) & ((scores > own).sum(1) < k)


def _bound(side: Any) -> Callable[..., Any]:
    def convert(rows: Tensor, values: Tensor, *, out_type: DType = INT32) -> Tensor:
        found = vectorized_map(lambda pair: np.searchsorted(pair[0], pair[1], side), (rows, values))
        return found.astype(out_type)

    return convert


converts("LowerBound")(_bound("left"))
converts("UpperBound")(_bound("right"))


@converts("UniqueWithCounts", outputs="y idx count")
def _unique_with_counts(x: Tensor, *, out_idx: DType = INT32) -> tuple[Tensor, ...]:
    """The distinct values come in the order in which they first occur."""
    _, first, inverse, counts = np.unique(x, True, True, True, equal_nan=False)
    order = np.argsort(first)
    return (
        x[first[order]],
        np.argsort(order)[inverse].astype(out_idx),
        counts[order].astype(out_idx),
    )


@converts("Unique", outputs="y idx")
def _unique(x: Tensor, *, out_idx: DType = INT32) -> tuple[Tensor, ...]:
    return _unique_with_counts(x, out_idx=out_idx)[:2]


@converts("ListDiff", outputs="out idx")
def _difference(x: Tensor, y: Tensor, *, out_idx: DType = INT32) -> tuple[Tensor, Tensor]:
    (kept,) = np.nonzero(~np.isin(x, y))
    return x[kept], kept.astype(out_idx)


def count_into_bins(
    rows: tuple[Any, Tensor] | None, bins: Tensor, size: Any, weights: Tensor, is_binary: bool
) -> Tensor:
    """Add up weights by bin, or ones if there are none. `rows` is how many, and the row of each."""
    count, row = rows or (1, 0)
    size = as_size(size)
    # One more bin takes what lies beyond the last, and one more weight serves if there are none.
    totals = zeros((count, size + 1), weights.dtype)
    padded = traced(np.append(weights, np.ones(1, weights.dtype)))
    each = padded[np.minimum(counting(bins.size), weights.size)].reshape(bins.shape)
    np.add.at(totals, (row, np.minimum(not_negative(bins), size)), 1 if is_binary else each)
    totals = totals[on_axis(1, slice(size))]
    totals = np.minimum(totals, as_scalar(1, totals.dtype)) if is_binary else totals
    return totals if rows else totals[0]


@converts("Bincount")
def _bincount(bins: Tensor, size: Size, weights: Tensor) -> Tensor:
    return count_into_bins(None, bins, size, weights, False)


@converts("DenseBincount")
def _bincount_rows(
    bins: Tensor, size: Size, weights: Tensor, *, binary_output: bool = False
) -> Tensor:
    rows = (bins.shape[0], counting(bins.shape[0])[:, None]) if bins.ndim == 2 else None
    return count_into_bins(rows, bins, size, weights, binary_output)
