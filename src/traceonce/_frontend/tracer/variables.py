"""The variables that one trace reads and assigns, and how derivatives follow those reads.

A variable is a parameter of the graph, and its assignments are writes to a storage. A derivative
is taken with respect to an *anchor*: an identity node on the parameter, through which every read
passes while that derivative's watcher is open. Nested derivatives chain their anchors.
"""

from __future__ import annotations

import gc
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from traceonce._errors import Unsupported
from traceonce._frontend.tracer.diagnostics import Diagnostics
from traceonce._frontend.tracer.partial_eval import PartialEvaluator
from traceonce._frontend.tracer.protocols import BaseVariable
from traceonce._frontend.tracer.storage import Storage
from traceonce._frontend.tracer.writes import WriteTracker
from traceonce._ir.graph.core_ops import Parameter
from traceonce._ir.graph.graph import ancestors
from traceonce._ir.graph.interpreter import evaluate
from traceonce._ir.graph.node import Node, Op, current_trace
from traceonce._ir.graph.source_info import Origin, located, user_line
from traceonce._ir.graph.types import Array, ArrayType, is_inexact
from traceonce._ir.ops.effects.state import Tied
from traceonce._ir.ops.elementwise import Fresh, stop_gradient

_LOCAL = (
    "this to.Variable does not outlive the function, and it starts from traced or random values "
    "or leaves the branch or loop that made it. Use an ordinary array, or make the variable outside"
)


class VariableCreation(NamedTuple):
    """Where the traced body created a variable, and from what."""

    line: Origin | None
    initial: Array
    is_from_data: bool
    """Whether another call would start it from another value."""


@dataclass(eq=False)
class VariableSlot:
    """The state of one variable in one trace."""

    variable: weakref.ref[BaseVariable]
    """Weak, so that a variable which the body made for its own use can die with it."""
    parameter: Node
    start: Node
    """What the storage holds until it is assigned: the parameter, cut off from derivatives."""
    storage: Storage
    creation: VariableCreation | None = None
    """None if it existed before the trace."""
    is_read: bool = False
    was_overwritten: bool = False
    """Whether it was assigned before it was ever read."""
    is_loaded: bool = False
    """Whether it was assigned from a vector, by the function that `to.flatten` gives."""
    has_lost_write: bool = False
    """Whether it was assigned in the branch or loop body that made it, which has ended."""

    @property
    def is_assigned(self) -> bool:
        return self.storage.node is not self.start

    def hoist(self) -> None:
        """Move the storage to the trace's top scope, if the body that made it has ended."""
        if not self.storage.scope.is_visible:
            self.has_lost_write = self.is_assigned
            self.storage = Storage(self.start)
            self.storage.scope = self.parameter.scope


class VariableWatcher:
    """The variables that were read while one derivative or tape was open, with their anchors."""

    def __init__(self) -> None:
        self._anchors: dict[VariableSlot, Node] = {}
        self._slots: dict[int, VariableSlot] = {}

    def anchor(self, slot: VariableSlot, operand: Node) -> Node:
        """A variable's anchor. The first read makes it, on `operand`."""
        if slot not in self._anchors:
            self._anchors[slot] = _in_scope_of(operand, Fresh())
            self._slots[id(slot.variable())] = slot
        return self._anchors[slot]

    def anchor_of(self, variable: BaseVariable) -> Node | None:
        """None if the variable was not read."""
        slot = self._slots.get(id(variable))
        return self._anchors[slot] if slot and slot.variable() is variable else None

    @property
    def variables(self) -> list[BaseVariable]:
        """In the order of their first reads."""
        return [each for slot in self._anchors if (each := slot.variable()) is not None]


@dataclass
class SetUpLog:
    """What one-time initialization has done in a trace. See `setting_up`."""

    is_active: bool = False
    variables: set[int] = field(default_factory=set)
    """The ids of the variables that it created, which later calls will find in place."""
    writes: set[Storage] = field(default_factory=set)


class VariableInputs(NamedTuple):
    """The variables of a finished trace."""

    live: dict[VariableSlot, BaseVariable]
    locals: dict[Node, Array]
    """The parameters of the variables that died with the body, and their initial values."""


