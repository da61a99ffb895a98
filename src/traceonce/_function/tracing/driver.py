"""Makes the traces of one Python function, each as general as its calls have shown the need for."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from traceonce._backends import disk_cache
from traceonce._errors import Unsupported
from traceonce._frontend.capture.assumptions import Assumptions
from traceonce._frontend.capture.context import TraceMode
from traceonce._frontend.capture.retracing import Hint, Retrace, TraceHints
from traceonce._frontend.capture.sources import Accessor, Source
from traceonce._frontend.python.state.budget import TooLarge
from traceonce._frontend.tracer.streams import DrawPolicy
from traceonce._frontend.tracer.tracer import refusal
from traceonce._function.arguments.calls import MatchedCall, leaf_names
from traceonce._function.arguments.data_lists import is_number_list
from traceonce._function.arguments.patterns import Widener, as_argument, as_data
from traceonce._function.arguments.signatures import PythonFunction
from traceonce._function.execution.entries import CacheEntry
from traceonce._function.execution.misses import find_miss
from traceonce._function.persistence.store import StoredTrace, TraceStore
from traceonce._function.requests import TraceRequest, request_for
from traceonce._function.traces import DataPattern, Pattern
from traceonce._function.tracing.body import BodyTracer, TraceLog
from traceonce._locks import ForkSafeLock
from traceonce._pandas import UntracedPart
from traceonce._slow_notice import slow_notice
from traceonce._state.device_array import DeviceArray

_MOST_VARIANTS = 16
_LARGE = 1 << 14
"""From this many bytes, a captured array is not worth comparing in each call."""


@dataclass
class _Variants:
    """Traces of the same body as an entry's, in which its seeded draws are constants."""

    entries: dict[DrawPolicy, list[CacheEntry]] = field(default_factory=dict)
    refused: Sequence[Pattern] | None = None
    """The last arguments for which there could be no such trace."""


class _History(NamedTuple):
    """How a stored trace came about, and what the driver learned from it."""

    runs: list[tuple[str, list[str]]]
    hints: set[tuple[Hint, Any]]
    inspects_types: bool
    symbols: Any


