"""The matrix exponential, by scaling and squaring (Al-Mohy and Higham, 2009)."""

from __future__ import annotations

import math

from traceonce._ir.graph.node import Node
from traceonce._ir.ops import elementwise as ew
from traceonce._ir.ops.contraction import matmul
from traceonce._ir.ops.control import scan, while_loop
from traceonce._ir.ops.linalg.functions import factorize
from traceonce._ir.ops.linalg.matrices import (
    column_sums,
    identity_like,
    largest,
    magnitude,
    on_diagonal,
    over_matrix,
    scaled,
    triangle,
)
from traceonce._ir.ops.linalg.solves import Solve
from traceonce._ir.ops.reductions import reduce

_DEGREE = 13
_COEFFICIENTS = [math.comb(_DEGREE, k) / math.perm(2 * _DEGREE, k) for k in range(_DEGREE + 1)]
_FIRST_ERROR = math.factorial(_DEGREE) ** 2 / math.factorial(2 * _DEGREE) ** 2 / (2 * _DEGREE + 1)
"""The coefficient of the first term that the Padé approximant gets wrong."""
_MAX_NORM = 4.25
"""The norm up to which the approximant is exact in double precision."""


def exponential(matrix: Node) -> Node:
    square = matmul(matrix, matrix)
    fourth = matmul(square, square)
    powers = {1: matrix, 2: square, 4: fourth, 6: matmul(fourth, square)}
    halvings = _halvings({k: magnitude(ew.stop_gradient(each)) for k, each in powers.items()})
    halved = {k: scaled(each, ew.exp2(halvings * -k)) for k, each in powers.items()}
    halved[0] = identity_like(matrix)

    def every_other_term(first: int) -> Node:
        c = _COEFFICIENTS[first:]
        high = halved[6] * c[12] + halved[4] * c[10] + halved[2] * c[8]
        low = halved[6] * c[6] + halved[4] * c[4] + halved[2] * c[2] + halved[0] * c[0]
        return matmul(halved[6], high) + low

    even, odd = every_other_term(0), matmul(halved[1], every_other_term(1))
    root = Solve()(even - odd, *factorize(even - odd), even + odd)
    return _squared(root, halvings, ew.stop_gradient(matrix))


def _halvings(magnitudes: dict[int, Node]) -> Node:
    """How often to halve each matrix, given the magnitudes of its powers' elements."""

    def whole_number(exponent: Node) -> Node:
        return ew.where((exponent > 0) & (exponent < math.inf), ew.ceil(exponent), 0)

    sizes = (ew.log2(largest(column_sums(magnitudes[k]))) / k for k in (4, 6))
    halvings = whole_number(ew.maximum(*sizes) - math.log2(_MAX_NORM))
    # Powers that are small only by cancellation still leave rounding errors of their terms' size.
    halved = magnitudes[1] * ew.exp2(-halvings)
    first = column_sums(halved)
    (last,) = scan(lambda sums, _: [matmul(sums[0], halved)], [first], [], 2 * _DEGREE)
    error = largest(last) / largest(first) * (_FIRST_ERROR * 2.0**53)
    return halvings + whole_number(ew.log2(error) / (2 * _DEGREE))


def _squared(root: Node, times: Node, matrix: Node) -> Node:
    """Square `root` repeatedly. A triangular matrix's diagonal is recomputed for accuracy."""
    halves = (triangle(matrix, lower=lower, strict=True) for lower in (True, False))
    below, above = (over_matrix(ew.equal(half, 0), "multiply") for half in halves)
    is_known = (below | above) & on_diagonal(matrix)

    def state(value: Node, left: Node) -> list[Node]:
        corrected = ew.where(
            is_known, ew.exp(scaled(matrix, ew.exp2(-left))), ew.stop_gradient(value)
        )
        return [reduce(left > 0, "add", range(left.rank)), ew.Surrogate()(corrected, value), left]

    def step(carries: list[Node]) -> list[Node]:
        _, value, left = carries
        return state(ew.where(left > 0, matmul(value, value), value), ew.maximum(left - 1, 0))

    return while_loop(step, state(root, times))[1]
