"""Traces one call of a function that has a custom derivative, and its rule as a sub-graph.

The function is inlined, and each result is wrapped in a `Custom` node that holds the rule. Where a
rule calls its own function, as higher derivatives need, a `Recurrence` node refers back to it.
"""

from __future__ import annotations

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from traceonce._errors import TraceError
from traceonce._frontend.control.stage import staging, store
from traceonce._frontend.tracer.nests import flatten, unflatten
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import Tracer, kind_of, node_of, rebind, wrap
from traceonce._ir.graph.closures import close
from traceonce._ir.graph.core_ops import Constant, constant, parameter
from traceonce._ir.graph.graph import Graph
from traceonce._ir.graph.node import Node, Tangent
from traceonce._ir.graph.source_info import located, user_line
from traceonce._ir.graph.types import is_inexact
from traceonce._ir.ops.control import Nodes
from traceonce._ir.ops.custom import Custom, Overridden, Recurrence
from traceonce._ir.ops.elementwise import Fresh, Require
from traceonce._ir.ops.shaping import or_zeros
from traceonce._passes.autodiff.vjp import float_ancestors
from traceonce._records import record
from traceonce._state.array_box import snapshots
from traceonce._state.variable import Variable

_MAX_RULE_DEPTH = 4
"""How many rules are nested when each calls its function with new shapes or constants."""

_AFTER_EFFECTS = Require(RuntimeError, "the effects of a custom rule did not run")


class CustomFunction:
    """A function and its derivative rule. Each decorator's subclass knows how to call the two."""

    reverse: ClassVar[bool]
    """Whether the rule maps cotangents, and not tangents."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self.fn, self.name = fn, getattr(fn, "__name__", type(fn).__name__)

    def primal(self, args: Any, kwargs: Any) -> tuple[Any, Any]:
        """The function's value, and the closure that it returned for its rule, if any."""
        raise NotImplementedError

    def derive(self, call: CustomCall, seeds: Nodes) -> list[Tangent]:
        """Trace the rule on tangents of the call's `arguments`, or cotangents of its `outputs`."""
        raise NotImplementedError

    def covers_variables(self, closure: Any) -> bool:
        """Whether the rule also gives derivatives by the trainable variables that were read."""
        return False

    def pair(self, returned: Any, form: str) -> Sequence[Any]:
        """Check that the user's code returned two things. `form` describes them for the error."""
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            message = f"{self.name} must return {form}, not {flatten(returned)[1]}"
            raise TraceError(located(message, user_line()))
        return returned


def is_floating(leaf: Any) -> bool:
    if isinstance(leaf, Tracer):
        return is_inexact(node_of(leaf).dtype)
    is_numeric = isinstance(leaf, float | complex | np.ndarray | np.generic)
    return is_numeric and is_inexact(np.asarray(leaf).dtype)


@record
class CustomCall:
    """One call's arguments and, once it has `run`, its results.

    The derivative is by the traced floats in `args`. Nothing in `kwargs` has one.
    """

    args: tuple[Any, ...]
    kwargs: dict[Any, Any]
    value: Any = None
    closure: Any = None
    variables: Sequence[Variable] = ()
    anchors: Nodes = ()
    """The node that the function read for each of the variables. They come last in `arguments`."""

    @staticmethod
    def varies(leaf: Any) -> bool:
        return isinstance(leaf, Tracer) and is_floating(leaf)

    @property
    def arguments(self) -> list[Node]:
        return [*map(node_of, filter(self.varies, flatten(self.args)[0])), *self.anchors]

    @property
    def outputs(self) -> list[Node]:
        return [node_of(leaf) for leaf in flatten(self.value)[0] if is_floating(leaf)]

    def with_arguments(self, nodes: Nodes) -> CustomCall:
        return dataclasses.replace(self, args=_replaced(self.args, self.varies, nodes))

    def with_outputs(self, nodes: Nodes) -> CustomCall:
        return dataclasses.replace(self, value=_replaced(self.value, is_floating, nodes))

    def run(self, definition: CustomFunction) -> CustomCall:
        """Trace the function itself, and give this call with its results filled in."""
        before = self.arguments
        with (state := recording().variables).watching() as watcher:
            value, closure = definition.primal(self.args, self.kwargs)
            read = watcher.variables if definition.covers_variables(closure) else ()
            variables = [each for each in read if isinstance(each, Variable) and each.trainable]
            value, anchors = snapshots(value), list(map(state.anchor, variables))
        if self.arguments != before:
            message = f"{definition.name} has a custom rule, so it must not write to its arguments"
            raise TraceError(located(message, user_line()))
        return CustomCall(self.args, self.kwargs, value, closure, variables, anchors)

    def resembles(self, other: CustomCall) -> bool:
        """Whether one traced rule serves both calls: only the values of traced floats differ."""
        (first, shape), (second, other_shape) = flatten(self.args), flatten(other.args)
        (fixed, names), (other_fixed, other_names) = flatten(self.kwargs), flatten(other.kwargs)
        return (
            (shape, names) == (other_shape, other_names)
            and all(map(_is_same, fixed, other_fixed))
            and all(
                node_of(a).type == node_of(b).type
                if self.varies(a) and self.varies(b)
                else _is_same(a, b)
                for a, b in zip(first, second, strict=True)
            )
        )


def _is_same(first: Any, second: Any) -> bool:
    if isinstance(first, Tracer) and isinstance(second, Tracer):
        return node_of(first) is node_of(second)
    is_plain = type(first) is type(second) and isinstance(
        first, int | float | complex | str | np.generic
    )
    return first is second or (is_plain and bool(first == second))


