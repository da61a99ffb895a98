"""Convolution and pooling as functions. Inputs are `(batch, *spatial, channels)`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from traceonce import extend
from traceonce.extend import WindowSpec, as_array, stage, tree_map
from traceonce.nn._options import for_each_axis, slides, static_size


def conv(
    inputs: Any, kernel: Any, strides: Any = 1, padding: Any = "valid", dilation_rate: Any = 1
) -> Any:
    """Correlate inputs with a kernel of shape `(*window, channels // groups, filters)`.

    `padding` is "valid", "same", a number of zeros for every side, or for each spatial axis a
    number or a pair `(before, after)`. The number of groups follows from the shapes.
    """
    rank = _spatial_rank(inputs, kernel)
    return _run(_conv, inputs, kernel, slides=slides(rank, strides, padding, dilation_rate))


def conv2d(
    inputs: Any, kernel: Any, strides: Any = 1, padding: Any = "valid", dilation_rate: Any = 1
) -> Any:
    """`conv` for images of shape `(batch, height, width, channels)`."""
    if np.ndim(inputs) != 4:
        raise ValueError(f"conv2d takes (batch, height, width, channels), not {np.shape(inputs)}")
    return conv(inputs, kernel, strides, padding, dilation_rate)


def depthwise_conv(
    inputs: Any, kernel: Any, strides: Any = 1, padding: Any = "valid", dilation_rate: Any = 1
) -> Any:
    """Correlate each channel alone with a kernel of shape `(*window, channels, multiplier)`."""
    rank = _spatial_rank(inputs, kernel)
    return _run(_depthwise, inputs, kernel, slides=slides(rank, strides, padding, dilation_rate))


def conv_transpose(
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: Any = "valid",
    output_padding: Any = None,
    dilation_rate: Any = 1,
    output_shape: Sequence[Any] | None = None,
) -> Any:
    """The transpose of `conv`, with a kernel of shape `(*window, filters, channels)`.

    With strides, several sizes convolve to the input's. `output_shape` names the spatial sizes,
    or `output_padding` says how much to add to the smallest.
    """
    rank = _spatial_rank(inputs, kernel)
    moves = slides(rank, strides, padding, dilation_rate)
    if output_shape is None:
        output_shape = upsampled(
            np.shape(inputs)[1:-1], np.shape(kernel)[:-2], moves, output_padding
        )
    elif output_padding is not None or len(output_shape) != rank:
        raise ValueError(f"give either output_padding, or an output_shape of {rank} spatial sizes")
    return _run(_conv_transpose, inputs, kernel, tuple(output_shape), slides=moves)


def max_pool(inputs: Any, pool_size: Any, strides: Any = None, padding: Any = "valid") -> Any:
    """The largest value in each window. `strides` defaults to `pool_size`."""
    return _run(_max_pool, inputs, **_pool(inputs, pool_size, strides, padding))


def average_pool(inputs: Any, pool_size: Any, strides: Any = None, padding: Any = "valid") -> Any:
    """The mean of each window, without its padding. `strides` defaults to `pool_size`."""
    return _run(_average_pool, inputs, **_pool(inputs, pool_size, strides, padding))


def _spatial_rank(inputs: Any, kernel: Any = None) -> int:
    rank = np.ndim(inputs)
    if rank < 3:
        raise ValueError(f"inputs must be (batch, *spatial, channels), not {np.shape(inputs)}")
    if kernel is not None and np.ndim(kernel) != rank:
        raise ValueError(
            f"inputs of shape {np.shape(inputs)} need a kernel with {rank} axes, "
            f"not one of shape {np.shape(kernel)}"
        )
    return rank - 2


def upsampled(
    counts: Any, widths: Any, moves: Sequence[WindowSpec], output_padding: Any
) -> list[Any]:
    """The spatial sizes that a transposed convolution gives, as Keras has them."""
    extra: Sequence[int | None] = [None] * len(moves)
    if output_padding is not None:
        extra = for_each_axis(output_padding, len(moves), "output_padding", 0)
    return list(map(_upsampled, moves, counts, widths, extra))


def _upsampled(slide: WindowSpec, count: Any, width: Any, extra: int | None) -> Any:
    if count is None:
        return None
    reach = slide.reach(static_size(width))
    if slide.padding is None and extra is None:
        return count * slide.stride
    if extra is None:
        extra = max(slide.stride - reach, 0) if slide.padding == (0, 0) else 0
    cropped = reach // 2 * 2 if slide.padding is None else sum(slide.padding)
    return (count - 1) * slide.stride + reach - cropped + extra


def _run(body: Callable[..., Any], *data: Any, **settings: Any) -> Any:
    """Trace `body`, or outside `function`, compile it once for each choice of settings."""
    return stage(_with_constants, body, data, settings)


def _with_constants(body: Callable[..., Any], data: Any, settings: dict[str, Any]) -> Any:
    return body(*data, **tree_map(static_size, settings))


def _split(array: Any, groups: Any, each: Any) -> Any:
    return as_array(array).reshape(*np.shape(array)[:-1], groups, each)


def _joined(array: Any) -> Any:
    return array.reshape(*array.shape[:-2], array.shape[-2] * array.shape[-1])


def _groups(channels: Any, each: Any, filters: Any) -> Any:
    """How many groups of `each` channels there are."""
    if any(type(size) is not int for size in (channels, each, filters)):
        return channels // each
    groups = channels // each if each else 1
    if not groups or groups * each != channels or filters % groups:
        raise ValueError(
            f"a kernel from {each} channels to {filters} does not fit inputs with {channels} "
            "channels, in one group or in several"
        )
    return groups


def _conv(inputs: Any, kernel: Any, slides: Sequence[WindowSpec]) -> Any:
    *_, each, filters = map(static_size, np.shape(kernel))
    groups = _groups(static_size(np.shape(inputs)[-1]), each, filters)
    image, kernel = _split(inputs, groups, each), _split(kernel, groups, filters // groups)
    return _joined(extend.convolve(image, kernel, slides))


def _depthwise(inputs: Any, kernel: Any, slides: Sequence[WindowSpec]) -> Any:
    kernel = as_array(kernel).reshape([static_size(size) for size in np.shape(kernel)])
    image, kernel = as_array(inputs)[..., None], kernel[..., None, :, :]
    return _joined(extend.convolve(image, kernel, slides))


def _conv_transpose(inputs: Any, kernel: Any, extents: Any, slides: Sequence[WindowSpec]) -> Any:
    kernel = as_array(kernel).reshape([static_size(size) for size in np.shape(kernel)])
    output, kernel = as_array(inputs)[..., None, :], kernel[..., None, :]
    return _joined(extend.convolve_transposed(output, kernel, slides, extents))


def _pool(inputs: Any, size: Any, strides: Any, padding: Any) -> dict[str, Any]:
    rank = _spatial_rank(inputs)
    widths = for_each_axis(size, rank, "pool_size")
    moves = slides(rank, widths if strides is None else strides, padding)
    if any(max(slide.padding or [0]) >= width for slide, width in zip(moves, widths, strict=True)):
        raise ValueError(f"padding must be less than pool_size {widths}, not {padding!r}")
    return {"widths": widths, "slides": moves}


def _windows(
    inputs: Any, widths: Any, slides: Sequence[WindowSpec], fill: float
) -> tuple[Any, Any]:
    """The windows, and their own axes."""
    windows = extend.windows(inputs, widths, slides, fill)
    return windows, tuple(range(1 + len(widths), 1 + 2 * len(widths)))


def _max_pool(inputs: Any, widths: Any, slides: Sequence[WindowSpec]) -> Any:
    dtype = as_array(inputs).dtype
    lowest = np.iinfo(dtype).min if dtype.kind in "iu" else -np.inf if dtype.kind == "f" else 0
    return np.max(*_windows(inputs, widths, slides, lowest))


def _average_pool(inputs: Any, widths: Any, slides: Sequence[WindowSpec]) -> Any:
    mean = np.mean(*_windows(inputs, widths, slides, 0))
    if all(slide.padding == (0, 0) for slide in slides):
        return mean
    inside = np.ones_like(mean, shape=(1, *np.shape(inputs)[1:-1], 1))
    return mean / np.mean(*_windows(inside, widths, slides, 0))
