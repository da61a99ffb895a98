"""Counting by value and by bin."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import Tracer
from traceonce._numpy.composing import (
    can_hold_nan,
    checked,
    conformed,
    decide_rare,
    filled,
    flat_copy,
    max_size,
)
from traceonce._numpy.creation.ranges import evenly_spaced, linspace
from traceonce._numpy.registry import implements, unsupported
from traceonce._numpy.values import as_array, error, python_int, size_of
from traceonce._records import record


def _tally(places: Any, length: Any, weights: Any) -> Any:
    """The number of times that each position occurs, or the sum of its weights."""
    dtype = np.int64 if weights is None else np.result_type(weights.dtype, np.float64)
    totals = filled(length, 0, dtype)
    np.add.at(totals, places, 1 if weights is None else weights)
    return totals


@implements(np.bincount)
def _bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    values = as_array(x)
    if values.ndim != 1:
        raise error(ValueError, "bincount needs a one-dimensional array")
    values = values.astype(np.int64, casting="same_kind")
    if weights is not None:
        weights = conformed(weights, values.shape, "the weights and list must have the same length")
        weights = weights.astype(np.float64, casting="safe")
    minlength = checked(minlength, minlength >= 0, ValueError, "'minlength' must not be negative")
    message = "'list' argument must have no negative elements"
    length = checked(values.max(initial=-1) + 1, values.min(initial=0) >= 0, ValueError, message)
    return _tally(values, max_size(length, minlength), weights)


def _limits(values: Any, given: Any) -> tuple[Any, Any]:
    """The first and last edges, before they are moved apart if they are equal."""
    if given is not None:
        low, high = given
        low = checked(low, np.logical_not(low > high), ValueError, "max must be larger than min")
    else:
        info: Any = None if can_hold_nan(values) else np.iinfo(values.dtype)
        top, bottom = (np.inf, -np.inf) if info is None else (info.max, info.min)
        low = np.where(values.size > 0, values.min(initial=top), 0)[()]
        high = np.where(values.size > 0, values.max(initial=bottom), 1)[()]
    is_finite = np.isfinite(low) & np.isfinite(high)
    return checked(low, is_finite, ValueError, "the range of a histogram is not finite"), high


@record
class _EqualBins:
    """`count` bins of one width."""

    low: Any
    high: Any
    count: Any

    @staticmethod
    def between(low: Any, high: Any, count: Any) -> _EqualBins:
        count = python_int(size_of(count))
        count = checked(count, count > 0, ValueError, "`bins` must be positive, when an integer")
        margin = np.equal(low, high).item() * 0.5
        return _EqualBins(low - margin, high + margin, count)

    def edges(self, dtype: Any = None) -> Any:
        return linspace(self.low, self.high, self.count + 1, dtype=dtype)

    def places(self, values: Any, edges: Any) -> Any:
        """`_searched` by arithmetic: an estimate, which the edges on either side then correct."""
        if edges.dtype == np.float16 or values.dtype.kind == "c":
            return _searched(values, edges)
        values = values.astype(edges.dtype)
        first, last, wide = (x.astype(np.float64) for x in (edges[0], edges[-1], values))
        is_inside = (wide >= first) & (wide <= last)
        estimate = np.floor((wide - first) / (last - first) * self.count)
        own = np.where(estimate < self.count, estimate, self.count - 1)
        # Computing an edge again is quicker than gathering it.
        left, right = (
            evenly_spaced(self.low, self.high, self.count, at)[0].astype(edges.dtype)
            for at in (own, own + 1)
        )
        own = own + ((values >= right) & (own < self.count - 1)) - (values < left)
        return np.where(is_inside, own + 1, 0).astype(np.int64)


def _given_edges(bins: Any) -> Any:
    edges = as_array(bins)
    if edges.ndim != 1:
        raise error(ValueError, "`bins` must be 1d, when an array")
    message = "`bins` must increase monotonically, when an array"
    return checked(edges, ~(edges[:-1] > edges[1:]), ValueError, message)


def _range_of(x: Any) -> Any:
    return x.max(initial=-np.inf) - x.min(initial=np.inf)


def _doane(x: Any, n: Any) -> Any:
    skewness = np.mean(((x - x.mean()) / x.std()) ** 3)
    error_of_skewness = np.sqrt(6 * (n - 2) / ((n + 1) * (n + 3)))
    width = _range_of(x) / (1 + np.log2(n) + np.log2(1 + abs(skewness) / error_of_skewness))
    return np.where((n > 2) & (x.std() > 0), width, 0)


_WIDTHS: dict[str, Callable[[Any, Any], Any]] = {
    "sqrt": lambda x, n: _range_of(x) / np.sqrt(n),
    "sturges": lambda x, n: _range_of(x) / (np.log2(n) + 1),
    "rice": lambda x, n: _range_of(x) / (2 * n ** (1 / 3)),
    "scott": lambda x, n: (24 * math.sqrt(math.pi) / n) ** (1 / 3) * x.std(),
    "fd": lambda x, n: 2 * np.diff(np.nanquantile(x, [0.25, 0.75]))[0] * n ** (-1 / 3),
    "doane": _doane,
    "auto": lambda x, n: np.minimum(
        np.maximum(_WIDTHS["fd"](x, n), _WIDTHS["sqrt"](x, n) / 2), _WIDTHS["sturges"](x, n)
    ),
}
"""The estimators of a bin's width, from the values and their number."""


