"""Turns the Python values that a slot may hold into one list of arrays and numbers, and back.

A layout starts as narrow as it can be, and is widened by each value that it meets.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from traceonce._frontend.capture.context import Mode, current_capture
from traceonce._frontend.capture.reach import is_plain
from traceonce._frontend.capture.slots import Absence, slot_names
from traceonce._frontend.control.values import (
    Form,
    Value,
    describe,
    is_data,
    is_same,
    is_traced_array,
)
from traceonce._frontend.python import arrays, iteration
from traceonce._frontend.python.containers import columns, lists
from traceonce._frontend.python.containers.copies import Identity, Member, member
from traceonce._frontend.python.containers.optionals import DEAD, LOST, OneOf, Partial
from traceonce._frontend.python.session import session
from traceonce._frontend.tracer import nests, stretched
from traceonce._frontend.tracer.protocols import snapshot
from traceonce._frontend.tracer.tracer import (
    Kind,
    Tracer,
    is_one_string,
    kind_of,
    node_of,
    refusal,
    wrap,
)
from traceonce._ir.graph.leaves import constant
from traceonce._ir.graph.node import Scope, symbols_of
from traceonce._ir.graph.strings import is_string
from traceonce._ir.ops import shaping
from traceonce._ir.ops.shaping import broadcast, full
from traceonce._numpy.values import cast

_MOST_OPTIONS = 8


class Packed(NamedTuple):
    leaves: list[Any]
    names: list[str]
    sources: dict[int, Member]
    """The mutable containers that were taken apart, by the identity of their layouts."""
    blanks: list[int]
    """The positions of the leaves that only hold a place."""
    blends: list[str]
    """The names whose values only converted code could understand once they are joined."""


def packed() -> Packed:
    return Packed([], [], {}, [], [])


class Layout:
    """It has met no value yet."""

    def widen(self, value: Any, name: str, older: Container[int]) -> Layout:
        """A layout that also fits `value`, and this very one if it does.

        `older` has the ids of the objects from before the branch or loop, which need no copy.
        """
        if value is DEAD:
            return self
        has_data = isinstance(value, Tracer | Partial | OneOf | lists.ListView) or _parts(value)
        if id(value) in older or not has_data:
            return Same(value)
        return _opened(value, older)  # type: ignore[no-any-return]

    def pack(self, value: Any, name: str, out: Packed) -> None:
        """Add its leaves. `DEAD` gives zeros."""

    def unpack(self, leaves: Iterator[Any], name: str, copies: dict[int, Any]) -> Any:
        """`copies` gathers each new mutable container, by the identity of its layout."""
        return DEAD

    def like(self, value: Any) -> Layout:
        """A layout for `value` that carries the same parts, and keeps nothing else of this one."""
        return NOTHING if value is DEAD else Same(value)


NOTHING = Layout()


@dataclass(eq=False)
class Same(Layout):
    value: Any

    def widen(self, value: Any, name: str, older: Container[int]) -> Layout:
        if value is DEAD or is_same(lists.current(value), lists.current(self.value)):
            return self
        if _is_absent(self.value):
            return Maybe(NOTHING, self.value).widen(value, name, older)
        if type(self.value) is not Partial and (_is_absent(value) or type(value) is Partial):
            return Maybe(self, value if _is_absent(value) else value.otherwise).widen(
                value, name, older
            )
        opened = _opened(self.value, None) or Options(self.value, (self.value,))
        return opened.widen(value, name, older)

    def unpack(self, leaves: Iterator[Any], name: str, copies: dict[int, Any]) -> Any:
        return self.value


class Whole(Layout):
    """The base of the layouts for a value that is there in every run."""

    example: Any

    def widen(self, value: Any, name: str, older: Container[int]) -> Layout:
        if value is DEAD:
            return self
        if _is_absent(value):
            return Maybe(self, value)
        if isinstance(value, Partial):
            return Maybe(self.widen(value.value, name, older), value.otherwise)
        if (wider := self._with(value, name, older)) is None:
            raise _mismatch(name, self.example, value)
        return wider

    def _with(self, value: Any, name: str, older: Container[int]) -> Layout | None:
        raise NotImplementedError


@dataclass(eq=False)
class Data(Whole):
    example: Any
    form: Form

    def _with(self, value: Any, name: str, older: Container[int]) -> Layout | None:
        if stretched.is_stretched(value):
            return _data(value)
        return self if is_data(value) or (is_string(value) and self.form.dtype.hasobject) else None

    def pack(self, value: Any, name: str, out: Packed) -> None:
        if value is DEAD:
            value = zeros(self.form)
            out.blanks.append(len(out.leaves))
        elif type(value) is not Tracer:
            is_array = isinstance(value, np.ndarray)
            value = arrays.boxed(value) if is_array else snapshot(value)
        out.leaves.append(value)
        out.names.append(name)

    def unpack(self, leaves: Iterator[Any], name: str, copies: dict[int, Any]) -> Any:
        return next(leaves)

    def like(self, value: Any) -> Layout:
        if value is DEAD and all(each.scope.is_visible for each in symbols_of(self.form.shape)):
            return self
        return _data(value) if is_data(value) and _fits(value) else super().like(value)


@dataclass(eq=False)
class Stretched(Data):
    """An array that is still a Python number in some runs, and a flag for the others."""

    def _with(self, value: Any, name: str, older: Container[int]) -> Layout | None:
        return self if is_data(value) else None

    def pack(self, value: Any, name: str, out: Packed) -> None:
        is_array: Any = True
        if value is not DEAD and kind_of(value) is Kind.PYTHON:
            array = broadcast(cast(value, self.form.dtype), self.form.shape)
            value = stretched.flagged(self.form.wrap(array), constant(False))
        if stretched.is_stretched(value):
            value, flag = stretched.parts_of(value)
            is_array = wrap(flag, Kind.PYTHON)
        out.leaves.append(is_array)
        out.names.append(name)
        super().pack(value, name, out)

    def unpack(self, leaves: Iterator[Any], name: str, copies: dict[int, Any]) -> Any:
        is_array = node_of(next(leaves))
        return stretched.flagged(next(leaves), is_array)


@dataclass(eq=False)
class Options(Whole):
    """One of a few objects that have no parts, such as strings."""

    example: Any
    options: tuple[Any, ...]

    def _with(self, value: Any, name: str, older: Container[int]) -> Layout | None:
        if is_one_string(value) and len(self.options) == 1 and is_string(self.example):
            return Data(value, Value.of(value).form)
        given = value.options if type(value) is OneOf else (value,)
        if not (new := tuple(each for each in given if self._position(each) is None)):
            return self
        if len(self.options) >= _MOST_OPTIONS or any(_opened(each, None) for each in new):
            return None
        return Options(self.example, self.options + new)

    def _position(self, value: Any) -> int | None:
        return next((at for at, each in enumerate(self.options) if is_same(each, value)), None)

    def pack(self, value: Any, name: str, out: Packed) -> None:
        if type(value) is OneOf:
            moves = enumerate(map(self._position, value.options))
            out.leaves.append(sum((value.position == old) * new for old, new in moves))
        else:
            out.leaves.append(self._position(value) or 0)
        out.names.append(name)
        out.blends.append(name)

    def unpack(self, leaves: Iterator[Any], name: str, copies: dict[int, Any]) -> Any:
        position = next(leaves)
        return (
            self.options[position] if type(position) is int else OneOf(position, self.options, name)
        )


@dataclass(eq=False)
class Maybe(Layout):
    inner: Layout
    otherwise: Absence | None

    def widen(self, value: Any, name: str, older: Container[int]) -> Layout:
        if value is DEAD:
            return self
        otherwise = value if _is_absent(value) else self.otherwise
        otherwise = value.otherwise if isinstance(value, Partial) else otherwise
        otherwise = otherwise if otherwise is self.otherwise else LOST
        inner = self.inner.widen(_split(value)[1], name, older)
        return (
            self if inner is self.inner and otherwise is self.otherwise else Maybe(inner, otherwise)
        )

    def pack(self, value: Any, name: str, out: Packed) -> None:
        is_present, inner = _split(value)
        if is_present is False:
            out.blends.append(name)
        out.leaves.append(is_present)
        out.names.append(name)
        self.inner.pack(inner, name, out)

    def unpack(self, leaves: Iterator[Any], name: str, copies: dict[int, Any]) -> Any:
        is_present, value = next(leaves), self.inner.unpack(leaves, name, copies)
        if value is DEAD or is_present is False:
            return self.otherwise
        return value if is_present is True else Partial(is_present, value, self.otherwise, name)

    def like(self, value: Any) -> Layout:
        return Maybe(self.inner.like(_split(value)[1]), self.otherwise)


@dataclass(eq=False)
class Nest(Whole):
    example: Any
    children: dict[Any, Layout] = field(default_factory=dict)
    outers: tuple[Any, ...] = ()
    """The outer objects that it may be. A further leaf then says which."""

    def name_of(self, name: str, key: Any) -> str:
        return (
            f"{name}[{key!r}]" if isinstance(self.example, tuple | list | dict) else f"{name}.{key}"
        )

    def _with(self, value: Any, name: str, older: Container[int]) -> Layout | None:
        parts = _parts(value) if type(value) is type(self.example) else None
        if parts is None or list(parts) != list(self.children) or lists.is_traced(value):
            if not (isinstance(value, list) and isinstance(self.example, list)):
                return None
            return _listed(self.example or value, name).widen(value, name, older)
        wider = {
            key: child.widen(parts[key], self.name_of(name, key), older)
            for key, child in self.children.items()
        }
        is_same = all(wider[key] is child for key, child in self.children.items())
        new = tuple(each for each in _identity(value).outers if self._position(each) < 0)
        return self if is_same and not new else Nest(self.example, wider, self.outers + new)

    def _position(self, outer: Any) -> int:
        return next((at for at, each in enumerate(self.outers) if each is outer), -1)

    def pack(self, value: Any, name: str, out: Packed) -> None:
        parts = dict.fromkeys(self.children, DEAD) if value is DEAD else _parts(value) or {}
        for key, child in self.children.items():
            child.pack(parts[key], self.name_of(name, key), out)
        if self.outers:
            _, position, outers = _identity(value)
            moves = enumerate(map(self._position, outers))
            out.leaves.append(sum((position == old) * (new + 1) for old, new in moves) - 1)
            out.names.append(name)
        if value is not DEAD and not isinstance(value, tuple):
            out.sources[id(self)] = member(value, contents)

    def unpack(self, leaves: Iterator[Any], name: str, copies: dict[int, Any]) -> Any:
        parts = [
            child.unpack(leaves, self.name_of(name, key), copies)
            for key, child in self.children.items()
        ]
        copy = nests.assemble(type(self.example), self.children, parts)
        if not isinstance(copy, tuple):
            copies[id(self)] = copy
        if self.outers:
            session().twins.identities[id(copy)] = Identity(copy, next(leaves), self.outers)
        return copy

    def like(self, value: Any) -> Layout:
        example = self.example if value is DEAD else value
        parts = dict.fromkeys(self.children, DEAD) if value is DEAD else _parts(value) or {}
        is_alike = type(example) is type(self.example) and list(parts) == list(self.children)
        if not is_alike or lists.is_traced(value):
            return super().like(value)
        children = {key: child.like(parts[key]) for key, child in self.children.items()}
        return Nest(example, children, _identity(value).outers)


def _identity(value: Any) -> Identity:
    capture = current_capture()
    if capture.mode is Mode.GRAPH or isinstance(value, tuple) or value is DEAD:
        return Identity(value, -1, ())
    if capture.reads.is_outer(value):
        return Identity(value, 0, (value,))
    return session().twins.identities.get(id(value)) or Identity(value, -1, ())


@dataclass(eq=False)
class Listed(Whole):
    """A list whose length may differ, as one array for each leaf of its items."""

    example: Any
    shape: columns.Shape

    def _with(self, value: Any, name: str, older: Container[int]) -> Layout | None:
        if not isinstance(value, list):
            return None
        if not lists.is_traced(value) and not value:
            return self
        wider = self.shape.including(lists.shape_of(value, name), name)
        return self if wider == self.shape else Listed(self.example, wider)

    def pack(self, value: Any, name: str, out: Packed) -> None:
        nodes = lists.nodes_as([] if value is DEAD else value, self.shape, name)
        out.leaves.extend(wrap(node, Kind.ARRAY) for node in nodes)
        out.names.extend([name] * len(nodes))
        if value is not DEAD:
            out.sources[id(self)] = member(lists.current(value), contents)

    def unpack(self, leaves: Iterator[Any], name: str, copies: dict[int, Any]) -> Any:
        nodes = [node_of(next(leaves)) for _ in self.shape.columns]
        copies[id(self)] = lists.TracedList((self.shape, nodes), name)
        return copies[id(self)]


def _listed(example: Any, name: str) -> Listed:
    return Listed(example, lists.shape_of(example, name))


def _data(value: Any) -> Data:
    return (Stretched if stretched.is_stretched(value) else Data)(value, Value.of(value).form)


def stretching(layout: Layout, start: Any, total: Any, scope: Scope) -> Layout:
    """The layout, with each Python number of `start` held as the array that it is in `total`.

    That takes a shape which can be seen outside `scope`.
    """
    if type(layout) is Nest and (starts := _parts(start)) and (totals := _parts(total)):
        children = {
            key: stretching(child, starts.get(key), totals.get(key), scope)
            for key, child in layout.children.items()
        }
        return layout if children == layout.children else replace(layout, children=children)
    if type(layout) is Data and kind_of(start) is Kind.PYTHON and is_traced_array(total):
        form = Value.of(total).form
        if form.shape and all(symbol.scope is not scope for symbol in symbols_of(form.shape)):
            return Stretched(total, form)
    return layout


def seeded(value: Any) -> Layout:
    """The layout for a variable that a loop is likely to assign."""
    if isinstance(value, Tracer | int | float | complex | np.number | np.bool):
        return _data(value) if _fits(value) else Same(value)
    return NOTHING if value is DEAD else Same(value)


def zeros(form: Form) -> Any:
    """A value of a form. A size that cannot be seen from here is taken to be 0."""
    shape = tuple(
        size if all(each.scope.is_visible for each in symbols_of([size])) else 0
        for size in form.shape
    )
    if form.type.is_buffer:
        return form.wrap(shaping.zeros(form._replace(shape=shape).type))
    return (
        form.wrap(full(shape, 0, form.dtype)) if shape else wrap(constant(0, form.dtype), form.kind)
    )


def contents(container: Any) -> tuple[Any, ...]:
    """What a container holds, for telling later whether it has changed."""
    if isinstance(container, lists.ListView):
        return container.version()
    return tuple((_parts(container) or {}).values())


def link(sources: dict[int, Member], copies: dict[int, Any]) -> None:
    """Watch each copy and the container that it may really be, and copies of one container."""
    twins = session().twins
    groups: dict[int, list[Member]] = {}
    for key, source in sources.items():
        if (group := groups.get(id(source.value))) is None:
            group = [member(source.value, contents), *twins.originals(source.value)]
            groups[id(source.value)] = group
        copy = member(copies[key], contents)
        session().has_stand_ins = True
        for other in group:
            twins.link(other, copy)
        group.append(copy)


def _opened(value: Any, older: Container[int] | None) -> Any:
    """One level of a value, or with `older` all that is new in it. None if it has no parts."""

    def inner(part: Any) -> Layout:
        return Same(part) if older is None else NOTHING.widen(part, "", older)

    if isinstance(value, Partial):
        return Maybe(inner(value.value), value.otherwise)
    if type(value) is OneOf:
        return Options(value, value.options)
    if is_data(value):
        return _data(value)
    if lists.is_traced(value):
        return _listed(value, "a list")
    if (parts := _parts(value)) is None:
        return None
    return Nest(value, {key: inner(part) for key, part in parts.items()}, _identity(value).outers)


def _parts(value: Any) -> dict[Any, Any] | None:
    kind = type(value)
    if value is None or kind is Tracer or isinstance(value, lists.ListView) or nests.is_frame(kind):
        return None
    if (children := nests.children_of(value)) is not None or not is_plain(kind):
        return children and iteration.parts_read(value, children)
    if any(not (base is object or is_plain(base)) for base in kind.__mro__):
        return None
    named = {name: getattr(value, name) for name in slot_names(kind) if hasattr(value, name)}
    return iteration.parts_read(value, named | getattr(value, "__dict__", {}))


def _fits(value: Any) -> bool:
    return type(value) is not int or -(2**63) <= value < 2**63


def _is_absent(value: Any) -> bool:
    return value is None or (type(value) is Absence and value is not DEAD)


def _split(value: Any) -> tuple[Any, Any]:
    """Whether a value is there, and what it is then."""
    if isinstance(value, Partial):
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
