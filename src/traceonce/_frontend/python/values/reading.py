"""Guards the parts of an outer value that Python or NumPy is about to read.

Each function returns what to use in the value's place, since a part may have become an input.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from traceonce._frontend.capture import deep_guards
from traceonce._frontend.capture.classify import CONTAINERS
from traceonce._frontend.capture.context import active_capture
from traceonce._frontend.capture.slots import ObjectSlot, own_dict
from traceonce._frontend.python.values.members import special_method
from traceonce._frontend.tracer.recording import recording
from traceonce._frontend.tracer.tracer import Tracer, refusal
from traceonce._user_code import is_fixed, is_ours

_NUMBERS = frozenset({Tracer, int, float, bool, str, type(None), np.float64, np.int64})


def read_items(value: Any) -> Any:
    """For iterating over a value. The user's own `__iter__` and `__next__` are converted."""
    kind, capture = type(value), active_capture()
    if capture is None or kind in _NUMBERS or kind is np.ndarray or is_ours(kind.__module__):
        return value
    capture.note_order(value)
    if method := special_method(value, "__iter__"):
        iterator = method()
        advance = special_method(iterator, "__next__")
        return _advanced_by(advance) if advance else read_items(iterator)
    if issubclass(kind, CONTAINERS):
        return capture.reads.items(value)
    if issubclass(kind, Iterator) and capture.reads.is_outer(value):
        what = f"`{capture.reads.label(value)}`, an iterator,"
        capture.impure_read(what, "Pass its items in a list or an array")
    elif capture.reads.is_outer(value) or not is_fixed(kind.__module__):
        deep_guards.guard_reachable(capture, [value], deep_guards.AS_VALUE | {"__next__"})
    return value


def _advanced_by(advance: Callable[[], Any]) -> Iterator[Any]:
    while True:
        token = recording().token.node
        try:
            item = advance()
        except StopIteration:
            return
        if recording().token.node is not token:
            raise refusal("this iterator may end on a traced condition. Loop over a range")
        yield item


def read_parts(value: Any, parts: dict[Any, Any]) -> dict[Any, Any]:
    """All the items or attributes of an object, by key, as the body has them."""
    capture = active_capture()
    if capture is None or not capture.reads.is_outer(value):
        return parts
    reads, own = capture.reads, own_dict(value) or {}
    if isinstance(value, CONTAINERS):
        items = reads.items(value)
        return dict(zip(parts, items.values() if isinstance(items, dict) else items, strict=True))
    if reads.is_outer(own):
        reads.keys(own)
    label = reads.label(value)
    return {x: reads.load(ObjectSlot(own if x in own else value, x, f"{label}.{x}")) for x in parts}


def read_each(items: Iterable[Any]) -> Iterator[Any]:
    """For a loop whose target unpacks each item."""
    return map(read_all, items)


def read_mapping(mapping: Any) -> Any:
    """For `**mapping`."""
    capture = active_capture()
    if capture is None or type(mapping) is dict:
        return capture.reads.items(mapping) if capture else mapping
    deep_guards.guard_reachable(capture, [mapping, getattr(type(mapping), "keys", None)])
    return mapping


def read_all(value: Any) -> Any:
    """For code that may read any part of a value."""
    capture = None if type(value) in _NUMBERS else active_capture()
    return deep_guards.read_contents(capture, value) if capture else value


def read_key(value: Any) -> Any:
    """For hashing and comparing a value."""
    capture = None if type(value) in _NUMBERS else active_capture()
    return deep_guards.read_contents(capture, value, deep_guards.AS_KEY) if capture else value


def reading_arguments(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function that may read any part of its arguments."""
    return lambda *args, **kwargs: function(*read_all(args), **read_all(kwargs))
