"""Reads variables, and prepares a loaded value for its use."""

from __future__ import annotations

import builtins
import importlib.util
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._frontend.capture import deep_guards
from traceonce._frontend.capture.context import active_capture
from traceonce._frontend.capture.reachability import tracers_in
from traceonce._frontend.capture.slots import UNBOUND, ObjectSlot, Sentinel, variable
from traceonce._frontend.control.values import is_data
from traceonce._frontend.python.calls.dispatch import callee
from traceonce._frontend.python.containers import columns, lists
from traceonce._frontend.python.containers.copies import copy_tracker
from traceonce._frontend.python.containers.optionals import (
    LOST,
    TracedOptional,
    lost_variable_error,
)
from traceonce._frontend.python.containers.proxies import as_plain, replace_proxies
from traceonce._frontend.python.loops import iterators
from traceonce._frontend.python.operations import attributes, operators
from traceonce._frontend.python.state.conversion import active_conversion
from traceonce._frontend.python.values import reading
from traceonce._frontend.python.values.constants import concretize
from traceonce._frontend.tracer import maybe_array, nests
from traceonce._frontend.tracer.tracer import Tracer, refusal
from traceonce._ir.ops.shaping import broadcast
from traceonce._numpy.composing import max_size
from traceonce._numpy.values import python_int, size_of
from traceonce._user_code import is_fixed

_PLAIN = frozenset(
    {Tracer, int, float, bool, str, type(None), type(np), type(len), np.ufunc, np.float64}
)


def load_global(name: str) -> Any:
    return load_name(sys._getframe(1).f_globals, name)


def load_name(namespace: dict[str, Any], name: str) -> Any:
    """A global or a builtin, with the read recorded."""
    slot = ObjectSlot(namespace, name, name)
    if capture := active_capture():
        capture.reads.pin(namespace, "globals()")
    found = capture.reads.load(slot) if capture else slot.get()
    if found is UNBOUND:
        found = (slot := ObjectSlot(vars(builtins), name, name)).get()
        # Python's own have no guard, since every call of every function would pay for them.
        if capture and not (type(found) in (type, type(len)) and found.__name__ == name):
            capture.reads.pin(slot.holder, "builtins")
            found = capture.reads.load(slot)
        elif capture:
            capture.assumptions.note_member(builtins, name)
    if found is UNBOUND:
        raise NameError(f"name '{name}' is not defined", name=name)
    return found


def load_cell(getter: Any) -> Any:
    """A variable of a function around this one. `getter` is a lambda that returns it."""
    if (capture := active_capture()) is None:
        return getter()
    found = capture.reads.load(variable(getter.__closure__[0], getter.__code__.co_freevars[0]))
    return getter() if found is UNBOUND else found


def import_from(module: str, level: int, name: str) -> Any:
    """What `from module import name` has just bound."""
    package = sys._getframe(1).f_globals.get("__package__")
    found = sys.modules[importlib.util.resolve_name("." * level + module, package)]
    return attributes.get_attribute(found, name)


def as_value(loaded: Any) -> Any:
    """Prepare a value for use. An optional one is unwrapped, which raises where it is absent."""
    if type(loaded) in _PLAIN:
        return loaded
    return as_optional(loaded.unwrap() if type(loaded) is TracedOptional else loaded)


def as_optional(loaded: Any) -> Any:
    """Prepare a value that is only passed on or tested, and so may be None in some runs."""
    kind = type(loaded)
    if kind in _PLAIN:
        return loaded
    if kind is TracedOptional:
        return loaded if loaded.otherwise is None else as_optional(loaded.unwrap())
    if kind is Sentinel:
        assert loaded is LOST
        raise lost_variable_error()
    now = lists.current(loaded)
    if active_conversion() and (copies := copy_tracker()):
        copies.note_use(now)
        if type(now) is lists.TracedList:
            copies.note_use(now.home)
    return now


def unpack(loaded: Any, depth: int) -> Any:
    """Prepare a value that an assignment unpacks, to the given depth of nested targets."""
    loaded = reading.read_items(as_value(loaded))
    if depth == 1:
        return loaded
    if type(loaded) not in (tuple, list):
        return map(reading.read_all, loaded) if hasattr(loaded, "__next__") else loaded
    parts = tuple(_part(each, depth - 1) for each in loaded)
    return parts if any(map(operator.is_not, parts, loaded)) else loaded


def _part(loaded: Any, depth: int) -> Any:
    """Prepare an item that may be unpacked or assigned whole, so a mutable one stays itself."""
    if type(loaded) is tuple:
        return unpack(loaded, depth)
    if (
        (capture := active_capture())
        and not lists.is_traced(loaded)
        and hasattr(loaded, "__iter__")
    ):
        deep_guards.guard_reachable(capture, [loaded], frozenset({"__iter__"}))
    return lists.current(loaded)


def _matches_sequences(value: Any) -> bool:
    match value:
        case [*_]:
            return True
    return False


_ARRAYS_ARE_SEQUENCES = _matches_sequences(np.zeros(0))
"""To `match`, in recent versions of NumPy. A tracer's class cannot say so for arrays alone."""


def match_subject(subject: Any, sequence_depth: int) -> Any:
    """Prepare the subject of a `match` that Python runs, whose patterns know no proxies."""
    if (capture := active_capture()) is None:
        return subject
    deep_guards.guard_reachable(capture, [subject], deep_guards.AS_VALUE, takes_all=True)
    if not is_fixed(type(subject).__module__):
        capture.assumptions.keep_off_disk("it matches an object, which may have virtual bases")

    def plain(leaf: Any) -> Any:
        maybe_array.expect_array_for_query(leaf)
        return (
            concretize(leaf, "`match`") if type(leaf) is Tracer and leaf.__class__ is bool else leaf
        )

    subject = replace_proxies(subject, as_plain)
    if _ARRAYS_ARE_SEQUENCES and sequence_depth:
        parts = tracers_in(subject) if sequence_depth > 1 else [subject]
        if any(type(each) is Tracer and isinstance(each, np.ndarray) for each in parts):
            raise refusal("a sequence pattern cannot take a traced array apart. Test its len()")
    has_flags = any(plain(leaf) is not leaf for leaf in nests.flatten(subject)[0])
    return nests.map_leaves(plain, subject) if has_flags else subject


def repeat_list(items: Any, count: Any) -> Any:
    """`[item] * count`."""
    is_count = type(count) is Tracer and isinstance(count, int | np.integer)
    if not is_count or len(items) != 1 or not is_data(items[0]) or np.ndim(items[0]):
        return operators.binary("mul", items, count)
    item_type, (node,) = columns.of_items(items, "a list", lists.table_of)
    length = size_of(max_size(python_int(size_of(count)), 0))
    return lists.TracedList((item_type, [broadcast(node, (length,))]), "a list")


def loop_callee(function: Any) -> Callable[..., Any]:
    """Like `callee`, for `zip` or the like where its result goes straight into a loop."""
    current = active_conversion()
    combine = current and current.autograph and iterators.iterator_rule(function)
    if not combine:
        return callee(function)  # type: ignore[no-any-return]
    return lambda *args, **kwargs: combine(*map(reading.read_items, args), **kwargs)
