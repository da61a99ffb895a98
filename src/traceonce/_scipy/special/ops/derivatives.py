"""The derivatives of the functions that run through SciPy's own code, but for Bessel's.

Each is again made of functions that have one, so they nest. Where the usual closed form is 0 / 0
or cancels, another takes its place there. The identities are those of the DLMF.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from traceonce._ir.graph.core_ops import constant
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import FLOAT64
from traceonce._ir.ops.complex_numbers import imag, make_complex, real, squared_size
from traceonce._ir.ops.elementwise import (
    absolute,
    convert,
    cos,
    cosh,
    equal,
    erf,
    exp,
    log,
    log1p,
    maximum,
    power,
    sin,
    sqrt,
    where,
)
from traceonce._scipy.special.ops.base import polynomial
from traceonce._scipy.special.ops.gaussian import erfcx, ndtr
from traceonce._scipy.special.ops.logarithmic import exprel
from traceonce._scipy.special.ops.ufuncs import call, differentiate

_ROOT_PI, _ROOT_TWO, _DEGREE = math.sqrt(math.pi), math.sqrt(2), math.pi / 180


def _times(factor: Node, value: Node) -> Node:
    """A real or whole factor times a value, which may be undefined where the factor is 0."""
    return where(equal(factor, 0), 0, convert(factor, value.dtype) * value)


def _i_times(z: Node) -> Node:
    return z * constant(1j)


# The error function and its kin.


def _far_dawson(times: int, z: Node) -> Node:
    """A derivative of Dawson's integral by its asymptotic series, which is exact from 8 on."""
    coefficients = [
        math.prod(range(1, 2 * k, 2)) / 2 ** (k + 1) * math.perm(2 * k + times, times)
        for k in range(24)
    ]
    inverse = 1 / z
    return polynomial(inverse * inverse, coefficients) * -power(-inverse, times + 1)


def _dawson_slope(z: Node, value: Node) -> Node:
    is_far = real(z * z) > 64 if z.dtype.kind == "c" else absolute(z) > 8
    return where(is_far, _far_dawson(1, z), 1 - 2 * z * value)


def _faddeeva_derivative(times: int, z: Node) -> Node:
    """The first or the second derivative of `wofz`."""
    value = call("wofz", z)
    first = constant(2j / _ROOT_PI) - 2 * z * value
    far = _i_times(_far_dawson(times, z)) * (2 / _ROOT_PI)
    is_far = ((squared_size(z) > 64) & (imag(z) >= 0)) | (real(z * z) > 64)
    return where(is_far, far, first if times == 1 else -2 * (value + z * first))


def _voigt(times: int, part: Callable[[Node], Node]) -> Callable[..., Node]:
    def partial(x: Node, sigma: Node, gamma: Node, value: Node) -> Node:
        width = _ROOT_TWO * sigma
        slope = _faddeeva_derivative(times, make_complex(x / width, gamma / width))
        return part(slope) / (width * width * _ROOT_PI)

    return partial


def _normal_density(x: Node) -> Node:
    return exp(-0.5 * x * x) / (_ROOT_TWO * _ROOT_PI)


def _sinc(kind: str, z: Node) -> Node:
    """`sin(z) / z` for the kind "j", and `sinh(z) / z` for "i"."""
    return call(f"spherical_{kind}n", 0, z if z.dtype.kind == "c" else where(z < 0, -z, z))


def _ndtri_exp_slope(log_p: Node, x: Node) -> Node:
    return where(x < 0, _ROOT_PI / _ROOT_TWO * erfcx(-x / _ROOT_TWO), ndtr(x) / _normal_density(x))


differentiate("dawsn", _dawson_slope)
differentiate("erfi", lambda z, y: 2 / _ROOT_PI * exp(z * z))
differentiate("wofz", lambda z, y: _faddeeva_derivative(1, z))
differentiate(
    "voigt_profile",
    _voigt(1, real),
    lambda *given: _voigt(2, real)(*given) / _ROOT_TWO,
    _voigt(1, lambda slope: -imag(slope)),
)
differentiate("fresnel", lambda z, s, c: (sin(math.pi / 2 * z * z), cos(math.pi / 2 * z * z)))
differentiate("ndtri_exp", _ndtri_exp_slope)
differentiate(
    "owens_t",
    lambda h, a, y: -0.5 * _normal_density(h) * erf(a * h / _ROOT_TWO),
    lambda h, a, y: exp(-0.5 * h * h * (1 + a * a)) / (2 * math.pi * (1 + a * a)),
)

# These come here only for complex numbers. For reals they are formulas of our own.

