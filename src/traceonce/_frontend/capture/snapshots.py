"""Snapshots of mutable state that has no slots: arrays, sets, files, iterators and generators."""

from __future__ import annotations

import array
import collections
import copy
import functools
import io
import operator
import pickle
import random
import struct
import sys
from collections.abc import Callable, Iterator
from types import GeneratorType
from typing import Any, NamedTuple, Protocol

import numpy as np

from traceonce._frontend.capture import slots
from traceonce._frontend.capture.guards import SameArray
from traceonce._user_code import package_of

COLLECTIONS = (set, collections.deque, bytearray, array.array)
STABLE_PACKAGES = frozenset({"numpy", "scipy", "pandas", "traceonce"})
"""The C state of their objects is fixed at creation, is a cache, or has a copier."""
_STATELESS_PACKAGES = frozenset(
    {"builtins", "types", "typing", "collections", "array", "functools", "operator", "re"}
    | {"struct", "datetime", "zoneinfo", "abc", "json", "uarray"}
)
"""Their types in C are immutable, or hold nothing but slots."""
_STATELESS_TYPES = frozenset(
    {"Decimal", "_local", "cython_function_or_method", "fused_cython_function"}
)
_STATEFUL_TYPES = frozenset({"memoryview", "Rotation", "RigidTransform", "Method"})
"""The exceptions in all those packages. `Method` is the base of SciPy's samplers."""


class Snapshot(NamedTuple):
    """One object's state at one time, as a test for changes and a way to undo them."""

    has_changed: Callable[[], bool]
    restore: Callable[[], Any] | None
    """None for state that cannot be wound back."""


class ObjectCopy(Protocol):
    """A copy of a library's object whose state no walk could find, such as a DataFrame."""

    def __call__(self, value: Any) -> bool:
        """Whether an object is equal to the copy."""

    def restore(self, value: Any) -> None: ...


class _MaskCopy:
    """A copy of what a masked array has besides its data."""

    def __init__(self, value: Any) -> None:
        self._mask, self._fill = value._mask.copy(), value.fill_value
        self._is_hard = value.hardmask
        self._same_mask = SameArray(self._mask)
        self._same_fill = SameArray(self._fill)

    def __call__(self, value: Any) -> bool:
        is_alike = value.hardmask == self._is_hard and self._same_fill(value.fill_value)
        return is_alike and self._same_mask(value._mask)

    def restore(self, value: Any) -> None:
        if self(value):
            return
        if self._mask.ndim and value._mask.shape == self._mask.shape:
            value._mask[...] = self._mask  # Views share it.
        else:
            value._mask = self._mask.copy()
        value.fill_value, value._hardmask = self._fill, self._is_hard


def _copy_mask(value: Any) -> ObjectCopy | None:
    is_masked = "numpy.ma" in sys.modules and issubclass(type(value), np.ma.MaskedArray)
    return _MaskCopy(value) if is_masked and value is not np.ma.masked else None


COPIERS: list[Callable[[Any], ObjectCopy | None]] = [_copy_mask]
"""The functions that make an `ObjectCopy`. Each gives None for a type that it does not know."""


def differ_in_items(now: Any, earlier: Any) -> bool:
    """Whether two collections differ in length, or in the identity of an item."""
    return len(now) != len(earlier) or any(map(operator.is_not, now, earlier))


def snapshot_of(value: Any) -> Snapshot | None:
    """A snapshot of an object, or None if it has no state outside its slots."""
    kind = type(value)
    if issubclass(kind, np.ndarray):
        return _of_array(value) if value.flags.writeable else None
    if issubclass(kind, COLLECTIONS):
        return _of_collection(value)
    if issubclass(kind, io.IOBase):
        return _of_file(value)
    if issubclass(kind, Iterator):
        return _of_iterator(value)
    return _of_generator(value) if is_generator(value) else None


def has_hidden_state(value: Any) -> bool:
    """Whether an object keeps state in C that may change, and that nothing here can see."""
    if not any(map(_adds_hidden_state, type(value).__mro__[:-1])):
        return False
    if issubclass(type(value), (Iterator, io.IOBase)) or is_generator(value):
        return False
    return not any(copier(value) for copier in COPIERS)


