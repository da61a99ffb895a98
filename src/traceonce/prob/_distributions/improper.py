"""Parts of a model that have no density of the usual kind."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Unpack

import numpy as np

from traceonce.extend import error
from traceonce.prob._bijectors.base import Bijector, expect_bijector
from traceonce.prob._distributions.base import Distribution, Options, Terms
from traceonce.prob._distributions.supports import (
    REAL,
    Arrays,
    ExtendedInterval,
    Image,
    Points,
    Support,
    Violation,
)
from traceonce.prob._maths import Shape, as_shape, broadcast_shapes, full, split
from traceonce.prob._parameterized import bound, given, one_of
from traceonce.prob._staging import operand
from traceonce.random import Generator


class Flat(Distribution):
    """A log density of zero on a set, for a parameter without a prior.

    The set is the numbers from `low` to `high`, or else all that `bijector` can give. `shape` is
    that of the value. Only between two bounds is there a distribution to draw from.
    """

    low: Any = None
    high: Any = None
    bijector: Bijector | None = None

    def __init__(
        self,
        shape: Any = (),
        low: Any = None,
        high: Any = None,
        bijector: Bijector | None = None,
        **options: Unpack[Options],
    ) -> None:
        self.shape = as_shape(shape, "the shape of Flat")
        if bijector is not None:
            if low is not None or high is not None:
                raise error(ValueError, "Flat takes bounds or a bijector, and not both")
            expect_bijector(bijector, "bijector").inverse_event_shape(self.shape)
        low, high = bound(low, -np.inf), bound(high, np.inf)
        super().__init__(options, **given(low=low, high=high, bijector=bijector))

    @property
    def event_shape(self) -> Shape:
        return split(self.shape, self.bijector.inverse_min_event_ndims if self.bijector else 0)[1]

    @property
    def support(self) -> Support:
        if self.bijector is None:
            return ExtendedInterval(self.low, self.high)
        return Image(Arrays(REAL, self.bijector.forward_min_event_ndims), self.bijector)

    def _batch_shape(self) -> Shape:
        return broadcast_shapes(split(self.shape, len(self.event_shape))[0], super()._batch_shape())

    def _expanded(self, count: int, behind: int = 0) -> Flat:
        expanded = super()._expanded(count, behind)
        leading, last = split(self.shape, behind + len(self.event_shape))
        expanded.shape = (*leading, *[1] * count, *last)
        return expanded

    def _ranks(self) -> Mapping[str, int]:
        return {"low": 0, "high": 0, "bijector": 0}

    def _parameter_violations(self, *, of_draws: bool = False) -> list[Violation]:
        is_bounded = self.low is not None and self.high is not None
        return [Violation(self.high <= self.low, "high is not above low")] if is_bounded else []

    def _terms(self, x: Any) -> Terms:
        return (full((), 0, x.dtype),)

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        if self.low is None or self.high is None:
            message = "is improper, so nothing can be drawn from it. Pin it, or give it a prior"
            raise error(ValueError, f"{self._label} {message}")
        return rng.uniform(self.low, self.high, shape)


class Deterministic(Distribution):
    """All the mass at `loc`, which may also be given as `value`.

    In a model it records a derived value, and adds nothing to the log density.
    """

    loc: Any
    atol: Any = None
    rtol: Any = None
    _DOMAINS: ClassVar = {"loc": REAL, "atol": REAL, "rtol": REAL}

    def __init__(
        self,
        loc: Any = None,
        atol: Any = None,
        rtol: Any = None,
        *,
        value: Any = None,
        **options: Unpack[Options],
    ) -> None:
        (loc,) = one_of("Deterministic", loc=loc, value=value).values()
        loc = np.int64(loc) if type(loc) is int else loc
        super().__init__(options, loc=loc, **given(atol=atol, rtol=rtol))
        own = np.result_type(self.loc.dtype if hasattr(self.loc, "dtype") else self.loc.__class__)
        self._whole_dtype = None if own.kind == "f" else own

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._float_dtype() if self._whole_dtype is None else self._whole_dtype

    @property
    def support(self) -> Support:
        slack = 0.0 if self.atol is None else self.atol
        slack = slack if self.rtol is None else slack + self.rtol * abs(self.loc)
        return Points(self.loc - slack, self.loc + slack)

    def _terms(self, x: Any) -> Terms:
        return (full((), 0, x.dtype),)

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        return np.broadcast_to(self.loc, shape)

    def _mean(self) -> Any:
        return self.loc

    def _variance(self) -> Any:
        return 0.0

    _mode, _entropy = _mean, _variance


@dataclasses.dataclass(init=False, eq=False)
class Factor:
    """A term for a model's log density: yield it, and the sum of `log_prob` is added.

    It has no value, and draws from the model take no account of it. `observed` says whether its
    elements are the log likelihoods of observations, such as censored ones, or part of the prior.
    """

    log_prob: Any
    name: str | None
    observed: bool | None = dataclasses.field(default=None, repr=False)

    def __init__(
        self, log_prob: Any, *, name: str | None = None, observed: bool | None = None
    ) -> None:
        self.observed = None if observed is None else bool(observed)
        self.name, self.log_prob = name, operand(log_prob, "the term of a Factor")
