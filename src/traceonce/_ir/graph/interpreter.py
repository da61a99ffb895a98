"""Runs a graph on NumPy. This defines its meaning, and compiled code is tested against it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from traceonce._ir.graph import sizes
from traceonce._ir.graph.failures import ZERO_DIVISION, Failed
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.strings import as_strings
from traceonce._ir.graph.types import Array


def interpret(graph: Graph, *arguments: Any) -> tuple[Array, ...]:
    """Run a whole program on arrays or numbers of the right types. The results are fresh arrays."""
    values = bind_arguments(graph, arguments)
    with np.errstate(all="ignore"):
        results = run(graph, [values[node] for node in graph.parameters])
    return tuple(
        np.array(x, node.dtype, order="C") for x, node in zip(results, graph.results, strict=True)
    )


def bind_arguments(graph: Graph, arguments: Sequence[Any]) -> dict[Node, Any]:
    """A value for every parameter. Raises ValueError for arguments that do not fit the graph."""
    values: dict[Any, Any] = {}
    for position, (node, argument) in enumerate(zip(graph.arguments, arguments, strict=True)):
        array = values[node] = as_strings(argument) if node.is_string else np.asarray(argument)
        expected = tuple(
            size if isinstance(size, int) else values.setdefault(sizes.as_factor(size), actual)
            for size, actual in zip(node.shape, array.shape, strict=False)
        )
        if (
            array.ndim != node.rank
            or array.shape != expected
            or (
                array.dtype != node.dtype and array.dtype.name != node.dtype.name
            )  # Names are slow.
        ):
            raise ValueError(
                f"argument {position} is {array.dtype}{list(array.shape)}, "
                f"which does not fit {node.type}"
            )
        values[node] = array.astype(node.dtype, copy=False)
    return values


def run(graph: Graph, operands: Sequence[Any]) -> list[Any]:
    """Run a graph on a value for each parameter. The results may share memory with them."""
    values = dict(zip(graph.parameters, operands, strict=True))
    last_use = {each: node for node in graph.nodes for each in node.inputs}
    kept = set(graph.results)
    for node in graph.nodes:
        values[node] = evaluate(node, values)
        for each in node.inputs:
            # A scalar may be a symbol in some later size.
            if last_use[each] is node and each not in kept and any(t.rank for t in each.types):
                values.pop(each, None)
    return [values[node] for node in graph.results]


def evaluate(node: Node, values: dict[Node, Any]) -> Any:
    """One node's value, given those of its dependencies."""

    def number(size: sizes.Size) -> int:
        value = sizes.substitute(size, lambda symbol: int(values[symbol]))
        if not isinstance(value, int):  # Only a division by zero is left unevaluated.
            raise ZERO_DIVISION.exception((), node.origin)
        return value

    for requirement in node.requirements:
        if not any(all(number(size) >= 0 for size in each) for each in requirement.alternatives):
            details = [number(size) for size in requirement.details]
            raise requirement.failure.exception(details, node.origin)
    # Left to itself, NumPy would drop the trailing zeros of a lone bytes.
    inputs = (np.asarray(values[x], x.dtype) if x.is_string else values[x] for x in node.inputs)
    try:
        return node.op.map_sizes(number).evaluate(*inputs)
    except Failed as failed:
        assert node.op.failure is not None
        raise node.op.failure.exception(failed.args, node.origin) from None