def _estimated_count(rule: str, values: Any, low: Any, high: Any) -> Any:
    if rule not in _WIDTHS:
        np.histogram_bin_edges([0], rule)  # Raises if NumPy does not know it either.
        raise unsupported(f"bins={rule!r}")
    inside = values[(values >= low) & (values <= high)]
    inside = inside if can_hold_nan(inside) else inside.astype(np.float64)
    width = _WIDTHS[rule](inside, as_array(inside.size).astype(np.float64))
    usable = width if can_hold_nan(values) else np.maximum(width, 1)
    span = high - low if can_hold_nan(values) else np.subtract(high, low, dtype=np.float64)
    return np.where(width > 0, np.ceil(span / usable), 1).astype(np.int64)


def _samples(a: Any) -> Any:
    values = flat_copy(a)
    return values.astype(np.uint8) if values.dtype == bool else values


@implements(np.histogram_bin_edges)
def _bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    return _binning(a, bins, range, weights)[0]


def _binning(a: Any, bins: Any, range: Any, weights: Any) -> tuple[Any, Callable[[Any, Any], Any]]:
    """The edges, and the function that finds the places of values among them."""
    if not isinstance(bins, str) and as_array(bins).ndim:
        return _given_edges(bins), _searched
    values = _samples(a)
    low, high = _limits(values, range)
    if isinstance(bins, str):
        if weights is not None:
            raise error(TypeError, "the number of bins cannot be estimated for weighted data")
        bins = _estimated_count(bins, values, low, high)
    dtype, equal = np.result_type(low, high, values), _EqualBins.between(low, high, bins)
    edges = equal.edges(dtype if dtype.kind == "f" else np.float64)
    message = "Too many bins for data range"
    return checked(edges, edges[:-1] < edges[1:], ValueError, message), equal.places


def _searched(values: Any, edges: Any) -> Any:
    """The bin of each value, counted from 1. Whatever is outside gets 0."""
    # Leaving out the last edge closes the last bin.
    return np.where(values <= edges[-1], np.searchsorted(edges[:-1], values, "right"), 0)


def _binned(places: Iterable[Any], edges: Sequence[Any], weights: Any) -> Any:
    """The totals on a grid. Along each axis, one more bin in front takes whatever is outside."""
    place: Any = 0
    for own, ends in zip(places, edges, strict=True):
        place = place * ends.size + own
    shape = [ends.size for ends in edges]
    return _tally(place, math.prod(shape), weights).reshape(shape)[(slice(1, None),) * len(shape)]


def _density(totals: Any, edges: Sequence[Any]) -> Any:
    density = totals
    for widths in np.ix_(*map(np.diff, edges)):
        density = density / widths.astype(np.float64)
    return density / totals.sum()


@implements(np.histogram)
def _histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, Any]:
    if weights is not None:
        weights = flat_copy(
            conformed(weights, as_array(a).shape, "weights must have the shape of a")
        )
    edges, places = _binning(a, bins, range, weights)
    totals = _binned([places(_samples(a), edges)], [edges], weights)
    totals = totals.astype(np.int64 if weights is None else weights.dtype)
    return _density(totals, [edges]) if density else totals, edges


def _is_one_count(bins: Any) -> bool:
    return not isinstance(bins, list | tuple) and not as_array(bins).ndim


def _on_grid(columns: list[Any], bins: Any, range: Any, density: Any, weights: Any) -> Any:
    bins = [bins] * len(columns) if _is_one_count(bins) else bins
    range = [None] * len(columns) if range is None else range
    if not len(bins) == len(range) == len(columns):
        raise error(ValueError, "`bins` and `range` need one entry for each dimension")
    edges = [
        _EqualBins.between(*_limits(_samples(values), given), own).edges()
        if _is_one_count(own)
        else _given_edges(own)
        for values, own, given in zip(columns, bins, range, strict=True)
    ]
    if weights is not None:
        weights = conformed(weights, columns[0].shape, "there must be a weight for each point")
    totals = _binned(map(_searched, columns, edges), edges, weights).astype(np.float64)
    return _density(totals, edges) if density else totals, edges


@implements(np.histogramdd)
def _histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    points = as_array(sample)
    is_table = points.ndim == 2 and not isinstance(sample, list | tuple)
    columns = list(points.T if is_table else np.atleast_2d(points))
    return _on_grid(columns, bins, range, density, weights)


@implements(np.histogram2d)
def _histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, ...]:
    if not _is_one_count(bins):
        # Two entries are one for each axis, and more are edges for both.
        count = bins.shape[0] if isinstance(bins, Tracer) else len(bins)
        is_pair, bins = decide_rare(count <= 2, bins, "an array of two numbers of bins")
        bins = bins if is_pair else [bins, bins]
    x = as_array(x)
    y = conformed(y, x.shape[:1], "x and y must have the same length")
    x, y = (each.astype(np.result_type(x, y)) for each in (x, y))
    totals, edges = _on_grid([x, y], bins, range, density, weights)
    return totals, *edges
