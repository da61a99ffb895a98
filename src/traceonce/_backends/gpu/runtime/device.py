"""An open device: a driver with its memory pool and its compiled kernels."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from traceonce._backends import counters
from traceonce._backends.gpu.c.dialects import KernelSource
from traceonce._backends.gpu.runtime.driver import Driver
from traceonce._backends.gpu.runtime.pool import Memory, Pool
from traceonce._errors import DeviceError
from traceonce._ir.graph.types import Array
from traceonce._locks import ForkSafeLock
from traceonce._slow_notice import slow_notice

_SPIN, _LONGEST_NAP = 2e-3, 1e-2
"""A wait polls without a pause for so many seconds, and then sleeps for up to so many."""
_FLOAT64 = re.compile(r"\bf64")


class Device:
    """Its methods may be called only inside `with device:`, which keeps other threads out."""

    def __init__(self, name: str, driver: Driver) -> None:
        self.name, self.driver, self.pool = name, driver, Pool(driver, name)
        self.on_copy: Callable[[str, int, float], None] | None = None
        """Is told of each copy between host and device: which way, its bytes and its seconds."""
        self._kernels: dict[str, Any] = {}
        self._lock, self._process = ForkSafeLock(), os.getpid()

    def __enter__(self) -> None:
        if os.getpid() != self._process:
            raise forked_error(self.name)
        self._lock.__enter__()
        self.driver.expect_others()

    def __exit__(self, *failure: object) -> None:
        self._lock.__exit__()

    @contextmanager
    def released(self) -> Iterator[None]:
        """Let other threads in during work on the host, which may be waiting for one of them."""
        on_copy, self.on_copy = self.on_copy, None
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()
            self.on_copy = on_copy

    def compile(self, sources: Iterable[KernelSource]) -> None:
        """Compile those of some kernels that are new. One module is quicker than many."""
        new = {each.name: each for each in sources if each.name not in self._kernels}
        if not new:
            return
        if not self.driver.has_float64 and any(_FLOAT64.search(x.text) for x in new.values()):
            raise DeviceError(
                f"the device {self.name} ({self.driver.description}) has no float64. Make the "
                "function's arrays float32, or run it on the CPU"
            )
        counters.count("compiles")
        with slow_notice():
            kernels = self.driver.compile(self.driver.dialect.module(new.values()), [*new])
        self._kernels.update(zip(new, kernels, strict=True))

    def launch(self, source: KernelSource, groups: int, *arguments: Memory | int | None) -> None:
        """Queue a kernel that has been compiled."""
        if groups > 0:
            plain = [each.block if isinstance(each, Memory) else each for each in arguments]
            self.driver.launch(self._kernels[source.name], groups, plain)

    def copy(self, target: Memory, to: int, source: Memory, start: int, nbytes: int) -> None:
        if nbytes > 0:
            self.driver.copy(target.block, to, source.block, start, nbytes)

    def clear(self, target: Memory, start: int, nbytes: int) -> None:
        if nbytes > 0:
            self.driver.clear(target.block, start, nbytes)

    def upload(self, target: Memory, source: Array) -> None:
        self._transfer("copy to device", source, self.driver.upload, target.block, source)

    def download(self, target: Array, source: Memory) -> None:
        self._transfer("copy to host", target, self.driver.download, target, source.block)

    def _transfer(self, way: str, array: Array, copy: Callable[..., None], *ends: Any) -> None:
        if array.nbytes:
            self.wait()
            start = time.perf_counter()
            copy(*ends)
            if self.on_copy:
                self.on_copy(way, array.nbytes, time.perf_counter() - start)

    def wait(self) -> None:
        """Wait until the queue is empty. This polls, since Ctrl-C cannot end a driver's wait."""
        start = time.perf_counter()
        while self.driver.is_busy():
            waited = time.perf_counter() - start
            time.sleep(0 if waited < _SPIN else min(waited / 50, _LONGEST_NAP))


def forked_error(name: str) -> DeviceError:
    return DeviceError(
        f"the device {name} was opened before this process was forked, and no driver survives "
        "that. Start workers with multiprocessing's 'spawn' or 'forkserver' method"
    )