def _adds_hidden_state(kind: Any) -> bool:
    """Whether a class makes its instances larger than its attributes account for."""
    package = package_of(kind.__module__).lstrip("_")
    is_known = package in _STATELESS_PACKAGES or package in STABLE_PACKAGES
    if is_known and kind.__name__ not in _STATEFUL_TYPES:
        return False
    base, declared = kind.__base__, vars(kind).get("__slots__", ())
    pointers = len({declared} if type(declared) is str else {*declared} - _SPECIAL_SLOTS)
    pointers += kind.__weakrefoffset__ > 0 and not base.__weakrefoffset__
    pointers += (
        bool(kind.__dictoffset__) and not base.__dictoffset__ and not kind.__flags__ & _MANAGED_DICT
    )
    is_larger = kind.__basicsize__ > base.__basicsize__ + pointers * struct.calcsize("P")
    return is_larger and kind.__name__ not in _STATELESS_TYPES


_SPECIAL_SLOTS = {"__dict__", "__weakref__"}
_MANAGED_DICT = 1 << 4
"""The flag of a class whose instances have their `__dict__` outside their own memory."""


def _of_array(value: Any) -> Snapshot:
    contents = SameArray(value)
    return Snapshot(lambda: not contents(value), functools.partial(contents.restore, value))


def _of_collection(value: Any) -> Snapshot:
    earlier = copy.copy(value)

    def restore() -> None:
        if isinstance(value, bytearray | array.array):
            value[:] = earlier
        else:
            value.clear()
            (value.update if isinstance(value, set) else value.extend)(earlier)

    differ = differ_in_items if isinstance(value, collections.deque) else operator.ne
    return Snapshot(lambda: differ(value, earlier), restore)


def of_order(holder: dict[Any, Any], earlier: dict[Any, Any]) -> Snapshot:
    """The order of a dict's keys, which decides what a loop over it does."""

    def has_changed() -> bool:
        return [x for x in holder if x in earlier] != [x for x in earlier if x in holder]

    return Snapshot(has_changed, functools.partial(slots.reorder, holder, earlier))


def _of_iterator(iterator: Any) -> Snapshot:
    def progress() -> int:
        return -1 if isinstance(iterator, GeneratorType) else operator.length_hint(iterator, -1)

    earlier = progress()
    return Snapshot(lambda: earlier < 0 or progress() != earlier, None)


def _of_file(file: Any) -> Snapshot | None:
    """A snapshot of a file's position. A file that is only written to is output, and has none."""
    if file.closed or not file.readable() or file in (sys.stdout, sys.stderr):
        return None
    try:
        position = file.tell()
    except OSError:  # It is a pipe, or a loop is going through it.
        return Snapshot(lambda: True, None)
    is_at_end = isinstance(file, io.StringIO | io.BytesIO) and position == len(file.getvalue())

    def has_changed() -> bool:
        try:
            return bool(file.tell() != position)
        except (OSError, ValueError):
            return True

    def restore() -> None:
        file.seek(position)
        if is_at_end:
            file.truncate()

    return Snapshot(has_changed, restore)


def is_generator(value: Any) -> bool:
    """Whether a value is a random generator of Python's or NumPy's."""
    kinds: tuple[type[Any], ...] = (random.Random,)
    if "numpy.random" in sys.modules:  # It takes long to import.
        kinds += (np.random.Generator, np.random.RandomState, np.random.BitGenerator)
    return issubclass(type(value), kinds)


def global_generators() -> list[tuple[Any, str]]:
    """The generators behind the functions of `random` and `np.random`, each with its label."""
    found = [(vars(random)["_inst"], "random")]
    return found + (
        [(np.random.mtrand._rand, "np.random")] if "numpy.random" in sys.modules else []
    )


def _of_generator(value: Any) -> Snapshot:
    if isinstance(value, random.SystemRandom):
        return Snapshot(lambda: True, None)
    if isinstance(value, random.Random):
        state = value.getstate()
        return Snapshot(lambda: value.getstate() != state, lambda: value.setstate(state))
    if isinstance(value, np.random.RandomState):
        read, write = functools.partial(value.get_state, legacy=False), value.set_state
    else:
        bits = getattr(value, "bit_generator", value)
        read, write = lambda: bits.state, functools.partial(setattr, bits, "state")  # type: ignore[assignment]
    earlier = read()
    return Snapshot(lambda: pickle.dumps(read()) != pickle.dumps(earlier), lambda: write(earlier))
