"""Starting values for weights. Layers also take them by name, such as "he_normal".

An initializer is any function of a shape and a dtype. Those here give plain arrays even inside
`to.function`, since a variable starts only once.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce.nn._options import named, snake_case

__all__ = [
    "Constant",
    "GlorotNormal",
    "GlorotUniform",
    "HeNormal",
    "HeUniform",
    "Initializer",
    "LecunNormal",
    "LecunUniform",
    "Ones",
    "Orthogonal",
    "RandomNormal",
    "RandomUniform",
    "TruncatedNormal",
    "VarianceScaling",
    "Zeros",
    "get",
]

_TRUNCATED_SPREAD = 0.8796256610342398
"""The standard deviation of a unit normal that is cut off at -2 and 2."""


class Initializer:
    """Draws an array. With a seed, it is the same array each time."""

    __guard_attributes__ = True

    seed: Any = None

    def __init__(self, seed: Any = None) -> None:
        self.seed = seed

    def __call__(self, shape: Any, dtype: Any = None) -> Any:
        values = self._draw(np.random.default_rng(self.seed), tuple(shape))
        return np.array(values, np.float32 if dtype is None else dtype)

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        raise NotImplementedError


def get(initializer: Any, seed: Any = None) -> Callable[..., Any]:
    """The initializer of this name, or the given one. `seed` serves if it has none of its own."""
    found = initializer if callable(initializer) else named(_BY_NAME, initializer, "initializer")
    found = found() if isinstance(found, type) else found
    if isinstance(found, Initializer) and found.seed is None:
        found = copy.copy(found)
        found.seed = seed
    return found  # type: ignore[no-any-return]


class Constant(Initializer):
    """A number, or an array that broadcasts to the shape."""

    def __init__(self, value: Any = 0.0) -> None:
        super().__init__()
        self.value = value

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        return np.broadcast_to(self.value, shape)


class Zeros(Constant):
    """All zeros."""

    def __init__(self) -> None:
        super().__init__(0)


class Ones(Constant):
    """All ones."""

    def __init__(self) -> None:
        super().__init__(1)


class RandomUniform(Initializer):
    """Uniform between two bounds."""

    def __init__(self, minval: float = -0.05, maxval: float = 0.05, seed: Any = None) -> None:
        super().__init__(seed)
        self.minval, self.maxval = minval, maxval

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        return rng.uniform(self.minval, self.maxval, shape)


class RandomNormal(Initializer):
    """Normal."""

    def __init__(self, mean: float = 0.0, stddev: float = 0.05, seed: Any = None) -> None:
        super().__init__(seed)
        self.mean, self.stddev = mean, stddev

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        return rng.normal(self.mean, self.stddev, shape)


class TruncatedNormal(RandomNormal):
    """Normal, with values more than two `stddev` from the mean drawn again."""

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        return self.mean + self.stddev * _truncated(rng, shape)


class VarianceScaling(Initializer):
    """Mean zero, and variance `scale` over the number of inputs, of outputs, or their average."""

    def __init__(
        self,
        scale: float = 1.0,
        mode: str = "fan_in",
        distribution: str = "truncated_normal",
        seed: Any = None,
    ) -> None:
        super().__init__(seed)
        named(_SHARE_OF_INPUTS, mode, "mode")
        named(_UNIT_VARIANCE, distribution, "distribution")
        if not scale > 0:
            raise ValueError(f"scale must be positive, not {scale!r}")
        self.scale, self.mode, self.distribution = scale, mode, distribution

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        *window, inputs, outputs = shape if len(shape) > 1 else (shape or (1,)) * 2
        share = _SHARE_OF_INPUTS[self.mode]
        fan = math.prod(window) * (share * inputs + (1 - share) * outputs)
        return math.sqrt(self.scale / max(fan, 1)) * _UNIT_VARIANCE[self.distribution](rng, shape)


class _Preset(VarianceScaling):
    _settings: tuple[float, str, str]

    def __init__(self, seed: Any = None) -> None:
        super().__init__(*self._settings, seed)


class GlorotUniform(_Preset):
    """Uniform, with variance `2 / (inputs + outputs)`."""

    _settings = (1.0, "fan_avg", "uniform")


class GlorotNormal(_Preset):
    """Truncated normal, with variance `2 / (inputs + outputs)`."""

    _settings = (1.0, "fan_avg", "truncated_normal")


class HeUniform(_Preset):
    """Uniform, with variance `2 / inputs`."""

    _settings = (2.0, "fan_in", "uniform")


class HeNormal(_Preset):
    """Truncated normal, with variance `2 / inputs`."""

    _settings = (2.0, "fan_in", "truncated_normal")


class LecunUniform(_Preset):
    """Uniform, with variance `1 / inputs`."""

    _settings = (1.0, "fan_in", "uniform")


class LecunNormal(_Preset):
    """Truncated normal, with variance `1 / inputs`."""

    _settings = (1.0, "fan_in", "truncated_normal")


class Orthogonal(Initializer):
    """`gain` times a random matrix with orthonormal rows or columns, whichever are fewer."""

    def __init__(self, gain: float = 1.0, seed: Any = None) -> None:
        super().__init__(seed)
        self.gain = gain

    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
        if len(shape) < 2:
            raise ValueError(f"an orthogonal weight needs two axes or more, not shape {shape}")
        rows, columns = math.prod(shape[:-1]), shape[-1]
        basis, triangle = np.linalg.qr(rng.normal(size=(max(rows, columns), min(rows, columns))))
        basis *= np.sign(np.diag(triangle))  # Or the draw would not be uniform.
        return self.gain * (basis.T if rows < columns else basis).reshape(shape)


def _truncated(rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
    values = rng.standard_normal(math.prod(shape))
    outside = np.arange(values.size)
    while (outside := outside[abs(values[outside]) > 2]).size:
        values[outside] = rng.standard_normal(outside.size)
    return values.reshape(shape)


_SHARE_OF_INPUTS = {"fan_in": 1.0, "fan_out": 0.0, "fan_avg": 0.5}
_UNIT_VARIANCE: dict[str, Callable[[np.random.Generator, tuple[int, ...]], Any]] = {
    "uniform": lambda rng, shape: rng.uniform(-math.sqrt(3), math.sqrt(3), shape),
    "untruncated_normal": lambda rng, shape: rng.standard_normal(shape),
    **dict.fromkeys(
        ("truncated_normal", "normal"),
        lambda rng, shape: _truncated(rng, shape) / _TRUNCATED_SPREAD,
    ),
}
_BY_NAME: dict[str, Any] = {
    snake_case(name): globals()[name] for name in __all__ if name not in ("Initializer", "get")
} | {"uniform": RandomUniform, "normal": RandomNormal}
