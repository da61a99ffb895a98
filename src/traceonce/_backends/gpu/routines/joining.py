"""`JoinRows`, as one copy on the device for each input."""

from __future__ import annotations

from traceonce._backends.gpu.frames import HostFrame
from traceonce._backends.gpu.tasks import DeviceTask, SizeNamer


class JoinRowsTask(DeviceTask):
    def run(self, frame: HostFrame) -> None:
        target, offset = frame.allocate(self.node), 0
        for piece in map(frame.value, self.node.inputs):
            frame.device.copy(target, offset, piece.memory, 0, piece.nbytes)
            offset += piece.nbytes

    def describe(self, show: SizeNamer) -> list[str]:
        return [f"{len(self.node.inputs)} copies on the device"]
