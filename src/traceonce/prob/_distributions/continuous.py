"""Distributions of one real number."""

from __future__ import annotations

import math
from typing import Any, ClassVar, Unpack

import numpy as np

from traceonce.prob._distributions.base import Distribution, Options, Terms
from traceonce.prob._distributions.scipy_family import ScipyFamily
from traceonce.prob._distributions.supports import (
    NONNEGATIVE,
    POSITIVE,
    REAL,
    UNIT,
    Interval,
    Support,
    Violation,
)
from traceonce.prob._maths import (
    Shape,
    betaln,
    digamma,
    expit,
    gammaln,
    log_betainc,
    log_expit,
    xlogy,
)
from traceonce.prob._parameterized import one_of
from traceonce.random import Generator

NORMAL_ENTROPY = (1 + math.log(2 * math.pi)) / 2
_LOG_TWO = math.log(2)


class _LocationScale(ScipyFamily):
    """`loc + scale * z`."""

    loc: Any
    scale: Any
    _DOMAINS: ClassVar = {"loc": REAL, "scale": POSITIVE}
    _standard_entropy: Any

    def __init__(self, loc: Any, scale: Any, **options: Unpack[Options]) -> None:
        super().__init__(options, loc=loc, scale=scale)

    def _standard_draw(self, rng: Generator, shape: Shape) -> Any:
        raise NotImplementedError

    def _standardized(self, x: Any) -> Any:
        # One division then serves every value, and the derivatives too.
        return (x - self.loc) * (1 / self.scale)

    def _restored(self, z: Any) -> Any:
        return self.loc + self.scale * z

    def _terms(self, x: Any) -> Terms:
        return self._formula("logpdf", self._standardized(x)), -np.log(self.scale)

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        return self._restored(self._standard_draw(rng, shape))

    def _mean(self) -> Any:
        return self.loc

    def _mode(self) -> Any:
        return self.loc

    def _entropy(self) -> Any:
        return self._standard_entropy + np.log(self.scale)


class Normal(_LocationScale):
    """The normal distribution, with mean `loc` and standard deviation `scale`."""

    _FORM = "norm"
    _standard_entropy = NORMAL_ENTROPY

    def _standard_draw(self, rng: Generator, shape: Shape) -> Any:
        return rng.standard_normal(shape)

    def _variance(self) -> Any:
        return self.scale**2


class HalfNormal(_LocationScale):
    """The size of a normal with mean 0 and standard deviation `scale`."""

    loc = 0.0
    support = NONNEGATIVE
    _DOMAINS: ClassVar = {"scale": POSITIVE}
    _FORM = "halfnorm"
    _standard_entropy = NORMAL_ENTROPY - _LOG_TWO

    def __init__(self, scale: Any, **options: Unpack[Options]) -> None:
        Distribution.__init__(self, options, scale=scale)

    def _standard_draw(self, rng: Generator, shape: Shape) -> Any:
        return abs(rng.standard_normal(shape))

    def _mean(self) -> Any:
        return self.scale * math.sqrt(2 / math.pi)

    def _variance(self) -> Any:
        return self.scale**2 * (1 - 2 / math.pi)


class _Student(_LocationScale):
    df: Any
    _DOMAINS: ClassVar = {"df": POSITIVE, "loc": REAL, "scale": POSITIVE}
    _FORM = "t"

    def __init__(self, df: Any, loc: Any, scale: Any, **options: Unpack[Options]) -> None:
        Distribution.__init__(self, options, df=df, loc=loc, scale=scale)

    @property
    def _shapes(self) -> tuple[Any, ...]:
        return (self.df,)

    @property
    def _log_peak(self) -> Any:
        """The standard t's log density at zero."""
        return self._formula("logpdf", np.zeros_like(self.df))

    @property
    def _standard_entropy(self) -> Any:
        half = self.df / 2
        return (half + 0.5) * (digamma(half + 0.5) - digamma(half)) - self._log_peak


class StudentT(_Student):
    """Student's t with `df` degrees of freedom, shifted and scaled."""

    def _standard_draw(self, rng: Generator, shape: Shape) -> Any:
        return rng.standard_t(self.df, shape)

    def _mean(self) -> Any:
        return np.where(self.df > 1, self.loc, np.nan)

    def _variance(self) -> Any:
        return self.scale**2 * student_variance(self.df)


def student_variance(df: Any) -> Any:
    return np.where(df > 2, 1 + 2 / (df - 2), np.where(df > 1, np.inf, np.nan))


