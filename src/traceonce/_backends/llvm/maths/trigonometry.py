"""Circular functions and their inverses."""

from __future__ import annotations

import math

from traceonce._backends.llvm.builder import F64, Type, Value
from traceonce._backends.llvm.maths import coefficients
from traceonce._backends.llvm.maths.floats import (
    HALF_PI,
    absolute,
    by_width,
    c_library,
    from_bits,
    has_fma,
    horner,
    multiply_add,
    odd_series,
    pieces,
    replace_rare,
    round_to_integer,
    square_root,
    subtract_multiple,
    to_bits,
    with_sign_of,
)

_FUSED_PIECES = pieces(HALF_PI, single=[24, 24], double=[53, 53])
# Without a fused multiply-add, the products of the leading pieces must be exact in float64.
# The second piece ends at 2^-53, so that subtracting it is exact too.
_SHORT_PIECES = pieces(HALF_PI, single=[33], double=[30, 24, 30])
_HALF_PI_PIECES = pieces(HALF_PI, single=[24], double=[53])


def sin(x: Value) -> Value:
    quadrant, sine, cosine = _reduce(x)
    return _unless_huge("sin", x, _negate_if(quadrant, _is_odd(quadrant).select(cosine, sine)))


def cos(x: Value) -> Value:
    quadrant, sine, cosine = _reduce(x)
    return _unless_huge("cos", x, _negate_if(quadrant + 1, _is_odd(quadrant).select(sine, cosine)))


def tan(x: Value) -> Value:
    quadrant, sine, cosine = _reduce(x)
    odd = _is_odd(quadrant)
    return _unless_huge("tan", x, odd.select(-cosine, sine) / odd.select(sine, cosine))


def arcsin(x: Value) -> Value:
    outer, angle = _folded_arcsin(x)
    return with_sign_of(x, outer.select(_add_right_angles(x.like(1), angle * -2), angle))


def arccos(x: Value) -> Value:
    outer, angle = _folded_arcsin(x)
    right_angles = outer.select((x < 0).select(x.like(2), 0), 1)
    return _add_right_angles(right_angles, with_sign_of(x, angle) * outer.select(x.like(2), -1))


def arctan(x: Value) -> Value:
    size = absolute(x)
    steep = size > 1
    right_angles, angle = _folded_arctan(steep.select(1, size), steep.select(size, 1))
    return with_sign_of(x, _add_right_angles(*_reflect(steep, 1, right_angles, angle)))


def arctan2(y: Value, x: Value) -> Value:
    rise, run = absolute(y), absolute(x)
    steep = rise > run
    lesser, greater = steep.select(run, rise), steep.select(rise, run)
    # Two zeros make the angle of (1, 0), and two infinities that of (1, 1).
    equal = rise.equals(run)
    lesser = (equal & (run > 0)).select(1, lesser)
    greater = equal.select(1, greater)
    # The sum of the two must not overflow.
    shrink = (lesser > 1).select(x.like(0.5), 1)
    parts = _reflect(steep, 1, *_folded_arctan(lesser * shrink, greater * shrink))
    leftward = x.bitcast(Type("int", x.type.bits)) < 0
    return with_sign_of(y, _add_right_angles(*_reflect(leftward, 2, *parts)))


def _reduce(x: Value) -> tuple[Value, Value, Value]:
    """For `x = n pi/2 + r`: an integer that ends in the bits of `n`, `sin(r)` and `cos(r)`."""
    width = x.type.bits
    n = round_to_integer(x, 2 / math.pi)
    if has_fma(x):
        r = subtract_multiple(x, n.value, _FUSED_PIECES[width])
    else:
        r = subtract_multiple(x.cast(F64), n.value.cast(F64), _SHORT_PIECES[width]).cast(x.type)
    square = r * r
    # Adding zero to the cube is what keeps the sign of sin(-0).
    sine = multiply_add(multiply_add(r, square, 0), horner(square, coefficients.SIN[width]), r)
    return n.bits, sine, horner(square, [1, *coefficients.COS[width]])


def _unless_huge(name: str, x: Value, result: Value) -> Value:
    """Leave to the C library the arguments that need more digits of pi."""
    huge = absolute(x) > by_width(x, 2.0**16, 2.0**40 if has_fma(x) else 2.0**23)
    return replace_rare(huge, result, lambda: c_library(name, x))


def _is_odd(quadrant: Value) -> Value:
    return (quadrant & 1).differs(0)


def _negate_if(quadrant: Value, x: Value) -> Value:
    """Negate in the third and fourth quadrants."""
    width = x.type.bits
    return from_bits(to_bits(x) ^ ((quadrant << (width - 2)) & (1 << (width - 1))))


def _add_right_angles(count: Value, angle: Value) -> Value:
    high, low = _HALF_PI_PIECES[angle.type.bits]
    return multiply_add(count, high, multiply_add(count, low, angle))


def _reflect(where: Value, total: int, right_angles: Value, angle: Value) -> tuple[Value, Value]:
    """Subtract an angle, in its two parts, from `total` right angles."""
    return where.select(total - right_angles, right_angles), where.select(-angle, angle)


def _folded_arcsin(x: Value) -> tuple[Value, Value]:
    """Whether `|x| > 1/2`. If so `arccos(|x|) / 2`, and if not `arcsin(|x|)`."""
    size = absolute(x)
    outer = size > 0.5
    square = outer.select(multiply_add(size, -0.5, 0.5), size * size)
    return outer, odd_series(outer.select(square_root(square), size), square, coefficients.ARCSIN)


def _folded_arctan(lesser: Value, greater: Value) -> tuple[Value, Value]:
    """`arctan(lesser / greater)`, as a number of right angles and a small angle."""
    diagonal = lesser + lesser > greater
    ratio = diagonal.select(lesser - greater, lesser) / diagonal.select(lesser + greater, greater)
    angle = odd_series(ratio, ratio * ratio, coefficients.ARCTAN)
    return diagonal.select(ratio.like(0.5), 0), angle
