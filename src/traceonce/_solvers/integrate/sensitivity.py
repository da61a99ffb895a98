"""The derivative of a `Trajectory`, to the tolerance that was asked of the solution.

Small problems go to `variational.py`. For the others, a first pass chooses steps with a probe that
mixes all that is being differentiated. A second pass replays the accepted steps as a scan, and that
is differentiated. The steps do not depend on the tangents, so the result is linear in them and can
be transposed, and no rejected step enters it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from traceonce._ir.graph import sizes
from traceonce._ir.graph.closures import close, trace_body
from traceonce._ir.graph.core_ops import constant
from traceonce._ir.graph.node import Node, Tangent
from traceonce._ir.graph.types import FLOAT64, INT64
from traceonce._ir.ops.control import map_rows, scan
from traceonce._ir.ops.elementwise import (
    Surrogate,
    absolute,
    add_tangents,
    convert,
    equal,
    maximum,
    where,
)
from traceonce._ir.ops.integrals import Problem, Trajectory
from traceonce._ir.ops.shaping import (
    EmptyBuffer,
    concatenate,
    or_zeros,
    slice_axis,
    transpose,
)
from traceonce._solvers.closures import Closure
from traceonce._solvers.graphs import (
    State,
    column,
    each_row,
    extent,
    first_rows,
    float64,
    frozen,
    probe_direction,
    row,
    stack,
    total,
    with_row,
)
from traceonce._solvers.integrate.interpolants import interpolate
from traceonce._solvers.integrate.jumps import Jumps
from traceonce._solvers.integrate.methods import method_named
from traceonce._solvers.integrate.probing import Probed, differentiated
from traceonce._solvers.integrate.runge_kutta import Point
from traceonce._solvers.integrate.stepping import Attempt
from traceonce._solvers.integrate.variational import forward_sensitivities
from traceonce._solvers.switches import Switches


def trajectory_tangent(node: Node, tangents: Sequence[Tangent]) -> Tangent:
    op = node.op
    assert isinstance(op, Trajectory)
    (times, success, attempts), own, captured = op.split_problem(node.inputs)
    problem, function = Problem(*own), Closure(op.function, captured)
    (shift, _, _), (by_t0, _, by_y0, *_), moves = op.split_problem(tangents)
    rhs, states = function.result(0), node
    if op.event:
        times = row(transpose(node, (1, 0)), 0)
        states = slice_axis(node, 1, 1, problem.y0.shape[0])

    # To start later is to start from a state that has not yet moved.
    late = None if by_t0 is None else -rhs(problem.t0, problem.y0) * by_t0
    by_y0, moved = add_tangents([by_y0, late]), None
    if by_y0 is not None or any(each is not None for each in moves):
        covered = problem._replace(t1=where(success, problem.t1, problem.t0))
        given = [*moves, by_y0]
        if found := forward_sensitivities(op.method, rhs, covered, attempts, times, states, given):
            moved, is_solved = found
        else:
            active = [each is not None for each in given]
            replay = _Replay(op.method, rhs, covered, attempts, active)
            moved, is_solved = replay.tangents(times, by_y0, moves), replay.is_solved
            if replay.jumps and op.event:  # At a jump, the slope must be from their side of it.
                states += frozen(replay.states(times) - states)
        success &= is_solved
    if op.event and moved is not None:
        shift = _event_shift(function.result(op.event), rhs, times, states, moved, moves)
    if shift is not None:
        moved = add_tangents([moved, each_row(rhs, times, states) * column(shift)])
    if moved is None:
        return None
    if op.event:
        moved = concatenate([column(or_zeros(shift, times)), moved], 1)
    # Beyond the ends, an interpolant does not follow the equation.
    slack = 1e-9 * absolute(problem.t1 - problem.t0)
    is_inside = problem.direction * (times - problem.t0) >= -slack
    is_inside &= problem.direction * (problem.t1 - times) >= -slack
    return moved * column(where(success & is_inside, float64(1), math.nan))


def _event_shift(
    event: Closure, rhs: Closure, times: Node, states: Node, moved: Node, moves: Sequence[Tangent]
) -> Node:
    """How the times move to keep the event at zero, by the implicit function theorem."""
    rate = each_row(lambda t, y: event.tangent([t, y], [float64(1), rhs(t, y)]), times, states)
    (change,) = map_rows(
        lambda rows: [event.tangent(rows[:2], [None, rows[2]], moves)],
        [times, states, moved],
        times.shape[0],
    )
    return change * (-1 / rate)


class _Replay:
    """Steps that suit the derivative by the `active` ones of the captured values and `y0`."""

    def __init__(
        self, name: str, rhs: Closure, problem: Problem, attempts: Node, active: Sequence[bool]
    ) -> None:
        # A second derivative by a time needs a step of some length, even if the solution has none.
        beyond = problem.t0 + 1e-6 * maximum(absolute(problem.t0), 1)
        problem = problem._replace(t1=where(equal(problem.t0, problem.t1), beyond, problem.t1))
        self._name, self._rhs, self._problem, switches = name, rhs, problem, Switches.of(rhs)
        self.jumps = Jumps(switches, problem.t0, problem.t1) if switches else None
        ends, modes, self.is_solved, self._has_kink = _choose_steps(
            name, rhs, problem, self.jumps, attempts, active
        )
        starts = concatenate([stack([problem.t0]), slice_axis(ends, 0, 0, ends.shape[0] - 1)], 0)
        self._steps = [starts, ends, modes]

    def _table(self, rhs: Closure, y0: Node, slope: Node, *, is_flat: bool = False) -> list[Node]:
        """The interpolants. Any time in the step of a jump is after it, but for the initial one."""
        method, jumps = method_named(self._name, rhs, y0.shape[0]), self.jumps

        def advance(carries: list[Node], rows: list[Node]) -> list[Node]:
            start, h = Point(rows[0], carries[0], carries[1], rows[2]), rows[1] - rows[0]
            step = method.attempt(start, h)
            terms = [start.y, *method.coefficients(start, h, step)]
            if jumps:
                is_past = jumps.is_crossed(rhs, start, h, step) & ~equal(start.t, self._problem.t0)
                step = jumps.moved(rhs, start, h, step)
                rise = step.slope * (0 if is_flat else h)
                line = [step.y - rise, rise, *[float64(0)] * (len(terms) - 2)]
                terms = [where(is_past, *pair) for pair in zip(line, terms, strict=True)]
            return [step.y, step.slope, stack(terms)]

        return scan(advance, [y0, slope], self._steps, self._steps[0].shape[0])[2:]

    def _at(self, times: Node, table: Node) -> Node:
        return interpolate(self._steps[0], self._steps[1], table, times, self._problem.direction)

    def states(self, times: Node) -> Node:
        """The states, each on the same side of any jump as its tangent is."""
        rhs, (t0, _, y0, *_) = self._rhs, self._problem
        return self._at(times, self._table(rhs, y0, rhs(t0, y0), is_flat=True)[0])

    def tangents(self, times: Node, by_y0: Tangent, moves: Sequence[Tangent]) -> Node:
        rhs, (t0, _, y0, *_) = self._rhs, self._problem
        by_y0 = or_zeros(by_y0, y0)
        # Outside a loop, reverse mode takes every result of a branch that reads a tangent for a
        # tangent itself. So no value may come out of one here, and the first slope is found apart.
        (by_slope,) = map_rows(lambda _: [rhs.tangent([t0, y0], [None, by_y0], moves)], [], 1)
        values, along = [y0, rhs(t0, y0)], [by_y0, row(by_slope, 0)]
        found = self._at(times, differentiated(self._table, rhs, moves, values, along)[1][0])
        # The steps hold a kink in place, which spoils the higher derivatives alone.
        spoiler = where(self._has_kink, math.nan, float64(0))
        zero = Surrogate()(float64(0), spoiler * _total_of([*rhs.captured, t0, y0]))
        # After a failure there are no steps, and NaN must still reach all that they would read.
        return found + zero * _total_of([*moves, by_y0])


def _total_of(nodes: Sequence[Tangent]) -> Node:
    floats = (x for x in nodes if x is not None and x.dtype.kind == "f")
    return sum((total(convert(x, FLOAT64)) for x in floats), float64(0))


def _choose_steps(
    name: str,
    rhs: Closure,
    problem: Problem,
    jumps: Jumps | None,
    attempts: Node,
    active: Sequence[bool],
) -> tuple[Node, Node, Node, Node]:
    """The end and the mode of each step that suits state and probe, and whether they arrive.

    Also whether they cross a kink that moves.
    """
    rhs, problem = rhs.without_derivatives(), Problem(*map(frozen, problem))
    inputs = zip([*rhs.captured, problem.y0], active, strict=True)
    *moves, by_y0 = (
        probe_direction(x, at) if flag else None for at, (x, flag) in enumerate(inputs)
    )

    def observe(attempt: Attempt, state: State) -> State:
        found = stack([attempt.end, convert(attempt.start.mode, FLOAT64)])
        is_kink = _crosses_kink(rhs, moves, problem, jumps, attempt, state)
        mesh = with_row(state["mesh"], state["steps"], found)
        return {"mesh": mesh, "has_kink": state["has_kink"] | is_kink}

    own = {"mesh": EmptyBuffer(FLOAT64, (2,))(), "has_kink": constant(False)}
    both = problem._replace(y0=stack([problem.y0, or_zeros(by_y0, problem.y0)]))
    method = Probed(name, rhs, moves, jumps, problem.y0.shape[0])
    last = method.march(both, attempts, observe, own)
    count = sizes.maximum(extent(where(last["arrived"], last["steps"], 0)), 1)
    mesh = transpose(first_rows(last["mesh"], count), (1, 0))
    ends = where(last["arrived"], row(mesh, 0), problem.t0)
    return ends, convert(row(mesh, 1), INT64), last["arrived"], last["has_kink"]


def _crosses_kink(
    rhs: Closure,
    moves: Sequence[Tangent],
    problem: Problem,
    jumps: Jumps | None,
    attempt: Attempt,
    state: State,
) -> Node:
    """Whether the probe's slope jumps in an accepted step, other than one that follows a jump."""
    start, step, h = attempt.start, attempt.step, attempt.end - attempt.start.t
    probe, start = row(start.y, 1), start._replace(y=row(start.y, 0))
    step, span = step._replace(y=row(step.y, 0)), absolute(problem.t1 - problem.t0)
    types = [start.t.array_type, probe.array_type]
    (graph,), outer = close(trace_body(types, lambda at: [rhs.tangent(at, [None, probe], moves)]))
    if not (switches := Switches.of(slope := Closure(graph, outer))):
        return constant(False)
    is_wanted = attempt.is_accepted
    if jumps:
        is_wanted &= ~jumps.is_crossed(rhs, start, h, step)
    # A smaller jump is within the tolerance, as where a state that has died out is clipped at 0.
    floor = (problem.atol + problem.rtol * state["area"] / span) / span
    return Jumps(switches, problem.t0, problem.t1).has_any(
        slope, start, h, step.y, floor, is_wanted
    )
