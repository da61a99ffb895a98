"""Hands NumPy's and Python's generators to a program for the length of a call.

The program draws from the generators' own memory, so they end as Python would leave them.
"""

from __future__ import annotations

import copy
import ctypes
import random
import struct
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from traceonce._compiler import abi
from traceonce._ops.draws import LEGACY, PYTHON, RUNNING
from traceonce._runtime.generators import (
    bit_generator_of,
    family_of,
    get_state,
    save,
    set_state,
    state_offset,
)
from traceonce._runtime.symbols import capsule_pointer

_GAUSS = struct.Struct("id")
_free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyMem_RawFree", ctypes.pythonapi))
_python_locks: weakref.WeakKeyDictionary[random.Random, Any] = weakref.WeakKeyDictionary()
"""Python's generators rely on the GIL, which a long call lets go of."""


class StreamPlan(NamedTuple):
    """What a trace's program needs for its draws."""

    count: int
    outer: tuple[int, ...]
    """The streams that each call is given a generator for. The program makes the others."""
    states: tuple[Any, ...]
    """Generators in the states that were reached while tracing."""
    replays: bool
    can_fail: bool


class StreamTable:
    """One call's generators, with the table that `abi` describes. It is kept for later calls."""

    def __init__(self, plan: StreamPlan) -> None:
        self._plan, self._generators = plan, list[Any]([None] * plan.count)
        self._bit_generators = self._generators.copy()
        self._words = (ctypes.c_size_t * (abi.FIRST_STREAM + plan.count * abi.STREAM_WORDS))()
        self._gaussians = ctypes.create_string_buffer(plan.count * _GAUSS.size)
        self._locks: list[Any] = []
        self._pythons: list[int] = []
        self._saved: list[Callable[[], object]] = []
        self.address = ctypes.addressof(self._words)
        self.log: dict[int, Any] | None = None

    def open(self, generators: Sequence[Any]) -> None:
        """Take the outer generators, and their locks."""
        is_stale = False
        for stream, generator in zip(self._plan.outer, generators, strict=True):
            is_same = generator is self._generators[stream]
            if not is_same or bit_generator_of(generator) is not self._bit_generators[stream]:
                self._bind(stream, generator)
                is_stale = True
        if is_stale:
            # One order for all calls, so that two cannot wait for each other.
            self._locks = sorted(set(map(_lock_of, generators)), key=id)
        self._acquire()
        if self._plan.can_fail:
            self._saved = list(map(save, generators))
        self.log = {} if self._plan.replays else None
        RUNNING[self.address] = self

    def rewind(self) -> None:
        """Give the outer generators the states that they came with."""
        for stream, restore in zip(self._plan.outer, self._saved, strict=False):
            self.call(stream, lambda _, restore=restore: restore())  # type: ignore[misc]

    def close(self) -> None:
        del RUNNING[self.address]
        self._release()
        if self._plan.replays:
            _free(self._words[abi.LOG_DATA])
            self._words[: abi.FIRST_STREAM], self.log = [0] * abi.FIRST_STREAM, None

    def call(self, stream: int, function: Callable[[Any], Any]) -> Any:
        """A method takes the lock itself, and before NumPy 2.4 that is not reentrant."""
        self._release()
        try:
            return function(self._generators[stream])
        finally:
            self._acquire()

    def replace(self, stream: int, generator: Any) -> None:
        self._bind(stream, generator)
        if stream in self._pythons:
            self._read_gaussian(stream)

    def restore(self, stream: int, state: int) -> None:
        saved = self._plan.states[state]
        if self._generators[stream] is None:
            self.replace(stream, copy.deepcopy(saved))
        else:
            self.call(stream, lambda generator: set_state(generator, get_state(saved)))

    def _bind(self, stream: int, generator: Any) -> None:
        family, first = family_of(generator), abi.FIRST_STREAM + stream * abi.STREAM_WORDS
        if family == PYTHON:
            bits = id(generator) + _offset(PYTHON)
            gauss = ctypes.addressof(self._gaussians) + stream * _GAUSS.size
            self._pythons = [*{*self._pythons, stream}]
        else:
            bits = capsule_pointer(bit_generator_of(generator).capsule)
            gauss = id(generator) + _offset(LEGACY) if family == LEGACY else 0
        self._words[first + abi.STREAM_BITS], self._words[first + abi.STREAM_GAUSS] = bits, gauss
        self._generators[stream] = generator
        self._bit_generators[stream] = bit_generator_of(generator)

    def _acquire(self) -> None:
        for lock in self._locks:
            lock.acquire()
        for stream in self._pythons:
            self._read_gaussian(stream)

    def _release(self) -> None:
        for stream in self._pythons:
            is_set, value = _GAUSS.unpack_from(self._gaussians, stream * _GAUSS.size)
            self._generators[stream].gauss_next = value if is_set else None
        for lock in self._locks:
            lock.release()

    def _read_gaussian(self, stream: int) -> None:
        value = self._generators[stream].gauss_next
        _GAUSS.pack_into(self._gaussians, stream * _GAUSS.size, value is not None, value or 0.0)


def _offset(family: str) -> int:
    offset = state_offset(family)
    assert offset is not None, "tracing refuses such a generator"
    return offset


def _lock_of(generator: Any) -> Any:
    if type(generator) is random.Random:
        return _python_locks.setdefault(generator, threading.RLock())
    return bit_generator_of(generator).lock
