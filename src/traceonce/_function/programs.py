"""The two graphs of a trace as things to call."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np

from traceonce._backends.cpu.runtime.executable import Executable
from traceonce._function.traces import FunctionTrace
from traceonce._ir.graph.graph import Graph, ancestors
from traceonce._ir.graph.interpreter import interpret, run
from traceonce._ir.graph.types import Array
from traceonce._state.access import Access

_VERDICTS = 256


class Runnable(Protocol):
    @property
    def fast(self) -> Callable[..., Any]: ...

    def run(self, *arguments: Any) -> Any: ...


class Program:
    """Compiles on its first call, so a trace that is only printed or saved costs no compile."""

    __slots__ = ("_executable", "_graph", "fast")

    def __init__(self, graph: Graph, written: Mapping[int, int], *, jit_compile: bool) -> None:
        self._graph = graph
        self._executable = Executable(graph, written) if jit_compile else None
        self.fast: Callable[..., Any] = lambda *arguments: NotImplemented
        """Checks each array's type, dtype and shape. Gives NotImplemented if it cannot run."""

    def run(self, *arguments: Any) -> tuple[Array, ...]:
        """For arguments that are known to fit, in any layout."""
        if self._executable is None:
            return interpret(self._graph, *arguments)
        results = self._executable(*arguments)
        self.fast = self._executable.fast
        return results


class Stateful:
    """A program whose last arguments are variables, and whose last results are assigned to them."""

    __slots__ = ("_access", "_program")

    def __init__(self, program: Runnable, trace: FunctionTrace) -> None:
        assigned = (trace.variables[position] for position in trace.assigned)
        self._program, self._access = program, Access(trace.variables, assigned)

    def fast(self, *arguments: Any) -> Any:
        return self._access.run(self._program.fast, *arguments)

    def run(self, *arguments: Any) -> Any:
        return self._access.run(self._program.run, *arguments)


class ValueGuard:
    """Whether sizes and scalars give what the body saw. Recent answers are remembered."""

    def __init__(self, trace: FunctionTrace) -> None:
        guard, needed = trace.guard, set(ancestors(trace.guard.results))
        self.positions = [i for i, node in enumerate(guard.parameters) if node in needed]
        """Which of the graph's parameters it takes."""
        self._graph = Graph((guard.parameters[i] for i in self.positions), guard.results)
        self._expected = trace.expected
        self._has_floats = any(node.dtype.kind in "fc" for node in self._graph.parameters)
        self._verdicts: dict[object, bool] = {}

    def __call__(self, *numbers: Any) -> bool:
        key = repr(numbers) if self._has_floats else numbers  # 0.0 == -0.0, but they act apart.
        verdict = self._verdicts.get(key)
        if verdict is None:
            if len(self._verdicts) >= _VERDICTS:
                self._verdicts.clear()
            verdict = self._verdicts[key] = self._evaluate(numbers)
        return verdict

    def _evaluate(self, numbers: tuple[Any, ...]) -> bool:
        pairs = zip(numbers, self._graph.parameters, strict=True)
        try:
            with np.errstate(all="ignore"):
                found = run(self._graph, [np.asarray(x, node.dtype) for x, node in pairs])
        except (
            ArithmeticError,
            LookupError,
            TypeError,
            ValueError,
        ):  # The body, traced again, will raise this itself if it gets that far.
            return False
        return all(map(same_bits, found, self._expected))


def same_bits(found: Any, expected: Array) -> bool:
    array = np.asarray(found, expected.dtype)
    return array.shape == expected.shape and array.tobytes() == expected.tobytes()
