"""The builtins that ask about an object, answered for the real value behind a traced one."""

from __future__ import annotations

import collections
import copy
import functools
import operator
import sys
from types import UnionType
from typing import Any

from traceonce._frontend.capture.classify import attributes_of
from traceonce._frontend.capture.context import active_capture, current_capture, keep_off_disk
from traceonce._frontend.capture.slots import UNBOUND
from traceonce._frontend.python.calls.dispatch import BUILTINS, callee
from traceonce._frontend.python.calls.opaque import call_opaque
from traceonce._frontend.python.containers import lists
from traceonce._frontend.python.containers.optionals import OneOf, TracedOptional
from traceonce._frontend.python.operations import attributes, subscripts
from traceonce._frontend.python.staging.branches import select
from traceonce._frontend.python.values import members, reading, union_types
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.protocols import Proxy, Stackable, StandIn
from traceonce._frontend.tracer.tracer import Kind, Tracer, is_string_scalar, node_of, wrap
from traceonce._ir.graph.node import not_for_strings
from traceonce._ir.graph.source_info import user_frame
from traceonce._ir.ops.strings import is_text
from traceonce._user_code import is_fixed


def _class_of(value: Any) -> type[Any]:
    value = lists.current(value)
    kind = type(value)
    return value.__class__ if issubclass(kind, Tracer | Stackable | Proxy | StandIn) else kind


def _type(*args: Any) -> Any:
    if len(args) != 1:
        return type(*args)
    if is_string_scalar(args[0]):
        raise not_for_strings("type()")
    return (
        union_types.ask_type(args[0], lambda kind: kind)
        if type(args[0]) is Tracer
        else _class_of(args[0])
    )


def _isinstance(value: Any, kinds: Any, /) -> Any:
    if type(value) is TracedOptional:
        return select(
            value.is_present,
            lambda: _isinstance(value.value, kinds),
            lambda: isinstance(None, kinds),
        )
    if type(value) is OneOf:
        return value.mapped(lambda option: isinstance(option, kinds))
    if type(value) is not Tracer:
        _note_virtual_bases(type(value), kinds)
        return isinstance(value, kinds)
    if not is_string_scalar(value):
        return union_types.ask_type(value, lambda kind: issubclass(kind, kinds))
    if (if_text := isinstance("", kinds)) == isinstance(b"", kinds):
        return if_text
    flag = is_text(node_of(value))
    return wrap(flag if if_text else ~flag, Kind.PYTHON)


def _issubclass(kind: Any, kinds: Any, /) -> bool:
    _note_virtual_bases(kind, kinds)
    return issubclass(kind, kinds)


def _note_virtual_bases(kind: Any, kinds: Any) -> None:
    """No guard sees what is registered with an abstract class, or what a metaclass's test reads."""
    if type(kinds) in (tuple, UnionType):
        for each in getattr(kinds, "__args__", kinds):
            _note_virtual_bases(kind, each)
    elif type(kinds) is not type and not all(
        is_fixed(getattr(each, "__module__", None)) for each in (kind, kinds)
    ):
        keep_off_disk("it tests for a class that may have virtual subclasses")


def _getattr(owner: Any, name: str, /, *default: Any) -> Any:
    try:
        return attributes.get_attribute(owner, name)
    except AttributeError:
        if not default:
            raise
        return default[0]


def _hasattr(owner: Any, name: str, /) -> bool:
    if type(owner) is Tracer:
        return bool(union_types.ask_type(owner, lambda kind: hasattr(kind, name)))
    return _getattr(owner, name, UNBOUND) is not UNBOUND


def _id(value: Any, /) -> int:
    capture = active_capture()
    keep_off_disk("it calls id()")
    if capture is None or (known := capture.reads.origin(value)) is None:
        return id(value)
    capture.reads.fix_identity(value)
    return id(known.value)


def _globals() -> dict[str, Any]:
    namespace = (user_frame() or sys._getframe()).f_globals
    if capture := active_capture():
        capture.reads.pin(namespace, "globals()")
    return namespace


def _namedtuple(*args: Any, **kwargs: Any) -> Any:
    """`collections.namedtuple`, with the class credited to the user's module and not ours."""
    options: dict[str, Any] = {"module": _globals().get("__name__")} | kwargs
    return collections.namedtuple(*reading.read_all(args), **options)


def _without_a_frame(builtin: Any, *args: Any) -> Any:
    """`vars` and `dir`. Without an argument they would show the variables of conversion."""
    capture = active_capture()
    if capture and not args:
        capture.prefer_python(
            f"{builtin.__name__}() shows the function's variables. Name those instead"
        )
    if builtin is vars:
        return vars(*args) if args else (user_frame() or sys._getframe()).f_locals
    if capture and args and capture.reads.is_outer(own := getattr(args[0], "__dict__", None)):
        capture.reads.keys(own)
    return dir(*(_class_of(x) if type(x) is Tracer else x for x in args))


def shallow_copy(value: Any, /) -> Any:
    """`copy.copy`, which for an ordinary object reads its attributes and no more."""
    kind: Any = type(value)
    capture = current_capture()
    if method := members.special_method(value, "__copy__"):
        return method()
    parts = attributes_of(value)
    if (
        parts is not None
        and kind.__reduce_ex__ is object.__reduce_ex__
        and not hasattr(kind, "__setstate__")
    ):
        parts = reading.read_parts(value, parts)
        return nests.assemble(kind, parts, parts.values())
    if kind in (list, dict, set):
        return copy.copy(capture.reads.items(value))
    return call_opaque(capture, copy.copy, (lists.current(value),), {}, is_pure=True)


def call_getter(getter: Any, value: Any) -> Any:
    """Call an `attrgetter`, an `itemgetter` or a `methodcaller`."""
    make, given = getter.__reduce__()
    if type(getter) is operator.methodcaller:
        name, *args = list(getattr(make, "args", ())) + list(given)
        return callee(attributes.get_attribute(value, name))(*args, **getattr(make, "keywords", {}))
    if type(getter) is operator.itemgetter:
        found = [subscripts.get_item(value, key) for key in given]
    else:
        found = [functools.reduce(attributes.get_attribute, x.split("."), value) for x in given]
    return found[0] if len(found) == 1 else tuple(found)


_RULES: dict[Any, Any] = {
    type: _type,
    isinstance: _isinstance,
    getattr: _getattr,
    hasattr: _hasattr,
    setattr: attributes.set_attribute,
    delattr: functools.partial(attributes.set_attribute, value=UNBOUND),
    callable: lambda value, /: callable(value) and type(value) is not Tracer,
    issubclass: _issubclass,
    id: _id,
    collections.namedtuple: _namedtuple,
    copy.copy: shallow_copy,
    globals: _globals,
    vars: functools.partial(_without_a_frame, vars),
    dir: functools.partial(_without_a_frame, dir),
    object.__getattribute__: attributes.get_from_instance,
    object.__setattr__: attributes.set_on_instance,
    object.__init__: object.__init__,
    object.__new__: object.__new__,
    **dict.fromkeys((operator.attrgetter.__call__, operator.itemgetter.__call__), call_getter),
    operator.methodcaller.__call__: call_getter,
}
BUILTINS.update(_RULES)
