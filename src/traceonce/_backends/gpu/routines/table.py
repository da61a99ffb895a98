"""The task for each op that does not fuse. An op that has none runs on the host."""

from __future__ import annotations

from collections.abc import Callable

from traceonce._backends.gpu.routines import (
    buffers,
    joining,
    matmul,
    scans,
    searching,
    sorting,
    transposing,
)
from traceonce._backends.gpu.tasks import DeviceTask
from traceonce._ir.graph.node import Node, Op
from traceonce._ir.ops.buffers import BufferLength, ReadBuffer, WriteBuffer
from traceonce._ir.ops.indexing import Nonzero, Sort
from traceonce._ir.ops.reductions import Cumulate
from traceonce._ir.ops.searching import Search
from traceonce._ir.ops.shaping import EmptyBuffer, Transpose
from traceonce._schedule.grids.rewrites import Gemm, Unset
from traceonce._schedule.ops import JoinRows

ROUTINES: dict[type[Op], Callable[[Node], DeviceTask | None]] = {
    BufferLength: buffers.BufferLengthTask,
    Cumulate: scans.CumulateTask,
    EmptyBuffer: buffers.EmptyBufferTask,
    Gemm: matmul.gemm_task,
    JoinRows: joining.JoinRowsTask,
    Nonzero: scans.NonzeroTask,
    ReadBuffer: buffers.ReadBufferTask,
    Search: searching.SearchTask,
    Sort: sorting.sort_task,
    Transpose: transposing.TransposeTask,
    Unset: buffers.UnsetTask,
    WriteBuffer: buffers.WriteBufferTask,
}
"""One may give None, for a dtype that it has no kernel for."""


def routine_for(node: Node) -> DeviceTask | None:
    make = ROUTINES.get(type(node.op))
    return make and make(node)
