"""The walk over Python's heap that finds every object reachable from some roots."""

from __future__ import annotations

import collections
import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from traceonce._frontend.capture.classify import (
    MAX_SHORT_LENGTH,
    OUTPUT_PACKAGES,
    WRAPPERS,
    is_foreign,
    is_plain,
    is_users_function,
    items_of,
)
from traceonce._frontend.capture.guards import is_atom
from traceonce._frontend.capture.slots import UNBOUND, ObjectSlot, own_dict, slot_names, variable
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.protocols import BaseModule, BaseVariable, Proxy
from traceonce._frontend.tracer.tracer import Tracer
from traceonce._user_code import is_fixed, is_ours, is_users, package_of

_LIBRARY_DEPTH = 3
"""How deep the walk goes into a library's objects that hold one another."""
_REFLECTION = frozenset(
    {"getattr", "hasattr", "vars", "__dict__", "__getattribute__", "attrgetter", "methodcaller"}
    | {"copy", "deepcopy", "dumps", "globals", "eval", "exec"}
)
"""Code that uses one of these names may read attributes that it does not spell out."""
_CONSTRUCTORS = frozenset({"__init__", "__new__", "__post_init__"})
_NEVER_RUN = frozenset({"__init_subclass__", "__del__", "__getstate__", "__setstate__"})


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> frozenset[str]:
    """Every name that code may look up. A string in it may be one, as for `getattr`."""
    inner = (names_in(each) for each in code.co_consts if type(each) is CodeType)
    constants = (x for each in code.co_consts for x in (each if type(each) is tuple else [each]))
    return frozenset(code.co_names).union((x for x in constants if type(x) is str), *inner)


@functools.lru_cache(maxsize=256)
def _library_names(kind: Any) -> frozenset[str]:
    """The names that the methods of one of our classes use."""
    bases = (base for base in kind.__mro__ if is_ours(base.__module__))
    members = (getattr(x, "fget", x) for base in bases for x in vars(base).values())
    codes = (each.__code__ for each in members if type(each) is FunctionType)
    return frozenset().union(*map(names_in, codes))


