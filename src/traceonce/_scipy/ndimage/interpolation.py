"""`map_coordinates`, and the prefilter that turns samples into the coefficients of B-splines.

See Unser, "Splines: a perfect fit for signal and image processing" (1999).
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from traceonce._frontend.control.scan_map import Rows, scan
from traceonce._numpy.composing import arange, checked, max_size
from traceonce._numpy.registry import is_at_least
from traceonce._numpy.values import as_array, axis_of, error
from traceonce._scipy.ndimage.images import (
    delivered,
    fill_of,
    image_of,
    in_double,
    mode_of,
    output_dtype,
    stored,
)
from traceonce._scipy.partial_values import implements_on_data
from traceonce._scipy.stencils import along, extended, folded, tensor_product

_PREFILTER_MODES = {"reflect": "reflect", "nearest": "reflect", "grid-wrap": "wrap"}
"""How the prefilter extends a line. Every other mode mirrors it."""
_TAP_MODES = {**_PREFILTER_MODES, "nearest": "nearest", "grid-constant": "nearest"}
_MARGIN = 12
"""What SciPy pads an image by, in the modes for which the prefilter has no boundary condition."""
_MEMORY = 48
"""After this many samples, the slowest pole has decayed below the rounding errors."""


def _order_of(order: Any, least: int = 0) -> int:
    if not least <= (degree := operator.index(order)) <= 5:
        raise error(RuntimeError, "spline order not supported")
    return degree


def _basis(offset: Any, order: int) -> list[Any]:
    """The uniform B-splines that are not zero at an offset into a cell, by de Boor's recurrence."""
    if not order:
        return [np.ones_like(offset)]
    values = [1 - offset, offset]
    for degree in range(2, order + 1):
        rising = [(offset + (degree - 1 - at)) * each for at, each in enumerate(values)]
        falling = [((at + 1) - offset) * each for at, each in enumerate(values)]
        sums = [falling[0], *map(operator.add, rising, falling[1:]), rising[-1]]
        values = [each * (1 / degree) for each in sums]
    return values


@functools.cache
def _poles(order: int) -> list[float]:
    """The roots inside the unit circle of the sampled B-spline, largest first."""
    samples = np.trim_zeros(_basis(0.0 if order % 2 else 0.5, order))
    return sorted(float(root) for root in np.roots(samples) if abs(root) < 1)


def _recurrence(first: Any, rows: Any, pole: float, *, reverse: bool) -> Any:
    """`y = row + pole * y` for each row."""

    def step(last: Any, row: Any) -> tuple[Any, Any]:
        return (following := row + pole * last), following

    return scan(step, first, Rows(rows, "lines"), "coefficient", reverse=reverse)[1]


def _decayed(lines: Any, indices: Any, pole: float, mode: str) -> Any:
    """The sum of some rows of the extended lines, weighted by rising powers of the pole."""
    rows = lines[folded(indices, lines.shape[0], mode)]
    return np.sum(rows * along(pole ** np.arange(_MEMORY), 0, lines.ndim), 0)


def _prefiltered(lines: Any, order: int, mode: str) -> Any:
    """Filter along the first axis: for each pole, a causal pass and then an anticausal one."""
    given, n, mode = lines, lines.shape[0], _PREFILTER_MODES.get(mode, "mirror")
    for z in _poles(order):
        lines = lines * ((1 - z) * (1 - 1 / z))
        before = _decayed(lines, -1 - arange(_MEMORY), z, mode)
        if mode == "reflect" and not is_at_least("scipy", 1, 18):
            # There the last term reads the partial sum in place of the first sample, which shows
            # in lines of fewer than about 20 samples.
            far = z ** (1.0 * n)
            partial = before * (1 - far * far) - far / z * (lines[-1] + far * lines[0])
            before = before + (partial - lines[0]) * (far * far / z / (1 - far * far))
        lines = _recurrence(before, lines, z, reverse=False)
        if mode == "wrap":
            after = -z * _decayed(lines, arange(_MEMORY), z, mode)
        elif mode == "reflect":
            after = lines[-1] * (z / (z - 1))
        else:
            after = (lines[max_size(n - 2, 0)] + z * lines[-1]) * (z / (z * z - 1))
        lines = _recurrence(after, -z * lines, z, reverse=True)
    return np.where(n > 1, lines, given)


@implements_on_data("scipy.ndimage.spline_filter1d")
def _spline_filter1d(
    input: Any, order: Any = 3, axis: Any = -1, output: Any = np.float64, mode: Any = "mirror"
) -> Any:
    order, image = _order_of(order), image_of(input)
    dtype, axis = output_dtype(output, image), axis_of(axis, image.ndim)
    if order > 1:
        lines = _prefiltered(np.moveaxis(in_double(image), axis, 0), order, mode_of(mode))
        image = np.moveaxis(lines, 0, axis).copy()
    return delivered(stored(image, dtype), output)


