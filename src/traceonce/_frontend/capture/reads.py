"""Records each read of an outer object as it happens, as a guard or as an input of the graph."""

from __future__ import annotations

import array
import copy
import enum
import functools
from collections.abc import Callable, Iterator
from types import BuiltinMethodType, CellType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from traceonce._backends.cpu.runtime.random_state import family_of
from traceonce._frontend.capture import guards, snapshots
from traceonce._frontend.capture.classify import (
    CONTAINERS,
    MAPPINGS,
    MAX_SHORT_LENGTH,
    WRAPPERS,
    is_plain,
    items_of,
)
from traceonce._frontend.capture.guards import Check, Guard, SameArray, SameLiteral, brief, is_atom
from traceonce._frontend.capture.journal import Journal
from traceonce._frontend.capture.outer_objects import OuterObject, OuterObjects
from traceonce._frontend.capture.retracing import Hint, Retrace, TraceHints
from traceonce._frontend.capture.slots import UNBOUND, ObjectSlot, own_dict
from traceonce._frontend.capture.sources import Accessor, Source
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.protocols import BaseDeviceArray, BaseModule, BaseVariable
from traceonce._frontend.tracer.tracer import Tracer
from traceonce._user_code import is_fixed

Lift = Callable[[Source, Any], Any]
"""Gives the tracer for a value that is to be an input of the graph, or None to keep it constant."""
_ARRAYS = (np.ndarray, BaseDeviceArray)


class OuterArray(NamedTuple):
    """An outer array whose contents are a constant of the trace."""

    source: Source
    array: Any
    contents: SameArray


