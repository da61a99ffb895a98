"""Writes a trace as data that `marshal` can hold, and reads it back.

Atoms and tuples stand for themselves. Any other object has a row in a table, after the rows of its
parts, and is referred to by a list of its row's number. So shared parts stay shared. Reading makes
only arrays, containers, nodes and our own records, and runs no code of the user's.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import importlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from traceonce._frontend.capture.classify import has_arbitrary_order
from traceonce._frontend.capture.guards import StillNone, weak_reference
from traceonce._function.persistence.fingerprints import (
    ATOMS,
    Fingerprint,
    Unstable,
    find,
    name_of,
)
from traceonce._function.traces import Outer
from traceonce._ir.graph.graph import Graph, subgraphs
from traceonce._ir.graph.node import Node, Scope
from traceonce._ir.graph.sizes import Call, Polynomial
from traceonce._ir.graph.source_info import Origin
from traceonce._ir.graph.types import ArrayType
from traceonce._ir.ops.effects.callbacks import PythonOp
from traceonce._user_code import is_fixed, package_of

_MOST_BYTES = 4 << 20
"""Of constants. Tracing costs little beside the work that made more."""
_CONTAINERS = {each.__name__: each for each in (list, set, frozenset, StillNone)}


class Encoder:
    """Gathers the rows of some values. Outer objects are those in the `fingerprint`'s table.

    Until it `is_sealed`, an object of the user's that has a name may still join the fingerprint.
    """

    def __init__(self, fingerprint: Fingerprint) -> None:
        self.rows: list[tuple[Any, ...]] = []
        self.is_sealed = False
        self.names_files = False
        """Whether some text spells out a source file's name, and would be wrong for another."""
        self._fingerprint, self._bytes = fingerprint, 0
        self._known: dict[Any, tuple[list[int], Any]] = {}
        """Each object's reference, and the object, which keeps its id from being reused."""

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if kind in ATOMS:
            if kind is str and any(map(value.__contains__, self._fingerprint.files)):
                self.names_files = True
            return value
        if kind is tuple:
            return tuple([self.encode(each) for each in value])
        key = (kind, value) if kind is ArrayType or kind is Origin else id(value)
        if (known := self._known.get(key)) is None:
            tag, *parts = self._row(value)
            self.rows.append((tag, *[self.encode(each) for each in parts]))
            known = self._known[key] = [len(self.rows) - 1], value
        return known[0]

    def _row(self, value: Any) -> tuple[Any, ...]:
        """A tag in `Decoder`'s table, and the parts that the value is made from."""
        kind = type(value)
        if kind is Node:
            return self._node(value)
        if kind is Origin and value.file in self._fingerprint.files:
            return "origin", self._fingerprint.files[value.file], value.line
        if kind is np.ndarray or (issubclass(kind, np.generic) and kind is value.dtype.type):
            return self._array(value)
        if issubclass(kind, np.dtype) and value.kind != "V" and not value.metadata:
            return "dtype", value.char if value.isbuiltin == 1 else value.str
        if (position := self._fingerprint.position(value)) is not None:
            return "outer", position
        if kind is Graph:
            # Sizes are ordered by the age of their symbols, so nodes are made in the same order.
            for node in sorted(_all_nodes(value), key=lambda each: each.serial):
                self.encode(node)
            return "graph", value.parameters, value.results, value.portable_digest
        if kind is Outer:
            is_reachable = self._fingerprint.position(value.reference()) is not None
            return "leaf", value.label, value.reference() if is_reachable else None
        return _container(value) or _record(value) or self._named(value)

    def _node(self, node: Node) -> tuple[Any, ...]:
        if isinstance(node.op, PythonOp):
            try:
                self.encode(node.op)
            except Unstable:
                raise Unstable(f"it runs {node.op.description}") from None
        return "node", node.op, node.inputs, node.type, node.origin

    def _array(self, value: Any) -> tuple[Any, ...]:
        self._bytes += value.nbytes
        if self._bytes > _MOST_BYTES:
            raise Unstable("its constants are too large")
        items = tuple(value.flat) if value.dtype.hasobject else value.tobytes()
        if type(value) is not np.ndarray:
            return "scalar", value.dtype, items
        if not value.flags.c_contiguous:
            raise Unstable("it keeps a view of an array")
        return "array", value.dtype, value.shape, items, value.flags.writeable

    def _named(self, value: Any) -> tuple[Any, ...]:
        name = name_of(value)
        if name and is_fixed(name[0]):
            return "library", *name
        if name is None or self.is_sealed:
            raise Unstable(f"it holds a {type(value).__name__}, which cannot be stored")
        _add_named(self._fingerprint, value, *name)
        return "user", *name


