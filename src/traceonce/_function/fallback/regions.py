"""A region: some statements of a function that runs as Python, compiled on their own."""

from __future__ import annotations

import enum
import statistics
from collections.abc import Callable
from time import perf_counter
from types import CellType, CodeType, FunctionType
from typing import Any

import numpy as np

from traceonce._errors import Unsupported
from traceonce._frontend.capture.slots import UNBOUND
from traceonce._function.execution.rollback import Undone, handlers
from traceonce._function.fallback import budget
from traceonce._function.fallback.partition import RegionSource
from traceonce._state.call_log import FAST_PATH_BLOCKERS

_LARGE = 4096
"""An array of this many elements makes it worth compiling at once."""
_SAMPLES = 8
_HOT = 0.02
"""How many seconds Python may spend on a region before it is compiled."""
_CALL = 4e-6
"""What a compiled call costs. Statements that take less stay Python."""
_BRIEF = 2e-4
"""A compiled call that takes longer does so for its work, in which Python cannot be quicker."""
_COPY = 1e-9
"""The most that it takes to copy a byte."""


class RegionState(enum.Enum):
    """The states in the order that a region goes through them. Either of the last two is final."""

    WAITING = "has not run often enough to be compiled"
    TRIED = "is compiled"
    RACING = "is compiled, and is being timed against Python"
    COMPILED = "is compiled, for good"
    PYTHON = "runs as Python"


class CompiledRegion:
    """Runs some statements compiled, or leaves them to Python, whichever proves quicker.

    `make` gives the code of the statements, and `compile` what calls a function of that code.
    `report` is told when the region turns to Python for good, with any error that was the cause.
    """

    def __init__(
        self,
        source: RegionSource,
        namespace: dict[str, Any],
        make: Callable[[RegionSource], CodeType],
        compile: Callable[[], Callable[[FunctionType], Any]],
        report: Callable[[Exception | None], None],
    ) -> None:
        self.source, self.state, self.reason = source, RegionState.WAITING, ""
        self._namespace, self._make, self._compile, self._report = namespace, make, compile, report
        self._code: CodeType | None = None
        self._python: list[float] = []
        self._compiled: list[float] = []
        self.has_run = self._is_caught = False

    def expect_handler(self) -> None:
        """Note that the program may catch what the region raises, so failures must be undone."""
        if not self._is_caught:
            self._is_caught, self._code = True, None

    @staticmethod
    def gather(names: tuple[str, ...], variables: dict[str, Any]) -> tuple[Any, ...]:
        """The inputs, where some have no value yet."""
        return tuple(variables.get(name, UNBOUND) for name in names)

    def enter(self, inputs: tuple[Any, ...], sharing: FunctionType | None) -> Any:
        """What the compiled statements give, or else the time at which Python begins on them."""
        state = self.state
        if state is RegionState.PYTHON or FAST_PATH_BLOCKERS:
            return 0.0
        self.has_run = True
        if state is RegionState.WAITING and not self._is_due(inputs, sharing):
            return perf_counter()
        if state is RegionState.RACING and len(self._python) < len(self._compiled):
            return perf_counter()
        began = perf_counter()
        try:
            outcome = self._run(inputs, sharing)
        except Unsupported as error:
            self._leave_to_python(str(error).partition("\n")[0].partition(". ")[0], error)
            return 0.0
        except (Undone, RecursionError):
            self._leave_to_python("it failed where Python may not", None)
            return 0.0
        if state is not RegionState.COMPILED:
            self._time(perf_counter() - began, inputs)
        return outcome

    def leave(self, began: float) -> None:
        """Record the time that Python took over the statements."""
        if began and self.state in (RegionState.WAITING, RegionState.RACING):
            self._python.append(perf_counter() - began)
            if self.state is RegionState.RACING:
                self._choose_quicker()
            elif len(self._python) >= _SAMPLES and statistics.median(self._python) < _CALL:
                self._leave_to_python("it is too small to repay a call", None)

    def _is_due(self, inputs: tuple[Any, ...], sharing: FunctionType | None) -> bool:
        is_large = any(type(x) is np.ndarray and x.size >= _LARGE for x in inputs)
        is_hot = len(self._python) >= 4 * _SAMPLES or sum(self._python) > _HOT
        return self.source.has_loop or is_large or is_hot

    def _run(self, inputs: tuple[Any, ...], sharing: FunctionType | None) -> Any:
        if self._code is None:
            self._call, code = self._compile(), self._make(self.source)
            budget.check(code, self.source.span[0], self.source.span[2])
            names = (*self.source.inputs, *self.source.shared)
            self._order, self._code = list(map(names.index, code.co_freevars)), code
        cells = [CellType() if each is UNBOUND else CellType(each) for each in inputs]
        cells += (sharing and sharing.__closure__) or ()
        closure = tuple([cells[position] for position in self._order])
        statements = FunctionType(self._code, self._namespace, None, None, closure)
        if not self._is_caught:
            return self._call(statements)
        outer, handlers.are_open, handlers.copied = handlers.are_open, True, 0
        try:
            return self._call(statements)
        finally:
            handlers.are_open = outer

    def _time(self, seconds: float, inputs: tuple[Any, ...]) -> None:
        self._compiled.append(seconds)
        if self.state is RegionState.WAITING:
            self.state, self._python = RegionState.TRIED, []
        elif self.state is RegionState.TRIED and len(self._compiled) >= _SAMPLES:
            # A list or a dict costs time to test, however little of it is used.
            has_containers = any(isinstance(each, list | dict | set) for each in inputs)
            brief = _BRIEF + _COPY * handlers.copied * self._is_caught
            is_safe = statistics.median(self._compiled) > brief and not has_containers
            self.state = RegionState.COMPILED if is_safe else RegionState.RACING
            self._compiled = [statistics.median(self._compiled)]

    def _choose_quicker(self) -> None:
        python, compiled = map(statistics.median, (self._python, self._compiled))
        is_over = len(self._python) >= _SAMPLES
        if python > (1.25 if is_over else 5) * compiled:
            self.state = RegionState.COMPILED
        elif is_over:
            self._leave_to_python("it is no quicker compiled", None)

    def _leave_to_python(self, reason: str, error: Exception | None) -> None:
        self.state, self.reason = RegionState.PYTHON, reason
        self._report(error)
