"""The linear filters of `scipy.ndimage`.

SciPy truncates to an integer result after each pass, so the last bit of a sum can decide a pixel.
Such sums are therefore written out in SciPy's order.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from traceonce._frontend.tracer.tracer import Tracer
from traceonce._numpy.composing import arange, checked, max_size
from traceonce._numpy.registry import unsupported
from traceonce._numpy.values import as_array, axes_of, axis_of, error
from traceonce._scipy.ndimage.images import (
    delivered,
    fill_of,
    image_of,
    in_double,
    mode_of,
    output_dtype,
    per_axis,
    stored,
)
from traceonce._scipy.partial_values import concrete, implements_on_data, is_constant
from traceonce._scipy.stencils import (
    MOST_UNROLLED,
    correlated,
    extended,
    shifted,
    stretch,
    tap_count,
    windows,
    with_size,
)

_EPSILON = float(np.finfo(np.float64).eps)
_MOST_EXACT = 400
"""The most taps that are written out for the sake of an integer result."""
_LEAST_SIGMA = 1e-15


def _padded(image: Any, axis: int, width: Any, origin: Any, mode: Any, cval: Any) -> Any:
    """The image with the margins that a filter of this width needs along an axis."""
    before = width // 2 + origin
    image = checked(image, (before >= 0) & (before < width), ValueError, "Invalid origin")
    margins = max_size(before, 0), max_size(width - 1 - before, 0)
    return extended(
        image, axis, *margins, mode_of(mode).removeprefix("grid-"), fill_of(cval, image)
    )


def _depends_on_order(weights: Any, dtype: Any) -> bool:
    """Whether the order of a sum can decide an integer pixel."""
    return dtype.kind in "iu" and weights.dtype.kind == "f"


def _is_written_out(weights: Any, dtype: Any) -> bool:
    """Whether to sum tap by tap. Integers need that, unless their sums are exact in any order."""
    is_delicate = _depends_on_order(weights, dtype)
    if is_delicate and tap_count(weights.shape) > _MOST_EXACT:
        raise unsupported("a filter of unknown or great size with an integer result")
    return is_delicate or tap_count(weights.shape) <= 2 * MOST_UNROLLED


def _paired_sum(at: Callable[[int], Any], weights: Any) -> Any:
    """A correlation with known weights. Taps that mirror each other share a product."""
    last = len(weights) - 1
    for pair, sign in ((operator.add, 1), (operator.sub, -1)) if last % 2 == 0 else ():
        if not np.any(abs(weights - sign * weights[::-1])[: last // 2] > _EPSILON):
            terms = (pair(at(tap), at(last - tap)) * weights[tap] for tap in range(last // 2))
            return sum(terms, at(last // 2) * weights[last // 2])
    return sum((at(tap) * weights[tap] for tap in range(last)), at(last) * weights[last])


def _along_axis(
    image: Any, weights: Any, axis: int, dtype: Any, mode: Any, cval: Any, origin: Any = 0
) -> Any:
    """One pass of a correlation, with its result in `dtype`."""
    weights = as_array(weights)
    if weights.ndim != 1:
        raise error(RuntimeError, "no filter weights given")
    weights = checked(weights, weights.size > 0, RuntimeError, "no filter weights given")
    padded = _padded(in_double(image), axis, weights.size, origin, mode, cval)
    if _is_written_out(weights, dtype) and (
        _depends_on_order(weights, dtype) or is_constant(weights)
    ):
        known = concrete(in_double(weights), "a filter with an integer result")
        total = _paired_sum(lambda tap: stretch(padded, axis, tap, image.shape[axis]), known)
    else:
        kernel = weights.reshape(with_size((1,) * image.ndim, axis, weights.size))
        total = correlated(padded, kernel.astype(np.result_type(padded, kernel)), image.shape)
    return stored(total, dtype)


def _oriented(weights: Any, origins: Sequence[Any], is_convolution: bool) -> tuple[Any, list[Any]]:
    """The weights and origins of the plain sum of products."""
    if not is_convolution:
        return np.conj(weights) if weights.dtype.kind == "c" else weights, list(origins)
    pairs = zip(weights.shape, origins, strict=False)
    return np.flip(weights), [width % 2 - 1 - origin for width, origin in pairs]


def _filter1d(
    is_convolution: bool,
    /,
    input: Any,
    weights: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Any:
    image, weights = image_of(input), as_array(weights)
    dtype, axis = output_dtype(output, image, weights), axis_of(axis, image.ndim)
    weights, origins = _oriented(weights, [origin], is_convolution)
    return delivered(_along_axis(image, weights, axis, dtype, mode, cval, *origins), output)


def _footprint_sum(padded: Any, weights: Any, counts: Sequence[Any], is_written_out: bool) -> Any:
    """A correlation that leaves out the negligible weights, and any NaN that they meet."""
    is_used = abs(weights) > _EPSILON
    if is_written_out and is_constant(weights):
        known = concrete(weights, "")
        taps = np.argwhere(abs(known) > _EPSILON).tolist()
        terms = [shifted(padded, tap, counts) * known[*tap] for tap in taps]
        return functools.reduce(operator.add, terms) if terms else np.zeros(counts, padded.dtype)
    # A weight of zero stays in the sum, for the sake of its derivative.
    weights = np.where(is_used | (weights == 0), weights, 0)

    def term(values: Any, at: Any) -> Any:
        return np.where(is_used[at] | np.isfinite(values), values, 0) * weights[at]

    if is_written_out:
        each = (term(shifted(padded, tap, counts), tap) for tap in np.ndindex(weights.shape))
        return functools.reduce(operator.add, each)
    products = term(windows(padded, weights.shape, counts), (..., *[None] * padded.ndim))
    return products.sum(tuple(range(padded.ndim)))


def _filter(
    is_convolution: bool,
    /,
    input: Any,
    weights: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    image, weights = image_of(input), as_array(weights)
    dtype, axes = output_dtype(output, image, weights), axes_of(axes, image.ndim)
    if list(axes) != sorted(axes):
        raise unsupported("a filter whose axes are not in order")
    if weights.ndim != len(axes):
        raise error(RuntimeError, f"weights.ndim ({weights.ndim}) must match the number of axes")
    weights = checked(weights, weights.size > 0, RuntimeError, "no filter weights given")
    weights, origins = _oriented(weights, per_axis(origin, len(axes)), is_convolution)
    padded = in_double(image)
    for axis, width, shift in zip(axes, weights.shape, origins, strict=True):
        padded = _padded(padded, axis, width, shift, mode, cval)
    kernel = np.expand_dims(in_double(weights), [x for x in range(image.ndim) if x not in axes])
    total = _footprint_sum(padded, kernel, image.shape, _is_written_out(weights, dtype))
    return delivered(stored(as_array(total), dtype), output)


for _name, _is_convolution in (("correlate", False), ("convolve", True)):
    implements_on_data(f"scipy.ndimage.{_name}")(functools.partial(_filter, _is_convolution))
    implements_on_data(f"scipy.ndimage.{_name}1d")(functools.partial(_filter1d, _is_convolution))


def _gaussian_weights(sigma: Any, order: Any, truncate: Any, radius: Any) -> Any:
    """A sampled Gaussian or one of its derivatives, reversed for a correlation."""
    if (order := operator.index(order)) < 0:
        raise error(ValueError, "order must be non-negative")
    if radius is None:
        reach = truncate * sigma + 0.5
        radius = as_array(reach).astype(np.int64) if isinstance(reach, Tracer) else int(reach)
    message = "Radius must be a nonnegative integer."
    if np.ndim(radius) or np.result_type(radius).kind not in "iu":
        raise error(ValueError, message)
    radius = max_size(checked(radius, radius >= 0, ValueError, message), 0)
    x, variance = radius - arange(2 * radius + 1), sigma * sigma
    bell = np.exp(-0.5 / variance * (x * x))
    # Each derivative is a Hermite polynomial times the bell.
    earlier, factor = 0.0, 1.0
    for degree in range(order):
        earlier, factor = factor, -(x * factor + degree * earlier) / variance
    return factor * (bell / bell.sum())


def _settled(value: Any, dtype: Any) -> Any:
    """A parameter as a real number, if it is constant or an integer result needs that."""
    is_needed = isinstance(value, Tracer) and (is_constant(value) or dtype.kind in "iu")
    return concrete(value, "a filter with an integer result") if is_needed else value


@implements_on_data("scipy.ndimage.gaussian_filter1d")
def _gaussian_filter1d(
    input: Any,
    sigma: Any,
    axis: Any = -1,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
) -> Any:
    image = image_of(input)
    dtype, axis = output_dtype(output, image), axis_of(axis, image.ndim)
    sigma, truncate, radius = (_settled(each, dtype) for each in (sigma, truncate, radius))
    sigma = checked(sigma, sigma != 0, ZeroDivisionError, "sigma must not be zero")
    weights = _gaussian_weights(sigma, order, truncate, radius)
    return delivered(_along_axis(image, weights, axis, dtype, mode, cval), output)


@implements_on_data("scipy.ndimage.gaussian_filter")
def _gaussian_filter(
    input: Any,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Any:
    image = image_of(input)
    dtype, axes = output_dtype(output, image), axes_of(axes, image.ndim)
    options = (per_axis(each, len(axes)) for each in (sigma, order, mode, radius))
    for axis, width, degree, boundary, reach in zip(axes, *options, strict=True):
        width, reach, cut = (_settled(each, dtype) for each in (width, reach, truncate))
        is_wide = width > _LEAST_SIGMA
        if isinstance(is_wide, Tracer):
            weights = _gaussian_weights(np.where(is_wide, width, 1), degree, cut, reach)
            filtered = _along_axis(image, weights, axis, dtype, boundary, cval)
            image = np.where(is_wide, filtered, stored(image, dtype))
        elif is_wide:
            weights = _gaussian_weights(width, degree, cut, reach)
            image = _along_axis(image, weights, axis, dtype, boundary, cval)
    return delivered(stored(image, dtype), output)


@implements_on_data("scipy.ndimage.uniform_filter1d")
def _uniform_filter1d(
    input: Any,
    size: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Any:
    """A running sum, whose cost does not grow with the size."""
    image = image_of(input)
    dtype, axis = output_dtype(output, image), axis_of(axis, image.ndim)
    image = checked(image, size > 0, RuntimeError, "incorrect filter size")
    size, rest = max_size(size, 1), max_size(image.shape[axis] - 1, 0)
    padded = _padded(in_double(image), axis, size, origin, mode, cval)
    first = stretch(padded, axis, 0, size).sum(axis, keepdims=True)
    changes = stretch(padded, axis, size, rest) - stretch(padded, axis, 0, rest)
    totals = stretch(np.concatenate([first, changes], axis), axis, 0, image.shape[axis]).cumsum(
        axis
    )
    return delivered(stored(totals / size, dtype), output)


@implements_on_data("scipy.ndimage.uniform_filter")
def _uniform_filter(
    input: Any,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    image = image_of(input)
    dtype, axes = output_dtype(output, image), axes_of(axes, image.ndim)
    options = (per_axis(each, len(axes)) for each in (size, origin, mode))
    for axis, width, shift, boundary in zip(axes, *options, strict=True):
        if width > 1:
            width = width if isinstance(width, int) else int(width)
            image = _uniform_filter1d(image, width, axis, dtype, boundary, cval, shift)
    return delivered(stored(image, dtype), output)


def _edge_filter(
    smoothing: Sequence[int],
    /,
    input: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
) -> Any:
    image = image_of(input)
    dtype, axis = output_dtype(output, image), axis_of(axis, image.ndim)
    modes = per_axis(mode, image.ndim)
    image = _along_axis(image, [-1, 0, 1], axis, dtype, modes[axis], cval)
    for other in (each for each in range(image.ndim) if each != axis):
        image = _along_axis(image, smoothing, other, dtype, modes[other], cval)
    return delivered(image, output)


implements_on_data("scipy.ndimage.sobel")(functools.partial(_edge_filter, (1, 2, 1)))
implements_on_data("scipy.ndimage.prewitt")(functools.partial(_edge_filter, (1, 1, 1)))


def _summed_over_axes(
    term: Callable[[Any, int, Any, Any], Any], input: Any, output: Any, mode: Any, axes: Any
) -> Any:
    """The sum of `term(image, axis, dtype, mode)`, in the result's dtype."""
    image = image_of(input)
    dtype, axes = output_dtype(output, image), axes_of(axes, image.ndim)
    # SciPy's later terms would read what its first one wrote.
    if not axes or (isinstance(output, np.ndarray) and np.may_share_memory(image, output)):
        raise unsupported("a sum of derivatives along no axes, or in place")
    pairs = zip(axes, per_axis(mode, len(axes)), strict=True)
    return functools.reduce(operator.add, (term(image, axis, dtype, each) for axis, each in pairs))


