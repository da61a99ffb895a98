"""Medians and quantiles: by selection in lines known to be long, and else by sorting."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import Kind, kind_of, node_of
from traceonce._numpy.composing import (
    arange,
    can_hold_nan,
    checked,
    dtype_of,
    filled,
    flat_copy,
    merge_axes,
)
from traceonce._numpy.registry import implements
from traceonce._numpy.sorting.searching import search
from traceonce._numpy.statistics.averages import weights_for
from traceonce._numpy.values import MISSING, as_array, axes_of, error, result_or_out

_PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
"""The constants alpha and beta of Hyndman and Fan's continuous definitions."""
_SELECTED, _FEW_RANKS = 1 << 14, 32


def _rank(method: str, count: Any, q: Any) -> tuple[Any, bool]:
    """Where a quantile lies among sorted values, and whether that may be between two of them."""
    if method in _PLOTTING_POSITIONS:
        alpha, beta = _PLOTTING_POSITIONS[method]
        return count * q + (alpha + q * (1 - alpha - beta)) - 1, True
    share, position = count * q, (count - 1) * q
    match method:
        case "linear":
            return position, position.dtype.kind == "f"
        case "midpoint":
            return (np.floor(position) + np.ceil(position)) / 2, True
        case "averaged_inverted_cdf":
            return share - 1, True
        case "inverted_cdf":
            return np.ceil(share) - 1, False
        case "closest_observation":
            return np.rint(share) - 1, False
    roundings: dict[str, Any] = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}
    return roundings[method](position), False


def _places(rank: Any, count: Any) -> Any:
    return np.maximum(np.minimum(rank.astype(np.int64), count - 1), 0)


def _at_rank(ordered: Any, rank: Any, count: Any) -> Any:
    """The values at whole ranks, which lie along the last axis and are kept below `count`."""
    places = _places(rank, count)
    return ordered[..., places] if places.ndim == 1 else np.take_along_axis(ordered, places, -1)


def _counted(values: Any, *, skips_nans: bool) -> tuple[Any, Any]:
    """The lines to put in order, and how many values of each count."""
    if not (skips_nans and can_hold_nan(values)):
        return values, values.shape[-1]
    # One more NaN gives an empty line its answer.
    padded = np.concatenate([values, filled((*values.shape[:-1], 1), np.nan, values.dtype)], -1)
    return padded, np.sum(~np.isnan(values), -1, keepdims=True)


def _in_order(lines: Any, ranks: Any, count: Any) -> Any:
    """The lines, with at least the last value and those at these ranks where sorting puts them."""
    size, wanted = lines.shape[-1], ranks.shape[-1]
    is_long = type(size) is int and size >= _SELECTED
    is_few = ranks.ndim == 1 and type(wanted) is int and wanted <= _FEW_RANKS
    if not (is_long and is_few) or lines.dtype.kind == "c":
        return np.sort(lines)
    return np.partition(lines, np.append(_places(ranks, count), -1))


def _propagate_nans(found: Any, ordered: Any, *, skips_nans: bool) -> Any:
    """The results, with NaN for each line that holds one, which sorting has put last."""
    if skips_nans or not can_hold_nan(ordered):
        return found
    return np.where(np.isnan(ordered[..., -1:]).any(-1, keepdims=True), np.nan, found)


def _finish(found: Any, shape: Any, a: Any, axis: Any, out: Any, keepdims: Any) -> Any:
    """From results along the last axis to results of this shape, ahead of the remaining axes."""
    axes, keeps = axes_of(axis, np.ndim(a)), keepdims is not MISSING and keepdims
    rest = [1 if at in axes else n for at, n in enumerate(np.shape(a)) if keeps or at not in axes]
    return result_or_out(node_of(np.moveaxis(found, -1, 0).reshape((*shape, *rest))), out)


