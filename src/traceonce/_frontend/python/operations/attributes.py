"""Getting, setting and deleting attributes as Python does, with each step recorded or converted."""

from __future__ import annotations

import functools
import sys
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from traceonce._errors import Unsupported
from traceonce._frontend.capture import deep_guards
from traceonce._frontend.capture.classify import OUTPUT_PACKAGES, is_plain, is_users_function
from traceonce._frontend.capture.context import Capture, active_capture
from traceonce._frontend.capture.slots import UNBOUND, ObjectSlot, own_dict
from traceonce._frontend.capture.snapshots import is_generator
from traceonce._frontend.python.calls.dispatch import callee
from traceonce._frontend.python.calls.opaque import call_opaque
from traceonce._frontend.python.containers.optionals import OneOf
from traceonce._frontend.python.staging import choices
from traceonce._frontend.python.staging.lazy_init import lazy_init
from traceonce._frontend.python.values import arrays, reading
from traceonce._frontend.python.values.constants import concretize, is_constant
from traceonce._frontend.python.values.members import class_member, native_attribute
from traceonce._frontend.tracer import maybe_array
from traceonce._frontend.tracer.protocols import ARRAY_HOLDERS, BaseModule, BaseVariable
from traceonce._frontend.tracer.recording import streams
from traceonce._frontend.tracer.tracer import Tracer, holds_tracer, refusal
from traceonce._numpy.registry import proxy_for
from traceonce._user_code import is_fixed, is_ours, is_users, package_of

_NATIVE = frozenset({int, float, complex, str, bytes, list, tuple, dict, set, np.ndarray, np.ufunc})
_GENERATOR_STATE = frozenset({"bit_generator", "_bit_generator", "state", "gauss_next", "seed_seq"})
_CONSTANT_PACKAGES = frozenset({"numpy", "scipy", "math", "cmath", "traceonce"})


def get_attribute(owner: Any, name: str) -> Any:
    """Python's `owner.name`."""
    kind, capture = type(owner), active_capture()
    if kind is Tracer:
        return _of_tracer(owner, name)
    if kind is OneOf:
        return choices.switch_on(owner, lambda option: get_attribute(option, name))
    if capture is None or kind in _NATIVE or _is_our_own(kind):
        return getattr(owner, name)
    if kind in ARRAY_HOLDERS and name not in vars(owner) and holds_tracer(owner):
        return getattr(proxy_for(owner), name)
    if is_generator(owner) and name in _GENERATOR_STATE:
        if capture.reads.is_outer(owner):
            raise refusal(f"this reads the {name} of a random generator. Do that outside")
        streams().expect_current([owner])
    if issubclass(kind, ModuleType):
        return _of_module(capture, owner, name)
    if issubclass(kind, type):
        member = (
            class_member(owner, name) if name[:2] != "__" or is_users(owner.__module__) else UNBOUND
        )
        is_native = member is UNBOUND or hasattr(vars(type).get(name), "__set__")
        return getattr(owner, name) if is_native else _bound(capture, member, None, owner, name)
    if kind is super:
        instance, start = owner.__self__, owner.__self_class__
        member = class_member(start, name, after=owner.__thisclass__)
        if member is UNBOUND:
            return getattr(owner, name)
        return _bound(capture, member, None if instance is start else instance, start, name)
    try:
        if "__getattribute__" in _overridden(kind):
            return callee(class_member(kind, "__getattribute__"))(owner, name)
        return get_from_instance(owner, name)
    except AttributeError:
        if (fallback := class_member(kind, "__getattr__")) is UNBOUND:
            raise
    return callee(fallback.__get__(owner, kind))(name)


def _is_our_own(kind: type[Any]) -> bool:
    """Whether a class is ours, and not of the sort on which users keep their settings."""
    if not is_ours(kind.__module__) or issubclass(kind, BaseModule | BaseVariable):
        return False
    return not hasattr(kind, "__dataclass_fields__")


def _overridden(kind: type[Any]) -> set[str]:
    return {name for base in kind.__mro__ if is_users(base.__module__) for name in vars(base)}


def _of_tracer(owner: Tracer, name: str) -> Any:
    if name == "__class__":
        maybe_array.expect_array_for_query(owner)
    if name[:2] == "__" and name != "__class__" and not hasattr(owner.__class__, name):
        raise AttributeError(f"'{owner.__class__.__name__}' object has no attribute '{name}'")
    try:
        return getattr(owner, name)
    except Unsupported:
        if not is_constant(owner):
            raise
    plain = concretize(owner, "")
    if isinstance(plain, np.ndarray):
        plain.flags.writeable = False
    return getattr(plain, name)


def _of_module(capture: Capture, module: ModuleType, name: str) -> Any:
    if is_fixed(module.__name__):
        try:
            value = getattr(module, name)
        except AttributeError:
            capture.assumptions.note_member(module, name)
            raise
        is_stream = module is sys and name.startswith("std")
        is_code = callable(value) or isinstance(value, ModuleType)
        if is_code or is_stream or package_of(module.__name__) in _CONSTANT_PACKAGES:
            capture.assumptions.note_member(module, name)
            return value
    capture.reads.pin(module, module.__name__)
    value = capture.reads.load(
        ObjectSlot(vars(module), name, f"{capture.reads.label(module)}.{name}")
    )
    if value is not UNBOUND:
        return value
    return (
        callee(vars(module)["__getattr__"])(name)
        if "__getattr__" in vars(module)
        else getattr(module, name)
    )


def _label(capture: Capture, owner: Any) -> str:
    known = capture.reads.origin(owner)
    return known.source.label if known else type(owner).__name__


