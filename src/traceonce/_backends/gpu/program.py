"""A graph as a list of tasks, which the host runs in order."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from traceonce._backends.gpu.copying import CopyTask
from traceonce._backends.gpu.frames import HostFrame, Invocation
from traceonce._backends.gpu.host import HostTask, ScalarTask, is_scalar_work
from traceonce._backends.gpu.kernels import KernelTask
from traceonce._backends.gpu.loops.choice import control_task
from traceonce._backends.gpu.routines.table import routine_for
from traceonce._backends.gpu.runtime.values import DeviceValue
from traceonce._backends.gpu.stopwatch import Lap
from traceonce._backends.gpu.tasks import DeviceTask, SizeNamer
from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import Constant, Result
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.source_info import place
from traceonce._ir.graph.types import ArrayType
from traceonce._ir.ops.control import Control
from traceonce._schedule.access import size_symbols, storage
from traceonce._schedule.grids.fusion import plan
from traceonce._schedule.grids.rewrites import for_kernels
from traceonce._schedule.steps import CopyOnWrite, Kernel, Step


class _Instruction(NamedTuple):
    task: DeviceTask
    checked: list[Node]
    """The nodes whose requirements are tested first."""
    members: dict[int, Node]
    """The nodes that stand for those of its several results that are read."""
    freed: list[Node]
    expiring: frozenset[Node]


class HostProgram:
    """Runs one lowered graph. It may overwrite the operands that are not shared."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph = for_kernels(graph)
        steps = plan(graph) if graph.results else []
        last_reader = {node: step for step in steps for node in step.reads}
        members: dict[Node, dict[int, Node]] = collections.defaultdict(dict)
        for node in graph.nodes:
            if isinstance(node.op, Result) and node in last_reader:
                members[node.inputs[0]][node.op.position] = node
        checks = _Checks(graph)
        self._instructions = []
        for step in steps[:-1]:
            own = members[step.node]
            # A scalar may be a symbol in some later size.
            arrays = (x for x in step.reads if isinstance(x.type, ArrayType) and x.rank)
            freed = [node for node in arrays if last_reader[node] is step]
            uses = collections.Counter(map(storage, step.node.inputs))
            is_alone = isinstance(step, CopyOnWrite)
            expiring = frozenset(node for node in freed if is_alone or uses[node] == 1)
            task = _task(step, own)
            self._instructions.append(_Instruction(task, checks.due(step), own, freed, expiring))
            checks.known.update(step.targets if isinstance(step, Kernel) else [step.node])
            checks.known.update(own.values())
        self._last_checks = checks.rest
        self.sources = [source for each in self._instructions for source in each.task.sources]
        """The kernels that must have been compiled, with those of the graphs inside it."""

    def run(self, call: Invocation, operands: Sequence[DeviceValue]) -> list[DeviceValue]:
        return self.finished_frame(call, operands)[1]

    def finished_frame(
        self, call: Invocation, operands: Sequence[DeviceValue]
    ) -> tuple[HostFrame, list[DeviceValue]]:
        """Run it, and give its frame and its results."""
        values = dict(zip(self._graph.parameters, operands, strict=True))
        frame = HostFrame(call, values)
        for task, checked, members, freed, frame.expiring in self._instructions:
            _check(frame, checked)
            frame.origin = task.node.origin
            made = task.run(frame) if call.stopwatch is None else _timed(task, frame)
            if made:
                values.update({node: made[position] for position, node in members.items()})
            for node in freed:
                values.pop(node, None)
        _check(frame, self._last_checks)
        results = [*map(frame.value, self._graph.results)]
        for value, count in collections.Counter(results).items():
            value.is_shared |= count > 1
        return frame, results

    @property
    def results(self) -> Sequence[Node]:
        return self._graph.results

    def describe(self, show: SizeNamer) -> Iterator[str]:
        for task in (
            each.task for each in self._instructions if not isinstance(each.task, ScalarTask)
        ):
            origins = sorted({node.origin for node in task.nodes if node.origin})
            places = ", ".join(dict.fromkeys(map(place, origins)))
            yield f"{task.kind} at {places}" if places else task.kind
            yield from (f"    {line}" for line in task.describe(show))

    def host_work(self) -> Iterator[str]:
        for each in self._instructions:
            yield from each.task.host_work()


def size_namer() -> SizeNamer:
    """What shows sizes, with short names for symbols and for long formulas, such as of blocks."""
    names: dict[Node | Size, str] = {}

    def name(item: Node | Size) -> str:
        return names.setdefault(item, f"s{len(names)}")

    return lambda size: name(size) if sizes.complexity(size) > 4 else sizes.show(size, name)


class _Checks:
    """Puts each node's size checks ahead of the first step that may rely on them."""

    def __init__(self, graph: Graph) -> None:
        self.rest = [node for node in graph.nodes if node.requirements]
        self.known = {*graph.parameters, *(x for x in graph.nodes if isinstance(x.op, Constant))}

    def due(self, step: Step) -> list[Node]:
        """The nodes up to a step's own whose sizes have been computed by then."""
        ready = {
            node: None
            for node in self.rest
            if node.serial <= step.node.serial
            and self.known.issuperset(map(storage, size_symbols(node)))
        }
        self.rest = [node for node in self.rest if node not in ready]
        return list(ready)


def _check(frame: HostFrame, nodes: list[Node]) -> None:
    for node in nodes:
        frame.origin = node.origin
        for alternatives, failure, details in node.requirements:
            if not any(min(frame.shape(each), default=0) >= 0 for each in alternatives):
                raise failure.exception(frame.shape(details), node.origin)


def _timed(task: DeviceTask, frame: HostFrame) -> Sequence[DeviceValue] | None:
    assert frame.call.stopwatch is not None
    lap = Lap(task.kind)
    if not isinstance(task, ScalarTask):
        lap = Lap(task.kind, task.nodes, task.notes(size_namer()))
    with frame.call.stopwatch.timing(task if lap.nodes else lap.kind, lap):
        return task.run(frame)


def _task(step: Step, members: dict[int, Node]) -> DeviceTask:
    node = step.node
    if isinstance(step, Kernel):
        return KernelTask(step)
    if isinstance(step, CopyOnWrite):
        return CopyTask(step)
    if isinstance(node.op, Control):
        return control_task(node, members, HostProgram)
    return ScalarTask(node) if is_scalar_work(node) else routine_for(node) or HostTask(node)
