"""Shifts, zooms, rotations and affine maps, as the coordinates at which to resample an image.

Whether a point on the edge counts as inside depends on rounding, so the sums keep SciPy's order.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from traceonce._numpy.composing import arange, checked, max_size
from traceonce._numpy.registry import unsupported
from traceonce._numpy.values import axes_of, error
from traceonce._scipy.ndimage.images import image_of, in_double, per_axis
from traceonce._scipy.ndimage.interpolation import resampled
from traceonce._scipy.partial_values import concrete, implements_on_data, refusing
from traceonce._scipy.stencils import along


def _pixels(shape: Sequence[Any]) -> list[Any]:
    """The coordinates of an output's pixels along each axis, which broadcast."""
    return [along(arange(size) * 1.0, axis, len(shape)) for axis, size in enumerate(shape)]


def _real(values: Any) -> Any:
    if (values := in_double(values)).dtype.kind == "c":
        raise unsupported("a complex transformation of an image")
    return values


def _numbers(values: Any, count: int) -> list[Any]:
    """A number for each axis."""
    numbers = list(map(_real, per_axis(values, count)))
    if any(each.ndim for each in numbers):
        raise unsupported("a transformation of an image by arrays in place of numbers")
    return numbers


@implements_on_data("scipy.ndimage.shift")
def _shift(
    input: Any,
    shift: Any,
    output: Any = None,
    order: Any = 3,
    mode: Any = "constant",
    cval: Any = 0.0,
    prefilter: Any = True,
) -> Any:
    image = image_of(input)
    points = list(map(operator.sub, _pixels(image.shape), _numbers(shift, image.ndim)))
    return resampled(image, points, output, order, mode, cval, prefilter)


@implements_on_data("scipy.ndimage.zoom")
def _zoom(
    input: Any,
    zoom: Any,
    output: Any = None,
    order: Any = 3,
    mode: Any = "constant",
    cval: Any = 0.0,
    prefilter: Any = True,
    *,
    grid_mode: Any = False,
) -> Any:
    image = image_of(input)
    factors = [float(concrete(x, "a zoom factor")) for x in _numbers(zoom, image.ndim)]
    if grid_mode and mode in ("constant", "wrap"):
        raise unsupported(f"a zoom with grid_mode in the mode {mode!r}")
    if prefilter and all(factor == 1 for factor in factors):  # SciPy's versions differ there.
        raise unsupported("a zoom by 1")
    shape = [max_size(round(n * factor), 0) for n, factor in zip(image.shape, factors, strict=True)]
    points = []
    for x, old, new in zip(_pixels(shape), image.shape, shape, strict=True):
        image = refusing(new == 0, image, "a zoom to an empty image")
        points.append(
            (x + 0.5) * (old / max_size(new, 1)) - 0.5
            if grid_mode
            else x * ((old - 1) / max_size(new - 1, 1))
        )
    return resampled(image, points, output, order, mode, cval, prefilter)


@implements_on_data("scipy.ndimage.affine_transform")
def _affine_transform(
    input: Any,
    matrix: Any,
    offset: Any = 0.0,
    output_shape: Any = None,
    output: Any = None,
    order: Any = 3,
    mode: Any = "constant",
    cval: Any = 0.0,
    prefilter: Any = True,
) -> Any:
    image, matrix = image_of(input), _real(matrix)
    if output_shape is None:
        output_shape = output.shape if isinstance(output, np.ndarray) else image.shape
    pixels, rank = _pixels(list(output_shape)), image.ndim
    if matrix.ndim != 2 or len(pixels) != rank:
        raise unsupported("an affine transformation by a vector, or to another rank,")
    sides = tuple(map(operator.index, matrix.shape))
    if sides == (rank + 1, rank + 1):
        message = "the last row of a homogeneous matrix must be (0, ..., 0, 1)"
        matrix = checked(matrix, matrix[rank] == np.eye(rank + 1)[rank], ValueError, message)
    elif sides not in ((rank, rank), (rank, rank + 1)):
        raise error(RuntimeError, "affine matrix has wrong number of rows or columns")
    offsets = _numbers(offset if sides[1] == rank else matrix[:rank, rank], rank)
    points = [
        functools.reduce(operator.add, map(operator.mul, pixels, matrix[axis, :rank]), start)
        for axis, start in enumerate(offsets)
    ]
    return resampled(image, points, output, order, mode, cval, prefilter)


@implements_on_data("scipy.ndimage.rotate")
def _rotate(
    input: Any,
    angle: Any,
    axes: Any = (1, 0),
    reshape: Any = True,
    output: Any = None,
    order: Any = 3,
    mode: Any = "constant",
    cval: Any = 0.0,
    prefilter: Any = True,
) -> Any:
    from scipy.special import cosdg, sindg

    image, shape = image_of(input), np.shape(input)
    if image.ndim != 2 or len(axes_of(tuple(axes), 2)) != 2 or np.ndim(angle):
        raise unsupported("rotating anything but a 2-D image by one angle")
    if reshape:
        angle = concrete(angle, "the shape of a rotated image, which reshape=False would keep,")
    cosine, sine = cosdg(angle), sindg(angle)
    matrix = np.stack([np.stack([cosine, sine]), np.stack([-sine, cosine])])
    if reshape:
        spans = abs(matrix).tolist()
        shape = tuple(max_size(int(a * shape[0] + b * shape[1] + 0.5), 0) for a, b in spans)
    middle, moved = ((np.stack(each) - 1) / 2 for each in (image.shape, shape))
    offset = middle - matrix @ moved
    return _affine_transform(image, matrix, offset, shape, output, order, mode, cval, prefilter)
