"""Gives an update the memory that it changes: its input's own, a copy, or a copy of the border."""

from __future__ import annotations

import math

from traceonce._backends.gpu.c.builder import GLOBAL_THREAD, KernelBuilder, groups_for
from traceonce._backends.gpu.c.dialects import KernelSource
from traceonce._backends.gpu.frames import HostFrame
from traceonce._backends.gpu.tasks import DeviceTask, SizeNamer
from traceonce._ir.graph.types import DType
from traceonce._ir.ops.shaping import UpdateSlice
from traceonce._schedule.steps import CopyOnWrite


class CopyTask(DeviceTask):
    def __init__(self, step: CopyOnWrite) -> None:
        node = step.node
        super().__init__(node, *[_slab_kernel(node.dtype, node.rank)] * step.is_border_enough)
        self.kind = "copy"

    def run(self, frame: HostFrame) -> None:
        node, base = self.node, self.node.inputs[0]
        if not self.sources or frame.owns(base):
            frame.values[node] = frame.take(base)
            return
        assert isinstance(node.op, UpdateSlice)
        whole, starts, inside = map(frame.shape, (node.shape, node.op.starts, node.inputs[1].shape))
        if 0 in inside:  # An empty slice may start anywhere.
            frame.values[node] = frame.take(base)
            return
        target, source = frame.allocate(node), frame.memory(base)
        # A slab is inside the block along earlier axes, outside it along one, and whole after that.
        for axis, size in enumerate(whole):
            runs = [(inside[at], 0, starts[at]) for at in range(axis)]
            runs += [(size - inside[axis], starts[axis], inside[axis])]
            runs += [(each, 0, 0) for each in whole[axis + 1 :]]
            count = math.prod(extent for extent, _, _ in runs)
            numbers = (x for each, run in zip(whole, runs, strict=True) for x in (each, *run))
            frame.device.launch(self.sources[0], groups_for(count), target, source, count, *numbers)

    def describe(self, show: SizeNamer) -> list[str]:
        return [f"of the {'border' if self.sources else 'array'}, if that is needed elsewhere"]


def _slab_kernel(dtype: DType, rank: int) -> KernelSource:
    """Along each axis it copies `extent` elements, and skips `gap` of them after `split`."""
    code = KernelBuilder()
    target, source, count = code.array(dtype, is_written=True), code.array(dtype), code.integer()
    axes = [[*map(code.integer, ("size", "extent", "split", "gap"))] for _ in range(rank)]
    flat, offset = code.index(GLOBAL_THREAD), "0"
    code.line(f"if ({flat} >= {count}) return;")
    index = code.unflatten(flat, [extent for _, extent, _, _ in axes])
    for at, (size, _, split, gap) in zip(index, axes, strict=True):
        offset = code.index(f"{offset} * {size} + {at} + ({at} < {split} ? 0 : {gap})")
    code.line(f"{target}[{offset}] = {source}[{offset}];")
    return code.finish("border")
