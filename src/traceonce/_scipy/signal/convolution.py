"""Convolution and correlation in any number of dimensions, by direct sums or Fourier transforms.

Each mode is a window on the full convolution, and only that window is computed.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from traceonce._frontend.tracer.tracer import node_of
from traceonce._ir.graph import sizes
from traceonce._ir.ops.windows import Windows
from traceonce._numpy.composing import checked, conformed, max_size, min_size
from traceonce._numpy.registry import unsupported
from traceonce._numpy.values import as_array, axes_of, error, new_array, python_int, size_of
from traceonce._scipy.partial_values import either, implements_on_data, refusing
from traceonce._scipy.stencils import correlated, extended, shifted, stretch, tap_count, with_size

_BOUNDARIES = {
    **dict.fromkeys(("fill", "pad"), "constant"),
    **dict.fromkeys(("wrap", "circular"), "wrap"),
    **dict.fromkeys(("symm", "symmetric"), "reflect"),
}
_LONGEST = 1 << 40


class _Window(NamedTuple):
    """The part of a full convolution that a mode keeps."""

    starts: Sequence[Any]
    counts: Sequence[Any]


def _window(mode: Any, first: Any, second: Any, axes: Sequence[int]) -> _Window:
    """The arrays broadcast along the other axes."""
    if mode not in ("full", "same", "valid"):
        raise error(ValueError, "acceptable mode flags are 'valid', 'same', or 'full'")
    starts, counts = [], []
    for axis, (n, k) in enumerate(zip(first.shape, second.shape, strict=True)):
        full = n + k - 1 if axis in axes else python_int(sizes.broadcast(size_of(n), size_of(k)))
        cut = max_size(min_size(n, k) - 1, 0) if mode == "valid" and axis in axes else 0
        starts.append((full - n) // 2 if mode == "same" else cut)
        counts.append(n if mode == "same" else max_size(full - 2 * cut, 0))
    return _Window(starts, counts)


def _covers(first: Any, second: Any, axes: Sequence[int], *, or_single: bool = False) -> Any:
    """Whether the first array is at least as large along each axis, or else has one element."""
    pairs = ((first.shape[axis], second.shape[axis]) for axis in axes)
    tests = ((n >= k) | (n == 1) if or_single else n >= k for n, k in pairs)
    return functools.reduce(operator.and_, tests, True)


def _nested(first: Any, second: Any, axes: Sequence[int], *, or_single: bool = False) -> Any:
    """The first array, checked as the mode "valid" needs."""
    one, other = (
        _covers(*x, axes, or_single=or_single) for x in ((first, second), (second, first))
    )
    message = "For 'valid' mode, one must be at least as large as the other in every dimension"
    return checked(first, one | other, ValueError, message)


def _operands(in1: Any, in2: Any) -> tuple[Any, Any]:
    first, second = as_array(in1), as_array(in2)
    if first.ndim != second.ndim:
        raise error(ValueError, "in1 and in2 should have the same dimensionality")
    if any(each.dtype in (np.bool_, np.float16) for each in (first, second)):
        raise unsupported("a convolution of booleans or of float16")
    is_empty = (first.size == 0) | (second.size == 0)
    return refusing(is_empty, first, "a convolution of an empty array"), second


def _by_sums(
    signal: Any, kernel: Any, window: _Window, mode: str = "constant", fill: Any = 0
) -> Any:
    dtype = np.result_type(signal, kernel)
    signal = signal.astype(dtype)
    for axis, (start, count) in enumerate(zip(*window, strict=True)):
        before = kernel.shape[axis] - 1 - start
        after = start + count - signal.shape[axis]
        signal = extended(signal, axis, max_size(before, 0), max_size(after, 0), mode, fill)
        signal = stretch(signal, axis, max_size(-before, 0), count + kernel.shape[axis] - 1)
    return correlated(signal, np.flip(kernel).astype(dtype), window.counts)


def _direct(first: Any, second: Any, window: _Window) -> Any:
    """Sums over the taps of the smaller array."""
    return either(
        first.size >= second.size,
        lambda: _by_sums(first, second, window),
        lambda: _by_sums(second, first, window),
    )


@functools.cache
def _smooth_numbers() -> Any:
    """The lengths whose only prime factors are 2, 3 and 5."""
    numbers = [1]
    for prime in (2, 3, 5):
        numbers = [n * prime**p for n in numbers for p in range(41) if n * prime**p <= _LONGEST]
    return np.sort(numbers)


def _fast_length(least: Any) -> Any:
    table = _smooth_numbers()
    if type(least) is int:
        return int(table[np.searchsorted(table, least)])
    return max_size(as_array(table)[np.searchsorted(table, least)], 1)


def _circular(first: Any, second: Any, lengths: Sequence[Any], axes: Sequence[int]) -> Any:
    is_complex = "c" in (first.dtype.kind, second.dtype.kind)
    forward, back = (np.fft.fftn, np.fft.ifftn) if is_complex else (np.fft.rfftn, np.fft.irfftn)
    one, other = (
        forward(x if x.dtype.kind in "fc" else x * 1.0, lengths, axes) for x in (first, second)
    )
    return back(one * other, lengths, axes)


def _by_transforms(first: Any, second: Any, window: _Window, axes: Sequence[int]) -> Any:
    """One circular convolution, just long enough that nothing wraps around into the window."""
    lengths = []
    for axis in axes:
        n, k, start = first.shape[axis], second.shape[axis], window.starts[axis]
        lengths.append(_fast_length(max_size(n + k - 1 - start, start + window.counts[axis])))
    return shifted(_circular(first, second, lengths, axes), *window)


def _overlap_save(signal: Any, kernel: Any, window: _Window, axis: int, block: int) -> Any:
    """Short transforms of overlapping blocks, which stay in the cache."""
    start, count, overlap = window.starts[axis], window.counts[axis], kernel.shape[axis] - 1
    step = block - overlap
    blocks = (start + count + step - 1) // step
    after = max_size(blocks * step - signal.shape[axis], 0)
    padded = node_of(extended(signal, axis, overlap, after, "constant"))
    pieces = new_array(Windows(axis, (size_of(blocks),), (block,), (step,), (1,))(padded))
    pieces = _circular(pieces, np.expand_dims(kernel, axis), [block], [axis + 1])
    pieces = stretch(pieces, axis + 1, overlap, step)
    shape = with_size((*pieces.shape[:axis], *pieces.shape[axis + 1 :]), axis, blocks * step)
    return shifted(pieces.reshape(shape), *window)


def _by_blocks(first: Any, second: Any, window: _Window, axes: Sequence[int]) -> Any:
    """Overlap-save, where a kernel of known length is far shorter than the signal."""
    pairs = [x for x in ((first, second), (second, first)) if type(x[1].shape[axes[0]]) is int]
    if len(axes) > 1 or not pairs:
        return _by_transforms(first, second, window, axes)
    signal, kernel = min(pairs, key=lambda pair: pair[1].shape[axes[0]])
    block = 1 << max(8 * kernel.shape[axes[0]], 128).bit_length()
    return either(
        signal.shape[axes[0]] > 2 * block,
        lambda: _overlap_save(signal, kernel, window, axes[0], block),
        lambda: _by_transforms(first, second, window, axes),
    )


def _transforms_pay(first: Any, second: Any, window: _Window) -> Any:
    """Whether to leave direct sums, which keep a NaN local and small values accurate.

    The thresholds lie above those of `scipy.signal.choose_conv_method`, so that what SciPy sums
    directly is summed directly here.
    """
    taps = min_size(first.size, second.size)
    if min(tap_count(first.shape), tap_count(second.shape)) <= 100:
        return False
    products = 1.0 * taps * min_size(math.prod(window.counts), max_size(first.size, second.size))
    points = 1.0 * math.prod(n + k - 1 for n, k in zip(first.shape, second.shape, strict=True))
    rate, overhead = (35, 5e6) if first.ndim == 1 else (10, 1e5)
    return products > rate * points * np.log(points) + overhead


def _rounds_exactly(first: Any, second: Any) -> Any:
    """Whether the transforms' rounding errors are sure to be far below 1."""
    one, other = (np.linalg.norm(np.ravel(each * 1.0)) for each in (first, second))
    return one * other < 2.0**48