class HalfStudentT(_Student):
    """The half of a `StudentT` that lies above `loc`."""

    @property
    def support(self) -> Support:
        return Interval(self.loc)

    def _terms(self, x: Any) -> Terms:
        varying, constant = super()._terms(x)
        return varying, constant + _LOG_TWO

    def _standard_draw(self, rng: Generator, shape: Shape) -> Any:
        return abs(rng.standard_t(self.df, shape))

    def _log_tail(self, x: Any, *, upper: bool) -> Any:
        z = self._standardized(x)
        ratio = z * z / self.df
        sides = (0.5, 1 / (1 + 1 / ratio)), (self.df / 2, 1 / (1 + ratio))
        (a, share), (b, rest) = sides[::-1] if upper else sides
        return self.support._with_ends(log_betainc(a, b, share, rest), x, upper=upper)

    _tail = Distribution._tail

    def _closed_quantile(self, mass: Any, *, upper: bool) -> Any:
        return None

    def _offset(self) -> Any:
        return 2 * np.exp(self._log_peak) * self.df / (self.df - 1)

    def _mean(self) -> Any:
        return np.where(self.df > 1, self._restored(self._offset()), np.inf)

    def _variance(self) -> Any:
        finite = self.scale**2 * (student_variance(self.df) - self._offset() ** 2)
        return np.where(self.df > 2, finite, np.inf)

    def _entropy(self) -> Any:
        return super()._entropy() - _LOG_TWO


class Cauchy(_LocationScale):
    """The Cauchy distribution, with median `loc` and quartiles `scale` away from it."""

    _FORM = "cauchy"
    _standard_entropy = math.log(4 * math.pi)

    def _standard_draw(self, rng: Generator, shape: Shape) -> Any:
        return rng.standard_cauchy(shape)

    def _mean(self) -> Any:
        return np.nan

    _variance = _mean


class HalfCauchy(_LocationScale):
    """The half of a Cauchy distribution that lies above `loc`."""

    _FORM = "halfcauchy"
    _standard_entropy = math.log(2 * math.pi)

    @property
    def support(self) -> Support:
        return Interval(self.loc)

    def _standard_draw(self, rng: Generator, shape: Shape) -> Any:
        return abs(rng.standard_cauchy(shape))

    def _mean(self) -> Any:
        return np.inf

    _variance = _mean


class Laplace(_LocationScale):
    """Exponential with mean `scale` on both sides of `loc`."""

    _FORM = "laplace"
    _standard_entropy = 1 + _LOG_TWO

    def _standard_draw(self, rng: Generator, shape: Shape) -> Any:
        return rng.laplace(size=shape)

    def _variance(self) -> Any:
        return 2 * self.scale**2


class Logistic(_LocationScale):
    """The distribution whose cdf is the logistic function of `(x - loc) / scale`."""

    _FORM = "logistic"
    _standard_entropy = 2.0

    def _standard_draw(self, rng: Generator, shape: Shape) -> Any:
        return rng.logistic(size=shape)

    def _variance(self) -> Any:
        return (math.pi * self.scale) ** 2 / 3


class Gumbel(_LocationScale):
    """The distribution of maxima whose cdf is `exp(-exp(-(x - loc) / scale))`."""

    _FORM = "gumbel_r"
    _standard_entropy = 1 + np.euler_gamma

    def _standard_draw(self, rng: Generator, shape: Shape) -> Any:
        return rng.gumbel(size=shape)

    def _mean(self) -> Any:
        return self._restored(np.euler_gamma)

    def _variance(self) -> Any:
        return (math.pi * self.scale) ** 2 / 6


class Weibull(_LocationScale):
    """The lifetime whose survival function is `exp(-(x / scale)**concentration)`."""

    concentration: Any
    loc = 0.0
    support = NONNEGATIVE
    _DOMAINS: ClassVar = {"concentration": POSITIVE, "scale": POSITIVE}
    _FORM = "weibull_min"

    def __init__(self, concentration: Any, scale: Any, **options: Unpack[Options]) -> None:
        Distribution.__init__(self, options, concentration=concentration, scale=scale)

    @property
    def _shapes(self) -> tuple[Any, ...]:
        return (self.concentration,)

    @property
    def _standard_entropy(self) -> Any:
        return np.euler_gamma * (1 - 1 / self.concentration) - np.log(self.concentration) + 1

    def _standard_draw(self, rng: Generator, shape: Shape) -> Any:
        return off_zero(rng.standard_exponential(shape) ** (1 / self.concentration), self.dtype)

    def _mean(self) -> Any:
        return self.scale * np.exp(gammaln(1 + 1 / self.concentration))

    def _variance(self) -> Any:
        first, second = (gammaln(1 + power / self.concentration) for power in (1, 2))
        return self._mean() ** 2 * np.expm1(second - 2 * first)

    def _mode(self) -> Any:
        inverse = 1 / self.concentration
        return np.where(inverse < 1, self.scale * (1 - inverse) ** inverse, 0)


