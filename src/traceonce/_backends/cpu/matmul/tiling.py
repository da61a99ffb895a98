"""The loops of a matrix product, after Goto and van de Geijn (2008).

Threads take tiles of the result. For each stretch of the inner axis, the operands' blocks are
packed so that they sit well in the caches, and the microkernel multiplies them. A small
result has too few tiles, so a long inner axis is cut into parts as well, which are added at the
end. The order of each sum depends on the sizes alone, never on the tiles or the threads.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

from traceonce._backends.cpu import abi
from traceonce._backends.cpu.frames import Frame, Task
from traceonce._backends.cpu.kernels.vectorize import BAND_ROWS
from traceonce._backends.cpu.matmul.microkernels import Blocking, microkernel, transpose_lines
from traceonce._backends.llvm.builder import I32, I64, PTR, VOID, Value
from traceonce._backends.llvm.vectors import Lanes, VectorAccess

BLOCK = {"call": PTR, "shared": PTR, "buffer": PTR, "batch": I64} | dict.fromkeys(
    ("top", "bottom", "left", "right"), I64
)
"""The arguments of a function that handles one block of one matrix in a stack."""

Range: TypeAlias = tuple[Value, Value]

_LEFT, _RIGHT, _EPILOGUE = range(3)
_TILE_ROWS = 1024
_LEAST_TILE = 1 << 18
"""A tile with fewer multiplications than this is not split between threads."""
_LEAST_PART, _MOST_PARTS, _PARTIAL_SUMS = 2048, 64, 1 << 19
"""Limits on a part's length, on their number, and on the elements of all their results."""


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


