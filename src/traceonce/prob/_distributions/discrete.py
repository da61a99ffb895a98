"""Distributions of counts. Draws are int64, and values may be given in any real dtype."""

from __future__ import annotations

from typing import Any, ClassVar, Unpack

import numpy as np

from traceonce.prob._distributions.base import Distribution, Options, Terms
from traceonce.prob._distributions.supports import (
    COUNTS,
    NONNEGATIVE,
    POSITIVE,
    REAL,
    UNIT,
    Arrays,
    Integers,
    Support,
    Violation,
)
from traceonce.prob._maths import (
    Shape,
    arange,
    betaln,
    expit,
    gammaln,
    log_softmax,
    log_sum_exp,
    multiply_no_nan,
    neg_abs,
    xlog1py,
    xlogy,
)
from traceonce.prob._parameterized import one_of
from traceonce.random import Generator

_FEW = 8


class _Counts(Distribution):
    support: Support = COUNTS
    _dtype: np.dtype[Any] = np.dtype(np.int64)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype


class _Trials(_Counts):
    """Made of trials whose chance of success is given as `probs`, or as its log odds."""

    logits: Any = None
    probs: Any = None

    @property
    def _success(self) -> Any:
        return expit(self.logits) if self.probs is None else self.probs

    @property
    def _failure(self) -> Any:
        return expit(-self.logits) if self.probs is None else 1 - self.probs

    def _log_chance(self, successes: Any, failures: Any) -> Any:
        """Of one sequence of outcomes."""
        if self.probs is not None:
            return xlogy(successes, self.probs) + xlog1py(failures, -self.probs)
        odds, unlikely = neg_abs(self.logits), np.where(self.logits < 0, successes, failures)
        return multiply_no_nan(unlikely, odds) - (successes + failures) * np.log1p(np.exp(odds))


class Bernoulli(_Trials):
    """1 with probability `probs`, and else 0. Give either `probs` or the log odds."""

    support = Integers(0.0, 1.0)
    _DOMAINS: ClassVar = {"logits": REAL, "probs": UNIT}

    def __init__(
        self,
        logits: Any = None,
        probs: Any = None,
        dtype: Any = np.int64,
        **options: Unpack[Options],
    ) -> None:
        self._dtype = np.dtype(dtype)
        super().__init__(options, **one_of("Bernoulli", logits=logits, probs=probs))

    def _terms(self, x: Any) -> Terms:
        return (self._log_chance(x, 1 - x),)

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        return rng.random(shape) < self._success

    def _in_scipy(self) -> tuple[Any, ...]:
        return "bernoulli", self._success

    def _mean(self) -> Any:
        return self._success

    def _variance(self) -> Any:
        return self._success * self._failure


class Binomial(_Trials):
    """The successes in `total_count` trials. Give either `probs` or the log odds."""

    total_count: Any
    _DOMAINS: ClassVar = {"total_count": COUNTS, "logits": REAL, "probs": UNIT}

    def __init__(
        self, total_count: Any, logits: Any = None, probs: Any = None, **options: Unpack[Options]
    ) -> None:
        chance = one_of("Binomial", logits=logits, probs=probs)
        super().__init__(options, total_count=total_count, **chance)

    @property
    def support(self) -> Support:  # type: ignore[override]
        return Integers(0.0, self.total_count)

    def _terms(self, x: Any) -> Terms:
        failures = self.total_count - x
        orders = -np.log1p(self.total_count) - betaln(x + 1, failures + 1)
        return self._log_chance(x, failures), np.where((x == 0) | (failures == 0), 0, orders)

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        return rng.binomial(self.total_count, self._success, shape)

    def _in_scipy(self) -> tuple[Any, ...]:
        return "binom", self.total_count, self._success

    def _mean(self) -> Any:
        return self.total_count * self._success

    def _variance(self) -> Any:
        return self._mean() * self._failure


class NegativeBinomial(_Trials):
    """The successes before `total_count` failures, which need not be a whole number.

    `probs` is the chance of success, so it is `1 - p` for the `p` of NumPy and SciPy.
    """

    total_count: Any
    _DOMAINS: ClassVar = {"total_count": POSITIVE, "logits": REAL, "probs": UNIT}

    def __init__(
        self, total_count: Any, logits: Any = None, probs: Any = None, **options: Unpack[Options]
    ) -> None:
        chance = one_of("NegativeBinomial", logits=logits, probs=probs)
        super().__init__(options, total_count=total_count, **chance)

    def _parameter_violations(self, *, of_draws: bool = False) -> list[Violation]:
        endless = [] if self.probs is None else [Violation(self.probs == 1, "probs is 1")]
        return [*super()._parameter_violations(of_draws=of_draws), *endless]

    def _terms(self, x: Any) -> Terms:
        chance = self._log_chance(x, self.total_count)
        return chance + _log_rising(self.total_count, x), -gammaln(x + 1)

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        rates = rng.standard_gamma(self.total_count, shape) * (self._success / self._failure)
        return rng.poisson(rates, shape)

    def _in_scipy(self) -> tuple[Any, ...]:
        return "nbinom", self.total_count, self._failure

    def _mean(self) -> Any:
        return self.total_count * self._success / self._failure

    def _variance(self) -> Any:
        return self._mean() / self._failure


