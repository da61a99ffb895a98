"""Runs a program that draws from NumPy's or Python's generators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from traceonce._function.programs import Runnable
from traceonce._runtime.streams import StreamPlan, StreamTable


class Drawing:
    """It is passed the outer generators as a tuple, where the program takes the table's address.

    A call that fails draws nothing.
    """

    __slots__ = ("_idle", "_plan", "_position", "_program")

    def __init__(self, program: Runnable, plan: StreamPlan, position: int) -> None:
        self._program, self._plan, self._position = program, plan, position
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
        except Exception:
            table.rewind()
            raise
        finally:
            table.close()
            self._idle.append(table)
