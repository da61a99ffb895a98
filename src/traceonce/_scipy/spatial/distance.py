"""`scipy.spatial.distance`. The table of all differences is fused away, and never stored."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._frontend.control.scan_map import Rows, map_rows, scan
from traceonce._frontend.tracer.recording import call_user
from traceonce._frontend.tracer.tracer import node_of
from traceonce._ir.ops.shaping import UpdateSlice
from traceonce._numpy import registry
from traceonce._numpy.composing import arange, checked, conformed, filled, max_size
from traceonce._numpy.registry import implements, unsupported
from traceonce._numpy.values import error, new_array, result_or_out, size_of
from traceonce._scipy.special.functions import on_arrays, real, wide
from traceonce._scipy.special.ops.logarithmic import rel_entr


def _sum(terms: Any, w: Any = None) -> Any:
    return (terms if w is None else terms * w).sum(axis=-1)


def _root(total: Any, p: Any = 2) -> Any:
    """The p-th root, with a derivative of 0 at a distance of 0, where a bare root's is NaN."""
    return np.where(
        total == 0, 0, np.sqrt(total) if type(p) is int and p == 2 else total ** (1 / p)
    )


def _share(part: Any, whole: Any) -> Any:
    return np.where(whole == 0, 0, part / whole)


def _sqeuclidean(u: Any, v: Any, w: Any = None) -> Any:
    return _sum((u - v) ** 2, w)


def _chebyshev(u: Any, v: Any, w: Any = None) -> Any:
    return np.max(abs(u - v) if w is None else np.where(w > 0, abs(u - v), 0), axis=-1, initial=0)


def _minkowski(u: Any, v: Any, p: Any = 2, w: Any = None) -> Any:
    p = checked(p, p > 0, ValueError, "p must be greater than 0")
    return np.where(p == np.inf, _chebyshev(u, v, w), _root(_sum(abs(u - v) ** p, w), p))


def _cosine(u: Any, v: Any, w: Any = None) -> Any:
    lengths = np.sqrt(_sum(u * u, w)) * np.sqrt(_sum(v * v, w))
    return 1 - np.clip(_sum(u * v, w) / lengths, -1, 1)


def _correlation(u: Any, v: Any, w: Any = None) -> Any:
    u, v = (x - (_sum(x, w) / _sum(np.ones_like(x), w))[..., None] for x in (u, v))
    return _cosine(u, v, w)


def _mahalanobis(u: Any, v: Any, VI: Any) -> Any:
    # With both sides moved near the origin first, their images differ without cancelling.
    centre = u.mean(axis=tuple(range(u.ndim - 1)))
    return _root(_sum((u - v) * ((u - centre) @ VI - (v - centre) @ VI)))


def _jensenshannon(u: Any, v: Any) -> Any:
    u, v = (x / x.sum(axis=-1, keepdims=True) for x in (u, v))
    return _root(_sum(sum(on_arrays(rel_entr)(x, (u + v) / 2) for x in (u, v))) / 2)


_METRICS: dict[str, Callable[..., Any]] = {
    "euclidean e eu euclid": lambda u, v, w=None: _root(_sqeuclidean(u, v, w)),
    "sqeuclidean sqe sqeuclid": _sqeuclidean,
    "seuclidean s se": lambda u, v, V: _root(_sqeuclidean(u, v, 1 / V)),
    "cityblock c cb cblock": lambda u, v, w=None: _sum(abs(u - v), w),
    "chebyshev ch cheb cheby chebychev": _chebyshev,
    "minkowski m mi pnorm": _minkowski,
    "cosine cos": _cosine,
    "correlation co": _correlation,
    "mahalanobis mah mahal": _mahalanobis,
    "braycurtis": lambda u, v, w=None: _sum(abs(u - v), w) / _sum(abs(u + v), w),
    "canberra": lambda u, v, w=None: _sum(_share(abs(u - v), abs(u) + abs(v)), w),
    "hamming h ha hamm matching": lambda u, v, w=None: _sum(u != v, w) / _sum(np.ones_like(u), w),
    "jaccard j ja jacc": lambda u, v, w=None: _share(
        _sum((u != 0) != (v != 0), w), _sum((u != 0) | (v != 0), w)
    ),
    "jensenshannon js": _jensenshannon,
}
_BY_NAME = {name: metric for names, metric in _METRICS.items() for name in names.split()}


def _points(value: Any, name: str) -> Any:
    if (points := real(value)).ndim != 2:
        raise error(ValueError, f"{name} must be a 2-dimensional array.")
    return points


