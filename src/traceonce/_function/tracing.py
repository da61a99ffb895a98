"""Makes the traces of one Python function, each as general as its calls have shown the need for."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from inspect import Signature
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from traceonce._backends.cpu.runtime import counters
from traceonce._errors import Unsupported
from traceonce._frontend.capture import exposure, guards, sources
from traceonce._frontend.capture.context import Capture, Mode, capturing
from traceonce._frontend.capture.guards import Check, Guard
from traceonce._frontend.capture.reach import Reach
from traceonce._frontend.capture.retracing import Hint, Retrace, TraceHints
from traceonce._frontend.capture.snapshots import is_generator
from traceonce._frontend.capture.sources import Source, Step
from traceonce._frontend.python import entry as conversion
from traceonce._frontend.python.session import TooLarge
from traceonce._frontend.python.statements.raising import as_unsupported
from traceonce._frontend.tracer.nests import Structure
from traceonce._frontend.tracer.recording import (
    Draws,
    Recording,
    active_recording,
    new_recording,
    recording,
)
from traceonce._frontend.tracer.tracer import FIXED_WIDTH, refusal
from traceonce._function.arguments import Call, Values, leaf_names
from traceonce._function.data_lists import is_number_list
from traceonce._function.entries import Entry, example_of
from traceonce._function.leaves import History, as_argument, as_data, is_in_c_order, pattern_of
from traceonce._function.parameters import call_with
from traceonce._function.recovery import has_acts
from traceonce._function.side_effects import Recipes, require_exact_counters
from traceonce._function.specs import TensorSpec
from traceonce._function.staging import UNKNOWN, Inputs
from traceonce._function.traces import Data, FunctionTrace, Pattern
from traceonce._pandas import Given

_REMEMBERED = 100
_MOST_TWINS = 16
_LARGE = 1 << 14
"""From this many bytes, a captured array is not worth comparing in each call."""
_MOST_LEAVES = 1000
"""Each leaf of the arguments costs a test in every call, and about a millisecond to compile."""
NEW_VARIABLE = guards.never("to.Variable in the body")
_MADE_IN_A_BODY = "a variable was made and assigned in a branch or a loop"
_MADE_EACH_TIME = (
    "a traced branch or loop makes a to.Variable each time, and keeps it. Make it once, outside"
)


class Request(NamedTuple):
    """What to trace: for each leaf of the arguments, a pattern and a value or `UNKNOWN`."""

    structure: Structure
    patterns: Sequence[Pattern]
    examples: Sequence[Any]
    values: Values | None = None
    """The arguments as they were given, if there is a call."""
    mode: Mode = Mode.GRAPH
    is_portable: bool = False
    """Whether the trace must do without its surroundings, as in a file."""
    draws: Draws = Draws.LIVE


class Run(NamedTuple):
    """One run of the body, for `explain`."""

    cause: str
    notes: Sequence[str]


class Tracing:
    """The runs of one function's body, and what they have taught."""

    def __init__(
        self,
        fn: Callable[..., Any],
        signature: Signature,
        *,
        jit_compile: bool,
        reduce_retracing: bool,
        autograph: bool,
    ) -> None:
        self._autograph = autograph
        self.fn, self.signature, self._jit_compile = fn, signature, jit_compile
        self._history = History() if reduce_retracing else None
        self.changed: set[str] = set()
        """The labels of the sources that have changed between calls."""
        self.hints = TraceHints()
        self.texts: set[Given] = set()
        """The frames' columns of text that the body has read."""
        self.lifts_closures = False
        """For functions whose arguments are closures that are made anew for each call."""
        self.owner: Callable[[], Any] = lambda: None
        self.count = 0
        self.runs: dict[int, Run] = {}
        self.refused: set[str] = set()
        """The inputs that the body turned out to need as plain values."""

    def trace(self, request: Request, is_open: Sequence[bool], cause: str) -> Entry:
        """Trace, with symbols for what has changed among the `is_open` leaves and the surroundings.

        Code can fail on a symbol where it works on the value. It is then traced on the values.
        """
        names, patterns = leaf_names(request.structure), list(request.patterns)
        symbols: set[str] = set()
        for at, name in enumerate(names):
            wider = self._widen(patterns[at], name) if is_open[at] else patterns[at]
            if wider != patterns[at] and name not in self.refused:
                patterns[at] = wider
                symbols.add(name)
        try:
            return self._runs(request._replace(patterns=patterns), symbols, cause)
        except Unsupported as error:
            # Values would seldom shrink it, and each new one would cost such a trace again.
            is_hopeless = isinstance(error, TooLarge) and request.mode is Mode.CALL
            if not symbols or is_hopeless or request.mode is Mode.REGION:
                raise
            reason = str(error).partition("\n")[0]
        cause = f"{', '.join(sorted(symbols))} had to be constant ({reason})"
        entry = self._runs(request, None, cause)
        self.refused |= symbols
        return entry

    def trace_to_save(self, request: Request) -> Entry:
        """Trace for these very patterns, with all that the body captures as constants."""
        request = request._replace(is_portable=True, draws=Draws.DETACHED)
        return self._runs(request, None, "to save it")

    def with_constant_draws(self, entry: Entry, call: Call, draws: Draws) -> Entry:
        """An entry's twin for a tape or a profile, which need a pure graph. Else the entry."""
        if not (entry.trace.streams and entry.trace.streams.states):
            return entry
        twins = entry.twins.setdefault(draws, [])
        if twin := next((each for each in twins if each.objection(call) is None), None):
            return twin
        request = request_for(call.structure, call.examples, call.declared)._replace(
            values=call.converted(), mode=entry.mode or Mode.GRAPH, draws=draws
        )
        if request.patterns == entry.without_twin:
            return entry
        try:
            twin = self.trace(request, [x is None for x in call.declared], "for constant draws")
        except Unsupported:
            entry.without_twin = request.patterns
            return entry
        twins[:] = [twin, *twins][:_MOST_TWINS]
        return twin

    def _widen(self, pattern: Pattern, name: str) -> Pattern:
        return self._history.widen(pattern, name) if self._history else pattern

    def _runs(self, request: Request, symbols: set[str] | None, cause: str) -> Entry:
        """Run the body until it needs no further hint. `symbols` gathers what else is lifted."""
        while True:
            try:
                return self._run(request, symbols, cause)
            except Retrace as again:
                if (again.hint, again.label) in self.hints:
                    message = f"{again}, which cannot be compiled here. Use a to.Variable"
                    raise refusal(message, again.line) from None
                self.hints.add((again.hint, again.label))
                cause = str(again)

    def _input_for(self, source: Source, value: Any, request: Request, symbols: Any) -> Data | None:
        """The pattern of captured data that is to be an input, in place of a guarded constant."""
        is_list = request.mode is not Mode.GRAPH and is_number_list(value)
        data = as_argument(value) if is_list else as_data(value)
        if data is None or request.is_portable:
            return None
        if (Hint.INPUT, source.label) not in self.hints:
            if symbols is None or not self._history or source.label in self.refused:
                return None
            is_new = type(value) is not int and self._is_in_fresh_closure(source, request.mode)
            is_large = getattr(value, "nbytes", 0) >= _LARGE
            if not (is_new or is_large or source.label in self.changed):
                return None
            symbols.add(source.label)
        widened = self._widen(data, source.label)
        assert isinstance(widened, Data)
        return widened

    def _is_in_fresh_closure(self, source: Source, mode: Mode) -> bool:
        path = list(source.lineage())
        is_attribute = any(each.is_attribute("__dict__") for each in path)
        is_from_arguments = path[-1].step in (Step.LEAF, Step.PARAMETER)
        return (
            self.lifts_closures and is_from_arguments and (mode is Mode.REGION or not is_attribute)
        )

    def _run(self, request: Request, symbols: set[str] | None, cause: str) -> Entry:
        def lift(source: Source, value: Any) -> Any:
            is_here = active_recording() is record
            pattern = self._input_for(source, value, request, symbols) if is_here else None
            return pattern and inputs.add_captured(pattern, value, source)

        capture = Capture(request.mode, self.hints, lift)
        with new_recording() as record, record.watching_writes() as writes, capturing(capture):
            record.draws = request.draws
            number = self._note(Run(cause, record.notes))
            inputs = Inputs(record, capture, writes)
            is_kept = False
            try:
                trace, effects = self._trace_body(request, capture, inputs)
                born = [x for x in record.state.slots if x.birth and x.holder() is not None]
                lost = next((x.birth for x in born if x.birth and x.has_lost_write), None)
                if lost and cause == _MADE_IN_A_BODY:
                    raise refusal(_MADE_EACH_TIME, lost.line)
                found = [*_other_guards(request, record, capture, inputs, trace)]
                is_kept = True
            except Exception as error:
                raise as_unsupported(error)  # noqa: B904
            finally:
                capture.journal.undo() if is_kept else capture.journal.abandon()
        may_be_undone = request.mode is Mode.CALL and not lost and not has_acts(trace)
        if not may_be_undone:
            capture.journal.flush()
        if lost:
            return self._run(request, symbols, _MADE_IN_A_BODY)
        return Entry(
            trace,
            self._jit_compile,
            number=number,
            guards=[*capture.reads.guards.values(), *found],
            captured=tuple(inputs.captured),
            side_effects=effects,
            examples=[each if each is UNKNOWN else example_of(each) for each in request.examples],
            needs=next(iter(record.needs), ""),
            mode=request.mode,
            reads_bytes=record.has_reinterpreted_bytes,
            output=[capture.journal.flush] * may_be_undone,
        )

    def _trace_body(self, request: Request, capture: Capture, inputs: Inputs) -> Any:
        if len(request.patterns) > _MOST_LEAVES:
            capture.inexact(f"the arguments have over {_MOST_LEAVES} parts. Pass arrays, not lists")
        conversion.begin(converts=self._autograph)
        label = self.fn.__name__ if type(self.fn) is FunctionType else "self"
        fn = capture.reads.see(sources.constant(self.fn, label), self.fn)
        values = inputs.add_arguments(request.structure, request.patterns, request.examples)
        if request.values is not None:
            inputs.add_containers(request.values, values)
        result = call_with(fn, self.signature, dict(values))
        _expect_no_stream_outlives(capture, (result, values))
        conversion.end(lets_writes_stand=request.is_portable)
        for source, value, earlier in capture.reads.copies:
            if not earlier(value):
                message = f"the function changes `{source.label}`. Return a new one instead"
                if not isinstance(value, np.ndarray):  # A graph may change a mask while tracing.
                    raise refusal(message)
                capture.inexact(message)
        exposure.guard_handed_over(capture)
        require_exact_counters(capture)
        recipes = Recipes(capture, inputs)
        effects = None if request.is_portable else recipes.side_effects(result)
        if effects is not None:
            result = recipes.leaves
        return inputs.finish(request.structure, values, result), effects

    def _note(self, run: Run) -> int:
        counters.count("traces")
        self.count += 1
        self.runs[self.count] = run
        self.runs.pop(self.count - _REMEMBERED, None)
        return self.count


