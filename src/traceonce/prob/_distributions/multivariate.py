"""Distributions of vectors and matrices."""

from __future__ import annotations

import math
import operator
from typing import Any, ClassVar, Unpack

import numpy as np

from traceonce.extend import error, standard_formula
from traceonce.prob._bijectors.structured import (
    IteratedSigmoidCentered,
    ScaleMatvecTriL,
    correlations_of,
    diagonal,
    log_volume_of_square,
)
from traceonce.prob._distributions.base import Distribution, Options, Terms
from traceonce.prob._distributions.continuous import NORMAL_ENTROPY, off_zero, student_variance
from traceonce.prob._distributions.discrete import Categorical
from traceonce.prob._distributions.supports import (
    COUNTS,
    POSITIVE,
    REAL,
    Arrays,
    Compositions,
    CorrelationFactors,
    Correlations,
    Simplex,
    Support,
    Violation,
)
from traceonce.prob._maths import (
    Shape,
    arange,
    betaln,
    check_trailing_shape,
    cholesky,
    digamma,
    full,
    gammaln,
    identity,
    log_softmax,
    multiply_no_nan,
)
from traceonce.prob._parameterized import given, one_of
from traceonce.prob._staging import operand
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
        return (standard_formula("dirichlet", "logpdf", x, self.concentration),)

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
        total = self.concentration.sum(axis=-1)
        return _covariance_of_one_trial(self._mean()) / (total[..., None, None] + 1)

    def _mode(self) -> Any:
        excess = np.where(self.concentration < 1, np.nan, self.concentration - 1)
        return excess / excess.sum(axis=-1, keepdims=True)

    def _mean_log(self) -> Any:
        return digamma(self.concentration) - digamma(self.concentration.sum(axis=-1, keepdims=True))

    def _entropy(self) -> Any:
        return -((self.concentration - 1) * self._mean_log()).sum(axis=-1) - self._log_constant


def _covariance_of_one_trial(shares: Any) -> Any:
    return shares[..., None] * (identity(shares.shape[-1]) - shares[..., None, :])


class Multinomial(Distribution):
    """How often each category comes up in `total_count` draws from `Categorical(logits, probs)`."""

    total_count: Any
    logits: Any = None
    probs: Any = None
    dtype = np.dtype(np.int64)
    _DOMAINS: ClassVar = {"total_count": COUNTS, **Categorical._DOMAINS}

    def __init__(
        self, total_count: Any, logits: Any = None, probs: Any = None, **options: Unpack[Options]
    ) -> None:
        chances = one_of("Multinomial", logits=logits, probs=probs)
        super().__init__(options, total_count=total_count, **chances)

    @property
    def _trial(self) -> Categorical:
        return Categorical(self.logits, self.probs)

    @property
    def event_shape(self) -> Shape:
        return (self._trial._count,)

    @property
    def support(self) -> Support:
        return Compositions(self.total_count)

    def _parameter_violations(self, *, of_draws: bool = False) -> list[Violation]:
        breaches = COUNTS._violations(self.total_count)
        own = [Violation(where, f"total_count {text}") for where, text in breaches]
        return [*own, *self._trial._parameter_violations(of_draws=of_draws)]

    def _terms(self, x: Any) -> Terms:
        if self.probs is not None:
            return (standard_formula("multinomial", "logpmf", x, self._trial._shares),)
        # With chances of 1, only the multinomial coefficient is left.
        orders = standard_formula("multinomial", "logpmf", x, np.ones_like(x))
        return multiply_no_nan(x, self._trial._log_shares).sum(axis=-1), orders

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        return rng.multinomial(self.total_count, self._trial._traced(np.float64)._shares, shape)

    def _mean(self) -> Any:
        return self.total_count[..., None] * self._trial._shares

    def _variance(self) -> Any:
        return self._mean() * (1 - self._trial._shares)

    def _covariance(self) -> Any:
        return self.total_count[..., None, None] * _covariance_of_one_trial(self._trial._shares)


