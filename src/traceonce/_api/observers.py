"""What a tape or an accumulator follows: in a trace, or on real values outside one."""

from __future__ import annotations

from typing import Any

import numpy as np

from traceonce._api import replay
from traceonce._api.control import as_arrays
from traceonce._api.differentiable import (
    floating_node,
    require_floating,
    require_followed,
    unfollowable,
    watch_in_place,
)
from traceonce._errors import TraceError
from traceonce._frontend.tracer.nests import flatten, unflatten
from traceonce._frontend.tracer.protocols import Holder
from traceonce._frontend.tracer.recording import Recording, active_recording
from traceonce._frontend.tracer.tracer import Kind, Tracer, kind_of, node_of, refusal, wrap
from traceonce._frontend.tracer.variables import Follower
from traceonce._ir.graph.failures import located, user_line
from traceonce._ir.graph.leaves import Parameter
from traceonce._ir.graph.node import Node, current_trace
from traceonce._ir.ops.elementwise import Fresh
from traceonce._passes.autodiff.vjp import float_ancestors
from traceonce._state import history
from traceonce._state.arraylike import ArrayLike
from traceonce._state.history import Value
from traceonce._state.variable import Variable
from traceonce._state.watched import Watched


def watch(x: Any) -> Any:
    """A copy of an array, or of each in a nest, that tapes and accumulators can follow.

    It acts as an array, and so does all that is computed from it. `.numpy()` gives a plain one.
    """
    leaves, structure = flatten(as_arrays(x))
    return unflatten(structure, map(_watched_copy, leaves, structure.paths("x")))


def _watched_copy(leaf: Any, name: str) -> Any:
    if record := active_recording():
        node = Fresh()(floating_node(leaf, name))
        box = wrap(node, Kind.ARRAY if kind_of(leaf) is Kind.ARRAY else Kind.SCALAR)
        record.state.watched[id(box)] = box, node
        return box
    require_floating(dtype_of(leaf), name)
    copy = leaf.copy() if isinstance(leaf, ArrayLike) else np.array(leaf, order="C")
    if isinstance(copy, Watched):
        return copy
    return Watched(Value(copy if kind_of(leaf) is Kind.ARRAY else copy[()]))


def dtype_of(leaf: Any) -> Any:
    return leaf.dtype if isinstance(leaf, ArrayLike) else np.asarray(leaf).dtype


class Observer:
    def __init__(self, follows_trainable: bool) -> None:
        self._follows_trainable, self._recording = follows_trainable, active_recording()
        self._variables: dict[int, Holder] = {}
        """By identity, those that it was told to watch."""

    @staticmethod
    def here(*, follows_trainable: bool) -> Observer:
        return (Traced if active_recording() else Eager)(follows_trainable)

    def require_home(self) -> None:
        if active_recording() is not self._recording:
            raise refusal(
                "a tape or an accumulator is used both in and outside a traced function. "
                "Keep it on one side: from outside, it sees through calls"
            )

    def follows(self, holder: Holder) -> bool:
        if not isinstance(holder, Variable) or id(holder) in self._variables:
            return True
        return self._follows_trainable and holder.trainable

    def open(self) -> None:
        raise NotImplementedError

    def close(self, *, has_failed: bool) -> None:
        raise NotImplementedError

    def watch(self, leaf: Any, name: str) -> None:
        raise NotImplementedError

    def holders(self) -> list[Holder]:
        """Those that were used while it was open."""
        raise NotImplementedError

    def ask(self, question: replay.Question, target: Any, sources: Any, *arguments: Any) -> Any:
        raise NotImplementedError


