"""Distributions of vectors and matrices."""

from __future__ import annotations

import math
import operator
from typing import Any, ClassVar, Unpack

import numpy as np

from traceonce.extend import error
from traceonce.prob._bijectors.structured import IteratedSigmoidCentered, ScaleMatvecTriL, diagonal
from traceonce.prob._distributions.base import Distribution, Options, Terms
from traceonce.prob._distributions.continuous import LOG_ROOT_TWO_PI, off_zero
from traceonce.prob._distributions.supports import (
    POSITIVE,
    REAL,
    Arrays,
    CorrelationFactors,
    Simplex,
    Violation,
)
from traceonce.prob._maths import (
    Shape,
    arange,
    check_trailing_shape,
    full,
    gammaln,
    log_softmax,
    xlogy,
)
from traceonce.prob._parameterized import given
from traceonce.random import Generator


class Dirichlet(Distribution):
    """Shares that sum to 1, with means in proportion to the last axis of `concentration`."""

    concentration: Any
    support = Simplex()
    _DOMAINS: ClassVar = {"concentration": Arrays(POSITIVE, 1)}

    def __init__(self, concentration: Any, **options: Unpack[Options]) -> None:
        super().__init__(options, concentration=concentration)

    @property
    def event_shape(self) -> Shape:
        return tuple(self.concentration.shape[-1:])

    @property
    def _log_constant(self) -> Any:
        return gammaln(self.concentration.sum(axis=-1)) - gammaln(self.concentration).sum(axis=-1)

    def _terms(self, x: Any) -> Terms:
        return xlogy(self.concentration - 1, x).sum(axis=-1), self._log_constant

    def _free_terms(self, free: Any) -> tuple[Any, Terms]:
        logs = IteratedSigmoidCentered()._log_forward(free)
        return np.exp(logs), ((self.concentration * logs).sum(axis=-1), self._log_constant)

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        # The logs of gamma draws, since those of a small concentration could all underflow.
        whole = (*shape, *self.event_shape)
        logs = np.log(rng.standard_gamma(self.concentration + 1, whole))
        logs = logs - rng.standard_exponential(whole) / self.concentration
        return off_zero(np.exp(log_softmax(logs)), self.dtype)

    def _mean(self) -> Any:
        return self.concentration / self.concentration.sum(axis=-1, keepdims=True)

    def _variance(self) -> Any:
        return diagonal(self._covariance())

    def _covariance(self) -> Any:
        mean, total = self._mean(), self.concentration.sum(axis=-1)
        spread = mean[..., None] * (identity(mean.shape[-1]) - mean[..., None, :])
        return spread / (total[..., None, None] + 1)


def identity(size: Any) -> Any:
    """As bools, which take the dtype of whatever they meet."""
    return arange(size)[:, None] == arange(size)


