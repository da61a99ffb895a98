"""Distributions that are made of others."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from traceonce.extend import error
from traceonce.prob._bijectors.base import Bijector, Invert, applied, expect_bijector
from traceonce.prob._distributions.base import (
    Distribution,
    Options,
    Terms,
    expect_distribution,
    named_after,
)
from traceonce.prob._distributions.discrete import Categorical, pick
from traceonce.prob._distributions.supports import Arrays, Image, Support
from traceonce.prob._maths import (
    Shape,
    as_shape,
    broadcast_shapes,
    check_trailing_shape,
    flat_at_zero,
    full,
    identity,
    log_sum_exp,
    split,
    sum_last,
)
from traceonce.random import Generator


class _Grouped(Distribution):
    """Takes the last batch axes of another distribution for axes of one event."""

    distribution: Distribution

    @property
    def _inner(self) -> Distribution:
        return self.distribution

    @property
    def _group(self) -> Shape:
        raise NotImplementedError

    @property
    def event_shape(self) -> Shape:
        return (*self._group, *self.distribution.event_shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.distribution.dtype

    @property
    def support(self) -> Support:
        return Arrays(self._inner.support, len(self._group))

    def _cast(self, value: Any, dtype: Any) -> Any:
        return self._inner._cast(value, dtype)

    def _summed(self, terms: Terms) -> Terms:
        return [sum_last(term, self._group, len(self._group)) for term in terms]

    def _terms(self, x: Any) -> Terms:
        return self._summed(self._inner._terms(x))

    def _free_terms(self, free: Any) -> tuple[Any, Terms]:
        x, terms = self._inner._free_terms(free)
        return x, self._summed(terms)

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        return self._inner._draw(rng, (*shape, *self._group))

    def _mean(self) -> Any:
        return self._inner._mean()

    def _variance(self) -> Any:
        return self._inner._variance()

    def _mode(self) -> Any:
        return self._inner._mode()

    def _entropy(self) -> Any:
        return self._summed([self._inner._entropy()])[0]

    def _covariance(self) -> Any:
        if not self._group:
            return self._inner._covariance()
        variance = full((*self.batch_shape, *self._group), self._variance(), self._float_dtype())
        return np.where(identity(self._group[0]), variance[..., None], 0)


class Independent(_Grouped):
    """A batch as one distribution, whose `log_prob` sums over the last batch axes.

    By default those are all but the first.
    """

    def __init__(
        self,
        distribution: Distribution,
        reinterpreted_batch_ndims: int | None = None,
        **options: Unpack[Options],
    ) -> None:
        rank = len(expect_distribution(distribution, "the argument of Independent").batch_shape)
        count = max(rank - 1, 0) if reinterpreted_batch_ndims is None else reinterpreted_batch_ndims
        self.reinterpreted_batch_ndims = operator.index(count)
        if not 0 <= self.reinterpreted_batch_ndims <= rank:
            message = f"reinterpreted_batch_ndims is {count}, and {distribution._label} has the "
            raise error(ValueError, f"{message}batch shape {distribution.batch_shape}")
        super().__init__(named_after(distribution, options), distribution=distribution)

    @property
    def _group(self) -> Shape:
        return split(self.distribution.batch_shape, self._ranks()["distribution"])[1]

    def _ranks(self) -> Mapping[str, int]:
        return {"distribution": operator.index(self.reinterpreted_batch_ndims)}


class Sample(_Grouped):
    """Independent draws from one distribution, as a single event."""

    def __init__(
        self, distribution: Distribution, sample_shape: Any = (), **options: Unpack[Options]
    ) -> None:
        expect_distribution(distribution, "the argument of Sample")
        self.sample_shape = as_shape(sample_shape, "sample_shape")
        super().__init__(named_after(distribution, options), distribution=distribution)

    @property
    def _inner(self) -> Distribution:
        return self.distribution._expanded(len(self.sample_shape))

    @property
    def _group(self) -> Shape:
        return self.sample_shape

    def _ranks(self) -> Mapping[str, int]:
        return {"distribution": 0}


class TransformedDistribution(Distribution):
    """The distribution of `bijector.forward(x)`, for a draw `x` from `distribution`.

    A bijector of vectors takes the last batch axis of a distribution of numbers for its event.
    """

    distribution: Distribution
    bijector: Bijector

    def __init__(
        self, distribution: Distribution, bijector: Bijector, **options: Unpack[Options]
    ) -> None:
        expect_distribution(distribution, "the first argument of TransformedDistribution")
        expect_bijector(bijector, "the second argument of TransformedDistribution")
        bijector._with_event((*distribution.batch_shape, *distribution.event_shape))
        if (lacking := bijector.forward_min_event_ndims - len(distribution.event_shape)) > 0:
            distribution = Independent(distribution, lacking)
        options = named_after(distribution, options)
        super().__init__(options, distribution=distribution, bijector=bijector)

    @property
    def event_shape(self) -> Shape:
        return self.bijector._forward_shape(self.distribution.event_shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._float_dtype()

    @property
    def support(self) -> Image:
        return Image(self.distribution.support, self.bijector)

    def _ranks(self) -> Mapping[str, int]:
        extra = len(self.distribution.event_shape) - self.bijector.forward_min_event_ndims
        return {"distribution": 0, "bijector": extra}

    def _terms(self, x: Any) -> Terms:
        terms = self.distribution._terms(self.support._source(x))
        if self.support.is_discrete:
            return terms
        return [*terms, Invert(self.bijector)._log_det_over(x, len(self.event_shape))]

    def _free_terms(self, free: Any) -> tuple[Any, Terms]:
        # The bijector's Jacobian would come in once with each sign, so nothing is inverted.
        x, terms = self.distribution._free_terms(free)
        return self.bijector._forward(x), terms

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        return self.bijector._forward(self.distribution._draw(rng, shape).astype(self.dtype))

    def _mean(self) -> Any:
        if not self.bijector._is_affine:
            raise self._lacks("mean")
        return self.bijector._forward(self._in_full(self.distribution._mean()))

    def _variance(self) -> Any:
        if not self.bijector._is_affine or self.bijector.forward_min_event_ndims:
            raise self._lacks("variance")
        variance = self._in_full(self.distribution._variance())
        return variance * np.exp(2 * self.bijector._log_det(variance))

    def _mode(self) -> Any:
        if not self.bijector._is_affine:
            raise self._lacks("mode")
        return self.bijector._forward(self._in_full(self.distribution._mode()))

    def _entropy(self) -> Any:
        if self.support.is_discrete:
            return self.distribution._entropy()
        if not self.bijector._is_affine:
            raise self._lacks("entropy")
        volume = self.bijector._log_det_over(self._in_full(0), len(self.event_shape))
        return self.distribution._entropy() + volume

    def _log_tail(self, x: Any, *, upper: bool) -> Any:
        if self.event_shape or self.support.is_discrete or self.support._has_atoms:
            raise self._lacks("cdf")
        first, last = self.support._images_of_ends()
        same, opposite = (
            self.distribution._log_tail(self.bijector._inverse(x), upper=side)
            for side in (upper, not upper)
        )
        return self.support._with_ends(np.where(first < last, same, opposite), x, upper=upper)

    def _in_full(self, moment: Any) -> Any:
        return full((*self.batch_shape, *self.distribution.event_shape), moment, self.dtype)


applied.register(Distribution, TransformedDistribution)


class MixtureSameFamily(Distribution):
    """A draw from the component that a `Categorical` picks along their last batch axis."""

    mixture_distribution: Categorical
    components_distribution: Distribution

    def __init__(
        self,
        mixture_distribution: Categorical,
        components_distribution: Distribution,
        **options: Unpack[Options],
    ) -> None:
        if not isinstance(mixture_distribution, Categorical):
            message = f"mixture_distribution must be a Categorical, not {mixture_distribution!r}"
            raise error(TypeError, message)
        expect_distribution(components_distribution, "components_distribution")
        counts = (mixture_distribution._count, *components_distribution.batch_shape[-1:])
        if len(counts) < 2 or (set(map(type, counts)) == {int} and counts[0] != counts[1]):
            shape = components_distribution.batch_shape
            message = f"the components' batch shape {shape} must end in the {counts[0]} categories"
            raise error(ValueError, message)
        super().__init__(
            options,
            mixture_distribution=mixture_distribution,
            components_distribution=components_distribution,
        )

    @property
    def event_shape(self) -> Shape:
        return self.components_distribution.event_shape

    @property
    def dtype(self) -> np.dtype[Any]:
        own = self.components_distribution.dtype
        return self._float_dtype() if own.kind == "f" else own

    @property
    def support(self) -> Support:
        return self.components_distribution.support._hull()

    def _ranks(self) -> Mapping[str, int]:
        return {"mixture_distribution": 0, "components_distribution": 1}

    def _fitted(self, weights: Any) -> Any:
        count = self.components_distribution.batch_shape[-1:]
        return check_trailing_shape(weights, count, f"the weights of {self._label}")

    def _terms(self, x: Any) -> Terms:
        each = self.components_distribution._masked(np.expand_dims(x, -len(self.event_shape) - 1))
        weights = self._fitted(self.mixture_distribution._log_shares)
        return (log_sum_exp(flat_at_zero(each) + weights),)

    def _log_tail(self, x: Any, *, upper: bool) -> Any:
        each = self.components_distribution._log_tail(x[..., None], upper=upper)
        each = each + self._fitted(self.mixture_distribution._log_shares)
        total = log_sum_exp(flat_at_zero(each))
        return np.where(total == -np.inf, -np.inf, np.minimum(total, 0))

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        count = self._fitted(self.mixture_distribution._shares).shape[-1]
        draws = self.components_distribution._draw(rng, (*shape, count))
        return pick(draws, self.mixture_distribution._draw(rng, shape), len(self.event_shape))

    def _average(self, moments: Any, event: Shape) -> Any:
        """Over the components. One without weight adds nothing, even if its moment is infinite."""
        weights = self._fitted(self.mixture_distribution._shares)[(..., *[None] * len(event))]
        shape = broadcast_shapes(weights.shape, np.shape(moments), event)
        terms = np.broadcast_to(np.where(weights == 0, 0, weights * moments), shape)
        return terms.sum(axis=-len(event) - 1)

    def _offsets(self) -> Any:
        mean = np.expand_dims(self._mean(), -len(self.event_shape) - 1)
        return self.components_distribution._mean() - mean

    def _mean(self) -> Any:
        return self._average(self.components_distribution._mean(), self.event_shape)

    def _variance(self) -> Any:
        within = self.components_distribution._variance()
        return self._average(within + self._offsets() ** 2, self.event_shape)

    def _covariance(self) -> Any:
        between = self._offsets()[..., None] * self._offsets()[..., None, :]
        within = self.components_distribution._covariance()
        return self._average(within + between, self.event_shape * 2)
