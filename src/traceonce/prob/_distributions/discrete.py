"""Distributions of counts. Draws are int64, and values may be given in any real dtype."""

from __future__ import annotations

from typing import Any, ClassVar, Unpack

import numpy as np

from traceonce.extend import as_array, standard_formula
from traceonce.prob._distributions.base import Distribution, Options, Terms
from traceonce.prob._distributions.scipy_family import ScipyFamily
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
    added,
    arange,
    betaln,
    expit,
    gammaln,
    log1m_exp,
    log_betainc,
    log_expit,
    log_poch,
    log_softmax,
    log_sum_exp,
    multiply_no_nan,
    neg_abs,
    xlog1py,
    xlogy,
)
from traceonce.prob._parameterized import one_of
from traceonce.prob._staging import staged
from traceonce.random import Generator

_FEW = 8
_RARE = -80.0
"""The log of a chance at which float32 soon underflows, and a tail is its first term alone."""


class _Counts(Distribution):
    support: Support = COUNTS
    _dtype = np.dtype(np.int64)


class _Finite(_Counts):
    """Counts from zero to a limit, whose tails and entropy are sums over all of them."""

    def _table(self) -> tuple[Any, Any]:
        """The counts, and their log masses along a new last axis."""
        largest = np.max(as_array(self.support._ends()[1]), initial=0)
        counts = arange(largest.astype(np.int64) + 1).astype(self._float_dtype())
        return counts, self._expanded(1)._masked(counts)

    def _log_tail(self, x: Any, *, upper: bool) -> Any:
        counts, masses = self._table()
        is_above = counts > x[..., None]
        above, below = (
            log_sum_exp(np.where(side, masses, -np.inf)) for side in (is_above, ~is_above)
        )
        own, other = (above, below) if upper else (below, above)
        near_one = np.where(other == -np.inf, 0, log1m_exp(other))
        return np.where(own == -np.inf, -np.inf, np.where(own < other, own, near_one))

    def _mode(self) -> Any:
        return np.argmax(self._table()[1], axis=-1)

    def _entropy(self) -> Any:
        masses = self._table()[1]
        return -multiply_no_nan(np.exp(masses), masses).sum(axis=-1)


class _Trials(ScipyFamily, _Counts):
    """Made of trials whose chance of success is given as `probs`, or as its log odds."""

    logits: Any = None
    probs: Any = None

    def probs_parameter(self) -> Any:
        """The chance of success, whichever way it was given."""
        return staged(_parameter, self, "_success")

    def logits_parameter(self) -> Any:
        """Its log odds."""
        return staged(_parameter, self, "_log_odds")

    @property
    def _log_odds(self) -> Any:
        return self.logits if self.probs is None else np.log(self.probs) - np.log1p(-self.probs)

    @property
    def _success(self) -> Any:
        return expit(self.logits) if self.probs is None else self.probs

    @property
    def _failure(self) -> Any:
        return expit(-self.logits) if self.probs is None else 1 - self.probs

    def _log_race(self, successes: Any, failures: Any, x: Any, *, upper: bool) -> Any:
        """The tail at `x`, where to exceed it takes so many successes before so many failures.

        SciPy's form has one chance, which at long odds has lost the digits of the other.
        """
        sides = (successes, self._success), (failures, self._failure)
        (a, own), (b, other) = sides if upper else sides[::-1]
        tail = log_betainc(a, b, own, other)
        if self.probs is None:
            odds = self.logits if upper else -self.logits
            tail = np.where(odds < _RARE, a * odds - np.log(a) - betaln(a, b), tail)
        return self.support._with_ends(tail, x, upper=upper)

    def _log_one(self, *, of_success: bool) -> Any:
        """The log chance of one outcome."""
        if self.probs is None:
            return log_expit(self.logits if of_success else -self.logits)
        return np.log(self.probs) if of_success else np.log1p(-self.probs)

    def _log_chance(self, successes: Any, failures: Any) -> Any:
        """Of one sequence of outcomes."""
        if self.probs is not None:
            return xlogy(successes, self.probs) + xlog1py(failures, -self.probs)
        odds, unlikely = neg_abs(self.logits), np.where(self.logits < 0, successes, failures)
        return multiply_no_nan(unlikely, odds) - (successes + failures) * np.log1p(np.exp(odds))


def _parameter(distribution: Distribution, name: str) -> Any:
    return getattr(distribution._traced(distribution._float_dtype()), name)[()]


class Bernoulli(_Trials):
    """1 with probability `probs`, and else 0. Give either `probs` or the log odds."""

    support = Integers(0.0, 1.0)
    _DOMAINS: ClassVar = {"logits": REAL, "probs": UNIT}
    _FORM = "bernoulli"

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

    @property
    def _shapes(self) -> tuple[Any, ...]:
        return (self._success,)

    def _log_tail(self, x: Any, *, upper: bool) -> Any:
        return self.support._with_ends(self._log_one(of_success=upper), x, upper=upper)

    def _mode(self) -> Any:
        return self._success > 0.5

    def _entropy(self) -> Any:
        return -self._log_chance(self._success, self._failure)

    def _mean(self) -> Any:
        return self._success

    def _variance(self) -> Any:
        return self._success * self._failure