@implements_on_data("scipy.signal.convolve")
def _convolve(in1: Any, in2: Any, mode: Any = "full", method: Any = "auto") -> Any:
    first, second = _operands(in1, in2)
    if not first.ndim:
        return first * second
    if method not in ("auto", "direct", "fft"):
        raise error(ValueError, "Acceptable method flags are 'auto', 'direct', or 'fft'.")
    axes, dtype = range(first.ndim), np.result_type(first, second)
    window = _window(mode, first, second, axes)
    first = _nested(first, second, axes) if mode == "valid" else first

    def direct() -> Any:
        if first.ndim > 1:
            return _direct(first, second, window)
        if mode != "same":
            return conformed(np.convolve(first, second, mode), window.counts, "the convolution")
        return either(
            first.size >= second.size,
            lambda: conformed(np.convolve(first, second, mode), window.counts, "the convolution"),
            lambda: _by_sums(second, first, window),
        )

    def transformed() -> Any:
        found = (_by_transforms if method == "fft" else _by_blocks)(first, second, window, axes)
        return (np.rint(found).astype(np.int64) if dtype.kind in "iu" else found).astype(dtype)

    if method != "auto":
        return direct() if method == "direct" else transformed()
    pays = _transforms_pay(first, second, window)
    if dtype.kind in "iu" and pays is not False:
        pays = pays & _rounds_exactly(first, second)
    return either(pays, transformed, direct)


