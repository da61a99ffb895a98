"""The inputs that a body is given, and the `FunctionTrace` for what it did with them."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence
from textwrap import shorten
from typing import Any, NamedTuple

import numpy as np

from traceonce._errors import Unsupported
from traceonce._frontend.capture.context import Capture, Mode
from traceonce._frontend.capture.guards import Check, Guard, is_atom
from traceonce._frontend.capture.reach import tracers_in
from traceonce._frontend.capture.retracing import Hint
from traceonce._frontend.capture.slots import assign
from traceonce._frontend.capture.sources import Source, Step
from traceonce._frontend.python.containers.list_inputs import ListInput
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.nests import Structure
from traceonce._frontend.tracer.protocols import Owner, StandIn, snapshot
from traceonce._frontend.tracer.recording import Recording
from traceonce._frontend.tracer.streams import Streams
from traceonce._frontend.tracer.string_widths import sources_of
from traceonce._frontend.tracer.tracer import (
    Kind,
    Tracer,
    is_view,
    kind_of,
    node_of,
    refusal,
    storage_of,
    view_of,
    wrap,
)
from traceonce._frontend.tracer.views import ReadOnly
from traceonce._function.arguments import Values, leaf_names
from traceonce._function.leaves import as_data, is_in_c_order
from traceonce._function.traces import (
    Data,
    FunctionTrace,
    Made,
    Outer,
    Output,
    Pattern,
    Static,
    Width,
)
from traceonce._ir.graph import sizes
from traceonce._ir.graph.graph import Copy, Graph, ancestors
from traceonce._ir.graph.leaves import Parameter, constant
from traceonce._ir.graph.node import Node, current_trace, new_trace, require_visible
from traceonce._ir.graph.types import FLAG, SIZE, ArrayType
from traceonce._passes.simplify.simplify import simplify
from traceonce._user_code import is_ours

UNKNOWN: Any = object()
"""The example for a leaf that was given as a spec."""


class _Copy(NamedTuple):
    """The body's copy of a list, dict or dataclass among the arguments, and what that held."""

    source: Source
    container: Any
    parts: dict[Any, Any]


