"""Constant folding and algebraic rules. None changes a bit of a result, so `x + 0.0` stays."""

from __future__ import annotations

import math

import numpy as np

from traceonce._ir.graph.core_ops import Constant, constant
from traceonce._ir.graph.failures import Failed
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import is_small
from traceonce._ir.graph.types import is_inexact
from traceonce._ir.ops import elementwise as ew
from traceonce._ir.ops.contraction import Bilinear, MatMul
from traceonce._ir.ops.elementwise import Convert, Elementwise, Extent, Fresh, Require, Where
from traceonce._ir.ops.indexing import Gather, Indexed, Nonzero, Scatter, Sort
from traceonce._ir.ops.reductions import Cumulate, Reduce, reduce
from traceonce._ir.ops.shaping import Broadcast, Linear, Zero, ints
from traceonce._passes.rewriting import Rules, is_zero, number, unstretched

VALUES = Rules()
_FOLDED = 256
"""The most elements that folding may make. Larger arrays are cheaper to compute than to load."""


@VALUES.on(Constant)
def _uniform_constant(node: Node) -> Node | None:
    assert isinstance(node.op, Constant)
    if not node.rank or not node.op.value.size or node.is_string:
        return None
    flat = node.op.value.reshape(-1)
    bits = flat.view(f"u{min(flat.itemsize, 8)}").reshape(flat.size, -1)
    return constant(flat[0]) if bits[0, 0] == bits[-1, 0] and (bits == bits[0]).all() else None


@VALUES.on(Elementwise, Where, Convert)
def _sink_broadcasts(node: Node) -> Node | None:
    """Compute before broadcasting, since elementwise ops broadcast their inputs themselves."""
    sources = tuple(map(unstretched, node.inputs))
    return node.op(*sources) if sources != node.inputs else None


@VALUES.on(Elementwise, Where, Convert, Linear, Reduce, Cumulate, Indexed, Nonzero, Sort, MatMul)
def _fold(node: Node) -> Node | None:
    values = []
    for operand in node.inputs:
        source = unstretched(operand).op
        if not isinstance(source, Constant):
            return None
        if operand.op is not source and not is_small(operand.shape, _FOLDED):
            return None
        values.append(source.value)
    if isinstance(node.op, Broadcast) or node.op.symbols or not is_small(node.shape, _FOLDED):
        return None
    arrays = map(np.broadcast_to, values, (ints(operand.shape) for operand in node.inputs))
    try:
        with np.errstate(all="ignore"):
            return constant(node.op.evaluate(*arrays), node.dtype)
    except (Failed, ValueError):  # The program raises it, if it gets that far.
        return None


@VALUES.on(Gather, Scatter)
def _no_positions(node: Node) -> Node | None:
    """A kernel reads 0 from an empty array, and would check that as a position."""
    is_scatter = isinstance(node.op, Scatter)
    if node.is_string or not any(0 in each.shape for each in node.inputs[1 + is_scatter :]):
        return None
    return node.inputs[0] if is_scatter else constant(0, node.dtype)


@VALUES.on(Fresh)
def _drop_fresh(node: Node) -> Node:
    """Nothing can ask for a derivative by a node inside a closed graph."""
    return node.inputs[0]


@VALUES.on(ew.StopGradient)
def _nothing_to_stop(node: Node) -> Node | None:
    (x,) = node.inputs
    is_fixed = isinstance(unstretched(x).op, Constant | ew.StopGradient)
    return x if is_fixed or not is_inexact(x.dtype) else None


@VALUES.on(Extent)
def _known_extent(node: Node) -> Node:
    return node.inputs[0]


@VALUES.on(Require)
def _check_that_holds(node: Node) -> Node | None:
    return node.inputs[0] if number(node.inputs[1]) else None


def _either_way(node: Node) -> list[tuple[Node, Node]]:
    x, y = node.inputs
    return [(x, y), (y, x)]


def _like(node: Node, function: str) -> Elementwise:
    """The op for another function, which may fuse only if the node's may."""
    assert isinstance(node.op, Elementwise)
    return type(node.op)(function)


def _is_neutral_zero(node: Node, sign: int) -> bool:
    """Whether adding (-1) or subtracting (1) this is exact: floats need a zero of that sign."""
    value = number(node)
    if value is None or value != 0 or node.dtype.kind == "c":
        return is_zero(node)
    return not is_inexact(node.dtype) or math.copysign(1, value) == sign


