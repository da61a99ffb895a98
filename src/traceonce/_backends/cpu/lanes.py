"""Tells a rule with two ways to do its work whether a map would run on vector lanes."""

from __future__ import annotations

from traceonce._backends.llvm.target import host
from traceonce._ir.graph.graph import Graph
from traceonce._ir.ops.control import Map
from traceonce._schedule.nests.lanes import Machine
from traceonce._schedule.nests.schedule import schedule_loop
from traceonce._schedule.nests.statements import NotScheduled
from traceonce._schedule.prepare import prepare


def has_map_on_lanes(graph: Graph) -> bool:
    """Whether this processor gives each element of one of the graph's own maps a lane."""
    target = host()
    machine = Machine(target.vector_bits, target.vector_registers, target.can_mask(32))
    maps = (node for node in prepare(graph).nodes if isinstance(node.op, Map))
    try:
        return any(schedule_loop(x, machine, (), may_use_threads=False).root.vectors for x in maps)
    except NotScheduled:
        return False
