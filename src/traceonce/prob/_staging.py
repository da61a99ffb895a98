"""The way from plain Python into compiled code, for arrays, seeds and methods."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from traceonce.extend import (
    as_array,
    compiled,
    error,
    is_repeated,
    is_traced,
    is_tracing,
    is_variable,
    require,
)
from traceonce.random import Generator, key_for

_MAX_FUNCTIONS = 1024
_NUMERIC = (np.ndarray, np.generic, int, float, complex)
_ONE_SEED = (
    "every element of the map or scan has the same seed, and so would get the same noise. For "
    "independent draws, pass a to.random.Generator that is made outside it. For the same noise in "
    "each, pass one that is made inside it"
)

_UNSEEDED = Generator()
"""Being state, it gives fresh draws in each call and in each element of a map, with no trace."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_UNSEEDED.reset)


def staged(body: Callable[..., Any], owner: Any, /, *args: Any, jit_compile: bool = True) -> Any:
    """`body(owner, *args)`: as part of the trace that is under way, or else compiled.

    The owner is a nest, so its arrays are inputs, and all owners of one `_family` share traces.
    """
    if is_tracing():
        return body(owner, *args)
    return _function_for(body, owner._family, jit_compile)(owner, *args)


@functools.lru_cache(maxsize=_MAX_FUNCTIONS)
def _function_for(body: Callable[..., Any], family: Hashable, jit_compile: bool) -> Any:
    return compiled(body, jit_compile=jit_compile)


def key_from(seed: Any, *, is_for_draws: bool = False) -> Any:
    """Two uint64s, which seed a generator in a trace as data, so that no seed costs a trace."""
    source = _UNSEEDED if seed is None else seed
    if isinstance(source, Generator | np.random.Generator):
        return source.integers(2**64, size=2, dtype=np.uint64)
    key = key_for(seed)
    if is_for_draws and is_repeated(key):
        require(None, False, ValueError, _ONE_SEED)
    return key


def operand(value: Any, what: str) -> Any:
    """Anything array-like as real numbers that traces and tapes can follow. Nothing is copied."""
    if type(value) is float:
        return value
    if type(value) is int:
        return float(value)
    if isinstance(value, list | tuple) and _is_followed(value):
        value = np.stack([operand(item, what) for item in value])
    if not _is_followed(value):
        value = _plain(value, what)
    elif not is_variable(value) and not isinstance(value, _NUMERIC):  # A Series, say.
        value = as_array(value)
    if value.__class__ is complex or (hasattr(value, "dtype") and value.dtype.kind not in "biuf"):
        raise error(TypeError, f"{what} must be real numbers, and is {value!r}")
    return value


def _is_followed(value: Any) -> bool:
    if is_variable(value) or is_traced(value):
        return True
    return isinstance(value, list | tuple) and any(map(_is_followed, value))


def _plain(value: Any, what: str) -> Any:
    if isinstance(value, np.generic):
        return value
    if type(value) is not np.ndarray and isinstance(value, np.ma.MaskedArray):
        raise error(TypeError, f"{what} is a masked array. Leave out what is masked")
    try:
        array = np.asarray(value)
        return array.astype(float) if array.dtype == object and array.ndim else array
    except (TypeError, ValueError) as reason:
        raise error(ValueError, f"{what} is not an array of numbers: {reason}") from None