class LogNormal(ScipyFamily):
    """The exponential of `Normal(loc, scale)`."""

    loc: Any
    scale: Any
    support = POSITIVE
    _DOMAINS: ClassVar = {"loc": REAL, "scale": POSITIVE}
    _FORM = "norm"

    def __init__(self, loc: Any, scale: Any, **options: Unpack[Options]) -> None:
        super().__init__(options, loc=loc, scale=scale)

    def _standardized(self, x: Any) -> Any:
        return (np.log(np.maximum(x, 0)) - self.loc) / self.scale

    def _restored(self, z: Any) -> Any:
        return np.exp(self.loc + self.scale * z)

    def _terms(self, x: Any) -> Terms:
        return (*Normal(self.loc, self.scale)._terms(np.log(x)), -np.log(x))

    def _free_terms(self, free: Any) -> tuple[Any, Terms]:
        return np.exp(free), Normal(self.loc, self.scale)._terms(free)

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        return rng.lognormal(self.loc, self.scale, shape)

    def _mean(self) -> Any:
        return np.exp(self.loc + self.scale**2 / 2)

    def _variance(self) -> Any:
        return np.expm1(self.scale**2) * self._mean() ** 2

    def _mode(self) -> Any:
        return np.exp(self.loc - self.scale**2)

    def _entropy(self) -> Any:
        return Normal(self.loc, self.scale)._entropy() + self.loc


class GammaFamily(ScipyFamily):
    """A gamma distribution, `z / rate`."""

    concentration: Any
    rate: Any = None
    log_rate: Any = None
    support = NONNEGATIVE

    @property
    def _rate(self) -> Any:
        return np.exp(self.log_rate) if self.rate is None else self.rate

    @property
    def _log_rate(self) -> Any:
        return self.log_rate if self.rate is None else np.log(self.rate)

    def _standardized(self, x: Any) -> Any:
        return x * self._rate

    def _restored(self, z: Any) -> Any:
        return z / self._rate

    def _mean(self) -> Any:
        return self.concentration / self._rate

    def _variance(self) -> Any:
        return self.concentration / self._rate**2

    def _mode(self) -> Any:
        return np.maximum(self.concentration - 1, 0) / self._rate

    def _entropy(self) -> Any:
        a = self.concentration
        return a + gammaln(a) + (1 - a) * digamma(a) - self._log_rate


class Exponential(GammaFamily):
    """The waiting time at a constant `rate`."""

    concentration = 1.0
    _DOMAINS: ClassVar = {"rate": POSITIVE}
    _FORM = "expon"

    def __init__(self, rate: Any, **options: Unpack[Options]) -> None:
        super().__init__(options, rate=rate)

    def _terms(self, x: Any) -> Terms:
        return self._formula("logpdf", self._standardized(x)), self._log_rate

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        return rng.standard_exponential(shape) / self.rate


class Gamma(GammaFamily):
    """The gamma distribution, with mean `concentration / rate`. Give `rate` or `log_rate`."""

    _DOMAINS: ClassVar = {"concentration": POSITIVE, "rate": POSITIVE, "log_rate": REAL}
    _FORM = "gamma"

    def __init__(
        self, concentration: Any, rate: Any = None, log_rate: Any = None, **options: Unpack[Options]
    ) -> None:
        rates = one_of("Gamma", rate=rate, log_rate=log_rate)
        super().__init__(options, concentration=concentration, **rates)

    @property
    def _shapes(self) -> tuple[Any, ...]:
        return (self.concentration,)

    @property
    def _log_constant(self) -> Any:
        return self.concentration * self._log_rate - gammaln(self.concentration)

    def _terms(self, x: Any) -> Terms:
        # SciPy's form would take the log of `rate * x`, which can underflow.
        return xlogy(self.concentration - 1, x) - self._rate * x, self._log_constant

    def _free_terms(self, free: Any) -> tuple[Any, Terms]:
        # The density of the logarithm, which stays finite where the value underflows.
        x = np.exp(free)
        return x, (self.concentration * free - self._rate * x, self._log_constant)

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        return off_zero(rng.standard_gamma(self.concentration, shape) / self._rate, self.dtype)