class _Elliptical(Distribution):
    """`loc + L @ z`, for a `z` that looks the same in every direction.

    `L` comes from the one of `_SPREADS` that was given, or is the identity.
    """

    loc: Any = None
    scale_diag: Any = None
    scale_tril: Any = None
    support = Arrays(REAL, 1)
    _SPREADS: ClassVar = {
        "scale_diag": 1,
        "scale_tril": 2,
        "covariance_matrix": 2,
        "scale_matrix": 2,
    }

    def __init__(self, options: Options, loc: Any, **others: Any) -> None:
        if loc is None and not given(**others).keys() & self._SPREADS:
            raise error(ValueError, f"{type(self).__name__} needs loc, {max(others)} or both")
        super().__init__(options, **given(loc=loc, **others))

    @property
    def _spread(self) -> str | None:
        return next((key for key in self._SPREADS if vars(self).get(key) is not None), None)

    def _ranks(self) -> dict[str, int]:
        is_one_number = self._spread and not np.ndim(self.loc)
        return {"df": 0, "loc": 0 if is_one_number else 1, **self._SPREADS}

    @property
    def event_shape(self) -> Shape:
        return tuple(getattr(self, self._spread or "loc").shape[-1:])

    def _given_matrix(self) -> Any:
        what = f"{self._spread} of {self._label}"
        return check_trailing_shape(getattr(self, str(self._spread)), self.event_shape * 2, what)

    @property
    def _is_diagonal(self) -> bool:
        return self._spread in (None, "scale_diag")

    @property
    def _factor(self) -> Any:
        """`L`, whose upper triangle is to be ignored."""
        if self._is_diagonal:
            return np.where(identity(self.event_shape[0]), self._pivots[..., None], 0)
        matrix = self._given_matrix()
        # The mean of both triangles makes the derivative symmetric too.
        return matrix if self._spread == "scale_tril" else cholesky((matrix + matrix.mT) / 2)

    @property
    def _pivots(self) -> Any:
        """The diagonal of `L`."""
        if self._spread is None:
            return full(self.event_shape, 1, self.loc.dtype)
        return self.scale_diag if self._is_diagonal else diagonal(self._factor)

    def _log_det(self) -> Any:
        return np.log(abs(self._pivots)).sum(axis=-1)

    def _whitened(self, offsets: Any) -> Any:
        if self._is_diagonal:
            return offsets * (1 / self._pivots)
        return ScaleMatvecTriL(self._factor)._inverse(offsets)

    def _from_standard(self, z: Any) -> Any:
        offsets = (
            z * self._pivots if self._is_diagonal else ScaleMatvecTriL(self._factor)._forward(z)
        )
        return self._mode() + offsets

    def _parameter_violations(self, *, of_draws: bool = False) -> list[Violation]:
        flaws, spread = super()._parameter_violations(of_draws=of_draws), self._spread
        if spread in ("covariance_matrix", "scale_matrix"):
            matrix = self._given_matrix()
            size = abs(diagonal(matrix))
            is_skew = abs(matrix - matrix.mT) > 1e-5 * (size[..., None] + size[..., None, :])
            flaws.append(Violation(is_skew.any(axis=(-2, -1)), f"{spread} is not symmetric"))
            has_failed = np.isnan(self._pivots).any(axis=-1)
            flaws.append(Violation(has_failed, f"{spread} is not positive definite"))
        elif spread and not of_draws:
            flaws.append(Violation((self._pivots == 0).any(axis=-1), f"{spread} is singular"))
        return flaws

    def _mode(self) -> Any:
        if self.loc is None or not self.loc.ndim:
            return 0.0 if self.loc is None else self.loc
        return check_trailing_shape(self.loc, self.event_shape, f"loc of {self._label}")

    def _mean(self) -> Any:
        return self._mode()

    def _variance(self) -> Any:
        return self._pivots**2 if self._is_diagonal else (np.tril(self._factor) ** 2).sum(axis=-1)

    def _covariance(self) -> Any:
        factor = np.tril(self._factor)
        return factor @ factor.mT


class MultivariateNormal(_Elliptical):
    """What the three ways to give a multivariate normal share."""

    def _terms(self, x: Any) -> Terms:
        z = self._whitened(x - self._mode())
        return standard_formula("norm", "logpdf", z).sum(axis=-1), -self._log_det()

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        return self._from_standard(rng.standard_normal((*shape, *self.event_shape)))

    def _entropy(self) -> Any:
        return NORMAL_ENTROPY * self.event_shape[0] + self._log_det()


class MultivariateNormalTriL(MultivariateNormal):
    """The normal with mean `loc` and covariance `L @ L.T`, where `L = np.tril(scale_tril)`.

    Without `loc` the mean is zero, and without `scale_tril` the covariance is the identity.
    """

    def __init__(self, loc: Any = None, scale_tril: Any = None, **options: Unpack[Options]) -> None:
        super().__init__(options, loc, scale_tril=scale_tril)


