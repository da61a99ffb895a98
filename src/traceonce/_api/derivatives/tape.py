"""`Tape`: watches values and differentiates by them, for `GradientTape` and `ForwardAccumulator`.

A trace records every op anyway. So to watch a value there is only to give it a `Fresh` node, which
all its later uses depend on, and a derivative is a pass over the graph back to such nodes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from traceonce._api.derivatives.jacobians import as_block, by_rows
from traceonce._api.derivatives.primals import floating_node, require_floating
from traceonce._api.derivatives.tangents import (
    derivative_like,
    direction_along,
    optional_nodes,
    pull_back,
)
from traceonce._api.inputs import as_arrays
from traceonce._errors import TraceError
from traceonce._frontend.tracer.nests import differentiable, flatten, map_leaves, unflatten
from traceonce._frontend.tracer.protocols import BaseVariable
from traceonce._frontend.tracer.recording import active_recording, recording
from traceonce._frontend.tracer.tracer import (
    Kind,
    Tracer,
    is_view,
    kind_of,
    node_of,
    rebind,
    refusal,
    wrap,
)
from traceonce._frontend.tracer.variables import VariableWatcher
from traceonce._ir.graph.core_ops import Parameter
from traceonce._ir.graph.graph import ancestors
from traceonce._ir.graph.node import Node, Tangent, current_trace
from traceonce._ir.graph.source_info import located, user_line
from traceonce._ir.ops.elementwise import Fresh
from traceonce._ir.ops.shaping import full
from traceonce._passes.autodiff.jvp import Pushforward
from traceonce._passes.autodiff.vjp import float_ancestors
from traceonce._state.array_box import ArrayBox
from traceonce._state.call_log import CallLog, LoggedValue
from traceonce._state.variable import Variable
from traceonce._state.watched_array import WatchedArray


def watch(x: Any) -> Any:
    """A copy of an array, or of each in a nest, that tapes and accumulators can follow.

    It acts as an array, and so does all that is computed from it. `.numpy()` gives a plain one.
    """
    leaves, structure = flatten(as_arrays(x))
    return unflatten(structure, map(_watched_copy, leaves, structure.paths("x")))


def _watched_copy(leaf: Any, name: str) -> Any:
    is_array = kind_of(leaf) is Kind.ARRAY
    if record := active_recording():
        node = Fresh()(floating_node(leaf, name))
        tracer = wrap(node, Kind.ARRAY if is_array else Kind.SCALAR)
        record.variables.watched[id(tracer)] = tracer, node
        return tracer
    copy = leaf.copy() if isinstance(leaf, ArrayBox) else np.array(leaf, order="C")
    require_floating(copy.dtype, name)
    if isinstance(copy, WatchedArray):
        return copy
    return WatchedArray(LoggedValue(copy if is_array else copy[()]))


class Tape:
    """The values that one block watches, and the derivatives by them.

    A tape that is made outside a trace has a `log`. It watches in the same way, but `replay` takes
    its derivatives, by calling `gradient`, `jacobian` or `jvp` of a new tape in a trace.
    """

    def __init__(self, *, watches_trainable: bool = False, is_persistent: bool = False) -> None:
        self._watches_trainable = watches_trainable
        self._variables: dict[int, BaseVariable] = {}
        """The variables that were passed to `watch`, by id."""
        self._arrays: dict[int, tuple[Any, Any]] = {}
        """The arrays that were, each with the node or `LoggedValue` that it had at that moment."""
        self._recording, self._watcher = active_recording(), VariableWatcher()
        self._depth = current_trace().scope.depth if self._recording else 0
        """The depth of the innermost scope in which it was made or has watched an array."""
        self._direction: Pushforward | None = None
        self.log: CallLog | None = None
        if self._recording is None:
            self.log = CallLog(self._variables, sees_own_replays=is_persistent)

    def require_same_trace(self) -> None:
        if active_recording() is not self._recording:
            raise refusal(
                "a tape or an accumulator is used both in and outside a traced function. "
                "Keep it on one side: from outside, it sees through calls"
            )

    def open(self) -> None:
        """Start to see the reads of variables, and outside a trace to log calls."""
        self.require_same_trace()
        if self._recording:
            self._recording.variables.watchers.append(self._watcher)
        elif self.log:
            self.log.open()

    def close(self, *, has_failed: bool) -> None:
        if self._recording:
            self._recording.variables.watchers.remove(self._watcher)
            for tracer, node in () if has_failed else self._arrays.values():
                _require_still_watched(tracer, node)
        elif self.log:
            self.log.close()

    def watch(self, nest: Any, name: str) -> None:
        """Count all later uses of the arrays and variables in a nest. Errors call it `name`."""
        for leaf in self.checked_sources(nest, name):
            if id(leaf) in self._arrays:
                continue
            if isinstance(leaf, Tracer):
                self._arrays[id(leaf)] = leaf, _make_fresh(leaf)
                self._depth = max(self._depth, current_trace().scope.depth)
            elif self.log and isinstance(leaf, WatchedArray):
                self._arrays[id(leaf)] = leaf, leaf.value
            else:
                self._variables[id(leaf)] = leaf

    def checked_sources(self, nest: Any, name: str) -> list[Any]:
        """The leaves of a nest, each of which must be a float whose uses this tape could see."""
        self.require_same_trace()
        leaves, structure = flatten(nest)
        for leaf, path in zip(leaves, structure.paths(name), strict=True):
            if isinstance(leaf, BaseVariable):
                require_floating(leaf._value.dtype, path)
            elif self._recording and isinstance(leaf, Tracer):
                floating_node(leaf, path)
            else:
                raise refusal(
                    f"{path} is a plain {type(leaf).__name__}, whose uses cannot be followed. "
                    "Compute with `x = to.watch(x)` or with a to.Variable, or use to.grad or to.jvp"
                )
        return leaves

    def watches(self, variable: BaseVariable) -> bool:
        """Whether reads of a variable count. Those of a `WatchedArray` always do."""
        if not isinstance(variable, Variable) or id(variable) in self._variables:
            return True
        return self._watches_trainable and variable.trainable

    def watched_variables(self) -> list[BaseVariable]:
        """The watched ones among the variables that were read while the tape was open."""
        read = self.log.variables.values() if self.log else self._watcher.variables
        return list(filter(self.watches, read))

    def when_watched(self, array: Any) -> Any:
        """The node or `LoggedValue` that an array had when it was passed to `watch`, or None."""
        return self._arrays.get(id(array), (array, None))[1]

    # The methods below need a trace.

    def gradient(self, target: Any, sources: Any, weights: Any, wants_zeros: bool) -> Any:
        """The cotangent of each source, given `weights` (by default ones) for the target."""
        (leaves, structure), layout = flatten(sources), flatten(target)[1]
        nodes, targets = self._reverse_nodes(leaves, target)
        given: list[Tangent] = [None] * len(targets)
        if weights is not None:
            given = optional_nodes(weights, layout, targets, "output_gradients")
        if any(x.dtype.kind == "c" and w is None for x, w in zip(targets, given, strict=True)):
            message = (
                "the target is complex, and has no one gradient. Take its real part or its abs, "
                "or give output_gradients"
            )
            raise TraceError(located(message, user_line()))
        seeds = [
            full(node.shape, 1, node.dtype) if weight is None else weight
            for node, weight in zip(targets, given, strict=True)
        ]
        found = zip(leaves, nodes, pull_back(nodes, targets)(seeds), strict=True)
        return unflatten(structure, (_as_result(*each, wants_zeros) for each in found))

    def jacobian(self, target: Any, sources: Any, wants_zeros: bool) -> Any:
        """For each leaf of the target, a nest of blocks like the sources."""
        target = differentiable(target)
        leaves, structure = flatten(sources)
        nodes, targets = self._reverse_nodes(leaves, target)

        def row(output: Node, blocks: Sequence[Tangent]) -> Any:
            found = [
                as_block(block, output, node) if block is not None or wants_zeros else None
                for node, block in zip(nodes, blocks, strict=True)
            ]
            return unflatten(structure, found)

        return unflatten(flatten(target)[1], map(row, targets, by_rows(nodes, targets)))

    def jvp(self, target: Any, primals: Any, tangents: Any, wants_zeros: bool) -> Any:
        """The tangent of each leaf of the target."""
        direction = self.direction(primals, tangents)

        def tangent_of(leaf: Any) -> Any:
            node = self._target_node(leaf)
            return _as_result(leaf, node, direction.tangent(node), wants_zeros)

        return map_leaves(tangent_of, differentiable(target))

    def direction(self, primals: Any, tangents: Any) -> Pushforward:
        """The tape's one direction, which the first call fixes. It keeps the tangents it builds."""
        if self._direction is None:
            leaves, structure = flatten(primals)
            nodes = list(map(self._source_node, leaves))
            self._direction = direction_along(tangents, structure, nodes)
        return self._direction

    def _target_node(self, leaf: Any) -> Node:
        """A value's present node. For a variable it is the anchor, on which all reads depend."""
        anchor = self._watcher.anchor_of(leaf) if isinstance(leaf, BaseVariable) else None
        return node_of(leaf) if anchor is None else anchor

    def _source_node(self, leaf: Any) -> Node:
        """The node to differentiate by. A watched array may have been written since it got it."""
        node = node_of(leaf)  # The first read of a variable makes its anchor.
        if isinstance(leaf, BaseVariable):
            return self._target_node(leaf)
        watched = self._arrays.get(id(leaf)) or recording().variables.watched.get(id(leaf))
        return watched[1] if watched else node

    def _reverse_nodes(self, sources: Sequence[Any], target: Any) -> tuple[list[Node], list[Node]]:
        """The nodes of the sources and of the target's leaves, for a pullback between them."""
        nodes = list(map(self._source_node, sources))
        outputs, layout = flatten(target)
        for leaf, path in zip(outputs, layout.paths("the target"), strict=True):
            floating_node(leaf, path)
        targets = list(map(self._target_node, outputs))
        roots = [node for _, node in (recording().variables.watched | self._arrays).values()]
        roots += map(self._target_node, self.watched_variables())
        self._require_no_open_loop(targets, roots)
        return _connected(nodes, roots), targets

    def _require_no_open_loop(self, targets: Sequence[Node], roots: Sequence[Node]) -> None:
        """A loop has no derivative until its body has been traced to the end."""
        inner = [node for node in targets if node.scope.depth > self._depth]
        for node in float_ancestors(inner, roots):
            if isinstance(node.op, Parameter) and node.scope.depth > self._depth:
                message = (
                    "this derivative depends on a variable of a loop or map that began after the "
                    "tape did. Ask for it after the loop, or start the tape inside the loop's body"
                )
                raise TraceError(located(message, user_line()))


