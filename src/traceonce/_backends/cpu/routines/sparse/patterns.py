"""Sorts coordinates into CSR form: by counting for the rows, and then by Shellsort within each."""

from __future__ import annotations

from collections.abc import Sequence

from traceonce._backends.cpu.frames import Frame
from traceonce._backends.cpu.routines.registry import routine
from traceonce._backends.cpu.routines.sparse.rows import Vector, fail_if, is_outside
from traceonce._backends.cpu.scopes import GraphScope
from traceonce._backends.llvm.builder import I64, Value
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import INT64, ArrayType
from traceonce._ir.ops.sparse.patterns import SparsePattern

_ENTRY_WORK = 8


@routine(SparsePattern)
def _pattern(scope: GraphScope, node: Node, op: SparsePattern, results: Sequence[Value]) -> None:
    code, outer, length = scope.code, scope.frame, node.inputs[0].shape[0]
    rows, columns, count = map(scope.size, (op.rows, op.columns, length))
    given = [Vector.of(scope, each) for each in node.inputs]
    scratch = [scope.temporary(ArrayType(INT64, (size,))) for size in (op.rows + 2, length, length)]
    vectors = [Vector(each, I64) for each in (*(x.address for x in scratch), *results)]

    def group_by_row(frame: Frame, begin: Value, end: Value) -> None:
        code, height, width = frame.code, frame.capture(rows), frame.capture(columns)
        row_of, column_of, starts, keys, order = (x.inside(frame) for x in (*given, *vectors[:3]))
        code.memzero(starts.address, (height + 2) * 8)
        with code.loop(begin, end) as at:
            fail_if(frame, node, is_outside(row := row_of(at).cast(I64), height))
            starts.store(row + 2, starts(row + 2) + 1)
        _accumulate(starts, height + 2)
        with code.loop(begin, end) as at:
            row, column = row_of(at).cast(I64), column_of(at).cast(I64)
            fail_if(frame, node, is_outside(column, width))
            starts.store(row + 1, (place := starts(row + 1)) + 1)
            keys.store(place, column)
            order.store(place, at)

    def is_new(keys: Vector, at: Value, start: Value) -> Value:
        """1 if a sorted coordinate starts an entry, and otherwise 0."""
        differs = at.equals(start) | keys(at).differs(keys((at - 1).maximum(start)))
        return differs.cast(I64) if op.merges else at.like(1)

    def sort_rows(frame: Frame, begin: Value, end: Value) -> None:
        code, (starts, keys, order, pointers) = frame.code, (x.inside(frame) for x in vectors[:4])
        with code.loop(begin, end) as row:
            start, stop, entries = starts(row), starts(row + 1), code.variable(row.like(0))
            _sort(keys, order, start, stop)
            with code.loop(start, stop) as at:
                entries.set(entries.get() + is_new(keys, at, start))
            pointers.store(row + 1, entries.get())

    def number_entries(frame: Frame, begin: Value, end: Value) -> None:
        starts, keys, order, pointers, indices, positions = (x.inside(frame) for x in vectors)
        with frame.code.loop(begin, end) as row:
            start, entry = starts(row), frame.code.variable(pointers(row) - 1)
            with frame.code.loop(start, starts(row + 1)) as at:
                entry.set(entry.get() + is_new(keys, at, start))
                indices.store(entry.get(), keys(at))
                positions.store(order(at), entry.get())

    pointers, work = vectors[3], 16 * _ENTRY_WORK * (count // rows.maximum(1) + 1)
    outer.run(outer.task(group_by_row), count)
    outer.run_by_cost(outer.task(sort_rows), rows, work)
    pointers.store(0, rows.like(0))
    outer.run(outer.task(lambda frame, _, end: _accumulate(pointers.inside(frame), end)), rows + 1)
    outer.run_by_cost(outer.task(number_entries), rows, work >> 1)
    used = pointers(rows)
    code.memzero(results[1].at(I64, used), (count - used) * 8)
    outer.charge(count * _ENTRY_WORK)
    scope.release(*scratch)


def _accumulate(counts: Vector, length: Value) -> None:
    total = length.code.variable(length.like(0))
    with length.code.loop(0, length) as at:
        total.set(total.get() + counts(at))
        counts.store(at, total.get())


def _sort(keys: Vector, order: Vector, start: Value, stop: Value) -> None:
    """Sort pairs, with Knuth's gaps. A short row gets a plain insertion sort."""
    code = start.code
    gaps = code.variable(start.like(1))
    with code.forever() as chosen:
        code.jump_if(gaps.get() * 32 > stop - start, chosen)
        gaps.set(3 * gaps.get() + 1)
    with code.forever() as done:
        gap = gaps.get()
        with code.loop(start + gap, stop) as at:
            key, rank, hole = keys(at), order(at), code.variable(at)
            with code.forever() as placed:
                code.jump_if((before := hole.get() - gap) < start, placed)
                other, other_rank = keys(before), order(before)
                code.jump_if((other < key) | other.equals(key) & (other_rank < rank), placed)
                keys.store(hole.get(), other)
                order.store(hole.get(), other_rank)
                hole.set(before)
            keys.store(hole.get(), key)
            order.store(hole.get(), rank)
        code.jump_if(gap.equals(1), done)
        gaps.set(gap // 3)
