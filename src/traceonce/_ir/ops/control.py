"""Branches and loops: the ops that hold sub-graphs.

Their inputs are the captured outer values first, and then their own. Their derivative and batching
rules transform the sub-graphs, and so are in `_passes`. The functions at the end build these ops
from Python callables, or (`*_of`) from bodies that are traced already.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from traceonce._ir.graph import sizes
from traceonce._ir.graph.cloning import NodeMap
from traceonce._ir.graph.closures import Body, close, trace_body
from traceonce._ir.graph.core_ops import as_size, results
from traceonce._ir.graph.failures import Requirement
from traceonce._ir.graph.graph import Graph, subgraphs
from traceonce._ir.graph.interpreter import run
from traceonce._ir.graph.node import Node, Op, symbols_of
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.types import FLAG, UNBOUNDED, ArrayType
from traceonce._ir.ops.shaping import ints, valid_shape
from traceonce._records import record

Item = TypeVar("Item")
Nodes: TypeAlias = Sequence[Node]


class Control(Op):
    """The base of the ops with sub-graphs."""

    takes_strings = takes_buffers = True

    def signature(self, graph: Graph, captured: Nodes) -> tuple[list[ArrayType], list[ArrayType]]:
        """The types of a graph's own parameters and of its results, in the caller's sizes."""
        outer = NodeMap()
        outer.bind(graph.parameters[: len(captured)], captured)
        own = graph.parameters[len(captured) :]
        self.expect(not any(node.nonnegative for node in own), "dimensions to be captured")
        used = symbols_of(size for node in (*own, *graph.results) for size in node.shape)
        self.expect(all(symbol in outer for symbol in used), "sizes that are known outside it")
        parameters, returned = (
            [outer.type(n.array_type) for n in each] for each in (own, graph.results)
        )
        outside: list[Node | ArrayType] = [*captured, *parameters, *returned]
        edges = zip(graph.parameters + graph.results, outside, strict=True)
        self.expect(all(x.is_buffer == y.is_buffer for x, y in edges), "buffers to stay buffers")
        return parameters, returned

    def requirements(self, *inputs: Node) -> Iterator[Requirement]:
        for graph in subgraphs(self):
            pairs = zip(graph.parameters, inputs, strict=False)
            yield from valid_shape(
                tuple(as_size(value) for node, value in pairs if node.nonnegative)
            )


@record
class Cond(Control):
    """Runs one of two graphs on the captured values. The last input chooses."""

    kind = "cond"
    if_true: Graph
    if_false: Graph

    def infer(self, *inputs: Node) -> tuple[ArrayType, ...]:
        self.expect(bool(inputs) and inputs[-1].type == FLAG, "a scalar bool to choose by")
        first, second = (self.signature(graph, inputs[:-1]) for graph in subgraphs(self))
        self.expect(first == second and not first[0], "branches of one type")
        return tuple(first[1])

    def evaluate(self, *arrays: Any) -> list[Any]:
        return run(self.if_true if arrays[-1] else self.if_false, arrays[:-1])


@record
class While(Control):
    """A while loop. The body maps carries to carries, of which the first is the condition."""

    kind = "while"
    body: Graph

    def split(self, items: Sequence[Item]) -> tuple[Sequence[Item], Sequence[Item]]:
        """Split a sequence with one item for each input into captured and carried."""
        captured = len(items) - len(self.body.results)
        return items[:captured], items[captured:]

    def infer(self, *inputs: Node) -> tuple[ArrayType, ...]:
        self.expect(0 < len(self.body.results) <= len(inputs), "an input for each carry")
        captured, carried = self.split(inputs)
        types = [node.array_type for node in carried]
        self.expect(types[0] == FLAG, "a scalar bool as the first carry")
        self.expect(self.signature(self.body, captured) == (types, types), "carries of fixed types")
        return tuple(types)

    def evaluate(self, *arrays: Any) -> Sequence[Any]:
        captured, carried = self.split(arrays)
        while carried[0]:
            carried = run(self.body, [*captured, *carried])
        return carried


@record
class Sweep(Control):
    """The base of the counted loops, which run the body on each row of the sliced inputs.

    Inputs are captured, carried, then sliced. Results are the final carries, then the body's other
    results stacked over the iterations.
    """

    body: Graph
    length: Size
    captured: int

    @property
    def carry_count(self) -> int:
        return 0

    @property
    def is_reversed(self) -> bool:
        return False

    def split(self, items: Sequence[Item]) -> tuple[Sequence[Item], Sequence[Item], Sequence[Item]]:
        """Split a sequence with one item for each input into captured, carried and sliced."""
        end = self.captured + self.carry_count
        return items[: self.captured], items[self.captured : end], items[end:]

    def infer(self, *inputs: Node) -> tuple[ArrayType, ...]:
        carries = self.carry_count
        self.expect(0 <= self.captured <= self.captured + carries <= len(inputs), "more inputs")
        captured, carried, sliced = self.split(inputs)
        self.expect(all(node.shape[:1] == (self.length,) for node in sliced), "one leading size")
        taken, returned = self.signature(self.body, captured)
        types = [node.array_type for node in carried]
        self.expect(taken == types + [row_type(node) for node in sliced], "a body that fits")
        self.expect(returned[:carries] == types, "carries of fixed types")
        rows = [*taken[carries:], *returned[carries:]]
        is_finite = self.length != UNBOUNDED and not any(row.is_buffer for row in rows)
        self.expect(is_finite, "buffers to be captured or carried")
        stacked = (ArrayType(row.dtype, (self.length, *row.shape)) for row in returned[carries:])
        return (*types, *stacked)

    def requirements(self, *inputs: Node) -> Iterator[Requirement]:
        yield from super().requirements(*inputs)
        for type in self.infer(*inputs):
            yield from valid_shape(type.shape)
        yield from valid_shape((self.length,))

    def evaluate(self, *arrays: Any) -> list[Any]:
        captured, carried, sliced = self.split(arrays)
        (length,) = ints([self.length])
        known = dict(zip(self.body.parameters, captured, strict=False))
        stacked = []
        for row in self.body.results[self.carry_count :]:
            shape = (
                sizes.substitute(size, lambda symbol: int(known[symbol])) for size in row.shape
            )
            stacked.append(np.empty((length, *ints(shape)), row.dtype))
        for step in reversed(range(length)) if self.is_reversed else range(length):
            returned = run(self.body, [*captured, *carried, *(array[step] for array in sliced)])
            carried = returned[: self.carry_count]
            for array, value in zip(stacked, returned[self.carry_count :], strict=True):
                array[step, ...] = value
        return [*carried, *stacked]


@record
class Scan(Sweep):
    """A sequential loop with carries. With `reverse`, it runs from the last row to the first."""

    kind = "scan"
    carries: int
    reverse: bool

    @property
    def carry_count(self) -> int:
        return self.carries

    @property
    def is_reversed(self) -> bool:
        return self.reverse


@record
class Map(Sweep):
    """A loop with independent iterations, which up to `threads` threads share (0 for no limit)."""

    kind = "map"
    threads: int = 0


def row_type(node: Node) -> ArrayType:
    return ArrayType(node.dtype, node.shape[1:])


def _types(nodes: Iterable[Node]) -> list[ArrayType]:
    return [node.array_type for node in nodes]


def cond_of(choice: Node, if_true: Body, if_false: Body) -> list[Node]:
    graphs, captured = close(if_true, if_false)
    return results(Cond(*graphs)(*captured, choice))


def while_of(body: Body, initial: Nodes) -> list[Node]:
    (graph,), captured = close(body)
    return results(While(graph)(*captured, *initial))


def scan_of(body: Body, initial: Nodes, sliced: Nodes, length: Size, reverse: bool) -> list[Node]:
    (graph,), captured = close(body)
    op = Scan(graph, length, len(captured), len(initial), reverse)
    return results(op(*captured, *initial, *sliced))


def map_of(body: Body, sliced: Nodes, length: Size, threads: int = 0) -> list[Node]:
    (graph,), captured = close(body)
    return results(Map(graph, length, len(captured), threads)(*captured, *sliced))


def cond(choice: Node, if_true: Callable[[], Nodes], if_false: Callable[[], Nodes]) -> list[Node]:
    return cond_of(
        choice, trace_body((), lambda _: if_true()), trace_body((), lambda _: if_false())
    )


def while_loop(step: Callable[[list[Node]], Nodes], initial: Nodes) -> list[Node]:
    """`step` maps the carries to the next ones. The first carry says whether to go on."""
    return while_of(trace_body(_types(initial), step), initial)


def scan(
    step: Callable[[list[Node], list[Node]], Nodes],
    initial: Nodes,
    sliced: Nodes,
    length: Size,
    reverse: bool = False,
) -> list[Node]:
    """`step(carries, rows)` returns the next carries, then the rows to stack, as does the scan."""
    carries = len(initial)
    types = [*_types(initial), *map(row_type, sliced)]
    body = trace_body(types, lambda nodes: step(nodes[:carries], nodes[carries:]))
    return scan_of(body, initial, sliced, length, reverse)


def map_rows(
    function: Callable[[list[Node]], Nodes], sliced: Nodes, length: Size, threads: int = 0
) -> list[Node]:
    return map_of(trace_body(map(row_type, sliced), function), sliced, length, threads)
