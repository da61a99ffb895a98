"""What reading a variable gives."""

from __future__ import annotations

import builtins
import importlib.util
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from traceonce._frontend.capture import exposure
from traceonce._frontend.capture.context import active_capture
from traceonce._frontend.capture.slots import UNBOUND, Absence, Slot, variable
from traceonce._frontend.control.values import is_data
from traceonce._frontend.python import attributes, iteration, operators
from traceonce._frontend.python.calls import callee
from traceonce._frontend.python.containers import columns, lists, sequences
from traceonce._frontend.python.containers.optionals import LOST, Partial, lost
from traceonce._frontend.python.containers.resolving import as_plain, resolved
from traceonce._frontend.python.session import active_session, real
from traceonce._frontend.tracer import nests, stretched
from traceonce._frontend.tracer.tracer import Tracer
from traceonce._ir.ops.shaping import broadcast
from traceonce._numpy.composing import most
from traceonce._numpy.values import python_int, size_of

_PLAIN = frozenset(
    {Tracer, int, float, bool, str, type(None), type(np), type(len), np.ufunc, np.float64}
)


def global_(name: str) -> Any:
    return in_namespace(sys._getframe(1).f_globals, name)


def in_namespace(namespace: dict[str, Any], name: str) -> Any:
    slot = Slot(namespace, name, name)
    if capture := active_capture():
        capture.reads.pin(namespace, "globals()")
    found = capture.reads.load(slot) if capture else slot.get()
    if found is UNBOUND:
        found = (slot := Slot(vars(builtins), name, name)).get()
        # Python's own have no guard, since every call of every function would pay for them.
        if capture and not (type(found) in (type, type(len)) and found.__name__ == name):
            capture.reads.pin(slot.holder, "builtins")
            found = capture.reads.load(slot)
    if found is UNBOUND:
        raise NameError(f"name '{name}' is not defined", name=name)
    return found


def free(getter: Any) -> Any:
    """A variable of a function around this one. `getter` is a lambda that returns it."""
    if (capture := active_capture()) is None:
        return getter()
    found = capture.reads.load(variable(getter.__closure__[0], getter.__code__.co_freevars[0]))
    return getter() if found is UNBOUND else found


def imported(module: str, level: int, name: str) -> Any:
    """What `from module import name` has just bound."""
    package = sys._getframe(1).f_globals.get("__package__")
    found = sys.modules[importlib.util.resolve_name("." * level + module, package)]
    return attributes.attribute(found, name)


def value(loaded: Any) -> Any:
    """A value that is about to be used."""
    if type(loaded) in _PLAIN:
        return loaded
    return optional(loaded.unwrap() if type(loaded) is Partial else loaded)


def optional(loaded: Any) -> Any:
    """A value that is only passed on or tested, so it may be None in some runs."""
    kind = type(loaded)
    if kind in _PLAIN:
        return loaded
    if kind is Partial:
        return loaded if loaded.otherwise is None else optional(loaded.unwrap())
    if kind is Absence:
        assert loaded is LOST
        raise lost()
    now = lists.current(loaded)
    if (current := active_session()) and current.twins:
        current.twins.look_at(now)
        if type(now) is lists.TracedList:
            current.twins.look_at(now.home)
    return now


def unpacked(loaded: Any, depth: int) -> Any:
    """A value that an assignment takes apart, and whose parts it may take apart in turn."""
    loaded = iteration.iterated(value(loaded))
    if depth == 1:
        return loaded
    if type(loaded) not in (tuple, list):
        return map(iteration.read, loaded) if hasattr(loaded, "__next__") else loaded
    parts = tuple(_part(each, depth - 1) for each in loaded)
    return parts if any(map(operator.is_not, parts, loaded)) else loaded


def _part(loaded: Any, depth: int) -> Any:
    """It may be taken apart or be assigned whole, so a mutable one has to stay itself."""
    if type(loaded) is tuple:
        return unpacked(loaded, depth)
    if (
        (capture := active_capture())
        and not lists.is_traced(loaded)
        and hasattr(loaded, "__iter__")
    ):
        exposure.expose(capture, [loaded], frozenset({"__iter__"}))
    return lists.current(loaded)


def matched(subject: Any) -> Any:
    """The subject of a `match` that Python runs, whose patterns see through no stand-in."""
    if (capture := active_capture()) is None:
        return subject
    exposure.expose(capture, [subject], exposure.AS_VALUE, takes_all=True)

    def plain(leaf: Any) -> Any:
        stretched.expect_array_to_ask(leaf)
        return real(leaf, "`match`") if type(leaf) is Tracer and leaf.__class__ is bool else leaf

    subject = resolved(subject, as_plain)
    has_flags = any(plain(leaf) is not leaf for leaf in nests.flatten(subject)[0])
    return nests.map_leaves(plain, subject) if has_flags else subject


def repeated(items: Any, count: Any) -> Any:
    """`[item] * count`."""
    is_count = type(count) is Tracer and isinstance(count, int | np.integer)
    if not is_count or len(items) != 1 or not is_data(items[0]) or np.ndim(items[0]):
        return operators.binary("mul", items, count)
    shape, (node,) = columns.of_items(items, "a list", lists.table_of)
    length = size_of(most(python_int(size_of(count)), 0))
    return lists.TracedList((shape, [broadcast(node, (length,))]), "a list")


def looped(function: Any) -> Callable[..., Any]:
    """`zip` or one of its kin, whose result goes straight into a loop."""
    current = active_session()
    combine = current and current.converts and sequences.combiner(function)
    if not combine:
        return callee(function)  # type: ignore[no-any-return]
    return lambda *args, **kwargs: combine(*map(iteration.iterated, args), **kwargs)
