"""`scipy.special`, and the same functions in NumPy and `math`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import Kind, refusal, wrap
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import FLOAT64
from traceonce._ir.ops import elementwise as ops
from traceonce._ir.ops.elementwise import equal, where
from traceonce._ir.ops.shaping import broadcast_together
from traceonce._numpy.composing import checked
from traceonce._numpy.math.elementwise import is_finite
from traceonce._numpy.registry import implements, unsupported
from traceonce._numpy.ufuncs import define_ufunc
from traceonce._numpy.values import as_array, cast, common_dtype, error, require, result
from traceonce._scipy.special.ops import (
    bessel,
    gamma,
    incomplete_beta,
    incomplete_gamma,
    logarithmic,
)
from traceonce._scipy.special.ops.base import DEFINITIONS, Special
from traceonce._scipy.special.ops.gamma import is_pole, is_whole
from traceonce._scipy.special.ufuncs import apply_ufunc, by_scipy

Formula = Callable[..., Node]


def on_arrays(formula: Formula) -> Callable[..., Any]:
    """A formula as a function of traced arrays and numbers. Integers count as float64."""

    def function(*values: Any) -> Any:
        dtype = common_dtype(*values)
        nodes = (cast(value, dtype if dtype.kind == "f" else FLOAT64) for value in values)
        return result(formula(*broadcast_together(*nodes)), values)

    return function


def _boxcox(log: Formula) -> Formula:
    def formula(x: Node, power: Node) -> Node:
        logarithm = log(x)
        # The first form has the right limit and derivatives at a power of zero.
        finite = logarithm * logarithmic.exprel(power * logarithm)
        infinite = where(equal(power, 0), logarithm, ops.expm1(power * logarithm) / power)
        return where(ops.absolute(logarithm) < math.inf, finite, infinite)

    return formula


def _inverse_boxcox(exp: Formula) -> Formula:
    def formula(y: Node, power: Node) -> Node:
        product = power * y
        near = y * (1 - product * (1 / 2 - product * (1 / 3 - product / 4)))
        far = where(equal(power, 0), y, ops.log1p(product) / power)
        return exp(where(ops.absolute(product) < 1e-5, near, far))

    return formula


def _huber(delta: Node, r: Node) -> Node:
    size = ops.absolute(r)
    return where(delta < 0, math.inf, where(size <= delta, r * r / 2, delta * (size - delta / 2)))


def _pseudo_huber(delta: Node, r: Node) -> Node:
    value = delta * r * (r / (ops.hypot(delta, r) + delta))
    value = where(equal(ops.absolute(r), math.inf), delta * math.inf, value)
    return where(delta < 0, math.inf, where(equal(delta, 0), 0, value))


def _poisson_tail(incomplete: Formula) -> Formula:
    return lambda k, mean: where(k < 0, math.nan, incomplete(ops.floor(k) + 1, mean))


def f_lower_tail(above: Node, below: Node, x: Node) -> Node:
    value = incomplete_beta.betainc(above / 2, below / 2, 1 / (1 + below / (above * x)))
    return where((above > 0) & (below > 0) & (x >= 0), value, math.nan)


def f_upper_tail(above: Node, below: Node, x: Node) -> Node:
    return where(x >= 0, f_lower_tail(below, above, 1 / ops.absolute(x)), math.nan)


_UFUNCS: dict[str, Formula] = {
    **{name: Special(name) for name, definition in DEFINITIONS.items() if definition.in_scipy},
    **{name: ops.Elementwise(name) for name in ("erf", "erfc", "exp2", "expm1", "log1p", "cbrt")},
    "exp10": lambda x: ops.power(10, x),
    "cosm1": lambda x: -2 * ops.sin(x / 2) * ops.sin(x / 2),
    "loggamma": lambda x: where(x < 0, math.nan, gamma.gammaln(x)),
    "boxcox": _boxcox(ops.log),
    "boxcox1p": _boxcox(ops.log1p),
    "inv_boxcox": _inverse_boxcox(ops.exp),
    "inv_boxcox1p": _inverse_boxcox(ops.expm1),
    "huber": _huber,
    "pseudo_huber": _pseudo_huber,
    "chdtr": lambda df, x: incomplete_gamma.gammainc(df / 2, x / 2),
    "chdtrc": lambda df, x: incomplete_gamma.gammaincc(df / 2, x / 2),
    "chdtri": lambda df, q: 2 * incomplete_gamma.gammainccinv(df / 2, q),
    "pdtr": _poisson_tail(incomplete_gamma.gammaincc),
    "pdtrc": _poisson_tail(incomplete_gamma.gammainc),
    "fdtr": f_lower_tail,
    "fdtrc": f_upper_tail,
}


def _for_reals(name: str, formula: Formula) -> Formula:
    """The formula, with SciPy's own code for complex numbers."""

    def choose(*nodes: Node) -> Any:
        if any(node.dtype.kind == "c" for node in nodes):
            return by_scipy("psi" if name == "digamma" else name, *nodes)
        return formula(*nodes)

    return choose


