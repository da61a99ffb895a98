"""Launches a nest: tests that it may run, shares it among threads, and undoes it if it gives up."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from traceonce._backends.cpu.frames import Frame
from traceonce._backends.cpu.nests.blocks import Cells
from traceonce._backends.cpu.nests.parts import Parts
from traceonce._backends.cpu.nests.writer import NestWriter
from traceonce._backends.cpu.routines.transposing import emit_transpose
from traceonce._backends.cpu.scopes import Buffer, Destination, GraphEmitter, GraphScope
from traceonce._backends.cpu.slots import is_borrowed
from traceonce._backends.llvm import dtypes
from traceonce._backends.llvm.builder import I8, PTR, U8, Local, Value
from traceonce._ir.graph import sizes
from traceonce._ir.graph.source_info import place
from traceonce._ir.graph.types import SIZE
from traceonce._schedule.nests.printing import nest_lines, verdicts
from traceonce._schedule.nests.statements import Array, Loop, Nest, Scalar, access_of, walk


def emit_nest(
    scope: GraphScope,
    nest: Nest,
    results: Sequence[Buffer],
    as_written: Callable[[], None],
    emit_graph: GraphEmitter,
) -> None:
    """Emit a nest that leaves the loop's results in these buffers, and `as_written` for if not."""
    code, frame = scope.code, scope.frame
    if frame.report:
        found = verdicts(nest)
        notes = (f"{place(loop.origin)}: {text}" for loop, text in found.items())
        frame.report.add(nest_lines(nest, found), notes)
    refused, given_up, finished = map(code.label, ("refused", "given_up", "finished"))
    values, live = _inputs(scope, nest, results), set(frame.slots.live)
    writer = NestWriter(frame, values, refused)
    writer.block([each for each in nest.setup if each not in values])
    for margin in nest.margins:
        writer.give_up_if(writer.size(margin, checked=True) < 0)

    writer = _RootWriter(frame, values, given_up, nest)
    restore = writer.back_up(results, refused)
    writer.transpose()
    writer.multiply(emit_graph)
    writer.block(nest.body)
    for position, scalars in nest.results.items():
        for offset, scalar in enumerate(scalars):
            stored = dtypes.to_memory(writer.get(scalar), scalar.dtype)
            results[position].address.at(stored.type, offset).store(stored)
    code.jump(finished)

    code.place(given_up)
    restore()
    code.place(refused)
    frame.slots.live = live
    if nest.may_give_up:
        with frame.cold():
            as_written()
    code.place(finished)


def _inputs(
    scope: GraphScope, nest: Nest, results: Sequence[Buffer]
) -> dict[Scalar | Array, Value]:
    """The address of each array that exists before the nest, and the value of each size."""
    values: dict[Scalar | Array, Value] = {}
    arrays = [each.source for each in nest.transposed]
    arrays += [x for each in nest.products for x in each.operands if isinstance(x, Array)]
    arrays += [access.array for each in walk(nest.body) if (access := access_of(each))]
    for each in nest.setup:
        if isinstance(each, Scalar) and each.kind == "input":
            arrays.append(each.detail.array)
            if arrays[-1].node is not None and arrays[-1].node.type == SIZE:
                values[each] = scope.size(sizes.of(arrays.pop().node))  # type: ignore[arg-type]
    for array in arrays:
        if array.node is not None:
            values[array] = scope.address(array.node)
        elif array.result is not None:
            values[array] = results[array.result].address
    return values