def _is_neutral_one(node: Node) -> bool:
    """Whether this is a real 1. Multiplying by a complex 1 turns an infinity into NaN."""
    return number(node) == 1 and node.dtype.kind != "c"


@VALUES.on(ew.add)
def _add(node: Node) -> Node | None:
    for x, y in _either_way(node):
        if _is_neutral_zero(y, -1):
            return x
    pairs = ((x, y.inputs[0]) for x, y in _either_way(node) if y.op == ew.negative)
    return next((_like(node, "subtract")(*pair) for pair in pairs), None)


@VALUES.on(ew.subtract)
def _subtract(node: Node) -> Node | None:
    x, y = node.inputs
    if _is_neutral_zero(y, 1):
        return x
    if is_zero(x):
        return -y
    return _like(node, "add")(x, y.inputs[0]) if y.op == ew.negative else None


@VALUES.on(ew.multiply)
def _multiply(node: Node) -> Node | None:
    for x, y in _either_way(node):
        if _is_neutral_one(y):
            return x
        if is_zero(y) or (number(y) == 0 and not is_inexact(node.dtype)):
            return y
    x, y = node.inputs
    return node.op(x.inputs[0], y.inputs[0]) if x.op == ew.negative == y.op else None


@VALUES.on(ew.divide)
def _divide(node: Node) -> Node | None:
    x, y = node.inputs
    return x if _is_neutral_one(y) or is_zero(x) else None


@VALUES.on(ew.power)
def _first_power(node: Node) -> Node | None:
    return node.inputs[0] if _is_neutral_one(node.inputs[1]) else None


@VALUES.on(ew.negative, ew.invert)
def _own_inverse(node: Node) -> Node | None:
    (x,) = node.inputs
    return x.inputs[0] if x.op == node.op else None


@VALUES.on(ew.absolute, ew.floor, ew.ceil, ew.trunc, ew.rint)
def _idempotent(node: Node) -> Node | None:
    return node.inputs[0] if node.inputs[0].op == node.op else None


@VALUES.on(ew.bitwise_and, ew.bitwise_or)
def _logic(node: Node) -> Node | None:
    for x, y in _either_way(node):
        if x is y:
            return x
        if node.dtype.kind == "b" and number(y) is not None:
            return x if number(y) == (node.op == ew.bitwise_and) else y
    return None


@VALUES.on(ew.equal, ew.not_equal, ew.less, ew.less_equal)
def _compare_with_itself(node: Node) -> Node | None:
    x, y = node.inputs
    if x is y and not is_inexact(x.dtype):
        return constant(node.op in (ew.equal, ew.less_equal))
    return None


@VALUES.on(Where)
def _where(node: Node) -> Node | None:
    condition, x, y = node.inputs
    if (choice := number(condition)) is not None:
        return x if choice else y
    if x is y:
        return x
    if condition.op == ew.invert:
        return ew.where(condition.inputs[0], y, x)
    if isinstance(x.op, Where) and x.inputs[0] is condition:
        return ew.where(condition, x.inputs[1], y)
    if isinstance(y.op, Where) and y.inputs[0] is condition:
        return ew.where(condition, x, y.inputs[2])
    return None


@VALUES.on(Convert)
def _convert(node: Node) -> Node | None:
    (x,) = node.inputs
    if x.dtype == node.dtype:
        return x
    if not isinstance(x.op, Convert):
        return None
    source = x.inputs[0].dtype
    lost_nothing = source.kind in ("b", x.dtype.kind) and source.itemsize <= x.dtype.itemsize
    # A float that is out of range becomes another integer from one width to the next.
    is_defined = not is_inexact(source) or is_inexact(node.dtype)
    return ew.convert(x.inputs[0], node.dtype) if lost_nothing and is_defined else None


@VALUES.on(Reduce)
def _reduce_unit_axes(node: Node) -> Node | None:
    assert isinstance(node.op, Reduce)
    (x,) = node.inputs
    if not node.op.axes or any(x.shape[axis] == 1 for axis in node.op.axes):
        return reduce(x, node.op.combine, node.op.axes, keepdims=True)
    return None


@VALUES.on(ew.negative, Convert, Reduce, Cumulate, Bilinear)
def _linear_in_zero(node: Node) -> Node | None:
    is_linear = getattr(node.op, "combine", "add") == "add" and is_inexact(node.dtype)
    return Zero(node.dtype)() if is_linear and any(map(is_zero, node.inputs)) else None
