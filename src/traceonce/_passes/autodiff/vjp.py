"""Reverse mode: the forward rules build a linear program, which is then transposed.

A branch or a loop is one opaque step of that program. Its transpose applies the same method to its
body.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence

from traceonce._errors import TraceError
from traceonce._ir.graph.cloning import NodeMap
from traceonce._ir.graph.core_ops import Result, parameter, results
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node, NoRule, Tangent, current_trace, require_visible
from traceonce._ir.graph.source_info import located
from traceonce._ir.graph.types import is_inexact
from traceonce._ir.ops.control import Cond, Control, Map, Nodes
from traceonce._ir.ops.custom import Custom, Overridden
from traceonce._ir.ops.elementwise import StopGradient
from traceonce._ir.ops.shaping import or_zeros, zeros_like
from traceonce._passes.autodiff.activity import has_floats
from traceonce._passes.autodiff.custom import GRAPH_RULES, BoundRule
from traceonce._passes.autodiff.masks import MaskedCotangent, masked, unmasked
from traceonce._passes.autodiff.transpose import (
    Cotangents,
    Opaque,
    Pull,
    Pulled,
    Take,
    Tangents,
    transpose,
)
from traceonce._passes.autodiff.transpose_control import control_pull
from traceonce._passes.decomposition import decomposition
from traceonce._records import record


class Pullback:
    """Takes cotangents of some nodes of the current trace back to the sources that they came from.

    A source that depends on another passes its cotangent on to that one too.
    """

    def __init__(self, sources: Nodes, targets: Nodes) -> None:
        for node in (*sources, *targets):
            require_visible(node)
        self._sources = sources
        self._variables = {node: parameter(node.array_type) for node in sources}
        known: dict[Node, Tangents] = {}
        for node in float_ancestors(targets, sources):
            found = _REVERSE.derive(node, [known.get(each) for each in node.inputs])
            if node in self._variables:
                own = self._variables[node]
                found = [own if found[0] is None else own + found[0]]
            known[node] = found
        self._tangents = [known.get(node, [None])[0] for node in targets]

    def __call__(self, cotangents: Tangents) -> list[Tangent]:
        """A cotangent for each source, or None if no target depends on it."""
        variables = list(self._variables.values())
        seeds = zip(self._tangents, masked(cotangents), strict=True)
        found = unmasked(_REVERSE.transpose(variables, seeds))
        by_source = dict(zip(self._variables, found, strict=True))
        return [by_source[node] for node in self._sources]


def custom_tangent(node: Node, tangents: Tangents) -> Tangent:
    """The forward derivative of a `Custom` node. A reverse rule is transposed to give it."""
    rule = BoundRule(node)
    given = rule.argument_tangents(tangents)
    if all(each is None for each in given):
        return None
    if not rule.op.reverse:
        return rule.apply(list(map(or_zeros, given, rule.arguments)))[rule.op.position]
    graph, operands, active = rule.at_zero("forward")
    totals = [None] * len(operands)
    found = unmasked(_AS_WRITTEN.through(graph, operands, active, masked(given), totals))
    return found[len(operands) - len(rule.outputs) + rule.op.position]


def float_ancestors(targets: Nodes, sources: Nodes) -> list[Node]:
    """The floating-point ancestors of the targets, back to the earliest source, in order."""
    oldest = min((node.serial for node in sources), default=float("inf"))
    pending, found = list(targets), set()
    while pending:
        node = pending.pop()
        if node.serial >= oldest and node not in found and has_floats(node):
            found.add(node)
            pending.extend(node.inputs)
    return sorted(found, key=lambda node: node.serial)


@record
class _ReverseMode:
    """Linearises nodes and graphs, and transposes the result."""

    follows_rules: bool
    """False to transpose a linear function as it is written, ignoring custom rules and stops."""
    loop_depth: float = math.inf
    """The depth of the scope of the outermost backward step that is being traced."""

    def in_loop(self) -> _ReverseMode:
        return _ReverseMode(self.follows_rules, min(self.loop_depth, current_trace().scope.depth))

    def is_transient(self, node: Node) -> bool:
        return node.scope.depth >= self.loop_depth

    def through(
        self,
        graph: Graph,
        operands: Nodes,
        active: Sequence[bool],
        cotangents: Cotangents,
        totals: Cotangents,
        *,
        gives_masks: bool = False,
    ) -> Cotangents:
        """The totals, plus the cotangents that a graph's results send to its active operands."""
        variables = [
            parameter(node.array_type) if flag else None
            for node, flag in zip(operands, active, strict=True)
        ]
        tangents = self.linearize(graph, operands, variables)
        seeds = zip([*variables, *tangents], [*totals, *cotangents], strict=True)
        present = [each for each in variables if each is not None]
        found = iter(self.transpose(present, seeds, gives_masks=gives_masks))
        return [next(found) if flag else None for flag in active]

    def transpose(
        self,
        variables: Nodes,
        seeds: Iterable[tuple[Tangent, MaskedCotangent | None]],
        *,
        gives_masks: bool = False,
    ) -> Cotangents:
        present = [(node, seed) for node, seed in seeds if node is not None and seed is not None]
        in_loop = self.loop_depth < math.inf
        return transpose(
            variables, present, _pull_at_zero, in_loop=in_loop, gives_masks=gives_masks
        )

    def derive(self, node: Node, inputs: Sequence[Tangents | None]) -> Tangents:
        """The tangents of a node's results, from those of its inputs' results."""
        if isinstance(node.op, Result):
            return [None if inputs[0] is None else inputs[0][node.op.position]]
        tangents = [None if each is None else each[0] for each in inputs]
        if all(each is None for each in tangents) or not has_floats(node):
            return [None] * len(node.types)
        with current_trace().at_origin(node.origin):
            try:
                found = self._by_rule(node, tangents)
            except NoRule as missing:
                found = _opaque(node, tangents, functools.partial(_refuse, str(missing), node))
        pairs = zip(found, node.types, strict=True)
        return [each if is_inexact(type.dtype) else None for each, type in pairs]

    def linearize(self, graph: Graph, operands: Nodes, tangents: Tangents) -> list[Tangent]:
        """Clone a graph into the current trace, and return the tangents of its results."""
        # Tangents are kept by the graph's own nodes, since the copies of two may be one node.
        copy = NodeMap()
        copy.bind(graph.parameters, operands)
        copy.add(graph.nodes)
        known: dict[Node, Tangents] = {
            node: [tangent] for node, tangent in zip(graph.parameters, tangents, strict=True)
        }
        for node in filter(has_floats, graph.nodes):
            inputs = [known.get(each) for each in node.inputs]
            if inputs and copy[node].inputs[0] is not copy[node.inputs[0]]:
                inputs.reverse()  # The operands of a commutative op were sorted.
            known[node] = self.derive(copy[node], inputs)
        return [known.get(node, [None])[0] for node in graph.results]

    def _by_rule(self, node: Node, tangents: Tangents) -> Tangents:
        op = node.op
        if isinstance(op, Control):
            pull, active = control_pull(node, [each is not None for each in tangents], self)
            pairs = zip(_opaque(node, tangents, pull), active, strict=True)
            return [each if flag else None for each, flag in pairs]
        if not self.follows_rules and isinstance(op, StopGradient | Overridden):
            return [tangents[op.position if isinstance(op, Overridden) else 0]]
        if type(op) in GRAPH_RULES:
            return [GRAPH_RULES[type(op)](node, tangents, self.linearize)]
        if isinstance(op, Custom):
            return [_by_custom_rule(node, tangents)]
        try:
            tangent = op.jvp(node, tangents)
        except NoRule:
            expansion = decomposition(op, [each.array_type for each in node.inputs])
            if expansion is None:
                raise
            graph, captured = expansion
            padded = [*[None] * len(captured), *tangents]
            return self.linearize(graph, [*captured, *node.inputs], padded)
        return [None] * len(node.types) if tangent is None else results(tangent)


