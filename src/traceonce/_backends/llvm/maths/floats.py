"""What the function families share: the layout of floats, polynomials, and extra precision."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

from traceonce._backends.llvm.builder import F64, FunctionBuilder, Operand, Type, Value

LOG_OF_2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680")
LOG_OF_10 = Fraction("2.302585092994045684017991454684364207601101488628772976033328")
HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472")


def by_width(x: Value, single: float, double: float) -> float:
    """The constant for the precision of `x`."""
    return single if x.type.bits == 32 else double


def fraction_bits(x: Value) -> int:
    return 23 if x.type.bits == 32 else 52


def exponent_bias(x: Value) -> int:
    return 127 if x.type.bits == 32 else 1023


def has_fma(x: Value) -> bool:
    return x.code.module.target.has_fma


def to_bits(x: Value) -> Value:
    return x.bitcast(Type("uint", x.type.bits))


def from_bits(bits: Value) -> Value:
    return bits.bitcast(Type("float", bits.type.bits))


def absolute(x: Value) -> Value:
    return x.code.intrinsic("fabs", x)


def square_root(x: Value) -> Value:
    return x.code.intrinsic("sqrt", x)


def with_sign_of(source: Value, magnitude: Value) -> Value:
    return source.code.intrinsic("copysign", magnitude, source)


def at_most(limit: float, x: Value) -> Value:
    """The lesser value. NaN stays NaN."""
    return x.like(limit).minimum(x)


def multiply_add(left: Value, right: Operand, addend: Operand) -> Value:
    return left.code.multiply_add(left, right, addend)


def horner(x: Value, coefficients: Sequence[float]) -> Value:
    """A polynomial, lowest power first, in the fewest instructions."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = multiply_add(total, x, coefficient)
    return total


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Like `horner`, but a long one runs as two chains, which halves the wait for its result."""
    if len(coefficients) < 10:
        return horner(x, coefficients)
    square = x * x
    rest = multiply_add(horner(square, coefficients[3::2]), x, horner(square, coefficients[2::2]))
    # The leading terms decide the rounding error, and Horner's order is the best for that.
    return multiply_add(multiply_add(rest, x, coefficients[1]), x, coefficients[0])


def odd_series(x: Value, square: Value, coefficients: dict[int, list[float]]) -> Value:
    """`x + x^3 P(x^2)`."""
    return multiply_add(x * square, polynomial(square, coefficients[x.type.bits]), x)


class Rounded(NamedTuple):
    """The result of rounding, as a float and in the bits of an integer."""

    value: Value
    bits: Value
    """An integer whose low bits hold the number, plus the offset that was asked for."""


def round_to_integer(x: Value, factor: float = 1, offset: int = 0) -> Rounded:
    """Round `x * factor`, by adding a number so large that no bits are left for a fraction."""
    shifter = 1.5 * 2 ** fraction_bits(x) + offset
    shifted = x + shifter if factor == 1 else multiply_add(x, factor, shifter)
    return Rounded(shifted - shifter, to_bits(shifted))


def from_exponent(biased: Value) -> Value:
    """The power of two whose exponent field is the low bits of an integer."""
    return from_bits(biased << fraction_bits(biased))


def pieces(constant: Fraction, single: list[int], double: list[int]) -> dict[int, list[float]]:
    """Positive floats that sum to `constant`: one of each length in bits, and then the rest."""
    return {32: _cut(constant, single), 64: _cut(constant, double)}


def _cut(constant: Fraction, lengths: list[int]) -> list[float]:
    parts = []
    for length in lengths:
        unit = Fraction(2) ** (math.frexp(constant)[1] - length)
        parts.append(constant // unit * unit)
        constant -= parts[-1]
    return [float(part) for part in (*parts, constant)]


def subtract_multiple(x: Value, count: Value, parts: Sequence[float]) -> Value:
    """`x - count * sum(parts)`, a part at a time so that cancellation loses nothing."""
    for part in parts:
        x = multiply_add(count, -part, x)
    return x


def upper_half(x: Value) -> Value:
    """Round to half of the significant bits, so that the product of two such is exact."""
    dropped = fraction_bits(x) // 2 + 1
    return from_bits((to_bits(x) + (1 << (dropped - 1))) & -(1 << dropped))


def exact_sum(larger: Value, smaller: Value) -> tuple[Value, Value]:
    """The rounded sum and its error. `larger` must be zero or have no lower an exponent."""
    total = larger + smaller
    return total, (larger - total) + smaller


def exact_product(left: Value, right: Value) -> tuple[Value, Value]:
    """The rounded product and its error (Dekker, 1971), barring overflow and underflow."""
    product = left * right
    if has_fma(left):
        return product, multiply_add(left, right, -product)
    left_high, right_high = upper_half(left), upper_half(right)
    left_low, right_low = left - left_high, right - right_high
    error = left_high * right_high - product + left_high * right_low + left_low * right_high
    return product, error + left_low * right_low


def out_of_line(stem: str, build: Callable[..., Value], *operands: Value) -> Value:
    """`build(*operands)`, as a call to a function that a module holds only once."""
    code, returns = operands[0].code, operands[0].type
    types = {f"operand{index}": operand.type for index, operand in enumerate(operands)}
    function = FunctionBuilder(code.module, returns, types)
    function.ret(build(*function.arguments))
    return code.call(code.module.add_private(stem, function), returns, *operands)


def replace_rare(rare: Value, usual: Value, replacement: Callable[[], Value]) -> Value:
    """`replacement()` in the `rare` lanes, run only if there are any, and `usual` elsewhere."""
    result = usual.code.variable(usual)
    with usual.code.when(rare.any(), rarely=True):
        result.set(rare.select(replacement(), usual))
    return result.get()


def c_library(name: str, *operands: Value) -> Value:
    """Call the C library's double-precision function on each lane."""

    def each_lane(*vectors: Value) -> Value:
        code, type = vectors[0].code, vectors[0].type
        result = code.variable(vectors[0])
        with code.loop(0, type.lanes) as lane:
            answer = code.call(name, F64, *(vector.lane(lane).cast(F64) for vector in vectors))
            result.set(result.get().with_lane(lane, answer.cast(type.scalar)))
        return result.get()

    return out_of_line(name, each_lane, *operands)
