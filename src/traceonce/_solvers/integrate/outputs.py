"""Solves an ODE, and records what the caller asked for: steps, samples, interpolants and events."""

from __future__ import annotations

import math
from collections.abc import Sequence

from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import constant
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import FLOAT64, INT64
from traceonce._ir.ops.elementwise import absolute, convert, equal, hypot, maximum, where
from traceonce._ir.ops.integrals import Problem, Trajectory
from traceonce._ir.ops.shaping import EmptyBuffer, concatenate, full, iota, slice_axis
from traceonce._solvers.closures import Closure
from traceonce._solvers.graphs import (
    State,
    extent,
    first_rows,
    float64,
    frozen,
    integer,
    row,
    stack,
    when,
    with_row,
)
from traceonce._solvers.integrate.events import Crossings, Event
from traceonce._solvers.integrate.interpolants import Interpolant
from traceonce._solvers.integrate.methods import method_named
from traceonce._solvers.integrate.rosenbrock import Rosenbrock
from traceonce._solvers.integrate.stepping import Attempt, march


class Solution:
    """One run of the adaptive loop. What it records but nothing reads is dropped as dead code.

    `function` gives the slope and then the events, each of which has a direction and a terminal
    count in `events`. A complex state is its real parts followed by its imaginary ones. The run
    gives up after `patience` attempts in a row that reach none of the `times`.
    """

    def __init__(
        self,
        function: Closure,
        method: str,
        problem: Problem,
        times: Node | None,
        *,
        events: Sequence[tuple[Node, int]] = (),
        is_dense: bool = False,
        is_complex: bool = False,
        patience: Node | None = None,
    ) -> None:
        self._function, self._name, self._given, self._times = function, method, problem, times
        self._is_dense, self._is_complex, self._patience = is_dense, is_complex, patience
        fixed = function.without_derivatives()
        self._problem = Problem(*map(frozen, problem))
        self._method = method_named(method, fixed.result(0), problem.y0.shape[0])
        self._events = [
            Event(f"event{at}", fixed.result(at), frozen(direction), terminal)
            for at, (direction, terminal) in enumerate(events, 1)
        ]
        # No time is ever due once the NaN is next.
        ahead = [] if times is None else [frozen(times)]
        self._queue = concatenate([*ahead, stack([float64(math.nan)])], 0)
        self._last = last = march(
            self._method, self._problem, self._scale, self._observe, self._carries()
        )
        self.stops = last["stops"] if events else constant(False)
        """Whether a terminal event has ended the run."""
        if patience is not None:
            self.stops &= last["idle"] <= patience
        self.success = last["arrived"] | self.stops
        self.sampled, self.factorizations = last["sampled"], last["factorizations"]
        self._end = last["reached"]

    def _scale(self, state: State, end: Node, after: Node) -> Node:
        before, rtol, atol = state["y"], self._problem.rtol, self._problem.atol
        if not self._is_complex:
            return atol + rtol * maximum(absolute(before), absolute(after))
        half = before.shape[0] // 2
        size = maximum(
            *(hypot(*(slice_axis(y, 0, at, half) for at in (0, half))) for y in (before, after))
        )
        return (atol + rtol * concatenate([size, size], 0)) * math.sqrt(0.5)

    def _carries(self) -> State:
        problem, shape = self._problem, self._problem.y0.shape
        own = dict.fromkeys(("sampled", "interpolated", "idle"), integer(0))
        own |= {"reached": problem.t0, "final": problem.y0, "next": row(self._queue, 0)}
        if self._times is None or self._is_dense:
            own["starts"] = EmptyBuffer(FLOAT64, ())()
        if self._times is None:
            own["states"] = EmptyBuffer(FLOAT64, shape)()
        else:
            own["samples"] = full((*self._times.shape, *shape), math.nan, FLOAT64)
        if self._is_dense:
            own["ends"] = EmptyBuffer(FLOAT64, ())()
            own["table"] = EmptyBuffer(FLOAT64, (self._method.degree + 1, *shape))()
        for event in self._events:
            own |= event.carries(problem)
        return own

    def _observe(self, attempt: Attempt, state: State) -> State:
        start, is_accepted, direction = attempt.start, attempt.is_accepted, self._problem.direction
        crossings = Crossings(self._events, attempt, state)
        names = ["sampled", "interpolated", "next", "samples", "ends", "table", "stops"]
        names += [name for event in self._events for name in (event.count, event.rows)]
        kept = {name: state[name] for name in names if name in state}
        if self._events:
            kept |= {"reached": attempt.end, "final": attempt.step.y}

        def look_inside() -> State:
            coefficients = self._method.coefficients(start, attempt.end - start.t, attempt.step)
            interpolant = Interpolant(start.t, attempt.end, [start.y, *coefficients])
            found, end = {"interpolated": state["interpolated"] + 1}, attempt.end
            if self._events:
                recorded, stops, end = crossings.record(interpolant, direction)
                final = where(stops, interpolant(end), attempt.step.y)
                found |= recorded | {"stops": stops, "reached": end, "final": final}
            if self._is_dense:
                found["ends"] = with_row(state["ends"], state["steps"], attempt.end)
                found["table"] = with_row(
                    state["table"], state["steps"], stack(interpolant.coefficients)
                )
            if self._times is not None:
                found |= interpolant.sample(self._queue, end, direction, state)
            return found

        is_due = direction * (state["next"] - attempt.end) <= 0
        if self._is_dense or self._events or self._times is not None:
            kept = when(is_accepted & (is_due | crossings.any | self._is_dense), look_inside, kept)
        for name, after in (("reached", attempt.end), ("final", attempt.step.y)):
            kept[name] = where(is_accepted, kept.get(name, after), state[name])
        for name, value in (("starts", start.t), ("states", start.y)):
            if name in state:
                kept[name] = with_row(state[name], state["steps"], value)
        if self._patience is not None:
            kept["idle"] = where(is_accepted & is_due, 0, state["idle"] + 1)
            kept["stops"] |= kept["idle"] > self._patience
        return kept | crossings.values

    @property
    def evaluations(self) -> Node:
        """How often SciPy's method, or our stiff one, has called the right-hand side."""
        method, last, problem = self._method, self._last, self._problem
        count = 1 + convert(equal(problem.first_step, 0), INT64)
        count += last["attempts"] * method.evaluations
        count += last["interpolated"] * method.evaluations_to_interpolate
        count += self.factorizations * (Rosenbrock.evaluations - method.evaluations)
        return where(equal(problem.t0, problem.t1), 1, count)

    def arguments(self) -> list[Node]:
        """What a `Trajectory` takes after its states and their times."""
        problem = self._given._replace(t1=self._end)
        return [self.success, self._last["attempts"], *problem, *self._function.captured]

    def op(self, event: int = 0) -> Trajectory:
        count = 1 + len(self.arguments())
        return Trajectory("ode", 0, 1, count, 0, (), self._function.graph, self._name, event)

    def samples(self) -> Node:
        """The state at each of the `times`. Rows that were not reached are NaN."""
        assert self._times is not None
        return self.op()(self._last["samples"], self._times, *self.arguments())

    def steps(self) -> tuple[Node, Node]:
        """The time and the state at the start, and after each step."""
        times, count = self.mesh(), extent(self._last["steps"])
        before = first_rows(self._last["states"], count)
        states = concatenate([before, stack([self._last["final"]])], 0)
        return times, self.op()(states, times, *self.arguments())

    def mesh(self) -> Node:
        """The times that bound the steps. Only the first and the last have derivatives."""
        starts = first_rows(self._last["starts"], extent(self._last["steps"]))
        starts = where(equal(iota(starts.shape, 0), 0), self._given.t0, starts)
        end = where(self._last["arrived"] & ~self.stops, self._given.t1, self._end)
        for at, event in enumerate(self._events, 1):
            if event.terminal:
                count = self._last[event.count]
                rows = self._event_rows(at, sizes.maximum(extent(count), 1))
                time = row(row(rows, rows.shape[0] - 1), 0)
                end = where(count >= event.terminal, time, end)
        return concatenate([starts, stack([end])], 0)

    def interpolants(self) -> list[Node]:
        """Each step's start, end and coefficients. A run that failed at once has one, of zeros."""
        count = sizes.maximum(extent(self._last["steps"]), 1)
        return [first_rows(self._last[name], count) for name in ("starts", "ends", "table")]

    def events(self) -> list[Node]:
        """For each event, a row for each occurrence: its time, and then the state."""
        counts = (extent(self._last[event.count]) for event in self._events)
        return [self._event_rows(at, count) for at, count in enumerate(counts, 1)]

    def _event_rows(self, at: int, count: sizes.Size) -> Node:
        rows = first_rows(self._last[self._events[at - 1].rows], count)
        return self.op(at)(rows, full((0,), 0, FLOAT64), *self.arguments())
