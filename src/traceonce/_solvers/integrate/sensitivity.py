"""The derivative of a `Trajectory`, to the tolerance that was asked of the solution.

The solution's own steps will not do: a state at rest takes huge ones while its sensitivity moves.
So a first pass integrates the state together with a *probe*, its derivative along one fixed
direction in all that is being differentiated, and controls the error of both. A second pass
replays the accepted steps as a scan, and that is differentiated. The steps do not depend on the
tangents, so the result is linear in them and can be transposed, and no rejected step enters it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from traceonce._ir.graph import sizes
from traceonce._ir.graph.closures import close, trace_body
from traceonce._ir.graph.node import Node, Tangent
from traceonce._ir.graph.types import FLOAT64, INT64
from traceonce._ir.ops.control import map_rows, scan
from traceonce._ir.ops.elementwise import (
    absolute,
    add_tangents,
    convert,
    equal,
    floor,
    maximum,
    minimum,
    where,
)
from traceonce._ir.ops.integrals import Trajectory
from traceonce._ir.ops.reductions import reduce
from traceonce._ir.ops.shaping import (
    EmptyBuffer,
    Iota,
    concatenate,
    full,
    or_zeros,
    reshape,
    slice_axis,
    transpose,
)
from traceonce._passes.autodiff.jvp import jvp
from traceonce._solvers.integrate.functions import Closure
from traceonce._solvers.integrate.graphs import (
    EPSILON,
    State,
    column,
    each_row,
    extent,
    first_rows,
    frozen,
    is_finite,
    real,
    row,
    stack,
    with_row,
)
from traceonce._solvers.integrate.interpolants import interpolate
from traceonce._solvers.integrate.rosenbrock import method_named
from traceonce._solvers.integrate.runge_kutta import Method, Point, Step
from traceonce._solvers.integrate.stepping import Attempt, Problem, march

_MOST_ATTEMPTS, _MOST_FOR_EACH = 1_000_000, 100
"""The probe gives up after this many attempts, and that many more for each of the solution's."""
_SPIKE, _FINEST = 4, 1e-12
"""A probe this many times its mean gets a tighter tolerance, but none finer than that."""


def trajectory_tangent(node: Node, tangents: Sequence[Tangent]) -> Tangent:
    op, fields = node.op, len(Problem._fields)
    assert isinstance(op, Trajectory)
    _, times, success, attempts, *rest = node.inputs
    problem, function = Problem(*rest[:fields]), Closure(op.function, rest[fields:])
    shift, (by_t0, _, by_y0), moves = tangents[1], tangents[4:7], tangents[4 + fields :]
    rhs, states = function.result(0), node
    if op.event:
        times = row(transpose(node, (1, 0)), 0)
        states = slice_axis(node, 1, 1, problem.y0.shape[0])

    # To start later is to start from a state that has not yet moved.
    late = None if by_t0 is None else -rhs(problem.t0, problem.y0) * by_t0
    by_y0, moved = add_tangents([by_y0, late]), None
    if by_y0 is not None or any(each is not None for each in moves):
        covered = problem._replace(t1=where(success, problem.t1, problem.t0))
        moved, is_solved = _at_fixed_times(op.method, rhs, covered, attempts, times, by_y0, moves)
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
    return moved * column(where(success & is_inside, real(1), math.nan))


def _event_shift(
    event: Closure, rhs: Closure, times: Node, states: Node, moved: Node, moves: Sequence[Tangent]
) -> Node:
    """How the times move to keep the event at zero, by the implicit function theorem."""
    rate = each_row(lambda t, y: event.tangent([t, y], [real(1), rhs(t, y)]), times, states)
    (change,) = map_rows(
        lambda rows: [event.tangent(rows[:2], [None, rows[2]], moves)],
        [times, states, moved],
        times.shape[0],
    )
    return change * (-1 / rate)


def _at_fixed_times(
    name: str,
    rhs: Closure,
    problem: Problem,
    attempts: Node,
    times: Node,
    by_y0: Tangent,
    moves: Sequence[Tangent],
) -> tuple[Node, Node]:
    """The tangents of the states at some times, and whether they could be found."""
    # A second derivative by a time needs a step of some length, even where the solution has none.
    beyond = problem.t0 + 1e-6 * maximum(absolute(problem.t0), 1)
    problem = problem._replace(t1=where(equal(problem.t0, problem.t1), beyond, problem.t1))
    active = [each is not None for each in (*moves, by_y0)]
    ends, modes, is_solved = _choose_steps(name, rhs, problem, attempts, active)
    starts = concatenate([stack([problem.t0]), slice_axis(ends, 0, 0, ends.shape[0] - 1)], 0)

    def replay(rhs: Closure, y0: Node) -> list[Node]:
        method = method_named(name, rhs, y0.shape[0])

        def advance(carries: list[Node], rows: list[Node]) -> list[Node]:
            start, h = Point(rows[0], carries[0], carries[1], rows[2]), rows[1] - rows[0]
            step = method.attempt(start, h)
            return [step.y, step.slope, stack([start.y, *method.coefficients(start, h, step)])]

        return scan(advance, [y0, rhs(problem.t0, y0)], [starts, ends, modes], ends.shape[0])[2:]

    (table,) = _differentiated(replay, rhs, moves, [problem.y0], [or_zeros(by_y0, problem.y0)])[1]
    return interpolate(starts, ends, table, times, problem.direction), is_solved