@implements_on_data("scipy.signal.correlate")
def _correlate(in1: Any, in2: Any, mode: Any = "full", method: Any = "auto") -> Any:
    return _convolve(in1, np.conj(np.flip(as_array(in2))), mode, method)


def _spectral(algorithm: Any, /, in1: Any, in2: Any, mode: Any = "full", axes: Any = None) -> Any:
    first, second = _operands(in1, in2)
    if not first.ndim:
        return first * second
    if not (axes := axes_of(axes, first.ndim)):
        raise error(ValueError, "when provided, axes cannot be empty")
    if any(each.dtype.kind in "iu" for each in (first, second)):
        # SciPy then only multiplies, and so keeps the integers.
        singles = ((first.shape[axis] == 1) | (second.shape[axis] == 1) for axis in axes)
        what = "a Fourier convolution of integers with one tap"
        first = refusing(functools.reduce(operator.and_, singles), first, what)
    window = _window(mode, first, second, axes)
    first = _nested(first, second, axes, or_single=True) if mode == "valid" else first
    return algorithm(first, second, window, axes)


implements_on_data("scipy.signal.fftconvolve")(functools.partial(_spectral, _by_transforms))
implements_on_data("scipy.signal.oaconvolve")(functools.partial(_spectral, _by_blocks))


def _planar(
    is_correlation: bool,
    /,
    in1: Any,
    in2: Any,
    mode: Any = "full",
    boundary: Any = "fill",
    fillvalue: Any = 0,
) -> Any:
    if np.ndim(in1) != 2 or np.ndim(in2) != 2:
        raise error(ValueError, "inputs must both be 2-D arrays")
    if boundary not in _BOUNDARIES:
        raise error(ValueError, "Acceptable boundary flags are 'fill', 'wrap' and 'symm'.")
    first, second = _operands(in1, in2)
    dtype = np.result_type(first, second)
    if np.ndim(fillvalue) or np.result_type(dtype, fillvalue).kind != dtype.kind:
        raise unsupported("a `fillvalue` that is not a number of the inputs' kind")
    window = _window(mode, first, second, (0, 1))
    if is_correlation:
        second = np.conj(np.flip(second))
        if mode == "same":  # A kernel of even size has two middles.
            window = window._replace(starts=[size // 2 for size in second.shape])
    if mode != "valid":
        return _by_sums(first, second, window, _BOUNDARIES[boundary], fillvalue)
    found = _direct(_nested(first, second, (0, 1)), second, window)
    if is_correlation and dtype.kind == "c":  # SciPy conjugates the smaller array.
        return np.where(_covers(first, second, (0, 1)), found, np.conj(found))
    return found


implements_on_data("scipy.signal.convolve2d")(functools.partial(_planar, False))
implements_on_data("scipy.signal.correlate2d")(functools.partial(_planar, True))
