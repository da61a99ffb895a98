"""The error function and its complement."""

from __future__ import annotations

from traceonce._backends.llvm.builder import Value
from traceonce._backends.llvm.maths import coefficients
from traceonce._backends.llvm.maths.exponential import exp, exp_of_sum, scale
from traceonce._backends.llvm.maths.floats import (
    absolute,
    at_most,
    by_width,
    exact_product,
    multiply_add,
    polynomial,
    with_sign_of,
)


def erf(x: Value) -> Value:
    size = at_most(by_width(x, 4, 6), absolute(x))
    inner = multiply_add(size, polynomial(size * size, coefficients.ERF[x.type.bits]), size)
    outer = 1 - exp(polynomial(size - 1, coefficients.ERF_TAIL[x.type.bits]))
    return with_sign_of(x, (size < 1).select(inner, outer))


def erfc(x: Value) -> Value:
    """By the change of variable of Shepherd and Laframboise (1981), which leaves little to fit."""
    size = at_most(by_width(x, 10.3, 27.4), absolute(x))
    gaussian, n = exp_of_sum(*exact_product(size, -size))
    ratio = (size + size) / (size + 3)
    excess = ratio * polynomial(ratio - 1, coefficients.ERFC[x.type.bits])
    divisor = multiply_add(size, 2, 1)
    reciprocal = 1 / divisor
    # One step of refinement removes the roundings of the divisor and of its reciprocal.
    quotient = multiply_add(excess, reciprocal, reciprocal)
    product, error = exact_product(quotient, size + size)
    first, second = quotient.maximum(product), quotient.minimum(product)
    residual = ((1 - first) - second + excess) - error
    tail = scale(multiply_add(gaussian, quotient, gaussian * (residual * reciprocal)), n)
    return (x < 0).select(2 - tail, tail)
