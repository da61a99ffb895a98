"""Finds everything outside a body that it may read, by following the names in its code."""

from __future__ import annotations

import array
import collections
import contextlib
import copy
import functools
import io
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

import numpy as np

from traceonce._frontend.capture import reads
from traceonce._frontend.capture.places import MISSING, Place, Step, fixed
from traceonce._frontend.capture.reads import Read, Reads, is_atom
from traceonce._frontend.capture.usage import (
    WHOLE,
    Usage,
    Use,
    is_core,
    is_installed,
    is_settled,
    usage_of,
)
from traceonce._frontend.tracer.protocols import Holder, Owner
from traceonce._frontend.tracer.tracer import Tracer

_ALL = frozenset({WHOLE})
_SHORT = 16
"""Up to this many items of a container have a place each. Beyond it, atoms are tested in bulk."""

_CONSTRUCTORS = {"__init__", "__new__", "__post_init__"}
_NEVER_TRACED = {"__init_subclass__", "__del__", "__repr__", "__getstate__", "__setstate__"}
_PARTS: dict[type[Any], tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    functools.partialmethod: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    slice: ("start", "stop", "step"),
}
"""Wrappers that are nothing but their parts."""


class Survey:
    """The places that can be reached from the roots, as they are now.

    It errs towards too many, which can cost a needless trace but never gives a stale answer.
    The defaults of `function` itself are left out, since they reach it as arguments.
    `owner` is the instance whose method it is, if any, which no test may keep alive.
    """

    def __init__(
        self, roots: Mapping[Place, Any], function: Any, owner: Any, earlier: Survey | None = None
    ) -> None:
        self.roots, self.function, self.owner = roots, function, owner
        self.usage: Usage = earlier.usage if earlier else Usage()
        self.codes: set[CodeType] = earlier.codes if earlier else set()
        self._home = (getattr(function, "__module__", None) or "").partition(".")[0]
        # Code that is found late may use attributes of objects that were passed early.
        known = -1
        while known != len(self.codes):
            known = len(self.codes)
            self._walk()

    def _walk(self) -> None:
        self.reads: Reads = {}
        self.values: dict[Place, Any] = {}
        """It also has the places that are only written to."""
        self.shared: set[Place] = set()
        """Places whose object is also reached in some other way."""
        self._first: dict[int, tuple[Place, frozenset[Use]]] = {}
        self._pending: collections.deque[tuple[Place, Any, frozenset[Use]]]
        self._pending = collections.deque((*root, _ALL) for root in self.roots.items())
        while self._pending:
            self._visit(*self._pending.popleft())

    def _follow(self, place: Place, value: Any, name: str | None = None) -> None:
        """Visit a place in its turn. `name` is the one under which the code loads it."""
        uses = _ALL if name is None else frozenset(self.usage.uses.get(name, _ALL))
        self._pending.append((place, value, uses))

    def _visit(self, place: Place, value: Any, uses: frozenset[Use]) -> None:
        if place in self.values:
            return
        self.values[place] = value
        if value is MISSING or isinstance(value, Tracer):
            return
        if is_atom(value) and not _may_hold_data(place, value):
            if uses:
                self.reads[place] = reads.equal_to(value)
            return
        first, covered = self._first.setdefault(id(value), (place, uses))
        if first is not place and not is_atom(value):
            self.shared.update((first, place))
            if first in self.reads and (WHOLE in covered or uses <= covered):
                self.reads[place] = reads.same_as(first, value)
                return
        if read := self._examine(place, value, uses):
            self.reads[place] = read

    def _examine(self, place: Place, value: Any, uses: frozenset[Use]) -> Read | None:
        """The test for the object itself. What it leads to is followed."""
        kind = type(value)
        if kind is FunctionType:
            return self._function(place, value)
        if issubclass(kind, Holder):  # Its value is an input.
            self._attributes(place, getattr(value, "__dict__", {}), self.usage.attributes)
            return reads.identical_to(value)
        if kind in _PARTS:
            for name in _PARTS[kind]:
                self._follow(place.attribute(name, shown=False), getattr(value, name))
            return reads.of_type(value)
        if kind is BuiltinMethodType and not isinstance(value.__self__, ModuleType | None):
            self._follow(place.attribute("__self__", shown=False), value.__self__)
            return reads.of_type(value, "{0}.__name__ == {2}", value.__name__)
        if isinstance(value, ModuleType):
            return self._module(place, value)
        if isinstance(value, type):
            self._classes(place, value, value, {})
            return reads.identical_to(value)
        if isinstance(value, np.ndarray):
            for index, item in np.ndenumerate(value) if value.dtype == object else ():
                self._follow(place.item(index), item)
            return reads.with_contents(value)
        if isinstance(value, dict | MappingProxyType | list | tuple | collections.deque):
            if not self._is_library(kind.__module__):
                self._instance(place, value, uses)
            elif not uses:
                return None
            return self._container(place, value, uses if kind in (dict, list, tuple) else _ALL)
        if isinstance(value, set | bytearray | array.array):
            return reads.of_type(value, "{0} == {2}", copy.copy(value)) if uses else None
        if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            return reads.UNREPEATABLE
        return self._instance(place, value, uses)

    def _is_library(self, module: Any) -> bool:
        """Whether code from this module is taken to depend on nothing but what it is given."""
        if not isinstance(module, str):
            return False
        is_home = module.partition(".")[0] == self._home
        return is_settled(module) or (is_installed(module) and not is_home)

    def _function(self, place: Place, function: FunctionType) -> Read:
        code, namespace = function.__code__, function.__globals__
        is_library = self._is_library(namespace.get("__name__"))
        for position, cell in enumerate(function.__closure__ or ()):
            name = code.co_freevars[position]
            try:
                value = cell.cell_contents
            except ValueError:
                value = MISSING
            self._follow(
                Place(place, Step.CELL, position, name), value, None if is_library else name
            )
        if not is_library:
            own = usage_of(code)
            if code not in self.codes:
                self.codes.add(code)
                self.usage.include(own)
            by_text = own.strings & namespace.keys() if own.globals & {"globals", "eval"} else set()
            for name in sorted(own.globals | by_text):
                if name in namespace or name in own.stored:
                    where = Place(place, Step.GLOBAL, name, name)
                    self._follow(where, namespace.get(name, MISSING), name)
            for name in sorted(own.imports & sys.modules.keys()):
                self._follow(fixed(sys.modules[name], name), sys.modules[name])
            for name in ("__defaults__", "__kwdefaults__") if function is not self.function else ():
                if defaults := getattr(function, name):
                    self._follow(place.attribute(name), defaults)
            self._attributes(place, vars(function), self.usage.attributes)
        test = "{0}.__code__ is {2} and {0}.__globals__ is {3}"
        if place.step is Step.FIXED:
            return Read("{0}.__code__ is {1}", (code,), reads.brief(function))
        return reads.of_type(function, test, code, namespace)

    def _module(self, place: Place, module: ModuleType) -> Read | None:
        if not is_settled(module.__name__):
            self._attributes(place, vars(module), self.usage.attributes | self._probed())
        elif place.key in ("np", "to", module.__name__):
            return None
        return reads.identical_to(module)

    def _container(self, place: Place, container: Any, uses: frozenset[Use]) -> Read:
        is_mapping = isinstance(container, dict | MappingProxyType)
        if all(use == "item" and _is_plain_key(key) for use, key in uses):
            with contextlib.suppress(LookupError, TypeError):
                for key, item in [(key, container[key]) for _, key in sorted(uses, key=repr)]:
                    self._follow(place.item(key), item)
                return reads.of_type(container)
        is_short = len(container) <= _SHORT
        for key, item in list(container.items() if is_mapping else enumerate(container)):
            if is_short or not is_atom(item):
                self._follow(place.item(key), item)
        if not is_mapping:
            sized = reads.of_type(container, "len({0}) == {2}", len(container))
            return sized if is_short else reads.with_items(container, lambda items: items)
        keys = tuple(container)
        if is_short:
            return reads.of_type(container, "tuple({0}) == {2}", keys)
        values = reads.with_items(container, type(container).values)
        last = len(values.operands) + 1
        test = f"{values.test} and tuple({{0}}) == {{{last}}}"
        return Read(test, (*values.operands, keys), values.shown)

    def _probed(self) -> set[str]:
        """Names that `getattr` or `hasattr` may be asked for."""
        return self.usage.strings if {"getattr", "hasattr"} & self.usage.globals else set()

    def _attributes(self, place: Place, own: Mapping[str, Any], names: Iterable[str]) -> None:
        for name in sorted(own.keys() & names):
            is_spelled = not self.usage.is_reflective
            self._follow(place.attribute(name), own[name], name if is_spelled else None)

    def _instance(self, place: Place, value: Any, uses: frozenset[Use]) -> Read:
        kind, usage = type(value), self.usage
        try:
            lookup = threading.local if isinstance(value, threading.local) else object
            own = lookup.__getattribute__(value, "__dict__")
        except AttributeError:
            own = {}
        names = set(usage.attributes)
        is_nest = WHOLE in uses and hasattr(kind, "__dataclass_fields__")
        if _is_read_by_core(kind):
            for name, each in own.items():
                self._follow(place.attribute(name), each)
        elif is_core(kind.__module__) and issubclass(kind, Owner):
            names |= own.keys() if usage.is_reflective else {"__call__", "call"}
            names |= {name for name, each in own.items() if isinstance(each, Holder)}
        elif is_core(kind.__module__):
            names = {name for name, each in own.items() if callable(each)}
        elif self._is_library(kind.__module__) and kind is not SimpleNamespace:
            if hasattr(kind, "__array__"):
                return reads.with_contents(value)
            # Its methods are not read, so they may use whatever looks like a setting.
            settings = (np.ndarray, int, float, complex, str)
            names |= {n for n, each in own.items() if callable(each) or isinstance(each, settings)}
            names |= {"data", "maps"} if isinstance(value, Iterable) else set()
        elif usage.is_reflective or is_nest:
            names |= own.keys()
        self._attributes(place, own, names)
        absent = self._classes(place, value, kind, own) | (self._probed() - own.keys())
        # Equal objects may serve for each other, since their attributes are tested as well.
        by_value = (
            any("__eq__" in vars(base) for base in kind.__mro__[:-1]) and kind.__hash__ is not None
        )
        if by_value and value is not self.owner:
            read = reads.equal_to(value)
        else:
            read = reads.identical_to(value)
        if absent and hasattr(value, "__dict__"):
            test = f"({read.test}) and {{{len(read.operands) + 1}}}.isdisjoint({{0}}.__dict__)"
            return Read(test, (*read.operands, frozenset(absent)), read.shown)
        return read

    def _classes(
        self, place: Place, value: Any, kind: type[Any], own: Mapping[str, Any]
    ) -> set[str]:
        """Follow what `value` gets from its classes. Returns the names of the methods used."""
        methods = set()
        names = self.usage.attributes | self._probed()
        skipped = _NEVER_TRACED if value is kind else _NEVER_TRACED | _CONSTRUCTORS
        bases = [base for base in kind.__mro__ if not self._is_library(base.__module__)]
        is_open = self.usage.is_reflective or _is_read_by_core(kind)
        for position, base in enumerate(bases):
            for name, member in list(vars(base).items()):
                is_special = name.startswith("__") and name.endswith("__")
                if is_special and (name in skipped or not callable(member)):
                    continue
                if not (is_special or name in names or is_open):
                    continue
                if hasattr(type(member), "__get__") and type(member) is not MemberDescriptorType:
                    where = Place(self._members(base), Step.ITEM, name, f"{base.__name__}.{name}")
                    self._follow(where, member)
                    for subclass in bases[:position]:
                        if name not in vars(subclass):
                            self._members(subclass, lacking=name)
                    if not is_special and name not in own:
                        methods.add(name)
                elif name not in own and name != "_abc_impl":
                    self._follow(place.attribute(name), getattr(value, name, MISSING), name)
        return methods

    def _members(self, kind: type[Any], lacking: str | None = None) -> Place:
        """The place of a class's own dict, which must go on `lacking` what it inherits."""
        home = fixed(kind, kind.__name__)
        members = home.attribute("__dict__", shown=False)
        self.reads.setdefault(home, reads.ANYTHING)
        read = self.reads.setdefault(members, reads.ANYTHING)
        if lacking is not None:
            names = frozenset([lacking]).union(*read.operands)
            self.reads[members] = Read("{1}.isdisjoint({0})", (names,), reads.brief(vars(kind)))
        return members


def _is_read_by_core(kind: type[Any]) -> bool:
    """Whether it is a nest of ours, such as a distribution, so that unread code uses any part."""
    return any(
        is_core(base.__module__) and "__dataclass_fields__" in vars(base) for base in kind.__mro__
    )


def _is_plain_key(key: Any) -> bool:
    return isinstance(key, str) or (type(key) is int and key >= 0)


def _may_hold_data(place: Place, value: Any) -> bool:
    """Whether the items of a tuple need places of their own, so that they can become inputs."""
    if type(value) is not tuple or not 0 < len(value) <= _SHORT:
        return False
    return place.key in ("__defaults__", "args") or float in map(type, value)
