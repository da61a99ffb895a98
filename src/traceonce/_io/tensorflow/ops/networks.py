"""Convolution, pooling, normalisation and losses."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from traceonce import nn
from traceonce._api.derivatives.forward import stop_gradient
from traceonce._errors import LoadError
from traceonce._io.tensorflow.conversion.arrays import conformed, counting, not_negative, traced
from traceonce._io.tensorflow.conversion.registry import converts
from traceonce._io.tensorflow.conversion.values import Ints, Shape, Tensor
from traceonce._io.tensorflow.ops.shapes import pad, pairs_of, window

Numbers = Sequence[int]


class DataFormat:
    """Where an op has its channels. `nn` has them last."""

    def __init__(self, data_format: str) -> None:
        if "_" in data_format:
            raise LoadError(f"the data format {data_format} is not supported")
        self._is_first = data_format.startswith("NC")

    def to_last(self, x: Tensor) -> Tensor:
        return np.moveaxis(x, 1, -1) if self._is_first else x

    def from_last(self, x: Tensor) -> Tensor:
        return np.moveaxis(x, -1, 1) if self._is_first else x

    def spatial(self, each_axis: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(each_axis[2:] if self._is_first else each_axis[1:-1])

    def padding(self, padding: str, explicit: Numbers) -> Any:
        return self.spatial(pairs_of(list(explicit))) if padding == "EXPLICIT" else padding


@converts("BiasAdd BiasAddV1")
def _add_bias(x: Tensor, bias: Tensor, *, data_format: str = "NHWC") -> Tensor:
    layout = DataFormat(data_format)
    x = conformed(layout.to_last(x), [None] * (x.ndim - 1) + [*bias.shape], "the input of BiasAdd")
    return layout.from_last(x + bias)


def _convolution(convolve: Callable[..., Any], usual_format: str) -> Callable[..., Any]:
    undilated = (1,) * len(usual_format)

    def convert(
        x: Tensor,
        kernel: Tensor,
        *,
        strides: Numbers,
        padding: str,
        explicit_paddings: Numbers = (),
        data_format: str = usual_format,
        dilations: Numbers = undilated,
    ) -> Tensor:
        layout = DataFormat(data_format)
        y = convolve(
            layout.to_last(x),
            kernel,
            strides=layout.spatial(strides),
            padding=layout.padding(padding, explicit_paddings),
            dilation_rate=layout.spatial(dilations),
        )
        return layout.from_last(y)

    return convert


def _transposed_convolution(usual_format: str) -> Callable[..., Any]:
    undilated = (1,) * len(usual_format)

    def convert(
        shape: Shape,
        kernel: Tensor,
        x: Tensor,
        *,
        strides: Numbers,
        padding: str,
        explicit_paddings: Numbers = (),
        data_format: str = usual_format,
        dilations: Numbers = undilated,
    ) -> Tensor:
        layout = DataFormat(data_format)
        y = nn.conv_transpose(
            layout.to_last(x),
            kernel,
            strides=layout.spatial(strides),
            padding=layout.padding(padding, explicit_paddings),
            dilation_rate=layout.spatial(dilations),
            output_shape=layout.spatial(shape) if len(shape) == x.ndim else shape,
        )
        y = layout.from_last(y)
        return conformed(y, shape, "a transposed convolution") if len(shape) == x.ndim else y

    return convert


def _pooling(pool: Callable[..., Any], usual_format: str) -> Callable[..., Any]:
    def convert(
        x: Tensor,
        *,
        ksize: Numbers,
        strides: Numbers,
        padding: str,
        explicit_paddings: Numbers = (),
        data_format: str = usual_format,
    ) -> Tensor:
        layout = DataFormat(data_format)
        widths, steps = layout.spatial(ksize), layout.spatial(strides)
        if (math.prod(widths), math.prod(steps)) != (math.prod(ksize), math.prod(strides)):
            raise LoadError("pooling across channels or across the batch is not supported")
        margins = layout.padding(padding, explicit_paddings)
        return layout.from_last(pool(layout.to_last(x), widths, steps, margins))

    return convert


converts("Conv2D")(_convolution(nn.conv, "NHWC"))
converts("Conv3D")(_convolution(nn.conv, "NDHWC"))
converts("DepthwiseConv2dNative")(_convolution(nn.depthwise_conv, "NHWC"))
converts("Conv2DBackpropInput")(_transposed_convolution("NHWC"))
converts("Conv3DBackpropInputV2")(_transposed_convolution("NDHWC"))
converts("AvgPool")(_pooling(nn.average_pool, "NHWC"))
converts("AvgPool3D")(_pooling(nn.average_pool, "NDHWC"))
converts("MaxPool3D")(_pooling(nn.max_pool, "NDHWC"))
_max_pool = converts("MaxPool")(_pooling(nn.max_pool, "NHWC"))


@converts("MaxPoolV2")
def _max_pool_by(
    x: Tensor, widths: Ints, strides: Ints, *, padding: str, data_format: str = "NHWC"
) -> Tensor:
    return _max_pool(x, ksize=widths, strides=strides, padding=padding, data_format=data_format)


@converts("SpaceToBatchND")
def _space_to_batch(x: Tensor, block: Ints, margins: Shape) -> Tensor:
    count = len(block)
    x = pad(x, [0, 0, *margins] + [0, 0] * (x.ndim - count - 1))
    batch, rest = x.shape[0], x.shape[count + 1 :]
    outer = [size // each for size, each in zip(x.shape[1:], block, strict=False)]
    x = x.reshape(batch, *(size for pair in zip(outer, block, strict=True) for size in pair), *rest)
    x = np.moveaxis(x, range(2, 2 * count + 1, 2), range(count))
    return x.reshape(math.prod(block) * batch, *outer, *rest)


@converts("BatchToSpaceND")
def _batch_to_space(x: Tensor, block: Ints, crops: Shape) -> Tensor:
    count, batch = len(block), x.shape[0] // math.prod(block)
    whole = [size * each for size, each in zip(x.shape[1:], block, strict=False)]
    rest = x.shape[count + 1 :]
    x = np.moveaxis(
        x.reshape(*block, batch, *x.shape[1:]), range(count), range(2, 2 * count + 1, 2)
    )
    x = x.reshape(batch, *whole, *rest)
    for axis, (before, after) in enumerate(pairs_of(crops), 1):
        x = window(x, axis, before, x.shape[axis] - before - after)
    return x


@converts("SpaceToDepth")
def _space_to_depth(x: Tensor, *, block_size: int, data_format: str = "NHWC") -> Tensor:
    layout, side = DataFormat(data_format), block_size
    batch, height, width, channels = (x := layout.to_last(x)).shape
    x = x.reshape(batch, height // side, side, width // side, side, channels).swapaxes(2, 3)
    return layout.from_last(x.reshape(*x.shape[:3], side * side * channels))


@converts("DepthToSpace")
def _depth_to_space(x: Tensor, *, block_size: int, data_format: str = "NHWC") -> Tensor:
    layout, side = DataFormat(data_format), block_size
    batch, height, width, channels = (x := layout.to_last(x)).shape
    x = x.reshape(batch, height, width, side, side, channels // side**2).swapaxes(2, 3)
    return layout.from_last(x.reshape(batch, height * side, width * side, x.shape[-1]))


@converts(
    "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3",
    outputs="y batch_mean batch_variance reserve_space_1 reserve_space_2 reserve_space_3",
)
def _normalise_batch(
    x: Tensor,
    scale: Tensor,
    offset: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 0.0001,
    exponential_avg_factor: float = 1.0,
    data_format: str = "NHWC",
    is_training: bool = True,
) -> tuple[Tensor, ...]:
    layout, kept = DataFormat(data_format), (mean, variance)
    wide = layout.to_last(x).astype(scale.dtype)
    if is_training:
        axes, count = tuple(range(x.ndim - 1)), math.prod(wide.shape[:-1])
        mean, variance = wide.mean(axes), wide.var(axes)
        found = mean, variance * (count / np.maximum(count - 1, 1)).astype(scale.dtype)
        rate = exponential_avg_factor
        new = [b if rate == 1 else a + rate * (b - a) for a, b in zip(kept, found, strict=True)]
        kept = new[0], new[1]
    else:
        mean, variance = stop_gradient(kept)
    y = (wide - mean) * (scale / np.sqrt(variance + epsilon)) + offset
    return layout.from_last(y.astype(x.dtype)), *kept, mean, variance, mean[:0]


@converts("LRN")
def _normalise_locally(
    x: Tensor, *, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5
) -> Tensor:
    squares = pad(x * x, [0] * 6 + [depth_radius] * 2)
    windows = np.lib.stride_tricks.sliding_window_view(squares, 2 * depth_radius + 1, -1)
    return x * (bias + alpha * windows.sum(-1)) ** -beta


@converts("Softmax")
def _softmax(x: Tensor) -> Tensor:
    return nn.softmax(x)


@converts("LogSoftmax")
def _log_softmax(x: Tensor) -> Tensor:
    return nn.log_softmax(x)


@converts("SoftmaxCrossEntropyWithLogits", outputs="loss backprop")
def _cross_entropy(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    return -np.sum(labels * nn.log_softmax(logits), -1), nn.softmax(logits) - labels


@converts("SparseSoftmaxCrossEntropyWithLogits", outputs="loss backprop")
def _sparse_cross_entropy(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    chosen = not_negative(traced(labels))[:, None]
    loss = -np.take_along_axis(traced(nn.log_softmax(logits)), chosen, 1)[:, 0]
    return loss, nn.softmax(logits) - (chosen == counting(logits.shape[1]))
