"""The adaptive loop, with the step control of SciPy's explicit methods.

One iteration is one attempt, which a `where` accepts or rejects. So the loop has no inner one, and
the lanes of a map stay in step.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from traceonce._ir.graph.core_ops import constant
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import INT64
from traceonce._ir.ops.elementwise import (
    absolute,
    convert,
    equal,
    exp,
    log,
    maximum,
    minimum,
    sqrt,
    where,
)
from traceonce._ir.ops.integrals import Problem
from traceonce._solvers.graphs import (
    EPSILON,
    State,
    float64,
    integer,
    mean_square,
    repeat,
)
from traceonce._solvers.integrate.runge_kutta import Method, Point, Step

_SAFETY, _LEAST_FACTOR, _GREATEST_FACTOR = 0.9, 0.2, 10.0


class Attempt(NamedTuple):
    start: Point
    end: Node
    step: Step
    is_accepted: Node


Scale = Callable[[State, Node, Node], Node]
"""The error allowed in each component, given the carries, and the time and state after the step."""
Observer = Callable[[Attempt, State], State]
"""Sees every attempt, and gives the carries that it changes. It may set `stops`."""


def march(method: Method, problem: Problem, scale: Scale, observe: Observer, own: State) -> State:
    """Step from `t0` towards `t1`, and give the last carries, among them the observer's `own`.

    The step has become too small unless the loop has `arrived` or the observer `stops` it.
    """
    direction, first = problem.direction, method.start(problem.t0, problem.y0)

    def bounded(size: Node, t: Node) -> Node:
        return where(size > problem.max_step, problem.max_step, maximum(size, _least_step(t)))

    def goes_on(state: State) -> Node:
        is_possible = (state["size"] >= _least_step(state["t"])) & (state["size"] < math.inf)
        return is_possible & ~(state["arrived"] | state["stops"])

    def attempt(state: State) -> State:
        start = Point(*(state[name] for name in Point._fields))
        end = start.t + direction * state["size"]
        is_last = direction * (end - problem.t1) >= 0
        end = where(is_last, problem.t1, end)
        step = method.attempt(start, end - start.t)
        allowed = scale(state, end, step.y)
        squared = method.squared_error([error / allowed for error in step.errors])
        is_accepted = squared < 1
        factor = _SAFETY * exp(log(squared) * (-0.5 / (method.error_order + 1)))
        factor = where(factor > _LEAST_FACTOR, factor, _LEAST_FACTOR)  # It may be NaN.
        most = where(state["was_rejected"], float64(1), _GREATEST_FACTOR)
        size = absolute(end - start.t) * where(factor < most, factor, most)
        after = Point(end, step.y, step.slope, step.mode)._asdict()
        return {
            **{name: where(is_accepted, value, state[name]) for name, value in after.items()},
            "size": where(is_accepted, bounded(size, end), size),
            "was_rejected": ~is_accepted,
            "arrived": is_accepted & is_last,
            "attempts": state["attempts"] + 1,
            "steps": state["steps"] + convert(is_accepted, INT64),
            "factorizations": state["factorizations"] + method.factorizations(start.mode),
            **observe(Attempt(start, end, step, is_accepted), state),
        }

    state = first._asdict() | own
    size = _first_step(method, problem, first, scale(state, first.t, first.y))
    state["size"] = bounded(where(problem.first_step > 0, problem.first_step, size), problem.t0)
    state |= dict.fromkeys(("was_rejected", "arrived", "stops"), constant(False))
    state |= dict.fromkeys(("attempts", "steps", "factorizations"), integer(0))
    return repeat(goes_on, attempt, state)


def _least_step(t: Node) -> Node:
    """Ten units in the last place, found by adding just over half of one."""
    size = absolute(t) + 1e-280
    return 10 * ((size + size * (EPSILON / 2 * (1 + 2 * EPSILON))) - size)


def _first_step(method: Method, problem: Problem, start: Point, allowed: Node) -> Node:
    """The first step's size (Hairer, Norsett and Wanner, II.4)."""
    span = absolute(problem.t1 - problem.t0)
    size, speed = (sqrt(mean_square(each / allowed)) for each in (start.y, start.slope))
    trial = minimum(where((size < 1e-5) | (speed < 1e-5), 1e-6, 0.01 * size / speed), span)
    h = trial * problem.direction
    change = method.slope(start.t + h, start.y + h * start.slope) - start.slope
    bend = sqrt(mean_square(change / allowed)) / trial
    rate = where(bend > speed, bend, speed)
    guess = exp(log(0.01 / rate) * (1 / (method.error_order + 1)))
    guess = where(rate <= 1e-15, maximum(trial * 1e-3, 1e-6), guess)
    return where(equal(span, 0), 1, minimum(minimum(100 * trial, guess), span))