class Reads(OuterObjects):
    """The guards for what a body has read from outer objects.

    Reaching an object guards only its type. Its contents are guarded as they are read, so one
    lookup in a huge dict costs one guard.
    """

    def __init__(self, journal: Journal, lift: Lift, hints: TraceHints) -> None:
        super().__init__()
        self._journal, self._lift, self._hints = journal, lift, hints
        self.shared: list[tuple[Any, str]] = []
        """The body's copies of arguments that are also reachable from outside, with labels."""
        self.guards: dict[object, Guard] = {}
        self.inputs: dict[Source, Any] = {}
        """The tracer for each source that was lifted."""
        self.copies: list[tuple[Source, Any, snapshots.ObjectCopy]] = []
        """Objects whose writes cannot be seen, each with a copy that it must still equal."""
        self.compares_identity = False
        """Whether the body could tell one outer object from two that look alike."""
        self._seen: dict[Source, Any] = {}
        """What the body was given for each source that has its guard."""
        self._arrays: dict[int, list[OuterArray]] = {}
        """The constant arrays, by the id of the array that owns their memory."""
        self._in_bulk: set[int] = set()
        """The ids of the containers inside a table that has one guard for all of it."""
        self._none_guards: list[tuple[dict[str, Any], guards.StillNone]] = []

    def add_argument(self, source: Source, value: Any, given: Any) -> None:
        """Note that the body is `given` a tracer or a container's copy for an argument."""
        self._originals[id(given)] = OuterObject(source, value)
        self._seen[source] = given
        if (Hint.SHARED, source.label) in self._hints:
            self.shared.append((given, source.label))
        if not issubclass(type(value), np.ndarray) and type(given) is not Tracer:
            self._known.setdefault(id(value), OuterObject(source, value))

    # Reading.

    def load(self, slot: ObjectSlot, *, as_constant: bool = False) -> Any:
        """Read a slot, and guard it if it is outer. The result may be a tracer, or `UNBOUND`."""
        value = slot.get()
        if not self.is_outer(slot.holder) or self._is_overwritten(slot):
            return value
        return self.observe(self.source_of(slot), value, as_constant=as_constant)

    def _is_overwritten(self, slot: ObjectSlot) -> bool:
        """Whether an outer slot holds a value that the body stored, which needs no guard."""
        journal = self._journal
        if journal.counts and slot in journal.counts:
            raise Retrace(Hint.STATE, slot.label)
        if issubclass(type(slot.holder), list):
            self.expect_not_appended(slot.holder)
            slot = ObjectSlot(slot.holder, None, "")
        return bool(journal.writes) and journal.is_written(slot)

    def expect_not_appended(self, items: Any) -> None:
        """Restart the trace if a list that is being read has been treated as append-only."""
        if id(items) in self._journal.appends or id(items) in self._journal.logs:
            raise Retrace(Hint.STATE, self.label(items))

    def observe(self, source: Source, value: Any, *, as_constant: bool = False) -> Any:
        """Guard or lift the value at a source, and return what the body gets for it."""
        if as_constant and source in self.inputs:
            self._guard(source, value)
        if source not in self._seen:
            self._seen[source] = self._first_read(source, value, as_constant)
        return value if as_constant else self._seen[source]

    def _first_read(self, source: Source, value: Any, as_constant: bool) -> Any:
        if type(value) is Tracer:
            return value
        if value is UNBOUND:
            self._guard_absence(source)
            return value
        is_object = not is_atom(value) or (type(value) is tuple and _may_hold_data(source, value))
        known = self.register(source, value) if is_object else None
        if known and known.source is not source and not _is_guarded_by_identity(value):
            given = self.observe(known.source, value, as_constant=as_constant)
            is_copy = id(given) in self._originals and nests.children_of(given) is not None
            if is_copy and (Hint.SHARED, known.source.label) not in self._hints:
                raise Retrace(Hint.SHARED, known.source.label)
            self.add(Guard(source, Check.IS, (known.source,), brief(value)))
            return self._seen[known.source] if as_constant else given
        may_lift = source not in self.inputs and not as_constant
        if may_lift and (lifted := self._lift(source, value)) is not None:
            self.inputs[source], self._originals[id(lifted)] = lifted, OuterObject(source, value)
        if source in self.inputs:
            return self.inputs[source]
        self._guard(source, value)
        if is_object and issubclass(type(value), tuple) and len(value) <= MAX_SHORT_LENGTH:
            return self.items(value, as_constant=as_constant)  # It cannot be told from a copy.
        return value

    def _guard(self, source: Source, value: Any) -> None:
        """Add the guards that suit a value's type. Its slots are guarded when they are read."""
        kind, shown = type(value), brief(value)
        self.note_decimal(kind)
        if issubclass(kind, np.ndarray):
            self.add(Guard(source, Check.TYPE, (kind,), shown))
            self._guard_contents(source, value)
            if kind is not np.ndarray:
                self._guard_by_copy(source, value, key=(source, snapshots.ObjectCopy))
        elif issubclass(kind, BaseDeviceArray):
            self.add(Guard(source, Check.TYPE, (kind,), shown))
            self._guard_contents(source, value)
        elif id(value) not in self._known or _is_compared_by_value(value):
            self.add(Guard(source, Check.EQUAL, (value,), shown))
        elif kind is FunctionType and (value.__closure__ or not is_fixed(value.__module__)):
            self.add(Guard(source, Check.CODE, (kind, value.__code__, value.__globals__), shown))
        elif issubclass(kind, type | ModuleType | FunctionType | np.ufunc):
            self.add(Guard(source, Check.IS, (value,), shown))
        elif _is_guarded_by_identity(value):
            self.add(guards.identity(source, value))
            self._guard_by_copy(source, value)
        else:
            self.add(Guard(source, Check.TYPE, (kind,), shown))
            if kind is BuiltinMethodType:
                name = Source(source, Accessor.ATTRIBUTE, "__name__", source.label)
                self.add(Guard(name, Check.EQUAL, (value.__name__,), shown))

    def note_decimal(self, code: Any) -> None:
        """Guard the decimal context, if a class or a function is one that uses it."""
        if getattr(code, "__module__", None) == "decimal":
            self.add(guards.decimal_context(), "decimal")

    def _guard_by_copy(self, source: Source, value: Any, key: object = None) -> None:
        key = key or (source, Check.CONTENTS)
        for copier in snapshots.COPIERS:
            if key not in self.guards and (earlier := copier(value)):
                self.add(Guard(source, Check.CONTENTS, (earlier,), brief(value)), key)
                self.copies.append((source, value, earlier))
                self._journal.on_abandon.append(functools.partial(earlier.restore, value))

    def _guard_contents(self, source: Source, value: Any) -> None:
        if (source, Check.CONTENTS) not in self.guards:
            contents = SameArray(value)
            self.add(Guard(source, Check.CONTENTS, (contents,), brief(value)))
            if isinstance(value, np.ndarray):
                sharing = self._arrays.setdefault(id(memory_of(value)), [])
                sharing.append(OuterArray(source, value, contents))

    def _guard_absence(self, source: Source) -> None:
        parent, key = source.parent, source.key
        assert parent is not None
        if source.accessor is Accessor.ATTRIBUTE:
            guard = Guard(parent, Check.HOLDS, (functools.partial(_is_empty, key),))
        elif source.accessor is Accessor.MEMBER:
            members = Source(parent, Accessor.ATTRIBUTE, "__dict__", parent.label)
            guard = Guard(members, Check.LACKS, (key,))
        else:
            guard = Guard(parent, Check.LACKS, (key,))
        self.guards.setdefault((source, Check.LACKS), guard._replace(subject=source))

    def add(self, guard: Guard, key: object = None) -> None:
        """Add a guard, unless one has this key: by default, its source and check."""
        self.guards.setdefault(key or (guard.source, guard.check), guard)

    def has(self, mapping: Any, key: Any) -> bool:
        """Whether a dict has a key, under a guard. The value is not read."""
        slot = ObjectSlot(mapping, key, f"{self.label(mapping)}[{key!r}]")
        is_there = slot.get() is not UNBOUND
        if self.is_outer(mapping) and not self._is_overwritten(slot):
            source, check = self.source_of(slot), Check.HAS if is_there else Check.LACKS
            assert source.parent is not None
            self.add(Guard(source.parent, check, (key,), subject=source), (source, check))
        return is_there

    def length(self, container: Any) -> None:
        """Guard how many items an outer container has."""
        if issubclass(type(container), dict) and self._journal.writes:
            self.keys(container)
        elif not self._is_overwritten_list(container):
            source = self._known[id(container)].source
            self.add(Guard(source, Check.LENGTH, (len(container),), brief(container)))

    def _is_overwritten_list(self, container: Any) -> bool:
        return issubclass(type(container), list) and self._is_overwritten(
            ObjectSlot(container, None, "")
        )

    def keys(self, mapping: Any) -> None:
        """Guard the keys that an outer mapping had before the trace, and their order."""
        is_dict = issubclass(type(mapping), dict)
        keys = self._journal.original_keys(mapping) if is_dict else tuple(mapping)
        self.add(Guard(self._known[id(mapping)].source, Check.KEYS, (keys,), brief(mapping)))

    def items(self, container: Any, *, as_constant: bool = False) -> Any:
        """Read all that a container holds, one level deep. It is copied if an item is an input."""
        kind = type(container)
        if not self.is_outer(container) or self._is_overwritten_list(container):
            return container
        source = self._known[id(container)].source
        if issubclass(kind, set):  # Equal sets may differ in their items' types and order.
            self.add(Guard(source, Check.KEYS, (tuple(container),), brief(container)))
            return container
        if issubclass(kind, bytearray | array.array):
            self.add(Guard(source, Check.EQUAL, (copy.copy(container),), brief(container)))
            return container
        if not issubclass(kind, CONTAINERS):
            return container
        self.keys(container) if issubclass(kind, MAPPINGS) else self.length(container)
        is_written = any(slot.holder is container for slot in self._journal.writes)
        if len(container) > MAX_SHORT_LENGTH and not is_written:
            if self._guard_in_bulk(source, container):
                return container
            self.add(Guard(source, Check.HOLDS, (guards.SameAtoms(container),), brief(container)))
        may_copy = kind in (list, dict) or issubclass(kind, tuple)
        slots = list(items_of(container, source.label, is_whole=is_written))
        given = {x.key: self.load(x, as_constant=as_constant or not may_copy) for x in slots}
        if all(given[slot.key] is slot.get() for slot in slots):
            return container
        parts = (dict(container) if kind is dict else dict(enumerate(container))) | given
        return nests.assemble(kind, parts, parts.values())

    def _guard_in_bulk(self, source: Source, container: Any) -> bool:
        """One guard for a long table of lists, which would otherwise take several for each row."""
        if (source, SameLiteral) in self.guards or id(container) in self._in_bulk:
            return True
        if is_atom(tuple(_values(container))) or not guards.is_literal(container):
            return False
        guard = Guard(source, Check.HOLDS, (SameLiteral(container),), brief(container))
        self.add(guard, (source, SameLiteral))
        pending = [container]
        while pending:
            for slot in items_of(holder := pending.pop(), self.label(holder)):
                if not is_atom(item := slot.get()):
                    self.register(self.source_of(slot), item)
                    self._in_bulk.add(id(item))
                    pending.append(item)
        return True

    def is_read_in_bulk(self, container: Any) -> bool:
        return id(container) in self._in_bulk

    def guard_whole(self, value: Any, absent: frozenset[str] = frozenset()) -> None:
        """Guard all of an outer container or array-like, and that it lacks some attributes."""
        source, kind = self._known[id(value)].source, type(value)
        if issubclass(kind, CONTAINERS):
            self.items(value, as_constant=True)
        elif (
            hasattr(kind, "__array__") and not is_plain(kind) and not issubclass(kind, BaseVariable)
        ):
            self._guard_contents(source, value)
        if (own := own_dict(value)) is not None and (absent := absent.difference(own)):
            guard = Guard(self._known[id(own)].source, Check.LACKS_ALL, (absent,), brief(value))
            self.add(guard, (guard.source, absent))

    def guard_none_attributes(self, value: Any) -> None:
        """Guard that the attributes which are None in a library's object stay None."""
        if (own := own_dict(value)) is None or id(own) not in self._known:
            return
        source = self._known[id(own)].source
        names = guards.StillNone(
            name
            for name, x in own.items()
            if x is None and not self._is_overwritten(ObjectSlot(own, name, ""))
        )
        if names and (source, guards.StillNone) not in self.guards:
            self.add(Guard(source, Check.HOLDS, (names,), brief(value)), (source, guards.StillNone))
            self._none_guards.append((own, names))

    def accept_caches(self) -> None:
        """Stop guarding the None attributes that a library has since filled, which are caches."""
        for own, names in self._none_guards:
            filled = [name for name in names if own.get(name) is not None]
            names -= {x for x in filled if not self._journal.is_written(ObjectSlot(own, x, ""))}

    # Identity.

    def are_identical(self, first: Any, second: Any) -> bool:
        """Python's `is`, for values that may stand for outer objects."""
        one, other = self.origin(first), self.origin(second)
        if one is None or other is None or one.source is other.source:
            return first is second
        if not (is_atom(one.value) or is_atom(other.value)):
            check = Check.IS if one.value is other.value else Check.IS_NOT
            guard = Guard(one.source, check, (other.source,), brief(one.value))
            self.add(guard, (one.source, other.source))
        return one.value is other.value

    def fix_identity(self, value: Any) -> None:
        """Guard an outer object by its identity, as a dict's key needs."""
        if (known := self.origin(value)) is not None:
            self.add(guards.identity(known.source, known.value))

    def distinctness_guards(self) -> Iterator[Guard]:
        """Guards that mutable objects which were distinct while tracing still are."""
        groups: dict[type[Any], list[Source]] = {}
        for source, value in self._known.values():
            if source in self._seen and not _is_guarded_by_identity(value) and _is_mutable(value):
                groups.setdefault(type(value), []).append(source)
        for first, *others in groups.values():
            if others:
                yield Guard(first, Check.DISTINCT, tuple(others), "an object of its own")

    def arrays_behind(self, array: Any) -> list[OuterArray]:
        """The outer arrays with which a real one shares memory."""
        sharing = self._arrays.get(id(memory_of(array)), ())
        return [each for each in sharing if np.may_share_memory(each.array, array)]

    # Rolling back.

    def mark(self) -> tuple[int, int]:
        """A point to which `roll_back` can return."""
        return len(self.guards), len(self._seen)

    def was_read_before(self, mark: tuple[int, int], slot: ObjectSlot) -> bool:
        """Whether the graph, or a guard from before a mark, depends on what a slot held."""
        source, holder = self._slots.get(slot), self._known.get(slot.address)
        about = {source, holder and holder.source} - {None}
        whole = (Check.KEYS, Check.LENGTH, Check.HOLDS, Check.LACKS_ALL)
        earlier = list(self.guards.values())[: mark[0]]
        return source in self.inputs or any(
            (each.subject or each.source) is source
            or (each.source in about and each.check in whole and not each.subject)
            for each in earlier
        )

    def has_read(self, items: list[Any]) -> bool:
        """Whether anything depends on what an outer list holds."""
        source = self._known[id(items)].source
        is_written = ObjectSlot(items, None, "") in self._journal.writes
        is_guarded = (source, Check.LENGTH) in self.guards or id(items) in self._in_bulk
        return is_written or is_guarded or any(each.parent is source for each in self._seen)

    def roll_back(self, mark: tuple[int, int], replaced: list[ObjectSlot]) -> None:
        """Forget the reads since a mark, and the sources of some slots that have been assigned."""
        tables: tuple[dict[Any, Any], ...] = self.guards, self._seen
        for table, count in zip(tables, mark, strict=True):
            while len(table) > count:
                table.popitem()
        for slot in replaced:
            self._slots.pop(slot, None)


