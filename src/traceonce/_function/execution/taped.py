"""Calls of compiled functions that a tape or an accumulator outside `function` sees."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._errors import TraceError
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.tracer import Kind, node_of, wrap
from traceonce._function.arguments.calls import MatchedCall
from traceonce._function.execution.programs import Program, runnable
from traceonce._function.execution.writeback import run_and_write_back
from traceonce._function.options import calling_on
from traceonce._function.traces import DataPattern, FunctionTrace
from traceonce._ir.graph import sizes
from traceonce._ir.graph.cloning import NodeMap
from traceonce._ir.graph.core_ops import from_size
from traceonce._ir.graph.graph import Graph
from traceonce._ir.ops.effects.draws import RestoreStream, StreamOp
from traceonce._ir.ops.elementwise import convert
from traceonce._ir.ops.shaping import conform
from traceonce._passes.autodiff.effects import without_effects
from traceonce._state import call_log
from traceonce._state.array_box import ArrayBox
from traceonce._state.device_array import to_host
from traceonce._state.device_storage import on_host
from traceonce._state.watched_array import WatchedArray, watched_result


class GraphCall:
    """A trace's graph, less its effects, as a function of traced arrays for a tape to replay."""

    def __init__(self, graph: Graph, device: str | None) -> None:
        self._graph, self._device = graph, device

    def __call__(self, *arrays: Any) -> list[Any]:
        ops = (node.op for node in self._graph.walk())
        if any(isinstance(op, StreamOp) and not isinstance(op, RestoreStream) for op in ops):
            raise TraceError(
                "a tape outside to.function cannot go back through draws from a NumPy or Python "
                "generator. Take the derivative inside the function, or use a to.random.Generator"
            )
        with calling_on(self._device):
            return self._inlined(arrays)

    def _inlined(self, arrays: tuple[Any, ...]) -> list[Any]:
        graph, copy = without_effects(self._graph), NodeMap()
        for taken, node in zip(graph.arguments, map(node_of, arrays), strict=True):
            for size, actual in zip(taken.shape, node.shape, strict=True):
                if not isinstance(size, int):
                    copy.setdefault(sizes.as_factor(size), from_size(actual))  # type: ignore[arg-type]
            shape = copy.type(taken.array_type).shape
            copy[taken] = conform(convert(node, taken.dtype), shape, "an argument")
        copy.add(graph.nodes)
        return [wrap(copy[node], Kind.ARRAY) for node in graph.results]


class TapedCall:
    """Stands in for a trace's program during one call, and notes that call in the call log."""

    def __init__(self, call: MatchedCall, trace: FunctionTrace, program: Program, graph: GraphCall):
        self._call, self._trace, self._program, self._graph = call, trace, program, graph
        self._written: list[Any] = []

    def serve(self, fast_path: Callable[..., Any]) -> Any:
        program = runnable(self, self._trace)
        result = run_and_write_back(
            self._call, self._trace, functools.partial(fast_path, program=program)
        )
        for position, contents in zip(self._trace.written, self._written, strict=False):
            given = self._given(position)
            if isinstance(given, WatchedArray):
                given[...] = contents
            elif isinstance(contents, WatchedArray) and not isinstance(given, ArrayBox):
                call_log.log_escape(contents.value)
        return result

    def _given(self, position: int) -> Any:
        """The argument leaf for one of the patterns, or None for an array that was captured."""
        return self._call.given[position] if position < len(self._call.given) else None

    def fast(self, *arguments: Any) -> Any:
        return self._noted(self._program.fast(*arguments), arguments)

    def run(self, *arguments: Any) -> Any:
        if self._trace.variables or any(isinstance(x, ArrayBox) for x in self._call.given):
            arguments = tuple(map(to_host, arguments))  # The log and its results are on the host.
        return self._noted(self._program.run(*arguments), arguments)

    def _noted(self, results: Any, arguments: tuple[Any, ...]) -> Any:
        if results is NotImplemented:
            return results
        trace = self._trace
        origins = [
            self._given(at) for at, x in enumerate(trace.patterns) if isinstance(x, DataPattern)
        ]
        origins += [*[None] * (trace.has_effects + bool(trace.streams)), *trace.variables]
        followed = [
            origin._logged_value(on_host(argument)) if isinstance(origin, ArrayBox) else None
            for origin, argument in zip(origins, arguments, strict=True)
        ]
        if not any(followed):
            return results
        values = [
            value
            or call_log.constant(
                on_host(array) if isinstance(origin, ArrayBox) else np.array(array)
            )
            for value, origin, array in zip(followed, origins, arguments, strict=True)
        ]
        leaves, structure = nests.flatten((values, {}))
        step = call_log.log_call(self._graph, structure, leaves)
        returned = sum(isinstance(output, Kind) for output in trace.outputs)
        boxes = [watched_result(step, *pair) for pair in enumerate(results)]
        self._written = boxes[returned:]
        return [*boxes[:returned], *results[returned:]]
