"""Flattens the Python values that a slot may hold into arrays and numbers, and rebuilds them.

A layout is like a pytree's structure, but layouts form a lattice: each starts as narrow as it can
be, and is widened by every value that it meets. So one layout fits both arms of a branch, or all
the iterations of a loop.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from traceonce._frontend.capture.classify import is_plain
from traceonce._frontend.capture.context import TraceMode, current_capture
from traceonce._frontend.capture.slots import Sentinel, slot_names
from traceonce._frontend.control.values import (
    AbstractValue,
    BodyValue,
    describe,
    is_data,
    is_same,
    is_traced_array,
)
from traceonce._frontend.python.containers import columns, lists
from traceonce._frontend.python.containers.copies import (
    ContainerVersion,
    OuterIdentity,
    copy_tracker,
    version_of,
)
from traceonce._frontend.python.containers.optionals import DEAD, LOST, OneOf, TracedOptional
from traceonce._frontend.python.state.conversion import current_conversion
from traceonce._frontend.python.values import arrays, reading
from traceonce._frontend.tracer import maybe_array, nests
from traceonce._frontend.tracer.protocols import snapshot
from traceonce._frontend.tracer.tracer import (
    Kind,
    Tracer,
    is_string_scalar,
    kind_of,
    node_of,
    refusal,
    wrap,
)
from traceonce._ir.graph.core_ops import constant
from traceonce._ir.graph.node import Scope, symbols_of
from traceonce._ir.graph.strings import is_string
from traceonce._ir.ops import shaping
from traceonce._ir.ops.shaping import broadcast, full
from traceonce._numpy.values import cast

_MOST_OPTIONS = 8


class FlatValues(NamedTuple):
    """The leaves of some values, each with a name for errors. Layouts append to it."""

    leaves: list[Any]
    names: list[str]
    sources: dict[int, ContainerVersion]
    """The mutable containers that were taken apart, by the identity of their layouts."""
    padding: list[int]
    """The positions of the leaves that only hold a place."""
    proxied: list[str]
    """The names of the values that will be proxies once they are joined."""


def flat_values() -> FlatValues:
    return FlatValues([], [], {}, [], [])


class ValueLayout:
    """The base class, and itself the bottom of the lattice: a layout that has met no value."""

    def widen(self, value: Any, name: str, older: Container[int]) -> ValueLayout:
        """A layout that also fits `value`. It is `self` if that fits already.

        `older` has the ids of the objects from before the branch or loop, which need no copy.
        """
        if value is DEAD:
            return self
        has_data = isinstance(value, Tracer | TracedOptional | OneOf | lists.ListView) or _parts(
            value
        )
        if id(value) in older or not has_data:
            return StaticLayout(value)
        return _expanded(value, older)  # type: ignore[no-any-return]

    def pack(self, value: Any, name: str, out: FlatValues) -> None:
        """Append the value's leaves to `out`. `DEAD` gives zeros."""

    def unpack(self, leaves: Iterator[Any], name: str, copies: dict[int, Any]) -> Any:
        """Rebuild a value. `copies` gathers each new mutable container, by its layout's id."""
        return DEAD

    def like(self, value: Any) -> ValueLayout:
        """A layout for `value` that carries the same parts, and keeps nothing else of this one."""
        return EMPTY if value is DEAD else StaticLayout(value)


EMPTY = ValueLayout()


@dataclass(eq=False)
class StaticLayout(ValueLayout):
    """One value that is the same in every run, and so needs no leaves."""

    value: Any

    def widen(self, value: Any, name: str, older: Container[int]) -> ValueLayout:
        if value is DEAD or is_same(lists.current(value), lists.current(self.value)):
            return self
        if _is_absent(self.value):
            return OptionalLayout(EMPTY, self.value).widen(value, name, older)
        if type(self.value) is not TracedOptional and (
            _is_absent(value) or type(value) is TracedOptional
        ):
            return OptionalLayout(self, value if _is_absent(value) else value.otherwise).widen(
                value, name, older
            )
        opened = _expanded(self.value, None) or ChoiceLayout(self.value, (self.value,))
        return opened.widen(value, name, older)

    def unpack(self, leaves: Iterator[Any], name: str, copies: dict[int, Any]) -> Any:
        return self.value


