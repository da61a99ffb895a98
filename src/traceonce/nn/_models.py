"""Layers that are made of layers."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from traceonce import Variable, extend
from traceonce.nn._layer import Derived, InputShape, Layer


class Model(Layer):
    """A layer that can describe the layers in its attributes."""

    @Derived
    def layers(self) -> list[Layer]:
        """The layers that it holds, without those inside them."""
        return _outermost(self)

    def summary(self, print_fn: Callable[[str], Any] = print) -> None:
        """Print each layer's output shape and number of weights, and the totals."""
        rows = [("Layer (type)", "Output shape", "Param #")]
        for layer in _outermost(self):
            shape = "?" if layer.output_shape is None else str(layer.output_shape)
            count = f"{layer.count_params():,}" if layer.built else "unbuilt"
            rows.append((f"{layer.name} ({type(layer).__name__})", shape, count))
        left, middle, right = (max(map(len, column)) for column in zip(*rows, strict=True))
        header, *lines = (f"{a:{left}}   {b:{middle}}   {c:>{right}}" for a, b, c in rows)
        total, trainable = _elements(self._weights()), _elements(self.trainable_variables)
        rule = "-" * len(header)
        for line in (f'Model: "{self.name}"', header, rule, *lines, rule):
            print_fn(line)
        print_fn(f"Total params: {total:,}")
        print_fn(f"Trainable params: {trainable:,}")
        print_fn(f"Non-trainable params: {total - trainable:,}")


def _outermost(model: Model) -> list[Layer]:
    layers: list[Layer] = []
    inner: set[int] = set()
    for module in model.submodules:
        if isinstance(module, Layer) and id(module) not in inner:
            layers.append(module)
            if all(each is not model for each in module.submodules):
                inner.update(map(id, module.submodules))
    return layers


def _elements(variables: Iterable[Variable]) -> int:
    return sum(math.prod(variable.shape) for variable in variables)


class Sequential(Model):
    """Calls layers, or plain functions, one after another."""

    def __init__(self, layers: Sequence[Any] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.layers: list[Any] = []
        for layer in layers or ():
            self.add(layer)

    def add(self, layer: Any) -> None:
        """Put a layer at the end."""
        if not callable(layer) or isinstance(layer, type):
            raise TypeError(f"a Sequential takes layers and functions, not {layer!r}")
        self.layers.append(layer)
        if not self.trainable:
            self.trainable = False

    def build(self, input_shape: InputShape | None = None) -> None:
        """Build the layers ahead of any input, for as long as each can tell its output's shape."""
        for layer in self.layers:
            if input_shape is None or not isinstance(layer, Layer):
                return
            if layer.dtype is None and not layer.built:
                layer.dtype = self.dtype
            layer.build(input_shape)
            input_shape = layer.output_shape = layer.compute_output_shape(input_shape)

    def _build_for(self, inputs: Any) -> None:
        """Each layer builds itself when its input arrives, and so takes that input's dtype."""
        if type(self).build is Sequential.build:
            self.build(None)
        else:
            super()._build_for(inputs)

    def call(self, inputs: Any, training: Any = False) -> Any:
        with self._handing_down(training):
            for layer in self.layers:
                inputs = layer(inputs) if isinstance(layer, Layer) else extend.call(layer, inputs)
        return inputs

    def compute_output_shape(self, input_shape: Any) -> Any:
        for layer in self.layers:
            if input_shape is None or not isinstance(layer, Layer):
                return None
            input_shape = layer.compute_output_shape(input_shape)
        return input_shape
