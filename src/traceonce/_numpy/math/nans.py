"""Reductions that ignore NaN, and the functions that test for or replace special values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import Kind, kind_of, node_of
from traceonce._numpy.composing import can_hold_nan, checked, dtype_of
from traceonce._numpy.registry import implements
from traceonce._numpy.values import MISSING, as_array, error, result_or_out, writable


def _replaced(a: Any, value: float) -> Any:
    array = as_array(a)
    return np.where(np.isnan(array), value, array) if can_hold_nan(array) else array


def _counted(array: Any, where: Any) -> Any:
    """The mask of the elements that take part in a reduction."""
    return ~np.isnan(array) if where is MISSING else ~np.isnan(array) & where


def _with_neutral(function: Callable[..., Any], neutral: int) -> Callable[..., Any]:
    return lambda a, *args, **options: function(_replaced(a, neutral), *args, **options)


implements(np.nansum)(_with_neutral(np.sum, 0))
implements(np.nanprod)(_with_neutral(np.prod, 1))
implements(np.nancumsum)(_with_neutral(np.cumsum, 0))
implements(np.nancumprod)(_with_neutral(np.cumprod, 1))


def _extreme(plain: Callable[..., Any], combine: np.ufunc, neutral: float) -> Callable[..., Any]:
    def function(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = MISSING,
        initial: Any = MISSING,
        where: Any = MISSING,
    ) -> Any:
        array = as_array(a)
        if not can_hold_nan(array):
            return plain(array, axis, out, keepdims, initial, where)
        start = MISSING if initial is MISSING else neutral
        found = plain(_replaced(array, neutral), axis, None, keepdims, start, where)
        found = np.where(_counted(array, where).any(axis, keepdims=keepdims), found, np.nan)
        if initial is not MISSING:
            found = combine(found, initial, dtype=found.dtype)
        return result_or_out(node_of(found), out, [a])

    return function


def _position(plain: Callable[..., Any], neutral: float) -> Callable[..., Any]:
    def function(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = MISSING) -> Any:
        found = plain(_replaced(a, neutral), axis, keepdims=keepdims)
        has_number = ~np.isnan(a).all(axis)
        return result_or_out(node_of(checked(found, has_number, ValueError, "All-NaN slice")), out)

    return function


implements(np.nanmax)(_extreme(np.max, np.fmax, -np.inf))
implements(np.nanmin)(_extreme(np.min, np.fmin, np.inf))
implements(np.nanargmax)(_position(np.argmax, -np.inf))
implements(np.nanargmin)(_position(np.argmin, np.inf))


@implements(np.nanmean)
def _nanmean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = MISSING,
    *,
    where: Any = MISSING,
) -> Any:
    dtype_of(np.nanmean, a, dtype=dtype)
    return np.mean(a, axis, dtype, out, keepdims, where=_counted(as_array(a), where))


def _variance_rule(plain: Callable[..., Any]) -> Callable[..., Any]:
    def function(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: Any = MISSING,
        *,
        where: Any = MISSING,
        mean: Any = MISSING,
        correction: Any = MISSING,
    ) -> Any:
        dtype_of(np.nanvar, a, dtype=dtype)
        array, counted = _replaced(a, 0), _counted(as_array(a), where)
        options = {"where": counted, "mean": mean, "correction": correction}
        found = plain(array, axis, dtype, None, ddof, keepdims, **options)
        if can_hold_nan(array):
            lost = ddof if correction is MISSING else correction
            found = np.where(counted.sum(axis, keepdims=keepdims) > lost, found, np.nan)
        return result_or_out(node_of(found), out, [a])

    return function


implements(np.nanvar)(_variance_rule(np.var))
implements(np.nanstd)(_variance_rule(np.std))


@implements(np.nan_to_num)
def _nan_to_num(
    x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    is_in_place = not copy and kind_of(x) is Kind.ARRAY
    array: Any = writable(x) if is_in_place else np.copy(as_array(x))
    if can_hold_nan(array):
        limits = np.finfo(array.dtype)
        high = limits.max if posinf is None else posinf
        low = limits.min if neginf is None else neginf
        for part in (array.real, array.imag) if array.dtype.kind == "c" else (array,):
            for value, where in [
                (nan, np.isnan(part)),
                (high, part == np.inf),
                (low, part == -np.inf),
            ]:
                np.copyto(part, value, where=where)
    return array if array.ndim else as_array(array)[()]


def _is_infinity(infinity: float) -> Callable[..., Any]:
    def function(x: Any, out: Any = None) -> Any:
        if np.iscomplexobj(x):
            raise error(TypeError, "the sign of a complex infinity would be ambiguous")
        return np.equal(as_array(x), infinity, out=out)

    return function


implements(np.isposinf)(_is_infinity(np.inf))
implements(np.isneginf)(_is_infinity(-np.inf))
