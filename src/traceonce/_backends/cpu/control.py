"""Branches, loops and maps as native code.

A small carry lives on the stack, which means in registers. A large one lives in a slot that the
body owns, so the body can update it in place; a new value is handed back by swapping slots.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Sequence
from typing import TYPE_CHECKING, TypeAlias

from traceonce._backends.cpu.frames import Frame
from traceonce._backends.cpu.scopes import (
    Buffer,
    Destination,
    GraphEmitter,
    GraphScope,
    load_elements,
    store_elements,
)
from traceonce._backends.cpu.slots import swap_slots
from traceonce._backends.llvm.builder import I8, PTR, U8, Value
from traceonce._backends.llvm.functions import Effort
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import is_small
from traceonce._ir.graph.source_info import place
from traceonce._ir.graph.types import ArrayType
from traceonce._ir.ops.control import Cond, Map, Sweep, While
from traceonce._ir.ops.searching import Partition
from traceonce._schedule.access import storage
from traceonce._schedule.analysis import overwritten
from traceonce._schedule.costs import GRAIN, is_predictable, iteration_cost

if TYPE_CHECKING:
    from traceonce._schedule.nests.statements import Nest

Rows: TypeAlias = list[tuple[Value, Value]]
"""The address of each array that a sweep goes through, and the bytes in one of its rows."""
_TIGHT = 200
"""In an iteration with less work than this, the checks and the counting matter."""


class ControlWriter:
    """Emits one control op, using `emit_graph` for the graphs inside it."""

    def __init__(self, scope: GraphScope, node: Node, emit_graph: GraphEmitter) -> None:
        self._scope, self._node, self._emit_graph = scope, node, emit_graph
        self._frame, self._code = scope.frame, scope.code

    def emit(self) -> list[Buffer]:
        op = self._node.op
        if isinstance(op, Cond):
            return self._cond(op)
        assert isinstance(op, While | Sweep)
        if isinstance(op, While):
            self._note("serial: its length is not known in advance")
            return self._while(op)
        return self._sweep(op)

    def _borrow(self, nodes: Sequence[Node]) -> list[Buffer]:
        return [Buffer(self._scope.address(node)) for node in nodes]

    def _take(self, node: Node) -> Buffer | None:
        """A large operand's buffer, if nothing after this op reads it."""
        return None if is_small(node.shape) else self._scope.donate(node, self._node)

    def _carry(self, nodes: Sequence[Node]) -> list[Buffer]:
        return [_carry_cell(self._take(node) or self._scope.duplicate(node)) for node in nodes]

    def _cond(self, op: Cond) -> list[Buffer]:
        *captured, choice = self._node.inputs
        changed, types = overwritten(self._node), self._node.types
        operands = [
            (self._take(node) if storage(node) in changed else None) or borrowed
            for node, borrowed in zip(captured, self._borrow(captured), strict=True)
        ]
        live, cells = set(self._frame.slots.live), []
        for is_true in self._code.cases(self._scope.address(choice).load(U8).differs(0)):
            self._frame.slots.live = set(live)
            graph = op.if_true if is_true else op.if_false
            results = self._emit_graph(self._frame, graph, operands, ())
            if is_true:
                cells = [
                    self._scope.temporary(type) if is_small(type.shape) else _carry_cell(result)
                    for type, result in zip(types, results, strict=True)
                ]
            self._assign(results, cells, types)
        return _current(cells)

    def _while(self, op: While) -> list[Buffer]:
        captured, carried = op.split(self._node.inputs)
        borrowed = _hoist_captures(self._frame, captured, self._borrow(captured))
        cells = self._carry(carried)
        with self._code.when(cells[0].address.load(U8).differs(0)), self._code.forever() as done:
            self._frame.charge_and_poll(_iteration_work(self._frame, op))
            results = self._emit_graph(self._frame, op.body, [*borrowed, *_current(cells)], ())
            self._assign(results, cells, self._node.types)
            self._code.jump_if(cells[0].address.load(U8).equals(0), done)
        return _current(cells)

    def _sweep(self, op: Sweep) -> list[Buffer]:
        scope, types = self._scope, self._node.types
        captured, carried, sliced = op.split(self._node.inputs)
        nest = self._schedule(op)
        fills = self._unneeded_fills(carried, () if isinstance(nest, str) else nest.overwritten)
        borrowed, cells = self._borrow(captured), self._carry(carried)
        length = scope.size(op.length)
        stacked = [scope.allocate(self._node, each) for each in range(len(cells), len(types))]
        sources = [(scope.address(node), scope.row_bytes(node.array_type)) for node in sliced]
        targets = [
            (buffer.address, scope.row_bytes(type))
            for buffer, type in zip(stacked, types[len(cells) :], strict=True)
        ]
        iterations = functools.partial(self._iterations, op, borrowed, cells, sources, targets)

        def as_written() -> None:
            for fill in fills:
                fill()
            self._as_written(op, iterations, length)

        if isinstance(nest, str):
            self._note(f"{'threads, no vectors' if self._is_shared(op) else 'serial'}: {nest}")
            as_written()
        else:
            from traceonce._backends.cpu.nests.launch import emit_nest

            emit_nest(scope, nest, [*_current(cells), *stacked], as_written, self._emit_graph)
        return [*_current(cells), *stacked]

    def _unneeded_fills(
        self, carried: Sequence[Node], overwritten: Container[int]
    ) -> list[Callable[[], None]]:
        """Emit the fills that have waited for this loop, and return those that a nest can skip."""
        skipped = []
        for position, node in enumerate(carried):
            if (fill := self._scope.fills.pop(node, None)) is not None:
                is_own = [*map(storage, self._node.inputs)].count(node) == 1
                if is_own and position in overwritten:
                    skipped.append(fill)
                else:
                    fill()
        return skipped

    def _schedule(self, op: Sweep) -> Nest | str:
        """The loop as a nest, or the reason why it runs as written."""
        if self._frame.is_cold:
            return "it is rarely run"
        if isinstance(op, Map) and op.threads:
            return "it was given a number of threads"
        # A program without loops need not wait for these imports.
        from traceonce._schedule.nests.lanes import Machine
        from traceonce._schedule.nests.schedule import schedule_loop
        from traceonce._schedule.nests.statements import NotScheduled

        target = self._code.module.target
        machine = Machine(target.vector_bits, target.vector_registers, target.can_mask(32))
        unused = self._scope.unread_results(self._node)
        try:
            return schedule_loop(self._node, machine, unused, may_use_threads=self._frame.threaded)
        except NotScheduled as reason:
            return str(reason)

    def _note(self, verdict: str) -> None:
        if report := self._frame.report:
            report.add([f"# {verdict}"], [f"{place(self._node.origin)}: {verdict}"])

    def _is_shared(self, op: Sweep) -> bool:
        """Whether threads share the iterations of a loop that runs as written."""
        is_possible = isinstance(op, Map) and op.threads != 1 and not contends_for_gil(op)
        return is_possible and self._frame.threaded

    def _as_written(self, op: Sweep, iterations: Callable[..., None], length: Value) -> None:
        if not isinstance(op, Map) or not self._is_shared(op):
            iterations(self._frame, length.like(0), length)
        elif is_predictable(op.body) and not op.threads:
            work = length.like(16 * iteration_cost(op.body, nested=True))
            self._frame.run_by_cost(self._frame.task(iterations), length, work)
        else:
            chunk = (length >> 8).minimum(256)
            self._frame.run_parallel(self._frame.task(iterations), length, chunk, op.threads)

    def _iterations(
        self,
        op: Sweep,
        borrowed: list[Buffer],
        cells: list[Buffer],
        sources: Rows,
        targets: Rows,
        frame: Frame,
        begin: Value,
        end: Value,
    ) -> None:
        was_threaded = frame.threaded
        frame.threaded &= not isinstance(op, Map)
        captured = _hoist_captures(frame, op.split(self._node.inputs)[0], borrowed)
        with frame.polling_loop(begin, end, _iteration_work(frame, op)) as iteration:
            position = end - 1 - iteration if op.is_reversed else iteration
            read, written = (
                [frame.capture(array).at(I8, position * frame.capture(row)) for array, row in rows]
                for rows in (sources, targets)
            )
            operands = [*captured, *_current(cells), *map(Buffer, read)]
            results = self._emit_graph(frame, op.body, operands, [*map(Destination.at, written)])
            self._assign(results, cells, self._node.types)
        frame.threaded = was_threaded

    def _assign(
        self, results: Sequence[Buffer], cells: Sequence[Buffer], types: Sequence[ArrayType]
    ) -> None:
        """Move each result to its cell. It is a parallel move: one may be in another's cell."""
        moves = list(zip(results, cells, types, strict=False))
        small = [
            (cell, load_elements(result.address, type))
            for result, cell, type in moves
            if cell.slot is None and result.address is not cell.address
        ]
        for cell, elements in small:
            store_elements(cell.address, elements)
        for result, cell, _ in moves:
            if cell.slot is not None:
                cell.address.store(result.address)
        self._scope.release(*results)
        sources = {cell.slot: result.slot for result, cell, _ in moves if cell.slot is not None}
        for target in list(sources):
            source = sources.pop(target)
            assert source is not None
            if source is not target:
                swap_slots(source, target)
                sources = {to: source if at is target else at for to, at in sources.items()}
            self._frame.slots.live.add(target)


