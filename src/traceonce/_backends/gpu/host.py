"""The steps that run on the host: arithmetic on scalars, and the ops that have no kernel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from traceonce._backends.cpu.runtime.executable import Executable
from traceonce._backends.gpu.frames import HostFrame
from traceonce._backends.gpu.runtime.values import DeviceValue
from traceonce._backends.gpu.tasks import DeviceTask, SizeNamer
from traceonce._errors import GraphError
from traceonce._ir.graph.cloning import NodeMap
from traceonce._ir.graph.core_ops import SizeValue, as_size, dimension, parameter, results
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.interpreter import evaluate
from traceonce._ir.graph.node import Node, new_trace, symbols_of
from traceonce._ir.graph.source_info import place
from traceonce._ir.graph.types import UNBOUNDED, ArrayType
from traceonce._ir.ops.buffers import to_array, to_buffer
from traceonce._ir.ops.elementwise import Extent, Pointwise
from traceonce._ir.ops.shaping import Zero, conform
from traceonce._locks import cached_property
from traceonce._schedule.access import size_symbols


def is_scalar_work(node: Node) -> bool:
    return isinstance(node.op, SizeValue | Zero | Pointwise)


class _HostArrays(dict[Node, Any]):
    """Fetches each node as the interpreter asks for it."""

    def __init__(self, frame: HostFrame) -> None:
        self._frame = frame

    def __missing__(self, node: Node) -> Any:
        return self._frame.host(node)


class ScalarTask(DeviceTask):
    """A size, or arithmetic on scalars that the host is likely to have."""

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.kind = "scalars"

    def run(self, frame: HostFrame) -> None:
        node, op = self.node, self.node.op
        number: Any
        if isinstance(op, SizeValue):
            number = frame.size(op.size)
        elif isinstance(op, Extent):
            number = frame.host(node.inputs[0])
        else:
            number = evaluate(node, _HostArrays(frame))
        frame.values[node] = DeviceValue.of(frame.device, np.asarray(number, node.dtype))


class HostTask(DeviceTask):
    """Runs an op on NumPy."""

    def __init__(self, node: Node, reason: str = "it has no kernel") -> None:
        super().__init__(node)
        self._reason = reason

    def run(self, frame: HostFrame) -> Sequence[DeviceValue] | None:
        frame.call.failures.check()  # An effect must not follow a failure.
        node, made = self.node, []
        for type, array in zip(node.types, self._compute(frame), strict=True):
            if np.shape(array) != (shape := frame.shape(type.shape)) and not type.is_buffer:
                raise GraphError(f"{node.op.name} gave shape {np.shape(array)}, not {shape}")
            made.append(DeviceValue.of(frame.device, np.asarray(array, type.dtype)))
        if isinstance(node.type, tuple):
            return made
        (frame.values[node],) = made
        return None

    def _compute(self, frame: HostFrame) -> Sequence[Any]:
        arrays = {each: frame.host(each) for each in (*size_symbols(self.node), *self.node.inputs)}
        with frame.device.released():
            returned = evaluate(self.node, arrays)
        return returned if isinstance(self.node.type, tuple) else [returned]

    def describe(self, show: SizeNamer) -> Iterator[str]:
        yield f"on the host: {self._reason}"

    def host_work(self) -> Iterator[str]:
        yield f"{self.kind} at {place(self.node.origin)} runs on the host: {self._reason}"


class CpuTask(HostTask):
    """Runs a whole loop as a program for the CPU."""

    def _compute(self, frame: HostFrame) -> Sequence[Any]:
        operands, program = self._program
        arrays = [*map(frame.host, operands)]
        with frame.device.released():
            return program(*arrays)

    @cached_property
    def _program(self) -> tuple[list[Node], Executable]:
        """The loop alone. The nodes that its sizes are made of become scalar arguments."""
        node, symbols = self.node, size_symbols(self.node)
        operands = list(dict.fromkeys([*symbols, *node.inputs]))
        with new_trace() as trace:
            trace.origin, copy, parameters = node.origin, NodeMap(), list[Node]()
            for each in operands:
                axes = [
                    size if isinstance(size, int) and size != UNBOUNDED else as_size(dimension())
                    for size in each.shape
                ]
                parameters += symbols_of(axes)
                parameters.append(given := parameter(ArrayType(each.dtype, tuple(axes))))
                given = Extent()(given) if each.nonnegative else given
                shape = copy.type(each.array_type).shape
                shape = (axes[0], *shape[1:]) if each.is_buffer else shape
                given = conform(given, shape, "an operand")
                copy[each] = to_buffer(given) if each.is_buffer else given
            copy.add([node])
            made = (to_array(each) if each.is_buffer else each for each in results(copy[node]))
            return operands, Executable(Graph(parameters, made))
