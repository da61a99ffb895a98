"""Native code for the ops on buffers. A write past the end of a buffer's slot doubles the slot.

A buffer's memory is a header with the number of rows that have been reached, and then those.
"""

from __future__ import annotations

from collections.abc import Sequence

from traceonce._backends.cpu import abi
from traceonce._backends.cpu.routines.registry import routine
from traceonce._backends.cpu.scopes import Buffer, GraphScope
from traceonce._backends.cpu.slots import swap_slots
from traceonce._backends.llvm.builder import I8, I64, PTR, Value
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import ArrayType
from traceonce._ir.ops.buffers import BufferAccess, BufferLength, ReadBuffer, WriteBuffer
from traceonce._schedule.loops import flat_offset

_FIRST_BYTES = 4096


def emit_empty(scope: GraphScope) -> Buffer:
    buffer = Buffer.of(scope.frame.reserve(scope.size(abi.BUFFER_HEADER)))
    buffer.address.store(scope.size(0))
    return buffer


def emit_write(scope: GraphScope, node: Node, op: WriteBuffer) -> Buffer:
    assert op.combine == "set"
    code, frame, (base, run) = scope.code, scope.frame, node.inputs
    buffer = scope.donate(base, node) or scope.duplicate(base)
    assert buffer.slot is not None
    rows, type = op.rows_reached(run.shape[0]), base.array_type
    needed = scope.byte_count(ArrayType(type.dtype, (rows, *type.shape[1:])))
    offset, length = _offset(scope, op, base), buffer.address.load(I64)
    used, reserved = length * scope.row_bytes(type), buffer.slot.at(I64, 1).load(I64)
    address = code.variable(buffer.address)
    with code.when(needed > reserved - abi.BUFFER_HEADER, rarely=True):
        # If this overflows, no memory will be found for it.
        enlarged = needed.maximum(reserved * 2).maximum(_FIRST_BYTES) + abi.BUFFER_HEADER
        slot = frame.reserve(enlarged)
        address.set(slot.load(PTR))
        scope.copy_bytes(address.get(), buffer.address, used + abi.BUFFER_HEADER)
        swap_slots(slot, buffer.slot)
        frame.slots.release(slot)
    written = Buffer(address.get(), buffer.slot)
    skipped = (offset if len(op.start) == 1 else needed) - used
    with code.when(skipped > 0, rarely=True):
        code.memzero(_rows(written.address).at(I8, used), skipped)
    written.address.store(length.maximum(scope.size(rows)))
    scope.copy(_rows(written.address).at(I8, offset), scope.address(run), run.array_type)
    return written


@routine(ReadBuffer)
def _read(scope: GraphScope, node: Node, op: ReadBuffer, results: Sequence[Value]) -> None:
    (source,), (result,) = node.inputs, results
    address, offset = scope.address(source), _offset(scope, op, source)
    length, row_bytes = address.load(I64), scope.row_bytes(source.array_type)
    wanted, first = scope.byte_count(node.array_type), _rows(address).at(I8, offset)
    for is_inside in scope.code.cases(scope.size(op.rows_reached(op.count)) <= length):
        if is_inside:
            scope.copy(result, first, node.array_type)
        elif op.count == 1 or len(op.start) > 1:
            scope.code.memzero(result, wanted)
        else:
            stored = (length * row_bytes - offset).maximum(0)
            scope.copy_bytes(result, first, stored)
            scope.code.memzero(result.at(I8, stored), wanted - stored)


@routine(BufferLength)
def _length(scope: GraphScope, node: Node, op: BufferLength, results: Sequence[Value]) -> None:
    results[0].store(scope.address(node.inputs[0]).load(I64))


def _offset(scope: GraphScope, op: BufferAccess, buffer: Node) -> Value:
    """The bytes from a buffer's first row to the start of a run."""
    entries = flat_offset(buffer.shape[: len(op.start)], op.start)
    return scope.byte_count(ArrayType(buffer.dtype, (entries, *buffer.shape[len(op.start) :])))


def _rows(address: Value) -> Value:
    return address.at(I8, abi.BUFFER_HEADER)
