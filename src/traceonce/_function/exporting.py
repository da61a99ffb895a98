"""Turns a function's cache into traces that need no source, for a file or a pickle.

Each kind of call is traced again, with what the body captures as constants and with as many of its
sizes symbolic as the body allows.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from traceonce._errors import SaveError, Unsupported
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.nests import Structure
from traceonce._frontend.tracer.streams import NOT_CONSTANT
from traceonce._frontend.tracer.tracer import Kind
from traceonce._function.arguments.calls import MatchedCall, find_lists, leaf_names
from traceonce._function.arguments.data_lists import is_string_list
from traceonce._function.arguments.patterns import size_name
from traceonce._function.arguments.signatures import without_self
from traceonce._function.dispatch.dispatcher import Dispatcher
from traceonce._function.execution.entries import CacheEntry
from traceonce._function.execution.misses import find_miss, was_traced_for
from traceonce._function.execution.rollback import public_errors
from traceonce._function.requests import UNKNOWN, TraceRequest, graph_request_for
from traceonce._function.traces import (
    DataPattern,
    ExportedFunction,
    FunctionTrace,
    Outer,
    Pattern,
    StaticLeaf,
)
from traceonce._function.tracing.body import NEW_VARIABLE
from traceonce._ir.graph.graph import Graph
from traceonce._pandas import NeedsPart, untraced_columns, with_column, with_index


def export_traces(dispatcher: Dispatcher, *, is_bound: bool, is_concrete: bool) -> ExportedFunction:
    """A bound method loses its `self`, and a concrete function keeps its patterns as they are."""
    name, signature = dispatcher.function.name, dispatcher.function.signature
    with dispatcher.driver.lock, public_errors():
        entries = _Exporter(dispatcher, is_concrete).entries()
    if any(any(x is NEW_VARIABLE for x in entry.guards) for entry in entries):
        raise SaveError(f"{name} makes a to.Variable in every call. Make it once")
    traces = [_with_plain_nests(_without_outer_leaves(entry.trace)) for entry in entries]
    if is_bound:
        signature, traces = without_self(signature), list(map(_trace_without_self, traces))
    return ExportedFunction(name, signature, tuple(traces))


class _Exporter:
    """Traces the earlier calls of one function again."""

    def __init__(self, dispatcher: Dispatcher, is_concrete: bool) -> None:
        self._dispatcher, self._is_concrete = dispatcher, is_concrete
        self._name, self._trace = dispatcher.function.name, dispatcher.driver.trace_to_save

    def entries(self) -> list[CacheEntry]:
        dispatcher, entries = self._dispatcher, list[CacheEntry]()
        for entry in sorted(dispatcher.cache.entries, key=lambda each: each.number):
            patterns = entry.trace.patterns[: len(entry.examples)]
            request = _request_again(entry.trace.structure, patterns, entry.examples)
            if request and not _is_served(request, entries):
                entries.append(self._with_strings_as_data(request) or self._again(entry, request))
        others = ({} if entries else dispatcher.inlined_calls) | dispatcher.python_calls
        for structure, noted in others.values():
            if request := _request_again(structure, noted, [UNKNOWN] * len(noted)):
                entries.append(self._again(None, request))
        return entries

    def _with_strings_as_data(self, request: TraceRequest) -> CacheEntry | None:
        """A trace for any list of strings, where the call had a few and the body allows that."""
        values = nests.unflatten(request.structure, request.examples)
        if not (lists := find_lists(values, self._dispatcher.declared, is_string_list)):
            return None
        if self._is_concrete or any(x is UNKNOWN for x in request.examples):
            return None
        call = MatchedCall(values, {}, {*map(id, lists.values()), *map(id, request.examples)})
        try:
            return self._again(None, graph_request_for(call))
        except Unsupported:
            return None

    def _again(self, entry: CacheEntry | None, request: TraceRequest) -> CacheEntry:
        """Trace a request, with an argument for each column of a frame that is read or returned.

        A call passes such columns around the graph, which a file cannot do.
        """
        while True:
            try:
                found = self._most_general(entry, request)
            except NeedsPart as need:
                column = need.column
            else:
                name, header = next(untraced_columns(found.trace.result_structure), ("", None))
                if header is None or header.column is None:
                    return found
                if (column := header.column).kind != "text":
                    raise SaveError(
                        f"{self._name} returns the column {name} of dtype {header.dtype}, which a "
                        "saved function cannot hold with these values. Leave it out of the result"
                    )
            if (fixed := with_index(request.structure, column)) != request.structure:
                request = request._replace(structure=fixed)
                continue
            if (wider := with_column(request.structure, column)) is None:
                raise SaveError(
                    f"{self._name} needs the {column.kind} of a Series, which its calls did not "
                    "keep. Save the result of its get_concrete_function"
                )
            request = _with_leaf(request, *wider)

    def _most_general(self, entry: CacheEntry | None, request: TraceRequest) -> CacheEntry:
        """Trace with all sizes symbolic, or else the first of each array, or else as it was."""
        names = leaf_names(request.structure)
        tried = list(request.patterns)
        keeps_sizes = (entry and entry.is_declared) or self._is_concrete
        for axes in () if keeps_sizes else (slice(None), slice(1)):
            pairs = zip(request.patterns, names, strict=True)
            patterns = [_with_symbolic_sizes(each, name, axes) for each, name in pairs]
            if patterns not in (tried, list(request.patterns)):
                tried = patterns
                try:
                    return self._trace(request._replace(patterns=patterns))
                except Unsupported:  # The body needs some of these sizes to be constants.
                    continue
        if (
            entry
            and entry.trace.structure == request.structure
            and not (entry.captured or entry.side_effects or entry.trace.streams)
            and not entry.failed_guards(_call_for(request))
        ):
            return entry
        try:
            return self._trace(request)
        except Unsupported as error:
            if NOT_CONSTANT in str(error):
                raise SaveError(f"{self._name} cannot be saved: {error}") from None
            raise


def _request_again(
    structure: Structure, patterns: Sequence[Pattern], data: Sequence[Any]
) -> TraceRequest | None:
    """The request of an earlier call, or None if an object among its arguments has gone."""
    examples = list(data)
    for position, pattern in enumerate(patterns):
        if isinstance(pattern, StaticLeaf):
            examples[position] = pattern.value
        elif isinstance(pattern, Outer):
            examples[position] = pattern.reference()
            if examples[position] is None:
                return None
    return TraceRequest(structure, patterns, examples)


def _call_for(request: TraceRequest) -> MatchedCall:
    whole = set(map(id, request.examples))
    return MatchedCall(nests.unflatten(request.structure, request.examples), {}, whole)


def _is_served(request: TraceRequest, entries: list[CacheEntry]) -> bool:
    """Whether an entry serves a request, and takes as data all that the request does."""
    call = _call_for(request)
    if any(each is UNKNOWN for each in request.examples):
        return any(was_traced_for(entry, call, request.patterns) for entry in entries)
    is_data = [isinstance(each, DataPattern) for each in request.patterns]
    return any(
        find_miss(entry, call) is None
        and all(
            isinstance(p, DataPattern)
            for p, flag in zip(entry.trace.patterns, is_data, strict=True)
            if flag
        )
        for entry in entries
    )


def _with_leaf(
    request: TraceRequest, structure: Structure, position: int, dtype: Any
) -> TraceRequest:
    """The request with one more column, which has the length of the others in its frame."""
    patterns, examples = list(request.patterns), list(request.examples)
    frame = nests.holder_of(structure, position)
    beside = (at for at in range(len(patterns)) if nests.holder_of(request.structure, at) == frame)
    shape: tuple[Any, ...] = (size_name(leaf_names(structure)[position], 0),)
    example: Any = UNKNOWN
    if (at := next(beside, None)) is not None and isinstance(other := patterns[at], DataPattern):
        shape = other.shape
        if examples[at] is not UNKNOWN:
            example = np.full(len(examples[at]), b"" if dtype.hasobject else 0, dtype)
    patterns.insert(position, DataPattern(Kind.ARRAY, dtype, shape))
    examples.insert(position, example)
    return TraceRequest(structure, patterns, examples)


def _with_symbolic_sizes(pattern: Pattern, name: str, axes: slice) -> Pattern:
    if not isinstance(pattern, DataPattern):
        return pattern
    shape = list(pattern.shape)
    shape[axes] = [size_name(name, axis) for axis in range(len(shape))[axes]]
    return dataclasses.replace(pattern, shape=tuple(shape))


def _without_outer_leaves(trace: FunctionTrace) -> FunctionTrace:
    def fixed(leaf: Any) -> Any:
        if isinstance(leaf, DataPattern):  # A list of strings is converted to an array.
            return dataclasses.replace(leaf, is_list=False)
        return StaticLeaf(leaf.reference()) if isinstance(leaf, Outer) else leaf

    patterns, outputs = tuple(map(fixed, trace.patterns)), tuple(map(fixed, trace.outputs))
    return dataclasses.replace(trace, patterns=patterns, outputs=outputs)


def _with_plain_nests(trace: FunctionTrace) -> FunctionTrace:
    """The trace with arrays and dicts for proxies, so that it runs without their library."""
    structure, kept = nests.plain_structure(trace.result_structure)
    kept += range(len(trace.outputs) - len(trace.replaced), len(trace.outputs))
    made = [at for at, output in enumerate(trace.outputs) if isinstance(output, Kind)]
    dropped = {position for position, at in enumerate(made) if at not in kept}
    results = [node for at, node in enumerate(trace.graph.results) if at not in dropped]
    return dataclasses.replace(
        trace,
        structure=nests.plain_structure(trace.structure)[0],
        result_structure=structure,
        outputs=tuple(trace.outputs[at] for at in kept),
        graph=Graph(trace.graph.parameters, results) if dropped else trace.graph,
        widths=tuple(
            width._replace(result=width.result - sum(at < width.result for at in dropped))
            for width in trace.widths
        ),
    )


def _trace_without_self(trace: FunctionTrace) -> FunctionTrace:
    structure = trace.structure
    if structure.children[0] != nests.LEAF:
        kind = structure.children[0].container
        raise SaveError(
            f"a method of {kind and kind.__name__} takes the fields of `self` as arguments, so it "
            "cannot be saved alone. Save to.function(lambda x: instance.method(x))"
        )
    return dataclasses.replace(
        trace,
        structure=Structure(dict, structure.keys[1:], structure.children[1:]),
        patterns=trace.patterns[1:],
        written=tuple(position - 1 for position in trace.written),
        replaced=tuple(position - 1 for position in trace.replaced),
    )
