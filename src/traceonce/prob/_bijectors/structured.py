"""Bijectors of vectors and matrices.

Where an image has more entries than freedoms, its Jacobian is that of the free entries: all but
the last of a simplex, and those below the diagonal of a correlation factor. Densities on these
sets are over the same entries.
"""

from __future__ import annotations

import math
import operator
from typing import Any, ClassVar

import numpy as np

from traceonce.extend import error, rule_for
from traceonce.prob._bijectors.base import Bijector
from traceonce.prob._maths import (
    Shape,
    arange,
    check_trailing_shape,
    cholesky,
    identity,
    log_expit,
    log_softmax,
)

_solve_triangular = rule_for("scipy.linalg.solve_triangular")


class _OfVectors(Bijector):
    forward_min_event_ndims = 1

    def __init__(self, *, name: str | None = None) -> None:
        super().__init__(name=name)


class Ascending(_OfVectors):
    """Onto increasing vectors: the first entry is kept, and the rest are logs of the steps."""

    def _forward(self, x: Any) -> Any:
        return np.cumsum(np.concatenate([x[..., :1], np.exp(x[..., 1:])], axis=-1), axis=-1)

    def _inverse(self, y: Any) -> Any:
        return np.concatenate([y[..., :1], np.log(y[..., 1:] - y[..., :-1])], axis=-1)

    def _log_det(self, x: Any) -> Any:
        return x[..., 1:].sum(axis=-1)


class _OntoSimplex(_OfVectors):
    def _log_forward(self, x: Any) -> Any:
        raise NotImplementedError

    def _forward(self, x: Any) -> Any:
        return np.exp(self._log_forward(x))

    def _log_det(self, x: Any) -> Any:
        return self._log_forward(x).sum(axis=-1)

    def _inverse_log_det(self, y: Any) -> Any:
        return -np.log(y).sum(axis=-1)

    def _forward_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] + 1)

    def _inverse_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)

    def _misses(self, y: Any) -> Any:
        return (y <= 0).any(axis=-1) | is_not_one(y.sum(axis=-1))


class SoftmaxCentered(_OntoSimplex):
    """Onto the simplex: the softmax of the vector with a zero appended."""

    def _log_forward(self, x: Any) -> Any:
        return log_softmax(np.concatenate([x, _zero_column(x)], axis=-1))

    def _inverse(self, y: Any) -> Any:
        return np.log(y[..., :-1]) - np.log(y[..., -1:])


class IteratedSigmoidCentered(_OntoSimplex):
    """Onto the simplex: each entry breaks a share off what is left. Zeros give equal shares."""

    def _log_forward(self, x: Any) -> Any:
        odds, zero = x - _log_remaining(x), _zero_column(x)
        taken = log_expit(odds)
        left = np.cumsum(log_expit(-odds), axis=-1)
        return np.concatenate([taken, zero], axis=-1) + np.concatenate([zero, left], axis=-1)

    def _inverse(self, y: Any) -> Any:
        left = np.cumsum(y[..., :0:-1], axis=-1)[..., ::-1]
        return np.log(y[..., :-1]) - np.log(left) + _log_remaining(left)


def _log_remaining(x: Any) -> Any:
    return np.log(x.shape[-1] - arange(x.shape[-1])).astype(x.dtype)


def _zero_column(x: Any) -> Any:
    return np.zeros_like(x, shape=(*x.shape[:-1], 1))


def is_not_one(total: Any) -> Any:
    """Beyond what rounding explains, even if the terms were once float32."""
    return abs(total - 1) > 1e-5


class CorrelationCholesky(_OfVectors):
    """From `n (n - 1) / 2` numbers onto the Cholesky factors of `n` by `n` correlation matrices.

    The numbers go below a diagonal of ones, and each row is then scaled to length 1.
    """

    inverse_min_event_ndims = 2

    def _forward(self, x: Any) -> Any:
        rows = self._rows(x)
        return rows / np.sqrt((rows * rows).sum(axis=-1, keepdims=True))

    def _inverse(self, y: Any) -> Any:
        size = operator.index(self._square(y).shape[-1])
        places = _places(size)
        rows, columns = np.nonzero(np.tri(size, k=-1, dtype=bool))
        order = np.argsort(places[rows, columns])
        return (y / diagonal(y)[..., None])[..., rows[order], columns[order]]

    def _log_det(self, x: Any) -> Any:
        rows = self._rows(x)
        return -0.5 * (_row_powers(rows) * np.log((rows * rows).sum(axis=-1))).sum(axis=-1)

    def _inverse_log_det(self, y: Any) -> Any:
        return -(_row_powers(self._square(y)) * np.log(diagonal(y))).sum(axis=-1)

    def _forward_shape(self, shape: Shape) -> Shape:
        count = operator.index(shape[-1])
        size = (1 + math.isqrt(1 + 8 * count)) // 2
        if size * (size - 1) != 2 * count:
            message = f"{self._label} takes n (n - 1) / 2 numbers for some n, and not {count}"
            raise error(ValueError, message)
        return (*shape[:-1], size, size)

    def _inverse_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], shape[-1] * (shape[-1] - 1) // 2)

    def _misses(self, y: Any) -> Any:
        is_wrong = is_not_one((y * y).sum(axis=-1)) | (diagonal(self._square(y)) <= 0)
        return is_wrong.any(axis=-1) | (np.triu(y, 1) != 0).any(axis=(-2, -1))

    def _rows(self, x: Any) -> Any:
        size = self._forward_shape(x.shape)[-1]
        zero = _zero_column(x)
        return np.concatenate([x, zero + 1, zero], axis=-1)[..., _places(size)]

    def _square(self, y: Any) -> Any:
        return check_trailing_shape(y, y.shape[-1:] * 2, f"the output of {self._label}")