def _log_rising(start: Any, count: Any) -> Any:
    """`gammaln(start + count) - gammaln(start)`, by Stirling's series where those would cancel."""
    end = start + count
    series = (start - 0.5) * np.log1p(count * (1 / start)) + count * (np.log(end) - 1)
    is_far = start > np.finfo(start.dtype).eps ** -0.2
    return np.where(is_far, series - count / (12 * start * end), gammaln(end) - gammaln(start))


class Poisson(_Counts):
    """The Poisson distribution with mean `rate`. Give either `rate` or `log_rate`."""

    rate: Any = None
    log_rate: Any = None
    _DOMAINS: ClassVar = {"rate": NONNEGATIVE, "log_rate": REAL}

    def __init__(self, rate: Any = None, log_rate: Any = None, **options: Unpack[Options]) -> None:
        super().__init__(options, **one_of("Poisson", rate=rate, log_rate=log_rate))

    def _terms(self, x: Any) -> Terms:
        power = multiply_no_nan(x, self.log_rate) if self.rate is None else xlogy(x, self.rate)
        return power - self._mean(), -gammaln(x + 1)

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        return rng.poisson(self._mean(), shape)

    def _in_scipy(self) -> tuple[Any, ...]:
        return "poisson", self._mean()

    def _mean(self) -> Any:
        return np.exp(self.log_rate) if self.rate is None else self.rate

    _variance = _mean


class Categorical(_Counts):
    """A position along the last axis of `probs` or `logits`. Both are normalised."""

    logits: Any = None
    probs: Any = None
    _DOMAINS: ClassVar = {"logits": Arrays(REAL, 1), "probs": Arrays(NONNEGATIVE, 1)}

    def __init__(
        self,
        logits: Any = None,
        probs: Any = None,
        dtype: Any = np.int64,
        **options: Unpack[Options],
    ) -> None:
        self._dtype = np.dtype(dtype)
        super().__init__(options, **one_of("Categorical", logits=logits, probs=probs))

    @property
    def support(self) -> Support:  # type: ignore[override]
        return Integers(0.0, self._count - 1.0)

    @property
    def _count(self) -> Any:
        return (self.logits if self.probs is None else self.probs).shape[-1]

    @property
    def _shares(self) -> Any:
        if self.probs is None:
            return np.exp(self._log_shares)
        return self.probs / self.probs.sum(axis=-1, keepdims=True)

    @property
    def _log_shares(self) -> Any:
        return log_softmax(self.logits) if self.probs is None else np.log(self._shares)

    def _parameter_violations(self, *, of_draws: bool = False) -> list[Violation]:
        is_nothing = self.logits == -np.inf if self.probs is None else self.probs == 0
        none = Violation(is_nothing.all(axis=-1), "no category has any weight")
        return [*super()._parameter_violations(of_draws=of_draws), none]

    def _terms(self, x: Any) -> Terms:
        if self.probs is None:
            return pick(self.logits, x), -log_sum_exp(self.logits)
        return np.log(pick(self.probs, x)), -np.log(self.probs.sum(axis=-1))

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        bounds = np.cumsum(self._shares, axis=-1)
        heights = rng.random(shape) * bounds[..., -1].astype(np.float64)
        if bounds.ndim == 1:
            return np.searchsorted(bounds[:-1], heights, side="right")
        return (bounds[..., :-1] <= heights[..., None]).sum(axis=-1)

    def _mean(self) -> Any:
        return (self._shares * arange(self._count)).sum(axis=-1)

    def _variance(self) -> Any:
        return (self._shares * (arange(self._count) - self._mean()[..., None]) ** 2).sum(axis=-1)


def pick(table: Any, position: Any, behind: int = 0) -> Any:
    """An entry along the axis in front of the last `behind`. A position that is none gives any."""
    count = table.shape[-behind - 1]
    if type(count) is int and count <= _FEW:  # A mask fuses, and its derivative needs no scatter.
        is_picked = (position[..., None] == arange(count))[(..., *[None] * behind)]
        return np.where(is_picked, table, 0).sum(axis=-behind - 1)
    at = np.where((position >= 0) & (position < count), position, 0).astype(np.int64)
    at = at[(..., *[None] * (behind + 1))]
    table, at = (
        each[(*[None] * (max(table.ndim, at.ndim) - each.ndim), ...)] for each in (table, at)
    )
    return np.take_along_axis(table, at, axis=-behind - 1).squeeze(-behind - 1)
