"""One run of a function's body on traced values."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import numpy as np

from traceonce._backends import counters
from traceonce._errors import Unsupported
from traceonce._frontend.capture import deep_guards, guards, sources
from traceonce._frontend.capture.assumptions import Assumptions
from traceonce._frontend.capture.context import Capture, TraceMode, capturing
from traceonce._frontend.capture.guards import Check, Guard
from traceonce._frontend.capture.reachability import ReachableSet
from traceonce._frontend.capture.retracing import TraceHints
from traceonce._frontend.capture.snapshots import is_generator
from traceonce._frontend.capture.sources import Source
from traceonce._frontend.python import entry as conversion
from traceonce._frontend.python.entry import call_converted
from traceonce._frontend.python.staging.raising import as_unsupported
from traceonce._frontend.tracer.aliases import STALE
from traceonce._frontend.tracer.recording import (
    Recording,
    active_recording,
    new_recording,
    recording,
)
from traceonce._frontend.tracer.tracer import FIXED_WIDTH, refusal
from traceonce._function.arguments.leaves import is_in_c_order
from traceonce._function.arguments.patterns import example_of
from traceonce._function.arguments.signatures import PythonFunction, call_with
from traceonce._function.execution.entries import CacheEntry
from traceonce._function.execution.recipes import SideEffects
from traceonce._function.execution.rollback import has_irreversible_effects
from traceonce._function.requests import UNKNOWN, TraceRequest
from traceonce._function.traces import DataPattern, FunctionTrace
from traceonce._function.tracing.inputs import ArgumentCopies, TraceInputs
from traceonce._function.tracing.outputs import TraceBuilder
from traceonce._function.tracing.side_effects import SideEffectFinder, require_exact_counters
from traceonce._numpy.registry import unboxing_for
from traceonce._state.device_array import DeviceArray

NEW_VARIABLE = guards.never("to.Variable in the body")
_REMEMBERED_RUNS = 100
_MOST_LEAVES = 1000
"""Each leaf of the arguments costs a test in every call, and about a millisecond to compile."""
_MADE_IN_A_BODY = "a variable was made and assigned in a branch or a loop"
_MADE_EACH_TIME = (
    "a traced branch or loop makes a to.Variable each time, and keeps it. Make it once, outside"
)


class TraceLog:
    """How often a body has run, here or in a process that left its trace on disk, and why.

    That is for `trace_count` and `explain`.
    """

    def __init__(self) -> None:
        self.count = self.restored = 0
        self._runs: dict[int, tuple[str, list[str]]] = {}

    def add(self, cause: str, notes: list[str], *, is_restored: bool = False) -> int:
        """Count a run, whose `notes` may still grow, and return its number."""
        counters.count("restored_traces" if is_restored else "traces")
        self.count += 1
        self.restored += is_restored
        self._runs[self.count] = cause, notes
        self._runs.pop(self.count - _REMEMBERED_RUNS, None)
        return self.count

    def since(self, count: int) -> list[tuple[str, list[str]]]:
        """The cause and the notes of each run after the first `count`."""
        return [run for number, run in self._runs.items() if number > count]

    def note(self, text: str) -> None:
        """Add a note to the latest run."""
        self._runs[self.count][1].append(text)

    def describe(self) -> Iterator[str]:
        for number, (cause, notes) in list(self._runs.items()):
            yield f"{number}. {cause}"
            yield from (f"   {note}" for note in dict.fromkeys(notes))


class BodyTracer:
    """Runs one function's body, with the `hints` from its earlier runs."""

    def __init__(self, function: PythonFunction, hints: TraceHints, log: TraceLog) -> None:
        self._fn, self._signature = function.fn, function.signature
        self._hints, self._log = hints, log
        self._options = function.options

    def trace(
        self,
        request: TraceRequest,
        input_for: Callable[[Source, Any], DataPattern | None],
        cause: str,
    ) -> tuple[CacheEntry, Assumptions]:
        """Run the body, and undo its writes to outer objects. Raises `Unsupported` or `Retrace`.

        `input_for` gives the pattern of the captured data that is to be an input of the graph.
        """

        def lift(source: Source, value: Any) -> Any:
            if request.is_portable and isinstance(value, DeviceArray):
                return value._snapshot()
            if active_recording() is record and (unboxing := unboxing_for(value)):
                # One that has been replaced is a proxy, even while its arrays are constants.
                is_data = input_for(source, vars(value).get("data")) is not None
                if (proxy := unboxing.captured(value, if_lifted=not is_data)) is not None:
                    capture.reads.add(
                        Guard(source, Check.TYPE, (type(value),), guards.brief(value))
                    )
                return proxy
            pattern = input_for(source, value) if active_recording() is record else None
            return pattern and inputs.add_captured(pattern, value, source)

        capture = Capture(request.mode, self._hints, lift)
        with (
            new_recording(call_converted) as record,
            record.writes.watching() as writes,
            capturing(capture),
            conversion.tracing(autograph=self._options.autograph),
        ):
            record.draws, record.fastmath = request.draws, self._options.fastmath
            number = self._log.add(cause, record.diagnostics.notes)
            inputs, copies = TraceInputs(record, capture, writes), ArgumentCopies(capture, writes)
            is_kept = False
            try:
                trace, effects = self._call(request, capture, inputs, copies)
                if capture.remedy and any(node.op == STALE for node in trace.graph.walk()):
                    capture.require_hint(*capture.remedy)
                born = [
                    x for x in record.variables.slots if x.creation and x.variable() is not None
                ]
                lost = next((x.creation for x in born if x.creation and x.has_lost_write), None)
                if lost and cause == _MADE_IN_A_BODY:
                    raise refusal(_MADE_EACH_TIME, lost.line)
                found = [
                    *_alias_guards(capture, copies, trace),
                    *_variable_guards(record),
                    *_layout_guards(record, inputs, trace),
                ]
                is_kept = True
            except Exception as error:
                if capture.remedy and isinstance(error, Unsupported):
                    capture.require_hint(*capture.remedy)
                raise as_unsupported(error)  # noqa: B904
            finally:
                capture.journal.undo() if is_kept else capture.journal.abandon()
        may_be_undone = (
            request.mode is TraceMode.CALL and not lost and not has_irreversible_effects(trace)
        )
        if not may_be_undone:
            capture.journal.flush()
        if lost:  # The variable exists now, so a second run can follow its writes.
            return self.trace(request, input_for, _MADE_IN_A_BODY)
        _note_visible_effects(capture, record)
        entry = CacheEntry(
            trace,
            self._options.jit_compile,
            self._options.runs_on or record.device,
            number=number,
            guards=[*capture.reads.guards.values(), *found],
            captured=tuple(inputs.captured),
            side_effects=effects,
            examples=[each if each is UNKNOWN else example_of(each) for each in request.examples],
            needs=next(iter(record.evaluator.guard_reasons), ""),
            mode=request.mode,
            reads_bytes=record.observed.byte_order,
            pending_output=[capture.journal.flush] * may_be_undone,
        )
        return entry, capture.assumptions

    def _call(
        self, request: TraceRequest, capture: Capture, inputs: TraceInputs, copies: ArgumentCopies
    ) -> tuple[FunctionTrace, SideEffects | None]:
        if len(request.patterns) > _MOST_LEAVES:
            capture.prefer_python(
                f"the arguments have over {_MOST_LEAVES} parts. Pass arrays, not lists"
            )
        label = self._fn.__name__ if type(self._fn) is FunctionType else "self"
        fn = capture.reads.observe(sources.constant(self._fn, label), self._fn)
        values = inputs.add_arguments(request.structure, request.patterns, request.examples)
        if request.values is not None:
            copies.add(request.values, values)
        result = call_with(fn, self._signature, dict(values))
        _expect_no_stream_outlives(capture, (result, values))
        conversion.end(commits_writes=request.is_portable)
        for source, value, earlier in capture.reads.copies:
            if not earlier(value):
                message = f"the function changes `{source.label}`. Return a new one instead"
                if not isinstance(value, np.ndarray):  # A graph may change a mask while tracing.
                    raise refusal(message)
                capture.prefer_python(message)
        deep_guards.guard_library_arguments(capture)
        require_exact_counters(capture)
        finder = SideEffectFinder(capture, inputs, copies)
        effects = None if request.is_portable else finder.side_effects(result)
        if effects is not None:
            result = finder.leaves
        builder = TraceBuilder(recording(), capture, inputs)
        return builder.build(request.structure, values, result), effects


