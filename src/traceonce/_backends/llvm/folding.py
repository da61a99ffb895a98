"""Constant folding of scalar integer instructions, which spares both Python and LLVM their text."""

from __future__ import annotations

import operator
from collections.abc import Callable

_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "eq": operator.eq,
    "ne": operator.ne,
    "slt": operator.lt,
    "sle": operator.le,
    "sgt": operator.gt,
    "sge": operator.ge,
}
_ON_NATURALS: dict[str, Callable[[int, int], int]] = {
    "sdiv": operator.floordiv,
    "srem": operator.mod,
    "shl": operator.lshift,
    "ashr": operator.rshift,
}
"""Python's agree with these only if no operand is negative."""

RIGHT_IDENTITIES = {"add": "0", "sub": "0", "or": "0", "mul": "1", "sdiv": "1", "and": "-1"}
"""The second operand with which an instruction gives its first."""


def fold(instruction: str, left: str, right: str, bits: int) -> int | None:
    """The result for two operands, before it wraps around, unless one is a register."""
    if left[0] == "%" or right[0] == "%":
        return None
    first, second = int(left), int(right)
    if instruction in _OPERATIONS:
        return _OPERATIONS[instruction](first, second)
    is_defined = second < bits if instruction in ("shl", "ashr") else second != 0
    if instruction in _ON_NATURALS and first >= 0 and second >= 0 and is_defined:
        return _ON_NATURALS[instruction](first, second)
    return None
