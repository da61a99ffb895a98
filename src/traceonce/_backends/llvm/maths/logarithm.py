"""Logarithms and inverse hyperbolic functions, all from `x = 2^n (1 + f)` with a small `f`."""

from __future__ import annotations

import math
from fractions import Fraction

from traceonce._backends.llvm.builder import I32, Value
from traceonce._backends.llvm.maths import avx512, coefficients
from traceonce._backends.llvm.maths.exponential import LOG_OF_2_PIECES
from traceonce._backends.llvm.maths.floats import (
    LOG_OF_2,
    LOG_OF_10,
    absolute,
    by_width,
    exact_product,
    exact_sum,
    exponent_bias,
    fraction_bits,
    from_bits,
    horner,
    multiply_add,
    pieces,
    square_root,
    to_bits,
    with_sign_of,
)

_ROOT_HALF_BITS = {32: 0x3F3504F3, 64: 0x3FE6A09E667F3BCD}
_LOG10_OF_2_PIECES = pieces(LOG_OF_2 / LOG_OF_10, single=[15], double=[42])
_TWO_THIRDS_PIECES = pieces(Fraction(2, 3), single=[24], double=[53])


def log(x: Value) -> Value:
    n, f = _decompose(x)
    return multiply_add(n, math.log(2), _log1p_of_small(f))


def log2(x: Value) -> Value:
    n, f = _decompose(x)
    return multiply_add(_log1p_of_small(f), float(1 / LOG_OF_2), n)


def log10(x: Value) -> Value:
    n, f = _decompose(x)
    # The extra piece makes the logarithms of powers of ten whole.
    high, low = _LOG10_OF_2_PIECES[x.type.bits]
    return multiply_add(n, high, multiply_add(_log1p_of_small(f), float(1 / LOG_OF_10), n * low))


def log1p(x: Value) -> Value:
    return with_sign_of(x, _log1p(x))


def arcsinh(x: Value) -> Value:
    size = absolute(x)
    square = size * size
    return with_sign_of(x, _inverse_hyperbolic(size, square / (1 + square_root(square + 1))))


def arccosh(x: Value) -> Value:
    excess = (x < 1).select(math.nan, x - 1)
    return _inverse_hyperbolic(excess, square_root(multiply_add(excess, excess, excess + excess)))


def arctanh(x: Value) -> Value:
    size = absolute(x)
    twice = size + size
    # For a small argument the exact term leads, which hides the quotient's rounding.
    small = size < 0.5
    quotient = small.select(twice * size, twice) / (1 - size)
    return with_sign_of(x, _log1p(small.select(twice + quotient, quotient)) * 0.5)


def log_as_sum(x: Value) -> tuple[Value, Value]:
    """The logarithm of a positive, finite number as a high and a low part, with 10 bits more."""
    width = x.type.bits
    n, f = _decompose(x)
    divisor, divisor_low = exact_sum(f.like(2), f)
    reciprocal = 1 / divisor
    s = f * reciprocal
    product, product_low = exact_product(s, divisor)
    s_low = ((f - product) - multiply_add(s, divisor_low, product_low)) * reciprocal

    # The series is 2 s + 2/3 s^3 + ..., and only those two terms need more than a float.
    two_thirds, two_thirds_low = _TWO_THIRDS_PIECES[width]
    square, square_low = exact_product(s, s)
    cube, cube_low = exact_product(square, s)
    third, low = exact_product(cube, s.like(two_thirds))
    low = multiply_add(multiply_add(square_low, s, cube_low), two_thirds, low)
    slope = multiply_add(square, multiply_add(square, 2, 2), 2)
    low = multiply_add(s_low, slope, low)
    series = horner(square, [two_thirds_low, *coefficients.LOG_RATIO_TAIL[width]])
    low = multiply_add(cube, series, low)

    log2_high, log2_low = LOG_OF_2_PIECES[width]
    high, first_error = exact_sum(n * log2_high, s + s)
    high, second_error = exact_sum(high, third)
    return exact_sum(high, multiply_add(n, log2_low, first_error + second_error) + low)


def _decompose(x: Value) -> tuple[Value, Value]:
    """`n` and `f`. Where the logarithm is infinite or NaN, so is `n + f`."""
    if avx512.is_available(x):
        n, significand = avx512.exponent(x), avx512.significand(x)
        over = significand >= math.sqrt(2)
        return over.select(n + 1, n), over.select(significand * 0.5, significand) - 1
    code = x.code
    exponent, fraction = (code.variable(part) for part in _decompose_normal(x))
    smallest = 1 << fraction_bits(x)
    unusual = to_bits(x) - smallest >= 2 * exponent_bias(x) * smallest
    with code.when(unusual.any(), rarely=True):
        tiny = x < 2.0 ** (1 - exponent_bias(x))
        n, f = _decompose_normal(tiny.select(x * 2.0**60, x))
        n = (x < math.inf).select(tiny.select(n - 60, n), x)
        exponent.set((x > 0).select(n, x.equals(0).select(x.like(-math.inf), math.nan)))
        fraction.set(f)
    return exponent.get(), fraction.get()


def _decompose_normal(x: Value) -> tuple[Value, Value]:
    width, root_half = fraction_bits(x), _ROOT_HALF_BITS[x.type.bits]
    shifted = to_bits(x) - root_half
    f = from_bits((shifted & ((1 << width) - 1)) + root_half) - 1
    if x.type.bits == 32:
        return (shifted.cast(I32) >> width).cast(x.type), f
    # Few processors convert vectors of 64-bit integers, so plant the exponent in the float 2^52.
    # Flipping its sign bit adds 2048, which makes it positive.
    return from_bits((shifted >> width) ^ 0x4330000000000800) - (2.0**52 + 2048), f


def _log1p_of_small(f: Value) -> Value:
    if f.type.bits == 32:
        return multiply_add(f * f, horner(f, coefficients.LOG1P[32]), f)
    # A division costs less than the dozen more terms that a float64 would need.
    # Since 2 s = f - s f, the leading term can be the exact f.
    s = f / (f + 2)
    square = s * s
    return multiply_add(s, multiply_add(square, horner(square, coefficients.LOG_RATIO[64]), -f), f)


def _log1p(x: Value) -> Value:
    """`log1p`, but for the sign of zero."""
    total = x + 1
    n, f = _decompose(total)
    correction = (x - (total - 1)) / total
    # The correction is NaN at -1 and at infinity, where any finite number will do.
    return multiply_add(n, math.log(2), _log1p_of_small(f) + correction.maximum(-1))


def _inverse_hyperbolic(leading: Value, rest: Value) -> Value:
    """`log1p(leading + rest)`, where `rest` tends to `leading` but may overflow on the way."""
    huge = leading > by_width(leading, 2.0**24, 2.0**53)
    result = _log1p(huge.select(leading, leading + rest))
    return huge.select(result + math.log(2), result)
