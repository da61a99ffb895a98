"""Exponentials and hyperbolic functions, all from `x = n log(2) + r` with a small `r`."""

from __future__ import annotations

import math

from traceonce._backends.llvm.builder import Value
from traceonce._backends.llvm.maths import avx512, coefficients
from traceonce._backends.llvm.maths.floats import (
    LOG_OF_2,
    Rounded,
    absolute,
    at_most,
    by_width,
    exact_sum,
    exponent_bias,
    fraction_bits,
    from_exponent,
    has_fma,
    horner,
    multiply_add,
    odd_series,
    pieces,
    polynomial,
    round_to_integer,
    subtract_multiple,
    with_sign_of,
)

# The first piece is short enough that its product with any exponent is exact.
LOG_OF_2_PIECES = pieces(LOG_OF_2, single=[15], double=[42])
_LOG2_OF_E = float(1 / LOG_OF_2)


def exp(x: Value) -> Value:
    n, r = _reduce(_clamp(x, math.log(2)), 2 * exponent_bias(x))
    return scale(polynomial(r, [1, 1, *coefficients.EXP[x.type.bits]]), n)


def exp2(x: Value) -> Value:
    x = _clamp(x, 1)
    n = round_to_integer(x, offset=2 * exponent_bias(x))
    return scale(polynomial(x - n.value, [1, *coefficients.EXP2[x.type.bits]]), n)


def exp_of_sum(high: Value, low: Value) -> tuple[Value, Rounded]:
    """`exp(high + low)` for a tiny `low`, almost correctly rounded, as operands for `scale`."""
    log2_high, log2_low = LOG_OF_2_PIECES[high.type.bits]
    clamped = _clamp(high, math.log(2))
    n = round_to_integer(clamped, _LOG2_OF_E, 2 * exponent_bias(high))
    r, r_error = exact_sum(
        multiply_add(n.value, -log2_high, clamped),
        multiply_add(n.value, -log2_low, clamped.equals(high).select(low, 0)),
    )
    head, head_error = exact_sum(r.like(1), r)
    series = polynomial(r, coefficients.EXP[r.type.bits])
    return head + multiply_add(r * r, series, multiply_add(r_error, head, head_error)), n


def scale(x: Value, n: Rounded) -> Value:
    """`x * 2^n`, rounded once. The bits of `n` are offset by twice the exponent's bias."""
    if avx512.is_available(x):
        return avx512.scale(x, n.value)
    # Two factors reach the subnormals and infinity, where one would not be a float.
    half = n.bits >> 1
    return x * from_exponent(half) * from_exponent(n.bits - half)


def expm1(x: Value) -> Value:
    clamped = x.like(-40).maximum(at_most(by_width(x, 88.9, 709.9), x))
    # Half of 2^n is finite wherever the result is.
    n, r = _reduce(clamped, exponent_bias(x) - 1)
    half_power = from_exponent(n.bits)
    series = multiply_add(r * r, polynomial(r, coefficients.EXP[x.type.bits]), r)
    return _unless_tiny(x, multiply_add(half_power, series, half_power - 0.5) * 2)


def sinh(x: Value) -> Value:
    rising, falling, even, odd = _hyperbolic_parts(x)
    return _unless_tiny(x, with_sign_of(x, _combine(rising - falling, even, rising + falling, odd)))


def cosh(x: Value) -> Value:
    rising, falling, even, odd = _hyperbolic_parts(x)
    return _combine(rising + falling, even, rising - falling, odd)


def tanh(x: Value) -> Value:
    """The addition formula, with `tanh(n log(2) / 2) = (2^n - 1) / (2^n + 1)`."""
    size = at_most(by_width(x, 10, 20), absolute(x))
    n = round_to_integer(size, 2 * _LOG2_OF_E, exponent_bias(x))
    # The function flattens faster than the error in a one-piece logarithm grows.
    parts = [math.log(2)] if has_fma(x) else LOG_OF_2_PIECES[x.type.bits]
    r = subtract_multiple(size, n.value, [part / 2 for part in parts])
    small = odd_series(r, r * r, coefficients.TANH)
    power = from_exponent(n.bits)
    below, above = power - 1, power + 1
    return with_sign_of(x, multiply_add(small, above, below) / multiply_add(small, below, above))


def _clamp(x: Value, doubling: float) -> Value:
    """Bound the argument of an exponential that doubles with each step of `doubling`.

    One whose result rounds to zero moves to where `scale` gives an exact zero. Nothing then
    underflows, which would cost some processors a hundred cycles.
    """
    bias = exponent_bias(x)
    vanishes = x < -(bias + fraction_bits(x)) * doubling
    exact_zero = -math.inf if avx512.is_available(x) else -2 * bias * doubling
    return vanishes.select(exact_zero, at_most((bias + 2) * doubling, x))


def _reduce(x: Value, offset: int) -> tuple[Rounded, Value]:
    n = round_to_integer(x, _LOG2_OF_E, offset)
    return n, subtract_multiple(x, n.value, LOG_OF_2_PIECES[x.type.bits])


def _hyperbolic_parts(x: Value) -> tuple[Value, Value, Value, Value]:
    """`2^n / 4`, `2^-n / 4`, `cosh(r) - 1` and `sinh(r)`, for the magnitude of `x`."""
    n, r = _reduce(at_most(by_width(x, 89.6, 710.6), absolute(x)), exponent_bias(x) - 2)
    rising = from_exponent(n.bits)
    falling = (n.value < 40).select(from_exponent(2 * (exponent_bias(x) - 2) - n.bits), 0)
    square, series = r * r, coefficients.EXP[x.type.bits]
    even = square * horner(square, series[::2])
    return rising, falling, even, multiply_add(r * square, horner(square, series[1::2]), r)


def _combine(first: Value, even: Value, second: Value, odd: Value) -> Value:
    return (first + multiply_add(second, odd, first * even)) * 2


def _unless_tiny(x: Value, result: Value) -> Value:
    """Halving loses a subnormal's last bit, and adding loses the sign of zero."""
    return (absolute(x) < 2.0**-60).select(x, result)
