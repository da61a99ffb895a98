"""Layers that bring their inputs to a mean of 0 and a variance of 1, and then rescale them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from traceonce import Variable, stop_gradient
from traceonce.nn import initializers
from traceonce.nn._core import KeepsShape
from traceonce.nn._layer import InputShape
from traceonce.nn._options import by_flag, cast, fraction


class _Normalization(KeepsShape):
    def __init__(
        self,
        axis: Any = -1,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not epsilon >= 0:
            raise ValueError(f"epsilon must not be negative, and is {epsilon!r}")
        self.axis, self.epsilon, self.center, self.scale = axis, float(epsilon), center, scale
        self.beta_initializer = initializers.get(beta_initializer)
        self.gamma_initializer = initializers.get(gamma_initializer)

    def build(self, input_shape: InputShape) -> None:
        self._sizes = tuple(input_shape[axis] for axis in self._axes(len(input_shape)))
        self.dtype = np.dtype(np.float32) if self.dtype is None else self.dtype
        self.gamma = self._weight("gamma", self.gamma_initializer) if self.scale else None
        self.beta = self._weight("beta", self.beta_initializer) if self.center else None

    def _weight(self, name: str, initializer: Any, trainable: bool = True) -> Variable:
        return self.add_weight(self._sizes, initializer, trainable=trainable, name=name)

    def _axes(self, rank: int) -> tuple[int, ...]:
        return tuple(sorted(normalize_axis_tuple(self.axis, rank)))

    def _checked(self, inputs: Any) -> Any:
        """The inputs in the dtype to work in. Squares overflow float16."""
        x = cast(inputs, np.promote_types(self.dtype, np.float32))
        for axis, size in zip(self._axes(x.ndim), self._sizes, strict=True):
            if type(x.shape[axis]) is int and x.shape[axis] != size:
                raise ValueError(
                    f"{self.name} was built for size {size} along axis {axis}, "
                    f"and got shape {x.shape}"
                )
        # A size that is open must not turn out to broadcast.
        known = dict(zip(self._axes(x.ndim), self._sizes, strict=True))
        return x.reshape([known.get(axis, size) for axis, size in enumerate(x.shape)])

    def _aligned(self, weight: Any, x: Any) -> Any:
        axes = self._axes(x.ndim)
        shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
        return cast(weight, x.dtype).reshape(shape)

    def _rescaled(self, x: Any, mean: Any, variance: Any) -> Any:
        """A product and a sum for each element. They would cancel if `mean` were large."""
        factor = 1 / np.sqrt(variance + self.epsilon)
        if self.gamma is not None:
            factor = factor * self._aligned(self.gamma, x)
        offset = -mean * factor
        if self.beta is not None:
            offset = offset + self._aligned(self.beta, x)
        return cast(x * factor + offset, self.dtype)


def _moments(x: Any, axes: tuple[int, ...]) -> tuple[Any, Any, Any, Any]:
    """A shift near the mean, then `x - shift`, and the mean and the variance of that.

    The formulas hold for any shift, so no derivative needs to pass through it. That leaves one
    round of sums for the backward pass, and one that cancels nothing for the forward pass.
    """
    shift = stop_gradient(x.mean(axes, keepdims=True))
    shifted = x - shift
    mean = shifted.mean(axes, keepdims=True)
    return shift, shifted, mean, (shifted * shifted).mean(axes, keepdims=True) - mean * mean


class LayerNormalization(_Normalization):
    """Normalises each example over `axis`, which may be several."""

    def call(self, inputs: Any) -> Any:
        x = self._checked(inputs)
        return self._rescaled(*_moments(x, self._axes(x.ndim))[1:])


class BatchNormalization(_Normalization):
    """Normalises each position along `axis` over all the other axes.

    In training it uses the batch's mean and variance, and updates moving averages of them.
    Otherwise, and while it is not `trainable`, it uses those averages.
    """

    def __init__(
        self,
        axis: int = -1,
        momentum: float = 0.99,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        moving_mean_initializer: Any = "zeros",
        moving_variance_initializer: Any = "ones",
        **kwargs: Any,
    ) -> None:
        super().__init__(
            axis, epsilon, center, scale, beta_initializer, gamma_initializer, **kwargs
        )
        self.momentum = fraction(momentum, "momentum")
        self.moving_mean_initializer = initializers.get(moving_mean_initializer)
        self.moving_variance_initializer = initializers.get(moving_variance_initializer)

    def build(self, input_shape: InputShape) -> None:
        super().build(input_shape)
        self.moving_mean = self._weight("moving_mean", self.moving_mean_initializer, False)
        self.moving_variance = self._weight(
            "moving_variance", self.moving_variance_initializer, False
        )

    def call(self, inputs: Any, training: Any = False) -> Any:
        x = self._checked(inputs)
        return by_flag(self.trainable and training, lambda: self._train(x), lambda: self._infer(x))

    def _infer(self, x: Any) -> Any:
        shifted = x - self._aligned(self.moving_mean, x)
        return self._rescaled(shifted, 0.0, self._aligned(self.moving_variance, x))

    def _train(self, x: Any) -> Any:
        others = tuple(axis for axis in range(x.ndim) if axis not in self._axes(x.ndim))
        shift, shifted, mean, variance = _moments(x, others)
        for average, value in (self.moving_mean, shift + mean), (self.moving_variance, variance):
            value = value.reshape(self._sizes)
            average.assign(average * self.momentum + value * (1 - self.momentum))
        return self._rescaled(shifted, mean, variance)
