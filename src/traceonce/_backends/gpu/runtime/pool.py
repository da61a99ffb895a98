"""A pool of device memory, since asking the driver for it may take longer than a kernel does."""

from __future__ import annotations

import bisect
import gc
from typing import Any

from traceonce._backends.gpu.runtime.driver import Block, Driver

_SMALLEST = 256
_STEP_BITS = 3
"""There are two to this many sizes in each doubling, so that blocks are often reused."""


class Memory:
    """A block that goes back to its pool when it is dropped.

    Kernels that use it may still be in the queue then, but any that reuse it come after those.
    """

    __slots__ = ("_home", "block", "nbytes")

    def __init__(self, block: Block, nbytes: int, home: list[Block] | None = None) -> None:
        self.block, self.nbytes, self._home = block, nbytes, home

    def __del__(self) -> None:
        if self._home is not None:
            self._home.append(self.block)

    def __reduce__(self) -> Any:
        raise TypeError("device memory cannot be pickled or copied")


class Pool:
    def __init__(self, driver: Driver, name: str) -> None:
        self._driver, self._name = driver, name
        self._idle: dict[int, list[Block]] = {}
        self._sizes: list[int] = []
        """The keys of `_idle`, in order."""
        self._unused: dict[int, int] = {}
        """How many blocks of each size have lain idle since the last `trim`."""
        self._blocks: dict[int, Block] = {}
        """Every block, by id. Else one would be finalized along with a `Memory` in a cycle."""

    @property
    def idle_bytes(self) -> int:
        return sum(size * len(blocks) for size, blocks in self._idle.items())

    def allocate(self, nbytes: int) -> Memory:
        """At least so many bytes, with unknown contents."""
        step = max(1 << max(nbytes.bit_length() - 1 - _STEP_BITS, 0), _SMALLEST)
        size = -(-max(nbytes, 1) // step) * step
        if size not in self._idle:
            self._idle[size] = []
            bisect.insort(self._sizes, size)
        if not self._idle[size]:
            larger = self._sizes[
                bisect.bisect(self._sizes, size) : bisect.bisect(self._sizes, 2 * size)
            ]
            size = next((each for each in larger if self._idle[each]), size)
        home = self._idle[size]
        block = home.pop() if home else self._new_block(size)
        self._blocks[id(block)] = block
        self._unused[size] = min(self._unused.get(size, 0), len(home))
        return Memory(block, size, home)

    def trim(self) -> None:
        """After a call: if a quarter of the device is idle, free the blocks that it did not use."""
        if self.idle_bytes > self._driver.memory_size // 4:
            for size, count in self._unused.items():
                for _ in range(min(count, len(self._idle[size]))):
                    del self._blocks[id(self._idle[size].pop(0))]
        self._unused = {size: len(blocks) for size, blocks in self._idle.items() if blocks}

    def release(self) -> None:
        """Give the idle blocks back to the driver."""
        for blocks in self._idle.values():
            while blocks:
                del self._blocks[id(blocks.pop())]

    def _new_block(self, size: int) -> Block:
        try:
            return self._driver.allocate(size)
        except MemoryError:
            gc.collect()
            self.release()
        try:
            return self._driver.allocate(size)
        except MemoryError as error:
            total = self._driver.memory_size
            raise MemoryError(
                f"the device {self._name} has no room for {size:,} more bytes, of {total:,} in all "
                f"({error})"
            ) from None
