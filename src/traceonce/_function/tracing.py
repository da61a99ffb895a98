"""Makes the traces of one Python function, each as general as its calls have shown the need for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from inspect import Signature
from types import FunctionType
from typing import Any, NamedTuple

from traceonce._errors import TraceError
from traceonce._frontend.capture import places
from traceonce._frontend.capture.aftermath import Surroundings
from traceonce._frontend.capture.lifting import StandIns, can_lift
from traceonce._frontend.capture.places import Place, Step
from traceonce._frontend.capture.reads import ANYTHING, UNREPEATABLE, Read
from traceonce._frontend.capture.survey import Survey
from traceonce._frontend.python import entry as conversion
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.nests import Structure
from traceonce._frontend.tracer.protocols import Holder
from traceonce._frontend.tracer.recording import new_recording
from traceonce._frontend.tracer.tracer import FIXED_WIDTH
from traceonce._function.arguments import leaf_names
from traceonce._function.entries import Entry, example_of
from traceonce._function.first_calls import only_for_this_call
from traceonce._function.leaves import History, as_data, is_in_c_order, pattern_of
from traceonce._function.parameters import call_with
from traceonce._function.specs import TensorSpec
from traceonce._function.staging import UNKNOWN, Stage
from traceonce._function.traces import Data, Outer, Pattern
from traceonce._graph.failures import located
from traceonce._runtime import counters

_REMEMBERED = 100
_LARGE = 1 << 14
"""From this many bytes, a captured array is not worth comparing in each call."""

NEW_VARIABLE = places.fixed(None, "to.Variable in the body")
_MADE_IN_A_BODY = "a variable was made and assigned in a branch or a loop"
_MADE_EACH_TIME = (
    "a traced branch or loop makes a to.Variable each time, and keeps it. Make it once, outside"
)


class Request(NamedTuple):
    """What to trace: for each leaf of the arguments, a pattern and a value or `UNKNOWN`."""

    structure: Structure
    patterns: Sequence[Pattern]
    examples: Sequence[Any]


class Run(NamedTuple):
    """One run of the body, for `explain`."""

    cause: str
    notes: Sequence[str]


class Tracing:
    """`lifts_closures` is for functions whose arguments are closures made anew for each call."""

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
        """The labels of the outer places that have changed between calls."""
        self.lifts_closures = False
        self.owner: Callable[[], Any] = lambda: None
        self.count = 0
        self.runs: dict[int, Run] = {}
        self._refused: set[frozenset[str]] = set()
        """Sets of inputs that the body turned out to need as plain values."""

    def trace(self, request: Request, is_open: Sequence[bool], cause: str) -> Entry:
        """Trace, with symbols for what has changed among the `is_open` leaves and the surroundings.

        Code can fail on a symbol where it works on the value. It is then traced on the values.
        """
        names = leaf_names(request.structure)
        triples = zip(request.patterns, names, is_open, strict=True)
        widened = [
            self._widen(pattern, name) if flag else pattern for pattern, name, flag in triples
        ]
        surroundings = self._survey(request)
        captured = self._worth_lifting(surroundings.before)
        opened = (
            n for n, old, new in zip(names, request.patterns, widened, strict=True) if old != new
        )
        symbols = frozenset([*opened, *(place.label for place in captured)])
        if not symbols or symbols in self._refused:
            return self._run(request, surroundings, {}, cause)
        try:
            return self._run(request._replace(patterns=widened), surroundings, captured, cause)
        except Exception as error:
            reason = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        entry = self.trace_exactly(
            request, f"{', '.join(sorted(symbols))} had to be constant ({reason})"
        )
        self._refused.add(symbols)
        return entry

    def trace_exactly(self, request: Request, cause: str) -> Entry:
        """Trace for these very patterns, with all that the body captures as constants."""
        return self._run(request, self._survey(request), {}, cause)

    def _widen(self, pattern: Pattern, name: str) -> Pattern:
        return self._history.widen(pattern, name) if self._history else pattern

    def _survey(self, request: Request) -> Surroundings:
        roots = {self._root: self.fn}
        for position, name in enumerate(leaf_names(request.structure)):
            if isinstance(request.patterns[position], Outer):
                roots[places.argument(position, name)] = request.examples[position]
        # The methods of a dataclass or a named tuple may read globals too.
        roots |= {places.fixed(kind, kind.__name__): kind for kind in _classes(request.structure)}
        return Surroundings(roots, getattr(self.fn, "__func__", self.fn), self.owner())

    @property
    def _root(self) -> Place:
        is_plain = isinstance(self.fn, FunctionType)
        return places.fixed(self.fn, self.fn.__name__ if is_plain else "self")

    def _worth_lifting(self, survey: Survey) -> dict[Place, Pattern]:
        """The captured data that is to be an input, in place of a constant with a guard."""
        chosen: dict[Place, Pattern] = {}
        for place, value in survey.values.items() if self._history else ():
            if (data := as_data(value)) is None or place not in survey.reads:
                continue
            is_fresh = self.lifts_closures and type(value) is not int
            is_fresh = is_fresh and all(each.step is not Step.GLOBAL for each in place.lineage())
            is_wanted = (
                is_fresh or place.label in self.changed or getattr(value, "nbytes", 0) >= _LARGE
            )
            if is_wanted and can_lift(place, survey):
                widened = self._widen(data, place.label)
                assert isinstance(widened, Data)
                # Two places can have one label, and their sizes must still be free to differ.
                shape = (
                    s if isinstance(s, int) else f"{s}{' ' * len(chosen)}" for s in widened.shape
                )
                chosen[place] = Data(data.kind, data.dtype, tuple(shape))
        return chosen

    def _run(
        self,
        request: Request,
        surroundings: Surroundings,
        captured: dict[Place, Pattern],
        cause: str,
    ) -> Entry:
        structure, survey = request.structure, surroundings.before
        with new_recording() as record, record.watching_writes() as writes:
            number = self._note(Run(cause, record.notes))
            record.onlookers.append(surroundings.overlooking)
            conversion.begin(survey, converts=self._autograph)
            stage = Stage(record, writes)
            leaves = list(map(stage.add_input, request.patterns, request.examples))
            lifted = {at: stage.add_input(each, survey.values[at]) for at, each in captured.items()}
            stand_ins = StandIns(survey, lifted)
            for root in survey.roots:
                if root.step is Step.ARGUMENT:
                    leaves[root.key] = stage.stand_in(root.key, stand_ins[root])
            values = nests.unflatten(structure, leaves)
            try:
                result = call_with(stand_ins[self._root], self.signature, dict(values))
            finally:
                misdeed = surroundings.clean_up()
            if misdeed:
                raise misdeed
            if stand_ins.were_changed():
                raise TraceError("the function changes a list or dict that it captured")
            outer = set(map(id, survey.values.values()))
            outer |= {id(x) for x in surroundings.after.values.values() if isinstance(x, Holder)}
            trace = stage.finish(structure, values, result, outer)
        born = [slot for slot in record.state.slots if slot.birth and slot.holder() is not None]
        if lost := next((slot.birth for slot in born if slot.birth and slot.has_lost_write), None):
            if cause == _MADE_IN_A_BODY:
                raise TraceError(located(_MADE_EACH_TIME, lost.line))
            return self._run(request, self._survey(request), captured, _MADE_IN_A_BODY)
        reads = surroundings.reads(has_built=bool(born)) | record.reads
        reads |= dict.fromkeys(captured, ANYTHING) | only_for_this_call(surroundings, record)
        # If the body does not make these again, the second trace is the last.
        if born and (
            any(slot.was_overwritten for slot in born)
            or not surroundings.were_made_once([slot.holder() for slot in born])
        ):
            reads[NEW_VARIABLE] = UNREPEATABLE
        if record.has_asked_for_strides and writes:
            names = enumerate(leaf_names(structure))
            inputs = [(places.argument(i, name), request.examples[i]) for i, name in names]
            inputs += [(place, survey.values[place]) for place in captured]
            for (place, example), pattern in zip(inputs, trace.patterns, strict=True):
                if isinstance(pattern, Data) and pattern.shape:
                    reads[place] = Read("{1}({0}) is {2}", (is_in_c_order, is_in_c_order(example)))
        if record.writes_given_strings:
            reads |= _only_objects(request)
        return Entry(
            trace,
            self._jit_compile,
            number=number,
            reads=reads,
            captured=tuple(captured),
            examples=[each if each is UNKNOWN else example_of(each) for each in request.examples],
            needs=next(iter(record.needs), ""),
        )

    def _note(self, run: Run) -> int:
        counters.count("traces")
        self.count += 1
        self.runs[self.count] = run
        self.runs.pop(self.count - _REMEMBERED, None)
        return self.count


def _only_objects(request: Request) -> dict[Place, Read]:
    """Guards that no array of strings among the arguments has a fixed width."""
    guards = {}
    for position, name in enumerate(leaf_names(request.structure)):
        pattern, example = request.patterns[position], request.examples[position]
        if isinstance(pattern, Data) and pattern.dtype.hasobject and pattern.shape:
            if getattr(example, "dtype", pattern.dtype).kind in "SU":
                raise TraceError(f"{name}: {FIXED_WIDTH}")
            if not pattern.is_list:
                guards[places.argument(position, name)] = Read("{0}.dtype.kind not in 'SU'")
    return guards


def _classes(structure: Structure) -> set[type[Any]]:
    own = {structure.container} if structure.container and structure.has_fields else set()
    return own.union(*map(_classes, structure.children))


def request_for(
    structure: Structure, leaves: Sequence[Any], declared: Sequence[Pattern | None]
) -> Request:
    """The narrowest request for a call. Its leaves may be specs."""
    triples = zip(leaves, declared, leaf_names(structure), strict=True)
    patterns = [pattern or pattern_of(leaf, name) for leaf, pattern, name in triples]
    return Request(
        structure, patterns, [UNKNOWN if isinstance(x, TensorSpec) else x for x in leaves]
    )
