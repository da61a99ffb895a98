"""Rounding to decimals, and clipping."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import Tracer, node_of
from traceonce._ir.ops.complex_numbers import make_complex
from traceonce._numpy.registry import implements
from traceonce._numpy.values import as_array, common_dtype, result_or_out


@implements(np.clip)
def _clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    array = as_array(a)
    ends = {
        np.maximum: min if a_min is None else a_min,
        np.minimum: max if a_max is None else a_max,
    }
    bounds = {ufunc: end for ufunc, end in ends.items() if end is not None}
    dtype = common_dtype(array, *bounds.values())
    clipped = array.astype(dtype)[()]
    for ufunc, end in bounds.items():
        if end.__class__ is int and dtype.kind in "iu":  # A bound beyond the dtype does nothing.
            limits = np.iinfo(dtype)
            limit = limits.min if ufunc is np.maximum else limits.max
            if not isinstance(end, Tracer):
                end = limit if ufunc(np.array(end, object), limit) == limit else end
            elif limit < 2**63:
                end = ufunc(end, limit).item()
        clipped = ufunc(clipped, end)
    if out is None:
        return clipped
    np.copyto(out, clipped)
    return out


@implements(method="clip")
def _clip_method(self: Any, min: Any = None, max: Any = None, out: Any = None) -> Any:
    return _clip(self, min, max, out)


@implements(np.round, np.around, method="round")
def _round(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    array, decimals = as_array(a), operator.index(decimals)
    scale = 10.0 ** abs(decimals)
    if array.dtype.kind == "c":
        sides = (node_of(_round(part, decimals)) for part in (array.real, array.imag))
        return result_or_out(make_complex(*sides), out, [a], "same_kind")
    if array.dtype.kind in "iu":
        rounded = array if decimals >= 0 else (np.rint(array / scale) * scale).astype(array.dtype)
    elif decimals == 0:
        rounded = np.rint(array)
    else:
        rounded = np.rint(array * scale) / scale if decimals > 0 else np.rint(array / scale) * scale
    return result_or_out(node_of(rounded), out, [a], "same_kind")


@implements(np.fix)
def _fix(x: Any, out: Any = None) -> Any:
    return np.trunc(x, out=out)