@implements_on_data("scipy.ndimage.laplace")
def _laplace(
    input: Any, output: Any = None, mode: Any = "reflect", cval: Any = 0.0, *, axes: Any = None
) -> Any:
    def term(image: Any, axis: int, dtype: Any, boundary: Any) -> Any:
        return _along_axis(image, [1, -2, 1], axis, dtype, boundary, cval)

    return delivered(_summed_over_axes(term, input, output, mode, axes), output)


def _gaussian_derivatives(
    order: int,
    /,
    input: Any,
    sigma: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    *,
    axes: Any = None,
    truncate: Any = 4.0,
    radius: Any = None,
) -> Any:
    """The length of the gradient for order 1, and the Laplacian for order 2."""
    rank = np.ndim(input)
    if order == 2 and len(chosen := axes_of(axes, rank)) < rank:
        given = dict(zip(chosen, per_axis(sigma, len(chosen)), strict=True))
        sigma = [given.get(axis, 0) for axis in range(rank)]

    def term(image: Any, axis: int, dtype: Any, boundary: Any) -> Any:
        orders = [order * (each == axis) for each in range(rank)]
        found = _gaussian_filter(
            image, sigma, orders, dtype, boundary, cval, truncate, radius=radius
        )
        return found * found if order == 1 else found

    total = _summed_over_axes(term, input, output, mode, axes)
    return delivered(np.sqrt(total).astype(total.dtype) if order == 1 else total, output)


for _name, _order in (("gaussian_gradient_magnitude", 1), ("gaussian_laplace", 2)):
    implements_on_data(f"scipy.ndimage.{_name}")(functools.partial(_gaussian_derivatives, _order))
