"""Loops and branches over named nodes, and a few formulas that the solvers share."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from traceonce._ir.graph import sizes
from traceonce._ir.graph.closures import trace_body
from traceonce._ir.graph.core_ops import as_size, constant, from_size, literal
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import FLOAT64, INT64, is_inexact
from traceonce._ir.ops import buffers
from traceonce._ir.ops.control import cond, row_type, while_loop
from traceonce._ir.ops.elementwise import (
    Extent,
    StopGradient,
    absolute,
    convert,
    floor,
    maximum,
    where,
)
from traceonce._ir.ops.indexing import Gather
from traceonce._ir.ops.reductions import reduce
from traceonce._ir.ops.shaping import Iota, concatenate, reshape, slice_axis
from traceonce._passes.batching.batch import vectorize

State: TypeAlias = dict[str, Node]
"""The carries of a loop. A body returns only those that it changes."""

EPSILON = 2.0**-52


def repeat(goes_on: Callable[[State], Node], body: Callable[[State], State], state: State) -> State:
    """`while goes_on(state): state |= body(state)`"""

    def step(carries: list[Node]) -> list[Node]:
        before = dict(zip(state, carries[1:], strict=True))
        after = before | body(before)
        return [goes_on(after), *(after[name] for name in state)]

    return dict(zip(state, while_loop(step, [goes_on(state), *state.values()])[1:], strict=True))


def when(condition: Node, body: Callable[[], State], state: State) -> State:
    """`state | body() if condition else state`"""

    def changed() -> list[Node]:
        return list((state | body()).values())

    if literal(condition) is not None:
        return state | body() if literal(condition) else state
    return dict(zip(state, cond(condition, changed, lambda: list(state.values())), strict=True))


def each_row(function: Callable[..., Node], *arrays: Node) -> Node:
    """`function` of the arrays' rows, batched and stacked."""
    body = trace_body(map(row_type, arrays), lambda rows: [function(*rows)])
    return vectorize(body, arrays, arrays[0].shape[0])[0][0]


def float64(value: float) -> Node:
    return constant(value, FLOAT64)


def integer(value: int) -> Node:
    return constant(value, INT64)


def real_size(size: Size) -> Node:
    return convert(from_size(size), FLOAT64)


def extent(count: Node) -> Size:
    return as_size(Extent()(count))


def frozen(node: Node) -> Node:
    """The same value with no derivative."""
    is_variable = is_inexact(node.dtype) and literal(node) is None
    return StopGradient()(node) if is_variable else node


def is_finite(node: Node) -> Node:
    return absolute(node) < math.inf


def total(node: Node) -> Node:
    return reduce(node, "add", range(node.rank))


def all_of(flags: Node) -> Node:
    return reduce(flags, "multiply", range(flags.rank))


def any_of(flags: Node) -> Node:
    return reduce(flags, "add", range(flags.rank))


def probe_direction(node: Node, seed: int) -> Node:
    """A direction with no symmetry, in which an element moves by about its size, and at least 1."""
    places = convert(Iota(sizes.product(node.shape))(), FLOAT64) + (1 + seed * math.sqrt(2))
    spread = places * places * (math.sqrt(5) - 1) / 2
    weights = convert(reshape(1 + spread - floor(spread), node.shape), node.dtype)
    return weights * where(is_finite(node), maximum(absolute(node), 1), 0)


def mean_square(node: Node) -> Node:
    return total(node * node) * (1 / real_size(sizes.maximum(sizes.product(node.shape), 1)))


def combination(weights: Iterable[float], vectors: Sequence[Node]) -> Node:
    """A weighted sum, without the terms whose weight is zero."""
    pairs = zip(map(float, weights), vectors, strict=False)
    return functools.reduce(operator.add, (x if w == 1 else x * w for w, x in pairs if w))


def stack(nodes: Iterable[Node]) -> Node:
    return concatenate([reshape(node, (1, *node.shape)) for node in nodes], 0)


def row(array: Node, position: Node | Size) -> Node:
    if isinstance(position, Node):
        return Gather((0,))(array, position)
    return reshape(slice_axis(array, 0, position, 1), array.shape[1:])


def column(vector: Node) -> Node:
    return reshape(vector, (*vector.shape, 1))


def with_row(target: Node, position: Node, value: Node) -> Node:
    """An array or a buffer, with one row replaced."""
    return buffers.write(target, (as_size(position),), stack([value]))


def first_rows(source: Node, count: Size) -> Node:
    """The leading rows of an array or a buffer."""
    return buffers.read(source, (0,), count)
