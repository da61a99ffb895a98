"""`traceonce run`: from named values to the arguments of a trace, and from its result to names."""

from __future__ import annotations

import contextlib
import os
import sys
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from inspect import BoundArguments, Parameter
from types import NoneType
from typing import Any

import numpy as np

from traceonce._cli import BadInput, formats
from traceonce._cli.casting import as_spec
from traceonce._cli.prototypes import (
    Prototype,
    describe,
    input_name,
    input_names,
    prototypes_of,
)
from traceonce._frontend.capture.guards import same_value
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.nests import Structure
from traceonce._function.loaded import LoadedFunction
from traceonce._function.specs import TensorSpec
from traceonce._io.tonce.restored import output_names

_UNNAMED = ""


def read_inputs(words: Sequence[str]) -> dict[str, Any]:
    """The inputs by name. Each word is NAME=SOURCE, or a source with names of its own or none."""
    given: dict[str, Any] = {}
    for word in words:
        name, equals, source = word.partition("=")
        if equals and name and name[0] not in '{["' and not os.path.exists(word):
            values = {name: formats.read(source)}
        else:
            value = formats.read(word)
            values = value if isinstance(value, dict) else {_UNNAMED: value}
        for name, value in values.items():
            _add(given, name, value)
    return given


def _add(given: dict[str, Any], name: str, value: Any) -> None:
    if name in given:
        raise BadInput(f"{name} is given twice" if name else "name the inputs, as in NAME=FILE")
    given[name] = value


def call(function: LoadedFunction, given: dict[str, Any]) -> dict[str, Any]:
    """The leaves of the result by name, and then the inputs that the function wrote to."""
    prototypes, fitting, problems = prototypes_of(function), [], []
    for prototype in prototypes:
        try:
            fitting.append(_Arguments(function, prototype, dict(given), len(prototypes) == 1))
        except BadInput as problem:
            problems.append(str(problem))
    if not fitting:
        problems = list(dict.fromkeys(problems))
        prefix = "no trace takes these inputs: " * (len(problems) > 1)
        raise BadInput(function.why_it_cannot_run() or prefix + "; or ".join(problems))
    chosen = min(fitting, key=lambda each: each.conversions)
    bound = BoundArguments(function.__signature__, chosen.values)
    with contextlib.redirect_stdout(sys.stderr):  # What it prints is no part of the output.
        leaves, structure = nests.flatten(function(*bound.args, **bound.kwargs))
    outputs = dict(zip(output_names(structure), leaves, strict=True))
    for name, array in chosen.written.items():
        outputs[f"{name} (written)" if name in outputs else name] = array
    return outputs


class _Arguments:
    """The given values in the form that one trace takes. Raises `BadInput` if they do not fit."""

    def __init__(
        self, function: LoadedFunction, prototype: Prototype, given: dict[str, Any], is_only: bool
    ) -> None:
        self._function, self._given, self._is_only = function, given, is_only
        names = input_names(function, prototype)
        self._data = [
            name
            for name, x in zip(names, prototype.inputs, strict=True)
            if isinstance(x, TensorSpec)
        ]
        self._usage = f"The inputs are {', '.join(names)}" if names else "It takes no inputs"
        self._arrays: dict[str, Any] = {}
        self._missing: list[str] = []
        self.conversions = 0
        self.values: OrderedDict[str, Any] = OrderedDict()
        if _UNNAMED in given:
            _add(given, self._only_input(), given.pop(_UNNAMED))
        leaves, arguments = iter(prototype.inputs), prototype.arguments
        for key, structure in zip(arguments.keys, arguments.children, strict=True):
            self._take(key, structure, [next(leaves) for _ in structure.paths()])
        if given:
            raise BadInput(f"there is no input {next(iter(given))!r}. {self._usage}")
        if self._missing:
            raise BadInput(f"no value is given for {', '.join(self._missing)}")
        written = (names[position] for position in prototype.written)
        self.written = {name: self._arrays[name] for name in written if name in self._arrays}

    def _only_input(self) -> str:
        parameters = self._function.__signature__.parameters
        optional = {name for name, each in parameters.items() if each.default is not each.empty}
        needed = [name for name in self._data if name not in optional] or self._data
        if len(needed) != 1:
            raise BadInput(f"name the inputs, as in NAME=FILE. {self._usage}")
        return needed[0]

    def _take(self, key: str, structure: Structure, leaves: list[Any]) -> None:
        default = self._function.__signature__.parameters[key].default
        is_given = any(name == key or name.startswith(f"{key}.") for name in self._given)
        if is_given or default is Parameter.empty:
            self.values[key] = self._fill((key,), structure, iter(leaves))
        elif any(isinstance(leaf, TensorSpec) for leaf in leaves):
            self.values[key] = default
        else:
            self.values[key] = constant = nests.unflatten(structure, leaves)
            if not same_value(constant, default) and constant != default:
                self._missing.append(f"{key}, which this trace needs to be {describe(constant)}")

    def _fill(self, keys: tuple[Any, ...], structure: Structure, leaves: Iterator[Any]) -> Any:
        name = input_name(self._function, keys)
        if structure.container in (None, NoneType):
            return self._leaf(name, next(leaves) if structure.container is None else None)
        if name in self._given:
            value = self._given.pop(name)
            if not isinstance(value, dict | list):
                raise BadInput(f"{name} has parts, so it takes a list or an object. {self._usage}")
            for key, part in value.items() if isinstance(value, dict) else enumerate(value):
                _add(self._given, f"{name}.{key}", part)
        pairs = zip(structure.keys, structure.children, strict=True)
        children = [self._fill((*keys, key), child, leaves) for key, child in pairs]
        assert structure.container is not None
        return nests.assemble(structure.container, structure.keys, children)

    def _leaf(self, name: str, wanted: Any) -> Any:
        is_data = isinstance(wanted, TensorSpec)
        if name not in self._given:
            # A constant need not be repeated, unless it is what chooses among the traces.
            if is_data or not (self._is_only or not isinstance(wanted, int | float | str | bytes)):
                self._missing.append(f"{name} ({describe(wanted)})")
            return wanted
        value = self._given.pop(name)
        if is_data:
            self._arrays[name], is_converted = as_spec(value, wanted, name)
            self.conversions += is_converted
            return self._arrays[name]
        value = value.tolist() if isinstance(value, np.ndarray) else value
        spelled = wanted.decode(errors="replace") if isinstance(wanted, bytes) else wanted
        if value not in (wanted, spelled):
            raise BadInput(f"{name} was saved as {describe(wanted)}, not {describe(value)}")
        self.conversions += type(value) is not type(wanted)
        return wanted
