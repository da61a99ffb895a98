"""How many threads compiled code may use."""

from __future__ import annotations

import ctypes
import math
import operator
import os

MAX_THREADS = 1024
_VARIABLE = "TRACEONCE_NUM_THREADS"
_CPU_QUOTA = "/sys/fs/cgroup/cpu.max"

limit = ctypes.c_int64(0)
"""The thread limit, which the pool reads as each job starts. It is 0 until first needed."""


def set_num_threads(n: int) -> None:
    """Let compiled functions use at most `n` threads, counting the one that calls them."""
    if isinstance(n, bool) or not hasattr(n, "__index__"):
        raise TypeError(f"the number of threads must be an integer, not {n!r}")
    limit.value = _checked(operator.index(n), "the number of threads")


def get_num_threads() -> int:
    """The most threads that a compiled function uses, counting the one that calls it."""
    if not limit.value:
        limit.value = _from_environment() or min(_usable_cpus(), MAX_THREADS)
    return limit.value


def _checked(count: int, subject: str) -> int:
    if not 1 <= count <= MAX_THREADS:
        raise ValueError(f"{subject} must be from 1 to {MAX_THREADS}, not {count}")
    return count


def _from_environment() -> int | None:
    text = os.environ.get(_VARIABLE, "").strip()
    if not text:
        return None
    try:
        count = int(text)
    except ValueError:
        raise ValueError(f"{_VARIABLE} must be a whole number, not {text!r}") from None
    return _checked(count, _VARIABLE)


def _usable_cpus() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        # A container often sees every CPU of its host, and is given the time of only a few.
        with open(_CPU_QUOTA, "rb", buffering=0) as file:
            quota, period = map(int, file.readall().split())
    except (OSError, ValueError):
        return cpus
    return min(cpus, math.ceil(quota / period))