def _note_visible_effects(capture: Capture, record: Recording) -> None:
    """What happens only when the body is traced must happen in every process."""
    journal, keep_off_disk = capture.journal, capture.assumptions.keep_off_disk
    if journal.output or journal.counts:
        keep_off_disk("it counts or logs its traces")
    if any(slot.creation for slot in record.variables.slots):
        keep_off_disk("it makes variables")
    if journal.has_kept_writes:
        keep_off_disk("it sets something up")


def _alias_guards(
    capture: Capture, copies: ArgumentCopies, trace: FunctionTrace
) -> Iterator[Guard]:
    """A body that writes or compares identities needs its outer objects to stay distinct."""
    reads = capture.reads
    if (
        reads.compares_identity
        or capture.journal.writes
        or capture.journal.appends
        or trace.replaced
    ):
        if copies.has_container_twice:
            raise refusal(
                "a list, dict or dataclass among the arguments is passed twice. Pass a copy"
            )
        yield from reads.distinctness_guards()


def _variable_guards(record: Recording) -> Iterator[Guard]:
    """A trace that has set variables up serves no later call."""
    slots = record.variables.slots
    born = [slot for slot in slots if slot.creation and slot.variable() is not None]
    # If the body does not make these again, the second trace is the last.
    if any(
        slot.was_overwritten or id(slot.variable()) not in record.set_up.variables for slot in born
    ):
        yield NEW_VARIABLE
    live = [slot.storage for slot in slots if slot.variable() is not None]
    if not record.set_up.writes.isdisjoint([*live, record.token]):
        yield guards.never("a `build` that assigns")


