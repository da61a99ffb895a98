"""The loops over one tile of a matrix product, after Goto and van de Geijn (2008).

For each stretch of the inner axis, the operands' blocks are packed so that they sit well in the
caches, and the microkernel multiplies them. A left operand that is stored by rows is read where it
lies. So is the right one of a short product, which would not repay the packing: a later panel is
prefetched while this one is multiplied, so a layer's weights arrive at no cost.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

from traceonce._backends.cpu import abi
from traceonce._backends.cpu.frames import Frame
from traceonce._backends.cpu.kernels.vectorize import BAND_ROWS
from traceonce._backends.cpu.matmul.blocking import FEW, Blocking
from traceonce._backends.cpu.matmul.microkernels import Microkernels, Strided
from traceonce._backends.cpu.matmul.transposes import mirror, transpose_lines
from traceonce._backends.llvm.builder import BOOL, I8, I32, I64, PTR, VOID, Value
from traceonce._backends.llvm.vectors import LINE_BYTES

BLOCK = {"call": PTR, "shared": PTR, "buffer": PTR, "batch": I64} | dict.fromkeys(
    ("top", "bottom", "left", "right"), I64
)
"""The arguments of a function that handles one block of one matrix in a stack."""

Range: TypeAlias = tuple[Value, Value]

_WORTH_A_POLL = 1 << 20
"""So many multiplications take some tens of microseconds."""
_SHORT = 256
"""With no more rows than this, the time to fetch the right operand shows."""
_PAGE_BYTES, _SPREAD_DEPTH = 4096, 128
"""Rows that are a page apart may fall in a few sets of the cache, so fewer are taken at once."""
_PANELS_AHEAD = 2


class Problem(NamedTuple):
    """The address of a stack of products, and their sizes. `depth` is the inner axis."""

    result: Value
    batches: Value
    rows: Value
    columns: Value
    depth: Value

    @property
    def elements(self) -> Value:
        return self.batches * self.rows * self.columns


class BlockFunction(NamedTuple):
    """The address of a function that takes `BLOCK`, and of the values that it captured."""

    function: Value
    shared: Value

    def __call__(self, frame: Frame, buffer: Value, batch: Value, *block: Range) -> None:
        bounds = (*block[0], *block[1])
        call = frame.code.call(self.function, I32, frame.call, self.shared, buffer, batch, *bounds)
        frame.check(call)


class Stored(NamedTuple):
    """Where an operand lies in memory, with its strides in elements."""

    address: Value
    batch_stride: Value
    stride: Value


class Operand(NamedTuple):
    """One side of a product: how to pack it, unless it never is, and where it lies, if it does."""

    pack: BlockFunction | None
    stored: Stored | None


class Product(NamedTuple):
    """All that the loops need to know at run time."""

    problem: Problem
    left: Operand
    right: Operand
    microkernels: Microkernels
    epilogue: BlockFunction | None


def ceiling(size: Value, unit: Value | int) -> Value:
    return (size + unit - 1) // unit


class Macrokernel:
    """One thread's buffers, and its work on tiles of at most `shape`."""

    def __init__(
        self, frame: Frame, blocking: Blocking, product: Product, shape: tuple[Value, Value]
    ) -> None:
        self._frame, self._code, self._blocking = frame, frame.code, blocking
        self._product = product
        self._element = element = blocking.vector.scalar
        (height, width), (by_row, by_depth) = shape, blocking.left_strides
        self._depth = height.like(blocking.depth)
        self._is_direct = self._is_prefetched = self._code.constant(False, BOOL)
        if product.right.stored is not None:
            self._choose_reading(product.right.stored, height)
        deepest = product.problem.depth.minimum(self._depth)
        left = (height.minimum(blocking.height) * by_row + deepest * by_depth + 15) & -16
        left *= int(product.left.stored is None)
        lines = blocking.vector.lanes * blocking.line * (blocking.right == "columns")
        packed = self._is_direct.select(blocking.columns, width) * self._panel_length(deepest)
        self._left = frame.reserve((left + lines + packed) * (element.bits // 8)).load(PTR)
        self._lines = self._left.at(element, left)
        self._right = self._lines.at(element, lines)

    def _choose_reading(self, right: Stored, height: Value) -> None:
        """Decide how a stored right operand is read. The depth must not depend on the tile."""
        blocking, rows = self._blocking, self._product.problem.rows
        is_spread = right.stride * (self._element.bits // 8) >= _PAGE_BYTES
        self._depth = (is_spread & (rows <= _SHORT)).select(
            self._depth.minimum(_SPREAD_DEPTH), self._depth
        )
        self._is_direct = self._is_prefetched = (rows <= _SHORT) | (height <= _SHORT // 4)
        if blocking.panel_bytes <= LINE_BYTES:  # So narrow a panel has to stay in the L1 cache.
            self._is_direct &= (height <= FEW) | (~is_spread & (height <= _SHORT // 4))

    def run(self, result: Value, batch: Value, rows: Range, columns: Range, part: Range) -> None:
        """Multiply along one part of the inner axis. The epilogue runs if that is all of it."""
        code, blocking, (problem, *_, epilogue) = self._code, self._blocking, self._product
        whole = (part[1] - part[0]).maximum(1)  # An empty sum still has to write its zeros.
        stretch = ceiling(whole, ceiling(whole, self._depth))
        is_only_part = (part[1] - part[0]).equals(problem.depth)
        whole_panels = (columns[1] - columns[0]) & -blocking.columns
        packed = columns[0] + self._is_direct.select(whole_panels, 0), columns[1]
        with code.loop(0, whole, stretch) as done:
            inner = part[0] + done, (part[0] + done + stretch).minimum(part[1])
            self._pack_right(batch, inner, packed)
            with self._steps(rows, blocking.height) as band:
                left = self._left_block(batch, band, inner)
                with self._steps(columns, blocking.columns) as across:
                    right = self._right_panel(batch, inner, across[0], packed)
                    is_first = band[0].equals(rows[0])
                    ahead = self._later_panel(batch, inner, across[0], columns, is_first)
                    target = Strided(result.at(self._element, across[0]), problem.columns)
                    self._sweep(left, right, target, ahead, (inner, band, across), done)
                if epilogue is not None:
                    with code.when(inner[1].equals(problem.depth) & is_only_part):
                        epilogue(self._frame, result, batch, band, columns)
            volume = (rows[1] - rows[0]) * (columns[1] - columns[0]) * stretch
            with code.when((done > 0) | (volume > _WORTH_A_POLL)):
                self._frame.check(abi.pace(code, self._frame.call))
        if blocking.is_symmetric:
            with code.when(is_only_part):
                code.call(
                    mirror(code.module, blocking.vector), VOID, result, problem.rows, *columns
                )

    def _sweep(
        self,
        left: Strided,
        right: Strided,
        result: Strided,
        ahead: Strided,
        block: tuple[Range, Range, Range],
        done: Value,
    ) -> None:
        """Multiply a block of rows by one panel. The first few calls prefetch another panel."""
        (inner, (top, bottom), (first, last)), blocking = block, self._blocking
        element, start = self._element, top
        if blocking.is_symmetric:
            start = top + (first - top).maximum(0) // blocking.rows * blocking.rows
        fetched = self._code.variable(top.like(0))
        with self._steps((start, bottom), blocking.rows) as (row, after):
            is_wanted = fetched.get() < blocking.prefetch_period
            operands = (
                Strided(left.address.at(element, (row - top) * left.stride), left.stride),
                right,
                Strided(result.address.at(element, row * result.stride), result.stride),
                Strided(
                    ahead.address.at(element, fetched.get() * ahead.stride),
                    is_wanted.select(ahead.stride * blocking.prefetch_period, 0),
                ),
            )
            extents = inner[1] - inner[0], after - row, last - first
            self._product.microkernels.multiply(operands, extents, done)
            fetched.set(fetched.get() + 1)

    def _in_place(self, stored: Stored, batch: Value, row: Value, column: Value) -> Value:
        offset = batch * stored.batch_stride + row * stored.stride + column
        return stored.address.at(self._element, offset)

    def _left_block(self, batch: Value, rows: Range, inner: Range) -> Strided:
        left, strides = self._product.left, self._blocking.left_strides
        if left.stored is not None:
            address = self._in_place(left.stored, batch, rows[0], inner[0])
            return Strided(address, left.stored.stride)
        self._pack(left, self._left, strides, batch, rows, inner)
        return Strided(self._left, batch.like(strides[0]))

    def _right_panel(self, batch: Value, inner: Range, first: Value, packed: Range) -> Strided:
        """The panel that starts at column `first`. Those before `packed` are read in place."""
        stored, is_direct = self._product.right.stored, first < packed[0]
        address = self._panel(first - packed[0], inner[1] - inner[0])
        if stored is None:
            return Strided(address, batch.like(self._blocking.columns))
        return Strided(
            is_direct.select(self._in_place(stored, batch, inner[0], first), address),
            is_direct.select(stored.stride, self._blocking.columns),
        )

    def _later_panel(
        self, batch: Value, inner: Range, first: Value, columns: Range, is_wanted: Value
    ) -> Strided:
        """What to prefetch: a panel that is read soon, or packed in the next stretch."""
        stored, step = self._product.right.stored, self._blocking.columns
        if stored is None:
            return Strided(self._right, batch.like(0))
        width = ceiling(columns[1] - columns[0], step) * step
        column = first + self._is_direct.select(width.minimum(_PANELS_AHEAD * step), width)
        is_beyond = column >= columns[1]
        place = is_beyond.select(inner[1], inner[0]), is_beyond.select(column - width, column)
        # An unaligned panel starts in the last line of the one before, which has been fetched.
        address = self._in_place(stored, batch, *place).at(I8, LINE_BYTES - 1)
        return Strided(address, (is_wanted & self._is_prefetched).select(stored.stride, 0))

    def _panel_length(self, depth: Value) -> Value:
        """The depth that a panel has room for. Lines are transposed in whole squares."""
        lanes = self._blocking.vector.lanes
        return (depth + lanes - 1) & -lanes if self._blocking.right == "columns" else depth

    def _panel(self, column: Value, depth: Value) -> Value:
        return self._right.at(self._element, column * self._panel_length(depth))

    def _pack_right(self, batch: Value, inner: Range, columns: Range) -> None:
        code, blocking, depth = self._code, self._blocking, inner[1] - inner[0]
        right, strides, width = self._product.right, blocking.right_strides, columns[1] - columns[0]
        with code.when((ragged := width % blocking.columns) > 0):
            self._clear(self._panel(width - ragged, depth), depth * blocking.columns)
        if blocking.right != "columns":
            with (
                self._steps(inner, BAND_ROWS) as band,
                self._steps(columns, blocking.columns) as across,
            ):
                panel = self._panel(across[0] - columns[0], depth)
                origin = panel.at(self._element, (band[0] - inner[0]) * blocking.columns)
                self._pack(right, origin, strides, batch, band, across)
            return
        with self._steps(columns, blocking.vector.lanes) as across:
            with code.when(across[1] - across[0] < blocking.vector.lanes):
                self._clear(self._lines, depth.like(blocking.vector.lanes * blocking.line))
            self._pack(right, self._lines, strides, batch, inner, across)
            within = (across[0] - columns[0]) % blocking.columns
            panel = self._panel(across[0] - columns[0] - within, depth).at(self._element, within)
            code.call(transpose_lines(code.module, blocking), VOID, self._lines, panel, depth)

    def _pack(
        self, operand: Operand, target: Value, strides: tuple[int, int], batch: Value, *block: Range
    ) -> None:
        """Pack a block of one operand, with its first element at `target`."""
        (top, _), (first, _) = block
        origin = target.at(self._element, -(top * strides[0] + first * strides[1]))
        assert operand.pack is not None
        operand.pack(self._frame, origin, batch, *block)

    def _clear(self, address: Value, count: Value) -> None:
        """Zero a block's padding. It is multiplied too, and stale bits may be slow subnormals."""
        self._code.memzero(address, count * (self._element.bits // 8))

    @contextmanager
    def _steps(self, whole: Range, step: int) -> Iterator[Range]:
        with self._code.loop(*whole, step) as first:
            yield first, (first + step).minimum(whole[1])
