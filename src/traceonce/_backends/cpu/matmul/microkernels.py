"""The innermost parts of a matrix product: how blocks are packed, and the code that reads them."""

from __future__ import annotations

from typing import NamedTuple

from traceonce._backends.llvm.builder import I64, PTR, VOID, Function, Type, Value
from traceonce._backends.llvm.lanes import LINE_BYTES, Lanes, Places, prefetch
from traceonce._backends.llvm.module import Module
from traceonce._backends.llvm.target import Target
from traceonce._ir.graph.sizes import Size

_UNROLL = 4
_FEW = 16
"""With so few rows or columns, the time goes into reading the other operand from memory."""


class Layout(NamedTuple):
    """The patch of the result that is kept in registers, and the blocks that are packed for it."""

    vector: Type
    rows: int
    vectors: int
    is_left_transposed: bool
    is_right_transposed: bool
    height: int = 72
    """How many rows of the left operand are packed at once."""
    depth: int = 256
    """How much of the inner axis is."""
    width: int = 512
    """How many columns of the right operand are."""

    @staticmethod
    def choose(
        target: Target, element: Type, rows: Size, columns: Size, transposed: tuple[bool, bool]
    ) -> Layout:
        lanes, vectors = target.vector_bits // element.bits, target.vector_registers // 8
        while isinstance(columns, int) and vectors > 1 and columns <= lanes * vectors // 2:
            vectors //= 2
        layout = Layout(element.times(lanes), max(12 // vectors, 6), vectors, *transposed)
        # The processor fetches ahead only in long runs, so the blocks follow the large operand.
        if isinstance(rows, int) and rows <= _FEW:
            layout = layout._replace(rows=8, vectors=2) if vectors > 2 else layout
            depth, width = (1024, layout.columns) if transposed[1] else (32, 1024)
            return layout._replace(height=24, depth=depth, width=width)
        if isinstance(columns, int) and columns <= _FEW and not transposed[0]:
            return layout._replace(height=12, depth=1024)
        return layout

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
        """Along the inner axis, and from column to column. See `turn_lines` for a transpose."""
        return (1, self.line) if self.is_right_transposed else (self.columns, 1)


def turn_lines(module: Module, layout: Layout) -> str:
    """Make a vector's worth of lines the columns of a panel, a square at a time."""
    key = ("turn", layout.vector, layout.columns, layout.line)
    if key in module.made:
        return module.made[key]
    code = Function(module, VOID, {"lines": PTR, "panel": PTR, "depth": I64})
    (lines, panel, depth), vector = code.arguments, layout.vector
    element, lanes = vector.scalar, vector.lanes
    with code.loop(0, depth, lanes) as start:
        source, target = lines.at(element, start), panel.at(element, start * layout.columns)
        square = [source.at(element, row * layout.line).load(vector) for row in range(lanes)]
        half = lanes // 2
        zipped = [[at + i + lanes * odd for i in range(half) for odd in (0, 1)] for at in (0, half)]
        # Each round rotates the bits of an element's position by one.
        for _ in range(lanes.bit_length() - 1):
            pairs = zip(square[:half], square[half:], strict=True)
            square = [upper.shuffle(picks, lower) for upper, lower in pairs for picks in zipped]
        for row, turned in enumerate(square):
            target.at(element, row * layout.columns).store(turned)
    module.made[key] = module.share("turn_lines", code)
    return module.made[key]


def multiply_patch(module: Module, layout: Layout) -> str:
    """Multiply a few packed rows by a packed panel. At an edge, the surplus is thrown away."""
    key = ("patch", layout.vector, layout.rows, layout.vectors, layout.left_strides)
    if key in module.made:
        return module.made[key]
    numbers = dict.fromkeys(("stride", "depth", "height", "width", "done"), I64)
    code = Function(module, VOID, {"left": PTR, "right": PTR, "result": PTR} | numbers)
    left, right, result, stride, depth, height, width, done = code.arguments
    vector, element, (by_row, by_depth) = layout.vector, layout.vector.scalar, layout.left_strides
    offsets = range(0, layout.columns, vector.lanes)
    sums = [[code.variable(code.constant(0, vector)) for _ in offsets] for _ in range(layout.rows)]
    lines = [result.at(element, stride * row) for row in range(layout.rows)]
    for line in lines:
        for offset in (
            *range(0, layout.columns, 8 * LINE_BYTES // element.bits),
            layout.columns - 1,
        ):
            prefetch(line.at(element, offset))

    def add_products(position: Value, count: int) -> None:
        rows, panel = (
            left.at(element, position * by_depth),
            right.at(element, position * layout.columns),
        )
        for step in range(count):
            across = [panel.at(element, step * layout.columns + at).load(vector) for at in offsets]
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
        Places(element, lanes, address, stride.like(1)).store(
            value, None if is_first else Value.__add__
        )

    for is_first in code.cases(done.equals(0)):
        with code.when(width.equals(layout.columns)):
            for row, own in enumerate(sums):
                with code.when(height <= row, rarely=True):
                    code.ret()
                for offset, total in zip(offsets, own, strict=True):
                    write(
                        lines[row].at(element, offset), total.get(), Lanes(vector.lanes), is_first
                    )
            code.ret()
        patch = code.stack(vector, layout.rows * layout.vectors)
        for place, total in enumerate(total for own in sums for total in own):
            patch.at(vector, place).store(total.get())
        with code.loop(0, width, vector.lanes) as column:
            lanes = Lanes.limited(vector.lanes, width - column)
            with code.loop(0, height) as line:
                value = patch.at(element, line * layout.columns + column).load(vector)
                write(result.at(element, line * stride + column), value, lanes, is_first)
    module.made[key] = module.share("multiply_patch", code)
    return module.made[key]
