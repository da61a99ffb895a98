"""Checks that a trace from a file agrees with its graphs, which callers take on trust."""

from __future__ import annotations

import inspect

from traceonce._frontend.tracer.protocols import BaseVariable
from traceonce._frontend.tracer.tracer import Kind
from traceonce._function.traces import DataPattern, FunctionTrace
from traceonce._io.tonce.records import Refused, pick
from traceonce._ir.graph import sizes
from traceonce._ir.graph.checker import check_program
from traceonce._ir.graph.cloning import NodeMap
from traceonce._ir.graph.core_ops import dimension, parameter
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node, new_trace
from traceonce._ir.graph.types import BOOL, FLAG, FLOAT64, INT64, ArrayType, DType


def check_trace(trace: FunctionTrace, signature: inspect.Signature) -> None:
    structure = trace.structure
    _require(
        structure.container is dict and set(structure.keys) == set(signature.parameters),
        "its arguments are not the function's parameters",
    )
    for position in (*trace.written, *trace.replaced):
        pick(trace.patterns, position, "argument")
    with new_trace():
        dimensions = {name: dimension() for name in trace.size_names}
        arguments = {
            position: _argument(pattern, dimensions)
            for position, pattern in enumerate(trace.patterns)
            if isinstance(pattern, DataPattern)
        }
        token = [parameter(FLAG)] if trace.has_effects else []
        state = [parameter(_type_of(variable)) for variable in trace.variables]
        parameters = [*dimensions.values(), *arguments.values(), *token, *state]
        copy = _bind(trace.graph, parameters)
        _bind(trace.guard, parameters)
    _check_results(trace, arguments, copy)
    _check_guard(trace)


def _type_of(variable: BaseVariable) -> ArrayType:
    return ArrayType(variable._value.dtype, variable._value.shape)


def _argument(pattern: DataPattern, dimensions: dict[str, Node]) -> Node:
    _check_kind(pattern.kind, pattern.dtype, len(pattern.shape))
    shape = (sizes.of(dimensions[size]) if type(size) is str else size for size in pattern.shape)
    return parameter(ArrayType(pattern.dtype, tuple(shape)))  # type: ignore[arg-type]


def _bind(graph: Graph, parameters: list[Node]) -> NodeMap:
    check_program(graph)
    _require(
        [node.nonnegative for node in graph.parameters] == [n.nonnegative for n in parameters],
        "its arguments are not its graph's parameters",
    )
    copy = NodeMap()
    copy.bind(graph.parameters, parameters)
    return copy


def _check_results(trace: FunctionTrace, arguments: dict[int, Node], copy: NodeMap) -> None:
    results = list(trace.graph.results)
    for position in reversed(trace.assigned):
        _require(
            bool(results)
            and results.pop().type == _type_of(pick(trace.variables, position, "variable")),
            "what it assigns to a variable does not have that variable's type",
        )
    kinds = [output for output in trace.outputs if isinstance(output, Kind)]
    _require(
        len(results) == len(kinds) + len(trace.written) + trace.has_effects,
        "its results are not its graph's results",
    )
    for kind, node in zip(kinds, results, strict=False):
        _check_kind(kind, node.dtype, node.rank)
    for position, node in zip(trace.written, results[len(kinds) :], strict=False):
        pattern = trace.patterns[position]
        _require(
            isinstance(pattern, DataPattern)
            and pattern.kind is Kind.ARRAY
            and all(symbol in copy for symbol in sizes.symbols(*node.shape))
            and copy.type(node.array_type) == arguments[position].type,
            "what it writes to an argument does not have that argument's type",
        )
    for at, _, given in trace.widths:
        sources = (pick(list(arguments.values()), each, "argument") for each in given)
        nodes = [pick(results[: len(kinds)], at, "result"), *sources]
        _require(all(node.is_string for node in nodes), "it gives a width to what is no string")
    if trace.has_effects:
        _require(results[-1].type == FLAG, "its last result is not the token")


def _check_guard(trace: FunctionTrace) -> None:
    guard = trace.guard
    expected = [ArrayType(array.dtype, array.shape) for array in trace.expected]
    _require([node.type for node in guard.results] == expected, "its guard gives the wrong types")
    read = [*guard.results, *(each for node in guard.nodes for each in node.inputs)]
    first_variable = len(guard.parameters) - len(trace.variables)
    arrays = {node for at, node in enumerate(guard.parameters) if node.rank or at >= first_variable}
    _require(arrays.isdisjoint(read) and not guard.has_effect, "its guard does more than guard")


def _check_kind(kind: Kind, dtype: DType, rank: int) -> None:
    _require(kind is Kind.ARRAY or not rank, "it takes an array for a scalar")
    _require(
        kind is not Kind.PYTHON or dtype in (BOOL, INT64, FLOAT64),
        f"it takes a {dtype} for a Python number",
    )


def _require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise Refused(otherwise)
