"""Assertions, printing, random numbers and custom gradients."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from traceonce._api import effects
from traceonce._api.custom_rules.decorators import custom_gradient
from traceonce._errors import LoadError
from traceonce._io.tensorflow.conversion.arrays import is_traced, traced
from traceonce._io.tensorflow.conversion.interpreter import CallFrame
from traceonce._io.tensorflow.conversion.registry import converts
from traceonce._io.tensorflow.conversion.resources import CapturedTensor, SavedGradient
from traceonce._io.tensorflow.conversion.unsupported import unsupported_in
from traceonce._io.tensorflow.conversion.values import (
    Shape,
    Size,
    Tensor,
    Tensors,
    Value,
    Values,
    tensor_of,
)
from traceonce._io.tensorflow.format.graphs import GRADIENT, Operation
from traceonce._io.tensorflow.format.tensors import INT64, DType


@converts("Assert")
def _assert(condition: Tensor, *, node: Operation) -> None:
    effects.check(condition, f"the model's assertion failed: {node.attributes['message']}")


class _Formatted(NamedTuple):
    """Words and tensors in turn, to be printed."""

    parts: list[Any]


@converts("StringFormat")
def _format(tensors: Tensors, *, template: str = "%s", placeholder: str = "%s") -> _Formatted:
    first, *rest = template.split(placeholder)
    return _Formatted([first, *(part for pair in zip(tensors, rest, strict=True) for part in pair)])


@converts("PrintV2", has_effect=True)
def _print(text: Value, *, output_stream: str = "stderr", end: str = "\n") -> None:
    if output_stream.startswith("file://"):
        raise LoadError("the model prints to a file, which is refused")
    parts = text.parts if isinstance(text, _Formatted) else [tensor_of(text)]
    effects.print(*parts, sep="", end=end, file=None if output_stream == "stdout" else sys.stderr)


@converts("RandomUniform", has_effect=True)
def _uniform(shape: Shape, *, dtype: DType, frame: CallFrame) -> Tensor:
    draws = frame.model.generator.random(shape, np.result_type(dtype, np.float32))
    return np.minimum(draws.astype(dtype), np.nextafter(dtype.type(1), dtype.type(0)))


@converts("RandomStandardNormal", has_effect=True)
def _normal(shape: Shape, *, dtype: DType, frame: CallFrame) -> Tensor:
    wide = np.result_type(dtype, np.float32)
    return frame.model.generator.standard_normal(shape, wide).astype(dtype)


@converts("RandomUniformInt", has_effect=True)
def _integers(shape: Shape, low: Tensor, high: Tensor, *, frame: CallFrame) -> Tensor:
    return frame.model.generator.integers(low, high, shape).astype(low.dtype)


@converts("Multinomial", has_effect=True)
def _categorical(
    logits: Tensor, count: Size, *, output_dtype: DType = INT64, frame: CallFrame
) -> Tensor:
    noise = frame.model.generator.gumbel(size=(logits.shape[0], count, logits.shape[1]))
    return np.argmax(logits[:, None] + noise, -1).astype(output_dtype)


@converts("IdentityN")
def _identities(values: Values, *, frame: CallFrame, node: Operation) -> Values:
    """A custom gradient passes a function's results and then its arguments through one of these."""
    if GRADIENT not in node.attributes or not is_traced([tensor_of(each) for each in values]):
        return values
    make = frame.model.gradients.get(node.attributes[GRADIENT])
    if make is None and frame.is_in_gradient:
        return values
    gradient = make and make()
    inputs = [tensor_of(each) for each in values]
    floats = [at for at, each in enumerate(inputs) if is_traced(each) and each.dtype.kind == "f"]
    if reason := _why_unusable(gradient):
        pull = _failing_pullback(f"the custom gradient at {node.name} {reason}")
    else:
        assert gradient
        pull = _pullback(gradient, inputs, floats, frame)
    outputs = custom_gradient(lambda *tensors: (tensors, pull))(*(inputs[at] for at in floats))
    replaced = dict(zip(floats, outputs, strict=True))
    return [replaced.get(position, value) for position, value in enumerate(values)]


def _why_unusable(gradient: SavedGradient | None) -> str | None:
    if gradient is None:
        return "was not saved. Save the model again with TensorFlow 2.6 or later"
    found = unsupported_in(gradient.body)
    return f"needs what is not supported: {', '.join(found)}" if found else None


def _failing_pullback(message: str) -> Callable[..., Any]:
    """A rule that raises only if a derivative is taken, so that the model can still be run."""

    def pull(*cotangents: Tensor) -> Sequence[Tensor]:
        effects.check(traced(np.array(False)), message)
        return cotangents

    return pull


def _pullback(
    gradient: SavedGradient, inputs: Tensors, floats: list[int], frame: CallFrame
) -> Callable[..., Any]:
    captured = [
        frame.captured(*c) if isinstance(c, CapturedTensor) else c for c in gradient.captured
    ]

    def pull(*cotangents: Tensor) -> Sequence[Tensor | None]:
        given = dict(zip(floats, cotangents, strict=True))
        count = len(gradient.body.parameters) - len(captured)
        every = [given[at] if at in given else np.zeros_like(inputs[at]) for at in range(count)]
        results = frame.call_gradient(gradient.body, [*every, *captured])
        found = gradient.arrange([tensor_of(each) for each in results])
        return tuple(found[position] for position in floats)

    return pull