differentiate("erf", lambda z, y: 2 / _ROOT_PI * exp(-z * z))
differentiate("erfc", lambda z, y: -2 / _ROOT_PI * exp(-z * z))
differentiate("erfcx", lambda z, y: _i_times(_faddeeva_derivative(1, _i_times(z))))
differentiate("ndtr", lambda z, y: _normal_density(z))
differentiate("log_ndtr", lambda z, y: _ROOT_TWO / _ROOT_PI / call("erfcx", -z / _ROOT_TWO))
differentiate("expm1", lambda z, y: exp(z))
differentiate("log1p", lambda z, y: 1 / (1 + z))
differentiate("xlogy", lambda x, z, y: log(z), lambda x, z, y: x / z)
differentiate("xlog1py", lambda x, z, y: log1p(z), lambda x, z, y: x / (1 + z))
differentiate("gamma", lambda z, y: y * call("psi", z))
differentiate("rgamma", lambda z, y: -y * call("psi", z))
differentiate("loggamma", lambda z, y: call("psi", z))

# Exponential integrals, logarithms and the like.


def _spence_slope(z: Node, value: Node) -> Node:
    if z.dtype.kind != "c":
        return -1 / exprel(log(z))
    near = polynomial(1 - z, [-1 / k for k in range(1, 21)])
    return where(squared_size(1 - z) < 0.01, near, log(z) / (1 - z))


def _expn_slope(n: Node, x: Node, value: Node) -> Node:
    return where(n < 1, -value * (1 + 1 / x), -call("expn", maximum(n - 1, 0), x))


differentiate("expi", lambda z, y: exp(z) / z)
differentiate("exp1", lambda z, y: -exp(-z) / z)
differentiate("expn", None, _expn_slope)
differentiate("sici", lambda z, si, ci: (_sinc("j", z), cos(z) / z))
differentiate("shichi", lambda z, shi, chi: (_sinc("i", z), cosh(z) / z))
differentiate("spence", _spence_slope)
differentiate("lambertw", lambda z, k, tolerance, w: exp(-w) / (1 + w), None, None)
differentiate("wrightomega", lambda z, w: w / (1 + w))
differentiate(
    "powm1",
    lambda x, y, z: y * power(x, where(equal(x, 0) & equal(y, 0), 0, y - 1)),
    lambda x, y, z: power(x, y) * log(where(equal(x, 0), 1, x)),
)
differentiate("round", lambda x, y: constant(0.0))
differentiate("sindg", lambda x, y: _DEGREE * call("cosdg", x))
differentiate("cosdg", lambda x, y: -_DEGREE * call("sindg", x))
differentiate("tandg", lambda x, y: _DEGREE * (1 + y * y))
differentiate("cotdg", lambda x, y: -_DEGREE * (1 + y * y))
differentiate("airy", lambda z, ai, aip, bi, bip: (aip, z * ai, bip, z * bi))

# Hypergeometric functions, by their argument.


def _hyp1f1_slope(a: Node, b: Node, z: Node, value: Node) -> Node:
    # A series that ends at its first term is 1, though SciPy sees a pole if `b` is negative.
    return _times(a / b, where(equal(a, -1), 1, call("hyp1f1", a + 1, b + 1, z)))


differentiate("hyp0f1", None, lambda b, z, y: _times(1 / b, call("hyp0f1", b + 1, z)))
differentiate("hyperu", None, None, lambda a, b, z, y: _times(-a, call("hyperu", a + 1, b + 1, z)))
differentiate("hyp1f1", None, None, _hyp1f1_slope)
differentiate(
    "hyp2f1",
    *[None] * 3,
    lambda a, b, c, z, y: _times(a * b / c, call("hyp2f1", a + 1, b + 1, c + 1, z)),
)

# Elliptic integrals and functions.


def _ellipk_slope(m: Node, complement: Node, value: Node) -> Node:
    far = (call("ellipe", m) - complement * value) / (2 * m * complement)
    far = where(equal(complement, 0), math.inf, far)
    return where(absolute(m) < 0.5, math.pi / 8 * call("hyp2f1", 1.5, 1.5, 2.0, m), far)


def _ellipe_slope(m: Node, value: Node) -> Node:
    far = (value - call("ellipk", m)) / (2 * m)
    return where(absolute(m) < 0.5, -math.pi / 8 * call("hyp2f1", 0.5, 1.5, 2.0, m), far)