class PresentLayout(ValueLayout):
    """The base of the layouts for a value that is there in every run."""

    example: Any

    def widen(self, value: Any, name: str, older: Container[int]) -> ValueLayout:
        if value is DEAD:
            return self
        if _is_absent(value):
            return OptionalLayout(self, value)
        if isinstance(value, TracedOptional):
            return OptionalLayout(self.widen(value.value, name, older), value.otherwise)
        if (wider := self._with(value, name, older)) is None:
            raise _mismatch(name, self.example, value)
        return wider

    def _with(self, value: Any, name: str, older: Container[int]) -> ValueLayout | None:
        raise NotImplementedError


@dataclass(eq=False)
class LeafLayout(PresentLayout):
    """One array or number."""

    example: Any
    aval: AbstractValue

    def _with(self, value: Any, name: str, older: Container[int]) -> ValueLayout | None:
        if maybe_array.is_maybe_array(value):
            return _leaf_layout(value)
        return self if is_data(value) or (is_string(value) and self.aval.dtype.hasobject) else None

    def pack(self, value: Any, name: str, out: FlatValues) -> None:
        if value is DEAD:
            value = zeros(self.aval)
            out.padding.append(len(out.leaves))
        elif type(value) is not Tracer:
            is_array = isinstance(value, np.ndarray)
            value = arrays.protected_copy(value) if is_array else snapshot(value)
        out.leaves.append(value)
        out.names.append(name)

    def unpack(self, leaves: Iterator[Any], name: str, copies: dict[int, Any]) -> Any:
        return next(leaves)

    def like(self, value: Any) -> ValueLayout:
        if value is DEAD and all(each.scope.is_visible for each in symbols_of(self.aval.shape)):
            return self
        return _leaf_layout(value) if is_data(value) and _fits(value) else super().like(value)


@dataclass(eq=False)
class NumberOrArrayLayout(LeafLayout):
    """An array that is still a Python number in some runs, and a flag for the others."""

    def _with(self, value: Any, name: str, older: Container[int]) -> ValueLayout | None:
        return self if is_data(value) else None

    def pack(self, value: Any, name: str, out: FlatValues) -> None:
        is_array: Any = True
        if value is not DEAD and kind_of(value) is Kind.PYTHON:
            array = broadcast(cast(value, self.aval.dtype), self.aval.shape)
            value = maybe_array.with_flag(self.aval.wrap(array), constant(False))
        if maybe_array.is_maybe_array(value):
            value, flag = maybe_array.parts_of(value)
            is_array = wrap(flag, Kind.PYTHON)
        out.leaves.append(is_array)
        out.names.append(name)
        super().pack(value, name, out)

    def unpack(self, leaves: Iterator[Any], name: str, copies: dict[int, Any]) -> Any:
        is_array = node_of(next(leaves))
        return maybe_array.with_flag(next(leaves), is_array)


@dataclass(eq=False)
class ChoiceLayout(PresentLayout):
    """One of a few objects that have no parts, such as strings. The leaf is its position."""

    example: Any
    options: tuple[Any, ...]

    def _with(self, value: Any, name: str, older: Container[int]) -> ValueLayout | None:
        if is_string_scalar(value) and len(self.options) == 1 and is_string(self.example):
            return LeafLayout(value, BodyValue.of(value).aval)
        given = value.options if type(value) is OneOf else (value,)
        if not (new := tuple(each for each in given if self._position(each) is None)):
            return self
        if len(self.options) >= _MOST_OPTIONS or any(_expanded(each, None) for each in new):
            return None
        return ChoiceLayout(self.example, self.options + new)

    def _position(self, value: Any) -> int | None:
        return next((at for at, each in enumerate(self.options) if is_same(each, value)), None)

    def pack(self, value: Any, name: str, out: FlatValues) -> None:
        if type(value) is OneOf:
            moves = enumerate(map(self._position, value.options))
            out.leaves.append(sum((value.position == old) * new for old, new in moves))
        else:
            out.leaves.append(self._position(value) or 0)
        out.names.append(name)
        out.proxied.append(name)

    def unpack(self, leaves: Iterator[Any], name: str, copies: dict[int, Any]) -> Any:
        position = next(leaves)
        return (
            self.options[position] if type(position) is int else OneOf(position, self.options, name)
        )


