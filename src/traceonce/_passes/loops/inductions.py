"""Finds induction variables: the carries that change by the same step in every iteration."""

from __future__ import annotations

from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import SizeValue
from traceonce._ir.graph.sizes import Size
from traceonce._ir.ops.control import Sweep, While


def induction_steps(op: While | Sweep) -> dict[int, Size]:
    """The step of each such carry, by position, in terms of the body's captured parameters."""
    captured, carries = op.split(op.body.parameters)[:2]
    steps = {}
    for position, (carry, after) in enumerate(zip(carries, op.body.results, strict=False)):
        if isinstance(after.op, SizeValue):
            step = after.op.size - sizes.of(carry)
            if all(symbol in captured for symbol in sizes.symbols(step)):
                steps[position] = step
    return steps
