"""The cost model: rough costs in vector instructions, and typical values for unknown sizes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import Result
from traceonce._ir.graph.graph import Graph, subgraphs
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Size
from traceonce._ir.ops.buffers import BufferLength, ReadBuffer, WriteBuffer
from traceonce._ir.ops.control import Control, Sweep, While
from traceonce._ir.ops.indexing import Gather, Scatter
from traceonce._ir.ops.shaping import Reshape, Slice, Transpose, UpdateSlice

GRAIN = 8192
"""The least work that is worth handing to a thread: a few microseconds."""

_TYPICAL_SIZE = 1000
_LONG, _HEAVY = 100, 1000
_COSTS = {
    **dict.fromkeys(("expm1", "sinh", "cosh", "tanh", "log2", "log10", "log1p", "cbrt"), 30),
    **dict.fromkeys(("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2", "hypot"), 30),
    **dict.fromkeys(("arcsinh", "arccosh", "arctanh", "erf", "erfc", "fmod"), 40),
    "exp": 14,
    "exp2": 14,
    "log": 20,
    "power": 80,
    "divide": 8,
    "sqrt": 10,
    "floor_divide": 30,
    "remainder": 30,
}


def op_cost(name: str) -> int:
    """The cost of the elementwise function of this name."""
    return _COSTS.get(name, 1)


def typical_count(shape: Iterable[Size]) -> int:
    """The number of elements that a shape is assumed to have."""
    return math.prod(map(_typical, shape))


def _typical(size: Size) -> int:
    for guess in (_TYPICAL_SIZE, 1):  # What is taken from a constant, as in `x[k:]`, is small.
        value = sizes.substitute(size, lambda symbol, guess=guess: guess)  # type: ignore[misc]
        if isinstance(value, int) and value > 1:
            return value
    return _TYPICAL_SIZE if len(sizes.symbols(size)) > 1 else 1  # Two unknowns seldom cancel.


def iteration_cost(body: Graph, *, nested: bool = False) -> int:
    """The work in one run of a graph. The graphs inside it count only if `nested`."""
    total = 2
    for node in body.nodes:
        counts = (typical_count(type.shape) for each in visited(node) for type in each.types)
        total += op_cost(node.op.name) * (max(counts, default=0) // 4 + 1)
        if nested:
            iterations = _typical(node.op.length) if isinstance(node.op, Sweep) else 1
            total += iterations * sum(
                iteration_cost(inner, nested=True) for inner in subgraphs(node.op)
            )
    return min(total, 1 << 40)


def is_heavy_sequence(graph: Graph) -> bool:
    """Whether a graph is long, has no control flow, and does much work for each of its nodes."""
    count = len(graph.nodes)
    is_straight = count >= _LONG and not any(isinstance(x.op, Control) for x in graph.nodes)
    return is_straight and iteration_cost(graph) >= _HEAVY * count


def visited(node: Node) -> Sequence[Node]:
    """The arrays that a node reads or writes in full."""
    if isinstance(node.op, Scatter | UpdateSlice | WriteBuffer):
        return node.inputs[1:]
    if isinstance(node.op, Gather | ReadBuffer):
        return [node]
    is_free = isinstance(node.op, Slice | Reshape | Transpose | Result | Control | BufferLength)
    return () if is_free or node.is_buffer else (node, *node.inputs)


def is_predictable(body: Graph) -> bool:
    """Whether a graph's work is known before it runs."""
    return not any(node.op.symbols or isinstance(node.op, While) for node in body.walk()) and all(
        sizes.static_count(node.shape) is not None for node in body.parameters
    )
