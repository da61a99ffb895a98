"""Finds what a block changes in Python's own objects, and undoes it.

Both sides of a traced branch run, and a loop's body runs once for all its rounds. Any variable,
attribute or item that they assign must therefore become a result of the branch or the loop.
"""

from __future__ import annotations

import contextlib
import functools
import io
import operator
import random
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from types import (
    BuiltinMethodType,
    CellType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from traceonce._frontend.capture.usage import is_core
from traceonce._frontend.python import opaque, outside
from traceonce._frontend.python.containers.optionals import UNBOUND
from traceonce._frontend.python.opaque import Opaque, differ_in_items
from traceonce._frontend.python.session import session
from traceonce._frontend.python.syntax.converter import cells_of
from traceonce._frontend.tracer.protocols import Holder, Owner
from traceonce._frontend.tracer.tracer import Tracer

_ATOMS = frozenset({int, float, bool, complex, str, bytes, type(None), np.float64, np.int64})
_WRAPPERS: dict[type[Any], tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    BuiltinMethodType: ("__self__",),
    MethodWrapperType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}


class Transparent:
    """Marks the classes of conversion itself whose attributes are state like the user's."""

    __slots__ = ()


@dataclass(frozen=True)
class Slot:
    """A cell, a key of a dict, an attribute, or all the items of a list as one tuple."""

    holder: Any = field(compare=False)
    key: Any
    label: str = field(compare=False)
    address: int = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "address", id(self.holder))

    def get(self) -> Any:
        holder = self.holder
        if isinstance(holder, list):
            return tuple(holder)
        if isinstance(holder, dict):
            return dict.get(holder, self.key, UNBOUND)
        try:
            return object.__getattribute__(holder, self.key)
        except (ValueError, AttributeError):
            return UNBOUND

    def set(self, value: Any) -> None:
        holder = self.holder
        if isinstance(holder, list):
            holder[:] = value
        elif isinstance(holder, type):
            delattr(holder, self.key) if value is UNBOUND else setattr(holder, self.key, value)
        elif value is not UNBOUND:
            assign = operator.setitem if isinstance(holder, dict) else object.__setattr__
            assign(holder, self.key, value)
        elif self.get() is not UNBOUND:
            remove = operator.delitem if isinstance(holder, dict) else object.__delattr__
            remove(holder, self.key)


def variable(cell: CellType, name: str) -> Slot:
    return Slot(cell, "cell_contents", name)


