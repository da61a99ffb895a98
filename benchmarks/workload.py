"""What a workload is: inputs, the right answer, contenders, a measure and a target."""

import re
import statistics
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

OURS = "traceonce"
RELEASE = "first release"
"""A peer that runs our own contender's code, on the package as it was first released."""
WORKLOADS = {}


class Unavailable(Exception):
    """A contender cannot run on this machine, and is left out."""


class Measure(NamedTuple):
    """`take(run)` gives the run's answer and a figure."""

    take: Callable
    unit: str = "s"


def _steady(run):
    answer = run()
    timer = timeit.Timer(run)
    calls = 1
    while timer.timeit(calls) < 0.01:
        calls *= 2
    samples = []
    end = time.perf_counter() + 0.25
    while len(samples) < 3 or time.perf_counter() < end:
        samples.append(timer.timeit(calls) / calls)
    return answer, statistics.median(samples)


def _first_call(run):
    start = time.perf_counter()
    answer = run()
    return answer, time.perf_counter() - start


def _memory(run):
    """`getrusage` will not do: its peak includes that of the process which started this one."""
    try:
        Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
    except OSError:
        raise Unavailable("it needs Linux's /proc") from None
    before = peak_bytes()
    answer = run()
    return answer, max(peak_bytes() - before, 4096)  # Less than a page does not show.


def peak_bytes():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


STEADY = Measure(_steady)
FIRST_CALL = Measure(_first_call)
MEMORY = Measure(_memory, "B")


class Faster(NamedTuple):
    """At least `times` as fast as a peer, or as the fastest of several."""

    times: float
    peer: str | tuple[str, ...]


class Slower(NamedTuple):
    """Slower than a peer by no more than a fraction of its time, and some seconds."""

    fraction: float
    seconds: float
    peer: str


class Under(NamedTuple):
    """Below a figure in the measure's unit."""

    limit: float


class Growth(NamedTuple):
    """At most `times` the cost of a smaller workload."""

    times: float
    smaller: "Workload"


@dataclass(eq=False)
class Workload:
    name: str
    summary: str
    inputs: Callable
    expected: Callable
    """The right answer for the inputs, from plain NumPy or a closed form."""
    target: Faster | Slower | Under | Growth | None = None
    measure: Measure = STEADY
    tolerance: float = 1e-11
    """Relative to the largest value in the answer."""
    answer: Callable = lambda result, *inputs: result
    """Turns what a run returns into something to check. It is not timed."""
    contenders: dict = field(default_factory=dict)

    def __post_init__(self):
        WORKLOADS[self.name] = self

    def contender(self, name):
        """Decorates a function that takes the inputs and returns the call to be measured.

        It runs in a process and a folder of its own, and imports its own library.
        """

        def register(prepare):
            self.contenders[name] = prepare
            if name == OURS and getattr(self.target, "peer", None) == RELEASE:
                self.contenders[RELEASE] = prepare
            return prepare

        return register
