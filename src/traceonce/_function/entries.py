"""A trace with its guards, and the reasons for which it turns a call down."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from traceonce._errors import TraceError, Unsupported
from traceonce._frontend.capture.context import Mode
from traceonce._frontend.capture.guards import Check, Evaluation, Guard, brief, same_value
from traceonce._frontend.capture.sources import Source
from traceonce._frontend.tracer.nests import Structure
from traceonce._frontend.tracer.recording import Draws
from traceonce._function import dispatch
from traceonce._function.arguments import Call, leaf_names
from traceonce._function.data_lists import is_number_list, is_string_list
from traceonce._function.drawing import runnable
from traceonce._function.following import FollowedCall, GraphCall
from traceonce._function.leaves import Sizes, as_data, matches, pattern_of, show
from traceonce._function.programs import Program, Runnable, ValueGuard
from traceonce._function.recovery import Recovery, Undone
from traceonce._function.side_effects import SideEffects
from traceonce._function.traces import Data, FunctionTrace, Outer, Pattern
from traceonce._ir.graph.strings import holds_strings, is_string
from traceonce._locks import cached_property
from traceonce._state.access import Access
from traceonce._state.history import open_spans

ARGUMENTS, SURROUNDINGS, VALUES = range(3)


class Objection(NamedTuple):
    """Why a trace does not serve a call."""

    stage: int
    """How far the call got: it differs in its `ARGUMENTS`, `SURROUNDINGS` or needed `VALUES`."""
    subject: str
    text: str
    is_endless: bool = True
    """False for a difference that can take only a few forms, such as a dtype."""
    failed: tuple[Guard, ...] = ()


@dataclass(eq=False)
class Entry:
    trace: FunctionTrace
    jit_compile: bool
    number: int = 0
    """Which run of the body made it."""
    loose: frozenset[str] = frozenset()
    """The parameters for which a signature lets Python's numbers pass for NumPy's."""
    guards: Sequence[Guard] = ()
    captured: tuple[Source, ...] = ()
    """Where the inputs that follow the arguments come from."""
    side_effects: SideEffects | None = None
    mode: Mode | None = None
    """What it was traced for, or None if it has no source."""
    examples: Sequence[Any] = ()
    """For each argument leaf that is data, a value of the same shape that holds no memory."""
    needs: str = ""
    """What asked for the values that are guarded."""
    is_declared: bool = False
    """Whether the user chose its sizes, with specs."""
    reads_bytes: bool = False
    """Whether the byte order of the arguments matters, which converting them would change."""
    output: list[Callable[[], None]] = field(default_factory=list)
    """What tracing printed and counted. It waits for the first call, which Python may yet redo."""
    twins: dict[Draws, list[Entry]] = field(default_factory=dict)
    """Traces of the same body in which its seeded draws are constants."""
    without_twin: Sequence[Pattern] | None = None
    """The last arguments for which there could be no such trace."""

    @cached_property
    def _pure(self) -> Program:
        return Program(self.trace.graph, {}, jit_compile=self.jit_compile)

    @cached_property
    def _program(self) -> Runnable:
        trace, program = self.trace, self._pure
        if trace.written:
            program = Program(trace.graph, trace.written_results, jit_compile=self.jit_compile)
        return runnable(program, trace)

    @cached_property
    def _as_step(self) -> GraphCall:
        return GraphCall(self.trace.graph)

    @cached_property
    def attempt(self) -> Callable[..., Any]:
        return self._attempt_with(self.guards)

    def _attempt_with(self, guards: Sequence[Guard]) -> Callable[..., Any]:
        effects, recovery = self.side_effects, None
        if self.mode is not None:
            has_stores = effects is not None and effects.has_writes
            recovery = Recovery(
                self.trace, has_stores=has_stores, is_always=self.mode is Mode.REGION
            )
        return dispatch.attempt(
            self.trace, guards, self.captured, effects, self._program, recovery, self.loose
        )

    def serve(self, call: Call, attempt: Callable[..., Any] | None = None) -> Any:
        """The result, which any open tapes see being made, or NotImplemented."""
        output, self.output = self.output, []
        try:
            return self._serve(call, attempt or self.attempt)
        except Undone:
            output = []
            raise
        finally:
            for flush in output:
                flush()

    def _serve(self, call: Call, attempt: Callable[..., Any]) -> Any:
        effects = self.side_effects
        if self.trace.structure != call.structure:
            return NotImplemented
        try:
            call.check(self.trace)
            arrays = (each for each in call.given if isinstance(each, np.ndarray))
            if (
                self.reads_bytes
                and self.mode is Mode.CALL
                and not all(x.dtype.isnative for x in arrays)
            ):
                raise TraceError("the function views bytes of another order. Convert them outside")
            if effects and effects.changes_containers and call.is_converted:
                raise TraceError(
                    "the function changes an argument that is converted. Pass ndarrays"
                )
        except TraceError as error:
            if self.mode is None:
                raise
            raise Undone(error) from None
        if open_spans():
            return FollowedCall(call, self.trace, self._pure, self._as_step).serve(attempt)
        return call.run(self.trace, attempt)

    def run_once(self, call: Call) -> Any:
        """Serve the call that it was made for, even if the body has changed what it read."""
        result = self.serve(call)
        if result is NotImplemented:
            arrays = [each for each in self.guards if each.check is Check.CONTENTS]
            kept = [x for x in arrays if not _evaluation(call).failed([x])]
            result = self.serve(call, self._attempt_with(kept))
        if result is NotImplemented:
            raise Unsupported("data that the function captured was replaced while it was traced")
        return result

    def arguments(self, call: Call) -> list[Any]:
        """What the graph would be passed for a call that it serves."""
        trace, value = self.trace, _evaluation(call).value
        if trace.streams:
            raise TraceError(
                "this function draws from a NumPy or Python generator, so it can only be called. "
                "Use a to.random.Generator"
            )
        leaves = zip([*call.leaves, *map(value, self.captured)], trace.patterns, strict=True)
        data = [leaf for leaf, pattern in leaves if isinstance(pattern, Data)]
        return [*data, *[True] * trace.has_effects, *Access(trace.variables).snapshot()]

    def failed_guards(self, call: Call) -> list[Guard]:
        return _evaluation(call).failed(self.guards)

    def is_outdated_by(self, objection: Objection) -> bool:
        """Whether what has changed is unlikely to change back, so that it only takes up room."""
        gone = (isinstance(p, Outer) and p.reference() is None for p in self.trace.patterns)
        if self.trace.variables and any(gone):
            return True  # It would keep the variables of that object alive.
        return any(guard.check in (Check.CONTENTS, Check.NEVER) for guard in objection.failed)

    def patience(self, objection: Objection, constants: Container[str]) -> float:
        """How often such an objection may cause a trace, before Python would do better.

        `constants` are the inputs that the body needs the values of.
        """
        if self.side_effects and self.side_effects.changes(objection.subject):
            return 4
        if objection.stage == VALUES or objection.subject in constants:
            return 16
        is_structure = objection.stage == ARGUMENTS and " the structure " in objection.text
        is_made_anew = any(guard.check is Check.NEVER for guard in objection.failed)
        if is_made_anew:
            return math.inf
        return 64 if is_structure or objection.stage == SURROUNDINGS else 100

    def objection(self, call: Call) -> Objection | None:
        trace, sizes = self.trace, Sizes()
        for name, was, now in zip(
            trace.structure.keys, trace.structure.children, call.structure.children, strict=True
        ):
            if was != now or not _same_keys(was, now):
                return Objection(ARGUMENTS, name, f"{name} has the structure {now}, not {was}")
        for leaf, pattern, name in zip(call.leaves, trace.patterns, call.names, strict=False):
            if not matches(leaf, pattern, sizes, name):
                return _mismatch(ARGUMENTS, name, pattern_of(leaf, name), pattern)
        found = _evaluation(call)
        if failed := found.failed(self.guards):
            text = _change(failed[0], found.value(failed[0].subject or failed[0].source))
            return Objection(SURROUNDINGS, failed[0].label, text, failed=tuple(failed))
        leaves = list(call.leaves)
        for source, pattern in zip(self.captured, trace.patterns[len(leaves) :], strict=True):
            if (value := found.value(source)) is Evaluation.GONE:
                return Objection(SURROUNDINGS, source.label, f"{source.label} has gone")
            if not matches(value, pattern, sizes, source.label):
                return _mismatch(
                    SURROUNDINGS, source.label, pattern_of(value, source.label), pattern
                )
            leaves.append(value)
        return self._value_objection(leaves, sizes) if trace.expected else None

    def _value_objection(self, leaves: list[Any], sizes: Sizes) -> Objection | None:
        trace, guard = self.trace, ValueGuard(self.trace)
        names = leaf_names(trace.structure) + [source.label for source in self.captured]
        triples = zip(names, leaves, trace.patterns, strict=True)
        inputs = [*sizes.values.items(), *((n, x) for n, x, p in triples if isinstance(p, Data))]
        used = dict(inputs[position] for position in guard.positions)
        if guard(*used.values()):
            return None
        shown = ", ".join(f"{name} is {value!r}" for name, value in used.items())
        return Objection(VALUES, ", ".join(used), f"{shown}, and {self.needs} needs the value")

    def serves_specs(self, call: Call, patterns: Sequence[Pattern]) -> bool:
        """Whether it was traced for just these patterns, and nothing outside has changed."""
        return (
            self.trace.structure == call.structure
            and not self.trace.expected
            and all(map(_same_pattern, self.trace.patterns, patterns))
            and not self.failed_guards(call)
        )


def _evaluation(call: Call) -> Evaluation:
    return Evaluation(call.examples, call.converted().values())


def _same_keys(first: Structure, second: Structure) -> bool:
    """Equal structures can still differ in the types of their keys."""
    inner = map(_same_keys, first.children, second.children)
    return same_value(first.keys, second.keys) and all(inner)


def _same_pattern(first: Pattern, second: Pattern) -> bool:
    if isinstance(first, Data | Outer) or isinstance(second, Data | Outer):
        return first == second or (isinstance(first, Outer) and isinstance(second, Outer))
    return same_value(first.value, second.value)


def _mismatch(stage: int, name: str, now: Pattern, was: Pattern) -> Objection:
    is_endless = True
    if isinstance(now, Data) and isinstance(was, Data):
        is_endless = (now.kind, now.dtype, len(now.shape)) == (was.kind, was.dtype, len(was.shape))
    return Objection(stage, name, f"{name} is {show(now)}, not {show(was)}", is_endless)


def _change(guard: Guard, value: Any) -> str:
    label = guard.label
    if guard.check is Check.NEVER:
        return f"{label} gives something new on every call"
    if guard.check is Check.ORDER:
        return f"{label} has another layout, which decides whether a reshape is a view"
    if value is Evaluation.GONE:
        return f"{label} has gone"
    if guard.subject:
        return f"{label} has appeared"
    if guard.check is Check.LACKS_ALL:
        return f"{label} changed: {label}.{min(guard.operands[0] & value.keys())} has appeared"
    if guard.source.is_attribute("__dict__"):
        return f"{label} changed"
    if guard.shown and brief(value) != guard.shown and guard.check is not Check.DISTINCT:
        return f"{label} is {brief(value)}, not {guard.shown}"
    is_data = isinstance(value, np.ndarray | list | dict | set)
    return f"{'the contents of ' * is_data}{label} changed"


def example_of(leaf: Any) -> Any:
    data = as_data(leaf)
    if is_string_list(leaf):
        return [b""] * len(leaf)
    if is_number_list(leaf):
        return [type(leaf[0])()] * len(leaf)
    if isinstance(leaf, np.ndarray) and holds_strings(leaf):
        return np.broadcast_to(np.array(b"", object), leaf.shape)
    if isinstance(leaf, np.ndarray) and data:
        return np.ndarray(leaf.shape, data.dtype, np.zeros(1, data.dtype), strides=(0,) * leaf.ndim)
    return leaf if data or is_string(leaf) else None
