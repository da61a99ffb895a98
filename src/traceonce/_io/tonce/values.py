"""Python values and nests, as JSON: defaults, constant arguments and constant results."""

from __future__ import annotations

import struct
from collections import OrderedDict
from collections.abc import Callable
from types import NoneType
from typing import Any

import numpy as np

from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.nests import Structure
from traceonce._io.tonce import container
from traceonce._io.tonce.arrays import ArrayWriter, read_array
from traceonce._io.tonce.records import Record, Refused, brief, choose, expect, field
from traceonce._io.tonce.stand_ins import stand_in
from traceonce._ir.graph.types import DTYPES
from traceonce._state.device_array import to_host

_CONTAINERS: dict[str, type[Any]] = {
    "none": NoneType,
    "tuple": tuple,
    "list": list,
    "dict": dict,
    "ordered_dict": OrderedDict,
}
_IS_TUPLE = {"named_tuple": True, "dataclass": False}
_TYPES: dict[str, type[Any]] = {
    **{each.__name__: each for each in (bool, int, float, complex)},
    **{f"numpy.{name}": dtype.type for name, dtype in DTYPES.items()},
}


def write_leaf(value: Any, arrays: ArrayWriter) -> Any:
    """A bool or a string stands as it is. Anything else is a pair of a tag and its contents."""
    kind = type(value := to_host(value))
    if kind in (bool, str):
        return value
    if kind is int:  # In text, since many readers of JSON round large numbers.
        return ["int", hex(value)]
    if kind is float:
        return ["float", struct.pack("<d", value).hex()]
    if kind is complex:
        return ["complex", struct.pack("<dd", value.real, value.imag).hex()]
    if kind is bytes:
        return ["bytes", value.hex()]
    if kind in (slice, range):
        parts = (value.start, value.stop, value.step)
        return [kind.__name__, write_nest(parts, arrays)]
    if value is ...:
        return ["ellipsis", None]
    if kind is np.ndarray or isinstance(value, np.generic):
        return ["array" if kind is np.ndarray else "scalar", arrays.add(np.asarray(value))]
    if isinstance(value, np.dtype) and value in DTYPES.values():
        return ["dtype", value.name]
    for name, known in _TYPES.items():
        if value is known:
            return ["type", name]
    raise Refused(f"{brief(value)}, of type {kind.__name__}, has no saved form")


def read_leaf(record: Any, file: container.Reader) -> Any:
    if type(record) in (bool, str):
        return record
    readers: dict[str, Callable[[Any], Any]] = {
        "int": lambda text: int(text, 16),
        "float": lambda text: struct.unpack("<d", bytes.fromhex(text))[0],
        "complex": lambda text: complex(*struct.unpack("<dd", bytes.fromhex(text))),
        "bytes": bytes.fromhex,
        "slice": lambda parts: slice(*read_nest(parts, file)),
        "range": lambda parts: range(*read_nest(parts, file)),
        "ellipsis": lambda _: ...,
        # A copy, since a function may write to its default.
        "array": lambda array: read_array(array, file).copy(),
        "scalar": lambda array: read_array(array, file).reshape(())[()],
        "dtype": lambda name: choose(DTYPES, name, "dtype"),
        "type": lambda name: choose(_TYPES, name, "type"),
    }
    tag, contents = expect(record, list, "a value")
    return choose(readers, tag, "kind of value")(contents)


def write_nest(nest: Any, arrays: ArrayWriter) -> Record:
    leaves, structure = nests.flatten(nest)
    return write_leaves(structure, [write_leaf(leaf, arrays) for leaf in leaves], arrays)


def read_nest(record: object, file: container.Reader) -> Any:
    structure, leaves = read_leaves(record, file)
    return nests.unflatten(structure, [read_leaf(leaf, file) for leaf in leaves])


def write_leaves(structure: Structure, leaves: list[Any], arrays: ArrayWriter) -> Record:
    """A nest whose leaves are JSON already. Each is written in its place."""
    remaining = iter(leaves)

    def write(part: Structure) -> Record:
        if part.container is None:
            return {"leaf": next(remaining)}
        children = [write(child) for child in part.children]
        return {**write_container(part, arrays), "children": children}

    return write(structure)


def read_leaves(record: object, file: container.Reader) -> tuple[Structure, list[Any]]:
    """A nest's structure, and its leaves, which are still JSON."""
    leaves = []

    def read(part: Any) -> Structure:
        if "leaf" in expect(part, dict, "a nest"):
            leaves.append(part["leaf"])
            return nests.LEAF
        children = tuple(map(read, field(part, "children", list)))
        kind, keys = read_container(part, len(children), file)
        return Structure(kind, keys, children)

    return read(record), leaves


def write_container(part: Structure, arrays: ArrayWriter) -> Record:
    assert part.container is not None
    if part.has_fields:
        is_tuple, name = issubclass(part.container, tuple), part.container.__name__
        loaded = stand_in(is_tuple, name, part.keys)  # What cannot load is refused now.
        kind = "named_tuple" if is_tuple else "dataclass"
        mark = {"plain": True} if loaded in nests.DEFERRED and loaded is not part.container else {}
        return {"container": kind, "name": name, "fields": list(part.keys), **mark}
    kind = next(name for name, known in _CONTAINERS.items() if known is part.container)
    if part.container in nests.MAPPINGS:
        return {"container": kind, "keys": [write_nest(key, arrays) for key in part.keys]}
    return {"container": kind}


def read_container(
    record: Record, count: int, file: container.Reader
) -> tuple[type[Any], tuple[Any, ...]]:
    """The type and the keys of a container with `count` children."""
    kind, keys = _type_and_keys(record, count, file)
    if not len(set(keys)) == len(keys) == count:
        raise Refused(f"{brief(record)} does not have one key for each child")
    return kind, keys


def _type_and_keys(
    record: Record, count: int, file: container.Reader
) -> tuple[type[Any], tuple[Any, ...]]:
    if (name := field(record, "container", str)) in _IS_TUPLE:
        fields = tuple(field(record, "fields", list))
        is_plain = record.get("plain") is True
        return stand_in(_IS_TUPLE[name], field(record, "name", str), fields, is_plain), fields
    kind = choose(_CONTAINERS, name, "container")
    if kind in nests.MAPPINGS:
        return kind, tuple(read_nest(key, file) for key in field(record, "keys", list))
    return kind, () if kind is NoneType else tuple(range(count))
