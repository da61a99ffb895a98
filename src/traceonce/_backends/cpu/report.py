"""Writes down how a program runs, as its code is generated: for `schedule` and the profiler."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from traceonce._ir.graph import sizes
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Size, is_small
from traceonce._ir.graph.source_info import place
from traceonce._ir.graph.types import ArrayType
from traceonce._ir.ops.control import Control
from traceonce._schedule.steps import CopyOnWrite, Kernel, MatMulStep, Step, computed


class Report:
    """The steps of a program as indented text. Work on scalars alone is left out."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.notes: dict[Step, list[str]] = {}
        """How the loops of each step run."""
        self._open: list[Step] = []
        self._names: dict[Node, str] = {}

    @contextmanager
    def step(self, step: Step) -> Iterator[None]:
        """What is added in the block belongs to `step`."""
        is_shown = isinstance(step.node.op, Control) or touches_large_array(step)
        is_shown &= not isinstance(step, CopyOnWrite)  # It says so itself if it has to copy.
        if is_shown:
            origins = sorted({x.origin for x in computed(step) if x.origin}, key=place)
            places = ", ".join(dict.fromkeys(map(place, origins)))
            self.add([f"{kind_of(step)} at {places}" if places else kind_of(step)])
            self._open.append(step)
        yield
        if is_shown:
            self._open.pop()

    def add(self, lines: Iterable[str], notes: Iterable[str] = ()) -> None:
        """Add lines of the schedule, and the notes that a profile shows for the open step."""
        self.lines += ["    " * len(self._open) + line for line in lines]
        if self._open:
            self.notes.setdefault(self._open[-1], []).extend(notes)

    def size(self, size: Size) -> str:
        return sizes.show(size, lambda node: self._names.setdefault(node, f"s{len(self._names)}"))


def touches_large_array(step: Step) -> bool:
    if isinstance(step, Kernel):
        return bool(step.root.children)
    types = (node.type for node in (step.node, *step.node.inputs))
    return any(isinstance(type, ArrayType) and not is_small(type.shape) for type in types)


def kind_of(step: Step) -> str:
    names = {Kernel: "kernel", MatMulStep: "matmul", CopyOnWrite: "copy"}
    return names.get(type(step), step.node.op.name)
