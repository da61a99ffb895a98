"""Replaces proxies, where values leave converted code for code that does not understand them.

The `as_` functions each give the replacement for one kind of receiver.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from traceonce._frontend.python.containers import lists
from traceonce._frontend.python.containers.copies import copy_tracker
from traceonce._frontend.python.containers.lists import ListInput
from traceonce._frontend.python.containers.optionals import OneOf, TracedOptional
from traceonce._frontend.python.containers.sequences import TracedRange
from traceonce._frontend.python.state.conversion import current_conversion
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.protocols import Stackable

Replace = Callable[[Any], Any]


def is_container_proxy(value: Any) -> bool:
    """Whether a value is one of this folder's proxies."""
    return issubclass(type(value), Stackable | TracedOptional | OneOf)


def replace_proxies(value: Any, replace: Replace) -> Any:
    """A nest with `replace` applied to each proxy in it. A nest that has none is not copied."""
    if not current_conversion().has_proxies:
        return value
    if isinstance(value := lists.current(value), Stackable | TracedOptional | OneOf):
        return replace(value)
    copy_tracker().note_use(value)
    kind = type(value)
    is_nest = issubclass(kind, tuple | list | dict) or nests.is_record(kind)
    if not is_nest or (parts := nests.children_of(value)) is None:
        return value
    new = [replace_proxies(part, replace) for part in parts.values()]
    return (
        value if all(map(operator.is_, new, parts.values())) else nests.assemble(kind, parts, new)
    )


def as_sequence(value: Any) -> Any:
    """For the standard library, which can take a traced list or range for a sequence."""
    return (
        replace_proxies(value.unwrap(), as_sequence) if isinstance(value, TracedOptional) else value
    )


def as_array(value: Any) -> Any:
    """For NumPy's functions."""
    if type(value) is OneOf:
        raise value.refusal()
    return (
        replace_proxies(value.unwrap(), as_array)
        if isinstance(value, TracedOptional)
        else value.stacked()
    )


def as_plain(value: Any) -> Any:
    """For code that needs Python's own lists and ranges, whose lengths must then be known."""
    if type(value) is OneOf:
        raise value.refusal()
    if type(value) is ListInput and value.arrays[0].dtype.hasobject:
        return value
    if isinstance(value, TracedRange):
        return value.plain()
    return replace_proxies(
        value.unwrap() if isinstance(value, TracedOptional) else value.items(), as_plain
    )


def as_result(value: Any) -> Any:
    """For the caller of a compiled function, which rebuilds the value after each run."""
    if type(value) is OneOf:
        return nests.ChosenOption(value.position, value.options)
    if isinstance(value, TracedOptional) and value.otherwise is None:
        return nests.ChosenOption(value.is_present, (None, replace_proxies(value.value, as_result)))
    return value.as_result() if isinstance(value, lists.ListView) else as_plain(value)
