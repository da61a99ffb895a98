"""State that can be told to have changed, but that no traced branch or loop can give."""

from __future__ import annotations

import array
import collections
import copy
import functools
import io
import operator
import pickle
import random
import sys
from collections.abc import Callable, Iterator
from types import FunctionType, GeneratorType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from traceonce._frontend.capture.reads import Contents, is_atom

COLLECTIONS = (set, collections.deque, bytearray, array.array)

_DEPTH = 4
"""How many references are followed into an object of a library's."""
_OUTPUT = frozenset({"logging", "matplotlib", "rich", "tqdm", "warnings", "_pytest"})
"""What these packages' objects keep is a side effect, like printing."""


class Opaque(NamedTuple):
    has_changed: Callable[[], bool]
    restore: Callable[[], Any] | None


def differ_in_items(now: Any, earlier: Any) -> bool:
    return len(now) != len(earlier) or any(map(operator.is_not, now, earlier))


def of_array(value: Any) -> Iterator[Opaque]:
    if value.dtype.hasobject:
        items = list(value.flat)
        yield Opaque(lambda: differ_in_items(list(value.flat), items), None)
    elif value.flags.writeable:
        is_same, earlier = Contents(value), value.copy()
        yield Opaque(lambda: not is_same(value), functools.partial(np.copyto, value, earlier))


def of_collection(value: Any) -> Opaque:
    earlier = copy.copy(value)

    def restore() -> None:
        if isinstance(value, bytearray | array.array):
            value[:] = earlier
        else:
            value.clear()
            (value.update if isinstance(value, set) else value.extend)(earlier)

    differ = differ_in_items if isinstance(value, collections.deque | list) else operator.ne
    return Opaque(lambda: differ(value, earlier), restore)


def of_order(holder: dict[Any, Any], earlier: dict[Any, Any]) -> Opaque:
    """The order of a dict's keys, which decides what a loop over it does."""

    def has_changed() -> bool:
        return [x for x in holder if x in earlier] != [x for x in earlier if x in holder]

    def restore() -> None:
        for key in filter(holder.__contains__, earlier):
            holder[key] = holder.pop(key)

    return Opaque(has_changed, restore)


def of_iterator(iterator: Any) -> Opaque:
    def progress() -> int:
        return -1 if isinstance(iterator, GeneratorType) else operator.length_hint(iterator, -1)

    earlier = progress()
    return Opaque(lambda: earlier < 0 or progress() != earlier, None)


def of_file(file: Any) -> Iterator[Opaque]:
    """One that is only written to is output."""
    if file.closed or not file.readable():
        return
    try:
        position = file.tell()
    except OSError:  # It is a pipe, or a loop is going through it.
        yield Opaque(lambda: True, None)
        return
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

    yield Opaque(has_changed, restore)


def is_generator(value: Any) -> bool:
    if "numpy.random" not in sys.modules:  # It takes long to import.
        return isinstance(value, random.Random)
    return isinstance(value, random.Random | np.random.Generator | np.random.RandomState)


def of_generator(value: Any) -> Opaque:
    value = getattr(value, "bit_generator", value)
    try:
        earlier = pickle.dumps(value)
    except NotImplementedError:  # The system's own generator has no state.
        return Opaque(lambda: True, None)
    return Opaque(
        lambda: pickle.dumps(value) != earlier,
        lambda: value.__setstate__(pickle.loads(earlier).__getstate__()),
    )


def of_library_object(value: Any, depth: int = _DEPTH) -> Iterator[Opaque]:
    """What it holds, such as a queue's items. A blank that it fills in is taken for a cache."""
    kind = type(value)
    if is_atom(value) or not depth or issubclass(kind, type | ModuleType | FunctionType):
        return
    parts: Any = ()
    if is_generator(value):
        yield of_generator(value)
    elif issubclass(kind, np.ndarray):
        if value.dtype.hasobject:
            parts = value.flat
        else:
            yield from of_array(value)
    elif issubclass(kind, (list, *COLLECTIONS)):
        yield of_collection(value)
    elif kind is tuple:
        parts = value
    elif str(kind.__module__).partition(".")[0] not in _OUTPUT:
        own = value if issubclass(kind, dict) else attributes(value)
        filled = {key: item for key, item in own.items() if item is not None}
        yield Opaque(
            lambda: any(own.get(key) is not item for key, item in filled.items()),
            lambda: own.update(filled),
        )
        parts = filled.values()
    for part in parts:
        yield from of_library_object(part, depth - 1)


def attributes(value: Any) -> dict[str, Any]:
    try:
        own: dict[str, Any] = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return own
