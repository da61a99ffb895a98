"""Decides which parts of a mapped graph become whole-array ops, and which stay in a loop.

Work runs in stages. Even stages are ops on the whole batch; each odd stage is one `Map`. Most ops
could go in either, and are placed so that little has to be stored between stages.
"""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Sequence

from traceonce._ir.graph import sizes
from traceonce._ir.graph.core_ops import Result
from traceonce._ir.graph.graph import Graph, subgraphs
from traceonce._ir.graph.node import Node, symbols_of
from traceonce._ir.graph.sizes import SMALL, Size
from traceonce._ir.graph.source_info import located
from traceonce._ir.ops.contraction import MatMul
from traceonce._ir.ops.control import Cond, Control, Map, Scan, While
from traceonce._ir.ops.custom import Overridden
from traceonce._ir.ops.elementwise import DEFINITIONS, Elementwise, Pointwise
from traceonce._ir.ops.indexing import Indexed, Nonzero, Sort
from traceonce._ir.ops.reductions import Cumulate, Reduce
from traceonce._ir.ops.shaping import Linear

FEWEST_FOR_VECTORS = 8
"""A smaller batch gains too little from SIMD across its elements."""
COSTLY = 10
"""What a function such as exp costs, in additions."""
WORK_PER_CARRY = 8
"""The additions that pay for loading and storing a carry in every iteration."""
WHOLE = -1
"""Used in place of a loop's stage, for a value that is needed for the whole batch at once."""

_LIGHT_OPS = (Pointwise, Linear, Reduce, Cumulate, Indexed, Nonzero, Sort)


class Placement(enum.Enum):
    """Where a node that varies by element may be computed."""

    LOOP = enum.auto()
    BATCH = enum.auto()
    EITHER = enum.auto()


