"""Replaces the objects that only converted code understands, where values leave for other code."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from traceonce._frontend.python.containers import lists
from traceonce._frontend.python.containers.list_inputs import ListInput
from traceonce._frontend.python.containers.optionals import OneOf, Partial
from traceonce._frontend.python.containers.sequences import TracedRange
from traceonce._frontend.python.session import session
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.protocols import Stacked

Replace = Callable[[Any], Any]


def resolved(value: Any, replace: Replace) -> Any:
    """A nest in which each such object is replaced. A nest that has none is not copied."""
    if not session().has_stand_ins:
        return value
    if isinstance(value := lists.current(value), Stacked | Partial | OneOf):
        return replace(value)
    session().twins.look_at(value)
    kind = type(value)
    is_nest = issubclass(kind, tuple | list | dict) or hasattr(kind, "__dataclass_fields__")
    if not is_nest or (parts := nests.children_of(value)) is None:
        return value
    new = [resolved(part, replace) for part in parts.values()]
    return (
        value if all(map(operator.is_, new, parts.values())) else nests.assemble(kind, parts, new)
    )


def as_it_is(value: Any) -> Any:
    """The standard library can take a traced list or range for a sequence."""
    return resolved(value.unwrap(), as_it_is) if isinstance(value, Partial) else value


def as_array(value: Any) -> Any:
    if type(value) is OneOf:
        raise value.refusal()
    return resolved(value.unwrap(), as_array) if isinstance(value, Partial) else value.stacked()


def as_plain(value: Any) -> Any:
    if type(value) is OneOf:
        raise value.refusal()
    if type(value) is ListInput and value.arrays[0].dtype.hasobject:
        return value
    if isinstance(value, TracedRange):
        return value.plain()
    return resolved(value.unwrap() if isinstance(value, Partial) else value.items(), as_plain)


def as_result(value: Any) -> Any:
    """What a compiled function can return in its place."""
    if type(value) is OneOf:
        return nests.ChosenOption(value.position, value.options)
    if isinstance(value, Partial) and value.otherwise is None:
        return nests.ChosenOption(value.is_present, (None, resolved(value.value, as_result)))
    return value.as_result() if isinstance(value, lists.ListView) else as_plain(value)
