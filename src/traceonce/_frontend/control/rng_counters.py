"""Gives each element of a map its own counter for a `to.random` generator, so that none waits.

If every element draws equally often, each starts where the Python loop would have it start. If not,
that place is known only once the earlier elements are done, so each jumps to a place of its own.
"""

from __future__ import annotations

from typing import NamedTuple

from traceonce._ir.graph.cloning import NodeMap
from traceonce._ir.graph.core_ops import Result, from_size
from traceonce._ir.graph.graph import Graph, subgraphs
from traceonce._ir.graph.node import Node, symbols_of
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import ArrayType
from traceonce._ir.ops.control import Cond, Nodes, Scan, While
from traceonce._ir.ops.elementwise import convert
from traceonce._ir.ops.prng import COUNTER, Advance
from traceonce._ir.ops.shaping import Iota


class CounterStride(NamedTuple):
    """How far one run of a body advances a generator's counter."""

    steps: Size | None
    """None if that can differ from one run to the next."""

    def starts(self, counter: Node, first: Size, count: Size) -> Node:
        """The counter for `count` elements of a map, from the one at `first`."""
        positions = convert(from_size(first) + Iota(count)(), COUNTER)
        if self.steps is None:
            return _scrambled(_scrambled(counter) + positions)
        return counter + positions * convert(from_size(self.steps), COUNTER)

    def end(self, counter: Node, count: Size) -> Node:
        """The counter after the map."""
        return Advance(1 if self.steps is None else count * self.steps)(counter)


def stride_of(graph: Graph, taken: int, given: int, captured: Nodes) -> CounterStride | None:
    """The stride from parameter `taken` to result `given`, in terms of the caller's sizes.

    It is None unless only `Advance` ops lie between the two.
    """
    start, node = graph.parameters[taken], graph.results[given]
    if start.type != ArrayType(COUNTER, ()):
        return None
    parts: list[Size | None] = []
    while node is not start:
        if (earlier := _previous_counter(node)) is None:
            return None
        node, steps = earlier
        parts.append(steps)
    outer, known = NodeMap(zip(graph.parameters, captured, strict=False)), []
    for steps in parts:
        if steps is None or not all(symbol in outer for symbol in symbols_of([steps])):
            return CounterStride(None)
        known.append(outer.size(steps))
    return CounterStride(sum(known))


def _previous_counter(node: Node) -> tuple[Node, Size | None] | None:
    """The counter that this one was advanced from, and by how much."""
    if isinstance(node.op, Advance):
        return node.inputs[0], node.op.steps
    if not isinstance(node.op, Result):
        return None
    op, inputs, position = node.inputs[0].op, node.inputs[0].inputs, node.op.position
    if isinstance(op, Cond):
        for taken, source in enumerate(inputs[:-1]):
            one, other = (stride_of(each, taken, position, inputs[:-1]) for each in subgraphs(op))
            if one and other:
                return source, one.steps if one == other else None
    if isinstance(op, While | Scan) and position < len(op.split(inputs)[1]):
        captured, carried = op.split(inputs)[:2]
        if stride := stride_of(op.body, len(captured) + position, position, captured):
            if isinstance(op, Scan) and stride.steps is not None:
                return carried[position], op.length * stride.steps
            return carried[position], 0 if stride.steps == 0 else None
    return None


def _scrambled(word: Node) -> Node:
    """One step of SplitMix64 (Steele, Lea and Flood, 2014), which is a bijection."""
    word = word + 0x9E3779B97F4A7C15
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        word = (word ^ (word >> shift)) * factor
    return word ^ (word >> 31)
