"""Distributions of one real number."""

from __future__ import annotations

import math
from typing import Any, ClassVar, Unpack

import numpy as np

from traceonce.prob._distributions.base import Distribution, Options, Terms
from traceonce.prob._distributions.supports import (
    NONNEGATIVE,
    POSITIVE,
    REAL,
    UNIT,
    Interval,
    Support,
    Violation,
)
from traceonce.prob._maths import Shape, betaln, expit, gammaln, log_expit, xlog1py, xlogy
from traceonce.prob._parameterized import one_of
from traceonce.random import Generator

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class _LocationScale(Distribution):
    """`loc + scale * z`, for a `z` of a standard form."""

    loc: Any
    scale: Any
    _DOMAINS: ClassVar = {"loc": REAL, "scale": POSITIVE}
    _SCIPY_NAME: str

    def __init__(self, loc: Any, scale: Any, **options: Unpack[Options]) -> None:
        super().__init__(options, loc=loc, scale=scale)

    def _standard_terms(self, z: Any) -> tuple[Any, Any]:
        """The part of its log density that varies with `z`, and the rest."""
        raise NotImplementedError

    def _standard_draw(self, rng: Generator, shape: Shape) -> Any:
        raise NotImplementedError

    def _terms(self, x: Any) -> Terms:
        # One division then serves every value, and the derivatives too.
        varying, constant = self._standard_terms((x - self.loc) * (1 / self.scale))
        return varying, constant - np.log(self.scale)

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        return self.loc + self.scale * self._standard_draw(rng, shape)

    def _in_scipy(self) -> tuple[Any, ...]:
        return self._SCIPY_NAME, self.loc, self.scale


class Normal(_LocationScale):
    """The normal distribution, with mean `loc` and standard deviation `scale`."""

    _SCIPY_NAME = "norm"

    def _standard_terms(self, z: Any) -> tuple[Any, Any]:
        return -0.5 * (z * z), -LOG_ROOT_TWO_PI

    def _standard_draw(self, rng: Generator, shape: Shape) -> Any:
        return rng.standard_normal(shape)

    def _mean(self) -> Any:
        return self.loc

    def _variance(self) -> Any:
        return self.scale**2


class HalfNormal(_LocationScale):
    """The size of a normal with mean 0 and standard deviation `scale`."""

    loc = 0.0
    support = NONNEGATIVE
    _DOMAINS: ClassVar = {"scale": POSITIVE}
    _SCIPY_NAME = "halfnorm"

    def __init__(self, scale: Any, **options: Unpack[Options]) -> None:
        Distribution.__init__(self, options, scale=scale)

    def _standard_terms(self, z: Any) -> tuple[Any, Any]:
        return -0.5 * (z * z), math.log(2) - LOG_ROOT_TWO_PI

    def _standard_draw(self, rng: Generator, shape: Shape) -> Any:
        return abs(rng.standard_normal(shape))

    def _mean(self) -> Any:
        return self.scale * math.sqrt(2 / math.pi)

    def _variance(self) -> Any:
        return self.scale**2 * (1 - 2 / math.pi)


class StudentT(_LocationScale):
    """Student's t with `df` degrees of freedom, shifted and scaled."""

    df: Any
    _DOMAINS: ClassVar = {"df": POSITIVE, "loc": REAL, "scale": POSITIVE}

    def __init__(self, df: Any, loc: Any, scale: Any, **options: Unpack[Options]) -> None:
        Distribution.__init__(self, options, df=df, loc=loc, scale=scale)

    def _standard_terms(self, z: Any) -> tuple[Any, Any]:
        varying = -0.5 * (self.df + 1) * _log1p_square(z * (1 / np.sqrt(self.df)))
        return varying, -betaln(0.5 * self.df, 0.5) - 0.5 * np.log(self.df)

    def _standard_draw(self, rng: Generator, shape: Shape) -> Any:
        return rng.standard_t(self.df, shape)

    def _in_scipy(self) -> tuple[Any, ...]:
        return "t", self.df, self.loc, self.scale

    def _mean(self) -> Any:
        return np.where(self.df > 1, self.loc, np.nan)

    def _variance(self) -> Any:
        finite = self.scale**2 * self.df / (self.df - 2)
        return np.where(self.df > 2, finite, np.where(self.df > 1, np.inf, np.nan))


def _log1p_square(z: Any) -> Any:
    """`log(1 + z**2)`, also in tails so far out that the square would overflow."""
    is_far = abs(z) > 1 / np.finfo(z.dtype).eps
    return np.where(is_far, 2, 1).astype(z.dtype) * np.log1p(np.where(is_far, abs(z), z * z))


