"""How each dtype is spelled, held in memory and in variables, and cast to another.

A bool is a byte in memory. A float16 is its 16 bits in memory and a float32 in a variable, rounded
after every operation. Complex numbers are only ever moved. A float that does not fit its integer is
cast as on x86, since C leaves that undefined.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from traceonce._ir.graph.types import DType

DEFINITIONS = {
    "c64": "typedef struct { u32 real, imaginary; } c64;",
    "c128": "typedef struct { u64 real, imaginary; } c128;",
    "f64_to_half": """\
FUNCTION f32 f64_to_half(f64 x) {
  // Adding a large number pushes the spare bits out. Going through a float32 would round twice.
  f64 size = fabs(x), clamped = fmin(fmax(size, 6.103515625e-5), 32768.0);
  f64 shifter = f64_from_bits(f64_bits(clamped) & U64(0xfff0000000000000)) * 4398046511104.0;
  return f16_from_bits(f16_bits((f32)copysign((size + shifter) - shifter, x)));
}""",
}
"""What a kernel must include if its text has the name."""


def register_type(dtype: DType) -> str:
    if dtype.kind == "b":
        return "bool"
    return "f32" if dtype == np.float16 else memory_type(dtype)


def memory_type(dtype: DType) -> str:
    is_bits = dtype.kind == "b" or dtype == np.float16
    return f"{'u' if is_bits else dtype.kind}{8 * dtype.itemsize}"


def from_memory(stored: str, dtype: DType) -> str:
    if dtype.kind == "b":
        return f"({stored} != 0)"
    return f"f16_from_bits({stored})" if dtype == np.float16 else stored


def to_memory(value: str, dtype: DType) -> str:
    if dtype.kind == "b":
        return f"(u8){value}"
    return f"f16_bits({value})" if dtype == np.float16 else value


def from_bits(bits: str, dtype: DType) -> str:
    """The value whose bits are the low ones of an integer."""
    if dtype.kind == "f":
        return f"f{8 * dtype.itemsize}_from_bits((u{8 * dtype.itemsize})({bits}))"
    return from_memory(f"({memory_type(dtype)})({bits})", dtype)


def to_bits(value: str, dtype: DType) -> str:
    """A value's bits, as an unsigned integer of its width."""
    width = 8 * dtype.itemsize
    return f"f{width}_bits({value})" if dtype.kind == "f" else f"(u{width})({value})"


def literal(number: Any, dtype: DType) -> str:
    if dtype.kind == "b":
        return "true" if number else "false"
    if dtype.kind == "u":
        return (
            f"U64({int(number)})" if dtype.itemsize == 8 else f"({memory_type(dtype)}){number:d}u"
        )
    if dtype.kind == "i":
        whole = f"I64({int(number)})" if number > -(2**63) else f"(I64({number + 1}) - 1)"
        return whole if dtype.itemsize == 8 else f"({memory_type(dtype)}){whole}"
    wide = np.dtype(np.float64 if dtype.itemsize == 8 else np.float32)
    value = wide.type(dtype.type(number))
    if not math.isfinite(value):
        return from_bits(f"U64({int(value.view(f'u{wide.itemsize}')):#x})", wide)
    text = np.format_float_scientific(value, trim="0") + "f" * (wide.itemsize == 4)
    return f"({text})" if text[0] == "-" else text


def round_to_half(value: str) -> str:
    return f"f16_from_bits(f16_bits({value}))"


def convert(value: str, source: DType, dtype: DType) -> str:
    """NumPy's `astype`."""
    if dtype.kind == "b":
        return f"{value} != 0"
    if dtype == np.float16:
        return f"f64_to_half({value})" if source == np.float64 else round_to_half(f"(f32){value}")
    if source.kind == "f" and dtype.kind != "f":
        value = _truncate(value, register_type(source), dtype)
    return f"({register_type(dtype)}){value}"


def _truncate(value: str, type: str, dtype: DType) -> str:
    """All that does not fit becomes the least int32 or int64."""
    bits = 64 if dtype.itemsize == 8 or dtype == np.uint32 else 32
    limit = f"({type})U64({2 ** (bits - 1)})"

    def signed(x: str) -> str:
        return f"(fabs({x}) < {limit} ? (i{bits})({x}) : (i{bits})U64({2 ** (bits - 1)}))"

    if dtype != np.uint64:
        return signed(value)
    high = f"(u64){signed(f'{value} - {limit}')} ^ U64({2**63})"
    return f"({value} >= {limit} ? {high} : (u64){signed(value)})"
