"""A cache entry: a trace, the guards under which it holds, and its compiled program."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from traceonce._errors import TraceError, Unsupported
from traceonce._frontend.capture.context import TraceMode
from traceonce._frontend.capture.guards import Check, Guard, GuardEvaluator
from traceonce._frontend.capture.sources import Source
from traceonce._function.arguments.calls import MatchedCall
from traceonce._function.execution.fast_path import FastPath, FastPathWriter
from traceonce._function.execution.programs import Program, Runnable, runnable
from traceonce._function.execution.recipes import SideEffects
from traceonce._function.execution.rollback import Rollback, Undone
from traceonce._function.execution.taped import GraphCall, TapedCall
from traceonce._function.execution.writeback import check_overlaps, run_and_write_back
from traceonce._function.traces import DataPattern, FunctionTrace
from traceonce._locks import cached_property
from traceonce._state.call_log import open_call_logs
from traceonce._state.device_storage import CPU
from traceonce._state.transactions import Transaction


@dataclass(eq=False)
class CacheEntry:
    """A trace as something to call. That of a loaded function has no guards and no `mode`."""

    trace: FunctionTrace
    jit_compile: bool
    device: str | None = CPU
    """None if each call goes by the device arrays that it reads."""
    loose: frozenset[str] = frozenset()
    """The parameters for which a signature lets Python's numbers pass for NumPy's."""
    mode: TraceMode | None = None
    """What the body was traced for."""
    guards: Sequence[Guard] = ()
    captured: tuple[Source, ...] = ()
    """Where the inputs that follow the arguments come from."""
    side_effects: SideEffects | None = None
    reads_bytes: bool = False
    """Whether the byte order of the arguments matters, which converting them would change."""
    number: int = 0
    """Which run of the body made the trace."""
    examples: Sequence[Any] = ()
    """For each argument leaf that is data, a value of the same shape that holds no memory."""
    needs: str = ""
    """What in the body asked for the values that the trace's own guard tests."""
    is_declared: bool = False
    """Whether the user chose its sizes, with specs."""
    pending_output: list[Callable[[], None]] = field(default_factory=list)
    """What tracing printed and counted. It waits for the first call, which Python may yet redo."""

    @cached_property
    def pure(self) -> Program:
        """The program that changes no argument in place, as a tape needs."""
        return Program(self.trace, self.side_effects, self.device, jit_compile=self.jit_compile)

    @cached_property
    def _program(self) -> Runnable:
        trace, program = self.trace, self.pure
        if trace.written:
            program = Program(
                trace,
                self.side_effects,
                self.device,
                jit_compile=self.jit_compile,
                writes_in_place=True,
            )
        return runnable(program, trace)

    @cached_property
    def _as_step(self) -> GraphCall:
        return GraphCall(self.trace.graph, self.device)

    @cached_property
    def fast_path(self) -> FastPath:
        return self._fast_path_with(self.guards)

    def _fast_path_with(self, guards: Sequence[Guard]) -> FastPath:
        effects, rollback = self.side_effects, None
        if self.mode is not None:
            has_stores = effects is not None and effects.has_writes
            rollback = Rollback(
                self.trace,
                has_stores=has_stores,
                is_region=self.mode is TraceMode.REGION,
                is_in_place=self.device in (CPU, None),
            )
        writer = FastPathWriter(self.trace, effects)
        writer.write_tests(guards, self.captured, self.loose)
        writer.write_call(rollback)
        writer.write_results()
        return writer.define(self._program)

    def run(self, call: MatchedCall, fast_path: FastPath | None = None) -> Any:
        """The result of a call, or NotImplemented if the entry does not serve it."""
        output, self.pending_output = self.pending_output, []
        try:
            return self._run(call, fast_path or self.fast_path)
        except Undone:
            output = []
            raise
        finally:
            for flush in output:
                flush()

    def _run(self, call: MatchedCall, fast_path: FastPath) -> Any:
        if self.trace.structure != call.structure:
            return NotImplemented
        try:
            self._check_conversions(call)
        except TraceError as error:
            if self.mode is None:
                raise
            raise Undone(error) from None
        if open_call_logs():
            return TapedCall(call, self.trace, self.pure, self._as_step).serve(fast_path)
        return run_and_write_back(call, self.trace, fast_path)

    def _check_conversions(self, call: MatchedCall) -> None:
        """Raise `TraceError` if converting the arguments would change what the body does."""
        check_overlaps(call, self.trace)
        if self.reads_bytes and self.mode is TraceMode.CALL:
            arrays = (each for each in call.given if isinstance(each, np.ndarray))
            if not all(each.dtype.isnative for each in arrays):
                raise TraceError("the function views bytes of another order. Convert them outside")
        if self.side_effects and self.side_effects.changes_containers and call.copies_containers:
            raise TraceError("the function changes an argument that is converted. Pass ndarrays")

    def run_first_call(self, call: MatchedCall) -> Any:
        """Run the call that was traced, even if the body has changed what its guards test."""
        result = self.run(call)
        if result is NotImplemented:
            arrays = [each for each in self.guards if each.check is Check.CONTENTS]
            kept = [x for x in arrays if not evaluation_for(call).failed([x])]
            result = self.run(call, self._fast_path_with(kept))
        if result is NotImplemented:
            raise Unsupported("data that the function captured was replaced while it was traced")
        return result

    def graph_arguments(self, call: MatchedCall) -> list[Any]:
        """What the graph would be passed for a call that the entry serves, wherever it lies."""
        trace, value = self.trace, evaluation_for(call).value
        if trace.streams:
            raise TraceError(
                "this function draws from a NumPy or Python generator, so it can only be called. "
                "Use a to.random.Generator"
            )
        leaves = zip([*call.leaves, *map(value, self.captured)], trace.patterns, strict=True)
        data = [leaf for leaf, pattern in leaves if isinstance(pattern, DataPattern)]
        return [*data, *[True] * trace.has_effects, *Transaction(trace.variables).held()]

    def failed_guards(self, call: MatchedCall) -> list[Guard]:
        return evaluation_for(call).failed(self.guards)


def evaluation_for(call: MatchedCall) -> GuardEvaluator:
    """Loads sources and tests guards one at a time, for a call's arguments."""
    return GuardEvaluator(call.examples, call.converted().values())
