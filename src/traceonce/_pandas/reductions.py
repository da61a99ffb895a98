"""pandas' reductions, of an array along an axis or all of them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._pandas.base import numeric, unsupported


def _skipping(plain: Any, skipping: Any, values: Any, axis: Any, skipna: bool) -> Any:
    return (skipping if skipna and values.dtype.kind == "f" else plain)(values, axis)


def _count(values: Any, axis: Any, skipna: bool) -> Any:
    return np.sum(values == values, axis)


def _extreme(plain: Any, skipping: Any, values: Any, axis: Any, skipna: bool) -> Any:
    if values.dtype.kind != "f":
        if values.size == 0:  # pandas gives NaN, which has another dtype.
            raise unsupported("the least or greatest of no integers")
        return plain(values, axis)
    if skipna:
        return skipping(values, axis, initial=np.nan)
    found = plain(values, axis, initial=np.inf if plain is np.min else -np.inf)
    return np.where(values.size > 0, found, np.nan)[()]


def _position(plain: Any, skipping: Any, values: Any, axis: Any, skipna: bool) -> Any:
    if not skipna or values.ndim != 1:
        raise unsupported(f"this use of {plain.__name__}")
    return skipping(values)


def _truth(plain: Any, values: Any, axis: Any, skipna: bool) -> Any:
    return plain((values != 0) & (values == values) if skipna and plain is np.any else values, axis)


def _median(values: Any, axis: Any, skipna: bool) -> Any:
    floats = values if values.dtype.kind == "f" else values.astype(float)
    return (np.nanmedian if skipna else np.median)(floats, axis)


def _dispersion(skipping: Any, values: Any, axis: Any, skipna: bool, ddof: Any = 1) -> Any:
    found = skipping(values.astype(float), axis, ddof=ddof)
    found = found if skipna else np.where(np.isnan(values).any(axis), np.nan, found)[()]
    return found.astype(values.dtype) if values.dtype.kind == "f" else found


REDUCTIONS: dict[str, Callable[..., Any]] = {
    "sum": functools.partial(_skipping, np.sum, np.nansum),
    "prod": functools.partial(_skipping, np.prod, np.nanprod),
    "mean": functools.partial(_skipping, np.mean, np.nanmean),
    "min": functools.partial(_extreme, np.min, np.nanmin),
    "max": functools.partial(_extreme, np.max, np.nanmax),
    "argmin": functools.partial(_position, np.argmin, np.nanargmin),
    "argmax": functools.partial(_position, np.argmax, np.nanargmax),
    "any": functools.partial(_truth, np.any),
    "all": functools.partial(_truth, np.all),
    "var": functools.partial(_dispersion, np.nanvar),
    "std": functools.partial(_dispersion, np.nanstd),
    "median": _median,
    "count": _count,
}


def reduce(name: str, values: Any, axis: Any, options: dict[str, Any]) -> Any:
    known = {"count": (), "var": ("skipna", "ddof"), "std": ("skipna", "ddof")}
    if unknown := options.keys() - set(known.get(name, ("skipna",))):
        raise unsupported(f"{name} with {min(unknown)}=")
    skipna = options.get("skipna", True)
    if type(skipna) is not bool:
        raise unsupported(f"{name} with a skipna that is not a constant bool")
    return REDUCTIONS[name](numeric(values, name), axis, **options | {"skipna": skipna})
