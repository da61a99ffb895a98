"""The derivatives of Bessel functions of any order by their argument.

Each is a sum over neighbouring orders that never divides by the argument, and so holds at 0
(DLMF 10.6.7, 10.29.5 and 10.51.1).
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from traceonce._ir.graph.core_ops import constant, parameter
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.interpreter import run
from traceonce._ir.graph.node import Node, Op, Tangent, new_trace
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import FLOAT64, INT64, ArrayType
from traceonce._ir.ops.complex_numbers import imag, real_part
from traceonce._ir.ops.elementwise import (
    absolute,
    add_tangents,
    align_batch,
    common_shape,
    convert,
    equal,
    maximum,
    sign,
    trunc,
    where,
)
from traceonce._ir.ops.scipy_ufuncs import JVP_RULES
from traceonce._ir.ops.shaping import Zero, broadcast
from traceonce._records import record
from traceonce._scipy.special.ops.gamma import gammasgn, is_whole
from traceonce._scipy.special.ops.ufuncs import call, refuse_others, widened

_MOST = 1000
"""The most derivatives, past which the binomial coefficients overflow."""


def _falling_with(part: Callable[[Node], Node]) -> Callable[[Node, Node], Node]:
    return lambda z, tangent: convert(-sign(part(z)) * part(tangent), z.dtype)


def _falling_off_axis(z: Node, tangent: Node) -> Tangent:
    return _falling_with(imag)(z, tangent) if z.dtype.kind == "c" else None


class _Recurrence(NamedTuple):
    """The signs with which the orders below and above make up a function's derivative."""

    below: int
    above: int
    is_singular: bool
    """Whether the function is infinite at 0."""
    exponent: Callable[[Node, Node], Tangent] | None = None
    """For an exponentially scaled function, the tangent of the exponent, given the argument's."""


_RECURRENCES = {
    "jv": _Recurrence(1, -1, False),
    "yv": _Recurrence(1, -1, True),
    "iv": _Recurrence(1, 1, False),
    "kv": _Recurrence(-1, -1, True),
    "hankel1": _Recurrence(1, -1, True),
    "hankel2": _Recurrence(1, -1, True),
    "jve": _Recurrence(1, -1, False, _falling_off_axis),
    "yve": _Recurrence(1, -1, True, _falling_off_axis),
    "ive": _Recurrence(1, 1, False, _falling_with(real_part)),
    "kve": _Recurrence(-1, -1, True, lambda z, tangent: tangent),
    "hankel1e": _Recurrence(1, -1, True, lambda z, tangent: tangent * constant(-1j)),
    "hankel2e": _Recurrence(1, -1, True, lambda z, tangent: tangent * constant(1j)),
    "spherical_jn": _Recurrence(1, -1, False),
    "spherical_yn": _Recurrence(1, -1, True),
    "spherical_in": _Recurrence(1, 1, False),
    "spherical_kn": _Recurrence(-1, -1, True),
}


def order_weights(function: str, times: int) -> dict[int, int]:
    """For each shift of the order, its weight in `2**times` times a cylindrical derivative."""
    below, above, *_ = _RECURRENCES[function]
    return {
        2 * k - times: math.comb(times, k) * below ** (times - k) * above**k
        for k in range(times + 1)
    }


