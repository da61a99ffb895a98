"""Slots: the mutable locations in Python's objects, each of which holds one reference."""

from __future__ import annotations

import builtins
from collections import OrderedDict, deque
from types import CellType, MappingProxyType, MemberDescriptorType
from typing import Any


class Sentinel:
    """A named marker for the lack of a value."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return self._name


UNBOUND = Sentinel("not assigned")
FROZEN_MAPPINGS = (MappingProxyType, getattr(builtins, "frozendict", MappingProxyType))


class ObjectSlot:
    """A key of a dict, a position in a sequence, a member of a class, or a native attribute.

    An ordinary attribute is a key of the object's `__dict__`. With a key of None, the slot is all
    the items of a list, as one tuple. No method that a subclass overrides is run.
    """

    __slots__ = ("address", "holder", "key", "label")

    def __init__(self, holder: Any, key: Any, label: str) -> None:
        self.holder, self.key, self.label, self.address = holder, key, label, id(holder)

    def __eq__(self, other: object) -> bool:
        if type(other) is not ObjectSlot or self.address != other.address:
            return False
        return self.key is other.key or bool(self.key == other.key)

    def __hash__(self) -> int:
        return hash((self.address, self.key))

    @property
    def is_whole_list(self) -> bool:
        return self.key is None and issubclass(type(self.holder), list)

    def get(self) -> Any:
        """The value there now, or `UNBOUND`."""
        holder, key, kind = self.holder, self.key, type(self.holder)
        if issubclass(kind, dict):
            return dict.get(holder, key, UNBOUND)
        if issubclass(kind, FROZEN_MAPPINGS):
            return holder.get(key, UNBOUND)
        if issubclass(kind, type):
            return vars(holder).get(key, UNBOUND)
        if self.is_whole_list:
            return tuple(list.__iter__(holder))
        try:
            if type(key) is str:
                return object.__getattribute__(holder, key)
            base = next((each for each in (list, tuple, deque) if issubclass(kind, each)), kind)
            return base.__getitem__(holder, key)
        except (ValueError, AttributeError, IndexError):
            return UNBOUND

    def set(self, value: Any) -> None:
        assign(self.holder, self.key, value)


def assign(holder: Any, key: Any, value: Any) -> None:
    """Set a slot. `UNBOUND` empties it."""
    kind = type(holder)
    if key is None and issubclass(kind, list):
        list.__setitem__(holder, slice(None), value)
        return
    if type(key) is int and issubclass(kind, list):
        list.__setitem__(holder, key, value)
        return
    store: Any
    remove: Any
    if issubclass(kind, dict):
        base = OrderedDict if issubclass(kind, OrderedDict) else dict
        store, remove = base.__setitem__, base.__delitem__
    elif issubclass(kind, type):
        store, remove = type.__setattr__, type.__delattr__
    else:
        store, remove = object.__setattr__, object.__delattr__
    if value is not UNBOUND:
        store(holder, key, value)
    elif ObjectSlot(holder, key, "").get() is not UNBOUND:
        remove(holder, key)


def variable(cell: CellType, name: str) -> ObjectSlot:
    """The slot of a closure's variable."""
    return ObjectSlot(cell, "cell_contents", name)


def own_dict(value: Any) -> dict[str, Any] | None:
    """An object's `__dict__`, unless it has none or is a class."""
    kind = type(value)
    is_per_thread = any(base.__module__ == "_thread" for base in kind.__mro__)
    try:
        own = value.__dict__ if is_per_thread else object.__getattribute__(value, "__dict__")
    except AttributeError:
        return None
    return own if isinstance(own, dict) else None


def slot_names(kind: type[Any]) -> list[str]:
    """The attributes that a class declares in `__slots__`."""
    members = (item for base in kind.__mro__ for item in vars(base).items())
    named = (name for name, member in members if type(member) is MemberDescriptorType)
    return [name for name in named if not name.endswith("__")]


def reorder(holder: dict[Any, Any], keys: Any) -> None:
    """Put the given keys of a dict in the given order, after any others."""
    for key in [each for each in keys if dict.__contains__(holder, each)]:
        value = dict.__getitem__(holder, key)
        assign(holder, key, UNBOUND)
        assign(holder, key, value)
