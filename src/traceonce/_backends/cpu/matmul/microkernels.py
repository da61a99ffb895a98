"""The innermost code of a matrix product, which keeps a small tile of the result in registers."""

from __future__ import annotations

from typing import NamedTuple

from traceonce._backends.cpu.matmul.blocking import Blocking
from traceonce._backends.llvm.builder import (
    I8,
    I64,
    PTR,
    VOID,
    FunctionBuilder,
    ModuleBuilder,
    Value,
)
from traceonce._backends.llvm.vectors import LINE_BYTES, Lanes, VectorAccess, prefetch
from traceonce._ir.graph.sizes import Size

_TOLERATED = 40
"""Padding is multiplied like the rest, if it is less than one part in so many."""


class Strided(NamedTuple):
    """The address of a matrix, and the elements from one of its rows to the next."""

    address: Value
    stride: Value


class Microkernels(NamedTuple):
    """The addresses of the microkernel, and of smaller ones for the result's last rows and columns.

    All of them add up an element's terms in the same order.
    """

    whole: Value
    short: Value
    short_rows: Value
    narrow: Value
    narrow_columns: Value

    @staticmethod
    def for_sizes(
        code: FunctionBuilder, blocking: Blocking, rows: Size, columns: Size
    ) -> Microkernels:
        lanes = blocking.vector.lanes
        height = _edge(rows, blocking.rows, 1) if isinstance(rows, int) else blocking.rows
        width = _edge(columns, blocking.columns, lanes)
        whole, short, narrow = (
            code.address_of(_microkernel(code.module, each))
            for each in (
                blocking,
                blocking._replace(rows=height),
                blocking._replace(vectors=width // lanes),
            )
        )
        counts = code.constant(height, I64), code.constant(width, I64)
        return Microkernels(whole, short, counts[0], narrow, counts[1])

    def multiply(
        self,
        operands: tuple[Strided, Strided, Strided, Strided],
        extents: tuple[Value, Value, Value],
        done: Value,
    ) -> None:
        """Multiply a few rows by a panel, and add that to the result unless `done` is 0.

        The operands are those three, and one that is prefetched. The extents are the depth, the
        height and the width.
        """
        _, height, width = extents
        chosen = (width <= self.narrow_columns).select(self.narrow, self.whole)
        is_short = (height <= self.short_rows) & self.short.differs(self.whole)
        words = (word for operand in operands for word in operand)
        done.code.call(is_short.select(self.short, chosen), VOID, *words, *extents, done)


def _edge(size: Size, tile: int, unit: int) -> int:
    """The size of the register tile for what whole tiles leave over, in whole units."""
    if not isinstance(size, int):
        return max(tile // 2, unit)
    needed = -(-(size % tile) // unit) * unit or tile
    return needed if _TOLERATED * (tile - needed) > size else tile


def _microkernel(module: ModuleBuilder, blocking: Blocking) -> str:
    key = (*blocking[:3], blocking.left_strides[1], blocking.prefetch_period)
    return module.helper("microkernel", key, lambda: _build(module, blocking))


def _build(module: ModuleBuilder, blocking: Blocking) -> FunctionBuilder:
    matrices = ("left", "right", "result", "ahead")
    arguments = {k: v for name in matrices for k, v in ((name, PTR), (f"{name}_stride", I64))}
    numbers = dict.fromkeys(("depth", "height", "width", "done"), I64)
    code = FunctionBuilder(module, VOID, arguments | numbers)
    *words, depth, height, width, done = code.arguments
    left, right, result, ahead = map(Strided, words[::2], words[1::2])
    vector, element, by_depth = blocking.vector, blocking.vector.scalar, blocking.left_strides[1]
    offsets = range(0, blocking.columns, vector.lanes)
    sums = [
        [code.variable(code.constant(0, vector)) for _ in offsets] for _ in range(blocking.rows)
    ]
    # A surplus row repeats the last one, so that nothing beyond the operand is read.
    rows = [
        left.address.at(element, (height - 1).minimum(row) * left.stride)
        for row in range(blocking.rows)
    ]
    for row in range(blocking.rows):
        own_row = result.address.at(element, result.stride * row)
        for at in (*range(0, blocking.panel_bytes, LINE_BYTES), blocking.panel_bytes - 1):
            prefetch(own_row.at(I8, at))
    panel, coming = code.variable(right.address), code.variable(ahead.address)

    def add_products(position: Value) -> None:
        across = [panel.get().at(element, at).load(vector) for at in offsets]
        for start, own in zip(rows, sums, strict=True):
            factor = start.at(element, position * by_depth).load(element)
            for total, other in zip(own, across, strict=True):
                total.set(code.multiply_add(factor, other, total.get()))
        panel.set(panel.get().at(element, right.stride))

    unroll = max(2, blocking.prefetch_period)
    lines = -(-blocking.panel_bytes // LINE_BYTES)
    finished = code.label("finished")
    with code.loop(0, depth, unroll) as position:
        for step in range(unroll):
            if step:  # In one basic block, LLVM would start later steps' loads and spill them.
                code.jump_if(position >= depth - step, finished, rarely=True)
            add_products(position + step)
            for line in range(step % blocking.prefetch_period, lines, blocking.prefetch_period):
                prefetch(coming.get().at(I8, line * LINE_BYTES), level=2)
            if (step + 1) % blocking.prefetch_period == 0:
                coming.set(coming.get().at(element, ahead.stride))
    code.place(finished)
    _write_tile(
        blocking, [[each.get() for each in own] for own in sums], result, height, width, done
    )
    return code


def _write_tile(
    blocking: Blocking,
    sums: list[list[Value]],
    result: Strided,
    height: Value,
    width: Value,
    done: Value,
) -> None:
    """Store the sums or add them to the result, and drop any surplus."""
    code, vector, element = done.code, blocking.vector, blocking.vector.scalar

    def write(
        row: Value | int, column: Value | int, value: Value, lanes: Lanes, is_first: bool
    ) -> None:
        address = result.address.at(element, result.stride * row).at(element, column)
        access = VectorAccess(element, lanes, address, done.like(1))
        access.store(value, None if is_first else Value.__add__)

    with code.when(width.equals(blocking.columns)):
        for is_first in code.cases(done.equals(0)):
            for row, own in enumerate(sums):
                with code.when(height <= row, rarely=True):
                    code.ret()
                for at, total in enumerate(own):
                    write(row, at * vector.lanes, total, Lanes(vector.lanes), is_first)
        code.ret()
    tile = code.stack_array(vector, [total for own in sums for total in own])
    with code.loop(0, width, vector.lanes) as column:
        lanes = Lanes.limited(vector.lanes, width - column)
        with code.loop(0, height) as line:
            value = tile.at(element, line * blocking.columns + column).load(vector)
            for is_first in code.cases(done.equals(0)):
                write(line, column, value, lanes, is_first)
