"""The table of objects in a file. They refer to each other by number, so sharing and cycles keep.

A new kind of object needs a branch in `ObjectWriter._write`, and an entry in `read_objects`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from traceonce._api.portable import export, is_function, restore
from traceonce._saving import container
from traceonce._saving.arrays import ArrayWriter
from traceonce._saving.functions import FunctionReader, FunctionWriter
from traceonce._saving.graphs import GraphWriter, read_graphs
from traceonce._saving.records import Record, Refused, brief, choose, field, pick
from traceonce._saving.restored import RestoredDict


class ObjectWriter:
    def __init__(self, arrays: ArrayWriter, graphs: GraphWriter) -> None:
        self._arrays, self._graphs = arrays, graphs
        self.records: list[Record] = []
        self._found: list[tuple[Any, str]] = []
        self._numbers: dict[int, int] = {}

    def add(self, value: Any, name: str) -> int:
        """Write an object and all that it reaches, and give its number. `name` is for errors."""
        number = self._refer(value, name)
        while len(self.records) < len(self._found):
            self.records.append(self._write(*self._found[len(self.records)]))
        return number

    def _refer(self, value: Any, name: str) -> int:
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self._found)
            self._found.append((value, name))
        return self._numbers[id(value)]

    def _write(self, value: Any, name: str) -> Record:
        if is_function(value):
            portable = export(value)
            try:
                record = FunctionWriter(self._arrays, self._graphs).write(portable)
            except Refused as cause:
                raise Refused(f"{name} is the function {portable.name}, and {cause}") from None
            return {"kind": "function", **record}
        if isinstance(value, dict):
            if others := [key for key in value if not isinstance(key, str)]:
                raise Refused(f"{name} has the key {brief(others[0])}, and keys must be strings")
            children = {key: self._refer(value[key], f"{name}[{key!r}]") for key in value}
            return {"kind": "dict", "children": children}
        advice = ". Wrap it in to.function" if callable(value) else ""
        raise Refused(
            f"{name} is of type {type(value).__name__}, "
            f"and only a to.function or a dict of them can be saved{advice}"
        )


def read_objects(file: container.Reader) -> list[Any]:
    """Every object is made first, and joined to its children afterwards."""
    graphs = read_graphs(file)
    makers: dict[str, Callable[[Record], Any]] = {
        "function": lambda record: restore(FunctionReader(file, graphs).read(record)),
        "dict": lambda record: RestoredDict(),
    }
    records = field(file.manifest, "objects", list)
    objects = [choose(makers, field(each, "kind", str), "kind of object")(each) for each in records]
    for record, parent in zip(records, objects, strict=True):
        if isinstance(parent, RestoredDict):
            for name, number in field(record, "children", dict).items():
                parent[name] = pick(objects, number, "object")
    return objects
