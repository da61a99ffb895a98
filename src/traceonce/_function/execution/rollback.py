"""Undoes a compiled call that has failed, so that Python can make it instead.

That is wanted if the program has met a limit that Python lacks, as when an int outgrows 64 bits.
It is also wanted if the program raised after some effects, which only Python can leave half done.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from traceonce._errors import DeviceError, Raised, TraceError, Unsupported
from traceonce._function.execution.programs import take_restorers
from traceonce._function.traces import FunctionTrace
from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import SizeValue
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import Array
from traceonce._ir.ops.effects.draws import StreamOp
from traceonce._ir.ops.elementwise import Require
from traceonce._locks import cached_property

_SMALL = 1 << 14
"""Written arrays of up to this many bytes are quick enough to copy before every call."""
_LARGE_FACTOR = 1 << 24


class Undone(Exception):
    """A compiled call failed, and has changed nothing."""

    def __init__(self, error: Exception) -> None:
        self.error = error


class _Handlers(threading.local):
    are_open = False
    """Whether a `try` or a `with` is around the running region, and could catch its exception."""
    copied = 0
    """How many bytes were last copied for that reason alone."""


handlers = _Handlers()


def is_compiler_limit(error: Exception) -> bool:
    """Whether an error may come from a limit of compiled code, so that Python would not raise."""
    return isinstance(error, OverflowError | TraceError)


def public_error(error: BaseException) -> BaseException:
    """What the caller gets where Python may not take over: a `TraceError`, or the program's own."""
    if isinstance(error, Undone):
        error = error.error
    elif isinstance(error, Raised):
        error = error.__cause__ or error
    if not isinstance(error, Unsupported):
        return error
    plain = TraceError(*error.args).with_traceback(error.__traceback__)
    vars(plain).update(vars(error))
    return plain


@contextlib.contextmanager
def public_errors() -> Iterator[None]:
    """Turn the internal exceptions that leave a block into those that the user may see."""
    try:
        yield
    except (Undone, Unsupported) as internal:
        error = public_error(internal)
        raise error from error.__cause__


class Rollback:
    """Undoes the failed calls of one trace.

    Every failure of a region is undone, since Python may go on after it even if it raises. The
    written arguments need restoring only if the program works on them in place, as the CPU's may.
    """

    def __init__(
        self, trace: FunctionTrace, *, has_stores: bool, is_region: bool, is_in_place: bool
    ) -> None:
        self._trace, self._is_region, self._is_in_place = trace, is_region, is_in_place
        self._has_effects = has_stores or bool(trace.written or trace.replaced or trace.streams)
        if is_region and handlers.are_open and has_irreversible_effects(trace) and self._may_fail:
            raise Unsupported("it could not be undone for the `try` or `with` around it")

    @property
    def _nodes(self) -> Iterator[Node]:
        return self._trace.graph.walk()

    @cached_property
    def _may_meet_limit(self) -> bool:
        return any(map(_has_limit, self._nodes))

    @property
    def _may_fail(self) -> bool:
        return any(node.can_fail or isinstance(node.op, SizeValue) for node in self._nodes)

    @property
    def needs_copies(self) -> bool:
        return self._is_in_place and bool(self._trace.written) and self._may_fail

    def copies(self, *written: Array) -> list[Array] | None:
        """What the written arrays hold before the call, if that is worth keeping."""
        if not (self._may_meet_limit or _are_small(written)):
            if not (self._is_region and handlers.are_open):
                return None
            handlers.copied = sum([array.nbytes for array in written])
        return [array.copy() for array in written]

    def undo(self, error: Exception, written: Sequence[Array], copies: Any) -> None:
        """Raise `Undone` for the error of a call, if that is wanted and can be done."""
        is_wanted = self._has_effects and not self._trace.assigned and _are_small(written)
        is_wanted = is_wanted or self._is_region or is_compiler_limit(error)
        restorers = take_restorers(error)
        if not is_wanted or restorers is None or isinstance(error, MemoryError | DeviceError):
            return
        written = written if self._is_in_place else ()
        if has_irreversible_effects(self._trace) or (written and copies is None):
            return
        for array, earlier in zip(written, copies or (), strict=True):
            array[...] = earlier
        for restore in restorers:
            restore()
        raise Undone(error) from None


def has_irreversible_effects(trace: FunctionTrace) -> bool:
    """Whether a trace prints or calls back, which cannot be undone."""
    nodes = trace.graph.walk() if trace.has_effects else ()
    return any(x.op.has_effect and not isinstance(x.op, StreamOp) for x in nodes)


def _are_small(arrays: Sequence[Array]) -> bool:
    return sum([array.nbytes for array in arrays]) <= _SMALL


def _has_limit(node: Node) -> bool:
    # Sums of sizes and positions can overflow too, but only products with a large factor do.
    if isinstance(node.op, SizeValue):
        return any(abs(count) >= _LARGE_FACTOR for count in sizes.terms(node.op.size).values())
    return isinstance(node.op, Require) and node.op.error in (TraceError, UnboundLocalError)