class BatchPlan:
    """How to run `graph` for `count` elements, when the `batched` parameters differ by element."""

    def __init__(self, graph: Graph, batched: Sequence[bool], count: Size) -> None:
        self.graph, self._count = graph, count
        self.varying = {node for node, flag in zip(graph.parameters, batched, strict=True) if flag}
        self.inner: dict[Node, list[BatchPlan]] = {}
        """For each control op that is batched through its graphs, the plans for those."""
        self.reasons: list[str] = []
        """For each op that has to stay in a loop, a message that says why."""
        self._place: dict[Node, Placement] = {}
        self.stage: dict[Node, int] = defaultdict(int)
        for node in graph.nodes:
            if self._varies(node):
                self.varying.add(node)
                place = self._place[node] = self._choose_place(node)
                stage = max(self.stage[each] for each in node.dependencies)
                misplaced = place is (Placement.BATCH if stage % 2 else Placement.LOOP)
                self.stage[node] = stage + misplaced
            else:  # It may still wait for a control op, of whose results only some vary.
                self.stage[node] = max((self.stage[each] for each in node.dependencies), default=0)

        self.whole: set[Node] = set()
        """The nodes that are computed for the whole batch by their rules."""
        self.looped: dict[int, list[Node]] = defaultdict(list)
        """The nodes of each stage's loop, in reverse order. Cheap ones may be in several."""
        self.stacked: dict[int, list[Node]] = defaultdict(list)
        """The results of each stage's loop."""
        self._distribute()

    @property
    def batched_results(self) -> list[bool]:
        return [node in self.varying for node in self.graph.results]

    def result_varies(self, node: Node, position: int) -> bool:
        """Whether one result of a control op that is batched through differs by element."""
        plans = self.inner[node]
        op = node.op
        if isinstance(op, While | Scan) and position < len(op.split(node.inputs)[1]):
            return op.split(op.body.parameters)[1][position] in plans[0].varying
        return any(plan.graph.results[position] in plan.varying for plan in plans)

    def _varies(self, node: Node) -> bool:
        if isinstance(node.op, Result) and node.inputs[0] in self.inner:
            return self.result_varies(node.inputs[0], node.op.position)
        return not self.varying.isdisjoint(node.dependencies)

    def _is_ragged(self, node: Node) -> bool:
        """Whether a node's shape differs by element."""
        shapes = (size for type in node.types for size in type.shape)
        has_buffer = any(type.is_buffer for type in node.types)
        return has_buffer or not self.varying.isdisjoint(symbols_of(shapes))

    def _keep_in_loop(self, node: Node, why: str) -> Placement:
        self.reasons.append(located(f"{node.op.name} stays a loop: {why}", node.origin))
        return Placement.LOOP

    def _choose_place(self, node: Node) -> Placement:
        op = node.op
        if isinstance(op, Result):
            return self._place[node.inputs[0]]
        if any(type.is_buffer for type in node.types) and isinstance(op, Control):
            return self._keep_in_loop(
                node, "it appends to a list whose length is not known in advance"
            )
        if any(map(self._is_ragged, node.inputs)):
            return Placement.LOOP  # The op that made that input has given the reason.
        if self._is_ragged(node) or not self.varying.isdisjoint(op.symbols):
            return self._keep_in_loop(node, "a size or an offset differs by element")
        if isinstance(op, Control):
            return self._place_control(node)
        return Placement.BATCH if self._gains_much(node) else Placement.EITHER

    def _gains_much(self, node: Node) -> bool:
        """Whether one call for the batch is far faster than a call for each element."""
        if isinstance(node.op, MatMul):
            return any(each not in self.varying and not _is_small(each) for each in node.inputs)
        if isinstance(node.op, Control):
            return any(plan._has_much_to_gain() for plan in self.inner.get(node, ()))
        if isinstance(node.op, Overridden):  # The outputs of one call have to stay together.
            return node.op.outputs > 1
        return not isinstance(node.op, (*_LIGHT_OPS, Result))

    def _has_much_to_gain(self) -> bool:
        return any(map(self._gains_much, self.whole))

    def _place_control(self, node: Node) -> Placement:
        op = node.op
        batched = [each in self.varying for each in node.inputs]
        if isinstance(op, Map):
            return self._keep_in_loop(node, "part of this inner map is a loop")
        if isinstance(op, Cond):
            if batched[-1]:
                return self._keep_in_loop(node, "the branch taken differs by element")
            plans = [BatchPlan(graph, batched[:-1], self._count) for graph in subgraphs(op)]
        else:
            assert isinstance(op, While | Scan)
            plans = [self._plan_body(op, batched)]
            carried = op.split(op.body.parameters)[1]
            if isinstance(op, While) and carried[0] in plans[0].varying:
                return self._keep_in_loop(node, "the number of rounds differs by element")
            if not plans[0]._is_faster_batched(carried):
                self.reasons += plans[0].reasons
                return Placement.LOOP
        self.inner[node] = plans
        self.reasons += [reason for plan in plans for reason in plan.reasons]
        return Placement.BATCH

    def _plan_body(self, op: While | Scan, batched: list[bool]) -> BatchPlan:
        """Plan a loop's body, again until the set of carries that differ by element is fixed."""
        carried = op.split(range(len(batched)))[1]
        while True:
            plan = BatchPlan(op.body, batched, self._count)
            pairs = zip(carried, plan.batched_results, strict=False)
            gained = [index for index, flag in pairs if flag and not batched[index]]
            if not gained:
                return plan
            batched = [flag or index in gained for index, flag in enumerate(batched)]

    def _is_faster_batched(self, carried: Sequence[Node]) -> bool:
        """Whether a loop over whole batches beats a loop for each element, for this body.

        The first uses vectors across elements. The second keeps its carries in registers.
        """
        if self._has_much_to_gain():
            return True
        carried = [node for node in carried if node in self.varying]
        few = isinstance(self._count, int) and self._count < FEWEST_FOR_VECTORS
        if few or self.looped or not all(map(_is_small, carried)):
            return False
        work = sum(element_cost(node) * _elements(node) for node in self.whole if _is_small(node))
        return work >= WORK_PER_CARRY * sum(map(_elements, carried))

    def _distribute(self) -> None:
        """Work back from the results, and assign each node to the places that need it."""
        needed: dict[Node, set[int]] = defaultdict(set)
        for node in self.graph.results:
            needed[node].add(WHOLE)
        for node in reversed(self._place):
            stage = self.stage[node]
            places = {
                WHOLE if stage < place and self._is_worth_storing(node) else place
                for place in needed[node]
            }
            if node in self.inner:  # Its results that do not vary have not asked for it.
                places = {WHOLE}
            if WHOLE in places and self._comes_from_loop(node):
                self.stacked[stage].append(node)
                places = places - {WHOLE} | {stage}
            for place in places:
                if place == WHOLE:
                    self.whole.add(node)
                else:
                    self.looped[place].append(node)
            for each in node.dependencies:
                needed[each] |= places

    def _is_worth_storing(self, node: Node) -> bool:
        """Whether a later loop should read this value rather than compute it."""
        if self._place[node] is Placement.EITHER:
            return self.stage[node] % 2 == 0 and _is_small(node) and element_cost(node) >= COSTLY
        return not isinstance(node.type, tuple) and not self._is_ragged(node)

    def _comes_from_loop(self, node: Node) -> bool:
        if self._place[node] is not Placement.EITHER:
            return self._place[node] is Placement.LOOP
        # A large value is used up in the loop that makes it, while it is in the cache.
        stage = self.stage[node]
        return stage % 2 == 1 and any(
            self.stage[each] == stage and not _is_small(each) for each in node.inputs
        )


def _elements(node: Node) -> int:
    counts = [sizes.static_count(type.shape) for type in node.types]
    return sum(SMALL + 1 if count is None else count for count in counts)


def _is_small(node: Node) -> bool:
    return _elements(node) <= SMALL


def element_cost(node: Node) -> int:
    """Roughly how many additions one element of the result takes."""
    if isinstance(node.op, Elementwise):
        definition = DEFINITIONS[node.op.function]
        is_smooth_function = definition.kinds in ("f", "fc") and bool(definition.partials)
        return COSTLY if is_smooth_function or node.op.function == "power" else 1
    if isinstance(node.op, Pointwise):
        return node.op.cost
    return 0 if isinstance(node.op, Linear | Result) else 1
