"""Finds induction variables: the carries that change by the same step in every iteration."""

from __future__ import annotations

from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import as_size
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import SIZE
from traceonce._ir.ops.control import Sweep, While

_SMALL_STEP = 64


def induction_steps(op: While | Sweep) -> dict[int, Size]:
    """The step of each such carry, by position, in terms of the body's captured parameters."""
    captured, carries = op.split(op.body.parameters)[:2]
    steps = {}
    for position, (carry, after) in enumerate(zip(carries, op.body.results, strict=False)):
        step = exact_size(after) - sizes.of(carry) if after.type == SIZE else 0
        if step != 0 and all(symbol in captured for symbol in sizes.symbols(step)):
            steps[position] = step
    return steps


def exact_size(node: Node) -> Size:
    """An int64 as a size. A small step from a NumPy integer is taken not to wrap around."""
    if node.op.name in ("add", "subtract"):
        left, right = map(as_size, node.inputs)
        steps = (right,) if node.op.name == "subtract" else (left, right)
        if any(isinstance(step, int) and abs(step) <= _SMALL_STEP for step in steps):
            return left + right if node.op.name == "add" else left - right
    return as_size(node)
