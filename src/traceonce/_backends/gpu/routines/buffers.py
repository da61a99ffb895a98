"""The ops that only manage memory. A buffer has the rows reached so far, in memory that doubles."""

from __future__ import annotations

import math

import numpy as np

from traceonce._backends.gpu.frames import HostFrame
from traceonce._backends.gpu.runtime.values import DeviceValue
from traceonce._backends.gpu.tasks import DeviceTask
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import INT64, ArrayType
from traceonce._ir.ops.buffers import BufferAccess, ReadBuffer, WriteBuffer
from traceonce._schedule.loops import flat_offset


class EmptyBufferTask(DeviceTask):
    def run(self, frame: HostFrame) -> None:
        node = self.node
        frame.values[node] = frame.empty(ArrayType(node.dtype, (0, *node.shape[1:])))


class UnsetTask(DeviceTask):
    def run(self, frame: HostFrame) -> None:
        frame.allocate(self.node)


class BufferLengthTask(DeviceTask):
    def run(self, frame: HostFrame) -> None:
        rows = frame.value(self.node.inputs[0]).shape[0]
        frame.values[self.node] = DeviceValue.of(frame.device, np.asarray(rows, INT64))


class ReadBufferTask(DeviceTask):
    def run(self, frame: HostFrame) -> None:
        node, (source,) = self.node, self.node.inputs
        assert isinstance(node.op, ReadBuffer)
        buffer, result = frame.value(source), frame.allocate(node)
        offset, wanted = _offset(frame, node.op, source), frame.values[node].nbytes
        stored = min(max(buffer.nbytes - offset, 0), wanted)
        frame.device.copy(result, 0, buffer.memory, offset, stored)
        frame.device.clear(result, stored, wanted - stored)


class WriteBufferTask(DeviceTask):
    def run(self, frame: HostFrame) -> None:
        node, device, (base, run) = self.node, frame.device, self.node.inputs
        assert isinstance(node.op, WriteBuffer) and node.op.combine == "set"
        old, new = frame.take(base), frame.value(run)
        rows = max(old.shape[0], frame.size(node.op.rows_reached(run.shape[0])))
        memory, needed = old.memory, rows * math.prod(old.shape[1:]) * old.dtype.itemsize
        if needed > memory.nbytes:
            memory = device.pool.allocate(max(needed, 2 * memory.nbytes))
            device.copy(memory, 0, old.memory, 0, old.nbytes)
        offset = _offset(frame, node.op, base)
        if (offset, new.nbytes) != (old.nbytes, needed - old.nbytes):
            device.clear(memory, old.nbytes, needed - old.nbytes)
        device.copy(memory, offset, new.memory, 0, new.nbytes)
        frame.values[node] = DeviceValue(device, old.dtype, (rows, *old.shape[1:]), memory)


def _offset(frame: HostFrame, op: BufferAccess, buffer: Node) -> int:
    """The bytes from a buffer's first row to the start of a run."""
    entries = frame.size(flat_offset(buffer.shape[: len(op.start)], op.start))
    return entries * math.prod(frame.shape(buffer.shape[len(op.start) :])) * buffer.dtype.itemsize
