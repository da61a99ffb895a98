"""The base of the steps that the host runs, each with the kernels that it launches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from traceonce._backends.gpu.c.dialects import KernelSource
from traceonce._backends.gpu.frames import HostFrame
from traceonce._backends.gpu.runtime.values import DeviceValue
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Size

SizeNamer: TypeAlias = Callable[[Size], str]


class DeviceTask:
    """A step of a plan, ready to run. It holds no device, so it can be described without one."""

    def __init__(self, node: Node, *sources: KernelSource) -> None:
        self.node, self.sources = node, sources
        """The sources are compiled before it first runs."""
        self.kind = node.op.name
        """What a schedule and a profile call it."""
        self.nodes: Sequence[Node] = [node]
        """Those whose work it does."""

    def run(self, frame: HostFrame) -> Sequence[DeviceValue] | None:
        """Put its nodes in the frame or, for an op with several results, return those."""
        raise NotImplementedError

    def describe(self, show: SizeNamer) -> Iterable[str]:
        """Lines that say how it runs."""
        return ()

    def notes(self, show: SizeNamer) -> list[str]:
        """The same in brief, without the steps inside it, for a profile."""
        return list(self.describe(show))

    def host_work(self) -> Iterable[str]:
        """A line for each thing in it that the device does not do."""
        return ()