class MultivariateNormalTriL(Distribution):
    """The normal with mean `loc` and covariance `L @ L.T`, where `L = np.tril(scale_tril)`.

    Without `loc` the mean is zero, and without `scale_tril` the covariance is the identity.
    """

    loc: Any = None
    scale_tril: Any = None
    support = Arrays(REAL, 1)
    _DOMAINS: ClassVar = {"loc": Arrays(REAL, 1), "scale_tril": Arrays(REAL, 2)}

    def __init__(self, loc: Any = None, scale_tril: Any = None, **options: Unpack[Options]) -> None:
        if loc is None and scale_tril is None:
            raise error(ValueError, "MultivariateNormalTriL needs loc, scale_tril or both")
        super().__init__(options, **given(loc=loc, scale_tril=scale_tril))

    def _ranks(self) -> dict[str, int]:
        is_one_number = self.scale_tril is not None and not np.ndim(self.loc)
        return {"loc": 0 if is_one_number else 1, "scale_tril": 2}

    @property
    def event_shape(self) -> Shape:
        return tuple((self.loc if self.scale_tril is None else self.scale_tril).shape[-1:])

    @property
    def _scale(self) -> ScaleMatvecTriL:
        what = f"scale_tril of {self._label}"
        return ScaleMatvecTriL(check_trailing_shape(self.scale_tril, self.event_shape * 2, what))

    def _parameter_violations(self, *, of_draws: bool = False) -> list[Violation]:
        if self.scale_tril is None or of_draws:
            return []
        return [Violation((diagonal(self.scale_tril) == 0).any(axis=-1), "scale_tril is singular")]

    def _terms(self, x: Any) -> Terms:
        z = x - self._mean()
        constant = full((), -LOG_ROOT_TWO_PI * self.event_shape[0], x.dtype)
        if self.scale_tril is not None:
            z, constant = self._scale._inverse(z), constant - self._scale._log_det(z)
        return -0.5 * (z * z).sum(axis=-1), constant

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        z = rng.standard_normal((*shape, *self.event_shape))
        return self._mean() + (z if self.scale_tril is None else self._scale._forward(z))

    def _mean(self) -> Any:
        if self.loc is None or not self.loc.ndim:
            return 0.0 if self.loc is None else self.loc
        return check_trailing_shape(self.loc, self.event_shape, f"loc of {self._label}")

    def _variance(self) -> Any:
        return 1.0 if self.scale_tril is None else (np.tril(self.scale_tril) ** 2).sum(axis=-1)

    def _covariance(self) -> Any:
        if self.scale_tril is None:
            return identity(self.event_shape[0])
        factor = np.tril(self._scale.scale_tril)
        return factor @ np.swapaxes(factor, -1, -2)


class CholeskyLKJ(Distribution):
    """The Cholesky factor of a correlation matrix `C` with density `det(C)**(concentration - 1)`.

    The density is over the entries below the diagonal. The rows are independent: row `i` is `i`
    normals and the root of a chi-square, scaled to length 1.
    """

    concentration: Any
    support = CorrelationFactors()
    _DOMAINS: ClassVar = {"concentration": POSITIVE}

    def __init__(self, dimension: int, concentration: Any, **options: Unpack[Options]) -> None:
        self.dimension = operator.index(dimension)
        if self.dimension < 1:
            raise error(ValueError, f"the dimension of CholeskyLKJ must be at least 1: {dimension}")
        super().__init__(options, concentration=concentration)

    @property
    def event_shape(self) -> Shape:
        return (operator.index(self.dimension),) * 2

    def _halves(self) -> tuple[Any, Any]:
        """For each row, half the number of its normals, and half the chi-square's freedoms."""
        size = self.event_shape[0]
        normals = (arange(size) / 2).astype(self.concentration.dtype)
        return normals, self.concentration[..., None] + ((size - 1) / 2 - normals)

    def _terms(self, x: Any) -> Terms:
        normals, freedoms = self._halves()
        constants = gammaln(freedoms + normals) - gammaln(freedoms) - normals * math.log(math.pi)
        return (2 * (freedoms - 1) * np.log(diagonal(x))).sum(axis=-1), constants.sum(axis=-1)

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        size = self.event_shape[0]
        squares = off_zero(2 * rng.standard_gamma(self._halves()[1], (*shape, size)), self.dtype)
        below = np.tril(rng.standard_normal((*shape, size, size)), -1)
        rows = np.where(identity(size), np.sqrt(squares)[..., None], below)
        return rows / np.sqrt((rows * rows).sum(axis=-1, keepdims=True))

    def _mean(self) -> Any:
        normals, freedoms = self._halves()

        def log_mean_root(a: Any) -> Any:
            return gammaln(a + 0.5) - gammaln(a)

        means = np.exp(log_mean_root(freedoms) - log_mean_root(freedoms + normals))
        return means[..., None] * identity(self.event_shape[0])

    def _variance(self) -> Any:
        normals, freedoms = (each[..., None] for each in self._halves())
        squares = np.where(identity(self.event_shape[0]), freedoms, 0.5) / (freedoms + normals)
        return np.tril(squares) - self._mean() ** 2