@dataclass(eq=False)
class OptionalLayout(ValueLayout):
    """A flag, and a value that is there in the runs where the flag is set."""

    inner: ValueLayout
    otherwise: Sentinel | None

    def widen(self, value: Any, name: str, older: Container[int]) -> ValueLayout:
        if value is DEAD:
            return self
        otherwise = value if _is_absent(value) else self.otherwise
        otherwise = value.otherwise if isinstance(value, TracedOptional) else otherwise
        otherwise = otherwise if otherwise is self.otherwise else LOST
        inner = self.inner.widen(_split(value)[1], name, older)
        return (
            self
            if inner is self.inner and otherwise is self.otherwise
            else OptionalLayout(inner, otherwise)
        )

    def pack(self, value: Any, name: str, out: FlatValues) -> None:
        is_present, inner = _split(value)
        if is_present is False:
            out.proxied.append(name)
        out.leaves.append(is_present)
        out.names.append(name)
        self.inner.pack(inner, name, out)

    def unpack(self, leaves: Iterator[Any], name: str, copies: dict[int, Any]) -> Any:
        is_present, value = next(leaves), self.inner.unpack(leaves, name, copies)
        if value is DEAD or is_present is False:
            return self.otherwise
        return (
            value if is_present is True else TracedOptional(is_present, value, self.otherwise, name)
        )

    def like(self, value: Any) -> ValueLayout:
        return OptionalLayout(self.inner.like(_split(value)[1]), self.otherwise)


@dataclass(eq=False)
class NestLayout(PresentLayout):
    """A container or an object with fixed keys, and a layout for each part."""

    example: Any
    children: dict[Any, ValueLayout] = field(default_factory=dict)
    outers: tuple[Any, ...] = ()
    """The outer objects that it may be. A further leaf then says which."""

    def name_of(self, name: str, key: Any) -> str:
        return (
            f"{name}[{key!r}]" if isinstance(self.example, tuple | list | dict) else f"{name}.{key}"
        )

    def _with(self, value: Any, name: str, older: Container[int]) -> ValueLayout | None:
        parts = _parts(value) if type(value) is type(self.example) else None
        if parts is None or list(parts) != list(self.children) or lists.is_traced(value):
            if not (isinstance(value, list) and isinstance(self.example, list)):
                return None
            return _list_layout(self.example or value, name).widen(value, name, older)
        wider = {
            key: child.widen(parts[key], self.name_of(name, key), older)
            for key, child in self.children.items()
        }
        is_same = all(wider[key] is child for key, child in self.children.items())
        new = tuple(each for each in _identity(value).outers if self._position(each) < 0)
        return self if is_same and not new else NestLayout(self.example, wider, self.outers + new)

    def _position(self, outer: Any) -> int:
        return next((at for at, each in enumerate(self.outers) if each is outer), -1)

    def pack(self, value: Any, name: str, out: FlatValues) -> None:
        parts = dict.fromkeys(self.children, DEAD) if value is DEAD else _parts(value) or {}
        for key, child in self.children.items():
            child.pack(parts[key], self.name_of(name, key), out)
        if self.outers:
            _, position, outers = _identity(value)
            moves = enumerate(map(self._position, outers))
            out.leaves.append(sum((position == old) * (new + 1) for old, new in moves) - 1)
            out.names.append(name)
        if value is not DEAD and not isinstance(value, tuple):
            out.sources[id(self)] = version_of(value, contents)

    def unpack(self, leaves: Iterator[Any], name: str, copies: dict[int, Any]) -> Any:
        parts = [
            child.unpack(leaves, self.name_of(name, key), copies)
            for key, child in self.children.items()
        ]
        copy = nests.assemble(type(self.example), self.children, parts)
        if not isinstance(copy, tuple):
            copies[id(self)] = copy
        if self.outers:
            copy_tracker().identities[id(copy)] = OuterIdentity(copy, next(leaves), self.outers)
        return copy

    def like(self, value: Any) -> ValueLayout:
        example = self.example if value is DEAD else value
        parts = dict.fromkeys(self.children, DEAD) if value is DEAD else _parts(value) or {}
        is_alike = type(example) is type(self.example) and list(parts) == list(self.children)
        if not is_alike or lists.is_traced(value):
            return super().like(value)
        children = {key: child.like(parts[key]) for key, child in self.children.items()}
        return NestLayout(example, children, _identity(value).outers)


