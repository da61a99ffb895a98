"""What the derivative of a solution or of an integral gains where the function jumps."""

from __future__ import annotations

from collections.abc import Sequence

from traceonce._ir.graph.core_ops import constant, from_size
from traceonce._ir.graph.node import Node, Tangent
from traceonce._ir.graph.types import FLOAT64
from traceonce._ir.ops.control import map_rows
from traceonce._ir.ops.elementwise import absolute, equal, not_equal
from traceonce._ir.ops.reductions import reduce
from traceonce._ir.ops.shaping import EmptyBuffer, Iota
from traceonce._records import record
from traceonce._solvers.closures import Closure
from traceonce._solvers.graphs import (
    EPSILON,
    State,
    all_of,
    any_of,
    extent,
    first_rows,
    float64,
    frozen,
    integer,
    probe_direction,
    repeat,
    row,
    stack,
    when,
    with_row,
)
from traceonce._solvers.integrate.runge_kutta import Point, Step
from traceonce._solvers.switches import Switches, bracket, differ, first_index

_SHORT = 1e-9
"""The length of a step across a jump, relative to the time since the start."""
_SLACK = 1000
"""By rounding, a replay may meet the jump in a neighbouring step, which is somewhat longer."""
_LEAST_JUMP = 1e-6
"""Relative to the slope. A switch that changes it by less is a kink."""
_MOST_JUMPS = 1_000_000


@record
class Jumps:
    """The switches of a right-hand side, between the times `t0` and `t1`.

    The steps of a derivative shrink until a jump lies in one of next to no length. That step then
    moves with the jump: the state flows up to the new time, takes the step, and flows back. The
    move is zero, so it changes only derivatives, and those are exact to the second order.
    """

    switches: Switches
    t0: Node
    t1: Node

    def _resolution(self, t: Node) -> Node:
        return frozen(256 * EPSILON * (absolute(t) + absolute(self.t1 - self.t0)))

    def _short(self, t: Node) -> Node:
        return frozen(_SHORT * absolute(t - self.t0)) + self._resolution(t)

    def is_too_long(self, rhs: Closure, start: Point, h: Node, y: Node, slope: Node) -> Node:
        """Whether the slope jumps on the straight line to `y`, in a step that is not yet short."""
        width = self._short(start.t) / absolute(h)
        least = _LEAST_JUMP * (absolute(start.slope) + absolute(slope))
        return self._has_jump(rhs, start, h, y, width, least, width < 1)

    def has_any(
        self, function: Closure, start: Point, h: Node, y: Node, floor: Node, is_wanted: Node
    ) -> Node:
        """Whether a function jumps by more than `floor` on the straight line to `y`."""
        size = absolute(function(start.t, start.y)) + absolute(function(start.t + h, y))
        width = self._resolution(start.t) / absolute(h)
        return self._has_jump(function, start, h, y, width, _LEAST_JUMP * size + floor, is_wanted)

    def _has_jump(
        self,
        rhs: Closure,
        start: Point,
        h: Node,
        y: Node,
        width: Node,
        least: Node,
        is_wanted: Node,
    ) -> Node:
        switches = self.switches.on(rhs.captured)

        def at(fraction: Node) -> Sequence[Node]:
            return start.t + fraction * h, start.y + fraction * (y - start.y)

        first = switches.levels(start.t, start.y)
        flips = differ(first, switches.levels(start.t + h, y)) & is_wanted

        def inspect(state: State) -> State:
            is_next = equal(Iota(flips.shape[0])(), first_index(state["flips"]))

            def has_flipped(fraction: Node) -> Node:
                return any_of(is_next & not_equal(first, switches.levels(*at(fraction))))

            near, far = (rhs(*at(x)) for x in bracket(has_flipped, float64(0), float64(1), width))
            return {
                "flips": state["flips"] & ~is_next,
                "jumps": any_of(absolute(far - near) > least),
            }

        def goes_on(state: State) -> Node:
            return any_of(state["flips"]) & ~state["jumps"]

        return repeat(goes_on, inspect, {"flips": flips, "jumps": constant(False)})["jumps"]

    def is_crossed(self, rhs: Closure, start: Point, h: Node, step: Step) -> Node:
        """Whether a step is short, and has a switch in it."""
        flips = self.switches.on(rhs.captured).flips((start.t, start.y), (start.t + h, step.y))
        return (absolute(h) <= _SLACK * self._short(start.t)) & any_of(flips)

    def moved(self, rhs: Closure, start: Point, h: Node, step: Step) -> Step:
        """The same step, which follows any jump in it.

        If two switches coincide but move apart, its error gets a derivative that no step can meet.
        """
        switches = self.switches.on(rhs.captured)
        before, after = (start.t, start.y), (start.t + h, step.y)

        def flow(t: Node, y: Node, slope: Node, time: Node) -> Node:
            return (0.5 * time) * (slope + rhs(t + time, y + time * slope))

        def follow() -> State:
            crossing = switches.crossing(before, after, (float64(1), start.slope))
            delay = crossing.first(delays := crossing.delays(*before))
            ahead = start.y + flow(*before, start.slope, delay)
            delay += crossing.first(crossing.delays(start.t + delay, ahead))
            t, y = after[0] + delay, step.y + flow(*before, start.slope, delay)
            y += flow(t, y, rhs(t, y), -delay)
            doubt = frozen(step.slope - start.slope) * crossing.disagreement(delays)
            return {"y": y, "slope": rhs(after[0], y), "error": step.errors[0] + doubt}

        state = {"y": step.y, "slope": step.slope, "error": step.errors[0]}
        y, slope, error = when(self.is_crossed(rhs, start, h, step), follow, state).values()
        return step._replace(y=y, slope=slope, errors=[error, *step.errors[1:]])


