"""Counts with extra mass at one value, which is usually zero."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, Unpack

import numpy as np

from traceonce.extend import error
from traceonce.prob._distributions.base import (
    Distribution,
    Options,
    Terms,
    expect_distribution,
    named_after,
)
from traceonce.prob._distributions.discrete import Bernoulli, Binomial, NegativeBinomial, Poisson
from traceonce.prob._distributions.supports import REAL, UNIT, Integers, Support
from traceonce.prob._maths import Shape, log_add_exp, log_expit
from traceonce.prob._parameterized import one_of
from traceonce.random import Generator


class Inflated(Distribution):
    """`inflated_loc` with probability `inflated_loc_probs`, and else a count from `distribution`.

    Give that probability or its log odds. `Inflated(Truncated(counts, low=1), ...)` is a hurdle.
    """

    distribution: Distribution
    inflated_loc: Any
    inflated_loc_logits: Any = None
    inflated_loc_probs: Any = None
    _DOMAINS: ClassVar = {
        "inflated_loc_logits": REAL,
        "inflated_loc_probs": UNIT,
        "inflated_loc": Integers(),
    }

    def __init__(
        self,
        distribution: Distribution,
        inflated_loc_logits: Any = None,
        inflated_loc_probs: Any = None,
        inflated_loc: Any = 0,
        **options: Unpack[Options],
    ) -> None:
        support = expect_distribution(distribution, "the first argument of Inflated").support
        if not support.is_discrete or distribution.event_shape:
            message = f"Inflated takes a distribution of counts, not {distribution._label}"
            raise error(ValueError, message)
        chance = one_of(
            type(self).__name__,
            inflated_loc_logits=inflated_loc_logits,
            inflated_loc_probs=inflated_loc_probs,
        )
        options = named_after(distribution, options)
        super().__init__(options, distribution=distribution, inflated_loc=inflated_loc, **chance)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.distribution.dtype

    @property
    def support(self) -> Support:
        low, high = self.distribution.support._ends()
        return Integers(np.minimum(low, self.inflated_loc), np.maximum(high, self.inflated_loc))

    @property
    def _gate(self) -> Bernoulli:
        return Bernoulli(self.inflated_loc_logits, self.inflated_loc_probs)

    def _ranks(self) -> Mapping[str, int]:
        return {"distribution": 0, **super()._ranks()}

    def _mixed(self, has_point: Any, log_mass: Any) -> Any:
        """The log mass of a set, from whether it holds the point and its log mass without that."""
        if (probs := self.inflated_loc_probs) is None:
            point, rest = log_expit(self.inflated_loc_logits), log_expit(-self.inflated_loc_logits)
        else:
            point, rest = np.log(probs), np.log1p(-probs)
        both = log_add_exp(point, rest + log_mass)
        if probs is not None:  # The log of a chance of zero has lost the slope.
            both = np.where(
                probs == 0, log_mass + probs * np.expm1(np.minimum(-log_mass, 80)), both
            )
        return np.where(has_point, both, rest + log_mass)

    def _terms(self, x: Any) -> Terms:
        return (self._mixed(x == self.inflated_loc, self.distribution._masked(x)),)

    def _log_tail(self, x: Any, *, upper: bool) -> Any:
        has_point = x < self.inflated_loc if upper else x >= self.inflated_loc
        tail = self.distribution._log_tail(x, upper=upper)
        return np.where(has_point & (tail == 0), 0, self._mixed(has_point, tail))

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        counts = self.distribution._draw(rng, shape)
        return np.where(self._gate._draw(rng, shape), self.inflated_loc.astype(np.int64), counts)

    def _mean(self) -> Any:
        gate = self._gate
        return gate._success * self.inflated_loc + gate._failure * self.distribution._mean()

    def _variance(self) -> Any:
        gate, gap = self._gate, self.distribution._mean() - self.inflated_loc
        return gate._failure * self.distribution._variance() + gate._variance() * gap**2


class ZeroInflatedPoisson(Inflated):
    """An `Inflated` `Poisson`. `inflated_loc_probs` is the chance of an extra zero."""

    def __init__(
        self,
        *,
        rate: Any = None,
        log_rate: Any = None,
        inflated_loc_logits: Any = None,
        inflated_loc_probs: Any = None,
        **options: Unpack[Options],
    ) -> None:
        counts = Poisson(rate, log_rate)
        super().__init__(counts, inflated_loc_logits, inflated_loc_probs, **options)


class _ZeroInflatedTrials(Inflated):
    _COUNTS: ClassVar[type[Binomial | NegativeBinomial]]

    def __init__(
        self,
        *,
        total_count: Any,
        logits: Any = None,
        probs: Any = None,
        inflated_loc_logits: Any = None,
        inflated_loc_probs: Any = None,
        **options: Unpack[Options],
    ) -> None:
        counts = self._COUNTS(total_count, logits, probs)
        super().__init__(counts, inflated_loc_logits, inflated_loc_probs, **options)


class ZeroInflatedNegativeBinomial(_ZeroInflatedTrials):
    """An `Inflated` `NegativeBinomial`. `inflated_loc_probs` is the chance of an extra zero."""

    _COUNTS = NegativeBinomial


class ZeroInflatedBinomial(_ZeroInflatedTrials):
    """An `Inflated` `Binomial`. `inflated_loc_probs` is the chance of an extra zero."""

    _COUNTS = Binomial
