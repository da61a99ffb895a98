"""The traces that one function keeps, and when it makes another or gives up."""

from __future__ import annotations

import math
import warnings
from collections import Counter
from collections.abc import Sequence

from traceonce._errors import RetracingWarning, Unsupported
from traceonce._frontend.capture.context import TraceMode
from traceonce._frontend.capture.guards import Check
from traceonce._function.arguments.calls import Declared, MatchedCall
from traceonce._function.arguments.patterns import show_all
from traceonce._function.execution.entries import CacheEntry
from traceonce._function.execution.fast_path import FastPath
from traceonce._function.execution.misses import CacheMiss, MissStage, find_miss, was_traced_for
from traceonce._function.requests import graph_request_for, request_for
from traceonce._function.traces import Outer
from traceonce._function.tracing.driver import TraceDriver
from traceonce._ir.graph.source_info import user_line

MAX_TRACES = 64
_RETRACES_BEFORE_WARNING = 5


class TraceCache:
    """The entries of one function. It may be changed only under the driver's lock."""

    def __init__(self, driver: TraceDriver, declared: Declared, *, may_warn: bool) -> None:
        self._driver, self._declared, self._may_warn = driver, declared, may_warn
        self.entries: Sequence[CacheEntry] = ()
        """Never changed in place, so that it can be read without the lock."""
        self.fast_paths: list[FastPath] = []
        """The entries' fast paths, in the list that the function's stub goes through."""
        self._causes = Counter[str]()
        """How often each argument or source has caused a trace."""

    def replace(self, entries: Sequence[CacheEntry]) -> None:
        self.entries = entries
        self.fast_paths[:] = [each.fast_path for each in entries]

    def entry_for(self, call: MatchedCall, mode: TraceMode) -> CacheEntry:
        """The entry that serves a call, after tracing it if there is none."""
        return self._for_specs(call) if call.has_specs else self._for_values(call, mode)

    def _for_values(self, call: MatchedCall, mode: TraceMode) -> CacheEntry:
        misses = {}
        for entry in self.entries:
            if (miss := find_miss(entry, call)) is None:
                return entry
            misses[entry] = miss
        request = request_for(call, mode)
        # The trace that came nearest to serving tells best what is new.
        nearest = max(misses, key=lambda each: (misses[each].stage, each.number), default=None)
        cause = None if nearest is None else misses[nearest]
        if cause and nearest:
            self._driver.changed.update(guard.label for guard in cause.failed)
            self._count_retrace(nearest, cause, mode)
        may_widen = [pattern is None for pattern in call.declared]
        text = cause.text if cause else f"first call, with {show_all(call.names, request.patterns)}"
        entry = self._driver.trace(request, may_widen, text)
        self._keep(entry, [each for each in misses if _is_stale(each, misses[each])], cause)
        return entry

    def _for_specs(self, call: MatchedCall) -> CacheEntry:
        request = graph_request_for(call)
        for entry in self.entries:
            if was_traced_for(entry, call, request.patterns):
                return entry
        cause = f"asked for, with {show_all(call.names, request.patterns)}"
        entry = self._driver.trace(request, [False] * len(call.leaves), cause)
        entry.is_declared = True
        self._keep(entry, [], None)
        return entry

    def _keep(self, entry: CacheEntry, stale: list[CacheEntry], cause: CacheMiss | None) -> None:
        entry.loose = frozenset(self._declared)
        entry.is_declared |= bool(self._driver.function.options.input_signature)
        kept = [each for each in self.entries if each not in stale]
        if len(kept) >= MAX_TRACES:
            kept.remove(min(kept, key=lambda each: each.number))
        # An older trace for other sizes is the more special one. One for other globals is stale.
        is_newer_better = cause is not None and cause.stage is MissStage.GUARDS
        self.replace([entry, *kept] if is_newer_better else [*kept, entry])
        if cause and self._may_warn and self._causes[cause.subject] >= _RETRACES_BEFORE_WARNING:
            self._may_warn = False
            self._warn(cause)

    def _count_retrace(self, nearest: CacheEntry, cause: CacheMiss, mode: TraceMode) -> None:
        """Give up on tracing where Python may take over, and each call seems to need a trace."""
        self._causes[cause.subject] += cause.is_unbounded
        options = self._driver.function.options
        if mode is TraceMode.GRAPH or options.strict or not options.reduce_retracing:
            return
        if mode is TraceMode.REGION:
            count, limit = self._causes.total(), float(_RETRACES_BEFORE_WARNING)
        else:
            count, limit = self._causes[cause.subject], self._retrace_limit(nearest, cause)
        if count >= limit:
            self.replace([each for each in self.entries if each is not nearest])
            raise Unsupported(
                f"it would be traced again for each call: {cause.text}. Keep that in an array"
            )

    def _retrace_limit(self, entry: CacheEntry, miss: CacheMiss) -> float:
        """How often such a miss may cause a trace, before Python would do better."""
        if entry.side_effects and entry.side_effects.changes(miss.subject):
            return 4
        if miss.stage is MissStage.VALUES or miss.subject in self._driver.constants:
            return 16
        if any(guard.check is Check.NEVER for guard in miss.failed):
            return math.inf
        return 64 if miss.is_structural or miss.stage is MissStage.GUARDS else 100

    def _warn(self, cause: CacheMiss) -> None:
        name = self._driver.function.name
        message = (
            f"{name} has been traced {self._driver.log.count} times, most recently because "
            f"{cause.text}. Pass what varies as an array, or see {name}.explain()"
        )
        file, number = user_line() or (__file__, 0)
        warnings.warn_explicit(message, RetracingWarning, file, number)


def _is_stale(entry: CacheEntry, miss: CacheMiss) -> bool:
    """Whether what has changed is unlikely to change back, so that the entry only takes up room."""
    gone = (isinstance(p, Outer) and p.reference() is None for p in entry.trace.patterns)
    if entry.trace.variables and any(gone):
        return True  # It would keep the variables of that object alive.
    return any(guard.check in (Check.CONTENTS, Check.NEVER) for guard in miss.failed)