def _options(options: dict[str, Any], columns: Any) -> dict[str, Any]:
    shapes = {"w": (columns,), "V": (columns,), "VI": (columns, columns)}
    fitted = {
        name: conformed(wide(value), shapes[name], f"{name} must fit the points")
        if name in shapes
        else value
        for name, value in options.items()
        if value is not None
    }
    if "w" in fitted:
        message = "Input weights should be all non-negative"
        fitted["w"] = checked(fitted["w"], ~(fitted["w"] < 0), ValueError, message)
    return fitted


def _table(first: Any, second: Any, every: Callable[[], Any], metric: Any, options: Any) -> Any:
    """The distances between all pairs. `every()` gives all points, for metrics that need scales."""
    if callable(metric):

        def row(u: Any) -> Any:
            return map_rows(lambda v: call_user(metric, u, v, **options), Rows(second, "XB"), 0)[0]

        return wide(map_rows(row, Rows(first, "XA"), 0)[0])
    if not isinstance(metric, str):
        raise error(TypeError, "2nd argument metric must be a string identifier or a function.")
    if (formula := _BY_NAME.get(metric.lower())) is None:
        if metric.lower() in ("dice", "rogerstanimoto", "russellrao", "sokalsneath", "yule"):
            raise unsupported(f"the metric {metric!r}")
        raise error(ValueError, f"Unknown Distance Metric: {metric}")
    options = _options(options, first.shape[1])
    if formula is _BY_NAME["seuclidean"] and "V" not in options:
        options["V"] = wide(every()).var(axis=0, ddof=1)
    if formula is _mahalanobis and "VI" not in options:
        points, message = wide(every()), "The number of observations is too small"
        points = checked(points, points.shape[0] > points.shape[1], ValueError, message)
        centred = points - points.mean(axis=0)
        options["VI"] = np.linalg.inv(centred.T @ centred / (points.shape[0] - 1))
    pairs = wide(first)[:, None], wide(second)[None]
    return wide(registry.invoke(f"the metric {metric!r}", formula, pairs, options))


@implements("scipy.spatial.distance.cdist")
def _cdist(XA: Any, XB: Any, metric: Any = "euclidean", *, out: Any = None, **options: Any) -> Any:
    first, second = _points(XA, "XA"), _points(XB, "XB")
    message = "XA and XB must have the same number of columns"
    second = conformed(second, (second.shape[0], first.shape[1]), message)
    table = _table(first, second, lambda: np.concatenate([first, second]), metric, options)
    return result_or_out(node_of(table), out, casting="no")


def _above_diagonal(square: Any) -> Any:
    """The upper triangle as a vector. Whole rows are copied, last first, over each other."""
    count = square.shape[0]

    def place(packed: Any, row: tuple[Any, Any]) -> tuple[Any, None]:
        number, values = row
        start = size_of(number * (2 * count - number - 3) >> 1)
        return new_array(UpdateSlice((start,), (1,))(node_of(packed), node_of(values))), None

    blank = filled(max_size(count * (count - 1) // 2, 0) + 1, 0, square.dtype)
    rows = Rows((arange(count), square), "rows")
    return scan(place, blank, rows, "packed", reverse=True)[0][1:].copy()


@implements("scipy.spatial.distance.pdist")
def _pdist(X: Any, metric: Any = "euclidean", *, out: Any = None, **options: Any) -> Any:
    points = _points(X, "X")
    table = _table(points, points, lambda: points, metric, options)
    return result_or_out(node_of(_above_diagonal(table)), out, casting="no")


@implements("scipy.spatial.distance.squareform")
def _squareform(X: Any, force: str = "no", checks: bool = True) -> Any:
    X = real(X)
    if X.ndim not in {"tomatrix": (1,), "tovector": (2,)}.get(force.lower(), (1, 2)):
        raise error(ValueError, f"squareform cannot take {X.ndim} dimensions with force={force!r}")
    if X.ndim == 2:
        X = conformed(X, (X.shape[0],) * 2, "The matrix argument must be square")
        if checks:
            X = checked(X, X == X.T, ValueError, "Distance matrix 'X' must be symmetric.")
            X = checked(
                X, X.diagonal() == 0, ValueError, "Distance matrix 'X' diagonal must be zero."
            )
        return _above_diagonal(X)
    count = max_size(np.ceil(np.sqrt(2 * X.shape[0])).astype(np.int64), 1)
    message = "Incompatible vector size. It must be a binomial coefficient n choose 2"
    X = checked(X, count * (count - 1) == 2 * X.shape[0], ValueError, message)
    rows, columns = arange(count)[:, None], arange(count)
    low, high = np.minimum(rows, columns), np.maximum(rows, columns)
    at = np.where(low == high, 0, low * (2 * count - low - 3) // 2 + high)
    return np.concatenate([np.zeros(1, X.dtype), X])[at]
