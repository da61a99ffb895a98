"""The way from plain Python into compiled code, for arrays, seeds and methods."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from traceonce._frontend.tracer.protocols import Holder, StandIn
from traceonce._frontend.tracer.recording import active_recording
from traceonce._frontend.tracer.tracer import Tracer
from traceonce._function.function import Function
from traceonce._function.options import Options
from traceonce._numpy.values import error
from traceonce.random import Generator
from traceonce.random._source import key_for

_MAX_FUNCTIONS = 1024

_UNSEEDED = Generator()
"""Being state, it gives fresh draws in each call and in each element of a map, with no trace."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_UNSEEDED.reset)


def staged(body: Callable[..., Any], owner: Any, /, *args: Any, jit_compile: bool = True) -> Any:
    """`body(owner, *args)`: as part of the trace that is under way, or else compiled.

    The owner is a nest, so its arrays are inputs, and all owners of one `_family` share traces.
    """
    if active_recording():
        return body(owner, *args)
    return compiled(body, owner._family, jit_compile)(owner, *args)


@functools.lru_cache(maxsize=_MAX_FUNCTIONS)
def compiled(body: Callable[..., Any], family: Hashable, jit_compile: bool) -> Function:
    function = Function._internal(body, Options(jit_compile=jit_compile))
    function._tracing.lifts_closures = True
    return function


def key_from(seed: Any) -> Any:
    """Two uint64s, which seed a generator in a trace as data, so that no seed costs a trace."""
    source = _UNSEEDED if seed is None else seed
    if isinstance(source, Generator | np.random.Generator):
        return source.integers(2**64, size=2, dtype=np.uint64)
    return key_for(seed)


def operand(value: Any, what: str) -> Any:
    """Anything array-like as real numbers that traces and tapes can follow. Nothing is copied."""
    if type(value) is float:
        return value
    if type(value) is int:
        return float(value)
    if isinstance(value, StandIn):
        value = value._array()
    if isinstance(value, list | tuple) and _is_followed(value):
        value = np.stack([operand(item, what) for item in value])
    if not isinstance(value, Tracer | Holder):
        value = _plain(value, what)
    if value.__class__ is complex or (hasattr(value, "dtype") and value.dtype.kind not in "biuf"):
        raise error(TypeError, f"{what} must be real numbers, and is {value!r}")
    return value


def _is_followed(value: Any) -> bool:
    if isinstance(value, Tracer | Holder | StandIn):
        return True
    return isinstance(value, list | tuple) and any(map(_is_followed, value))


def _plain(value: Any, what: str) -> Any:
    if isinstance(value, np.generic):
        return value
    if type(value).__name__ == "MaskedArray":
        raise error(TypeError, f"{what} is a masked array. Leave out what is masked")
    try:
        array = np.asarray(value)
        return array.astype(float) if array.dtype == object and array.ndim else array
    except (TypeError, ValueError) as reason:
        raise error(ValueError, f"{what} is not an array of numbers: {reason}") from None
