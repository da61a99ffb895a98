"""The distributions and models of `prob`, under TensorFlow Probability's name for them."""

from __future__ import annotations

import importlib
from typing import Any

from traceonce.prob._distributions.base import Distribution
from traceonce.prob._models.joint import JointDistribution


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return __dir__()
    if name not in __dir__():
        raise AttributeError(f"prob.distributions has no {name!r}")
    return getattr(importlib.import_module(__package__), name)


def __dir__() -> list[str]:
    package = importlib.import_module(__package__)
    return [name for name in package.__all__ if _belongs(name, getattr(package, name, None))]


def _belongs(name: str, value: Any) -> bool:
    is_class = isinstance(value, type) and issubclass(value, Distribution | JointDistribution)
    return is_class or name in ("Factor", "kl_divergence")
