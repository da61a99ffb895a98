"""Weighted means, covariances and correlations."""

from __future__ import annotations

from typing import Any

import numpy as np

from traceonce._numpy.composing import checked, conformed, decide_rare, filled
from traceonce._numpy.registry import implements
from traceonce._numpy.values import MISSING, as_array, axes_of, error

_NEEDS_AXIS = "Axis must be specified when shapes of a and weights differ."
_MISFIT = "Shape of weights must be consistent with shape of a along specified axis"


def weights_for(a: Any, weights: Any, axis: Any) -> Any:
    """Weights for all of an array or for some of its axes, shaped to broadcast against it."""
    weights, axes = as_array(weights), axes_of(axis, a.ndim)
    if weights.ndim == a.ndim:
        if axis is None and a.ndim:
            for own, size in zip(weights.shape, a.shape, strict=True):
                weights = checked(weights, own == size, TypeError, _NEEDS_AXIS)
        return conformed(weights, a.shape, _MISFIT)
    if axis is None:
        raise error(TypeError, _NEEDS_AXIS)
    weights = conformed(weights, [a.shape[at] for at in axes], _MISFIT)
    others = [at for at in range(a.ndim) if at not in axes]
    return np.expand_dims(weights.transpose(np.argsort(axes)), others)


@implements(np.average)
def _average(
    a: Any,
    axis: Any = None,
    weights: Any = None,
    returned: bool = False,
    *,
    keepdims: Any = MISSING,
) -> Any:
    a = as_array(a)
    if weights is None:
        mean, total = a.mean(axis, keepdims=keepdims), np.size(a, axis)
    else:
        weights = weights_for(a, weights, axis)
        dtype = np.result_type(a, weights, *[np.float64] * (a.dtype.kind in "biu"))
        total = weights.sum(axis, dtype, keepdims=keepdims)
        message = "Weights sum to zero, can't be normalized"
        total = checked(total, total != 0, ZeroDivisionError, message)
        mean = np.multiply(a, weights, dtype=dtype).sum(axis, keepdims=keepdims) / total
    return (mean, filled(mean.shape, total, mean.dtype)[()]) if returned else mean


def _variables(data: Any, rowvar: Any) -> Any:
    """A matrix with a row for each variable."""
    array = as_array(data)
    if array.ndim > 2:
        raise error(ValueError, "the data has more than 2 dimensions")
    return array.T if array.ndim == 2 and not rowvar else np.atleast_2d(array)


def _observation_weights(given: Any, name: str, count: Any) -> Any:
    weights = as_array(given).astype(np.float64)
    if weights.ndim > 1:
        raise error(RuntimeError, f"cannot handle multidimensional {name}")
    message = f"incompatible numbers of samples and {name}"
    weights = checked(weights, weights.shape[0] == count, RuntimeError, message)
    return checked(weights, ~(weights < 0), ValueError, f"{name} cannot be negative")


def _covariances(
    m: Any, y: Any, rowvar: Any, ddof: Any, fweights: Any, aweights: Any, dtype: Any
) -> Any:
    parts = [_variables(m, rowvar)]
    if y is not None:
        if not rowvar and np.ndim(y) == 2:  # NumPy takes a single row for one variable.
            rowvar, y = decide_rare(np.shape(y)[0] == 1, y, "the covariance of one observation")
        parts.append(_variables(y, rowvar))
    dtype = np.result_type(*parts, np.float64) if dtype is None else dtype
    rows = np.concatenate(parts, dtype=dtype, casting="unsafe")
    count, weights = rows.shape[1], None
    if fweights is not None:
        weights = _observation_weights(fweights, "fweights", count)
        weights = checked(
            weights, weights == np.rint(weights), TypeError, "fweights must be integer"
        )
    if aweights is not None:
        trust = _observation_weights(aweights, "aweights", count)
        weights = trust if weights is None else weights * trust
    freedom = (count if weights is None else weights.sum()) - (
        ddof if aweights is None else ddof * np.average(trust, weights=weights)
    )
    centred = rows - _average(rows, 1, weights, keepdims=True).astype(dtype)
    products = centred @ (centred if weights is None else centred * weights).T.conj()
    return (products / np.maximum(as_array(freedom), 0.0)).astype(products.dtype)


@implements(np.cov)
def _cov(
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    ddof = int(not bias) if ddof is None else ddof
    ddof = checked(ddof, ddof % 1 == 0, ValueError, "ddof must be integer")
    matrix = _covariances(m, y, rowvar, ddof, fweights, aweights, dtype)
    is_alone = y is None and matrix.shape[0] == 1
    is_alone, matrix = decide_rare(is_alone, matrix, "the covariance of one variable")
    return matrix[0, 0, ...] if is_alone else matrix


@implements(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: Any = True, *, dtype: Any = None) -> Any:
    matrix = _cov(x, y, rowvar, dtype=dtype)
    if not matrix.ndim:
        return matrix / matrix
    spreads = np.sqrt(np.diagonal(matrix).real)
    ratios = matrix / spreads[:, None] / spreads
    # Only rounding leads beyond 1. At 1 itself, `clip` would halve the derivative.
    return np.where(abs(ratios) > 1, np.sign(ratios), ratios)
