"""Samplers for `np.random.RandomState`. NumPy has frozen these, and does not export them.

Each operation is in the order that gives NumPy's bits.
"""

from __future__ import annotations

import numpy as np

from traceonce._backends.cpu.routines.draws.generator import BINOMIAL_WORDS, exponentiated
from traceonce._backends.cpu.routines.draws.samplers import (
    FINITE,
    POSITIVE,
    SAMPLERS,
    NativeStream,
    between,
    each,
    elementwise,
    libm,
    outlined,
    sqrt,
)
from traceonce._backends.llvm.builder import F64, I64, Value
from traceonce._ir.ops.effects.draws import LEGACY

_INVERTS_UP_TO = 30.0
"""The largest mean of a binomial that is drawn by inversion."""
_MOST_TRIALS = min(2**62, np.iinfo("long").max)
"""`RandomState` counts in a C `long`, which has 32 bits on Windows."""
_SHARES_BTPE = np.lib.NumpyVersion(np.__version__) < "2.5.0.dev0"
"""Whether `Generator`'s BTPE sampler is known to be the one that `RandomState` uses."""


def _polar(stream: NativeStream) -> tuple[Value, Value]:
    """Marsaglia's polar method."""
    with stream.code.forever() as accepted:
        x, y = (2.0 * stream.double() - 1.0 for _ in range(2))
        square = x * x + y * y
        stream.code.jump_if((square < 1.0) & square.differs(0.0), accepted)
    factor = sqrt(-2.0 * libm("log", square) / square)
    return factor * y, factor * x


@outlined(F64)
def _normal(stream: NativeStream) -> None:
    stream.code.ret(stream.paired(_polar))


def _exponential(stream: NativeStream) -> Value:
    return -libm("log", 1.0 - stream.double())


@outlined(F64)
def _gamma(stream: NativeStream, shape: Value) -> None:
    code = stream.code
    with code.when(shape.equals(1.0)):
        code.ret(_exponential(stream))
    with code.when(shape < 1.0), code.forever():
        u, bound = stream.double(), _exponential(stream)
        for is_low in code.cases(u <= 1.0 - shape):
            y = u.like(0) if is_low else -libm("log", (1.0 - u) / shape)
            x = libm("pow", u if is_low else 1.0 - shape + shape * y, 1.0 / shape)
            with code.when(x <= bound + y):
                code.ret(x)
    # Marsaglia and Tsang, "A simple method for generating gamma variables", 2000.
    d = shape - 1 / 3
    c = 1.0 / sqrt(9.0 * d)
    with code.forever():
        x = _normal(stream)
        root = 1.0 + c * x
        with code.when(root > 0.0):
            v, u = root * root * root, stream.double()
            with code.when(u < 1.0 - 0.0331 * (x * x) * (x * x)):
                code.ret(d * v)
            with code.when(libm("log", u) < 0.5 * x * x + d * (1.0 - v + libm("log", v))):
                code.ret(d * v)


@outlined(F64)
def _beta(stream: NativeStream, a: Value, b: Value) -> None:
    code = stream.code
    with code.when((a > 1.0) | (b > 1.0)):
        x, y = _gamma(stream, a), _gamma(stream, b)
        code.ret(x / (x + y))
    with code.forever():  # Jöhnk's method.
        u, v = stream.double(), stream.double()
        x, y = libm("pow", u, 1.0 / a), libm("pow", v, 1.0 / b)
        with code.when(x + y <= 1.0):
            with code.when(x + y > 0.0):
                code.ret(x / (x + y))
            x, y = libm("log", u) / a, libm("log", v) / b
            x, y = x - x.maximum(y), y - x.maximum(y)
            code.ret(libm("exp", x - libm("log", libm("exp", x) + libm("exp", y))))


def _chisquare(stream: NativeStream, freedom: Value) -> Value:
    return 2.0 * _gamma(stream, freedom / 2.0)


def _snedecor(stream: NativeStream, above: Value, below: Value) -> Value:
    return _chisquare(stream, above) * below / (_chisquare(stream, below) * above)


def _wald(stream: NativeStream, mean: Value, scale: Value) -> Value:
    normal = _normal(stream)
    y = mean * normal * normal
    x = mean + mean / (2.0 * scale) * (y - sqrt(4.0 * scale * y + y * y))
    return (stream.double() <= mean / (mean + x)).select(x, mean * mean / x)


def _power(stream: NativeStream, a: Value) -> Value:
    return libm("pow", 1.0 - libm("exp", -_exponential(stream)), 1.0 / a)


