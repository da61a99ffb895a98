"""The ops that neither fuse nor hold graphs. One that has no native routine calls into Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

from traceonce._backends.cpu import abi
from traceonce._backends.cpu.frames import Frame
from traceonce._backends.cpu.scopes import Scope
from traceonce._backends.llvm.builder import BOOL, I32, I64, PTR, U8, VOID, Value
from traceonce._backends.llvm.dtypes import memory_type
from traceonce._ir.graph import sizes
from traceonce._ir.graph.leaves import SizeValue
from traceonce._ir.graph.node import Node, Op
from traceonce._ir.ops.effects.invoke import Invoke
from traceonce._ir.ops.elementwise import Extent
from traceonce._ir.ops.indexing import Nonzero, Sort
from traceonce._ir.ops.searching import Partition
from traceonce._schedule import manifest
from traceonce._schedule.access import size_symbols
from traceonce._schedule.costs import GRAIN

Routine: TypeAlias = Callable[[Scope, Node, Any, Sequence[Value]], None]
"""Given a node and its op, writes code that fills the memory of each result."""

_Routine = TypeVar("_Routine", bound=Routine)
_ROUTINES: dict[type[Op], Routine] = {}
_PARTITION_GRAIN = 1 << 14
"""The fewest elements that are worth taking the GIL for on another thread."""


def routine(kind: type[Op]) -> Callable[[_Routine], _Routine]:
    def register(function: _Routine) -> _Routine:
        _ROUTINES[kind] = function
        return function

    return register


def emit_routine(scope: Scope, node: Node, results: Sequence[Value]) -> None:
    _ROUTINES.get(type(node.op), _call_python)(scope, node, node.op, results)


def callback_operands(node: Node) -> list[Node]:
    """The nodes whose addresses a callback is given, ahead of those of its results."""
    return [*size_symbols(node), *node.inputs]


def _call_python(scope: Scope, node: Node, op: Op, results: Sequence[Value]) -> None:
    call_python(scope, node, scope.whole, results)


def call_python(
    scope: Scope, node: Node, address_of: Callable[[Node], Value], results: Sequence[Value]
) -> None:
    words = _table(scope, [*map(address_of, callback_operands(node)), *results])
    frame = scope.frame
    frame.check(abi.callback(scope.code, frame.call, frame.manifest.site(node), words))


def _table(scope: Scope, addresses: Sequence[Value]) -> Value:
    words = scope.code.stack(PTR, len(addresses))
    for position, address in enumerate(addresses):
        words.at(PTR, position).store(address)
    return words


@routine(Invoke)
def _invoke(scope: Scope, node: Node, op: Invoke, results: Sequence[Value]) -> None:
    code, frame, (callee, *arguments) = scope.code, scope.frame, map(scope.whole, node.inputs)
    (succeeded, *returned), counts = results, [scope.byte_count(type) for type in op.types]
    tables = _table(scope, arguments), len(arguments), _table(scope, returned)
    frame.check(abi.invoke(code, frame.call, callee.load(PTR), *tables, succeeded))
    # A callee that runs for long polls by itself, but many short runs add up.
    frame.owe(code.constant(GRAIN, I64))
    with code.when(succeeded.load(U8).equals(0), rarely=True):
        for address, count in zip(returned, counts, strict=True):
            zero, is_volatile = code.constant(0, U8), code.constant(0, BOOL)
            code.call("llvm.memset.p0.i64", VOID, address, zero, count, is_volatile)


@routine(SizeValue)
def _size_value(scope: Scope, node: Node, op: SizeValue, results: Sequence[Value]) -> None:
    results[0].store(scope.size(op.size))


@routine(Extent)
def _extent(scope: Scope, node: Node, op: Extent, results: Sequence[Value]) -> None:
    results[0].store(scope.whole(node.inputs[0]).load(I64))


@routine(Nonzero)
def _nonzero(scope: Scope, node: Node, op: Nonzero, results: Sequence[Value]) -> None:
    code, mask, count = scope.code, scope.whole(node.inputs[0]), scope.size(op.count)
    found, full = code.variable(count.like(0)), code.label("full")
    with code.loop(0, scope.size(node.inputs[0].shape[0])) as position:
        code.jump_if(found.get() >= count, full)
        # Writing every position, and keeping only some, leaves no branch to mispredict.
        results[0].at(I64, found.get()).store(position)
        found.set(found.get() + mask.at(U8, position).load(U8).differs(0).cast(I64))
    code.place(full)
    scope.fail_if(found.get() < count, manifest.OWN, [op.count])


@routine(Sort)
def _sort(scope: Scope, node: Node, op: Sort, results: Sequence[Value]) -> None:
    """NumPy's own sorts are vectorised, and need no GIL."""
    (operand,), element = node.inputs, memory_type(node.inputs[0].dtype)
    name = f"numpy_{'stable_' * op.stable}{'arg' * op.positions}sort_{operand.dtype.name}"
    rows, width = scope.size(sizes.product(node.shape[:-1])), scope.size(node.shape[-1])
    keys = scope.whole(operand) if op.positions else results[0]
    if not op.positions:
        scope.copy(keys, scope.whole(operand), operand.array_type)

    def sort_rows(frame: Frame, begin: Value, end: Value) -> None:
        code, count = frame.code, frame.bring(width)
        with code.when(count > 0), code.loop(begin, end) as row:
            arrays = [frame.bring(keys).at(element, row * count)]
            if op.positions:
                arrays.append(frame.bring(results[0]).at(I64, row * count))
                with code.loop(0, count) as position:
                    arrays[1].at(I64, position).store(position)
            with code.when(count > 1 << 14):
                frame.check(abi.poll(code, frame.call))
            status = code.call(name, I32, *arrays, count, code.constant(0, PTR))
            with code.when(status < 0, rarely=True):
                frame.fail(frame.manifest.site(node, manifest.EXHAUSTED))

    scope.frame.distribute(scope.frame.task(sort_rows), rows, width * (16 * 20))


@routine(Partition)
def _partition(scope: Scope, node: Node, op: Partition, results: Sequence[Value]) -> None:
    code, (operand, chosen), element = scope.code, node.inputs, memory_type(node.inputs[0].dtype)
    rows, width = scope.size(sizes.product(node.shape[:-1])), scope.size(node.shape[-1])
    ranks, count = scope.whole(chosen), scope.size(chosen.shape[0])
    keys = scope.whole(operand) if op.positions else results[0]
    if not op.positions:
        scope.copy(keys, scope.whole(operand), operand.array_type)

    def partition_rows(frame: Frame, begin: Value, end: Value) -> None:
        size = frame.bring(width)
        block = frame.bring(keys).at(element, begin * size), operand.dtype.num, end - begin, size
        order = frame.bring(results[0]).at(I64, begin * size) if op.positions else 0
        kth = frame.bring(ranks), frame.bring(count)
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
            scope.frame.run(task, rows) if is_short else scope.frame.share(task, rows, chunk)