def memory_of(array: Any) -> Any:
    """The outermost array whose memory this one uses."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def _values(container: Any) -> Any:
    return container.values() if isinstance(container, MAPPINGS) else container


def _is_empty(name: str, holder: Any) -> bool:
    return ObjectSlot(holder, name, "").get() is UNBOUND


def _is_guarded_by_identity(value: Any) -> bool:
    """Whether no other object could take a value's place, however much alike."""
    kind = type(value)
    if kind is BuiltinMethodType:
        return isinstance(value.__self__, ModuleType | None)
    if family_of(value):  # Each call is handed the generator that it draws from.
        return False
    if kind in (FunctionType, CellType, *WRAPPERS) or issubclass(kind, (*_ARRAYS, *CONTAINERS)):
        return False
    is_bare = not any(base is object or is_plain(base) for base in kind.__mro__[-2:-1])
    return not is_plain(kind) or is_bare or issubclass(kind, enum.Enum | BaseVariable)


def _is_compared_by_value(value: Any) -> bool:
    """Whether a value is a library's immutable object, such as a fraction."""
    kind: Any = type(value)
    has_equality = kind.__eq__ is not object.__eq__ and kind.__hash__ is not None
    is_special = kind in WRAPPERS or issubclass(kind, (BaseModule, BaseVariable, *CONTAINERS))
    return has_equality and not is_special and not is_plain(kind)


def _is_mutable(value: Any) -> bool:
    return not issubclass(type(value), (tuple, *_ARRAYS, *WRAPPERS))


def _may_hold_data(source: Source, value: tuple[Any, ...]) -> bool:
    """Whether a tuple of atoms needs a source for each, so that it can become an input."""
    is_bound = source.is_attribute("__defaults__", "args")
    return 0 < len(value) <= MAX_SHORT_LENGTH and (is_bound or float in map(type, value))