class _RootWriter(NestWriter):
    """Writes the function that holds a nest. A threaded root's iterations go into a task."""

    def __init__(
        self, frame: Frame, values: dict[Scalar | Array, Value], give_up: str, nest: Nest
    ) -> None:
        super().__init__(frame, values, give_up)
        self._nest = nest

    def _bytes(self, array: Array) -> Value:
        return self.size(sizes.product(array.shape) * array.dtype.itemsize)

    def transpose(self) -> None:
        for source, axis, copy in self._nest.transposed:
            self.values[copy] = self.frame.reserve(self._bytes(copy)).load(PTR)
            before, after = map(sizes.product, (source.shape[:axis], source.shape[axis + 1 :]))
            shape, addresses = (
                (before, source.shape[axis], after),
                (self.get(copy), self.get(source)),
            )
            emit_transpose(self.frame, *addresses, source.dtype, shape, self.size)

    def multiply(self, emit_graph: GraphEmitter) -> None:
        for graph, operands, result in self._nest.products:
            given = [
                self.get(x) if isinstance(x, Array) else self.code.variable(self.size(x)).address
                for x in operands
            ]
            self.values[result] = self.frame.reserve(self._bytes(result)).load(PTR)
            with self.frame.cold():  # The nest has reported it.
                emit_graph(
                    self.frame, graph, [*map(Buffer, given)], [Destination.at(self.get(result))]
                )

    def back_up(self, results: Sequence[Buffer], refused: str) -> Callable[[], None]:
        """Copy what the nest may spoil, and return a function that emits the copy back."""
        code, saved = self.code, list[tuple[Value, Local, Local]]()
        for array, first, end, is_read in self._nest.backups:
            slot = results[array.result or 0].slot
            if not is_read and slot is None:
                continue
            row = sizes.product(array.shape[1:]) * array.dtype.itemsize
            rows, count = (
                self.get(array).at(I8, self.size(first * row)),
                self.size((end - first) * row),
            )
            copy, copied = code.variable(rows), code.variable(count.like(0))
            # The caller's own array must not show later iterations, if an earlier one raises.
            with code.when(count > 0 if is_read or slot is None else is_borrowed(slot)):
                code.jump_if(count > self.size(self._nest.spare_bytes), refused)
                copy.set(self.frame.reserve(count).load(PTR))
                copied.set(count)
                code.memcpy(copy.get(), rows, count)
            saved.append((rows, copy, copied))

        def restore() -> None:
            for rows, copy, copied in saved:
                with code.when(copied.get() > 0):
                    code.memcpy(rows, copy.get(), copied.get())

        return restore

    def run_range(self, loop: Loop, cells: Cells, begin: Value, end: Value) -> None:
        if loop is not self._nest.root or not self._nest.is_threaded:
            super().run_range(loop, cells, begin, end)
            return
        code, frame, nest = self.code, self.frame, self._nest
        count, work, step = (
            end - begin,
            self.size(nest.work),
            loop.vectors.step if loop.vectors else 1,
        )
        stopped = code.variable(code.constant(0, U8))
        if not loop.reductions and not nest.summed:
            task = frame.task(functools.partial(self._part, begin, stopped.address, None))
            frame.run_by_cost(task, count, work, step)
            self.give_up_if(stopped.get().differs(0))
            return
        parts = Parts(self, nest, cells, count, work, step)
        task = frame.task(functools.partial(self._part, begin, stopped.address, parts))
        for is_alone in code.cases(parts.count <= 1):
            frame.run(task, count) if is_alone else frame.run_parallel(task, count, parts.length)
        self.give_up_if(stopped.get().differs(0))
        parts.merge()

    def _part(
        self,
        offset: Value,
        stopped: Value,
        parts: Parts | None,
        frame: Frame,
        begin: Value,
        end: Value,
    ) -> None:
        """The task that runs some of the root's iterations."""
        code, root = frame.code, self._nest.root
        given_up, finished = code.label("given_up"), code.label("finished")
        writer = NestWriter(frame, dict(self.values), given_up)
        offset, stopped = frame.capture(offset), frame.capture(stopped)
        frame.cancel = lambda: code.jump_if(_is_set(stopped), finished, rarely=True)
        frame.cancel()
        cells = parts.begin(writer, begin) if parts else {}
        writer.run_range(root, cells, offset + begin, offset + end)
        if parts:
            parts.end(writer, begin, cells)
        code.jump(finished)
        code.place(given_up)
        code.do(f"store atomic i8 1, {stopped} monotonic, align 1")
        code.place(finished)


def _is_set(flag: Value) -> Value:
    return flag.code.emit(U8, f"load atomic i8, {flag} monotonic, align 1").differs(0)
