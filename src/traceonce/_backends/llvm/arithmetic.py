"""NumPy's elementwise functions as instructions, for any number of lanes.

Whatever LLVM leaves undefined, such as division by zero or a long shift, is guarded here.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence

import numpy as np

from traceonce._backends.llvm import dtypes, maths
from traceonce._backends.llvm.builder import F64, I64, Type, Value
from traceonce._backends.llvm.dtypes import round_to_half
from traceonce._backends.llvm.maths import floats
from traceonce._ir.graph.types import DType

Rule = Callable[..., Value]


def apply(name: str, dtype: DType, *operands: Value, inline: bool = True) -> Value:
    """The function `name`, whose result has `dtype`. An expensive one is called unless `inline`."""
    operands = tuple(operands[0].code.match(*operands))
    type = operands[0].type
    rule = (_FLOAT if type.kind == "float" else _BOOL if type.bits == 1 else _INTEGER)[name]
    if not inline and is_expensive(name, dtype):
        result = floats.out_of_line(name, rule, *operands)
    else:
        result = rule(*operands)
    return round_to_half(result) if dtype == np.float16 else result


def elementwise(
    name: str, dtype: DType, source: DType, operands: Sequence[Value], *, inline: bool
) -> Value:
    """As `apply`, but also for `where` and the casts, which take an operand of dtype `source`."""
    if name == "where":
        return operands[0].select(*operands[1:])
    if name == "reinterpret":
        bits = dtypes.to_memory(operands[0], source)
        return dtypes.from_memory(bits.bitcast(dtypes.memory_type(dtype)), dtype)
    if name == "convert":
        return dtypes.convert(operands[0], dtype)
    return apply(name, dtype, *operands, inline=inline)


def is_expensive(name: str, dtype: DType) -> bool:
    """Whether a function takes dozens of instructions, so that inlining it has a cost."""
    return dtype.kind == "f" and (name in maths.FUNCTIONS or name in ("floor_divide", "remainder"))


def _intrinsic(name: str) -> Rule:
    return lambda *operands: operands[0].code.intrinsic(name, *operands)


def _unsigned(x: Value) -> Value:
    return x.cast(Type("uint", x.type.bits))


def _float_divmod(x: Value, y: Value) -> tuple[Value, Value]:
    """Python's `divmod`, which keeps the two results consistent where `floor(x / y)` would not."""
    left = maths.FUNCTIONS["fmod"](x, y)
    crossed = left.differs(0) & ((y < 0) ^ (left < 0))
    modulus = left.equals(0).select(floats.with_sign_of(y, y.like(0)), left)
    nearly = (x - left) / y - crossed.select(y.like(1), 0)
    below = x.code.intrinsic("floor", nearly)
    whole = (nearly - below > 0.5).select(below + 1, below)
    whole = nearly.equals(0).select(floats.with_sign_of(x / y, y.like(0)), whole)
    return y.equals(0).select(x / y, whole), crossed.select(left + y, modulus)


def _quotient(x: Value, y: Value) -> Value:
    """No processor divides vectors of integers, but dividing floats is exact up to 2**52."""
    whole = (x.cast(F64) / y.cast(F64)).cast(I64).cast(x.type.scalar)
    if x.type.bits < 64:
        return whole
    quotient = x.code.variable(whole)
    is_large = _unsigned(x + (2**52 if x.type.kind == "int" else 0)) >= 2**53
    with x.code.when(is_large.any(), rarely=True):
        quotient.set(x // y)
    return quotient.get()


def _truncated_divmod(x: Value, y: Value) -> tuple[Value, Value]:
    """Dividing by 0 gives 0, and dividing the lowest integer by -1 wraps around."""
    flips = y.equals(-1) & (y < 0)
    safe = (y.equals(0) | flips).select(1, y)
    # LLVM divides narrow lanes by a constant with one multiplication.
    is_quick = x.type.lanes == 1 or (x.type.bits < 64 and not y.name.startswith("%"))
    quotient = x // safe if is_quick else _quotient(x, safe)
    return y.equals(0).select(0, flips.select(-x, quotient)), x - quotient * safe


def _integer_divmod(x: Value, y: Value) -> tuple[Value, Value]:
    quotient, left = _truncated_divmod(x, y)
    crossed = left.differs(0) & ((left ^ y) < 0)
    return quotient - crossed.cast(x.type.scalar), crossed.select(left + y, left)


def _integer_power(x: Value, y: Value) -> Value:
    code = x.code
    total, square, bits = code.variable(x.like(1)), code.variable(x), code.variable(_unsigned(y))
    with code.forever() as done:
        code.jump_if(~bits.get().differs(0).any(), done)
        total.set((bits.get() & 1).equals(1).select(total.get() * square.get(), total.get()))
        square.set(square.get() * square.get())
        bits.set(bits.get() >> 1)
    return total.get()


def _right_shift(x: Value, y: Value) -> Value:
    fits = _unsigned(y) < x.type.bits
    if x.type.kind == "int":
        return x >> fits.select(y, x.type.bits - 1)
    return fits.select(x >> y, 0)


def _sign(x: Value) -> Value:
    return (x > 0).select(1, (x < 0).select(-1, x.equals(0).select(0, x)))


_ANY: dict[str, Rule] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "sign": _sign,
    "equal": Value.equals,
    "not_equal": Value.differs,
    "less": operator.lt,
    "less_equal": operator.le,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
}
_BOOL: dict[str, Rule] = {
    **_ANY,
    "add": operator.or_,
    "maximum": operator.or_,
    "multiply": operator.and_,
    "minimum": operator.and_,
    "absolute": lambda x: x,
}
_INTEGER: dict[str, Rule] = {
    **_ANY,
    "absolute": lambda x: (x < 0).select(-x, x),
    "maximum": Value.maximum,
    "minimum": Value.minimum,
    "floor_divide": lambda x, y: _integer_divmod(x, y)[0],
    "remainder": lambda x, y: _integer_divmod(x, y)[1],
    "fmod": lambda x, y: _truncated_divmod(x, y)[1],
    "power": _integer_power,
    "left_shift": lambda x, y: (_unsigned(y) < x.type.bits).select(x << y, 0),
    "right_shift": _right_shift,
}
_FLOAT: dict[str, Rule] = {
    **_ANY,
    **maths.FUNCTIONS,
    **{name: _intrinsic(name) for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign")},
    "absolute": floats.absolute,
    "divide": operator.truediv,
    "multiply_add": floats.multiply_add,
    "maximum": lambda x, y: x.differs(x).select(x, x.maximum(y)),
    "minimum": lambda x, y: x.differs(x).select(x, x.minimum(y)),
    "floor_divide": lambda x, y: _float_divmod(x, y)[0],
    "remainder": lambda x, y: _float_divmod(x, y)[1],
    "signbit": lambda x: x.bitcast(Type("int", x.type.bits)) < 0,
}
