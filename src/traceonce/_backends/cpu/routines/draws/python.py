"""Samplers for `random.Random`, which work on its own Mersenne Twister.

Each operation is in the order that gives Python's bits.
"""

from __future__ import annotations

import math

from traceonce._backends.cpu.routines.draws.generator import exponentiated
from traceonce._backends.cpu.routines.draws.samplers import (
    SAMPLERS,
    NativeStream,
    between,
    each,
    elementwise,
    libm,
    outlined,
    sqrt,
)
from traceonce._backends.llvm.builder import BOOL, F64, I64, U32, U64, VOID, Value
from traceonce._ir.ops.effects.draws import PYTHON

# Matsumoto and Nishimura, "Mersenne Twister", 1998.
_WORDS, _SHIFT, _MATRIX = 624, 397, 0x9908B0DF


@outlined(VOID)
def _twist(stream: NativeStream) -> None:
    words = stream.bits.at(U32, 1)
    turn = _WORDS - _SHIFT
    # Three stretches, within each of which no index wraps around.
    for start, stop in ((0, turn), (turn, _WORDS - 1), (_WORDS - 1, _WORDS)):
        steps = 0, (start + 1) % _WORDS - start, (start + _SHIFT) % _WORDS - start
        with stream.code.loop(start, stop) as at:
            own, following, far = (words.at(U32, at + step).load(U32) for step in steps)
            joined = own & 0x80000000 | following & 0x7FFFFFFF
            words.at(U32, at).store(far ^ joined >> 1 ^ -(joined & 1) & _MATRIX)


def _word(stream: NativeStream) -> Value:
    code, state = stream.code, stream.bits
    index = code.variable(state.load(U32))
    with code.when(index.get() >= _WORDS, rarely=True):
        _twist(stream)
        index.set(0)
    state.store(index.get() + 1)
    word = state.at(U32, index.get().cast(I64) + 1).load(U32)
    word ^= word >> 11
    word ^= word << 7 & 0x9D2C5680
    word ^= word << 15 & 0xEFC60000
    return (word ^ word >> 18).cast(U64)


@outlined(F64)
def _random(stream: NativeStream) -> None:
    high, low = _word(stream) >> 5, _word(stream) >> 6
    stream.code.ret((high << 26 | low).cast(I64).cast(F64) * 2.0**-53)


@outlined(I64)
def _bits(stream: NativeStream, count: Value) -> None:
    code, first, count = stream.code, _word(stream), count.cast(U64)
    with code.when(count <= 32):
        code.ret((first >> 32 - count).cast(I64))
    code.ret((first | _word(stream) >> 64 - count << 32).cast(I64))


def below(stream: NativeStream, bound: Value) -> Value:
    """An integer in [0, bound), by rejection, as `random.randrange` draws it."""
    code = stream.code
    length = 64 - code.call("llvm.ctlz.i64", I64, bound, code.constant(0, BOOL))
    with code.forever() as accepted:
        drawn = _bits(stream, length)
        code.jump_if(drawn < bound, accepted)
    return drawn


def _box_muller(stream: NativeStream) -> tuple[Value, Value]:
    angle = _random(stream) * math.tau
    radius = sqrt(-2.0 * libm("log", 1.0 - _random(stream)))
    return libm("cos", angle) * radius, libm("sin", angle) * radius


@outlined(F64)
def _normal(stream: NativeStream) -> None:
    """Kinderman and Monahan's ratio of uniforms."""
    with stream.code.forever():
        u, v = _random(stream), 1.0 - _random(stream)
        z = 4 * math.exp(-0.5) / math.sqrt(2.0) * (u - 0.5) / v
        with stream.code.when(z * z / 4.0 <= -libm("log", v)):
            stream.code.ret(z)


def _exponential(stream: NativeStream) -> Value:
    return -libm("log", 1.0 - _random(stream))


