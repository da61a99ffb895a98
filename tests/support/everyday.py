"""One expression a row for NumPy's everyday functions, by the arguments that the rows take."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.polynomial import chebyshev, hermite, hermite_e, laguerre, legendre, polynomial

QUANTILE_METHODS = [
    *("linear", "lower", "higher", "nearest", "midpoint", "inverted_cdf", "averaged_inverted_cdf"),
    *("closest_observation", "interpolated_inverted_cdf", "hazen", "weibull", "median_unbiased"),
    "normal_unbiased",
]
LEVELS = [0, 0.1, 0.25, 0.3, 0.5, 0.7, 1]
STATISTIC_MODES = ["maximum", "minimum", "mean", "median"]
RULES = ["auto", "fd", "sqrt", "sturges", "rice", "scott", "doane"]


NOT_FOR_EMPTY = set()
"""Rows whose rank, dtype or error NumPy changes for an empty array, as no one trace can."""


def nonempty(row):
    NOT_FOR_EMPTY.add(row)
    return row


def changed(array, change):
    copy = array.copy()
    change(copy)
    return copy


def assign_flat(array, key, value):
    array.flat[key] = value


def counts(array, limit=3):
    """Small integers that depend on the data."""
    return (np.cumsum(array.ravel() > 0) % limit).reshape(array.shape)


def ramp(array):
    """Distinct rising floats that depend on the data."""
    return np.cumsum(1.0 + (array > 0)) / 2 - 3


SMOOTH_ON_MATRICES = [
    lambda x: (np.nansum(x), np.nanprod(x, 0), np.nancumsum(x, 1), np.nancumprod(x)),
    lambda x: (np.nanmean(x), np.nanmean(x, 1, keepdims=True), np.nanmean(x, 0, where=x > -2)),
    lambda x: (np.nanvar(x), np.nanstd(x, 0, ddof=1), np.nanvar(x, 1, correction=2)),
    lambda x: (np.nanmax(x), np.nanmin(x, 0), np.nanmax(x, 1, keepdims=True)),
    lambda x: (np.nanmax(x, 0, initial=1), np.nanmin(x, initial=1, where=x > 0)),
    lambda x: (np.nan_to_num(x), np.nan_to_num(x.sum(), nan=2, posinf=3, neginf=4)),
    lambda x: (np.median(x), np.median(x, 0), np.median(x, -1, keepdims=True)),
    lambda x: (np.nanmedian(x), np.nanmedian(x, 1), np.nanmedian(x[None], (0, 1), keepdims=True)),
    lambda x: (np.quantile(x, 0.3), np.percentile(x, [[10, 50]], 1, keepdims=True)),
    lambda x: (np.quantile(x, 1, 0), np.quantile(x, np.float32(0.5)), np.percentile(x, 100)),
    nonempty(lambda x: np.nanquantile(x, 0.3, 0)),
    nonempty(lambda x: np.nanpercentile(x, [10, 75], 1)),
    nonempty(lambda x: (np.average(x), np.average(x, 0, returned=True))),
    lambda x: np.average(x, weights=1 + counts(x), returned=True),
    lambda x: np.average(x, 1, 1.5 + (x > 0).sum(0), True, keepdims=True),
    lambda x: (np.cov(x, x), np.cov(x.ravel(), bias=True), np.cov(x, x[::-1], ddof=2)),
    lambda x: np.cov(x, x, fweights=1 + (x > 0).sum(0), aweights=0.5 + (x > 1).sum(0)),
    lambda x: np.corrcoef(x.ravel(), x.ravel()[::-1]),
    lambda x: (np.diff(x), np.diff(x, 2, 0), np.diff(x, prepend=0, append=x), np.diff(x > 0)),
    lambda x: (np.ediff1d(x), np.ediff1d(x, x, x[:1])),
    lambda x: (np.trapezoid(x), np.trapezoid(x, x[::-1], axis=0), np.trapezoid(x, x.sum(0))),
    lambda x: np.gradient(x),
    lambda x: np.gradient(x, 0.5, axis=1, edge_order=2),
    nonempty(lambda x: np.gradient(x, ramp(x.sum(1)), 2)),
    nonempty(lambda x: np.gradient(x, ramp(x.sum(0)), axis=-1, edge_order=2)),
    lambda x: (np.unwrap(3 * x), np.unwrap(x, axis=0, period=4), np.unwrap(x, 2, period=3)),
    lambda x: (np.cumulative_sum(x, axis=1, include_initial=True), np.cumulative_prod(x.ravel())),
    lambda x: (np.pad(x, 1), np.pad(x, ((0, 2), (1, 0)), constant_values=((1, 2), (3, 4)))),
    lambda x: (np.pad(x, (2, 9), "edge"), np.pad(x, (9, 2), "wrap")),
    lambda x: (np.pad(x, (2, 13), "reflect"), np.pad(x, (13, 2), "symmetric")),
    lambda x: np.pad(x, (1, x.shape[0]), "constant", constant_values=x.size),
    lambda x: np.pad(x, (2, 3), "linear_ramp", end_values=(1, 4)),
    lambda x: [np.pad(x, (1, 2), mode, stat_length=(2, 9)) for mode in STATISTIC_MODES],
    lambda x: (np.diagonal(x), x.diagonal(1), np.diag(x, -2), np.diagonal(x[None], 0, 2, 1)),
    lambda x: (np.trace(x), x.trace(-1), np.diag(x.sum(0)), np.diagflat(x, 1), np.diagflat(x, -2)),
    lambda x: (np.tril(x), np.triu(x, 1), np.tril(x[None], -1), np.triu(x.sum(0))),
    lambda x: (x[np.triu_indices_from(x, 1)], x[np.tril_indices_from(x)]),
    lambda x: x[np.diag_indices_from(x)],
    lambda x: changed(x, lambda y: np.fill_diagonal(y, 7)),
    lambda x: changed(x, lambda y: np.fill_diagonal(y, [1, 2], wrap=True)),
    lambda x: (x.flat[::2], x.flat[[0, -1]], x.T.flat[0], x.flat.copy(), np.sum(x.flat)),
    lambda x: changed(x, lambda y: assign_flat(y.T, slice(1, None, 2), [1, 2])),
    lambda x: changed(x, lambda y: setattr(y, "flat", 3)),
    lambda x: changed(x, lambda y: np.put(y, [0, -1, 0], x.sum(0)[:2])),
    lambda x: changed(x, lambda y: y.put([-3, 99], 5, mode="clip")),
    lambda x: changed(x, lambda y: np.place(y, x > 0, [1, 2, 3])),
    lambda x: changed(x, lambda y: np.putmask(y, x > 0, x[::-1])),
    lambda x: (np.compress(x.sum(0) > 0, x, 1), np.extract(x > 0, x)),
    lambda x: x.compress([True, False, True], 0),
    lambda x: (np.select([x < 0, x > 1], [x * x, 3]), np.select([x > 0], [x.sum(0)], 0.5)),
    lambda x: (np.choose(counts(x), [x, x * x, 5]), counts(x).choose((x, x.sum(0)), mode="wrap")),
    lambda x: np.choose(counts(x.sum(0)), x),
    lambda x: np.piecewise(x, [x < 0, x > 1], [lambda v: v * v, 3, lambda v: v + v]),
    lambda x: np.delete(x, 1, 0),
    lambda x: (np.delete(x, slice(None, None, 2), 1), np.delete(x, x.ravel() > 0)),
    lambda x: np.delete(x, [0, -1, 0], 1),
    lambda x: (np.insert(x, 1, 5, 1), np.insert(x, 0, x, 0), np.insert(x, -1, [1, 2])),
    lambda x: (np.insert(x, [2, 0, -1], [7, 8, 9]), np.insert(x, slice(None), 0, 1)),
    lambda x: (np.insert(x, [1], x, 1), np.insert(x, 1, x.sum(1), 1)),
    lambda x: (np.resize(x, (3, 5)), np.resize(x, x.shape[0]), np.trim_zeros(x.ravel() * 0)),
    lambda x: np.trim_zeros(np.pad(x.ravel(), 2), "f"),
    lambda x: (np.block([[x, x], [x[:1], x[:1]]]), np.block([x.sum(0), 1]), np.block(x)),
    lambda x: (np.rot90(x), np.rot90(x, 2), np.rot90(x[None], -1, (2, 1)), np.rollaxis(x, 1)),
    lambda x: (np.kron(x, x), np.kron(x.sum(0), x), np.kron(x, 2)),
    lambda x: np.cross(x, x[::-1]),
    lambda x: np.cross(x, [1, 2, 3], axisa=0, axisc=0),
    lambda x: sliding_window_view(x, (2, 2)),
    lambda x: sliding_window_view(x, (2, 1, 2), (1, 0, 1)),
    lambda x: np.apply_along_axis(lambda v, k: np.outer(v, v) * k, 0, x, 2),
    lambda x: (np.apply_along_axis(np.sum, 1, x), np.apply_over_axes(np.sum, x, [0, -1])),
    lambda x: np.add.reduceat(x, [0, 2, 1], 1),
    nonempty(lambda x: np.maximum.reduceat(x, counts(x.sum(0), 2))),
    lambda x: np.partition(x, 1),
    lambda x: changed(x, lambda y: y.partition([0, -1], 0)),
    lambda x: (np.sinc(x), np.sinc(x / 300), np.sinc(0 * x.sum())),
    nonempty(lambda x: (np.polyval([1, 2, 3], x), np.polyval(x, 2), np.polyval(x.sum(0), x))),
]

ON_MATRICES = [
    *SMOOTH_ON_MATRICES,
    lambda x: (np.nanargmax(x), np.nanargmin(x, 1, keepdims=True)),
    lambda x: (np.isposinf(x), np.isneginf(x), np.fix(x), np.can_cast(x, "f4"), np.iterable(x)),
    lambda x: changed(x, lambda y: np.nan_to_num(y, copy=False)),
    lambda x: [np.quantile(x, LEVELS, method=method) for method in QUANTILE_METHODS],
    nonempty(
        lambda x: [np.nanquantile(x, LEVELS, 1, method=method) for method in QUANTILE_METHODS[::3]]
    ),
    lambda x: np.quantile(x, LEVELS, 1, weights=counts(x), method="inverted_cdf"),
    nonempty(lambda x: np.nanquantile(x, [0.5], weights=1 + counts(x), method="inverted_cdf")),
    lambda x: np.quantile(x, (x > 0).sum() / 4),
    lambda x: np.average(x, weights=x > 0),
    lambda x: np.corrcoef(x, x * x),
    lambda x: [np.pad(x, (9, 8), mode, reflect_type="odd") for mode in ("reflect", "symmetric")],
    lambda x: (np.argpartition(x, 1), x.argpartition([0, -1], None)),
    lambda x: (np.lexsort((x, x > 0)), np.lexsort((x > 1, x > 0), 0)),
    lambda x: np.lexsort(x > 0),
    lambda x: (np.unique(x), np.unique(x, True, True, True), np.unique(x, equal_nan=False)),
    lambda x: (np.unique(x > 0, True, True, True, 0), np.unique(x > 1, axis=1)),
    lambda x: (np.unique_all(x), np.unique_counts(x), np.sort(np.unique_values(x))),
    lambda x: np.unique_inverse(counts(x)),
    lambda x: (np.isin(x, x[:1]), np.isin(x, [1, 2], invert=True), np.isin(1, x)),
    lambda x: (np.isclose(x, x[::-1], 0.5, 1), np.isclose(x, x, equal_nan=True), np.isclose(1, x)),
    lambda x: (np.allclose(x, x), np.allclose(x, x + 1), np.isclose(x.sum(), 2, atol=3)),
    lambda x: (np.array_equal(x, x), np.array_equal(x, x.T, True), np.array_equal(x, x.ravel())),
    lambda x: (np.array_equiv(x, x[:1]), np.array_equiv(x > -9, x.T > -9), np.array_equiv(x, 1)),
    lambda x: np.unravel_index(x.argmax(), x.shape),
    lambda x: np.unravel_index(counts(x, 5), (*x.shape, 1), "F"),
    lambda x: np.ravel_multi_index((counts(x), 1), x.shape),
    lambda x: np.ravel_multi_index((counts(x) - 1, counts(x, 5)), (2, 3), ("wrap", "clip"), "F"),
    nonempty(
        lambda x: np.histogramdd(x[:, :2].reshape(x.shape[0], 2), (2, [-1, 0, 2]), density=True)
    ),
    lambda x: (x.view(f"u{x.itemsize}"), x.view(np.uint8), x.view(), x.byteswap().view("u1")),
    nonempty(lambda x: counts(x).astype("i4").view("f4").view("i8")),
    lambda x: changed(x, lambda y: np.bitwise_and(y.view("u1"), 240, out=y.view("u1"))),
    lambda x: (np.packbits(x > 0), np.packbits(counts(x), 0, "little")),
    nonempty(
        lambda x: [np.unpackbits(counts(x, 9).astype("u1"), 1, count) for count in (None, 3, 99)]
    ),
    lambda x: np.unpackbits(counts(x, 9).astype("u1"), count=-3, bitorder="little"),
    lambda x: (x.__array_namespace__().sum(x), x.to_device("cpu").sum()),
]

SMOOTH_ON_VECTORS = [
    lambda a, b: (np.convolve(a, b), np.convolve(a, b, "same"), np.convolve(a, b, "valid")),
    lambda a, b: (np.correlate(a, b), np.correlate(a, b, "same"), np.correlate(a, b, "full")),
    lambda a, b: (np.convolve(a, [1, 2, 1], "same"), np.convolve(2, b)),
    lambda a, b: (np.interp(a, ramp(b), b), np.interp(a.sum(), ramp(b), b, -7, 7)),
    lambda a, b: np.interp(a, ramp(b), b, period=11.3),
    lambda a, b: np.interp(ramp(a) + 0.1, ramp(b) + np.nan_to_num(b) / 99, ramp(b) ** 2),
    nonempty(lambda a, b: np.bincount(counts(a), a, b.size)),
    lambda a, b: np.histogram(ramp(a), [-2, 0, 1, 9], weights=np.nan_to_num(a, posinf=1))[0],
    lambda a, b: (np.meshgrid(a, b), np.meshgrid(a, b, 1, indexing="ij", sparse=True)),
    lambda a, b: (np.polyval(a, b), np.vander(a), np.vander(b, 3, increasing=True)),
    lambda a, b: (np.polyder(a), np.polyder(a, 2), np.polyint(a), np.polyint(a, 2, [1, 2])),
    lambda a, b: (np.polyadd(a, b), np.polysub(a, b)),
    lambda a, b: np.polymul(np.append(a, 1), np.append(0, b)),
    lambda a, b: np.polydiv(np.append(1, a), np.append(2, b)),
    lambda a, b: np.poly(np.append(a, 1.0)),
]

ON_VECTORS = [
    *SMOOTH_ON_VECTORS,
    lambda a, b: (np.searchsorted(np.sort(a), b), np.sort(a).searchsorted(a, "right")),
    lambda a, b: (np.searchsorted(a, b.sum(), sorter=a.argsort()), np.searchsorted([0, 1], b)),
    lambda a, b: (np.digitize(a, ramp(b)), np.digitize(a, -ramp(b), True), np.digitize(1, ramp(b))),
    lambda a, b: np.interp(ramp(a), ramp(b) // 1, b),
    lambda a, b: (np.union1d(a, b), np.setdiff1d(a, b), np.setxor1d(a, b), np.isin(a, b)),
    lambda a, b: (np.intersect1d(a, b), np.intersect1d(a, a[::-2], return_indices=True)),
    lambda a, b: np.intersect1d(ramp(a), ramp(b), True, True),
    lambda a, b: (np.bincount(counts(a)), np.bincount(a > 0, minlength=4)),
    lambda a, b: np.bincount(counts(a) - 1),
    lambda a, b: (np.histogram(a), np.histogram(a, 3, density=True)),
    lambda a, b: (np.histogram(a, 30, (-3, 3)), np.histogram(a, 2, (1, 1), weights=counts(a))),
    lambda a, b: np.histogram(a, np.append(ramp(b), 9)),
    lambda a, b: np.histogram(a, b.size),
    lambda a, b: [np.histogram_bin_edges(a, rule) for rule in RULES],
    nonempty(lambda a, b: np.histogram2d(a, a[::-1], 3)),
    lambda a, b: np.histogram2d(a, ramp(a), [-3, 0, 1, 3], weights=counts(a)),
    lambda a, b: np.histogram2d(a, ramp(a), (2, 3), [(-2, 2), (-3, 3)]),
    lambda a, b: np.linspace(a, b.sum(), b.size, retstep=True)[0],
    lambda a, b: np.linspace(0, b.sum(), 4, False, True),
    lambda a, b: (np.logspace(a, 1, 3, axis=1), np.logspace(0, a.sum(), 3, base=abs(b))),
    lambda a, b: (
        np.geomspace(1, ramp(a) + 4, b.size),
        np.geomspace(-1, -1 - ramp(a) ** 2, 3, False),
    ),
    nonempty(lambda a, b: np.sort(np.roots(np.pad(ramp(b) + 1j, 1)))),
    lambda a, b: np.ix_(a > 0, counts(b)),
]

UNDISPATCHED = [
    lambda a, b: (np.tri(a.size), np.tri(a.size, b.size, -1, int), np.diag_indices(a.size)),
    lambda a, b: (np.tril_indices(a.size), np.triu_indices(a.size, 1, b.size)),
    lambda a, b: np.mask_indices(a.size, np.triu, 1),
    lambda a, b: (np.indices((a.size, 2)), np.indices((a.size, b.size), "f4", sparse=True)),
    lambda a, b: np.fromfunction(lambda i, j: i * j + a.sum(), (a.size, b.size)),
    lambda a, b: np.broadcast_shapes((a.size, 1), b.shape),
    lambda a, b: [f(a.size) for f in (np.hanning, np.hamming, np.blackman, np.bartlett)],
    lambda a, b: np.kaiser(a.size, 3),
    lambda a, b: (np.r_[a, 0, b], np.r_[1.5, : a.size], np.c_[a, a], np.r_["0,2", b, b]),
    lambda a, b: (np.mgrid[: a.size, 1 : b.size : 2], np.ogrid[: a.size, 0 : b.size : 3j]),
    lambda a, b: np.vectorize(lambda x, y: x * y + 1)(np.append(a, a.sum())[:, None], y=b.sum()),
    lambda a, b: np.vectorize(lambda x, p: (x * 2, x * p[0]), "fd", excluded=[1])(a, [2, 3]),
    lambda a, b: np.vectorize(np.convolve, signature="(n),(m)->(k)")(np.stack([a, a]), b),
    lambda a, b: (polynomial.polyval(a, b), chebyshev.chebval(a, b), legendre.legval(0.5, b)),
    lambda a, b: (laguerre.lagval(a, b), hermite.hermval(a, b), hermite_e.hermeval(a, b)),
    lambda a, b: polynomial.polyval(a, np.stack([b, b], 1)),
    lambda a, b: (polynomial.polyvander(a, 2), legendre.legvander(a, 3)),
    lambda a, b: (legendre.legval2d(a, a, b[:, None] * b), polynomial.polygrid2d(a, b, b[:, None])),
    nonempty(lambda a, b: polynomial.polyfit(ramp(a), np.nan_to_num(a), 1)),
    nonempty(lambda a, b: chebyshev.chebfit(ramp(a), ramp(a) ** 2, [0, 2], w=1 + counts(a))),
    lambda a, b: np.vectorize(lambda x: x * x if x > 0 else 0, [float])(a),
    nonempty(lambda a, b: np.poly1d(np.append(0, b))(a)),
    lambda a, b: polynomial.polyder(b, 2),
    lambda a, b: (chebyshev.Chebyshev([1, 2, 3], domain=[0, 4])(a), np.poly1d([1, 2])(a)),
]