def get_from_instance(owner: Any, name: str) -> Any:
    """`object.__getattribute__`."""
    kind, capture = type(owner), active_capture()
    assert capture is not None
    own, label = own_dict(owner), _label(capture, owner)
    is_there = own is not None and name in own
    member = _inherited(kind, name)
    if not _is_data_descriptor(member) and own is not None:
        value = capture.reads.load(ObjectSlot(own, name, f"{label}.{name}"))
        if is_there:
            return value
    if (member := class_member(kind, name, label)) is UNBOUND:
        raise AttributeError(
            f"'{kind.__name__}' object has no attribute '{name}'", name=name, obj=owner
        )
    return _bound(capture, member, owner, kind, name)


def _inherited(kind: type[Any], name: str) -> Any:
    """A member of a class, without a guard."""
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), UNBOUND)


def _is_data_descriptor(member: Any) -> bool:
    return hasattr(type(member), "__set__") or hasattr(type(member), "__delete__")


def _bound(capture: Capture, member: Any, instance: Any, kind: type[Any], name: str) -> Any:
    """The descriptor protocol. `instance` is None for an attribute of the class itself."""
    descriptor = type(member)
    if descriptor is staticmethod:
        return native_attribute(member, "__func__")
    if descriptor is classmethod:
        return MethodType(native_attribute(member, "__func__"), kind)
    if is_users_function(getattr(descriptor, "__get__", None)):
        return callee(class_member(descriptor, "__get__"))(member, instance, kind)
    if not hasattr(descriptor, "__get__") or descriptor is Tracer:
        return member
    if instance is None or descriptor is FunctionType:
        return member.__get__(instance, kind)
    if descriptor is property:
        return arrays.trace_result(callee(MethodType(native_attribute(member, "fget"), instance))())
    if descriptor is functools.cached_property:
        return _cached(capture, member, instance, name)
    if descriptor is MemberDescriptorType:
        slot = ObjectSlot(instance, name, f"{_label(capture, instance)}.{name}")
        value = capture.reads.load(slot)
        return member.__get__(instance, kind) if value is UNBOUND else value
    if is_ours(descriptor.__module__):
        deep_guards.pass_to_library(capture, [member] if callable(member) else [instance])
    elif isinstance(instance, tuple):
        instance = capture.reads.items(instance)
    elif not callable(member) and name[:2] != "__" and capture.reads.is_outer(instance):
        deep_guards.guard_reachable(capture, [instance], frozenset())
    return member.__get__(instance, kind)


def _cached(capture: Capture, member: Any, instance: Any, name: str) -> Any:
    slot = ObjectSlot(vars(instance), name, f"{_label(capture, instance)}.{name}")

    def fill() -> None:
        capture.store(
            slot,
            arrays.trace_result(callee(MethodType(native_attribute(member, "func"), instance))()),
        )

    lazy_init(lambda: not capture.reads.has(slot.holder, name), fill)
    return capture.reads.load(slot)


def set_attribute(owner: Any, name: str, value: Any) -> None:
    """Python's `owner.name = value`, or its `del` if the value is `UNBOUND`."""
    kind, capture = type(owner), active_capture()
    method, given = ("__delattr__", ()) if value is UNBOUND else ("__setattr__", (value,))
    if kind is OneOf:
        choices.switch_on(owner, lambda option: set_attribute(option, name, value))
    elif capture is None or kind is Tracer or _is_our_own(kind):
        getattr(kind, method)(owner, name, *reading.read_all(given))
    elif isinstance(member := class_member(kind, method), FunctionType):
        callee(MethodType(member, owner))(name, *given)
    elif getattr(member, "__name__", None) == method:
        set_on_instance(owner, name, value)
    else:  # Such as `__setattr__ = dict.__setitem__`.
        callee(member.__get__(owner, kind))(name, *given)


def slot_for(capture: Capture, owner: Any, name: str) -> ObjectSlot | None:
    """Where an attribute lies, if assigning it runs no code."""
    kind, label = type(owner), f"{_label(capture, owner)}.{name}"
    if issubclass(kind, type):
        return ObjectSlot(owner, name, f"{owner.__name__}.{name}")
    if issubclass(kind, ModuleType):
        capture.reads.pin(owner, owner.__name__)
    member, own = _inherited(kind, name), own_dict(owner)
    if type(member) is MemberDescriptorType:
        return ObjectSlot(owner, name, label)
    return None if own is None or _is_data_descriptor(member) else ObjectSlot(own, name, label)


def set_on_instance(owner: Any, name: str, value: Any) -> None:
    """`object.__setattr__`."""
    kind, capture = type(owner), active_capture()
    assert capture is not None
    given = () if value is UNBOUND else (value,)
    if (slot := slot_for(capture, owner, name)) is not None:
        if package_of(kind.__module__) in OUTPUT_PACKAGES:
            capture.prefer_python(f"this changes `{slot.label}`. Do that outside the function")
        if value is UNBOUND and capture.reads.load(slot) is UNBOUND:
            raise AttributeError(name)
        capture.store(slot, value)
        return
    member = class_member(kind, name)
    if type(member) is property and (
        function := native_attribute(member, "fset" if given else "fdel")
    ):
        callee(MethodType(function, owner))(*given)
    elif is_users(type(member).__module__) and _is_data_descriptor(member):
        callee(class_member(type(member), "__set__" if given else "__delete__"))(
            member, owner, *given
        )
    elif kind is np.ndarray and (capture.reads.arrays_behind(owner) or holds_tracer(given)):
        raise refusal(f"this sets the {name} of an array that the function did not make")
    elif is_plain(kind) or kind is FunctionType:
        (setattr if given else delattr)(owner, name, *given)
    else:
        call_opaque(capture, setattr if given else delattr, (owner, name, *given), {}, is_pure=True)
