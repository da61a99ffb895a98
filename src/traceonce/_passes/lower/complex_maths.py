"""Functions of complex numbers, in real arithmetic without branches.

Each takes the parts `x` and `y` of its first input, and then those of any second one. Cuts, signed
zeros, infinities and NaN are as in C99's Annex G, or in NumPy where that has its own formula.
The root, the tangent and the inverse functions follow Kahan, "Branch cuts for complex elementary
functions" (1987).
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from traceonce._ir.graph.core_ops import constant
from traceonce._ir.graph.node import Node
from traceonce._ir.ops import elementwise as ew
from traceonce._ir.ops.complex_numbers import make_complex, parts
from traceonce._ir.ops.elementwise import absolute, copysign, equal, not_equal, where

Formula = Callable[..., Node]

_LN2 = math.log(2)
_MULTIPLIED_OUT = 100
"""NumPy takes whole powers below this by multiplying, so that those of whole numbers are exact."""


def _is_infinite(x: Node) -> Node:
    return equal(absolute(x), math.inf)


def _is_finite(x: Node) -> Node:
    return absolute(x) < math.inf


def _has_nan(x: Node, y: Node) -> Node:
    return not_equal(x, x) | not_equal(y, y)


def _exceeds(x: Node, y: Node, limit: float) -> Node:
    return (absolute(x) > limit) | (absolute(y) > limit)


def _largest(x: Node) -> float:
    return float(np.finfo(x.dtype).max)


def _equal(x: Node, y: Node, u: Node, v: Node) -> Node:
    return equal(x, u) & equal(y, v)


def _in_order(last: Formula) -> Formula:
    return lambda x, y, u, v: ((x < u) & ~_has_nan(y, v)) | (equal(x, u) & last(y, v))


_less_equal = _in_order(ew.less_equal)


def _maximum(x: Node, y: Node, u: Node, v: Node) -> Node:
    return where(_has_nan(x, y) | _less_equal(u, v, x, y), make_complex(x, y), make_complex(u, v))


def _minimum(x: Node, y: Node, u: Node, v: Node) -> Node:
    return where(_has_nan(x, y) | _less_equal(x, y, u, v), make_complex(x, y), make_complex(u, v))


def scaled_quotient(x: Node, y: Node, u: Node, v: Node) -> tuple[Node, Node, Node]:
    """The parts of a quotient, and the real number that both must still be divided by.

    It is Smith's method, which squares nothing and so does not overflow before the quotient does.
    """
    is_flat, times = absolute(u) >= absolute(v), ew.multiply
    major, minor = where(is_flat, u, v), where(is_flat, v, u)
    ratio = minor / major
    along, across = where(is_flat, 1, ratio), where(is_flat, ratio, 1)
    return (
        ew.add(times(x, along), times(y, across)),
        ew.subtract(times(y, along), times(x, across)),
        ew.add(major, times(minor, ratio)),
    )


def _divide(x: Node, y: Node, u: Node, v: Node) -> Node:
    (real, imaginary, divisor), is_zero = scaled_quotient(x, y, u, v), equal(u, 0) & equal(v, 0)
    scale = where(is_zero, math.inf, 1 / divisor)
    return make_complex(where(is_zero, x, real) * scale, where(is_zero, y, imaginary) * scale)


def _sqrt(x: Node, y: Node) -> Node:
    is_huge, is_tiny = _exceeds(x, y, _largest(x) / 4), ~_exceeds(x, y, 2.0**-100)
    rescale = where(is_huge, constant(2, x.dtype), where(is_tiny, constant(2.0**-40, x.dtype), 1))
    scale = where(is_huge, constant(0.25, x.dtype), where(is_tiny, constant(2.0**80, x.dtype), 1))
    major = ew.sqrt((absolute(x) * scale + ew.hypot(x * scale, y * scale)) * 0.5) * rescale
    minor = where(equal(major, 0), 0, absolute(y) / (major + major))
    major, minor = (where(_is_infinite(y), math.inf, each) for each in (major, minor))
    return make_complex(where(x < 0, minor, major), copysign(where(x < 0, major, minor), y))


def _halved_if_large(x: Node) -> tuple[Node, Node]:
    """Whether `exp(x)` comes near to overflowing, and if so half of `x`."""
    is_large = absolute(x) > math.log(_largest(x)) - 2
    return is_large, where(is_large, x * 0.5, x)


def _direction(x: Node, y: Node) -> tuple[Node, Node]:
    """The cosine and sine of `y`, adjusted so that an infinite result stays infinite."""
    return where(_is_infinite(x) & ~_is_finite(y), 1, ew.cos(y)), ew.sin(y)


def _times(left: Node, right: Node) -> Node:
    """A product that is zero if either factor is, even where the other is infinite or NaN."""
    has_zero = equal(left, 0) | equal(right, 0)
    return where(has_zero, copysign(0, left) * copysign(0, right), left * right)


def _exp(x: Node, y: Node) -> Node:
    (is_large, half), (cos, sin) = _halved_if_large(x), _direction(x, y)
    size = ew.exp(half)
    again = where(is_large, size, 1)
    is_real = equal(y, 0) | (equal(x, -math.inf) & ~_is_finite(y))
    return make_complex(size * cos * again, where(is_real, copysign(0, y), size * sin * again))


def _exp2(x: Node, y: Node) -> Node:
    return _exp(x * _LN2, y * _LN2)


def _expm1(x: Node, y: Node) -> Node:
    half = ew.sin(y * 0.5)
    return make_complex(ew.expm1(x) * ew.cos(y) - 2 * half * half, ew.exp(x) * ew.sin(y))


def _hyperbolic(x: Node, y: Node, along: Formula, across: Formula) -> Node:
    (is_large, half), (cos, sin) = _halved_if_large(x), _direction(x, y)
    again = where(is_large, 2 * ew.cosh(half), 1)
    first, second = _times(along(half), cos), _times(across(half), sin)
    return make_complex(*(where(equal(each, 0), each, each * again) for each in (first, second)))


def _sinh(x: Node, y: Node) -> Node:
    return _hyperbolic(x, y, ew.sinh, ew.cosh)


def _cosh(x: Node, y: Node) -> Node:
    return _hyperbolic(x, y, ew.cosh, ew.sinh)


def _cos(x: Node, y: Node) -> Node:
    return _cosh(-y, x)


def _tanh(x: Node, y: Node) -> Node:
    tan = where(_is_infinite(x) & ~_is_finite(y), copysign(0, y), ew.tan(y))
    secant_squared, sinh = 1 + tan * tan, ew.sinh(x)
    divisor = 1 + secant_squared * sinh * sinh
    near = make_complex(
        where(equal(x, 0), x, secant_squared * ew.sqrt(1 + sinh * sinh) * sinh / divisor),
        where(equal(y, 0), y, tan / divisor),
    )
    far = make_complex(copysign(1, x), 4 * tan / secant_squared / sinh / sinh * 0.25)
    return where((absolute(x) > 20) & equal(tan, tan), far, near)


def _log_of_size(x: Node, y: Node) -> Node:
    """`log(hypot(x, y))`, which neither overflows nor loses digits near 1."""
    major, minor = ew.maximum(absolute(x), absolute(y)), ew.minimum(absolute(x), absolute(y))
    is_near_one, ratio = (major > 0.5) & (major < 2), where(equal(major, 0), 0, minor / major)
    excess = where(is_near_one, (major - 1) * (major + 1) + minor * minor, ratio * ratio)
    logarithm = ew.log(where(is_near_one, 1, major)) + 0.5 * ew.log1p(excess)
    return where(_is_infinite(x) | _is_infinite(y), math.inf, logarithm)


def _log_to(base: float) -> Formula:
    scale = 1 / math.log(base)
    return lambda x, y: make_complex(_log_of_size(x, y) * scale, ew.arctan2(y, x) * scale)


def _log1p(x: Node, y: Node) -> Node:
    return ew.log(make_complex(x + 1, y))


def _whole_power(base: Node, exponent: Node) -> Node:
    """By repeated squaring. With a constant exponent, only the products that count are left."""
    total, square, bits = constant(1, base.dtype), base, absolute(exponent)
    for _ in range(_MULTIPLIED_OUT.bit_length()):
        higher = ew.floor(bits * 0.5)
        total = where(equal(bits, higher + higher), total, total * square)
        square, bits = square * square, higher
    total = where(exponent < 0, 1 / total, total)
    # These skip the product with 1, which would spread an infinity.
    for count, product in enumerate([base, base * base, base * (base * base)], 1):
        total = where(equal(exponent, count), product, total)
    return total


def _power(x: Node, y: Node, u: Node, v: Node) -> Node:
    base = make_complex(x, y)
    is_whole = equal(v, 0) & equal(u, ew.floor(u)) & (absolute(u) < _MULTIPLIED_OUT)
    power = where(is_whole, _whole_power(base, u), ew.exp(make_complex(u, v) * ew.log(base)))
    at_zero = where(u > 0, constant(0, u.dtype), math.nan)
    power = where(equal(base, 0), make_complex(at_zero, at_zero), power)
    return where(equal(u, 0) & equal(v, 0), 1, power)


def _is_huge(x: Node, y: Node) -> Node:
    """Whether a number is so large that 1 is negligible beside it, long before squares overflow."""
    return _exceeds(x, y, _largest(x) ** 0.25)


def _arcsine_terms(x: Node, y: Node) -> tuple[Node, Node]:
    """The `across` and `height` for which the arcsine is `arctan2(x, across) + 1j * height`."""
    (a, b), (c, d) = parts(_sqrt(1 - x, -y)), parts(_sqrt(1 + x, y))
    is_huge = _is_huge(x, y)
    across = where(equal(x, 0), 1, where(is_huge, absolute(y), a * c - b * d))
    height = where(is_huge, _log_of_size(x, y) + _LN2, ew.arcsinh(a * d - b * c))
    return across, copysign(height, y)


def _arcsin(x: Node, y: Node) -> Node:
    across, height = _arcsine_terms(x, y)
    return make_complex(ew.arctan2(x, across), height)


def _arccos(x: Node, y: Node) -> Node:
    across, height = _arcsine_terms(x, y)
    return make_complex(ew.arctan2(across, x), -height)


def _arccosh(x: Node, y: Node) -> Node:
    across, height = _arcsine_terms(x, y)
    return make_complex(absolute(height), copysign(ew.arctan2(across, x), y))


def _arctanh(x: Node, y: Node) -> Node:
    right, is_huge = absolute(x), _is_huge(x, y)
    gap = ew.hypot(1 - right, y)
    quotient = right / gap / gap
    width = where(gap < 1e-17, 0.5 * (_LN2 - ew.log(gap)), 0.25 * ew.log1p(4 * quotient))
    width = where(equal(x, 0) | _is_infinite(gap), 0, width)
    angle = 0.5 * ew.arctan2(y + y, (1 - right) * (1 + right) - y * y)
    is_upright = is_huge & equal(y, y) & (equal(x, x) | _is_infinite(y))
    return make_complex(copysign(width, x), where(is_upright, copysign(math.pi / 2, y), angle))


def _rotated(odd: Formula) -> Formula:
    """`-1j * odd(1j * z)`, which gives the sine from the hyperbolic sine, and the like."""
    return lambda x, y: make_complex(*parts(odd(y, x))[::-1])


FORMULAS: dict[str, Formula] = {
    "equal": _equal,
    "not_equal": lambda *both: ~_equal(*both),
    "less": _in_order(ew.less),
    "less_equal": _less_equal,
    "maximum": _maximum,
    "minimum": _minimum,
    "divide": _divide,
    "power": _power,
    "sqrt": _sqrt,
    "exp": _exp,
    "exp2": _exp2,
    "expm1": _expm1,
    "log": _log_to(math.e),
    "log2": _log_to(2),
    "log10": _log_to(10),
    "log1p": _log1p,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": _rotated(_sinh),
    "cos": _cos,
    "tan": _rotated(_tanh),
    "arcsin": _arcsin,
    "arccos": _arccos,
    "arctan": _rotated(_arctanh),
    "arcsinh": _rotated(_arcsin),
    "arccosh": _arccosh,
    "arctanh": _arctanh,
}
