"""How each dtype is held in memory and in registers, and how one becomes another.

A bool is a byte in memory and a bit in a register. A float16 is its 16 bits in memory and a
float32 in a register, rounded after every operation. LLVM's own `half` is not used, because it
calls helpers that are not in every process. Complex numbers are only ever moved: kernels work on
their parts.

C leaves undefined the cast of a float that does not fit its integer, so NumPy gives whatever the
processor does. So do we. Where NumPy's vector and scalar loops disagree, we follow the scalar one.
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
        return (_saturate if value.code.module.target.is_arm else _truncate)(value, target)
    if value.type.scalar == BOOL and dtype.kind == "f":
        return value.select(value.code.constant(1, target), 0)
    return value.cast(target)


def _truncate(x: Value, target: Type) -> Value:
    """Float to integer as on x86, which gives the least int32 or int64 for all that do not fit."""
    if target == U64:
        high, top = _truncate(x - 2.0**63, I64), -(2**63)
        high = high | top if _numpy_cast(math.inf, target) else high ^ top
        return (x >= 2.0**63).select(high, _truncate(x, I64)).cast(U64)
    signed = I64 if target in (I64, U32) else I32
    limit: int = 2 ** (signed.bits - 1)
    return (floats.absolute(x) < limit).select(x.cast(signed), -limit).cast(target)


def _saturate(x: Value, target: Type) -> Value:
    """Float to integer as on Arm, which clamps to 32 or 64 bits and makes NaN zero."""
    is_signed = target.kind == "int" or (target.bits < 32 and _numpy_cast(-1.0, target))
    wide = Type("int" if is_signed else "uint", max(target.bits, 32), x.type.lanes)
    name = f"llvm.{'fptosi' if is_signed else 'fptoui'}.sat.{wide.suffix}.{x.type.suffix}"
    return x.code.call(name, wide, x).cast(target)


def _numpy_cast(number: float, unsigned: Type) -> int:
    """NumPy's own answer, for the cases that depend on which C compiler built it."""
    with np.errstate(all="ignore"):
        return int(np.array(number).astype(f"uint{unsigned.bits}"))