class Cauchy(_LocationScale):
    """The Cauchy distribution, with median `loc` and quartiles `scale` away from it."""

    _SCIPY_NAME = "cauchy"

    def _standard_terms(self, z: Any) -> tuple[Any, Any]:
        return -_log1p_square(z), -math.log(math.pi)

    def _standard_draw(self, rng: Generator, shape: Shape) -> Any:
        return rng.standard_cauchy(shape)

    def _mean(self) -> Any:
        return np.nan

    _variance = _mean


class HalfCauchy(_LocationScale):
    """The half of a Cauchy distribution that lies above `loc`."""

    _SCIPY_NAME = "halfcauchy"

    @property
    def support(self) -> Support:
        return Interval(self.loc)

    def _standard_terms(self, z: Any) -> tuple[Any, Any]:
        return -_log1p_square(z), math.log(2 / math.pi)

    def _standard_draw(self, rng: Generator, shape: Shape) -> Any:
        return abs(rng.standard_cauchy(shape))

    def _mean(self) -> Any:
        return np.inf

    _variance = _mean


class Laplace(_LocationScale):
    """Exponential with mean `scale` on both sides of `loc`."""

    _SCIPY_NAME = "laplace"

    def _standard_terms(self, z: Any) -> tuple[Any, Any]:
        return -abs(z), -math.log(2)

    def _standard_draw(self, rng: Generator, shape: Shape) -> Any:
        return rng.laplace(size=shape)

    def _mean(self) -> Any:
        return self.loc

    def _variance(self) -> Any:
        return 2 * self.scale**2


class LogNormal(Distribution):
    """The exponential of `Normal(loc, scale)`."""

    loc: Any
    scale: Any
    support = POSITIVE
    _DOMAINS: ClassVar = {"loc": REAL, "scale": POSITIVE}

    def __init__(self, loc: Any, scale: Any, **options: Unpack[Options]) -> None:
        super().__init__(options, loc=loc, scale=scale)

    def _terms(self, x: Any) -> Terms:
        return (*self._free_terms(np.log(x))[1], -np.log(x))

    def _free_terms(self, free: Any) -> tuple[Any, Terms]:
        return np.exp(free), Normal(self.loc, self.scale)._terms(free)

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        return rng.lognormal(self.loc, self.scale, shape)

    def _in_scipy(self) -> tuple[Any, ...]:
        return "lognorm", self.scale, 0.0, np.exp(self.loc)

    def _mean(self) -> Any:
        return np.exp(self.loc + self.scale**2 / 2)

    def _variance(self) -> Any:
        return np.expm1(self.scale**2) * self._mean() ** 2


class Exponential(Distribution):
    """The waiting time at a constant `rate`."""

    rate: Any
    support = NONNEGATIVE
    _DOMAINS: ClassVar = {"rate": POSITIVE}

    def __init__(self, rate: Any, **options: Unpack[Options]) -> None:
        super().__init__(options, rate=rate)

    def _terms(self, x: Any) -> Terms:
        return -self.rate * x, np.log(self.rate)

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        return rng.standard_exponential(shape) / self.rate

    def _in_scipy(self) -> tuple[Any, ...]:
        return "expon", 0.0, 1 / self.rate

    def _mean(self) -> Any:
        return 1 / self.rate

    def _variance(self) -> Any:
        return 1 / self.rate**2


class Gamma(Distribution):
    """The gamma distribution, with mean `concentration / rate`. Give `rate` or `log_rate`."""

    concentration: Any
    rate: Any = None
    log_rate: Any = None
    support = NONNEGATIVE
    _DOMAINS: ClassVar = {"concentration": POSITIVE, "rate": POSITIVE, "log_rate": REAL}

    def __init__(
        self, concentration: Any, rate: Any = None, log_rate: Any = None, **options: Unpack[Options]
    ) -> None:
        rates = one_of("Gamma", rate=rate, log_rate=log_rate)
        super().__init__(options, concentration=concentration, **rates)

    @property
    def _rate(self) -> Any:
        return np.exp(self.log_rate) if self.rate is None else self.rate

    def _others(self, x: Any) -> Terms:
        log_rate = self.log_rate if self.rate is None else np.log(self.rate)
        return -self._rate * x, self.concentration * log_rate, -gammaln(self.concentration)

    def _terms(self, x: Any) -> Terms:
        return (xlogy(self.concentration - 1, x), *self._others(x))

    def _free_terms(self, free: Any) -> tuple[Any, Terms]:
        return np.exp(free), (self.concentration * free, *self._others(np.exp(free)))

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        return off_zero(rng.standard_gamma(self.concentration, shape) / self._rate, self.dtype)

    def _in_scipy(self) -> tuple[Any, ...]:
        return "gamma", self.concentration, 0.0, 1 / self._rate

    def _mean(self) -> Any:
        return self.concentration / self._rate

    def _variance(self) -> Any:
        return self.concentration / self._rate**2


