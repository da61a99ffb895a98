"""Branches and loops that the host runs, launching the kernels of their bodies."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, TypeAlias

from traceonce._backends.gpu.c.dialects import KernelSource
from traceonce._backends.gpu.frames import HostFrame, Invocation
from traceonce._backends.gpu.runtime.values import DeviceValue
from traceonce._backends.gpu.tasks import DeviceTask, SizeNamer
from traceonce._ir.graph.graph import Graph, subgraphs
from traceonce._ir.graph.node import Node
from traceonce._ir.ops.control import Cond, Sweep, While


class BodyProgram(Protocol):
    """The program for a graph inside a control op."""

    sources: list[KernelSource]

    def run(self, call: Invocation, operands: Sequence[DeviceValue]) -> list[DeviceValue]: ...

    def describe(self, show: SizeNamer) -> Iterator[str]: ...

    def host_work(self) -> Iterator[str]: ...


BodyPlanner: TypeAlias = Callable[[Graph], BodyProgram]


class ControlTask(DeviceTask):
    """A body may overwrite the operands that nothing else needs, and is lent the others."""

    def __init__(self, node: Node, plan: BodyPlanner, reason: str = "") -> None:
        self._bodies, self._reason = [plan(graph) for graph in subgraphs(node.op)], reason
        super().__init__(node, *(source for body in self._bodies for source in body.sources))

    def run(self, frame: HostFrame) -> list[DeviceValue]:
        op, inputs = self.node.op, self.node.inputs
        assert isinstance(op, Cond | While | Sweep)
        changeable = inputs if isinstance(op, Cond) else op.split(inputs)[1]
        lent = [each for each in inputs if each not in changeable or not frame.owns(each)]
        operands, made = [*map(frame.value, inputs)], list[DeviceValue]()
        with frame.lending(lent, made):
            if isinstance(op, Cond):
                made += self._bodies[not frame.host(inputs[-1])].run(frame.call, operands[:-1])
            elif isinstance(op, While):
                made += self._while(frame.call, *op.split(operands))
            else:
                made += self._sweep(frame, op, *op.split(operands))
        return made

    def _while(
        self, call: Invocation, captured: Sequence[DeviceValue], carried: Sequence[DeviceValue]
    ) -> Sequence[DeviceValue]:
        while call.host(carried[0]):
            carried = self._bodies[0].run(call, [*captured, *carried])
        return carried

    def _sweep(
        self,
        frame: HostFrame,
        op: Sweep,
        captured: Sequence[DeviceValue],
        carried: Sequence[DeviceValue],
        sliced: Sequence[DeviceValue],
    ) -> list[DeviceValue]:
        count, nodes = op.carry_count, op.split(self.node.inputs)[2]
        for node in nodes:
            if node.rank == 1:  # One copy of a vector is quicker than one of each element.
                frame.host(node)
            elif frame.size(op.length):
                frame.memory(node)
        sources = [frame.typed(node, value) for node, value in zip(nodes, sliced, strict=True)]
        stacked = [frame.empty(type) for type in self.node.types[count:]]
        steps = range(frame.size(op.length))
        for step in reversed(steps) if op.is_reversed else steps:
            rows = [_row(each, step) for each in sources]
            made = self._bodies[0].run(frame.call, [*captured, *carried, *rows])
            carried = made[:count]
            for array, row in zip(stacked, made[count:], strict=True):
                frame.device.copy(array.memory, step * row.nbytes, row.memory, 0, row.nbytes)
        return [*carried, *stacked]

    def describe(self, show: SizeNamer) -> Iterator[str]:
        yield from (f"# {note}" for note in self.notes(show))
        for position, body in enumerate(self._bodies):
            yield from ["otherwise:"] * position
            yield from body.describe(show)

    def notes(self, show: SizeNamer) -> list[str]:
        return [f"the host launches each iteration: {self._reason}"] if self._reason else []

    def host_work(self) -> Iterator[str]:
        for body in self._bodies:
            yield from body.host_work()


def _row(array: DeviceValue, position: int) -> DeviceValue:
    """A copy, since an OpenCL buffer cannot start just anywhere."""
    if len(array.shape) == 1:
        return DeviceValue.of(array.device, array.host[position, ...])
    row = DeviceValue.empty(array.device, array.dtype, array.shape[1:])
    array.device.copy(row.memory, 0, array.memory, position * row.nbytes, row.nbytes)
    return row
