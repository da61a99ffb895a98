"""Specialises a program to take a Fortran-order argument without a copy, if it reads by columns.

Programs take arrays in C order, and the transpose of an array in Fortran order is one.
"""

from __future__ import annotations

import functools
from collections.abc import Collection

from traceonce._ir.graph.cloning import NodeMap, copy_node
from traceonce._ir.graph.core_ops import parameter
from traceonce._ir.graph.graph import Graph, subgraphs
from traceonce._ir.graph.node import Node, current_trace, new_trace
from traceonce._ir.graph.types import ArrayType
from traceonce._ir.ops.contraction import MatMul
from traceonce._ir.ops.control import Cond, Sweep, While
from traceonce._ir.ops.indexing import Gather
from traceonce._ir.ops.shaping import Conform, Slice, Transpose, transpose
from traceonce._passes.rewriting import map_subgraphs


def is_read_by_columns(graph: Graph, array: Node) -> bool:
    """Whether every use of a parameter runs along its first axis rather than its last."""
    views, last = {array}, array.rank - 1
    for node in graph.nodes:
        for position, operand in enumerate(node.inputs):
            if operand not in views:
                continue
            match node.op:
                case Slice():
                    if node.shape[last] != 1:
                        views.add(node)
                case Gather(axes=axes) if position == 0 and last in axes and 0 not in axes:
                    pass
                case Transpose(axes=axes) if axes[last] == 0:
                    pass
                case _ if operand is array and position < _captured_count(node):
                    inner = subgraphs(node.op)
                    if not all(is_read_by_columns(g, g.parameters[position]) for g in inner):
                        return False
                case _:
                    return False
    return views.isdisjoint(graph.results)


def is_only_multiplied(graph: Graph, matrix: Node) -> bool:
    """Whether a parameter serves only in matrix products, which can read it in either order."""
    views = {matrix}
    for node in graph.nodes:
        if not views.isdisjoint(node.inputs):
            if isinstance(node.op, Transpose | Conform):
                views.add(node)
            elif not isinstance(node.op, MatMul):
                return False
    return views.isdisjoint(graph.results)


def transpose_parameters(graph: Graph, positions: Collection[int]) -> Graph:
    """The same function, taking the transposes of the parameters at these positions.

    Loops and branches capture the new parameters themselves, so that no transpose is stored.
    """
    with new_trace():
        copy, parameters = NodeMap(), []
        given: dict[Node, Node] = {}
        for position, node in enumerate(graph.parameters):
            if position in positions:
                type = copy.type(ArrayType(node.dtype, node.shape[::-1]))
                parameters.append(given.setdefault(node, parameter(type)))
                copy[node] = transpose(given[node], reversed(range(node.rank)))
            else:
                parameters += copy.add_parameters([node])
        for node in graph.nodes:
            current_trace().origin = node.origin
            op, inputs = copy.op(node), [copy[each] for each in node.inputs]
            if inner := [at for at in range(_captured_count(node)) if node.inputs[at] in given]:
                op = map_subgraphs(op, functools.partial(transpose_parameters, positions=inner))
                for at in inner:
                    inputs[at] = given[node.inputs[at]]
            copy[node] = copy_node(op, inputs)
        return Graph(parameters, [copy[node] for node in graph.results])


def _captured_count(node: Node) -> int:
    if isinstance(node.op, While | Sweep):
        return len(node.op.split(node.inputs)[0])
    return len(node.inputs) - 1 if isinstance(node.op, Cond) else 0
