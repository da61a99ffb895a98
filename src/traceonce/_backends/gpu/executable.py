"""A graph as a callable that runs on a device."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from traceonce._backends.cpu.runtime.executable import Executable
from traceonce._backends.cpu.strings.split import has_strings
from traceonce._backends.gpu.frames import Invocation
from traceonce._backends.gpu.program import HostProgram, size_namer
from traceonce._backends.gpu.runtime.device import Device
from traceonce._backends.gpu.runtime.values import DeviceValue
from traceonce._backends.gpu.stopwatch import Lap, LapTimer
from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import Constant
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import INT64
from traceonce._locks import cached_property
from traceonce._passes.lower.unify import assume_equal_sizes
from traceonce._schedule.grids.rewrites import prepare
from traceonce._slow_notice import slow_notice

_STRINGS = "the whole function runs on the host: it works on strings"


class DeviceExecutable:
    """Runs a whole program, given an array, a number or a `DeviceValue` for each argument.

    It changes no argument, its results alias nothing, and the device is idle when it returns. As on
    the CPU, the usual program assumes that sizes which broadcast together are equal.
    """

    def __init__(self, graph: Graph, device: Device) -> None:
        self.graph, self.device = graph, device
        self._programs: dict[bool, HostProgram] = {}
        self._constants: dict[Constant, DeviceValue] = {}

    def __call__(self, *arguments: Any) -> tuple[DeviceValue, ...]:
        with self.device:
            return self._run(arguments, None)

    def laps(self, *arguments: Any) -> list[Lap]:
        """Run it once, with its results brought to the host, and give the time of each step."""
        device, stopwatch = self.device, LapTimer(self.device)
        with device:
            earlier, device.on_copy = device.on_copy, stopwatch.add_copy
            try:
                self._run(arguments, stopwatch)
            finally:
                device.on_copy = earlier
        return stopwatch.laps

    @cached_property
    def _specialized(self) -> Graph:
        return assume_equal_sizes(self.graph)

    @cached_property
    def _on_cpu(self) -> Executable | None:
        return Executable(self.graph) if has_strings(self.graph) else None

    def _run(self, arguments: Sequence[Any], stopwatch: LapTimer | None) -> tuple[DeviceValue, ...]:
        device = self.device
        if self._on_cpu is not None:
            given = [x.numpy() if isinstance(x, DeviceValue) else x for x in arguments]
            lap = Lap("program", notes=[_STRINGS])
            with stopwatch.timing(self, lap) if stopwatch else nullcontext(), device.released():
                arrays = self._on_cpu(*given)
            return tuple(DeviceValue.of(device, each) for each in arrays)
        values = [*map(self._value, self.graph.arguments, arguments)]
        operands = _bind(self._specialized, values, device)
        is_specialized = operands is not None
        if operands is None and (operands := _bind(self.graph, values, device)) is None:
            shapes = ", ".join(str(each.shape) for each in values)
            raise ValueError(f"arguments of shapes {shapes} do not fit the program")
        if is_specialized not in self._programs:
            with slow_notice():
                graph = prepare(self._specialized if is_specialized else self.graph)
                device.compile((program := HostProgram(graph)).sources)
                self._programs[is_specialized] = program
        program, call = (
            self._programs[is_specialized],
            Invocation(device, self._constants, stopwatch),
        )
        try:
            with np.errstate(all="ignore"):
                frame, results = program.finished_frame(call, operands)
                made = tuple(map(_private, map(frame.typed, program.results, results)))
        except Exception:
            call.failures.check()  # A kernel may have failed first.
            raise
        call.failures.check()
        device.wait()
        device.pool.trim()
        return made

    def _value(self, node: Node, argument: Any) -> DeviceValue:
        is_ready = isinstance(argument, DeviceValue)
        value = (
            argument if is_ready else DeviceValue.of(self.device, np.asarray(argument, node.dtype))
        )
        if value.dtype != node.dtype or value.device is not self.device:
            raise ValueError(f"an argument of {value.dtype} on {value.device.name} does not fit")
        # An array of the caller's is only read to be uploaded, so the program owns that copy.
        value.is_shared = is_ready
        return value


def _bind(graph: Graph, values: Sequence[DeviceValue], device: Device) -> list[DeviceValue] | None:
    """A value for each parameter, or None if the arguments' shapes do not fit."""
    found: dict[Any, Any] = dict(zip(graph.arguments, values, strict=True))
    for node, value in zip(graph.arguments, values, strict=True):
        if len(value.shape) != node.rank:
            return None
        for size, actual in zip(node.shape, value.shape, strict=True):
            size = (
                size if isinstance(size, int) else found.setdefault(sizes.as_factor(size), actual)
            )
            if size != actual:
                return None
    return [
        DeviceValue.of(device, np.asarray(found[node], INT64)) if node.nonnegative else found[node]
        for node in graph.parameters
    ]


def _private(value: DeviceValue) -> DeviceValue:
    """A result that shares memory with no argument, constant or other result."""
    if not value.is_on_device or (value.is_on_host and not value.shape):
        return DeviceValue.of(value.device, value.numpy())
    memory = value.copy().memory if value.is_shared else value.memory
    return DeviceValue(value.device, value.dtype, value.shape, memory)


def _usual_program(graph: Graph) -> HostProgram:
    return HostProgram(prepare(assume_equal_sizes(graph)))


def schedule_text(graph: Graph) -> str:
    """How a graph's usual program runs on any device."""
    if has_strings(graph):
        return _STRINGS
    return "\n".join(_usual_program(graph).describe(size_namer())) or "scalars"


def host_work(graph: Graph) -> list[str]:
    """A line for each part of a graph's usual program that no device runs."""
    return [_STRINGS] if has_strings(graph) else [*dict.fromkeys(_usual_program(graph).host_work())]
