"""NumPy's elementwise functions as C, on operands that are names or literals.

Whatever C leaves undefined, such as signed overflow, division by zero or a long shift, is guarded.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from traceonce._backends.gpu.c import dtypes
from traceonce._backends.gpu.c.builder import KernelBuilder
from traceonce._ir.graph.types import DType

# In a rule, {T} is the operands' type, {W} an unsigned one that C does not promote, and {B} the
# number of bits.
_ANY = {
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    "bitwise_xor": "{0} ^ {1}",
}
_BOOL = {
    **_ANY,
    **dict.fromkeys(("add", "maximum"), "{0} | {1}"),
    **dict.fromkeys(("multiply", "minimum"), "{0} & {1}"),
    "absolute": "{0}",
    "invert": "!{0}",
}
_INTEGER = {
    **_ANY,
    "add": "({T})(({W}){0} + ({W}){1})",
    "subtract": "({T})(({W}){0} - ({W}){1})",
    "multiply": "({T})(({W}){0} * ({W}){1})",
    "negative": "({T})(0 - ({W}){0})",
    "absolute": "{0} < 0 ? ({T})(0 - ({W}){0}) : {0}",
    "sign": "({T})(({0} > 0) - ({0} < 0))",
    "invert": "({T})~{0}",
    "maximum": "{0} > {1} ? {0} : {1}",
    "minimum": "{0} < {1} ? {0} : {1}",
    "left_shift": "(u64){1} < {B} ? ({T})(({W}){0} << {1}) : ({T})0",
    "right_shift": "(u64){1} < {B} ? ({T})({0} >> {1}) : ({T})({0} < 0 ? -1 : 0)",
}
_LIBRARY = (
    *("sqrt", "cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "erf", "erfc"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "floor", "ceil", "trunc", "rint"),
)
_FLOAT = {
    **_ANY,
    **{name: name + "({0})" for name in _LIBRARY},
    **{f"arc{name}": f"a{name}({{0}})" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: name + "({0}, {1})" for name in ("hypot", "fmod", "copysign")},
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "multiply_add": "fma({0}, {1}, {2})",
    "negative": "-{0}",
    "absolute": "fabs({0})",
    "sign": "{0} > 0 ? ({T})1 : {0} < 0 ? ({T})-1 : {0} == 0 ? ({T})0 : {0}",
    "signbit": "{T}_bits({0}) >> ({B} - 1)",
    "maximum": "{0} > {1} || {0} != {0} ? {0} : {1}",
    "minimum": "{0} < {1} || {0} != {0} ? {0} : {1}",
    "power": "pow({0}, {1})",
    "arctan2": "atan2({0}, {1})",
}

# The bodies of the functions of `x` and `y` that take more than an expression.
_INTEGER_BODIES = {
    "floor_divide": """\
  if (y == 0) return 0;
  if (y < 0 && y == ({T})-1) return ({T})(0 - ({W})x);
  return x / y - (x % y != 0 && (x < 0) != (y < 0));""",
    "remainder": """\
  if (y == 0 || (y < 0 && y == ({T})-1)) return 0;
  {T} left = x % y;
  return left != 0 && (left < 0) != (y < 0) ? left + y : left;""",
    "fmod": "  return y == 0 || (y < 0 && y == ({T})-1) ? 0 : x % y;",
    "power": """\
  {W} total = 1, square = ({W})x;
  for (u{B} bits = (u{B})y; bits; bits >>= 1, square *= square) if (bits & 1) total *= square;
  return ({T})total;""",
}
# As Python's `divmod`, which keeps the two consistent where `floor(x / y)` would not.
_FLOAT_BODIES = {
    "floor_divide": """\
  if (y == 0) return x / y;
  {T} left = fmod(x, y), nearly = (x - left) / y;
  if (left != 0 && (y < 0) != (left < 0)) nearly -= 1;
  if (nearly == 0) return copysign(({T})0, x / y);
  {T} below = floor(nearly);
  return 2 * (nearly - below) > 1 ? below + 1 : below;""",
    "remainder": """\
  {T} left = fmod(x, y);
  if (left == 0) return copysign(({T})0, y);
  return (y < 0) != (left < 0) ? left + y : left;""",
}


def apply(code: KernelBuilder, name: str, dtype: DType, *operands: str) -> str:
    """An expression for the function `name` of operands that have `dtype`."""
    type, bits = dtypes.register_type(dtype), 8 * dtype.itemsize
    bits = max(bits, 32) if dtype.kind == "f" else bits
    words = {"T": type, "W": f"u{max(bits, 32)}", "B": bits}
    bodies = {"f": _FLOAT_BODIES, "b": {}}.get(dtype.kind, _INTEGER_BODIES)
    if name in bodies:
        head = f"FUNCTION {type} {name}_{type}({type} x, {type} y)"
        code.include(f"{head} {{\n{bodies[name].format(**words)}\n}}")
        value = f"{name}_{type}({', '.join(operands)})"
    else:
        value = {"f": _FLOAT, "b": _BOOL}.get(dtype.kind, _INTEGER)[name].format(*operands, **words)
    is_rounded = dtype == np.float16 and name not in (*_ANY, "signbit")
    return dtypes.round_to_half(value) if is_rounded else value


def elementwise(
    code: KernelBuilder, name: str, dtype: DType, source: DType, operands: Sequence[str]
) -> str:
    """As `apply`, and for `where` and the casts. The first operand has the dtype `source`."""
    if name == "where":
        return "{} ? {} : {}".format(*operands)
    if name == "reinterpret":
        return dtypes.from_bits(dtypes.to_bits(operands[0], source), dtype)
    if name == "convert":
        return dtypes.convert(operands[0], source, dtype)
    return apply(code, name, source, *operands)


def constant(code: KernelBuilder, number: object, dtype: DType) -> str:
    """A literal. A complex one is built from its bits."""
    if dtype.kind != "c":
        return dtypes.literal(number, dtype)
    bits = np.array([number], dtype).view(f"u{dtype.itemsize // 2}")
    return code.let(dtype, f"{{{', '.join(dtypes.literal(x, bits.dtype) for x in bits.tolist())}}}")
