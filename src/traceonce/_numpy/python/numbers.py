"""Arithmetic among traced Python numbers, which follows Python's rules and not NumPy's.

Ints are sizes, so they are exact, and raise where they would outgrow 64 bits.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._errors import TraceError
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import Kind, Tracer, node_of, wrap
from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import as_size, constant, from_size, literal
from traceonce._ir.graph.failures import OVERFLOW
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.source_info import user_line
from traceonce._ir.graph.types import COMPLEX128, FLOAT64, INT64
from traceonce._ir.ops import elementwise as ops
from traceonce._ir.ops.complex_numbers import make_complex, parts
from traceonce._ir.ops.elementwise import equal, not_equal
from traceonce._numpy.math.elementwise import is_finite, smooth_power
from traceonce._numpy.ufuncs import COMPARISONS, apply
from traceonce._numpy.values import at_least, cast, error, python_int, require, size_of
from traceonce._passes.lower.complex_maths import scaled_quotient

MOST_DIGITS = 22
"""No higher power of ten is exact as a float."""
_LONGEST_SIZE = 16
"""Multiplying out is given up beyond this many factors, or a loop could make sizes explode."""

_FIELD = (np.add, np.subtract, np.multiply, np.divide, np.power)
_EXACT: dict[np.ufunc, Callable[..., Size]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: lambda x, y: _product(x, y),
    np.floor_divide: operator.floordiv,
    np.remainder: operator.mod,
    np.negative: operator.neg,
    np.positive: lambda x: x,
    np.absolute: lambda x: sizes.maximum(x, -x),
    np.invert: lambda x: -x - 1,
}


def compute(ufunc: np.ufunc, *numbers: Any) -> Any:
    """Apply the Python operator that corresponds to a ufunc."""
    if any(isinstance(number, complex) for number in numbers):
        return _complex_arithmetic(ufunc, *numbers)
    has_float = any(isinstance(number, float) for number in numbers)
    if ufunc is np.divmod:
        return compute(np.floor_divide, *numbers), compute(np.remainder, *numbers)
    if ufunc in (np.divide, np.floor_divide, np.remainder):
        numbers = (numbers[0], _divisor(numbers[1], has_float or ufunc is not np.floor_divide))
    if ufunc is np.power:
        if has_float or _is_negative(numbers[1]):
            return _number(_float_power(*(cast(number, FLOAT64) for number in numbers)))
        return _int_power(*numbers)
    if not has_float:
        if ufunc in _EXACT:
            if any(type(number) is int and number.bit_length() > 63 for number in numbers):
                raise OVERFLOW.exception((), user_line())
            return _int(_EXACT[ufunc](*map(size_of, numbers)))
        if ufunc in (np.left_shift, np.right_shift):
            return _shift(ufunc, *numbers)
        if ufunc in COMPARISONS and (known := _decided(ufunc, *map(size_of, numbers))) is not None:
            return known
    return _number(node_of(apply(ufunc, *numbers)))


def is_complex_with_float(ufunc: np.ufunc, *operands: Any) -> bool:
    """Whether this is like `1j * np.float64(2)`, where Python takes the scalar for a float."""
    return [each.__class__ for each in operands] == [complex, np.float64] and ufunc in _FIELD


def _complex_arithmetic(ufunc: np.ufunc, *numbers: Any) -> Any:
    if ufunc not in (*_FIELD, np.negative, np.positive, np.absolute, np.equal, np.not_equal):
        raise error(TypeError, f"{ufunc.__name__} is not supported for a Python complex")
    if ufunc is np.divide:
        # Python divides both parts, where NumPy multiplies them by a reciprocal.
        pair = numbers[0], _divisor(numbers[1], needs_check=True)
        x, y, divisor = scaled_quotient(*(x for z in pair for x in parts(cast(z, COMPLEX128))))
        return _number(make_complex(x / divisor, y / divisor))
    node = node_of(apply(ufunc, *numbers))
    if ufunc in (np.power, np.absolute):
        base, *_ = operands = [cast(number, COMPLEX128) for number in numbers]
        is_special = ~is_finite(base) | ~is_finite(operands[-1])
        if ufunc is np.power:
            x, y = parts(operands[1])
            message = "zero to a negative or complex power"
            is_defined = not_equal(base, 0) | (~(x < 0) & equal(y, 0))
            node = require(node, is_defined, ZeroDivisionError, message)
        node = require(node, is_finite(node) | is_special, OverflowError, "result too large")
    return _number(node)


def _number(node: Node) -> Tracer:
    return wrap(node, Kind.PYTHON)


def _int(size: Size) -> Any:
    is_large = any(abs(count) >= 2**62 for count in sizes.terms(size).values())
    if not isinstance(size, int) and (is_large or sizes.complexity(size) > _LONGEST_SIZE):
        size = _symbol(size)
    return python_int(size)


def _symbol(size: Size) -> Size:
    """The same size as one symbol. The check keeps simplifying from looking inside."""
    node = from_size(size)
    return as_size(require(node, node > -(2**63), *OVERFLOW))


def _product(*factors: Size) -> Size:
    """A product of sizes. Sums of data are not multiplied out, since their terms might overflow."""

    def is_sum_of_data(size: Size) -> bool:
        return len(sizes.terms(size)) > 1 and not all(s.nonnegative for s in sizes.symbols(size))

    return sizes.product(_symbol(size) if is_sum_of_data(size) else size for size in factors)


def _decided(comparison: np.ufunc, left: Size, right: Size) -> bool | None:
    """The outcome of a comparison, if it is the same for all sizes."""
    gap = left - right
    impossible = {
        -1: sizes.is_nonnegative(gap),
        0: sizes.is_nonnegative(gap - 1) or sizes.is_nonnegative(-gap - 1),
        1: sizes.is_nonnegative(-gap),
    }
    outcomes = {bool(comparison(sign, 0)) for sign in impossible if not impossible[sign]}
    return outcomes.pop() if len(outcomes) == 1 else None


def _divisor(number: Any, needs_check: bool) -> Any:
    message = "division or modulo by zero"
    known = literal(node_of(number)) if isinstance(number, Tracer) else number
    if known == 0:
        raise error(ZeroDivisionError, message)
    if known is not None or not needs_check:  # Sizes check their own quotients.
        return number
    node = node_of(number)
    return _number(require(node, not_equal(node, 0), ZeroDivisionError, message))


def _is_negative(exponent: Any) -> bool:
    """Whether an exponent is known to be negative, which makes a power of an int a float."""
    below = compute(np.less, exponent, 0)
    if isinstance(below, Tracer) and not recording().evaluator.is_concrete(node_of(below)):
        return False
    return bool(below)


def _float_power(x: Node, y: Node) -> Node:
    power, exponent = smooth_power(x, y), literal(y)
    is_special = ~(is_finite(x) & is_finite(y))
    checks: list[tuple[Node, type[Exception], str]] = []
    if exponent is None or exponent < 0:
        message = "0.0 cannot be raised to a negative power"
        checks.append((not_equal(x, 0) | (y >= 0), ZeroDivisionError, message))
    if exponent is None or not exponent.is_integer():
        message = "a negative Python float to a fractional power is complex. Use np.power for NaN"
        checks.append(((x >= 0) | equal(y, ops.floor(y)), TraceError, message))
    if exponent is None or not 0 <= exponent <= 1:
        checks.append((is_finite(power), OverflowError, "Numerical result out of range"))
    for condition, kind, message in checks:
        power = require(power, condition | is_special, kind, message)
    return power


def _int_power(base: Any, exponent: Any) -> Any:
    count = size_of(exponent)
    if isinstance(count, int) and count <= 4:
        return _int(_product(*[size_of(base)] * count))
    message = "an int to a traced negative power is a float. Make the base a float"
    x, y = cast(base, INT64), require(from_size(count), at_least(count, 0), TraceError, message)
    exact, rough = ops.power(x, y), ops.power(ops.convert(x, FLOAT64), ops.convert(y, FLOAT64))
    # Wrapping around moves a value by 2**64 at least, and rounding by far less.
    fits = ops.absolute(ops.absolute(ops.convert(exact, FLOAT64)) - ops.absolute(rough)) < 2.0**32
    fits = fits & (equal(exact < 0, rough < 0) | equal(x, -1))
    return _number(require(exact, fits, *OVERFLOW))


def _shift(ufunc: np.ufunc, number: Any, by: Any) -> Any:
    count = size_of(by)
    y = require(from_size(count), at_least(count, 0), ValueError, "negative shift count")
    if isinstance(count, int) and count < 62:
        scale = operator.mul if ufunc is np.left_shift else operator.floordiv
        return _int(scale(size_of(number), 1 << count))
    x = cast(number, INT64)
    if ufunc is np.right_shift:
        return _number(ops.right_shift(x, y))
    shifted = ops.left_shift(x, y)
    return _number(require(shifted, equal(ops.right_shift(shifted, y), x), *OVERFLOW))


def rounded(number: Any, digits: int) -> Any:
    """`round(number, digits)`. Python rounds the exact value, so a near-tie needs care."""
    x, scale = node_of(number), 10.0**digits
    scaled = ops.multiply(x, scale)
    (x_high, x_low), (high, low) = _halves(x), _halves(constant(scale))
    error = x_high * high - scaled + x_high * low + x_low * high + x_low * low
    is_false_tie = equal(scaled - ops.floor(scaled), 0.5) & not_equal(error, 0)
    nearest = ops.where(
        is_false_tie, ops.floor(scaled) + ops.convert(error > 0, FLOAT64), ops.rint(scaled)
    )
    return _number(ops.where(ops.absolute(scaled) < 2.0**53, ops.copysign(nearest / scale, x), x))


def _halves(x: Node) -> tuple[Node, Node]:
    """Veltkamp's split into parts of 26 bits, whose products are exact."""
    large = ops.multiply(x, 2.0**27 + 1)
    high = large - (large - x)
    return high, x - high
