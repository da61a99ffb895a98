"""Forward mode. Every tangent is built from other tangents by linear ops, so can be transposed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from traceonce._errors import TraceError
from traceonce._ir.graph.cloning import NodeMap, copy_node
from traceonce._ir.graph.core_ops import Parameter, Result, results
from traceonce._ir.graph.graph import Graph, subgraphs
from traceonce._ir.graph.node import Node, NoRule, Tangent, current_trace, require_visible
from traceonce._ir.graph.sizes import Shape
from traceonce._ir.graph.source_info import located, user_line
from traceonce._ir.graph.types import ArrayType, is_inexact
from traceonce._ir.ops.control import Control, Nodes
from traceonce._ir.ops.custom import Custom, Overridden
from traceonce._ir.ops.shaping import zeros
from traceonce._passes.autodiff.activity import has_floats
from traceonce._passes.autodiff.custom import GRAPH_RULES
from traceonce._passes.autodiff.effects import repeated_callback, without_effects
from traceonce._passes.autodiff.jvp_control import (
    Dual,
    MaybeTangent,
    MaybeTangents,
    Undefined,
    control_jvp,
)
from traceonce._passes.autodiff.vjp import custom_tangent
from traceonce._passes.decomposition import decomposition
from traceonce._passes.rewriting import map_subgraphs


class JvpRules:
    """Propagates tangents through ops and graphs. A subclass may carry several derivatives."""

    leading: Shape = ()
    """The axes that a tangent has ahead of its primal's."""

    def by_rule(self, node: Node, tangents: Sequence[Tangent]) -> list[Tangent]:
        """A tangent for each result of a node, by its op's own rule. Raises NoRule without one."""
        rule = custom_tangent if isinstance(node.op, Custom) else node.op.jvp
        if type(node.op) in GRAPH_RULES:
            tangent = GRAPH_RULES[type(node.op)](node, tangents, _linearize)
        else:
            tangent = rule(node, tangents)
        found = [None] * len(node.types) if tangent is None else results(tangent)
        pairs = zip(found, node.types, strict=True)
        return [each if is_inexact(type.dtype) else None for each, type in pairs]

    def tangent_type(self, primal: ArrayType) -> ArrayType:
        """A buffer grows along its first axis, so its tangent has the leading axes last."""
        shape = primal.shape + self.leading if primal.is_buffer else self.leading + primal.shape
        return ArrayType(primal.dtype, shape)

    def zeros(self, primal: Node) -> Node:
        return zeros(self.tangent_type(primal.array_type))

    def through_op(self, node: Node, tangents: MaybeTangents) -> MaybeTangents:
        """A tangent for each result of a node, by its op's rule or else its decomposition."""
        if isinstance(node.op, Overridden):
            # Its rule replaces the outputs' own tangents. Only a second derivative needs those of
            # the values that the rule captures.
            outputs, arguments, hidden, captured = node.op.split(tangents)
            rest = captured if self.leading else [None] * len(captured)
            tangents = [*[None] * len(outputs), *arguments, *hidden, *rest]
        if not _any_present(tangents) or not has_floats(node):
            return [None] * len(node.types)
        # An undefined tangent may still do no harm, if the op turns out to ignore it.
        undefined = next((each for each in tangents if isinstance(each, Undefined)), None)
        given = [
            self.zeros(primal) if isinstance(each, Undefined) else each
            for primal, each in zip(node.inputs, tangents, strict=True)
        ]
        found: MaybeTangents
        try:
            found = self.by_rule(node, given)
        except NoRule as missing:
            expansion = decomposition(node.op, [each.array_type for each in node.inputs])
            if expansion is None:
                lacking = Undefined(str(missing), node.origin)
                found = [lacking if is_inexact(type.dtype) else None for type in node.types]
            else:
                graph, captured = expansion
                padded = [*[None] * len(captured), *given]
                found = self.through_graph(graph, [*captured, *node.inputs], padded)[1]
        return [None if each is None else undefined or each for each in found]

    def through_graph(self, graph: Graph, operands: Nodes, tangents: MaybeTangents) -> Dual:
        """Clone a graph into the current trace. Returns its results and their tangents."""
        # Tangents are kept by the graph's own nodes, since the copies of two may be one node.
        copy, tangent_of = NodeMap(), dict(zip(graph.parameters, tangents, strict=True))
        copy.bind(graph.parameters, operands)
        multi_result: dict[Node, Dual] = {}
        for node in graph.nodes:
            with current_trace().at_origin(node.origin):
                if isinstance(node.op, Result):
                    values, found = multi_result[node.inputs[0]]
                    copy[node], tangent_of[node] = values[node.op.position], found[node.op.position]
                    continue
                op, inputs = copy.op(node), [copy[each] for each in node.inputs]
                given = [tangent_of[each] for each in node.inputs]
                if isinstance(op, Control) and _any_present(given):
                    values, found = control_jvp(op, inputs, given, self)
                else:
                    copied = copy_node(op, inputs)
                    if inputs and copied.inputs != tuple(inputs):  # A commutative op sorts them.
                        given = [given[inputs.index(each)] for each in copied.inputs]
                    values, found = results(copied), self.through_op(copied, given)
                if isinstance(node.type, tuple):
                    multi_result[node] = values, found
                else:
                    copy[node], tangent_of[node] = values[0], found[0]
        return [copy[node] for node in graph.results], [tangent_of[node] for node in graph.results]

    def beside_control(self, node: Node, tangents: MaybeTangents) -> MaybeTangents:
        """The tangents of a branch or loop that is in the trace already, with its effects."""
        op = map_subgraphs(node.op, without_effects)
        assert isinstance(op, Control)
        found = control_jvp(op, node.inputs, tangents, self)[1]
        if not any(graph.has_effect for graph in subgraphs(op)):
            return found
        reason = repeated_callback(op)
        return [None if each is None else Undefined(reason, node.origin) for each in found]