def _replaced(nest: Any, chosen: Callable[[Any], bool], nodes: Nodes) -> Any:
    """The nest, with its chosen leaves replaced by tracers of the nodes, in order."""
    leaves, structure = flatten(nest)
    remaining = iter(nodes)
    boxes = [wrap(next(remaining), kind_of(leaf)) if chosen(leaf) else leaf for leaf in leaves]
    return unflatten(structure, boxes)


@dataclasses.dataclass
class _OpenRule:
    """A rule that is being traced."""

    definition: CustomFunction
    label: str
    call: CustomCall
    arguments: Nodes = ()
    outputs: Nodes = ()
    captured: Nodes = ()
    """The outer nodes that it used when last traced, which a recursive call must pass on."""
    is_recursive: bool = False


class _OpenRules(threading.local):
    """The stack of rules that this thread is tracing."""

    rules: tuple[_OpenRule, ...] = ()


_open = _OpenRules()


def apply_with_rule(
    definition: CustomFunction, args: tuple[Any, ...], kwargs: dict[Any, Any]
) -> Any:
    """Trace a call, so that the derivatives of its results follow the rule."""
    call = CustomCall(snapshots(args), kwargs)
    around = [rule for rule in _open.rules if rule.definition is definition]
    own = next((rule for rule in around if rule.call.resembles(call)), None)
    if own is not None and own.call.variables:
        message = f"the rule of {definition.name} takes `variables`, so it must not call it again"
        raise TraceError(located(message, user_line()))
    if own is not None and own.arguments == call.arguments:
        return own.call.with_outputs(own.outputs).value

    call = call.with_arguments([Fresh()(node) for node in call.arguments]).run(definition)
    arguments, outputs = call.arguments, call.outputs
    if not arguments or not outputs:
        return call.value
    hidden = _hidden_inputs(arguments, outputs)
    label = definition.name + "'" * len(_open.rules) if own is None else own.label
    layout = label, 0, len(outputs), len(arguments), len(hidden), ()
    op: Overridden = Recurrence(*layout)
    captured: Nodes = ()
    if own is not None:
        own.is_recursive, captured = True, own.captured
    elif len(around) < _MAX_RULE_DEPTH:
        graph, captured = _closed_rule(_OpenRule(definition, label, call), call)
        op = Custom(*layout, graph, definition.reverse)
    inputs = (*outputs, *arguments, *hidden, *captured)
    made = [dataclasses.replace(op, position=at)(*inputs) for at in range(len(outputs))]
    return call.with_outputs(made).value


def _hidden_inputs(arguments: Nodes, outputs: Nodes) -> list[Node]:
    """The floats that the outputs read other than through the arguments."""
    inside, read = set(arguments), dict.fromkeys(outputs)
    for node in float_ancestors(outputs, arguments):
        if node not in inside and not inside.isdisjoint(node.inputs):
            inside.add(node)
            read.update(dict.fromkeys(node.inputs))
    return [
        node
        for node in read
        if node not in inside and is_inexact(node.dtype) and not isinstance(node.op, Constant)
    ]


def _closed_rule(rule: _OpenRule, call: CustomCall) -> tuple[Graph, list[Node]]:
    """The rule's graph and the outer nodes that it captures, at a fixed point if it recurses."""
    graph, captured = _trace_rule(rule, call)
    if rule.is_recursive:
        # It must now serve other arguments too, and hand on what it captures, once that is known.
        graph, rule.captured = _trace_rule(rule, call)
        graph, captured = _trace_rule(rule, call)
        if captured != rule.captured:
            message = f"the rule of {rule.definition.name} calls it, and differs from run to run"
            raise TraceError(located(message, user_line()))
    return graph, captured


def _trace_rule(rule: _OpenRule, call: CustomCall) -> tuple[Graph, list[Node]]:
    """Trace a rule once, as a graph of the arguments, the outputs and the incoming derivatives."""
    definition, around = rule.definition, _open.rules
    with staging() as stage:
        # A rule's effects have an order of their own: the function around it may have no token.
        store(recording().token, idle := constant(True))
        arguments = [parameter(node.array_type) for node in call.arguments]
        outputs = [parameter(node.array_type) for node in call.outputs]
        taken, returned = (outputs, arguments) if definition.reverse else (arguments, outputs)
        seeds = [parameter(node.array_type) for node in taken]
        if call.closure is None:
            call = call.with_arguments(arguments)
        elif rule.is_recursive:
            call = call.with_arguments(arguments).run(definition)
        rule.call, rule.arguments, rule.outputs = call, call.arguments, outputs
        _open.rules = (*around, rule)
        try:
            with _outputs_as(call, outputs):
                found = list(map(or_zeros, definition.derive(call, seeds), returned))
        finally:
            _open.rules = around
    token = stage.written.pop(recording().token, None)
    if stage.written:
        message = f"the rule of {definition.name} must not write to arrays from outside it"
        raise TraceError(located(message, user_line()))
    if token not in (None, idle):
        with stage.reopened():
            found = [_AFTER_EFFECTS(node, token) for node in found]
    (graph,), captured = close(stage.body([*arguments, *outputs, *seeds], found))
    return graph, captured


@contextlib.contextmanager
def _outputs_as(call: CustomCall, nodes: Nodes) -> Iterator[None]:
    """Rebind the results that `grad_fn` closes over, so that their derivatives use the rule."""
    leaves = [leaf for leaf in flatten(call.value)[0] if is_floating(leaf)]
    arguments = call.arguments
    changed = [
        (leaf, node_of(leaf), node)
        for leaf, node in zip(leaves, nodes, strict=True)
        if call.closure and isinstance(leaf, Tracer) and node_of(leaf) not in arguments
    ]
    for leaf, _, node in changed:
        rebind(leaf, node)
    try:
        yield
    finally:
        for leaf, original, _ in changed:
            rebind(leaf, original)