def off_zero(draws: Any, dtype: Any) -> Any:
    """A small concentration gives draws that underflow, to where the density is infinite."""
    return np.clip(draws, float(np.finfo(dtype).tiny), float(np.finfo(dtype).max))


class InverseGamma(Distribution):
    """The reciprocal of `Gamma(concentration, rate=scale)`."""

    concentration: Any
    scale: Any
    support = POSITIVE
    _DOMAINS: ClassVar = {"concentration": POSITIVE, "scale": POSITIVE}

    def __init__(self, concentration: Any, scale: Any, **options: Unpack[Options]) -> None:
        super().__init__(options, concentration=concentration, scale=scale)

    def _terms(self, x: Any) -> Terms:
        others = Gamma(self.concentration, self.scale)._others(1 / x)
        return (-(self.concentration + 1) * np.log(x), *others)

    def _free_terms(self, free: Any) -> tuple[Any, Terms]:
        return np.exp(free), Gamma(self.concentration, self.scale)._free_terms(-free)[1]

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        return off_zero(self.scale / rng.standard_gamma(self.concentration, shape), self.dtype)

    def _in_scipy(self) -> tuple[Any, ...]:
        return "invgamma", self.concentration, 0.0, self.scale

    def _mean(self) -> Any:
        return np.where(self.concentration > 1, self.scale / (self.concentration - 1), np.inf)

    def _variance(self) -> Any:
        excess = self.concentration - 2
        return np.where(excess > 0, self._mean() ** 2 / excess, np.inf)


class Beta(Distribution):
    """The beta distribution, with mean `concentration1 / (concentration1 + concentration0)`."""

    concentration1: Any
    concentration0: Any
    support = UNIT
    _DOMAINS: ClassVar = {"concentration1": POSITIVE, "concentration0": POSITIVE}

    def __init__(
        self, concentration1: Any, concentration0: Any, **options: Unpack[Options]
    ) -> None:
        super().__init__(options, concentration1=concentration1, concentration0=concentration0)

    def _terms(self, x: Any) -> Terms:
        a, b = self.concentration1, self.concentration0
        return xlogy(a - 1, x) + xlog1py(b - 1, -x), -betaln(a, b)

    def _free_terms(self, free: Any) -> tuple[Any, Terms]:
        a, b = self.concentration1, self.concentration0
        return expit(free), (a * log_expit(free) + b * log_expit(-free), -betaln(a, b))

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        draws = off_zero(rng.beta(self.concentration1, self.concentration0, shape), self.dtype)
        return np.minimum(draws, 1 - float(np.finfo(self.dtype).epsneg))

    def _in_scipy(self) -> tuple[Any, ...]:
        return "beta", self.concentration1, self.concentration0

    def _mean(self) -> Any:
        return self.concentration1 / (self.concentration1 + self.concentration0)

    def _variance(self) -> Any:
        total = self.concentration1 + self.concentration0
        return self._mean() * (self.concentration0 / total) / (total + 1)


class Uniform(Distribution):
    """Uniform from `low` to `high`."""

    low: Any
    high: Any
    _DOMAINS: ClassVar = {"low": REAL, "high": REAL}

    def __init__(self, low: Any = 0.0, high: Any = 1.0, **options: Unpack[Options]) -> None:
        super().__init__(options, low=low, high=high)

    @property
    def support(self) -> Support:
        return Interval(self.low, self.high)

    def _parameter_violations(self, *, of_draws: bool = False) -> list[Violation]:
        is_empty = self.high < self.low if of_draws else self.high <= self.low
        return [Violation(is_empty, "high is not above low")]

    def _terms(self, x: Any) -> Terms:
        return (-np.log(self.high - self.low),)

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        return self.low + (self.high - self.low) * rng.random(shape)

    def _in_scipy(self) -> tuple[Any, ...]:
        return "uniform", self.low, self.high - self.low

    def _mean(self) -> Any:
        return (self.low + self.high) / 2

    def _variance(self) -> Any:
        return (self.high - self.low) ** 2 / 12
