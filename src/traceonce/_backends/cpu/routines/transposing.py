"""Transposes by square tiles in registers, so that both sides are read and written as vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from traceonce._backends.cpu.frames import Frame
from traceonce._backends.cpu.routines.registry import routine
from traceonce._backends.cpu.scopes import GraphScope
from traceonce._backends.llvm.builder import Type, Value
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import DType
from traceonce._ir.ops.shaping import Transpose
from traceonce._schedule.access import matrices

_BLOCK = 64
"""The side of a block of tiles, which is a thread's unit of work and fits the L1 cache."""


@routine(Transpose)
def _transpose(scope: GraphScope, node: Node, op: Transpose, results: Sequence[Value]) -> None:
    shape = matrices(node)
    assert shape is not None
    addresses = results[0], scope.address(node.inputs[0])
    emit_transpose(scope.frame, *addresses, node.dtype, shape, scope.size)


def emit_transpose(
    outer: Frame,
    to: Value,
    array: Value,
    dtype: DType,
    shape: tuple[Size, Size, Size],
    value_of: Callable[[Size], Value],
) -> None:
    """Transpose each matrix of an array that has this shape."""
    (count, height, width), element = shape, Type("uint", 8 * dtype.itemsize)
    lanes = min(outer.code.module.target.vector_bits // element.bits, 8)
    down, across = ((size + _BLOCK - 1) // _BLOCK for size in (height, width))
    shared = [array, to, *map(value_of, (height, width, down, across))]

    def blocks(frame: Frame, begin: Value, end: Value) -> None:
        code, (source, target, rows, columns, tall, wide) = frame.code, map(frame.capture, shared)

        def tiles(first: Value, top: Value, left: Value, side: int) -> None:
            """The last tile along each axis overlaps the one before, perhaps in another block."""
            vector = element.with_lanes(side)
            with code.loop(left, (left + _BLOCK).minimum(columns), side) as column:
                column = column.minimum(columns - side)
                with code.loop(top, (top + _BLOCK).minimum(rows), side) as row:
                    row = row.minimum(rows - side)
                    read = source.at(element, first + row * columns + column)
                    written = target.at(element, first + column * rows + row)
                    lines = [read.at(element, columns * at).load(vector) for at in range(side)]
                    for at, line in enumerate(_turned(lines)):
                        written.at(element, rows * at).store(line)

        with code.loop(begin, end) as block:
            band = block // wide
            corner = band // tall * rows * columns, band % tall * _BLOCK, block % wide * _BLOCK
            if isinstance(height, int) and isinstance(width, int) and min(height, width) >= lanes:
                tiles(*corner, lanes)
            else:
                for is_wide in code.cases(rows.minimum(columns) >= lanes):
                    tiles(*corner, lanes if is_wide else 1)

    total, task = value_of(count * down * across), outer.task(blocks)
    if outer.threaded:
        outer.run_by_cost(task, total, total.like(16 * _BLOCK * _BLOCK // 4))
    else:
        outer.run(task, total)


def _turned(lines: list[Value]) -> list[Value]:
    """The columns of a square. Each round swaps the blocks on either side of some diagonals."""
    side, bit = len(lines), 1
    while bit < side:
        low = [side + at - bit if at & bit else at for at in range(side)]
        high = [side + at if at & bit else at + bit for at in range(side)]
        lines = [
            lines[at & ~bit].shuffle(high if at & bit else low, lines[at | bit])
            for at in range(side)
        ]
        bit *= 2
    return lines
