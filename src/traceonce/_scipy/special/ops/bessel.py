"""Bessel functions of orders 0 and 1.

The derivatives of order 1 come from the formulas, since the closed forms divide by x.
"""

from __future__ import annotations

import math

from traceonce._ir.graph.node import Node
from traceonce._ir.ops.elementwise import absolute, cos, equal, exp, log, sin, sqrt, where
from traceonce._scipy.special.ops import coefficients as fits
from traceonce._scipy.special.ops.base import Special, polynomial, special


def _with_parity(order: int, x: Node, value: Node) -> Node:
    """Extend a function from positive arguments, as an odd one if the order is."""
    return where(x < 0, -value, value) if order else value


def _times_power(order: int, x: Node, value: Node) -> Node:
    return x * value if order else value


def _i_near(order: int, x: Node) -> Node:
    return _times_power(order, x, polynomial(x * x / 64, (fits.I0_NEAR, fits.I1_NEAR)[order]))


def _i(order: int, x: Node, *, scaled: bool) -> Node:
    size, near = absolute(x), _i_near(order, x)
    far = polynomial(16 / size - 1, (fits.I0_FAR, fits.I1_FAR)[order]) / sqrt(size)
    far = _with_parity(order, x, far)
    return (
        where(size <= 8, near * exp(-size), far)
        if scaled
        else where(size <= 8, near, far * exp(size))
    )


@special(lambda x, y: Special("i1")(x))
def i0(x: Node) -> Node:
    return _i(0, x, scaled=False)


@special(None)
def i1(x: Node) -> Node:
    return _i(1, x, scaled=False)


@special(None)
def i0e(x: Node) -> Node:
    return _i(0, x, scaled=True)


@special(None)
def i1e(x: Node) -> Node:
    return _i(1, x, scaled=True)


def _k(order: int, x: Node, *, scaled: bool) -> Node:
    regular = _times_power(order, x, polynomial(x * x, (fits.K0_NEAR, fits.K1_NEAR)[order]))
    singular = log(x) * _i_near(order, x)
    near = where(equal(x, 0), math.inf, regular + singular + 1 / x if order else regular - singular)
    far = polynomial(4 / x - 1, (fits.K0_FAR, fits.K1_FAR)[order]) / sqrt(x)
    return where(x <= 2, near * exp(x), far) if scaled else where(x <= 2, near, far * exp(-x))


@special(lambda x, y: -Special("k1")(x))
def k0(x: Node) -> Node:
    return _k(0, x, scaled=False)


@special(lambda x, y: -k0(x) - y / x)
def k1(x: Node) -> Node:
    return _k(1, x, scaled=False)


@special(None)
def k0e(x: Node) -> Node:
    return _k(0, x, scaled=True)


@special(None)
def k1e(x: Node) -> Node:
    return _k(1, x, scaled=True)


def _waves(order: int, x: Node) -> tuple[Node, Node]:
    """J and Y for x >= 4, by Hankel's form. The phase is added after the sine, to keep digits."""
    inverse = 1 / x
    t = 32 * inverse * inverse - 1
    p = polynomial(t, (fits.HANKEL0_REAL, fits.HANKEL1_REAL)[order])
    q = polynomial(t, (fits.HANKEL0_IMAGINARY, fits.HANKEL1_IMAGINARY)[order]) * inverse
    cosine, sine = cos(x) + sin(x), sin(x) - cos(x)
    if order:
        cosine, sine = sine, -cosine
    size = sqrt(inverse * (1 / math.pi))
    return size * (p * cosine - q * sine), size * (p * sine + q * cosine)


def _j_near(order: int, x: Node) -> Node:
    return _times_power(order, x, polynomial(x * x, (fits.J0_NEAR, fits.J1_NEAR)[order]))


def _j(order: int, x: Node) -> Node:
    far = _with_parity(order, x, _waves(order, absolute(x))[0])
    return where(absolute(x) <= 4, _j_near(order, x), far)


def _y(order: int, x: Node) -> Node:
    regular = polynomial(x * x / 8 - 1, (fits.Y0_NEAR, fits.Y1_NEAR)[order])
    singular = log(x) * _j_near(order, x)
    near = _times_power(order, x, regular) + 2 / math.pi * (singular - 1 / x if order else singular)
    return where(equal(x, 0), -math.inf, where(x <= 4, near, _waves(order, x)[1]))


@special(lambda x, y: -Special("j1")(x))
def j0(x: Node) -> Node:
    return _j(0, x)


@special(None)
def j1(x: Node) -> Node:
    return _j(1, x)


@special(lambda x, y: -Special("y1")(x))
def y0(x: Node) -> Node:
    return _y(0, x)


@special(lambda x, y: y0(x) - y / x)
def y1(x: Node) -> Node:
    return _y(1, x)
