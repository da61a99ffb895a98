"""Forward derivatives. Every tangent is built from linear ops of other tangents."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from traceonce._errors import TraceError
from traceonce._graph.failures import located
from traceonce._graph.graph import Copy, Graph, copy_node, inline, rebuild, subgraphs
from traceonce._graph.leaves import Parameter, Result, constant, results
from traceonce._graph.node import Node, NoRule, Op, Tangent, current_trace, require_visible
from traceonce._graph.types import FLAG
from traceonce._ops.control import Control, Nodes
from traceonce._ops.shaping import zeros_like
from traceonce._transforms.decomposition import decomposition
from traceonce._transforms.forward_control import Change, Changes, Dual, Undefined, control_jvp


class Direction:
    """The derivatives of a trace's nodes when each seed moves by its tangent.

    Nothing is recorded: a tangent is built when it is first asked for, in the current trace.
    """

    def __init__(self, seeds: dict[Node, Node]) -> None:
        self._known: dict[Node, Changes] = {node: [tangent] for node, tangent in seeds.items()}
        self._seeds = frozenset(seeds)
        self._oldest = min((node.serial for node in seeds), default=float("inf"))

    def tangent(self, node: Node) -> Tangent:
        """The tangent of `node`, with its type, or None if no seed affects it."""
        require_visible(node)
        trace = current_trace()
        for each in self._unknown_ancestors(node):
            with trace.crediting(each.origin):
                self._known[each] = self._derive(each)
        return _defined(self._changes(node)[0])

    def of_parameter(self, node: Node) -> Change:
        """The tangent of a parameter that is younger than the seeds."""
        return None

    def _changes(self, node: Node) -> Changes:
        return self._known.get(node) or [None] * len(node.types)

    def _is_settled(self, node: Node) -> bool:
        if node.serial < self._oldest or node in self._seeds or not _has_floats(node):
            return True
        # A tangent that was built in a branch or a loop's body is gone once that has closed.
        return node in self._known and all(
            each.scope.is_visible for each in self._known[node] if isinstance(each, Node)
        )

    def _unknown_ancestors(self, root: Node) -> list[Node]:
        pending, found = [root], set()
        while pending:
            node = pending.pop()
            if node not in found and not self._is_settled(node):
                found.add(node)
                pending.extend(node.inputs)
        return sorted(found, key=lambda node: node.serial)

    def _derive(self, node: Node) -> Changes:
        op = node.op
        if isinstance(op, Parameter):
            return [self.of_parameter(node)]
        if isinstance(op, Result):
            return [self._changes(node.inputs[0])[op.position]]
        tangents = [self._changes(each)[0] for each in node.inputs]
        if isinstance(op, Control) and _any_present(tangents):
            return _beside_control(node, tangents)
        return _by_rule(node, tangents)


def jvp(
    graph: Graph, operands: Nodes, tangents: Sequence[Tangent]
) -> tuple[list[Node], list[Tangent]]:
    """Apply a graph in the current trace, and give its results and their tangents."""
    values, changes = _propagate(graph, operands, tangents)
    return values, [_defined(change) for change in changes]


def _propagate(graph: Graph, operands: Nodes, tangents: Changes) -> Dual:
    # Tangents are kept by the graph's own nodes, since the copies of two may be one node.
    copy, changes = Copy(), dict(zip(graph.parameters, tangents, strict=True))
    copy.bind(graph.parameters, operands)
    several: dict[Node, Dual] = {}
    for node in graph.nodes:
        with current_trace().crediting(node.origin):
            if isinstance(node.op, Result):
                values, found = several[node.inputs[0]]
                copy[node], changes[node] = values[node.op.position], found[node.op.position]
                continue
            op, inputs = copy.op(node), [copy[each] for each in node.inputs]
            given = [changes[each] for each in node.inputs]
            if isinstance(op, Control) and _any_present(given):
                values, found = control_jvp(op, inputs, given, _propagate)
            else:
                copied = copy_node(op, inputs)
                values, found = results(copied), _by_rule(copied, given)
            if isinstance(node.type, tuple):
                several[node] = values, found
            else:
                copy[node], changes[node] = values[0], found[0]
    return [copy[node] for node in graph.results], [changes[node] for node in graph.results]


def _by_rule(node: Node, tangents: Changes) -> list[Change]:
    """A tangent for each of a node's results, given one for each input."""
    if not _any_present(tangents) or not _has_floats(node):
        return [None] * len(node.types)
    # An undefined tangent may still do no harm, if the op turns out to ignore it.
    undefined = next((each for each in tangents if isinstance(each, Undefined)), None)
    given = [
        zeros_like(primal) if isinstance(each, Undefined) else each
        for primal, each in zip(node.inputs, tangents, strict=True)
    ]
    found: Changes
    try:
        tangent = node.op.jvp(node, given)
        found = [None] * len(node.types) if tangent is None else results(tangent)
    except NoRule as missing:
        expansion = decomposition(node.op, [each.array_type for each in node.inputs])
        if expansion is None:
            found = [Undefined(str(missing), node.origin)] * len(node.types)
        else:
            graph, captured = expansion
            padded = [*[None] * len(captured), *given]
            found = _propagate(graph, [*captured, *node.inputs], padded)[1]
    return [
        None if each is None or type.dtype.kind != "f" else undefined or each
        for each, type in zip(found, node.types, strict=True)
    ]


def _beside_control(node: Node, tangents: Changes) -> Changes:
    """The tangents of a branch or loop that is in the trace already, and so runs its effects."""
    op = _without_effects(node.op)
    assert isinstance(op, Control)
    found = control_jvp(op, node.inputs, tangents, _propagate)[1]
    if not any(graph.has_effect for graph in subgraphs(op)):
        return found
    reason = (
        f"the derivative of this {op.name} would run the callback in it a second time. "
        "Call it outside, and pass its result in"
    )
    return [None if each is None else Undefined(reason, node.origin) for each in found]


def _without_effects(op: Op) -> Op:
    """The op, less the effects in its graphs that give nothing but a token."""

    def quietly(inner: Op, inputs: Nodes) -> Node:
        node = copy_node(_without_effects(inner), inputs)
        return constant(True) if inner.has_effect and node.type == FLAG else node

    def quiet(graph: Graph) -> Graph:
        return rebuild(graph, lambda parameters: inline(graph, parameters, quietly))

    changes = {
        name: quiet(value)
        for name, value in op.attributes.items()
        if isinstance(value, Graph) and value.has_effect
    }
    return dataclasses.replace(op, **changes) if changes else op  # type: ignore[type-var]


def _defined(change: Change) -> Tangent:
    if isinstance(change, Undefined):
        raise TraceError(located(change.reason, change.origin))
    return change


def _any_present(tangents: Changes) -> bool:
    return any(each is not None for each in tangents)


def _has_floats(node: Node) -> bool:
    return any(type.dtype.kind == "f" for type in node.types)
