"""`Distribution`: the public methods, in terms of a few formulas that each family supplies."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, TypedDict

import numpy as np

from traceonce.extend import as_array, error, require, rule_for
from traceonce.prob._bijectors.base import Bijector
from traceonce.prob._distributions.supports import REAL, Support, Violation, anywhere
from traceonce.prob._maths import (
    Shape,
    added,
    any_last,
    as_shape,
    broadcast_shapes,
    check_trailing_shape,
    full,
    split,
    sum_last,
)
from traceonce.prob._parameterized import Parameterized
from traceonce.prob._staging import key_from, operand, staged
from traceonce.random import Generator

Terms = Sequence[Any]
"""The terms of a log density. Each has only the axes that it varies along."""


class Options(TypedDict, total=False):
    """The keywords that every distribution takes."""

    name: str | None
    validate_args: bool
    allow_nan_stats: bool


class Distribution(Parameterized):
    """A batch of distributions of one family. Values have the shape sample + batch + event.

    With `validate_args`, invalid parameters raise where they would give NaN. Without
    `allow_nan_stats`, so does a moment that does not exist.
    """

    _DOMAINS: ClassVar[Mapping[str, Support]] = {}
    """The set that each parameter comes from."""

    def __init__(self, options: Options, /, **parameters: Any) -> None:
        if unknown := options.keys() - Options.__optional_keys__:
            raise error(TypeError, f"{type(self).__name__} has no parameter {min(unknown)!r}")
        self.name = options.get("name")
        if not isinstance(self.name, str | None):
            raise error(TypeError, f"the name of a distribution is a string, not {self.name!r}")
        self.validate_args = bool(options.get("validate_args", False))
        self.allow_nan_stats = bool(options.get("allow_nan_stats", True))
        self._keep(**parameters)

    @property
    def batch_shape(self) -> Shape:
        """The shape of the batch: independent distributions, each with parameters of its own."""
        return self._batch_shape()

    @property
    def event_shape(self) -> Shape:
        """The shape of one draw from one distribution."""
        return ()

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of draws."""
        return self._float_dtype()

    @property
    def support(self) -> Support:
        """The set of possible values, with `contains(value)`, `bijector()` and `is_discrete`."""
        return REAL

    def experimental_default_event_space_bijector(self) -> Bijector:
        """The same as `support.bijector()`."""
        return self.support.bijector()

    def sample(self, sample_shape: Any = (), seed: Any = None) -> Any:
        """Independent draws. `seed` is None, an integer, a sequence of them or a generator."""
        return staged(_sample, self, as_shape(sample_shape, "sample_shape"), key_from(seed))

    def log_prob(self, value: Any) -> Any:
        """The log of the density or the mass: -inf off the support, NaN for invalid parameters."""
        return staged(_log_prob, self, self._operand(value))

    def prob(self, value: Any) -> Any:
        """The density or the mass."""
        return np.exp(self.log_prob(value))

    def cdf(self, value: Any) -> Any:
        """The probability of at most `value`."""
        return staged(_tail, self, self._operand(value), "cdf")

    def log_cdf(self, value: Any) -> Any:
        """The log of `cdf`."""
        return staged(_tail, self, self._operand(value), "logcdf")

    def survival_function(self, value: Any) -> Any:
        """The probability of more than `value`."""
        return staged(_tail, self, self._operand(value), "sf")

    def log_survival_function(self, value: Any) -> Any:
        """The log of `survival_function`."""
        return staged(_tail, self, self._operand(value), "logsf")

    def quantile(self, value: Any) -> Any:
        """The inverse of `cdf`, for a continuous distribution."""
        if self.support.is_discrete:
            raise self._lacks("quantile")
        return staged(_tail, self, self._operand(value), "ppf")

    def mean(self) -> Any:
        """The mean. As for all moments, it is inf if it diverges, and NaN if it is undefined."""
        return staged(_statistic, self, "mean")

    def variance(self) -> Any:
        """The variance of each entry."""
        return staged(_statistic, self, "variance")

    def stddev(self) -> Any:
        """The standard deviation of each entry."""
        return np.sqrt(self.variance())

    def covariance(self) -> Any:
        """The covariance matrix, for a distribution of vectors."""
        if len(self.event_shape) != 1:
            raise self._lacks("covariance")
        return staged(_statistic, self, "covariance")

    # What a family supplies. These run on a traced copy, and may assume valid parameters.

    def _terms(self, x: Any) -> Terms:
        """The additive terms of the log density, not broadcast, for `x` in the support."""
        raise NotImplementedError

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        """One event for each element of `shape`, which the batch broadcasts to."""
        raise NotImplementedError

    def _mean(self) -> Any:
        raise self._lacks("mean")

    def _variance(self) -> Any:
        raise self._lacks("variance")

    def _covariance(self) -> Any:
        raise self._lacks("covariance")

    def _in_scipy(self) -> tuple[Any, ...]:
        """Its name in `scipy.stats`, and then its arguments there."""
        raise self._lacks("cdf")

    def _parameter_violations(self, *, of_draws: bool = False) -> list[Violation]:
        """What can be wrong with the parameters. Draws need less: a scale of zero gives a point."""
        flaws = []
        for key, value, rank in self._parameters():
            if isinstance(value, Distribution):
                inner = value._parameter_violations(of_draws=of_draws)
                flaws += [Violation(any_last(where, rank), text) for where, text in inner]
            elif domain := self._DOMAINS.get(key):
                breaches = (domain._closure() if of_draws else domain)._violations(value)
                flaws += [Violation(where, f"{key} {text}") for where, text in breaches]
        return flaws

    def _free_terms(self, free: Any) -> tuple[Any, Terms]:
        """The value that unconstrained numbers stand for, and the log density of those numbers."""
        bijector = self.support.bijector()
        x = bijector._forward(free)
        rank = free.ndim - (x.ndim - len(self.event_shape))
        return x, [*self._terms(x), bijector._log_det_over(free, rank)]

    # What is made of those.

    def _masked(self, x: Any) -> Any:
        return np.where(anywhere(self.support._violations(x)), -np.inf, added(self._terms(x)))

    def _log_prob(self, x: Any) -> Any:
        x = check_trailing_shape(x, self.event_shape, f"the value of {self._label}")
        events, rank = self._events(x), len(self.event_shape)
        density = np.where(any_last(np.isinf(x), rank), -np.inf, self._masked(x))
        density = np.where(any_last(np.isnan(x), rank), np.nan, density)
        return np.broadcast_to(self._if_valid(density), events).copy()[()]

    def _total(self, terms: Terms, x: Any) -> Any:
        """The sum of some terms over all the events in `x`."""
        events = self._events(x)
        total = added(sum_last(term, events, len(events)) for term in terms)
        # Chosen by `where`, the NaN would put a mask into every loop of the gradient.
        return total + self._if_valid(full((), 0, total.dtype)).sum()

    def _if_valid(self, value: Any, event_rank: int = 0) -> Any:
        """The value, with NaN for each member of the batch whose parameters are invalid."""
        if not (flaws := self._parameter_violations()):
            return value
        if self.validate_args:
            value = self._unless(flaws, value)
        return np.where(anywhere(flaws)[(..., *[None] * event_rank)], np.nan, value)

    def _unless(self, flaws: list[Violation], value: Any) -> Any:
        for where, text in flaws:
            value = require(value, ~where, ValueError, f"{self._label}: {text}")
        return value

    def _sample(self, rng: Generator, shape: Shape) -> Any:
        flaws = self._parameter_violations(of_draws=not self.validate_args)
        # The check comes before the generator's own, which would not name the distribution.
        sound = self._with_arrays(lambda array: self._unless(flaws, array))
        return as_array(sound._draw(rng, shape)).astype(self.dtype)[()]

    def _events(self, x: Any) -> Shape:
        """The shape of the batch of events that a value makes with the parameters."""
        try:
            return broadcast_shapes(split(x.shape, len(self.event_shape))[0], self.batch_shape)
        except ValueError:
            message = f"a value of shape {x.shape} does not fit the batch shape {self.batch_shape}"
            raise error(ValueError, f"{self._label}: {message}") from None

    def _ranks(self) -> Mapping[str, int]:
        return {key: domain.event_ndims for key, domain in self._DOMAINS.items()}

    def _operand(self, value: Any) -> Any:
        return operand(value, f"the value of {self._label}")

    def _lacks(self, what: str) -> Exception:
        return error(NotImplementedError, f"{self._label} has no formula for its {what}")


def _sample(distribution: Distribution, shape: Shape, key: Any) -> Any:
    traced = distribution._traced(distribution._float_dtype())
    return traced._sample(Generator(as_array(key)), (*shape, *traced.batch_shape))


def _log_prob(distribution: Distribution, value: Any) -> Any:
    traced, x = distribution._at(value)
    return traced._log_prob(x)


def _tail(distribution: Distribution, value: Any, method: str) -> Any:
    traced, x = distribution._at(value)
    name, *arguments = traced._in_scipy()
    tail = rule_for(f"scipy.stats.{name}.{method}")(x, *arguments)
    return traced._if_valid(tail.astype(x.dtype))[()]


def _statistic(distribution: Distribution, which: str) -> Any:
    dtype = distribution._float_dtype()
    traced = distribution._traced(dtype)
    formulas = {"mean": traced._mean, "variance": traced._variance}
    event = traced.event_shape * (1 if which in formulas else 2)
    value = full((*traced.batch_shape, *event), formulas.get(which, traced._covariance)(), dtype)
    value = traced._if_valid(value, len(event))
    if not traced.allow_nan_stats:
        message = f"the {which} of {traced._label} does not exist"
        value = require(value, ~np.isnan(value), ValueError, message)
    return value[()]
