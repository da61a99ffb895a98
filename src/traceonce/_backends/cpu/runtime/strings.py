"""Passes strings to and from native programs, which see only their addresses and lengths."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from traceonce._backends.cpu.strings.ops import OWNERS, PLANES
from traceonce._backends.cpu.strings.split import split_strings
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.strings import as_strings
from traceonce._ir.graph.types import INT64, STRING, Array


class _Converters:
    """The functions of `native.strings`, loaded."""

    def __init__(self) -> None:
        from traceonce._backends.cpu.runtime import support  # LLVM is slow to import.
        from traceonce._backends.cpu.runtime.native import strings

        self._library = library = support.extra("strings", strings.generate, strings.EXPORTS)
        thing, number = ctypes.py_object, ctypes.c_int64
        reader = ctypes.PYFUNCTYPE(number, thing, thing, number, thing, thing)
        writer = ctypes.PYFUNCTYPE(number, thing, thing, number)
        self.to_planes = reader(library[strings.TO_PLANES])
        self.tuple_to_planes = reader(library[strings.TUPLE_TO_PLANES])
        self.to_objects = writer(library[strings.TO_OBJECTS])


_converters = functools.cache(_Converters)


class StringOwner:
    """Holds its own references to the strings of one call, so no thread can free them meanwhile."""

    def __init__(self) -> None:
        self._kept: list[object] = []
        OWNERS[id(self)] = self

    def planes(self, strings: Any) -> Array:
        """The strings' addresses, lengths and whether each is a `str`, along a new first axis."""
        is_fixed = type(strings) is np.ndarray and strings.dtype.kind == "S"
        array = np.array(strings, None if is_fixed else STRING, order="C")
        planes = np.empty((PLANES, *array.shape), INT64)
        if is_fixed:
            starts = np.arange(array.size).reshape(array.shape) * array.itemsize
            planes[0], planes[1] = array.ctypes.data + starts, np.strings.str_len(array)
            planes[2] = False
        elif _converters().to_planes(array, planes, array.size, bytes, str):
            return self.planes(as_strings(array))  # It held a subclass, unless this raises.
        self._kept.append(array)
        return planes

    def planes_of_list(self, strings: list[Any]) -> Array | None:
        """The planes of a list, or None unless every item is exactly bytes or a str."""
        self._kept.append(items := tuple(strings))
        planes = np.empty((PLANES, len(items)), INT64)
        has_failed = _converters().tuple_to_planes(items, planes, len(items), bytes, str)
        return None if has_failed else planes

    def strings(self, planes: Array) -> Array:
        array = np.empty(planes.shape[1:], STRING)
        _converters().to_objects(array, np.ascontiguousarray(planes), array.size)
        return array


class StringProgram:
    """A graph with strings, rewritten as `graph`, which has planes of integers in their place."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self._constants = split_strings(graph)
        self._base = self._constants.ctypes.data
        self._taken = [node.is_string for node in graph.arguments]
        self._returned = [node.is_string for node in graph.results]

    def arguments(self, owner: StringOwner, given: Iterable[tuple[Any, bool]]) -> list[Any]:
        """The arguments of `graph`, from each original one and whether it holds strings."""
        return [self._base, id(owner), *(owner.planes(x) if flag else x for x, flag in given)]

    def run(self, program: Callable[..., Any], *arguments: Any) -> Any:
        """Call the compiled `graph`. An argument that needs converting gives NotImplemented."""
        owner, given = StringOwner(), list(zip(arguments, self._taken, strict=True))
        for position, argument in enumerate(arguments):
            if type(argument) is list and self._taken[position]:
                if (planes := owner.planes_of_list(argument)) is None:
                    return NotImplemented
                given[position] = planes, False
        made = program(*self.arguments(owner, given))
        if made is NotImplemented:
            return made
        pairs = zip(made, self._returned, strict=True)
        return tuple(owner.strings(array) if flag else array for array, flag in pairs)
