"""Looks into programs: with timers in them for `to.profile`, and as text for `schedule`."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping

from traceonce._backends import counters
from traceonce._backends.cpu import abi
from traceonce._backends.cpu.program import generate
from traceonce._backends.cpu.report import Report
from traceonce._backends.cpu.runtime import link, support
from traceonce._backends.cpu.runtime.kernel_cache import compile_program
from traceonce._backends.cpu.runtime.native import system
from traceonce._backends.cpu.runtime.strings import StringProgram
from traceonce._backends.cpu.stopwatch import LAPS, ProfileRow, Stopwatch
from traceonce._backends.cpu.strings.split import has_strings
from traceonce._backends.llvm.builder import ModuleBuilder
from traceonce._backends.llvm.target import host
from traceonce._backends.manifest import Manifest
from traceonce._ir.graph.graph import Graph
from traceonce._passes.lower.unify import assume_equal_sizes


def schedule_text(graph: Graph, written: Mapping[int, int]) -> str:
    """How a graph's usual program runs on this machine."""
    graph = assume_equal_sizes(graph)
    if has_strings(graph):
        graph, written = StringProgram(graph).graph, {}
    manifest, report = Manifest.prepared(graph, written), Report()
    generate(manifest, ModuleBuilder(host()), report=report)
    return "\n".join(report.lines or ["scalars"])


class ProfilingLoader:
    """Loads timed programs and reads their timings. It generates each, since no cache has nodes."""

    def __init__(self) -> None:
        self._programs: list[tuple[link.JitLibrary, list[ProfileRow]]] = []

    def load(self, manifest: Manifest) -> link.JitLibrary:
        counters.count("compiles")
        stopwatch, report = Stopwatch(system.clock), Report()
        objects, imports = compile_program(manifest, host(), stopwatch, report)
        for row in stopwatch.rows:
            row.notes = report.notes.get(row.step, []) if row.step else []
        library = support.load(objects, [abi.ENTRY, LAPS], imports)
        self._programs.append((library, stopwatch.rows))
        return library

    def take_laps(self) -> list[tuple[ProfileRow, float, int]]:
        """The seconds and runs of each row since this was last called."""
        taken: list[tuple[ProfileRow, float, int]] = []
        for library, rows in self._programs:
            words = (ctypes.c_int64 * (1 + 2 * len(rows))).from_address(library[LAPS])
            taken += zip(rows, [each / 1e9 for each in words[1::2]], words[2::2], strict=True)
            ctypes.memset(words, 0, ctypes.sizeof(words))
        return taken
