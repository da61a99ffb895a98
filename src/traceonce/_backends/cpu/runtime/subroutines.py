"""A graph as something for other programs to call."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from traceonce._backends.cpu.runtime.strings import Keeper, StringProgram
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
        """For `Invoke`, which must be given the graph's types. It is valid while this lives."""
        from traceonce._backends.cpu.runtime.programs import (
            compile_callee,  # LLVM is slow to import.
        )

        graph, bound = self.graph, self._bound
        if has_strings(graph):
            program, keeper = StringProgram(graph), Keeper()
            given = zip(bound, (node.is_string for node in graph.parameters), strict=False)
            graph, bound = program.graph, [*map(np.asarray, program.arguments(keeper, given))]
            self._kept += [program, keeper]
        record, kept = compile_callee(graph, bound)
        self._kept.append(kept)
        CALLEES[record] = self
        return np.int64(record)

    def interpret(self, *arguments: Any) -> list[Any]:
        """Run it on NumPy, where a failed check raises."""
        with np.errstate(all="ignore"):
            return run(self.graph, [*self._bound, *arguments])

    def __call__(self, *arguments: Any) -> list[Any] | None:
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
