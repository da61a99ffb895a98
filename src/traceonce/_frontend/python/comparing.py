"""`is`, `in`, and the comparisons of containers, which Python makes item by item."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from traceonce._frontend.capture.context import active_capture
from traceonce._frontend.capture.reads import CONTAINERS
from traceonce._frontend.python import choices, iteration, members, operators
from traceonce._frontend.python.calls import callee
from traceonce._frontend.python.containers import lists
from traceonce._frontend.python.containers.optionals import OneOf, Partial
from traceonce._frontend.python.containers.resolving import as_it_is, resolved
from traceonce._frontend.python.containers.sequences import TracedRange, numbers_in
from traceonce._frontend.python.session import active_session
from traceonce._frontend.python.statements.branches import all_hold, any_holds, decide, not_, select
from traceonce._frontend.tracer.protocols import Stacked
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import Kind, Tracer, holds_tracer, is_view, storage_of, wrap


def is_(first: Any, second: Any) -> Any:
    for one, other in ((first, second), (second, first)):
        if type(one) is Partial:
            return not_(one.is_present) if other is None else is_(one.unwrap(), other)
        if type(one) is OneOf:
            return choices.among(one, functools.partial(is_, other))
        if type(one) is Tracer and type(other) is bool and one.__class__ is bool:
            return one if other else not_(one)
    if first is not second and type(first) is type(second) is Tracer:
        alias = recording().aliases.of(storage_of(first)).get(storage_of(second))
        if alias and alias.is_whole and not (is_view(first) or is_view(second)):
            return wrap(alias.when, Kind.PYTHON)
    _tell_apart(first, second)
    if first is None or second is None or (capture := active_capture()) is None:
        return first is second
    capture.reads.compares_identity = True
    return capture.reads.are_identical(first, second)


def _tell_apart(first: Any, second: Any) -> None:
    if first is not second and (current := active_session()) and current.twins:
        current.twins.tell_apart(first, second)


def _varies(value: Any) -> bool:
    """Whether it is traced or one of several, or is a list or a tuple that holds such a value."""
    if type(value) in (tuple, list):
        return any(map(_varies, value))
    return type(value) in (OneOf, Partial) or holds_tracer(value)


def contains(item: Any, container: Any) -> Any:
    """Python's `in`."""
    if type(container) is OneOf:
        return choices.among(container, functools.partial(contains, item))
    if type(item) is OneOf:
        return choices.among(item, lambda option: contains(option, container))
    if (capture := active_capture()) is None:
        return item in container
    if method := members.special(container, "__contains__"):
        return decide(method(item))
    if isinstance(container, dict) and not holds_tracer(item):
        return capture.reads.has(container, iteration.key(item))
    if isinstance(container, dict | set | frozenset):
        item = iteration.key(item)
    elif not isinstance(container, (*CONTAINERS, Iterator)) and not operators.is_native(container):
        return callee(operator.contains)(container, item)
    container, capture.reads.compares_identity = iteration.iterated(container), True
    if isinstance(container, TracedRange) and isinstance(item, int | np.integer):
        return decide(container.holds(item))
    if isinstance(container, Stacked) and (vector := numbers_in(container)) is not None:
        container = vector
    if isinstance(container, np.ndarray) and holds_tracer([item, container]):
        return decide(np.any(container == item))
    if type(container) is range and isinstance(item, Tracer):
        return contains(item, TracedRange(container.start, container.stop, container.step))
    if choices.is_key_of_few(item, container):
        container = list(container)
    is_plain = type(container) in (tuple, list, set, frozenset)
    has_objects = is_plain and any(map(operators.has_methods, [item, *container]))
    if not (has_objects and type(container) in (tuple, list)):
        item, container = iteration.read((item, container))
    if not is_plain or not (
        _varies([item, container]) or (has_objects and type(container) in (tuple, list))
    ):
        for each in container if is_plain and _goes_by_identity(item) else ():
            _tell_apart(item, each)
        return item in container
    found = False
    for each in container:
        found = any_holds(found, lambda: _is_or_equals(each, item))  # noqa: B023
    return found


def _is_or_equals(first: Any, second: Any) -> Any:
    return first is second or equal(first, second)


def _goes_by_identity(value: Any) -> bool:
    kind: Any = type(value)
    return kind.__eq__ is object.__eq__


def equal(first: Any, second: Any) -> Any:
    """Python's `==`."""
    if active_session() is None or (type(first) is Tracer and type(second) in (Tracer, int, float)):
        return first == second
    for one, other in ((first, second), (second, first)):
        if type(one) is Partial:
            return select(
                one.is_present,
                functools.partial(equal, one.value, other),
                functools.partial(equal, None, other),
            )
    first, second = lists.current(first), lists.current(second)
    if not _are_alike(first, second):
        return _compare("eq", first, second)
    first, second = iteration.iterated(first), iteration.iterated(second)
    if not _varies([first, second]) and not any(map(operators.has_methods, [*first, *second])):
        return _compare("eq", first, second)
    if len(first) != len(second):
        return False
    pairs = (pair for pair in zip(first, second, strict=True) if pair[0] is not pair[1])
    return all_hold(True, *(functools.partial(equal, *pair) for pair in pairs))


def unequal(first: Any, second: Any) -> Any:
    if _are_alike(first, second) or Partial in (type(first), type(second)):
        return not_(equal(first, second))
    return _compare("ne", first, second) if active_session() else first != second


def _compare(name: str, first: Any, second: Any) -> Any:
    if (
        type(first) is not OneOf
        and type(second) is not OneOf
        and _goes_by_identity(first)
        and _goes_by_identity(second)
    ):
        outcome = NotImplemented
    else:
        outcome = operators.binary(name, *resolved((first, second), as_it_is))
    if outcome is not NotImplemented:
        return outcome
    return is_(first, second) if name == "eq" else not_(is_(first, second))


def _are_alike(first: Any, second: Any) -> bool:
    return type(first) in (tuple, list) and type(first) is type(second)


def ordered(name: str, first: Any, second: Any) -> Any:
    """`<` or one of its kin. Tuples are compared by their first items that differ."""
    are_tuples = isinstance(first, tuple) and isinstance(second, tuple) and first and second
    if not are_tuples or members.special(first, f"__{name}__") or not _varies([*first, *second]):
        return operators.binary(name, first, second)
    return select(
        _is_or_equals(first[0], second[0]),
        lambda: ordered(name, first[1:], second[1:]),
        lambda: ordered(name, first[0], second[0]),
    )
