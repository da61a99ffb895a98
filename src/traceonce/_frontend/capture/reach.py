"""Walks Python's objects, to find everything that some values lead to."""

from __future__ import annotations

import collections
import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from traceonce._frontend.capture.guards import is_atom
from traceonce._frontend.capture.slots import (
    FROZEN_MAPPINGS,
    UNBOUND,
    Slot,
    own_dict,
    slot_names,
    variable,
)
from traceonce._frontend.tracer.protocols import Holder, Owner, StandIn
from traceonce._frontend.tracer.tracer import Tracer
from traceonce._user_code import is_fixed, is_ours, is_users, package_of

SHORT = 16
"""Up to this many items of a container have a slot each. Beyond it, atoms are left out."""
OUTPUT_PACKAGES = frozenset({"logging", "matplotlib", "rich", "tqdm", "warnings", "_pytest"})
"""What their objects keep is a side effect, like printing."""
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
"""Objects that are nothing but their parts."""

_LIBRARY_DEPTH = 3
"""How many objects of a library's are entered, one inside the other."""
_REFLECTION = frozenset(
    {"getattr", "hasattr", "vars", "__dict__", "__getattribute__", "attrgetter", "methodcaller"}
    | {"copy", "deepcopy", "dumps", "globals", "eval", "exec"}
)
_CONSTRUCTORS = frozenset({"__init__", "__new__", "__post_init__"})
_NEVER_RUN = frozenset({"__init_subclass__", "__del__", "__getstate__", "__setstate__"})


class Transparent:
    """Marks the classes of the front end itself whose attributes are state like the user's."""

    __slots__ = ()


def is_plain(kind: type[Any]) -> bool:
    """Whether an object is nothing but its attributes, which the user's code may assign."""
    if issubclass(kind, Owner | type):
        return False
    return kind is SimpleNamespace or issubclass(kind, Transparent) or is_users(kind.__module__)


def attributes_of(value: Any) -> dict[str, Any] | None:
    """None unless the object is nothing but its attributes."""
    kind = type(value)
    if kind is object or is_ours(kind.__module__) or not all(map(is_plain, kind.__mro__[:-1])):
        return None
    named = {name: Slot(value, name, name).get() for name in slot_names(kind)}
    return {k: x for k, x in named.items() if x is not UNBOUND} | (own_dict(value) or {})


def is_users_function(value: Any) -> bool:
    return type(value) is FunctionType and is_users(value.__globals__.get("__name__"))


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


