"""Reads the table of objects. All are made before any is filled, so they may form cycles."""

from __future__ import annotations

import graphlib
from collections.abc import Callable, Sequence
from typing import Any

from traceonce._frontend.tracer import nests
from traceonce._function.loaded import restore
from traceonce._io.tonce import container
from traceonce._io.tonce.arrays import read_array
from traceonce._io.tonce.functions import FunctionReader
from traceonce._io.tonce.graphs import read_graphs
from traceonce._io.tonce.library_classes import saved_class
from traceonce._io.tonce.records import Record, Refused, brief, choose, expect, field, pick
from traceonce._io.tonce.restored import RestoredDict, RestoredModule
from traceonce._io.tonce.stand_ins import Placeholder
from traceonce._io.tonce.values import read_container, read_leaf
from traceonce._ir.graph.types import DTYPES
from traceonce._state.variable import Variable


def read_objects(file: container.Reader, device: str) -> list[Any]:
    return _ObjectReader(file, device).read()


class _ObjectReader:
    def __init__(self, file: container.Reader, device: str) -> None:
        self._file, self._records = file, field(file.manifest, "objects", list)
        self._device = device
        self._objects: list[Any] = []
        self._nests: dict[int, tuple[type[Any], Sequence[Any]]] = {}
        """The container and the keys of each nest, by its number."""

    def read(self) -> list[Any]:
        makers: dict[str, Callable[[Record], Any]] = {
            "dict": lambda record: RestoredDict(),
            "function": lambda record: None,
            "library": _blank_instance,
            "module": lambda record: RestoredModule(),
            "nest": self._blank_nest,
            "variable": self._variable,
        }
        objects, graphs = self._objects, read_graphs(self._file)
        for record in self._records:
            objects.append(choose(makers, field(record, "kind", str), "kind of object")(record))
        for number, record in self._of_kind("function"):
            exported = FunctionReader(self._file, graphs, objects).read(record)
            objects[number] = restore(exported, self._device)
        self._make_tuples()
        for number, record in self._of_kind("dict", "library", "module"):
            own = objects[number] if record["kind"] == "dict" else vars(objects[number])
            for name, child in field(record, "children", dict).items():
                own[name] = self._child(child)
        for number in self._nests:
            self._fill_nest(number)
        for number, record in self._of_kind("library"):
            try:
                getattr(type(objects[number]), "_check_loaded", id)(objects[number])
            except ValueError as cause:
                raise Refused(f"object {number} is no {record['class']}: {cause}") from None
        return objects

    def _of_kind(self, *kinds: str) -> list[tuple[int, Record]]:
        return [(n, record) for n, record in enumerate(self._records) if record["kind"] in kinds]

    def _variable(self, record: Record) -> Variable:
        array = read_array(field(record, "value", dict), self._file)
        if array.dtype.name not in DTYPES:
            raise Refused("a variable holds strings")
        return Variable._around(array, field(record, "trainable", bool), field(record, "name", str))

    def _blank_nest(self, record: Record) -> Any:
        count = len(field(record, "children", list))
        kind, _ = self._nests[len(self._objects)] = read_container(record, count, self._file)
        return nests.assemble(kind, (), ())

    def _children(self, number: int) -> list[Any]:
        return [self._child(child) for child in self._records[number]["children"]]

    def _child(self, record: Any) -> Any:
        if type(record) is int:
            return pick(self._objects, record, "object")
        if "value" not in expect(record, dict, "a child"):
            return Placeholder(-1, field(record, "label", str))
        return None if record["value"] is None else read_leaf(record["value"], self._file)

    def _make_tuples(self) -> None:
        """Make the tuples, inner ones first, since a tuple cannot be filled later."""
        tuples = {number for number, (kind, _) in self._nests.items() if issubclass(kind, tuple)}
        inside = {
            number: [x for x in self._records[number]["children"] if type(x) is int and x in tuples]
            for number in tuples
        }
        try:
            for number in graphlib.TopologicalSorter(inside).static_order():
                self._objects[number] = nests.assemble(*self._nests[number], self._children(number))
        except graphlib.CycleError as cycle:
            raise Refused(f"the tuples {brief(cycle.args[1])} form a cycle") from None

    def _fill_nest(self, number: int) -> None:
        nest, keys = self._objects[number], self._nests[number][1]
        if isinstance(nest, list):
            nest += self._children(number)
        elif not isinstance(nest, tuple | None):
            own = nest if isinstance(nest, dict) else vars(nest)
            own.update(zip(keys, self._children(number), strict=True))


def _blank_instance(record: Record) -> Any:
    return object.__new__(saved_class(field(record, "class", str)))
