"""`Distribution`: the public methods, in terms of a few formulas that each family supplies."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypedDict, cast

import numpy as np

from traceonce.extend import as_array, error, require
from traceonce.prob._bijectors.base import Bijector
from traceonce.prob._distributions.inversion import inverse_of_tails
from traceonce.prob._distributions.overrides import SupportOfEvents, formulas_by_method, of_events
from traceonce.prob._distributions.supports import REAL, Arrays, Image, Support, Violation, anywhere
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
from traceonce.prob._parameterized import Parameterized, is_ours
from traceonce.prob._staging import key_from, operand, staged
from traceonce.prob._subclassing import adapt, as_called, assignable, overrides, parameter_ranks
from traceonce.random import Generator

Terms = Sequence[Any]
"""The terms of a log density. Each has only the axes that it varies along."""


_DEFAULT_BIJECTOR = "experimental_default_event_space_bijector"


class Options(TypedDict, total=False):
    """The keywords that every distribution takes."""

    name: str | None
    validate_args: bool
    allow_nan_stats: bool


class Distribution(Parameterized):
    """A batch of distributions of one family. Values have the shape sample + batch + event.

    With `validate_args`, invalid parameters raise where they would give NaN. Without
    `allow_nan_stats`, so does a moment that does not exist.

    A subclass defines `log_prob`, and whichever it needs of `sample`, `support`, `event_shape`,
    `cdf` and the other public members.
    """

    validate_args = False
    allow_nan_stats = True
    _dtype: np.dtype[Any] | None = None

    _DOMAINS: ClassVar[Mapping[str, Support]] = {}
    """The set that each parameter comes from."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        adapt(cls, Distribution, formulas_by_method(Distribution))
        if not is_ours(cls) and "support" in vars(cls):
            cls.support = SupportOfEvents(vars(cls)["support"])  # type: ignore[method-assign,assignment]

    def __init__(self, options: Options | None = None, /, **parameters: Any) -> None:
        """Keep the parameters as attributes. A subclass passes `name` and the like among them."""
        if options is None:
            if (dtype := parameters.pop("dtype", None)) is not None:
                self._dtype = np.dtype(dtype)
            keys = Options.__optional_keys__ & parameters.keys()
            options = cast("Options", {key: parameters.pop(key) for key in keys})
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
        return as_called(self, "batch_shape")._batch_shape()

    @assignable
    def event_shape(self) -> Shape:
        """The shape of one draw from one distribution."""
        return tuple(vars(self).get("event_shape", ()))

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of draws."""
        if self._dtype is not None:
            return self._dtype
        return np.dtype(np.int64) if self.support.is_discrete else self._float_dtype()

    @assignable
    def support(self) -> Support:
        """The set of possible values, with `contains(value)`, `bijector()` and `is_discrete`."""
        if "support" in vars(self):
            return of_events(self, vars(self)["support"])
        if overrides(type(self), _DEFAULT_BIJECTOR) and not self._is_inherited:
            onto = self.experimental_default_event_space_bijector()
            before = len(self.event_shape) - onto._rank_after(0)
            return Image(Arrays(REAL, before), onto)
        return Arrays(REAL, len(self.event_shape)) if self.event_shape else REAL

    def experimental_default_event_space_bijector(self) -> Bijector:
        """The same as `support.bijector()`."""
        return as_called(self, _DEFAULT_BIJECTOR).support.bijector()

    def sample(self, sample_shape: Any = (), seed: Any = None) -> Any:
        """Independent draws. `seed` is None, an integer, a sequence of them or a generator."""
        return staged(
            _sample, self, as_shape(sample_shape, "sample_shape"), key_from(seed, is_for_draws=True)
        )

    def log_prob(self, value: Any) -> Any:
        """The log of the density or the mass: -inf off the support, NaN for invalid parameters."""
        return staged(_log_prob, self, self._operand(value))

    def prob(self, value: Any) -> Any:
        """The density or the mass."""
        density = np.exp(as_called(self, "prob").log_prob(value))
        if not overrides(type(self), "log_prob"):
            return density
        is_nan = any_last(np.isnan(self._operand(value)), len(self.event_shape))
        return np.where(self.support.contains(value) | is_nan, density, 0)[()]

    def cdf(self, value: Any) -> Any:
        """The probability of at most `value`."""
        return staged(_tail, self, self._operand(value), "cdf")

    def log_cdf(self, value: Any) -> Any:
        """The log of `cdf`."""
        return staged(_tail, self, self._operand(value), "log_cdf")

    def survival_function(self, value: Any) -> Any:
        """The probability of more than `value`."""
        return staged(_tail, self, self._operand(value), "survival_function")

    def log_survival_function(self, value: Any) -> Any:
        """The log of `survival_function`."""
        return staged(_tail, self, self._operand(value), "log_survival_function")

    def quantile(self, value: Any) -> Any:
        """The least number at which `cdf` reaches `value`. It is a float, even for counts."""
        return staged(_quantile, self, self._operand(value))

    def mean(self) -> Any:
        """The mean. As for all moments, it is inf if it diverges, and NaN if it is undefined."""
        return staged(_statistic, self, "mean")

    def variance(self) -> Any:
        """The variance of each entry."""
        return staged(_statistic, self, "variance")

    def stddev(self) -> Any:
        """The standard deviation of each entry."""
        return np.sqrt(as_called(self, "stddev").variance())

    def covariance(self) -> Any:
        """The covariance matrix, for a distribution of vectors."""
        if len(self.event_shape) != 1:
            raise self._lacks("covariance")
        return staged(_statistic, self, "covariance")

    def mode(self) -> Any:
        """Where the density or the mass is greatest."""
        return staged(_statistic, self, "mode")

    def entropy(self) -> Any:
        """The mean of `-log_prob`, in nats."""
        return staged(_statistic, self, "entropy")

    def kl_divergence(self, other: Distribution) -> Any:
        """The mean of `self.log_prob - other.log_prob` over this one's draws, in closed form."""
        return staged(_kl_divergence, self, expect_distribution(other, "the other of a divergence"))

    def cross_entropy(self, other: Distribution) -> Any:
        """The mean of `-other.log_prob` over this one's draws."""
        return self.entropy() + self.kl_divergence(other)

    # What a family supplies. These run on a traced copy, and may assume valid parameters.

    def _terms(self, x: Any) -> Terms:
        """The additive terms of the log density, not broadcast, for `x` in the support."""
        raise self._lacks("log_prob")

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        """One event for each element of `shape`, which the batch broadcasts to."""
        raise self._lacks("sample")

    def _mean(self) -> Any:
        raise self._lacks("mean")

    def _variance(self) -> Any:
        raise self._lacks("variance")

    def _covariance(self) -> Any:
        raise self._lacks("covariance")

    def _mode(self) -> Any:
        raise self._lacks("mode")

    def _entropy(self) -> Any:
        raise self._lacks("entropy")

    def _log_tail(self, x: Any, *, upper: bool) -> Any:
        """The log of the mass above any `x`, or of the rest. It must not underflow."""
        raise self._lacks("cdf")

    def _tail(self, x: Any, *, upper: bool) -> Any:
        return np.exp(self._log_tail(x, upper=upper))

    def _closed_quantile(self, mass: Any, *, upper: bool) -> Any:
        """The inverse of `_tail`, or None if it has no formula."""
        return None

    def _inverse(self, log_lower: Any, log_upper: Any) -> Any:
        """The inverse of `_log_tail`. Both tails are given, since the smaller has the digits."""
        return inverse_of_tails(self, log_lower, log_upper)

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
        if self.support._has_atoms:
            message = "has point masses at its bounds, which a gradient cannot find. Make the value"
            raise error(ValueError, f"{self._label} {message} before censoring a variable instead")
        bijector = self.support.bijector()
        x = bijector._forward(free)
        rank = free.ndim - (x.ndim - len(self.event_shape))
        return x, [*self._terms(x), bijector._log_det_over(free, rank)]

    # What is made of those.

    def _masked(self, x: Any) -> Any:
        return np.where(anywhere(self.support._violations(x)), -np.inf, added(self._terms(x)))

    def _checked_log_prob(self, x: Any) -> Any:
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
        own = {key: domain.event_ndims for key, domain in self._DOMAINS.items()}
        if is_ours(type(self)):
            return own
        return parameter_ranks(self, own, len(self.event_shape) if self._finds_parameters else 0)

    def _operand(self, value: Any) -> Any:
        return operand(value, f"the value of {self._label}")


