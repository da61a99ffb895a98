"""What generated programs and the runtime promise each other.

A program exports `i32 run(ptr call, ptr inputs)`. `inputs` holds one address for each of the
graph's parameters: a size's points at an i64, an array's at aligned C-order data. `call` is the
runtime's record of this call. Programs read its first field alone: the address of their constants.

Every function here that returns an i32 returns 0 to carry on. Anything else means that the call
has failed, and the program frees its memory and returns that value at once.
"""

from __future__ import annotations

from typing import NamedTuple

from traceonce._backends.llvm.builder import (
    I32,
    I64,
    PTR,
    VOID,
    FunctionBuilder,
    Operand,
    Type,
    Value,
)
from traceonce._ir.graph.types import Array

ENTRY = "run"
ALIGNMENT = 64
BUFFER_HEADER = ALIGNMENT
"""The bytes ahead of a growing buffer's rows. They start with how many there are, an i64."""
MAX_DETAILS = 16
"""The most integers that one failure can report."""


class Service(NamedTuple):
    """A function that the runtime provides. All may be called from any thread of the call."""

    name: str
    returns: Type
    arguments: dict[str, Type]
    spares_arrays: bool = False
    """Whether what is known of the program's memory still holds after a call."""

    def __call__(self, code: FunctionBuilder, *operands: Operand) -> Value:
        types = self.arguments.values()
        values = (code.operand(value, type) for value, type in zip(operands, types, strict=True))
        if self.spares_arrays:
            memory = "memory(inaccessiblemem: readwrite)"
            code.module.declare(self.name, self.returns, [*types], memory)
        return code.call(self.name, self.returns, *values)


TASK = {"call": PTR, "shared": PTR, "begin": I64, "end": I64}
"""The arguments of a function that `parallel` runs. It returns an i32."""

parallel = Service(
    "traceonce_parallel",
    I32,
    {"call": PTR, "task": PTR, "shared": PTR, "count": I64, "chunk": I64, "threads": I64},
)
"""Run `task` once on each of [0, chunk), [chunk, 2 chunk), ... up to `count`, whatever the number
of threads. `threads` caps that number, unless it is 0."""

poll = Service("traceonce_poll", I32, {"call": PTR}, spares_arrays=True)
"""Long loops call this every 0.1 ms or so. It lets go of the GIL, honours Ctrl-C, and reports a
failure on another thread."""

pace = Service("traceonce_pace", I32, {"call": PTR})
"""Like `poll`, but it leaves the GIL alone while the call is short."""

threads = Service("traceonce_threads", I64, {})
"""The most threads that `parallel` would use. No result may depend on it."""

fail = Service("traceonce_fail", I32, {"call": PTR, "site": I64, "details": PTR, "count": I64})
"""Record that check number `site` failed, with `count` i64s for its message."""

reserve = Service("traceonce_reserve", I32, {"call": PTR, "slot": PTR, "bytes": I64})
"""Make the slot `{ptr data, i64 capacity}` hold at least `bytes`, aligned. Its contents are
lost. An empty slot is all zeros, and a slot is left empty when memory runs out. One may start with
the program's own memory, which is never freed if the `ALIGNMENT` bytes before it are zeros."""

release = Service("traceonce_release", VOID, {"slot": PTR})
"""Free a slot's memory, if it has any capacity, and leave it empty."""

result = Service("traceonce_result", PTR, {"call": PTR, "position": I64, "shape": PTR})
"""Create the call's result number `position`, and return its data, or null on failure. Only `run`
itself calls this, once for each result."""

invoke = Service(
    "traceonce_invoke",
    I32,
    {"call": PTR, "callee": PTR, "arguments": PTR, "count": I64, "results": PTR, "succeeded": PTR},
)
"""Run another program, given the addresses of its last `count` inputs and of its results. A failed
check of its own only clears the byte at `succeeded`."""

partition = Service(
    "traceonce_partition",
    I32,
    {"call": PTR, "keys": PTR, "type_number": I32, "rows": I64, "width": I64}
    | {"ranks": PTR, "count": I64, "positions": PTR},
)
"""Do NumPy's `partition` of each row of `keys` in place or, unless `positions` is null, write its
`argpartition` there. It takes the GIL for a moment."""

callback = Service("traceonce_callback", I32, {"call": PTR, "site": I64, "words": PTR})
"""Run Python with the GIL held: the program's handler gets `site` and the address `words`. An
exception fails the call, and is raised to the caller."""

LOG_DATA, LOG_LENGTH, LOG_CAPACITY, FIRST_STREAM = range(4)
"""The words that a call's table of random streams starts with. `PyMem_RawRealloc` grows the log."""
STREAM_BITS, STREAM_GAUSS, STREAM_WORDS = range(3)
"""Each stream then has two addresses. One is of NumPy's `bitgen_t`, or of Python's
`{i32 index, [624 x i32]}`. The other is of the cached gaussian, `{i32 is_set, double value}`."""


def is_in_pool(constant: Array) -> bool:
    """Whether a constant's word in the pool holds its value, and not its address."""
    return constant.nbytes <= 8
