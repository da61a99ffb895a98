"""Shortcuts for processors that take floats apart and scale them in one instruction.

They serve whole registers only, so each must give the very bits that the portable code gives.
"""

from __future__ import annotations

from traceonce._backends.llvm.builder import I32, Type, Value

_CURRENT_ROUNDING = 4
_NAN_IF_NEGATIVE = 0b1100


def is_available(x: Value) -> bool:
    """Whether the target has these instructions, and `x` fills whole registers."""
    bits = x.type.bits * x.type.lanes
    return x.code.module.target.has_exponent_instructions and bits in (512, 1024, 2048)


def scale(x: Value, n: Value) -> Value:
    """`x * 2^n`, rounded once. It is zero if `n` is minus infinity, even if `x` is NaN."""
    return _each_register("scalef", [x, n])


def exponent(x: Value) -> Value:
    """`floor(log2(|x|))`."""
    return _each_register("getexp", [x])


def significand(x: Value) -> Value:
    """`x` scaled into [1, 2). It is one for zero and infinity, and NaN below zero."""
    return _each_register("getmant", [x], x.code.constant(_NAN_IF_NEGATIVE, I32))


def _each_register(name: str, operands: list[Value], *options: Value) -> Value:
    code, type = operands[0].code, operands[0].type
    if type.bits * type.lanes > 512:
        lanes, middle = range(type.lanes), type.lanes // 2
        low, high = (
            _each_register(name, [operand.shuffle(half) for operand in operands], *options)
            for half in (lanes[:middle], lanes[middle:])
        )
        return low.shuffle(lanes, high)
    intrinsic = f"llvm.x86.avx512.mask.{name}.{'ps' if type.bits == 32 else 'pd'}.512"
    every_lane = code.constant(-1, Type("uint", type.lanes))
    rounding = code.constant(_CURRENT_ROUNDING, I32)
    return code.call(intrinsic, type, *operands, *options, operands[0], every_lane, rounding)
