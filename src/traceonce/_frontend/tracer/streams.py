"""The NumPy and Python generators that one trace draws from.

A generator that the body seeds with a constant is drawn from while tracing, for as long as the
draws stay out of traced loops and branches. Each stream has a storage with the number of the state
that tracing has reached, or `LIVE`. Being a storage, it follows branches and loops, and is undone
with them. The first draw at run time restores that state, and leaves the stream live.
"""

from __future__ import annotations

import copy
import enum
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from traceonce._backends.cpu.runtime.random_state import (
    bit_generator_of,
    family_of,
    get_state,
    set_state,
    state_offset,
)
from traceonce._backends.cpu.runtime.random_streams import StreamPlan, is_reentrant
from traceonce._frontend.tracer.diagnostics import Diagnostics
from traceonce._frontend.tracer.storage import Storage
from traceonce._frontend.tracer.writes import WriteTracker
from traceonce._ir.graph.core_ops import Constant, Parameter, literal, results
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node, Scope, current_trace
from traceonce._ir.graph.types import SIZE
from traceonce._ir.ops.effects.callbacks import PythonOp
from traceonce._ir.ops.effects.draws import (
    GENERATOR,
    LIVE,
    PYTHON,
    Draw,
    NewStream,
    RestoreStream,
    StreamOp,
    has_replay,
)

NOT_CONSTANT = "this draws from a NumPy or Python generator when it runs. Use a to.random.Generator"


class DrawPolicy(enum.Enum):
    """What a trace may do with NumPy's and Python's generators."""

    LIVE = enum.auto()
    """The program may draw from them."""
    CONSTANT = enum.auto()
    """Every draw is made while tracing, even if that unrolls a loop."""
    DETACHED = enum.auto()
    """The same, and the program does not even set an outer generator that the body seeds."""


@dataclass(eq=False)
class StreamState:
    """A generator's state that is known while tracing. Draws in its scope advance it in place."""

    generator: Any
    scope: Scope
    saved: Any = None
    """A copy, once the program may start from it. Further draws then need a new state."""


@dataclass(eq=False)
class TracedStream:
    """One generator in one trace."""

    number: int
    generator: Any
    """The object that the body holds. An outer one is never drawn from while tracing."""
    family: str
    is_outer: bool
    pending: Storage
    """Holds the number of the state that the next draw starts from, or `LIVE`."""
    states: list[StreamState] = field(default_factory=list)
    is_used: bool = False
    """Whether the program draws from it or seeds it."""


