"""The arguments of the decorator."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from traceonce._frontend.python.entry import converting
from traceonce._frontend.tracer.recording import recording
from traceonce._state.device_storage import CPU


class FunctionOptions(NamedTuple):
    """The keywords of `to.function`. Pickles hold them by position, so a new one goes last."""

    input_signature: tuple[Any, ...] | None = None
    jit_compile: bool = True
    autograph: bool = True
    reduce_retracing: bool = True
    strict: bool = False
    fastmath: bool = False
    device: str | None = CPU
    """None for a function of our own, which goes by the functions and arrays that it is given."""

    @property
    def runs_on(self) -> str | None:
        return self.device if self.jit_compile else CPU


@contextmanager
def calling_on(device: str | None) -> Iterator[None]:
    """Trace the block as a call of a function that has this device. The outermost one decides."""
    record = recording()
    outer = record.is_in_function
    if not outer and device != CPU:
        record.device = record.device or device
    record.is_in_function = outer or device is not None
    try:
        yield
    finally:
        record.is_in_function = outer


@contextmanager
def inlining(options: FunctionOptions) -> Iterator[None]:
    """Trace the block under the options of a function that is called from another."""
    record = recording()
    outer, record.fastmath = record.fastmath, options.fastmath
    try:
        with converting(options.autograph), calling_on(options.runs_on):
            yield
    finally:
        record.fastmath = outer
