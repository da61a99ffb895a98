"""Resizing and patches of `(batch, height, width, channels)`. Axes are resized apart."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from traceonce._errors import LoadError
from traceonce._io.tensorflow.conversion.arrays import as_scalar, counting, most, traced
from traceonce._io.tensorflow.conversion.registry import converts
from traceonce._io.tensorflow.conversion.values import Shape, Tensor
from traceonce._io.tensorflow.ops.shapes import pad

_CUBIC_STEPS = 1024
"""TensorFlow takes its cubic weights from a table with this many entries."""


def _float(size: Any) -> Tensor:
    return as_scalar(size, np.float32)


def _spacing(old: Any, new: Any, align_corners: bool) -> Tensor:
    """The distance between new pixels, in old ones. Its rounding decides which are picked."""
    usual = _float(old) / _float(new)
    return (
        np.where(new > 1, _float(old - 1) / _float(most(new - 1, 1)), usual)
        if align_corners
        else usual
    )


def _pick(x: Tensor, axis: int, positions: Tensor) -> Tensor:
    last = x.shape[axis] - 1
    return np.take(traced(x), np.clip(positions.astype(np.int64), 0, last), axis)


def _spread(weights: Tensor, axis: int) -> Tensor:
    return weights[(..., *[None] * (3 - axis))]


def _nearest(x: Tensor, axis: int, centres: Tensor, is_aligned: bool, is_centred: bool) -> Tensor:
    if not is_aligned:
        return _pick(x, axis, np.floor(centres))
    whole = np.floor(centres)
    return _pick(x, axis, whole + (centres - whole >= 0.5))


def _linear(x: Tensor, axis: int, centres: Tensor, is_aligned: bool, is_centred: bool) -> Tensor:
    places = centres - 0.5 * is_centred
    below, above = (
        _pick(x, axis, round(places)).astype(np.float32) for round in (np.floor, np.ceil)
    )
    return below + (above - below) * _spread(places - np.floor(places), axis)


def _keys_cubic(distance: Tensor, slope: float = -0.5) -> Tensor:
    near = ((slope + 2) * distance - (slope + 3)) * distance * distance + 1
    far = slope * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _cubic(x: Tensor, axis: int, centres: Tensor, is_aligned: bool, is_centred: bool) -> Tensor:
    places = centres - 0.5 * is_centred
    whole = np.floor(places)
    part = np.rint((places - whole) * _CUBIC_STEPS) / _CUBIC_STEPS
    total, weights = 0, 0
    for shift in (-1, 0, 1, 2):
        weight = _keys_cubic(abs(part - shift), -0.5 if is_centred else -0.75)
        if is_centred:  # Pixels beyond the edge are left out, where otherwise the edge repeats.
            weight = weight * ((whole + shift >= 0) & (whole + shift < _float(x.shape[axis])))
        total = total + _pick(x, axis, whole + shift).astype(np.float32) * _spread(weight, axis)
        weights = weights + weight
    return total / _spread(weights, axis)


def _resizing(resample: Callable[..., Any]) -> Callable[..., Any]:
    def convert(
        x: Tensor, size: Shape, *, align_corners: bool = False, half_pixel_centers: bool = False
    ) -> Tensor:
        for axis, new in zip((1, 2), size, strict=True):
            steps = counting(new).astype(np.float32) + np.float32(0.5 * half_pixel_centers)
            centres = steps * _spacing(x.shape[axis], new, align_corners)
            x = resample(x, axis, centres, align_corners, half_pixel_centers)
        return x

    return convert


converts("ResizeNearestNeighbor")(_resizing(_nearest))
converts("ResizeBilinear")(_resizing(_linear))
converts("ResizeBicubic")(_resizing(_cubic))


def _weighted(x: Tensor, axis: int, weights: Tensor) -> Tensor:
    """Resample by a matrix with a row for each new pixel."""
    return np.moveaxis(np.moveaxis(x.astype(np.float32), axis, -1) @ weights.T, -1, axis)


@converts("ResizeArea")
def _resize_by_area(x: Tensor, size: Shape, *, align_corners: bool = False) -> Tensor:
    for axis, new in zip((1, 2), size, strict=True):
        old, spacing = x.shape[axis], _spacing(x.shape[axis], new, align_corners)
        starts = counting(new).astype(np.float32)[:, None] * spacing
        lefts = counting(old).astype(np.float32)
        rights = np.where(lefts + 1 < _float(old), lefts + 1, np.inf)  # The last pixel goes on.
        overlaps = np.minimum(starts + spacing, rights) - np.maximum(starts, lefts)
        x = _weighted(x, axis, np.maximum(overlaps, 0) / spacing)
    return x


def _lanczos(radius: int) -> Callable[[Tensor], Tensor]:
    return lambda d: np.where(d > radius, 0, np.sinc(d) * np.sinc(d / radius))


def _mitchell_cubic(d: Tensor) -> Tensor:
    near, far = (7 / 6 * d - 2) * d * d + 8 / 9, ((-7 / 18 * d + 2) * d - 10 / 3) * d + 16 / 9
    return np.where(d < 1, near, np.where(d < 2, far, 0))


_KERNELS: dict[str, Callable[[Tensor], Tensor]] = {
    "box": lambda d: np.heaviside(0.5 - d, np.float32(0.5)),
    "gaussian": lambda d: np.where(d < 1.5, np.exp(-2 * d * d), 0),
    "keyscubic": _keys_cubic,
    "lanczos1": _lanczos(1),
    "lanczos3": _lanczos(3),
    "lanczos5": _lanczos(5),
    "mitchellcubic": _mitchell_cubic,
    "triangle": lambda d: np.maximum(1 - d, 0),
}


@converts("ScaleAndTranslate")
def _resize_by_kernel(
    x: Tensor,
    size: Shape,
    scales: Tensor,
    shifts: Tensor,
    *,
    kernel_type: str = "lanczos3",
    antialias: bool = True,
) -> Tensor:
    if kernel_type.lower() not in _KERNELS:
        raise LoadError(f"the resizing kernel {kernel_type!r} is not supported")
    for axis, new, scale, shift in zip((1, 2), size, scales, shifts, strict=True):
        old = x.shape[axis]
        centres = (counting(new).astype(np.float32)[:, None] + 0.5) * (1 / scale) - shift / scale
        distances = abs(counting(old).astype(np.float32) + 0.5 - centres)
        weights = _KERNELS[kernel_type.lower()](
            distances * (np.minimum(scale, 1) if antialias else 1)
        )
        totals = weights.sum(1, keepdims=True)
        is_inside = (centres >= 0) & (centres <= _float(old)) & (totals != 0)
        x = _weighted(x, axis, np.where(is_inside, weights / totals, 0))
    return x


@converts("ExtractImagePatches")
def _patches(
    x: Tensor, *, ksizes: Sequence[int], strides: Sequence[int], rates: Sequence[int], padding: str
) -> Tensor:
    reaches = [(ksizes[axis] - 1) * rates[axis] + 1 for axis in (1, 2)]
    if padding == "SAME":
        margins = []
        for size, step, reach in zip(x.shape[1:3], strides[1:3], reaches, strict=True):
            missing = most((size - 1) // step * step + reach - size, 0)
            margins += [missing // 2, missing - missing // 2]
        x = pad(x, [0, 0, *margins, 0, 0])
    windows = np.lib.stride_tricks.sliding_window_view(x, reaches, (1, 2))
    windows = windows[:, :: strides[1], :: strides[2], :, :: rates[1], :: rates[2]]
    depth = ksizes[1] * ksizes[2] * x.shape[3]
    return np.moveaxis(windows, 3, -1).reshape(*windows.shape[:3], depth)
