"""The record in which kernels note a failed check, and which the host reads when it next waits.

A thread that fails skips its loads and stores from then on. Later kernels still run, on garbage,
but check their own indices, and nothing that they make reaches the host.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from traceonce._backends.gpu.c.builder import KernelBuilder
from traceonce._backends.gpu.runtime.device import Device
from traceonce._backends.gpu.runtime.pool import Memory
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import DTYPES, INT64

# The record starts with four words: the first launch that failed, the earliest position in it (as
# its complement), the number of entries, and whether a nest gave up.
_LAUNCH, _EARLIEST, _COUNT, _GAVE_UP = range(4)
_HEADER_BYTES = 16
_ENTRIES, _DETAILS = 256, 8
_ENTRY = 2 + _DETAILS
"""An entry has a position, the number of a check within its kernel, and the details."""
_WORD = DTYPES["uint32"]

_NEW_ENTRY = f"""\
FUNCTION GLOBAL i64* new_failure(GLOBAL u32* record, u32 launch, u64 position) {{
  u32 first = compare_and_swap_u32(record + {_LAUNCH}, 0u, launch);
  if (first != 0 && first != launch) return 0;
  // Only a thread that is earlier than all so far makes an entry, so few do.
  u32 rank = 0xffffffffu - (u32)(position < 0xfffffffeu ? position : 0xfffffffeu);
  if (atomic_max_u32(record + {_EARLIEST}, rank) >= rank) return 0;
  u32 entry = atomic_add_u32(record + {_COUNT}, 1u);
  return entry < {_ENTRIES} ? (GLOBAL i64*)(record + 4) + entry * {_ENTRY} : 0;
}}"""


class FailureWriter:
    """Adds the record and the launch's number to a kernel's parameters, and writes to them."""

    def __init__(self, code: KernelBuilder) -> None:
        self._code, self._record = code, code.array(_WORD, is_written=True)
        self._launch = code.integer("launch")
        self.checks: list[Node] = []
        """The node to blame for each check."""

    def fail(self, node: Node, position: str, details: Sequence[str]) -> None:
        """Of the threads that get here, that with the least `position` is reported."""
        code, entry = self._code, self._code.name("entry")
        code.include(_NEW_ENTRY)
        code.line(f"GLOBAL i64* {entry} = new_failure({self._record}, {self._launch}, {position});")
        with code.block(f"if ({entry})"):
            for at, value in enumerate([position, len(self.checks), *details]):
                code.line(f"{entry}[{at}] = {value};")
        self.checks.append(node)

    @property
    def gave_up(self) -> str:
        """The flag by which a nest gives up, to read or to assign."""
        return f"((volatile GLOBAL u32*){self._record})[{_GAVE_UP}]"


class FailureRecord:
    """The record of one call."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._memory: Memory | None = None
        self._unread: list[Sequence[Node]] = []
        """The checks of each launch since the record was last read."""

    def arguments(self, checks: Sequence[Node]) -> tuple[Memory, int]:
        """What a launch passes for the parameters of a `FailureWriter`."""
        if self._memory is None:
            self._memory = self._device.pool.allocate(_HEADER_BYTES + 8 * _ENTRIES * _ENTRY)
            self._device.clear(self._memory, 0, _HEADER_BYTES)
        self._unread.append(checks)
        return self._memory, len(self._unread)

    def check(self) -> bool:
        """Raise the first failure so far, if there is one. Returns whether a nest has given up."""
        launches, memory, self._unread = self._unread, self._memory, []
        if not launches or memory is None:
            return False
        self._device.wait()
        self._device.driver.download(header := np.empty(4, _WORD), memory.block)
        if not header.any():
            return False
        self._memory = None
        if not header[_LAUNCH]:
            return True
        self._device.driver.download(words := np.empty(2 + _ENTRIES * _ENTRY, INT64), memory.block)
        entries = words[2:].reshape(_ENTRIES, _ENTRY)[: header[_COUNT]]
        _, check, *details = entries[entries[:, 0].argmin()].tolist()
        node = launches[header[_LAUNCH] - 1][check]
        assert node.op.failure is not None
        count = len(node.inputs) - 2 if node.op.name == "require" else _DETAILS
        raise node.op.failure.exception(details[:count], node.origin) from None
