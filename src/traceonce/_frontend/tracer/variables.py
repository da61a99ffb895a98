"""The holders that one trace reads and assigns, and the derivatives that follow those reads."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from traceonce._errors import Unsupported
from traceonce._frontend.tracer.protocols import Holder
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import Storage, Tracer, refusal
from traceonce._ir.graph.failures import Origin, located, user_line
from traceonce._ir.graph.graph import ancestors
from traceonce._ir.graph.interpreter import evaluate
from traceonce._ir.graph.leaves import Parameter
from traceonce._ir.graph.node import Node, Op, current_trace
from traceonce._ir.graph.types import Array, ArrayType, is_inexact
from traceonce._ir.ops.effects.state import Tied
from traceonce._ir.ops.elementwise import Fresh, stop_gradient


class Birth(NamedTuple):
    """How a variable came to be while the body ran."""

    line: Origin | None
    initial: Array
    is_from_data: bool


@dataclass(eq=False)
class Slot:
    """One holder in one trace. It lets a variable die that the body made for its own use."""

    holder: weakref.ref[Holder]
    parameter: Node
    start: Node
    """What the storage holds until it is assigned: the parameter, cut off from derivatives."""
    storage: Storage
    birth: Birth | None = None
    is_read: bool = False
    was_overwritten: bool = False
    """Whether it was assigned before it was ever read."""
    has_lost_write: bool = False
    """Whether it was assigned in the branch or loop body that made it, which has ended."""

    @property
    def is_assigned(self) -> bool:
        return self.storage.node is not self.start

    def settle(self) -> None:
        """Move it to the top of the trace, if it has outlived the body that made it."""
        if not self.storage.scope.is_visible:
            self.has_lost_write = self.is_assigned
            self.storage = Storage(self.start)
            self.storage.scope = self.parameter.scope


def _beside(op: Op, node: Node) -> Node:
    """`op(node)`, in the scope of `node` even if a loop's body is open."""
    return Node(op, (node,), node.type, node.scope, user_line())


class Follower:
    """A derivative by holders. While it is open, each read of one passes through an anchor."""

    def __init__(self) -> None:
        self._anchors: dict[Slot, Node] = {}

    def anchor(self, slot: Slot, behind: Node) -> Node:
        if slot not in self._anchors:
            self._anchors[slot] = _beside(Fresh(), behind)
        if self._anchors[slot].inputs[0] is not behind:
            raise refusal(
                "a tape that has read this variable is open again, inside other tapes than before. "
                "Use a new one"
            )
        return self._anchors[slot]

    def anchor_of(self, holder: Holder) -> Node | None:
        slot = recording().state.find(holder)
        return self._anchors.get(slot) if slot else None

    @property
    def holders(self) -> list[Holder]:
        """Those that were read while it was open, in that order."""
        return [holder for slot in self._anchors if (holder := slot.holder()) is not None]


class State:
    def __init__(self) -> None:
        self.slots: list[Slot] = []
        self.followers: list[Follower] = []
        self.examples: dict[Node, Any] = {}
        """The value in this call of each array parameter. Only a new variable may start from it."""
        self.watched: dict[int, tuple[Tracer, Node]] = {}
        """By identity, what `to.watch` returned and the node that it had then."""
        self._scope = current_trace().scope
        self._by_identity: dict[int, Slot] = {}
        self._alive: list[Holder] = []

    def find(self, holder: Holder) -> Slot | None:
        slot = self._by_identity.get(id(holder))
        return slot if slot and slot.holder() is holder else None

    def _add(self, holder: Holder) -> Slot:
        value = holder._value
        type = ArrayType(value.dtype, value.shape)
        parameter = Node(Parameter(type), (), type, self._scope, None)
        start = _beside(stop_gradient, parameter) if is_inexact(type.dtype) else parameter
        slot = Slot(weakref.ref(holder), parameter, start, Storage(start))
        self._by_identity[id(holder)], self.examples[parameter] = slot, value
        self.slots.append(slot)
        return slot

    def _slot(self, holder: Holder) -> Slot:
        if (slot := self.find(holder)) is None:
            slot = self._add(holder)
            slot.storage.scope = self._scope
            self._alive.append(holder)
        slot.settle()
        return slot

    def initial_value(self, node: Node) -> tuple[Array, bool]:
        """What a node holds in this call, and whether it might hold something else in another."""
        needed, values = ancestors([node]), self.examples | recording().known
        inputs = [each for each in needed if isinstance(each.op, Parameter)]
        if any(each.op.has_effect for each in needed) or not all(x in values for x in inputs):
            raise refusal(
                "the initial value of a to.Variable is not known until the function runs. "
                "Start it from zeros and assign to it"
            )
        with np.errstate(all="ignore"):
            for each in ancestors([node], known=values):
                values[each] = evaluate(each, values)
        return np.array(values[node], node.dtype, order="C"), bool(inputs)

    def adopt(self, holder: Holder, *, is_from_data: bool) -> None:
        """Note a variable that the body has just made."""
        self._add(holder).birth = Birth(user_line(), holder._value, is_from_data)

    def insist_on_keeping(self, holder: Holder) -> None:
        """Note that a new variable would start from another value if the body made it again."""
        slot = self._slot(holder)
        slot.birth = slot.birth and slot.birth._replace(is_from_data=True)

    def anchor(self, holder: Holder) -> Node:
        """The node by which the innermost follower takes derivatives."""
        slot = self._slot(holder)
        node = slot.parameter
        for follower in self.followers:
            node = follower.anchor(slot, node)
        return node

    def contents(self, holder: Holder) -> Node:
        """What it holds now, for a use that no derivative passes through."""
        slot = self._slot(holder)
        slot.is_read = True
        return slot.storage.node

    def read(self, holder: Holder) -> Node:
        node = self.contents(holder)
        if not is_inexact(node.dtype):
            return node
        anchor = self.anchor(holder)
        return Tied()(node, anchor) if self._slot(holder).is_assigned else anchor

    def assign(self, holder: Holder, node: Node, *, keeps_derivative: bool = False) -> None:
        slot = self._slot(holder)
        slot.was_overwritten |= not slot.is_read
        is_cut = is_inexact(node.dtype) and not keeps_derivative
        recording().write(slot.storage, stop_gradient(node) if is_cut else node)

    @contextmanager
    def following(self) -> Iterator[Follower]:
        self.followers.append(follower := Follower())
        try:
            yield follower
        finally:
            self.followers.remove(follower)

    def conclude(self, kept: set[int]) -> Outcome:
        """Sort the slots once the body has returned. `kept` has the ids of those that live on."""
        born = [slot for slot in self.slots if slot.birth]
        if any(slot.holder() is not None and id(slot.holder()) not in kept for slot in born):
            gc.collect()  # A cycle may be all that holds it.
        outcome = Outcome({}, {})
        for slot in self.slots:
            holder = slot.holder()
            if holder is not None:
                slot.settle()
                outcome.holders[slot] = holder
            elif slot.birth and not (slot.birth.is_from_data or slot.has_lost_write):
                outcome.locals[slot.parameter] = slot.birth.initial
            else:
                raise Unsupported(located(_LOCAL, slot.birth and slot.birth.line))
        return outcome


class Outcome(NamedTuple):
    holders: dict[Slot, Holder]
    locals: dict[Node, Array]
    """The parameters of the variables that died with the body, and what each starts from."""


_LOCAL = (
    "this to.Variable does not outlive the function, and it starts from traced or random values "
    "or leaves the branch or loop that made it. Use an ordinary array, or make the variable outside"
)
