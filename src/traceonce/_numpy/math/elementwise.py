"""NumPy's ufuncs, each as a formula on nodes that have the dtypes of its loop and broadcast."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._ir.graph.core_ops import constant, literal
from traceonce._ir.graph.node import FUSABLE, Node
from traceonce._ir.graph.types import BOOL, DTYPES, FLOAT32, FLOAT64, INT64
from traceonce._ir.ops import elementwise as ops
from traceonce._ir.ops.bitcast import Reinterpret
from traceonce._ir.ops.complex_numbers import imag, real
from traceonce._ir.ops.control import while_loop
from traceonce._ir.ops.elementwise import convert, equal, not_equal, where
from traceonce._ir.ops.reductions import reduce
from traceonce._ir.ops.shaping import broadcast, full
from traceonce._numpy.fusing import arithmetic
from traceonce._numpy.math.even_powers import smooth_at_zero
from traceonce._numpy.registry import F, implements
from traceonce._numpy.ufuncs import define_ufunc
from traceonce._numpy.values import as_array, require

Formula = Callable[..., Node]


def ufunc(*functions: np.ufunc) -> Callable[[F], F]:
    def register(formula: F) -> F:
        for function in functions:
            define_ufunc(function, formula)
        return formula

    return register


def rounded_once(formula: Formula) -> Formula:
    """Work on float16 in float32, as NumPy does."""

    @functools.wraps(formula)
    def widened(*nodes: Node) -> Node:
        if nodes[0].dtype != np.float16:
            return formula(*nodes)
        return convert(formula(*(convert(node, FLOAT32) for node in nodes)), nodes[0].dtype)

    return widened


def is_nan(x: Node) -> Node:
    return not_equal(x, x) if x.dtype.kind in "fc" else full(x.shape, False, BOOL)


def is_finite(x: Node) -> Node:
    if x.dtype.kind == "c":
        return is_finite(real(x)) & is_finite(imag(x))
    return ops.absolute(x) < math.inf if x.dtype.kind == "f" else full(x.shape, True, BOOL)


def _comparison(test: Formula) -> Formula:
    def compare(x: Node, y: Node) -> Node:
        if x.dtype == y.dtype:
            return test(x, y)
        if x.dtype.kind == "f" or y.dtype.kind == "f":  # It stands for an int that is out of range.
            return test(convert(x, FLOAT64), convert(y, FLOAT64))
        if np.uint64 not in (x.dtype, y.dtype):
            return test(convert(x, INT64), convert(y, INT64))
        # No dtype holds both int64 and uint64, but a negative number is below all of the latter.
        is_first = x.dtype.kind == "i"
        if_negative = test(constant(not is_first), constant(is_first))
        unsigned = (convert(each, DTYPES["uint64"]) for each in (x, y))
        return where((x if is_first else y) < 0, if_negative, test(*unsigned))

    return compare


def _logical(op: Formula) -> Formula:
    return lambda *nodes: op(*(convert(node, BOOL) for node in nodes))


def _rounding(op: Formula) -> Formula:
    return lambda x: op(x) if x.dtype.kind == "f" else x


def _ignoring_nan(op: Formula) -> Formula:
    return lambda x, y: where(is_nan(y), x, where(is_nan(x), y, op(x, y)))


def _log_of_sum(exp: Formula, scale: float) -> Formula:
    @rounded_once
    def formula(x: Node, y: Node) -> Node:
        # Choosing by one test keeps every derivative right at a tie, which `abs` would not.
        is_first = x > y
        high, low = where(is_first, x, y), where(is_first, y, x)
        gap = where(equal(x, y) & ~is_finite(x), 0, low - high)
        return high + ops.log1p(exp(gap)) * scale

    return formula


def _product(x: Node, y: Node) -> Node:
    product = arithmetic("multiply", x, y)
    return smooth_at_zero(product, x, 2) if x is y else product


def smooth_power(x: Node, y: Node) -> Node:
    return smooth_at_zero(ops.power(x, y), x, literal(y))


def power(x: Node, y: Node) -> Node:
    if y.dtype.kind == "i":
        allowed = y >= 0 if (known := literal(y)) is None else known >= 0
        y = require(y, allowed, ValueError, "Integers to negative integer powers are not allowed.")
    return smooth_power(x, y)


@ufunc(np.reciprocal)
def _reciprocal(x: Node) -> Node:
    return 1 / x if x.dtype.kind == "f" else convert(1 / convert(x, FLOAT64), x.dtype)


@ufunc(np.heaviside)
def _heaviside(x: Node, at_zero: Node) -> Node:
    return where(equal(x, 0), at_zero, where(is_nan(x), x, convert(x > 0, x.dtype)))


@ufunc(np.modf)
def _modf(x: Node) -> tuple[Node, Node]:
    whole = ops.trunc(x)
    fraction = where(equal(x, whole) & ~is_finite(x), 0, x - whole)
    return where(equal(fraction, 0) & ops.signbit(x), -0.0, fraction), whole


def _power_of_two(exponent: Node) -> Node:
    """`2**exponent` as an exact float64, for exponents from -1022 to 1023."""
    return Reinterpret(FLOAT64)(ops.left_shift(exponent + 1023, 52))


def _scaled(x: Node, exponent: Node) -> Node:
    """A float64 times any power of two. The smaller steps come first, so only the last rounds."""
    last = ops.maximum(ops.minimum(exponent, 1000), -1000)
    middle = ops.maximum(ops.minimum(exponent - last, 1000), -1000)
    first = ops.maximum(ops.minimum(exponent - last - middle, 1000), -1000)
    return x * _power_of_two(first) * _power_of_two(middle) * _power_of_two(last)


@ufunc(np.ldexp)
def _ldexp(x: Node, exponent: Node) -> Node:
    return convert(_scaled(convert(x, FLOAT64), convert(exponent, INT64)), x.dtype)


def _exponent(x: Node) -> Node:
    """The `e` for which a float64 is from 2**(e - 1) up to 2**e in size, or 0 if there is none."""
    size = where(is_finite(x) & not_equal(x, 0), ops.absolute(x), 0.5)
    is_subnormal = size < 2.0**-1022
    bits = Reinterpret(INT64)(where(is_subnormal, size * 2.0**64, size))
    return ops.right_shift(bits, 52) - 1022 - convert(is_subnormal, INT64) * 64


@ufunc(np.frexp)
def _frexp(x: Node) -> tuple[Node, Node]:
    exponent = _exponent(convert(x, FLOAT64))
    return _ldexp(x, -exponent), convert(exponent, DTYPES["int32"])


def _gap(x: Node, inwards: Node) -> Node:
    """The distance from a finite float to its neighbour, towards zero or away from it."""
    info, wide = np.finfo(x.dtype), ops.absolute(convert(x, FLOAT64))
    exponent = _exponent(wide)
    exponent = exponent - convert(inwards & equal(_scaled(wide, -exponent), 0.5), INT64)
    gap = _scaled(convert(not_equal(wide, 0), FLOAT64), exponent - (info.nmant + 1))
    return ops.maximum(convert(gap, x.dtype), float(info.smallest_subnormal))


@ufunc(np.spacing)
def _spacing(x: Node) -> Node:
    # For float16 alone, NumPy measures towards positive infinity.
    is_half = constant(x.dtype == np.float16)
    gap = _gap(x, (x < 0) & is_half)
    return where(is_finite(x), (x + where((x < 0) & ~is_half, -gap, gap)) - x, math.nan)


@ufunc(np.nextafter)
def _nextafter(x: Node, y: Node) -> Node:
    gap = _gap(x, not_equal(x < y, x > 0) & not_equal(x, 0))
    moved = where(x < y, -(-x - gap), x - gap)
    moved = where(is_finite(x), moved, ops.sign(x) * float(np.finfo(x.dtype).max))
    return where(is_nan(x) | is_nan(y), math.nan, where(equal(x, y), y, moved))


@ufunc(np.gcd)
def _gcd(x: Node, y: Node) -> Node:
    shape, unsigned = (x + y).shape, DTYPES[f"uint{8 * x.dtype.itemsize}"]

    def state(a: Node, b: Node) -> list[Node]:
        return [reduce(not_equal(b, 0), "add", range(b.rank)), a, b]

    def step(carries: list[Node]) -> list[Node]:
        _, a, b = carries
        return state(where(equal(b, 0), a, b), ops.remainder(a, b))

    start = (broadcast(convert(ops.absolute(each), unsigned), shape) for each in (x, y))
    return convert(while_loop(step, state(*start))[1], x.dtype)


@ufunc(np.lcm)
def _lcm(x: Node, y: Node) -> Node:
    unsigned = DTYPES[f"uint{8 * x.dtype.itemsize}"]
    a, b, divisor = (convert(n, unsigned) for n in (ops.absolute(x), ops.absolute(y), _gcd(x, y)))
    return convert(ops.floor_divide(a, divisor) * b, x.dtype)


@ufunc(np.bitwise_count)
def _bitwise_count(x: Node) -> Node:
    size = 8 * x.dtype.itemsize
    bits, ones = convert(ops.absolute(x), DTYPES[f"uint{size}"]), 2**size - 1
    for width in (1, 2, 4):
        mask = ones // (2**width + 1)
        bits = (bits & mask) + (ops.right_shift(bits, width) & mask)
    return convert(ops.right_shift(bits * (ones // 255), size - 8), DTYPES["uint8"])


_FORMULAS: dict[Any, Callable[..., Any]] = {
    **{getattr(np, name): ops.Elementwise(name) for name in ops.DEFINITIONS if hasattr(np, name)},
    **{getattr(np, name): functools.partial(arithmetic, name) for name in FUSABLE},
    np.multiply: _product,
    np.power: power,
    np.float_power: smooth_power,
    np.square: lambda x: _product(x, x),
    np.positive: lambda x: x,
    np.conjugate: lambda x: x,
    np.fabs: ops.absolute,
    np.divmod: lambda x, y: (ops.floor_divide(x, y), ops.remainder(x, y)),
    np.floor: _rounding(ops.floor),
    np.ceil: _rounding(ops.ceil),
    np.trunc: _rounding(ops.trunc),
    np.fmax: _ignoring_nan(ops.maximum),
    np.fmin: _ignoring_nan(ops.minimum),
    np.logaddexp: _log_of_sum(ops.exp, 1),
    np.logaddexp2: _log_of_sum(ops.exp2, 1 / math.log(2)),
    **dict.fromkeys((np.deg2rad, np.radians), rounded_once(lambda x: x * (math.pi / 180))),
    **dict.fromkeys((np.rad2deg, np.degrees), rounded_once(lambda x: x * (180 / math.pi))),
    np.isnan: is_nan,
    np.isfinite: is_finite,
    np.isinf: lambda x: ~(is_finite(x) | is_nan(x)),
    np.equal: _comparison(equal),
    np.not_equal: _comparison(not_equal),
    np.less: _comparison(ops.less),
    np.less_equal: _comparison(ops.less_equal),
    np.greater: _comparison(lambda x, y: x > y),
    np.greater_equal: _comparison(lambda x, y: x >= y),
    np.logical_and: _logical(ops.bitwise_and),
    np.logical_or: _logical(ops.bitwise_or),
    np.logical_xor: _logical(ops.bitwise_xor),
    np.logical_not: _logical(ops.invert),
}
for _function, _formula in _FORMULAS.items():
    define_ufunc(_function, _formula)


@implements(np.sinc)
def _sinc(x: Any) -> Any:
    angle = math.pi * as_array(x)
    # Near 0 the quotient's derivatives cancel, so the series stands in.
    is_small, square = abs(angle) < 0.05, angle * angle
    series = 1 - square / 6 * (1 - square / 20 * (1 - square / 42 * (1 - square / 72)))
    return np.where(is_small, series, np.sin(angle) / angle)[()]