class Correlation(CorrelationCholesky):
    """From `n (n - 1) / 2` numbers onto the correlation matrices, by way of their factors."""

    def _forward(self, x: Any) -> Any:
        return correlations_of(super()._forward(x))

    def _inverse(self, y: Any) -> Any:
        return super()._inverse(cholesky(self._square(y)))

    def _log_det(self, x: Any) -> Any:
        return super()._log_det(x) + log_volume_of_square(super()._forward(x))

    _inverse_log_det = Bijector._inverse_log_det

    def _misses(self, y: Any) -> Any:
        is_skew = is_not_one(1 + self._square(y) - y.mT).any(axis=(-2, -1))
        return is_skew | (is_not_one(diagonal(y)) | np.isnan(diagonal(cholesky(y)))).any(axis=-1)


def correlations_of(factor: Any) -> Any:
    """With a diagonal of exact ones, which a summary then knows for constants."""
    return np.where(identity(factor.shape[-1]), 1, factor @ factor.mT)


def log_volume_of_square(factor: Any) -> Any:
    """The log Jacobian of `correlations_of`, over the entries below the diagonal."""
    later = (factor.shape[-1] - 1 - arange(factor.shape[-1])).astype(factor.dtype)
    return (later * np.log(diagonal(factor))).sum(axis=-1)


def _places(size: int) -> Any:
    """For each entry of a factor, its place among the free numbers followed by a 1 and a 0.

    They are laid out in the spiral that TensorFlow Probability uses.
    """
    count = size * (size - 1) // 2
    numbers = np.arange(count)
    places = np.full((size, size), count + 1)
    spiral = np.concatenate([numbers[size - 1 :], numbers[::-1]]).reshape(size - 1, size - 1)
    places[1:, :-1] = np.where(np.tri(size - 1, dtype=bool), spiral, count + 1)
    np.fill_diagonal(places, count)
    return places


def _row_powers(matrix: Any) -> Any:
    return (arange(matrix.shape[-1]) + 2).astype(matrix.dtype)


def diagonal(matrix: Any) -> Any:
    return np.diagonal(matrix, axis1=-2, axis2=-1)


class ScaleMatvecTriL(_OfVectors):
    """`y = scale_tril @ x`. What lies above the diagonal is ignored."""

    scale_tril: Any
    _RANKS: ClassVar = {"scale_tril": 2}
    _is_affine = True

    def __init__(self, scale_tril: Any, *, name: str | None = None) -> None:
        Bijector.__init__(self, name=name, scale_tril=scale_tril)

    def _forward(self, x: Any) -> Any:
        factor = np.tril(self._fitted(x))
        return x @ factor.T if factor.ndim == 2 else (factor @ x[..., None])[..., 0]

    def _inverse(self, y: Any) -> Any:
        # A solve would raise at a zero on the diagonal, where a division gives NaN.
        factor = self._fitted(y)
        is_singular = (diagonal(factor) == 0).any(axis=-1)
        factor = np.where(is_singular[..., None, None], 1, factor)
        if factor.ndim == 2:  # One solve serves all the vectors.
            columns = y.reshape(math.prod(y.shape[:-1]), y.shape[-1]).T
            x = _solve_triangular(factor, columns, lower=True, check_finite=False).T.reshape(
                y.shape
            )
        else:
            x = _solve_triangular(factor, y[..., None], lower=True, check_finite=False)[..., 0]
        return np.where(is_singular[..., None], np.nan, x)

    def _log_det(self, x: Any) -> Any:
        return np.log(abs(diagonal(self._fitted(x)))).sum(axis=-1)

    def _fitted(self, vectors: Any) -> Any:
        return check_trailing_shape(self.scale_tril, vectors.shape[-1:] * 2, "scale_tril")