def gain_at_jumps(
    function: Closure, switches: Switches, moves: Sequence[Tangent], places: Node, is_wanted: Node
) -> tuple[Node, Node]:
    """The sum of each jump of an integrand times its speed, and whether that could be found.

    The jumps are sought between rising `places`, as what the function captures `moves`.
    """
    brackets, is_complete = _brackets(switches.levels.without_derivatives(), places, is_wanted)
    pairs = enumerate(zip(function.captured, moves, strict=True))
    probe = [None if move is None else probe_direction(frozen(x), at) for at, (x, move) in pairs]

    def gain(rows: list[Node]) -> list[Node]:
        near, far, surfaces = row(rows[0], 0), row(rows[0], 1), switches.surfaces
        crossing = switches.crossing([near], [far], [float64(1)])
        delay = crossing.first(crossing.delays(near))
        near, far = near + delay, far + delay

        def speeds(moves: Sequence[Tangent]) -> Node:
            rates = surfaces.tangent([near], [float64(1)])
            return crossing.per_rate(surfaces.tangent([near], [None], moves), rates)

        jump, probed = function(near) - function(far), speeds(probe)
        is_shared = absolute(crossing.disagreement(probed)) <= 1e-9 * absolute(
            crossing.first(probed)
        )
        is_kink = absolute(jump) <= _LEAST_JUMP * absolute(function(near)) + 1e-9
        return [jump * crossing.first(speeds(moves)), all_of(is_shared | is_kink)]

    # Apart, since reverse mode takes all the results of a map for tangents.
    (gains,) = map_rows(lambda rows: gain(rows)[:1], [brackets], brackets.shape[0])
    (are_known,) = map_rows(lambda rows: gain(rows)[1:], [brackets], brackets.shape[0])
    return reduce(gains, "add", [0]), is_complete & all_of(are_known)


def _brackets(levels: Closure, places: Node, is_wanted: Node) -> tuple[Node, Node]:
    """Rows of two close places between which a level changes, and whether those are all."""

    def advance(state: State) -> State:
        left, right = state["left"], row(places, state["next"])
        first = levels(left)

        def has_flipped(x: Node) -> Node:
            return any_of(differ(first, levels(x)))

        def record() -> State:
            near, far = bracket(
                has_flipped, left, right, 1e-13 * (absolute(left) + absolute(right))
            )
            found = with_row(state["found"], state["count"], stack([near, far]))
            return {"found": found, "count": state["count"] + 1, "left": far, "next": state["next"]}

        return when(has_flipped(right), record, state | {"left": right, "next": state["next"] + 1})

    def goes_on(state: State) -> Node:
        has_more = state["next"] < from_size(places.shape[0])
        return is_wanted & has_more & (state["count"] < _MOST_JUMPS)

    state = {"found": EmptyBuffer(FLOAT64, (2,))(), "count": integer(0)}
    last = repeat(goes_on, advance, state | {"left": row(places, 0), "next": integer(1)})
    return first_rows(last["found"], extent(last["count"])), last["count"] < _MOST_JUMPS
