"""The graphs of a trace as things to call, with its variables and generators supplied."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from traceonce._backends.cpu.runtime.executable import Executable
from traceonce._backends.cpu.runtime.random_streams import StreamTable
from traceonce._function.execution.checkpoint_dispatch import (
    CheckpointSwitch,
    executable_for,
    with_checkpoints,
)
from traceonce._function.execution.placement import DevicePlacement, are_on_host, device_for
from traceonce._function.execution.recipes import SideEffects
from traceonce._function.traces import DataPattern, FunctionTrace
from traceonce._ir.graph.graph import Graph, ancestors
from traceonce._ir.graph.interpreter import interpret, run
from traceonce._ir.graph.types import Array
from traceonce._locks import cached_property
from traceonce._state.device_storage import CPU, opened
from traceonce._state.transactions import Transaction

if TYPE_CHECKING:
    from traceonce._backends.gpu.executable import DeviceExecutable
    from traceonce._backends.gpu.stopwatch import Lap

_REMEMBERED_ANSWERS = 256
_RESTORERS = "_restorers"


class Runnable(Protocol):
    """A `Program`, or a wrapper that supplies some of its arguments."""

    @property
    def fast(self) -> Callable[..., Any]: ...

    def run(self, *arguments: Any) -> Any: ...


class Program:
    """A trace's graph to run. It compiles on its first call, so printing or saving does not.

    With no `device`, each call goes by the device arrays among its arguments.
    """

    def __init__(
        self,
        trace: FunctionTrace,
        effects: SideEffects | None,
        device: str | None,
        *,
        jit_compile: bool,
        writes_in_place: bool = False,
    ) -> None:
        self._trace, self._effects, self._device = trace, effects, device
        self._written = trace.written_results if writes_in_place else {}
        self._jit_compile = jit_compile
        self._on_devices: dict[str, DeviceExecutable] = {}
        self.fast: Callable[..., Any] = lambda *arguments: NotImplemented
        """Checks each array's type, dtype and shape. Gives NotImplemented if it cannot run."""

    @cached_property
    def _executable(self) -> Executable | CheckpointSwitch:
        return executable_for(self._trace.graph, self._written)

    @cached_property
    def _placement(self) -> DevicePlacement:
        return DevicePlacement(self._trace, self._effects)

    def run(self, *arguments: Any) -> tuple[Any, ...]:
        """Run on arguments that are known to fit, in any layout and on any device."""
        if self._device in (CPU, None) and are_on_host(arguments):
            return self._run_on_cpu(*arguments)
        device = device_for(self._device, arguments)
        run = self._run_on_cpu if device == CPU else self._executable_on(device)
        operands = self._placement.operands(arguments, device)
        return self._placement.results(run(*operands), arguments, operands)

    def _run_on_cpu(self, *arguments: Any) -> tuple[Array, ...]:
        if not self._jit_compile:
            return interpret(self._trace.graph, *arguments)
        results = self._executable(*arguments)
        self.fast = self._executable.fast
        return results

    def _executable_on(self, device: str) -> DeviceExecutable:
        if device not in self._on_devices:
            from traceonce._backends.gpu.executable import DeviceExecutable

            graph = with_checkpoints(self._trace.graph, is_long=True)
            self._on_devices[device] = DeviceExecutable(graph, opened(device))
        return self._on_devices[device]

    def laps(self, arguments: Sequence[Any], device: str) -> list[Lap]:
        """Time the steps of one run on a device other than the CPU. It changes no value."""
        executable = self._executable_on(device)
        return executable.laps(*self._placement.operands(arguments, device))


def describe_device(device: str | None, graphs: Iterable[Graph]) -> list[str]:
    """Lines for `explain`: none for the CPU, or else the device and what is left to the host."""
    if device in (CPU, None):
        return []
    from traceonce._backends.gpu.executable import host_work

    work = dict.fromkeys(f"   {line}" for graph in graphs for line in host_work(graph))
    ending = ", but for this work, which runs on the host:" if work else "."
    return [f"It runs on the device {device}{ending}", *work]


