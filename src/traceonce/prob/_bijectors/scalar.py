"""Bijectors of single numbers."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np

from traceonce.extend import error
from traceonce.prob._bijectors.base import Bijector, Identity, Invert
from traceonce.prob._maths import expit, log_expit, neg_abs
from traceonce.prob._parameterized import one_of


class Shift(Identity):
    """`y = x + shift`."""

    shift: Any
    _RANKS: ClassVar = {"shift": 0}

    def __init__(self, shift: Any, *, name: str | None = None) -> None:
        Bijector.__init__(self, name=name, shift=shift)

    def _forward(self, x: Any) -> Any:
        return x + self.shift

    def _inverse(self, y: Any) -> Any:
        return y - self.shift


class Scale(Bijector):
    """`y = scale * x`. Give either `scale` or its logarithm."""

    scale: Any = None
    log_scale: Any = None
    _RANKS: ClassVar = {"scale": 0, "log_scale": 0}
    _is_affine = True

    def __init__(self, scale: Any = None, log_scale: Any = None, *, name: str | None = None):
        super().__init__(name=name, **one_of("Scale", scale=scale, log_scale=log_scale))

    def _forward(self, x: Any) -> Any:
        return x * (np.exp(self.log_scale) if self.scale is None else self.scale)

    def _inverse(self, y: Any) -> Any:
        return y * np.exp(-self.log_scale) if self.scale is None else y / self.scale

    def _log_det(self, x: Any) -> Any:
        return self.log_scale if self.scale is None else np.log(abs(self.scale))


class Exp(Bijector):
    """`y = exp(x)`, onto the positive numbers."""

    def __init__(self, *, name: str | None = None) -> None:
        super().__init__(name=name)

    def _forward(self, x: Any) -> Any:
        return np.exp(x)

    def _inverse(self, y: Any) -> Any:
        return np.log(y)

    def _log_det(self, x: Any) -> Any:
        return x


class Log(Invert):
    """`y = log(x)`."""

    def __init__(self, *, name: str | None = None) -> None:
        super().__init__(Exp(), name=name)


class Softplus(Bijector):
    """`y = low + c * log(1 + exp(x / c))`, where `c` is `hinge_softness`."""

    hinge_softness: Any
    low: Any
    _RANKS: ClassVar = {"hinge_softness": 0, "low": 0}

    def __init__(self, hinge_softness: Any = None, low: Any = None, *, name: str | None = None):
        softness = 1.0 if hinge_softness is None else hinge_softness
        super().__init__(name=name, hinge_softness=softness, low=0.0 if low is None else low)

    def _forward(self, x: Any) -> Any:
        return self.low - self.hinge_softness * log_expit(-x / self.hinge_softness)

    def _inverse(self, y: Any) -> Any:
        height = (y - self.low) / self.hinge_softness
        return self.hinge_softness * (height + np.log(-np.expm1(-height)))

    def _log_det(self, x: Any) -> Any:
        return log_expit(x / self.hinge_softness)


class Sigmoid(Bijector):
    """The logistic function, onto the interval from `low` to `high`: by default, 0 to 1."""

    low: Any
    high: Any
    _RANKS: ClassVar = {"low": 0, "high": 0}

    def __init__(self, low: Any = None, high: Any = None, *, name: str | None = None) -> None:
        if (low is None) != (high is None):
            raise error(ValueError, "Sigmoid takes both low and high, or neither")
        low, high = (0.0, 1.0) if low is None else (low, high)
        super().__init__(name=name, low=low, high=high)

    def _forward(self, x: Any) -> Any:
        # Measured from the nearer end, no rounding can leave the interval.
        gap = (self.high - self.low) * expit(neg_abs(x))
        return np.where(x < 0, self.low + gap, self.high - gap)

    def _inverse(self, y: Any) -> Any:
        return np.log(y - self.low) - np.log(self.high - y)

    def _log_det(self, x: Any) -> Any:
        return np.log(self.high - self.low) + _log_logistic_slope(x)


class Between(Bijector):
    """Onto intervals of which any may lack an end, so that each needs a map of its own kind."""

    low: Any
    high: Any
    _RANKS: ClassVar = {"low": 0, "high": 0}

    def __init__(self, low: Any, high: Any) -> None:
        super().__init__(low=low, high=high)

    def _by_kind(self, both: Any, from_low: Any, from_high: Any, neither: Any) -> Any:
        has_low, has_high = self.low != -np.inf, self.high != np.inf
        return np.where(
            has_low, np.where(has_high, both, from_low), np.where(has_high, from_high, neither)
        )

    def _forward(self, x: Any) -> Any:
        inside = Sigmoid(self.low, self.high)._forward(x)
        return self._by_kind(inside, self.low + np.exp(x), self.high - np.exp(x), x)

    def _inverse(self, y: Any) -> Any:
        inside = Sigmoid(self.low, self.high)._inverse(y)
        return self._by_kind(inside, np.log(y - self.low), np.log(self.high - y), y)

    def _log_det(self, x: Any) -> Any:
        return self._by_kind(Sigmoid(self.low, self.high)._log_det(x), x, x, 0)


class Tanh(Bijector):
    """`y = tanh(x)`, onto the interval from -1 to 1."""

    def __init__(self, *, name: str | None = None) -> None:
        super().__init__(name=name)

    def _forward(self, x: Any) -> Any:
        return np.tanh(x)

    def _inverse(self, y: Any) -> Any:
        return np.arctanh(y)

    def _log_det(self, x: Any) -> Any:
        return math.log(4) + _log_logistic_slope(2 * x)


def _log_logistic_slope(x: Any) -> Any:
    return neg_abs(x) - 2 * np.log1p(np.exp(neg_abs(x)))
