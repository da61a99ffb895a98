"""Guards for code that is not converted, and so cannot report its reads.

Everything that it could read is guarded in full. There are three cases: an opaque call
(`guard_reachable`), a builtin that reads through containers (`read_contents`), and traceonce's own
libraries (`pass_to_library`).
"""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Iterable, Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from traceonce._frontend.capture import snapshots
from traceonce._frontend.capture.classify import (
    CONTAINERS,
    MAX_SHORT_LENGTH,
    OUTPUT_PACKAGES,
    WRAPPERS,
    is_foreign,
    is_plain,
    is_users_function,
)
from traceonce._frontend.capture.context import Capture
from traceonce._frontend.capture.guards import Check, Guard, is_atom
from traceonce._frontend.capture.reachability import ReachableSet, names_in
from traceonce._frontend.capture.reads import Reads
from traceonce._frontend.capture.slots import UNBOUND, ObjectSlot, own_dict, slot_names, variable
from traceonce._frontend.capture.sources import Accessor, Source
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.protocols import BaseModule, BaseVariable, Proxy, Stackable
from traceonce._frontend.tracer.tracer import Tracer
from traceonce._user_code import is_fixed, is_ours, is_users, package_of

AS_KEY = frozenset({"__eq__", "__hash__"})
"""The special methods that a dict or a set calls on a key."""
AS_VALUE = AS_KEY.union(
    ("__lt__", "__gt__", "__le__", "__ge__", "__ne__"),
    ("__index__", "__int__", "__float__", "__complex__", "__array__"),
    ("__iter__", "__len__", "__getitem__", "__str__", "__repr__", "__format__"),
)
"""The special methods that Python and NumPy call on what is inside a container."""


def guard_reachable(
    capture: Capture,
    roots: Iterable[Any],
    specials: frozenset[str] | None = None,
    *,
    takes_all: bool = False,
) -> ReachableSet:
    """Guard, as constants, the outer objects that unconverted code may read from the roots.

    `specials` and `takes_all` are as for `ReachableSet`.
    """
    reads = capture.reads

    def stops(value: Any) -> bool:
        is_layer = issubclass(type(value), BaseModule) and not is_users(type(value).__module__)
        return is_layer or issubclass(type(value), Stackable)

    labelled = [(root, reads.label(root)) for root in roots]
    reachable = ReachableSet(labelled, stops, by_name=True, specials=specials, takes_all=takes_all)
    _guard_all(reads, reachable)
    if specials != AS_KEY:
        for each in _with_hidden_state(reads, reachable, [root for root, _ in labelled]):
            what = f"`{reads.label(each)}`, a {type(each).__name__} whose state cannot be seen,"
            capture.impure_read(what, "Use it outside the function, and pass the value in")
    pass_to_library(capture, [each for each in reachable.objects.values() if stops(each)])
    return reachable


def _with_hidden_state(reads: Reads, reachable: ReachableSet, roots: list[Any]) -> Iterator[Any]:
    """The reachable outer objects that have state which no guard can test."""
    direct = {id(x.__self__ if "__self__" in WRAPPERS.get(type(x), ()) else x) for x in roots}
    stable: set[int] = set()
    for address, value in reachable.objects.items():
        kind = type(value)
        if address in stable or (
            is_fixed(value.__globals__.get("__name__"))
            if kind is FunctionType
            else package_of(kind.__module__) in snapshots.STABLE_PACKAGES
        ):
            stable.update(id(slot.get()) for slot in reachable.slots.get(address, ()))
        # A lock on the way to something else changes no result, nor does a registry of classes.
        is_harmless = address in stable or kind.__module__ == "_thread"
        is_harmless |= kind is weakref.ref and isinstance(value(), type)
        if (address in direct or not is_harmless) and reads.is_outer(value):
            yield from filter(snapshots.has_hidden_state, [value])


def _guard_all(reads: Reads, reachable: ReachableSet, skipped: Any = ()) -> None:
    """Guard every object and slot in a set, but for the ids and slots in `skipped`."""
    for address, slots in reachable.slots.items():
        value = reachable.objects[address]
        if type(value) is FunctionType and not isinstance(value.__globals__, _CopiedGlobals):
            reads.pin(value.__globals__, "globals()")
        elif isinstance(value, type | ModuleType):
            reads.pin(value, value.__name__)
        if reads.has_address(address) and address not in skipped:
            _guard_structure(reads, value, reachable)
        for slot in slots:
            if slot.address not in skipped and slot not in skipped:
                if not reads.is_read_in_bulk(slot.holder):
                    reads.load(slot, as_constant=True)
                if isinstance(slot.holder, type):
                    _guard_inheritance(reads, value, slot)