def _layout_guards(record: Recording, inputs: TraceInputs, trace: FunctionTrace) -> Iterator[Guard]:
    """What a write means can depend on an array's order, and on the width of its strings."""
    for source, example, pattern in zip(
        inputs.sources, inputs.examples, trace.patterns, strict=True
    ):
        if not isinstance(pattern, DataPattern) or not pattern.shape or pattern.is_list:
            continue
        if record.observed.strides and inputs.writes:
            yield Guard(source, Check.ORDER, (is_in_c_order, is_in_c_order(example)))
        if record.observed.string_widths and pattern.dtype.hasobject:
            if getattr(example, "dtype", pattern.dtype).kind in "SU":
                raise Unsupported(f"{source.label}: {FIXED_WIDTH}")
            yield Guard(source, Check.HOLDS, (_has_no_fixed_width,))


def _has_no_fixed_width(strings: Any) -> bool:
    return strings.dtype.kind not in "SU"


def _expect_no_stream_outlives(capture: Capture, result: Any) -> None:
    """A generator that the body made and keeps is copied for each call, with its state."""
    if streams := recording().streams:
        journal, is_outer = capture.journal, capture.reads.is_outer
        kept = [
            result,
            *(x.get() for x in journal.writes),
            *(x.items for x in journal.appends.values()),
        ]
        reached = ReachableSet([(each, "") for each in kept], is_outer).objects.values()
        streams.expect_current(x for x in reached if is_generator(x) and not is_outer(x))
