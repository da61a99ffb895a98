"""Guards for code that cannot report its reads: all that it could reach is guarded in full."""

from __future__ import annotations

import functools
import operator
import weakref
from collections.abc import Iterable, Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from traceonce._frontend.capture import snapshots
from traceonce._frontend.capture.context import Capture
from traceonce._frontend.capture.guards import Check, Guard, is_atom
from traceonce._frontend.capture.reach import (
    OUTPUT_PACKAGES,
    SHORT,
    WRAPPERS,
    Reach,
    is_foreign,
    is_plain,
    is_users_function,
    names_in,
)
from traceonce._frontend.capture.reads import CONTAINERS, Reads
from traceonce._frontend.capture.slots import UNBOUND, Slot, own_dict, slot_names, variable
from traceonce._frontend.capture.sources import Source, Step
from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.protocols import Holder, Owner, Stacked, StandIn
from traceonce._frontend.tracer.tracer import Tracer
from traceonce._user_code import is_fixed, is_ours, is_users, package_of

AS_KEY = frozenset({"__eq__", "__hash__"})
AS_VALUE = AS_KEY | {
    f"__{name}__"
    for name in [
        "lt",
        "gt",
        "le",
        "ge",
        "ne",
        "index",
        "int",
        "float",
        "complex",
        "array",
        "iter",
        "len",
        "getitem",
        "str",
        "repr",
        "format",
    ]
}
"""The special methods that Python and NumPy call on what is inside a container."""


def expose(
    capture: Capture,
    roots: Iterable[Any],
    specials: frozenset[str] | None = None,
    *,
    takes_all: bool = False,
) -> Reach:
    """Guard, as constants, the outer objects that unconverted code may read from the roots."""
    reads = capture.reads

    def stops(value: Any) -> bool:
        is_layer = issubclass(type(value), Owner) and not is_users(type(value).__module__)
        return is_layer or issubclass(type(value), Stacked)

    labelled = [(root, reads.label(root)) for root in roots]
    reach = Reach(labelled, stops, by_name=True, specials=specials, takes_all=takes_all)
    _guard(reads, reach)
    if specials != AS_KEY:
        for each in _with_hidden_state(reads, reach, [root for root, _ in labelled]):
            what = f"`{reads.label(each)}`, a {type(each).__name__} whose state cannot be seen,"
            capture.unrepeatable(what, "Use it outside the function, and pass the value in")
    hand_over(capture, [each for each in reach.objects.values() if stops(each)])
    return reach


def _with_hidden_state(reads: Reads, reach: Reach, roots: list[Any]) -> Iterator[Any]:
    """The outer objects within reach for which no guard can answer."""
    direct = {id(x.__self__ if "__self__" in WRAPPERS.get(type(x), ()) else x) for x in roots}
    settled: set[int] = set()
    for address, value in reach.objects.items():
        kind = type(value)
        if address in settled or (
            is_fixed(value.__globals__.get("__name__"))
            if kind is FunctionType
            else package_of(kind.__module__) in snapshots.SETTLED_PACKAGES
        ):
            settled.update(id(slot.get()) for slot in reach.slots.get(address, ()))
        # A lock on the way to something else changes no result, nor does a registry of classes.
        is_idle = address in settled or kind.__module__ == "_thread"
        is_idle |= kind is weakref.ref and isinstance(value(), type)
        if (address in direct or not is_idle) and reads.is_outer(value):
            yield from filter(snapshots.hides_state, [value])


def _guard(reads: Reads, reach: Reach, skipped: Any = ()) -> None:
    for address, slots in reach.slots.items():
        value = reach.objects[address]
        if type(value) is FunctionType and not isinstance(value.__globals__, _Globals):
            reads.pin(value.__globals__, "globals()")
        elif isinstance(value, type | ModuleType):
            reads.pin(value, value.__name__)
        if reads.has_address(address) and address not in skipped:
            _guard_shape(reads, value, reach)
        for slot in slots:
            if slot.address not in skipped and slot not in skipped:
                if not reads.is_read_in_bulk(slot.holder):
                    reads.load(slot, as_constant=True)
                if isinstance(slot.holder, type):
                    _guard_inheritance(reads, value, slot)


