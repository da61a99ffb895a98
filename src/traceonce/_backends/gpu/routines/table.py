"""The task for each op that does not fuse. An op that has none runs on the host."""

from __future__ import annotations

from collections.abc import Callable

from traceonce._backends.gpu.routines import buffers
from traceonce._backends.gpu.tasks import Task
from traceonce._ir.graph.node import Node, Op
from traceonce._ir.ops.buffers import BufferLength, ReadBuffer, WriteBuffer
from traceonce._ir.ops.shaping import EmptyBuffer

ROUTINES: dict[type[Op], Callable[[Node], Task | None]] = {
    BufferLength: buffers.BufferLengthTask,
    EmptyBuffer: buffers.EmptyBufferTask,
    ReadBuffer: buffers.ReadBufferTask,
    WriteBuffer: buffers.WriteBufferTask,
}
"""One may give None, for a dtype that it has no kernel for."""


def routine_for(node: Node) -> Task | None:
    make = ROUTINES.get(type(node.op))
    return make and make(node)
