"""Even powers of a magnitude or a norm, which are smooth at 0 though it has a kink there."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from traceonce._ir.graph.core_ops import literal
from traceonce._ir.graph.node import Node
from traceonce._ir.ops import elementwise as ew
from traceonce._ir.ops.indexing import Gather
from traceonce._ir.ops.shaping import Broadcast, Reshape, Slice, Transpose, broadcast

_VIEWS = (Broadcast, Gather, Reshape, Slice, Transpose)
_DEPTH = 4
"""How many factors and views may lie between the kink and the power."""


def smooth_at_zero(power: Node, length: Node, exponent: Any) -> Node:
    """`power`, which is `length ** exponent`, with its derivatives mended where that is 0."""
    is_even = exponent is not None and length.dtype.kind == "f" and exponent % 2 == 0
    square = _square(length, _DEPTH, lambda node: node) if is_even and exponent > 0 else None
    if square is None:
        return power
    smooth = square if exponent == 2 else ew.power(square, exponent / 2)
    # Elsewhere the derivative still passes through `length`, which may be a tape's source.
    return ew.Surrogate()(power, ew.where(ew.equal(length, 0), smooth, power))


def _square(length: Node, depth: int, view: Callable[[Node], Node]) -> Node | None:
    """`view(length) ** 2` without the kink, or None if there is none.

    The view is taken first, so that to square one element never costs the whole array.
    """
    op, inputs = length.op, length.inputs

    def part(node: Node) -> Node:
        return view(broadcast(node, length.shape))

    if op in (ew.absolute, ew.hypot):
        return ew.add_tangents(each * each for each in map(part, inputs))
    if op == ew.sqrt or (op == ew.power and literal(inputs[1]) == 0.5):
        return part(inputs[0])
    if depth and isinstance(op, _VIEWS):
        return _square(inputs[0], depth - 1, lambda node: view(op(node, *inputs[1:])))
    if depth and op.name in ("multiply", "divide"):
        for at in (0,) if op == ew.divide else (0, 1):
            if (square := _square(inputs[at], depth - 1, part)) is not None:
                scale = part(inputs[1 - at])
                return op(op(square, scale), scale)
    return None
