"""Rewrites a program on strings as one on integers, which is all that the compiler needs to know.

Each array of strings becomes three planes: addresses, lengths, and which elements are str. The
bytes stay in the Python objects that they came in, so moving a string or taking part of it copies
none of them.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from traceonce._backends.cpu.strings.ops import (
    PLANES,
    CompareSpans,
    HashSpans,
    InPython,
    ReadSpans,
    planes_type,
)
from traceonce._ir.graph.cloning import NodeMap
from traceonce._ir.graph.core_ops import Constant, Result, constant, parameter, results
from traceonce._ir.graph.graph import Graph, subgraphs
from traceonce._ir.graph.node import Node, Op, current_trace, new_trace
from traceonce._ir.graph.strings import PackedStrings
from traceonce._ir.graph.types import BOOL, INT64, SIZE, Array, ArrayType
from traceonce._ir.ops import elementwise as ew
from traceonce._ir.ops import strings as ops
from traceonce._ir.ops.buffers import BufferLength
from traceonce._ir.ops.control import (
    Cond,
    Control,
    Map,
    Scan,
    While,
    cond,
    map_rows,
    scan,
    while_loop,
)
from traceonce._ir.ops.custom import Overridden
from traceonce._ir.ops.effects.callbacks import Effect
from traceonce._ir.ops.effects.host_calls import HostCall
from traceonce._ir.ops.implicit import JacobianSolve
from traceonce._ir.ops.indexing import Sort
from traceonce._ir.ops.shaping import EmptyBuffer, Zero, broadcast, concatenate, reshape, slice_axis

Planes = list[Node]
"""Three nodes for an array of strings, and any other array by itself."""


class Split(NamedTuple):
    """A graph on integers, and the bytes of the constant strings that it refers to."""

    graph: Graph
    """It first takes the address of `constants` and an owner's number. Planes come stacked."""
    constants: Array


def has_strings(graph: Graph) -> bool:
    nodes = (*graph.parameters, *graph.walk())
    return any(type.dtype.hasobject for node in nodes for type in node.types)


def split_strings(graph: Graph) -> Split:
    """The graph with each array of strings replaced by its planes."""
    with new_trace():
        parameters, copy = [parameter(SIZE), parameter(SIZE)], NodeMap()
        splitter, operands = _Splitter(*parameters), list[Node]()
        for node in graph.parameters:
            if node.is_string:
                parameters.append(parameter(copy.type(planes_type(node.shape))))
                operands += _unstacked(parameters[-1])
            else:
                parameters += copy.add_parameters([node])
                operands.append(parameters[-1])
        made = _grouped(splitter.run(graph, operands), _types(graph.results))
        split = Graph(parameters, map(_stacked, made))
    return Split(split, np.frombuffer(splitter.constants, np.uint8))


def _types(nodes: Iterable[Node]) -> list[ArrayType]:
    return [node.array_type for node in nodes]


def _grouped(nodes: Iterable[Node], types: Iterable[ArrayType]) -> Iterator[Planes]:
    rest = iter(nodes)
    return (list(itertools.islice(rest, PLANES if t.dtype.hasobject else 1)) for t in types)


def _flat(groups: Iterable[Planes]) -> list[Node]:
    return [node for group in groups for node in group]


def _stacked(planes: Planes) -> Node:
    if len(planes) == 1:
        return planes[0]
    return concatenate([reshape(ew.convert(each, INT64), (1, *each.shape)) for each in planes], 0)


def _unstacked(node: Node) -> Planes:
    address, length, is_text = (
        reshape(slice_axis(node, 0, plane, 1), node.shape[1:]) for plane in range(PLANES)
    )
    return [address, length, ew.convert(is_text, BOOL)]


def _involves_strings(node: Node) -> bool:
    is_direct = any(each.is_string for each in node.inputs)
    makes_some = any(type.dtype.hasobject for type in node.types)
    return is_direct or makes_some or any(map(has_strings, subgraphs(node.op)))


