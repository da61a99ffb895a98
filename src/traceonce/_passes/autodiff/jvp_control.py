"""Forward derivatives of the control ops: one branch or loop gives both values and tangents."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol, TypeAlias

from traceonce._ir.graph.closures import Body
from traceonce._ir.graph.core_ops import parameter
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node, current_trace
from traceonce._ir.graph.sizes import Shape
from traceonce._ir.graph.source_info import Origin
from traceonce._ir.graph.types import ArrayType
from traceonce._ir.ops.control import (
    Cond,
    Control,
    Map,
    Nodes,
    Sweep,
    While,
    cond_of,
    map_of,
    row_type,
    scan_of,
    while_of,
)
from traceonce._ir.ops.shaping import move_axis
from traceonce._passes.simplify.merge import merged
from traceonce._records import record


@record
class Undefined:
    """A tangent that does not exist. It propagates like any other, and raises only if asked for."""

    reason: str
    origin: Origin | None


MaybeTangent: TypeAlias = Node | Undefined | None
"""A tangent during propagation. None is zero."""
MaybeTangents: TypeAlias = Sequence[MaybeTangent]
Dual: TypeAlias = tuple[list[Node], MaybeTangents]
"""Values, and the tangent of each."""


class BodyJvp(Protocol):
    """How to differentiate a body. `JvpRules` in `jvp.py` implements it."""

    leading: Shape

    def tangent_type(self, primal: ArrayType) -> ArrayType: ...

    def zeros(self, primal: Node) -> Node: ...

    def through_graph(self, graph: Graph, operands: Nodes, tangents: MaybeTangents) -> Dual: ...


def control_jvp(op: Control, inputs: Nodes, tangents: MaybeTangents, rules: BodyJvp) -> Dual:
    """Apply a control op in the current trace. Returns its results and their tangents."""
    if isinstance(op, Cond):
        return _cond(op, inputs, tangents, rules)
    assert isinstance(op, While | Sweep)
    return _loop(op, inputs, tangents, rules)


@record
class _DualBody:
    """A body traced with tangents. Which of them it returns can be chosen afterwards."""

    primal: Body
    taken: MaybeTangents
    found: MaybeTangents
    filled: Nodes
    """The tangents that were found, with zeros in the gaps."""

    def body(self, wanted: MaybeTangents, carries: int = 0) -> Body:
        returned = [
            node if isinstance(each, Node) else None
            for node, each in zip(self.filled, wanted, strict=True)
        ]
        return Body(
            self.primal.scope,
            _pack(self.primal.parameters, self.taken, carries),
            _pack(self.primal.results, returned, carries),
        )


def _trace(
    graph: Graph, captured: Dual, types: Sequence[ArrayType], given: MaybeTangents, rules: BodyJvp
) -> _DualBody:
    with current_trace().nested() as scope:
        own = [parameter(type) for type in types]
        taken = [
            parameter(rules.tangent_type(type)) if isinstance(each, Node) else each
            for type, each in zip(types, given, strict=True)
        ]
        results, found = rules.through_graph(graph, [*captured[0], *own], [*captured[1], *taken])
        filled = [
            each if isinstance(each, Node) else rules.zeros(result)
            for result, each in zip(results, found, strict=True)
        ]
    return _DualBody(Body(scope, own, results), taken, found, filled)


def _pack(values: Nodes, tangents: MaybeTangents, carries: int) -> list[Node]:
    """The carries and their tangents, then the other values and theirs."""
    ordered = [*values[:carries], *tangents[:carries], *values[carries:], *tangents[carries:]]
    return [each for each in ordered if isinstance(each, Node)]


def _unpack(packed: Nodes, pattern: MaybeTangents, carries: int) -> Dual:
    """The reverse of `_pack`, for the results of a new control op."""
    if packed:  # Repeating a direction would otherwise double the results every time.
        (control,) = packed[0].inputs
        (packed,) = merged([(control.op, control.inputs)])
    remaining = iter(packed)
    values: list[Node] = []
    tangents: list[MaybeTangent] = []
    for part in (pattern[:carries], pattern[carries:]):
        values += [next(remaining) for _ in part]
        tangents += [next(remaining) if isinstance(each, Node) else each for each in part]
    return values, tangents


def _join(first: MaybeTangent, second: MaybeTangent) -> MaybeTangent:
    """The join in the lattice zero < present < undefined."""
    outranked = first is None or (isinstance(first, Node) and isinstance(second, Undefined))
    return second if outranked else first


def _cond(op: Cond, inputs: Nodes, tangents: MaybeTangents, rules: BodyJvp) -> Dual:
    captured = list(inputs[:-1]), list(tangents[:-1])
    if_true, if_false = (
        _trace(graph, captured, (), (), rules) for graph in (op.if_true, op.if_false)
    )
    wanted = list(map(_join, if_true.found, if_false.found))
    return _unpack(cond_of(inputs[-1], if_true.body(wanted), if_false.body(wanted)), wanted, 0)


def _loop(op: While | Sweep, inputs: Nodes, tangents: MaybeTangents, rules: BodyJvp) -> Dual:
    start, carries = len(op.split(inputs)[0]), len(op.split(inputs)[1])
    captured = list(inputs[:start]), list(tangents[:start])
    own, given = inputs[start:], list(tangents[start:])
    types = [*(node.array_type for node in own[:carries]), *map(row_type, own[carries:])]
    # A carry has a tangent if it starts with one, or gains one in any iteration.
    while True:
        dual = _trace(op.body, captured, types, given, rules)
        joined = list(map(_join, given[:carries], dual.found))
        gained = [index for index, each in enumerate(joined) if each is not given[index]]
        if not gained:
            break
        for index in gained:
            is_present = isinstance(joined[index], Node)
            given[index] = rules.zeros(own[index]) if is_present else joined[index]

    wanted = [*given[:carries], *dual.found[carries:]]
    body = dual.body(wanted, carries)
    initial = _pack(own[:carries], given[:carries], 0)
    sliced = _pack(own[carries:], _moved(given[carries:], len(rules.leading), 0), 0)
    if isinstance(op, While):
        packed = while_of(body, initial)
    elif isinstance(op, Map):
        packed = map_of(body, sliced, op.length, op.threads)
    else:
        packed = scan_of(body, initial, sliced, op.length, op.is_reversed)
    values, found = _unpack(packed, wanted, carries)
    return values, [*found[:carries], *_moved(found[carries:], 0, len(rules.leading))]


def _moved(tangents: MaybeTangents, source: int, destination: int) -> MaybeTangents:
    """Move the axis that a loop runs along past a tangent's leading axes."""
    return [
        move_axis(each, source, destination) if isinstance(each, Node) else each
        for each in tangents
    ]
