"""Finds the variables and modules that a module holds, and notices cheaply when that changes."""

from __future__ import annotations

import collections
import itertools
import operator
import weakref
from collections.abc import Collection, Iterable, Mapping
from types import SimpleNamespace
from typing import Any

from traceonce._frontend.capture.context import active_capture
from traceonce._frontend.capture.guards import Check, Guard, ValueSnapshot
from traceonce._frontend.capture.sources import Accessor, Source
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.protocols import BaseModule
from traceonce._state.variable import Variable


def _live_children(value: Any) -> Mapping[Any, Any] | Collection[Any] | None:
    """The container, not a copy, in which an object holds others. None if it is not searched."""
    kind = type(value)
    if issubclass(kind, BaseModule | SimpleNamespace):
        return vars(value)  # type: ignore[no-any-return]
    if issubclass(kind, dict | list | tuple | collections.deque | set | frozenset):
        return value  # type: ignore[no-any-return]
    if nests.is_record(kind):
        if not hasattr(value, "__dict__"):
            return _SlotFields(value)
        slots: Any = _SlotFields(value) if nests.REGISTERED.get(kind) else None
        return collections.ChainMap(vars(value), slots) if slots else vars(value)
    return None


class _SlotFields(Mapping[str, Any]):
    """A live mapping of the fields of a record that has slots, and so no `vars`."""

    def __init__(self, instance: Any) -> None:
        self._instance = instance

    def __getitem__(self, name: str) -> Any:
        return getattr(self._instance, name, None)

    def __iter__(self) -> Any:
        return iter(nests.field_names(type(self._instance)))

    def __len__(self) -> int:
        return len(nests.field_names(type(self._instance)))


class ModuleContents:
    """The variables and submodules of a module, depth first, as they were when it was searched."""

    def __init__(self, root: BaseModule) -> None:
        self.variables: list[Variable] = []
        self.paths: list[str] = []
        """For each variable, the first way to it, such as `layers.0.kernel`."""
        self.modules: list[Any] = []
        self._views: list[Iterable[Any]] = []
        """Live views of every container on the way. `is_current` compares their items."""
        seen: set[int] = set()
        pending: list[tuple[str, Any, bool]] = [("", root, False)]
        while pending:
            path, value, is_in_set = pending.pop()
            if is_in_set and issubclass(type(value), Variable | BaseModule):
                raise TypeError(f"{path[1:]} is a set, whose order varies. Use a list or a dict")
            if id(value) in seen:
                continue
            seen.add(id(value))
            if isinstance(value, Variable):
                self.variables.append(value)
                self.paths.append(path[1:])
            elif (children := _live_children(value)) is not None:
                self.modules += [value] * (isinstance(value, BaseModule) and value is not root)
                pending += self._enter(path, value, children)[::-1]
        self._items = self._present_items()

    def _enter(self, path: str, value: Any, children: Any) -> list[tuple[str, Any, bool]]:
        """Keep views of a container, and give each child with its path and if it is in a set."""
        if isinstance(children, Mapping):
            self._views += [children.keys(), children.values()]
            pairs: Iterable[tuple[Any, Any]] = children.items()
        else:
            self._views.append(children)
            pairs = zip(getattr(value, "_fields", itertools.count()), children, strict=False)
        is_set = isinstance(value, set | frozenset)
        return [
            (path if is_set else f"{path}.{key}", child, is_set)
            for key, child in list(pairs)
            if type(child) not in (int, float, str, bool)
        ]

    def _present_items(self) -> list[Any]:
        return list(itertools.chain.from_iterable(self._views))

    def is_current(self) -> bool:
        return _are_same(self._present_items(), self._items)


def _are_same(first: Collection[Any], second: Collection[Any]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


def _cached_contents(module: Any) -> ModuleContents:
    try:  # A subclass's own __getattr__ or __setattr__ must not get in the way.
        contents: ModuleContents | None = object.__getattribute__(module, "_module_contents")
    except AttributeError:
        contents = None
    if contents is None or not contents.is_current():
        contents = ModuleContents(module)
        object.__setattr__(module, "_module_contents", contents)
    return contents


def contents_of(module: BaseModule) -> ModuleContents:
    """What a module holds now. In a trace, this adds a guard that it still holds the same."""
    contents = _cached_contents(module)
    if capture := active_capture():
        label = f"what a {type(module).__name__} holds"
        source = Source(None, Accessor.WEAK, weakref.ref(module), label)
        capture.reads.add(Guard(source, Check.HOLDS, (_SameContents(module),)), source)
        for each in contents.modules if capture.reads.is_outer(module) else ():
            capture.reads.pin(each, type(each).__name__)
    return contents


class _SameContents(ValueSnapshot):
    """Tests that a module holds the same variables and submodules, and keeps none of them alive.

    A dead module passes: either the traced body made it, or the guard on its source fails.
    """

    def __init__(self, value: Any) -> None:
        contents = _cached_contents(value)
        self._passed, self._paths = weakref.ref(contents), contents.paths
        self._members = list(map(weakref.ref, (*contents.variables, *contents.modules)))

    def __fingerprint__(self) -> Any:
        return self._paths, self._members

    def __call__(self, module: BaseModule | None) -> bool:
        if module is None or (contents := _cached_contents(module)) is self._passed():
            return True
        members = [member() for member in self._members]
        if is_same := _are_same([*contents.variables, *contents.modules], members):
            self._passed = weakref.ref(contents)
        return is_same
