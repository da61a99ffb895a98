"""Getting, setting and deleting items, of containers that may not know traced keys."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._errors import TraceError
from traceonce._frontend.capture.classify import CONTAINERS, MAPPINGS, is_users_function
from traceonce._frontend.capture.context import Capture, active_capture
from traceonce._frontend.capture.slots import UNBOUND, ObjectSlot
from traceonce._frontend.python.calls.container_methods import slot_of
from traceonce._frontend.python.calls.dispatch import callee
from traceonce._frontend.python.containers import lists, sequences
from traceonce._frontend.python.containers.optionals import OneOf
from traceonce._frontend.python.staging import choices
from traceonce._frontend.python.staging.lazy_init import lazy_init
from traceonce._frontend.python.staging.raising import note_raise
from traceonce._frontend.python.values import arrays, reading
from traceonce._frontend.python.values.members import class_member
from traceonce._frontend.tracer.protocols import ARRAY_HOLDERS, snapshot
from traceonce._frontend.tracer.tracer import Tracer, holds_tracer, refusal
from traceonce._numpy import registry
from traceonce._user_code import is_ours

_PLAIN = frozenset({Tracer, int, slice, str})


def get_item(container: Any, key: Any) -> Any:
    """Python's `container[key]`."""
    kind, capture = type(container), active_capture()
    if capture is None or (kind is Tracer and type(key) in _PLAIN):
        return container[key]
    if kind is OneOf:
        return choices.switch_on(container, lambda option: get_item(option, key))
    if is_ours(kind.__module__) or issubclass(kind, str | bytes | type) or kind is type(np.s_):
        return container[reading.read_all(key)]
    method = class_member(kind, "__getitem__")
    if issubclass(kind, np.ndarray) and not is_users_function(method):
        return _of_array(container, reading.read_all(key))
    if issubclass(kind, MAPPINGS) and not hasattr(method, "__code__"):
        return _at(container, key, lambda each: _of_mapping(capture, container, each), KeyError)
    if issubclass(kind, (*CONTAINERS, range)) and not hasattr(method, "__code__"):
        return _of_sequence(capture, lists.current(container), snapshot(key))
    needs_proxy = kind in ARRAY_HOLDERS and (holds_tracer(container) or not _is_constant(key))
    if needs_proxy and (proxy := registry.proxy_for(container)) is not container:
        return proxy[reading.read_all(key)]
    if _is_traced(key) and (implementation := registry.implementation_of(method)):
        return implementation(container, reading.read_all(key))
    if method is UNBOUND:
        return container[key]
    return callee(method.__get__(container, kind))(key)


def _is_traced(key: Any) -> bool:
    if type(key) is slice:
        return holds_tracer([key.start, key.stop, key.step])
    return any(map(_is_traced, key)) if type(key) is tuple else holds_tracer(key)


def _is_constant(key: Any, *others: Any) -> bool:
    parts = key if type(key) is tuple else (key,)
    has_traced_slice = any(type(part) is slice and _is_traced(part) for part in parts)
    return not has_traced_slice and arrays.are_constant((key, others))


def _of_array(array: Any, key: Any) -> Any:
    if not _is_constant(key):
        return arrays.protected_copy(array)[key]
    if array.dtype.hasobject:
        reading.read_all(array)
    found = arrays.call_on_values(array.__getitem__, (key,), {})
    return found if array.dtype.hasobject else arrays.note_result(found, [array])


def _of_sequence(capture: Capture, items: Any, key: Any) -> Any:
    if lists.is_traced(items):
        return items[key]
    if _is_traced(key):
        return sequences.traced_lookup(items, key)
    if isinstance(key, int | np.integer) and isinstance(items, list | tuple):
        value = (
            capture.reads.load(slot_of(capture, items, int(key)))
            if -len(items) <= key < len(items)
            else UNBOUND
        )
        if value is not UNBOUND:
            return value
    return capture.reads.items(items)[reading.read_all(key)]


