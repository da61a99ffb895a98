"""Checks on the arguments that layers and functions share."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from traceonce._errors import TraceError
from traceonce._numpy.sliding import Slide
from traceonce._numpy.values import as_array
from traceonce._tracing.tracer import holds_tracer

Choice = TypeVar("Choice")


def whole_number(value: Any, name: str, least: int = 1) -> int:
    if not isinstance(value, int | np.integer) or isinstance(value, bool) or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
    return operator.index(value)


def fraction(value: float, name: str) -> float:
    if not 0 <= value <= 1:
        raise ValueError(f"{name} must be between 0 and 1, not {value!r}")
    return float(value)


def named(choices: Mapping[Any, Choice], name: Any, what: str) -> Choice:
    if name not in choices:
        raise ValueError(f"unknown {what} {name!r}. Choose from {', '.join(map(str, choices))}")
    return choices[name]


def for_each_axis(value: Any, rank: int, name: str, least: int = 1) -> tuple[int, ...]:
    """One integer for all the axes, or one for each."""
    return tuple(whole_number(each, name, least) for each in _repeated(value, rank, name))


def _repeated(value: Any, count: int, name: str) -> list[Any]:
    values = list(value) if isinstance(value, list | tuple) or np.ndim(value) else [value] * count
    if len(values) != count:
        raise ValueError(f"{name} must be an integer or have {count} entries, not {value!r}")
    return values


def slides(rank: int, strides: Any, padding: Any, dilation_rate: Any = 1) -> tuple[Slide, ...]:
    if isinstance(padding, str):
        margins = [named({"valid": (0, 0), "same": None}, padding.lower(), "padding")] * rank
    else:
        pairs = (
            for_each_axis(each, 2, "padding", 0) for each in _repeated(padding, rank, "padding")
        )
        margins = [(before, after) for before, after in pairs]
    steps = for_each_axis(strides, rank, "strides")
    return tuple(map(Slide, steps, for_each_axis(dilation_rate, rank, "dilation_rate"), margins))


def pinned(size: Any) -> Any:
    """A size as a constant, unless a signature has left it open."""
    try:
        return operator.index(size)
    except TraceError:
        return size


def array(value: Any) -> Any:
    """A list or a number as an array. Arrays, variables and traced values stay as they are."""
    if holds_tracer(value):
        return value if isinstance(value, np.ndarray | np.generic) else as_array(value)
    return (
        value
        if hasattr(value, "__array_ufunc__") and hasattr(value, "dtype")
        else np.asarray(value)
    )


def floats(value: Any) -> Any:
    """An array of floats. Anything else becomes float32."""
    value = array(value)
    return value if value.dtype.kind in "fc" else value.astype(np.float32)
