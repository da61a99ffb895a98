"""Finds how much room a loop's lists need, since a loop keeps the shapes of its arrays.

The loop first runs on trial with only the latest items kept, to count them. Where the count
follows from the sizes, nothing uses that run, and it costs nothing. Where the loop has few rounds
or needs older items, the room comes from its number of rounds, or else doubles until a run has had
enough.
"""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

from traceonce._errors import TraceError
from traceonce._frontend.capture.checkpoints import Checkpoint
from traceonce._frontend.control.loop import loop
from traceonce._frontend.control.stage import in_order
from traceonce._frontend.python.containers.lists import RECENT, Room, TracedList
from traceonce._frontend.python.statements.exits import Exit
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import Tracer, node_of, refusal
from traceonce._graph import sizes
from traceonce._graph.graph import ancestors, subgraphs
from traceonce._graph.node import Node, symbols_of
from traceonce._graph.sizes import Shape, Size
from traceonce._numpy.composing import most
from traceonce._numpy.values import extent, python_int, size_of
from traceonce._ops.control import Control
from traceonce._ops.draws import StreamOp
from traceonce._ops.elementwise import Require
from traceonce._ops.host import Callback

_HUGE = 2**40
_MODEST_ROOM = 2**17
_FIRST_ROOM = 4096
"""In elements. Half the room is for a single round, which cannot be stopped midway."""

Roll = Callable[[Callable[[], Any] | None], Exit]
"""Stages the loop. It is given a further test that must hold for the loop to go on."""


class Growth:
    """`count` is the most rounds that the loop can have, if that is known."""

    def __init__(self, growing: list[TracedList], roll: Roll, heap: Checkpoint, count: Any) -> None:
        self._lists, self._roll, self._heap = growing, roll, heap
        self._count = None if count is None or (count < _HUGE) is False else count
        self._starts = [size_of(each.length) for each in growing]

    def run(self) -> Exit:
        began = sizes.Symbol().serial
        rooms = [Room(ring=start) for start in self._starts]
        with self._on_trial():
            self._roll_with([RECENT] * len(rooms), rooms)
            ends, token = [size_of(each.length) for each in self._lists], _token()
        work = [node for node in ancestors(symbols_of(ends)) if node.serial > began]
        is_counted = any(isinstance(node.op, Control) for node in work)
        needs_items = is_counted and any(room.needs_all for room in rooms)
        is_bounded = is_counted and self._has_modest_bound(rooms)
        if not is_bounded and not needs_items and not any(room.pops for room in rooms):
            if is_counted:
                _keep_checks(token, began)
            spares = [extent(end - start) for start, end in zip(self._starts, ends, strict=True)]
            return self._finish(spares, ends)
        count: Any = self._count
        if all(
            room.appends < math.inf and (count is not None or not room.appends) for room in rooms
        ):
            return self._finish([size_of(room.appends and count * room.appends) for room in rooms])
        spare = loop(True, self._try_room, self._first_room(), "the room")
        return self._finish([extent(size_of(spare))] * len(rooms))

    def _has_modest_bound(self, rooms: list[Room]) -> bool:
        """Whether room for every round costs less than running the loop twice might."""
        if type(self._count) is not int:
            return False
        item = max(sizes.static_count(shape) or math.inf for shape in self._item_shapes())
        return item * max(room.appends for room in rooms) * self._count <= _MODEST_ROOM

    def _item_shapes(self) -> list[Shape]:
        return [column.form.shape for each in self._lists for column in each.shape.columns]

    def _finish(self, spares: list[Size], ends: list[Size] | None = None) -> Exit:
        signal = self._roll_with(spares, [Room() for _ in spares])
        for position, each in enumerate(self._lists):
            each.trim(ends[position] if ends else size_of(each.length))
        return signal

    def _roll_with(self, spares: list[Size], rooms: list[Room], test: Any = None) -> Exit:
        for each, spare, room in zip(self._lists, spares, rooms, strict=True):
            each.reserve(spare, room)
        return self._roll(test)

    def _first_room(self) -> Any:
        """Enough for a round to append as many items as any axis in sight has, twice over."""
        arrays = (each for each in self._heap.objects.values() if type(each) is Tracer)
        lengths = {
            size
            for each in arrays
            if node_of(each).scope.is_visible
            for size in node_of(each).shape
        }
        item = max(sizes.static_count(shape) or _FIRST_ROOM for shape in self._item_shapes())
        if item >= _FIRST_ROOM // RECENT:
            return RECENT
        return _FIRST_ROOM // item + 4 * most(0, *map(python_int, lengths))

    def _try_room(self, spare: Any) -> tuple[Any, Any]:
        def has_room() -> Any:
            pairs = zip(self._lists, self._starts, strict=True)
            tests = (each.used - python_int(start) <= spare // 2 for each, start in pairs)
            return functools.reduce(operator.and_, tests)

        began, rooms = sizes.Symbol().serial, [Room(is_tight=True) for _ in self._lists]
        with self._on_trial():
            self._roll_with([extent(size_of(spare))] * len(rooms), rooms, has_room)
            is_full, token = has_room() ^ True, _token()
        _keep_checks(token, began)
        return is_full, spare + spare * is_full

    @contextlib.contextmanager
    def _on_trial(self) -> Iterator[None]:
        """Whatever is written meanwhile is undone, though the nodes stay in sight."""
        with recording().watching_writes(alone=True) as before:
            try:
                yield
            finally:
                self._heap.restore()
                for storage, node in before.items():
                    storage.node = node


def _token() -> Node:
    return node_of(recording().token)


def _keep_checks(token: Node, began: int) -> None:
    """Let a trial run raise what the real one would, since a `raise` may be what ends the loop."""
    own = (node for node in ancestors([token]) if node.serial > began)
    inside = (node for each in own for graph in subgraphs(each.op) for node in graph.walk())
    effects = [node.op for node in inside if node.op.has_effect]
    if any(isinstance(op, StreamOp) for op in effects):
        raise refusal(
            "this loop appends to a list and draws random numbers, and would have to run twice. "
            "Fill an array of a fixed size instead"
        )
    if any(isinstance(op, Callback) for op in effects):
        raise refusal(
            "this loop appends to a list and calls to.numpy_function, which would have to run "
            "twice. Fill an array of a fixed size instead"
        )
    if not effects and token is not _token():
        in_order(Require(TraceError, "a trial run failed"), token)
