"""The polynomial that a method gives for one step, and a table of them for a whole solution."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from traceonce._ir.graph.node import Node
from traceonce._ir.ops.elementwise import equal, where
from traceonce._ir.ops.indexing import Gather
from traceonce._ir.ops.searching import Search
from traceonce._ir.ops.shaping import ints, move_axis, slice_axis
from traceonce._solvers.graphs import State, column, repeat, row, with_row
from traceonce._solvers.integrate.runge_kutta import horner


class Interpolant(NamedTuple):
    start: Node
    end: Node
    coefficients: Sequence[Node]
    """From the state at the start up, in powers of the fraction of the step."""

    def __call__(self, t: Node) -> Node:
        width = self.end - self.start
        return horner(self.coefficients, (t - self.start) / where(equal(width, 0), 1, width))

    def sample(self, queue: Node, end: Node, direction: Node, state: State) -> State:
        """Record the value at all the times that are due by `end`. The `queue` ends with NaN."""

        def record(own: State) -> State:
            at = own["sampled"]
            samples = with_row(own["samples"], at, self(own["next"]))
            return {"samples": samples, "sampled": at + 1, "next": row(queue, at + 1)}

        own = {name: state[name] for name in ("samples", "sampled", "next")}
        return repeat(lambda own: direction * (own["next"] - end) <= 0, record, own)


def interpolate(starts: Node, ends: Node, table: Node, times: Node, direction: Node) -> Node:
    """The state at each time, in rows. `table` has the coefficients of at least one step."""
    inner = slice_axis(ends, 0, 0, ends.shape[0] - 1)
    steps = Search(after_equal=False)(direction * inner, direction * times)
    start, end, rows = (Gather((0,))(each, steps) for each in (starts, ends, table))
    (count,) = ints(table.shape[1:2])
    coefficients = [row(move_axis(rows, 1, 0), power) for power in range(count)]
    return Interpolant(column(start), column(end), coefficients)(column(times))