class VariableTable:
    """Every variable that one trace has used, in the order of first use."""

    def __init__(
        self, writes: WriteTracker, evaluator: PartialEvaluator, diagnostics: Diagnostics
    ) -> None:
        self._writes, self._evaluator, self._diagnostics = writes, evaluator, diagnostics
        self.slots: list[VariableSlot] = []
        self.watchers: list[VariableWatcher] = []
        """Those that are open, outermost first."""
        self.examples: dict[Node, Any] = {}
        """The value in this call of each array parameter. Only `initial_value` may use it."""
        self.watched: dict[int, tuple[object, Node]] = {}
        """By id, each tracer that `to.watch` returned and the node that it had then."""
        self._scope = current_trace().scope
        self._by_identity: dict[int, VariableSlot] = {}
        self._keep_alive: list[BaseVariable] = []

    def find(self, variable: BaseVariable) -> VariableSlot | None:
        slot = self._by_identity.get(id(variable))
        return slot if slot and slot.variable() is variable else None

    def _add(self, variable: BaseVariable) -> VariableSlot:
        value = variable._value
        type = ArrayType(value.dtype, value.shape)
        parameter = Node(Parameter(type), (), type, self._scope, None)
        start = _in_scope_of(parameter, stop_gradient) if is_inexact(type.dtype) else parameter
        slot = VariableSlot(weakref.ref(variable), parameter, start, Storage(start))
        self._by_identity[id(variable)], self.examples[parameter] = slot, value
        self.slots.append(slot)
        return slot

    def _slot(self, variable: BaseVariable) -> VariableSlot:
        if (slot := self.find(variable)) is None:
            slot = self._add(variable)
            slot.storage.scope = self._scope
            self._keep_alive.append(variable)
        slot.hoist()
        return slot

    def initial_value(self, node: Node) -> tuple[Array, bool]:
        """Evaluate a new variable's initializer. Gives that, and whether it depends on inputs."""
        needed, values = ancestors([node]), self.examples | self._evaluator.known
        inputs = [each for each in needed if isinstance(each.op, Parameter)]
        if any(each.op.has_effect for each in needed) or not all(x in values for x in inputs):
            raise self._diagnostics.refusal(
                "the initial value of a to.Variable is not known until the function runs. "
                "Start it from zeros and assign to it"
            )
        # An input may be on a device.
        values.update({x: np.asarray(values[x]) for x in inputs if x not in self._evaluator.known})
        with np.errstate(all="ignore"):
            for each in ancestors([node], known=values):
                values[each] = evaluate(each, values)
        return np.array(values[node], node.dtype, order="C"), bool(inputs)

    def add_created(self, variable: BaseVariable, *, is_from_data: bool) -> None:
        """Note a variable that the body has just created."""
        self._add(variable).creation = VariableCreation(user_line(), variable._value, is_from_data)

    def mark_data_dependent(self, variable: BaseVariable) -> None:
        """Note that a new variable would start from another value if the body made it again."""
        slot = self._slot(variable)
        slot.creation = slot.creation and slot.creation._replace(is_from_data=True)

    def anchor(self, variable: BaseVariable) -> Node:
        """The node with respect to which the innermost watcher differentiates."""
        slot = self._slot(variable)
        node = slot.parameter
        for watcher in self.watchers:
            operand, node = node, watcher.anchor(slot, node)
            if node.inputs[0] is not operand:
                raise self._diagnostics.refusal(
                    "a tape that has read this variable is open again, inside other tapes than "
                    "before. Use a new one"
                )
        return node

    def contents(self, variable: BaseVariable) -> Node:
        """A variable's value now, for a use that no derivative passes through."""
        slot = self._slot(variable)
        slot.is_read = True
        return slot.storage.node

    def read(self, variable: BaseVariable) -> Node:
        """A variable's value now. Its derivative goes to the anchor, even after an assignment."""
        node = self.contents(variable)
        if not is_inexact(node.dtype):
            return node
        anchor = self.anchor(variable)
        return Tied()(node, anchor) if self._slot(variable).is_assigned else anchor

    def assign(self, variable: BaseVariable, node: Node, *, keeps_derivative: bool = False) -> None:
        slot = self._slot(variable)
        slot.was_overwritten |= not slot.is_read
        slot.is_loaded |= keeps_derivative
        is_cut = is_inexact(node.dtype) and not keeps_derivative
        self._writes.write(slot.storage, stop_gradient(node) if is_cut else node)

    @contextmanager
    def watching(self) -> Iterator[VariableWatcher]:
        self.watchers.append(watcher := VariableWatcher())
        try:
            yield watcher
        finally:
            self.watchers.remove(watcher)

    def finish(self, kept: set[int]) -> VariableInputs:
        """Tell live variables from dead, once the body has returned. `kept` are live ones' ids."""
        created = [slot for slot in self.slots if slot.creation]
        if any(slot.variable() is not None and id(slot.variable()) not in kept for slot in created):
            gc.collect()  # A cycle may be all that holds it.
        inputs = VariableInputs({}, {})
        for slot in self.slots:
            variable = slot.variable()
            if variable is not None:
                slot.hoist()
                inputs.live[slot] = variable
            elif slot.creation and not (slot.creation.is_from_data or slot.has_lost_write):
                inputs.locals[slot.parameter] = slot.creation.initial
            else:
                raise Unsupported(located(_LOCAL, slot.creation and slot.creation.line))
        return inputs


def _in_scope_of(node: Node, op: Op) -> Node:
    """`op(node)`, in the scope of `node` even if a loop's body is open."""
    return Node(op, (node,), node.type, node.scope, user_line())
