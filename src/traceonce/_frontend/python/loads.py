"""What reading a variable, an attribute or an item gives."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from traceonce._errors import TraceError
from traceonce._frontend.control.values import is_data
from traceonce._frontend.python import arrays, choices
from traceonce._frontend.python.calls import callee, users_own
from traceonce._frontend.python.containers import columns, lists, sequences
from traceonce._frontend.python.containers.optionals import LOST, Absence, OneOf, Partial, lost
from traceonce._frontend.python.containers.resolving import as_plain, resolved
from traceonce._frontend.python.heap import Transparent
from traceonce._frontend.python.outside import outlives
from traceonce._frontend.python.session import active_session, is_constant, real, session
from traceonce._frontend.python.statements.raising import raised
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.protocols import snapshot
from traceonce._frontend.tracer.tracer import Tracer, holds_tracer, refusal
from traceonce._numpy import registry
from traceonce._numpy.composing import most
from traceonce._numpy.values import python_int, size_of
from traceonce._ops.shaping import broadcast

_PLAIN = frozenset(
    {Tracer, int, float, bool, str, type(None), type(np), type(len), np.ufunc, np.float64}
)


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
    loaded = value(loaded)
    if depth == 1 or type(loaded) not in (tuple, list):
        return loaded
    parts = tuple(
        unpacked(each, depth - 1) if type(each) is tuple else lists.current(each) for each in loaded
    )
    return parts if any(map(operator.is_not, parts, loaded)) else loaded


def matched(subject: Any) -> Any:
    """The subject of a `match` that Python runs, whose patterns see through no stand-in."""
    if active_session() is None:
        return subject

    def plain(leaf: Any) -> Any:
        return real(leaf, "`match`") if type(leaf) is Tracer and leaf.__class__ is bool else leaf

    subject = resolved(subject, as_plain)
    has_flags = any(plain(leaf) is not leaf for leaf in nests.flatten(subject)[0])
    return nests.map_leaves(plain, subject) if has_flags else subject


def attribute(owner: Any, name: str) -> Any:
    kind = type(owner)
    if kind is Tracer:
        try:
            return getattr(owner, name)
        except TraceError:
            if not is_constant(owner):
                raise
            return getattr(_read_only(owner), name)
    if kind is OneOf:
        return choices.among(owner, lambda option: attribute(option, name))
    if kind not in _PLAIN and type(member := getattr(kind, name, None)) is property:
        is_direct = cast(Any, kind).__getattribute__ is object.__getattribute__ and not hasattr(
            kind, "__getattr__"
        )
        if is_direct and (getter := users_own(member.fget)):
            return getter(owner)
    return getattr(owner, name)


def _read_only(array: Tracer) -> Any:
    plain = real(array, "")
    if isinstance(plain, np.ndarray):
        plain.flags.writeable = False
    return plain


def indexed(container: Any) -> Any:
    """What to subscript in the place of a container, which may not know traced keys."""
    kind = type(container)
    if kind is Tracer or active_session() is None:
        return container
    if issubclass(kind, dict) and not inspect.isfunction(kind.__getitem__):
        return _Mapping(container)
    if kind in (list, tuple, range) or (
        issubclass(kind, tuple) and kind.__getitem__ is tuple.__getitem__
    ):
        return _Sequence(container)
    if issubclass(kind, np.ndarray):
        return _Array(container)
    return (
        _Object(container) if inspect.isfunction(getattr(kind, "__getitem__", None)) else container
    )


def _is_traced(key: Any) -> bool:
    if type(key) is slice:
        return holds_tracer([key.start, key.stop, key.step])
    return any(map(_is_traced, key)) if type(key) is tuple else holds_tracer(key)


class _Subscripted(Transparent):
    def __init__(self, container: Any) -> None:
        self._container = container

    def __delitem__(self, key: Any) -> None:
        del lists.current(self._container)[key]


class _Array(_Subscripted):
    def __getitem__(self, key: Any) -> Any:
        if not _is_traced(key):
            return self._container[key]
        if arrays.are_constant(key) and not _has_traced_slice(key):
            return arrays.call_on_constants(self._container.__getitem__, (key,), {})
        return session().captured.keep(self._container)[key]

    def __setitem__(self, key: Any, item: Any) -> None:
        if not (_is_traced(key) or holds_tracer(item)):
            self._container[key] = item
        elif arrays.are_constant((key, item)) and not _has_traced_slice(key):
            arrays.call_on_constants(self._container.__setitem__, (key, item), {})
        else:
            session().captured.keep(self._container)[key] = item


def _has_traced_slice(key: Any) -> bool:
    parts = key if type(key) is tuple else (key,)
    return any(type(part) is slice and _is_traced(part) for part in parts)


class _Sequence(_Subscripted):
    def __getitem__(self, key: Any) -> Any:
        items, key = lists.current(self._container), snapshot(key)
        if lists.is_traced(items) or not _is_traced(key):
            return items[key]
        return sequences.look_up(items, key)

    def __setitem__(self, key: Any, item: Any) -> None:
        items, key = lists.current(self._container), snapshot(key)
        if type(items) is list and type(key) is Tracer and not sequences.is_choosable(items, key):
            if outlives(items):
                raise refusal(
                    "this assigns an item of a list that outlives the function, at a traced "
                    "position. Make the list in the function, or pass an array"
                )
            items = lists.take_over(items, "a list")
        items[key] = item


class _Mapping(_Subscripted):
    def __getitem__(self, key: Any) -> Any:
        return self._at(key, self._container.__getitem__, lambda: KeyError(key))

    def __setitem__(self, key: Any, item: Any) -> None:
        message = "this adds a traced key to a dict. Use an array, indexed by the key"
        self._at(
            key,
            lambda each: operator.setitem(self._container, each, item),
            lambda: TraceError(message),
        )

    def _at(self, key: Any, use: choices.Use, failure: Callable[[], Exception]) -> Any:
        def missing() -> None:
            raise raised(failure())

        if type(key) is OneOf:
            return choices.among(key, use)
        if choices.is_key_of_few(key, self._container):
            return choices.by_key(key, self._container, use, missing)
        return use(key)


class _Object(_Subscripted):
    def __getitem__(self, key: Any) -> Any:
        method = type(self._container).__getitem__
        if _is_traced(key) and (implementation := registry.implementation_of(method)):
            return implementation(self._container, key)
        return (users_own(method) or method)(self._container, key)

    def __setitem__(self, key: Any, item: Any) -> None:
        if method := users_own(getattr(type(self._container), "__setitem__", None)):
            method(self._container, key, item)
        else:
            self._container[key] = item


def repeated(items: Any, count: Any) -> Any:
    """`[item] * count`."""
    is_count = type(count) is Tracer and isinstance(count, int | np.integer)
    if not is_count or len(items) != 1 or not is_data(items[0]) or np.ndim(items[0]):
        return items * count
    shape, (node,) = columns.of_items(items, "a list", lists.table_of)
    length = size_of(most(python_int(size_of(count)), 0))
    return lists.TracedList((shape, [broadcast(node, (length,))]), "a list")


def looped(function: Any) -> Any:
    return (active_session() and sequences.combiner(function)) or callee(function)
