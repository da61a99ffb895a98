"""Generates the Python that stands between a caller and compiled code.

Each trace gets straight-line source that tests the arguments and guards, calls the program and
builds the result. That is some twenty times quicker than walking the nests on each call.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Container, Sequence
from inspect import Parameter, Signature
from types import FunctionType, MethodType, NoneType
from typing import Any

import numpy as np

from traceonce._errors import TraceError
from traceonce._frontend.capture.guards import (
    FAILURES,
    HELPERS,
    Check,
    Guard,
    GuardWriter,
    same_value,
)
from traceonce._frontend.capture.sources import Source
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.nests import Structure
from traceonce._frontend.tracer.recording import active_recording
from traceonce._frontend.tracer.tracer import Kind
from traceonce._function.arguments import check_apart, check_writes, leaf_names
from traceonce._function.data_lists import (
    begins_as_string_list,
    is_number_list,
    is_string_list,
    with_width,
)
from traceonce._function.programs import Runnable, ValueGuard
from traceonce._function.recovery import Recovery, Undone
from traceonce._function.replay import Replay
from traceonce._function.side_effects import SideEffects
from traceonce._function.traces import Data, FunctionTrace, Made, Outer, Output, Pattern, Static
from traceonce._ir.graph.strings import holds_strings, is_string
from traceonce._ir.graph.types import COMPLEX128, FLOAT64, INT64
from traceonce._pandas import Table
from traceonce._state.history import DETOURS

_FORMS = {Kind.ARRAY: "{}", Kind.SCALAR: "{}[()]", Kind.PYTHON: "{}.item()"}


class Writer:
    """A function being written, and the objects that it refers to."""

    def __init__(self) -> None:
        self.namespace: dict[str, Any] = {"__name__": __name__, **HELPERS}
        self._lines: list[str] = []
        self._names: dict[int, str] = {}

    def name(self, value: Any) -> str:
        name = self._names.setdefault(id(value), f"_to_{len(self._names)}")
        self.namespace[name] = value
        return name

    def add(self, line: str, depth: int = 1) -> None:
        self._lines.append("    " * depth + line)

    def define(self, parameters: str) -> FunctionType:
        text = "\n".join([f"def generated({parameters}):", *self._lines])
        # The file name marks these frames as the library's, for errors that name the user's line.
        exec(compile(text, f"{__file__}:generated", "exec"), self.namespace)
        function: FunctionType = self.namespace.pop("generated")
        return function


def front(
    name: str,
    fn: Callable[..., Any] | None,
    signature: Signature,
    attempts: list[Callable[..., Any]],
    verdicts: list[Any],
    otherwise: Callable[[tuple[Any, ...], Undone | None], Any],
) -> FunctionType:
    """A function with this signature that tries `attempts`, `verdicts` and then `otherwise`.

    Python itself binds the arguments. Defaults are read from `fn` anew in each call.
    """
    source, plain = Writer(), fn.__func__ if isinstance(fn, MethodType) else fn
    is_live = type(plain) is FunctionType and not hasattr(plain, "__signature__")
    parameters, omitted = list(signature.parameters.values()), object()
    header = []
    for position, parameter in enumerate(parameters):
        has_default = parameter.default is not Parameter.empty
        mark = _Spelled(source.name(omitted)) if has_default else Parameter.empty
        header.append(Parameter(parameter.name, parameter.kind, default=mark))
        if not has_default:
            continue
        if not is_live:
            default = source.name(parameter.default)
        elif parameter.kind is Parameter.KEYWORD_ONLY:
            default = f"{source.name(plain)}.__kwdefaults__[{parameter.name!r}]"
        else:
            later = sum(
                each.kind <= Parameter.POSITIONAL_OR_KEYWORD for each in parameters[position:]
            )
            default = f"{source.name(plain)}.__defaults__[{-later}]"
        source.add(f"if {parameter.name} is {mark}: {parameter.name} = {default}")
    values = "".join(f"{parameter.name}, " for parameter in parameters)
    source.add("_to_failure = None")
    source.add(f"if {source.name(active_recording)}() is None and not {source.name(DETOURS)}:")
    source.add("try:", 2)
    source.add(f"for _to_attempt in {source.name(attempts)}:", 3)
    source.add(f"_to_result = _to_attempt({values})", 4)
    source.add(f"if _to_result is not {source.name(NotImplemented)}: return _to_result", 4)
    source.add(f"except {source.name(Undone)} as _to_undone: _to_failure = _to_undone", 2)
    source.add("else:", 2)
    source.add(f"for _to_applies, _to_run in {source.name(verdicts)}:", 3)
    source.add(f"if _to_applies({values}): return _to_run({values})", 4)
    source.add(f"return {source.name(otherwise)}(({values}), _to_failure)")
    function = source.define(str(Signature(header))[1:-1])
    function.__name__ = function.__qualname__ = name
    return function


class _Spelled(str):
    __repr__ = str.__str__


def attempt(
    trace: FunctionTrace,
    guards: Sequence[Guard],
    captured: Sequence[Source],
    side_effects: SideEffects | None,
    program: Runnable,
    recovery: Recovery | None,
    loose: Container[str],
) -> FunctionType:
    """A function of one value for each parameter. It gives NotImplemented unless `trace` serves.

    For the `loose` parameters Python's numbers pass for NumPy's, as in a signature.
    The keyword `program` runs another program in the place of this one, and `given` has what
    stand-ins among the results need to become real.
    """
    writer = _Attempt(trace, loose)
    writer.test(guards, captured, side_effects)
    writer.run(side_effects, recovery)
    default = f"program={writer.source.name(program)}, given={{}}"
    return writer.source.define(", ".join([*writer.parameters, default]))


class _Attempt:
    def __init__(self, trace: FunctionTrace, loose: Container[str]) -> None:
        self._trace, self._loose = trace, loose
        self.source = Writer()
        self.parameters = [f"parameter{i}" for i in range(len(trace.structure.keys))]
        self._name = self.source.name
        self._leaves: list[str] = []
        self._sizes: dict[str, str] = {}
        self._arrays: dict[str, str] = {}
        """The user's name for each variable that holds an array."""
        self._packed: dict[str, str] = {}
        """For each variable that holds a list of numbers, one with the same as an array."""
        self._parts, self._depth = 0, 2
        self._containers: list[str] = []
        """The variables that hold lists, dicts and dataclasses."""
        self._deferred: list[tuple[str, Data]] = []
        """What the native entry checks more quickly, and so is tested only if it declines."""

    def _require(self, condition: str) -> None:
        self.source.add(f"if not ({condition}): return NotImplemented", self._depth)

    def test(
        self, guards: Sequence[Guard], captured: Sequence[Source], side_effects: SideEffects | None
    ) -> None:
        trace, add = self._trace, self.source.add
        add("try:")
        add("pass", 2)
        for variable, child in zip(self.parameters, trace.structure.children, strict=True):
            self._unpack(variable, child)
        names, keys = leaf_names(trace.structure), nests.leaf_keys(trace.structure)
        for position, variable in enumerate(self._leaves):
            is_loose = keys[position][0] in self._loose
            self._match(variable, trace.patterns[position], names[position], is_loose)
        writer = self._guards = GuardWriter(
            self._leaves, self.parameters, self._name, functools.partial(add, depth=2)
        )
        for each in guards:
            self._require(writer.test(each))
            if each.check is Check.CONTENTS and "[" in each.shown:
                self._arrays[writer.load(each.source)] = each.label
        for source in captured:
            self._leaves.append(writer.load(source))
            self._match(self._leaves[-1], trace.patterns[len(self._leaves) - 1], source.label)
        for source in side_effects.sources() if side_effects else ():
            writer.load(source)
        self._generators = "".join(f"{writer.load(source)}, " for source in trace.generators)
        if trace.expected:
            guard = ValueGuard(trace)
            known = [*self._sizes.values(), *self._data()]
            self._require(f"{self._name(guard)}({', '.join(known[i] for i in guard.positions)})")
        # A source that has gone, or holds something else, is a change like any other.
        add(f"except {self._name(FAILURES)}:")
        add("return NotImplemented", 2)

    def _data(self) -> list[str]:
        pairs = zip(self._leaves, self._trace.patterns, strict=True)
        return [self._packed.get(x, x) for x, pattern in pairs if isinstance(pattern, Data)]

    def _unpack(self, variable: str, structure: Structure) -> None:
        container, keys = structure.container, structure.keys
        if container is None:
            self._leaves.append(variable)
            return
        # What can be done with a table means the same for a dict.
        also = f" or type({variable}) is dict" if container is Table else ""
        self._require(f"type({variable}) is {self._name(container)}{also}")
        parts = [f"part{self._parts + position}" for position in range(len(keys))]
        self._parts += len(keys)
        if not issubclass(container, tuple | NoneType):
            self._containers.append(variable)
        if issubclass(container, tuple | list):
            self._require(f"len({variable}) == {len(keys)}")
        elif container is not NoneType:
            if structure.has_fields:
                self.source.add(f"fields = {self._name(nests.children_of)}({variable})", 2)
                variable = "fields"
            if all(type(key) is str for key in keys):
                self._require(f"tuple({variable}) == {self._name(keys)}")
            else:
                self._require(f"{self._name(same_value)}(tuple({variable}), {self._name(keys)})")
            variable += ".values()"
        if parts:
            self.source.add(f"{', '.join(parts)}, = {variable}", 2)
        for part, child in zip(parts, structure.children, strict=True):
            self._unpack(part, child)

    def _match(self, variable: str, pattern: Pattern, label: str, is_loose: bool = False) -> None:
        name = self._name
        if isinstance(pattern, Outer):
            return
        if isinstance(pattern, Static):
            value = name(pattern.value)
            if type(pattern.value) in (int, str):
                kind = type(pattern.value).__name__
                self._require(f"type({variable}) is {kind} and {variable} == {value}")
            else:
                self._require(f"{variable} is {value} or {name(same_value)}({variable}, {value})")
            return
        if pattern.dtype.hasobject:
            self._match_strings(variable, pattern, label)
            return
        dtype = name(pattern.dtype)
        if pattern.is_list:
            kind = "float" if pattern.dtype == FLOAT64 else "int"
            self._require(f"{name(is_number_list)}({variable}) and type({variable}[0]) is {kind}")
            self._packed[variable] = f"{variable}_array"
            self.source.add(f"{variable}_array = {name(np.array)}({variable}, {dtype})", 2)
            self._match_sizes(pattern, [f"len({variable})"])
            return
        if pattern.kind is Kind.ARRAY:
            self._arrays[variable] = label
            if pattern.shape and not (self._trace.expected or self._trace.written):
                self._deferred.append((variable, pattern))
            else:
                self._match_array(variable, pattern)
            return
        tests = []
        if pattern.kind is Kind.SCALAR:
            tests.append(
                f"isinstance({variable}, {name(np.generic)}) and {variable}.dtype == {dtype}"
            )
            if is_loose:
                is_array = f"type({variable}) is {name(np.ndarray)} and not {variable}.ndim"
                tests.append(f"{is_array} and {variable}.dtype == {dtype}")
        if pattern.kind is Kind.PYTHON or is_loose:
            if pattern.dtype == FLOAT64:
                tests.append(f"type({variable}) is float")
            elif pattern.dtype == COMPLEX128:
                tests.append(f"type({variable}) is complex")
            elif pattern.dtype == INT64:
                tests.append(f"type({variable}) is int and {-(2**63)} <= {variable} < {2**63}")
        self._require(" or ".join(tests) or "False")

    def _match_strings(self, variable: str, pattern: Data, label: str) -> None:
        if pattern.is_list:
            can_wait = not (self._trace.expected or self._trace.written)
            test = begins_as_string_list if can_wait else is_string_list
            self._require(f"{self._name(test)}({variable})")
            self._deferred += [(variable, pattern)] * can_wait
            self._match_sizes(pattern, [f"len({variable})"])
        elif pattern.kind is Kind.SCALAR:
            self._require(f"{self._name(is_string)}({variable})")
        else:
            self._arrays[variable] = label
            self._match_array(variable, pattern)

    def _match_array(self, variable: str, pattern: Data) -> None:
        dtype, shape = self._name(pattern.dtype), pattern.shape
        self._require(f"type({variable}) is {self._name(np.ndarray)}")
        if pattern.dtype.hasobject:
            self._require(f"{self._name(holds_strings)}({variable})")
        else:
            self._require(f"{variable}.dtype is {dtype} or {variable}.dtype == {dtype}")
        if all(isinstance(size, int) for size in shape):
            self._require(f"{variable}.shape == {shape}")
            return
        self._require(f"{variable}.ndim == {len(shape)}")
        axes = [f"{variable}_size{axis}" for axis in range(len(shape))]
        self.source.add(f"{', '.join(axes)}, = {variable}.shape", self._depth)
        self._match_sizes(pattern, axes)

    def _match_sizes(self, pattern: Data, axes: Sequence[str]) -> None:
        for size, axis in zip(pattern.shape, axes, strict=True):
            expected = size if isinstance(size, int) else self._sizes.setdefault(size, axis)
            if expected != axis:
                self._require(f"{axis} == {expected}")

    def _call(self, written: list[str], recovery: Recovery | None) -> None:
        trace, add, name = self._trace, self.source.add, self._name
        arrays = f"({''.join(f'{each}, ' for each in written)})"
        is_copied = recovery is not None and recovery.needs_copies
        add("try:")
        if written:
            positions = [list(self._arrays).index(variable) for variable in written]
            check = functools.partial(
                check_writes, names=[*self._arrays.values()], written=positions
            )
            add(f"{name(check)}(({', '.join(self._arrays)},))", 2)
        if trace.replaced and len(self._containers) > 1:
            add(f"{name(check_apart)}({', '.join(self._containers)})", 2)
        add("pass", 2)
        add(f"except {name(TraceError)} as error:")
        add(f"raise {name(Undone)}(error) from None" if recovery else "raise", 2)
        if recovery and is_copied:
            add(f"copies = {name(recovery.copies)}{arrays}")
        arguments = ", ".join(self._data() + ["True"] * trace.has_effects)
        arguments += f", ({self._generators})" if trace.streams else ""
        add("try:")
        add(f"results = program.fast({arguments})", 2)
        add("if results is NotImplemented:", 2)
        self._depth = 3
        for variable, pattern in self._deferred:
            if pattern.is_list:
                self._require(f"{name(is_string_list)}({variable})")
            else:
                self._match_array(variable, pattern)
        add(f"results = program.run({arguments})", 3)
        add("except Exception as error:")
        if recovery:
            add(f"{name(recovery.undo)}(error, {arrays}, {'copies' if is_copied else None})", 2)
        add("raise", 2)

    def run(self, side_effects: SideEffects | None, recovery: Recovery | None) -> None:
        trace, add, name = self._trace, self.source.add, self._name
        written = [self._leaves[position] for position in trace.written]
        self._call(written, recovery)
        made = [f"results[{position}]" for position in range(len(trace.graph.results))]
        for position, least, sources in trace.widths:
            given = "".join(f", {self._data()[at]}" for at in sources)
            made[position] = f"{name(with_width)}({made[position]}, {name(least)}{given})"
        results = iter(made)
        outputs = [
            _FORMS[output].format(next(results))
            if isinstance(output, Kind)
            else self._fixed(output)
            for output in trace.outputs
        ]
        for variable in written:
            add(f"contents = {next(results)}")
            # A scalar in the place of an array says that the program has changed it already.
            add(f"if contents.ndim or not {variable}.ndim: {variable}[...] = contents")
        returned = len(outputs) - len(trace.replaced)
        keys = nests.leaf_keys(trace.structure) if trace.replaced else []
        for position, output in zip(trace.replaced, outputs[returned:], strict=True):
            parameter = self.parameters[trace.structure.keys.index(keys[position][0])]
            add(f"{name(nests.replace_leaf)}({parameter}, {name(keys[position][1:])}, {output})")
        if side_effects is None:
            add(f"return {self._build(trace.result_structure, outputs[:returned][::-1])}")
            return
        replay = Replay(outputs, self._guards.load, name, add)
        replay.apply(side_effects)
        add(f"return {replay.build(side_effects.result)}")

    def _fixed(self, output: Output) -> str:
        if isinstance(output, Outer):
            return self._leaves[self._trace.patterns.index(output)]
        assert isinstance(output, Static)
        value = self._name(output.value)
        return f"{self._name(copy.deepcopy)}({value})" if isinstance(output, Made) else value

    def _build(self, structure: Structure, reversed_leaves: list[str], boxes: bool = True) -> str:
        if boxes and structure.is_stand_in:
            return f"{self._build(structure, reversed_leaves, False)}._box(given)"
        container = structure.container
        if container is None:
            return reversed_leaves.pop()
        parts = [self._build(child, reversed_leaves, boxes) for child in structure.children]
        items = "".join(f"{part}, " for part in parts)
        if container in (tuple, list):
            return f"({items})" if container is tuple else f"[{items}]"
        if container is dict:
            pairs = zip(map(self._name, structure.keys), parts, strict=True)
            return f"{{{', '.join(f'{key}: {part}' for key, part in pairs)}}}"
        if container is NoneType:
            return "None"
        assemble, keys = self._name(nests.assemble), self._name(structure.keys)
        return f"{assemble}({self._name(container)}, {keys}, ({items}))"
