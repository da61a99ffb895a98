"""Norms of vectors and matrices, and the condition numbers that they give."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from traceonce._frontend.tracer.tracer import node_of
from traceonce._ir.graph import sizes
from traceonce._ir.graph.types import FLOAT64
from traceonce._ir.ops.elementwise import convert
from traceonce._ir.ops.linalg.functions import inverse_of
from traceonce._numpy.linalg import checked
from traceonce._numpy.registry import implements
from traceonce._numpy.values import as_array, at_least, axes_of, error, new_array, require


def _inexact(x: Any) -> Any:
    x = as_array(x)
    return x if x.dtype.kind in "fc" else x.astype(float)


def _extreme(sign: float, magnitudes: Any, axis: Any, keepdims: bool) -> Any:
    if sign > 0:
        return magnitudes.max(axis, keepdims=keepdims, initial=0)
    return magnitudes.min(axis, keepdims=keepdims)


@implements(np.linalg.vector_norm)
def _vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    x = _inexact(x)
    if isinstance(ord, str):
        raise error(ValueError, f"Invalid norm order {ord!r} for vectors")
    if ord is None or ord == 2:
        squares = x * x if x.dtype.kind == "f" else x.real * x.real + x.imag * x.imag
        return np.sqrt(np.sum(squares, axis, keepdims=keepdims))
    size = abs(x)
    if ord in (math.inf, -math.inf):
        return _extreme(ord, size, axis, keepdims)
    if ord in (0, 1):
        return np.sum(size if ord else x != 0, axis, size.dtype, keepdims=keepdims)
    total = np.sum((size**ord).astype(size.dtype), axis, keepdims=keepdims)
    return (total ** (1 / ord)).astype(size.dtype)


@implements(np.linalg.matrix_norm)
def _matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = _inexact(x)
    axes = axes_of(axis, x.ndim)
    if len(axes) == 1 or (ord is None and axis is None):
        return _vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise error(ValueError, "Improper number of dimensions to norm.")
    if ord in (None, "fro", "f"):
        return _vector_norm(x, axis=axes, keepdims=keepdims)
    if ord in (1, -1, math.inf, -math.inf):
        sums = abs(x).sum(axes[0] if abs(ord) == 1 else axes[1], keepdims=True)
        return _extreme(ord, sums, axes, keepdims)
    if ord not in (2, -2, "nuc"):
        raise error(ValueError, "Invalid norm order for matrices.")
    values = np.linalg.svdvals(np.moveaxis(x, axes, (-2, -1)))
    found = values.sum(-1) if ord == "nuc" else _extreme(ord, values, -1, keepdims=False)
    return np.expand_dims(found, axes) if keepdims else found


@implements(np.linalg.cond)
def _cond(x: Any, p: Any = None) -> Any:
    matrix = checked.matrices(node_of(x := _inexact(x)))
    is_filled = at_least(sizes.product(matrix.shape[-2:]), 1)
    if p in (None, 2, -2):
        values = np.linalg.svdvals(x)
        top, bottom = values.max(-1, initial=0), values.min(-1, initial=math.inf)
        ratio = bottom / top if p == -2 else top / bottom
    else:
        working = convert(checked.square(matrix), np.result_type(matrix.dtype, FLOAT64))
        ratio = _matrix_norm(x, ord=p) * _matrix_norm(new_array(inverse_of(working)), ord=p)
    is_singular = np.isnan(ratio) & ~np.isnan(x).any((-2, -1))
    found = node_of(np.where(is_singular, math.inf, ratio).astype(x.real.dtype))
    message = "cond is not defined on empty arrays"
    return new_array(require(found, is_filled, LinAlgError, message))[()]
