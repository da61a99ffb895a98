"""Fuses branches or loops that repeat each other's work, and removes duplicate carries.

A derivative's loop recomputes the values of the loop that it came from, and a derivative of that
carries each first derivative twice. Interning cannot see either, since both lie inside bodies.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeAlias

from traceonce._ir.graph.cloning import NodeMap, inline, rebuild
from traceonce._ir.graph.closures import close, trace_body
from traceonce._ir.graph.core_ops import Result, results
from traceonce._ir.graph.graph import Graph, subgraphs
from traceonce._ir.graph.node import Node, Op, current_trace
from traceonce._ir.ops.control import Cond, Nodes, Scan, Sweep, While, row_type
from traceonce._passes.rewriting import LOOPS_AND_BRANCHES, map_subgraphs
from traceonce._records import record

ControlCall: TypeAlias = tuple[Op, Nodes]
"""A control op and its inputs."""

_MOST_REFINEMENTS = 8
"""Each refinement may split off just one carry, so their number is limited."""
_WINDOW = 32
"""How many candidates for fusion are compared with each other at a time."""


def merge_control(graph: Graph) -> Graph:
    """Fuse each control op with those that have its trip count or condition, and all its inputs."""
    controls = [node for node in graph.nodes if type(node.op) in LOOPS_AND_BRANCHES]
    ops = {node: map_subgraphs(node.op, merge_control) for node in controls}
    groups = _groups(graph) if len(controls) > 1 else {}
    if not groups and all(op is n.op and not _has_repeats(op, n.inputs) for n, op in ops.items()):
        return graph

    def build(parameters: list[Node]) -> list[Node]:
        copy = NodeMap(zip(graph.parameters, parameters, strict=True))
        multi_result: dict[Node, list[Node]] = {}
        for node, *others in _schedule(graph, groups):
            with current_trace().at_origin(node.origin):
                if type(node.op) in LOOPS_AND_BRANCHES:
                    members = [node, *others]
                    calls: list[ControlCall] = [
                        (ops[each].map_sizes(copy.size), [copy[value] for value in each.inputs])
                        for each in members
                    ]
                    multi_result.update(zip(members, merged(calls), strict=True))
                elif isinstance(node.op, Result) and node.inputs[0] in multi_result:
                    copy[node] = multi_result[node.inputs[0]][node.op.position]
                else:
                    copy.add([node])
        return [copy[node] for node in graph.results]

    return rebuild(graph, build)


def _groups(graph: Graph) -> dict[Node, list[Node]]:
    """For each control op that is to be merged, all the ops that it is merged with."""
    # Ops that lie behind equally many control ops cannot depend on each other.
    depth: dict[Node, int] = dict.fromkeys(graph.parameters, 0)
    candidates: dict[Hashable, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        depth[node] = max((depth[each] for each in node.dependencies), default=0)
        if type(node.op) in LOOPS_AND_BRANCHES:
            depth[node] += 1
            candidates[depth[node], node.op.kind, _fusion_key(node)].append(node)
    groups: dict[Node, list[Node]] = {}
    batches = (
        nodes[start : start + _WINDOW]
        for nodes in candidates.values()
        for start in range(0, len(nodes), _WINDOW)
    )
    for nodes in batches:
        inputs = {node: set(node.inputs) for node in nodes}
        for node in sorted(nodes, key=lambda node: len(inputs[node])):
            members = [n for n in nodes if n not in groups and inputs[node] <= inputs[n]]
            if node not in groups and len(members) > 1:
                groups.update(dict.fromkeys(members, members))
    return groups


def _fusion_key(node: Node) -> Hashable:
    """What two ops must share to be fused. For while loops, only fusing can find that out."""
    if isinstance(node.op, Sweep):
        return node.op.length, node.op.is_reversed, getattr(node.op, "threads", 0)
    return node.inputs[-1] if isinstance(node.op, Cond) else None


def _schedule(graph: Graph, groups: dict[Node, list[Node]]) -> Iterator[list[Node]]:
    """The nodes in their own order, except that a group comes together, after what it needs."""
    done, pending = set(graph.parameters), list(reversed(graph.nodes))
    while pending:
        node = pending.pop()
        if node in done:
            continue
        members = groups.get(node, [node])
        missing = [each for member in members for each in member.dependencies if each not in done]
        if missing:
            pending += [node, *missing]
        else:
            done.update(members)
            yield members


def merged(calls: list[ControlCall]) -> list[list[Node]]:
    """The results of each call, from one fused op that carries and returns no value twice."""
    op, inputs = calls[0]
    if len(calls) > 1 or _has_repeats(op, inputs):
        flat = _merge_branches(calls) if isinstance(op, Cond) else _merge_loops(calls)
        if flat is not None:
            remaining = iter(flat)
            return [[next(remaining) for _ in subgraphs(each)[0].results] for each, _ in calls]
    return [results(each(*operands)) for each, operands in calls]


def _has_repeats(op: Op, inputs: Nodes) -> bool:
    returned = list(zip(*(graph.results for graph in subgraphs(op)), strict=True))
    carried = op.split(inputs)[1] if isinstance(op, While | Sweep) else ()
    return len(set(carried)) < len(carried) or len(set(returned)) < len(returned)


def _classes(keys: Iterable[Hashable]) -> tuple[list[int], list[int]]:
    """Partition keys by equality: the class of each key, and the first position of each class."""
    numbers: dict[Hashable, int] = {}
    classes: list[int] = []
    firsts: list[int] = []
    for position, key in enumerate(keys):
        if key not in numbers:
            numbers[key] = len(firsts)
            firsts.append(position)
        classes.append(numbers[key])
    return classes, firsts


def _keeping(graph: Graph, positions: Iterable[int]) -> Graph:
    return Graph(graph.parameters, [graph.results[position] for position in positions])


def _merge_branches(calls: list[ControlCall]) -> list[Node]:
    def branch(side: int) -> Callable[[Nodes], Iterable[Node]]:
        return lambda _: itertools.chain.from_iterable(
            inline(subgraphs(op)[side], inputs[:-1]) for op, inputs in calls
        )

    closed, captured = close(trace_body((), branch(0)), trace_body((), branch(1)))
    if_true, if_false = map(merge_control, closed)
    classes, firsts = _classes(zip(if_true.results, if_false.results, strict=True))
    choice = calls[0][1][-1]
    made = results(Cond(_keeping(if_true, firsts), _keeping(if_false, firsts))(*captured, choice))
    return [made[number] for number in classes]


@record
class _LoopOperands:
    """A loop's body and its inputs, split into their groups."""

    body: Graph
    captured: Nodes
    carried: Nodes
    sliced: Nodes = ()


