"""Functions as plain data that needs no source, and functions made from such data."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import MethodType
from typing import Any

import numpy as np

from traceonce._errors import ArgumentError, SaveError, Unsupported
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.nests import Structure
from traceonce._frontend.tracer.recording import active_recording
from traceonce._frontend.tracer.streams import NOT_CONSTANT
from traceonce._frontend.tracer.tracer import Kind
from traceonce._function.arguments import (
    Call,
    Declared,
    Flat,
    Values,
    data_lists,
    declared_by,
    leaf_names,
)
from traceonce._function.compiled import Compiled
from traceonce._function.data_lists import is_string_list
from traceonce._function.entries import Entry
from traceonce._function.function import ConcreteFunction, Function
from traceonce._function.inlining import TracedCall, describe
from traceonce._function.leaves import show, size_name
from traceonce._function.recovery import Undone, public_errors
from traceonce._function.staging import UNKNOWN
from traceonce._function.traces import Data, FunctionTrace, Outer, Pattern, Static
from traceonce._function.tracing import NEW_VARIABLE, Request, request_for
from traceonce._ir.graph.graph import Graph
from traceonce._pandas import NeedsText, left_out, with_column, with_index


@dataclass(frozen=True, eq=False)
class Portable:
    """The traces hold what the body captured as constants, and have no `Outer` leaves."""

    name: str
    signature: inspect.Signature
    traces: tuple[FunctionTrace, ...]


def is_function(value: Any) -> bool:
    """Whether `export` takes it."""
    return isinstance(value.__func__ if isinstance(value, MethodType) else value, Compiled)


def export(function: Any) -> Portable:
    """A function's traces, for its surroundings as they are now, with sizes as open as can be."""
    inner = function.__func__ if isinstance(function, MethodType) else function
    if isinstance(inner, Restored):
        return inner._portable
    assert isinstance(inner, Function)
    with inner._lock, public_errors():
        if not inner._cache.entries and inner.input_signature is not None:
            inner.get_concrete_function()
        entries: list[Entry] = []
        for entry in sorted(inner._cache.entries, key=lambda each: each.number):
            patterns = entry.trace.patterns[: len(entry.examples)]
            request = _request_again(entry.trace.structure, patterns, entry.examples)
            if request and not _is_served(request, entries):
                entries.append(
                    _with_strings_as_data(inner, request) or _reopened(inner, entry, request)
                )
        others = ({} if entries else inner._inlined) | inner._unserved
        for structure, inlined in others.values():
            if request := _request_again(structure, inlined, [UNKNOWN] * len(inlined)):
                entries.append(_reopened(inner, None, request))
    if any(any(x is NEW_VARIABLE for x in entry.guards) for entry in entries):
        raise SaveError(f"{inner._name} makes a to.Variable in every call. Make it once")
    signature, traces = inner._signature, [_plain(_closed(entry.trace)) for entry in entries]
    if inner._is_bound:
        signature = signature.replace(parameters=list(signature.parameters.values())[1:])
        traces = [_without_self(trace) for trace in traces]
    return Portable(inner._name, signature, tuple(traces))


def restore(portable: Portable) -> Restored:
    return Restored(portable)


def _request_again(
    structure: Structure, patterns: Sequence[Pattern], data: Sequence[Any]
) -> Request | None:
    """What an earlier call asked for, unless an object among that has gone."""
    examples = list(data)
    for position, pattern in enumerate(patterns):
        if isinstance(pattern, Static):
            examples[position] = pattern.value
        elif isinstance(pattern, Outer):
            examples[position] = pattern.reference()
            if examples[position] is None:
                return None
    return Request(structure, patterns, examples)


def _call_for(request: Request) -> Call:
    whole = set(map(id, request.examples))
    return Call(nests.unflatten(request.structure, request.examples), {}, whole)


def _is_served(request: Request, entries: list[Entry]) -> bool:
    call = _call_for(request)
    if any(each is UNKNOWN for each in request.examples):
        return any(entry.serves_specs(call, request.patterns) for entry in entries)
    is_data = [isinstance(each, Data) for each in request.patterns]
    return any(
        entry.objection(call) is None
        and all(
            isinstance(p, Data)
            for p, flag in zip(entry.trace.patterns, is_data, strict=True)
            if flag
        )
        for entry in entries
    )