class Inputs:
    """The inputs and outputs of one trace while its body runs.

    Arguments enter first. Captured data and variables enter as they are used.
    An input that the body writes to becomes an output as well.
    """

    def __init__(self, record: Recording, capture: Capture, writes: Collection[Any]) -> None:
        self._capture = capture
        self.sources: list[Source] = []
        self.examples: list[Any] = []
        self.captured: list[Source] = []
        self.has_container_twice = False
        self._containers: dict[int, _Copy] = {}
        self._record, self._writes, self._scope = record, writes, current_trace().scope
        self._patterns: list[Pattern] = []
        self.leaves: list[Any] = []
        self._dimensions: dict[str, Node] = {}
        self._parameters: dict[int, Node] = {}
        self._token = self._parameter(FLAG)
        record.token = wrap(self._token, Kind.ARRAY)

    def _parameter(self, type: ArrayType, is_dimension: bool = False) -> Node:
        # It belongs to the whole trace, even if a loop's body is open.
        return Node(Parameter(type, is_dimension), (), type, self._scope, None)

    @property
    def has_writes(self) -> bool:
        return bool(self._writes)

    def add_arguments(
        self, structure: Structure, patterns: Sequence[Pattern], examples: Sequence[Any]
    ) -> Values:
        """What the body is called with."""
        reads = self._capture.reads
        for at, name in enumerate(leaf_names(structure)):
            source, example = Source(None, Step.LEAF, at, name), examples[at]
            leaf = self._add(patterns[at], example, source)
            if isinstance(patterns[at], Outer):
                self.leaves[at] = reads.see(source, example, as_constant=True)
            elif leaf is not example and example is not UNKNOWN:
                reads.add_argument(source, example, leaf)
        return nests.unflatten(structure, self.leaves)  # type: ignore[no-any-return]

    def add_containers(self, given: Values, copies: Values) -> None:
        """Say which real list, dict or dataclass each of the body's copies stands for."""
        reads, seen = self._capture.reads, set()
        roots = (Source(None, Step.PARAMETER, at, name) for at, name in enumerate(given))
        pending = list(zip(roots, given.values(), copies.values(), strict=True))
        while pending:
            source, real, twin = pending.pop()
            if (
                real is twin
                or type(real) is not type(twin)
                or not isinstance(parts := nests.children_of(twin), dict)
            ):
                continue
            if not isinstance(real, tuple):
                self.has_container_twice |= id(real) in seen
                seen.add(id(real))
                reads.add_argument(source, real, twin)
            if isinstance(twin, StandIn):
                continue
            if not isinstance(real, tuple) and not nests.flatten(twin)[1].has_stand_ins:
                self._containers[id(twin)] = _Copy(source, twin, parts)
            has_items, own = (
                isinstance(real, list | dict) or type(real) is tuple,
                nests.children_of(real) or {},
            )
            for key, part in parts.items():
                label = f"{source.label}[{key!r}]" if has_items else f"{source.label}.{key}"
                step = Source(source, Step.ITEM if has_items else Step.ATTRIBUTE, key, label)
                pending.append((step, own[key], part))

    def is_container(self, value: Any) -> bool:
        return id(value) in self._containers

    def has_changed(self, container: Any) -> bool:
        """Whether the body has assigned to a part of it, or written to an array in it."""
        if type(container) is Tracer:
            return storage_of(container) in self._writes
        parts, known = nests.children_of(container) or {}, self._containers.get(id(container))
        if known and any(known.parts.get(key) is not part for key, part in parts.items()):
            return True
        return any(map(self.has_changed, parts.values()))

    def take_rebindings(
        self, is_captured: Callable[[Any], bool]
    ) -> Iterator[tuple[Source, Any, Any, str]]:
        """Each place in an argument that has been given another object, with that and its label.

        They are put back, since replacing leaf by leaf would overwrite the object that was there.
        """
        if self._capture.mode is Mode.GRAPH:
            return
        for source, container, parts in self._containers.values():
            now = nests.children_of(container) or {}
            for key, old in parts.items() if now.keys() == parts.keys() else ():
                is_shared = isinstance(new := now[key], np.ndarray) and is_captured(new)
                if new is not old and (is_shared or _has_containers(old)):
                    step = Structure(type(container)).step(key)
                    yield source, key, new, source.label + step
                    assign(container, key, old)

    def add_captured(self, pattern: Data, example: Any, source: Source) -> Any:
        # Two sources can have one label, and their sizes must still be free to differ.
        shape = (
            x if isinstance(x, int) else f"{x}{' ' * len(self.sources)}" for x in pattern.shape
        )
        self.captured.append(source)
        return self._add(dataclasses.replace(pattern, shape=tuple(shape)), example, source)

    def _add(self, pattern: Pattern, example: Any, source: Source) -> Any:
        """What the body sees in the place of `example`."""
        leaf: Any = example
        if isinstance(pattern, Data):
            shape = tuple(
                self._size(size, axis, example) for axis, size in enumerate(pattern.shape)
            )
            node = self._parameter(ArrayType(pattern.dtype, shape))
            has_value = example is not UNKNOWN and not node.is_string
            if pattern.kind is not Kind.ARRAY and has_value:
                self._record.known[node] = pattern.dtype.type(example)
            if example is not UNKNOWN:
                self._record.state.examples[node] = np.asarray(
                    example, node.dtype if node.is_string else None
                )
            self._parameters[len(self._patterns)], leaf = node, wrap(node, pattern.kind)
            storage_of(leaf).is_in_c_order = is_in_c_order(example)
            leaf = ListInput(node) if pattern.is_list else leaf
            arrays: Any = leaf.arrays if pattern.is_list else [leaf]
            for array in arrays:
                storage_of(array).scope, storage_of(array).born = self._scope, -1
            if (Hint.READ_ONLY, source.label) in self._capture.hints and _is_read_only(example):
                self._capture.reads.add(Guard(source, Check.HOLDS, (_is_read_only,)))
                leaf = view_of(arrays[0], ReadOnly())
        self.sources.append(source)
        self.examples.append(example)
        self._patterns.append(pattern)
        self.leaves.append(leaf)
        return leaf

    def _size(self, size: int | str, axis: int, example: Any) -> sizes.Size:
        if isinstance(size, int):
            return size
        if size not in self._dimensions:
            self._dimensions[size] = self._parameter(SIZE, is_dimension=True)
        if example is not UNKNOWN:
            self._record.known[self._dimensions[size]] = np.int64(
                len(example) if type(example) is list else example.shape[axis]
            )
        return sizes.of(self._dimensions[size])

    def finish(self, structure: Structure, values: Values, result: Any) -> FunctionTrace:
        """`values` are the arguments as the body left them."""
        if any(type(leaf) is ListInput and not leaf.is_unchanged for leaf in self.leaves):
            raise Unsupported("the function changes a long list that it was given. Pass an array")
        after = _leaves_after(structure, values)
        replaced = [
            position for position, leaf in enumerate(after) if leaf is not self.leaves[position]
        ]
        returned, result_structure = nests.flatten(result)
        names = result_structure.paths("the result") + [leaf_names(structure)[i] for i in replaced]
        results: list[Node] = []
        outputs = [
            self._output(snapshot(leaf), name, results)
            for leaf, name in zip(returned + [after[i] for i in replaced], names, strict=True)
        ]
        written = [
            position
            for position in self._parameters
            if type(self.leaves[position]) is Tracer
            and kind_of(self.leaves[position]) is Kind.ARRAY
            and storage_of(self.leaves[position]) in self._writes
        ]
        self._guard_writes(written)
        results += [node_of(self.leaves[position]) for position in written]
        parameters = [*self._dimensions.values(), *self._parameters.values()]
        if streams := self._record.streams:
            streams.finish()
        if has_effects := (token := node_of(self._record.token)) is not self._token:
            parameters.append(self._token)
            results.append(token)
        streams = streams if streams and streams.address in ancestors([token]) else None
        parameters += [streams.address] if streams else []
        slots, constants = self._record.state.conclude(self._record.set_up)
        parameters += [*(slot.parameter for slot in slots), *constants]
        results += [slot.storage.node for slot in slots if slot.is_assigned]
        for node in results:
            require_visible(node)
        result_structure.expect_boxes()
        guards = self._record.guards
        trace = FunctionTrace(
            structure,
            tuple(self._patterns),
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
        trace = self._pinned(self._with_streams(trace, streams) if streams else trace, constants)
        widths = self._widths(results[: sum(isinstance(x, Kind) for x in outputs)], trace.patterns)
        return dataclasses.replace(trace, graph=simplify(trace.graph), widths=tuple(widths))

    def _with_streams(self, trace: FunctionTrace, streams: Streams) -> FunctionTrace:
        reads = self._capture.reads
        known = (reads.origin(each.generator) for each in streams.all if each.is_outer)
        found = tuple(each.source for each in known if each)
        if len(found) > 1:
            reads.add(Guard(found[0], Check.DISTINCT, found[1:], "a generator of its own"), found)
        return dataclasses.replace(trace, streams=streams.plan(trace.graph), generators=found)

    def _guard_writes(self, written: list[int]) -> None:
        for position in self._parameters:
            source, example, leaf = (
                self.sources[position],
                self.examples[position],
                self.leaves[position],
            )
            if position in written and _is_read_only(example):
                self._capture.require(Hint.READ_ONLY, source.label)
            elif position in written:
                self._capture.reads.add(Guard(source, Check.WRITEABLE))
            if type(leaf) is Tracer and is_view(leaf) and type(leaf._view) is not ReadOnly:
                raise refusal(
                    f"the function sets the shape of {source.label}. Write `a = a.reshape(...)`"
                )

    def _widths(self, results: Sequence[Node], patterns: Sequence[Pattern]) -> Iterator[Width]:
        data = [(at, each) for at, each in enumerate(patterns) if isinstance(each, Data)]
        arrays = {
            self._parameters[at]: number
            for number, (at, pattern) in enumerate(data)
            if pattern.kind is Kind.ARRAY and not pattern.is_list
        }
        for position, node in enumerate(results):
            if node.is_string:
                least, parameters = sources_of(node)
                if not least.hasobject and parameters <= arrays.keys():
                    yield Width(position, least, tuple(sorted(map(arrays.__getitem__, parameters))))

    def _output(self, leaf: Any, name: str, results: list[Node]) -> Output:
        for pattern, given in zip(self._patterns, self.leaves, strict=True):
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
            return Static(leaf)
        if tracers_in(leaf, self._capture.reads.is_outer) or isinstance(leaf, Iterator):
            raise Unsupported(
                f"{name} is a {type(leaf).__name__} that holds traced values. "
                "Return them in a tuple, list, dict, named tuple or dataclass"
            )
        if is_atom(leaf) or is_ours(type(leaf).__module__) or isinstance(leaf, Owner):
            return Static(leaf)
        if callable(leaf) and not isinstance(leaf, type | np.ufunc):
            self._capture.inexact(f"{name} is a function, which cannot be made anew for each call")
        try:
            return Made(copy.deepcopy(leaf))
        except (TypeError, copy.Error):
            raise Unsupported(
                f"{name} is a {type(leaf).__name__}, which cannot be copied for each call. "
                "Return arrays and numbers, in a tuple, list, dict, named tuple or dataclass"
            ) from None

    def _pinned(self, trace: FunctionTrace, constants: dict[Node, Any]) -> FunctionTrace:
        """Make constants of the sizes and ints whose values the trace depends on anyway."""
        guards = self._record.guards
        by_name = {name: int(guards[n]) for name, n in self._dimensions.items() if n in guards}
        pins = constants | {self._dimensions[name]: size for name, size in by_name.items()}
        patterns = list(trace.patterns)
        for position, node in self._parameters.items():
            pattern = patterns[position]
            assert isinstance(pattern, Data)
            if node in guards and node.type == SIZE and pattern.kind is Kind.PYTHON:
                pins[node] = int(guards[node])
                patterns[position] = Static(pins[node])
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
            guard=_given(Graph(trace.graph.parameters, left), pins),
            expected=tuple(guards[node] for node in left),
            graph=_given(trace.graph, pins),
        )


def _has_containers(nest: Any) -> bool:
    """Whether it is, or holds, one that can be changed."""
    if isinstance(nest, tuple):
        return any(map(_has_containers, nest))
    return nest is not None and nests.children_of(nest) is not None


def _is_read_only(value: Any) -> bool:
    return isinstance(value, np.ndarray) and not value.flags.writeable


def _given(graph: Graph, pins: dict[Node, Any]) -> Graph:
    with new_trace():
        copied = Copy({node: constant(value, node.dtype) for node, value in pins.items()})
        parameters = copied.add_parameters(node for node in graph.parameters if node not in pins)
        copied.add(graph.nodes)
        return Graph(parameters, [copied[node] for node in graph.results])


def _leaves_after(structure: Structure, values: Values) -> Sequence[Any]:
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
