"""Functions related to the error function, which is itself an elementwise primitive."""

from __future__ import annotations

import math

from traceonce._ir.graph.node import Node
from traceonce._ir.ops.elementwise import (
    absolute,
    copysign,
    equal,
    erfc,
    exp,
    log,
    log1p,
    minimum,
    sqrt,
    where,
)
from traceonce._scipy.special.ops import coefficients
from traceonce._scipy.special.ops.base import polynomial, special

_ROOT_HALF = math.sqrt(0.5)
_ROOT_PI = math.sqrt(math.pi)
_ROOT_TWO_PI = math.sqrt(2 * math.pi)


@special(None)  # The closed derivative, 2 x y - 2 / sqrt(pi), cancels for a large x.
def erfcx(x: Node) -> Node:
    size = where(x < 0, -x, x)
    value = polynomial(1 - 6 / (size + 3), coefficients.ERFCX) / (0.5 + size)
    return where(x < 0, 2 * exp(x * x) - value, value)


def _density(x: Node) -> Node:
    return exp(-0.5 * x * x) * (1 / _ROOT_TWO_PI)


@special(lambda x, y: _density(x))
def ndtr(x: Node) -> Node:
    return 0.5 * erfc(-_ROOT_HALF * x)


@special(
    lambda x, y: where(x < 0, 2 / _ROOT_TWO_PI / erfcx(-_ROOT_HALF * x), _density(x) / ndtr(x))
)
def log_ndtr(x: Node) -> Node:
    scaled = 0.5 * erfcx(_ROOT_HALF * absolute(x))
    return where(x < 0, log(scaled) - 0.5 * x * x, log1p(-scaled * exp(-0.5 * x * x)))


def _inverse(x: Node, tail: Node) -> Node:
    """`erfinv(x)`, given `1 - |x|` to full precision. The variable `w` is that of Giles (2010)."""
    w = -log(tail * (2 - tail))
    central = x * polynomial(w - 3, coefficients.ERFINV)
    t = 1 / sqrt(sqrt(w))
    pieces = (
        polynomial(t - 1 / 2, coefficients.ERFINV_TAIL),
        polynomial(t - 5 / 16, coefficients.ERFINV_FAR),
    )
    far = sqrt(w) * where(w < 36, *pieces)
    return where(w < 6, central, copysign(where(equal(tail, 0), math.inf, far), x))


@special(lambda x, y: 0.5 * _ROOT_PI * exp(y * y))
def erfinv(x: Node) -> Node:
    return _inverse(x, 1 - absolute(x))


@special(lambda x, y: -0.5 * _ROOT_PI * exp(y * y))
def erfcinv(x: Node) -> Node:
    return _inverse(1 - x, minimum(x, 2 - x))


@special(lambda p, y: _ROOT_TWO_PI * exp(0.5 * y * y))
def ndtri(p: Node) -> Node:
    return math.sqrt(2) * _inverse(2 * p - 1, 2 * minimum(p, 1 - p))
