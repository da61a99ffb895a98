"""A graph as a list of tasks, which the host runs in order."""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from traceonce._backends.gpu.control import ControlTask
from traceonce._backends.gpu.copying import CopyTask
from traceonce._backends.gpu.frames import Call, Frame
from traceonce._backends.gpu.host import CpuTask, HostTask, ScalarTask, is_scalar_work
from traceonce._backends.gpu.kernels import KernelTask
from traceonce._backends.gpu.nests import NestTask
from traceonce._backends.gpu.routines.table import routine_for
from traceonce._backends.gpu.runtime.values import Value
from traceonce._backends.gpu.stopwatch import Lap
from traceonce._backends.gpu.tasks import SizeNamer, Task
from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import Constant, Result
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.source_info import place
from traceonce._ir.graph.types import ArrayType
from traceonce._ir.ops.control import Cond, Map, Sweep, While
from traceonce._schedule.access import size_symbols, storage
from traceonce._schedule.costs import GRAIN, iteration_cost
from traceonce._schedule.grids.fusion import plan
from traceonce._schedule.grids.rewrites import for_kernels
from traceonce._schedule.nests.statements import NotScheduled
from traceonce._schedule.steps import CopyOnWrite, Kernel, Step

_WORTH_LAUNCHES = 8 * GRAIN
"""The CPU finishes an iteration with less work than this before the host has launched it."""


class _Instruction(NamedTuple):
    task: Task
    checked: list[Node]
    """The nodes whose requirements are tested first."""
    members: dict[int, Node]
    """The nodes that stand for those of its several results that are read."""
    freed: list[Node]
    expiring: frozenset[Node]


class Program:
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

    def run(self, call: Call, operands: Sequence[Value]) -> list[Value]:
        return self.finished_frame(call, operands)[1]

    def finished_frame(self, call: Call, operands: Sequence[Value]) -> tuple[Frame, list[Value]]:
        """Run it, and give its frame and its results."""
        values = dict(zip(self._graph.parameters, operands, strict=True))
        frame = Frame(call, values)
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
        for task in (each.task for each in self._instructions if each.task.kind != "scalars"):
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


def _check(frame: Frame, nodes: list[Node]) -> None:
    for node in nodes:
        frame.origin = node.origin
        for alternatives, failure, details in node.requirements:
            if not any(min(frame.shape(each), default=0) >= 0 for each in alternatives):
                raise failure.exception(frame.shape(details), node.origin)


def _timed(task: Task, frame: Frame) -> Sequence[Value] | None:
    assert frame.call.stopwatch is not None
    lap = Lap(task.kind)
    if task.kind != "scalars":
        lap = Lap(task.kind, task.nodes, task.notes(size_namer()))
    with frame.call.stopwatch.timing(task if lap.nodes else lap.kind, lap):
        return task.run(frame)


def _task(step: Step, members: dict[int, Node]) -> Task:
    node = step.node
    if isinstance(step, Kernel):
        return KernelTask(step)
    if isinstance(step, CopyOnWrite):
        return CopyTask(step)
    if isinstance(node.op, Cond):
        return ControlTask(node, Program)
    if isinstance(node.op, While | Sweep):
        return _loop_task(node, node.op, members)
    return ScalarTask(node) if is_scalar_work(node) else routine_for(node) or HostTask(node)


def _loop_task(node: Node, op: While | Sweep, members: dict[int, Node]) -> Task:
    """A loop runs in threads, or else the host launches its body, unless that is slight."""
    unused = [position for position in range(len(node.types)) if position not in members]
    try:
        return NestTask(node, unused, functools.partial(ControlTask, node, Program))
    except NotScheduled as refusal:
        reason = str(refusal)
    task = ControlTask(node, Program, reason)
    needs_host = isinstance(op, Map) or any(task.host_work())
    has_buffer = any(type.is_buffer for each in (node, *node.inputs) for type in each.types)
    is_slight = iteration_cost(op.body, nested=True) < _WORTH_LAUNCHES
    return CpuTask(node, reason) if needs_host and is_slight and not has_buffer else task
