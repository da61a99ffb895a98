"""The targets of assignments. Converted code subscripts one of these in the place of each."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

from traceonce._frontend.capture.classify import PlainObject
from traceonce._frontend.capture.context import Capture, TraceMode, active_capture
from traceonce._frontend.capture.retracing import Hint
from traceonce._frontend.capture.slots import UNBOUND, ObjectSlot, variable
from traceonce._frontend.python.calls.container_methods import slot_of
from traceonce._frontend.python.loops.unrolling import is_in_loop
from traceonce._frontend.python.operations import attributes, loads, operators, subscripts
from traceonce._frontend.python.state.stack import staging_stack
from traceonce._frontend.python.values import arrays


class AssignmentTarget(PlainObject):
    """A mapping view of attributes, items or variables: `a.b = c` becomes `T(a)["b"] = c`."""

    def __init__(self, holder: Any) -> None:
        self.holder = holder

    def __getitem__(self, key: Any) -> Any:
        raise NotImplementedError

    def __setitem__(self, key: Any, value: Any) -> None:
        raise NotImplementedError

    def __delitem__(self, key: Any) -> None:
        self[key] = UNBOUND

    def slot(self, capture: Capture, key: Any) -> ObjectSlot | None:
        """Where the value lies, if getting and setting it run no code."""
        raise NotImplementedError


class AttributeTarget(AssignmentTarget):
    def __getitem__(self, name: str) -> Any:
        return attributes.get_attribute(self.holder, name)

    def __setitem__(self, name: str, value: Any) -> None:
        attributes.set_attribute(self.holder, name, value)

    def slot(self, capture: Capture, name: str) -> ObjectSlot | None:
        is_plain = not hasattr(type(self.holder).__setattr__, "__code__")
        return attributes.slot_for(capture, self.holder, name) if is_plain else None


class ItemTarget(AssignmentTarget):
    def __getitem__(self, key: Any) -> Any:
        return subscripts.get_item(self.holder, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        subscripts.set_item(self.holder, key, value)

    def slot(self, capture: Capture, key: Any) -> ObjectSlot | None:
        kinds = type(self.holder), type(key)
        is_plain = kinds == (list, int) or (issubclass(kinds[0], dict) and kinds[1] in (int, str))
        return slot_of(capture, self.holder, key) if is_plain else None


class _NameTarget(AssignmentTarget):
    def __setitem__(self, name: str, value: Any) -> None:
        if value is UNBOUND:
            self[name]
        capture, slot = active_capture(), self._slot(name)
        capture.store(slot, value) if capture else slot.set(value)

    def slot(self, capture: Capture, name: str) -> ObjectSlot:
        return self._slot(name)

    def _slot(self, name: str) -> ObjectSlot:
        raise NotImplementedError


class GlobalTarget(_NameTarget):
    def __init__(self) -> None:
        super().__init__(sys._getframe(1).f_globals)
        if capture := active_capture():
            capture.reads.pin(self.holder, "globals()")

    def __getitem__(self, name: str) -> Any:
        return loads.load_name(self.holder, name)

    def _slot(self, name: str) -> ObjectSlot:
        return ObjectSlot(self.holder, name, name)


class CellTarget(_NameTarget):
    """A variable of an enclosing function. The holder is a lambda that returns it."""

    holder: FunctionType

    def __getitem__(self, name: str) -> Any:
        return loads.load_cell(self.holder)

    def _slot(self, name: str) -> ObjectSlot:
        assert self.holder.__closure__ is not None
        return variable(self.holder.__closure__[0], name)


def augmented_assign(target: AssignmentTarget, key: Any) -> Callable[[str, Any], None]:
    """Load the target of `target[key] += operand`, and return a function that does the rest.

    Python evaluates the operand between the two steps.
    """
    earlier = loads.as_value(arrays.trace_result(target[key]))

    def update(operator: str, operand: Any) -> None:
        target[key] = arrays.trace_result(operators.in_place(operator, earlier, operand))

    return update


def increment(target: AssignmentTarget, key: Any) -> None:
    """`target[key] += 1`. If that only counts the calls, it happens once for each trace."""
    capture = active_capture()
    if capture and (slot := target.slot(capture, key)) and _counts_calls(capture, slot):
        capture.journal.counts[slot] = capture.journal.counts.get(slot, 0) + 1
    else:
        augmented_assign(target, key)("add", 1)


def _counts_calls(capture: Capture, slot: ObjectSlot) -> bool:
    if capture.mode is TraceMode.REGION or staging_stack() or is_in_loop():
        return False
    if not capture.reads.is_outer(slot.holder) or type(slot.get()) is not int:
        return False
    is_state = (Hint.STATE, slot.label) in capture.hints or slot in capture.journal.writes
    return not is_state and not capture.reads.was_read_before(capture.reads.mark(), slot)
