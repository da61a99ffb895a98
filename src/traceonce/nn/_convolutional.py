"""Convolution and pooling layers. Inputs are `(batch, *spatial, channels)`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from traceonce.extend import WindowSpec
from traceonce.nn import _spatial
from traceonce.nn._core import Affine
from traceonce.nn._layer import InputShape, Layer
from traceonce.nn._options import array, for_each_axis, margins, slides, whole_number


class _Spatial(Layer):
    _rank: ClassVar[int]

    def __init__(self, *args: Any, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if data_format not in (None, "channels_last"):
            raise ValueError(
                f'data_format must be "channels_last", not {data_format!r}. '
                "Use np.moveaxis(x, 1, -1) on inputs with their channels first"
            )

    def _check_rank(self, shape: InputShape) -> None:
        if len(shape) != self._rank + 2:
            raise ValueError(
                f"{self.name} takes a batch axis, {self._rank} spatial and one of channels, "
                f"and got shape {shape}"
            )

    def _with_rank(self, inputs: Any) -> Any:
        self._check_rank(np.shape(inputs))
        return array(inputs)


def _slid(shape: InputShape, widths: Sequence[int], moves: Sequence[WindowSpec]) -> InputShape:
    """The batch's size, and how many windows there are along each spatial axis."""
    axes = zip(moves, shape[1:-1], widths, strict=True)
    return shape[0], *(size and slide.windows(size, width) for slide, size, width in axes)


class _Conv(_Spatial, Affine):
    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: Any = "valid",
        data_format: str | None = None,
        dilation_rate: Any = 1,
        groups: int = 1,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        **kwargs: Any,
    ) -> None:
        initializers = kernel_initializer, bias_initializer
        super().__init__(activation, use_bias, *initializers, data_format=data_format, **kwargs)
        self.filters, self.groups = whole_number(filters, "filters"), whole_number(groups, "groups")
        if filters % groups:
            raise ValueError(f"{filters} filters cannot be split into {groups} groups")
        self.kernel_size = for_each_axis(kernel_size, self._rank, "kernel_size")
        self.strides = for_each_axis(strides, self._rank, "strides")
        self.dilation_rate = for_each_axis(dilation_rate, self._rank, "dilation_rate")
        self.padding = padding
        if self._rank == 1 and padding == "causal":
            self.padding = (((self.kernel_size[0] - 1) * self.dilation_rate[0], 0),)
        self._slides()

    def _slides(self) -> tuple[WindowSpec, ...]:
        return slides(self._rank, self.strides, self.padding, self.dilation_rate)

    def build(self, input_shape: InputShape) -> None:
        self._check_rank(input_shape)
        self._channels = input_shape[-1]
        if self._channels is None:
            raise ValueError(f"{self.name} needs the number of channels. Give it in the signature")
        self._add_weights((*self.kernel_size, *self._kernel_channels()), self._outputs())

    def _outputs(self) -> int:
        return self.filters

    def _kernel_channels(self) -> tuple[int, int]:
        if self._channels % self.groups:
            raise ValueError(f"{self._channels} channels cannot be split into {self.groups} groups")
        return self._channels // self.groups, self.filters

    def call(self, inputs: Any) -> Any:
        return self._finish(self._convolve(self._checked(self._with_rank(inputs), self._channels)))

    def _convolve(self, x: Any) -> Any:
        x = x.reshape(*x.shape[:-1], self._channels)  # Or an open size would decide the groups.
        return _spatial.conv(x, self.kernel, self.strides, self.padding, self.dilation_rate)

    def compute_output_shape(self, input_shape: InputShape) -> InputShape:
        return (*_slid(input_shape, self.kernel_size, self._slides()), self._outputs())


class Conv1D(_Conv):
    """`nn.conv` along one axis, with a bias and an activation. `padding` may be "causal" too."""

    _rank = 1


class Conv2D(_Conv):
    """`nn.conv` on images, with a bias and an activation."""

    _rank = 2


class Conv3D(_Conv):
    """`nn.conv` on volumes, with a bias and an activation."""

    _rank = 3


class DepthwiseConv2D(_Conv):
    """`nn.depthwise_conv` on images, with a bias and an activation."""

    _rank = 2

    def __init__(
        self,
        kernel_size: Any,
        strides: Any = 1,
        padding: Any = "valid",
        depth_multiplier: int = 1,
        *,
        depthwise_initializer: Any = "glorot_uniform",
        **kwargs: Any,
    ) -> None:
        self.depth_multiplier = whole_number(depth_multiplier, "depth_multiplier")
        fixed: dict[str, Any] = {"groups": 1, "kernel_initializer": depthwise_initializer}
        super().__init__(depth_multiplier, kernel_size, strides, padding, **fixed, **kwargs)

    def _outputs(self) -> int:
        return int(self._channels * self.depth_multiplier)

    def _convolve(self, x: Any) -> Any:
        return _spatial.depthwise_conv(
            x, self.kernel, self.strides, self.padding, self.dilation_rate
        )