class Binomial(_Trials, _Finite):
    """The successes in `total_count` trials. Give either `probs` or the log odds."""

    total_count: Any
    _DOMAINS: ClassVar = {"total_count": COUNTS, "logits": REAL, "probs": UNIT}
    _FORM = "binom"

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
        orders = -np.log1p(self.total_count) - betaln(failures + 1, x + 1)
        return self._log_chance(x, failures), np.where((x == 0) | (failures == 0), 0, orders)

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        return rng.binomial(self.total_count, self._success, shape)

    @property
    def _shapes(self) -> tuple[Any, ...]:
        return self.total_count, self._success

    def _log_tail(self, x: Any, *, upper: bool) -> Any:
        return self._log_race(np.floor(x) + 1, self.total_count - np.floor(x), x, upper=upper)

    def _mode(self) -> Any:
        return np.minimum(np.floor((self.total_count + 1) * self._success), self.total_count)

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
    _FORM = "nbinom"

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
        return chance + log_poch(self.total_count, x), -gammaln(x + 1)

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        rates = rng.standard_gamma(self.total_count, shape) * (self._success / self._failure)
        return rng.poisson(rates, shape)

    @property
    def _shapes(self) -> tuple[Any, ...]:
        return self.total_count, self._failure

    def _log_tail(self, x: Any, *, upper: bool) -> Any:
        return self._log_race(np.floor(x) + 1, self.total_count, x, upper=upper)

    def _mode(self) -> Any:
        return np.floor(np.maximum(self.total_count - 1, 0) * self._success / self._failure)

    def _mean(self) -> Any:
        return self.total_count * self._success / self._failure

    def _variance(self) -> Any:
        return self._mean() / self._failure


class Geometric(_Trials):
    """The failures before the first success, so from 0, where SciPy's `geom` counts from 1."""

    _DOMAINS: ClassVar = {"logits": REAL, "probs": UNIT}
    _FORM = "geom"

    def __init__(self, logits: Any = None, probs: Any = None, **options: Unpack[Options]) -> None:
        super().__init__(options, **one_of("Geometric", logits=logits, probs=probs))

    @property
    def _shapes(self) -> tuple[Any, ...]:
        return (self._success,)

    def _standardized(self, x: Any) -> Any:
        return np.floor(x) + 1

    def _log_tail(self, x: Any, *, upper: bool) -> Any:
        trials, success = self._standardized(x), self._log_one(of_success=True)
        tail = trials * self._log_one(of_success=False)
        if not upper:
            first_term = success + np.log(trials)
            tail = np.where(first_term < _RARE, first_term, log1m_exp(tail))
        return self.support._with_ends(tail, x, upper=upper)

    def _parameter_violations(self, *, of_draws: bool = False) -> list[Violation]:
        endless = [] if self.probs is None else [Violation(self.probs == 0, "probs is 0")]
        return [*super()._parameter_violations(of_draws=of_draws), *endless]

    def _terms(self, x: Any) -> Terms:
        return (self._log_chance(np.ones_like(x, shape=()), x),)

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        return rng.geometric(self._success, shape) - 1

    def _mean(self) -> Any:
        return self._failure / self._success

    def _variance(self) -> Any:
        return self._mean() / self._success

    def _mode(self) -> Any:
        return 0

    def _entropy(self) -> Any:
        return -self._log_chance(self._success, self._failure) / self._success


class BetaBinomial(_Finite):
    """A `Binomial` whose chance is drawn from `Beta(concentration1, concentration0)`."""

    total_count: Any
    concentration1: Any
    concentration0: Any
    _DOMAINS: ClassVar = {
        "total_count": COUNTS,
        "concentration1": POSITIVE,
        "concentration0": POSITIVE,
    }

    def __init__(
        self, total_count: Any, concentration1: Any, concentration0: Any, **options: Unpack[Options]
    ) -> None:
        shapes = {"concentration1": concentration1, "concentration0": concentration0}
        super().__init__(options, total_count=total_count, **shapes)

    @property
    def support(self) -> Support:  # type: ignore[override]
        return Integers(0.0, self.total_count)

    def _terms(self, x: Any) -> Terms:
        shapes = self.total_count, self.concentration1, self.concentration0
        return (standard_formula("betabinom", "logpmf", x, *shapes),)

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        chances = rng.beta(self.concentration1, self.concentration0, shape)
        return rng.binomial(self.total_count, chances, shape)

    def _mean(self) -> Any:
        return self.total_count * self.concentration1 / (self.concentration1 + self.concentration0)

    def _variance(self) -> Any:
        total = self.concentration1 + self.concentration0
        inflation = (total + self.total_count) / (total + 1)
        return self._mean() * (self.concentration0 / total) * inflation


