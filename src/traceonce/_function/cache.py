"""The traces that one function keeps, and when it makes another or gives up."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from traceonce._errors import RetracingWarning, Unsupported
from traceonce._frontend.capture.context import Mode
from traceonce._function.arguments import (
    Call,
    Declared,
)
from traceonce._function.entries import SURROUNDINGS, Entry, Objection
from traceonce._function.leaves import show
from traceonce._function.options import Options
from traceonce._function.tracing import Tracing, request_for
from traceonce._ir.graph.failures import user_line

MAX_TRACES = 64
_RETRACES_BEFORE_WARNING = 5


class TraceCache:
    """The function's lock guards it. `attempts` is the list that its front goes through."""

    def __init__(
        self,
        name: str,
        tracing: Tracing,
        options: Options,
        attempts: list[Callable[..., Any]],
        declared: Declared,
    ) -> None:
        self._name, self._tracing, self._options = name, tracing, options
        self._attempts, self._declared = attempts, declared
        self.entries: Sequence[Entry] = ()
        """It is never changed in place, so it can be read without the lock."""
        self._causes = Counter[str]()
        """How often each argument or source has caused a trace."""
        self.may_warn = True

    def replace(self, entries: Sequence[Entry]) -> None:
        self.entries = entries
        self._attempts[:] = [each.attempt for each in entries]

    def entry_for(self, call: Call, mode: Mode) -> Entry:
        """The entry that serves a call, after tracing it if there is none."""
        return self._for_specs(call) if call.has_specs else self._for_call(call, mode)

    def _for_call(self, call: Call, mode: Mode) -> Entry:
        objections = {}
        for entry in self.entries:
            objection = entry.objection(call)
            if objection is None:
                return entry
            objections[entry] = objection
        request = request_for(call.structure, call.examples, call.declared)
        request = request._replace(values=call.converted(), mode=mode)
        # The trace that came nearest to serving tells best what is new.
        nearest = max(objections, key=lambda e: (objections[e].stage, e.number), default=None)
        cause = None if nearest is None else objections[nearest]
        if cause and nearest:
            self._tracing.changed.update(guard.label for guard in cause.failed)
            self._count_retrace(nearest, cause, mode)
        is_open = [pattern is None for pattern in call.declared]
        text = cause.text if cause else f"first call, with {listed(call.names, request.patterns)}"
        entry = self._tracing.trace(request, is_open, text)
        self._keep(entry, [e for e, o in objections.items() if e.is_outdated_by(o)], cause)
        return entry

    def _for_specs(self, call: Call) -> Entry:
        request = request_for(call.structure, call.leaves, call.declared)
        for entry in self.entries:
            if entry.serves_specs(call, request.patterns):
                return entry
        cause = f"asked for, with {listed(call.names, request.patterns)}"
        entry = self._tracing.trace(request, [False] * len(call.leaves), cause)
        entry.is_declared = True
        self._keep(entry, [], None)
        return entry

    def _keep(self, entry: Entry, outdated: list[Entry], cause: Objection | None) -> None:
        entry.loose = frozenset(self._declared)
        entry.is_declared |= bool(self._options.input_signature)
        kept = [each for each in self.entries if each not in outdated]
        if len(kept) >= MAX_TRACES:
            kept.remove(min(kept, key=lambda each: each.number))
        # An older trace for other sizes is the more special one. One for other globals is stale.
        is_newer_better = cause is not None and cause.stage == SURROUNDINGS
        self.replace([entry, *kept] if is_newer_better else [*kept, entry])
        if cause and self.may_warn and self._causes[cause.subject] >= _RETRACES_BEFORE_WARNING:
            self.may_warn = False
            self._warn(cause)

    def _count_retrace(self, nearest: Entry, cause: Objection, mode: Mode) -> None:
        """Give up on tracing where Python may take over, and each call seems to need a trace."""
        self._causes[cause.subject] += cause.is_endless
        if mode is Mode.GRAPH or self._options.strict or not self._options.reduce_retracing:
            return
        if mode is Mode.REGION:
            count, limit = self._causes.total(), float(_RETRACES_BEFORE_WARNING)
        else:
            count, limit = (
                self._causes[cause.subject],
                nearest.patience(cause, self._tracing.refused),
            )
        if count >= limit:
            self.replace([each for each in self.entries if each is not nearest])
            raise Unsupported(
                f"it would be traced again for each call: {cause.text}. Keep that in an array"
            )

    def _warn(self, cause: Objection) -> None:
        message = (
            f"{self._name} has been traced {self._tracing.count} times, most recently because "
            f"{cause.text}. Pass what varies as an array, or see {self._name}.explain()"
        )
        line = user_line()
        file, number = line or (__file__, 0)
        warnings.warn_explicit(message, RetracingWarning, file, number)


def listed(names: Sequence[str], patterns: Sequence[Any]) -> str:
    pairs = zip(names, patterns, strict=False)
    return ", ".join(f"{name}: {show(pattern)}" for name, pattern in pairs) or "no arguments"
