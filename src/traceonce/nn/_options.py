"""Checks on the arguments that layers and functions share."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from traceonce import TraceError, cond
from traceonce.extend import WindowSpec, as_array, is_traced, is_tracing, is_variable, require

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


def margins(rank: int, padding: Any) -> tuple[tuple[int, int], ...]:
    """The zeros before and after each axis."""
    pairs = (for_each_axis(each, 2, "padding", 0) for each in _repeated(padding, rank, "padding"))
    return tuple((before, after) for before, after in pairs)


def slides(rank: int, strides: Any, padding: Any, dilation_rate: Any = 1) -> tuple[WindowSpec, ...]:
    if isinstance(padding, str):
        padding = named({"valid": 0, "same": None}, padding.lower(), "padding")
        around = [None] * rank if padding is None else margins(rank, padding)
    else:
        around = margins(rank, padding)
    steps = for_each_axis(strides, rank, "strides")
    return tuple(
        map(WindowSpec, steps, for_each_axis(dilation_rate, rank, "dilation_rate"), around)
    )


def static_size(size: Any) -> Any:
    """A size as a constant, unless a signature has left it open."""
    try:
        return operator.index(size)
    except TraceError:
        return size


def array(value: Any) -> Any:
    """Arrays and traced values as they are, which keeps them on any tape. Others as arrays."""
    if isinstance(value, np.ndarray | np.generic) or is_variable(value):
        return value
    return as_array(value) if is_tracing() and is_traced(value) else np.asarray(value)


def floats(value: Any) -> Any:
    """An array of floats. Anything else becomes float32."""
    value = array(value)
    return value if value.dtype.kind in "fc" else value.astype(np.float32)


def cast(value: Any, dtype: Any) -> Any:
    value = array(value)
    return value if value.dtype == dtype else value.astype(dtype)


def positions(value: Any, count: Any, what: str) -> Any:
    """Integers from 0 up to `count`. Unlike an index, a negative one is a mistake."""
    ids = as_array(value) if is_tracing() else np.asarray(value)
    if ids.dtype.kind not in "iu":
        raise TypeError(f"{what} must be integers, not {ids.dtype}")
    is_inside, message = (ids >= 0) & (ids < count), f"{what} must lie in [0, {{}}), not at {{}}"
    return require(ids.astype(np.int64, copy=False), is_inside, IndexError, message, count, ids)


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|(?<=\dD)(?=[A-Z])", "_", name).lower()


def by_flag(flag: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """Branch on `training`, which may be traced."""
    if is_tracing() and is_traced(flag):
        return cond(flag, if_true, if_false)
    return if_true() if flag else if_false()