class Poisson(ScipyFamily, _Counts):
    """The Poisson distribution with mean `rate`. Give either `rate` or `log_rate`."""

    rate: Any = None
    log_rate: Any = None
    _DOMAINS: ClassVar = {"rate": NONNEGATIVE, "log_rate": REAL}
    _FORM = "poisson"

    def __init__(self, rate: Any = None, log_rate: Any = None, **options: Unpack[Options]) -> None:
        super().__init__(options, **one_of("Poisson", rate=rate, log_rate=log_rate))

    def _terms(self, x: Any) -> Terms:
        power = multiply_no_nan(x, self.log_rate) if self.rate is None else xlogy(x, self.rate)
        return power - self._mean(), -gammaln(x + 1)

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        return rng.poisson(self._mean(), shape)

    @property
    def _shapes(self) -> tuple[Any, ...]:
        return (self._mean(),)

    def _log_tail(self, x: Any, *, upper: bool) -> Any:
        tail = super()._log_tail(x, upper=upper)
        if not upper or self.log_rate is None:
            return tail
        first_term = self.support._with_ends(added(self._terms(np.floor(x) + 1)), x, upper=True)
        return np.where(self.log_rate < _RARE, first_term, tail)

    def _mode(self) -> Any:
        return np.floor(self._mean())

    def _mean(self) -> Any:
        return np.exp(self.log_rate) if self.rate is None else self.rate

    _variance = _mean


class CategoricalBase(_Finite):
    """One of `_count` categories, which are numbered from zero."""

    _count: Any
    _log_shares: Any

    @property
    def support(self) -> Support:  # type: ignore[override]
        return Integers(0.0, self._count - 1.0)

    @property
    def _shares(self) -> Any:
        return np.exp(self._log_shares)

    def probs_parameter(self) -> Any:
        """The probability of each category, along the last axis."""
        return staged(_parameter, self, "_shares")

    def logits_parameter(self) -> Any:
        """Their logarithms."""
        return staged(_parameter, self, "_log_shares")

    def _table(self) -> tuple[Any, Any]:
        return arange(self._count), self._log_shares

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        return category_at(self._shares, rng.random(shape))

    def _mean(self) -> Any:
        return (self._shares * arange(self._count)).sum(axis=-1)

    def _variance(self) -> Any:
        return (self._shares * (arange(self._count) - self._mean()[..., None]) ** 2).sum(axis=-1)


def category_at(shares: Any, uniform: Any) -> Any:
    """The category that a uniform draw falls in."""
    bounds = np.cumsum(shares, axis=-1)
    heights = uniform * bounds[..., -1].astype(np.float64)
    if bounds.ndim == 1 and heights.ndim:
        return np.searchsorted(bounds[:-1], heights, side="right")
    return (bounds[..., :-1] <= heights[..., None]).sum(axis=-1)


class Categorical(CategoricalBase):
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


class OrderedLogistic(CategoricalBase):
    """How many of the increasing `cutpoints` lie below a draw from `Logistic(loc, 1)`."""

    cutpoints: Any
    loc: Any
    _DOMAINS: ClassVar = {"cutpoints": Arrays(REAL, 1), "loc": REAL}

    def __init__(
        self, cutpoints: Any, loc: Any, dtype: Any = np.int64, **options: Unpack[Options]
    ) -> None:
        self._dtype = np.dtype(dtype)
        super().__init__(options, cutpoints=cutpoints, loc=loc)

    @property
    def _count(self) -> Any:
        return self.cutpoints.shape[-1] + 1

    def _edges(self) -> tuple[Any, Any, Any]:
        """Each category's cutpoints, and the part of its log mass that is free of `loc`."""
        far = np.full_like(self.cutpoints, np.inf, shape=(*self.cutpoints.shape[:-1], 1))
        below = np.concatenate([-far, self.cutpoints], axis=-1)
        above = np.concatenate([self.cutpoints, far], axis=-1)
        return below, above, log1m_exp(below - above)

    @property
    def _log_shares(self) -> Any:
        (below, above, width), loc = self._edges(), self.loc[..., None]
        return log_expit(loc - below) + log_expit(above - loc) + width

    def _parameter_violations(self, *, of_draws: bool = False) -> list[Violation]:
        falls = self.cutpoints[..., 1:] < self.cutpoints[..., :-1]
        return [Violation(falls.any(axis=-1), "the cutpoints are not in increasing order")]

    def _terms(self, x: Any) -> Terms:
        below, above, width = (pick(each, x) for each in self._edges())
        return (log_expit(self.loc - below) + log_expit(above - self.loc) + width,)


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
