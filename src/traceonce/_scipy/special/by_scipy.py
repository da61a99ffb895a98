"""The functions of `scipy.special` that have no formula of ours, and run through SciPy's code.

This module is imported once `scipy.special` has been.
"""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
import scipy.special

from traceonce._numpy.composing import dtype_of
from traceonce._numpy.registry import NAMES, implements, unsupported
from traceonce._numpy.ufuncs import define_ufunc
from traceonce._numpy.values import as_array, error
from traceonce._scipy.special.ops.bessel_derivatives import order_weights
from traceonce._scipy.special.ufuncs import apply_ufunc, by_scipy


def _define_ufuncs() -> None:
    public = {
        f"scipy.special.{name}": getattr(scipy.special, name) for name in scipy.special.__all__
    }
    taken = [each for name, each in public.items() if name in NAMES]
    for name, each in public.items():
        if isinstance(each, np.ufunc) and each not in taken:
            define_ufunc(name, functools.partial(by_scipy, each.__name__))


_define_ufuncs()


def _long(value: Any) -> Any:
    return as_array(value).astype(np.long)


@implements("scipy.special.lambertw")
def _lambertw(z: Any, k: Any = 0, tol: Any = 1e-8) -> Any:
    return apply_ufunc("lambertw", z, _long(k), tol)


@implements("scipy.special.assoc_laguerre")
def _assoc_laguerre(x: Any, n: Any, k: Any = 0.0) -> Any:
    return apply_ufunc("eval_genlaguerre", n, k, x)


def _bessel_derivative(name: str) -> Any:
    """The rule for `jvp` or its kin: a sum over neighbouring orders."""

    def rule(v: Any, z: Any, n: Any = 1) -> Any:
        if (n := operator.index(n)) < 0:
            raise error(ValueError, "n must be a nonnegative integer")
        if not n:
            return apply_ufunc(name, v, z)
        terms = (
            apply_ufunc(name, as_array(v) + shift, z) * float(weight)
            for shift, weight in order_weights(name, n).items()
        )
        return functools.reduce(operator.add, terms) / 2.0**n

    return rule


implements("scipy.special.jvp")(_bessel_derivative("jv"))
implements("scipy.special.yvp")(_bessel_derivative("yv"))
implements("scipy.special.ivp")(_bessel_derivative("iv"))
implements("scipy.special.kvp")(_bessel_derivative("kv"))
implements("scipy.special.h1vp")(_bessel_derivative("hankel1"))
implements("scipy.special.h2vp")(_bessel_derivative("hankel2"))


def _spherical(kind: str) -> Any:
    """The rule for a spherical Bessel function, whose ufunc is only for the right half-line."""

    def rule(n: Any, z: Any, derivative: bool = False) -> Any:
        name, z = f"spherical_{kind}n" + "_d" * bool(derivative), as_array(z)
        if z.dtype.kind == "c":
            return apply_ufunc(name, _long(n), z)
        dtype, is_left = dtype_of(getattr(scipy.special, f"spherical_{kind}n"), n, z), z < 0
        if kind == "k":  # It has no parity. SciPy returns at once from a NaN.
            left = apply_ufunc(name, _long(n), np.where(is_left, z + 0j, np.nan)).real
            value = np.where(is_left, left, apply_ufunc(name, _long(n), z))
        else:
            value = apply_ufunc(name, _long(n), np.where(is_left, np.negative(z), z))
            is_odd = (as_array(n) % 2 != 0) ^ ((kind == "y") != bool(derivative))
            value = np.where(is_left & is_odd, -value, value)
        return value.astype(dtype)[()]

    return rule


for _kind in "jyik":
    implements(f"scipy.special.spherical_{_kind}n")(_spherical(_kind))


def _legendre(name: str, diff_n: Any, *values: Any) -> Any:
    if diff_n != 0:
        raise unsupported(f"scipy.special.{name} with diff_n")
    return as_array(apply_ufunc(name, *map(as_array, values)))


@implements("scipy.special.legendre_p")
def _legendre_p(n: Any, z: Any, /, *, diff_n: int = 0) -> Any:
    return _legendre("legendre_p", diff_n, n, z)[None]


@implements("scipy.special.sph_legendre_p")
def _sph_legendre_p(n: Any, m: Any, theta: Any, /, *, diff_n: int = 0) -> Any:
    return _legendre("sph_legendre_p", diff_n, n, m, theta)[None]


@implements("scipy.special.assoc_legendre_p")
def _assoc_legendre_p(n: Any, m: Any, z: Any, /, *, branch_cut: Any = 2, diff_n: int = 0) -> Any:
    return _legendre("assoc_legendre_p", diff_n, n, m, z, branch_cut)[None]


@implements("scipy.special.sph_harm_y")
def _sph_harm_y(n: Any, m: Any, theta: Any, phi: Any, /, *, diff_n: int = 0) -> Any:
    return _legendre("sph_harm_y", diff_n, n, m, theta, phi)