class Traced(Observer):
    _recording: Recording

    def __init__(self, follows_trainable: bool) -> None:
        super().__init__(follows_trainable)
        self._follower, self._depth = Follower(), current_trace().scope.depth
        self._watched: dict[int, tuple[Tracer, Node]] = {}
        """By identity, each watched value and the node that it had from then on."""

    def open(self) -> None:
        self._recording.state.followers.append(self._follower)

    def close(self, *, has_failed: bool) -> None:
        self._recording.state.followers.remove(self._follower)
        for value, variable in () if has_failed else self._watched.values():
            require_followed(value, variable)

    def watch(self, leaf: Any, name: str) -> None:
        if isinstance(leaf, Holder):
            require_floating(dtype_of(leaf), name)
            self._variables[id(leaf)] = leaf
        elif id(leaf) not in self._watched:
            self._watched[id(leaf)] = leaf, watch_in_place(leaf, name)
            self._depth = max(self._depth, current_trace().scope.depth)

    def holders(self) -> list[Holder]:
        return self._follower.holders

    def source_node(self, leaf: Any) -> Node:
        """The node to differentiate by: for what is watched, the one that it had at the start."""
        if isinstance(leaf, Holder):
            return self.target_node(leaf)
        known = self._watched.get(id(leaf)) or self._recording.state.watched.get(id(leaf))
        return known[1] if known else node_of(leaf)

    def target_node(self, leaf: Any) -> Node:
        anchor = self._follower.anchor_of(leaf) if isinstance(leaf, Holder) else None
        return node_of(leaf) if anchor is None else anchor

    def ask(self, question: replay.Question, target: Any, sources: Any, *arguments: Any) -> Any:
        (outputs, layout), (leaves, structure) = flatten(target), flatten(sources)
        for leaf, name in zip(leaves, structure.paths("sources"), strict=True):
            if not isinstance(leaf, Tracer | Holder):
                raise unfollowable(leaf, name)
            floating_node(leaf, name)
        for leaf, name in zip(outputs, layout.paths("the target"), strict=True):
            floating_node(leaf, name)
        targets, nodes = list(map(self.target_node, outputs)), list(map(self.source_node, leaves))
        roots = [node for _, node in (self._recording.state.watched | self._watched).values()]
        roots += map(self.source_node, filter(self.follows, self.holders()))
        for node in float_ancestors(targets, roots):
            if isinstance(node.op, Parameter) and node.scope.depth > self._depth:
                raise TraceError(located(_UNFINISHED_LOOP, user_line()))
        followed = set(roots)
        for node in float_ancestors(nodes, roots):
            if not followed.isdisjoint(node.inputs):
                followed.add(node)
        # Nothing depends on a fresh node, so such a source is unconnected.
        nodes = [node if node in followed else Fresh()(node) for node in nodes]
        return question(
            unflatten(layout, map(wrap, targets, map(kind_of, outputs))),
            unflatten(structure, map(wrap, nodes, map(kind_of, leaves))),
            *arguments,
        )


_UNFINISHED_LOOP = (
    "this derivative depends on a variable of a loop or map that began after the tape did. "
    "Ask for it after the loop, or start the tape inside the loop's body"
)


class Eager(Observer):
    def __init__(self, follows_trainable: bool) -> None:
        super().__init__(follows_trainable)
        self.sees_its_answers = False
        self._span = history.Span(self._variables)
        self._watched: dict[int, tuple[Watched, Value]] = {}
        """By identity, each watched array and the value that it had at the start."""

    def open(self) -> None:
        self._span.open()

    def close(self, *, has_failed: bool) -> None:
        self._span.close()

    def watch(self, leaf: Any, name: str) -> None:
        self._check(leaf, name)
        if isinstance(leaf, Watched):
            self._watched.setdefault(id(leaf), (leaf, leaf.value))
        else:
            self._variables[id(leaf)] = leaf

    def _check(self, leaf: Any, name: str) -> None:
        if not isinstance(leaf, Holder):
            raise unfollowable(leaf, name)
        require_floating(dtype_of(leaf), name)

    def holders(self) -> list[Holder]:
        return list(self._span.used.values())

    def _source(self, leaf: Any) -> Value | Holder:
        if isinstance(leaf, Watched):
            return self._watched.get(id(leaf), (leaf, leaf.value))[1]
        return leaf if self.follows(leaf) else Value(leaf._value)

    def ask(self, question: replay.Question, target: Any, sources: Any, *arguments: Any) -> Any:
        leaves, structure = flatten(sources)
        for leaf, name in zip(leaves, structure.paths("sources"), strict=True):
            self._check(leaf, name)
        found = [self._source(leaf) for leaf in leaves], structure
        sees_itself = self.sees_its_answers
        return replay.ask(question, self._span, target, found, arguments, sees_itself=sees_itself)
