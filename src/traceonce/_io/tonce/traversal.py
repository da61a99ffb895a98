"""Walks the objects that a file can hold: modules, their attributes, and containers."""

from __future__ import annotations

import collections
import inspect
from collections.abc import Iterator
from types import MethodType, SimpleNamespace
from typing import Any

from traceonce._frontend.tracer import nests
from traceonce._function.compiled import Compiled, is_function
from traceonce._io.tonce.library_classes import saved_name
from traceonce._io.tonce.restored import Signatures
from traceonce._state.module import Module
from traceonce._user_code import is_ours


def identity(value: Any) -> object:
    """`id`, except that two lookups of one bound method give the same key."""
    return (id(value.__func__), id(value.__self__)) if type(value) is MethodType else id(value)


def has_attributes(value: Any) -> bool:
    return isinstance(value, Module | SimpleNamespace) or bool(saved_name(type(value)))


def attributes_of(value: Any) -> dict[str, Any]:
    """An instance's attributes, and the compiled methods of the user's classes."""
    found = {name: each for name, each in vars(value).items() if not isinstance(each, Signatures)}
    for base in type(value).__mro__:
        for name, member in () if is_ours(base.__module__) else vars(base).items():
            inner = member.__func__ if isinstance(member, staticmethod | classmethod) else member
            if isinstance(inner, Compiled) and inspect.getattr_static(value, name) is member:
                found[name] = getattr(value, name)
    return found


def as_nest(value: Any) -> tuple[type[Any], dict[Any, Any]] | None:
    """The type that a container loads as, and its children by key. None for any other value."""
    if isinstance(value, dict) and type(value) not in nests.MAPPINGS:
        return dict, dict(dict.items(value))
    if isinstance(value, list | collections.deque):
        return list, dict(enumerate(value))
    if nests.container_of(value) is not type(value):  # A DataFrame.
        return None
    children = nests.children_of(value)
    return None if children is None else (type(value), children)


def reachable(*roots: Any) -> Iterator[Any]:
    """The roots, and all that they hold. The walk does not enter functions."""
    pending, seen = collections.deque(roots), dict[object, Any]()
    while pending:
        value = pending.popleft()
        if identity(value) in seen:
            continue
        seen[identity(value)] = value
        yield value
        if has_attributes(value):
            pending += attributes_of(value).values()
        elif not is_function(value) and (nest := as_nest(value)):
            pending += nest[1].values()
