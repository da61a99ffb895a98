"""Generates a trace's fast path: the Python that stands between a caller and compiled code.

It is straight-line source that tests the arguments and guards, calls the program and builds the
result. That is some twenty times quicker than walking the nests on each call.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Container, Sequence
from types import NoneType
from typing import Any, TypeAlias

import numpy as np

from traceonce._errors import TraceError
from traceonce._frontend.capture.guards import (
    GUARD_ERRORS,
    GUARD_GLOBALS,
    Check,
    Guard,
    GuardWriter,
)
from traceonce._frontend.capture.sources import Source
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.nests import Structure
from traceonce._frontend.tracer.tracer import Kind
from traceonce._function.arguments.calls import leaf_names
from traceonce._function.arguments.data_lists import begins_as_string_list
from traceonce._function.arguments.matching import MatchWriter
from traceonce._function.codegen import PythonWriter, commas
from traceonce._function.execution.programs import Runnable, ValueGuard
from traceonce._function.execution.recipes import RecipeWriter, SideEffects
from traceonce._function.execution.rollback import Rollback, Undone
from traceonce._function.execution.writeback import check_apart, check_writes
from traceonce._function.traces import (
    CopiedLeaf,
    DataPattern,
    FunctionTrace,
    Outer,
    Output,
    Pattern,
    StaticLeaf,
    with_width,
)

FastPath: TypeAlias = Callable[..., Any]
"""Takes a value for each parameter, and returns NotImplemented unless its trace serves them.

