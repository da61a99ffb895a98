"""Branches, loops and maps as native code.

A small carry lives on the stack, which means in registers. A large one lives in a slot that the
body owns, so the body can update it in place; a new value is handed back by swapping slots.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from traceonce._backends.cpu.frames import Frame
from traceonce._backends.cpu.scopes import (
    Buffer,
    Destination,
    Scope,
    load_elements,
    store_elements,
    swap_slots,
)
from traceonce._backends.llvm.builder import I8, PTR, U8, Value
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import is_small
from traceonce._ir.graph.types import ArrayType
from traceonce._ir.ops.control import Cond, Map, Sweep, While
from traceonce._schedule.access import storage
from traceonce._schedule.analysis import overwritten
from traceonce._schedule.costs import contends_for_gil, is_predictable, turn_cost

GraphWriter: TypeAlias = Callable[
    [Frame, Graph, Sequence[Buffer], Sequence[Destination]], list[Buffer]
]
Rows: TypeAlias = list[tuple[Value, Value]]
"""The address of each array that a sweep goes through, and the bytes in one of its rows."""
_TIGHT = 200
"""In a turn with less work than this, the checks and the counting matter."""


class Control:
    """Writes one control op."""

    def __init__(self, scope: Scope, node: Node, emit_graph: GraphWriter) -> None:
        self._scope, self._node, self._emit_graph = scope, node, emit_graph
        self._frame, self._code = scope.frame, scope.code

    def emit(self) -> list[Buffer]:
        op = self._node.op
        if isinstance(op, Cond):
            return self._cond(op)
        assert isinstance(op, While | Sweep)
        self._code.module.has_tight_loop |= turn_cost(op.body) < _TIGHT
        if isinstance(op, While):
            return self._while(op)
        return self._sweep(op)

    def _lend(self, nodes: Sequence[Node]) -> list[Buffer]:
        return [Buffer(self._scope.whole(node)) for node in nodes]

    def _take(self, node: Node) -> Buffer | None:
        return None if is_small(node.shape) else self._scope.surrender(node, self._node)

    def _carry(self, nodes: Sequence[Node]) -> list[Buffer]:
        return [_home(self._take(node) or self._scope.duplicate(node)) for node in nodes]

    def _cond(self, op: Cond) -> list[Buffer]:
        *captured, choice = self._node.inputs
        changed, types = overwritten(self._node), self._node.types
        operands = [
            (self._take(node) if storage(node) in changed else None) or lent
            for node, lent in zip(captured, self._lend(captured), strict=True)
        ]
        busy, homes = set(self._frame.busy), []
        for is_true in self._code.cases(self._scope.whole(choice).load(U8).differs(0)):
            self._frame.busy = set(busy)
            graph = op.if_true if is_true else op.if_false
            results = self._emit_graph(self._frame, graph, operands, ())
            if is_true:
                homes = [
                    self._scope.temporary(type) if is_small(type.shape) else _home(result)
                    for type, result in zip(types, results, strict=True)
                ]
            self._settle(results, homes, types)
        return _current(homes)

    def _while(self, op: While) -> list[Buffer]:
        captured, carried = op.split(self._node.inputs)
        lent, homes = _held(self._frame, captured, self._lend(captured)), self._carry(carried)
        with self._code.when(homes[0].address.load(U8).differs(0)), self._code.forever() as done:
            self._frame.spend(turn_cost(op.body))
            results = self._emit_graph(self._frame, op.body, [*lent, *_current(homes)], ())
            self._settle(results, homes, self._node.types)
            self._code.jump_if(homes[0].address.load(U8).equals(0), done)
        return _current(homes)

    def _sweep(self, op: Sweep) -> list[Buffer]:
        scope, types = self._scope, self._node.types
        captured, carried, sliced = op.split(self._node.inputs)
        lent, homes, length = self._lend(captured), self._carry(carried), scope.size(op.length)
        stacked = [scope.allocate(self._node, each) for each in range(len(homes), len(types))]
        sources = [(scope.whole(node), scope.row_bytes(node.array_type)) for node in sliced]
        targets = [
            (buffer.address, scope.row_bytes(type))
            for buffer, type in zip(stacked, types[len(homes) :], strict=True)
        ]
        turns = functools.partial(self._turns, op, lent, homes, sources, targets)
        threaded = self._frame.threaded
        if not isinstance(op, Map) or not threaded or op.threads == 1 or contends_for_gil(op):
            turns(self._frame, length.like(0), length)
        elif is_predictable(op.body) and not op.threads:
            work = length.like(16 * turn_cost(op.body, nested=True))
            self._frame.distribute(self._frame.task(turns), length, work)
        else:
            chunk = (length >> 8).minimum(256)
            self._frame.share(self._frame.task(turns), length, chunk, op.threads)
        return [*_current(homes), *stacked]

    def _turns(
        self,
        op: Sweep,
        lent: list[Buffer],
        homes: list[Buffer],
        sources: Rows,
        targets: Rows,
        frame: Frame,
        begin: Value,
        end: Value,
    ) -> None:
        was_threaded = frame.threaded
        frame.threaded &= not isinstance(op, Map)
        captured = _held(frame, op.split(self._node.inputs)[0], lent)
        with frame.polling_loop(begin, end, turn_cost(op.body)) as turn:
            position = end - 1 - turn if op.is_reversed else turn
            read, written = (
                [frame.bring(array).at(I8, position * frame.bring(row)) for array, row in rows]
                for rows in (sources, targets)
            )
            operands = [*captured, *_current(homes), *map(Buffer, read)]
            results = self._emit_graph(frame, op.body, operands, [*map(_fixed, written)])
            self._settle(results, homes, self._node.types)
        frame.threaded = was_threaded

    def _settle(
        self, results: Sequence[Buffer], homes: Sequence[Buffer], types: Sequence[ArrayType]
    ) -> None:
        """Move each result to its home, all at once: one may be in another's home."""
        moves = list(zip(results, homes, types, strict=False))
        small = [
            (home, load_elements(result.address, type))
            for result, home, type in moves
            if home.slot is None and result.address is not home.address
        ]
        for home, elements in small:
            store_elements(home.address, elements)
        for result, home, _ in moves:
            if home.slot is not None:
                home.address.store(result.address)
        self._scope.release(*results)
        sources = {home.slot: result.slot for result, home, _ in moves if home.slot is not None}
        for target in list(sources):
            source = sources.pop(target)
            assert source is not None
            if source is not target:
                swap_slots(source, target)
                sources = {to: source if at is target else at for to, at in sources.items()}
            self._frame.busy.add(target)


def _held(frame: Frame, nodes: Sequence[Node], buffers: Sequence[Buffer]) -> list[Buffer]:
    """What a loop captures. Scalars are read once, since any store might otherwise change them."""
    held = []
    for node, buffer in zip(nodes, buffers, strict=True):
        address = frame.bring(buffer.address)
        if not node.rank:
            address = frame.code.variable(*load_elements(address, node.array_type)).address
        held.append(Buffer(address))
    return held


def _fixed(address: Value) -> Destination:
    return Destination(lambda scope, node: address)


def _home(buffer: Buffer) -> Buffer:
    """A slot's address is kept in a variable too, where LLVM can see that no store changes it."""
    address, slot = buffer.address, buffer.slot
    return (
        Buffer(address, is_small_carry=True)
        if slot is None
        else Buffer(address.code.variable(address).address, slot)
    )


def _current(homes: Sequence[Buffer]) -> list[Buffer]:
    return [
        home if home.slot is None else Buffer(home.address.load(PTR), home.slot) for home in homes
    ]