class Heap:
    """All that some functions can reach, as it is now."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._session = session()
        self.objects: dict[int, Any] = {}
        self.saved: dict[Slot, Any] = {}
        self._dicts: list[tuple[dict[Any, Any], dict[Any, Any], str]] = []
        self._opaque: list[tuple[str, Opaque]] = []
        self.owners: dict[int, Any] = {}
        """For each `__dict__` that was found, its object."""
        self.labels: dict[int, str] = {}
        """What the user would call each traced value."""
        self.has_data = False
        """Whether anything traced was found."""
        self._pending = [(root, "") for root in roots]
        while self._pending:
            value, label = self._pending.pop()
            if id(value) not in self.objects:
                self.objects[id(value)] = value
                self._visit(value, label)

    @property
    def can_restore(self) -> bool:
        """False if there is an iterator, which cannot be wound back."""
        return all(each.restore for _, each in self._opaque)

    def changes(self) -> dict[Slot, Any]:
        """The slots that hold something else by now, with what that is."""
        found = {
            slot: now for slot, old in self.saved.items() if _differ(now := slot.get(), old, slot)
        }
        for holder, earlier, pattern in self._dicts:
            if differ_in_items(holder, earlier) or differ_in_items(
                holder.values(), earlier.values()
            ):
                for key in earlier | holder:
                    if (now := dict.get(holder, key, UNBOUND)) is not earlier.get(key, UNBOUND):
                        slot = Slot(holder, key, pattern.replace("\0", _spelled(key, pattern)))
                        found[slot] = now
                        self.saved.setdefault(slot, earlier.get(key, UNBOUND))
        return {slot: now for slot, now in found.items() if not _is_only_written(slot)}

    @contextlib.contextmanager
    def overlooking(self) -> Iterator[None]:
        """Take what is first changed meanwhile to have been so from the start."""
        changed = self.changes()
        yield
        adopted = {slot: now for slot, now in self.changes().items() if slot not in changed}
        self.saved |= adopted
        for holder, earlier, _ in self._dicts if adopted else ():
            for slot, now in adopted.items():
                if slot.holder is holder:
                    Slot(earlier, slot.key, slot.label).set(now)

    def opaque_change(self) -> str | None:
        return next((label for label, each in self._opaque if each.has_changed()), None)

    def restore(self) -> None:
        for slot in self.changes():
            slot.set(self.saved[slot])
        self.restore_opaque()

    def restore_opaque(self) -> None:
        for _, each in self._opaque:
            if each.restore and each.has_changed():
                each.restore()

    def _save(self, slot: Slot) -> None:
        self.saved[slot] = value = slot.get()
        self._pending.append((value, slot.label))

    def _follow(self, values: Iterable[Any], label: str) -> None:
        if not _ATOMS.issuperset(map(type, values)):
            self._pending += ((each, label) for each in values if type(each) not in _ATOMS)

    def _visit(self, value: Any, label: str) -> None:
        kind = type(value)
        if kind is Tracer:
            self.has_data, self.labels[id(value)] = True, label
        elif issubclass(kind, Holder):
            self.has_data = True
        elif kind in _ATOMS:
            pass
        elif kind is FunctionType:
            self._function(value)
        elif kind in _WRAPPERS:
            self._follow([getattr(value, name) for name in _WRAPPERS[kind]], label)
        elif issubclass(kind, np.ndarray):
            self._watch(label, *opaque.of_array(value))
            self._follow(list(value.flat) if value.dtype.hasobject else (), label)
        elif issubclass(kind, list):
            self._save(Slot(value, None, label))
        elif issubclass(kind, tuple):
            self._follow(value, f"{label}[...]")
        elif issubclass(kind, dict):
            earlier = self._dict(value, f"{label}[\0]")
            if len(earlier) > 1 and id(value) not in outside.unread():
                self._watch(label, opaque.of_order(value, earlier))
        elif issubclass(kind, opaque.COLLECTIONS):
            if id(value) not in outside.unread():
                self._watch(label, opaque.of_collection(value))
                self._follow(value, label)
        elif issubclass(kind, type):
            self._class(value)
        elif issubclass(kind, io.IOBase):
            self._watch(label, *() if value in (sys.stdout, sys.stderr) else opaque.of_file(value))
        elif issubclass(kind, Iterator):
            self._watch(label, opaque.of_iterator(value))
        elif opaque.is_generator(value):
            self._watch(label, opaque.of_generator(value))
        elif not issubclass(kind, ModuleType):
            self._instance(value, label)

    def _watch(self, label: str, *states: Opaque) -> None:
        self._opaque += ((label, each) for each in states)

    def _class(self, kind: type[Any]) -> None:
        for base in kind.__mro__:
            for name, member in (
                vars(base).items() if self._session.is_users(base.__module__) else ()
            ):
                if callable(member) or name.endswith("__"):
                    self._pending.append((member, base.__name__))
                else:
                    self._save(Slot(base, name, f"{base.__name__}.{name}"))

    def _function(self, function: FunctionType) -> None:
        for name, cell in cells_of(function).items():
            self._save(variable(cell, name))
        namespace = function.__globals__
        if not self._session.is_users(namespace.get("__name__")):
            return
        self._follow([function.__defaults__, function.__kwdefaults__], function.__name__)
        if vars(function):
            self._dict(vars(function), f"{function.__name__}.\0")
        names = _names(function.__code__)
        behind = getattr(namespace, "module", namespace)  # Where captured arrays are inputs.
        for name in (names & namespace.keys()) | (names & behind.keys()):
            value = namespace[name]
            self._save(Slot(namespace if name in namespace else behind, name, name))
            if type(value) is ModuleType and self._session.is_users(value.__name__):
                for member in names & vars(value).keys():
                    self._save(Slot(vars(value), member, f"{name}.{member}"))
        if "random" in names:
            self._follow([vars(random)["_inst"], np.random.mtrand._rand], "the global generator")

    def _dict(self, holder: dict[Any, Any], pattern: str) -> dict[Any, Any]:
        self._dicts.append((holder, earlier := dict(holder), pattern))
        self._pending += (
            (item, pattern.replace("\0", _spelled(key, pattern)))
            for key, item in earlier.items()
            if type(item) not in _ATOMS
        )
        return earlier

    def _instance(self, value: Any, label: str) -> None:
        kind, own = type(value), opaque.attributes(value)
        if issubclass(kind, Owner):  # A layer that builds itself in a branch stays built.
            self.has_data = True
            self._follow([kind, *own.values()], label)
        elif is_plain(kind):
            self._pending.append((kind, label))
            self.owners[id(own)] = value
            self._dict(own, f"{label}.\0")
            for name in slot_names(kind):
                self._save(Slot(value, name, f"{label}.{name}"))
        elif "__wrapped__" in own:
            self._pending.append((own["__wrapped__"], label))
        elif kind.__module__.startswith("traceonce."):
            self._follow(() if is_core(kind.__module__) else own.values(), label)
        elif own and not outside.outlives(value):
            self._watch(label, *opaque.of_library_object(value))


def is_plain(kind: type[Any]) -> bool:
    """Whether an object is nothing but its attributes, which the user's code may assign."""
    if issubclass(kind, Owner | type):
        return False
    is_ours = kind is SimpleNamespace or issubclass(kind, Transparent)
    return is_ours or session().is_users(kind.__module__)


def slot_names(kind: type[Any]) -> list[str]:
    members = (item for base in kind.__mro__ for item in vars(base).items())
    named = (name for name, member in members if type(member) is MemberDescriptorType)
    return [name for name in named if not name.endswith("__")]


def is_outer(slot: Slot, heap: Heap) -> bool:
    """Whether a slot outlives the trace."""
    outer = outside.outer()
    owner = heap.owners.get(slot.address, slot.holder)
    return id(owner) in outer or (slot.address, slot.key) in outer


def _is_only_written(slot: Slot) -> bool:
    """A log or a counter outside the function is a side effect, which happens while tracing."""
    unread = outside.unread()
    return slot.address in unread or (slot.address, slot.key) in unread


@functools.lru_cache(maxsize=4096)
def _names(code: CodeType) -> frozenset[str]:
    """Every name that code may look up. Converted code has attributes among its strings."""
    inner = (_names(each) for each in code.co_consts if isinstance(each, CodeType))
    strings = (each for each in code.co_consts if type(each) is str)
    return frozenset(code.co_names).union(strings, *inner)


def _spelled(key: Any, pattern: str) -> str:
    return repr(key) if pattern.endswith("]") else str(key)


def _differ(now: Any, earlier: Any, slot: Slot) -> bool:
    return differ_in_items(now, earlier) if isinstance(slot.holder, list) else now is not earlier
