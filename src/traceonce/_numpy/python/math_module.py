"""The `math` module. It works in float64, gives Python's numbers, and raises where NumPy warns."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import Kind, node_of, wrap
from traceonce._ir.graph.failures import OVERFLOW
from traceonce._ir.graph.types import FLOAT64
from traceonce._ir.ops.elementwise import Elementwise
from traceonce._numpy.composing import checked
from traceonce._numpy.registry import call, implements
from traceonce._numpy.values import as_array, cast, error, python_int, size_of

Test = Callable[..., Any]


def real(number: Any) -> Any:
    """An argument, as a NumPy float64."""
    if node_of(number).rank:
        raise error(TypeError, "only 0-dimensional arrays can be converted to Python scalars")
    return wrap(cast(number, FLOAT64), Kind.SCALAR)


def _define(
    name: str,
    formula: Callable[..., Any],
    undefined: Test | None = None,
    *,
    overflows: bool = False,
) -> None:
    """Register a function of `math`, which raises where `undefined` holds or it `overflows`."""

    def function(*args: Any) -> Any:
        numbers = list(map(real, args))
        value = formula(*numbers)
        if undefined is not None:
            value = checked(value, ~undefined(*numbers), ValueError, "math domain error")
        if overflows:
            was_infinite = functools.reduce(operator.or_, map(np.isinf, numbers))
            value = checked(
                value, ~np.isinf(value) | was_infinite, OverflowError, "math range error"
            )
        return value.item()

    implements(getattr(math, name))(function)


def _has_no_power(x: Any, y: Any) -> Any:
    is_finite = np.isfinite(x) & np.isfinite(y)
    return is_finite & (((x < 0) & (y != np.floor(y))) | ((x == 0) & (y < 0)))


def _has_no_remainder(x: Any, y: Any) -> Any:
    return (np.isinf(x) & (y == y)) | ((y == 0) & (x == x))


def _remainder(x: Any, y: Any) -> Any:
    """The IEEE remainder, in which a tie goes to the even multiple."""
    size, rest = abs(y), np.fmod(abs(x), 2 * abs(y))
    once = rest - size
    nearest = np.where(2 * rest <= size, rest, np.where(2 * once < size, once, once - size))
    return np.copysign(1, x) * nearest


def _length(*parts: Any) -> Any:
    return functools.reduce(np.hypot, parts[1:], abs(parts[0]))


for _name in ("tanh", "cbrt", "fabs", "degrees", "radians", "copysign", "nextafter"):
    _define(_name, getattr(np, _name))
for _name in ("isnan", "isinf", "isfinite"):
    _define(_name, getattr(np, _name))
for _name in ("exp", "exp2", "expm1", "sinh", "cosh"):
    _define(_name, getattr(np, _name), overflows=True)
for _name in ("sin", "cos", "tan"):
    _define(_name, getattr(np, _name), np.isinf)
for _name in ("log2", "log10"):
    _define(_name, getattr(np, _name), lambda x: x <= 0)
_define("log1p", np.log1p, lambda x: x <= -1)
_define("sqrt", np.sqrt, lambda x: x < 0)
_define("asin", np.arcsin, lambda x: abs(x) > 1)
_define("acos", np.arccos, lambda x: abs(x) > 1)
_define("atan", np.arctan)
_define("atan2", np.arctan2)
_define("asinh", np.arcsinh)
_define("acosh", np.arccosh, lambda x: x < 1)
_define("atanh", np.arctanh, lambda x: abs(x) >= 1)
_define("pow", np.power, _has_no_power, overflows=True)
_define("fmod", np.fmod, _has_no_remainder)
_define("remainder", _remainder, _has_no_remainder)
_define("erf", lambda x: wrap(Elementwise("erf")(node_of(x)), Kind.SCALAR))
_define("hypot", _length)


@implements(math.log)
def _log(x: Any, base: Any = None) -> Any:
    x = real(x)
    natural = checked(np.log(x), ~(x <= 0), ValueError, "math domain error").item()
    return natural if base is None else natural / _log(base)


@implements(math.dist)
def _dist(p: Any, q: Any) -> Any:
    if len(p) != len(q):
        raise error(ValueError, "both points must have the same number of dimensions")
    return _length(*(real(a) - real(b) for a, b in zip(p, q, strict=True))).item()


@implements(math.isclose)
def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    a, b = real(a), real(b)
    allowed = np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    is_close = (a == b) | (np.isfinite(a) & np.isfinite(b) & (abs(a - b) <= allowed))
    is_valid = (rel_tol >= 0) & (abs_tol >= 0)
    return checked(is_close, is_valid, ValueError, "tolerances must be non-negative").item()


@implements(math.modf)
def _modf(x: Any) -> Any:
    return tuple(part.item() for part in np.modf(real(x)))


@implements(math.frexp)
def _frexp(x: Any) -> Any:
    return tuple(part.item() for part in np.frexp(real(x)))


@implements(math.ldexp)
def _ldexp(x: Any, i: Any) -> Any:
    value = np.ldexp(x := real(x), _integer(i))
    return checked(value, ~np.isinf(value) | np.isinf(x), OverflowError, "math range error").item()


def _integer(number: Any) -> Any:
    return python_int(size_of(number))


@implements(math.gcd)
def _gcd(*integers: Any) -> Any:
    divisor: Any = 0
    for each in integers:
        divisor = call(np.gcd, (divisor, _integer(each)), {})
    return divisor.item()


@implements(math.lcm)
def _lcm(*integers: Any) -> Any:
    def step(x: Any, y: Any) -> Any:
        common = _gcd(x, y)
        return abs(x // (common + (common == 0)) * y)

    return functools.reduce(step, map(_integer, integers), 1)


@implements(math.isqrt)
def _isqrt(n: Any) -> Any:
    n = _integer(n)
    n = real(0).astype(int) + checked(n, n >= 0, ValueError, "isqrt() argument must be nonnegative")
    root = np.sqrt(n).astype(int)
    # Rounding can put the root of a large number one too high.
    return (root - (root * root > n)).item()


_FACTORIALS = np.array([math.factorial(n) for n in range(21)])


@implements(math.factorial)
def _factorial(n: Any) -> Any:
    n = _integer(n)
    n = checked(n, n >= 0, ValueError, "factorial() not defined for negative values")
    n = checked(n, n < len(_FACTORIALS), *OVERFLOW)
    return as_array(_FACTORIALS)[n].item()