def _merge_loops(calls: list[ControlCall]) -> list[Node] | None:
    """All the calls' results in a row, or None for while loops that may end at different times."""
    loops = [
        _LoopOperands(op.body, *op.split(xs)) for op, xs in calls if isinstance(op, While | Sweep)
    ]
    initial = [node for loop in loops for node in loop.carried]
    sliced = list(dict.fromkeys(node for loop in loops for node in loop.sliced))

    def step(parameters: list[Node]) -> list[Node]:
        state = (parameters[number] for number in classes)
        rows = dict(zip(sliced, parameters[len(firsts) :], strict=True))
        carried, stacked = [], []
        for loop in loops:
            own = [*(next(state) for _ in loop.carried), *(rows[node] for node in loop.sliced)]
            returned = inline(loop.body, [*loop.captured, *own])
            carried += returned[: len(loop.carried)]
            stacked += returned[len(loop.carried) :]
        return carried + stacked

    # Assume that carries which start equal stay so, and split classes until the body agrees.
    classes, firsts = _classes(initial)
    for refinements in itertools.count(1):
        types = [*(initial[first].array_type for first in firsts), *map(row_type, sliced)]
        (body,), captured = close(trace_body(types, step))
        body = merge_control(body)
        refined = _classes(zip(classes, body.results, strict=False))
        if refined == (classes, firsts):
            break
        # Two copies of one effect must become one, however long that takes.
        is_patient = refinements < _MOST_REFINEMENTS or body.has_effect
        classes, firsts = refined if is_patient else _classes(range(len(initial)))

    op, starts = calls[0][0], [0, *itertools.accumulate(len(loop.carried) for loop in loops)]
    if isinstance(op, While) and any(classes[start] for start in starts[:-1]):
        return None
    row_classes, row_firsts = _classes(body.results[len(initial) :])
    changes: dict[str, object] = {
        "body": _keeping(body, [*firsts, *(len(initial) + first for first in row_firsts)])
    }
    if isinstance(op, Sweep):
        changes["captured"] = len(captured)
    if isinstance(op, Scan):
        changes["carries"] = len(firsts)
    op = dataclasses.replace(op, **changes)  # type: ignore[type-var]
    made = results(op(*captured, *(initial[first] for first in firsts), *sliced))
    finals = (made[number] for number in classes)
    stacks = (made[len(firsts) + number] for number in row_classes)
    return [
        next(finals if position < len(loop.carried) else stacks)
        for loop in loops
        for position in range(len(loop.body.results))
    ]
