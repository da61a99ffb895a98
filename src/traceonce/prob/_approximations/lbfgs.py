"""Climbs a function by L-BFGS."""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Function = Callable[[np.ndarray], tuple[Any, np.ndarray]]
"""Gives a value and its gradient. The value is -inf wherever either is not finite."""

_MEMORY = 20
_ARMIJO, _CURVATURE = 1e-4, 0.9
_LINE_TRIALS = 60


class Iterate(NamedTuple):
    position: np.ndarray
    value: float
    gradient: np.ndarray


def ascend(function: Function, start: np.ndarray, steps: int, tolerance: float) -> Iterate:
    """Climb until the gradient is within `tolerance`, no step helps, or the steps are spent.

    SciPy's L-BFGS gives up when a trial has no finite value, as is usual far from a mode.
    """
    point = Iterate(start, *function(start))
    history: collections.deque[tuple[np.ndarray, np.ndarray]] = collections.deque(maxlen=_MEMORY)
    for _ in range(steps):
        if not np.abs(point.gradient).max() > tolerance:
            break
        after = _line_search(function, point, _direction(point.gradient, history))
        if after is point:
            if not history:
                break
            history.clear()
        step, change = after.position - point.position, point.gradient - after.gradient
        if step @ change > 0:
            history.append((step, change))
        point = after
    return point


def _direction(gradient: np.ndarray, history: Any) -> Any:
    """The two-loop recursion (Nocedal, "Updating quasi-Newton matrices", 1980)."""
    if not history:
        return gradient / max(np.abs(gradient).max(), 1)
    direction, weights = gradient, []
    for step, change in reversed(history):
        weights.append(step @ direction / (step @ change))
        direction = direction - weights[-1] * change
    step, change = history[-1]
    direction = direction * (step @ change / (change @ change))
    for (step, change), weight in zip(history, reversed(weights), strict=True):
        direction = direction + step * (weight - change @ direction / (step @ change))
    return direction


def _line_search(function: Function, point: Iterate, direction: np.ndarray) -> Iterate:
    """A point that meets the weak Wolfe conditions, or else the highest that was found."""
    slope, best = point.gradient @ direction, point
    low, high, length = 0.0, np.inf, 1.0
    for _ in range(_LINE_TRIALS):
        if not length * slope > 1e-16 * abs(point.value):  # Rounding would hide the rise.
            break
        position = point.position + length * direction
        trial = Iterate(position, *function(position))
        if not trial.value > point.value + _ARMIJO * length * slope:
            high = length
        elif trial.gradient @ direction <= _CURVATURE * slope:
            return trial
        else:
            low, best = length, trial
        length = 4 * low if high == np.inf else (low + high) / 2 if low else high / 4
    return best
