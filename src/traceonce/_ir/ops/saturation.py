"""Derivatives of functions that level off, for which the textbook rules fail far out.

`1 - tanh(x)**2` cancels to nothing, and the slope of `1 / (1 + exp(-x))` is a vanishing factor
times one that overflows. So is that of `(t / b) ** c` by `b`, where `t` is 0.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from traceonce._ir.graph.core_ops import constant, literal
from traceonce._ir.graph.node import Node, Tangent
from traceonce._ir.graph.types import FLOAT32, ArrayType
from traceonce._ir.ops import elementwise as ew
from traceonce._ir.ops.elementwise import Fusable, Pointwise, convert, where
from traceonce._ir.ops.shaping import Zero, only, or_zeros
from traceonce._records import record

_EXPONENTIALS = (ew.exp, ew.exp2, ew.sinh, ew.cosh)
_DEPTH = 5
"""How many sums and products may lie between an exponential and the denominator that holds it."""


@record
class SechSquared(Pointwise):
    """The slope of `tanh`."""

    kind = "sech_squared"
    cost = 12

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(only(self, inputs).dtype.kind == "f", "real floats")
        return inputs[0].array_type

    def evaluate(self, *arrays: Any) -> Any:
        dtype = np.result_type(arrays[0])
        small = np.exp(-2 * np.abs(arrays[0], dtype=np.promote_types(dtype, FLOAT32)))
        return (4 * small / np.square(1 + small)).astype(dtype)

    def decompose(self, *inputs: Node) -> Node:
        (x,) = inputs
        wide = convert(x, np.promote_types(x.dtype, FLOAT32))
        rise = 1 + ew.absolute(ew.tanh(wide))  # That is at hand already, and spares a division.
        return convert(ew.exp(-2 * ew.absolute(wide)) * (rise * rise), x.dtype)

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        return or_zeros(tangents[0], node) * (-2 * ew.tanh(*node.inputs) * node)


def _tanh(node: Node, tangent: Node) -> Tangent:
    return tangent * SechSquared()(*node.inputs)


def _by_denominator(node: Node, tangent: Node) -> Tangent:
    relative = _relative(tangent, node.inputs[1], _DEPTH)
    return None if relative is None else relative * -node


def _by_base(node: Node, tangent: Node) -> Tangent:
    base, exponent = node.inputs
    is_reciprocal = (number := literal(exponent)) is not None and number < 0
    relative = _relative(tangent, base, _DEPTH) if is_reciprocal else None
    if relative is None and (number is None or number % 1):
        relative = _cancelled(tangent, base, _DEPTH)
        if relative is None:
            return _by_factor(node, tangent)
    return None if relative is None else relative * (exponent * node)


def _cancelled(tangent: Node, factor: Node, depth: int) -> Tangent:
    """`tangent / factor` with no division, if it is a product that has this factor."""
    if tangent is factor:
        return constant(1, factor.dtype)
    if depth and tangent.op in (Fusable("multiply"), ew.negative):
        for at, each in enumerate(tangent.inputs):
            if (rest := _cancelled(each, factor, depth - 1)) is not None:
                return tangent.op(*tangent.inputs[:at], rest, *tangent.inputs[at + 1 :])
    return None


def _by_factor(node: Node, tangent: Node) -> Tangent:
    """For `(k * t) ** c` by `k`. Where `t` is 0, the slope is taken as `c / k` times the power."""
    base, exponent = node.inputs
    if base.op.name != "multiply" or tangent.op != Fusable("multiply"):
        return None
    for t, k in (base.inputs, base.inputs[::-1]):
        if t in tangent.inputs and not literal(t):
            is_zero = ew.equal(t, 0) & ew.not_equal(k, 0)
            usual = ew.DEFINITIONS["power"].partials[0](where(is_zero, 1, base), exponent, node)
            slope = where(is_zero, exponent * node / where(is_zero, k, 1), t * usual)
            return tangent.inputs[1 - tangent.inputs.index(t)] * slope
    return None


def _exponent(node: Node) -> Node | None:
    """What a node grows exponentially with, if it does."""
    if node.op == ew.power and literal(node.inputs[0]) is not None:
        return node.inputs[1]
    return node.inputs[0] if node.op in _EXPONENTIALS else None


def _relative(tangent: Node, whole: Node, depth: int) -> Tangent:
    """`tangent / whole`, with each exponential factor divided first. None if there is none."""
    op = tangent.op
    if (exponent := _exponent(tangent)) is not None:
        # After an overflow the quotient is 0, so any finite ratio serves. A true infinity stays.
        reciprocal = 1 / whole
        is_lost = (ew.absolute(exponent) < math.inf) & ew.equal(reciprocal, 0)
        return where(is_lost, 1, tangent * reciprocal)
    if not depth or not (isinstance(op, Fusable) or op == ew.negative):
        return None
    found = [_relative(each, whole, depth - 1) for each in tangent.inputs]
    if all(each is None for each in found):
        return None
    if op.name == "multiply":
        # Either factor may be divided. The outermost exponential is the one that overflows.
        at = max(
            (at for at in (0, 1) if found[at] is not None),
            key=lambda at: (_exponent(tangent.inputs[at]) is not None, tangent.inputs[at].serial),
        )
        other = tangent.inputs[1 - at]
        if found[1 - at] is not None:  # It may overflow too, as in the slope of `cosh(x) ** 2`.
            other = where(ew.equal(1 / whole, 0), Zero(other.dtype)(), other)
        return op(or_zeros(found[at], tangent), other)
    pairs = zip(found, tangent.inputs, strict=True)
    return op(*(term * (1 / whole) if each is None else each for each, term in pairs))


ew.STABLE_TERMS.update({("tanh", 0): _tanh, ("divide", 1): _by_denominator, ("power", 0): _by_base})