def _guard_shape(reads: Reads, value: Any, reach: Reach) -> None:
    """Guard that an object gains no attribute that would hide another, or be found by a probe."""
    kind = type(value)
    if kind is FunctionType or issubclass(kind, type | Holder):
        return
    names = (name for base in kind.__mro__[:-1] for name in vars(base) if name[:2] != "__")
    is_layer = issubclass(kind, Owner)
    absent = frozenset(name for name in names if is_layer or name in reach.names)
    reads.whole(value, absent)
    if is_foreign(kind) and package_of(kind.__module__) not in OUTPUT_PACKAGES:
        reads.blanks(value)
    if reach.is_reflective and is_plain(kind) and (own := own_dict(value)) is not None:
        reads.keys(own)
    if is_plain(kind) and not reach.names.isdisjoint({"getattr", "hasattr"}):
        for base in (each for each in kind.__mro__ if is_users(each.__module__)):
            members = Source(
                reads.pinned(base, base.__name__), Step.ATTRIBUTE, "__dict__", base.__name__
            )
            reads.add(
                Guard(members, Check.LACKS_ALL, (frozenset(reach.names - vars(base).keys()),))
            )


def _guard_inheritance(reads: Reads, value: Any, member: Slot) -> None:
    """Guard that no class in front of the one that has a member comes to override it."""
    bases = (value if isinstance(value, type) else type(value)).__mro__
    for base in bases[: bases.index(member.holder)]:
        if is_users(base.__module__):
            is_method = member.label.startswith(f"{member.holder.__name__}.")
            label = f"{base.__name__}.{member.key}" if is_method else member.label
            reads.load(Slot(base, member.key, label), as_constant=True)


def contents(capture: Capture, value: Any, specials: frozenset[str] = AS_VALUE) -> Any:
    """Read all of a value, for an operation that neither keeps nor changes the containers in it.

    Those that hold inputs of the graph are copied.
    """
    reads, copies = capture.reads, dict[int, Any]()

    def read(part: Any) -> Any:
        kind: Any = type(part)
        if kind is Tracer or issubclass(kind, Stacked | Holder | StandIn) or _is_flat(reads, part):
            return part
        if kind in (list, dict) or issubclass(kind, tuple):
            if id(part) not in copies:
                copies[id(part)] = part
                copies[id(part)] = _with_parts(reads.items(part), read)
            return copies[id(part)]
        reads.compares_identity = True
        if kind.__hash__ is object.__hash__ and "__hash__" in specials:
            reads.fix_identity(part)
        if issubclass(kind, CONTAINERS) or hasattr(kind, "__array__") or _has_any(kind, specials):
            expose(capture, [part], specials)
        return part

    return read(value)


def _is_flat(reads: Reads, value: Any) -> bool:
    """Whether it holds nothing that still needs a guard."""
    if issubclass(type(value), np.ndarray):
        return not value.dtype.hasobject
    return is_atom(value) or reads.is_read_in_bulk(value)


def _has_any(kind: type[Any], specials: frozenset[str]) -> bool:
    return any(not specials.isdisjoint(vars(x)) for x in kind.__mro__ if x.__module__ != "builtins")


def _with_parts(container: Any, change: Any) -> Any:
    """A tuple, list or dict with each item changed. It is the same one if none of them is."""
    old = list(container.values() if type(container) is dict else container)
    new = list(map(change, old))
    if all(map(operator.is_, new, old)):
        return container
    return nests.assemble(type(container), container if type(container) is dict else (), new)


class _Globals(dict[str, Any]):
    """The globals of a function's copy."""


def is_copied_namespace(value: Any) -> bool:
    return type(value) is _Globals


def with_inputs(capture: Capture, value: Any, copies: dict[int, Any]) -> Any:
    """What to give unconverted code, so that it finds inputs of the graph where it looks for data.

    The user's objects stay as they are, since other threads may be looking at them. The functions
    and containers on the way to each input are copied instead, and gathered in `copies`.
    """
    reads, kind = capture.reads, type(value)
    is_way = kind in (tuple, list, dict, MethodType, functools.partial) or is_users_function(value)
    if not is_way or (not reads.is_outer(value) and kind in (list, dict)):
        return value
    if id(value) in copies:
        return copies[id(value)]
    copies[id(value)] = value

    def part(slot: Slot) -> Any:
        return with_inputs(capture, reads.load(slot), copies)

    copy: Any
    if kind is FunctionType:
        copy = _function_with(reads, value, part)
    elif kind is MethodType:
        function = part(Slot(value, "__func__", reads.label(value)))
        copy = value if function is value.__func__ else MethodType(function, value.__self__)
    elif kind is functools.partial:
        new = [part(Slot(value, name, reads.label(value))) for name in ("func", "args", "keywords")]
        is_same = all(map(operator.is_, new, (value.func, value.args, value.keywords)))
        copy = value if is_same else functools.partial(new[0], *new[1], **new[2])
    elif len(value) > SHORT:
        copy = value
    else:
        copy = _with_parts(reads.items(value), lambda each: with_inputs(capture, each, copies))
    copies[id(value)] = copy
    return copy


