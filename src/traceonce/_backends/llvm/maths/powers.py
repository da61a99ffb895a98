"""Powers, roots and remainders."""

from __future__ import annotations

import math

from traceonce._backends.llvm.builder import F32, F64, Value
from traceonce._backends.llvm.maths.exponential import exp2, exp_of_sum, scale
from traceonce._backends.llvm.maths.floats import (
    absolute,
    c_library,
    exact_product,
    exponent_bias,
    fraction_bits,
    has_fma,
    multiply_add,
    out_of_line,
    replace_rare,
    square_root,
    upper_half,
    with_sign_of,
)
from traceonce._backends.llvm.maths.logarithm import log2, log_as_sum


def power(x: Value, y: Value) -> Value:
    size = absolute(x)
    # The exponential magnifies the logarithm's error up to a thousandfold, so that needs more bits.
    high, low = log_as_sum(size)
    product, error = exact_product(high, y)
    magnitude = scale(*exp_of_sum(product, multiply_add(low, y, error)))
    # The bound shuts out infinities, NaN, and exponents too large for `exact_product`.
    ordinary = (x > 0) & (size + absolute(y) < 2.0 ** exponent_bias(x))
    return replace_rare(
        ~ordinary, magnitude, lambda: out_of_line("power", _special_power, x, y, magnitude)
    )


def _special_power(x: Value, y: Value, magnitude: Value) -> Value:
    """C's rules for signs, zeros and infinities. `magnitude` is `|x|^y` if neither is special."""
    size = absolute(x)
    extreme_base = size.equals(0) | size.equals(math.inf)
    limit = ((size > 1) ^ (y > 0)).select(x.like(0), math.inf)
    result = (extreme_base | absolute(y).equals(math.inf)).select(limit, magnitude)
    result = size.equals(1).select(1, result)
    whole = _is_whole(y)
    result = (whole & ~_is_whole(y * 0.5)).select(with_sign_of(x, result), result)
    undefined = ((x < 0) & ~whole & ~extreme_base) | x.differs(x) | y.differs(y)
    return (x.equals(1) | y.equals(0)).select(1, undefined.select(math.nan, result))


def _is_whole(x: Value) -> Value:
    size, shifter = absolute(x), 2.0 ** fraction_bits(x)
    return (size >= shifter) | (size + shifter - shifter).equals(size)


def cbrt(x: Value) -> Value:
    size = absolute(x)
    # A short estimate has an exact square, and is already the root of a perfect cube.
    root = upper_half(exp2(log2(size) * (1 / 3)))
    quotient = size / (root * root)
    halley_step = (quotient - root) / (root + root + quotient)
    ordinary = (size > 0) & (size < math.inf)
    return ordinary.select(with_sign_of(x, multiply_add(root, halley_step, root)), x)


def hypot(x: Value, y: Value) -> Value:
    x, y = absolute(x), absolute(y)
    if x.type.bits == 32:
        length = _length(x.cast(F64), y.cast(F64)).cast(F32)
    else:
        greater, lesser = x.maximum(y), y.minimum(x)
        huge, tiny = greater > 2.0**500, greater < 2.0**-450
        down, up = x.like(2.0**-600), x.like(2.0**700)
        factor = huge.select(down, tiny.select(up, 1))
        inverse = huge.select(2.0**600, tiny.select(x.like(2.0**-700), 1))
        length = _length(greater * factor, lesser * factor) * inverse
    return (x.equals(math.inf) | y.equals(math.inf)).select(math.inf, length)


def _length(x: Value, y: Value) -> Value:
    return square_root(multiply_add(x, x, y * y))


def fmod(x: Value, y: Value) -> Value:
    if not has_fma(x):
        return c_library("fmod", x, y)
    dividend, divisor = absolute(x), absolute(y)
    # The rounded quotient is right or one too many, and either way the remainder is a float.
    quotient = x.code.intrinsic("trunc", dividend / divisor)
    rest = multiply_add(-quotient, divisor, dividend)
    result = with_sign_of(x, (rest < 0).select(rest + divisor, rest))
    hard = (quotient >= 2.0 ** fraction_bits(x)) | divisor.equals(math.inf)
    return replace_rare(hard, result, lambda: c_library("fmod", x, y))
