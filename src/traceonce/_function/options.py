"""The arguments of the decorator."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from traceonce._frontend.python.entry import converting
from traceonce._frontend.tracer.recording import recording


class FunctionOptions(NamedTuple):
    """The keywords of `to.function`. Pickles hold them by position, so a new one goes last."""

    input_signature: tuple[Any, ...] | None = None
    jit_compile: bool = True
    autograph: bool = True
    reduce_retracing: bool = True
    strict: bool = False
    fastmath: bool = False


@contextmanager
def inlining(options: FunctionOptions) -> Iterator[None]:
    """Trace the block under the options of a function that is called from another."""
    record = recording()
    outer, record.fastmath = record.fastmath, options.fastmath
    try:
        with converting(options.autograph):
            yield
    finally:
        record.fastmath = outer
