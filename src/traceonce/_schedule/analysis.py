"""What fusion needs to know about each node, gathered from the parameters forward."""

from __future__ import annotations

from collections.abc import Sequence

from traceonce._ir.graph.closures import is_progression
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.sizes import SMALL, is_small
from traceonce._ir.ops.buffers import WriteBuffer
from traceonce._ir.ops.control import Cond, Sweep, While
from traceonce._ir.ops.elementwise import Pointwise
from traceonce._ir.ops.indexing import Gather, Scatter
from traceonce._ir.ops.reductions import Reduce
from traceonce._schedule.access import UPDATES, VIEWS, collapsible_axes, is_fusable, storage
from traceonce._schedule.costs import op_cost, typical_count
from traceonce._schedule.matmul_fusion import fastest_axis
from traceonce._schedule.regions import Region, written_region

_MAX_REGIONS = 12
"""More of one buffer than this are taken for all of it, which keeps the analysis linear."""
_LOOKUP_COST = 8
"""The cost of a gather in which each element has a position of its own to check and to follow."""


def overwritten(node: Node) -> list[Node]:
    """The buffers that a node's step can change in place, if nothing later reads them."""
    if isinstance(node.op, Scatter):  # It needs memory even if it is small.
        return [storage(node.inputs[0])]
    inputs: Sequence[Node] = ()
    if isinstance(node.op, (*UPDATES, WriteBuffer)):
        inputs = node.inputs[:1]
    elif isinstance(node.op, While | Sweep):
        inputs = node.op.split(node.inputs)[1]
    elif isinstance(node.op, Cond):
        inputs = [each for each in node.inputs if each.type in node.types]
    return [storage(each) for each in inputs if not is_small(each.shape)]


class FusionAnalysis:
    """Estimates and facts for each node, supposing that all its fusable producers are fused."""

    def __init__(self, graph: Graph) -> None:
        self.collapsible: dict[Node, frozenset[int]] = {}
        """The axes that can share a loop with the axis before."""
        self.count: dict[Node, int] = {}
        """The typical number of elements."""
        self.cost: dict[Node, float] = {}
        """The work for one element."""
        self.footprint: dict[Node, int] = {}
        """The size of the largest array that the elements are computed from."""
        self.large_sources: dict[Node, list[Node]] = {}
        """Up to two of the arrays, as large as the node, that the node is computed from."""
        self.hazards: dict[Node, dict[Node, frozenset[Region]]] = {}
        """Write-after-read hazards: what the node reads of buffers that a step would overwrite."""
        self._at_risk = {buffer for node in graph.nodes for buffer in overwritten(node)}
        for node in (*graph.parameters, *graph.nodes):
            self._add(node)

    def is_expanded(self, node: Node) -> bool:
        """Whether a node is far larger than its sources, as a table of all pairs is."""
        return self.count[node] >= max(16 * self.footprint[node], 1 << 14)

    def directions(self, node: Node) -> dict[tuple[Node, int], bool]:
        """For a long reduction, whether it runs along the rows of each array that it reads.

        A key also has the number of results, since only equal loops are ever shared.
        """
        if not isinstance(node.op, Reduce) or is_small(node.shape):
            return {}
        (operand,), count = node.inputs, self.count[node]
        if self.count[operand] <= SMALL * count:
            return {}
        keys = ((source, count) for source in self.large_sources[operand])
        return dict.fromkeys(keys, fastest_axis(operand) in node.op.axes)

    def _add(self, node: Node) -> None:
        self.collapsible[node] = collapsible_axes(node, self.collapsible)
        count = self.count[node] = sum(typical_count(type.shape) for type in node.types)
        self.cost[node], self.footprint[node], self.hazards[node] = 0, count, {}
        self.large_sources[node] = [node]
        if not is_fusable(node):
            return
        inputs = list(dict.fromkeys(node.inputs))
        # The cost of an input that is broadcast is spread over the elements that share it.
        shares = [self.cost[each] * min(1, self.count[each] / count) for each in inputs]
        if isinstance(node.op, Reduce):
            self.cost[node] = (self.cost[inputs[0]] + 1) * self.count[inputs[0]] / count
        else:
            own = 0 if isinstance(node.op, VIEWS) else op_cost(node.op.name)
            if isinstance(node.op, Gather) and any(self.count[x] == count for x in node.inputs[1:]):
                own = _LOOKUP_COST
            # Inputs often share their work, and a sum would count it once for every path.
            self.cost[node] = 0 if is_progression(node) else own + max(shares, default=0)
        self.footprint[node] = max((self.footprint[each] for each in inputs), default=1)
        large = (each for each in inputs if self.count[each] == count)
        sources = (source for each in large for source in self.large_sources[each])
        self.large_sources[node] = list(dict.fromkeys(sources))[:2]
        if self._at_risk:
            self._add_hazards(node)

    def _add_hazards(self, node: Node) -> None:
        hazards = self.hazards[node]
        for position, operand in enumerate(node.inputs):
            seen = self.hazards[operand]
            if operand in self._at_risk:
                seen = {operand: frozenset([Region.whole(operand.shape)])}
            is_in_step = isinstance(node.op, Pointwise) and operand.shape == node.shape
            for buffer, regions in seen.items():
                if not is_in_step:
                    regions = frozenset(region.through(node, position) for region in regions)
                regions |= hazards.get(buffer, regions)
                if len(regions) > _MAX_REGIONS:
                    regions = frozenset([Region.whole(buffer.shape)._replace(is_aligned=False)])
                hazards[buffer] = regions

    def can_update_in_place(self, update: Node) -> bool:
        """Whether an update's value may be computed from the buffer while that is written."""
        base, value, *positions = update.inputs
        if (
            base is not storage(base)
            or base is value
            or (written := written_region(update)) is None
        ):
            return False
        if any(each is base or base in self.hazards[each] for each in positions):
            return False
        return all(each.can_be_read_during(written) for each in self.hazards[value].get(base, ()))
