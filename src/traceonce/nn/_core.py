"""Dense layers, embeddings, dropout, and layers that only apply a function or a shape."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from traceonce import extend
from traceonce.nn import activations, initializers
from traceonce.nn._layer import InputShape, Layer
from traceonce.nn._options import array, by_flag, cast, floats, positions, whole_number


class Affine(Layer):
    """What layers of the form `activation(product(inputs, kernel) + bias)` share."""

    def __init__(
        self,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.activation, self.use_bias = activations.get(activation), use_bias
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.bias_initializer = initializers.get(bias_initializer)

    def _add_weights(self, kernel_shape: InputShape, outputs: int) -> None:
        self.kernel = self.add_weight(kernel_shape, self.kernel_initializer, name="kernel")
        self.bias = (
            self.add_weight((outputs,), self.bias_initializer, name="bias")
            if self.use_bias
            else None
        )

    def _checked(self, inputs: Any, channels: int) -> Any:
        inputs = cast(inputs, self.kernel.dtype)
        size = inputs.shape[-1] if inputs.shape else None
        if size is None or (type(size) is int and size != channels):
            raise ValueError(
                f"{self.name} was built for inputs with {channels} features, "
                f"and got shape {inputs.shape}"
            )
        return inputs

    def _finish(self, product: Any) -> Any:
        return extend.call(self.activation, product if self.bias is None else product + self.bias)


class Dense(Affine):
    """`activation(inputs @ kernel + bias)`, along the last axis."""

    def __init__(
        self,
        units: int,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        **kwargs: Any,
    ) -> None:
        super().__init__(activation, use_bias, kernel_initializer, bias_initializer, **kwargs)
        self.units = whole_number(units, "units")

    def build(self, input_shape: InputShape) -> None:
        if not input_shape:
            raise ValueError(f"{self.name} needs an input with at least one axis")
        self._add_weights((input_shape[-1], self.units), self.units)

    def call(self, inputs: Any) -> Any:
        return self._finish(self._checked(inputs, self.kernel.shape[0]) @ self.kernel)

    def compute_output_shape(self, input_shape: InputShape) -> InputShape:
        return (*input_shape[:-1], self.units)


class Embedding(Layer):
    """A vector of `output_dim` numbers for each integer from 0 up to `input_dim`."""

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        embeddings_initializer: Any = "uniform",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.input_dim = whole_number(input_dim, "input_dim")
        self.output_dim = whole_number(output_dim, "output_dim")
        self.embeddings_initializer = initializers.get(embeddings_initializer)

    def build(self, input_shape: InputShape | None = None) -> None:
        shape = (self.input_dim, self.output_dim)
        self.embeddings = self.add_weight(shape, self.embeddings_initializer, name="embeddings")

    def call(self, inputs: Any) -> Any:
        ids = positions(inputs, self.input_dim, f"the inputs of {self.name}")
        return np.take(self.embeddings, ids, axis=0)

    def compute_output_shape(self, input_shape: InputShape) -> InputShape:
        return (*input_shape, self.output_dim)


class KeepsShape(Layer):
    def compute_output_shape(self, input_shape: InputShape) -> InputShape:
        return tuple(input_shape)


class Dropout(KeepsShape):
    """In training, zeroes each element with probability `rate`, and scales the rest to make up.

    Elements share a draw along the axes where `noise_shape` is 1. None is the input's size.
    """

    def __init__(
        self,
        rate: float,
        noise_shape: Sequence[int | None] | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(seed=seed, **kwargs)
        if not 0 <= rate < 1:
            raise ValueError(f"rate must be at least 0 and less than 1, not {rate!r}")
        self.rate, self.noise_shape = float(rate), noise_shape

    def build(self, input_shape: InputShape | None = None) -> None:
        from traceonce.random import Generator  # It is slow to import.

        seeds = self._next_seed() or np.random.SeedSequence()
        self.generator = Generator(int(seeds.generate_state(1, np.uint64)[0]) >> 1)

    def call(self, inputs: Any, training: Any = False) -> Any:
        x = floats(inputs)
        return by_flag(training, lambda: self._drop(x), lambda: x) if self.rate else x

    def _drop(self, x: Any) -> Any:
        shape = x.shape
        if self.noise_shape is not None:
            given = enumerate(self.noise_shape, -len(self.noise_shape))
            shape = tuple(x.shape[axis] if size is None else size for axis, size in given)
        is_kept = self.generator.random(shape, dtype=np.float32) >= self.rate
        return np.where(np.broadcast_to(is_kept, x.shape), x / (1 - self.rate), 0)


class Activation(KeepsShape):
    """Applies a function, or one of `nn.activations` by name."""

    def __init__(self, activation: str | Callable[[Any], Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.activation = activations.get(activation)

    def call(self, inputs: Any) -> Any:
        return extend.call(self.activation, inputs)


class ReLU(KeepsShape):
    """`nn.activations.relu`."""

    def __init__(
        self,
        max_value: float | None = None,
        negative_slope: float = 0.0,
        threshold: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.max_value, self.negative_slope, self.threshold = max_value, negative_slope, threshold

    def call(self, inputs: Any) -> Any:
        return activations.relu(inputs, self.negative_slope, self.max_value, self.threshold)


class LeakyReLU(ReLU):
    """`nn.activations.leaky_relu`."""

    def __init__(self, negative_slope: float = 0.3, **kwargs: Any) -> None:
        super().__init__(negative_slope=negative_slope, **kwargs)


class Softmax(KeepsShape):
    """`nn.activations.softmax`."""

    def __init__(self, axis: Any = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = axis

    def call(self, inputs: Any) -> Any:
        return activations.softmax(inputs, self.axis)


class Flatten(Layer):
    """Makes each example one vector."""

    def call(self, inputs: Any) -> Any:
        x = array(inputs)
        return x.reshape(x.shape[0], math.prod(x.shape[1:]))

    def compute_output_shape(self, input_shape: InputShape) -> InputShape:
        return (input_shape[0], _count(input_shape[1:]))


class Reshape(Layer):
    """Gives each example another shape, in which one size may be -1."""

    def __init__(self, target_shape: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.target_shape = tuple(target_shape)

    def call(self, inputs: Any) -> Any:
        x = array(inputs)
        return x.reshape(x.shape[0], *self._resolved(math.prod(x.shape[1:])))

    def compute_output_shape(self, input_shape: InputShape) -> InputShape:
        return (input_shape[0], *self._resolved(_count(input_shape[1:])))

    def _resolved(self, count: Any) -> list[Any]:
        """NumPy cannot work out a -1 for an empty batch."""
        known = max(-math.prod(self.target_shape), 1)
        rest = None if count is None else count // known
        return [rest if size == -1 else size for size in self.target_shape]


def _count(shape: InputShape) -> int | None:
    return None if None in shape else math.prod(shape)