def _with_strings_as_data(function: Function, request: Request) -> Entry | None:
    """A trace for any list of strings, where the call had a few and the body does not need them."""
    values = nests.unflatten(request.structure, request.examples)
    if not (lists := data_lists(values, function._declared, is_string_list)):
        return None
    whole = {*map(id, lists.values()), *map(id, request.examples)}
    if isinstance(function, ConcreteFunction) or any(x is UNKNOWN for x in request.examples):
        return None
    call = Call(values, {}, whole)
    try:
        return _reopened(function, None, request_for(call.structure, call.leaves, call.declared))
    except Unsupported:
        return None


def _reopened(function: Function, entry: Entry | None, request: Request) -> Entry:
    """A file cannot pass a column through, so each one that is read or returned is an argument."""
    while True:
        try:
            found = _most_open(function, entry, request)
        except NeedsText as need:
            column = need.column
        else:
            name, header = next(left_out(found.trace.result_structure), ("", None))
            if header is None or header.column is None:
                return found
            if (column := header.column).kind != "text":
                raise SaveError(
                    f"{function._name} returns the column {name} of dtype {header.dtype}, which a "
                    "saved function cannot hold with these values. Leave it out of the result"
                )
        if (fixed := with_index(request.structure, column)) != request.structure:
            request = request._replace(structure=fixed)
            continue
        if (wider := with_column(request.structure, column)) is None:
            raise SaveError(
                f"{function._name} needs the {column.kind} of a Series, which its calls did not "
                "keep. Save the result of its get_concrete_function"
            )
        request = _with_leaf(request, *wider)


def _with_leaf(request: Request, structure: Structure, position: int, dtype: Any) -> Request:
    """The request with one more column, which has the length of the others in its frame."""
    patterns, examples = list(request.patterns), list(request.examples)
    frame = nests.holder_of(structure, position)
    beside = (at for at in range(len(patterns)) if nests.holder_of(request.structure, at) == frame)
    shape: tuple[Any, ...] = (size_name(leaf_names(structure)[position], 0),)
    example: Any = UNKNOWN
    if (at := next(beside, None)) is not None and isinstance(other := patterns[at], Data):
        shape = other.shape
        if examples[at] is not UNKNOWN:
            example = np.full(len(examples[at]), b"" if dtype.hasobject else 0, dtype)
    patterns.insert(position, Data(Kind.ARRAY, dtype, shape))
    examples.insert(position, example)
    return Request(structure, patterns, examples)


def _most_open(function: Function, entry: Entry | None, request: Request) -> Entry:
    names = leaf_names(request.structure)
    tried = list(request.patterns)
    keeps_sizes = (entry and entry.is_declared) or isinstance(function, ConcreteFunction)
    for axes in () if keeps_sizes else (slice(None), slice(1)):
        patterns = [
            _opened(each, name, axes) for each, name in zip(request.patterns, names, strict=True)
        ]
        if patterns not in (tried, list(request.patterns)):
            tried = patterns
            try:
                return function._tracing.trace_to_save(request._replace(patterns=patterns))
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
        return function._tracing.trace_to_save(request)
    except Unsupported as error:
        if NOT_CONSTANT in str(error):
            raise SaveError(f"{function._name} cannot be saved: {error}") from None
        raise


def _opened(pattern: Pattern, name: str, axes: slice) -> Pattern:
    if not isinstance(pattern, Data):
        return pattern
    shape = list(pattern.shape)
    shape[axes] = [size_name(name, axis) for axis in range(len(shape))[axes]]
    return dataclasses.replace(pattern, shape=tuple(shape))


