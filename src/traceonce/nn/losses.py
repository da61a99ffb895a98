"""Losses of `(y_true, y_pred)`. A function gives one for each example, and a class their mean."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce import extend
from traceonce.nn import activations
from traceonce.nn._options import array, cast, floats, fraction, named, positions

__all__ = [
    "BinaryCrossentropy",
    "CategoricalCrossentropy",
    "Huber",
    "Loss",
    "MeanAbsoluteError",
    "MeanSquaredError",
    "SparseCategoricalCrossentropy",
    "binary_crossentropy",
    "categorical_crossentropy",
    "huber",
    "mean_absolute_error",
    "mean_squared_error",
    "sparse_categorical_crossentropy",
]

_LEAST_PROBABILITY = 1e-7


def mean_squared_error(y_true: Any, y_pred: Any) -> Any:
    """The mean of the squared differences along the last axis."""
    y_true, y_pred = _paired(y_true, y_pred)
    return np.square(y_pred - y_true).mean(-1)


def mean_absolute_error(y_true: Any, y_pred: Any) -> Any:
    """The mean of the absolute differences along the last axis."""
    y_true, y_pred = _paired(y_true, y_pred)
    return abs(y_pred - y_true).mean(-1)


def huber(y_true: Any, y_pred: Any, delta: float = 1.0) -> Any:
    """Half the squared error up to `delta`, and a straight line beyond it."""
    y_true, y_pred = _paired(y_true, y_pred)
    gap = y_pred - y_true
    return np.where(abs(gap) <= delta, 0.5 * gap * gap, delta * (abs(gap) - 0.5 * delta)).mean(-1)


def binary_crossentropy(
    y_true: Any,
    y_pred: Any,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Any:
    """For labels from 0 to 1, and the probability of a 1 or its logit."""
    y_true, y_pred = _paired(y_true, y_pred)
    y_true = _smoothed(y_true, label_smoothing, 2)
    if from_logits:
        yes, no = activations.log_sigmoid(y_pred), activations.log_sigmoid(-y_pred)
    else:
        yes, no = _clipped_log(y_pred), _clipped_log(1 - y_pred)
    return -(y_true * yes + (1 - y_true) * no).mean(axis)


def categorical_crossentropy(
    y_true: Any,
    y_pred: Any,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Any:
    """For one-hot or soft labels, and the probabilities of the classes or their logits."""
    if np.ndim(y_true) != np.ndim(y_pred):
        raise ValueError(
            f"labels of shape {np.shape(y_true)} do not fit predictions of shape "
            f"{np.shape(y_pred)}. For class numbers, use the sparse cross-entropy"
        )
    y_true, y_pred = _paired(y_true, y_pred)
    y_true = _smoothed(y_true, label_smoothing, y_pred.shape[axis])
    logs = _log_probabilities(y_pred, from_logits, axis)
    return -(y_true * np.where((y_true == 0) & (logs == -np.inf), 0, logs)).sum(axis)


def sparse_categorical_crossentropy(
    y_true: Any, y_pred: Any, from_logits: bool = False, *, axis: int = -1
) -> Any:
    """For class numbers, and the probabilities of the classes or their logits."""
    logs = np.moveaxis(_log_probabilities(floats(y_pred), from_logits, axis), axis, -1)
    labels = array(y_true)
    labels = labels.astype(np.int64) if labels.dtype.kind in "bf" else labels
    labels = labels.squeeze(-1) if labels.ndim == logs.ndim else labels
    _check_shapes(labels.shape, logs.shape[:-1], logs.shape)
    labels = positions(labels, logs.shape[-1], "labels")
    return -np.take_along_axis(logs, labels[..., None], -1)[..., 0]


def _paired(y_true: Any, y_pred: Any) -> tuple[Any, Any]:
    """Both in one dtype and rank. A column against a vector would broadcast to all pairs."""
    y_pred = floats(y_pred)
    y_true, shape = cast(y_true, y_pred.dtype), y_pred.shape
    if not y_true.ndim:
        return y_true, y_pred
    if y_true.ndim == y_pred.ndim - 1:
        y_true = y_true[..., None]
    elif y_pred.ndim == y_true.ndim - 1:
        y_pred = y_pred[..., None]
    _check_shapes(y_true.shape, y_pred.shape, shape)
    return y_true, y_pred


def _check_shapes(given: tuple[Any, ...], needed: tuple[Any, ...], shown: tuple[Any, ...]) -> None:
    pairs = zip(given, needed, strict=False)
    if len(given) != len(needed) or any(type(a) is type(b) is int and a != b for a, b in pairs):
        raise ValueError(f"labels of shape {given} do not fit predictions of shape {shown}")


def _smoothed(labels: Any, smoothing: float, classes: Any) -> Any:
    if not fraction(smoothing, "label_smoothing"):
        return labels
    return labels * (1 - smoothing) + smoothing / classes


def _clipped_log(probability: Any) -> Any:
    return np.log(np.clip(probability, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY))


def _log_probabilities(y_pred: Any, from_logits: bool, axis: int) -> Any:
    if from_logits:
        return activations.log_softmax(y_pred, axis)
    return _clipped_log(y_pred / y_pred.sum(axis, keepdims=True))


_REDUCTIONS: dict[str | None, Callable[[Any], Any]] = {
    **dict.fromkeys(("sum_over_batch_size", "mean"), np.mean),
    "sum": np.sum,
    **dict.fromkeys(("none", None), activations.linear),
}


class Loss:
    """Weights and reduces what `call` gives. `reduction` may also be "sum" or "none"."""

    __guard_attributes__ = True

    def __init__(self, reduction: str | None = "sum_over_batch_size") -> None:
        named(_REDUCTIONS, reduction, "reduction")
        self.reduction = reduction

    def call(self, y_true: Any, y_pred: Any) -> Any:
        """The loss of each example."""
        raise NotImplementedError(f"{type(self).__name__} must define call(self, y_true, y_pred)")

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        losses = extend.call(self.call, y_true, y_pred)
        if sample_weight is not None:
            weights = cast(sample_weight, losses.dtype)
            weights = weights.squeeze(-1) if weights.ndim == losses.ndim + 1 else weights
            losses = losses * weights.reshape((*weights.shape, *[1] * (losses.ndim - weights.ndim)))
        return _REDUCTIONS[self.reduction](losses)


class MeanSquaredError(Loss):
    """`mean_squared_error`, reduced."""

    def call(self, y_true: Any, y_pred: Any) -> Any:
        return mean_squared_error(y_true, y_pred)


class MeanAbsoluteError(Loss):
    """`mean_absolute_error`, reduced."""

    def call(self, y_true: Any, y_pred: Any) -> Any:
        return mean_absolute_error(y_true, y_pred)


class Huber(Loss):
    """`huber`, reduced."""

    def __init__(self, delta: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.delta = delta

    def call(self, y_true: Any, y_pred: Any) -> Any:
        return huber(y_true, y_pred, self.delta)


class _Crossentropy(Loss):
    def __init__(
        self, from_logits: bool = False, label_smoothing: float = 0.0, axis: int = -1, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.from_logits, self.label_smoothing, self.axis = from_logits, label_smoothing, axis


class BinaryCrossentropy(_Crossentropy):
    """`binary_crossentropy`, reduced."""

    def call(self, y_true: Any, y_pred: Any) -> Any:
        return binary_crossentropy(
            y_true, y_pred, self.from_logits, self.label_smoothing, self.axis
        )


class CategoricalCrossentropy(_Crossentropy):
    """`categorical_crossentropy`, reduced."""

    def call(self, y_true: Any, y_pred: Any) -> Any:
        settings = self.from_logits, self.label_smoothing, self.axis
        return categorical_crossentropy(y_true, y_pred, *settings)


class SparseCategoricalCrossentropy(Loss):
    """`sparse_categorical_crossentropy`, reduced."""

    def __init__(self, from_logits: bool = False, *, axis: int = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.from_logits, self.axis = from_logits, axis

    def call(self, y_true: Any, y_pred: Any) -> Any:
        return sparse_categorical_crossentropy(y_true, y_pred, self.from_logits, axis=self.axis)