def _identity(value: Any) -> OuterIdentity:
    capture = current_capture()
    if capture.mode is TraceMode.GRAPH or isinstance(value, tuple) or value is DEAD:
        return OuterIdentity(value, -1, ())
    if capture.reads.is_outer(value):
        return OuterIdentity(value, 0, (value,))
    return copy_tracker().identities.get(id(value)) or OuterIdentity(value, -1, ())


@dataclass(eq=False)
class ListLayout(PresentLayout):
    """A list whose length may differ, as one array for each leaf of its items."""

    example: Any
    item_type: columns.ListItemType

    def _with(self, value: Any, name: str, older: Container[int]) -> ValueLayout | None:
        if not isinstance(value, list):
            return None
        if not lists.is_traced(value) and not value:
            return self
        wider = self.item_type.including(lists.item_type_of(value, name), name)
        return self if wider == self.item_type else ListLayout(self.example, wider)

    def pack(self, value: Any, name: str, out: FlatValues) -> None:
        nodes = lists.nodes_as([] if value is DEAD else value, self.item_type, name)
        out.leaves.extend(wrap(node, Kind.ARRAY) for node in nodes)
        out.names.extend([name] * len(nodes))
        if value is not DEAD:
            out.sources[id(self)] = version_of(lists.current(value), contents)

    def unpack(self, leaves: Iterator[Any], name: str, copies: dict[int, Any]) -> Any:
        nodes = [node_of(next(leaves)) for _ in self.item_type.columns]
        copies[id(self)] = lists.TracedList((self.item_type, nodes), name)
        return copies[id(self)]


def _list_layout(example: Any, name: str) -> ListLayout:
    return ListLayout(example, lists.item_type_of(example, name))


def _leaf_layout(value: Any) -> LeafLayout:
    return (NumberOrArrayLayout if maybe_array.is_maybe_array(value) else LeafLayout)(
        value, BodyValue.of(value).aval
    )


def with_numbers_as_arrays(
    layout: ValueLayout, start: Any, total: Any, scope: Scope
) -> ValueLayout:
    """The layout, with each Python number of `start` held as the array that it is in `total`.

    That takes a shape which can be seen outside `scope`.
    """
    if type(layout) is NestLayout and (starts := _parts(start)) and (totals := _parts(total)):
        children = {
            key: with_numbers_as_arrays(child, starts.get(key), totals.get(key), scope)
            for key, child in layout.children.items()
        }
        return layout if children == layout.children else replace(layout, children=children)
    if type(layout) is LeafLayout and kind_of(start) is Kind.PYTHON and is_traced_array(total):
        aval = BodyValue.of(total).aval
        if aval.shape and all(symbol.scope is not scope for symbol in symbols_of(aval.shape)):
            return NumberOrArrayLayout(total, aval)
    return layout