def _function_with(reads: Reads, function: FunctionType, part: Any) -> FunctionType:
    code, namespace = function.__code__, function.__globals__
    reads.pin(namespace, "globals()")
    if not {"globals", "eval", "exec"}.isdisjoint(names_in(code)):
        return function
    cells = list(map(variable, function.__closure__ or (), code.co_freevars))
    names = [Slot(namespace, name, name) for name in sorted(names_in(code) & namespace.keys())]
    defaults = [
        Slot(function, name, f"{function.__name__}.{name}")
        for name in ("__defaults__", "__kwdefaults__")
        if getattr(function, name)
    ]
    new = {slot: part(slot) for slot in (*cells, *names, *defaults)}
    if all(value is slot.get() for slot, value in new.items()):
        return function
    closure = tuple(x.holder if new[x] is x.get() else type(x.holder)(new[x]) for x in cells)
    own = _Globals({name: value for name, value in namespace.items() if name.startswith("__")})
    own.update({slot.key: new[slot] for slot in names})
    copy = FunctionType(code, own, function.__name__, None, closure)
    for slot in defaults:
        setattr(copy, slot.key, new[slot])
    copy.__qualname__, copy.__dict__ = function.__qualname__, function.__dict__
    return copy


def hand_over(capture: Capture, values: Iterable[Any]) -> None:
    """Note what one of our own libraries is given. It may pass any part on to converted code."""
    reads, known = capture.reads, capture.handed_over
    fresh = [each for each in values if not (reads.is_outer(each) and id(each) in known)]
    reach = _library_reach(reads, fresh)
    for address, slots in reach.slots.items():
        if reads.has_address(address):
            known[address] = reach.objects[address]
        for slot in slots:
            is_object = not is_atom(part := slot.get()) and part is not UNBOUND
            if is_object and reads.is_outer(slot.holder) and not capture.journal.is_written(slot):
                reads.register(reads.source_of(slot), part)


def _library_reach(reads: Reads, roots: Iterable[Any]) -> Reach:
    """Our libraries take nests and their own objects apart. The user's others they only call."""

    def stops(value: Any) -> bool:
        kind = type(value)
        if hasattr(kind, "__dataclass_fields__") or hasattr(kind, "__array__"):
            return False
        is_subclass = any(is_ours(base.__module__) for base in kind.__mro__)
        is_only_called = is_plain(kind) and not is_subclass and not issubclass(kind, CONTAINERS)
        is_only_called |= kind is functools.partial
        return is_only_called or is_users_function(value) or issubclass(kind, Stacked)

    return Reach([(root, reads.label(root)) for root in roots], stops, is_for_library=True)


def guard_handed_over(capture: Capture) -> None:
    """Guard what our libraries were given as they have left it, since they only ever set it up."""
    reads, journal = capture.reads, capture.journal
    pending = {*journal.counts, *journal.tails, *journal.logs}
    reach = _library_reach(reads, capture.handed_over.values())
    _guard(reads, reach, pending)
    for value in reach.objects.values():
        if names := frozenset(_overrides(value, capture)):
            roots = [(value, reads.label(value))]
            _guard(reads, Reach(roots, by_name=True, specials=names, names=names), pending)


def _overrides(value: Any, capture: Capture) -> Iterator[str]:
    """The user's methods that one of our classes may have called without converting them."""
    kind = type(value)
    ours = {name for base in kind.__mro__ if is_ours(base.__module__) for name in vars(base)}
    names = ours - {"__init__", "evaluate", *slot_names(kind)} if is_users(kind.__module__) else ()
    for name in names:
        method = getattr(member := getattr(kind, name, None), "fget", member)
        if is_users_function(method) and id(method) not in capture.converted:
            yield name
