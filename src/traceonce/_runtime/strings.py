"""Runs a program that has strings, by way of one that has their addresses and lengths."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from traceonce._graph.graph import Graph
from traceonce._graph.strings import as_strings
from traceonce._graph.types import INT64, STRING, Array
from traceonce._ops.spans import KEEPERS, PLANES
from traceonce._transforms.split_strings import split_strings


@functools.cache
def _converters() -> tuple[Callable[..., int], Callable[..., int], object]:
    from traceonce._runtime import support  # LLVM is slow to import.
    from traceonce._runtime.native import strings

    library = support.extra("strings", strings.generate, [strings.TO_PLANES, strings.TO_OBJECTS])
    thing, number = ctypes.py_object, ctypes.c_int64
    to_planes = ctypes.PYFUNCTYPE(number, thing, thing, number, thing, thing)
    to_objects = ctypes.PYFUNCTYPE(number, thing, thing, number)
    return to_planes(library[strings.TO_PLANES]), to_objects(library[strings.TO_OBJECTS]), library


class Keeper:
    """Holds its own references to the strings of one call, so no thread can free them meanwhile."""

    def __init__(self) -> None:
        self._kept: list[Array] = []
        KEEPERS[id(self)] = self

    def planes(self, strings: Any) -> Array:
        is_fixed = type(strings) is np.ndarray and strings.dtype.kind == "S"
        if type(strings) is list:  # It is flat, and NumPy would look into each item.
            array = np.fromiter(strings, STRING, len(strings))
        else:
            array = np.array(strings, None if is_fixed else STRING, order="C")
        planes = np.empty((PLANES, *array.shape), INT64)
        if is_fixed:
            starts = np.arange(array.size).reshape(array.shape) * array.itemsize
            planes[0], planes[1] = array.ctypes.data + starts, np.strings.str_len(array)
            planes[2] = False
        elif _converters()[0](array, planes, array.size, bytes, str):
            return self.planes(as_strings(array))  # It held a subclass, unless this raises.
        self._kept.append(array)
        return planes

    def strings(self, planes: Array) -> Array:
        array = np.empty(planes.shape[1:], STRING)
        _converters()[1](array, np.ascontiguousarray(planes), array.size)
        return array


class StringProgram:
    """`graph` is the program on integers, and `arguments` says what to give it."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self._constants = split_strings(graph)
        self._base = self._constants.ctypes.data
        self._taken = [node.is_string for node in graph.arguments]
        self._returned = [node.is_string for node in graph.results]

    def arguments(self, keeper: Keeper, given: Iterable[tuple[Any, bool]]) -> list[Any]:
        """From each value, and whether it is strings."""
        return [self._base, id(keeper), *(keeper.planes(x) if flag else x for x, flag in given)]

    def run(self, program: Callable[..., Any], *arguments: Any) -> Any:
        keeper = Keeper()
        made = program(*self.arguments(keeper, zip(arguments, self._taken, strict=True)))
        if made is NotImplemented:
            return made
        pairs = zip(made, self._returned, strict=True)
        return tuple(keeper.strings(array) if flag else array for array, flag in pairs)
