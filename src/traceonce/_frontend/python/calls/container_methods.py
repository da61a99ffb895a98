"""The methods of lists, dicts and sets. For an outer one they record its reads and writes."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable
from typing import Any

from traceonce._frontend.capture import deep_guards
from traceonce._frontend.capture.context import Capture
from traceonce._frontend.capture.retracing import Hint
from traceonce._frontend.capture.slots import UNBOUND, ObjectSlot
from traceonce._frontend.python.calls import output
from traceonce._frontend.python.calls.opaque import call_opaque
from traceonce._frontend.python.containers import lists
from traceonce._frontend.python.staging.lazy_init import lazy_init
from traceonce._frontend.python.values import reading
from traceonce._frontend.tracer.tracer import holds_tracer

RULES: dict[Any, Callable[..., Any]] = {}
"""The rules for methods that may meet traced values. Each takes the container first."""

_ONLY_KEEP = frozenset({"append", "appendleft", "insert"})
_TAKE_KEY = frozenset(
    {"get", "pop", "setdefault", "add", "discard", "__getitem__", "__setitem__", "__delitem__"}
    | {"__contains__", "move_to_end"}
)
_COMPARE = frozenset({"index", "count", "remove", "sort", "__contains__", "__eq__"})
_READ_ONLY = frozenset(
    {"keys", "values", "items", "copy", "index", "count", "get", "__len__", "__iter__"}
    | {"__getitem__", "__contains__", "__eq__", "union", "intersection", "difference"}
    | {"issubset", "issuperset", "isdisjoint", "symmetric_difference"}
)


def call(capture: Capture, method: Any, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a method of the container `owner`."""
    name, reads = method.__name__, capture.reads
    if name not in _TAKE_KEY or name == "pop":
        capture.note_order(owner)
    if name in _TAKE_KEY and args:
        args = (reading.read_key(args[0]), *args[1:])
    elif name not in _ONLY_KEEP and name not in _COMPARE:
        args = tuple(map(reading.read_items, args))
    if reads.is_outer(owner):
        if (found := _on_outer(capture, name, owner, args, kwargs)) is not NotImplemented:
            return found
        if name in _READ_ONLY and (shown := reads.items(owner)) is not owner:
            method, owner = getattr(shown, name), shown
        elif name not in _READ_ONLY and isinstance(owner, list):
            capture.will_write(ObjectSlot(owner, None, reads.label(owner)))
        elif name not in _READ_ONLY:
            return call_opaque(capture, method, args, kwargs, is_pure=True)
    if name in _COMPARE and not lists.is_traced(owner):
        deep_guards.read_contents(capture, [owner, *args])
    rule = RULES.get(getattr(list if isinstance(owner, list) else dict, name, None))
    return rule(owner, *args, **kwargs) if rule else method(*args, **kwargs)


def _on_outer(capture: Capture, name: str, owner: Any, args: Any, kwargs: Any) -> Any:
    """Run a method that touches only a part of an outer container, or return NotImplemented."""
    reads = capture.reads
    if type(owner) is list and name in ("append", "extend", "__iadd__") and len(args) == 1:
        is_read = (Hint.STATE, reads.label(owner)) in capture.hints or reads.has_read(owner)
        if is_read or lists.is_traced(args[0]):
            return NotImplemented
        for value in args if name == "append" else list(args[0]):
            output.append(capture, owner, value)
        return owner if name == "__iadd__" else None
    if not isinstance(owner, dict) or isinstance(owner, collections.Counter):
        return NotImplemented
    if name in ("update", "__ior__", "clear"):
        new = (
            dict.fromkeys(reads.items(owner), UNBOUND) if name == "clear" else dict(*args, **kwargs)
        )
        for key, value in new.items():
            capture.store(slot_of(capture, owner, key), value)
        return owner if name == "__ior__" else None
    if not args or kwargs or holds_tracer(args[0]):
        return NotImplemented
    slot = slot_of(capture, owner, args[0])
    if name == "__contains__":
        return reads.has(owner, slot.key)
    if name == "__setitem__":
        return capture.store(slot, args[1])
    if name == "setdefault":
        store = functools.partial(capture.store, slot, args[1] if args[1:] else None)
        lazy_init(lambda: not reads.has(owner, slot.key), store)
    elif name not in ("get", "pop", "__delitem__"):
        return NotImplemented
    if (value := reads.load(slot)) is UNBOUND:
        if len(args) > 1 or name == "get":
            return args[1] if args[1:] else None
        raise KeyError(slot.key)
    if name in ("pop", "__delitem__"):
        capture.store(slot, UNBOUND)
    return value


def slot_of(capture: Capture, container: Any, key: Any) -> ObjectSlot:
    return ObjectSlot(container, key, f"{capture.reads.label(container)}[{key!r}]")
