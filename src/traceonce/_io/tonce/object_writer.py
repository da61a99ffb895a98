"""Writes the table of objects. They refer to each other by number, keeping sharing and cycles."""

from __future__ import annotations

from typing import Any

from traceonce._frontend.tracer.nests import Structure
from traceonce._frontend.tracer.protocols import BaseVariable
from traceonce._function.compiled import export, is_function
from traceonce._function.loaded import LoadedFunction
from traceonce._function.traces import ExportedFunction
from traceonce._io.tonce.arrays import ArrayWriter
from traceonce._io.tonce.functions import FunctionWriter, label_of
from traceonce._io.tonce.graphs import GraphWriter
from traceonce._io.tonce.library_classes import saved_name
from traceonce._io.tonce.records import Record, Refused, brief
from traceonce._io.tonce.traversal import (
    as_nest,
    attributes_of,
    has_attributes,
    identity,
    reachable,
)
from traceonce._io.tonce.values import write_container, write_leaf
from traceonce._state.module import Module
from traceonce._state.transactions import Transaction
from traceonce._state.variable import Variable


class ObjectWriter:
    """Collects the records. What has no saved form is left out of a module, and else refused."""

    def __init__(self, arrays: ArrayWriter, graphs: GraphWriter, roots: list[Any]) -> None:
        self._arrays, self._graphs = arrays, graphs
        self._records: list[Record] = []
        self._found: list[tuple[Any, str, bool]] = []
        self._numbers: dict[object, int] = {}
        self._exported: dict[object, tuple[Any, ExportedFunction]] = {}
        # Tracing comes first, since it may make variables.
        for function in filter(is_function, reachable(*roots)):
            self._export(function)
        self._reachable = {identity(value): value for value in reachable(*roots)}

    def add(self, value: Any, name: str) -> int:
        """Write an object and all that it reaches, and give its number. `name` is for errors."""
        number = self._refer(value, name, is_in_module=False)
        while len(self._records) < len(self._found):
            self._records.append(self._write(*self._found[len(self._records)]))
        return number

    def functions(self) -> list[int]:
        return [n for n, record in enumerate(self._records) if record["kind"] == "function"]

    def finish(self) -> list[Record]:
        """The records, with the values that the variables all have at this one moment."""
        numbers = [n for n, record in enumerate(self._records) if record["kind"] == "variable"]
        values = Transaction(self._found[number][0] for number in numbers).snapshot()
        for number, value in zip(numbers, values, strict=True):
            self._records[number]["value"] = self._arrays.add(value, is_unique=True)
        return self._records

    def _export(self, function: Any) -> ExportedFunction:
        known = self._exported.get(identity(function))
        if known is None or not known[1].traces:  # Another's trace may have called it since.
            known = self._exported[identity(function)] = function, export(function)
        return known[1]

    def _refer(self, value: Any, name: str, is_in_module: bool) -> int:
        if identity(value) not in self._numbers:
            self._numbers[identity(value)] = len(self._found)
            self._found.append((value, name, is_in_module))
        return self._numbers[identity(value)]

    def _write(self, value: Any, name: str, is_in_module: bool) -> Record:
        if is_function(value):
            return self._function(self._export(value), name)
        if isinstance(value, Variable):
            return {"kind": "variable", "name": value.name, "trainable": value.trainable}
        if isinstance(value, BaseVariable):
            return {"kind": "variable", "name": "watched", "trainable": False}
        if has_attributes(value):
            return self._instance(value, name)
        nest = as_nest(value)
        if nest and isinstance(value, dict) and not is_in_module:
            return self._dict(nest[1], name)
        if nest and value is not None:
            return self._nest(*nest, name, is_in_module)
        advice = ". Wrap it in to.function" if callable(value) else ""
        raise Refused(
            f"{name} is of type {type(value).__name__}, and only a to.function, a to.Module or "
            f"a dict of those and of variables can be saved{advice}"
        )

    def _function(self, function: ExportedFunction, name: str) -> Record:
        def refer(value: Any, *, must_be_reachable: bool) -> int:
            if must_be_reachable and identity(value) not in self._reachable:
                raise Refused(
                    f"it takes or returns a {type(value).__name__} that is not among what is "
                    "saved, so no call could give it that. Save a dict or a module with both"
                )
            return self._refer(value, f"a {type(value).__name__} of {name}", is_in_module=True)

        try:
            record = FunctionWriter(self._arrays, self._graphs, refer).write(function)
        except Refused as cause:
            raise Refused(f"{name} is the function {function.name}, and {cause}") from None
        return {"kind": "function", **record}

    def _instance(self, value: Any, name: str) -> Record:
        attributes = attributes_of(value).items()
        written = {key: self._child(each, f"{name}.{key}") for key, each in attributes}
        children = {key: child for key, child in written.items() if child is not None}
        library_class = saved_name(type(value))
        if library_class and len(children) == len(written):
            return {"kind": "library", "class": library_class, "children": children}
        if library_class and not isinstance(value, Module):
            raise Refused(f"{name}.{min(written.keys() - children.keys())} has no saved form")
        return {"kind": "module", "children": children}

    def _dict(self, items: dict[Any, Any], name: str) -> Record:
        if others := [key for key in items if not isinstance(key, str)]:
            raise Refused(f"{name} has the key {brief(others[0])}, and keys must be strings")
        children = {
            key: self._refer(each, f"{name}[{key!r}]", False) for key, each in items.items()
        }
        return {"kind": "dict", "children": children}

    def _nest(
        self, kind: type[Any], items: dict[Any, Any], name: str, is_in_module: bool
    ) -> Record:
        structure, children = Structure(kind, tuple(items)), list[Any]()
        for key, item in items.items():
            path = name + structure.step(key)
            child = self._child(item, path) if is_in_module else self._refer(item, path, False)
            children.append({"label": label_of(item)} if child is None else child)
        return {"kind": "nest", **write_container(structure, self._arrays), "children": children}

    def _child(self, value: Any, name: str) -> int | Record | None:
        """What a module holds: the number of an object, a plain value, or None for neither."""
        if value is None:
            return {"value": None}
        if isinstance(value, LoadedFunction) and not self._export(value).traces:
            return None  # It came from another library's file, and cannot run.
        if is_function(value) or isinstance(value, BaseVariable) or has_attributes(value):
            return self._refer(value, name, is_in_module=True)
        try:
            if (nest := as_nest(value)) is None:
                return {"value": write_leaf(value, self._arrays)}
            write_container(Structure(nest[0], tuple(nest[1])), self._arrays)  # Or it is refused.
        except Refused:
            return None
        return self._refer(value, name, is_in_module=True)
