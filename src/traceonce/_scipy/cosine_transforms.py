"""The discrete cosine and sine transforms of `scipy.fft`, each by one Fourier transform.

Types 2 to 4 use the reordering of Makhoul, "A fast cosine transform in one and two dimensions"
(1980), which needs no padding.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._numpy.composing import arange, checked, max_size, min_size, on_axis
from traceonce._numpy.registry import unsupported
from traceonce._numpy.values import as_array, axis_of, error
from traceonce._scipy.partial_values import either, implements_on_data
from traceonce._scipy.stencils import along, extended, stretch

_LONGEST_BY_MATRIX = 32
"""Up to this length, a product with the transform's matrix is quicker."""
_SCALED_ENDS = {
    ("dct", 1): ((0, -1), (0, -1)),
    ("dct", 2): ((), (0,)),
    ("dct", 3): ((0,), ()),
    ("dst", 2): ((), (-1,)),
    ("dst", 3): ((-1,), ()),
}
"""To orthogonalize, these inputs are multiplied by the root of 2 and these results divided."""


def _phases(x: Any, axis: int, angles: Any) -> tuple[Any, Any]:
    cos, sin = (along(f(angles).astype(x.dtype), axis, x.ndim) for f in (np.cos, np.sin))
    return cos, sin


def _rotated(spectrum: Any, axis: int, angles: Any) -> tuple[Any, Any]:
    """The real and imaginary parts of `conj(spectrum) * exp(1j * angles)`."""
    cos, sin = _phases(spectrum.real, axis, angles)
    return spectrum.real * cos + spectrum.imag * sin, spectrum.real * sin - spectrum.imag * cos