def _guard_structure(reads: Reads, value: Any, reachable: ReachableSet) -> None:
    """Guard an object's items, and that it gains no attribute which the code would then find."""
    kind = type(value)
    if kind is FunctionType or issubclass(kind, type | BaseVariable):
        return
    names = (name for base in kind.__mro__[:-1] for name in vars(base) if name[:2] != "__")
    is_layer = issubclass(kind, BaseModule)
    absent = frozenset(name for name in names if is_layer or name in reachable.names)
    reads.guard_whole(value, absent)
    if is_foreign(kind) and package_of(kind.__module__) not in OUTPUT_PACKAGES:
        reads.guard_none_attributes(value)
    if reachable.is_reflective and is_plain(kind) and (own := own_dict(value)) is not None:
        reads.keys(own)
    if is_plain(kind) and not reachable.names.isdisjoint({"getattr", "hasattr"}):
        for base in (each for each in kind.__mro__ if is_users(each.__module__)):
            members = Source(
                reads.pinned(base, base.__name__), Accessor.ATTRIBUTE, "__dict__", base.__name__
            )
            reads.add(
                Guard(members, Check.LACKS_ALL, (frozenset(reachable.names - vars(base).keys()),))
            )


def _guard_inheritance(reads: Reads, value: Any, member: ObjectSlot) -> None:
    """Guard that no class which comes earlier in the MRO gains an override of a member."""
    bases = (value if isinstance(value, type) else type(value)).__mro__
    for base in bases[: bases.index(member.holder)]:
        if is_users(base.__module__):
            is_method = member.label.startswith(f"{member.holder.__name__}.")
            label = f"{base.__name__}.{member.key}" if is_method else member.label
            reads.load(ObjectSlot(base, member.key, label), as_constant=True)


def read_contents(capture: Capture, value: Any, specials: frozenset[str] = AS_VALUE) -> Any:
    """Read all of a value, for an operation that neither keeps nor changes the containers in it.

    Returns the value, with a copy in place of each container that holds a lifted input.
    """
    reads, copies = capture.reads, dict[int, Any]()

    def read(part: Any) -> Any:
        kind: Any = type(part)
        capture.note_order(part)
        if (
            kind is Tracer
            or issubclass(kind, Stackable | BaseVariable | Proxy)
            or _is_flat(reads, part)
        ):
            return part
        if kind in (list, dict) or issubclass(kind, tuple):
            if id(part) not in copies:
                copies[id(part)] = part
                copies[id(part)] = _map_items(reads.items(part), read)
            return copies[id(part)]
        reads.compares_identity = True
        if kind.__hash__ is object.__hash__ and "__hash__" in specials:
            reads.fix_identity(part)
        if issubclass(kind, CONTAINERS) or hasattr(kind, "__array__") or _has_any(kind, specials):
            guard_reachable(capture, [part], specials)
        return part

    return read(value)


def _is_flat(reads: Reads, value: Any) -> bool:
    """Whether a value holds nothing that still needs a guard."""
    if issubclass(type(value), np.ndarray):
        return not value.dtype.hasobject
    return is_atom(value) or reads.is_read_in_bulk(value)


def _has_any(kind: type[Any], specials: frozenset[str]) -> bool:
    return any(not specials.isdisjoint(vars(x)) for x in kind.__mro__ if x.__module__ != "builtins")


def _map_items(container: Any, change: Any) -> Any:
    """A tuple, list or dict with `change` applied to each item. It is copied if one differs."""
    old = list(container.values() if type(container) is dict else container)
    new = list(map(change, old))
    if all(map(operator.is_, new, old)):
        return container
    return nests.assemble(type(container), container if type(container) is dict else (), new)


class _CopiedGlobals(dict[str, Any]):
    """The globals of a function that `substitute_inputs` has copied."""


def is_copied_namespace(value: Any) -> bool:
    return type(value) is _CopiedGlobals


def substitute_inputs(capture: Capture, value: Any, copies: dict[int, Any]) -> Any:
    """A value for unconverted code, in which lifted inputs take the place of the data they are for.

    The user's objects stay as they are, since other threads may be looking at them. The functions
    and containers on the way to each input are copied instead, and gathered in `copies`.
    """
    reads, kind = capture.reads, type(value)
    may_lead_to_input = kind in (
        tuple,
        list,
        dict,
        MethodType,
        functools.partial,
    ) or is_users_function(value)
    if not may_lead_to_input or (not reads.is_outer(value) and kind in (list, dict)):
        return value
    if id(value) in copies:
        return copies[id(value)]
    copies[id(value)] = value

    def part(slot: ObjectSlot) -> Any:
        return substitute_inputs(capture, reads.load(slot), copies)

    copy: Any
    if kind is FunctionType:
        copy = _function_with(reads, value, part)
    elif kind is MethodType:
        function = part(ObjectSlot(value, "__func__", reads.label(value)))
        copy = value if function is value.__func__ else MethodType(function, value.__self__)
    elif kind is functools.partial:
        new = [
            part(ObjectSlot(value, name, reads.label(value)))
            for name in ("func", "args", "keywords")
        ]
        is_same = all(map(operator.is_, new, (value.func, value.args, value.keywords)))
        copy = value if is_same else functools.partial(new[0], *new[1], **new[2])
    elif len(value) > MAX_SHORT_LENGTH:
        copy = value
    else:
        copy = _map_items(reads.items(value), lambda each: substitute_inputs(capture, each, copies))
    copies[id(value)] = copy
    return copy