class Conv2DTranspose(_Conv):
    """`nn.conv_transpose` on images, with a bias and an activation."""

    _rank = 2

    def __init__(
        self,
        filters: int,
        kernel_size: Any,
        strides: Any = 1,
        padding: Any = "valid",
        output_padding: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(filters, kernel_size, strides, padding, groups=1, **kwargs)
        self.output_padding = output_padding

    def _kernel_channels(self) -> tuple[int, int]:
        return self.filters, self._channels

    def _convolve(self, x: Any) -> Any:
        settings = self.strides, self.padding, self.output_padding, self.dilation_rate
        return _spatial.conv_transpose(x, self.kernel, *settings)

    def compute_output_shape(self, input_shape: InputShape) -> InputShape:
        counts, settings = (
            input_shape[1:-1],
            (self.kernel_size, self._slides(), self.output_padding),
        )
        return (input_shape[0], *_spatial.upsampled(counts, *settings), self.filters)


class _Pooling(_Spatial):
    _pool: ClassVar[staticmethod[..., Any]]

    def __init__(
        self,
        pool_size: Any = 2,
        strides: Any = None,
        padding: Any = "valid",
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format=data_format, **kwargs)
        self.pool_size = for_each_axis(pool_size, self._rank, "pool_size")
        self.strides = for_each_axis(
            pool_size if strides is None else strides, self._rank, "strides"
        )
        self.padding = padding
        slides(self._rank, self.strides, padding)

    def call(self, inputs: Any) -> Any:
        return self._pool(self._with_rank(inputs), self.pool_size, self.strides, self.padding)

    def compute_output_shape(self, input_shape: InputShape) -> InputShape:
        moves = slides(self._rank, self.strides, self.padding)
        return (*_slid(input_shape, self.pool_size, moves), input_shape[-1])


class MaxPooling1D(_Pooling):
    """`nn.max_pool` along one axis."""

    _rank, _pool = 1, staticmethod(_spatial.max_pool)


class MaxPooling2D(_Pooling):
    """`nn.max_pool` on images."""

    _rank, _pool = 2, staticmethod(_spatial.max_pool)


class AveragePooling1D(_Pooling):
    """`nn.average_pool` along one axis."""

    _rank, _pool = 1, staticmethod(_spatial.average_pool)


class AveragePooling2D(_Pooling):
    """`nn.average_pool` on images."""

    _rank, _pool = 2, staticmethod(_spatial.average_pool)


class _GlobalPooling(_Spatial):
    _reduce: ClassVar[Callable[..., Any]]

    def __init__(
        self, data_format: str | None = None, keepdims: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(data_format=data_format, **kwargs)
        self.keepdims = keepdims

    def call(self, inputs: Any) -> Any:
        axes = tuple(range(1, self._rank + 1))
        return self._reduce(self._with_rank(inputs), axes, keepdims=self.keepdims)

    def compute_output_shape(self, input_shape: InputShape) -> InputShape:
        return (input_shape[0], *[1] * (self._rank * self.keepdims), input_shape[-1])


class GlobalMaxPooling1D(_GlobalPooling):
    """Each channel's largest value along a sequence."""

    _rank, _reduce = 1, staticmethod(np.max)


class GlobalMaxPooling2D(_GlobalPooling):
    """Each channel's largest value in an image."""

    _rank, _reduce = 2, staticmethod(np.max)


class GlobalAveragePooling1D(_GlobalPooling):
    """Each channel's mean along a sequence."""

    _rank, _reduce = 1, staticmethod(np.mean)


class GlobalAveragePooling2D(_GlobalPooling):
    """Each channel's mean over an image."""

    _rank, _reduce = 2, staticmethod(np.mean)


class ZeroPadding2D(_Spatial):
    """Surrounds images with zeros: one number, or for each axis a number or `(before, after)`."""

    _rank = 2

    def __init__(self, padding: Any = 1, data_format: str | None = None, **kwargs: Any) -> None:
        super().__init__(data_format=data_format, **kwargs)
        self.padding = margins(self._rank, padding)

    def call(self, inputs: Any) -> Any:
        return np.pad(self._with_rank(inputs), ((0, 0), *self.padding, (0, 0)))

    def compute_output_shape(self, input_shape: InputShape) -> InputShape:
        return (*_slid(input_shape, (1, 1), slides(2, 1, self.padding)), input_shape[-1])