differentiate("ellipk", lambda m, y: _ellipk_slope(m, 1 - m, y))
differentiate("ellipkm1", lambda p, y: -_ellipk_slope(1 - p, p, y))
differentiate("ellipe", _ellipe_slope)
differentiate("ellipkinc", lambda phi, m, y: 1 / sqrt(1 - m * sin(phi) * sin(phi)), None)
differentiate("ellipeinc", lambda phi, m, y: sqrt(1 - m * sin(phi) * sin(phi)), None)
differentiate("ellipj", lambda u, m, sn, cn, dn, phi: (cn * dn, -sn * dn, -m * sn * cn, dn), None)

# Orthogonal polynomials, by their argument. A degree is an integer or a float.


def _lower(name: str, n: Node, *rest: Node | float) -> Node:
    """The polynomial of the degree below, which is 0 below the degree 0."""
    return where(equal(n, 0), 0, call(f"eval_{name}", n - 1, *rest))


def _legendre_slope(n: Node, x: Node) -> Node:
    return _lower("gegenbauer", maximum(n, -1 - n), 1.5, x)


def _chebyt_slope(n: Node, x: Node) -> Node:
    return _times(absolute(n), call("eval_chebyu", absolute(n) - 1, x))


def _chebyu_slope(n: Node, x: Node) -> Node:
    slope = 2 * _lower("gegenbauer", maximum(n, -2 - n), 2.0, x)
    return where(equal(n, -1), 0, where(n < -1, -slope, slope))


def _jacobi_slope(n: Node, a: Node, b: Node, x: Node, value: Node) -> Node:
    return _times((convert(n, FLOAT64) + a + b + 1) / 2, _lower("jacobi", n, a + 1, b + 1, x))


_ON_INTERVALS: dict[str, Callable[..., Node]] = {
    "legendre": lambda n, x, y: _legendre_slope(n, x),
    "sh_legendre": lambda n, x, y: 2 * _legendre_slope(n, 2 * x - 1),
    "chebyt": lambda n, x, y: _chebyt_slope(n, x),
    "chebyc": lambda n, x, y: _chebyt_slope(n, x / 2),
    "sh_chebyt": lambda n, x, y: 2 * _chebyt_slope(n, 2 * x - 1),
    "chebyu": lambda n, x, y: _chebyu_slope(n, x),
    "chebys": lambda n, x, y: _chebyu_slope(n, x / 2) / 2,
    "sh_chebyu": lambda n, x, y: 2 * _chebyu_slope(n, 2 * x - 1),
}
for _name, _slope in _ON_INTERVALS.items():
    differentiate(f"eval_{_name}", None, _slope)
differentiate("eval_hermite", None, lambda n, x, y: _times(2 * n, _lower("hermite", n, x)))
differentiate("eval_hermitenorm", None, lambda n, x, y: _times(n, _lower("hermitenorm", n, x)))
differentiate("eval_laguerre", None, lambda n, x, y: -_lower("genlaguerre", n, 1.0, x))
differentiate(
    "eval_genlaguerre", None, None, lambda n, a, x, y: -_lower("genlaguerre", n, a + 1, x)
)
differentiate(
    "eval_gegenbauer",
    None,
    None,
    lambda n, a, x, y: _times(2 * a, _lower("gegenbauer", n, a + 1, x)),
)
differentiate("eval_jacobi", *[None] * 3, _jacobi_slope)
differentiate(
    "eval_sh_jacobi",
    *[None] * 3,
    lambda n, p, q, x, y: _times(n, _lower("sh_jacobi", n, p + 2, q + 1, x)),
)
differentiate(
    "legendre_p", None, lambda n, x, y: _legendre_slope(n, x) * where(n < 0, math.nan, 1.0)
)

# Spherical harmonics, by the ladder operators, which hold at the poles too.


def _polar_slope(n: Node, m: Node, theta: Node, *_: Node) -> Node:
    def neighbour(step: int) -> Node:
        weight = sqrt(convert(maximum((n - step * m) * (n + step * m + 1), 0), FLOAT64))
        return _times(weight, call("sph_legendre_p", n, m + step, theta))

    # SciPy takes the sine of the angle to be positive.
    return where(sin(theta) < 0, -0.5, 0.5) * (neighbour(1) - neighbour(-1))


def _harmonic_polar_slope(n: Node, m: Node, theta: Node, phi: Node, value: Node) -> Node:
    slope, angle = _polar_slope(n, m, theta), convert(m, FLOAT64) * phi
    return make_complex(slope * cos(angle), slope * sin(angle))


differentiate("sph_legendre_p", None, None, _polar_slope)
differentiate(
    "sph_harm_y",
    None,
    None,
    _harmonic_polar_slope,
    lambda n, m, theta, phi, y: _times(m, _i_times(y)),
)