class ReachableSet:
    """The objects that are reachable from some labelled roots, breadth first, with their slots.

    An object for which `stops` is true is listed but not entered, and such a cell is not read.

    With `by_name`, it finds what unconverted code might read. It then also enters globals, classes
    and modules, but follows only the attributes whose names appear in `names` or in the code on the
    way, unless it `takes_all`. `specials` are the only special methods that can run, if that is
    known. With `is_for_library`, it follows only the attributes that traceonce's own code uses.
    """

    def __init__(
        self,
        roots: Iterable[tuple[Any, str]],
        stops: Callable[[Any], bool] = lambda value: False,
        *,
        by_name: bool = False,
        specials: frozenset[str] | None = None,
        is_for_library: bool = False,
        takes_all: bool = False,
        names: Iterable[str] = (),
    ) -> None:
        self._roots, self._stops, self.by_name = list(roots), stops, by_name
        self._specials, self._is_for_library = specials, is_for_library
        self.names = set(names)
        self.is_reflective = takes_all
        """Whether attributes may be read under names that no code spells out."""
        # Code that is found late may use attributes of objects that were passed early.
        known = None
        while known != (known := (len(self.names), self.is_reflective)):
            self._walk()

    def _walk(self) -> None:
        self.objects: dict[int, Any] = {}
        self.labels: dict[int, str] = {}
        self.slots: dict[int, list[ObjectSlot]] = {}
        """By id, the slots of each object that was entered."""
        self.foreign: dict[int, int] = {}
        """By id, the depth of each object that is a library's or lies inside one."""
        pending = collections.deque((value, label, 0) for value, label in self._roots)
        while pending:
            value, label, depth = pending.popleft()
            if id(value) in self.objects or value is UNBOUND or _is_leaf(value):
                continue
            self.objects[id(value)], self.labels[id(value)] = value, label
            if type(value) is Tracer or self._stops(value):
                continue
            if depth := depth + is_foreign(type(value)):
                self.foreign[id(value)] = depth
            if depth <= _LIBRARY_DEPTH or not is_foreign(type(value)):
                slots = [
                    x
                    for x in self._slots_of(value, label)
                    if x.holder is value or not self._stops(x.holder)
                ]
                self.slots[id(value)] = slots
                pending += ((slot.get(), slot.label, depth) for slot in slots)
                pending += ((each, label, depth) for each in self._slotless_parts(value))

    def _slots_of(self, value: Any, label: str) -> Iterator[ObjectSlot]:
        kind = type(value)
        if kind is FunctionType:
            yield from self._of_function(value)
        elif kind in WRAPPERS:
            yield from (ObjectSlot(value, name, label) for name in WRAPPERS[kind])
        elif issubclass(kind, type):
            yield from self._of_class(value, skipped=_NEVER_RUN) if self.by_name else ()
        elif issubclass(kind, ModuleType):
            if self.by_name and not is_fixed(value.__name__):
                yield from self._named(vars(value), f"{label}.")
        else:
            yield from items_of(value, label)
            if not issubclass(kind, np.ndarray) and package_of(kind.__module__) != "builtins":
                yield from self._of_instance(value, label)

    def _slotless_parts(self, value: Any) -> Iterable[Any]:
        """The objects that a value leads to through no slot: keys, set members and imports."""
        if type(value) is FunctionType and self.by_name and is_users_function(value):
            imported = names_in(value.__code__) & sys.modules.keys()
            return [sys.modules[name] for name in imported if is_users(name)]
        is_view = type(value).__name__ in ("dict_values", "dict_items")
        return list(value) if is_view or issubclass(type(value), dict | set | frozenset) else ()

    def _of_function(self, function: FunctionType) -> Iterator[ObjectSlot]:
        code, name = function.__code__, function.__name__
        yield from map(variable, function.__closure__ or (), code.co_freevars)
        if not is_users_function(function):
            return
        for defaults in ("__defaults__", "__kwdefaults__"):
            if getattr(function, defaults):
                yield ObjectSlot(function, defaults, f"{name}.{defaults}")
        if self.by_name:
            self.names |= names_in(code)
            self.is_reflective |= not _REFLECTION.isdisjoint(names_in(code))
            known = sorted(names_in(code) & function.__globals__.keys())
            yield from (ObjectSlot(function.__globals__, each, each) for each in known)
        yield from self._named(vars(function), f"{name}.")

    def _named(self, own: dict[str, Any], prefix: str, extra: Any = ()) -> Iterator[ObjectSlot]:
        """The slots to follow in a `__dict__`. The names in `extra` always are."""
        takes_all = not (self.by_name or self._is_for_library) or self.is_reflective
        for name in list(own):
            is_special = type(name) is str and name.startswith("__") and name.endswith("__")
            if name in self.names or name in extra or (takes_all and not is_special):
                yield ObjectSlot(own, name, f"{prefix}{name}")

    def _of_class(
        self, kind: type[Any], skipped: frozenset[str], label: str | None = None
    ) -> Iterator[ObjectSlot]:
        """The members that may be used, of each base. `label` is that of an instance."""
        for base in (each for each in kind.__mro__ if is_users(each.__module__)):
            for name, member in list(vars(base).items()):
                is_method = hasattr(type(member), "__get__")
                if name.startswith("__") and name.endswith("__"):
                    is_used = callable(member) and name not in skipped
                    is_used &= self._specials is None or name in self._specials
                else:
                    is_used = name in self.names or (self.is_reflective and name != "_abc_impl")
                if is_used:
                    owner = base.__name__ if is_method else label or kind.__name__
                    yield ObjectSlot(base, name, f"{owner}.{name}")

    def _of_instance(self, value: Any, label: str) -> Iterator[ObjectSlot]:
        kind: Any = type(value)
        own = own_dict(value) or {}
        if is_plain(kind) or is_users(kind.__module__):
            is_nest = nests.is_record(kind) and not issubclass(kind, BaseModule)
            used = own if is_nest or hasattr(kind, "__array__") else _library_names(kind)
            yield from self._named(own, f"{label}.", used)
            yield from (ObjectSlot(value, name, f"{label}.{name}") for name in _own_slots(kind))
            if self.by_name:
                yield from self._of_class(kind, _NEVER_RUN | _CONSTRUCTORS, label)
        elif package_of(kind.__module__) not in OUTPUT_PACKAGES:
            for name, part in list(own.items()):
                if name in self.names or _is_setting(kind, name, part):
                    yield ObjectSlot(own, name, f"{label}.{name}")
            for name in _library_slots(kind):
                slot = ObjectSlot(value, name, f"{label}.{name}")
                if slot.get() is not UNBOUND and slot.get() is not None:
                    yield slot


def _own_slots(kind: type[Any]) -> list[str]:
    """The names in `__slots__` that the user's classes declare, as opposed to our base classes."""
    ours = next(
        (base for base in kind.__mro__ if issubclass(base, BaseModule | BaseVariable)), None
    )
    ours = ours and next(base for base in kind.__mro__ if is_ours(base.__module__))
    return [name for name in slot_names(kind) if not (ours and hasattr(ours, name))]


def _library_slots(kind: Any) -> list[str]:
    """The names in a library's `__slots__`, unless its objects hash by value and so are frozen."""
    if is_ours(kind.__module__) or kind.__hash__ not in (None, object.__hash__):
        return []
    declared = {name for base in kind.__mro__ for name in vars(base).get("__slots__", ())}
    return [name for name in slot_names(kind) if name in declared]


def _is_setting(kind: type[Any], name: str, part: Any) -> bool:
    """Whether an attribute of a library's object may decide what its methods do."""
    if not is_ours(kind.__module__):
        return part is not None and name != "__doc__"  # See `Reads.guard_none_attributes`.
    if issubclass(kind, Proxy):
        return True
    if getattr(kind, "__guard_attributes__", False) or nests.is_record(kind):
        return True
    return callable(part) or issubclass(type(part), BaseVariable)


def _is_leaf(value: Any) -> bool:
    """Whether a value is an atom with no part that could be lifted to an input."""
    return is_atom(value) and not (type(value) is tuple and 0 < len(value) <= MAX_SHORT_LENGTH)


def tracers_in(value: Any, stops: Callable[[Any], bool] = lambda value: False) -> list[Tracer]:
    """The traced values that an object holds."""
    return [
        each for each in ReachableSet([(value, "")], stops).objects.values() if type(each) is Tracer
    ]
