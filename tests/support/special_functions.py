"""Each special function, with arguments over its whole range and its value from mpmath."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.special
from mpmath import mp


class Row(NamedTuple):
    name: str
    arguments: Callable
    """From a generator and a count, to an array for each argument."""
    exact: Callable
    bound: float
    """The most relative error."""
    floor: float = 1e-300
    """The error of a smaller value is relative to this."""
    label: str = ""

    @property
    def function(self):
        return getattr(scipy.special, self.name)

    def sample(self, count):
        rng = np.random.default_rng(count)
        arguments = self.arguments(rng, count)
        return arguments if isinstance(arguments, tuple) else (arguments,)

    def reference(self, arguments):
        with mp.workdps(40):
            rows = zip(*(map(mp.mpf, each.tolist()) for each in arguments), strict=True)
            return np.array([float(self.exact(*row)) for row in rows])

    def errors(self, values, exact):
        with np.errstate(all="ignore"):
            return np.where(
                values == exact, 0, abs(values - exact) / np.maximum(abs(exact), self.floor)
            )


def linear(low, high):
    return lambda rng, count: rng.uniform(low, high, count)


def decades(low, high, sign=1):
    return lambda rng, count: sign * 10 ** rng.uniform(low, high, count)


def whole(low, high):
    return lambda rng, count: rng.integers(low, high, count).astype(float)


def mixed(*parts):
    def sample(rng, count):
        return rng.permutation(np.concatenate([part(rng, count) for part in parts]))[:count]

    return sample


def each(*parts):
    return lambda rng, count: tuple(part(rng, count) for part in parts)


def near_one(rng, count):
    return 1 - decades(-16, 0)(rng, count)


def gamma_points(rng, count):
    a = mixed(decades(-12, 0), decades(-1, 3), whole(1, 30), decades(2, 6))(rng, count)
    spread = rng.normal(size=count) * mixed(decades(-2, 1), decades(-1, 0.5))(rng, count)
    return a, np.maximum(a, 1) * np.exp(np.minimum(spread / np.sqrt(np.maximum(a, 0.5)), 5))


def beta_points(rng, count):
    a, b = (mixed(decades(-2, 3), whole(1, 30), decades(0, 4))(rng, count) for _ in range(2))
    spread = np.clip(rng.normal(size=count) * 3 * np.sqrt(1 / a + 1 / b), -25, 25)
    return a, b, scipy.special.expit(np.log(a / b) + spread)


def upper_gamma(a, x):
    if x < a - 1:
        return 1 - lower_gamma(a, x)
    with mp.workdps(340 if x < a + 45 * mp.sqrt(a) + 800 else 20):
        return max(1 - lower_gamma(a, x), 0) if mp.dps > 20 else 0


def lower_gamma(a, x):
    if x > a + 45 * mp.sqrt(a) + 800:
        return 1
    front = mp.exp(a * mp.log(x) - x - mp.loggamma(a + 1))
    return front * mp.hyp1f1(1, a + 1, x, maxterms=10**7)


def lower_beta(a, b, x):
    if x > (a + 1) / (a + b + 2):
        return 1 - lower_beta(b, a, 1 - x)
    rest = 1  # DLMF 8.17.22, from far beyond where it has converged.
    for m in reversed(range(100 + 3 * int(mp.sqrt(max(a, b))))):
        rest = 1 + (m + 1) * (b - m - 1) * x / ((a + 2 * m + 1) * (a + 2 * m + 2)) / rest
        rest = 1 - (a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1)) / rest
    return x**a * (1 - x) ** b / (a * mp.beta(a, b) * rest)


def student(df, t):
    tail = lower_beta(df / 2, mp.mpf(0.5), df / (df + t * t)) / 2
    return tail if t < 0 else 1 - tail


def inverse(name, function, density):
    """SciPy's answer, improved by Newton's method."""

    def exact(*arguments):
        *shapes, target = arguments
        x = mp.mpf(getattr(scipy.special, name)(*map(float, arguments)))
        for _ in range(2 if x not in (0, 1) else 0):
            x -= (function(*shapes, x) - target) / density(*shapes, x)
        return x

    return exact


def gamma_density(a, x):
    return mp.exp((a - 1) * mp.log(x) - x - mp.loggamma(a))


def erfcx(x):
    return mp.exp(x * x) * mp.erfc(x) if x < 1e8 else (1 - 0.5 / x**2) / (x * mp.sqrt(mp.pi))


def bessel(name, function, scale=0):
    return lambda x: function(int(name[1]), x) * mp.exp(scale * abs(x))


POSITIVE = mixed(decades(-300, 300), decades(-3, 3), linear(0, 10), linear(0, 3))
REAL = mixed(linear(-10, 10), linear(-700, 700), decades(-300, 2), decades(-20, 2, -1))
UNIT = mixed(linear(0, 1), decades(-300, 0), decades(-20, 0), near_one)
CENTRAL = mixed(linear(0, 1), decades(-12, 0), lambda rng, count: 1 - decades(-12, 0)(rng, count))
NEGATIVE = mixed(linear(-10, 0), linear(-170, 0), decades(-300, 0, -1))
SHAPE = mixed(decades(-1, 2), whole(1, 30), decades(1, 4))
WIDE = mixed(decades(-5, 1), linear(0, 20), decades(0, 12))

# fmt: off
ROWS = [
    Row("gamma", mixed(decades(-300, 2), linear(0, 171), linear(0, 10), NEGATIVE), mp.gamma, 2e-15),
    Row("rgamma", mixed(linear(0, 170), linear(0, 10), NEGATIVE), mp.rgamma, 2e-15),
    Row("gammaln", POSITIVE, mp.loggamma, 2e-15, label="x > 0"),
    Row("gammaln", NEGATIVE, lambda x: mp.loggamma(x).real, 2e-15, 1, "x < 0"),
    Row("digamma", POSITIVE, mp.digamma, 2e-15, label="x > 0"),
    Row("digamma", NEGATIVE, mp.digamma, 4e-15, 1, "x < 0"),
    Row("polygamma", each(whole(1, 12), mixed(decades(-5, 9), linear(0, 9))),
        lambda n, x: mp.psi(int(n), x), 4e-15, label="x > 0"),
    Row("zeta", mixed(linear(-30, 60), linear(-1, 2)), mp.zeta, 1e-13),
    Row("betaln", each(WIDE, WIDE), lambda a, b: mp.log(mp.beta(a, b)), 2e-14, 1),
    Row("beta", each(SHAPE, SHAPE), mp.beta, 2e-12),
    Row("binom", each(whole(0, 1000), whole(0, 500)), mp.binomial, 2e-12),
    Row("poch", each(WIDE, linear(0, 20)), mp.rf, 3e-13),
    Row("erfcx", mixed(POSITIVE, linear(-26, 0)), erfcx, 1e-13),
    Row("erfinv", mixed(UNIT, linear(-1, 0)), mp.erfinv, 2e-15),
    Row("erfcinv", mixed(UNIT, linear(1, 2)),
        inverse("erfcinv", mp.erfc, lambda x: -2 * mp.exp(-x * x) / mp.sqrt(mp.pi)), 2e-15),
    Row("ndtr", mixed(linear(-37, 9), linear(-3, 3)), mp.ncdf, 4e-13),
    Row("log_ndtr", mixed(linear(-37, 37), linear(-3, 3), decades(0, 9, -1)),
        lambda x: mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)), 2e-13),
    Row("ndtri", UNIT, inverse("ndtri", mp.ncdf, mp.npdf), 2e-15),
    Row("expit", REAL, lambda x: 1 / (1 + mp.exp(-x)), 1e-15),
    Row("log_expit", REAL, lambda x: -mp.log1p(mp.exp(-x)), 1e-15),
    Row("logit", UNIT, lambda p: mp.log(p / (1 - p)), 1e-15),
    Row("exprel", REAL, lambda x: mp.expm1(x) / x, 1e-15),
    Row("rel_entr", each(POSITIVE, POSITIVE), lambda x, y: x * mp.log(x / y), 1e-15),
    Row("gammainc", gamma_points, lower_gamma, 5e-13),
    Row("gammaincc", gamma_points, upper_gamma, 5e-13),
    Row("gammaincinv", each(SHAPE, CENTRAL),
        inverse("gammaincinv", lower_gamma, gamma_density), 2e-13),
    Row("gammainccinv", each(SHAPE, CENTRAL),
        inverse("gammainccinv", upper_gamma, lambda a, x: -gamma_density(a, x)), 2e-13),
    Row("betainc", beta_points, lower_beta, 1e-12),
    Row("betaincinv", each(SHAPE, SHAPE, CENTRAL), inverse("betaincinv", lower_beta,
        lambda a, b, x: x ** (a - 1) * (1 - x) ** (b - 1) / mp.beta(a, b)), 2e-13),
    Row("stdtr", each(SHAPE, mixed(linear(-5, 5), decades(0, 6, -1))), student, 1e-12),
    Row("stdtrit", each(SHAPE, CENTRAL), inverse("stdtrit", student,
        lambda df, t: (1 + t * t / df) ** (-(df + 1) / 2) / mp.sqrt(df) / mp.beta(df / 2, 0.5)),
        2e-13),
    *(Row(name, REAL, bessel(name, mp.besseli, -name.count("e")), 2e-15)
      for name in ("i0", "i1", "i0e", "i1e")),
    *(Row(name, mixed(decades(-300, 2.8), linear(0, 4)),
          bessel(name, mp.besselk, name.count("e")), 3e-15)
      for name in ("k0", "k1", "k0e", "k1e")),
    *(Row(name, mixed(REAL, decades(0, 15)), bessel(name, mp.besselj), 2e-15, 1)
      for name in ("j0", "j1")),
    *(Row(name, POSITIVE, bessel(name, mp.bessely), 2e-15, 1) for name in ("y0", "y1")),
]
# fmt: on
