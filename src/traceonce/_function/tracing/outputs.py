"""Closes the graph of a body that has returned, and describes it as a `FunctionTrace`."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterator, Sequence
from textwrap import shorten
from typing import Any

import numpy as np

from traceonce._errors import TraceError, Unsupported
from traceonce._frontend.capture.context import Capture
from traceonce._frontend.capture.guards import Check, Guard, is_atom
from traceonce._frontend.capture.reachability import tracers_in
from traceonce._frontend.capture.retracing import Hint
from traceonce._frontend.python.containers.lists import ListInput
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.nests import Structure
from traceonce._frontend.tracer.protocols import BaseModule, snapshot
from traceonce._frontend.tracer.recording import Recording
from traceonce._frontend.tracer.streams import TracedStreams
from traceonce._frontend.tracer.tracer import (
    Kind,
    Tracer,
    is_view,
    kind_of,
    node_of,
    refusal,
    storage_of,
    string_width_of,
)
from traceonce._frontend.tracer.views import ReadOnly
from traceonce._function.arguments.calls import Values, leaf_names
from traceonce._function.arguments.patterns import as_data
from traceonce._function.traces import (
    CopiedLeaf,
    DataPattern,
    FunctionTrace,
    Outer,
    Output,
    Pattern,
    ResultWidth,
    StaticLeaf,
)
from traceonce._function.tracing.inputs import TraceInputs, is_read_only
from traceonce._ir.graph.cloning import NodeMap
from traceonce._ir.graph.core_ops import Parameter, constant
from traceonce._ir.graph.graph import Graph, ancestors
from traceonce._ir.graph.node import Node, new_trace, require_visible
from traceonce._ir.graph.types import SIZE
from traceonce._numpy.registry import proxy_if_traced
from traceonce._passes.simplify.simplify import simplify
from traceonce._user_code import is_ours


class TraceBuilder:
    """Makes results of what the body returned, and of the inputs and variables that it wrote."""

    def __init__(self, record: Recording, capture: Capture, inputs: TraceInputs) -> None:
        self._record, self._capture, self._inputs = record, capture, inputs

    def build(self, structure: Structure, values: Values, result: Any) -> FunctionTrace:
        """`values` are the arguments as the body left them."""
        inputs = self._inputs
        if any(type(leaf) is ListInput and not leaf.is_unchanged for leaf in inputs.leaves):
            raise Unsupported("the function changes a long list that it was given. Pass an array")
        after = _leaves_after(structure, values)
        replaced = [
            position for position, leaf in enumerate(after) if leaf is not inputs.leaves[position]
        ]
        returned, result_structure = nests.flatten(result, unbox=self._unbox)
        names = result_structure.paths("the result") + [leaf_names(structure)[i] for i in replaced]
        results: list[Node] = []
        outputs = [
            self._output(snapshot(leaf), name, results)
            for leaf, name in zip(returned + [after[i] for i in replaced], names, strict=True)
        ]
        written = [at for at in inputs.parameters if self._is_written(inputs.leaves[at])]
        self._guard_writes(written)
        results += [node_of(inputs.leaves[position]) for position in written]
        parameters = [*inputs.dimensions.values(), *inputs.parameters.values()]
        if streams := self._record.streams:
            streams.finish()
        if has_effects := (token := self._record.token.node) is not inputs.first_token:
            parameters.append(inputs.first_token)
            results.append(token)
        streams = streams if streams and streams.address in ancestors([token]) else None
        parameters += [streams.address] if streams else []
        slots, constants = self._record.variables.finish(self._record.set_up.variables)
        parameters += [*(slot.parameter for slot in slots), *constants]
        results += [slot.storage.node for slot in slots if slot.is_assigned]
        for node in results:
            require_visible(node)
        result_structure.expect_boxes()
        guards = self._record.evaluator.guards
        trace = FunctionTrace(
            structure,
            tuple(inputs.patterns),
            Graph(parameters, guards),
            tuple(guards.values()),
            Graph(parameters, results),
            result_structure,
            tuple(outputs),
            tuple(written),
            tuple(replaced),
            has_effects,
            tuple(slots.values()),
            tuple(position for position, slot in enumerate(slots) if slot.is_assigned),
        )
        if any(type(node.op) is Parameter for node in trace.graph.nodes):
            raise TraceError("the function's result depends on a placeholder, which has no value")
        trace = self._specialised(
            self._with_streams(trace, streams) if streams else trace, constants
        )
        widths = self._widths(results[: sum(isinstance(x, Kind) for x in outputs)], trace.patterns)
        return dataclasses.replace(trace, graph=simplify(trace.graph), widths=tuple(widths))

    def _unbox(self, part: Any) -> Any:
        proxy = proxy_if_traced(part)
        return part if proxy is part or self._capture.reads.is_outer(part) else proxy

    def _is_written(self, leaf: Any) -> bool:
        is_array = type(leaf) is Tracer and kind_of(leaf) is Kind.ARRAY
        return is_array and storage_of(leaf) in self._inputs.writes

    def _with_streams(self, trace: FunctionTrace, streams: TracedStreams) -> FunctionTrace:
        reads = self._capture.reads
        known = (reads.origin(each.generator) for each in streams.all if each.is_outer)
        found = tuple(each.source for each in known if each)
        if len(found) > 1:
            reads.add(Guard(found[0], Check.DISTINCT, found[1:], "a generator of its own"), found)
        return dataclasses.replace(trace, streams=streams.plan(trace.graph), generators=found)

    def _guard_writes(self, written: list[int]) -> None:
        for position in self._inputs.parameters:
            source, leaf = self._inputs.sources[position], self._inputs.leaves[position]
            if position in written and is_read_only(self._inputs.examples[position]):
                self._capture.require_hint(Hint.READ_ONLY, source.label)
            elif position in written:
                self._capture.reads.add(Guard(source, Check.WRITEABLE))
            if type(leaf) is Tracer and is_view(leaf) and type(leaf._view) is not ReadOnly:
                raise refusal(
                    f"the function sets the shape of {source.label}. Write `a = a.reshape(...)`"
                )

    def _widths(
        self, results: Sequence[Node], patterns: Sequence[Pattern]
    ) -> Iterator[ResultWidth]:
        data = [(at, each) for at, each in enumerate(patterns) if isinstance(each, DataPattern)]
        arrays = {
            self._inputs.parameters[at]: number
            for number, (at, pattern) in enumerate(data)
            if pattern.kind is Kind.ARRAY and not pattern.is_list
        }
        for position, node in enumerate(results):
            if node.is_string:
                least, parameters = string_width_of(node)
                if not least.hasobject and parameters <= arrays.keys():
                    yield ResultWidth(
                        position, least, tuple(sorted(map(arrays.__getitem__, parameters)))
                    )

    def _output(self, leaf: Any, name: str, results: list[Node]) -> Output:
        """Describe a leaf of the result. If the graph computes it, its node joins `results`."""
        for pattern, given in zip(self._inputs.patterns, self._inputs.leaves, strict=True):
            if given is leaf and isinstance(pattern, Outer):
                return pattern
        if isinstance(leaf, Tracer) or (
            isinstance(leaf, np.ndarray | np.generic) and as_data(leaf)
        ):
            results.append(node_of(leaf))
            return kind_of(leaf)
        if leaf is NotImplemented:
            raise Unsupported(f"{name} is NotImplemented")
        if self._capture.reads.is_outer(leaf) and not isinstance(leaf, np.ndarray):
            self._capture.reads.fix_identity(leaf)
            return StaticLeaf(leaf)
        if tracers_in(leaf, self._capture.reads.is_outer) or isinstance(leaf, Iterator):
            raise Unsupported(
                f"{name} is a {type(leaf).__name__} that holds traced values. "
                "Return them in a tuple, list, dict, named tuple or dataclass"
            )
        if is_atom(leaf) or is_ours(type(leaf).__module__) or isinstance(leaf, BaseModule):
            return StaticLeaf(leaf)
        if callable(leaf) and not isinstance(leaf, type | np.ufunc):
            self._capture.prefer_python(
                f"{name} is a function, which cannot be made anew for each call"
            )
        try:
            return CopiedLeaf(copy.deepcopy(leaf))
        except (TypeError, copy.Error):
            raise Unsupported(
                f"{name} is a {type(leaf).__name__}, which cannot be copied for each call. "
                "Return arrays and numbers, in a tuple, list, dict, named tuple or dataclass"
            ) from None

    def _specialised(self, trace: FunctionTrace, constants: dict[Node, Any]) -> FunctionTrace:
        """Make constants of the sizes and ints whose values the trace depends on anyway."""
        guards = self._record.evaluator.guards
        by_name = {
            name: int(guards[n]) for name, n in self._inputs.dimensions.items() if n in guards
        }
        pins = constants | {self._inputs.dimensions[name]: size for name, size in by_name.items()}
        patterns = list(trace.patterns)
        for position, node in self._inputs.parameters.items():
            pattern = patterns[position]
            assert isinstance(pattern, DataPattern)
            if node in guards and node.type == SIZE and pattern.kind is Kind.PYTHON:
                pins[node] = int(guards[node])
                patterns[position] = StaticLeaf(pins[node])
            else:
                shape = tuple(by_name.get(size, size) for size in pattern.shape)  # type: ignore[arg-type]
                patterns[position] = dataclasses.replace(pattern, shape=shape)
        if not pins:
            return trace
        free = {node for node in trace.graph.parameters if node not in pins}
        left = [node for node in guards if not free.isdisjoint(ancestors([node]))]
        return dataclasses.replace(
            trace,
            patterns=tuple(patterns),
            guard=_substituted(Graph(trace.graph.parameters, left), pins),
            expected=tuple(guards[node] for node in left),
            graph=_substituted(trace.graph, pins),
        )


def _substituted(graph: Graph, pins: dict[Node, Any]) -> Graph:
    """A copy of the graph with constants in the place of some parameters."""
    with new_trace():
        copied = NodeMap({node: constant(value, node.dtype) for node, value in pins.items()})
        parameters = copied.add_parameters(node for node in graph.parameters if node not in pins)
        copied.add(graph.nodes)
        return Graph(parameters, [copied[node] for node in graph.results])


def _leaves_after(structure: Structure, values: Values) -> Sequence[Any]:
    """The leaves of the arguments after the body has run, which must keep their structure."""
    leaves: list[Any] = []
    for name, before in zip(structure.keys, structure.children, strict=True):
        own, now = nests.flatten(values[name])
        if now != before:
            raise Unsupported(
                f"the function changes the structure of its argument {name}, from "
                f"{shorten(str(before), 80)} to {shorten(str(now), 80)}. Return the new value"
            )
        leaves += own
    return leaves