def _differentiated(
    build: Callable[..., list[Node]],
    rhs: Closure,
    moves: Sequence[Tangent],
    values: Sequence[Node],
    along: Sequence[Tangent],
) -> tuple[list[Node], list[Node]]:
    """`build(rhs, *values)`, and its tangents as the values and what `rhs` captures move."""
    pairs = list(zip([*rhs.captured, *values], [*moves, *along], strict=True))

    def with_own(parameters: list[Node]) -> list[Node]:
        remaining, count = iter(parameters), len(moves)
        given = [node if tangent is None else next(remaining) for node, tangent in pairs]
        return build(Closure(rhs.graph, given[:count]), *given[count:])

    varied, tangents = zip(*(pair for pair in pairs if pair[1] is not None), strict=True)
    (graph,), outer = close(trace_body((node.array_type for node in varied), with_own))
    made, found = jvp(graph, [*outer, *varied], [*[None] * len(outer), *tangents])
    return made, list(map(or_zeros, found, made))


def _choose_steps(
    name: str, rhs: Closure, problem: Problem, attempts: Node, active: Sequence[bool]
) -> tuple[Node, Node, Node]:
    """The end and the mode of each step that suits state and probe, and whether they arrive."""
    rhs, problem = rhs.without_derivatives(), Problem(*map(frozen, problem))
    inputs = zip([*rhs.captured, problem.y0], active, strict=True)
    *moves, by_y0 = (_direction(x, at) if flag else None for at, (x, flag) in enumerate(inputs))

    def area(state: State, end: Node, after: Node) -> Node:
        return state["area"] + absolute(row(after, 1) * (end - state["t"]))

    def scale(state: State, end: Node, after: Node) -> Node:
        size, atol, rtol = (
            maximum(absolute(state["y"]), absolute(after)),
            problem.atol,
            problem.rtol,
        )
        probe = row(size, 1)
        # In the jump of a relaxation oscillator the probe is briefly huge, and the errors made
        # there outlast it. So they are measured against its mean size so far, if that is smaller.
        usual = area(state, end, after) * (_SPIKE / absolute(end - problem.t0))
        allowed = maximum(rtol * where(usual < probe, usual, probe), minimum(rtol, _FINEST) * probe)
        # Some of a large probe's components may be rounding errors, which no step can resolve.
        noise = 100 * EPSILON * reduce(probe, "add", [0])
        return stack([atol + rtol * row(size, 0), atol + noise + allowed])

    def observe(attempt: Attempt, state: State) -> State:
        found = stack([attempt.end, convert(attempt.start.mode, FLOAT64)])
        grown = area(state, attempt.end, attempt.step.y)
        return {
            "mesh": with_row(state["mesh"], state["steps"], found),
            "area": where(attempt.is_accepted, grown, state["area"]),
            "stops": state["attempts"] > _MOST_ATTEMPTS + _MOST_FOR_EACH * attempts,
        }

    own = {"mesh": EmptyBuffer(FLOAT64, (2,))(), "area": full(problem.y0.shape, 0, FLOAT64)}
    both = problem._replace(y0=stack([problem.y0, or_zeros(by_y0, problem.y0)]))
    method = _Probed(name, rhs, moves, problem.y0.shape[0])
    last = march(method, both, scale, observe, own)
    count = sizes.maximum(extent(where(last["arrived"], last["steps"], 0)), 1)
    mesh = transpose(first_rows(last["mesh"], count), (1, 0))
    ends = where(last["arrived"], row(mesh, 0), problem.t0)
    return ends, convert(row(mesh, 1), INT64), last["arrived"]


def _direction(node: Node, seed: int) -> Node:
    """A direction with no symmetry, in which an element moves by about its size, and at least 1."""
    places = convert(Iota(sizes.product(node.shape))(), FLOAT64) + (1 + seed * math.sqrt(2))
    spread = places * places * (math.sqrt(5) - 1) / 2
    weights = convert(reshape(1 + spread - floor(spread), node.shape), node.dtype)
    return weights * where(is_finite(node), maximum(absolute(node), 1), 0)


class _Probed(Method):
    """A method on two rows: the state, and the derivative of the method's own result for it."""

    def __init__(self, name: str, rhs: Closure, moves: Sequence[Tangent], size: sizes.Size) -> None:
        super().__init__(rhs)
        self._name, self._moves, self._plain = name, moves, method_named(name, rhs, size)
        self.error_order = self._plain.error_order

    def slope(self, t: Node, y: Node) -> Node:
        change = self.rhs.tangent([t, row(y, 0)], [None, row(y, 1)], self._moves)
        return stack([self.rhs(t, row(y, 0)), change])

    def start(self, t: Node, y: Node) -> Point:
        return Point(t, y, self.slope(t, y), self._plain.start(t, row(y, 0)).mode)

    def attempt(self, start: Point, h: Node) -> Step:
        def step(rhs: Closure, y: Node, slope: Node) -> list[Node]:
            method = method_named(self._name, rhs, y.shape[0])
            found = method.attempt(start._replace(y=y, slope=slope), h)
            return [found.mode, found.y, found.slope, *found.errors]

        values, along = ([row(start.y, at), row(start.slope, at)] for at in (0, 1))
        made, tangents = _differentiated(step, self.rhs, self._moves, values, along)
        y, slope, *errors = map(stack, zip(made[1:], tangents[1:], strict=True))
        return Step(y, slope, made[0], errors, ())

    def squared_error(self, scaled: Sequence[Node]) -> Node:
        return maximum(*(self._plain.squared_error([row(x, at) for x in scaled]) for at in (0, 1)))