class Reach:
    """The objects that some roots lead to, parents first, and the slots of each that hold them.

    The roots come with labels. An object that the walk `stops` at is listed but not entered,
    nor is such a cell read.
    With `by_name`, it finds what code that is not converted might read: it also enters globals,
    classes and modules, and takes only those attributes whose names appear in the code on the way.
    It takes `names` as well. `specials` are the only special methods that can run, if known.
    `is_for_library` takes only the attributes that our own code uses.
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
        self.slots: dict[int, list[Slot]] = {}
        """For each object that was entered."""
        self.foreign: dict[int, int] = {}
        """For each that is a library's or lies inside one, how deep."""
        pending = collections.deque((value, label, 0) for value, label in self._roots)
        while pending:
            value, label, depth = pending.popleft()
            if id(value) in self.objects or value is UNBOUND or _is_bare(value):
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
                pending += ((each, label, depth) for each in self._loose_parts(value))

    def _slots_of(self, value: Any, label: str) -> Iterator[Slot]:
        kind = type(value)
        if kind is FunctionType:
            yield from self._of_function(value)
        elif kind in WRAPPERS:
            yield from (Slot(value, name, label) for name in WRAPPERS[kind])
        elif issubclass(kind, type):
            yield from self._of_class(value, skipped=_NEVER_RUN) if self.by_name else ()
        elif issubclass(kind, ModuleType):
            if self.by_name and not is_fixed(value.__name__):
                yield from self._named(vars(value), f"{label}.")
        else:
            yield from items_of(value, label)
            if not issubclass(kind, np.ndarray) and package_of(kind.__module__) != "builtins":
                yield from self._of_instance(value, label)

    def _loose_parts(self, value: Any) -> Iterable[Any]:
        """What it leads to by no slot."""
        if type(value) is FunctionType and self.by_name and is_users_function(value):
            imported = names_in(value.__code__) & sys.modules.keys()
            return [sys.modules[name] for name in imported if is_users(name)]
        is_view = type(value).__name__ in ("dict_values", "dict_items")
        return list(value) if is_view or issubclass(type(value), dict | set | frozenset) else ()

    def _of_function(self, function: FunctionType) -> Iterator[Slot]:
        code, name = function.__code__, function.__name__
        yield from map(variable, function.__closure__ or (), code.co_freevars)
        if not is_users_function(function):
            return
        for defaults in ("__defaults__", "__kwdefaults__"):
            if getattr(function, defaults):
                yield Slot(function, defaults, f"{name}.{defaults}")
        if self.by_name:
            self.names |= names_in(code)
            self.is_reflective |= not _REFLECTION.isdisjoint(names_in(code))
            known = sorted(names_in(code) & function.__globals__.keys())
            yield from (Slot(function.__globals__, each, each) for each in known)
        yield from self._named(vars(function), f"{name}.")

    def _named(self, own: dict[str, Any], prefix: str, extra: Any = ()) -> Iterator[Slot]:
        takes_all = not (self.by_name or self._is_for_library) or self.is_reflective
        for name in list(own):
            is_special = type(name) is str and name.startswith("__") and name.endswith("__")
            if name in self.names or name in extra or (takes_all and not is_special):
                yield Slot(own, name, f"{prefix}{name}")

    def _of_class(
        self, kind: type[Any], skipped: frozenset[str], label: str | None = None
    ) -> Iterator[Slot]:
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
                    yield Slot(base, name, f"{owner}.{name}")

    def _of_instance(self, value: Any, label: str) -> Iterator[Slot]:
        kind: Any = type(value)
        own = own_dict(value) or {}
        if is_plain(kind) or is_users(kind.__module__):
            is_nest = hasattr(kind, "__dataclass_fields__") and not issubclass(kind, Owner)
            used = own if is_nest or hasattr(kind, "__array__") else _library_names(kind)
            yield from self._named(own, f"{label}.", used)
            yield from (Slot(value, name, f"{label}.{name}") for name in _own_slots(kind))
            if self.by_name:
                yield from self._of_class(kind, _NEVER_RUN | _CONSTRUCTORS, label)
        elif package_of(kind.__module__) not in OUTPUT_PACKAGES:
            for name, part in list(own.items()):
                if name in self.names or _is_setting(kind, name, part):
                    yield Slot(own, name, f"{label}.{name}")
            for name in _library_slots(kind):
                slot = Slot(value, name, f"{label}.{name}")
                if slot.get() is not UNBOUND and slot.get() is not None:
                    yield slot


def _own_slots(kind: type[Any]) -> list[str]:
    """Those that the user declared."""
    ours = next((base for base in kind.__mro__ if issubclass(base, Owner | Holder)), None)
    ours = ours and next(base for base in kind.__mro__ if is_ours(base.__module__))
    return [name for name in slot_names(kind) if not (ours and hasattr(ours, name))]


def _library_slots(kind: Any) -> list[str]:
    """Those that a library declared, unless its objects hash by value and so do not change."""
    if is_ours(kind.__module__) or kind.__hash__ not in (None, object.__hash__):
        return []
    declared = {name for base in kind.__mro__ for name in vars(base).get("__slots__", ())}
    return [name for name in slot_names(kind) if name in declared]


def _is_setting(kind: type[Any], name: str, part: Any) -> bool:
    """Whether an attribute of a library's object may decide what its methods do."""
    if not is_ours(kind.__module__):
        return part is not None and name != "__doc__"  # See `Reads.blanks`.
    if issubclass(kind, StandIn):
        return True
    if kind.__module__.startswith("traceonce.nn") or hasattr(kind, "__dataclass_fields__"):
        return True
    return callable(part) or issubclass(type(part), Holder)


def is_foreign(kind: type[Any]) -> bool:
    """Whether its instances are a library's, with state that only the library understands."""
    if kind in WRAPPERS or issubclass(kind, dict | list | tuple | collections.deque | np.ndarray):
        return False
    module = kind.__module__
    return not (is_plain(kind) or is_users(module) or is_ours(module) or module == "builtins")


def _is_bare(value: Any) -> bool:
    """Whether it is an atom with no part that could become an input."""
    return is_atom(value) and not (type(value) is tuple and 0 < len(value) <= SHORT)


def items_of(container: Any, label: str, *, is_whole: bool = False) -> Iterator[Slot]:
    """The slots of a mapping, a sequence or an array of objects, less a long one's atoms."""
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
        if is_whole or len(pairs) <= SHORT or not is_atom(item):
            yield Slot(container, key, f"{label}[{key!r}]")


def tracers_in(value: Any, stops: Callable[[Any], bool] = lambda value: False) -> list[Tracer]:
    """The traced values that an object holds."""
    return [each for each in Reach([(value, "")], stops).objects.values() if type(each) is Tracer]
