"""Records each read of an outer object as it happens."""

from __future__ import annotations

import array
import copy
import enum
import functools
from collections.abc import Callable, Iterator
from types import BuiltinMethodType, CellType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from traceonce._backends.cpu.runtime.generators import family_of
from traceonce._frontend.capture import guards, snapshots, sources
from traceonce._frontend.capture.guards import Check, Contents, Guard, SameLiteral, brief, is_atom
from traceonce._frontend.capture.journal import Journal
from traceonce._frontend.capture.reach import SHORT, WRAPPERS, is_plain, items_of
from traceonce._frontend.capture.retracing import Hint, Retrace, TraceHints
from traceonce._frontend.capture.slots import FROZEN_MAPPINGS, UNBOUND, Slot, own_dict
from traceonce._frontend.capture.sources import Source, Step
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.protocols import Holder, Owner
from traceonce._frontend.tracer.tracer import Tracer
from traceonce._user_code import is_fixed

Lift = Callable[[Source, Any], Any]
"""Gives the input of the graph that is to stand for a value, or None to keep it a constant."""

MAPPINGS = (dict, *FROZEN_MAPPINGS)
CONTAINERS = (*MAPPINGS, list, tuple, *snapshots.COLLECTIONS)


class Known(NamedTuple):
    source: Source
    value: Any


class OuterArray(NamedTuple):
    """An outer array whose contents are a constant of the trace."""

    source: Source
    array: Any
    contents: Contents


