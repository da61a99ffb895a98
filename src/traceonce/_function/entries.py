"""A trace with its guards, and the reasons for which it turns a call down."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from traceonce._errors import TraceError
from traceonce._frontend.capture import reads
from traceonce._frontend.capture.places import MISSING, Place
from traceonce._frontend.capture.reads import Reads, brief
from traceonce._function import dispatch
from traceonce._function.arguments import Call, leaf_names
from traceonce._function.following import FollowedCall, GraphCall
from traceonce._function.leaves import Sizes, as_data, is_in_c_order, matches, pattern_of, show
from traceonce._function.programs import Program, Runnable, Stateful, ValueGuard
from traceonce._function.strings import is_string_list
from traceonce._function.traces import Data, FunctionTrace, Outer, Pattern
from traceonce._graph.strings import holds_strings, is_string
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
    places: tuple[Place, ...] = ()


@dataclass(eq=False)
class Entry:
    trace: FunctionTrace
    jit_compile: bool
    number: int = 0
    """Which run of the body made it."""
    loose: frozenset[str] = frozenset()
    """The parameters for which a signature lets Python's numbers pass for NumPy's."""
    reads: Reads = field(default_factory=dict)
    captured: tuple[Place, ...] = ()
    """Where the inputs that follow the arguments come from."""
    examples: Sequence[Any] = ()
    """For each argument leaf that is data, a value of the same shape that holds no memory."""
    needs: str = ""
    """What asked for the values that are guarded."""
    is_declared: bool = False
    """Whether the user chose its sizes, with specs."""

    @functools.cached_property
    def _pure(self) -> Program:
        return Program(self.trace.graph, {}, jit_compile=self.jit_compile)

    @functools.cached_property
    def _program(self) -> Runnable:
        trace, program = self.trace, self._pure
        if trace.written:
            program = Program(trace.graph, trace.written_results, jit_compile=self.jit_compile)
        return Stateful(program, trace) if trace.variables else program

    @functools.cached_property
    def _as_step(self) -> GraphCall:
        return GraphCall(self.trace.graph)

    @functools.cached_property
    def attempt(self) -> Callable[..., Any]:
        return dispatch.attempt(self.trace, self.reads, self.captured, self._program, self.loose)

    def serve(self, call: Call, attempt: Callable[..., Any] | None = None) -> Any:
        """The result, which any open tapes see being made, or NotImplemented."""
        attempt = attempt or self.attempt
        if open_spans():
            return FollowedCall(call, self.trace, self._pure, self._as_step).serve(attempt)
        return call.run(self.trace, attempt)

    def run_once(self, call: Call) -> Any:
        """Serve the call that it was made for, even if the body has changed what it read."""
        result = self.serve(call)
        if result is NotImplemented:
            paths = self._paths
            attempt = dispatch.attempt(self.trace, paths, self.captured, self._program, self.loose)
            result = self.serve(call, attempt)
        if result is NotImplemented:
            raise TraceError("data that the function captured was replaced while it was traced")
        return result

    def arguments(self, call: Call) -> list[Any]:
        """What the graph would be passed for a call that it serves."""
        trace, values = self.trace, reads.evaluate(self._paths, call.leaves)[0]
        leaves = zip([*call.leaves, *map(values.get, self.captured)], trace.patterns, strict=True)
        data = [leaf for leaf, pattern in leaves if isinstance(pattern, Data)]
        return [*data, *[True] * trace.has_effects, *Access(trace.variables).snapshot()]

    @property
    def _paths(self) -> Reads:
        """The reads that lead to captured data, with no test of what is on the way."""
        needed = {each for place in self.captured for each in place.lineage()}
        return {place: reads.ANYTHING for place in self.reads if place in needed}

    def is_outdated_by(self, objection: Objection) -> bool:
        """Whether what has changed is unlikely to change back, so that it only takes up room."""
        if any(isinstance(p, Outer) and p.reference() is None for p in self.trace.patterns):
            return True  # It would keep the variables of that object alive.
        changed = (self.reads[place] for place in objection.places)
        return any(read.is_array or read is reads.UNREPEATABLE for read in changed)

    def objection(self, call: Call) -> Objection | None:
        trace, sizes = self.trace, Sizes()
        for name, was, now in zip(
            trace.structure.keys, trace.structure.children, call.structure.children, strict=True
        ):
            if was != now:
                return Objection(ARGUMENTS, name, f"{name} has the structure {now}, not {was}")
        for leaf, pattern, name in zip(call.leaves, trace.patterns, call.names, strict=False):
            if not matches(leaf, pattern, sizes, name):
                return _mismatch(ARGUMENTS, name, pattern_of(leaf, name), pattern)
        values, changed = reads.evaluate(self.reads, call.leaves)
        if changed:
            place = changed[0]
            text = _change(place, self.reads[place], values.get(place, MISSING))
            return Objection(SURROUNDINGS, place.label, text, places=tuple(changed))
        for place, pattern in zip(self.captured, trace.patterns[len(call.leaves) :], strict=True):
            if not matches(values[place], pattern, sizes, place.label):
                found = pattern_of(values[place], place.label)
                return _mismatch(SURROUNDINGS, place.label, found, pattern)
        leaves = [*call.leaves, *(values[place] for place in self.captured)]
        return self._value_objection(leaves, sizes) if trace.expected else None

    def _value_objection(self, leaves: list[Any], sizes: Sizes) -> Objection | None:
        trace, guard = self.trace, ValueGuard(self.trace)
        names = leaf_names(trace.structure) + [place.label for place in self.captured]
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
            and not reads.evaluate(self.reads, call.leaves)[1]
        )


def _same_pattern(first: Pattern, second: Pattern) -> bool:
    if isinstance(first, Data | Outer) or isinstance(second, Data | Outer):
        return first == second or (isinstance(first, Outer) and isinstance(second, Outer))
    return reads.same_value(first.value, second.value)


def _mismatch(stage: int, name: str, now: Pattern, was: Pattern) -> Objection:
    is_endless = True
    if isinstance(now, Data) and isinstance(was, Data):
        is_endless = (now.kind, now.dtype, len(now.shape)) == (was.kind, was.dtype, len(was.shape))
    return Objection(stage, name, f"{name} is {show(now)}, not {show(was)}", is_endless)


def _change(place: Place, read: reads.Read, value: Any) -> str:
    if read is reads.UNREPEATABLE:
        return f"{place.label} gives something new on every call"
    if any(operand is is_in_c_order for operand in read.operands):
        return f"{place.label} has another layout, which decides whether a reshape is a view"
    if value is MISSING:
        return f"{place.label} has gone"
    if brief(value) != read.shown:
        return f"{place.label} is {brief(value)}, not {read.shown}"
    is_data = isinstance(value, np.ndarray | list | dict | set)
    return f"{'the contents of ' * is_data}{place.label} changed"


def example_of(leaf: Any) -> Any:
    data = as_data(leaf)
    if is_string_list(leaf):
        return [b""] * len(leaf)
    if isinstance(leaf, np.ndarray) and holds_strings(leaf):
        return np.broadcast_to(np.array(b"", object), leaf.shape)
    if isinstance(leaf, np.ndarray) and data:
        return np.broadcast_to(data.dtype.type(0), leaf.shape)
    return leaf if data or is_string(leaf) else None
