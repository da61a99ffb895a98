"""A function, as JSON: its parameters, and for each trace the calls that it serves."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from traceonce._errors import GraphError
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.tracer import Kind
from traceonce._function.traces import (
    DataPattern,
    ExportedFunction,
    FunctionTrace,
    Output,
    Pattern,
    ResultWidth,
    StaticLeaf,
)
from traceonce._io.tonce import container
from traceonce._io.tonce.arrays import ArrayWriter, read_array, read_width, write_width
from traceonce._io.tonce.graphs import GraphWriter
from traceonce._io.tonce.records import Record, Refused, choose, expect, field, pick
from traceonce._io.tonce.stand_ins import Placeholder
from traceonce._io.tonce.trace_checker import check_trace
from traceonce._io.tonce.values import read_leaf, read_leaves, write_leaf, write_leaves
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.types import ELEMENTS, dtype_name
from traceonce._state.module import Module
from traceonce._state.variable import Variable

_KINDS = {kind.name.lower(): kind for kind in Kind}
_PASSING = {kind.name.lower(): kind for kind in inspect._ParameterKind}


class FunctionWriter:
    """Writes one function. `refer` gives the number of a variable or a module."""

    def __init__(self, arrays: ArrayWriter, graphs: GraphWriter, refer: Callable[..., int]) -> None:
        self._arrays, self._graphs, self._refer = arrays, graphs, refer
        self._placeholders: dict[int, Record] = {}
        """For the defaults that have no saved form, by their `id`."""

    def write(self, function: ExportedFunction) -> Record:
        if not function.traces:
            raise Refused(
                "it has never been traced. Call it, call its get_concrete_function, "
                "or give it an input_signature"
            )
        return {
            "name": function.name,
            "parameters": list(map(self._parameter, function.signature.parameters.values())),
            "traces": list(map(self._trace, function.traces)),
        }

    def _parameter(self, parameter: inspect.Parameter) -> Record:
        record: Record = {"name": parameter.name, "passing": parameter.kind.name.lower()}
        if parameter.default is not parameter.empty:
            leaves, structure = nests.flatten(parameter.default)
            written = list(map(self._default, leaves))
            record["default"] = write_leaves(structure, written, self._arrays)
        return record

    def _default(self, value: Any) -> Record:
        try:
            return {"value": write_leaf(value, self._arrays)}
        except Refused:
            record = {"placeholder": len(self._placeholders), "label": label_of(value)}
            return self._placeholders.setdefault(id(value), record)

    def _trace(self, trace: FunctionTrace) -> Record:
        parameters = zip(trace.structure.keys, trace.structure.children, strict=True)
        names = [path for name, child in parameters for path in child.paths(name)]
        patterns = [self._pattern(*pair) for pair in zip(trace.patterns, names, strict=True)]
        outputs = list(map(self._output, trace.outputs))
        returned = len(outputs) - len(trace.replaced)
        return {
            "arguments": write_leaves(trace.structure, patterns, self._arrays),
            "guard": self._graphs.add(trace.guard),
            "expected": list(map(self._arrays.add, trace.expected)),
            "graph": self._graphs.add(trace.graph),
            "result": write_leaves(trace.result_structure, outputs[:returned], self._arrays),
            "written": list(trace.written),
            "replaced": list(trace.replaced),
            "replacements": outputs[returned:],
            "has_effects": trace.has_effects,
            "variables": [self._refer(each, must_be_reachable=False) for each in trace.variables],
            "assigned": list(trace.assigned),
            "widths": [[at, write_width(least), list(given)] for at, least, given in trace.widths],
        }

    def _pattern(self, pattern: Pattern, name: str) -> Record:
        if isinstance(pattern, DataPattern):
            shape = [size if isinstance(size, str) else int(size) for size in pattern.shape]
            return {
                "kind": pattern.kind.name.lower(),
                "dtype": dtype_name(pattern.dtype),
                "shape": shape,
            }
        assert isinstance(pattern, StaticLeaf)
        return self._placeholders.get(id(pattern.value)) or self._constant(pattern.value, name)

    def _output(self, output: Output) -> Record:
        if isinstance(output, Kind):
            return {"kind": output.name.lower()}
        assert isinstance(output, StaticLeaf)
        return self._constant(output.value, "a result")

    def _constant(self, value: Any, name: str) -> Record:
        if isinstance(value, Variable | Module):
            return {"object": self._refer(value, must_be_reachable=True)}
        try:
            return {"value": write_leaf(value, self._arrays)}
        except Refused as cause:
            raise Refused(
                f"{name} in one of its traces cannot be saved: {cause}. "
                "Use arrays, numbers and strings, or keep the object inside the function"
            ) from None


def label_of(value: Any) -> str:
    """A name for a value that has no saved form. A repr could hold an address, which varies."""
    if isinstance(value, Placeholder):
        return value.label
    return str(getattr(value, "__name__", type(value).__name__))


def _listed(record: Record, name: str) -> list[Any]:
    return field(record, name, list) if name in record else []


class FunctionReader:
    """Reads one function."""

    def __init__(
        self, file: container.Reader, graphs: Sequence[Graph], objects: Sequence[Any]
    ) -> None:
        self._file, self._graphs, self._objects = file, graphs, objects
        self._placeholders: dict[int, Placeholder] = {}

    def read(self, record: object) -> ExportedFunction:
        name = field(record, "name", str)
        signature = inspect.Signature(list(map(self._parameter, field(record, "parameters", list))))
        traces: list[FunctionTrace] = []
        for each in field(record, "traces", list):
            try:
                trace = self._trace(each)
                check_trace(trace, signature)
            except (Refused, GraphError) as cause:
                raise Refused(f"trace {len(traces)} of {name}: {cause}") from None
            traces.append(trace)
        if not traces:
            raise Refused(f"{name} has no traces")
        return ExportedFunction(name, signature, tuple(traces))

    def _parameter(self, record: Record) -> inspect.Parameter:
        passing = choose(_PASSING, field(record, "passing", str), "way to pass an argument")
        parameter = inspect.Parameter(field(record, "name", str), passing)
        if "default" not in record:
            return parameter
        structure, leaves = read_leaves(record["default"], self._file)
        return parameter.replace(default=nests.unflatten(structure, map(self._constant, leaves)))

    def _trace(self, record: Record) -> FunctionTrace:
        structure, patterns = read_leaves(field(record, "arguments", dict), self._file)
        result_structure, outputs = read_leaves(field(record, "result", dict), self._file)
        expected, replaced = field(record, "expected", list), field(record, "replaced", list)
        replacements = field(record, "replacements", list)
        if len(replaced) != len(replacements):
            raise Refused("each replaced argument needs one replacement")
        return FunctionTrace(
            structure=structure,
            patterns=tuple(map(self._pattern, patterns)),
            guard=pick(self._graphs, field(record, "guard", int), "graph"),
            expected=tuple(read_array(each, self._file) for each in expected),
            graph=pick(self._graphs, field(record, "graph", int), "graph"),
            result_structure=result_structure,
            outputs=tuple(map(self._output, outputs + replacements)),
            written=tuple(field(record, "written", list)),
            replaced=tuple(replaced),
            has_effects=field(record, "has_effects", bool),
            variables=tuple(self._object(each, Variable) for each in _listed(record, "variables")),
            assigned=tuple(_listed(record, "assigned")),
            widths=tuple(
                ResultWidth(at, read_width(least), tuple(given))
                for at, least, given in _listed(record, "widths")
            ),
        )

    def _object(self, number: object, *kinds: type[Any]) -> Any:
        if not isinstance(found := pick(self._objects, number, "object"), kinds):
            raise Refused(f"object {number} is not a {kinds[0].__name__}")
        return found

    def _pattern(self, record: Any) -> Pattern:
        if "kind" not in expect(record, dict, "an argument"):
            return StaticLeaf(self._constant(record))
        shape = field(record, "shape", list)
        return DataPattern(
            choose(_KINDS, record["kind"], "kind of argument"),
            choose(ELEMENTS, field(record, "dtype", str), "dtype"),
            tuple(size if type(size) is str else expect(size, int, "a size") for size in shape),
        )

    def _output(self, record: Any) -> Output:
        if "kind" not in expect(record, dict, "a result"):
            return StaticLeaf(self._constant(record))
        return choose(_KINDS, record["kind"], "kind of result")

    def _constant(self, record: Any) -> Any:
        if "value" in expect(record, dict, "a constant"):
            return read_leaf(record["value"], self._file)
        if "object" in record:
            return self._object(record["object"], Module, Variable)
        number = field(record, "placeholder", int)
        placeholder = Placeholder(number, field(record, "label", str))
        return self._placeholders.setdefault(number, placeholder)