class Reads:
    """The outer objects that a body has reached so far, and the guards for what it saw of them.

    Reaching an object guards only what kind of thing it is. What it holds is guarded as that is
    read, so one lookup in a huge dict costs one guard.
    """

    def __init__(self, journal: Journal, lift: Lift, hints: TraceHints) -> None:
        self._journal, self._lift, self._hints = journal, lift, hints
        self.shared: list[tuple[Any, str]] = []
        """The copies of arguments that a global or the like also leads to, with their labels."""
        self.guards: dict[object, Guard] = {}
        self.inputs: dict[Source, Any] = {}
        """What stands for each value that is an input of the graph."""
        self.copies: list[tuple[Source, Any, snapshots.Copy]] = []
        """The objects that the body must leave as they were, since no write to them is seen."""
        self.compares_identity = False
        """Whether the body could tell one outer object from two that look alike."""
        self._known: dict[int, Known] = {}
        self._originals: dict[int, Known] = {}
        """By the id of what the body has in its place, each object that was replaced."""
        self._slots: dict[Slot, Source] = {}
        self._seen: dict[Source, Any] = {}
        """What the body was given for each source that has its guard."""
        self._arrays: dict[int, list[OuterArray]] = {}
        """By the id of the array that owns their memory."""
        self._in_bulk: set[int] = set()
        self._blanks: list[tuple[dict[str, Any], guards.Blanks]] = []

    # Which objects are outer.

    def is_outer(self, value: Any) -> bool:
        return id(value) in self._known or issubclass(type(value), type | ModuleType)

    def has_address(self, address: int) -> bool:
        return address in self._known

    def origin(self, value: Any) -> Known | None:
        """Where an outer object, or the stand-in for one, came from."""
        return self._originals.get(id(value)) or self._known.get(id(value))

    def label(self, value: Any) -> str:
        if known := self.origin(value):
            return known.source.label
        is_method = type(value) is BuiltinMethodType and self.is_outer(value.__self__)
        return self.label(value.__self__) if is_method else brief(value)

    def pin(self, value: Any, label: str) -> None:
        """Take an object for outer that every call will find in the same way."""
        if id(value) not in self._known:
            self.pinned(value, label)

    def pinned(self, value: Any, label: str) -> Source:
        """The source of an object, which is the object itself if it has none yet."""
        is_weak = issubclass(type(value), Owner | Holder)
        root = (
            Source(None, Step.WEAK, guards.hold(value), label)
            if is_weak
            else sources.constant(value, label)
        )
        return self.register(root, value).source

    def register(self, source: Source, value: Any) -> Known:
        """Take an object for outer, with no guard yet."""
        if (known := self._known.get(id(value))) is not None:
            return known
        known = self._known[id(value)] = Known(source, value)
        if type(value) is FunctionType:
            self.pin(value.__globals__, "globals()")
            for position, cell in enumerate(value.__closure__ or ()):
                name = value.__code__.co_freevars[position]
                self.register(Source(source, Step.CELL, position, name), cell)
        if issubclass(type(value), ModuleType):
            self.pin(vars(value), source.label)
        elif type(value) not in WRAPPERS and (own := own_dict(value)) is not None:
            self.register(Source(source, Step.ATTRIBUTE, "__dict__", source.label), own)
        return known

    def add_argument(self, source: Source, value: Any, given: Any) -> None:
        """The body is `given` a traced value or a copy of a container, in the place of `value`."""
        self._originals[id(given)] = Known(source, value)
        self._seen[source] = given
        if (Hint.SHARED, source.label) in self._hints:
            self.shared.append((given, source.label))
        if not issubclass(type(value), np.ndarray) and type(given) is not Tracer:
            self._known.setdefault(id(value), Known(source, value))

    def source_of(self, slot: Slot) -> Source:
        if (source := self._slots.get(slot)) is None:
            holder, step = slot.holder, Step.ITEM
            if issubclass(type(holder), type):
                self.pin(holder, holder.__name__)
                step = Step.MEMBER
            elif type(slot.key) is str and not issubclass(type(holder), MAPPINGS):
                step = Step.ATTRIBUTE
            parent = self._known[slot.address].source
            source = self._slots[slot] = Source(parent, step, slot.key, slot.label)
        return source

    # Reading.

    def load(self, slot: Slot, *, as_constant: bool = False) -> Any:
        """What the body gets from a slot, which may be `UNBOUND`."""
        value = slot.get()
        if not self.is_outer(slot.holder) or self._is_own(slot):
            return value
        return self.see(self.source_of(slot), value, as_constant=as_constant)

    def _is_own(self, slot: Slot) -> bool:
        """Whether the body itself has put there what an outer slot holds."""
        journal = self._journal
        if journal.counts and slot in journal.counts:
            raise Retrace(Hint.STATE, slot.label)
        if issubclass(type(slot.holder), list):
            self.expect_not_appended(slot.holder)
            slot = Slot(slot.holder, None, "")
        return bool(journal.writes) and journal.is_written(slot)

    def expect_not_appended(self, items: Any) -> None:
        if id(items) in self._journal.tails or id(items) in self._journal.logs:
            raise Retrace(Hint.STATE, self.label(items))

    def see(self, source: Source, value: Any, *, as_constant: bool = False) -> Any:
        """Guard the value at a source, and give what the body is to have for it."""
        if as_constant and source in self.inputs:
            self._guard(source, value)
        if source not in self._seen:
            self._seen[source] = self._first_sight(source, value, as_constant)
        return value if as_constant else self._seen[source]

    def _first_sight(self, source: Source, value: Any, as_constant: bool) -> Any:
        if type(value) is Tracer:
            return value
        if value is UNBOUND:
            self._guard_absence(source)
            return value
        is_object = not is_atom(value) or (type(value) is tuple and _may_hold_data(source, value))
        known = self.register(source, value) if is_object else None
        if known and known.source is not source and not _goes_by_identity(value):
            given = self.see(known.source, value, as_constant=as_constant)
            is_copy = id(given) in self._originals and nests.children_of(given) is not None
            if is_copy and (Hint.SHARED, known.source.label) not in self._hints:
                raise Retrace(Hint.SHARED, known.source.label)
            self.add(Guard(source, Check.IS, (known.source,), brief(value)))
            return self._seen[known.source] if as_constant else given
        may_lift = source not in self.inputs and not as_constant
        if may_lift and (lifted := self._lift(source, value)) is not None:
            self.inputs[source], self._originals[id(lifted)] = lifted, Known(source, value)
        if source in self.inputs:
            return self.inputs[source]
        self._guard(source, value)
        if is_object and issubclass(type(value), tuple) and len(value) <= SHORT:
            return self.items(value, as_constant=as_constant)  # It cannot be told from a copy.
        return value

    def _guard(self, source: Source, value: Any) -> None:
        kind, shown = type(value), brief(value)
        self.note_decimal(kind)
        if issubclass(kind, np.ndarray):
            self.add(Guard(source, Check.TYPE, (kind,), shown))
            self._guard_contents(source, value)
            if kind is not np.ndarray:
                self._guard_by_copy(source, value, key=(source, snapshots.Copy))
        elif id(value) not in self._known or _is_compared_by_value(value):
            self.add(Guard(source, Check.EQUAL, (value,), shown))
        elif kind is FunctionType and (value.__closure__ or not is_fixed(value.__module__)):
            self.add(Guard(source, Check.CODE, (kind, value.__code__, value.__globals__), shown))
        elif issubclass(kind, type | ModuleType | FunctionType | np.ufunc):
            self.add(Guard(source, Check.IS, (value,), shown))
        elif _goes_by_identity(value):
            self.add(guards.identity(source, value))
            self._guard_by_copy(source, value)
        else:
            self.add(Guard(source, Check.TYPE, (kind,), shown))
            if kind is BuiltinMethodType:
                name = Source(source, Step.ATTRIBUTE, "__name__", source.label)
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
            contents = Contents(np.asarray(value))
            self.add(Guard(source, Check.CONTENTS, (contents,), brief(value)))
            if isinstance(value, np.ndarray):
                sharing = self._arrays.setdefault(id(memory_of(value)), [])
                sharing.append(OuterArray(source, value, contents))

    def _guard_absence(self, source: Source) -> None:
        parent, key = source.parent, source.key
        assert parent is not None
        if source.step is Step.ATTRIBUTE:
            guard = Guard(parent, Check.HOLDS, (functools.partial(_is_empty, key),))
        elif source.step is Step.MEMBER:
            members = Source(parent, Step.ATTRIBUTE, "__dict__", parent.label)
            guard = Guard(members, Check.LACKS, (key,))
        else:
            guard = Guard(parent, Check.LACKS, (key,))
        self.guards.setdefault((source, Check.LACKS), guard._replace(subject=source))

    def add(self, guard: Guard, key: object = None) -> None:
        self.guards.setdefault(key or (guard.source, guard.check), guard)

    def has(self, mapping: Any, key: Any) -> bool:
        """Whether a dict has a key. What is there is not read."""
        slot = Slot(mapping, key, f"{self.label(mapping)}[{key!r}]")
        is_there = slot.get() is not UNBOUND
        if self.is_outer(mapping) and not self._is_own(slot):
            source, check = self.source_of(slot), Check.HAS if is_there else Check.LACKS
            assert source.parent is not None
            self.add(Guard(source.parent, check, (key,), subject=source), (source, check))
        return is_there

    def length(self, container: Any) -> None:
        """Guard how many items an outer container has."""
        if issubclass(type(container), dict) and self._journal.writes:
            self.keys(container)
        elif not self._is_own_list(container):
            source = self._known[id(container)].source
            self.add(Guard(source, Check.LENGTH, (len(container),), brief(container)))

    def _is_own_list(self, container: Any) -> bool:
        return issubclass(type(container), list) and self._is_own(Slot(container, None, ""))

    def keys(self, mapping: Any) -> None:
        is_dict = issubclass(type(mapping), dict)
        keys = self._journal.original_keys(mapping) if is_dict else tuple(mapping)
        self.add(Guard(self._known[id(mapping)].source, Check.KEYS, (keys,), brief(mapping)))

    def items(self, container: Any, *, as_constant: bool = False) -> Any:
        """Read all that a container holds, one level deep. It is copied if an item is an input."""
        kind = type(container)
        if not self.is_outer(container) or self._is_own_list(container):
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
        if len(container) > SHORT and not is_written:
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

    def whole(self, value: Any, absent: frozenset[str] = frozenset()) -> None:
        """Guard what an outer object holds in no slot, and that it lacks some attributes."""
        source, kind = self._known[id(value)].source, type(value)
        if issubclass(kind, CONTAINERS):
            self.items(value, as_constant=True)
        elif hasattr(kind, "__array__") and not is_plain(kind) and not issubclass(kind, Holder):
            self._guard_contents(source, value)
        if (own := own_dict(value)) is not None and (absent := absent.difference(own)):
            guard = Guard(self._known[id(own)].source, Check.LACKS_ALL, (absent,), brief(value))
            self.add(guard, (guard.source, absent))

    def blanks(self, value: Any) -> None:
        """Guard that what is None in a library's object stays so."""
        if (own := own_dict(value)) is None or id(own) not in self._known:
            return
        source = self._known[id(own)].source
        names = guards.Blanks(
            name for name, x in own.items() if x is None and not self._is_own(Slot(own, name, ""))
        )
        if names and (source, guards.Blanks) not in self.guards:
            self.add(Guard(source, Check.HOLDS, (names,), brief(value)), (source, guards.Blanks))
            self._blanks.append((own, names))

    def accept_caches(self) -> None:
        """A blank that the library has just filled is a cache, and no reason to trace again."""
        for own, names in self._blanks:
            filled = [name for name in names if own.get(name) is not None]
            names -= {x for x in filled if not self._journal.is_written(Slot(own, x, ""))}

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
        """Let no other object pass for this one, as when it is a key."""
        if (known := self.origin(value)) is not None:
            self.add(guards.identity(known.source, known.value))

    def distinctness(self) -> Iterator[Guard]:
        """Guards that the objects which were different ones still are."""
        groups: dict[type[Any], list[Source]] = {}
        for source, value in self._known.values():
            if source in self._seen and not _goes_by_identity(value) and _is_mutable(value):
                groups.setdefault(type(value), []).append(source)
        for first, *others in groups.values():
            if others:
                yield Guard(first, Check.DISTINCT, tuple(others), "an object of its own")

    def arrays_behind(self, array: Any) -> list[OuterArray]:
        """The outer arrays with which a real one shares memory."""
        sharing = self._arrays.get(id(memory_of(array)), ())
        return [each for each in sharing if np.may_share_memory(each.array, array)]

    # Going back.

    def mark(self) -> tuple[int, int]:
        return len(self.guards), len(self._seen)

    def was_read_before(self, mark: tuple[int, int], slot: Slot) -> bool:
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
        is_written = Slot(items, None, "") in self._journal.writes
        is_guarded = (source, Check.LENGTH) in self.guards or id(items) in self._in_bulk
        return is_written or is_guarded or any(each.parent is source for each in self._seen)

    def roll_back(self, mark: tuple[int, int], replaced: list[Slot]) -> None:
        """Forget the reads since a mark, and all about some slots."""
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
    return Slot(holder, name, "").get() is UNBOUND


