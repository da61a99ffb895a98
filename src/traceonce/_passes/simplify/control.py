"""Rules for branches and loops: constant conditions, forwarded results, and invariant code motion.

Each body is traced again on the op's real operands, so that the other rules see through its
parameters. Results that need no body are forwarded here, and `prune` then removes them.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from traceonce._ir.graph import sizes
from traceonce._ir.graph.cloning import NodeMap, copy_node, inline
from traceonce._ir.graph.closures import close, trace_body
from traceonce._ir.graph.core_ops import Bundle, Constant, Result, results
from traceonce._ir.graph.graph import Graph, subgraphs
from traceonce._ir.graph.node import Node, Op
from traceonce._ir.graph.sizes import is_small
from traceonce._ir.ops.control import Cond, Control, Map, Nodes, Scan, Sweep, While, row_type
from traceonce._ir.ops.elementwise import Pointwise
from traceonce._ir.ops.shaping import Broadcast, Linear, broadcast, full, reshape
from traceonce._passes.rewriting import Rules, applying, number

CONTROL = Rules()


@CONTROL.on(Result)
def _unbundle(node: Node) -> Node | None:
    assert isinstance(node.op, Result)
    (source,) = node.inputs
    return source.inputs[node.op.position] if isinstance(source.op, Bundle) else None


def _clone_once(op: Op, inputs: Sequence[Node]) -> Node:
    """Clone a node, without rewriting a control op again, which would be exponential in depth."""
    if not isinstance(op, Control):
        return copy_node(op, inputs)
    with applying(None):
        return op(*inputs)


def _is_same_constant(first: Node, second: Node) -> bool:
    return isinstance(first.op, Constant) and first.op == second.op


@CONTROL.on(Cond, despite_checks=True)
def _cond(node: Node) -> Node:
    *operands, choice = node.inputs
    if_true, if_false = subgraphs(node.op)
    if (taken := number(choice)) is not None:
        return Bundle()(*inline(if_true if taken else if_false, operands))
    first = trace_body((), lambda _: inline(if_true, operands))
    second = trace_body((), lambda _: inline(if_false, operands))
    graphs, captured = close(first, second)
    made = results(_clone_once(Cond(*graphs), [*captured, choice]))
    for position, (one, other) in enumerate(zip(first.results, second.results, strict=True)):
        if one is other:
            made[position] = one
        elif _is_same_constant(one, other):
            made[position] = one.op()
    return Bundle()(*made)


@CONTROL.on(While)
def _loop_never_entered(node: Node) -> Node | None:
    assert isinstance(node.op, While)
    carried = node.op.split(node.inputs)[1]
    return Bundle()(*carried) if number(carried[0]) is False else None


@CONTROL.on(Scan, Map)
def _sweep_of_one_row_or_none(node: Node) -> Node | None:
    assert isinstance(node.op, Sweep)
    captured, carried, sliced = node.op.split(node.inputs)
    count = len(carried)
    if node.op.length == 0:
        return Bundle()(*carried, *(full(t.shape, 0, t.dtype) for t in node.types[count:]))
    if node.op.length != 1:
        return None
    rows = [reshape(each, each.shape[1:]) for each in sliced]
    made = inline(node.op.body, [*captured, *carried, *rows])
    return Bundle()(*made[:count], *(reshape(row, (1, *row.shape)) for row in made[count:]))


@CONTROL.on(While, Scan, Map, despite_checks=True)
def _loop(node: Node) -> Node:
    op = node.op
    assert isinstance(op, While | Sweep)
    operands, carried, *rest = op.split(node.inputs)
    sliced = rest[0] if rest else ()
    types = [*(each.array_type for each in carried), *map(row_type, sliced)]
    (body,), captured = close(trace_body(types, lambda own: inline(op.body, [*operands, *own])))

    outside = NodeMap(zip(body.parameters, captured, strict=False))
    own = body.parameters[len(captured) :]
    for position, (state, start) in enumerate(zip(own, carried, strict=False)):
        after = body.results[position]
        is_flag = isinstance(op, While) and position == 0
        if not is_flag and (after is state or _is_same_constant(after, start)):
            outside[state] = start
    outside.add(worth_hoisting(body, set(outside), body.results[len(carried) :]), _clone_once)

    def step(parameters: list[Node]) -> list[Node]:
        inside = NodeMap({**dict(zip(own, parameters, strict=True)), **outside})
        inside.add((each for each in body.nodes if each not in outside), _clone_once)
        return [inside[each] for each in body.results]

    rows = dict(zip(own[len(carried) :], sliced, strict=True))
    final, final_captured = body, captured
    if len(outside) > len(captured):
        (final,), final_captured = close(trace_body(types, step))
    changes = {"captured": len(final_captured)} if isinstance(op, Sweep) else {}
    new = dataclasses.replace(op, body=final, **changes)  # type: ignore[arg-type]
    made = results(_clone_once(new, [*final_captured, *carried, *sliced]))
    for position, value in enumerate(() if node.requirements else body.results):
        if position < len(carried):
            made[position] = outside.get(own[position], made[position])
        elif value in rows:
            made[position] = rows[value]
        elif value in outside:
            made[position] = broadcast(outside[value], made[position].shape)
    return Bundle()(*made)


def _is_safe_to_hoist(node: Node, is_sure_to_run: bool) -> bool:
    """Whether a node may be hoisted: it has no effect, and cannot fail or hang where it did not."""
    inside = (node, *(each for graph in subgraphs(node.op) for each in graph.walk()))
    may_stop = any(each.can_fail or isinstance(each.op, While) for each in inside)
    return (is_sure_to_run or not may_stop) and not any(each.op.has_effect for each in inside)


def worth_hoisting(
    body: Graph, invariant: set[Node], stacked: Nodes, *, is_sure_to_run: bool = False
) -> Nodes:
    """The loop-invariant nodes whose results cost less to keep than to compute again.

    Views cost nothing where they are. An outer product stays too, to be fused with its consumer.
    """
    expanded: set[Node] = set()
    candidates = []
    for node in body.nodes:
        if invariant.issuperset(node.dependencies) and _is_safe_to_hoist(node, is_sure_to_run):
            invariant.add(node)
            candidates.append(node)
            is_fused = isinstance(node.op, Pointwise | Linear)
            if _expands(node) or (is_fused and not expanded.isdisjoint(node.inputs)):
                expanded.add(node)
    hoisted = set(stacked)
    for node in reversed(candidates):
        is_work = bool(node.inputs) and not isinstance(node.op, Linear)
        if node in hoisted or (is_work and node not in expanded):
            hoisted.update((node, *node.dependencies))
    return [node for node in candidates if node in hoisted]


def _expands(node: Node) -> bool:
    if not isinstance(node.op, Pointwise | Broadcast) or is_small(node.shape):
        return False
    count = sizes.product(node.shape)
    return all(sizes.product(each.shape) != count for each in node.inputs)
