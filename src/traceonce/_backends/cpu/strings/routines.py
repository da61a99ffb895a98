"""The routines that read the bytes of strings. None reads past a string's end."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from traceonce._backends.cpu.frames import Frame
from traceonce._backends.cpu.routines.registry import routine
from traceonce._backends.cpu.scopes import GraphScope
from traceonce._backends.cpu.strings.farmhash import fingerprint
from traceonce._backends.cpu.strings.ops import CompareSpans, HashSpans, ReadSpans
from traceonce._backends.llvm.builder import I8, I32, I64, PTR, U8, U64, Value
from traceonce._ir.graph import sizes
from traceonce._ir.graph.node import Node
from traceonce._ir.ops.elementwise import common_shape

_WORK = 16 * 8
_SHORT = 16
"""Fewer bytes than this are quicker to go through than to hand to the C library."""


def _for_each(scope: GraphScope, node: Node, write: Callable[..., None], work: Value | int) -> None:
    """Emit `write(frame, position, address, length, ...)` for every element."""
    arrays = list(map(scope.address, node.inputs))

    def one(frame: Frame, position: Value) -> None:
        places = (
            frame.capture(array).at(I64, position if each.rank else 0)
            for array, each in zip(arrays, node.inputs, strict=True)
        )
        write(frame, position, *(at.load(I64 if i % 2 else PTR) for i, at in enumerate(places)))

    def some(frame: Frame, begin: Value, end: Value) -> None:
        with frame.code.loop(begin, end) as position:
            one(frame, position)

    count, frame = sizes.product(common_shape(node.op, node.inputs)), scope.frame
    if count == 1:
        one(frame, scope.size(0))
    else:
        frame.run_by_cost(frame.task(some), scope.size(count), scope.code.operand(work, I64))


def _first_difference(first: Value, second: Value, count: Value) -> Value:
    """`memcmp`, inline for a few bytes."""
    code = first.code
    found, done = code.variable(code.constant(0, I32)), code.label("done")
    with code.when(count >= _SHORT):
        found.set(code.call("memcmp", I32, first, second, count))
        code.jump(done)
    with code.loop(0, count) as at:
        one, other = (each.at(U8, at).load(U8).cast(I32) for each in (first, second))
        found.set(one - other)
        code.jump_if(one.differs(other), done)
    code.place(done)
    return found.get()


@routine(CompareSpans)
def _compare(scope: GraphScope, node: Node, op: CompareSpans, results: Sequence[Value]) -> None:
    def write(frame: Frame, position: Value, *spans: Value) -> None:
        first, length, second, other_length = spans
        gap = length - other_length
        shared = length.minimum(other_length) if op.ordered else gap.equals(0).select(length, 0)
        difference = _first_difference(first, second, shared).cast(I64)
        sign = difference.equals(0).select(gap, difference).maximum(-1).minimum(1)
        frame.capture(results[0]).at(I8, position).store(sign.cast(I8))

    _for_each(scope, node, write, _WORK)


@routine(HashSpans)
def _hash(scope: GraphScope, node: Node, op: HashSpans, results: Sequence[Value]) -> None:
    def write(frame: Frame, position: Value, address: Value, length: Value) -> None:
        frame.capture(results[0]).at(U64, position).store(fingerprint(address, length))

    _for_each(scope, node, write, 3 * _WORK)


@routine(ReadSpans)
def _read(scope: GraphScope, node: Node, op: ReadSpans, results: Sequence[Value]) -> None:
    whole_width = scope.size(op.width)

    def write(frame: Frame, position: Value, address: Value, length: Value) -> None:
        code, width = frame.code, frame.capture(whole_width)
        row = frame.capture(results[0]).at(U8, position * width)
        with code.when(length < width, rarely=True):
            code.memzero(row, width)
            code.memcpy(row, address, length)
        with code.when(length >= width):
            if isinstance(op.width, int):  # LLVM copies a short constant count in place.
                code.memcpy(row, address, width)
            else:
                for is_short in code.cases(width < _SHORT):
                    if is_short:
                        with code.loop(0, width) as at:
                            row.at(U8, at).store(address.at(U8, at).load(U8))
                    else:
                        code.memcpy(row, address, width)

    _for_each(scope, node, write, whole_width + _WORK // 2)