class TraceDriver:
    """Traces one function, and remembers what its earlier traces have shown.

    A decorated function shares its driver with its concrete functions.
    """

    def __init__(self, function: PythonFunction, *, lifts_closures: bool = False) -> None:
        self.function, self.log, self.hints = function, TraceLog(), TraceHints()
        self.lock = ForkSafeLock()
        """Held while tracing, and while any cache of these traces changes."""
        self.lifts_closures = lifts_closures
        """Whether the floats and arrays in the closures among the arguments are inputs at once.

        That suits a function whose arguments are closures that are made anew for each call.
        """
        self.changed: set[str] = set()
        """The labels of the sources that have changed between calls."""
        self.constants: set[str] = set()
        """The inputs that the body turned out to need as plain values."""
        self.texts: set[UntracedPart] = set()
        """The frames' columns of text that the body has read."""
        self._body = BodyTracer(function, self.hints, self.log)
        self._widener = Widener() if function.options.reduce_retracing else None
        self._variants: WeakKeyDictionary[CacheEntry, _Variants] = WeakKeyDictionary()

    def trace(self, request: TraceRequest, may_widen: Sequence[bool], cause: str) -> CacheEntry:
        """Trace, with symbols for what has changed in the captured data and in the chosen leaves.

        Code can fail on a symbol where it works on the value. It is then traced on the values.
        """
        names, patterns = leaf_names(request.structure), list(request.patterns)
        symbols: set[str] = set()
        for at, name in enumerate(names):
            wider = self._widen(patterns[at], name) if may_widen[at] else patterns[at]
            if wider != patterns[at] and name not in self.constants:
                patterns[at] = wider
                symbols.add(name)
        try:
            return self._restore_or_trace(request._replace(patterns=patterns), symbols, cause)
        except Unsupported as error:
            # Values would seldom shrink it, and each new one would cost such a trace again.
            is_hopeless = isinstance(error, TooLarge) and request.mode is TraceMode.CALL
            if not symbols or is_hopeless or request.mode is TraceMode.REGION:
                raise
            reason = str(error).partition("\n")[0]
        cause = f"{', '.join(sorted(symbols))} had to be constant ({reason})"
        entry = self._restore_or_trace(request, None, cause)
        self.constants |= symbols
        return entry

    def trace_to_save(self, request: TraceRequest) -> CacheEntry:
        """Trace for these very patterns, with all that the body captures as constants."""
        request = request._replace(is_portable=True, draws=DrawPolicy.DETACHED)
        return self._until_settled(request, None, "to save it")[0]

    def with_constant_draws(
        self, entry: CacheEntry, call: MatchedCall, draws: DrawPolicy
    ) -> CacheEntry:
        """A variant of an entry with a pure graph, for a tape or a profile, or else the entry."""
        if not (entry.trace.streams and entry.trace.streams.states):
            return entry
        variants = self._variants.setdefault(entry, _Variants())
        known = variants.entries.setdefault(draws, [])
        if variant := next((each for each in known if find_miss(each, call) is None), None):
            return variant
        request = request_for(call, entry.mode or TraceMode.GRAPH, draws)
        if request.patterns == variants.refused:
            return entry
        try:
            variant = self.trace(request, [x is None for x in call.declared], "for constant draws")
        except Unsupported:
            variants.refused = request.patterns
            return entry
        known[:] = [variant, *known][:_MOST_VARIANTS]
        return variant

    def _widen(self, pattern: Pattern, name: str) -> Pattern:
        return self._widener.widen(pattern, name) if self._widener else pattern

    def _restore_or_trace(
        self, request: TraceRequest, symbols: set[str] | None, cause: str
    ) -> CacheEntry:
        """Like `_until_settled`, but a trace from disk will do, and leaves the same state here."""
        if not disk_cache.is_enabled():
            return self._until_settled(request, symbols, cause)[0]
        store = TraceStore(self.function, request, self._state(request, symbols))
        if stored := store.load():
            return self._restore(stored, symbols, cause)
        before, hints = self.log.count, self.hints
        entry, assumptions = self._until_settled(request, symbols, cause)
        history = _History(self.log.since(before), set(hints), hints.inspects_types, symbols)
        if obstacle := store.save(entry, assumptions, history):
            self.log.note(f"It is not kept on disk, since {obstacle}.")
        return entry

    def _state(self, request: TraceRequest, symbols: set[str] | None) -> tuple[Any, ...]:
        """All that earlier traces have taught, as far as it decides the trace for a request."""
        hints, names = self.hints, set(leaf_names(request.structure))
        sizes = self._widener.seen.items() if self._widener else ()
        return (
            sorted(f"{hint.name} {label}" for hint, label in hints),
            (hints.recursion, hints.inspects_types, self.lifts_closures, symbols is None),
            (sorted(self.changed), sorted(self.constants)),
            [(key, size) for key, size in sizes if key[0] not in names],
        )

    def _restore(self, stored: StoredTrace, symbols: set[str] | None, cause: str) -> CacheEntry:
        entry, history = stored.entry, stored.history
        self.hints.update(history.hints)
        self.hints.inspects_types = history.inspects_types
        if symbols is not None:
            symbols |= history.symbols
        for source, pattern in zip(entry.captured, stored.inputs, strict=True):
            self._widen(pattern, source.label)
        for function, *call in stored.inlined_calls:
            function._note_call(*call)
        for position, (reason, notes) in enumerate(history.runs):
            entry.number = self.log.add(reason if position else cause, notes, is_restored=True)
        self.log.note("It was read from the disk cache.")
        return entry

    def _until_settled(
        self, request: TraceRequest, symbols: set[str] | None, cause: str
    ) -> tuple[CacheEntry, Assumptions]:
        """Run the body until it asks for no further hint.

        `symbols` gathers the captured data that becomes an input. With None, only hints do that.
        """
        input_for = functools.partial(self._input_for, request, symbols)
        while True:
            try:
                with slow_notice(self.function.name):
                    return self._body.trace(request, input_for, cause)
            except Retrace as again:
                if (again.hint, again.label) in self.hints:
                    message = f"{again}, which cannot be compiled here. Use a to.Variable"
                    raise refusal(message, again.line) from None
                self.hints.add((again.hint, again.label))
                cause = str(again)

    def _input_for(
        self, request: TraceRequest, symbols: set[str] | None, source: Source, value: Any
    ) -> DataPattern | None:
        """The pattern with which captured data is to be an input, or None to keep it a constant."""
        is_list = request.mode is not TraceMode.GRAPH and is_number_list(value)
        data = as_argument(value) if is_list else as_data(value)
        if data is None or request.is_portable:
            return None
        if (Hint.INPUT, source.label) not in self.hints:
            if symbols is None or source.label in self.constants:
                return None
            is_on_device = isinstance(value, DeviceArray)  # Each call would copy it to compare it.
            if not (self._widener or is_on_device):
                return None
            is_new = type(value) is not int and self._is_in_fresh_closure(source, request.mode)
            is_large = getattr(value, "nbytes", 0) >= _LARGE
            if not (is_new or is_large or is_on_device or source.label in self.changed):
                return None
            symbols.add(source.label)
        widened = self._widen(data, source.label)
        assert isinstance(widened, DataPattern)
        return widened

    def _is_in_fresh_closure(self, source: Source, mode: TraceMode) -> bool:
        path = list(source.lineage())
        is_attribute = any(each.is_attribute("__dict__") for each in path)
        is_from_arguments = path[-1].accessor in (Accessor.LEAF, Accessor.PARAMETER)
        return (
            self.lifts_closures
            and is_from_arguments
            and (mode is TraceMode.REGION or not is_attribute)
        )