@implements_on_data("scipy.ndimage.spline_filter")
def _spline_filter(
    input: Any, order: Any = 3, output: Any = np.float64, mode: Any = "mirror"
) -> Any:
    order, image = _order_of(order, 2), image_of(input)
    dtype = output_dtype(output, image)
    for axis in range(image.ndim):
        image = _spline_filter1d(image, order, axis, dtype, mode)
    return delivered(image, output)


def _brought_inside(x: Any, size: Any, mode: str) -> Any:
    """Coordinates moved by whole periods and reflections. That decides where a tie rounds to."""
    last = size - 1
    if mode == "wrap":
        period = max_size(last, 1)
        moved = x - period * np.where(x < 0, np.trunc(x / period) - 1, np.trunc(x / period))
    elif mode == "grid-wrap":
        moved = x - size * np.floor(x / size)
    elif mode in ("mirror", "reflect"):
        gap = int(mode == "reflect")
        period = max_size(2 * (last + gap), 1)
        phase = x - period * np.trunc(x / period)
        below = np.where(phase < -(last + gap), phase + period, -phase - gap)
        moved = np.where(x < 0, below, np.where(phase >= size, period - gap - phase, phase))
    else:
        return x
    return np.where((x < 0) | (x > last), np.where(size > 1, moved, 0), x)


def _taps(x: Any, size: Any, order: int, mode: str) -> list[tuple[Any, Any]]:
    """The indices and weights of the coefficients that count at some coordinates."""
    # Further out nothing changes, and the conversion to integers could overflow.
    x = np.clip(x if order % 2 else x + 0.5, -order - 2, size + order + 1)
    cell = np.floor(x)
    first = cell.astype(np.int64) - order // 2
    boundary = _TAP_MODES.get(mode, "mirror")
    weights = _basis(x - cell, order)
    return [(folded(first + at, size, boundary), weight) for at, weight in enumerate(weights)]


def _rounded(values: Any, dtype: Any) -> Any:
    limits = np.iinfo(dtype)
    highest = min(float(limits.max), float(np.nextafter(2.0**63, 0)))
    return np.clip(np.trunc(values + np.where(values > 0, 0.5, -0.5)), float(limits.min), highest)


@implements_on_data("scipy.ndimage.map_coordinates")
def _map_coordinates(
    input: Any,
    coordinates: Any,
    output: Any = None,
    order: Any = 3,
    mode: Any = "constant",
    cval: Any = 0.0,
    prefilter: Any = True,
) -> Any:
    image, points = image_of(input), as_array(coordinates)
    if points.dtype.kind == "c":
        raise error(TypeError, "Complex type not supported")
    if points.ndim < 2:
        raise error(RuntimeError, "input and output rank must be > 0")
    message = "invalid shape for coordinate array"
    points = checked(in_double(points), points.shape[0] == image.ndim, RuntimeError, message)
    along_axes = [points[axis] for axis in range(image.ndim)]
    return resampled(image, along_axes, output, order, mode, cval, prefilter)


def resampled(
    image: Any, points: Sequence[Any], output: Any, order: Any, mode: Any, cval: Any, prefilter: Any
) -> Any:
    """The spline through an image at some points, whose coordinates along each axis broadcast."""
    dtype, mode, cval = output_dtype(output, image), mode_of(mode), fill_of(cval, image)
    order, grid, margin = _order_of(order), in_double(image), 0

    def padded(width: int) -> Any:
        wider = grid
        for axis in range(grid.ndim):
            wider = extended(wider, axis, width, width, mode.removeprefix("grid-"), cval)
        return wider

    if prefilter and order > 1:
        if mode in ("nearest", "grid-constant"):
            grid, margin = padded(_MARGIN), _MARGIN
        grid = _spline_filter(grid, order, grid.dtype, mode)
    if mode == "grid-constant":  # Every tap beyond the edge then reads this border.
        grid, margin = padded(1), margin + 1
    taps, is_inside = [], True
    for axis, size in enumerate(grid.shape):
        x = _brought_inside(points[axis] + margin if margin else points[axis], size, mode)
        is_valid = (x >= 0) & (x <= size - 1) if mode == "constant" else ~np.isnan(x)
        taps.append(_taps(np.where(is_valid, x, 0), size, order, mode))
        is_inside = is_valid & is_inside
    # SciPy takes a coordinate of NaN for one outside, except in the modes that have no outside.
    is_spoilt = mode in ("nearest", "grid-constant") and order > 0 and dtype.kind in "fc"
    values = np.where(is_inside, tensor_product(grid, taps), np.nan if is_spoilt else cval)
    return delivered(stored(values, dtype, lambda each: _rounded(each, dtype)), output)
