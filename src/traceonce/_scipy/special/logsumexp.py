"""`logsumexp` and `softmax`: sums of exponentials, shifted so that they cannot overflow."""

from __future__ import annotations

from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import node_of
from traceonce._ir.ops.elementwise import stop_gradient
from traceonce._numpy.registry import implements
from traceonce._numpy.values import as_array, common_dtype, result
from traceonce._scipy.special.functions import real


def _fixed(x: Any) -> Any:
    return result(stop_gradient(node_of(x)))


def _largest(x: Any, axis: Any, **options: Any) -> Any:
    """The maximum to shift by. It cancels out of the result, so it needs no derivative."""
    return _fixed(x.max(axis, keepdims=True, **options))


def _or_zero(largest: Any) -> Any:
    return np.where(np.isfinite(largest), largest, 0)


@implements("scipy.special.logsumexp")
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    dtype = common_dtype(a, 0.0 if b is None else b, 0.0)
    a = np.atleast_1d(real(a).astype(dtype))
    if b is not None:
        a, b = np.broadcast_arrays(a, real(b).astype(dtype))
    largest = _largest(a if b is None else np.where(b == 0, -np.inf, a), axis, initial=-np.inf)
    # A sum of nothing but zeros stays 0 as `a` moves, and must not pass on a derivative of 0 / 0.
    shift, is_empty = _or_zero(largest), largest == -np.inf
    terms = np.exp(a - shift)
    if b is None:
        # With the largest term left out, the rest count even if they are below its last digit.
        is_top = (a == shift).astype(dtype)
        rest = (terms - is_top).sum(axis, keepdims=True) + (is_top.sum(axis, keepdims=True) - 1)
        logarithm = np.where(is_empty, -np.inf, np.log1p(np.where(is_empty, 0, rest)))
        sign = np.sign(rest + 1)
    else:
        # A term with no weight is kept if it is finite, for the derivative by that weight.
        terms = np.where((b == 0) & ~np.isfinite(terms), 0, terms)
        total, by_weights = ((b * x).sum(axis, keepdims=True) for x in (terms, _fixed(terms)))
        size = np.where(is_empty, 1, abs(total) if return_sign else total)
        logarithm, sign = np.where(is_empty, np.log(by_weights), np.log(size)), np.sign(total)
    value, sign = (x if keepdims else x.squeeze(axis)[()] for x in (logarithm + shift, sign))
    return (value, sign) if return_sign else value


@implements("scipy.special.softmax")
def _softmax(x: Any, axis: Any = None) -> Any:
    x = real(x)
    terms = np.exp(x - _largest(x, axis))
    return terms / terms.sum(axis, keepdims=True)


@implements("scipy.special.log_softmax")
def _log_softmax(x: Any, axis: Any = None) -> Any:
    x = real(x)
    shifted = x - _or_zero(_largest(x, axis))
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@implements("scipy.special.softplus")
def _softplus(x: Any, **options: Any) -> Any:
    return np.logaddexp(0, as_array(x), **options)