def expect_distribution(value: Any, what: str) -> Distribution:
    if not isinstance(value, Distribution):
        raise error(TypeError, f"{what} must be a distribution, not {value!r}")
    return value


def named_after(inner: Distribution, options: Options) -> Options:
    return {"name": inner.name, **options}


DIVERGENCES: dict[tuple[type, type], Callable[[Any, Any], Any]] = {}
"""The formula for each pair of families, which `divergences.py` fills in."""


def divergence(p: Distribution, q: Distribution) -> Any:
    """Of two traced distributions."""
    if any(overrides(type(each), "_terms") for each in (p, q)):
        raise no_divergence(p, q)
    for pair in itertools.product(type(p).__mro__, type(q).__mro__):
        if pair in DIVERGENCES:
            return DIVERGENCES[pair](p, q)
    raise no_divergence(p, q)


def no_divergence(p: Distribution, q: Distribution) -> Exception:
    message = f"kl_divergence has no formula from {p._label} to {q._label}. Estimate it as the "
    return error(NotImplementedError, f"{message}mean of p.log_prob(x) - q.log_prob(x) over draws")


def _sample(distribution: Distribution, shape: Shape, key: Any) -> Any:
    traced = as_called(distribution, "sample")._traced(distribution._float_dtype())
    return traced._sample(Generator(as_array(key)), (*shape, *traced.batch_shape))