@record
class BesselDerivative(Op):
    """The derivative, `times` over, of a Bessel function of an order and an argument.

    For a scaled function it is that of the plain one, scaled alike.
    """

    kind = "bessel_derivative"
    function: str
    times: int

    @property
    def _is_spherical(self) -> bool:
        return self.function.startswith("spherical")

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(self.function in _RECURRENCES and 0 < self.times <= _MOST, "a known derivative")
        self.expect(len(inputs) == 2, "an order and an argument")
        order, z = inputs
        self.expect(order.dtype == (INT64 if self._is_spherical else FLOAT64), "another order")
        codes = "D" if self.function.startswith("hankel") else "dD"
        self.expect(z.dtype.char in codes, "an argument in double precision")
        return ArrayType(z.dtype, common_shape(self, inputs))

    def evaluate(self, *arrays: Any) -> Any:
        given = [np.asarray(each) for each in arrays]
        return run(_graph_of(self, *(ArrayType(x.dtype, x.shape) for x in given)), given)[0]

    def decompose(self, *inputs: Node) -> Node:
        order, z = inputs
        total = (self._spherical if self._is_spherical else self._cylindrical)(order, z)
        if z.dtype.kind == "c":
            return total
        # Where a derivative is infinite at 0, its terms are too, with either sign.
        if _RECURRENCES[self.function].is_singular:
            return where(equal(z, 0), call(self.function, order, z) * (-1) ** self.times, total)
        if self._is_spherical:
            return total
        is_infinite = equal(z, 0) & ~is_whole(order) & (order < self.times)
        return where(is_infinite, gammasgn(order + (1 - self.times)) * math.inf, total)

    def _cylindrical(self, order: Node, z: Node) -> Node:
        weights = order_weights(self.function, self.times).items()
        return _total(
            call(self.function, order + shift, z) * (weight / 2**self.times)
            for shift, weight in weights
        )

    def _spherical(self, order: Node, z: Node) -> Node:
        below, above, *_ = _RECURRENCES[self.function]
        weights = {0: where(order < 0, math.nan, 1.0)}
        for _ in range(self.times):
            earlier, weights = weights, {}
            for shift, weight in earlier.items():
                n = convert(order + shift, FLOAT64)
                for step, share in ((-1, below * n), (1, above * (n + 1))):
                    weights[shift + step] = weight * share / (2 * n + 1) + weights.get(
                        shift + step, 0
                    )
        terms = (
            convert(weight, z.dtype) * call(self.function, maximum(order + shift, 0), z)
            for shift, weight in weights.items()
        )
        return _total(terms)

    def jvp(self, node: Node, tangents: Sequence[Tangent]) -> Tangent:
        refuse_others(self.function, tangents, [False, True])
        order, z = node.inputs
        return _tangent(self.function, self.times, node, order, z, tangents[1])

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return self(*align_batch(inputs, batched))


def _total(terms: Iterable[Node]) -> Node:
    total = add_tangents(terms)
    assert total is not None
    return total


@functools.lru_cache(maxsize=32)
def _graph_of(op: BesselDerivative, *types: ArrayType) -> Graph:
    with new_trace():
        inputs = [parameter(each) for each in types]
        return Graph(inputs, [op.decompose(*inputs)])


def _tangent(function: str, times: int, value: Node, order: Node, z: Node, moved: Tangent) -> Node:
    """The tangent of `value`, which is the function's derivative `times` over."""
    assert moved is not None
    recurrence, terms = (
        _RECURRENCES[function],
        [moved * BesselDerivative(function, times + 1)(order, z)],
    )
    if recurrence.exponent and (growth := recurrence.exponent(z, moved)) is not None:
        if z.dtype.kind == "f":  # At a pole, the first term is the greater infinity.
            value = where(equal(absolute(value), math.inf) & equal(z, 0), Zero(z.dtype)(), value)
        terms.append(growth * value)
    return broadcast(_total(terms), value.shape)


def _differentiate(name: str, function: str, times: int = 0) -> None:
    """Give the rule to the ufunc `name`, which is a function's derivative `times` over."""

    def rule(node: Node, tangents: Sequence[Tangent]) -> Tangent:
        refuse_others(name, tangents, [False, True])
        order, z = map(widened, node.inputs)
        if name in ("yn", "kn"):
            order = trunc(convert(order, FLOAT64))
        moved = None if tangents[1] is None else widened(tangents[1])
        value = call(function, order, z)
        return convert(_tangent(function, times, value, order, z, moved), node.dtype)

    JVP_RULES[name] = rule


for _name in _RECURRENCES:
    _differentiate(_name, _name)
    if _name.startswith("spherical"):
        _differentiate(f"{_name}_d", _name, 1)
_differentiate("yn", "yv")
_differentiate("kn", "kv")
