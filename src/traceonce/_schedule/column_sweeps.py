"""Layout for loops that sweep an array by columns, as in `y[:, t] = a * y[:, t - 1] + x[:, t]`.

Each element of a column is in a cache line of its own. So such an array is *turned* for the loop:
its last axis moves to the front, where columns are adjacent and run on vectors. It stays turned
through the updates and loops that follow, and other work reads it through a transpose.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Sequence
from typing import TypeVar

from traceonce._ir.graph import sizes
from traceonce._ir.graph.cloning import NodeMap, copy_node
from traceonce._ir.graph.core_ops import Result, parameter
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node, current_trace, new_trace
from traceonce._ir.graph.types import ArrayType
from traceonce._ir.ops.control import Scan
from traceonce._ir.ops.elementwise import Convert, Elementwise, Where
from traceonce._ir.ops.indexing import Indexed, Scatter
from traceonce._ir.ops.shaping import Slice, UpdateSlice, move_axis

Item = TypeVar("Item")

_LEAST_ROWS, _LEAST_COLUMNS = 32, 16
_MOST_BYTES = 256 << 20
"""A turned array is a second copy, so a larger one is left as it is."""


def turn_swept_arrays(graph: Graph) -> Graph:
    """The graph with such arrays turned, or the graph itself if it has none."""
    return _Layout().rebuilt(graph, (), ())


class _Layout:
    """Chooses the arrays to turn, from the innermost loops out, and rebuilds the graphs."""

    def __init__(self) -> None:
        self._chosen: dict[Node, list[int]] = {}

    def _operands(self, loop: Node) -> list[int]:
        """The positions of the operands that a node should take turned."""
        op = loop.op
        if not isinstance(op, Scan):
            return []
        if loop not in self._chosen:
            candidates = range(op.captured + op.carries)
            self._chosen[loop] = [
                at for at in candidates if _is_sizeable(loop.inputs[at]) and self._sweeps(op, at)
            ]
        return self._chosen[loop]

    def _sweeps(self, loop: Scan, position: int) -> bool:
        """Whether a loop uses an operand only by columns, and goes through most of them."""
        array = loop.body.parameters[position]
        is_long = isinstance(loop.length, int) and sizes.is_nonnegative(
            2 * loop.length - array.shape[-1]
        )
        same, loops, is_swept = {array}, set(), False
        for node in loop.body.nodes:
            if isinstance(node.op, Result) and (node.inputs[0], node.op.position) in loops:
                same.add(node)
            for at in (at for at, each in enumerate(node.inputs) if each in same):
                if at in self._operands(node):
                    assert isinstance(node.op, Scan)
                    loops.add((node, at - node.op.captured))
                    is_swept = True
                elif at or not (isinstance(node.op, Slice) or _is_by_column(node)):
                    return False
                elif isinstance(node.op, Scatter | UpdateSlice) or _is_wide_slice(node):
                    same.add(node)
                is_swept |= is_long and isinstance(node.op, Indexed) and _is_tall(node)
        returned = [at for at, each in enumerate(loop.body.results) if each in same]
        carried = [position - loop.captured] if position >= loop.captured else []
        return is_swept and returned == carried

    def _has_choices(self, graph: Graph) -> bool:
        loops = (node for node in graph.nodes if isinstance(node.op, Scan))
        return any(self._operands(each) or self._has_choices(_body(each)) for each in loops)

    def rebuilt(self, graph: Graph, taken: Collection[int], given: Collection[int]) -> Graph:
        """The graph that takes some of its parameters turned, and gives some results so."""
        if not taken and not self._has_choices(graph):
            return graph
        wanted: set[Node] = set()
        for node in reversed(graph.nodes):
            wanted.update(node.inputs[at] for at in self._operands(node))
            if node in wanted and _is_by_column(node) and isinstance(node.op, UpdateSlice):
                wanted.add(node.inputs[0])
        with new_trace():
            copy, parameters = _Clones(), []
            for position, node in enumerate(graph.parameters):
                if position in taken:
                    parameters.append(parameter(ArrayType(node.dtype, _turn(node.shape))))
                    copy.set_turned(node, parameters[-1])
                else:
                    parameters += copy.add_parameters([node])
            for node in graph.nodes:
                current_trace().origin = node.origin
                self._clone(copy, node, is_wanted=node in wanted)
            results = enumerate(graph.results)
            return Graph(
                parameters, [copy.turn(x) if at in given else copy[x] for at, x in results]
            )

    def _clone(self, copy: _Clones, node: Node, *, is_wanted: bool) -> None:
        op, inputs = copy.op(node), [copy[each] for each in node.inputs]
        is_turned = bool(inputs) and node.inputs[0] in copy.turned
        if isinstance(op, Scan):
            chosen = self._operands(node)
            body = self.rebuilt(op.body, chosen, [at - op.captured for at in chosen])
            for at in chosen:
                inputs[at] = copy.turn(node.inputs[at])
            copy[node] = dataclasses.replace(op, body=body)(*inputs)
        elif isinstance(op, Result) and self._is_turned_result(node.inputs[0], op.position):
            copy.set_turned(node, op(*inputs))
        elif isinstance(op, Slice) and is_turned:
            window = Slice(_turn(op.starts), _turn(op.steps), _turn(op.shape))
            copy.set_turned(node, window(copy.turn(node.inputs[0])))
        elif isinstance(op, UpdateSlice) and _is_by_column(node) and (is_turned or is_wanted):
            update = UpdateSlice(_turn(op.starts), _turn(op.steps))
            copy.set_turned(node, update(*map(copy.turn, node.inputs)))
        elif isinstance(op, Indexed) and is_turned and _is_by_column(node):
            # The selection is the same, since the other axes keep their order.
            axes = tuple((axis + 1) % inputs[0].rank for axis in op.axes)
            new = dataclasses.replace(op, axes=axes)(copy.turn(node.inputs[0]), *inputs[1:])
            if isinstance(op, Scatter):
                copy.set_turned(node, new)
            else:
                copy[node] = new
        elif isinstance(op, Elementwise | Where | Convert) and copy.are_turned(node):
            copy.set_turned(node, op(*(copy.turn(x) if x.rank else copy[x] for x in node.inputs)))
        else:
            copy[node] = copy_node(op, inputs)

    def _is_turned_result(self, loop: Node, position: int) -> bool:
        return isinstance(loop.op, Scan) and position + loop.op.captured in self._operands(loop)


class _Clones(NodeMap):
    """The clone of each node, and for some the turned array of which that is a view."""

    @functools.cached_property
    def turned(self) -> dict[Node, Node]:
        return {}

    def set_turned(self, node: Node, turned: Node) -> None:
        self.turned[node], self[node] = turned, move_axis(turned, 0, -1)

    def turn(self, node: Node) -> Node:
        return self.turned[node] if node in self.turned else move_axis(self[node], -1, 0)

    def are_turned(self, user: Node) -> bool:
        arrays = [each for each in user.inputs if each.rank]
        return bool(arrays) and all(x in self.turned and x.shape == user.shape for x in arrays)


def _turn(items: Sequence[Item]) -> tuple[Item, ...]:
    return items[-1], *items[:-1]


def _body(loop: Node) -> Graph:
    assert isinstance(loop.op, Scan)
    return loop.op.body


def _is_sizeable(array: Node) -> bool:
    count = sizes.static_count(array.shape) if array.rank > 1 and not array.is_buffer else None
    if count is None or count * array.dtype.itemsize > _MOST_BYTES:
        return False
    return sizes.is_nonnegative(array.shape[-1] - _LEAST_COLUMNS)


def _is_by_column(node: Node) -> bool:
    """Whether a node reads or writes one position along the last axis of its first input."""
    op = node.op
    if isinstance(op, Indexed):
        last = node.inputs[0].rank - 1
        return (
            last in op.axes
            and not node.inputs[1 + isinstance(op, Scatter) :][op.axes.index(last)].rank
        )
    return isinstance(op, UpdateSlice) and node.inputs[1].shape[-1:] == (1,)


def _is_wide_slice(node: Node) -> bool:
    return isinstance(node.op, Slice) and node.shape[-1] != 1


def _is_tall(access: Node) -> bool:
    column = access.inputs[1] if isinstance(access.op, Scatter) else access
    return (sizes.static_count(column.shape) or 0) >= _LEAST_ROWS