def off_zero(draws: Any, dtype: Any) -> Any:
    """A small concentration gives draws that underflow, to where the density is infinite."""
    return np.clip(draws, float(np.finfo(dtype).tiny), float(np.finfo(dtype).max))


class InverseGamma(_LocationScale):
    """The reciprocal of `Gamma(concentration, rate=scale)`."""

    concentration: Any
    loc = 0.0
    support = POSITIVE
    _DOMAINS: ClassVar = {"concentration": POSITIVE, "scale": POSITIVE}
    _FORM = "invgamma"

    def __init__(self, concentration: Any, scale: Any, **options: Unpack[Options]) -> None:
        Distribution.__init__(self, options, concentration=concentration, scale=scale)

    @property
    def _shapes(self) -> tuple[Any, ...]:
        return (self.concentration,)

    @property
    def _standard_entropy(self) -> Any:
        a = self.concentration
        return a + gammaln(a) - (1 + a) * digamma(a)

    def _free_terms(self, free: Any) -> tuple[Any, Terms]:
        return np.exp(free), Gamma(self.concentration, self.scale)._free_terms(-free)[1]

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        return off_zero(self.scale / rng.standard_gamma(self.concentration, shape), self.dtype)

    def _mean(self) -> Any:
        return np.where(self.concentration > 1, self.scale / (self.concentration - 1), np.inf)

    def _variance(self) -> Any:
        excess = self.concentration - 2
        return np.where(excess > 0, self._mean() ** 2 / excess, np.inf)

    def _mode(self) -> Any:
        return self.scale / (self.concentration + 1)


class Beta(ScipyFamily):
    """The beta distribution, with mean `concentration1 / (concentration1 + concentration0)`."""

    concentration1: Any
    concentration0: Any
    support = UNIT
    _DOMAINS: ClassVar = {"concentration1": POSITIVE, "concentration0": POSITIVE}
    _FORM = "beta"

    def __init__(
        self, concentration1: Any, concentration0: Any, **options: Unpack[Options]
    ) -> None:
        super().__init__(options, concentration1=concentration1, concentration0=concentration0)

    @property
    def _shapes(self) -> tuple[Any, ...]:
        return self.concentration1, self.concentration0

    def _terms(self, x: Any) -> Terms:
        return (self._formula("logpdf", x),)

    def _free_terms(self, free: Any) -> tuple[Any, Terms]:
        a, b = self._shapes
        return expit(free), (a * log_expit(free) + b * log_expit(-free), -betaln(a, b))

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        draws = off_zero(rng.beta(self.concentration1, self.concentration0, shape), self.dtype)
        return np.minimum(draws, 1 - float(np.finfo(self.dtype).epsneg))

    def _mean(self) -> Any:
        return self.concentration1 / (self.concentration1 + self.concentration0)

    def _variance(self) -> Any:
        total = self.concentration1 + self.concentration0
        return self._mean() * (self.concentration0 / total) / (total + 1)

    def _mode(self) -> Any:
        a, b = (np.maximum(each - 1, 0) for each in self._shapes)
        return a / (a + b)

    def _entropy(self) -> Any:
        a, b = self._shapes
        own = (a - 1) * digamma(a) + (b - 1) * digamma(b)
        return betaln(a, b) - own + (a + b - 2) * digamma(a + b)


class Uniform(ScipyFamily):
    """Uniform from `low` to `high`."""

    low: Any
    high: Any
    _DOMAINS: ClassVar = {"low": REAL, "high": REAL}
    _FORM = "uniform"

    def __init__(self, low: Any = 0.0, high: Any = 1.0, **options: Unpack[Options]) -> None:
        super().__init__(options, low=low, high=high)

    @property
    def support(self) -> Support:
        return Interval(self.low, self.high)

    def _parameter_violations(self, *, of_draws: bool = False) -> list[Violation]:
        is_empty = self.high < self.low if of_draws else self.high <= self.low
        return [Violation(is_empty, "high is not above low")]

    def _standardized(self, x: Any) -> Any:
        return (x - self.low) / (self.high - self.low)

    def _restored(self, z: Any) -> Any:
        return self.low + (self.high - self.low) * z

    def _terms(self, x: Any) -> Terms:
        return (-self._entropy(),)

    def _draw(self, rng: Generator, shape: Shape) -> Any:
        return self._restored(rng.random(shape))

    def _mean(self) -> Any:
        return (self.low + self.high) / 2

    def _variance(self) -> Any:
        return (self.high - self.low) ** 2 / 12

    def _entropy(self) -> Any:
        return np.log(self.high - self.low)
