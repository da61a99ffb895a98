"""A function of one array, with everything else that it needs bound, for programs to call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from traceonce._backends.cpu.runtime.subroutines import Subroutine
from traceonce._errors import TraceError
from traceonce._function.function import Function
from traceonce._function.internal import trace_for
from traceonce._function.traces import FunctionTrace
from traceonce._ir.graph.cloning import NodeMap
from traceonce._ir.graph.closures import close, trace_body
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.interpreter import bind_arguments, run
from traceonce._ir.graph.node import Node, new_trace
from traceonce._ir.ops.elementwise import where
from traceonce._ir.ops.shaping import zeros_like
from traceonce._passes.lower.layout import is_only_multiplied, transpose_parameters
from traceonce._passes.lower.unify import assume_equal_sizes
from traceonce._passes.simplify.control import worth_hoisting

_THIN = 64
"""With more columns than this, a row fills enough vectors as it is."""

_splits: WeakKeyDictionary[FunctionTrace, dict[bool, tuple[Graph, Graph]]] = WeakKeyDictionary()
_closure_splits: WeakKeyDictionary[Graph, tuple[Graph, Graph]] = WeakKeyDictionary()
_transposed: WeakKeyDictionary[Graph, dict[tuple[int, ...], Graph]] = WeakKeyDictionary()


def subroutine(function: Function, example: Any, *args: Any, what: str) -> Subroutine:
    """`function(array, *args)` for arrays like `example`, with data and variables as they are now.

    The work that does not depend on the array is done here, once.
    """
    trace, arguments = trace_for(function, example, *args)
    if trace.assigned or trace.written:
        raise impure(what)
    splits = _splits.setdefault(trace, {})

    def split(is_general: bool) -> tuple[Graph, Graph, dict[Node, Any]]:
        if is_general not in splits:
            graph = trace.graph if is_general else assume_equal_sizes(trace.graph)
            splits[is_general] = _split(graph, graph.arguments[0], has_token=trace.has_effects)
        return *splits[is_general], bind_arguments(splits[is_general][0], arguments)

    try:
        before, each_time, values = split(is_general=False)
    except ValueError:
        before, each_time, values = split(is_general=True)
    return _bind(before, each_time, [values[node] for node in before.parameters])


def _bind(before: Graph, each_time: Graph, arguments: list[Any]) -> Subroutine:
    """Run the hoisted part once, and give its results to the other."""
    with np.errstate(all="ignore"):
        bound = run(before, arguments)
    return Subroutine(*_with_long_rows(each_time, bound))


def _with_long_rows(graph: Graph, bound: list[Any]) -> tuple[Graph, list[Any]]:
    """Tall, thin matrices transposed, so that their products with vectors run along the rows."""
    positions = tuple(
        at
        for at, (node, value) in enumerate(zip(graph.parameters, bound, strict=False))
        if node.rank == 2
        and 1 < value.shape[1] <= min(_THIN, value.shape[0] // 2)
        and is_only_multiplied(graph, node)
    )
    if not positions:
        return graph, bound
    variants = _transposed.setdefault(graph, {})
    if positions not in variants:
        variants[positions] = transpose_parameters(graph, positions)
    return variants[positions], [x.T if at in positions else x for at, x in enumerate(bound)]


def impure(what: str) -> TraceError:
    return TraceError(
        f"{what} must give the same value whenever it gets the same argument, so it cannot "
        "assign a variable, draw from a generator or write to its data"
    )


def closure_subroutine(graph: Graph, captured: Sequence[Any], example: Any) -> Subroutine:
    """The same for a closed body, which takes the captured values first and gives a token last."""
    if graph not in _closure_splits:
        _closure_splits[graph] = _split(graph, graph.parameters[-1], has_token=True)
    return _bind(*_closure_splits[graph], [*captured, example])


def _split(graph: Graph, varying: Node, *, has_token: bool) -> tuple[Graph, Graph]:
    """The part of a graph that does not need one parameter, and the rest, which takes it last."""
    fixed = {node for node in graph.parameters if node is not varying}
    hoisted = worth_hoisting(graph, fixed, (), is_sure_to_run=True)
    with new_trace():
        copy = NodeMap()
        parameters = copy.add_parameters(graph.parameters)
        copy.add(hoisted)

        def rest(own: list[Node]) -> Sequence[Node]:
            copy[varying] = own[0]
            copy.add([node for node in graph.nodes if node not in copy])
            results = [copy[node] for node in graph.results]
            if has_token:  # It is always true, but an effect runs only if a result needs it.
                token = results.pop()
                results[0] = where(token, results[0], zeros_like(results[0]))
            return results

        (each_time,), captured = close(trace_body([copy[varying].array_type], rest))
        return Graph(parameters, captured), each_time
