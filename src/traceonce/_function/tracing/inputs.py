"""What a body is given while it is traced: traced leaves, in copies of the caller's containers."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from traceonce._frontend.capture.context import Capture, TraceMode
from traceonce._frontend.capture.guards import Check, Guard
from traceonce._frontend.capture.retracing import Hint
from traceonce._frontend.capture.slots import assign
from traceonce._frontend.capture.sources import Accessor, Source
from traceonce._frontend.python.containers.lists import ListInput
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.nests import Structure
from traceonce._frontend.tracer.protocols import Proxy
from traceonce._frontend.tracer.recording import Recording
from traceonce._frontend.tracer.tracer import (
    Kind,
    Tracer,
    storage_of,
    view_of,
    wrap,
)
from traceonce._frontend.tracer.views import ReadOnly
from traceonce._function.arguments.calls import Values, leaf_names
from traceonce._function.arguments.leaves import is_in_c_order
from traceonce._function.requests import UNKNOWN
from traceonce._function.traces import (
    DataPattern,
    Outer,
    Pattern,
)
from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import Parameter
from traceonce._ir.graph.node import Node, current_trace
from traceonce._ir.graph.types import FLAG, SIZE, ArrayType
from traceonce._state.device_array import DeviceArray, to_host


class TraceInputs:
    """The parameters of one trace's graph while its body runs.

    Arguments enter first, and captured data as it is used. `sources`, `examples`, `patterns` and
    `leaves` have an item for each.
    """

    def __init__(self, record: Recording, capture: Capture, writes: Collection[Any]) -> None:
        self._record, self._capture, self._scope = record, capture, current_trace().scope
        self.writes = writes
        """The storages that the body has written to so far."""
        self.sources: list[Source] = []
        self.examples: list[Any] = []
        self.patterns: list[Pattern] = []
        self.leaves: list[Any] = []
        """What the body sees."""
        self.captured: list[Source] = []
        """The sources that follow the arguments."""
        self.dimensions: dict[str, Node] = {}
        """The parameter for each size name."""
        self.parameters: dict[int, Node] = {}
        """The parameter for each leaf that is data, by its position."""
        self.first_token = self._parameter(FLAG)
        record.token.node = self.first_token

    def _parameter(self, type: ArrayType, is_dimension: bool = False) -> Node:
        # It belongs to the whole trace, even if a loop's body is open.
        return Node(Parameter(type, is_dimension), (), type, self._scope, None)

    def add_arguments(
        self, structure: Structure, patterns: Sequence[Pattern], examples: Sequence[Any]
    ) -> Values:
        """Add the leaves of the arguments, and return what the body is called with."""
        reads = self._capture.reads
        for at, name in enumerate(leaf_names(structure)):
            source, example = Source(None, Accessor.LEAF, at, name), examples[at]
            leaf = self._add(patterns[at], example, source)
            if isinstance(patterns[at], Outer):
                self.leaves[at] = reads.observe(source, example, as_constant=True)
            elif leaf is not example and example is not UNKNOWN:
                reads.add_argument(source, example, leaf)
        return nests.unflatten(structure, self.leaves)  # type: ignore[no-any-return]

    def add_captured(self, pattern: DataPattern, example: Any, source: Source) -> Any:
        """Make an input of data that the body reads from outside, and return its traced value."""
        # Two sources can have one label, and their sizes must still be free to differ.
        shape = (
            x if isinstance(x, int) else f"{x}{' ' * len(self.sources)}" for x in pattern.shape
        )
        self.captured.append(source)
        return self._add(dataclasses.replace(pattern, shape=tuple(shape)), example, source)

    def _add(self, pattern: Pattern, example: Any, source: Source) -> Any:
        """Add one leaf, and return what the body sees in the place of `example`."""
        leaf: Any = example
        if isinstance(pattern, DataPattern):
            shape = tuple(
                self._size(size, axis, example) for axis, size in enumerate(pattern.shape)
            )
            node = self._parameter(ArrayType(pattern.dtype, shape))
            has_value = example is not UNKNOWN and not node.is_string
            if pattern.kind is not Kind.ARRAY and has_value:
                self._record.evaluator.known[node] = pattern.dtype.type(to_host(example))
            if isinstance(example, DeviceArray):  # It is copied only if its value is needed.
                self._record.variables.examples[node] = example
            elif example is not UNKNOWN:
                self._record.variables.examples[node] = np.asarray(
                    example, node.dtype if node.is_string else None
                )
            self.parameters[len(self.patterns)], leaf = node, wrap(node, pattern.kind)
            storage_of(leaf).is_in_c_order = is_in_c_order(example)
            leaf = ListInput(node) if pattern.is_list else leaf
            arrays: Any = leaf.arrays if pattern.is_list else [leaf]
            for array in arrays:
                storage_of(array).scope, storage_of(array).created_at = self._scope, -1
            if (Hint.READ_ONLY, source.label) in self._capture.hints and is_read_only(example):
                self._capture.reads.add(Guard(source, Check.HOLDS, (is_read_only,)))
                leaf = view_of(arrays[0], ReadOnly())
        self.sources.append(source)
        self.examples.append(example)
        self.patterns.append(pattern)
        self.leaves.append(leaf)
        return leaf

    def _size(self, size: int | str, axis: int, example: Any) -> sizes.Size:
        if isinstance(size, int):
            return size
        if size not in self.dimensions:
            self.dimensions[size] = self._parameter(SIZE, is_dimension=True)
        if example is not UNKNOWN:
            self._record.evaluator.known[self.dimensions[size]] = np.int64(
                len(example) if type(example) is list else example.shape[axis]
            )
        return sizes.of(self.dimensions[size])


class _ContainerCopy(NamedTuple):
    """The body's copy of a list, dict or dataclass among the arguments, and what that held."""

    source: Source
    container: Any
    parts: dict[Any, Any]


