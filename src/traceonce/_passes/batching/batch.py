"""Turns a map into whole-array ops, and native loops for what has no such form."""

from __future__ import annotations

from collections.abc import Sequence

from traceonce._ir.graph import sizes
from traceonce._ir.graph.cloning import NodeMap
from traceonce._ir.graph.closures import Body, close
from traceonce._ir.graph.core_ops import Result, from_size, results
from traceonce._ir.graph.graph import subgraphs
from traceonce._ir.graph.node import Node, NoRule, Op, current_trace
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.source_info import located
from traceonce._ir.ops.control import (
    Cond,
    Nodes,
    Scan,
    While,
    cond,
    map_rows,
    row_type,
    scan,
    while_loop,
)
from traceonce._ir.ops.elementwise import Require
from traceonce._ir.ops.indexing import Gather, Scatter
from traceonce._ir.ops.shaping import batch_all, full, move_axis
from traceonce._passes.batching.plan import BatchPlan
from traceonce._passes.decomposition import decomposition
from traceonce._passes.predication import predicate_masks


def vectorize(
    body: Body, sliced: Nodes, length: Size, threads: int = 0
) -> tuple[list[Node], list[str]]:
    """Map a body without effects over rows. Returns the results, and why any part stayed a loop."""

    def nothing() -> list[Node]:
        return [full((length, *node.shape), 0, node.dtype) for node in body.results]

    def everything() -> list[Node]:
        return batch.stack(plan, [*captured, *sliced])

    if length == 0:
        return nothing(), []
    (graph,), captured = close(body)
    graph = predicate_masks(graph)
    plan = BatchPlan(graph, [False] * len(captured) + [True] * len(sliced), length)
    batch = _Batcher(length, threads)
    is_nonempty = sizes.is_nonnegative(length - 1)
    if is_nonempty or all(_is_safe_when_empty(node, plan) for node in graph.nodes):
        stacked = everything()
    else:
        stacked = cond(from_size(length) > 0, everything, nothing)
    return stacked, list(dict.fromkeys(plan.reasons + batch.reasons))


def _is_safe_when_empty(node: Node, plan: BatchPlan) -> bool:
    """Whether a node is sure to terminate without raising when the batch is empty."""
    if node in plan.varying and node not in plan.whole:
        return True
    inside = [node, *(each for graph in subgraphs(node.op) for each in graph.walk())]
    if node.requirements or any(isinstance(each.op, While) for each in inside):
        return False
    # These ops check each element of some inputs, and so check nothing if one of those is empty.
    first_checked = {Require: 0, Gather: 1, Scatter: 2}.get(type(node.op), len(node.inputs))
    if not plan.varying.isdisjoint(node.inputs[first_checked:]):
        return True
    return not any(each.can_fail for each in inside)


