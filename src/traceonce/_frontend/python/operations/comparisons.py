"""`is`, `in`, and the comparisons of containers, which Python makes item by item."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from traceonce._frontend.capture.classify import CONTAINERS
from traceonce._frontend.capture.context import active_capture
from traceonce._frontend.capture.guards import is_atom
from traceonce._frontend.python.calls.dispatch import callee
from traceonce._frontend.python.containers import lists
from traceonce._frontend.python.containers.copies import copy_tracker
from traceonce._frontend.python.containers.optionals import OneOf, TracedOptional
from traceonce._frontend.python.containers.proxies import as_sequence, replace_proxies
from traceonce._frontend.python.containers.sequences import TracedRange, as_vector
from traceonce._frontend.python.operations import operators
from traceonce._frontend.python.staging import choices
from traceonce._frontend.python.staging.branches import all_true, any_true, not_, select, to_bool
from traceonce._frontend.python.state.conversion import active_conversion
from traceonce._frontend.python.values import members, reading
from traceonce._frontend.tracer.protocols import Stackable
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import Kind, Tracer, holds_tracer, is_view, storage_of, wrap


def is_(first: Any, second: Any) -> Any:
    for one, other in ((first, second), (second, first)):
        if type(one) is TracedOptional:
            return not_(one.is_present) if other is None else is_(one.unwrap(), other)
        if type(one) is OneOf:
            return choices.switch_on(one, functools.partial(is_, other))
        if type(one) is Tracer and type(other) is bool and one.__class__ is bool:
            return one if other else not_(one)
    if first is not second and type(first) is type(second) is Tracer:
        alias = recording().aliases.of(storage_of(first)).get(storage_of(second))
        if alias and alias.is_whole and not (is_view(first) or is_view(second)):
            return wrap(alias.when, Kind.PYTHON)
    _expect_not_copies(first, second)
    if first is None or second is None or (capture := active_capture()) is None:
        return first is second
    capture.reads.compares_identity = True
    return capture.reads.are_identical(first, second)


def _expect_not_copies(first: Any, second: Any) -> None:
    if first is not second and active_conversion() and (copies := copy_tracker()):
        copies.expect_not_copies(first, second)


def _varies(value: Any) -> bool:
    """Whether a value is traced or a proxy, or is a list or a tuple that holds such a value."""
    if type(value) in (tuple, list):
        return any(map(_varies, value))
    return type(value) in (OneOf, TracedOptional) or holds_tracer(value)


def contains(item: Any, container: Any) -> Any:
    """Python's `in`."""
    if type(container) is OneOf:
        return choices.switch_on(container, functools.partial(contains, item))
    if type(item) is OneOf:
        return choices.switch_on(item, lambda option: contains(option, container))
    if (capture := active_capture()) is None:
        return item in container
    if method := members.special_method(container, "__contains__"):
        return to_bool(method(item))
    if issubclass(type(container), dict) and not holds_tracer(item):
        return capture.reads.has(container, reading.read_key(item))
    if type(container) in (set, frozenset) and type(item) is str and all(map(is_atom, container)):
        return item in capture.reads.items(container)  # Its order does not matter.
    if isinstance(container, dict | set | frozenset):
        item = reading.read_key(item)
    elif not isinstance(container, (*CONTAINERS, Iterator)) and not operators.is_native(container):
        return callee(operator.contains)(container, item)
    container, capture.reads.compares_identity = reading.read_items(container), True
    if isinstance(container, TracedRange) and isinstance(item, int | np.integer):
        return to_bool(container.holds(item))
    if isinstance(container, Stackable) and (vector := as_vector(container)) is not None:
        container = vector
    if isinstance(container, np.ndarray) and holds_tracer([item, container]):
        return to_bool(np.any(container == item))
    if type(container) is range and isinstance(item, Tracer):
        return contains(item, TracedRange(container.start, container.stop, container.step))
    if choices.can_switch_on_key(item, container):
        container = list(container)
    is_plain = type(container) in (tuple, list, set, frozenset)
    has_objects = is_plain and any(map(operators.has_methods, [item, *container]))
    if not (has_objects and type(container) in (tuple, list)):
        item, container = reading.read_all((item, container))
    if not is_plain or not (
        _varies([item, container]) or (has_objects and type(container) in (tuple, list))
    ):
        for each in container if is_plain and _goes_by_identity(item) else ():
            _expect_not_copies(item, each)
        return item in container
    found = False
    for each in container:
        found = any_true(found, lambda: _is_or_equals(each, item))  # noqa: B023
    return found


def _is_or_equals(first: Any, second: Any) -> Any:
    return first is second or equal(first, second)


def _goes_by_identity(value: Any) -> bool:
    kind: Any = type(value)
    return kind.__eq__ is object.__eq__


def equal(first: Any, second: Any) -> Any:
    """Python's `==`."""
    if active_conversion() is None or (
        type(first) is Tracer and type(second) in (Tracer, int, float)
    ):
        return first == second
    for one, other in ((first, second), (second, first)):
        if type(one) is TracedOptional:
            return select(
                one.is_present,
                functools.partial(equal, one.value, other),
                functools.partial(equal, None, other),
            )
    first, second = lists.current(first), lists.current(second)
    if not _are_alike(first, second):
        return _compare("eq", first, second)
    first, second = reading.read_items(first), reading.read_items(second)
    if not _varies([first, second]) and not any(map(operators.has_methods, [*first, *second])):
        return _compare("eq", first, second)
    if len(first) != len(second):
        return False
    pairs = (pair for pair in zip(first, second, strict=True) if pair[0] is not pair[1])
    return all_true(True, *(functools.partial(equal, *pair) for pair in pairs))


def unequal(first: Any, second: Any) -> Any:
    if _are_alike(first, second) or TracedOptional in (type(first), type(second)):
        return not_(equal(first, second))
    return _compare("ne", first, second) if active_conversion() else first != second


def _compare(name: str, first: Any, second: Any) -> Any:
    if (
        type(first) is not OneOf
        and type(second) is not OneOf
        and _goes_by_identity(first)
        and _goes_by_identity(second)
    ):
        outcome = NotImplemented
    else:
        outcome = operators.binary(name, *replace_proxies((first, second), as_sequence))
    if outcome is not NotImplemented:
        return outcome
    return is_(first, second) if name == "eq" else not_(is_(first, second))


def _are_alike(first: Any, second: Any) -> bool:
    return type(first) in (tuple, list) and type(first) is type(second)


def ordered(name: str, first: Any, second: Any) -> Any:
    """`<`, `<=`, `>` or `>=`. Tuples are compared by their first items that differ."""
    are_tuples = isinstance(first, tuple) and isinstance(second, tuple) and first and second
    if (
        not are_tuples
        or members.special_method(first, f"__{name}__")
        or not _varies([*first, *second])
    ):
        return operators.binary(name, first, second)
    return select(
        _is_or_equals(first[0], second[0]),
        lambda: ordered(name, first[1:], second[1:]),
        lambda: ordered(name, first[0], second[0]),
    )
