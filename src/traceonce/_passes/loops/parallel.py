"""Turns a scan with independent iterations into a map, whose kernels threads can then share.

A scan qualifies if every carry is an induction variable, a reduction variable, or an array of which
each iteration touches only its own part.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from traceonce._ir.graph import sizes
from traceonce._ir.graph.cloning import NodeMap, copy_node, inline, rebuild
from traceonce._ir.graph.closures import trace_body
from traceonce._ir.graph.core_ops import (
    Bundle,
    Constant,
    Result,
    SizeValue,
    as_size,
    constant,
    from_size,
    parameter,
)
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node, Op, new_trace, symbols_of
from traceonce._ir.graph.sizes import Size, is_small
from traceonce._ir.graph.types import SIZE
from traceonce._ir.ops.control import Control, Nodes, Scan, Sweep, While, cond, map_of
from traceonce._ir.ops.elementwise import Elementwise, Pointwise, align_batch
from traceonce._ir.ops.indexing import Gather, Scatter
from traceonce._ir.ops.reductions import Reduce, neutral, reduce
from traceonce._ir.ops.shaping import Iota, Linear, Zero, broadcast, full
from traceonce._passes.loops.inductions import induction_steps
from traceonce._passes.loops.reductions import COUNT, reduction_kind
from traceonce._passes.rewriting import map_subgraphs, unstretched

Tidy: TypeAlias = Callable[[Graph], Graph]

_FEWEST_ITERATIONS = 16
_SAFE_STEP = 1 << 16
"""No loop runs for long enough to overflow by steps up to this."""
_SCALAR_OPS = (Pointwise, Reduce, Gather, Iota, Constant, Zero, SizeValue)
"""Loops of these on scalars are better left to be scheduled as a nest."""


def parallelize(graph: Graph, tidy: Tidy) -> Graph:
    """The graph with the scans that qualify as maps, or the graph itself if none does.

    `tidy` simplifies the graphs that this builds.
    """
    if not any(isinstance(node.op, Scan) for node in graph.walk()):
        return graph
    changed = False

    def rule(op: Op, inputs: Sequence[Node]) -> Node:
        nonlocal changed
        new = map_subgraphs(op, functools.partial(parallelize, tidy=tidy))
        made = _ScanToMap(new, inputs).as_map(tidy) if isinstance(new, Scan) else None
        changed |= new is not op or made is not None
        return copy_node(new, inputs) if made is None else Bundle()(*made)

    new = rebuild(graph, lambda parameters: inline(graph, parameters, rule))
    return tidy(new) if changed else graph


class _Induction(NamedTuple):
    """An induction variable: an integer that changes by the same step in every iteration."""

    first: Size
    step: Size

    def at(self, iteration: Size) -> Size:
        return self.first + self.step * iteration

    def values(self, count: Size) -> Node:
        first = from_size(self.first)
        if not isinstance(self.step, int) or abs(self.step) > _SAFE_STEP:
            # Computed from the last value, so that it raises if that overflows.
            first = from_size(self.at(count - 1)) - from_size(self.step * (count - 1))
        return first + from_size(self.step) * Iota(count)()

    def never_repeats(self, count: Size) -> bool:
        """Whether it indexes a different element each time, so never wraps around from below 0."""
        if not isinstance(self.step, int) or not self.step:
            return False
        return sizes.is_nonnegative(self.first if self.step > 0 else self.at(count - 1))


class _ScanToMap:
    """Analyses one scan, and rebuilds it as a map."""

    def __init__(self, op: Scan, inputs: Nodes) -> None:
        self._op, self._body, self._inputs = op, op.body, inputs
        self._captured, self._initial, self._sliced = op.split(inputs)
        self._shared, self._carries, self._rows = op.split(op.body.parameters)
        self._inductions: dict[Node, _Induction] = {}
        self._reductions: dict[Node, str] = {}
        self._writes: dict[Node, list[Node]] = {}
        """The scatters that change each array, in order."""

    def as_map(self, tidy: Tidy) -> list[Node] | None:
        """The scan's results from a map, or None if that is not valid or would not be faster."""
        length = self._op.length
        is_short = isinstance(length, int) and length < _FEWEST_ITERATIONS
        if is_short or self._op.reverse or self._body.has_effect or not self._classify():
            return None
        graph, outer = tidy(self._iteration()), [*self._captured, *self._initial]
        if not _is_worth_threads(graph):
            return None

        def everything() -> list[Node]:
            rows = [
                *(induction.values(length) for induction in self._inductions.values()),
                *self._sliced,
            ]
            known = NodeMap(zip(graph.parameters, outer, strict=False))
            types = [known.type(node.array_type) for node in graph.parameters[len(outer) :]]
            body = trace_body(types, lambda own: inline(graph, [*outer, *own]))
            return self._finish(iter(map_of(body, rows, length)))

        def nothing() -> list[Node]:
            empty = self._op.infer(*self._inputs)[len(self._initial) :]
            return [*self._initial, *(full(each.shape, 0, each.dtype) for each in empty)]

        if sizes.is_nonnegative(length - 1):
            return everything()
        return cond(from_size(length) > 0, everything, nothing)

    def _classify(self) -> bool:
        """Whether every carry is of a kind that lets the iterations run in any order."""
        self._find_inductions()
        for position, carry in enumerate(self._carries):
            if carry in self._inductions:
                continue
            if is_small(carry.shape) and (kind := reduction_kind(self._body, carry, position)):
                self._reductions[carry] = kind
            elif writes := self._own_writes(carry, self._body.results[position]):
                self._writes[carry] = writes
            else:
                return False
        return True

    def _find_inductions(self) -> None:
        outside, iteration = NodeMap(zip(self._shared, self._captured, strict=True)), sizes.Symbol()
        for position, step in induction_steps(self._op).items():
            start = as_size(self._initial[position])
            self._inductions[self._carries[position]] = _Induction(start, outside.size(step))
        # Shapes are in terms of the counters, so what they are computed from has to stay so.
        if self._is_ragged():
            return
        counters = dict(self._inductions)

        def at(size: Size, when: Size) -> Size:
            return sizes.substitute(
                size, lambda s: counters[s].at(when) if s in counters else as_size(outside[s])
            )

        for node in self._body.nodes:
            if isinstance(op := node.op, SizeValue) and all(
                factor in outside or factor in counters for factor in sizes.factors(op.size)
            ):
                induction = _Induction(at(op.size, 0), at(op.size, 1) - at(op.size, 0))
                if induction.step != 0 and at(op.size, sizes.of(iteration)) == induction.at(
                    sizes.of(iteration)
                ):
                    self._inductions[node] = induction

    def _is_ragged(self) -> bool:
        shapes = (size for node in self._body.nodes for type in node.types for size in type.shape)
        return not set(self._shared).issuperset(symbols_of(shapes))

    def _own_writes(self, carry: Node, result: Node) -> list[Node] | None:
        """The scatters from a carry to its result, or None if iterations may conflict."""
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
        inductions = [
            self._inductions[position] for _, position in shared if position in self._inductions
        ]
        # One scatter alone keeps the order of the iterations, so its positions may repeat.
        is_own = any(
            len(places) == 1 or induction.never_repeats(self._op.length) for induction in inductions
        )
        return writes if is_own else None

    def _iteration(self) -> Graph:
        """The graph of one iteration, on the arrays as they were before the loop.

        Its results are the terms of the reductions, the operands of the scatters, and the rows to
        stack.
        """
        with new_trace():
            copy = NodeMap()
            parameters = copy.add_parameters([*self._shared, *self._carries])
            copy.update({node: parameter(SIZE) for node in self._inductions})
            parameters += [
                *(copy[node] for node in self._inductions),
                *copy.add_parameters(self._rows),
            ]
            for carry, kind in self._reductions.items():
                start = constant(neutral(_combiner(kind), carry.dtype), carry.dtype)
                copy[carry] = broadcast(
                    Zero(carry.dtype)() if kind == "add" else start, carry.shape
                )
            copy.add(node for node in self._body.nodes if node not in self._inductions)
            wanted: list[Node] = []
            for carry, after in zip(self._carries, self._body.results, strict=False):
                wanted += [after] * (carry in self._reductions)
                wanted += [each for n in self._writes.get(carry, ()) for each in n.inputs[1:]]
            wanted += self._body.results[len(self._carries) :]
            return Graph(parameters, [copy[node] for node in wanted])

    def _finish(self, stacked: Iterator[Node]) -> list[Node]:
        """The scan's results, from the stacked results of `_iteration`."""
        carried = []
        for carry, value in zip(self._carries, self._initial, strict=True):
            if carry in self._inductions:
                value = from_size(self._inductions[carry].at(self._op.length))
            elif kind := self._reductions.get(carry):
                total = reduce(next(stacked), _combiner(kind), [0])
                if kind == COUNT:
                    value = from_size(as_size(value) + as_size(total))
                else:
                    value = Elementwise(kind)(value, total)
            for write in self._writes.get(carry, ()):
                updates, *positions = (next(stacked) for _ in write.inputs[1:])
                value = write.op(value, updates, *align_batch(positions, [True] * len(positions)))
            carried.append(value)
        return [*carried, *stacked]


def _combiner(kind: str) -> str:
    return "add" if kind == COUNT else kind


def _is_worth_threads(graph: Graph) -> bool:
    """Whether an iteration does much work, and has only small results."""
    nodes = [x for x in graph.walk() if not isinstance(x.op, Control | Linear | Scatter | Result)]
    has_loop = any(isinstance(node.op, Sweep | While) for node in graph.walk())
    is_heavy = any(
        not is_small(node.types[0].shape) or (has_loop and not isinstance(node.op, _SCALAR_OPS))
        for node in nodes
    )
    return is_heavy and all(is_small(node.shape) for node in graph.results)