class MultivariateNormalDiag(MultivariateNormal):
    """A vector of independent normals, with the standard deviations `scale_diag`."""

    def __init__(self, loc: Any = None, scale_diag: Any = None, **options: Unpack[Options]) -> None:
        super().__init__(options, loc, scale_diag=scale_diag)


class MultivariateNormalFullCovariance(MultivariateNormal):
    """The normal with mean `loc` and a symmetric, positive definite `covariance_matrix`."""

    covariance_matrix: Any = None

    def __init__(
        self, loc: Any = None, covariance_matrix: Any = None, **options: Unpack[Options]
    ) -> None:
        super().__init__(options, loc, covariance_matrix=covariance_matrix)


class MultivariateStudentT(_Elliptical):
    """A multivariate normal about `loc`, divided by the root of a chi-square over its `df`.

    Give that normal's covariance as `scale_matrix`, or its Cholesky factor as `scale_tril`.
    """

    df: Any
    scale_matrix: Any = None
    _DOMAINS: ClassVar = {"df": POSITIVE}

    def __init__(
        self,
        df: Any,
        loc: Any,
        *,
        scale_tril: Any = None,
        scale_matrix: Any = None,
        **options: Unpack[Options],
    ) -> None:
        spread = one_of("MultivariateStudentT", scale_tril=scale_tril, scale_matrix=scale_matrix)
        super().__init__(options, loc, df=operand(df, "df of MultivariateStudentT"), **spread)

    def _halves(self) -> tuple[Any, Any]:
        return self.df / 2, full((), self.event_shape[0] / 2, self.df.dtype)

    def _log_peak(self) -> Any:
        freedoms, size = self._halves()
        constant = gammaln(size) - betaln(freedoms, size) - size * np.log(math.pi * self.df)
        return constant - self._log_det()

    def _terms(self, x: Any) -> Terms:
        squares = (self._whitened(x - self._mode()) ** 2).sum(axis=-1)
        return -sum(self._halves()) * np.log1p(squares * (1 / self.df)), self._log_peak()

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        precision = off_zero(rng.standard_gamma(self.df / 2, shape) * (2 / self.df), self.dtype)
        z = rng.standard_normal((*shape, *self.event_shape))
        return self._from_standard(z / np.sqrt(precision)[..., None])

    def _mean(self) -> Any:
        return np.where(self.df[..., None] > 1, self._mode(), np.nan)

    def _variance(self) -> Any:
        return super()._variance() * student_variance(self.df)[..., None]

    def _covariance(self) -> Any:
        return super()._covariance() * student_variance(self.df)[..., None, None]

    def _entropy(self) -> Any:
        freedoms, size = self._halves()
        return (freedoms + size) * (digamma(freedoms + size) - digamma(freedoms)) - self._log_peak()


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
            raise error(ValueError, f"the dimension of an LKJ must be at least 1: {dimension}")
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


class LKJ(Distribution):
    """A correlation matrix `C` with a density in proportion to `det(C)**(concentration - 1)`."""

    concentration: Any
    support = Correlations()
    _DOMAINS: ClassVar = {"concentration": POSITIVE}

    def __init__(self, dimension: int, concentration: Any, **options: Unpack[Options]) -> None:
        self.dimension = CholeskyLKJ(dimension, concentration).dimension
        super().__init__(options, concentration=concentration)

    @property
    def _factors(self) -> CholeskyLKJ:
        return CholeskyLKJ(self.dimension, self.concentration)

    @property
    def event_shape(self) -> Shape:
        return self._factors.event_shape

    def _terms(self, x: Any) -> Terms:
        return (*self._factors._terms(cholesky(x)), -log_volume_of_square(cholesky(x)))

    def _free_terms(self, free: Any) -> tuple[Any, Terms]:
        factor, terms = self._factors._free_terms(free)
        return correlations_of(factor), terms

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        return correlations_of(self._factors._draw(rng, shape))

    def _mean(self) -> Any:
        return identity(self.event_shape[0])

    def _variance(self) -> Any:
        each = 1 / (2 * self.concentration + (self.event_shape[0] - 1))
        return np.where(self._mean(), 0, each[..., None, None])
