"""How each dtype is held in memory and in registers, and how one becomes another.

A bool is a byte in memory and a bit in a register. A float16 is its 16 bits in memory and a
float32 in a register, rounded after every operation. LLVM's own `half` is not used, because it
calls helpers that are not in every process. Complex numbers are only ever moved: kernels work on
their parts.
"""

from __future__ import annotations

import math

import numpy as np

from traceonce._backends.llvm.builder import BOOL, F32, I32, I64, U8, U16, U32, U64, Type, Value
from traceonce._backends.llvm.maths import floats
from traceonce._ir.graph.types import DType

_LARGEST_HALF = 65504.0
_HALF_TO_SINGLE = 2.0**112
"""The two formats' exponent biases differ by this factor."""


def register_type(dtype: DType) -> Type:
    if dtype.kind == "f":
        return Type("float", max(8 * dtype.itemsize, 32))
    return BOOL if dtype.kind == "b" else memory_type(dtype)


def memory_type(dtype: DType) -> Type:
    if dtype.kind == "c":
        return Type("float", 4 * dtype.itemsize, lanes=2)
    if dtype.kind == "f":
        return U16 if dtype.itemsize == 2 else register_type(dtype)
    return Type("int" if dtype.kind == "i" else "uint", 8 * dtype.itemsize)


def from_memory(stored: Value, dtype: DType) -> Value:
    if dtype.kind == "b":
        return stored.differs(0)
    if dtype != np.float16:
        return stored
    bits = stored.cast(U32)
    magnitude = floats.from_bits((bits & 0x7FFF) << 13) * _HALF_TO_SINGLE
    special = (magnitude > _LARGEST_HALF).select(bits.like(0x7F800000), 0)
    return floats.from_bits(floats.to_bits(magnitude) | special | (bits & 0x8000) << 16)


def to_memory(value: Value, dtype: DType) -> Value:
    if dtype.kind == "b":
        return value.cast(U8)
    if dtype != np.float16:
        return value
    bits = floats.to_bits(value * (1 / _HALF_TO_SINGLE))
    return (bits >> 13 & 0x7FFF | bits >> 16 & 0x8000).cast(U16)


def round_to_half(x: Value) -> Value:
    """The nearest float16, as a float32. Adding a large number pushes the spare bits out."""
    size = floats.absolute(x)
    clamped = size.maximum(2.0**-14).minimum(2.0**15)
    binade = floats.from_bits(floats.to_bits(clamped) & -(1 << floats.fraction_bits(x)))
    shifter = binade * 2.0 ** (floats.fraction_bits(x) - 10)
    rounded = (size + shifter) - shifter
    return floats.with_sign_of(x, (rounded > _LARGEST_HALF).select(math.inf, rounded)).cast(F32)


def convert(value: Value, dtype: DType) -> Value:
    """NumPy's `astype`."""
    target, is_float = register_type(dtype), value.type.kind == "float"
    if dtype.kind == "b":
        return value.differs(0)
    if dtype == np.float16:
        return round_to_half(value if is_float else value.cast(F32))
    if is_float and dtype.kind != "f":
        return _truncate(value, target)
    if value.type.scalar == BOOL and dtype.kind == "f":
        return value.select(value.code.constant(1, target), 0)
    return value.cast(target)


def _truncate(x: Value, target: Type) -> Value:
    """C leaves values out of range undefined. These are the results that NumPy gives on x86."""
    if target == U64:
        high = _truncate(x - 2.0**63, I64) ^ -(2**63)
        return (x >= 2.0**63).select(high, _truncate(x, I64)).cast(U64)
    signed = I64 if target in (I64, U32) else I32
    limit: int = 2 ** (signed.bits - 1)
    return (floats.absolute(x) < limit).select(x.cast(signed), -limit).cast(target)