class TracedStreams:
    """The generators of one trace. A stream is *live* once only the program knows its state."""

    def __init__(
        self, token: Storage, writes: WriteTracker, diagnostics: Diagnostics, policy: DrawPolicy
    ) -> None:
        self._token, self._writes, self._diagnostics = token, writes, diagnostics
        self._policy, self._scope = policy, token.scope
        self.address = Node(Parameter(SIZE), (), SIZE, self._scope, None)
        """The hidden parameter, which is the address of the call's `StreamTable`."""
        self._position = _storage(0, self._scope)
        self.all: list[TracedStream] = []
        self._made: dict[int, TracedStream] = {}
        self._states: list[StreamState] = []

    def outer(self, generator: Any) -> TracedStream:
        """The stream of a generator from outside the function, which is added at its first use."""
        found = (each for each in self.all if each.is_outer and each.generator is generator)
        return next(found, None) or self._add(generator, is_outer=True)

    def made(self, generator: Any) -> TracedStream | None:
        """The stream of a generator or bit generator, if the body created that."""
        return self._made.get(id(bit_generator_of(generator)))

    def expect_current(self, generators: Iterable[Any]) -> None:
        """Refuse the body's own generators if their objects lag behind the program's draws."""
        for stream in filter(None, map(self.made, generators)):
            if self.concrete_generator(stream) is not stream.generator:
                raise self._diagnostics.refusal(
                    "the state of this random generator is not known until the function runs, so "
                    "it can only be drawn from. Make it outside, and pass it in"
                )

    def add_seeded(self, generator: Any) -> TracedStream:
        """Add a generator that the body has just made from a constant."""
        stream = self._add(generator, is_outer=False)
        stream.pending.node = self._new_state(stream, generator)
        return stream

    def add_unseeded(self, placeholder: Any, make: Callable[..., Any], *seed: Node) -> TracedStream:
        """Add a generator that `make` creates in each call, from a traced seed or from none."""
        stream = self._add(placeholder, is_outer=False)
        self._emit(stream, NewStream(stream.number, make), *seed)
        return stream

    def _add(self, generator: Any, *, is_outer: bool) -> TracedStream:
        family = family_of(generator)
        assert family is not None
        pending = _storage(LIVE, self._scope if is_outer else current_trace().scope)
        self.all.append(TracedStream(len(self.all), generator, family, is_outer, pending))
        if not is_outer:
            self._made[id(bit_generator_of(generator))] = self.all[-1]
        return self.all[-1]

    def reseed(self, stream: TracedStream, generator: Any) -> None:
        """Continue a stream from the state of a generator that nothing else holds."""
        stream.is_used = True
        self._writes.write(stream.pending, self._new_state(stream, generator))

    def _new_state(self, stream: TracedStream, generator: Any) -> Node:
        stream.states.append(state := StreamState(generator, current_trace().scope))
        self._states.append(state)
        return _integer(len(self._states) - 1, state.scope)

    def concrete_generator(self, stream: TracedStream) -> Any:
        """A generator to draw from now, or None if the stream's state is not known here."""
        if (number := literal(stream.pending.node)) in (None, LIVE):
            return None
        state = self._states[number]
        if state.scope is not current_trace().scope:
            return None
        if state.saved is not None:
            set_state(state.generator, get_state(state.saved))
            self.reseed(stream, state.generator)
        return state.generator

    def draw(self, stream: TracedStream, op: StreamOp, *operands: Node) -> Node:
        """Emit a draw that is made at run time, and give its value."""
        if self._policy is not DrawPolicy.LIVE:
            raise self._diagnostics.refusal(NOT_CONSTANT)
        self._make_live(stream)
        return self._emit(stream, op, *operands)

    def _make_live(self, stream: TracedStream) -> None:
        if not stream.pending.scope.is_visible:
            raise self._diagnostics.refusal(
                "a random generator is used outside the branch or loop that made it"
            )
        if literal(stream.pending.node) != LIVE:
            for state in stream.states:
                state.saved = state.saved or copy.deepcopy(state.generator)
            self._emit(stream, RestoreStream(stream.number), stream.pending.node)
            self._writes.write(stream.pending, _integer(LIVE, stream.pending.scope))

    def _emit(self, stream: TracedStream, op: StreamOp, *operands: Node) -> Node:
        if stream.family != GENERATOR and state_offset(stream.family) is None:
            owner = "Python" if stream.family == PYTHON else "NumPy"
            raise self._diagnostics.refusal(
                f"a {stream.family} of this version of {owner} cannot be compiled"
            )
        token, stream.is_used = self._token, True
        after, position, value = results(
            op(token.node, self._position.node, self.address, *operands)
        )
        self._writes.write(token, after)
        self._writes.write(self._position, position)
        return value

    def finish(self) -> None:
        """Leave each outer generator that the body seeded in the state that it reached."""
        for stream in self.all:
            if stream.is_outer and self._policy is not DrawPolicy.DETACHED:
                self._make_live(stream)

    def plan(self, graph: Graph) -> StreamPlan:
        """What the runtime needs in order to run the graph's draws."""
        outer = tuple(stream.number for stream in self.all if stream.is_outer)
        # A loop's later iterations may start from a state that was made after its last draw.
        states = tuple(state.saved or copy.deepcopy(state.generator) for state in self._states)
        if calls_back := any(map(_runs_users_code, graph.walk())):
            self._expect_shareable(graph)
        can_fail = calls_back or any(node.can_fail for node in graph.walk())
        return StreamPlan(len(self.all), outer, states, has_replay(graph), can_fail)

    def _expect_shareable(self, graph: Graph) -> None:
        """Refuse outer generators that a callback of the user's could find out of date."""
        draws = (node.op for node in graph.walk() if isinstance(node.op, Draw))
        caching = {op.stream for op in draws if op.method == "gauss"}
        for stream in (each for each in self.all if each.is_outer):
            if stream.states or stream.number in caching or not is_reentrant(stream.generator):
                raise self._diagnostics.refusal(
                    "to.numpy_function cannot be compiled beside these random draws"
                )


def _runs_users_code(node: Node) -> bool:
    return isinstance(node.op, PythonOp) and not isinstance(node.op, StreamOp)


def _integer(value: int, scope: Scope) -> Node:
    """A constant that is not counted in the trace, so its loop can still be left to Python."""
    return Node(Constant(np.array(value, np.int64)), (), SIZE, scope, None)


def _storage(value: int, scope: Scope) -> Storage:
    storage = Storage(_integer(value, scope))
    storage.scope, storage.created_at = scope, -1
    return storage
