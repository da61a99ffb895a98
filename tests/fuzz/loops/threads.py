"""Makes the compiler share even the smallest loops among threads, in the least kind order."""

import collections
import contextlib
import sys
from unittest import mock

from traceonce._backends.cpu import frames, program  # noqa: F401 (it loads all that reads `GRAIN`)
from traceonce._backends.cpu.frames import Frame
from traceonce._backends.cpu.kernels import writer
from traceonce._backends.cpu.runtime import compilation, kernel_cache
from traceonce._backends.llvm.builder import I32
from traceonce._schedule import block_scatter, costs

_run_parallel = Frame.run_parallel


@contextlib.contextmanager
def eager_threads(grain):
    """Compile with this `GRAIN`, and with each job's chunks taken last to first. None does neither.

    A short job ends before a second thread wakes, so in their usual order the chunks would hide a
    dependence between them.
    """
    if grain is None:
        yield
        return
    usual = costs.GRAIN
    _set_grain(grain)
    try:
        with (
            mock.patch.object(Frame, "run_parallel", _run_backwards),
            mock.patch.object(block_scatter, "_LEAST_UPDATES", 2 * grain),
            mock.patch.object(frames, "_FUEL", 50 * grain),
            mock.patch.object(writer, "_CACHED_WORK", 0),  # Or one thread would get one chunk.
            mock.patch.object(compilation, "_libraries", collections.OrderedDict()),
            mock.patch.object(kernel_cache, "_helpers", {}),
        ):
            yield
    finally:
        _set_grain(usual)


def _set_grain(grain):
    for name, module in list(sys.modules.items()):
        if name.startswith("traceonce.") and "GRAIN" in vars(module):
            module.GRAIN = grain


def _run_backwards(frame, task, count, chunk, *args, **kwargs):
    chunk = chunk.maximum(1)
    chunks = (count + chunk - 1) // chunk

    def mirrored(inner, first, last):
        shared, total, step, end = map(inner.capture, (task.shared, count, chunk, chunks))
        with inner.code.loop(first, last) as at:
            begin = (end - 1 - at) * step
            bounds = begin, (begin + step).minimum(total)
            inner.check(inner.code.call(task.name, I32, inner.call, shared, *bounds))

    _run_parallel(frame, frame.task(mirrored), chunks, chunk.like(1), *args, **kwargs)