def _closed(trace: FunctionTrace) -> FunctionTrace:
    def fixed(leaf: Any) -> Any:
        if isinstance(leaf, Data):  # A list of strings is converted to an array.
            return dataclasses.replace(leaf, is_list=False)
        return Static(leaf.reference()) if isinstance(leaf, Outer) else leaf

    patterns, outputs = tuple(map(fixed, trace.patterns)), tuple(map(fixed, trace.outputs))
    return dataclasses.replace(trace, patterns=patterns, outputs=outputs)


def _plain(trace: FunctionTrace) -> FunctionTrace:
    """With arrays and dicts for stand-ins, so that it runs where their library is missing."""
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


def _without_self(trace: FunctionTrace) -> FunctionTrace:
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


class Restored(Compiled):
    """A function that has traces and no source."""

    __slots__ = ("_declared", "_entries", "_portable")

    def __init__(self, portable: Portable) -> None:
        super().__init__(portable.name, portable.signature)
        self._portable, self._declared = portable, [declared_by(each) for each in portable.traces]
        self.__name__, self.__signature__ = portable.name, portable.signature
        # With one trace, no exact match could come before a conversion.
        loose = frozenset(portable.signature.parameters if len(portable.traces) == 1 else ())
        self._entries = [Entry(each, jit_compile=True, loose=loose) for each in portable.traces]
        self._attempts += [entry.attempt for entry in self._entries]

    trace_count = 0

    def explain(self) -> str:
        return "\n".join([f"{self._name} was loaded, with traces for:", *self._options()])

    def why_it_cannot_run(self) -> str | None:
        """None, unless it comes from a TensorFlow model and needs what is not supported."""
        return None if self._entries else "it was saved without a trace"

    def __reduce__(self) -> tuple[Any, ...]:
        # The traces come as state, since they may lead back here through a module.
        return object.__new__, (Restored,), (self._portable, vars(self))

    def __setstate__(self, state: tuple[Portable, dict[str, Any]]) -> None:
        Restored.__init__(self, state[0])
        vars(self).update(state[1])

    def __repr__(self) -> str:
        return f"<loaded function {self._name}{self._signature}>"

    def _choices(self, values: Values) -> list[tuple[Any, Declared]]:
        """What could serve a call, each with what it asks of the arguments."""
        return list(zip(self._entries, self._declared, strict=True))

    def _candidates(self, kind: type[Any], values: Values) -> Iterator[tuple[Any, Any]]:
        """The traces that the arguments fit as they are, and then those that they convert to."""
        for converts in (False, True):
            for entry, declared in self._choices(values):
                try:
                    yield entry, kind(values, declared, converts=converts)
                except ArgumentError:
                    continue

    def _convert_and_call(self, values: Values, failure: Undone | None = None) -> Any:
        for entry, call in self._candidates(Call, values):
            if (result := entry.serve(call)) is not NotImplemented:
                return result
        raise self._refusal(values)

    def _inline(self, values: Values) -> Any:
        candidates = list(self._candidates(TracedCall, values))
        is_only = len({entry for entry, _ in candidates}) == 1
        for entry, call in candidates:
            if (result := call.inline(entry.trace, is_last=is_only)) is not NotImplemented:
                return result
        raise self._refusal(values)

    def _options(self) -> list[str]:
        options = []
        for number, trace in enumerate(self._portable.traces, 1):
            shown = _spelled(trace.structure, map(show, trace.patterns))
            guarded = ", for certain values only" if trace.expected else ""
            options.append(f"  Option {number}: {self._name}({shown}){guarded}")
        return options

    def _refusal(self, values: Values) -> ArgumentError:
        flat = Flat(values, {})
        got = _spelled(flat.structure, map(describe, flat.given, flat.names))
        lines = [f"no trace of the loaded function takes {self._name}({got}). It has:"]
        for option, (_, declared) in zip(self._options(), self._choices(values), strict=True):
            lines.append(option)
            try:
                (TracedCall if active_recording() else Call)(values, declared)
            except ArgumentError as error:
                lines.append(f"    {error}")
        return ArgumentError("\n".join(lines))


def _spelled(structure: Structure, leaves: Iterator[str]) -> str:
    pairs = zip(structure.keys, structure.children, strict=True)
    return ", ".join(f"{name}={child.show(leaves)}" for name, child in pairs)
