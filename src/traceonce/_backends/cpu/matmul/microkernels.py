"""The block sizes of a matrix product, and its innermost code: the microkernel and a transpose."""

from __future__ import annotations

from typing import NamedTuple

from traceonce._backends.llvm.builder import (
    I64,
    PTR,
    VOID,
    FunctionBuilder,
    ModuleBuilder,
    Type,
    Value,
)
from traceonce._backends.llvm.target import Target
from traceonce._backends.llvm.vectors import LINE_BYTES, Lanes, VectorAccess, prefetch
from traceonce._ir.graph.sizes import Size

_UNROLL = 4
_FEW = 16
"""With so few rows or columns, the time goes into reading the other operand from memory."""


class Blocking(NamedTuple):
    """The register tile of the result, `rows` by `vectors`, and the blocks packed for it."""

    vector: Type
    rows: int
    vectors: int
    is_left_transposed: bool
    is_right_transposed: bool
    height: int = 72
    """How many rows of the left operand are packed at once."""
    depth: int = 256
    """How much of the inner axis is packed at once."""
    width: int = 512
    """How many columns of the right operand are packed at once."""

    @staticmethod
    def for_sizes(
        target: Target, element: Type, rows: Size, columns: Size, transposed: tuple[bool, bool]
    ) -> Blocking:
        lanes, vectors = target.vector_bits // element.bits, target.vector_registers // 8
        while isinstance(columns, int) and vectors > 1 and columns <= lanes * vectors // 2:
            vectors //= 2
        blocking = Blocking(element.with_lanes(lanes), max(12 // vectors, 6), vectors, *transposed)
        # The processor prefetches only in long runs, so the blocks follow the large operand.
        if isinstance(rows, int) and rows <= _FEW:
            blocking = blocking._replace(rows=8, vectors=2) if vectors > 2 else blocking
            depth, width = (1024, blocking.columns) if transposed[1] else (32, 1024)
            return blocking._replace(height=24, depth=depth, width=width)
        if isinstance(columns, int) and columns <= _FEW and not transposed[0]:
            return blocking._replace(height=12, depth=1024)
        return blocking

    @property
    def columns(self) -> int:
        return self.vector.lanes * self.vectors

    @property
    def line(self) -> int:
        """The room for a packed run of the inner axis. Powers of two would collide in the cache."""
        return self.depth + 16

    @property
    def left_strides(self) -> tuple[int, int]:
        """From row to row, and along the inner axis."""
        return (1, self.height + 8) if self.is_left_transposed else (self.line, 1)

    @property
    def right_strides(self) -> tuple[int, int]:
        """Along the inner axis, and from column to column. See also `transpose_lines`."""
        return (1, self.line) if self.is_right_transposed else (self.columns, 1)


def transpose_lines(module: ModuleBuilder, blocking: Blocking) -> str:
    """The function that transposes a vector's worth of lines into the columns of a panel."""
    key = (blocking.vector, blocking.columns, blocking.line)
    return module.helper("turn_lines", key, lambda: _build_transpose(module, blocking))


def _build_transpose(module: ModuleBuilder, blocking: Blocking) -> FunctionBuilder:
    code = FunctionBuilder(module, VOID, {"lines": PTR, "panel": PTR, "depth": I64})
    (lines, panel, depth), vector = code.arguments, blocking.vector
    element, lanes = vector.scalar, vector.lanes
    with code.loop(0, depth, lanes) as start:
        source, target = lines.at(element, start), panel.at(element, start * blocking.columns)
        square = [source.at(element, row * blocking.line).load(vector) for row in range(lanes)]
        half = lanes // 2
        zipped = [[at + i + lanes * odd for i in range(half) for odd in (0, 1)] for at in (0, half)]
        # Each pass rotates the bits of an element's position by one.
        for _ in range(lanes.bit_length() - 1):
            pairs = zip(square[:half], square[half:], strict=True)
            square = [upper.shuffle(picks, lower) for upper, lower in pairs for picks in zipped]
        for row, transposed in enumerate(square):
            target.at(element, row * blocking.columns).store(transposed)
    return code


def microkernel(module: ModuleBuilder, blocking: Blocking) -> str:
    """The function that multiplies a few packed rows by a panel, dropping any surplus."""
    key = (blocking.vector, blocking.rows, blocking.vectors, blocking.left_strides)
    return module.helper("multiply_patch", key, lambda: _build_microkernel(module, blocking))


def _build_microkernel(module: ModuleBuilder, blocking: Blocking) -> FunctionBuilder:
    numbers = dict.fromkeys(("stride", "depth", "height", "width", "done"), I64)
    code = FunctionBuilder(module, VOID, {"left": PTR, "right": PTR, "result": PTR} | numbers)
    left, right, result, stride, depth, height, width, done = code.arguments
    vector, element, (by_row, by_depth) = (
        blocking.vector,
        blocking.vector.scalar,
        blocking.left_strides,
    )
    offsets = range(0, blocking.columns, vector.lanes)
    sums = [
        [code.variable(code.constant(0, vector)) for _ in offsets] for _ in range(blocking.rows)
    ]
    lines = [result.at(element, stride * row) for row in range(blocking.rows)]
    for line in lines:
        for offset in (
            *range(0, blocking.columns, 8 * LINE_BYTES // element.bits),
            blocking.columns - 1,
        ):
            prefetch(line.at(element, offset))

    def add_products(position: Value, count: int) -> None:
        rows, panel = (
            left.at(element, position * by_depth),
            right.at(element, position * blocking.columns),
        )
        for step in range(count):
            across = [
                panel.at(element, step * blocking.columns + at).load(vector) for at in offsets
            ]
            for row, own in enumerate(sums):
                factor = rows.at(element, row * by_row + step * by_depth).load(element)
                for total, other in zip(own, across, strict=True):
                    total.set(code.multiply_add(factor, other, total.get()))

    unrolled = depth & -_UNROLL
    with code.loop(0, unrolled, _UNROLL) as position:
        add_products(position, _UNROLL)
    with code.loop(unrolled, depth) as position:
        add_products(position, 1)

    def write(address: Value, value: Value, lanes: Lanes, is_first: bool) -> None:
        VectorAccess(element, lanes, address, stride.like(1)).store(
            value, None if is_first else Value.__add__
        )

    for is_first in code.cases(done.equals(0)):
        with code.when(width.equals(blocking.columns)):
            for row, own in enumerate(sums):
                with code.when(height <= row, rarely=True):
                    code.ret()
                for offset, total in zip(offsets, own, strict=True):
                    write(
                        lines[row].at(element, offset), total.get(), Lanes(vector.lanes), is_first
                    )
            code.ret()
        tile = code.stack(vector, blocking.rows * blocking.vectors)
        for place, total in enumerate(total for own in sums for total in own):
            tile.at(vector, place).store(total.get())
        with code.loop(0, width, vector.lanes) as column:
            lanes = Lanes.limited(vector.lanes, width - column)
            with code.loop(0, height) as line:
                value = tile.at(element, line * blocking.columns + column).load(vector)
                write(result.at(element, line * stride + column), value, lanes, is_first)
    return code
