"""The objects outside a traced body that it has reached, each with its source."""

from __future__ import annotations

from types import BuiltinMethodType, FunctionType, ModuleType
from typing import Any, NamedTuple

from traceonce._frontend.capture import guards, sources
from traceonce._frontend.capture.classify import MAPPINGS, WRAPPERS
from traceonce._frontend.capture.guards import brief
from traceonce._frontend.capture.slots import ObjectSlot, own_dict
from traceonce._frontend.capture.sources import Accessor, Source
from traceonce._frontend.tracer.protocols import BaseModule, BaseVariable


class OuterObject(NamedTuple):
    source: Source
    value: Any


class OuterObjects:
    """Tells outer objects from those that the body made. Classes and modules are all outer."""

    def __init__(self) -> None:
        self._known: dict[int, OuterObject] = {}
        """By id. Holding the object keeps its id from being reused."""
        self._originals: dict[int, OuterObject] = {}
        """The objects that the body got a tracer or a copy for, by the id of that."""
        self._slots: dict[ObjectSlot, Source] = {}

    def is_outer(self, value: Any) -> bool:
        return id(value) in self._known or issubclass(type(value), type | ModuleType)

    def has_address(self, address: int) -> bool:
        """Whether an outer object has this id."""
        return address in self._known

    def origin(self, value: Any) -> OuterObject | None:
        """The outer object that a value is, or that it is the tracer or the copy of."""
        return self._originals.get(id(value)) or self._known.get(id(value))

    def label(self, value: Any) -> str:
        """What to call a value in a message."""
        if known := self.origin(value):
            return known.source.label
        is_method = type(value) is BuiltinMethodType and self.is_outer(value.__self__)
        return self.label(value.__self__) if is_method else brief(value)

    def pin(self, value: Any, label: str) -> None:
        """Register an object that is the same in every call, and so is its own source."""
        if id(value) not in self._known:
            self.pinned(value, label)

    def pinned(self, value: Any, label: str) -> Source:
        """Like `pin`, but returns the source. Variables and modules are referred to weakly."""
        is_weak = issubclass(type(value), BaseModule | BaseVariable)
        root = (
            Source(None, Accessor.WEAK, guards.weak_reference(value), label)
            if is_weak
            else sources.constant(value, label)
        )
        return self.register(root, value).source

    def register(self, source: Source, value: Any) -> OuterObject:
        """Note an outer object, with its `__dict__`, cells and globals. No guard is added."""
        if (known := self._known.get(id(value))) is not None:
            return known
        known = self._known[id(value)] = OuterObject(source, value)
        if type(value) is FunctionType:
            self.pin(value.__globals__, "globals()")
            for position, cell in enumerate(value.__closure__ or ()):
                name = value.__code__.co_freevars[position]
                self.register(Source(source, Accessor.CELL, position, name), cell)
        if issubclass(type(value), ModuleType):
            self.pin(vars(value), source.label)
        elif type(value) not in WRAPPERS and (own := own_dict(value)) is not None:
            self.register(Source(source, Accessor.ATTRIBUTE, "__dict__", source.label), own)
        return known

    def source_of(self, slot: ObjectSlot) -> Source:
        """The source of what a slot of an outer object holds."""
        if (source := self._slots.get(slot)) is None:
            holder, accessor = slot.holder, Accessor.ITEM
            if issubclass(type(holder), type):
                self.pin(holder, holder.__name__)
                accessor = Accessor.MEMBER
            elif type(slot.key) is str and not issubclass(type(holder), MAPPINGS):
                accessor = Accessor.ATTRIBUTE
            parent = self._known[slot.address].source
            source = self._slots[slot] = Source(parent, accessor, slot.key, slot.label)
        return source
