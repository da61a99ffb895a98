"""`profile`: where a compiled function spends its time."""

from __future__ import annotations

import linecache
import operator
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ParamSpec

import numpy as np

from traceonce._frontend.tracer.recording import active_recording, call_user
from traceonce._frontend.tracer.tracer import refusal
from traceonce._function.execution.checkpoint_dispatch import executable_for
from traceonce._function.execution.entries import CacheEntry
from traceonce._function.execution.placement import device_for, operand
from traceonce._function.function import Function
from traceonce._function.internal import dispatcher_of
from traceonce._function.traces import FunctionTrace
from traceonce._function.transient import staged_call
from traceonce._ir.graph.source_info import Origin
from traceonce._state.device_storage import CPU
from traceonce._state.transactions import Transaction

P = ParamSpec("P")
_SHOWN_KERNELS, _SHOWN_LINES = 15, 6


@dataclass(frozen=True)
class KernelProfile:
    """One step of a compiled program."""

    kind: str
    """`kernel` for fused loops, `scalars` for all that has no row, or the name of an operation."""
    seconds: float
    """Its time in one call. A loop's leaves out the steps inside it that have their own rows."""
    runs: int
    """How often one call runs it."""
    lines: tuple[tuple[str, int], ...]
    """The file and number of each line of source that it computes."""
    loops: tuple[str, ...] = ()
    """For each of its loops, whether it uses vectors and threads, or else why not."""


@dataclass(frozen=True)
class Profile:
    """What `profile` measured. Printing it gives a table."""

    kernels: tuple[KernelProfile, ...]
    """The slowest first."""

    @property
    def seconds(self) -> float:
        """The time of one call."""
        return sum(kernel.seconds for kernel in self.kernels)

    def __repr__(self) -> str:
        table = [f"{self.seconds * 1e3:.3f} ms a call", "share        ms    runs  step"]
        for kernel in self.kernels[:_SHOWN_KERNELS]:
            share, time = kernel.seconds / (self.seconds or 1), kernel.seconds * 1e3
            table.append(f"{share:5.0%} {time:9.3f} {kernel.runs:7}  {kernel.kind}")
            lines = [*map(_quoted, kernel.lines)]
            if len(lines) > _SHOWN_LINES:
                lines[_SHOWN_LINES:] = [f"and {len(lines) - _SHOWN_LINES} more lines"]
            table += [f"{'':27}{line}" for line in lines]
            table += [f"{'':27}# {loop}" for loop in kernel.loops[:_SHOWN_LINES]]
        if rest := self.kernels[_SHOWN_KERNELS:]:
            table.append(f"and {len(rest)} faster steps")
        return "\n".join(table)


def profile(fn: Callable[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> Profile:
    """The time and the source lines of each kernel of `fn(*args, **kwargs)`.

    `fn` is compiled with a clock between its kernels, and runs twice: the second run is reported.
    Arguments and variables are left as they were, but prints and callbacks happen both times.
    On a GPU, the copies to and from the device have rows too.
    """
    if active_recording():
        raise refusal("to.profile cannot be used inside a traced function. Call it outside")
    if not isinstance(fn, Function):
        return profile(*staged_call(call_user, fn, *args, **kwargs))
    dispatcher = dispatcher_of(fn)
    entry, arguments = dispatcher.graph_call(dispatcher.function.bind(args, kwargs))
    if (device := device_for(entry.device, arguments)) == CPU:
        kernels = _on_cpu(entry.trace, [operand(each, CPU) for each in arguments])
    else:
        kernels = _on_device(entry, arguments, device)
    ran = (each for each in kernels if each.runs)
    return Profile(tuple(sorted(ran, key=operator.attrgetter("seconds"), reverse=True)))


def _on_cpu(trace: FunctionTrace, arguments: list[Any]) -> list[KernelProfile]:
    from traceonce._backends.cpu.runtime.profiling import ProfilingLoader  # LLVM is slow to import.

    timer = ProfilingLoader()
    run = executable_for(trace.graph, trace.written_results, timer.load)
    written = set(trace.written_results.values())
    for _ in range(2):
        run(*(np.array(each) if at in written else each for at, each in enumerate(arguments)))
        laps = timer.take_laps()
    return [_row(*lap) for lap in laps]


def _on_device(entry: CacheEntry, arguments: list[Any], device: str) -> list[KernelProfile]:
    entry.pure.laps(arguments, device)
    # The variables are on the device now, as they would be in a second call.
    variables = Transaction(entry.trace.variables).held()
    laps = entry.pure.laps([*arguments[: len(arguments) - len(variables)], *variables], device)
    return [_row(lap, lap.seconds, lap.runs) for lap in laps]


def _row(step: Any, seconds: float, runs: int) -> KernelProfile:
    lines = _lines([node.origin for node in step.nodes])
    return KernelProfile(step.kind, seconds, runs, lines, tuple(dict.fromkeys(step.notes)))


def _lines(origins: list[Origin | None]) -> tuple[tuple[str, int], ...]:
    return tuple(sorted({(each.file, each.line) for each in origins if each}))


def _quoted(line: tuple[str, int]) -> str:
    return f"{os.path.basename(line[0])}:{line[1]}  {linecache.getline(*line).strip():.60}"