def _median(*, skips_nans: bool) -> Callable[..., Any]:
    def function(
        a: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: bool = False,
        keepdims: Any = False,
    ) -> Any:
        lines, count = _counted(merge_axes(a, axis), skips_nans=skips_nans)
        ranks = (count - 1 + arange(2)) // 2
        ordered = _in_order(lines, ranks, count)
        if kind_of(count) is Kind.PYTHON:
            found = ordered[..., (count - 1) // 2 : count // 2 + 1].mean(-1, keepdims=True)
        else:
            middle = _at_rank(ordered, ranks, count)
            found = np.where(count % 2, middle[..., :1], middle.mean(-1, keepdims=True))
        return _finish(
            _propagate_nans(found, ordered, skips_nans=skips_nans), (), a, axis, out, keepdims
        )

    return function


def _unweighted(values: Any, q: Any, method: str, dtype: Any, *, skips_nans: bool) -> Any:
    lines, count = _counted(values, skips_nans=skips_nans)
    is_float = q.dtype.kind == "f" and kind_of(count) is not Kind.PYTHON
    rank, is_between = _rank(method, count.astype(q.dtype) if is_float else count, q)
    below = np.floor(rank)
    ordered = _in_order(lines, np.concatenate([below, below + 1], -1), count)
    found = _at_rank(ordered, below, count)
    if is_between:
        part = (rank - below).astype(dtype)
        if method == "averaged_inverted_cdf":
            part = np.where(part == 0, 0.5, 1.0).astype(dtype)
        above = _at_rank(ordered, below + 1, count)
        gap = above - found
        # Going from the nearer end keeps both ends exact.
        found = np.where(part < 0.5, found + gap * part, above - gap * (1 - part))
    return _propagate_nans(found, ordered, skips_nans=skips_nans)


def _weighted(values: Any, q: Any, weights: Any, *, skips_nans: bool) -> Any:
    weights = checked(weights, ~(weights < 0), ValueError, "Weights must be non-negative.")
    count, is_void = values.shape[-1], np.False_
    if skips_nans and can_hold_nan(values):
        weights, is_void = np.where(np.isnan(values), 0, weights), np.isnan(values).all(-1)
    order = np.argsort(values)
    ordered = np.take_along_axis(values, order, -1)
    totals = np.take_along_axis(weights, order, -1).cumsum(-1, np.float64)
    shares = (totals / totals[..., -1:]).astype(q.dtype if q.dtype.kind == "f" else np.float64)
    message = "Weights included NaN, inf or were all zero."
    shares = checked(shares, ~np.isnan(shares[..., -1]) | is_void, ValueError, message)
    # Leading values of no weight are passed over, even by the quantile 0.
    shares = np.where(shares == 0, -1, shares)
    ranks = search(shares, np.broadcast_to(q, (*values.shape[:-1], q.size)), "left")
    return _propagate_nans(_at_rank(ordered, ranks, count), ordered, skips_nans=skips_nans)


def _quantile(own: Callable[..., Any], whole: int, *, skips_nans: bool) -> Callable[..., Any]:
    def function(
        a: Any,
        q: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: Any = False,
        *,
        weights: Any = None,
    ) -> Any:
        a = as_array(a)
        dtype, values = dtype_of(own, a, q, method=method), merge_axes(a, axis)
        levels = flat_copy(q) if whole == 1 else flat_copy(q) / whole
        message = (
            f"{'Quantiles' if whole == 1 else 'Percentiles'} must be in the range [0, {whole}]"
        )
        levels = checked(levels, (levels >= 0) & (levels <= 1), ValueError, message)
        if weights is None:
            found = _unweighted(values, levels, method, dtype, skips_nans=skips_nans)
        elif method == "inverted_cdf":
            per_line = merge_axes(np.broadcast_to(weights_for(a, weights, axis), a.shape), axis)
            found = _weighted(values, levels, per_line, skips_nans=skips_nans)
        else:
            raise error(ValueError, f"Only method 'inverted_cdf' supports weights. Got: {method}.")
        found = _finish(found.astype(dtype), as_array(q).shape, a, axis, out, keepdims)
        return found if weights is None else as_array(found)  # As in NumPy, even without axes.

    return function


implements(np.median)(_median(skips_nans=False))
implements(np.nanmedian)(_median(skips_nans=True))
implements(np.quantile)(_quantile(np.quantile, 1, skips_nans=False))
implements(np.nanquantile)(_quantile(np.nanquantile, 1, skips_nans=True))
implements(np.percentile)(_quantile(np.percentile, 100, skips_nans=False))
implements(np.nanpercentile)(_quantile(np.nanpercentile, 100, skips_nans=True))