def _reordered(x: Any, axis: int, sign: int = 1) -> Any:
    """The even samples, and then the odd ones backwards."""
    n = x.shape[axis]
    odd = stretch(x, axis, n // 2 * 2 - 1, n // 2, -2)
    return np.concatenate([stretch(x, axis, 0, n - n // 2, 2), odd if sign > 0 else -odd], axis)


def _interleaved(x: Any, axis: int, n: Any) -> Any:
    """The inverse of `_reordered`."""
    at = arange(n)
    return x[on_axis(axis, np.where(at & 1, n - 1 - (at >> 1), at >> 1))]


def _dct1(x: Any, axis: int) -> Any:
    n = x.shape[axis]
    x = checked(x, n > 1, RuntimeError, "a DCT of type 1 needs at least two points")
    even = np.concatenate([x, stretch(x, axis, n - 2, max_size(n - 2, 0), -1)], axis)
    return stretch(np.fft.rfft(even, axis=axis).real, axis, 0, n)


def _dct2(x: Any, axis: int) -> Any:
    n, spectrum = x.shape[axis], np.fft.rfft(_reordered(x, axis), axis=axis)
    low, high = _rotated(spectrum, axis, arange(n // 2 + 1) * (math.pi / 2 / n))
    rest = max_size(n - n // 2 - 1, 0)
    return 2 * stretch(np.concatenate([low, stretch(high, axis, rest, rest, -1)], axis), axis, 0, n)


def _dct3(x: Any, axis: int) -> Any:
    n = x.shape[axis]
    cos, sin = _phases(x, axis, arange(n // 2 + 1) * (math.pi / 2 / n))
    low = stretch(x, axis, 0, n // 2 + 1)
    high = extended(stretch(x, axis, n - 1, n // 2, -1), axis, 1, 0, "constant")
    spectrum = (low * cos + high * sin) + 1j * (low * sin - high * cos)
    return _interleaved(np.fft.irfft(spectrum, n, axis, "forward"), axis, n)


def _dct4(x: Any, axis: int) -> Any:
    return either(x.shape[axis] % 2 == 0, lambda: _even_dct4(x, axis), lambda: _any_dct4(x, axis))


def _even_dct4(x: Any, axis: int) -> Any:
    """Pairs of samples are packed into complex numbers, which halves the transform."""
    n, half = x.shape[axis], x.shape[axis] // 2
    real, imag = stretch(x, axis, 0, half, 2), stretch(x, axis, n - 1, half, -2)
    cos, sin = _phases(x, axis, (4 * arange(half) + 1) * (math.pi / 4 / n))
    spectrum = np.fft.fft((real * cos + imag * sin) + 1j * (imag * cos - real * sin), axis=axis)
    halves = _rotated(spectrum, axis, arange(half) * (math.pi / n))
    return 2 * _interleaved(np.concatenate(halves, axis), axis, n)


def _any_dct4(x: Any, axis: int) -> Any:
    n, samples = x.shape[axis], _reordered(x, axis, -1)
    cos, sin = _phases(x, axis, arange(n) * (math.pi / n))
    spectrum = np.fft.fft(samples * cos - 1j * (samples * sin), axis=axis)
    return 2 * _rotated(spectrum, axis, (2 * arange(n) + 1) * (math.pi / 4 / n))[0]


def _dst1(x: Any, axis: int) -> Any:
    halves = [extended(each, axis, 1, 0, "constant") for each in (-x, np.flip(x, axis))]
    return stretch(
        np.fft.rfft(np.concatenate(halves, axis), axis=axis).imag, axis, 1, x.shape[axis]
    )


def _alternated(x: Any, axis: int) -> Any:
    return np.where(along(arange(x.shape[axis]) & 1, axis, x.ndim), -x, x)


_UNSCALED: dict[tuple[str, int], Callable[[Any, int], Any]] = {
    ("dct", 1): _dct1,
    ("dct", 2): _dct2,
    ("dct", 3): _dct3,
    ("dct", 4): _dct4,
    ("dst", 1): _dst1,
    ("dst", 2): lambda x, axis: np.flip(_dct2(_alternated(x, axis), axis), axis),
    ("dst", 3): lambda x, axis: _alternated(_dct3(np.flip(x, axis), axis), axis),
    ("dst", 4): lambda x, axis: _alternated(_dct4(np.flip(x, axis), axis), axis),
}


def _with_ends_scaled(x: Any, axis: int, ends: tuple[int, ...], factor: float) -> Any:
    n = x.shape[axis]
    for end in ends:
        x = np.where(along(arange(n) == (n - 1 if end else 0), axis, x.ndim), x * factor, x)
    return x


def _transform(name: str, x: Any, kind: Any, n: Any, axis: int, norm: Any, is_ortho: Any) -> Any:
    """One of the four functions, along one axis."""
    if x.dtype.kind == "c":
        if is_ortho is not None:
            raise unsupported(f"{name} of complex numbers with `orthogonalize`")
        real, imag = (_transform(name, y, kind, n, axis, norm, None) for y in (x.real, x.imag))
        return real + 1j * imag
    if norm not in (None, "backward", "ortho", "forward"):
        message = f'Invalid norm value {norm!r}; should be "backward", "ortho" or "forward"'
        raise error(ValueError, message)
    family, is_inverse, kind = name[-3:], name.startswith("i"), operator.index(kind)
    key = family, {2: 3, 3: 2}.get(kind, kind) if is_inverse else kind
    if key not in _UNSCALED:
        raise error(ValueError, f"invalid {family.upper()} type")
    x = x.astype(np.promote_types(x.dtype, np.float32) if x.dtype.kind == "f" else np.float64)
    given = x.shape[axis]
    n = given if n is None else n
    x, n = checked(x, n > 0, ValueError, "invalid number of data points specified"), max_size(n, 1)
    kept = min_size(given, n)
    x = extended(stretch(x, axis, 0, kept), axis, 0, n - kept, "constant")
    if type(n) is int and 1 < n <= _LONGEST_BY_MATRIX:
        import scipy.fft

        matrix = getattr(scipy.fft, name)(np.eye(n), kind, norm=norm, orthogonalize=is_ortho)
        return np.moveaxis(np.tensordot(x, matrix.astype(x.dtype), (axis, 0)), -1, axis).copy()
    is_ortho = norm == "ortho" if is_ortho is None else is_ortho
    inputs, results = _SCALED_ENDS.get(key, ((), ())) if is_ortho else ((), ())
    y = _UNSCALED[key](_with_ends_scaled(x, axis, inputs, math.sqrt(2)), axis)
    y = _with_ends_scaled(y, axis, results, math.sqrt(0.5))
    period = 2 * max_size(n + {("dct", 1): -1, ("dst", 1): 1}.get(key, 0), 1)
    if norm == "ortho":
        return y * as_array(1 / np.sqrt(period)).astype(y.dtype)
    return y * (1 / period) if (norm == "forward") != is_inverse else y.copy()


def _listed(value: Any) -> list[Any]:
    return list(value) if np.iterable(value) else [value]


def _register(name: str) -> None:
    @implements_on_data(f"scipy.fft.{name}")
    def on_one_axis(
        x: Any,
        type: Any = 2,
        n: Any = None,
        axis: Any = -1,
        norm: Any = None,
        overwrite_x: Any = False,
        workers: Any = None,
        orthogonalize: Any = None,
    ) -> Any:
        x = as_array(x)
        return _transform(name, x, type, n, axis_of(axis, x.ndim), norm, orthogonalize)

    @implements_on_data(f"scipy.fft.{name}n")
    def on_axes(
        x: Any,
        type: Any = 2,
        s: Any = None,
        axes: Any = None,
        norm: Any = None,
        overwrite_x: Any = False,
        workers: Any = None,
        orthogonalize: Any = None,
    ) -> Any:
        x, lengths = as_array(x), None if s is None else _listed(s)
        if axes is None:
            axes = range(x.ndim) if lengths is None else range(-len(lengths), 0)
        axes = [axis_of(axis, x.ndim) for axis in _listed(axes)]
        if len(set(axes)) < len(axes):
            raise error(ValueError, "all axes must be unique")
        if lengths is not None and len(lengths) != len(axes):
            raise error(ValueError, "when given, axes and s must have the same length")
        for axis, n in zip(axes, lengths or [-1] * len(axes), strict=True):
            x = _transform(name, x, type, None if n == -1 else n, axis, norm, orthogonalize)
        return x


for _name in ("dct", "idct", "dst", "idst"):
    _register(_name)