class ArgumentCopies:
    """The body's copies of the containers among the arguments, and how it has changed them."""

    def __init__(self, capture: Capture, writes: Collection[Any]) -> None:
        self._capture, self._writes = capture, writes
        self._containers: dict[int, _ContainerCopy] = {}
        self.has_container_twice = False

    def add(self, given: Values, copies: Values) -> None:
        """Note which real list, dict or dataclass each of the body's copies stands for."""
        reads, seen = self._capture.reads, set()
        roots = (Source(None, Accessor.PARAMETER, at, name) for at, name in enumerate(given))
        pending = list(zip(roots, given.values(), copies.values(), strict=True))
        while pending:
            source, real, copied = pending.pop()
            if (
                real is copied
                or type(real) is not type(copied)
                or not isinstance(parts := nests.children_of(copied), dict)
            ):
                continue
            if not isinstance(real, tuple):
                self.has_container_twice |= id(real) in seen
                seen.add(id(real))
                reads.add_argument(source, real, copied)
            if isinstance(copied, Proxy):
                continue
            if not isinstance(real, tuple) and not nests.flatten(copied)[1].has_proxies:
                self._containers[id(copied)] = _ContainerCopy(source, copied, parts)
            has_items, own = (
                isinstance(real, list | dict) or type(real) is tuple,
                nests.children_of(real) or {},
            )
            for key, part in parts.items():
                label = f"{source.label}[{key!r}]" if has_items else f"{source.label}.{key}"
                step = Source(
                    source, Accessor.ITEM if has_items else Accessor.ATTRIBUTE, key, label
                )
                pending.append((step, own[key], part))

    def is_container(self, value: Any) -> bool:
        return id(value) in self._containers

    def has_changed(self, container: Any) -> bool:
        """Whether the body has assigned to a part of a container, or written to an array in it."""
        if type(container) is Tracer:
            return storage_of(container) in self._writes
        parts, known = nests.children_of(container) or {}, self._containers.get(id(container))
        if known and any(known.parts.get(key) is not part for key, part in parts.items()):
            return True
        return any(map(self.has_changed, parts.values()))

    def take_rebindings(
        self, is_captured: Callable[[Any], bool]
    ) -> Iterator[tuple[Source, Any, Any, str]]:
        """The holder, key, new object and label of each place in an argument that was rebound.

        The old objects are put back, since replacing leaf by leaf would overwrite them.
        """
        if self._capture.mode is TraceMode.GRAPH:
            return
        for source, container, parts in self._containers.values():
            now = nests.children_of(container) or {}
            for key, old in parts.items() if now.keys() == parts.keys() else ():
                is_shared = isinstance(new := now[key], np.ndarray) and is_captured(new)
                if new is not old and (is_shared or _has_containers(old)):
                    step = Structure(type(container)).step(key)
                    yield source, key, new, source.label + step
                    assign(container, key, old)


def _has_containers(nest: Any) -> bool:
    """Whether a nest is, or holds, a container that can be changed."""
    if isinstance(nest, tuple):
        return any(map(_has_containers, nest))
    return nest is not None and nests.children_of(nest) is not None


def is_read_only(value: Any) -> bool:
    return isinstance(value, np.ndarray) and not value.flags.writeable