def _make_fresh(tracer: Tracer) -> Node:
    """Give the user's own tracer a `Fresh` node, in place."""
    node = node_of(tracer)
    # The tracer may outlive the branch or loop body that is being traced, and so must its node.
    fresh = Node(Fresh(), (node,), node.type, node.scope, user_line())
    rebind(tracer, fresh)
    return fresh


def _require_still_watched(tracer: Tracer, fresh: Node) -> None:
    """Raise if a watched view has since been read from its base again, and so lost its node."""
    if is_view(tracer) and fresh not in ancestors([node_of(tracer)]):
        message = (
            "a derivative is taken by a view, and the array behind it was written or watched "
            "meanwhile. Take it by a .copy() of the view"
        )
        raise TraceError(located(message, user_line()))


def _connected(sources: Sequence[Node], roots: Sequence[Node]) -> list[Node]:
    """The sources, with a new, unused node for each that is neither a root nor made from one."""
    watched = set(roots)
    for node in float_ancestors([each for each in sources if each not in watched], roots):
        if not watched.isdisjoint(node.inputs):
            watched.add(node)
    return [node if node in watched else Fresh()(node) for node in sources]


def _as_result(leaf: Any, node: Node, derivative: Tangent, wants_zeros: bool) -> Any:
    if derivative is None and not wants_zeros:
        return None
    return derivative_like(wrap(node, kind_of(leaf)), derivative)
