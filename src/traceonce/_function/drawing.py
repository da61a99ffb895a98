"""Runs a program that draws from NumPy's or Python's generators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from traceonce._backends.cpu.runtime.streams import StreamTable
from traceonce._function.programs import Runnable, Stateful
from traceonce._function.traces import Data, FunctionTrace

_RESTORERS = "_restorers"


def take_restorers(error: Exception) -> list[Callable[[], object]] | None:
    """What undoes the draws of the call that raised an error, or None if nothing can."""
    return vars(error).pop(_RESTORERS, [])  # type: ignore[no-any-return]


def runnable(program: Runnable, trace: FunctionTrace) -> Runnable:
    """The program, with the trace's generators and variables supplied."""
    program = Drawing(program, trace) if trace.streams else program
    return Stateful(program, trace) if trace.variables else program


class Drawing:
    """It is passed the outer generators as a tuple, where the program takes the table's address."""

    __slots__ = ("_idle", "_plan", "_position", "_program")

    def __init__(self, program: Runnable, trace: FunctionTrace) -> None:
        assert trace.streams is not None
        self._program, self._plan = program, trace.streams
        self._position = sum(isinstance(each, Data) for each in trace.patterns) + 1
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
