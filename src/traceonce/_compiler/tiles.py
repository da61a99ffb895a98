"""The loops of a matrix product, after Goto and van de Geijn (2008).

Threads take tiles of the result. For each stretch of the inner axis, the operands' blocks are
packed so that they sit well in the caches, and a micro-kernel keeps a patch of the result in
registers. The order of each sum depends on the inner size alone, never on the tiles.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from traceonce._compiler import abi
from traceonce._compiler.costs import BAND
from traceonce._compiler.frames import Frame, Task
from traceonce._compiler.ir import I32, I64, PTR, VOID, Function, Module, Type, Value
from traceonce._compiler.target import Target
from traceonce._graph.sizes import Size

BLOCK = {"call": PTR, "shared": PTR, "buffer": PTR, "batch": I64} | dict.fromkeys(
    ("top", "bottom", "left", "right"), I64
)
"""The arguments of a function that handles one block of one matrix in a stack."""

_DEPTH = 256
"""How much of the inner axis is packed at once. One panel of that depth fills half of L1."""
_HEIGHT = 72
"""How many rows of the left operand are packed at once, for L2."""
_TILE_ROWS, _TILE_COLUMNS = 1024, 512
_LEAST_TILE = 1 << 18
"""A tile with fewer multiplications than this is not split between threads."""
_UNROLL = 4


class Layout(NamedTuple):
    """The micro-kernel's patch, and where packing puts things."""

    vector: Type
    rows: int
    vectors: int
    is_left_transposed: bool
    is_right_transposed: bool

    @staticmethod
    def choose(target: Target, element: Type, columns: Size, *transposed: bool) -> Layout:
        lanes, vectors = target.vector_bits // element.bits, target.vector_registers // 8
        while isinstance(columns, int) and vectors > 1 and columns <= lanes * vectors // 2:
            vectors //= 2
        return Layout(element.times(lanes), max(12 // vectors, 6), vectors, *transposed)

    @property
    def columns(self) -> int:
        return self.vector.lanes * self.vectors

    @property
    def left_strides(self) -> tuple[int, int]:
        """From row to row and along the inner axis. Powers of two would collide in the cache."""
        return (1, _HEIGHT + 8) if self.is_left_transposed else (_DEPTH + 16, 1)


class Problem(NamedTuple):
    result: Value
    batches: Value
    rows: Value
    columns: Value
    depth: Value


def multiply(frame: Frame, layout: Layout, problem: Problem, blocks: list[Task]) -> None:
    """`blocks` pack the left and the right operand. A third gets each block once it is complete."""
    code, threaded = frame.code, frame.threaded
    # With no constant in them, the loops are the same text for every product, and compile once.
    callees = [(code.variable(code.address_of(task.name)).get(), task.shared) for task in blocks]
    problem = Problem(*(code.variable(value).get() for value in problem))

    def split(frame: Frame, *_: Value) -> None:
        own = Problem(*map(frame.bring, problem))
        threads = abi.threads(frame.code) if threaded else own.rows.like(1)
        height, width = _tile_shape(layout, own, threads)
        count = own.batches * _ceiling(own.rows, height) * _ceiling(own.columns, width)

        def work(frame: Frame, begin: Value, end: Value) -> None:
            tiles = _Tiles(frame, layout, Problem(*map(frame.bring, problem)), callees)
            tiles.run(begin, end, frame.bring(height), frame.bring(width))

        task = frame.task(work)
        if threaded:
            frame.distribute(task, count, height * width * own.depth * 16 // layout.vector.lanes)
        else:
            frame.run(task, count)

    with code.when((problem.rows > 0) & (problem.columns > 0)):
        frame.run(frame.task(split, threaded=threaded))


def _ceiling(size: Value, unit: Value | int) -> Value:
    return (size + unit - 1) // unit


def _tile_shape(layout: Layout, problem: Problem, threads: Value) -> tuple[Value, Value]:
    """The largest tiles that keep the threads evenly busy, since each tile packs for itself."""
    code, (_, batches, rows, columns, depth) = threads.code, problem
    down = code.variable(_ceiling(rows, _TILE_ROWS))
    across = code.variable(_ceiling(columns, _TILE_COLUMNS))
    with code.forever() as done:
        height = _ceiling(_ceiling(rows, down.get()), layout.rows) * layout.rows
        width = _ceiling(_ceiling(columns, across.get()), layout.columns) * layout.columns
        count = batches * down.get() * across.get()
        is_even = (count % threads).equals(0) | (count >= 6 * threads)
        code.jump_if(is_even | (height * width * depth < 2 * _LEAST_TILE), done)
        is_tall = (height >= width) | width.equals(layout.columns)
        down.set(down.get() + is_tall.cast(I64))
        across.set(across.get() + (~is_tall).cast(I64))
    return height, width


class _Tiles:
    def __init__(
        self, frame: Frame, layout: Layout, problem: Problem, callees: list[tuple[Value, Value]]
    ) -> None:
        self._frame, self._code, self._layout, self._problem = frame, frame.code, layout, problem
        self._element, self._callees = layout.vector.scalar, callees

    def run(self, begin: Value, end: Value, height: Value, width: Value) -> None:
        problem, (by_row, by_depth) = self._problem, self._layout.left_strides
        deepest, size = problem.depth.minimum(_DEPTH), self._element.bits // 8
        left_count = (height.minimum(_HEIGHT) * by_row + deepest * by_depth + 15) & -16
        left = self._frame.reserve((left_count + width * deepest) * size).load(PTR)
        right = left.at(self._element, left_count)
        down, across = _ceiling(problem.rows, height), _ceiling(problem.columns, width)
        with self._code.loop(begin, end) as tile:
            top, first = tile // across % down * height, tile % across * width
            rows = top, (top + height).minimum(problem.rows)
            columns = first, (first + width).minimum(problem.columns)
            self._tile(left, right, tile // (down * across), rows, columns)

    def _tile(
        self,
        left: Value,
        right: Value,
        batch: Value,
        rows: tuple[Value, Value],
        columns: tuple[Value, Value],
    ) -> None:
        layout, element, problem = self._layout, self._element, self._problem
        by_row, by_depth = layout.left_strides
        result = problem.result.at(element, batch * problem.rows * problem.columns)
        whole = problem.depth.maximum(1)  # An empty sum still has to write its zeros.
        stretch = _ceiling(whole, _ceiling(whole, _DEPTH))
        with self._code.loop(0, whole, stretch) as start:
            stop = (start + stretch).minimum(problem.depth)
            depth = stop - start
            with (
                self._steps(start, stop, _DEPTH if layout.is_right_transposed else BAND) as band,
                self._steps(*columns, layout.columns) as (first, last),
            ):
                origin = (first - columns[0]) * depth - start * layout.columns - first
                self._call(1, right.at(element, origin), batch, *band, first, last)
            with self._steps(*rows, _HEIGHT) as (top, bottom):
                origin = -(top * by_row + start * by_depth)
                self._call(0, left.at(element, origin), batch, top, bottom, start, stop)
                with (
                    self._steps(*columns, layout.columns) as (first, last),
                    self._steps(top, bottom, layout.rows) as (row, after),
                ):
                    self._code.call(
                        _micro_kernel(self._code.module, layout),
                        VOID,
                        left.at(element, (row - top) * by_row),
                        right.at(element, (first - columns[0]) * depth),
                        result.at(element, row * problem.columns + first),
                        *(problem.columns, depth, after - row, last - first, start),
                    )
                if len(self._callees) > 2:
                    with self._code.when(stop.equals(problem.depth)):
                        self._call(2, problem.result, batch, top, bottom, *columns)
            with self._code.when(start > 0):
                self._frame.check(abi.pace(self._code, self._frame.call))

    @contextmanager
    def _steps(self, begin: Value, end: Value, step: int) -> Iterator[tuple[Value, Value]]:
        with self._code.loop(begin, end, step) as first:
            yield first, (first + step).minimum(end)

    def _call(self, callee: int, *arguments: Value) -> None:
        function, shared = map(self._frame.bring, self._callees[callee])
        self._frame.check(self._code.call(function, I32, self._frame.call, shared, *arguments))


def _micro_kernel(module: Module, layout: Layout) -> str:
    """Multiply a few packed rows by a packed panel. At an edge, the surplus is thrown away."""
    layout = layout._replace(is_right_transposed=False)
    if layout in module.made:
        return module.made[layout]
    numbers = dict.fromkeys(("stride", "depth", "height", "width", "done"), I64)
    code = Function(module, VOID, {"left": PTR, "right": PTR, "result": PTR} | numbers)
    left, right, result, stride, depth, height, width, done = code.arguments
    vector, element, (by_row, by_depth) = layout.vector, layout.vector.scalar, layout.left_strides
    offsets = range(0, layout.columns, vector.lanes)
    sums = [[code.variable(code.constant(0, vector)) for _ in offsets] for _ in range(layout.rows)]
    lines = [result.at(element, stride * row) for row in range(layout.rows)]
    for line in lines:
        for offset in (0, layout.columns - 1):
            hints = (code.constant(hint, I32) for hint in (0, 3, 1))  # Read data, into L1.
            code.call("llvm.prefetch.p0", VOID, line.at(element, offset), *hints)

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

    def write(address: Value, value: Value, is_first: bool) -> None:
        address.store(value if is_first else address.load(value.type) + value)

    for is_first in code.cases(done.equals(0)):
        with code.when(width.equals(layout.columns)):
            for row, own in enumerate(sums):
                with code.when(height <= row, rarely=True):
                    code.ret()
                for offset, total in zip(offsets, own, strict=True):
                    write(lines[row].at(element, offset), total.get(), is_first)
            code.ret()
        patch = code.stack(vector, layout.rows * layout.vectors)
        for place, total in enumerate(total for own in sums for total in own):
            patch.at(vector, place).store(total.get())
        with code.loop(0, height) as line, code.loop(0, width) as column:
            value = patch.at(element, line * layout.columns + column).load(element)
            write(result.at(element, line * stride + column), value, is_first)
    module.made[layout] = module.share("micro_kernel", code)
    return module.made[layout]