def _of_mapping(capture: Capture, mapping: Any, key: Any) -> Any:
    reads = capture.reads
    if type(key) is Tracer:
        return reads.items(mapping)[key]
    slot = slot_of(capture, mapping, key)
    if getattr(mapping, "default_factory", None) is not None:

        def fill() -> None:
            capture.store(slot, arrays.trace_result(callee(mapping.default_factory)()))

        lazy_init(lambda: not reads.has(mapping, key), fill)
    if (value := reads.load(slot)) is not UNBOUND:
        return value
    if (missing := class_member(type(mapping), "__missing__")) is UNBOUND:
        raise KeyError(key)
    return callee(missing.__get__(mapping))(key)


def _at(mapping: Any, key: Any, use: choices.Use, failure: Callable[[Any], Exception]) -> Any:
    def missing() -> None:
        raise note_raise(failure(key))

    if type(key) is OneOf:
        return choices.switch_on(key, use)
    if type(key) is Tracer and choices.can_switch_on_key(key, reading.read_items(mapping)):
        return choices.switch_on_key(key, mapping, use, missing)
    return use(sequences.concrete_key(reading.read_key(key)))


def _new_key(key: Any) -> Exception:
    return TraceError("this adds a traced key to a dict. Use an array, indexed by the key")


def set_item(container: Any, key: Any, value: Any) -> None:
    """Python's `container[key] = value`, or its `del` if the value is `UNBOUND`."""
    kind, capture = type(container), active_capture()
    name, given = ("__delitem__", ()) if value is UNBOUND else ("__setitem__", (value,))
    native = getattr(operator, name)
    if capture is None or lists.is_traced(container):
        native(lists.current(container), snapshot(key), *given)
    elif kind is OneOf:
        choices.switch_on(container, lambda option: set_item(option, key, value))
    elif is_ours(kind.__module__):
        native(container, reading.read_all(key), *map(reading.read_all, given))
    elif (method := class_member(kind, name)) is UNBOUND:
        native(container, key, *given)
    elif hasattr(method, "__code__") or not issubclass(kind, np.ndarray | dict | list):
        callee(method.__get__(container, kind))(key, *given)
    elif issubclass(kind, np.ndarray):
        _set_in_array(container, *reading.read_all((key, value)))
    elif issubclass(kind, dict):
        _at(container, key, lambda each: _set_in_mapping(capture, container, each, value), _new_key)
    else:
        _set_in_list(capture, container, snapshot(key), given)


def _set_in_array(array: Any, key: Any, value: Any) -> None:
    if _is_constant(key, value) and not array.dtype.hasobject:
        arrays.write_constants(
            array, lambda: arrays.call_on_values(array.__setitem__, (key, value), {})
        )
    elif array.dtype.hasobject and not _is_traced(key):
        arrays.write_constants(array, lambda: array.__setitem__(key, value))
    else:
        arrays.protected_copy(array)[key] = value


def _set_in_mapping(capture: Capture, mapping: Any, key: Any, value: Any) -> None:
    slot = slot_of(capture, mapping, key)
    if value is UNBOUND and not capture.reads.has(mapping, key):
        raise KeyError(key)
    capture.store(slot, value)


def _set_in_list(capture: Capture, items: Any, key: Any, given: tuple[Any, ...]) -> None:
    is_outer = capture.reads.is_outer(items)
    if (
        given
        and type(items) is list
        and type(key) is Tracer
        and not sequences.is_indexed_by_value(items, key)
    ):
        if is_outer:
            raise refusal(
                "this assigns an item of a list that outlives the function, at a traced "
                "position. Make the list in the function, or pass an array"
            )
        items = lists.make_traced(items, "a list")
    elif is_outer:
        capture.will_write(ObjectSlot(items, None, capture.reads.label(items)))
    if not given:
        del items[key]
    else:
        items[key] = reading.read_items(*given) if type(key) is slice else given[0]
