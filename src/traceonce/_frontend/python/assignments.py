"""The targets of assignments. Converted code subscripts one of these in the place of each."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

from traceonce._frontend.capture.context import Capture, Mode, active_capture
from traceonce._frontend.capture.reach import Transparent
from traceonce._frontend.capture.retracing import Hint
from traceonce._frontend.capture.slots import UNBOUND, Slot, variable
from traceonce._frontend.python import arrays, attributes, loads, operators, subscripts
from traceonce._frontend.python.container_methods import slot_of
from traceonce._frontend.python.session import session


class Target(Transparent):
    def __init__(self, holder: Any) -> None:
        self.holder = holder

    def __getitem__(self, key: Any) -> Any:
        raise NotImplementedError

    def __setitem__(self, key: Any, value: Any) -> None:
        raise NotImplementedError

    def __delitem__(self, key: Any) -> None:
        self[key] = UNBOUND

    def slot(self, capture: Capture, key: Any) -> Slot | None:
        """Where the value lies, if getting and setting it run no code."""
        raise NotImplementedError


class Attributes(Target):
    def __getitem__(self, name: str) -> Any:
        return attributes.attribute(self.holder, name)

    def __setitem__(self, name: str, value: Any) -> None:
        attributes.set_attribute(self.holder, name, value)

    def slot(self, capture: Capture, name: str) -> Slot | None:
        is_plain = not hasattr(type(self.holder).__setattr__, "__code__")
        return attributes.slot_for(capture, self.holder, name) if is_plain else None


class Items(Target):
    def __getitem__(self, key: Any) -> Any:
        return subscripts.item(self.holder, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        subscripts.set_item(self.holder, key, value)

    def slot(self, capture: Capture, key: Any) -> Slot | None:
        kinds = type(self.holder), type(key)
        is_plain = kinds == (list, int) or (issubclass(kinds[0], dict) and kinds[1] in (int, str))
        return slot_of(capture, self.holder, key) if is_plain else None


class _Names(Target):
    def __setitem__(self, name: str, value: Any) -> None:
        if value is UNBOUND:
            self[name]
        capture, slot = active_capture(), self._slot(name)
        capture.store(slot, value) if capture else slot.set(value)

    def slot(self, capture: Capture, name: str) -> Slot:
        return self._slot(name)

    def _slot(self, name: str) -> Slot:
        raise NotImplementedError


class Globals(_Names):
    def __init__(self) -> None:
        super().__init__(sys._getframe(1).f_globals)
        if capture := active_capture():
            capture.reads.pin(self.holder, "globals()")

    def __getitem__(self, name: str) -> Any:
        return loads.in_namespace(self.holder, name)

    def _slot(self, name: str) -> Slot:
        return Slot(self.holder, name, name)


class Cell(_Names):
    """It is given a lambda that returns the variable."""

    holder: FunctionType

    def __getitem__(self, name: str) -> Any:
        return loads.free(self.holder)

    def _slot(self, name: str) -> Slot:
        assert self.holder.__closure__ is not None
        return variable(self.holder.__closure__[0], name)


def updating(target: Target, key: Any) -> Callable[[str, Any], None]:
    """`target[key] += operand` or the like. The operand is evaluated between the two calls."""
    earlier = loads.value(arrays.made(target[key]))

    def update(operator: str, operand: Any) -> None:
        target[key] = arrays.made(operators.in_place(operator, earlier, operand))

    return update


def count(target: Target, key: Any) -> None:
    """`target[key] += 1`. If that only counts the calls, it happens once for each trace."""
    capture = active_capture()
    if capture and (slot := target.slot(capture, key)) and _counts_calls(capture, slot):
        capture.journal.counts[slot] = capture.journal.counts.get(slot, 0) + 1
    else:
        updating(target, key)("add", 1)


def _counts_calls(capture: Capture, slot: Slot) -> bool:
    if capture.mode is Mode.REGION or session().staged or session().loops:
        return False
    if not capture.reads.is_outer(slot.holder) or type(slot.get()) is not int:
        return False
    is_state = (Hint.STATE, slot.label) in capture.hints or slot in capture.journal.writes
    return not is_state and not capture.reads.was_read_before(capture.reads.mark(), slot)
