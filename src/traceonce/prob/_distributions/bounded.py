"""Distributions of numbers that are kept between bounds: by truncating, or by censoring."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, ClassVar, Unpack

import numpy as np

from traceonce.extend import as_array, error
from traceonce.prob._distributions.base import (
    Distribution,
    Options,
    Terms,
    expect_distribution,
    named_after,
)
from traceonce.prob._distributions.continuous import Cauchy, Normal
from traceonce.prob._distributions.scipy_family import ScipyFamily
from traceonce.prob._distributions.supports import (
    Clipped,
    ExtendedInterval,
    Integers,
    Interval,
    Support,
    Violation,
)
from traceonce.prob._maths import Shape, added, full, log_add_exp, log_softmax, log_sub_exp
from traceonce.prob._parameterized import bound, given
from traceonce.random import Generator

_NEGLIGIBLE = 45.0
"""A density that is this far below its peak, in logs, adds nothing to a moment."""


class _Bounded(Distribution):
    distribution: Distribution
    low: Any = None
    high: Any = None

    def __init__(
        self,
        distribution: Distribution,
        low: Any = None,
        high: Any = None,
        **options: Unpack[Options],
    ) -> None:
        family = type(self).__name__
        support = expect_distribution(distribution, f"the first argument of {family}").support
        if distribution.event_shape:
            message = f"{distribution._label} has the event shape {distribution.event_shape}"
            raise error(ValueError, f"{family} takes a distribution of numbers, and {message}")
        if support._has_atoms or support.is_discrete != isinstance(support, Integers):
            message = f"takes a continuous distribution or one of counts, not {distribution._label}"
            raise error(ValueError, f"{family} {message}")
        bounds = given(low=bound(low, -np.inf), high=bound(high, np.inf))
        super().__init__(named_after(distribution, options), distribution=distribution, **bounds)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.distribution.dtype if self._is_whole else self._float_dtype()

    @property
    def _is_whole(self) -> bool:
        return self.distribution.support.is_discrete

    def _ranks(self) -> Mapping[str, int]:
        return {"distribution": 0, "low": 0, "high": 0}

    def _parameter_violations(self, *, of_draws: bool = False) -> list[Violation]:
        flaws = super()._parameter_violations()
        flaws += [Violation(np.isnan(end), f"{key} is NaN") for key, end in self._bounds().items()]
        if self.low is not None and self.high is not None:
            is_empty = self.high < self.low if self._is_whole else self.high <= self.low
            flaws.append(Violation(is_empty, "high is not above low"))
        return flaws

    def _bounds(self) -> dict[str, Any]:
        return given(low=self.low, high=self.high)

    def _short_of(self, x: Any) -> Any:
        """The point up to which the cdf is the mass strictly below `x`."""
        return np.ceil(x) - 1 if self._is_whole else x

    def _clipped(self, x: Any) -> Any:
        x = x if self.low is None else np.where(x < self.low, self.low, x)
        return x if self.high is None else np.where(x > self.high, self.high, x)


class Truncated(_Bounded):
    """A distribution of numbers, given that its value is from `low` to `high`, both included.

    A bound may be None, or infinite for some members of the batch.
    """

    @property
    def support(self) -> Support:
        low, high = self.distribution.support._ends()
        if self.low is not None:
            low = _tighter(np.ceil(self.low) if self._is_whole else self.low, low, np.greater)
        if self.high is not None:
            high = _tighter(np.floor(self.high) if self._is_whole else self.high, high, np.less)
        return Integers(low, high) if self._is_whole else ExtendedInterval(low, high)

    @property
    def _start(self) -> Any:
        return None if self.low is None else self._short_of(self.low)

    def _log_between(self, start: Any, end: Any) -> Any:
        """The log of the mass above `start` and up to `end`."""
        inner = self.distribution
        if start is None:
            whole = full((), 0, self._float_dtype())
            return whole if end is None else inner._log_tail(end, upper=False)
        if end is None:
            return inner._log_tail(start, upper=True)
        difference = log_sub_exp(*self._small_tails(start, end))
        if self._is_whole:
            return difference
        strip = inner._masked((start + end) / 2) + np.log(end - start)
        return np.where(self._is_narrow(start, end), strip, difference)

    def _small_tails(self, start: Any, end: Any) -> tuple[Any, Any]:
        """The logs of two tails that differ by the mass in between, from the side with digits."""
        below = functools.partial(self.distribution._log_tail, upper=False)
        above = functools.partial(self.distribution._log_tail, upper=True)
        is_low = below(end) < above(start)
        larger = np.where(is_low, below(end), above(start))
        return larger, np.where(is_low, below(start), above(end))

    def _is_narrow(self, start: Any, end: Any) -> Any:
        """Whether the tails cancel, and the density is so level that its middle stands for it."""
        larger, smaller = self._small_tails(start, end)
        first, middle, last = map(self.distribution._masked, (start, (start + end) / 2, end))
        change = abs(first - middle) + abs(last - middle) + (larger - smaller)
        return change < float(np.finfo(change.dtype).eps) ** (1 / 3)

    def _log_mass(self) -> Any:
        return self._log_between(self._start, self.high)

    def _parameter_violations(self, *, of_draws: bool = False) -> list[Violation]:
        empty = Violation(self._log_mass() == -np.inf, "there is no mass from low to high")
        return [*super()._parameter_violations(), empty]

    def _terms(self, x: Any) -> Terms:
        # Its support does not say which of its ends are open.
        support = self.distribution.support
        is_closed = isinstance(support, Interval) and not support.is_open
        terms = self.distribution._terms(x) if is_closed else [self.distribution._masked(x)]
        return [*terms, -self._log_mass()]

    def _log_tail(self, x: Any, *, upper: bool) -> Any:
        part = self._log_between(x, self.high) if upper else self._log_between(self._start, x)
        return self.support._with_ends(part - self._log_mass(), x, upper=upper)

    def _inverse(self, log_lower: Any, log_upper: Any) -> Any:
        inner, mass = self.distribution, self._log_mass()
        lower, upper = log_lower + mass, log_upper + mass
        if self.low is not None:
            lower = log_add_exp(lower, inner._log_tail(self._start, upper=False))
        if self.high is not None:
            upper = log_add_exp(upper, inner._log_tail(self.high, upper=True))
        x, (low, high) = inner._inverse(lower, upper), self.support._ends()
        if len(self._bounds()) == 2 and not self._is_whole:
            share, tilt = np.exp(log_lower), inner._masked(self.high) - inner._masked(self.low)
            level = self.low + (self.high - self.low) * share * (1 + tilt * (1 - share) / 2)
            x = np.where(self._is_narrow(self.low, self.high), level, x)
        x = np.where((x < low) | (log_lower == -np.inf), low, x)
        return np.where((x > high) | (log_upper == -np.inf), high, x)

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        uniform = np.maximum(rng.random(shape), 2.0**-54)
        return self._traced(np.float64)._inverse(np.log(uniform), np.log1p(-uniform))

    def _quadrature(self, what: str) -> tuple[Any, Any]:
        """Points along a new last axis, and the logs of their shares of the mass.

        Far from its centre, the closed forms of a truncated normal cancel to nothing.
        """
        if type(inner := self.distribution) is not Normal:
            raise self._lacks(what)
        low, high = (inner._standardized(end) for end in self.support._ends())
        peak = np.clip(0, low, high)
        reach = np.sqrt(peak**2 + 2 * _NEGLIGIBLE)
        start = np.where(low > -reach, low, -reach)[..., None]
        half = (np.where(high < reach, high, reach)[..., None] - start) / 2
        nodes, weights = np.polynomial.legendre.leggauss(64)
        z = start + half * (nodes + 1)
        fall = (z - peak[..., None]) * (z + peak[..., None]) / 2
        return inner._expanded(1)._restored(z), log_softmax(np.log(weights) - fall)

    def _mean(self) -> Any:
        points, shares = self._quadrature("mean")
        return (np.exp(shares) * points).sum(axis=-1)

    def _variance(self) -> Any:
        points, shares = self._quadrature("variance")
        return (np.exp(shares) * (points - self._mean()[..., None]) ** 2).sum(axis=-1)

    def _entropy(self) -> Any:
        points, shares = self._quadrature("entropy")
        return -(np.exp(shares) * added(self._expanded(1)._terms(points))).sum(axis=-1)

    def _mode(self) -> Any:
        if not isinstance(self.distribution, ScipyFamily):  # Others may have several peaks.
            raise self._lacks("mode")
        return np.clip(as_array(self.distribution._mode()), *self.support._ends())


def _tighter(own: Any, inherited: Any, is_tighter: Any) -> Any:
    if type(inherited) is float and np.isinf(inherited):
        return own
    if type(own) is type(inherited) is float:
        return own if is_tighter(own, inherited) else inherited
    return np.where(is_tighter(own, inherited), own, inherited)


class _TruncatedLocationScale(Truncated):
    distribution: Normal | Cauchy
    _WHOLE: ClassVar[type[Normal | Cauchy]]

    def __init__(
        self, loc: Any, scale: Any, low: Any = None, high: Any = None, **options: Unpack[Options]
    ) -> None:
        super().__init__(self._WHOLE(loc, scale), low, high, **options)

    @property
    def loc(self) -> Any:
        """The centre before truncation."""
        return self.distribution.loc

    @property
    def scale(self) -> Any:
        """The scale before truncation."""
        return self.distribution.scale


class TruncatedNormal(_TruncatedLocationScale):
    """`Truncated(Normal(loc, scale), low, high)`."""

    _WHOLE = Normal


class TruncatedCauchy(_TruncatedLocationScale):
    """`Truncated(Cauchy(loc, scale), low, high)`."""

    _WHOLE = Cauchy


class Censored(_Bounded):
    """A draw from a distribution of numbers, clipped to `low` and `high`.

    A value at a bound has all the mass at and beyond that bound. A bound may be None, or infinite
    for some members of the batch.
    """

    @property
    def support(self) -> Support:
        return Clipped(self.distribution.support, self.low, self.high)

    def _parameter_violations(self, *, of_draws: bool = False) -> list[Violation]:
        flaws = super()._parameter_violations()
        for key, end in self._bounds().items() if self._is_whole else ():
            flaws.append(Violation(np.floor(end) < end, f"{key} is not a whole number"))
        return flaws

    def _cast(self, value: Any, dtype: Any) -> Any:
        """A bound that was recorded in float32 is still that bound."""
        x = value.astype(dtype)
        if value.dtype.kind == "f" and value.dtype.itemsize < x.dtype.itemsize:
            for end in self._bounds().values():
                x = np.where(value == end.astype(value.dtype), end, x)
        return x

    def _terms(self, x: Any) -> Terms:
        density = added(self.distribution._terms(x))
        if self.low is not None:
            at_low = self.distribution._log_tail(self.low, upper=False)
            density = np.where(x <= self.low, at_low, density)
        if self.high is not None:
            at_high = self.distribution._log_tail(self._short_of(self.high), upper=True)
            if self.low is not None and self._is_whole:
                at_high = np.where(self.low == self.high, 0, at_high)
            density = np.where(x >= self.high, at_high, density)
        return (density,)

    def _free_terms(self, free: Any) -> tuple[Any, Terms]:
        # A gradient cannot find a point mass, so the sampler moves the value before it is clipped.
        x, terms = self.distribution._free_terms(free)
        return self._clipped(x), terms

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        return self._clipped(self.distribution._draw(rng, shape))

    def _log_tail(self, x: Any, *, upper: bool) -> Any:
        return self.support._with_ends(self.distribution._log_tail(x, upper=upper), x, upper=upper)

    def _inverse(self, log_lower: Any, log_upper: Any) -> Any:
        return self._clipped(self.distribution._inverse(log_lower, log_upper))
