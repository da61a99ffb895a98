"""Polynomials: NumPy's older functions, highest power first, and the series of `np.polynomial`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from traceonce._numpy.composing import (
    arange,
    can_hold_nan,
    checked,
    conformed,
    filled,
    fold,
    max_size,
)
from traceonce._numpy.registry import call, implements, unsupported
from traceonce._numpy.values import as_array, error


def _coefficients(p: Any) -> Any:
    return np.atleast_1d(as_array(p.coeffs if isinstance(p, np.poly1d) else p))


def _inexact(values: Any) -> Any:
    array = as_array(values)
    return array if can_hold_nan(array) else array.astype(np.float64)


def _zeros_for(x: Any, coefficients: Any) -> Any:
    """Zeros with the shape and dtype of a polynomial's values."""
    one = filled(coefficients.shape[1:], 1, coefficients.dtype)
    return np.zeros_like(as_array(one * x))


@implements(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    p, x = _coefficients(p), as_array(x)
    return fold(lambda total, c: as_array(total * x + c), _zeros_for(x, p), p)[()]


@implements(np.vander)
def _vander(x: Any, N: Any = None, increasing: bool = False) -> Any:
    x = as_array(x)
    if x.ndim != 1:
        raise error(ValueError, "x must be a one-dimensional array or sequence.")
    is_first = arange(x.size if N is None else N) == 0
    powers = np.where(is_first, 1, x.astype(np.promote_types(x.dtype, int))[:, None]).cumprod(1)
    return powers if increasing else powers[:, ::-1].copy()


def _order(m: Any) -> range:
    if m < 0:
        raise error(ValueError, "the order of a derivative or an integral may not be negative")
    return range(int(m))


@implements(np.polyder)
def _polyder(p: Any, m: Any = 1) -> Any:
    p = as_array(p)
    for _ in _order(m):
        p = p[:-1] * (arange(max_size(p.size - 1, 0))[::-1] + 1)
    return p


@implements(np.polyint)
def _polyint(p: Any, m: Any = 1, k: Any = None) -> Any:
    p, constants = as_array(p), _coefficients(0.0 if k is None else k)
    if m > 1 and constants.size == 1:
        constants = constants * np.ones(m)
    for turn in _order(m):
        constants = checked(constants, constants.size > turn, ValueError, "k has too few entries")
        p = np.append(p / (arange(p.size)[::-1] + 1), constants[turn])
    return p


def _termwise(combine: np.ufunc) -> Callable[..., Any]:
    def function(a1: Any, a2: Any) -> Any:
        terms = _coefficients(a1), _coefficients(a2)
        length = max_size(*(each.size for each in terms))
        return combine(*(np.pad(each, (length - each.size, 0)) for each in terms))

    return function


implements(np.polyadd)(_termwise(np.add))
implements(np.polysub)(_termwise(np.subtract))


def _without_leading(p: Any, is_zero: Any) -> Any:
    """The coefficients without their leading zeros. At least one stays."""
    return p[np.cumprod(is_zero[:-1]).sum() :]


@implements(np.poly1d)
def _poly1d(c_or_r: Any, r: bool = False, variable: Any = None) -> Any:
    """NumPy's own object, which can be called, around traced coefficients."""
    coefficients = _poly(c_or_r) if r else _coefficients(c_or_r)
    if coefficients.ndim > 1:
        raise error(ValueError, "Polynomial must be 1d only.")
    polynomial: Any = np.poly1d([1], variable=variable)
    # The constructor would convert a traced array, and there is no public way to set one.
    polynomial._coeffs = kept = _without_leading(coefficients, coefficients == 0)
    if polynomial.coeffs is not kept:
        raise unsupported("np.poly1d in this version of NumPy")
    return polynomial


@implements(np.polymul)
def _polymul(a1: Any, a2: Any) -> Any:
    return np.convolve(*(_without_leading(p, p == 0) for p in map(_coefficients, (a1, a2))))


@implements(np.polydiv)
def _polydiv(u: Any, v: Any) -> tuple[Any, Any]:
    u, v = _inexact(_coefficients(u)), _inexact(_coefficients(v))
    dtype, turns = np.result_type(u, v), max_size(u.size - v.size + 1, 0)
    quotient, rest = filled(max_size(turns, 1), 0, dtype), u.astype(dtype)

    def divide(_: None, at: Any) -> None:
        quotient[at] = rest[at] * (1 / v[0])
        rest[at + arange(v.size)] -= quotient[at] * v

    fold(divide, None, arange(turns))
    return quotient, _without_leading(rest, np.isclose(rest, 0))


@implements(np.poly)
def _poly(seq_of_zeros: Any) -> Any:
    zeros = _inexact(_coefficients(seq_of_zeros))
    if zeros.ndim != 1 or zeros.dtype.kind == "c":
        raise unsupported("np.poly of a matrix or of complex zeros, whose dtype depends on values,")

    def multiply(p: Any, zero: Any) -> Any:
        return p - np.pad(zero * p[:-1], (1, 0)).reshape(p.shape)

    return fold(multiply, (arange(zeros.size + 1) == 0).astype(zeros.dtype), zeros)


@implements(np.roots)
def _roots(p: Any) -> Any:
    """The eigenvalues of the companion matrix, which refuses real coefficients."""
    p = _inexact(_coefficients(p))
    if p.ndim != 1:
        raise error(ValueError, "Input must be a rank-1 array.")
    p = np.trim_zeros(p, "f")
    core = np.trim_zeros(p, "b")
    places = arange(max_size(core.size - 1, 0))
    top = (-core[1:] / core[:1]).reshape(places.size)
    companion = np.where(places[:, None] == 0, top, places[:, None] == places + 1)
    return np.pad(np.linalg.eigvals(companion), (0, p.size - core.size))


def _fit(basis: Callable[[Any], Any], x: Any, y: Any, rcond: Any, w: Any) -> tuple[Any, ...]:
    """Least squares on columns of unit length: the coefficients, the matrix, and the details."""
    x, y = _inexact(x), _inexact(y)
    if x.ndim != 1 or y.ndim not in (1, 2):
        raise error(TypeError, "expected a 1D vector for x, and a 1D or 2D array for y")
    for other in (y, y if w is None else as_array(w)):
        fits = (x.size > 0) & (x.size == other.shape[0])
        x = checked(x, fits, TypeError, "expected x, y and w to have one length, other than 0")
    matrix, y = basis(x), conformed(y, (x.size, *y.shape[1:]), "y must be as long as x")
    if w is not None:
        matrix, y = matrix * _inexact(w)[:, None], (y.T * _inexact(w)).T
    lengths = np.linalg.norm(matrix, axis=0)
    lengths = np.where(lengths == 0, 1, lengths)
    rcond = x.size * np.finfo(x.dtype).eps if rcond is None else rcond
    scaled, *details = np.linalg.lstsq(matrix / lengths, y, rcond)
    return (scaled.T / lengths).T, matrix, [*details, rcond]


@implements(np.polyfit)
def _polyfit(
    x: Any, y: Any, deg: Any, rcond: Any = None, full: Any = False, w: Any = None, cov: Any = False
) -> Any:
    count = len(_order(deg)) + 1
    found, matrix, details = _fit(lambda x: _vander(x, count), x, y, rcond, w)
    if full or not cov:
        return (found, *details) if full else found
    lengths = np.linalg.norm(matrix, axis=0)
    covariance = np.linalg.inv((matrix / lengths).T @ (matrix / lengths)) / np.outer(
        lengths, lengths
    )
    covariance = covariance if found.ndim == 1 else covariance[..., None]
    if cov == "unscaled":
        return found, covariance
    freedom, message = matrix.shape[0] - count, "the number of data points must exceed the order"
    return found, covariance * details[0] / checked(freedom, freedom > 0, ValueError, message)


class _Family(NamedTuple):
    """Polynomials for which p[k + 1] = (a * x + b) * p[k] - c * p[k - 1], from p[0] = 1."""

    module: str
    recurrence: Callable[[Any], tuple[Any, Any, Any]]
    """Gives a, b and c for an array of degrees k."""

    def factors(self, degrees: Any, dtype: Any) -> list[Any]:
        return [filled(degrees.shape, each, dtype) for each in self.recurrence(degrees)]

    def value(self, x: Any, c: Any, tensor: bool = True) -> Any:
        """Evaluate a series by Clenshaw's recurrence, which for plain powers is Horner's rule."""
        c = _inexact(_coefficients(c))
        x = as_array(x) if isinstance(x, list | tuple) else x
        if tensor and c.ndim > 1:
            c = c[(..., *[None] * np.ndim(x))]
        zeros = checked(_zeros_for(x, c), c.shape[0] > 0, IndexError, "there are no coefficients")
        degrees = arange(c.shape[0])[::-1]
        if self.module == "polynomial":
            return fold(lambda total, term: as_array(total * x + term), zeros, c[::-1])[()]

        def step(sums: tuple[Any, Any], term: Any, a: Any, b: Any, fall: Any) -> tuple[Any, Any]:
            return as_array(term + (a * x + b) * sums[0] - fall * sums[1]), sums[0]

        a, b, _ = self.factors(degrees, zeros.dtype)
        fall = self.factors(degrees + 1, zeros.dtype)[2]
        return fold(step, (zeros, zeros.copy()), c[::-1], a, b, fall)[0][()]

    def value_at_points(self, *coordinates_and_c: Any) -> Any:
        first, *others, c = coordinates_and_c
        c = self.value(first, c)
        for x in others:
            x = conformed(x, as_array(first).shape, "the coordinates must have one shape")
            c = self.value(x, c, tensor=False)
        return c

    def value_on_grid(self, *axes_and_c: Any) -> Any:
        *axes, c = axes_and_c
        for x in axes:
            c = self.value(x, c)
        return c

    def vander(self, x: Any, deg: Any) -> Any:
        x = _inexact(_coefficients(x))
        columns = [np.zeros_like(x), x * 0 + 1]
        degrees = np.arange(len(_order(operator.index(deg))))
        for a, b, c in zip(*self.factors(degrees, x.dtype), strict=True):
            columns.append((a * x + b) * columns[-1] - c * columns[-2])
        return np.stack(columns[1:], -1)

    def fit(
        self, x: Any, y: Any, deg: Any, rcond: Any = None, full: Any = False, w: Any = None
    ) -> Any:
        degrees = np.sort(deg) if np.ndim(deg) else np.arange(len(_order(deg)) + 1)
        some, _, details = _fit(lambda x: self.vander(x, degrees[-1])[:, degrees], x, y, rcond, w)
        found = filled((degrees[-1] + 1, *some.shape[1:]), 0, some.dtype)
        found[degrees] = some
        return (found, details) if full else found


_FAMILIES = {
    "poly": _Family("polynomial", lambda k: (1, 0, 0)),
    "cheb": _Family("chebyshev", lambda k: (1 + (k > 0), 0, 1)),
    "leg": _Family("legendre", lambda k: ((2 * k + 1) / (k + 1), 0, k / (k + 1))),
    "lag": _Family("laguerre", lambda k: (-1 / (k + 1), (2 * k + 1) / (k + 1), k / (k + 1))),
    "herm": _Family("hermite", lambda k: (2, 0, 2 * k)),
    "herme": _Family("hermite_e", lambda k: (1, 0, k)),
}
for _prefix, _family in _FAMILIES.items():
    _stem = f"numpy.polynomial.{_family.module}.{_prefix}"
    implements(f"{_stem}val")(_family.value)
    implements(f"{_stem}val2d", f"{_stem}val3d")(_family.value_at_points)
    implements(f"{_stem}grid2d", f"{_stem}grid3d")(_family.value_on_grid)
    implements(f"{_stem}vander")(_family.vander)
    implements(f"{_stem}fit")(_family.fit)


@implements("numpy.polynomial.Polynomial.__call__")
def _call_series(self: Any, arg: Any) -> Any:
    """Call a series of any class, since all inherit this method."""
    # Only this private attribute says which basis a subclass has.
    if (evaluate := getattr(self, "_val", None)) is None:
        raise unsupported(f"calling a {type(self).__name__} in this version of NumPy")
    offset, scale = self.mapparms()
    return call(evaluate, (offset + scale * as_array(arg), self.coef), {})


@implements("numpy.polynomial.polynomial.polyder")
def _series_derivative(c: Any, m: Any = 1, scl: Any = 1, axis: Any = 0) -> Any:
    terms = np.moveaxis(_inexact(_coefficients(c)), axis, -1).copy()
    for _ in _order(m):
        # A constant's derivative is one zero, and not nothing.
        raised = np.roll(terms * scl * arange(terms.shape[-1]).astype(terms.dtype), -1, -1)
        terms = raised[..., : max_size(terms.shape[-1] - 1, 1)].astype(terms.dtype)
    return np.moveaxis(terms, -1, axis)