The keyword `program` runs another program in the place of the trace's own, and `given` has what
proxies among the results need to become real.
"""

_FORMS = {Kind.ARRAY: "{}", Kind.SCALAR: "{}[()]", Kind.PYTHON: "{}.item()"}


class FastPathWriter:
    """Writes one fast path. Its public methods are called in order."""

    def __init__(self, trace: FunctionTrace, side_effects: SideEffects | None) -> None:
        self._trace, self._side_effects = trace, side_effects
        self._writer = PythonWriter()
        self._writer.namespace |= GUARD_GLOBALS
        self._matcher = MatchWriter(self._writer)
        self._parameters = [f"parameter{i}" for i in range(len(trace.structure.keys))]
        self._leaves: list[str] = []
        """A variable for each of the trace's patterns."""
        self._guards = GuardWriter(
            self._leaves, self._parameters, self._writer.name, self._writer.add
        )
        self._data: list[str] = []
        """A variable for each argument of the graph that has a pattern."""
        self._arrays: dict[str, str] = {}
        """The user's name for each variable that holds an array."""
        self._deferred: list[tuple[str, DataPattern]] = []
        """What the native entry checks more quickly, and so is tested only if it declines."""

    def write_tests(
        self, guards: Sequence[Guard], captured: Sequence[Source], loose: Container[str]
    ) -> None:
        """For the `loose` parameters Python's numbers pass for NumPy's, as in a signature."""
        writer = self._writer
        with writer.block("try:"):
            self._test_arguments(loose)
            self._test_guards(guards, captured)
            if self._trace.expected:
                guard = ValueGuard(self._trace)
                known = [*self._matcher.sizes.values.values(), *self._data]
                writer.require(f"{writer.name(guard)}({commas(known[i] for i in guard.positions)})")
        # A source that has gone, or holds something else, is a change like any other.
        writer.add(f"except {writer.name(GUARD_ERRORS)}: return NotImplemented")

    def _test_arguments(self, loose: Container[str]) -> None:
        structure = self._trace.structure
        for variable, child in zip(self._parameters, structure.children, strict=True):
            self._leaves += self._matcher.unpack(variable, child)
        names, keys = leaf_names(structure), nests.leaf_keys(structure)
        for at, variable in enumerate(self._leaves):
            self._test_leaf(variable, self._trace.patterns[at], names[at], keys[at][0] in loose)

    def _test_guards(self, guards: Sequence[Guard], captured: Sequence[Source]) -> None:
        load = self._guards.load
        for each in guards:
            self._writer.require(self._guards.test(each))
            if each.check is Check.CONTENTS and "[" in each.shown:
                self._arrays[load(each.source)] = each.label
        for source in captured:
            pattern = self._trace.patterns[len(self._leaves)]
            self._leaves.append(load(source))
            self._test_leaf(self._leaves[-1], pattern, source.label, False)
        for source in self._side_effects.sources() if self._side_effects else ():
            load(source)
        for source in self._trace.generators:
            load(source)

    def _test_leaf(self, variable: str, pattern: Pattern, label: str, is_loose: bool) -> None:
        if isinstance(pattern, Outer):  # Its guards decide.
            return
        if isinstance(pattern, StaticLeaf):
            self._matcher.match(variable, pattern)
            return
        writer, has_strings = self._writer, pattern.dtype.hasobject
        may_defer = bool(pattern.shape) and not (self._trace.expected or self._trace.written)
        if may_defer and pattern.is_list and has_strings:
            writer.require(f"{writer.name(begins_as_string_list)}({variable})")
            self._matcher.match_shape(variable, pattern)
            self._deferred.append((variable, pattern))
        elif may_defer and not pattern.is_list and not has_strings:
            self._deferred.append((variable, pattern))
        else:
            self._matcher.match(variable, pattern, is_loose=is_loose)
        if pattern.kind is Kind.ARRAY and not pattern.is_list:
            self._arrays[variable] = label
        if pattern.is_list and not has_strings:
            array = f"{writer.name(np.array)}({variable}, {writer.name(pattern.dtype)})"
            variable += "_array"
            writer.add(f"{variable} = {array}")
        self._data.append(variable)

    def write_call(self, rollback: Rollback | None) -> None:
        """Run the program into `results`. If it fails, `rollback` may undo the call."""
        trace, writer, name = self._trace, self._writer, self._writer.name
        written = commas(self._leaves[position] for position in trace.written)
        self._check_overlaps(may_fall_back=rollback is not None)
        copies = "None"
        if rollback and rollback.needs_copies:
            copies = "copies"
            writer.add(f"copies = {name(rollback.copies)}({written})")
        arguments = commas(self._data + ["True"] * trace.has_effects)
        if trace.streams:
            arguments += f"({commas(map(self._guards.load, trace.generators))})"
        with writer.block("try:"):
            writer.add(f"results = program.fast({arguments})")
            with writer.block("if results is NotImplemented:"):
                for variable, pattern in self._deferred:
                    self._matcher.match(variable, pattern)
                writer.add(f"results = program.run({arguments})")
        with writer.block("except Exception as error:"):
            if rollback:
                writer.add(f"{name(rollback.undo)}(error, ({written}), {copies})")
            writer.add("raise")

    def _check_overlaps(self, *, may_fall_back: bool) -> None:
        trace, writer, name = self._trace, self._writer, self._writer.name
        checks, containers = [], self._matcher.mutable_containers
        if trace.written:
            positions = [list(self._arrays).index(self._leaves[at]) for at in trace.written]
            check = functools.partial(
                check_writes, names=[*self._arrays.values()], written=positions
            )
            checks.append(f"{name(check)}(({commas(self._arrays)}))")
        if trace.replaced and len(containers) > 1:
            checks.append(f"{name(check_apart)}({commas(containers)})")
        if checks:
            writer.add(f"try: {'; '.join(checks)}")
            with writer.block(f"except {name(TraceError)} as error:"):
                writer.add(f"raise {name(Undone)}(error) from None" if may_fall_back else "raise")

    def write_results(self) -> None:
        """Pass `results` on to the arguments and to outer objects, and return the rest."""
        trace, add, name = self._trace, self._writer.add, self._writer.name
        made = [f"results[{position}]" for position in range(len(trace.graph.results))]
        for position, least, sources in trace.widths:
            given = commas(self._data[at] for at in sources)
            made[position] = f"{name(with_width)}({made[position]}, {name(least)}, {given})"
        results = iter(made)
        outputs = [
            _FORMS[output].format(next(results))
            if isinstance(output, Kind)
            else self._fixed(output)
            for output in trace.outputs
        ]
        for variable in (self._leaves[position] for position in trace.written):
            add(f"contents = {next(results)}")
            # A scalar in the place of an array says that the program has changed it already.
            add(f"if contents.ndim or not {variable}.ndim: {variable}[...] = contents")
        returned = len(outputs) - len(trace.replaced)
        keys = nests.leaf_keys(trace.structure) if trace.replaced else []
        for position, output in zip(trace.replaced, outputs[returned:], strict=True):
            parameter = self._parameters[trace.structure.keys.index(keys[position][0])]
            add(f"{name(nests.replace_leaf)}({parameter}, {name(keys[position][1:])}, {output})")
        if self._side_effects is None:
            add(f"return {self._nest(trace.result_structure, outputs[:returned][::-1])}")
            return
        recipes = RecipeWriter(self._writer, outputs, self._guards.load)
        recipes.write_stores(self._side_effects)
        add(f"return {recipes.build(self._side_effects.result)}")

    def _fixed(self, output: Output) -> str:
        """An expression for an output that the graph does not compute."""
        if isinstance(output, Outer):
            return self._leaves[self._trace.patterns.index(output)]
        assert isinstance(output, StaticLeaf)
        name = self._writer.name
        value = name(output.value)
        return f"{name(copy.deepcopy)}({value})" if isinstance(output, CopiedLeaf) else value

    def _nest(self, structure: Structure, reversed_leaves: list[str], boxes: bool = True) -> str:
        """An expression for a nest, which takes its leaves from the end of the list."""
        if boxes and structure.is_proxy:
            return f"{self._nest(structure, reversed_leaves, False)}._box(given)"
        container, name = structure.container, self._writer.name
        if container is None:
            return reversed_leaves.pop()
        parts = [self._nest(child, reversed_leaves, boxes) for child in structure.children]
        if container in (tuple, list):
            return f"({commas(parts)})" if container is tuple else f"[{commas(parts)}]"
        if container is dict:
            pairs = zip(map(name, structure.keys), parts, strict=True)
            return f"{{{commas(f'{key}: {part}' for key, part in pairs)}}}"
        if container is NoneType:
            return "None"
        assemble, keys = name(nests.assemble), name(structure.keys)
        return f"{assemble}({name(container)}, {keys}, ({commas(parts)}))"

    def define(self, program: Runnable) -> FastPath:
        keywords = f"program={self._writer.name(program)}, given={{}}"
        return self._writer.define(commas(self._parameters) + keywords)
