"""A graph that other programs call through `Invoke`."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from traceonce._backends.cpu.runtime import programs
from traceonce._backends.cpu.runtime.strings import StringOwner, StringProgram
from traceonce._backends.cpu.strings.split import has_strings
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.interpreter import run
from traceonce._ir.ops.effects.invoke import CALLEES
from traceonce._locks import cached_property


class Subroutine:
    """A graph with values for its first parameters. It pickles, and needs no source."""

    def __init__(self, graph: Graph, bound: Sequence[Any]) -> None:
        self.graph = graph
        pairs = zip(bound, graph.parameters, strict=False)
        self._bound = [np.require(value, node.dtype, ["C", "A"]) for value, node in pairs]
        self._kept: list[object] = []
        """What the addresses point at. Threads that ask at once may each be given their own."""

    @cached_property
    def address(self) -> np.int64:
        """The operand for an `Invoke` of the graph's result types, valid while this lives."""
        graph, bound = self.graph, self._bound
        if has_strings(graph):
            program, owner = StringProgram(graph), StringOwner()
            given = zip(bound, (node.is_string for node in graph.parameters), strict=False)
            graph, bound = program.graph, [*map(np.asarray, program.arguments(owner, given))]
            self._kept += [program, owner]
        record, kept = programs.compile_callee(graph, bound)
        self._kept.append(kept)
        CALLEES[record] = self
        return np.int64(record)

    def interpret(self, *arguments: Any) -> list[Any]:
        """Run the graph on NumPy, where a failed check raises."""
        with np.errstate(all="ignore"):
            return run(self.graph, [*self._bound, *arguments])

    def __call__(self, *arguments: Any) -> list[Any] | None:
        """Like `interpret`, but a failed check gives None, as `CALLEES` requires."""
        try:
            return self.interpret(*arguments)
        except self._failures:
            return None

    @cached_property
    def _failures(self) -> tuple[type[Exception], ...]:
        nodes = list(self.graph.walk())
        checks = [each.failure for node in nodes for each in node.requirements]
        checks += [node.op.failure for node in nodes if node.op.failure]
        return tuple({failure.error for failure in checks})

    def __reduce__(self) -> tuple[Callable[..., Subroutine], tuple[Any, ...]]:
        import cloudpickle  # A callback may be a function that plain pickle cannot name.

        return _unpickled, (cloudpickle.dumps(self.graph), self._bound)


def _unpickled(graph: bytes, bound: Sequence[Any]) -> Subroutine:
    return Subroutine(pickle.loads(graph), bound)
