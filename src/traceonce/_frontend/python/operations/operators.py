"""Python's operators, with the user's operator methods converted."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from traceonce._frontend.capture.classify import CONTAINERS, is_users_function
from traceonce._frontend.capture.context import active_capture, current_capture
from traceonce._frontend.capture.slots import UNBOUND
from traceonce._frontend.python.calls.dispatch import callee
from traceonce._frontend.python.calls.opaque import call_opaque
from traceonce._frontend.python.values import arrays, reading, union_types
from traceonce._frontend.python.values.members import class_member
from traceonce._frontend.tracer.tracer import Kind, Tracer, holds_tracer, kind_of, refusal
from traceonce._numpy.registry import proxy_for, proxy_if_traced, unboxing_for
from traceonce._user_code import is_ours, is_users

_NUMBERS = frozenset({Tracer, int, float, bool, complex, np.float64, np.int64})
_MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}


def binary(name: str, left: Any, right: Any) -> Any:
    """Apply a binary operator. `name` is that of its special method, without the underscores."""
    native = getattr(operator, f"__{name}__")
    if active_capture() is None:
        return native(left, right)
    if type(left) in _NUMBERS and type(right) in _NUMBERS:
        return (
            union_types.apply_operator(native, left, right)
            if union_types.unions()
            else native(left, right)
        )
    if has_methods(left) or has_methods(right):
        return _dispatch(name, left, right)
    if name in ("add", "mul", "or") and not any(map(_is_array, (left, right))):
        left, right = reading.read_items(left), reading.read_items(right)
    else:
        left, right = reading.read_all(left), reading.read_all(right)
    if is_native(left) and is_native(right):
        result = native(left, right)
        return arrays.note_result(result) if type(result) is np.ndarray else result
    return _by_library(name, left, right)


def has_methods(value: Any) -> bool:
    """Whether a value is an instance of a class of the user's."""
    return is_users(type(value).__module__) and not isinstance(value, type)


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic)


def is_native(value: Any) -> bool:
    """Whether a value's operators are Python's, NumPy's or ours, and so can simply be run."""
    kind = type(value)
    return (
        kind.__module__ in ("builtins", "numpy")
        or is_ours(kind.__module__)
        or issubclass(kind, CONTAINERS)
    )


def _attempts(name: str, left: Any, right: Any) -> list[tuple[Any, str, Any]]:
    """Each operand with its method and the other operand, in the order in which Python asks."""
    attempts = [
        (left, f"__{name}__", right),
        (right, f"__{_MIRRORED.get(name, 'r' + name)}__", left),
    ]
    if type(left) is type(right):
        return attempts if name in _MIRRORED else attempts[:1]
    method = attempts[1][1]
    is_overridden = getattr(type(right), method, None) is not getattr(type(left), method, None)
    goes_first = issubclass(type(right), type(left)) and (is_overridden or name in _MIRRORED)
    return attempts[::-1] if goes_first else attempts


def _dispatch(name: str, left: Any, right: Any) -> Any:
    if _is_array(left) and not _defers_to(left, right):
        if (
            not hasattr(right, "__array__")
            and not isinstance(right, CONTAINERS)
            and holds_tracer(left)
        ):
            raise refusal(
                f"NumPy would apply this operator to each element and the {type(right).__name__}. "
                "Give that class `__array_ufunc__ = None`, or swap the operands"
            )
        return arrays.note_result(getattr(operator, f"__{name}__")(left, reading.read_all(right)))
    for owner, method, other in _attempts(name, left, right):
        if not has_methods(owner) and (type(owner) in _NUMBERS or _is_array(owner)):
            continue
        member = class_member(type(owner), method)
        if member is vars(object)["__ne__"] and is_users_function(
            class_member(type(owner), "__eq__")
        ):
            result = callee(owner.__eq__)(other)
            result = result if result is NotImplemented else result ^ True
        elif member is UNBOUND or member is vars(object).get(method):
            continue
        else:
            result = callee(member.__get__(owner, type(owner)))(other)
        if result is not NotImplemented:
            return result
    if name in ("eq", "ne"):
        return NotImplemented
    kinds = " and ".join(repr(each.__class__.__name__) for each in (left, right))
    raise TypeError(f"unsupported operand type(s) for {name}: {kinds}")


def _defers_to(array: Any, other: Any) -> bool:
    """Whether NumPy leaves an operator to the reflected method of its other operand."""
    if getattr(type(other), "__array_ufunc__", False) is None or hasattr(
        other, "__array_priority__"
    ):
        return True
    # It takes a scalar and an object for two objects, which comes to the same.
    is_sequence = hasattr(other, "__len__") and hasattr(other, "__getitem__")
    return kind_of(array) is not Kind.ARRAY and not is_sequence and not hasattr(other, "__array__")


def _by_library(name: str, left: Any, right: Any) -> Any:
    """Apply an operator to a library's object, such as a fraction or a sparse matrix."""
    native = getattr(operator, f"__{name}__")

    def opaque(*operands: Any) -> Any:
        return call_opaque(current_capture(), native, operands, {}, is_pure=True)

    if not holds_tracer([left, right]):
        return opaque(left, right)
    for own, other in ((left, right), (right, left)):
        if type(other) is Tracer and unboxing_for(own) and arrays.are_constant((vars(own), other)):
            return arrays.call_on_values(opaque, (left, right), {})
    left, right = map(proxy_for, (left, right))
    for owner, method, other in _attempts(name, left, right):
        if hasattr(type(owner), method):
            bound = getattr(owner, method)
            result = (bound if is_native(owner) else callee(bound))(other)
            if result is not NotImplemented:
                return result
    return getattr(operator, f"__{name}__")(left, right)


def unary(name: str, operand: Any) -> Any:
    method = f"__{name}__"
    if active_capture() is None:
        return getattr(operator, method)(operand)
    if type(operand) in _NUMBERS:
        return union_types.apply_operator(getattr(operator, method), operand)
    if is_native(operand := proxy_if_traced(operand)) and not has_methods(operand):
        return arrays.note_result(getattr(operator, method)(reading.read_all(operand)))
    if (member := class_member(type(operand), method)) is UNBOUND:
        return getattr(operator, method)(operand)
    return callee(member.__get__(operand, type(operand)))()


def in_place(name: str, left: Any, right: Any) -> Any:
    """What `left += right`, or the like, assigns."""
    kind, method = type(left), f"__i{name}__"
    native = getattr(operator, method)
    if (
        kind is Tracer and type(right) in _NUMBERS and kind_of(left) is Kind.ARRAY
    ) or active_capture() is None:
        return native(left, right)
    if kind is np.ndarray:
        if not arrays.are_constant(right := reading.read_all(right)):
            return native(arrays.protected_copy(left), right)
        return arrays.write_constants(
            left, lambda: arrays.call_on_values(native, (left, right), {})
        )
    is_mutable = kind_of(left) is Kind.ARRAY if kind is Tracer else hasattr(kind, method)
    if is_mutable and is_ours(kind.__module__) and not has_methods(right):
        return native(left, reading.read_all(right))
    if (
        is_mutable
        and kind is not Tracer
        and not (kind is list and _is_array(right) and name == "mul")
    ):
        result = callee(class_member(kind, method).__get__(left, kind))(right)
        if result is not NotImplemented:
            return result
    return binary(name, left, right)