FIRST_ORDER = JvpRules()


class Pushforward:
    """The tangents of the current trace's nodes, given the tangents of some seed nodes.

    A tangent is built when it is first asked for, so nothing has to be recorded beforehand.
    """

    def __init__(self, seeds: Mapping[Node, Tangent], rules: JvpRules = FIRST_ORDER) -> None:
        self._known: dict[Node, MaybeTangents] = {
            node: [tangent] for node, tangent in seeds.items()
        }
        self._seeds, self._rules = frozenset(seeds), rules
        self._oldest = min((node.serial for node in seeds), default=float("inf"))
        self._depth = current_trace().scope.depth

    def tangent(self, node: Node) -> Tangent:
        """The tangent of `node`, or None if no seed affects it."""
        require_visible(node)
        trace = current_trace()
        for each in self._unknown_ancestors(node):
            with trace.at_origin(each.origin):
                self._known[each] = self._derive(each)
        return _defined(self._tangents_of(node)[0])

    def _tangents_of(self, node: Node) -> MaybeTangents:
        return self._known.get(node) or [None] * len(node.types)

    def _is_known(self, node: Node) -> bool:
        if node.serial < self._oldest or node in self._seeds or not has_floats(node):
            return True
        # A tangent that was built in a branch or a loop's body is gone once that has closed.
        return node in self._known and all(
            each.scope.is_visible for each in self._known[node] if isinstance(each, Node)
        )

    def _unknown_ancestors(self, root: Node) -> list[Node]:
        pending, found = [root], set()
        while pending:
            node = pending.pop()
            if node not in found and not self._is_known(node):
                found.add(node)
                pending.extend(node.inputs)
        return sorted(found, key=lambda node: node.serial)

    def _derive(self, node: Node) -> MaybeTangents:
        op = node.op
        if isinstance(op, Parameter):
            is_in_open_body = node.scope.depth > self._depth
            return [Undefined(_UNFINISHED_LOOP, user_line()) if is_in_open_body else None]
        if isinstance(op, Result):
            return [self._tangents_of(node.inputs[0])[op.position]]
        tangents = [self._tangents_of(each)[0] for each in node.inputs]
        if isinstance(op, Control) and _any_present(tangents):
            return self._rules.beside_control(node, tangents)
        return self._rules.through_op(node, tangents)


_UNFINISHED_LOOP = (
    "this derivative depends on a variable of a loop or map that began after the accumulator did. "
    "Ask for it after the loop, or start the accumulator inside the loop's body"
)


def jvp(
    graph: Graph, operands: Nodes, tangents: Sequence[Tangent]
) -> tuple[list[Node], list[Tangent]]:
    """Apply a graph in the current trace, and give its results and their tangents."""
    values, found = FIRST_ORDER.through_graph(graph, operands, tangents)
    return values, [_defined(each) for each in found]


def _linearize(graph: Graph, operands: Nodes, tangents: Sequence[Tangent]) -> list[Tangent]:
    """The tangents of `jvp`, for a rule: one that is missing is an error only once it is used."""
    found = FIRST_ORDER.through_graph(graph, operands, tangents)[1]
    for each in found:
        if isinstance(each, Undefined):
            raise NoRule(each.reason)
    return list(map(_defined, found))


def _defined(tangent: MaybeTangent) -> Tangent:
    if isinstance(tangent, Undefined):
        raise TraceError(located(tangent.reason, tangent.origin))
    return tangent


def _any_present(tangents: MaybeTangents) -> bool:
    return any(each is not None for each in tangents)
