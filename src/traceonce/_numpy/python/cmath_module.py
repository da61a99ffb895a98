"""`complex()` and `cmath`. They give Python's numbers, and raise where NumPy gives inf or NaN."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import Kind, node_of, wrap
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import COMPLEX128, FLOAT64
from traceonce._ir.ops import elementwise as ops
from traceonce._ir.ops.complex_numbers import make_complex, parts
from traceonce._ir.ops.elementwise import convert, equal, where
from traceonce._numpy.math.elementwise import is_finite, is_nan
from traceonce._numpy.registry import implements
from traceonce._numpy.ufuncs import FORMULAS
from traceonce._numpy.values import cast, error, require

_DOMAIN = (ValueError, "math domain error")
_RANGE = (OverflowError, "math range error")


def _scalar(value: Any) -> Node:
    if isinstance(value, str | bytes) or value is None or (node := node_of(value)).rank:
        raise error(TypeError, "only numbers and 0-dimensional arrays convert to Python scalars")
    return node


def _argument(value: Any) -> Node:
    return convert(_scalar(value), COMPLEX128)


def _real_argument(value: Any) -> Node:
    _scalar(value)
    return cast(value, FLOAT64)


def _number(node: Node) -> Any:
    return wrap(node, Kind.PYTHON)


@implements(complex)
def _complex(real: Any = 0, imag: Any = None) -> Any:
    x, y = parts(_argument(real))
    if imag is not None:
        # A part that is absent is not a zero to add, which would lose the sign of another.
        u, v = parts(_argument(imag))
        x = x - v if np.iscomplexobj(imag) else x
        y = y + u if np.iscomplexobj(real) else u
    return _number(make_complex(x, y))


def _checked(result: Node, *given: Node, if_infinite: tuple[type[Exception], str]) -> Node:
    """Raise for a NaN or an infinity, unless one was given."""
    has_nan = functools.reduce(operator.or_, map(is_nan, given))
    all_finite = functools.reduce(operator.and_, map(is_finite, given))
    result = require(result, has_nan | ~is_nan(result), *_DOMAIN)
    return require(result, ~all_finite | is_finite(result), *if_infinite)


def _analytic(name: str, z: Any) -> Node:
    node, function = _argument(z), ops.Elementwise(name)
    is_pole = function in (ops.log, ops.log10, ops.arctan, ops.arctanh)
    return _checked(function(node), node, if_infinite=_DOMAIN if is_pole else _RANGE)


def _function(name: str) -> Callable[[Any], Any]:
    return lambda z, /: _number(_analytic(name, z))


def _test(ufunc: np.ufunc) -> Callable[[Any], Any]:
    return lambda z, /: _number(FORMULAS[ufunc](_argument(z)))


for _name in ("sqrt", "exp", "log10"):
    implements(f"cmath.{_name}")(_function(_name))
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    implements(f"cmath.{_name}")(_function(_name))
    implements(f"cmath.a{_name}")(_function(f"arc{_name}"))
for _ufunc in (np.isfinite, np.isinf, np.isnan):
    implements(f"cmath.{_ufunc.__name__}")(_test(_ufunc))


@implements("cmath.log")
def _log(z: Any, base: Any = None, /) -> Any:
    logarithm = _analytic("log", z)
    if base is None:
        return _number(logarithm)
    divisor = _analytic("log", base)
    return _number(require(logarithm / divisor, ops.not_equal(divisor, 0), *_DOMAIN))


@implements("cmath.phase")
def _phase(z: Any, /) -> Any:
    return _number(ops.arctan2(*parts(_argument(z))[::-1]))


@implements("cmath.polar")
def _polar(z: Any, /) -> tuple[Any, Any]:
    return abs(_number(_argument(z))), _phase(z)


@implements("cmath.rect")
def _rect(r: Any, phi: Any, /) -> Any:
    size, angle = _real_argument(r), _real_argument(phi)
    is_lost = ~is_finite(angle) & (equal(size, 0) | ~is_finite(size))
    x = where(is_lost, ops.absolute(size), size * ops.cos(angle))
    is_level = (equal(angle, 0) & ~is_finite(size)) | (is_lost & equal(size, 0))
    y = where(is_level, 0, size * ops.sin(angle))
    is_defined = is_finite(angle) | is_nan(angle) | is_nan(size) | equal(size, 0)
    return _number(require(make_complex(x, y), is_defined, *_DOMAIN))


@implements("cmath.isclose")
def _isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    x, y, size = _argument(a), _argument(b), FORMULAS[np.absolute]
    relative, absolute = _real_argument(rel_tol), _real_argument(abs_tol)
    room = ops.maximum(relative * ops.maximum(size(x), size(y)), absolute)
    is_close = equal(x, y) | (is_finite(x) & is_finite(y) & (size(x - y) <= room))
    is_valid = ~((relative < 0) | (absolute < 0))
    return _number(require(is_close, is_valid, ValueError, "tolerances must be non-negative"))
