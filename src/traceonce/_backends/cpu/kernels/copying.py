"""The copy that an update makes of an array that it cannot overwrite."""

from __future__ import annotations

from traceonce._backends.cpu.frames import Frame
from traceonce._backends.cpu.scopes import GraphScope
from traceonce._backends.llvm.builder import I8, I64, Value
from traceonce._ir.graph import sizes
from traceonce._ir.graph.sizes import Size
from traceonce._ir.ops.shaping import UpdateSlice
from traceonce._schedule.costs import typical_count
from traceonce._schedule.steps import CopyOnWrite

_WORTH_SKIPPING = 128
"""To go round fewer adjacent bytes than this takes longer than to copy them."""


def emit_copy(scope: GraphScope, step: CopyOnWrite, target: Value) -> None:
    """Copy the array that a step updates, or just the part that the update leaves."""
    update = step.node
    source, op, part = scope.address(update.inputs[0]), update.op, update.inputs[1].shape
    strides = [
        sizes.product(update.shape[axis + 1 :]) * update.dtype.itemsize
        for axis in range(update.rank)
    ]
    cut = [
        axis
        for axis, size in enumerate(part)
        if step.is_border_enough and size != update.shape[axis]
    ]
    if step.is_border_enough and not cut:
        return
    if not cut or typical_count([part[cut[-1]] * strides[cut[-1]]]) < _WORTH_SKIPPING:
        scope.copy(target, source, update.array_type)
        return
    assert isinstance(op, UpdateSlice)
    spans: list[list[Value]] = []
    for axis in range(cut[-1] + 1):
        # An empty block may start anywhere.
        start = sizes.minimum(sizes.maximum(op.starts[axis], 0), update.shape[axis] - part[axis])
        rest: Size = update.shape[axis] - start - part[axis]
        counts = start, start + part[axis], rest, 1
        spans.append([scope.size(count * strides[axis]) for count in counts])

    def around(frame: Frame, offset: Value, axis: int) -> None:
        start, stop, rest, stride, new, old = map(frame.capture, (*spans[axis], target, source))
        for at, count in ((offset, start), (offset + stop, rest)):
            frame.code.memcpy(new.at(I8, at), old.at(I8, at), count)
        if axis < cut[-1]:
            with frame.code.loop(offset + start, offset + stop, stride) as row:
                around(frame, row, axis + 1)

    def write(frame: Frame, *_: Value) -> None:
        around(frame, frame.code.constant(0, I64), 0)

    frame = scope.frame
    frame.run(frame.task(write)) if frame.is_glue else write(frame)