_REVERSE, _AS_WRITTEN = _ReverseMode(follows_rules=True), _ReverseMode(follows_rules=False)


def _by_custom_rule(node: Node, tangents: Tangents) -> Tangent:
    rule = BoundRule(node)
    given = rule.argument_tangents(tangents)
    if all(each is None for each in given):
        return None
    if rule.op.reverse and rule.is_elementwise() and rule.is_linear():
        # Transposed twice it is the same rule, and the mask of a `where` can follow it.
        return custom_tangent(node, tangents)
    if rule.op.reverse:
        present = [each for each in given if each is not None]
        types = tuple(each.array_type for each in rule.outputs)
        pull = _RulePull(rule.outputs[0], tuple(each is not None for each in given))
        return Result(rule.op.position)(Opaque(types, pull)(*present))
    graph, operands, _ = rule.at_zero("reverse")
    padded = [*[None] * (len(operands) - len(given)), *given]
    return _AS_WRITTEN.linearize(graph, operands, padded)[rule.op.position]


@record
class _RulePull:
    """Calls a custom reverse rule. It compares by value, so the outputs of one call share it."""

    node: Node
    wanted: tuple[bool, ...]

    def __call__(self, cotangents: Cotangents, take: Take) -> Tangents:
        rule = BoundRule(self.node)
        found = rule.apply(list(map(or_zeros, unmasked(cotangents), rule.outputs)))
        return [each for each, flag in zip(found, self.wanted, strict=True) if flag]


def _opaque(node: Node, tangents: Tangents, pull: Pull) -> list[Node]:
    """Tangents for a node's results, given a transpose that lines up with all its inputs."""
    present = {position: each for position, each in enumerate(tangents) if each is not None}
    order = list(present)

    def narrowed(cotangents: Cotangents, take: Take) -> Pulled:
        found = pull(cotangents, lambda position: take(order.index(position)))
        return [found[position] for position in order]

    takes_masks = isinstance(node.op, Cond | Map)
    return results(Opaque(node.types, narrowed, takes_masks)(*present.values()))


def _refuse(reason: str, node: Node, cotangents: Cotangents, take: Take) -> Tangents:
    """The pullback of an op without a derivative, which raises only if a cotangent reaches it."""
    raise TraceError(located(reason, node.origin))


def _pull_at_zero(node: Node, linear: Sequence[bool]) -> Pull | None:
    """The transpose of a linear branch or loop: its reverse derivative, at any point."""
    if not isinstance(node.op, Control):
        return None
    pairs = zip(node.inputs, linear, strict=True)
    at_zero = node.op(*(zeros_like(each) if flag else each for each, flag in pairs))
    return control_pull(at_zero, linear, _AS_WRITTEN)[0]
