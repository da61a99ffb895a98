"""Divides a loop that has reductions into parts for threads, and merges their results."""

from __future__ import annotations

from traceonce._backends.cpu.nests.blocks import Cells
from traceonce._backends.cpu.nests.writer import NestWriter
from traceonce._backends.llvm import arithmetic, dtypes
from traceonce._backends.llvm.builder import I8, I64, PTR, Local, Value
from traceonce._backends.llvm.vectors import Lanes, VectorAccess
from traceonce._ir.graph import sizes
from traceonce._ir.graph.types import DType
from traceonce._schedule.costs import GRAIN
from traceonce._schedule.nests.estimates import WORK_UNIT
from traceonce._schedule.nests.statements import Carry, Nest

_MOST_PARTS = 64
_MOST_COPIED = 1 << 22
"""The most elements that the parts' copies of summed arrays may have in all."""


class Parts:
    """The parts of a root that has reductions. Sizes alone fix them, and they merge in order."""

    def __init__(
        self, writer: NestWriter, nest: Nest, cells: Cells, count: Value, work: Value, step: int
    ) -> None:
        self._writer, self._nest, self._cells = writer, nest, cells
        self._state = {carry: cell.get() for carry, cell in cells.items()}
        self._counts = [writer.size(sizes.product(array.shape)) for array in nest.summed]
        copied = sum(self._counts, count.like(0))
        least = ((copied + GRAIN) * WORK_UNIT * 2) // work.maximum(1) + 1
        most = (count.like(_MOST_COPIED) // copied.maximum(1)).minimum(_MOST_PARTS).maximum(2)
        wanted = (count // least).minimum(most).maximum(1)
        self.length = ((count + wanted * step - 1) // (wanted * step)).maximum(1) * step
        self.count = (count + self.length - 1) // self.length
        self._records = writer.code.stack(I64, _MOST_PARTS * len(cells))
        self._strides = [
            (n * x.dtype.itemsize + 127) & -128
            for n, x in zip(self._counts, nest.summed, strict=True)
        ]
        self._copies = [
            writer.frame.reserve(stride * (self.count - 1).maximum(0)).load(PTR)
            for stride in self._strides
        ]

    def begin(self, writer: NestWriter, first: Value) -> Cells:
        """Start the part that begins at an iteration. All but the first add to their own copies."""
        code, capture = writer.code, writer.frame.capture
        number = first // capture(self.length)
        for array, *given in zip(
            self._nest.summed, self._copies, self._strides, self._counts, strict=True
        ):
            memory, stride, count = map(capture, given)
            own = memory.at(I8, (number - 1) * stride)
            with code.when(number > 0):
                _add_or_clear(own, None, array.dtype, count)
            writer.values[array] = (number > 0).select(own, writer.get(array))
        cells: dict[Carry, Local] = {}
        for reduction in self._nest.root.reductions:
            state = writer.start(reduction, [capture(self._state[x]) for x in reduction.carries])
            cells.update(zip(reduction.carries, map(code.variable, state), strict=True))
        return cells

    def end(self, writer: NestWriter, first: Value, cells: Cells) -> None:
        number, records = (
            first // writer.frame.capture(self.length),
            writer.frame.capture(self._records),
        )
        for column, carry in enumerate(self._cells):
            records.at(I64, number * len(cells) + column).store(cells[carry].get())

    def merge(self) -> None:
        writer, cells = self._writer, self._cells
        with writer.code.loop(0, self.count) as number:
            found = {
                carry: self._records.at(I64, number * len(cells) + column).load(cell.type)
                for column, (carry, cell) in enumerate(cells.items())
            }
            for reduction in self._nest.root.reductions:
                sides = (
                    [cells[x].get() for x in reduction.carries],
                    [found[x] for x in reduction.carries],
                )
                for carry, value in zip(
                    reduction.carries, writer.combine(reduction, *sides), strict=True
                ):
                    cells[carry].set(value)
        with writer.code.loop(0, self.count - 1) as number:
            for array, memory, stride, count in zip(
                self._nest.summed, self._copies, self._strides, self._counts, strict=True
            ):
                _add_or_clear(writer.get(array), memory.at(I8, number * stride), array.dtype, count)


def _add_or_clear(target: Value, source: Value | None, dtype: DType, count: Value) -> None:
    """Add one array to another. Without a source, make the target ready for sums."""
    code, element = target.code, dtypes.memory_type(dtype)
    width = code.module.target.vector_bits // max(element.bits, 32)

    def add(*stored: Value) -> Value:
        values = (dtypes.from_memory(each, dtype) for each in stored)
        return dtypes.to_memory(arithmetic.apply("add", dtype, *values), dtype)

    with code.loop(0, count, width) as first:
        lanes = Lanes.limited(width, count - first)
        place = VectorAccess(element, lanes, target.at(element, first), first.like(1))
        if source is None:
            place.store(code.constant(-0.0, element))
        else:
            place.store(
                VectorAccess(element, lanes, source.at(element, first), first.like(1)).load(), add
            )
