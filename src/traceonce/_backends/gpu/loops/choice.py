"""Picks the task for a branch or a loop."""

from __future__ import annotations

import functools
from collections.abc import Container, Iterator, Mapping, Sequence

from traceonce._backends.gpu.frames import HostFrame
from traceonce._backends.gpu.host import CpuTask
from traceonce._backends.gpu.loops.control import BodyPlanner, ControlTask
from traceonce._backends.gpu.loops.launch import NestTask
from traceonce._backends.gpu.runtime.values import DeviceValue
from traceonce._backends.gpu.tasks import DeviceTask, SizeNamer
from traceonce._ir.graph import sizes
from traceonce._ir.graph.graph import subgraphs
from traceonce._ir.graph.node import Node, symbols_of
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.source_info import place
from traceonce._ir.ops.control import Sweep, While
from traceonce._schedule.costs import visited
from traceonce._schedule.nests.statements import NotScheduled

_SMALL = 1 << 14
"""The CPU has done an op on so many elements before the host has launched it."""
_FEW_ITERATIONS = 32
"""To launch so many is quicker than to compile them for the CPU and to copy their operands."""


def control_task(node: Node, read: Container[int], plan: BodyPlanner) -> DeviceTask:
    """A loop is a nest if it can be. If not, the host launches its body, unless that is slight.

    `read` has the positions of the results that are needed.
    """
    op = node.op
    if not isinstance(op, While | Sweep):
        return ControlTask(node, plan)
    unused = [position for position in range(len(node.types)) if position not in read]
    try:
        return NestTask(node, unused, functools.partial(ControlTask, node, plan))
    except NotScheduled as refusal:
        reason = str(refusal)
    launches = ControlTask(node, plan, reason)
    margins = [_SMALL - count for count in _counts(node, None)]
    if not any(launches.host_work()):
        margins.append(op.length - _FEW_ITERATIONS if isinstance(op, Sweep) else -1)
    margin = sizes.minimum(*margins, 0)
    if isinstance(margin, int) or sizes.is_nonnegative(-1 - margin):
        return CpuTask(node, reason) if margin == 0 else launches
    return _SlightOnCpu(launches, CpuTask(node, reason), margin, reason)


def _counts(loop: Node, outer: Mapping[Node, Size] | None) -> Iterator[Size]:
    """The elements of each array that a control op's bodies go through, if known outside it."""
    for graph in subgraphs(loop.op):
        known = {
            own: sizes.of(given) if outer is None else outer[given]
            for own, given in zip(graph.parameters, loop.inputs, strict=False)
            if own.nonnegative and (outer is None or given in outer)
        }
        for node in graph.nodes:
            shapes = (type.shape for each in visited(node) for type in each.types)
            for count in dict.fromkeys(map(sizes.product, shapes)):
                if all(symbol in known for symbol in symbols_of([count])):
                    yield sizes.substitute(count, known.__getitem__)
            yield from _counts(node, known)


class _SlightOnCpu(DeviceTask):
    """Runs a loop on the CPU if a size is not negative, and otherwise by launches."""

    def __init__(self, launches: ControlTask, on_cpu: CpuTask, margin: Size, reason: str) -> None:
        super().__init__(launches.node, *launches.sources)
        self._launches, self._on_cpu, self._margin, self._reason = launches, on_cpu, margin, reason

    def run(self, frame: HostFrame) -> Sequence[DeviceValue] | None:
        is_slight = frame.estimate(self._margin) >= 0
        frame.call.note(f"{'on the host' if is_slight else 'by launches'}: {self._reason}")
        return (self._on_cpu if is_slight else self._launches).run(frame)

    def describe(self, show: SizeNamer) -> Iterator[str]:
        yield "# on the host, if it has many small iterations; otherwise"
        yield from self._launches.describe(show)

    def notes(self, show: SizeNamer) -> list[str]:
        return []

    def host_work(self) -> Iterator[str]:
        where = f"{self.kind} at {place(self.node.origin)} runs on the host"
        yield f"{where} if it has many small iterations: {self._reason}"
        yield from self._launches.host_work()
