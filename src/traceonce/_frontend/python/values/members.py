"""Finds the members of classes as Python does, and the converted form of the user's functions."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from traceonce._frontend.capture import deep_guards
from traceonce._frontend.capture.classify import is_users_function
from traceonce._frontend.capture.context import active_capture
from traceonce._frontend.capture.slots import UNBOUND, ObjectSlot
from traceonce._frontend.python.state.conversion import current_conversion
from traceonce._user_code import is_users


def load_slot(holder: Any, key: Any, label: str) -> Any:
    """What a slot holds, or `UNBOUND`, with the read recorded."""
    slot, capture = ObjectSlot(holder, key, label), active_capture()
    return capture.reads.load(slot) if capture else slot.get()


def native_attribute(wrapper: Any, name: str) -> Any:
    """Read and guard an attribute of a built-in wrapper, such as a method's `__self__`."""
    capture = active_capture()
    return load_slot(wrapper, name, capture.reads.label(wrapper) if capture else "")


def class_member(kind: type[Any], name: str, label: str = "", after: Any = None) -> Any:
    """What a class or one of its bases defines under a name, or `UNBOUND`.

    `label` is that of an instance. The search starts `after` a base, as it does for `super()`.
    """
    bases = kind.__mro__[kind.__mro__.index(after) + 1 :] if after else kind.__mro__
    for base in bases:
        member = vars(base).get(name, UNBOUND)
        if is_users(base.__module__):
            is_data = label and member is not UNBOUND and not hasattr(type(member), "__get__")
            member = load_slot(base, name, f"{label if is_data else base.__name__}.{name}")
        if member is not UNBOUND:
            return member
    return UNBOUND


def converted(function: FunctionType, *, takes_defaults: bool = True) -> FunctionType | None:
    """The function with code that calls the hooks, or None if it has no source.

    With `takes_defaults`, its default arguments are read from outside like any other value.
    """
    converter = current_conversion().converter
    clone = converter(function)
    if not converter.has_made(clone.__code__):
        return None
    if capture := active_capture():
        capture.converted.add(id(function))
        if clone is not function:
            capture.assumptions.codes[id(function.__code__)] = function.__code__
        for name in ("__defaults__", "__kwdefaults__") if takes_defaults else ():
            if getattr(function, name) and capture.reads.is_outer(function):
                defaults = capture.reads.items(
                    load_slot(function, name, f"{function.__name__}.{name}")
                )
                if defaults is not getattr(clone, name):
                    clone = _copy(clone) if clone is function else clone
                    setattr(clone, name, defaults)
    return clone


def _copy(function: FunctionType) -> FunctionType:
    parts = function.__code__, function.__globals__, None, function.__defaults__
    copy = FunctionType(*parts, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def special_method(value: Any, name: str) -> Callable[..., Any] | None:
    """An object's special method, bound and converted, or None unless the user wrote it."""
    kind, capture = type(value), active_capture()
    if capture is None or not is_users(kind.__module__):
        return None
    if not is_users_function(member := class_member(kind, name)):
        return None
    if (clone := converted(member)) is None:
        deep_guards.guard_reachable(capture, [member, value], frozenset())
    return MethodType(clone or member, value)
