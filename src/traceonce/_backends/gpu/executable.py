"""A graph as a callable that runs on a device."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from traceonce._backends.gpu.runtime.device import Device
from traceonce._backends.gpu.runtime.values import Value
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.interpreter import interpret
from traceonce._ir.graph.node import Node


class Lap(NamedTuple):
    """The time that one call spent in a step, or in copies."""

    kind: str
    seconds: float
    runs: int
    nodes: list[Node]
    notes: list[str]


class DeviceExecutable:
    def __init__(self, graph: Graph, device: Device) -> None:
        self.graph, self.device = graph, device

    def __call__(self, *arguments: Any) -> tuple[Value, ...]:
        with self.device:
            plain = [x.numpy() if isinstance(x, Value) else x for x in arguments]
            results = interpret(self.graph, *plain)
            return tuple(Value.of(self.device, x).copy() if x.ndim and x.dtype != np.dtype(object) else Value.of(self.device, x) for x in results)

    def laps(self, *arguments: Any) -> list[Lap]:
        return []


def schedule_text(graph: Graph) -> str:
    return ""


def host_work(graph: Graph) -> list[str]:
    return []