def initial_layout(value: Any) -> ValueLayout:
    """The layout to start from, for a variable that a loop is likely to assign."""
    if isinstance(value, Tracer | int | float | complex | np.number | np.bool):
        return _leaf_layout(value) if _fits(value) else StaticLayout(value)
    return EMPTY if value is DEAD else StaticLayout(value)


def zeros(aval: AbstractValue) -> Any:
    """A value with this aval. A size that cannot be seen from here is taken to be 0."""
    shape = tuple(
        size if all(each.scope.is_visible for each in symbols_of([size])) else 0
        for size in aval.shape
    )
    if aval.type.is_buffer:
        return aval.wrap(shaping.zeros(aval._replace(shape=shape).type))
    return (
        aval.wrap(full(shape, 0, aval.dtype)) if shape else wrap(constant(0, aval.dtype), aval.kind)
    )


def contents(container: Any) -> tuple[Any, ...]:
    """What a container holds, for telling later whether it has changed."""
    if isinstance(container, lists.ListView):
        return container.version()
    return tuple((_parts(container) or {}).values())


def track_copies(sources: dict[int, ContainerVersion], copies: dict[int, Any]) -> None:
    """Link each rebuilt container to its source, and to the other copies of that source."""
    tracker = copy_tracker()
    groups: dict[int, list[ContainerVersion]] = {}
    for key, source in sources.items():
        if (group := groups.get(id(source.value))) is None:
            group = [version_of(source.value, contents), *tracker.originals(source.value)]
            groups[id(source.value)] = group
        copy = version_of(copies[key], contents)
        current_conversion().has_proxies = True
        for other in group:
            tracker.link(other, copy)
        group.append(copy)


def _expanded(value: Any, older: Container[int] | None) -> Any:
    """A layout that opens one level of a value, or with `older` all that is new in it.

    The result is None for a value that has no parts.
    """

    def inner(part: Any) -> ValueLayout:
        return StaticLayout(part) if older is None else EMPTY.widen(part, "", older)

    if isinstance(value, TracedOptional):
        return OptionalLayout(inner(value.value), value.otherwise)
    if type(value) is OneOf:
        return ChoiceLayout(value, value.options)
    if is_data(value):
        return _leaf_layout(value)
    if lists.is_traced(value):
        return _list_layout(value, "a list")
    if (parts := _parts(value)) is None:
        return None
    return NestLayout(
        value, {key: inner(part) for key, part in parts.items()}, _identity(value).outers
    )


def _parts(value: Any) -> dict[Any, Any] | None:
    kind = type(value)
    if value is None or kind is Tracer or isinstance(value, lists.ListView) or nests.is_frame(kind):
        return None
    if (children := nests.children_of(value)) is not None or not is_plain(kind):
        return children and reading.read_parts(value, children)
    if any(not (base is object or is_plain(base)) for base in kind.__mro__):
        return None
    named = {name: getattr(value, name) for name in slot_names(kind) if hasattr(value, name)}
    return reading.read_parts(value, named | getattr(value, "__dict__", {}))


def _fits(value: Any) -> bool:
    return type(value) is not int or -(2**63) <= value < 2**63


def _is_absent(value: Any) -> bool:
    return value is None or (type(value) is Sentinel and value is not DEAD)


def _split(value: Any) -> tuple[Any, Any]:
    """Whether a value is there, and what it is then."""
    if isinstance(value, TracedOptional):
        return value.is_present, value.value
    if value is DEAD:
        return True, DEAD
    return (False, DEAD) if _is_absent(value) else (True, value)


def _mismatch(name: str, first: Any, second: Any) -> Exception:
    def show(value: Any) -> str:
        parts = None if is_data(value) else _parts(value)
        return describe(value) if parts is None else f"a {type(value).__name__} of {len(parts)}"

    return refusal(
        f"{name} is {show(first)} or {show(second)}, depending on a traced condition. Only arrays "
        "and numbers can, inside containers of one structure: use a number as a code for the rest"
    )
