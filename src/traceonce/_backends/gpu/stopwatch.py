"""Times the steps of a call, and its copies between host and device."""

from __future__ import annotations

import time
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from traceonce._backends.gpu.runtime.device import Device
from traceonce._ir.graph.node import Node


@dataclass
class Lap:
    """The time that one call spent in a step, without the steps and copies inside that."""

    kind: str
    nodes: Sequence[Node] = ()
    notes: list[str] = field(default_factory=list)
    seconds: float = 0.0
    runs: int = 0


class LapTimer:
    """It waits for the device after each step, so a timed call is slower than others."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._laps: dict[Hashable, Lap] = {}
        self._copied: dict[str, int] = {}
        self._counted = 0.0
        self._open: list[Lap] = []

    @property
    def laps(self) -> list[Lap]:
        return list(self._laps.values())

    @contextmanager
    def timing(self, key: Hashable, blank: Lap) -> Iterator[None]:
        start, counted = time.perf_counter(), self._counted
        self._open.append(self._laps.setdefault(key, blank))
        yield
        self._open.pop()
        self._device.wait()
        self._add(key, blank, time.perf_counter() - start - (self._counted - counted))

    def note(self, text: str) -> None:
        if text not in (notes := self._open[-1].notes):
            notes.append(text)

    def add_copy(self, way: str, nbytes: int, seconds: float) -> None:
        self._copied[way] = self._copied.get(way, 0) + nbytes
        self._add(way, Lap(way), seconds).notes = [f"{self._copied[way]:,} bytes"]

    def _add(self, key: Hashable, blank: Lap, seconds: float) -> Lap:
        lap = self._laps.setdefault(key, blank)
        lap.seconds += seconds
        lap.runs += 1
        self._counted += seconds
        return lap