def runnable(program: Runnable, trace: FunctionTrace) -> Runnable:
    """The program, with the trace's generators and variables supplied."""
    program = _WithGenerators(program, trace) if trace.streams else program
    return _WithVariables(program, trace) if trace.variables else program


class _WithVariables:
    """A program whose last arguments are variables, and whose last results are assigned to them."""

    __slots__ = ("_access", "_program")

    def __init__(self, program: Runnable, trace: FunctionTrace) -> None:
        assigned = (trace.variables[position] for position in trace.assigned)
        self._program, self._access = program, Transaction(trace.variables, assigned)

    def fast(self, *arguments: Any) -> Any:
        return self._access.run(self._program.fast, *arguments)

    def run(self, *arguments: Any) -> Any:
        return self._access.run(self._program.run, *arguments)


class _WithGenerators:
    """A program that draws from NumPy's or Python's generators.

    Callers pass the generators as a tuple, in the place where the program takes a table's address.
    """

    __slots__ = ("_idle", "_plan", "_position", "_program")

    def __init__(self, program: Runnable, trace: FunctionTrace) -> None:
        assert trace.streams is not None
        self._program, self._plan = program, trace.streams
        self._position = sum(isinstance(each, DataPattern) for each in trace.patterns) + 1
        self._idle: list[StreamTable] = []

    def fast(self, *arguments: Any) -> Any:
        return self._call(self._program.fast, [*arguments])

    def run(self, *arguments: Any) -> Any:
        return self._call(self._program.run, [*arguments])

    def _call(self, run: Callable[..., Any], arguments: list[Any]) -> Any:
        try:
            table = self._idle.pop()
        except IndexError:
            table = StreamTable(self._plan)
        generators, arguments[self._position] = arguments[self._position], table.address
        table.open(generators)
        try:
            return run(*arguments)
        except Exception as error:
            vars(error)[_RESTORERS] = table.restorers
            raise
        finally:
            table.close()
            self._idle.append(table)


def take_restorers(error: Exception) -> list[Callable[[], object]] | None:
    """What undoes the draws of the call that raised an error, or None if nothing can."""
    return vars(error).pop(_RESTORERS, [])  # type: ignore[no-any-return]


class ValueGuard:
    """Tests that sizes and scalars give the values that the body needed while it was traced."""

    def __init__(self, trace: FunctionTrace) -> None:
        guard, needed = trace.guard, set(ancestors(trace.guard.results))
        self.positions = [i for i, node in enumerate(guard.parameters) if node in needed]
        """Which of the graph's parameters the test takes."""
        self._graph = Graph((guard.parameters[i] for i in self.positions), guard.results)
        self._expected = trace.expected
        self._has_floats = any(node.dtype.kind in "fc" for node in self._graph.parameters)
        self._answers: dict[object, bool] = {}

    def __call__(self, *numbers: Any) -> bool:
        key = repr(numbers) if self._has_floats else numbers  # 0.0 == -0.0, but they act apart.
        answer = self._answers.get(key)
        if answer is None:
            if len(self._answers) >= _REMEMBERED_ANSWERS:
                self._answers.clear()
            answer = self._answers[key] = self._evaluate(numbers)
        return answer

    def _evaluate(self, numbers: tuple[Any, ...]) -> bool:
        pairs = zip(numbers, self._graph.parameters, strict=True)
        try:
            with np.errstate(all="ignore"):
                found = run(self._graph, [np.asarray(x, node.dtype) for x, node in pairs])
        except (ArithmeticError, LookupError, TypeError, ValueError):
            return False  # The body, traced again, will raise this itself if it gets that far.
        return all(map(same_bits, found, self._expected))


def same_bits(found: Any, expected: Array) -> bool:
    array = np.asarray(found, expected.dtype)
    return array.shape == expected.shape and array.tobytes() == expected.tobytes()