def _negative_binomial(stream: NativeStream, count: Value, chance: Value) -> Value:
    return stream.numpy("poisson", I64, (1.0 - chance) / chance * _gamma(stream, count))


def _student(stream: NativeStream, freedom: Value) -> Value:
    normal, gamma = _normal(stream), _gamma(stream, freedom / 2.0)
    return sqrt(freedom / 2.0) * normal / sqrt(gamma)


@outlined(I64)
def _inverted_binomial(stream: NativeStream, count: Value, chance: Value) -> None:
    code, trials, failure = stream.code, count.cast(F64), 1.0 - chance
    none, mean = libm("exp", trials * libm("log", failure)), trials * chance
    bound = trials.minimum(mean + 10.0 * sqrt(mean * failure + 1.0)).cast(I64)
    with code.forever():
        left, mass, k = map(code.variable, (stream.double(), none, count.like(0)))
        with code.forever() as too_far:
            with code.when(left.get() <= mass.get()):
                code.ret(k.get())
            k.set(k.get() + 1)
            code.jump_if(k.get() > bound, too_far)
            left.set(left.get() - mass.get())
            above = (count - k.get() + 1).cast(F64) * chance * mass.get()
            mass.set(above / (k.get().cast(F64) * failure))


def _rarer(chance: Value) -> Value:
    return (chance <= 0.5).select(chance, 1.0 - chance)


def _is_inverted(count: Value, chance: Value) -> Value:
    return _rarer(chance) * count.cast(F64) <= _INVERTS_UP_TO


def _binomial(stream: NativeStream, count: Value, chance: Value) -> Value:
    code, drawn = stream.code, stream.code.variable(count)
    for is_inverted in code.cases(_is_inverted(count, chance)):
        if is_inverted:
            drawn.set(_inverted_binomial(stream, count, _rarer(chance)))
        elif _SHARES_BTPE:  # `random_binomial` goes on to BTPE, which Windows does not export.
            cache = code.zeroed_stack(I64, BINOMIAL_WORDS)
            drawn.set(stream.numpy("binomial", I64, _rarer(chance), count, cache))
    return (chance <= 0.5).select(drawn.get(), count - drawn.get())


def _is_binomial(count: Value, chance: Value) -> Value:
    is_valid = each(between(0, _MOST_TRIALS), between(0, 1))(count, chance)
    return is_valid if _SHARES_BTPE else is_valid & _is_inverted(count, chance)


@outlined(I64)
def _geometric(stream: NativeStream, chance: Value) -> None:
    code = stream.code
    with code.when(chance >= 1 / 3):
        code.ret(stream.numpy("geometric_search", I64, chance))
    ratio = libm("log1p", -stream.double()) / libm("log", 1.0 - chance)
    code.ret(code.intrinsic("ceil", ratio).cast(I64))


_SAMPLERS = {
    "standard_normal": elementwise(_normal),
    "standard_exponential": elementwise(_exponential),
    "standard_gamma": elementwise(_gamma, POSITIVE),
    "standard_cauchy": elementwise(lambda stream: _normal(stream) / _normal(stream)),
    "standard_t": elementwise(_student, POSITIVE),
    "beta": elementwise(_beta, each(POSITIVE, POSITIVE)),
    "chisquare": elementwise(_chisquare, POSITIVE),
    "f": elementwise(_snedecor, each(POSITIVE, POSITIVE)),
    "wald": elementwise(_wald, each(POSITIVE, POSITIVE)),
    "power": elementwise(_power, POSITIVE),
    "negative_binomial": elementwise(
        _negative_binomial, each(between(1e-6, 1e6), between(0.01, 1))
    ),
    "lognormal": elementwise(exponentiated(_normal), each(FINITE, POSITIVE)),
    "pareto": elementwise(lambda stream, a: libm("exp", _exponential(stream) / a) - 1.0, POSITIVE),
    "weibull": elementwise(lambda stream, a: libm("pow", _exponential(stream), 1.0 / a), POSITIVE),
    "rayleigh": elementwise(
        lambda stream, mode: mode * sqrt(-2.0 * libm("log1p", -stream.double())), POSITIVE
    ),
    "binomial": elementwise(_binomial, _is_binomial),
    "geometric": elementwise(_geometric, between(1e-7, 1)),
}
SAMPLERS.update({(LEGACY, name): sampler for name, sampler in _SAMPLERS.items()})
