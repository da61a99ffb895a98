"""Turns a `while` that only counts, such as `while i < n: ...; i += 1`, into a scan."""

from __future__ import annotations

from collections.abc import Callable

from traceonce._ir.graph import sizes
from traceonce._ir.graph.cloning import NodeMap
from traceonce._ir.graph.core_ops import as_size
from traceonce._ir.graph.node import Node, symbols_of
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import SIZE
from traceonce._ir.ops.control import Scan, While
from traceonce._ir.ops.elementwise import less, less_equal
from traceonce._passes.loops.inductions import exact_size, induction_steps
from traceonce._passes.rewriting import Rules, number

COUNTED = Rules()


@COUNTED.on(While, despite_checks=True)
def _as_scan(node: Node) -> Node | None:
    op = node.op
    assert isinstance(op, While)
    (captured, carried), (shared, carries) = map(op.split, (node.inputs, op.body.parameters))
    steps = {carries[position]: step for position, step in induction_steps(op).items()}
    margin = _margin(op.body.results[0], exact_size)
    if margin is None or not {*shared, *steps}.issuperset(symbols_of([margin])):
        return None
    fall = margin - sizes.substitute(margin, lambda each: sizes.of(each) + steps.get(each, 0))
    if not isinstance(fall, int) or fall <= 0:
        return None
    first = NodeMap(zip(op.body.parameters, node.inputs, strict=True)).size(margin)
    is_entered = number(carried[0]) is True
    if not is_entered and _margin(carried[0], as_size) != first + fall:
        return None
    length = sizes.maximum(first // fall + 2, int(is_entered))
    return Scan(op.body, length, len(captured), len(carried), reverse=False)(*node.inputs)


def _margin(test: Node, size_of: Callable[[Node], Size]) -> Size | None:
    """A size that is not negative just when a comparison of integers holds."""
    if test.op not in (less, less_equal) or test.inputs[0].type != SIZE:
        return None
    left, right = map(size_of, test.inputs)
    return right - left - (test.op == less)
