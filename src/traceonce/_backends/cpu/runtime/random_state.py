"""The state of NumPy's and Python's generators: copying it, and finding it in memory.

The methods that get and set a Mersenne Twister cost far more than a short call does. So its place
in memory is found from an instance whose state is known, and is not used unless it is found.
"""

from __future__ import annotations

import ctypes
import functools
import random
import struct
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._ir.ops.effects.draws import GENERATOR, LEGACY, PYTHON

GAUSS = struct.Struct("id")
"""Whether a gaussian is cached, and its value."""
_LEGACY_BITS = "_bit_generator"
"""A `RandomState` has no public name for its bit generator."""
_MARK = 0.8414709848078965
_Twister, _Gauss = ctypes.c_char * (4 * 625), ctypes.c_char * GAUSS.size


def family_of(value: Any) -> str | None:
    """A generator's family, or None for anything else. A subclass may draw differently."""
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
    return getattr(generator, "bit_generator", None) or getattr(generator, _LEGACY_BITS, generator)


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


def saver(generator: Any) -> Callable[[], Callable[[], object]]:
    """A function that notes the generator's state, and gives one that puts it back."""
    family, bits = family_of(generator), bit_generator_of(generator)
    memory: list[Any]
    if family == PYTHON:
        memory = [_Twister.from_address(state_address(generator))]
    elif type(bits) is np.random.MT19937 and _has_known_twister_layout():
        memory = [_Twister.from_address(bits.ctypes.state_address)]
        memory += [_Gauss.from_address(state_address(generator))] if family == LEGACY else []
    else:
        return lambda: functools.partial(set_state, generator, get_state(generator))

    def restore(contents: list[bytes], gaussian: float | None) -> None:
        for part, earlier in zip(memory, contents, strict=True):
            part.raw = earlier
        if family == PYTHON:
            generator.gauss_next = gaussian

    return lambda: functools.partial(
        restore, [part.raw for part in memory], getattr(generator, "gauss_next", None)
    )


def state_address(generator: Any) -> int:
    """The address of a `Random`'s twister, or of a `RandomState`'s cached gaussian."""
    offset = state_offset(family_of(generator))
    assert offset is not None, "tracing refuses such a generator"
    return id(generator) + offset


@functools.cache
def state_offset(family: str) -> int | None:
    """The offset behind `state_address`, or None if this Python or NumPy has another layout."""
    marked: Any
    if family == PYTHON:
        *words, index = (marked := random.Random(0)).getstate()[1]
        contents = struct.pack(f"i{len(words)}I", index, *words)
    else:
        marked, contents = np.random.RandomState(0), GAUSS.pack(1, _MARK)
        if not isinstance(bit_generator_of(marked), np.random.BitGenerator):
            return None
        marked.set_state(get_state(marked) | {"has_gauss": 1, "gauss": _MARK})
    offset = ctypes.string_at(id(marked), type(marked).__basicsize__).find(contents)
    return None if offset < 0 else offset


@functools.cache
def _has_known_twister_layout() -> bool:
    """Whether NumPy's `MT19937` keeps its state as 624 words and a position."""
    state = (bits := np.random.MT19937(0)).state["state"]
    contents = state["key"].tobytes() + struct.pack("i", state["pos"])
    return bool(_Twister.from_address(bits.ctypes.state_address).raw == contents)
