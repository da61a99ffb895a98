"""Picks the task for a branch or a loop."""

from __future__ import annotations

import functools
from collections.abc import Container

from traceonce._backends.gpu.host import CpuTask
from traceonce._backends.gpu.loops.control import BodyPlanner, ControlTask
from traceonce._backends.gpu.loops.launch import NestTask
from traceonce._backends.gpu.tasks import DeviceTask
from traceonce._ir.graph.node import Node
from traceonce._ir.ops.control import Map, Sweep, While
from traceonce._schedule.costs import GRAIN, iteration_cost
from traceonce._schedule.nests.statements import NotScheduled

_WORTH_LAUNCHES = 8 * GRAIN
"""The CPU finishes an iteration with less work than this before the host has launched it."""


def control_task(node: Node, read: Container[int], plan: BodyPlanner) -> DeviceTask:
    """A loop is a nest if it can be. If not, the host launches its body, unless that is slight.

    `read` has the positions of the results that are needed.
    """
    op = node.op
    if not isinstance(op, While | Sweep):
        return ControlTask(node, plan)
    unused = [position for position in range(len(node.types)) if position not in read]
    try:
        return NestTask(node, unused, functools.partial(ControlTask, node, plan))
    except NotScheduled as refusal:
        reason = str(refusal)
    task = ControlTask(node, plan, reason)
    needs_host = isinstance(op, Map) or any(task.host_work())
    has_buffer = any(type.is_buffer for each in (node, *node.inputs) for type in each.types)
    is_slight = iteration_cost(op.body, nested=True) < _WORTH_LAUNCHES
    return CpuTask(node, reason) if needs_host and is_slight and not has_buffer else task
