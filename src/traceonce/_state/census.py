"""Finds the variables and modules that a module holds, and notices cheaply when that changes."""

from __future__ import annotations

import collections
import itertools
import operator
import weakref
from collections.abc import Collection, Iterable, Mapping
from types import SimpleNamespace
from typing import Any

from traceonce._frontend.capture.context import active_capture, assume
from traceonce._frontend.tracer.protocols import Owner
from traceonce._state.variable import Variable


def children_of(value: Any) -> Mapping[Any, Any] | Collection[Any] | None:
    """The live container through which an object holds others, if it is one that is tracked."""
    kind = type(value)
    if issubclass(kind, Owner | SimpleNamespace):
        return vars(value)  # type: ignore[no-any-return]
    if issubclass(kind, dict | list | tuple | collections.deque | set | frozenset):
        return value  # type: ignore[no-any-return]
    if hasattr(kind, "__dataclass_fields__"):
        return vars(value) if hasattr(value, "__dict__") else _Fields(value)
    return None


class _Fields(Mapping[str, Any]):
    """Of a dataclass with slots."""

    def __init__(self, instance: Any) -> None:
        self._instance = instance

    def __getitem__(self, name: str) -> Any:
        return getattr(self._instance, name, None)

    def __iter__(self) -> Any:
        return iter(self._instance.__dataclass_fields__)

    def __len__(self) -> int:
        return len(self._instance.__dataclass_fields__)


class Census:
    """What one module held at one time."""

    def __init__(self, root: Owner) -> None:
        self.variables: list[Variable] = []
        self.paths: list[str] = []
        """For each variable, the first way to it, such as `layers.0.kernel`."""
        self.modules: list[Any] = []
        self._views: list[Iterable[Any]] = []
        seen: set[int] = set()
        pending: list[tuple[str, Any, bool]] = [("", root, False)]
        while pending:
            path, value, is_in_set = pending.pop()
            if is_in_set and issubclass(type(value), Variable | Owner):
                raise TypeError(f"{path[1:]} is a set, whose order varies. Use a list or a dict")
            if id(value) in seen:
                continue
            seen.add(id(value))
            if isinstance(value, Variable):
                self.variables.append(value)
                self.paths.append(path[1:])
            elif (children := children_of(value)) is not None:
                self.modules += [value] * (isinstance(value, Owner) and value is not root)
                pending += self._enter(path, value, children)[::-1]
        self._items = self._present_items()

    def _enter(self, path: str, value: Any, children: Any) -> list[tuple[str, Any, bool]]:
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


def _current(module: Any) -> Census:
    try:  # A subclass's own __getattr__ or __setattr__ must not get in the way.
        census: Census | None = object.__getattribute__(module, "_census")
    except AttributeError:
        census = None
    if census is None or not census.is_current():
        census = Census(module)
        object.__setattr__(module, "_census", census)
    return census


def census_of(module: Owner) -> Census:
    """A trace that asks for it serves only while the module holds the same things."""
    census = _current(module)
    if capture := active_capture():
        assume(_Guard(module, census), f"what a {type(module).__name__} holds", operator.call)
        for each in census.modules if capture.reads.is_outer(module) else ():
            capture.reads.pin(each, type(each).__name__)
    return census


class _Guard:
    """It keeps nothing alive. A module that has gone was the body's own, or fails another test."""

    def __init__(self, module: Owner, census: Census) -> None:
        self._module, self._passed = weakref.ref(module), weakref.ref(census)
        self._members = list(map(weakref.ref, (*census.variables, *census.modules)))

    def __call__(self) -> bool:
        module = self._module()
        if module is None or (census := _current(module)) is self._passed():
            return True
        members = [member() for member in self._members]
        if is_same := _are_same([*census.variables, *census.modules], members):
            self._passed = weakref.ref(census)
        return is_same
