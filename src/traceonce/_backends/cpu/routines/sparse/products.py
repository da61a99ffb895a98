"""Sparse times dense. Each sum has the order of SciPy's, on any number of threads."""

from __future__ import annotations

from collections.abc import Sequence

from traceonce._backends.cpu.frames import Frame
from traceonce._backends.cpu.routines.registry import routine
from traceonce._backends.cpu.routines.sparse.rows import Matrix, Vector, is_outside, tiles
from traceonce._backends.cpu.scopes import GraphScope
from traceonce._backends.llvm.builder import I64, Value
from traceonce._ir.graph.node import Node
from traceonce._ir.ops.sparse.products import SparseProduct
from traceonce._schedule.costs import GRAIN

_ENTRY_WORK = 2
_BLOCKS, _BANDS = 256, 8
"""A transposed product has so many blocks of the matrix's rows, and bands of the result's."""
_STRETCH, _LANES = 1024, 16


def _term(op: SparseProduct, value: Value, dense: Value) -> Value:
    term = value * dense
    return value.equals(0).select(term.like(0), term) if op.skips_zeros else term


@routine(SparseProduct)
def _product(scope: GraphScope, node: Node, op: SparseProduct, results: Sequence[Value]) -> None:
    matrix, dense = Matrix.of(scope, node, op.columns), Vector.of(scope, node.inputs[3])
    operands = dense, Vector(results[0], dense.element), scope.size(node.shape[1])
    if op.transposed:
        scope.code.memzero(results[0], scope.byte_count(node.array_type))
    (_by_columns if op.transposed else _by_rows)(op, matrix, *operands)


def _work(matrix: Matrix, width: Value) -> Value:
    return (matrix.entries + matrix.rows) * _ENTRY_WORK * ((width >> 2) + 1)


def _by_rows(op: SparseProduct, whole: Matrix, dense: Vector, result: Vector, count: Value) -> None:
    def some_rows(frame: Frame, begin: Value, end: Value) -> None:
        code, matrix, width = frame.code, whole.inside(frame), frame.capture(count)
        source, target = dense.inside(frame), result.inside(frame)
        with code.loop(begin, end) as row:
            span = matrix.span(row, row + 1)
            for offset, lanes in tiles(width):
                total = code.variable(code.constant(0, source.element.with_lanes(lanes)))
                with matrix.each_entry(*span) as (column, value):
                    read = source(column * width + offset, lanes)
                    total.set(total.get() + _term(op, value, read))
                target.store(row * width + offset, total.get())

    frame, work = whole.frame, _work(whole, count)
    frame.run_by_cost(frame.task(some_rows), whole.rows, 16 * work // whole.rows.maximum(1))
    frame.charge(work)


def _by_columns(
    op: SparseProduct, whole: Matrix, dense: Vector, result: Vector, count: Value
) -> None:
    """Each thread owns a band of the result, and visits only the blocks of rows that reach it.

    That suits a matrix whose entries lie near a diagonal. Any other gets one thread, since each
    band would have to read all of it.
    """
    outer, code = whole.frame, whole.frame.code

    def scatter(matrix: Matrix, begin: Value, end: Value, band: tuple[Value, Value] | None) -> None:
        frame = matrix.frame
        source, target, width = dense.inside(frame), result.inside(frame), frame.capture(count)
        with frame.code.loop(begin, end) as row:
            span = matrix.span(row, row + 1)
            for offset, lanes in tiles(width):
                read = source(row * width + offset, lanes)
                with matrix.each_entry(*span) as (column, value):
                    is_own = ~is_outside(column - band[0], band[1]) if band else column.like(0) < 1
                    with frame.code.when(is_own):
                        at = column * width + offset
                        target.store(at, target(at, lanes) + _term(op, value, read))

    work, done = _work(whole, count), code.label("done")
    if outer.threaded:
        with code.when(work > 16 * GRAIN):
            band_size = whole.columns // _BANDS + 1
            reach = _bands_reached(whole, band_size)
            visits = code.variable(work.like(0))
            with code.loop(0, _BLOCKS) as block:
                visits.set(visits.get() + (reach(2 * block + 1) - reach(2 * block) + 1).maximum(0))

            def some_bands(frame: Frame, begin: Value, end: Value) -> None:
                matrix, size, own = (
                    whole.inside(frame),
                    frame.capture(band_size),
                    reach.inside(frame),
                )
                with frame.code.loop(begin, end) as band, frame.code.loop(0, _BLOCKS) as block:
                    is_reached = (own(2 * block) <= band) & (band <= own(2 * block + 1))
                    with frame.code.when(is_reached):
                        scatter(matrix, *_rows_of(matrix, block), (band * size, size))

            with code.when(visits.get() <= 3 * _BLOCKS // 2):
                outer.run_parallel(outer.task(some_bands), work.like(_BANDS), work.like(1))
                code.jump(done)
    all_rows = outer.task(lambda frame, begin, end: scatter(whole.inside(frame), begin, end, None))
    outer.run(all_rows, whole.rows)
    code.place(done)
    outer.charge(work)


def _rows_of(matrix: Matrix, block: Value) -> tuple[Value, Value]:
    size = matrix.rows // _BLOCKS + 1
    return (block * size).minimum(matrix.rows), ((block + 1) * size).minimum(matrix.rows)


def _bands_reached(whole: Matrix, band_size: Value) -> Vector:
    """The first and the last band that each block adds to.

    Every block reaches at least one band, where its pointers and indices are checked.
    """
    outer = whole.frame
    table = Vector(outer.code.stack(I64, 2 * _BLOCKS), I64)

    def some_blocks(frame: Frame, begin: Value, end: Value) -> None:
        code, matrix, size = frame.code, whole.inside(frame), frame.capture(band_size)
        with code.loop(begin, end) as block:
            start, stop = matrix.span(*_rows_of(matrix, block))
            low, high = code.variable(matrix.columns), code.variable(size.like(0))
            position, is_wide = code.variable(start), code.label("wide")
            with code.loop(start, stop - (_STRETCH - 1), _STRETCH) as first:
                least, most = (code.variable(matrix.indices(first, _LANES)) for _ in range(2))
                with code.loop(first, first + _STRETCH, _LANES) as at:
                    least.set(least.get().minimum(some := matrix.indices(at, _LANES)))
                    most.set(most.get().maximum(some))
                low.set(low.get().minimum(_reduced("smin", least.get())))
                high.set(high.get().maximum(_reduced("smax", most.get())))
                position.set(first + _STRETCH)
                with code.when(high.get() - low.get() > matrix.columns >> 1):
                    low.set(0)
                    high.set(matrix.columns)
                    code.jump(is_wide)
            with code.loop(position.get(), stop) as at:
                low.set(low.get().minimum(column := matrix.indices(at).cast(I64)))
                high.set(high.get().maximum(column))
            code.place(is_wide)
            last = high.get().minimum(matrix.columns) // size
            table.inside(frame).store(2 * block, (low.get().maximum(0) // size).minimum(last))
            table.inside(frame).store(2 * block + 1, last)

    outer.run_parallel(outer.task(some_blocks), band_size.like(_BLOCKS), band_size.like(8))
    return table


def _reduced(how: str, vector: Value) -> Value:
    name = f"llvm.vector.reduce.{how}.{vector.type.suffix}"
    return vector.code.call(name, vector.type.scalar, vector).cast(I64)