def contends_for_gil(op: Map) -> bool:
    """Whether the threads of a map would mostly wait for one another, and none were asked for."""
    kinds = {type(node.op) for node in op.body.walk()}
    is_candidate = Partition in kinds and While not in kinds and not op.threads
    return is_candidate and iteration_cost(op.body, nested=True) < GRAIN


def _iteration_work(frame: Frame, op: While | Sweep) -> int:
    """The work in an iteration. If it is little, the function that holds the loop is optimised."""
    if (work := iteration_cost(op.body)) < _TIGHT and not frame.is_cold:
        frame.code.effort = Effort.MOST
    return work


def _hoist_captures(frame: Frame, nodes: Sequence[Node], buffers: Sequence[Buffer]) -> list[Buffer]:
    """A loop's captures. Scalars are read once, since any store might otherwise change them."""
    hoisted = []
    for node, buffer in zip(nodes, buffers, strict=True):
        address = frame.capture(buffer.address)
        if not node.rank:
            address = frame.code.variable(*load_elements(address, node.array_type)).address
        hoisted.append(Buffer(address))
    return hoisted


def _carry_cell(buffer: Buffer) -> Buffer:
    """The cell that holds a carry, or a branch's result.

    A slot's address is kept in a variable too, where LLVM can see that no store changes it.
    """
    address, slot = buffer.address, buffer.slot
    return (
        Buffer(address, is_small_carry=True)
        if slot is None
        else Buffer(address.code.variable(address).address, slot)
    )


def _current(cells: Sequence[Buffer]) -> list[Buffer]:
    """The buffers that the cells hold at this point in the code."""
    return [
        cell if cell.slot is None else Buffer(cell.address.load(PTR), cell.slot) for cell in cells
    ]
