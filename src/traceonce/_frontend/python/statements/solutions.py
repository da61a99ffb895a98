"""Remembers how an inner loop's carries were solved, for when a loop around it is traced again.

A loop finds its carries by tracing its body until nothing new shows. If each of those runs solved
the inner loops anew, the number of runs would multiply with the depth of the nest.

A solution is reused only at the same place in the outer body, and only if the objects that the
loop can reach look the same. They are new objects by then, so it refers to them by position.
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
from traceonce._frontend.capture.slots import Slot
from traceonce._frontend.control.carries import Hints
from traceonce._frontend.python.containers import columns, lists
from traceonce._frontend.python.session import session
from traceonce._frontend.python.statements.layouts import Layout
from traceonce._frontend.tracer.tracer import Tracer, kind_of, own_dtype, storage_of
from traceonce._ir.graph.node import symbols_of


class _List(NamedTuple):
    position: int
    name: str
    shape: columns.Shape
    is_growing: bool


class _Carried(NamedTuple):
    position: int
    """That of the slot's holder, or of the object whose `__dict__` that is."""
    is_attribute: bool
    key: Any
    label: str
    layout: Layout


@dataclass
class Solution:
    """What is known of a loop that starts from one kind of state."""

    hints: Hints = field(default_factory=Hints)
    _lists: list[_List] = field(default_factory=list)
    _carried: list[_Carried] = field(default_factory=list)

    def note_lists(self, heap: Checkpoint, growing: list[list[Any]]) -> None:
        """Record which of the lists in `heap` are traced by now."""
        self._lists = [
            _List(position, items.name, items.shape, any(each is home for each in growing))
            for position, home in enumerate(heap.objects.values())
            if type(home) is list and type(items := lists.current(home)) is lists.TracedList
        ]

    def recall_lists(self, heap: Checkpoint) -> tuple[list[Callable[[], Any]], list[list[Any]]]:
        """What is to be done to lists before the loop, and those whose length it changes."""
        objects, growing = list(heap.objects.values()), []
        preparations: list[Callable[[], Any]] = []
        for position, name, shape, is_growing in self._lists:
            sizes = (size for column in shape.columns for size in column.form.shape)
            if not all(symbol.scope.is_visible for symbol in symbols_of(sizes)):
                continue
            home = objects[position]
            if not lists.is_traced(home) or lists.shape_of(home, name) != shape:
                preparations.append(functools.partial(_prepare, home, name, shape))
            growing += [home] * is_growing
        return preparations, growing

    def note_layouts(self, heap: Checkpoint, layouts: dict[Slot, Layout]) -> None:
        positions = {address: position for position, address in enumerate(heap.objects)}
        self._carried = []
        for slot, layout in layouts.items():
            owner = heap.owners.get(slot.address, slot.holder)
            if slot.holder is not None and (position := positions.get(id(owner))) is not None:
                self._carried.append(
                    _Carried(position, owner is not slot.holder, slot.key, slot.label, layout)
                )

    def recall_layouts(self, heap: Checkpoint) -> dict[Slot, Layout]:
        objects = list(heap.objects.values())
        return {
            Slot(vars(objects[at]) if is_attribute else objects[at], key, label): layout
            for at, is_attribute, key, label, layout in self._carried
        }


def _prepare(home: list[Any], name: str, shape: columns.Shape) -> None:
    if lists.is_traced(home):
        lists.current(home).refit(shape.including(lists.shape_of(home, name), name))
    else:
        lists.take_over(home, name, shape)


class LoopMemo:
    """The solutions of one loop in a nest, and the memos of the loops inside it."""

    def __init__(self, *, is_inner: bool) -> None:
        self._is_inner = is_inner
        self._solutions: dict[Hashable, Solution] = collections.defaultdict(Solution)
        self._inner: dict[tuple[int, int], LoopMemo] = {}
        self._visits: collections.Counter[int] = collections.Counter()

    @staticmethod
    def of_next(site: object) -> LoopMemo:
        """The memo of the loop that is about to be traced."""
        outer: LoopMemo | None = session().loop_memo
        if outer is None:
            return LoopMemo(is_inner=False)
        outer._visits[id(site)] += 1
        key = id(site), outer._visits[id(site)]
        return outer._inner.setdefault(key, LoopMemo(is_inner=True))

    @contextlib.contextmanager
    def tracing_body(self) -> Iterator[None]:
        current = session()
        outer, current.loop_memo = current.loop_memo, self
        self._visits.clear()
        try:
            yield
        finally:
            current.loop_memo = outer

    def solution(self, heap: Checkpoint, *options: Hashable) -> Solution:
        if not self._is_inner:
            return Solution()
        return self._solutions[(*map(_signature, heap.objects.values()), *options)]


def _signature(value: Any) -> Any:
    """What the types of a body's results may depend on, besides the objects inside this one."""
    kind = type(value)
    if kind is Tracer:
        return kind_of(value), own_dtype(value), storage_of(value).node.rank
    if kind is lists.TracedList:
        return value.is_buffered, *((x.form.kind, x.form.dtype) for x in value.shape.columns)
    if issubclass(kind, np.ndarray):
        return value.dtype, value.shape
    if kind in (bool, int, str) or issubclass(kind, type | np.dtype):
        return kind, value
    return kind
