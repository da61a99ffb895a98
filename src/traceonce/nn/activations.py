"""Activation functions. Layers also take them by name.

Each is smooth to every order wherever its formula is, and neither it nor its derivatives overflow.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce import stop_gradient
from traceonce.nn._options import floats, named

__all__ = [
    "elu",
    "exponential",
    "gelu",
    "get",
    "hard_sigmoid",
    "leaky_relu",
    "linear",
    "log_sigmoid",
    "log_softmax",
    "mish",
    "relu",
    "relu6",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "softsign",
    "swish",
    "tanh",
]


def get(activation: str | Callable[[Any], Any] | None) -> Callable[[Any], Any]:
    """The function of this name. A function is returned as it is, and None means `linear`."""
    if callable(activation):
        return activation
    return named(_BY_NAME, activation or "linear", "activation")


def linear(x: Any) -> Any:
    """`x` itself."""
    return x


def relu(
    x: Any, negative_slope: float = 0.0, max_value: float | None = None, threshold: float = 0.0
) -> Any:
    """`x` above the threshold, up to `max_value`, and `negative_slope * (x - threshold)` below."""
    x = floats(x)
    below = negative_slope * (x - threshold) if negative_slope else 0
    y = np.where(x <= threshold, below, x)
    return y if max_value is None else np.where(y >= max_value, max_value, y)


def relu6(x: Any) -> Any:
    """`x` clipped to between 0 and 6."""
    return relu(x, max_value=6)


def leaky_relu(x: Any, negative_slope: float = 0.2) -> Any:
    """`x` where it is positive, and `negative_slope * x` elsewhere."""
    return relu(x, negative_slope)


def elu(x: Any, alpha: float = 1.0) -> Any:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    x = floats(x)
    return np.where(x > 0, x, alpha * np.expm1(np.where(x > 0, 0, x)))


def selu(x: Any) -> Any:
    """The scaled `elu` that keeps a mean of 0 and a variance of 1 (Klambauer et al., 2017)."""
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


def sigmoid(x: Any) -> Any:
    """`1 / (1 + exp(-x))`."""
    x = floats(x)
    decay = _decay(x)
    return np.where(x < 0, decay, 1) / (1 + decay)


def hard_sigmoid(x: Any) -> Any:
    """`x / 6 + 0.5` clipped to between 0 and 1."""
    return relu6(floats(x) + 3) / 6


def softplus(x: Any) -> Any:
    """`log(1 + exp(x))`."""
    x = floats(x)
    return np.where(x < 0, 0, x) + np.log1p(_decay(x))


def log_sigmoid(x: Any) -> Any:
    """`log(sigmoid(x))`."""
    return -softplus(-floats(x))


def softsign(x: Any) -> Any:
    """`x / (1 + |x|)`."""
    x = floats(x)
    return x / (1 + abs(x))


def silu(x: Any) -> Any:
    """`x * sigmoid(x)`, also called `swish`."""
    return floats(x) * sigmoid(x)


swish = silu


def mish(x: Any) -> Any:
    """`x * tanh(softplus(x))`."""
    return floats(x) * np.tanh(softplus(x))


def gelu(x: Any, approximate: bool = False) -> Any:
    """`x` times the normal distribution function, or the usual approximation by `tanh`."""
    x = floats(x)
    if approximate:
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    from scipy.special import erfc

    return 0.5 * x * erfc(x * -math.sqrt(0.5)).astype(x.dtype)


def tanh(x: Any) -> Any:
    """The hyperbolic tangent."""
    return np.tanh(floats(x))


def exponential(x: Any) -> Any:
    """`exp(x)`."""
    return np.exp(floats(x))


def softmax(x: Any, axis: Any = -1) -> Any:
    """`exp(x)`, scaled to sum to 1 along an axis."""
    powers = np.exp(_shifted(x, axis))
    return powers / powers.sum(axis, keepdims=True)


def log_softmax(x: Any, axis: Any = -1) -> Any:
    """`log(softmax(x))`."""
    x = _shifted(x, axis)
    return x - np.log(np.exp(x).sum(axis, keepdims=True))


def _decay(x: Any) -> Any:
    """`exp(-|x|)`, with the derivatives of the positive side at 0."""
    return np.exp(np.where(x < 0, x, -x))


def _shifted(x: Any, axis: Any) -> Any:
    x = floats(x)
    return x - stop_gradient(x.max(axis, keepdims=True))


_BY_NAME: dict[str, Callable[[Any], Any]] = {
    name: globals()[name] for name in __all__ if name != "get"
}