def _goes_by_identity(value: Any) -> bool:
    """Whether no other object of its type could serve, however much alike."""
    kind = type(value)
    if kind is BuiltinMethodType:
        return isinstance(value.__self__, ModuleType | None)
    if family_of(value):  # Each call is handed the generator that it draws from.
        return False
    if kind in (FunctionType, CellType, *WRAPPERS) or issubclass(kind, (np.ndarray, *CONTAINERS)):
        return False
    is_bare = not any(base is object or is_plain(base) for base in kind.__mro__[-2:-1])
    return not is_plain(kind) or is_bare or issubclass(kind, enum.Enum | Holder)


def _is_compared_by_value(value: Any) -> bool:
    """Whether it is an immutable object of a library's, such as a fraction."""
    kind: Any = type(value)
    has_equality = kind.__eq__ is not object.__eq__ and kind.__hash__ is not None
    is_special = kind in WRAPPERS or issubclass(kind, (Owner, Holder, *CONTAINERS))
    return has_equality and not is_special and not is_plain(kind)


def _is_mutable(value: Any) -> bool:
    return not issubclass(type(value), (tuple, np.ndarray, *WRAPPERS))


def _may_hold_data(source: Source, value: tuple[Any, ...]) -> bool:
    """Whether a tuple of atoms needs a source for each, so that it can become an input."""
    is_bound = source.is_attribute("__defaults__", "args")
    return 0 < len(value) <= SHORT and (is_bound or float in map(type, value))
