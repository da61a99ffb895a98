"""Fourier transforms through the inner loops of NumPy's own, which need no GIL."""

from __future__ import annotations

from collections.abc import Sequence

from traceonce._backends.cpu import abi
from traceonce._backends.cpu.frames import Frame
from traceonce._backends.cpu.routines.registry import routine
from traceonce._backends.cpu.routines.ufuncs import run_loop
from traceonce._backends.cpu.scopes import GraphScope
from traceonce._backends.llvm.builder import F64, I8, I64, Value
from traceonce._backends.llvm.dtypes import memory_type
from traceonce._ir.graph import sizes
from traceonce._ir.graph.node import Node
from traceonce._ir.ops.complex_numbers import real_dtype
from traceonce._ir.ops.fourier import Fourier
from traceonce._schedule.costs import GRAIN

_LINES = 16
"""The library takes lines in vectors. Cutting at multiples of this keeps each in the same lane."""
_LONG = 1 << 20
_STRETCH = 1 << 21
"""The points that are transformed between two polls, unless `_LINES` lines have more."""
_WORKSPACE = 128
"""About the most bytes that the library allocates for each point, which is for prime lengths."""


@routine(Fourier)
def _fourier(scope: GraphScope, node: Node, op: Fourier, results: Sequence[Value]) -> None:
    (operand,), code = node.inputs, scope.code
    precision, length = real_dtype(node.dtype), scope.size(op.length)
    lines = scope.size(sizes.product(node.shape[: op.axis] + node.shape[op.axis + 1 :]))
    width = scope.size(sizes.product(node.shape[op.axis + 1 :]))
    arrays = [scope.address(operand), results[0]]
    counts = [scope.size(count) for count in op.counts]
    itemsizes = [operand.dtype.itemsize, node.dtype.itemsize]
    points = length.cast(memory_type(precision))
    divisors = {"none": points.like(1), "root": code.intrinsic("sqrt", points), "length": points}
    scale = 1 / divisors[op.scaling]

    def call(frame: Frame, first: Value, count: Value) -> None:
        """Transform lines that are evenly spaced."""
        code, across = frame.code, frame.capture(width)
        block, column = first // across, first % across
        starts, between, along = [], [], []
        for array, size, itemsize in zip(
            arrays, map(frame.capture, counts), itemsizes, strict=True
        ):
            starts.append(frame.capture(array).at(I8, (block * size * across + column) * itemsize))
            between.append(across.equals(1).select(size, 1) * itemsize)
            along.append(across * itemsize)
        arguments = (
            code.stack_array(
                I64, [starts[0], code.variable(frame.capture(scale)).address, starts[1]]
            ),
            code.stack_array(I64, [count, *map(frame.capture, counts)]),
            code.stack_array(I64, [between[0], count.like(0), between[1], *along]),
        )
        if op.form != "rfft":
            run_loop(code, f"numpy_fft_{op.form}_{precision}", *arguments)
            return
        for is_even in code.cases((frame.capture(length) & 1).equals(0)):
            parity = "even" if is_even else "odd"
            run_loop(code, f"numpy_fft_rfft_n_{parity}_{precision}", *arguments)

    def transform(frame: Frame, begin: Value, end: Value) -> None:
        code, across, first = frame.code, frame.capture(width), frame.code.variable(begin)
        with code.when(frame.capture(length) > _LONG, rarely=True):
            # The library cannot report that memory ran out, so see first that there is enough.
            abi.release(code, frame.reserve(frame.capture(length) * _WORKSPACE))
        with code.forever() as done:
            code.jump_if((start := first.get()) >= end, done)
            stop = across.equals(1).select(end, (start - start % across + across).minimum(end))
            stop = stop.minimum(start + frame.capture(most))
            with code.when(frame.capture(is_long)):
                frame.check(abi.poll(code, frame.call))
            call(frame, start, stop - start)
            first.set(stop)

    is_long = lines.cast(F64) * length.cast(F64) > 2 * GRAIN
    most = (length.like(_STRETCH) // length.maximum(1) + _LINES) & -_LINES
    task = scope.frame.task(transform)
    if not scope.frame.threaded:
        scope.frame.run(task, lines)
        return
    # Each call plans afresh, so there is just one for each thread.
    share = ((lines - 1) // abi.threads(code) + _LINES) & -_LINES
    for is_shared in code.cases(is_long & (share < lines)):
        if is_shared:
            scope.frame.run_parallel(task, lines, share)
        else:
            scope.frame.run(task, lines)