def _all_nodes(graph: Graph) -> Iterator[Node]:
    yield from graph.parameters
    for node in graph.walk():
        yield node
        yield from (each for inner in subgraphs(node.op) for each in inner.parameters)


def _container(value: Any) -> tuple[Any, ...] | None:
    kind = type(value)
    if kind in _CONTAINERS.values():
        items = sorted(value, key=repr) if has_arbitrary_order(value) else value
        return "container", kind.__name__, *items
    if kind is dict and name_of(value) is None:
        return "dict", *value.items()
    if kind is range or kind is slice:
        return kind.__name__, value.start, value.stop, value.step
    if kind is functools.partial and not value.keywords:
        return "partial", value.func, *value.args
    if kind is weakref.ref and value() is not None:
        return "weak", value()
    if kind is Polynomial:
        return "polynomial", *value.terms.items()
    return ("call", value.name, value.arguments) if kind is Call else None


def _record(value: Any) -> tuple[Any, ...] | None:
    """The row for one of our dataclasses, named tuples or enums."""
    kind: Any = type(value)
    if package_of(kind.__module__) != "traceonce":
        return None
    if issubclass(kind, enum.Enum):
        return "member", kind, value.name
    if issubclass(kind, tuple):
        return "tuple", kind, *value
    if hasattr(kind, "__dataclass_fields__"):
        return "record", kind, *[getattr(value, name) for name in _field_names(kind)]
    return None


@functools.cache
def _field_names(kind: Any) -> list[str]:
    return [x.name for x in dataclasses.fields(kind)]


def _add_named(fingerprint: Fingerprint, value: Any, module: str, name: str) -> None:
    fingerprint.add(find(module, "") if name == "__dict__" else value)


class Decoder:
    """Reads rows in order, each when it is first referred to, as the fingerprint's table grows."""

    def __init__(self, fingerprint: Fingerprint, rows: Sequence[tuple[Any, ...]]) -> None:
        self.rows = list(rows)
        self._fingerprint = fingerprint
        self._objects: list[Any] = []
        self._makers = _MAKERS.copy()
        self._makers.update(outer=fingerprint.objects.__getitem__, user=self._users)
        self._makers["origin"] = lambda file, line: Origin(list(fingerprint.files)[file], line)

    def decode(self, data: Any) -> Any:
        kind = type(data)
        if kind is tuple:
            return tuple([self.decode(each) for each in data])
        if kind is not list:
            return data
        objects = self._objects
        while len(objects) <= data[0]:
            tag, *parts = self.rows[len(objects)]
            objects.append(self._makers[tag](*[self.decode(each) for each in parts]))
        return objects[data[0]]

    def _users(self, module: str, name: str) -> Any:
        if (found := find(module, name)) is None:
            raise LookupError(name)
        _add_named(self._fingerprint, found, module, name)
        return found


def _from_library(module: str, name: str) -> Any:
    if is_fixed(module):  # The body would import it too.
        importlib.import_module(module)
    if not is_fixed(module) or (found := find(module, name)) is None:
        raise LookupError(name)
    return found


def _make_record(kind: Any, *fields: Any) -> Any:
    record = object.__new__(kind)
    for name, value in zip(_field_names(kind), fields, strict=True):
        object.__setattr__(record, name, value)
    return record


def _make_array(dtype: Any, shape: tuple[int, ...], items: Any, is_writeable: bool) -> Any:
    flat = np.fromiter(items, object) if dtype.hasobject else np.frombuffer(items, dtype)
    array = flat.reshape(shape).copy()
    array.flags.writeable = is_writeable
    return array


def _make_graph(parameters: Sequence[Node], results: Sequence[Node], digest: str | None) -> Graph:
    graph = Graph(parameters, results)
    graph.portable_digest = digest
    return graph


_CLOSED = Scope(None)
_MAKERS: dict[str, Callable[..., Any]] = {
    "node": lambda op, inputs, type, origin: Node(op, inputs, type, _CLOSED, origin),
    "graph": _make_graph,
    "polynomial": lambda *terms: Polynomial(dict(terms)),
    "call": Call,
    "array": _make_array,
    "scalar": lambda dtype, bits: np.frombuffer(bits, dtype)[0],
    "dtype": np.dtype,
    "container": lambda name, *items: _CONTAINERS[name](items),
    "dict": lambda *items: dict(items),
    "range": range,
    "slice": slice,
    "partial": functools.partial,
    "weak": weakref.ref,
    "leaf": lambda label, value: Outer(label, weak_reference(value)),
    "member": lambda kind, name: kind[name],
    "tuple": lambda kind, *items: tuple.__new__(kind, items),
    "record": _make_record,
    "library": _from_library,
}
