"""Turns a counted loop whose rounds are independent into a map, so that it gets vectors or threads.

That is a loop in which every carry is a counter, a total that is only accumulated into, or an
array of which each round touches a part of its own.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from traceonce._ir.graph import sizes
from traceonce._ir.graph.graph import Copy, Graph, copy_node, inline, rebuild, trace_body
from traceonce._ir.graph.leaves import (
    Bundle,
    Constant,
    SizeValue,
    as_size,
    constant,
    from_size,
    parameter,
)
from traceonce._ir.graph.node import Node, Op, new_trace, symbols_of
from traceonce._ir.graph.sizes import Size, is_small
from traceonce._ir.graph.types import SIZE
from traceonce._ir.ops.control import Control, Nodes, Scan, Sweep, While, cond, map_of
from traceonce._ir.ops.elementwise import Elementwise, Pointwise, align_batch
from traceonce._ir.ops.indexing import Gather, Scatter
from traceonce._ir.ops.reductions import Reduce, neutral, reduce
from traceonce._ir.ops.shaping import Iota, Linear, Zero, broadcast, full
from traceonce._passes.batching.batch import vectorize
from traceonce._passes.loops.accumulators import COUNT, way_of_totalling
from traceonce._passes.rewriting import map_subgraphs, unstretched

Tidy: TypeAlias = Callable[[Graph], Graph]

_FEWEST_ROUNDS = 16
_SAFE_STEP = 1 << 16
"""No loop runs for long enough to overflow by steps up to this."""
_LIGHT_OPS = (Pointwise, Linear, Gather, Iota, Constant, Zero, SizeValue)


def parallelize(graph: Graph, tidy: Tidy) -> Graph:
    """The graph itself if no loop qualifies. `tidy` simplifies what is made of one that does."""
    if not any(isinstance(node.op, Scan) for node in graph.walk()):
        return graph
    changed = False

    def rule(op: Op, inputs: Sequence[Node]) -> Node:
        nonlocal changed
        new = map_subgraphs(op, functools.partial(parallelize, tidy=tidy))
        made = _Loop(new, inputs).as_map(tidy) if isinstance(new, Scan) else None
        changed |= new is not op or made is not None
        return copy_node(new, inputs) if made is None else Bundle()(*made)

    new = rebuild(graph, lambda parameters: inline(graph, parameters, rule))
    return tidy(new) if changed else graph


class _Line(NamedTuple):
    """An integer that moves by the same step in every round."""

    first: Size
    step: Size

    def at(self, turn: Size) -> Size:
        return self.first + self.step * turn

    def values(self, count: Size) -> Node:
        first = from_size(self.first)
        if not isinstance(self.step, int) or abs(self.step) > _SAFE_STEP:
            # Going by the last one raises if that overflows.
            first = from_size(self.at(count - 1)) - from_size(self.step * (count - 1))
        return first + from_size(self.step) * Iota(count)()

    def never_repeats(self, count: Size) -> bool:
        """As an index, which means that it must not wrap around either."""
        if not isinstance(self.step, int):
            return False
        return sizes.is_nonnegative(self.first if self.step > 0 else self.at(count - 1))


class _Loop:
    def __init__(self, op: Scan, inputs: Nodes) -> None:
        self._op, self._body, self._inputs = op, op.body, inputs
        self._captured, self._initial, self._sliced = op.split(inputs)
        self._shared, self._carries, self._rows = op.split(op.body.parameters)
        self._lines: dict[Node, _Line] = {}
        self._totals: dict[Node, str] = {}
        self._writes: dict[Node, list[Node]] = {}
        """The scatters that change each array, in order."""

    def as_map(self, tidy: Tidy) -> list[Node] | None:
        length = self._op.length
        is_short = isinstance(length, int) and length < _FEWEST_ROUNDS
        if is_short or self._op.reverse or self._body.has_effect or not self._classify():
            return None
        graph, outer = tidy(self._round()), [*self._captured, *self._initial]
        is_light = self._is_light(graph, len(outer))
        if not is_light and not _is_worth_threads(graph):
            return None

        def everything() -> list[Node]:
            rows = [*(line.values(length) for line in self._lines.values()), *self._sliced]
            known = Copy(zip(graph.parameters, outer, strict=False))
            types = [known.type(node.array_type) for node in graph.parameters[len(outer) :]]
            body = trace_body(types, lambda own: inline(graph, [*outer, *own]))
            if is_light:
                return self._finish(iter(vectorize(body, rows, length, is_nonempty=True)[0]))
            return self._finish(iter(map_of(body, rows, length)))

        def nothing() -> list[Node]:
            empty = self._op.infer(*self._inputs)[len(self._initial) :]
            return [*self._initial, *(full(each.shape, 0, each.dtype) for each in empty)]

        if sizes.is_nonnegative(length - 1):
            return everything()
        return cond(from_size(length) > 0, everything, nothing)

    def _classify(self) -> bool:
        """Whether every carry is of a kind that lets the rounds run in any order."""
        self._find_lines()
        for position, carry in enumerate(self._carries):
            if carry in self._lines:
                continue
            if is_small(carry.shape) and (way := way_of_totalling(self._body, carry, position)):
                self._totals[carry] = way
            elif writes := self._own_writes(carry, self._body.results[position]):
                self._writes[carry] = writes
            else:
                return False
        return True

    def _find_lines(self) -> None:
        outside, turn = Copy(zip(self._shared, self._captured, strict=True)), sizes.Symbol()
        for carry, start, after in zip(
            self._carries, self._initial, self._body.results, strict=False
        ):
            if isinstance(after.op, SizeValue):
                step = after.op.size - sizes.of(carry)
                if step != 0 and all(factor in outside for factor in sizes.factors(step)):
                    self._lines[carry] = _Line(as_size(start), outside.size(step))
        # Shapes are in terms of the counters, so what they are computed from has to stay so.
        if self._is_ragged():
            return
        counters = dict(self._lines)

        def at(size: Size, when: Size) -> Size:
            return sizes.substitute(
                size, lambda s: counters[s].at(when) if s in counters else as_size(outside[s])
            )

        for node in self._body.nodes:
            if isinstance(op := node.op, SizeValue) and all(
                factor in outside or factor in counters for factor in sizes.factors(op.size)
            ):
                line = _Line(at(op.size, 0), at(op.size, 1) - at(op.size, 0))
                if line.step != 0 and at(op.size, sizes.of(turn)) == line.at(sizes.of(turn)):
                    self._lines[node] = line

    def _is_ragged(self) -> bool:
        shapes = (size for node in self._body.nodes for type in node.types for size in type.shape)
        return not set(self._shared).issuperset(symbols_of(shapes))

    def _own_writes(self, carry: Node, result: Node) -> list[Node] | None:
        """The scatters from a carry to its result, if no round touches what another writes."""
        writes: list[Node] = []
        while isinstance(result.op, Scatter):
            writes.insert(0, result)
            result = result.inputs[0]
        versions = {carry, *writes}
        if result is not carry or sum(node in versions for node in self._body.results) != 1:
            return None
        places = []
        for node in self._body.nodes:
            if not versions.isdisjoint(node.dependencies):
                is_read = isinstance(node.op, Gather) and node.inputs[0] is carry
                if not (is_read or node in writes) or not versions.isdisjoint(node.inputs[1:]):
                    return None
                assert isinstance(node.op, Gather | Scatter)
                positions = map(unstretched, node.inputs[-len(node.op.axes) :])
                places.append(set(zip(node.op.axes, positions, strict=True)))
        shared = set.intersection(*places) if places else set()
        lines = [self._lines[position] for _, position in shared if position in self._lines]
        # One scatter alone keeps the order of the rounds, so its positions may repeat.
        is_own = any(len(places) == 1 or line.never_repeats(self._op.length) for line in lines)
        return writes if is_own else None

    def _round(self) -> Graph:
        """What one round adds, writes and stacks, given the arrays as they were before the loop."""
        with new_trace():
            copy = Copy()
            parameters = copy.add_parameters([*self._shared, *self._carries])
            copy.update({node: parameter(SIZE) for node in self._lines})
            parameters += [*(copy[node] for node in self._lines), *copy.add_parameters(self._rows)]
            for carry, way in self._totals.items():
                start = constant(neutral(_combiner(way), carry.dtype), carry.dtype)
                copy[carry] = broadcast(Zero(carry.dtype)() if way == "add" else start, carry.shape)
            copy.add(node for node in self._body.nodes if node not in self._lines)
            wanted: list[Node] = []
            for carry, after in zip(self._carries, self._body.results, strict=False):
                wanted += [after] * (carry in self._totals)
                wanted += [each for n in self._writes.get(carry, ()) for each in n.inputs[1:]]
            wanted += self._body.results[len(self._carries) :]
            return Graph(parameters, [copy[node] for node in wanted])

    def _is_light(self, graph: Graph, shared: int) -> bool:
        """Whether whole-array ops can do all the rounds in no more memory than the results take."""
        known = set(graph.parameters[:shared])
        for node in graph.nodes:
            is_tiny_sum = isinstance(node.op, Reduce) and is_small(node.inputs[0].shape)
            if not (isinstance(node.op, _LIGHT_OPS) or is_tiny_sum):
                return False
            # Python's integer arithmetic has no whole-array form, so it is stored for each round.
            may_store = isinstance(node.op, SizeValue) and bool(self._writes)
            if not (may_store or known.issuperset(node.op.symbols)):
                return False
            if self._totals and not (is_small(node.shape) or isinstance(node.op, Linear)):
                return False
        return True

    def _finish(self, stacked: Iterator[Node]) -> list[Node]:
        carried = []
        for carry, value in zip(self._carries, self._initial, strict=True):
            if carry in self._lines:
                value = from_size(self._lines[carry].at(self._op.length))
            elif way := self._totals.get(carry):
                total = reduce(next(stacked), _combiner(way), [0])
                if way == COUNT:
                    value = from_size(as_size(value) + as_size(total))
                else:
                    value = Elementwise(way)(value, total)
            for write in self._writes.get(carry, ()):
                updates, *positions = (next(stacked) for _ in write.inputs[1:])
                value = write.op(value, updates, *align_batch(positions, [True] * len(positions)))
            carried.append(value)
        return [*carried, *stacked]


def _combiner(way: str) -> str:
    return "add" if way == COUNT else way


def _is_worth_threads(graph: Graph) -> bool:
    """Whether a round does much work, and leaves little to keep."""
    is_heavy = any(
        isinstance(node.op, Sweep | While)
        or (not isinstance(node.op, Control | Linear) and not is_small(node.types[0].shape))
        for node in graph.walk()
    )
    return is_heavy and all(is_small(node.shape) for node in graph.results)
