"""Finds the zeros of event functions within a step, and which of them ends the integration."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

from traceonce._ir.graph.core_ops import constant
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import SMALL
from traceonce._ir.graph.types import FLOAT64, INT64
from traceonce._ir.ops.control import scan
from traceonce._ir.ops.elementwise import convert, equal, where
from traceonce._ir.ops.integrals import Problem
from traceonce._ir.ops.shaping import EmptyBuffer, concatenate, full
from traceonce._records import record
from traceonce._solvers.closures import Closure
from traceonce._solvers.graphs import State, float64, integer, stack, when, with_row
from traceonce._solvers.integrate.interpolants import Interpolant
from traceonce._solvers.integrate.stepping import Attempt

_BISECTIONS = 60
"""Enough to narrow a step down to the last bit."""


@record
class Event:
    """An event function. It carries its last value, a count, and rows of time and state."""

    name: str
    function: Closure
    direction: Node
    terminal: int
    """The occurrence that ends the integration, or 0."""

    @property
    def value(self) -> str:
        return f"{self.name}.value"

    @property
    def count(self) -> str:
        return f"{self.name}.count"

    @property
    def rows(self) -> str:
        return f"{self.name}.rows"

    def carries(self, problem: Problem) -> State:
        shape = (1 + problem.y0.shape[0],)
        is_bounded = 0 < self.terminal < SMALL  # An array, unlike a buffer, can go on lanes.
        rows = full((self.terminal, *shape), 0, FLOAT64) if is_bounded else None
        return {
            self.value: self.function(problem.t0, problem.y0),
            self.count: integer(0),
            self.rows: EmptyBuffer(FLOAT64, shape)() if rows is None else rows,
        }


class Crossings:
    """The events that change sign in one attempt."""

    def __init__(self, events: Sequence[Event], attempt: Attempt, state: State) -> None:
        self._events, self._state = events, state
        self.values: State = {}
        """Each function's value at the start of the next attempt."""
        self._crosses: list[Node] = []
        for event in events:
            old = state[event.value]
            # A rejected step may leave the function's domain.
            t = where(attempt.is_accepted, attempt.end, attempt.start.t)
            new = event.function(t, where(attempt.is_accepted, attempt.step.y, attempt.start.y))
            rises = (old <= 0) & (new >= 0) & (event.direction >= 0)
            falls = (old >= 0) & (new <= 0) & (event.direction <= 0)
            self._crosses.append(rises | falls)
            self.values[event.value] = new

    @property
    def any(self) -> Node:
        return functools.reduce(operator.or_, self._crosses, constant(False))

    def record(self, interpolant: Interpolant, direction: Node) -> tuple[State, Node, Node]:
        """The events' new carries, whether one is terminal, and the time at which the step ends."""
        state, events = self._state, self._events
        roots = [self._root(*pair, interpolant) for pair in zip(events, self._crosses, strict=True)]
        cut, last = float64(math.inf), integer(len(events))
        for index, (event, crosses, root) in enumerate(
            zip(events, self._crosses, roots, strict=True)
        ):
            if event.terminal:
                ends = crosses & (state[event.count] + 1 >= event.terminal)
                ends &= direction * root < cut
                cut, last = where(ends, direction * root, cut), where(ends, index, last)
        changed: State = {}
        for index, (event, crosses, root) in enumerate(
            zip(events, self._crosses, roots, strict=True)
        ):
            place = direction * root
            counts = crosses & ((place < cut) | (equal(place, cut) & (last >= index)))
            found = concatenate([stack([root]), interpolant(root)], 0)
            changed[event.rows] = with_row(state[event.rows], state[event.count], found)
            changed[event.count] = state[event.count] + convert(counts, INT64)
        stops = last < len(events)
        return changed, stops, where(stops, direction * cut, interpolant.end)

    def _root(self, event: Event, crosses: Node, interpolant: Interpolant) -> Node:
        """The first time found on the far side of zero, by bisection."""
        first = self._state[event.value]

        def halve(bracket: list[Node], _: list[Node]) -> list[Node]:
            near, far = bracket
            middle = near + 0.5 * (far - near)
            value = event.function(middle, interpolant(middle))
            is_near = where(first > 0, value > 0, value < 0)
            return [where(is_near, middle, near), where(is_near, far, middle)]

        def bisect() -> State:
            return {"root": scan(halve, [interpolant.start, interpolant.end], [], _BISECTIONS)[1]}

        return when(crosses & ~equal(first, 0), bisect, {"root": interpolant.start})["root"]