def multiply(frame: Frame, blocking: Blocking, problem: Problem, blocks: list[Task]) -> None:
    """Emit a product. `blocks` pack the left and the right operand, and a third is the epilogue."""
    code, threaded = frame.code, frame.threaded
    # With no constant in them, the loops are the same text for every product, and compile once.
    callees = [(code.variable(code.address_of(task.name)).get(), task.shared) for task in blocks]
    problem = Problem(*(code.variable(value).get() for value in problem))

    def split(frame: Frame, *_: Value) -> None:
        code, own = frame.code, Problem(*map(frame.capture, problem))
        with code.when(own.elements.equals(0)):
            code.ret(0)
        most = (own.depth // _LEAST_PART).minimum(own.depth.like(_PARTIAL_SUMS) // own.elements)
        parts = (most.minimum(_MOST_PARTS) & -2).maximum(1)
        sums = code.variable(own.result)
        with code.when(parts > 1):
            sums.set(frame.reserve(parts * own.elements * (blocking.vector.bits // 8)).load(PTR))
        each = own._replace(batches=own.batches * parts, depth=own.depth // parts)
        height, width = _tile_shape(
            blocking, each, abi.threads(code) if threaded else parts.like(1)
        )
        count = each.batches * _ceiling(own.rows, height) * _ceiling(own.columns, width)
        partial = own._replace(result=sums.get())

        def work(frame: Frame, begin: Value, end: Value) -> None:
            shape = frame.capture(height), frame.capture(width)
            _Tiles(frame, blocking, partial, frame.capture(parts), shape, callees).run(begin, end)

        task = frame.task(work)
        if threaded:
            frame.run_by_cost(
                task, count, height * width * each.depth * 16 // blocking.vector.lanes
            )
        else:
            frame.run(task, count)
        with code.when(parts > 1):
            _add_parts(blocking, own, partial.result, parts)
            for callee in callees[_EPILOGUE:]:
                with code.loop(0, own.batches) as batch:
                    zero = batch.like(0)
                    _call(frame, callee, own.result, batch, zero, own.rows, zero, own.columns)

    frame.run(frame.task(split, threaded=threaded))


def _ceiling(size: Value, unit: Value | int) -> Value:
    return (size + unit - 1) // unit


def _call(frame: Frame, callee: tuple[Value, Value], *arguments: Value) -> None:
    function, shared = map(frame.capture, callee)
    frame.check(frame.code.call(function, I32, frame.call, shared, *arguments))


def _add_parts(blocking: Blocking, problem: Problem, sums: Value, parts: Value) -> None:
    """Add up the partial products of a split inner axis, in order."""
    code, element, count = parts.code, blocking.vector.scalar, problem.elements
    with code.loop(0, count, blocking.vector.lanes) as first:
        lanes = Lanes.limited(blocking.vector.lanes, count - first)
        total = code.variable(code.constant(0, blocking.vector))
        with code.loop(0, parts) as part:
            own = VectorAccess(
                element, lanes, sums.at(element, part * count + first), first.like(1)
            )
            total.set(total.get() + own.load())
        VectorAccess(element, lanes, problem.result.at(element, first), first.like(1)).store(
            total.get()
        )


def _tile_shape(blocking: Blocking, problem: Problem, threads: Value) -> tuple[Value, Value]:
    """The largest tiles that keep the threads evenly busy, since each tile packs for itself."""
    code, (_, batches, rows, columns, depth) = threads.code, problem
    down = code.variable(_ceiling(rows, _TILE_ROWS))
    across = code.variable(_ceiling(columns, blocking.width))
    with code.forever() as done:
        height = _ceiling(_ceiling(rows, down.get()), blocking.rows) * blocking.rows
        width = _ceiling(_ceiling(columns, across.get()), blocking.columns) * blocking.columns
        count = batches * down.get() * across.get()
        is_even = (count % threads).equals(0) | (count >= 6 * threads)
        code.jump_if(is_even | (height * width * depth < 2 * _LEAST_TILE), done)
        is_tall = (height >= width) | width.equals(blocking.columns)
        down.set(down.get() + is_tall.cast(I64))
        across.set(across.get() + (~is_tall).cast(I64))
    return height, width


class _Tiles:
    """One thread's buffers, and its work on a run of tiles."""

    def __init__(
        self,
        frame: Frame,
        blocking: Blocking,
        problem: Problem,
        parts: Value,
        shape: tuple[Value, Value],
        callees: Sequence[tuple[Value, Value]],
    ) -> None:
        self._frame, self._code, self._blocking, self._callees = (
            frame,
            frame.code,
            blocking,
            callees,
        )
        self._problem, self._parts, self._shape = (
            Problem(*map(frame.capture, problem)),
            parts,
            shape,
        )
        self._element = element = blocking.vector.scalar
        (height, width), (by_row, by_depth) = shape, blocking.left_strides
        deepest = self._problem.depth.minimum(blocking.depth)
        left = (height.minimum(blocking.height) * by_row + deepest * by_depth + 15) & -16
        lines = blocking.vector.lanes * blocking.line * blocking.is_right_transposed
        count = left + lines + width * self._panel_length(deepest)
        self._left = frame.reserve(count * (element.bits // 8)).load(PTR)
        self._lines, self._right = (
            self._left.at(element, left),
            self._left.at(element, left + lines),
        )

    def run(self, begin: Value, end: Value) -> None:
        problem, (height, width) = self._problem, self._shape
        down, across = _ceiling(problem.rows, height), _ceiling(problem.columns, width)
        length = _ceiling(problem.depth, self._parts)
        with self._code.loop(begin, end) as tile:
            top, first = tile // across % down * height, tile % across * width
            matrix = tile // (down * across)
            start = matrix // problem.batches * length
            self._tile(
                problem.result.at(self._element, matrix * problem.rows * problem.columns),
                matrix % problem.batches,
                (top, (top + height).minimum(problem.rows)),
                (first, (first + width).minimum(problem.columns)),
                (start, (start + length).minimum(problem.depth)),
            )

    def _tile(self, result: Value, batch: Value, rows: Range, columns: Range, part: Range) -> None:
        code, blocking, element, problem = self._code, self._blocking, self._element, self._problem
        whole = (part[1] - part[0]).maximum(1)  # An empty sum still has to write its zeros.
        stretch = _ceiling(whole, _ceiling(whole, blocking.depth))
        with code.loop(0, whole, stretch) as done:
            start = part[0] + done
            stop = (start + stretch).minimum(part[1])
            self._pack_right(batch, (start, stop), columns)
            with self._steps(rows, blocking.height) as (top, bottom):
                self._pack_left(batch, (top, bottom), (start, stop))
                with (
                    self._steps(columns, blocking.columns) as (first, last),
                    self._steps((top, bottom), blocking.rows) as (row, after),
                ):
                    code.call(
                        microkernel(code.module, blocking),
                        VOID,
                        self._left.at(element, (row - top) * blocking.left_strides[0]),
                        self._panel(first - columns[0], stop - start),
                        result.at(element, row * problem.columns + first),
                        *(problem.columns, stop - start, after - row, last - first, done),
                    )
                for callee in self._callees[_EPILOGUE:]:
                    with code.when(stop.equals(problem.depth) & self._parts.equals(1)):
                        _call(self._frame, callee, problem.result, batch, top, bottom, *columns)
            with code.when(done > 0):
                self._frame.check(abi.pace(code, self._frame.call))

    def _panel_length(self, depth: Value) -> Value:
        """The depth that a panel has room for. Lines are transposed in whole squares."""
        lanes = self._blocking.vector.lanes
        return (depth + lanes - 1) & -lanes if self._blocking.is_right_transposed else depth

    def _panel(self, column: Value, depth: Value) -> Value:
        return self._right.at(self._element, column * self._panel_length(depth))

    def _pack_left(self, batch: Value, rows: Range, inner: Range) -> None:
        code, blocking, element = self._code, self._blocking, self._element
        self._pack(_LEFT, self._left, blocking.left_strides, batch, rows, inner)
        (by_row, by_depth), height = blocking.left_strides, rows[1] - rows[0]
        with (
            code.loop(height, _ceiling(height, blocking.rows) * blocking.rows) as row,
            code.loop(0, inner[1] - inner[0]) as step,
        ):
            self._left.at(element, row * by_row + step * by_depth).store(code.constant(0, element))

    def _pack_right(self, batch: Value, inner: Range, columns: Range) -> None:
        code, blocking, depth = self._code, self._blocking, inner[1] - inner[0]
        strides, width = blocking.right_strides, columns[1] - columns[0]
        with code.when((ragged := width % blocking.columns) > 0):
            self._clear(self._panel(width - ragged, depth), depth * blocking.columns)
        if not blocking.is_right_transposed:
            with (
                self._steps(inner, BAND_ROWS) as band,
                self._steps(columns, blocking.columns) as across,
            ):
                panel = self._panel(across[0] - columns[0], depth)
                origin = panel.at(self._element, (band[0] - inner[0]) * blocking.columns)
                self._pack(_RIGHT, origin, strides, batch, band, across)
            return
        with self._steps(columns, blocking.vector.lanes) as across:
            with code.when(across[1] - across[0] < blocking.vector.lanes):
                self._clear(self._lines, depth.like(blocking.vector.lanes * blocking.line))
            self._pack(_RIGHT, self._lines, strides, batch, inner, across)
            within = (across[0] - columns[0]) % blocking.columns
            panel = self._panel(across[0] - columns[0] - within, depth).at(self._element, within)
            code.call(transpose_lines(code.module, blocking), VOID, self._lines, panel, depth)

    def _pack(
        self, side: int, target: Value, strides: tuple[int, int], batch: Value, *block: Range
    ) -> None:
        """Pack a block of one operand, with its first element at `target`."""
        (top, bottom), (first, last) = block
        origin = target.at(self._element, -(top * strides[0] + first * strides[1]))
        _call(self._frame, self._callees[side], origin, batch, top, bottom, first, last)

    def _clear(self, address: Value, count: Value) -> None:
        """Zero a block's padding. It is multiplied too, and stale bits may be slow subnormals."""
        self._code.memzero(address, count * (self._element.bits // 8))

    @contextmanager
    def _steps(self, whole: Range, step: int) -> Iterator[Range]:
        with self._code.loop(*whole, step) as first:
            yield first, (first + step).minimum(whole[1])
