"""Integrates a state together with one derivative, in steps that suit both.

The solution's own steps will not do: a state at rest takes huge ones while its sensitivity moves.
So the error is also controlled for a *probe*, the state's derivative along one fixed direction.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from traceonce._ir.graph.closures import close, trace_body
from traceonce._ir.graph.node import Node, Tangent
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import FLOAT64
from traceonce._ir.ops.elementwise import absolute, maximum, minimum, where
from traceonce._ir.ops.integrals import Problem
from traceonce._ir.ops.reductions import reduce
from traceonce._ir.ops.shaping import full, or_zeros
from traceonce._passes.autodiff.jvp import jvp
from traceonce._solvers.closures import Closure
from traceonce._solvers.graphs import EPSILON, State, row, stack
from traceonce._solvers.integrate.jumps import Jumps
from traceonce._solvers.integrate.methods import method_named
from traceonce._solvers.integrate.runge_kutta import Method, Point, Step
from traceonce._solvers.integrate.stepping import Attempt, Observer, march

_MOST_ATTEMPTS, _MOST_FOR_EACH = 1_000_000, 100
"""The probe gives up after this many attempts, and that many more for each of the solution's."""
_SPIKE, _FINEST = 4, 1e-12
"""A probe this many times its mean gets a tighter tolerance, but none finer than that."""


def differentiated(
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


class Probed(Method):
    """A method on two rows: the state, and the derivative of the method's own result for it."""

    def __init__(
        self, name: str, rhs: Closure, moves: Sequence[Tangent], jumps: Jumps | None, size: Size
    ) -> None:
        super().__init__(rhs)
        self._name, self._moves, self._plain = name, moves, method_named(name, rhs, size)
        self._jumps, self.error_order = jumps, self._plain.error_order

    def slope(self, t: Node, y: Node) -> Node:
        change = self.rhs.tangent([t, row(y, 0)], [None, row(y, 1)], self._moves)
        return stack([self.rhs(t, row(y, 0)), change])

    def start(self, t: Node, y: Node) -> Point:
        return Point(t, y, self.slope(t, y), self._plain.start(t, row(y, 0)).mode)

    def attempt(self, start: Point, h: Node) -> Step:
        def step(rhs: Closure, y: Node, slope: Node) -> list[Node]:
            method = method_named(self._name, rhs, y.shape[0])
            found = method.attempt(point := start._replace(y=y, slope=slope), h)
            terms = method.coefficients(point, h, found)
            found = self._jumps.moved(rhs, point, h, found) if self._jumps else found
            return [found.mode, found.y, found.slope, *found.errors, *terms]

        values, along = ([row(start.y, at), row(start.slope, at)] for at in (0, 1))
        made, tangents = differentiated(step, self.rhs, self._moves, values, along)
        y, slope, *rest = map(stack, zip(made[1:], tangents[1:], strict=True))
        errors, terms = rest[: -self._plain.degree], rest[-self._plain.degree :]
        if self._jumps:
            point = start._replace(y=values[0], slope=values[1])
            is_too_long = self._jumps.is_too_long(self.rhs, point, h, made[1], made[2])
            errors[0] = where(is_too_long, math.nan, errors[0])
        return Step(y, slope, made[0], errors, terms)

    def squared_error(self, scaled: Sequence[Node]) -> Node:
        return maximum(*(self._plain.squared_error([row(x, at) for x in scaled]) for at in (0, 1)))

    def march(self, problem: Problem, attempts: Node, observe: Observer, own: State) -> State:
        """Like `march`, given how many `attempts` the solution took."""

        def area(state: State, end: Node, after: Node) -> Node:
            return state["area"] + absolute(row(after, 1) * (end - state["t"]))

        def scale(state: State, end: Node, after: Node) -> Node:
            both, rtol = maximum(absolute(state["y"]), absolute(after)), problem.rtol
            size, probe = row(both, 0), row(both, 1)
            # In the jump of a relaxation oscillator the probe is briefly huge, and the errors made
            # there outlast it. So they are measured against its mean size so far, if that is less.
            usual = area(state, end, after) * (_SPIKE / absolute(end - problem.t0))
            allowed = rtol * where(usual < probe, usual, probe)
            allowed = maximum(allowed, minimum(rtol, _FINEST) * probe)
            # Some of the probe's components may be rounding errors, which no step can resolve.
            noise = 100 * EPSILON * (reduce(probe, "add", [0]) + size)
            return stack([problem.atol + rtol * size, problem.atol + noise + allowed])

        def watch(attempt: Attempt, state: State) -> State:
            grown = area(state, attempt.end, attempt.step.y)
            return observe(attempt, state) | {
                "area": where(attempt.is_accepted, grown, state["area"]),
                "stops": state["attempts"] > _MOST_ATTEMPTS + _MOST_FOR_EACH * attempts,
            }

        areas = full(problem.y0.shape[1:], 0, FLOAT64)
        return march(self, problem, scale, watch, own | {"area": areas})