def _log_prob(distribution: Distribution, value: Any) -> Any:
    traced, x = as_called(distribution, "log_prob")._at(value)
    return traced._checked_log_prob(x)


def _tail(distribution: Distribution, value: Any, method: str) -> Any:
    traced, x = as_called(distribution, method)._at(value)
    formula = traced._log_tail if method.startswith("log") else traced._tail
    return _like_events(traced, x, formula(x, upper=not method.endswith("cdf")))


def _quantile(distribution: Distribution, value: Any) -> Any:
    traced, p = distribution._at(value)
    if traced.event_shape:
        raise traced._lacks("quantile")
    x = traced._closed_quantile(p, upper=False)
    return _like_events(traced, p, traced._inverse(np.log(p), np.log1p(-p)) if x is None else x)


def _like_events(traced: Distribution, x: Any, value: Any) -> Any:
    value = np.where(np.isnan(x), np.nan, full(traced._events(x), value, x.dtype))
    return traced._if_valid(value)[()]


def _statistic(distribution: Distribution, which: str) -> Any:
    dtype = distribution._float_dtype()
    # The terms of an entropy, as of a divergence, cancel by more than float32 can bear.
    traced = as_called(distribution, which)._traced(np.float64 if which == "entropy" else dtype)
    event = traced.event_shape * {"entropy": 0, "covariance": 2}.get(which, 1)
    value = full((*traced.batch_shape, *event), getattr(traced, f"_{which}")(), dtype)
    value = traced._if_valid(value, len(event))
    if not traced.allow_nan_stats:
        message = f"the {which} of {traced._label} does not exist"
        value = require(value, ~np.isnan(value), ValueError, message)
    return value[()]


def _kl_divergence(first: Distribution, second: Distribution) -> Any:
    dtype = first._float_dtype(*second._arrays())
    p, q = first._traced(np.float64), second._traced(np.float64)
    message = f"{p._label} has the event shape {p.event_shape}, and {q._label} {q.event_shape}"
    if len(p.event_shape) != len(q.event_shape):
        raise error(ValueError, message)
    for own, other in zip(p.event_shape, q.event_shape, strict=True):
        require(None, own == other, ValueError, message)
    value = full(broadcast_shapes(p.batch_shape, q.batch_shape), divergence(p, q), dtype)
    return p._if_valid(q._if_valid(value))[()]