for _name, _formula in _UFUNCS.items():
    define_ufunc(f"scipy.special.{_name}", _for_reals(_name, _formula))


def real(value: Any) -> Any:
    """A value as a traced array, which must not be complex."""
    if (array := as_array(value)).dtype.kind == "c":
        raise unsupported("this function of complex numbers")
    return array


def wide(value: Any) -> Any:
    """A real value as a traced float64 array."""
    return real(value).astype(FLOAT64)


def _ufunc_dtype(*values: Any) -> Any:
    """The dtype of the loop that one of SciPy's real ufuncs would pick."""
    return np.result_type(np.float32, common_dtype(*values))


@implements("scipy.special.zeta")
def _zeta(x: Any, q: Any = None) -> Any:
    if np.iscomplexobj(x):
        return apply_ufunc("riemann_zeta", x) if q is None else apply_ufunc("zeta", x, q)
    if q is None:
        return on_arrays(gamma.riemann_zeta)(wide(x)).astype(_ufunc_dtype(x))
    return on_arrays(gamma.hurwitz_zeta)(wide(x), wide(q)).astype(_ufunc_dtype(x, q))


@implements("scipy.special.polygamma")
def _polygamma(n: Any, x: Any) -> Any:
    def formula(n: Node, x: Node) -> Node:
        size = gamma.gamma(n + 1) * gamma.hurwitz_zeta(n + 1, x)
        value = where(is_whole(n), gamma.alternating(n + 1, size), math.nan)
        return where(equal(n, 0), gamma.digamma(x), value)

    return as_array(on_arrays(formula)(wide(n), wide(x)))


@implements("scipy.special.multigammaln")
def _multigammaln(a: Any, d: Any) -> Any:
    count, a = operator.index(d), wide(a)
    a = checked(a, ~(a <= (count - 1) / 2), ValueError, "condition a > 0.5 * (d - 1) not met")
    terms = on_arrays(gamma.gammaln)(a[..., None] - np.arange(count) / 2)
    return count * (count - 1) / 4 * math.log(math.pi) + terms.sum(axis=-1)


def _refuse_exact(exact: Any, name: str) -> None:
    if exact:
        raise refusal(f"scipy.special.{name} gives big ints with exact=True. Use exact=False")


@implements("scipy.special.factorial")
def _factorial(n: Any, exact: bool = False) -> Any:
    _refuse_exact(exact, "factorial")
    return on_arrays(lambda n: where(n < 0, 0, gamma.gamma(n + 1)))(wide(n))


def _selections(count: Formula, total: Any, taken: Any) -> Any:
    def formula(total: Node, taken: Node) -> Node:
        return where((taken <= total) & (taken >= 0), count(total, taken), 0)

    dtype = _ufunc_dtype(as_array(total), as_array(taken))
    return on_arrays(formula)(wide(total), wide(taken)).astype(dtype)


@implements("scipy.special.comb")
def _comb(N: Any, k: Any, *, exact: bool = False, repetition: bool = False) -> Any:
    _refuse_exact(exact, "comb")
    if repetition:
        return np.where((k == 0) & (N >= 0), 1.0, _selections(gamma.binom, N + k - 1, k))[()]
    return _selections(gamma.binom, N, k)


@implements("scipy.special.perm")
def _perm(N: Any, k: Any, exact: bool = False) -> Any:
    _refuse_exact(exact, "perm")
    return _selections(lambda total, taken: gamma.poch(total - taken + 1, taken), N, k)


@implements(np.i0)
def _i0(x: Any) -> Any:
    if np.iscomplexobj(x):
        raise error(TypeError, "i0 not supported for complex values")
    return as_array(on_arrays(bessel.i0)(as_array(x)))


def _of_math(formula: Formula, is_undefined: Formula) -> Callable[[Any], Any]:
    """The rule for a function of `math`, which raises where SciPy's gives NaN or inf."""

    def function(x: Any, /) -> Any:
        node = cast(x, FLOAT64)
        if node.rank:
            raise error(TypeError, "only 0-dimensional arrays can be converted to Python scalars")
        value = require(formula(node), ~is_undefined(node), ValueError, "math domain error")
        fits = is_finite(value) | ~is_finite(node)
        return wrap(require(value, fits, OverflowError, "math range error"), Kind.PYTHON)

    return function


implements("math.gamma")(_of_math(gamma.gamma, is_pole))
implements("math.lgamma")(
    _of_math(
        lambda x: where(equal(x, -math.inf), math.inf, gamma.gammaln(x)),
        lambda x: is_pole(x) & is_finite(x),
    )
)
implements("math.erfc")(_of_math(ops.erfc, lambda x: x < -math.inf))
