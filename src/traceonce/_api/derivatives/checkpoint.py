"""`checkpoint`: a function whose intermediate values reverse mode recomputes.

The function is traced in the open, like any other code, so its effects, writes and Python values
need no care. Its pure work is then copied into a branch that is always taken.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from traceonce._api.inputs import expect_callable
from traceonce._frontend.tracer.nests import flatten
from traceonce._frontend.tracer.recording import active_recording, call_user, recording
from traceonce._frontend.tracer.tracer import Tracer, storage_of
from traceonce._ir.graph.core_ops import Parameter, Result, literal
from traceonce._ir.graph.graph import subgraphs
from traceonce._ir.graph.node import Node, current_trace
from traceonce._ir.graph.sizes import Symbol
from traceonce._ir.graph.types import SIZE, is_inexact
from traceonce._ir.ops.checkpoint import Checkpointed
from traceonce._ir.ops.control import Control, Nodes, cond
from traceonce._ir.ops.elementwise import Fresh
from traceonce._ir.ops.shaping import zeros_like

P = ParamSpec("P")
R = TypeVar("R")


def checkpoint(fn: Callable[P, R]) -> Callable[P, R]:
    """The same function, of which reverse mode stores only the inputs and recomputes the rest.

    Its effects and random draws happen once. Long loops need none: they are checkpointed anyway.
    """
    expect_callable(fn=fn)

    @functools.wraps(fn, updated=())
    def checkpointed(*args: P.args, **kwargs: P.kwargs) -> Any:
        if active_recording() is None:
            return fn(*args, **kwargs)
        start = Symbol().serial
        with recording().writes.watching() as written:
            value = call_user(fn, *args, **kwargs)
        returned = (storage_of(leaf) for leaf in flatten(value)[0] if isinstance(leaf, Tracer))
        arrays = [each for each in dict.fromkeys([*returned, *written]) if each.scope.is_visible]
        floats = [each for each in arrays if is_inexact(each.node.dtype)]
        copies = _in_branch([each.node for each in floats], start)
        for storage in floats:  # The values are equal, so this is no write.
            storage.node = copies.get(storage.node, storage.node)
        return value

    return checkpointed


def _in_branch(outputs: Nodes, start: int) -> dict[Node, Node]:
    """For each output that has pure work since the serial `start`, the result of a branch."""
    inside = _pure_work(outputs, start)
    made = [node for node in dict.fromkeys(outputs) if node in inside]
    if not made:
        return {}

    def compute() -> list[Node]:
        # On the very same inputs, interning would find the nodes outside again.
        read = dict.fromkeys(x for node in inside for x in node.inputs if x not in inside)
        copy = {node: Fresh()(node) for node in read if _is_varying_float(node)}
        for node in inside:
            with current_trace().at_origin(node.origin):
                copy[node] = node.op(*(copy.get(each, each) for each in node.inputs))
        return [copy[node] for node in made]

    found = cond(Checkpointed(is_recomputed=False)(), compute, lambda: list(map(zeros_like, made)))
    return dict(zip(made, found, strict=True))


def _pure_work(outputs: Nodes, start: int) -> dict[Node, None]:
    """The new nodes that lead to the outputs with no effect in between, in order."""
    pending, found = list(outputs), set[Node]()
    while pending:
        node = pending.pop()
        if node not in found and not _is_input(node, start):
            found.add(node)
            pending += node.inputs
    return dict.fromkeys(sorted(found, key=lambda node: node.serial))


def _is_varying_float(node: Node) -> bool:
    return is_inexact(node.dtype) and not node.is_buffer and literal(node) is None


def _is_input(node: Node, start: int) -> bool:
    op = node.op
    if node.serial < start or isinstance(op, Parameter) or op.has_effect:
        return True
    if node.type == SIZE:  # It may be a symbol in some shape, which must mean the same outside.
        return True
    # A derivative by a variable is taken by the `Fresh` node that its first read makes.
    if isinstance(op, Result | Fresh):
        return _is_input(node.inputs[0], start)
    return isinstance(op, Control) and any(graph.has_effect for graph in subgraphs(op))
