"""Sorts and partitions, by calls of NumPy's own C functions on each row, or by counting."""

from __future__ import annotations

from collections.abc import Sequence

from traceonce._backends import manifest
from traceonce._backends.cpu import abi
from traceonce._backends.cpu.frames import Frame
from traceonce._backends.cpu.routines.registry import routine
from traceonce._backends.cpu.scopes import GraphScope
from traceonce._backends.llvm.builder import I32, I64, PTR, U64, Type, Value
from traceonce._backends.llvm.dtypes import memory_type
from traceonce._ir.graph import sizes
from traceonce._ir.graph.node import Node
from traceonce._ir.ops.indexing import Sort
from traceonce._ir.ops.searching import Partition

_COUNTED, _MOST_COUNTERS = 1024, 1 << 16
"""The shortest row that is sorted by counting, and how many counters the cache should hold."""
_PARTITION_GRAIN = 1 << 14
"""The fewest elements that are worth taking the GIL for on another thread."""


@routine(Sort)
def _sort(scope: GraphScope, node: Node, op: Sort, results: Sequence[Value]) -> None:
    # NumPy's own sorts are vectorised, and need no GIL.
    (operand,), element = node.inputs, memory_type(node.inputs[0].dtype)
    name = f"numpy_{'stable_' * op.stable}{'arg' * op.positions}sort_{operand.dtype.name}"
    rows, width = scope.size(sizes.product(node.shape[:-1])), scope.size(node.shape[-1])
    keys = scope.address(operand) if op.positions else results[0]
    if not op.positions:
        scope.copy(keys, scope.address(operand), operand.array_type)

    is_short = sizes.is_nonnegative(_COUNTED - 1 - node.shape[-1])
    is_radix = op.stable and operand.dtype.itemsize <= 2  # NumPy counts these itself.
    may_count = operand.dtype.kind in "iu" and not (op.positions or is_short or is_radix)

    def sort_rows(frame: Frame, begin: Value, end: Value) -> None:
        code, count = frame.code, frame.capture(width)
        with code.when(count > 0), code.loop(begin, end) as row:
            arrays = [frame.capture(keys).at(element, row * count)]
            if op.positions:
                arrays.append(frame.capture(results[0]).at(I64, row * count))
                with code.loop(0, count) as position:
                    arrays[1].at(I64, position).store(position)
            with code.when(count > 1 << 14):
                frame.check(abi.poll(code, frame.call))
            done = code.label("sorted")
            if may_count:
                _try_counting_sort(frame, arrays[0], element, count, done)
            status = code.call(name, I32, *arrays, count, code.constant(0, PTR))
            with code.when(status < 0, rarely=True):
                frame.fail(frame.manifest.site(node, manifest.EXHAUSTED))
            code.place(done)

    scope.frame.run_by_cost(scope.frame.task(sort_rows), rows, width * (16 * 20))


def _try_counting_sort(frame: Frame, keys: Value, element: Type, count: Value, done: str) -> None:
    """Sort a row of integers and jump to `done`, if it is long and they lie close together."""
    code = frame.code
    unsuitable, widest = code.label("unsuitable"), (count >> 1).minimum(_MOST_COUNTERS).cast(U64)
    code.jump_if(count < _COUNTED, unsuitable)

    def key(position: Value | int) -> Value:
        return keys.at(element, position).load(element)

    def distance(high: Value, low: Value) -> Value:
        return (high - low).cast(Type("uint", element.bits)).cast(U64)

    low, high = code.variable(key(0)), code.variable(key(0))
    with code.loop(0, count) as position:
        low.set(low.get().minimum(key(position)))
        high.set(high.get().maximum(key(position)))
        code.jump_if(distance(high.get(), low.get()) >= widest, unsuitable, rarely=True)
    values = distance(high.get(), low.get()).cast(I64) + 1
    slot = frame.reserve(values * 8)
    counters = slot.load(PTR)
    code.memzero(counters, values * 8)
    with code.loop(0, count) as position:
        counter = counters.at(I64, distance(key(position), low.get()))
        counter.store(counter.load(I64) + 1)
    filled = code.variable(count.like(0))
    with code.loop(0, values) as value:
        end = filled.get() + counters.at(I64, value).load(I64)
        with code.loop(filled.get(), end) as position:
            keys.at(element, position).store(low.get() + value.cast(element))
        filled.set(end)
    frame.slots.release(slot)
    code.jump(done)
    code.place(unsuitable)


@routine(Partition)
def _partition(scope: GraphScope, node: Node, op: Partition, results: Sequence[Value]) -> None:
    code, (operand, chosen), element = scope.code, node.inputs, memory_type(node.inputs[0].dtype)
    rows, width = scope.size(sizes.product(node.shape[:-1])), scope.size(node.shape[-1])
    ranks, count = scope.address(chosen), scope.size(chosen.shape[0])
    keys = scope.address(operand) if op.positions else results[0]
    if not op.positions:
        scope.copy(keys, scope.address(operand), operand.array_type)

    def partition_rows(frame: Frame, begin: Value, end: Value) -> None:
        size = frame.capture(width)
        block = frame.capture(keys).at(element, begin * size), operand.dtype.num, end - begin, size
        order = frame.capture(results[0]).at(I64, begin * size) if op.positions else 0
        kth = frame.capture(ranks), frame.capture(count)
        with frame.code.when((end - begin) * size > 1 << 14):
            frame.check(abi.poll(frame.code, frame.call))
        frame.check(abi.partition(frame.code, frame.call, *block, *kth, order))

    with code.when((rows > 0) & (width > 0)):
        with code.loop(0, count) as position:
            rank = ranks.at(I64, position).load(I64)
            with code.when((rank >= width) | (rank + width < 0), rarely=True):
                scope.frame.fail(scope.frame.manifest.site(node), [rank, width])
        # Few chunks, since threads that meet at the GIL put each other to sleep.
        chunk = (rows >> 5).maximum(width.like(_PARTITION_GRAIN) // width + 1)
        task = scope.frame.task(partition_rows)
        for is_short in code.cases(rows <= chunk):
            scope.frame.run(task, rows) if is_short else scope.frame.run_parallel(task, rows, chunk)
