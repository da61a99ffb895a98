"""Hands NumPy's and Python's generators to a program for the length of a call.

The program draws from the generators' own memory, so they end as Python would leave them.
"""

from __future__ import annotations

import copy
import ctypes
import functools
import random
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from traceonce._backends.cpu import abi
from traceonce._backends.cpu.runtime.random_state import (
    GAUSS,
    bit_generator_of,
    family_of,
    get_state,
    saver,
    set_state,
    state_address,
)
from traceonce._backends.cpu.runtime.symbols import capsule_pointer
from traceonce._ir.ops.effects.draws import LEGACY, PYTHON, RUNNING

_free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyMem_RawFree", ctypes.pythonapi))
_python_locks: weakref.WeakKeyDictionary[random.Random, Any] = weakref.WeakKeyDictionary()
"""Locks for Python's generators, which rely on the GIL, though a long call releases it."""


class StreamPlan(NamedTuple):
    """What a trace's program needs for its draws."""

    total: int
    outer: tuple[int, ...]
    """The streams that each call is given a generator for. The program makes the others."""
    states: tuple[Any, ...]
    """Generators in the states that were reached while tracing."""
    replays: bool
    """Whether a derivative reads draws back from the log."""
    can_fail: bool


class StreamTable:
    """One call's generators, with the table that `abi` describes. It is kept for later calls."""

    def __init__(self, plan: StreamPlan) -> None:
        self._plan = plan
        self._generators: dict[int, Any] = {}
        self._words = (ctypes.c_size_t * (abi.FIRST_STREAM + plan.total * abi.STREAM_WORDS))()
        self._gaussians: dict[int, Any] = {}
        """The memory for each Python generator's `gauss_next`."""
        self._outer: list[Any] | None = None
        """The outer generators of the latest call, and then their bit generators."""
        self._locks: list[Any] = []
        self._savers: list[Callable[[], Callable[[], object]]] = []
        self._restorers: list[Callable[[], object]] = []
        self.address = ctypes.addressof(self._words)
        self.log: dict[int, Any] | None = None

    def open(self, generators: Sequence[Any]) -> None:
        """Take the outer generators, and their locks."""
        if (outer := [*generators, *map(bit_generator_of, generators)]) != self._outer:
            for stream, generator in zip(self._plan.outer, generators, strict=True):
                self._bind(stream, generator)
            # One order for all calls, so that two cannot wait for each other.
            self._outer, self._locks = outer, sorted(set(map(_lock_of, generators)), key=id)
            self._savers = list(map(saver, generators)) if self._plan.can_fail else []
        self._acquire()
        if self._savers:
            self._restorers = [save() for save in self._savers]
        if self._plan.replays:
            self.log = {}
        RUNNING[self.address] = self

    @property
    def restorers(self) -> list[Callable[[], object]] | None:
        """Functions that undo the call's draws, or None if the states were not saved."""
        return self._restorers if self._savers or not self._plan.outer else None

    def close(self) -> None:
        del RUNNING[self.address]
        self._release()
        if self._plan.replays:
            _free(self._words[abi.LOG_DATA])
            self._words[: abi.FIRST_STREAM], self.log = [0] * abi.FIRST_STREAM, None

    def call(self, stream: int, function: Callable[..., Any], *operands: Any) -> Any:
        return self._unlocked(function, self._generators[stream], *operands)

    def replace(self, stream: int, generator: Any) -> None:
        self._unlocked(self._bind, stream, generator)

    def restore(self, stream: int, state: int) -> None:
        if stream in self._generators:
            self.call(stream, set_state, _state_of(self._plan.states[state]))
        else:
            self.replace(stream, copy.deepcopy(self._plan.states[state]))

    def _unlocked(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call without the locks: NumPy's methods take them, and older ones are not reentrant."""
        self._release()
        try:
            return function(*arguments)
        finally:
            self._acquire()

    def _bind(self, stream: int, generator: Any) -> None:
        if (family := family_of(generator)) == PYTHON:
            memory = self._gaussians[stream] = ctypes.create_string_buffer(GAUSS.size)
            bits, gauss = state_address(generator), ctypes.addressof(memory)
        else:
            bits = capsule_pointer(bit_generator_of(generator).capsule)
            gauss = state_address(generator) if family == LEGACY else 0
        first = abi.FIRST_STREAM + stream * abi.STREAM_WORDS
        self._words[first + abi.STREAM_BITS], self._words[first + abi.STREAM_GAUSS] = bits, gauss
        self._generators[stream] = generator

    def _acquire(self) -> None:
        for lock in self._locks:
            lock.acquire()
        for stream, memory in self._gaussians.items():
            value = self._generators[stream].gauss_next
            GAUSS.pack_into(memory, 0, value is not None, value or 0.0)

    def _release(self) -> None:
        for stream, memory in self._gaussians.items():
            is_set, value = GAUSS.unpack(memory)
            self._generators[stream].gauss_next = value if is_set else None
        for lock in self._locks:
            lock.release()


_state_of = functools.lru_cache(maxsize=64)(get_state)
"""`get_state` for a plan's generators, which never change."""


def is_reentrant(generator: Any) -> bool:
    return isinstance(_lock_of(generator), type(threading.RLock()))


def _lock_of(generator: Any) -> Any:
    if type(generator) is random.Random:
        return _python_locks.setdefault(generator, threading.RLock())
    return bit_generator_of(generator).lock