def _other_guards(
    request: Request, record: Recording, capture: Capture, inputs: Inputs, trace: FunctionTrace
) -> Iterator[Guard]:
    """Those that follow from the body as a whole."""
    reads, slots = capture.reads, record.state.slots
    if reads.compares_identity or capture.journal.writes or capture.journal.tails or trace.replaced:
        if inputs.has_container_twice:
            raise refusal(
                "a list, dict or dataclass among the arguments is passed twice. Pass a copy"
            )
        yield from reads.distinctness()
    born = [slot for slot in slots if slot.birth and slot.holder() is not None]
    # If the body does not make these again, the second trace is the last.
    if any(slot.was_overwritten or id(slot.holder()) not in record.set_up for slot in born):
        yield NEW_VARIABLE
    live = [slot.storage for slot in slots if slot.holder() is not None]
    if not record.set_up_writes.isdisjoint([*live, record.token._storage]):
        yield guards.never("a `build` that assigns")
    for source, example, pattern in zip(
        inputs.sources, inputs.examples, trace.patterns, strict=True
    ):
        if not isinstance(pattern, Data) or not pattern.shape or pattern.is_list:
            continue
        if record.has_asked_for_strides and inputs.has_writes:
            yield Guard(source, Check.ORDER, (is_in_c_order, is_in_c_order(example)))
        if record.writes_given_strings and pattern.dtype.hasobject:
            if getattr(example, "dtype", pattern.dtype).kind in "SU":
                raise Unsupported(f"{source.label}: {FIXED_WIDTH}")
            yield Guard(source, Check.HOLDS, (_has_no_fixed_width,))


def _expect_no_stream_outlives(capture: Capture, result: Any) -> None:
    """A generator that the body made and keeps is copied for each call, with its state."""
    if streams := recording().streams:
        journal, is_outer = capture.journal, capture.reads.is_outer
        kept = [
            result,
            *(x.get() for x in journal.writes),
            *(x.items for x in journal.tails.values()),
        ]
        reached = Reach([(each, "") for each in kept], is_outer).objects.values()
        streams.expect_current(x for x in reached if is_generator(x) and not is_outer(x))


def _has_no_fixed_width(strings: Any) -> bool:
    return strings.dtype.kind not in "SU"


def request_for(
    structure: Structure, leaves: Sequence[Any], declared: Sequence[Pattern | None]
) -> Request:
    """The narrowest request for a call. Its leaves may be specs."""
    triples = zip(leaves, declared, leaf_names(structure), strict=True)
    patterns = [pattern or pattern_of(leaf, name) for leaf, pattern, name in triples]
    return Request(
        structure, patterns, [UNKNOWN if isinstance(x, TensorSpec) else x for x in leaves]
    )
