"""Stable names for our classes and functions in pickles.

Pickles name this module, so its path and its `find` and `call` must never change. They name no
other private path, which leaves every other module free to move.

`pickle` writes a function as its `__module__` and name, so `register` changes those. Doing the same
to a class would hide its source from `inspect`. Its instances get a `copyreg` reducer instead,
which writes the class as a call of `find`. `pickle_names.py` lists what is registered.
"""

from __future__ import annotations

import copyreg
import importlib
from typing import Any

_OBJECTS: dict[str, Any] = {}
"""By stable name: "Variable", or "nn:Dense" for what importing `traceonce.nn` registers."""
_REFERENCES: dict[int, _Reference] = {}
"""By the `id` of a registered class."""


def find(name: str) -> Any:
    """The class or function that has a stable name."""
    library = name.rpartition(":")[0]
    # If another thread is still importing it, this waits until its names are registered.
    importlib.import_module(f"traceonce.{library}" if library else "traceonce")
    if name not in _OBJECTS:
        raise AttributeError(f"traceonce has no {name!r}. A newer version may have pickled it")
    return _OBJECTS[name]


def __getattr__(name: str) -> Any:
    """How `pickle` finds a registered private function."""
    return find(name)


def call(*parts: Any) -> Any:
    """Call the first part on the rest. `copy` passes them as they are, with references left in."""
    function, *arguments = map(_resolved, parts)
    return function(*arguments)


def register(name: str, value: Any) -> None:
    """Pickle a class or a private function under a stable name."""
    _OBJECTS[name] = value
    if not isinstance(value, type):
        value.__module__, value.__qualname__ = __name__, name
        return
    _REFERENCES[id(value)] = _Reference(name)
    copyreg.pickle(value, reduce)


def reduce(value: Any) -> Any:
    """The value's own `__reduce_ex__`, with a reference for each registered class in it."""
    reduced = value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return reduced
    function, arguments, *rest = reduced
    return call, tuple(map(reference_to, (function, *arguments))), *rest


def reference_to(value: Any) -> Any:
    """What to pickle in a value's place: a reference if it is registered, and else itself."""
    return _REFERENCES.get(id(value), value)


class _Reference:
    """Unpickles, and deep-copies, as the object that has this stable name."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __reduce__(self) -> tuple[Any, ...]:
        return find, (self.name,)


def _resolved(part: Any) -> Any:
    return _OBJECTS[part.name] if type(part) is _Reference else part
