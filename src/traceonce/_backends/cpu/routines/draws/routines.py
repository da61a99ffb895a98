"""The routines for the ops on random streams, with the log that derivatives replay."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from traceonce._backends import manifest
from traceonce._backends.cpu import abi
from traceonce._backends.cpu.routines.draws.samplers import SAMPLERS, DrawSite, NativeStream
from traceonce._backends.cpu.routines.registry import call_python, routine
from traceonce._backends.cpu.scopes import GraphScope
from traceonce._backends.llvm.builder import I8, I64, PTR, U8, Value
from traceonce._backends.llvm.dtypes import memory_type
from traceonce._ir.graph import sizes
from traceonce._ir.graph.node import Node
from traceonce._ir.ops.effects.draws import (
    LIVE,
    Draw,
    NewStream,
    RestoreStream,
    StreamOp,
    has_replay,
    in_log,
)


@routine(Draw)
def _draw(scope: GraphScope, node: Node, op: Draw, results: Sequence[Value]) -> None:
    code, operands = scope.code, node.inputs[3:]
    with _logged(scope, node, op, results) as table:
        in_python, done = code.label("python"), code.label("drawn")
        if sampler := SAMPLERS.get((op.family, op.method)):
            stream = NativeStream(table.at(I64, abi.FIRST_STREAM + op.stream * abi.STREAM_WORDS))
            sampler(DrawSite(scope, op, operands, stream, results[2], in_python))
            code.jump(done)
        code.place(in_python)
        _call_python(scope, node, results[2])
        code.place(done)


@routine(NewStream)
def _new(scope: GraphScope, node: Node, op: NewStream, results: Sequence[Value]) -> None:
    with _logged(scope, node, op, results):
        _call_python(scope, node, results[2])


@routine(RestoreStream)
def _restore(scope: GraphScope, node: Node, op: RestoreStream, results: Sequence[Value]) -> None:
    is_due = scope.address(node.inputs[3]).load(I64).differs(LIVE)
    with _logged(scope, node, op, results), scope.code.when(is_due, rarely=True):
        _call_python(scope, node, results[2])


def _call_python(scope: GraphScope, node: Node, result: Value) -> None:
    """Python is given copies of the scalars, so that the loop's own can stay in registers."""
    code, type = scope.code, node.types[2]

    def address_of(operand: Node) -> Value:
        address = scope.address(operand)
        if operand.rank:
            return address
        return code.variable(address.load(memory_type(operand.dtype))).address

    value = result if type.rank else code.stack(memory_type(type.dtype))
    call_python(scope, node, address_of, [code.stack(U8), code.stack(I64), value])
    if not type.rank:
        scope.copy(result, value, type)


@contextmanager
def _logged(
    scope: GraphScope, node: Node, op: StreamOp, results: Sequence[Value]
) -> Iterator[Value]:
    """Yields the table of streams. The block is skipped for a position that is in the log."""
    code, type = scope.code, op.value_type
    token, start, table = (
        scope.address(each).load(element)
        for each, element in zip(node.inputs, (U8, I64, PTR), strict=False)
    )
    # The scope remembers sizes and addresses, so none may be met first in a branch.
    for operand in node.inputs:
        scope.address(operand)
    for each in (type, *(operand.array_type for operand in node.inputs)):
        scope.size(sizes.product(each.shape))
        scope.byte_count(each)
    end = start + in_log(scope.byte_count(type))
    results[0].store(token)
    results[1].store(end)
    if not has_replay(scope.frame.manifest.graph):
        yield table
        return
    data, length, capacity = (
        table.at(I64, word) for word in (abi.LOG_DATA, abi.LOG_LENGTH, abi.LOG_CAPACITY)
    )
    for is_logged in code.cases(end <= length.load(I64)):
        if is_logged:
            scope.copy(results[2], data.load(PTR).at(I8, start), type)
            continue
        yield table
        with code.when(end > capacity.load(I64), rarely=True):
            grown = code.call("PyMem_RawRealloc", PTR, data.load(PTR), end * 2)
            scope.fail_if(grown.equals(0), manifest.EXHAUSTED)
            data.store(grown)
            capacity.store(end * 2)
        scope.copy(data.load(PTR).at(I8, start), results[2], type)
        length.store(end)
