"""Deals the tiles of a matrix product to the threads.

A small result has too few tiles, so a long inner axis is cut into parts as well, which are added at
the end. The order of each sum depends on the sizes alone, never on the tiles or the threads.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from traceonce._backends.cpu import abi
from traceonce._backends.cpu.frames import Frame
from traceonce._backends.cpu.matmul.blocking import Blocking
from traceonce._backends.cpu.matmul.macrokernel import Macrokernel, Problem, Product, ceiling
from traceonce._backends.cpu.matmul.transposes import mirror
from traceonce._backends.llvm.builder import I64, PTR, VOID, Value
from traceonce._backends.llvm.vectors import Lanes, VectorAccess

_Values = TypeVar("_Values")

_TILE_ROWS = 1024
_LEAST_TILE = 1 << 17
"""A tile with fewer multiplications than this is not split between threads."""
_LEAST_PART, _MOST_PARTS, _PARTIAL_SUMS = 2048, 64, 1 << 19
"""Limits on a part's length, on their number, and on the elements of all their results."""


def multiply(frame: Frame, blocking: Blocking, product: Product) -> None:
    """Emit a product."""
    code, threaded = frame.code, frame.threaded
    # With no constant in them, the loops are the same text for every product, and compile once.
    product = _map_values(lambda value: code.variable(value).get(), product)

    def split(frame: Frame, *_: Value) -> None:
        code, own = frame.code, _map_values(frame.capture, product.problem)
        with code.when(own.elements.equals(0)):
            code.ret(0)
        most = (own.depth // _LEAST_PART).minimum(own.depth.like(_PARTIAL_SUMS) // own.elements)
        parts = (most.minimum(_MOST_PARTS) & -2).maximum(1)
        sums = code.variable(own.result)
        with code.when(parts > 1):
            sums.set(frame.reserve(parts * own.elements * (blocking.vector.bits // 8)).load(PTR))
        each = own._replace(batches=own.batches * parts, depth=own.depth // parts)
        threads = abi.threads(code) if threaded else parts.like(1)
        shape = (_strip_shape if blocking.is_symmetric else _tile_shape)(blocking, each, threads)
        count = each.batches * ceiling(own.rows, shape[0]) * ceiling(own.columns, shape[1])
        partial = product._replace(problem=own._replace(result=sums.get()))

        def work(frame: Frame, begin: Value, end: Value) -> None:
            height, width = map(frame.capture, shape)
            inside = _map_values(frame.capture, partial)
            _run_tiles(frame, blocking, inside, frame.capture(parts), (height, width), (begin, end))

        task = frame.task(work)
        if threaded:
            cost = shape[0] * shape[1] * each.depth * 16 // blocking.vector.lanes
            frame.run_by_cost(task, count, cost)
        else:
            frame.run(task, count)
        with code.when(parts > 1):
            _add_parts(blocking, own, partial.problem.result, parts)
            with code.loop(0, own.batches) as batch:
                matrix = own.result.at(blocking.vector.scalar, batch * own.rows * own.columns)
                rows, columns = (batch.like(0), own.rows), (batch.like(0), own.columns)
                if blocking.is_symmetric:
                    code.call(
                        mirror(code.module, blocking.vector), VOID, matrix, own.rows, *columns
                    )
                if product.epilogue is not None:
                    _map_values(frame.capture, product.epilogue)(
                        frame, matrix, batch, rows, columns
                    )

    frame.run(frame.task(split, threaded=threaded))


def _map_values(function: Callable[[Value], Value], values: _Values) -> _Values:
    """Apply a function to each value in nested named tuples."""
    items: Any = values
    if isinstance(items, Value):
        items = function(items)
    elif items is not None:
        items = items._make(_map_values(function, each) for each in items)
    mapped: _Values = items
    return mapped


def _run_tiles(
    frame: Frame,
    blocking: Blocking,
    product: Product,
    parts: Value,
    shape: tuple[Value, Value],
    tiles: tuple[Value, Value],
) -> None:
    problem, (height, width) = product.problem, shape
    macrokernel = Macrokernel(frame, blocking, product, shape)
    down, across = ceiling(problem.rows, height), ceiling(problem.columns, width)
    length = ceiling(problem.depth, parts)
    with frame.code.loop(*tiles) as tile:
        top, strip = tile // across % down * height, tile % across
        if blocking.is_symmetric:  # A long strip and a short one make an even share.
            strip = (strip & 1).equals(0).select(strip >> 1, across - 1 - (strip >> 1))
            top = strip * width
        matrix, first = tile // (down * across), strip * width
        start = matrix // problem.batches * length
        macrokernel.run(
            problem.result.at(blocking.vector.scalar, matrix * problem.rows * problem.columns),
            matrix % problem.batches,
            (top, (top + height).minimum(problem.rows)),
            (first, (first + width).minimum(problem.columns)),
            (start, (start + length).minimum(problem.depth)),
        )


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
    down = code.variable(ceiling(rows, _TILE_ROWS))
    across = code.variable(ceiling(columns, blocking.width))
    with code.forever() as done:
        height = ceiling(ceiling(rows, down.get()), blocking.rows) * blocking.rows
        width = ceiling(ceiling(columns, across.get()), blocking.columns) * blocking.columns
        count = batches * down.get() * across.get()
        is_even = (count % threads).equals(0) | (count >= 6 * threads)
        code.jump_if(is_even | (height * width * depth < 2 * _LEAST_TILE), done)
        is_tall = (height >= width) | width.equals(blocking.columns)
        down.set(down.get() + is_tall.cast(I64))
        across.set(across.get() + (~is_tall).cast(I64))
    return height, width


def _strip_shape(blocking: Blocking, problem: Problem, threads: Value) -> tuple[Value, Value]:
    """For a triangle, strips of its whole height: a pair for each thread, if it is not alone."""
    _, batches, order, _, depth = problem
    is_shared = (batches % threads).differs(0) & (batches < 6 * threads)
    is_shared &= order * order * depth >= 4 * _LEAST_TILE
    unit = is_shared.select(2 * threads, 1)
    across = ceiling(ceiling(order, blocking.width), unit) * unit
    return order, ceiling(ceiling(order, across), blocking.columns) * blocking.columns
