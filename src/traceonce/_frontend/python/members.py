"""Finds the members of classes as Python does, and the converted form of the user's functions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from traceonce._frontend.capture import exposure
from traceonce._frontend.capture.context import active_capture
from traceonce._frontend.capture.reach import is_users_function
from traceonce._frontend.capture.slots import UNBOUND, Slot
from traceonce._frontend.python.syntax.converter import Converter
from traceonce._user_code import is_users


@functools.cache
def converter() -> Converter:
    from traceonce._frontend.python.hooks import CONVERTER  # Converted code calls this module.

    return CONVERTER


def load(holder: Any, key: Any, label: str) -> Any:
    """What a slot holds, with the read recorded. It may be `UNBOUND`."""
    slot, capture = Slot(holder, key, label), active_capture()
    return capture.reads.load(slot) if capture else slot.get()


def part_of(wrapper: Any, name: str) -> Any:
    """A native attribute, such as a method's `__self__`."""
    capture = active_capture()
    return load(wrapper, name, capture.reads.label(wrapper) if capture else "")


def class_member(kind: type[Any], name: str, label: str = "", after: Any = None) -> Any:
    """What a class or one of its bases defines under a name, or `UNBOUND`.

    `label` is that of an instance. The search starts `after` a base, as it does for `super()`.
    """
    bases = kind.__mro__[kind.__mro__.index(after) + 1 :] if after else kind.__mro__
    for base in bases:
        member = vars(base).get(name, UNBOUND)
        if is_users(base.__module__):
            is_data = label and member is not UNBOUND and not hasattr(type(member), "__get__")
            member = load(base, name, f"{label if is_data else base.__name__}.{name}")
        if member is not UNBOUND:
            return member
    return UNBOUND


def converted(function: FunctionType, *, takes_defaults: bool = True) -> FunctionType | None:
    """A function whose code calls the hooks, or None if it has no source."""
    twin = converter()(function)
    if not converter().has_made(twin.__code__):
        return None
    if capture := active_capture():
        capture.converted.add(id(function))
        for name in ("__defaults__", "__kwdefaults__") if takes_defaults else ():
            if getattr(function, name) and capture.reads.is_outer(function):
                defaults = capture.reads.items(load(function, name, f"{function.__name__}.{name}"))
                if defaults is not getattr(twin, name):
                    twin = _copy(twin) if twin is function else twin
                    setattr(twin, name, defaults)
    return twin


def _copy(function: FunctionType) -> FunctionType:
    parts = function.__code__, function.__globals__, None, function.__defaults__
    copy = FunctionType(*parts, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def special(value: Any, name: str) -> Callable[..., Any] | None:
    """The user's own special method of an object, bound and converted. None if there is none."""
    kind, capture = type(value), active_capture()
    if capture is None or not is_users(kind.__module__):
        return None
    if not is_users_function(member := class_member(kind, name)):
        return None
    if (twin := converted(member)) is None:
        exposure.expose(capture, [member, value], frozenset())
    return MethodType(twin or member, value)