@outlined(F64)
def _gamma(stream: NativeStream, shape: Value) -> None:
    code = stream.code
    with code.when(shape.equals(1.0)):
        code.ret(_exponential(stream))
    with code.when(shape < 1.0), code.forever():  # Ahrens and Dieter's method GS.
        b = (shape + math.e) / math.e
        p = b * _random(stream)
        for is_low in code.cases(p <= 1.0):
            x = libm("pow", p, 1.0 / shape) if is_low else -libm("log", (b - p) / shape)
            bound = libm("exp", -x) if is_low else libm("pow", x, shape - 1.0)
            with code.when(_random(stream) <= bound):
                code.ret(x)
    root = sqrt(2.0 * shape - 1.0)
    with code.forever():  # Cheng's method GB.
        u = _random(stream)
        with code.when((u > 1e-7) & (u < 0.9999999)):
            z, v = u * u * (1.0 - _random(stream)), libm("log", u / (1.0 - u)) / root
            x = shape * libm("exp", v)
            r = shape - math.log(4.0) + (shape + root) * v - x
            with code.when((r + (1.0 + math.log(4.5)) - 4.5 * z >= 0.0) | (r >= libm("log", z))):
                code.ret(x)


@outlined(F64)
def _beta(stream: NativeStream, a: Value, b: Value) -> None:
    x = _gamma(stream, a)
    with stream.code.when(x.equals(0.0)):
        stream.code.ret(0.0)
    stream.code.ret(x / (x + _gamma(stream, b)))


def _weibull(stream: NativeStream, scale: Value, shape: Value) -> Value:
    return scale * libm("pow", _exponential(stream), 1.0 / shape)


def _triangular(stream: NativeStream, low: Value, high: Value, mode: Value | None = None) -> Value:
    u = _random(stream)
    peak = u.like(0.5) if mode is None else (mode - low) / (high - low)
    rising = low + (high - low) * sqrt(u * peak)
    return (u > peak).select(high + (low - high) * sqrt((1.0 - u) * (1.0 - peak)), rising)


def _is_triangle(low: Value, high: Value, mode: Value | None = None) -> Value:
    return low < high if mode is None else (low < high) & (low <= mode) & (mode <= high)


def _von_mises(stream: NativeStream, mean: Value, kappa: Value) -> Value:
    """Best and Fisher's method."""
    code, s = stream.code, 0.5 / kappa
    r = s + sqrt(1.0 + s * s)
    with code.forever() as accepted:
        z = libm("cos", math.pi * _random(stream))
        d, u = z / (r + z), _random(stream)
        code.jump_if((u < 1.0 - d * d) | (u <= (1.0 - d) * libm("exp", d)), accepted)
    q = 1.0 / r
    turn = libm("acos", (q + z) / (1.0 + q * z))
    angle = libm("fmod", (_random(stream) > 0.5).select(mean + turn, mean - turn), math.tau)
    return (angle < 0.0).select(angle + math.tau, angle + 0.0)


# Outside these ranges a power may overflow, for which Python raises.
_SHAPE, _EXPONENT = between(1e-9, 1e9), between(0.1, 1e9)
_SAMPLERS = {
    "random": elementwise(_random),
    "getrandbits": elementwise(_bits, between(1, 63)),
    "randrange": elementwise(below, lambda bound: bound > 0),
    "gauss": elementwise(lambda stream: stream.paired(_box_muller)),
    "normalvariate": elementwise(_normal),
    "expovariate": elementwise(lambda stream, rate: _exponential(stream) / rate, between(1e-300)),
    "lognormvariate": elementwise(exponentiated(_normal), each(between(-99, 99), between(0, 40))),
    "gammavariate": elementwise(lambda stream, a, b: _gamma(stream, a) * b, each(_SHAPE, _SHAPE)),
    "betavariate": elementwise(_beta, each(_SHAPE, _SHAPE)),
    "paretovariate": elementwise(
        lambda stream, shape: libm("pow", 1.0 - _random(stream), -1.0 / shape), _EXPONENT
    ),
    "triangular": elementwise(_triangular, _is_triangle),
    "vonmisesvariate": elementwise(_von_mises, each(between(-1e9, 1e9), between(1e-5, 1e6))),
    "weibullvariate": elementwise(_weibull, each(between(0), _EXPONENT)),
}
SAMPLERS.update({(PYTHON, name): sampler for name, sampler in _SAMPLERS.items()})
