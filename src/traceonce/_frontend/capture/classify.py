"""Sorts Python's types by how their objects are read and guarded: containers, plain, or foreign."""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterable, Iterator
from types import BuiltinMethodType, FunctionType, MethodType, MethodWrapperType, SimpleNamespace
from typing import Any

import numpy as np

from traceonce._frontend.capture.guards import is_atom
from traceonce._frontend.capture.slots import (
    FROZEN_MAPPINGS,
    UNBOUND,
    ObjectSlot,
    own_dict,
    slot_names,
)
from traceonce._frontend.capture.snapshots import COLLECTIONS
from traceonce._frontend.tracer.protocols import BaseModule
from traceonce._user_code import is_ours, is_users

MAPPINGS = (dict, *FROZEN_MAPPINGS)
CONTAINERS = (*MAPPINGS, list, tuple, *COLLECTIONS)
MAX_SHORT_LENGTH = 16
"""A container up to this long has a guard for each item. A longer one has one for all its atoms."""
OUTPUT_PACKAGES = frozenset({"logging", "matplotlib", "rich", "tqdm", "warnings", "_pytest"})
"""Their objects' state is output, like printing, and so is not guarded."""
WRAPPERS: dict[type[Any], tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    BuiltinMethodType: ("__self__",),
    MethodWrapperType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    functools.partialmethod: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    slice: ("start", "stop", "step"),
}
"""Types whose objects are fully described by these attributes."""


class PlainObject:
    """A base for the front end's own classes whose attributes are to be tracked like the user's."""

    __slots__ = ()


def is_plain(kind: type[Any]) -> bool:
    """Whether a class's state is all in its attributes, which the user's code may assign."""
    if issubclass(kind, BaseModule | type):
        return False
    return kind is SimpleNamespace or issubclass(kind, PlainObject) or is_users(kind.__module__)


def is_foreign(kind: type[Any]) -> bool:
    """Whether a class is a library's, with state that only the library understands."""
    if kind in WRAPPERS or issubclass(kind, dict | list | tuple | collections.deque | np.ndarray):
        return False
    module = kind.__module__
    return not (is_plain(kind) or is_users(module) or is_ours(module) or module == "builtins")


def is_users_function(value: Any) -> bool:
    return type(value) is FunctionType and is_users(value.__globals__.get("__name__"))


def has_arbitrary_order(value: Any) -> bool:
    """Whether a value is a set whose order goes by hashes that differ between processes."""
    is_set = issubclass(type(value), set | frozenset)
    return is_set and len(value) > 1 and not all(type(each) in (int, bool) for each in value)


def attributes_of(value: Any) -> dict[str, Any] | None:
    """An object's attributes by name, or None unless it and all its bases are plain."""
    kind = type(value)
    if kind is object or is_ours(kind.__module__) or not all(map(is_plain, kind.__mro__[:-1])):
        return None
    named = {name: ObjectSlot(value, name, name).get() for name in slot_names(kind)}
    return {k: x for k, x in named.items() if x is not UNBOUND} | (own_dict(value) or {})


def items_of(container: Any, label: str, *, is_whole: bool = False) -> Iterator[ObjectSlot]:
    """The slots of a mapping, a sequence or an array of objects.

    A long one's atoms are left out, unless it `is_whole`.
    """
    kind = type(container)
    pairs: Iterable[tuple[Any, Any]]
    if issubclass(kind, dict):
        pairs = dict.items(container)
    elif issubclass(kind, FROZEN_MAPPINGS):
        pairs = container.items()
    elif issubclass(kind, list | tuple | collections.deque):
        pairs = enumerate(container)
    elif issubclass(kind, np.ndarray) and container.dtype == object:
        pairs = np.ndenumerate(container)
    else:
        return
    pairs = list(pairs)
    for key, item in pairs:
        if is_whole or len(pairs) <= MAX_SHORT_LENGTH or not is_atom(item):
            yield ObjectSlot(container, key, f"{label}[{key!r}]")
