"""What can be traced, by the names that users know."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from traceonce._numpy.registry import DEFERRED, FUNCTIONS, MEMBERS, NAMES, implementation_of
from traceonce._numpy.ufuncs import METHODS

_MODULES = ("numpy", "numpy.fft", "numpy.lib.stride_tricks", "numpy.linalg", "math", "cmath")
"""Where the functions that are not registered by name are found."""


class Supported(tuple[str, ...]):
    """Dotted names in order. `in` also takes a function itself."""

    __slots__ = ()

    def __contains__(self, item: object) -> bool:
        return super().__contains__(item) if isinstance(item, str) else _is_traced(item)


def supported() -> Supported:
    """The NumPy, SciPy and `math` functions that trace, as sorted names such as "numpy.median".

    `np.median in supported()` works too.
    """
    return Supported(sorted({name for name in _names() if "._" not in name}))


def _is_traced(item: Any) -> bool:
    # `np.r_` is indexed, and what `np.vectorize` makes is called.
    method = vars(item).get("__call__") if isinstance(item, type) else None
    method = method or getattr(type(item), "__getitem__", None)
    return implementation_of(item) is not None or method in FUNCTIONS


def _names() -> Iterator[str]:
    for rules in DEFERRED:
        importlib.import_module(rules)
    yield from NAMES
    yield from (f"numpy.ndarray.{name}" for name in MEMBERS if hasattr(np.ndarray, name))
    yield from (f"numpy.ufunc.{name}" for name in METHODS)
    for module in _MODULES:
        members = list(vars(importlib.import_module(module)).items())
        yield from (f"{module}.{name}" for name, item in members if _is_traced(item))
