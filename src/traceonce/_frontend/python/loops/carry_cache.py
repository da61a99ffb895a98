"""Remembers an inner loop's carries, for when a loop around it is traced again.

A loop finds its carries by tracing its body until nothing new shows. If each of those runs found
the inner loops' carries anew, the number of runs would multiply with the depth of the nest.

An entry is reused only at the same place in the outer body, and only if the objects that the loop
can reach look the same. They are new objects by then, so it refers to them by position.
"""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from traceonce._frontend.capture.checkpoints import Checkpoint
from traceonce._frontend.capture.slots import ObjectSlot
from traceonce._frontend.control.carries import CarryHints
from traceonce._frontend.python.containers import columns, lists
from traceonce._frontend.python.staging.layouts import ValueLayout
from traceonce._frontend.python.state.conversion import trace_local
from traceonce._frontend.tracer.tracer import Tracer, kind_of, own_dtype, storage_of


class _CarriedList(NamedTuple):
    """A list that the loop needs as a traced one, by its position among the reachable objects."""

    position: int
    name: str
    item_type: columns.ListItemType
    is_growing: bool


class _CarriedSlot(NamedTuple):
    """A slot that the loop carries, by the position of its holder."""

    position: int
    """The position of the slot's holder, or of the object whose `__dict__` that is."""
    is_attribute: bool
    key: Any
    label: str
    layout: ValueLayout


@dataclass
class KnownCarries:
    """The carries found so far, for a loop that starts from one kind of state."""

    hints: CarryHints = field(default_factory=lambda: CarryHints(ragged=set()))
    _lists: list[_CarriedList] = field(default_factory=list)
    _carried: list[_CarriedSlot] = field(default_factory=list)

    def note_lists(self, checkpoint: Checkpoint, growing: list[list[Any]]) -> None:
        """Record which of the lists in `checkpoint` are traced by now."""
        self._lists = [
            _CarriedList(
                position, items.name, items.item_type, any(each is home for each in growing)
            )
            for position, home in enumerate(checkpoint.objects.values())
            if type(home) is list and type(items := lists.current(home)) is lists.TracedList
        ]

    def recall_lists(
        self, checkpoint: Checkpoint
    ) -> tuple[list[Callable[[], Any]], list[list[Any]]]:
        """The preparations to make before the loop, and the lists whose length it changes."""
        objects, growing = list(checkpoint.objects.values()), []
        preparations: list[Callable[[], Any]] = []
        for position, name, item_type, is_growing in self._lists:
            if not item_type.is_visible:
                continue
            home = objects[position]
            if not lists.is_traced(home) or lists.item_type_of(home, name) != item_type:
                preparations.append(functools.partial(_prepare, home, name, item_type))
            growing += [home] * is_growing
        return preparations, growing

    def note_layouts(self, checkpoint: Checkpoint, layouts: dict[ObjectSlot, ValueLayout]) -> None:
        positions = {address: position for position, address in enumerate(checkpoint.objects)}
        self._carried = []
        for slot, layout in layouts.items():
            owner = checkpoint.owners.get(slot.address, slot.holder)
            if slot.holder is not None and (position := positions.get(id(owner))) is not None:
                self._carried.append(
                    _CarriedSlot(position, owner is not slot.holder, slot.key, slot.label, layout)
                )

    def recall_layouts(self, checkpoint: Checkpoint) -> dict[ObjectSlot, ValueLayout]:
        objects = list(checkpoint.objects.values())
        return {
            ObjectSlot(vars(objects[at]) if is_attribute else objects[at], key, label): layout
            for at, is_attribute, key, label, layout in self._carried
        }


def _prepare(home: list[Any], name: str, item_type: columns.ListItemType) -> None:
    if lists.is_traced(home):
        lists.current(home).refit(item_type.including(lists.item_type_of(home, name), name))
    else:
        lists.make_traced(home, name, item_type)


class CarryCache:
    """The known carries of one loop in a nest, and the caches of the loops inside it."""

    def __init__(self, *, is_inner: bool) -> None:
        self._is_inner = is_inner
        self._known: dict[Hashable, KnownCarries] = collections.defaultdict(KnownCarries)
        self._inner: dict[tuple[int, int], CarryCache] = {}
        self._visits: collections.Counter[int] = collections.Counter()

    @staticmethod
    def of_next(site: object) -> CarryCache:
        """The cache of the loop that is about to be traced."""
        if not (running := _running()):
            return CarryCache(is_inner=False)
        outer = running[-1]
        outer._visits[id(site)] += 1
        key = id(site), outer._visits[id(site)]
        return outer._inner.setdefault(key, CarryCache(is_inner=True))

    @contextlib.contextmanager
    def tracing_body(self) -> Iterator[None]:
        running = _running()
        running.append(self)
        self._visits.clear()
        try:
            yield
        finally:
            running.pop()

    def lookup(self, checkpoint: Checkpoint, *options: Hashable) -> KnownCarries:
        if not self._is_inner:
            return KnownCarries()
        return self._known[(*map(_signature, checkpoint.objects.values()), *options)]


_running = trace_local(list[CarryCache])
"""The caches of the loops whose bodies are being traced, outermost first."""


def _signature(value: Any) -> Any:
    """What the types of a body's results may depend on, besides the objects inside this one."""
    kind = type(value)
    if kind is Tracer:
        return kind_of(value), own_dtype(value), storage_of(value).node.rank
    if kind is lists.TracedList:
        return value.is_buffered, *((x.aval.kind, x.aval.dtype) for x in value.item_type.columns)
    if issubclass(kind, np.ndarray):
        return value.dtype, value.shape
    if kind in (bool, int, str) or issubclass(kind, type | np.dtype):
        return kind, value
    return kind
