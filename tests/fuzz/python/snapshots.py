"""Flattens all that a module can reach into facts, which compare across two runs of it."""

import collections
import functools
import itertools
import operator
import random
import types

import numpy as np

MODULE = "fuzzed"
"""The name of the module under test. Only its own classes are looked into."""
_NUMBERS = (int, float, np.number, np.bool_)
_SEQUENCES = (list, tuple, collections.deque)


class Snapshot:
    """`facts` maps a path and an aspect, such as `("box.data", "aliasing")`, to plain data."""

    def __init__(self, roots):
        self.facts, self.objects, self.arrays = {}, {}, {}
        for path, value in roots.items():
            self._visit(path, value)

    def add_result(self, result, arguments):
        """A result may be a copy of an argument, so it need share only with what is not one."""
        self.arrays = {
            path: array
            for path, array in self.arrays.items()
            if not any(np.shares_memory(array, each) for each in arguments.arrays.values())
        }
        self.objects = {
            key: (path, value)
            for key, (path, value) in self.objects.items()
            if (path in self.arrays if type(value) is np.ndarray else key not in arguments.objects)
        }
        # Such copies cannot be told from new objects, so the rest of a result is read as a tree.
        self._visit("result", result, is_tracked=False)

    def _visit(self, path, value, is_tracked=True):
        kind = type(value)  # A stand-in that has leaked may deceive `isinstance`.
        if hasattr(kind, "python_function"):
            return self._visit(path, value.python_function, is_tracked)
        if issubclass(kind, _NUMBERS):
            self.facts[path, "value"] = float(value)
        elif value is None or kind is str:
            self.facts[path, "value"] = value
        elif id(value) in self.objects:
            self.facts[path, "aliasing"] = f"is {self.objects[id(value)][0]}"
        else:
            if is_tracked and not issubclass(kind, tuple) and not _is_code(value):
                self.objects[id(value)] = path, value
            self.facts[path, "aliasing"] = "is new"
            self.facts[path, "type"] = kind.__name__
            if kind is np.ndarray:
                self._visit_array(path, value, is_tracked)
            self.facts.update({(path, aspect): x for aspect, x in _hidden_state(value)})
            for suffix, part in _parts(value):
                self._visit(path + suffix, part, is_tracked)
        return None

    def _visit_array(self, path, array, is_tracked):
        shared = [name for name, each in self.arrays.items() if np.shares_memory(array, each)]
        self.facts[path, "aliasing"] = f"shares memory with {shared}" if shared else "is new"
        self.facts[path, "type"] = f"{'' if array.flags.writeable else 'read-only '}{array.dtype}"
        self.facts[path, "value"] = array.tolist()
        if is_tracked:
            self.arrays[path] = array


def _is_code(value):
    return isinstance(value, types.FunctionType | types.BuiltinFunctionType)


def _hidden_state(value):
    kind = type(value)
    if kind is np.random.Generator:
        yield "stream", str(value.bit_generator.state)
    elif kind is np.random.RandomState or value is np.random:
        _, key, *rest = value.get_state()
        yield "stream", (hash(key.tobytes()), *rest)
    elif kind is random.Random or value is random:
        _, key, spare = value.getstate()
        yield "stream", (hash(key), spare)
    elif kind is itertools.count:
        yield "iterator", repr(value)
    elif kind is type(iter([])):
        yield "iterator", operator.length_hint(value)
    elif kind is types.GeneratorType:
        yield "iterator", value.gi_frame and value.gi_frame.f_lineno
    elif kind is set:
        yield "value", sorted(value, key=str)
    elif issubclass(kind, dict):
        yield "keys", list(value)
    elif issubclass(kind, _SEQUENCES):
        yield "length", len(value)


def _parts(value):
    kind = type(value)
    if issubclass(kind, dict):
        return [(f"[{_spelled(key)}]", part) for key, part in value.items()]
    if issubclass(kind, _SEQUENCES):
        return [(f"[{at}]", part) for at, part in enumerate(value)]
    if kind is types.FunctionType:
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        found = {f"<{name}>": cell.cell_contents for name, cell in cells if name != "__class__"}
        found |= {"__defaults__": value.__defaults__, "__kwdefaults__": value.__kwdefaults__}
    elif kind is types.GeneratorType:
        found = dict(value.gi_frame.f_locals) if value.gi_frame else {}
    elif kind is functools.partial:
        found = {"keywords": value.keywords}
    elif kind is type and value.__module__ == MODULE:
        found = {name: x for name, x in vars(value).items() if not name.startswith("_")}
    elif kind.__module__ == MODULE:
        slots = [name for name in getattr(kind, "__slots__", ()) if hasattr(value, name)]
        found = (
            {name: getattr(value, name) for name in slots}
            if hasattr(kind, "__slots__")
            else vars(value)
        )
    else:
        found = {}
    return [(f".{name}", found[name]) for name in sorted(found)]


def _spelled(key):
    return repr(float(key) if issubclass(type(key), _NUMBERS) else key).removesuffix(".0")
