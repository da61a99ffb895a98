"""Short formulas in exp and log, whose limits and derivatives need care."""

from __future__ import annotations

import math

import numpy as np

from traceonce._ir.graph.node import Node
from traceonce._ir.ops.elementwise import (
    absolute,
    equal,
    exp,
    expm1,
    log,
    log1p,
    minimum,
    not_equal,
    where,
)
from traceonce._scipy.special.ops.base import Special, polynomial, special


@special(lambda x, y: y * Special("expit")(-x), widens=False)
def expit(x: Node) -> Node:
    return 1 / (1 + exp(-x))


@special(lambda x, y: expit(-x), widens=False)
def log_expit(x: Node) -> Node:
    return minimum(x, 0) - log1p(exp(-absolute(x)))


@special(lambda p, y: 1 / (p * (1 - p)), widens=False)
def logit(p: Node) -> Node:
    # Near a half, the odds are near one, and their excess keeps the digits.
    size = log1p(absolute(2 * p - 1) / minimum(p, 1 - p))
    return where(p < 1e-20, log(p), where(p < 0.5, -size, size))


def log1p_square(x: Node) -> Node:
    """`log(1 + x**2)`, also so far out that the square would overflow."""
    is_far = absolute(x) > 1 / float(np.finfo(x.dtype).eps)
    logarithm = log1p(where(is_far, absolute(x), x * x))
    return where(is_far, 2 * logarithm, logarithm)


def _times(x: Node, logarithm: Node, y: Node) -> Node:
    return where(equal(x, 0) & equal(y, y), 0, x * logarithm)


def over(x: Node, y: Node) -> Node:
    """`x / y`, but zero where both are, for a function that is constant along `x = 0`."""
    return x / where(equal(x, 0) & equal(y, 0), 1, y)


@special(lambda x, y, z: log(y), lambda x, y, z: over(x, y), widens=False)
def xlogy(x: Node, y: Node) -> Node:
    return _times(x, log(y), y)


@special(lambda x, y, z: log1p(y), lambda x, y, z: over(x, 1 + y), widens=False)
def xlog1py(x: Node, y: Node) -> Node:
    return _times(x, log1p(y), y)


@special(lambda x, y: -1 - log(x), widens=False)
def entr(x: Node) -> Node:
    return where(x < 0, -math.inf, where(equal(x, 0), 0, -x * log(x)))


def _entropy_term(x: Node, y: Node, value: Node, at_zero: Node | float) -> Node:
    value = where(equal(x, 0) & (y >= 0), at_zero, where((x > 0) & (y > 0), value, math.inf))
    return where(not_equal(x, x) | not_equal(y, y), math.nan, value)


@special(lambda x, y, z: log(x / y) + 1, lambda x, y, z: -over(x, y), widens=False)
def rel_entr(x: Node, y: Node) -> Node:
    ratio, info = x / y, np.finfo(x.dtype)
    is_normal = (ratio > float(info.tiny)) & (ratio < math.inf)
    apart = log(where(is_normal, ratio, x)) - log(where(is_normal, 1, y))
    logarithm = where((ratio > 0.5) & (ratio < 2), log1p((x - y) / y), apart)
    return _entropy_term(x, y, x * logarithm, 0)


@special(lambda x, y, z: log(x / y), lambda x, y, z: 1 - over(x, y), widens=False)
def kl_div(x: Node, y: Node) -> Node:
    return _entropy_term(x, y, rel_entr(x, y) + (y - x), y)


@special(None)
def exprel(x: Node) -> Node:
    # The series is for the derivatives, which would cancel in the quotient.
    series = polynomial(x, [1 / math.factorial(n + 1) for n in range(22)])
    return where(absolute(x) < 1, series, where(equal(x, math.inf), x, expm1(x) / x))
