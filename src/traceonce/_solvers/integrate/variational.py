"""The derivative of a small system by few inputs, in one pass (forward sensitivities).

Each vector lane integrates the state and one column of its Jacobian, and a tangent is a product
with that. The Jacobian is itself a `Trajectory`, of the variational equations, which gives the
higher derivatives.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from traceonce._backends.cpu.lanes import has_map_on_lanes
from traceonce._ir.graph import sizes
from traceonce._ir.graph.cloning import inline
from traceonce._ir.graph.closures import close, trace_body
from traceonce._ir.graph.core_ops import constant
from traceonce._ir.graph.node import Node, Tangent
from traceonce._ir.graph.types import FLOAT64, ArrayType
from traceonce._ir.ops.control import map_rows
from traceonce._ir.ops.elementwise import absolute, convert, maximum, minimum, where
from traceonce._ir.ops.indexing import Gather, Sort
from traceonce._ir.ops.integrals import Problem, Trajectory
from traceonce._ir.ops.reductions import reduce
from traceonce._ir.ops.shaping import (
    broadcast,
    concatenate,
    full,
    ints,
    move_axis,
    or_zeros,
    reshape,
    slice_axis,
)
from traceonce._numpy.values import flat
from traceonce._solvers.closures import Closure
from traceonce._solvers.graphs import (
    State,
    all_of,
    column,
    each_row,
    float64,
    frozen,
    integer,
    is_finite,
    row,
    stack,
    when,
)
from traceonce._solvers.integrate.interpolants import Interpolant
from traceonce._solvers.integrate.probing import Probed
from traceonce._solvers.integrate.stepping import Attempt
from traceonce._solvers.switches import Switches

_MOST_COLUMNS = 8
"""With more, reverse mode through a replay is faster."""
_LANES = 4
"""Columns are repeated up to a multiple of this, since a part of a vector is not thought to pay."""


def forward_sensitivities(
    name: str,
    rhs: Closure,
    problem: Problem,
    attempts: Node,
    times: Node,
    states: Node,
    tangents: Sequence[Tangent],
) -> tuple[Node, Node] | None:
    """How the `states` move with what `rhs` captures and `y0`, and whether that was found.

    None if the function may jump, or if the columns would have to be integrated one by one.
    """
    inputs = [*rhs.captured, problem.y0]
    active = {at: tangent for at, tangent in enumerate(tangents) if tangent is not None}
    count = sum(sizes.product(inputs[at].shape) for at in active)
    if not isinstance(count, int) or not 0 < count <= _MOST_COLUMNS or Switches.of(rhs):
        return None
    if not sizes.is_small((2, *problem.y0.shape)) or sizes.static_count(times.shape) is None:
        return None

    # In each column one element moves by its size, and at least 1, which gives `atol` a scale.
    values = frozen(_joined([inputs[at] for at in active]))
    scales = where(is_finite(values), maximum(absolute(values), 1), 1)
    lanes = count if count == 1 else count + -count % _LANES
    units = constant(np.eye(count)[np.arange(lanes) % count]) * stack([scales])

    def split(vector: Node) -> list[Tangent]:
        parts, start = list[Tangent]([None] * len(inputs)), 0
        for at in active:
            part = slice_axis(vector, 0, start, size := math.prod(ints(inputs[at].shape)))
            parts[at] = convert(reshape(part, inputs[at].shape), inputs[at].dtype)
            start += size
        return parts

    fixed, function = Problem(*map(frozen, problem)), rhs.without_derivatives()
    low, high = minimum(fixed.t0, fixed.t1), maximum(fixed.t0, fixed.t1)
    inside, argsort = minimum(maximum(frozen(times), low), high), Sort(positions=True, stable=True)
    order = argsort(fixed.direction * inside)
    queue = concatenate([Gather((0,))(inside, order), stack([float64(math.nan)])], 0)

    def solve(rows: list[Node]) -> list[Node]:
        *moves, by_y0 = split(rows[0])
        both = fixed._replace(y0=stack([fixed.y0, or_zeros(by_y0, fixed.y0)]))
        return _sample(
            Probed(name, function, moves, None, fixed.y0.shape[0]), both, attempts, queue
        )

    (graph,), outer = close(trace_body((), lambda _: map_rows(solve, [units], lanes)))
    if count > 1 and not has_map_on_lanes(graph):
        return None
    columns, arrived = inline(graph, outer)
    columns = Gather((0,))(move_axis(slice_axis(columns, 0, 0, count), 0, 1), argsort(order))
    units, is_solved = slice_axis(units, 0, 0, count), all_of(arrived)
    start = stack(
        [problem.y0, *(or_zeros(split(row(units, at))[-1], fixed.y0) for at in range(count))]
    )

    def slope(given: list[Node]) -> list[Node]:
        t, rows = given[0], reshape(given[1], start.shape)
        y = row(rows, 0)
        changes = each_row(
            lambda unit, own: rhs.tangent([t, y], [None, own], split(unit)[:-1]),
            units,
            slice_axis(rows, 0, 1, count),
        )
        return [concatenate([rhs(t, y), flat(changes)], 0)]

    (graph,), outer = close(trace_body([ArrayType(FLOAT64), flat(start).array_type], slope))
    rtol, atol = (flat(broadcast(each, start.shape)) for each in (problem.rtol, problem.atol))
    whole, size = problem._replace(y0=flat(start), rtol=rtol, atol=atol), problem.y0.shape[0]
    found = concatenate([frozen(states), reshape(columns, (*times.shape, count * size))], 1)
    arguments = [times, is_solved, attempts, *whole, *outer]
    found = Trajectory("ode", 0, 1, len(arguments), 0, (), graph, name, 0)(found, *arguments)
    columns = reshape(slice_axis(found, 1, size, count * size), columns.shape)
    weights = _joined(list(active.values())) / scales
    return reduce(columns * stack([column(weights)]), "add", [1]), is_solved


def _joined(nodes: Sequence[Node]) -> Node:
    return concatenate([flat(convert(each, FLOAT64)) for each in nodes], 0)


def _sample(method: Probed, problem: Problem, attempts: Node, queue: Node) -> list[Node]:
    """The probe at each time in the queue, and whether it arrived."""

    def observe(attempt: Attempt, state: State) -> State:
        terms = [row(each, 1) for each in (attempt.start.y, *attempt.step.stages)]
        interpolant = Interpolant(attempt.start.t, attempt.end, terms)
        is_due = problem.direction * (state["next"] - attempt.end) <= 0
        return when(
            attempt.is_accepted & is_due,
            lambda: interpolant.sample(queue, attempt.end, problem.direction, state),
            {name: state[name] for name in own},
        )

    samples = full((queue.shape[0] - 1, *problem.y0.shape[1:]), 0, FLOAT64)
    own = {"samples": samples, "sampled": integer(0), "next": row(queue, 0)}
    last = method.march(problem, attempts, observe, own)
    return [last["samples"], last["arrived"]]