class _Batcher:
    """Carries out plans in the current trace. A batched value has a leading axis of `count`."""

    def __init__(self, count: Size, threads: int) -> None:
        self._count, self._threads = count, threads
        self.reasons: list[str] = []

    def stack(self, plan: BatchPlan, operands: Nodes, wanted: Sequence[bool] = ()) -> list[Node]:
        """The graph's results, with the batch axis on all of them or on the `wanted` ones."""
        wanted = wanted or [True] * len(plan.graph.results)
        return self._widen(self._run(plan, operands), plan.batched_results, wanted)

    def _widen(self, nodes: Nodes, batched: Sequence[bool], wanted: Sequence[bool]) -> list[Node]:
        ready = [flag or not needed for flag, needed in zip(batched, wanted, strict=True)]
        return batch_all(self._count, nodes, ready)

    def _run(self, plan: BatchPlan, operands: Nodes) -> list[Node]:
        values = NodeMap(zip(plan.graph.parameters, operands, strict=True))
        multi_result: dict[Node, list[Node]] = {}
        for node in _in_order(plan):
            with current_trace().at_origin(node.origin):
                if isinstance(node.op, Result) and node.inputs[0] in multi_result:
                    values[node] = multi_result[node.inputs[0]][node.op.position]
                elif node not in plan.varying:
                    values.add([node])
                elif node in plan.whole:
                    made = self._whole(plan, node, values)
                    if isinstance(node.type, tuple):
                        multi_result[node] = made
                    else:
                        (values[node],) = made
                elif node not in values:
                    self._loop(plan, plan.stage[node], values)
        return [values[node] for node in plan.graph.results]

    def _whole(self, plan: BatchPlan, node: Node, values: NodeMap) -> list[Node]:
        """Apply a node's op to the whole batch."""
        op, inputs = values.op(node), [values[each] for each in node.inputs]
        batched = [each in plan.varying for each in node.inputs]
        if node in plan.inner:
            wanted = [plan.result_varies(node, position) for position in range(len(node.types))]
            return self._control(op, plan.inner[node], inputs, batched, wanted)
        try:
            return results(op.batch(self._count, inputs, batched))
        except NoRule as missing:
            return self._without_rule(op, inputs, batched, located(str(missing), node.origin))

    def _without_rule(self, op: Op, inputs: Nodes, batched: list[bool], reason: str) -> list[Node]:
        """Batch an op that has no batching rule: by its decomposition, or else as a map."""

        def one_element(rows: list[Node]) -> list[Node]:
            remaining = iter(rows)
            pairs = zip(inputs, batched, strict=True)
            return results(op(*(next(remaining) if flag else node for node, flag in pairs)))

        types = [
            row_type(node) if flag else node.array_type
            for node, flag in zip(inputs, batched, strict=True)
        ]
        if (expansion := decomposition(op, types)) is not None:
            graph, captured = expansion
            plan = BatchPlan(graph, [False] * len(captured) + batched, self._count)
            self.reasons += plan.reasons
            return self.stack(plan, [*captured, *inputs])
        self.reasons.append(reason)
        sliced = [node for node, flag in zip(inputs, batched, strict=True) if flag]
        return map_rows(one_element, sliced, self._count, self._threads)

    def _loop(self, plan: BatchPlan, stage: int, values: NodeMap) -> None:
        """Build the map for one stage, and add its stacked results to `values`."""
        nodes, stacked = plan.looped[stage][::-1], plan.stacked[stage][::-1]
        inside = set(nodes)
        used = dict.fromkeys(each for node in nodes for each in node.dependencies)
        read = [node for node in used if node in plan.varying and node not in inside]

        def one_element(rows: list[Node]) -> list[Node]:
            element = NodeMap(values)
            element.update(zip(read, rows, strict=True))
            element.add(nodes)
            return [element[node] for node in stacked]

        made = map_rows(one_element, [values[node] for node in read], self._count, self._threads)
        values.update(zip(stacked, made, strict=True))

    def _control(
        self, op: Op, plans: list[BatchPlan], inputs: Nodes, batched: list[bool], wanted: list[bool]
    ) -> list[Node]:
        """A branch or loop that goes the same way for every element, run once for all of them."""
        if isinstance(op, Cond):
            return cond(
                inputs[-1],
                lambda: self.stack(plans[0], inputs[:-1], wanted),
                lambda: self.stack(plans[1], inputs[:-1], wanted),
            )
        assert isinstance(op, While | Scan)
        captured, carried = op.split(inputs)[:2]
        carries = len(carried)
        initial = self._widen(carried, op.split(batched)[1], wanted[:carries])

        def step(state: list[Node], rows: Nodes = ()) -> list[Node]:
            return self.stack(plans[0], [*captured, *state, *rows], wanted)

        if isinstance(op, While):
            return while_loop(step, initial)
        sliced = _swap_leading(op.split(inputs)[2], op.split(batched)[2])
        made = scan(step, initial, sliced, op.length, op.reverse)
        return [*made[:carries], *_swap_leading(made[carries:], wanted[carries:])]


def _in_order(plan: BatchPlan) -> list[Node]:
    """The nodes that have a value outside the loops, in an order in which they can be built."""
    stacked = {node for nodes in plan.stacked.values() for node in nodes}
    outside = [
        node
        for node in plan.graph.nodes
        if node not in plan.varying or node in plan.whole or node in stacked
    ]
    # Within an odd stage, the loop comes first: the rest of that stage only reads from it.
    return sorted(outside, key=lambda node: (plan.stage[node], node not in stacked))


def _swap_leading(nodes: Nodes, batched: Sequence[bool]) -> list[Node]:
    return [
        move_axis(node, 0, 1) if flag else node for node, flag in zip(nodes, batched, strict=True)
    ]