def _function_with(reads: Reads, function: FunctionType, part: Any) -> FunctionType:
    """A function with `part(slot)` in each cell, global and default, copied if one differs."""
    code, namespace = function.__code__, function.__globals__
    reads.pin(namespace, "globals()")
    if not {"globals", "eval", "exec"}.isdisjoint(names_in(code)):
        return function
    cells = list(map(variable, function.__closure__ or (), code.co_freevars))
    names = [
        ObjectSlot(namespace, name, name) for name in sorted(names_in(code) & namespace.keys())
    ]
    defaults = [
        ObjectSlot(function, name, f"{function.__name__}.{name}")
        for name in ("__defaults__", "__kwdefaults__")
        if getattr(function, name)
    ]
    new = {slot: part(slot) for slot in (*cells, *names, *defaults)}
    if all(value is slot.get() for slot, value in new.items()):
        return function
    closure = tuple(x.holder if new[x] is x.get() else type(x.holder)(new[x]) for x in cells)
    own = _CopiedGlobals(
        {name: value for name, value in namespace.items() if name.startswith("__")}
    )
    own.update({slot.key: new[slot] for slot in names})
    copy = FunctionType(code, own, function.__name__, None, closure)
    for slot in defaults:
        setattr(copy, slot.key, new[slot])
    copy.__qualname__, copy.__dict__ = function.__qualname__, function.__dict__
    return copy


def pass_to_library(capture: Capture, values: Iterable[Any]) -> None:
    """Register all that one of our libraries is given, since it may pass any part to the user."""
    reads, known = capture.reads, capture.library_arguments
    fresh = [each for each in values if not (reads.is_outer(each) and id(each) in known)]
    reachable = _reachable_by_library(reads, fresh)
    for address, slots in reachable.slots.items():
        if reads.has_address(address):
            known[address] = reachable.objects[address]
        for slot in slots:
            is_object = not is_atom(part := slot.get()) and part is not UNBOUND
            if is_object and reads.is_outer(slot.holder) and not capture.journal.is_written(slot):
                reads.register(reads.source_of(slot), part)


def _reachable_by_library(reads: Reads, roots: Iterable[Any]) -> ReachableSet:
    """What our libraries may read: nests and their own objects. The rest they only call."""

    def stops(value: Any) -> bool:
        kind = type(value)
        if nests.is_record(kind) or hasattr(kind, "__array__"):
            return False
        is_subclass = any(is_ours(base.__module__) for base in kind.__mro__)
        is_only_called = is_plain(kind) and not is_subclass and not issubclass(kind, CONTAINERS)
        is_only_called |= kind is functools.partial
        return is_only_called or is_users_function(value) or issubclass(kind, Stackable)

    return ReachableSet([(root, reads.label(root)) for root in roots], stops, is_for_library=True)


def guard_library_arguments(capture: Capture) -> None:
    """Guard what our libraries were given as it is now, since they change it only to set it up."""
    reads, journal = capture.reads, capture.journal
    pending = {*journal.counts, *journal.appends, *journal.logs}
    reachable = _reachable_by_library(reads, capture.library_arguments.values())
    _guard_all(reads, reachable, pending)
    for value in reachable.objects.values():
        if names := frozenset(_overrides(value, capture)):
            roots = [(value, reads.label(value))]
            by_overrides = ReachableSet(roots, by_name=True, specials=names, names=names)
            _guard_all(reads, by_overrides, pending)


def _overrides(value: Any, capture: Capture) -> Iterator[str]:
    """The user's methods that one of our classes may have called without converting them."""
    if not is_users((kind := type(value)).__module__):
        return
    ours = {name for base in kind.__mro__ if is_ours(base.__module__) for name in vars(base)}
    skipped = {"__init__", *getattr(kind, "__untraced_methods__", ()), *slot_names(kind)}
    for name in ours - skipped:
        method = getattr(member := getattr(kind, name, None), "fget", member)
        if is_users_function(method) and id(method) not in capture.converted:
            yield name