class _Splitter:
    """Copies graphs plane by plane, and gathers the bytes of their constant strings."""

    def __init__(self, base: Node, owner: Node) -> None:
        self._base, self._owner = base, owner
        self.constants = bytearray()
        self._placed: dict[Constant, tuple[Array, PackedStrings]] = {}

    def run(self, graph: Graph, operands: Sequence[Node]) -> list[Node]:
        """The planes of a graph's results, from those of its parameters."""
        copy, values = NodeMap(), dict[Node, list[Planes]]()

        def define(node: Node, groups: Iterable[Planes]) -> None:
            values[node] = list(groups)
            if isinstance(node.type, ArrayType) and not node.is_string:
                ((copy[node],),) = values[node]

        given = _grouped(operands, _types(graph.parameters))
        for node, planes in zip(graph.parameters, given, strict=True):
            define(node, [planes])
        for node in graph.nodes:
            if isinstance(node.op, Result):
                define(node, [values[node.inputs[0]][node.op.position]])
            elif not _involves_strings(node):
                copy.add([node])
                define(node, ([each] for each in results(copy[node])))
            else:
                types = list(map(copy.type, node.types))
                with current_trace().at_origin(node.origin):
                    made = self._split(copy.op(node), [values[x][0] for x in node.inputs], types)
                    pairs = zip(_grouped(made, types), types, strict=True)
                    define(node, ([broadcast(x, t.shape) for x in group] for group, t in pairs))
        return _flat(values[node][0] for node in graph.results)

    def _split(self, op: Op, inputs: list[Planes], types: list[ArrayType]) -> list[Node]:
        match op:
            case Constant():
                return self._constant(op)
            case Control():
                return self._control(op, inputs)
            case Effect() | HostCall() | Sort():
                wrapped = InPython(op, tuple(len(each) > 1 for each in inputs), tuple(types))
                made = zip(
                    results(wrapped(self._owner, *map(_stacked, inputs))), types, strict=True
                )
                return _flat(_unstacked(x) if t.dtype.hasobject else [x] for x, t in made)
            case Overridden():
                return inputs[op.position]
            case JacobianSolve():
                return self.run(op.solver, _flat(inputs[op.arguments :]))
            case Zero():
                return [constant(0, INT64), constant(0, INT64), constant(False)]
            case EmptyBuffer():
                return [EmptyBuffer(dtype, op.row)() for dtype in (INT64, INT64, BOOL)]
            case BufferLength():
                return [op(inputs[0][0])]
            case ew.Elementwise():
                return [_compared(op, *inputs)]
            case ew.Convert():
                return [inputs[0][1] > 0]
            case ops.Length():
                return [inputs[0][1]]
            case ops.IsText():
                return [inputs[0][2]]
            case ops.Fingerprint():
                return [HashSpans()(*inputs[0][:2])]
            case ops.Octets():
                return [ReadSpans(op.width)(*inputs[0][:2])]
            case ops.Substring():
                address, length, _, start, count = _flat(inputs)
                start = _clamped(start, length)
                return [address + start, _clamped(count, length - start), constant(False)]
        # What is left only moves elements.
        return [op(*(each[plane % len(each)] for each in inputs)) for plane in range(PLANES)]

    def _constant(self, op: Constant) -> Planes:
        if op not in self._placed:
            packed = PackedStrings.of(op.value)
            ends = packed.lengths.cumsum().reshape(op.value.shape) + len(self.constants)
            self._placed[op] = ends - packed.lengths, packed
            self.constants += packed.octets.data
        starts, packed = self._placed[op]
        return [self._base + constant(starts), constant(packed.lengths), constant(packed.is_text)]

    def _control(self, op: Control, inputs: list[Planes]) -> list[Node]:
        if isinstance(op, Cond):
            *operands, choice = _flat(inputs)
            sides = (lambda graph=graph: self.run(graph, operands) for graph in subgraphs(op))
            return cond(choice, *sides)
        assert isinstance(op, While | Scan | Map)
        captured, carried, *sliced = map(_flat, op.split(inputs))

        def step(*own: list[Node]) -> list[Node]:
            return self.run(op.body, _flat([captured, *own]))

        if isinstance(op, While):
            return while_loop(step, carried)
        if isinstance(op, Scan):
            return scan(step, carried, sliced[0], op.length, op.reverse)
        return map_rows(step, sliced[0], op.length, op.threads)


def _clamped(number: Node, most: Node) -> Node:
    return ew.minimum(ew.maximum(number, 0), most)


def _compared(op: ew.Elementwise, left: Planes, right: Planes) -> Node:
    """UTF-8 sorts as its code points do. A str and bytes are never equal, and have no order."""
    is_alike = ew.equal(left[2], right[2])
    if op in (ew.equal, ew.not_equal):
        is_equal = ew.equal(CompareSpans(ordered=False)(*left[:2], *right[:2]), 0) & is_alike
        return is_equal if op == ew.equal else ~is_equal
    return op(CompareSpans(ordered=True)(*left[:2], *right[:2]), 0)
