"""Says how each loop of a kernel runs."""

from __future__ import annotations

from collections.abc import Container, Mapping

from traceonce._backends.cpu.kernels.vectorize import Vectorization
from traceonce._backends.cpu.report import Report
from traceonce._schedule.loops import Loop
from traceonce._schedule.scalarize import LoopNest


def describe(
    report: Report, nest: LoopNest, vectors: Mapping[Loop, Vectorization], threaded: Container[Loop]
) -> None:
    def visit(loop: Loop) -> None:
        parts = ["threads"] * (loop in threaded)
        if loop in vectors:
            parts.append(f"vectors of {vectors[loop].step}")
        elif any(each in vectors for each in loop.nest):
            parts.append("each lane runs it")
        elif any(loop in each.nest for each in vectors):
            parts.append("vectors are inside it")
        elif nest.is_ordered:
            parts.append("no vectors: two iterations may write one element")
        else:
            parts.append("no vectors: they would not be faster")
        head = f"{'reduce' if loop.is_reduction else 'loop'} over {report.size(loop.longest)}"
        verdict, indent = ", ".join(parts), "    " * (len(loop.nest) - 1)
        report.add([f"{indent}{head}  # {verdict}"], [f"{head}: {verdict}"])
        for child in nest.children(loop):
            visit(child)

    for outermost in nest.children(nest.root):
        visit(outermost)
