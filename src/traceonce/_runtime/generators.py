"""The state of NumPy's and Python's generators: copying it, and finding it in memory."""

from __future__ import annotations

import ctypes
import functools
import random
import struct
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._ops.draws import GENERATOR, LEGACY, PYTHON

_Twister = ctypes.c_char * (4 * 625)
_MARK = 0.8414709848078965


def family_of(value: Any) -> str | None:
    """None for anything but a generator of one of the exact classes: a subclass may draw otherwise."""
    kind = type(value)
    if kind is random.Random:
        return PYTHON
    if "numpy.random" not in sys.modules:  # It takes long to import.
        return None
    if kind is np.random.Generator:
        return GENERATOR
    return LEGACY if kind is np.random.RandomState else None


def bit_generator_of(generator: Any) -> Any:
    """The object that holds the state. Python's generator is its own."""
    if type(generator) is random.Random:
        return generator
    is_legacy = type(generator) is np.random.RandomState
    return generator._bit_generator if is_legacy else generator.bit_generator


def get_state(generator: Any) -> Any:
    if type(generator) is random.Random:
        return generator.getstate()
    if type(generator) is np.random.RandomState:
        return generator.get_state(legacy=False)
    return generator.bit_generator.state


def set_state(generator: Any, state: Any) -> None:
    if type(generator) is random.Random:
        generator.setstate(state)
    elif type(generator) is np.random.RandomState:
        generator.set_state(state)
    else:
        generator.bit_generator.state = state


def save(generator: Any) -> Callable[[], object]:
    """A function that puts the present state back. For Python's that is a copy of its memory."""
    if type(generator) is not random.Random or (offset := state_offset(PYTHON)) is None:
        return functools.partial(set_state, generator, get_state(generator))
    address, gaussian = id(generator) + offset, generator.gauss_next
    twister = _Twister.from_address(address).raw

    def restore() -> None:
        _Twister.from_address(address).raw, generator.gauss_next = twister, gaussian

    return restore


@functools.cache
def state_offset(family: str) -> int | None:
    """Where in the object its C state lies, or None if that is not laid out as expected.

    For `Random` that is the twister, and for `RandomState` the cached gaussian. Their methods for
    the whole state cost more than a short call does, so the place is found by a marked instance.
    """
    marked: Any
    if family == PYTHON:
        marked = random.Random(0)
        *words, index = marked.getstate()[1]
        return _find(marked, struct.pack(f"i{len(words)}I", index, *words))
    marked = np.random.RandomState(0)
    marked.set_state(get_state(marked) | {"has_gauss": 1, "gauss": _MARK})
    return _find(marked, struct.pack("id", 1, _MARK))


def _find(instance: object, contents: bytes) -> int | None:
    offset = ctypes.string_at(id(instance), type(instance).__basicsize__).find(contents)
    return None if offset < 0 else offset
