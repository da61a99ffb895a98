"""Logic functions: whether arrays are equal or close. The logical ufuncs are in `math/`."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import Kind, kind_of
from traceonce._numpy.composing import at_least_rank, can_hold_nan, on_axis
from traceonce._numpy.registry import implements
from traceonce._numpy.values import as_array


@implements(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    x, y, rtol, atol = (v if kind_of(v) is Kind.PYTHON else as_array(v) for v in (a, b, rtol, atol))
    y = y * 1.0 if kind_of(y) is Kind.PYTHON or not can_hold_nan(y) else y
    is_close = np.less_equal(abs(x - y), atol + rtol * abs(y)) & np.isfinite(y) | (x == y)
    return is_close | np.isnan(x) & np.isnan(y) if equal_nan else is_close


@implements(np.allclose)
def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    return np.all(_isclose(a, b, rtol, atol, equal_nan)).item()


def _same_part(x: Any, y: Any, fits: list[Any], equal_nan: Any = False) -> Any:
    """Whether the shapes fit and the elements are equal. Axes that do not fit are emptied."""
    if any(each is False for each in fits):
        return False
    for axis, (m, n, is_fit) in enumerate(zip(x.shape, y.shape, fits, strict=True)):
        if is_fit is not True:
            x, y = x[on_axis(axis, slice(m * is_fit))], y[on_axis(axis, slice(n * is_fit))]
    same = (x == y) | np.isnan(x) & np.isnan(y) if equal_nan else x == y
    return functools.reduce(operator.and_, fits, np.all(same)).item()


@implements(np.array_equal)
def _array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    x, y = as_array(a1), as_array(a2)
    if x.ndim != y.ndim:
        return False
    return _same_part(x, y, list(map(operator.eq, x.shape, y.shape)), equal_nan)


@implements(np.array_equiv)
def _array_equiv(a1: Any, a2: Any) -> Any:
    rank = max(as_array(each).ndim for each in (a1, a2))
    x, y = (at_least_rank(each, rank) for each in (a1, a2))
    fits = [(m == n) | (m == 1) | (n == 1) for m, n in zip(x.shape, y.shape, strict=True)]
    return _same_part(x, y, fits)
