"""Nests (pytrees): tuples, lists, dicts, records, proxies and None, around leaves."""

from __future__ import annotations

import dataclasses
import itertools
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import NoneType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from traceonce._frontend.tracer.protocols import BaseModule, Proxy

SEQUENCES = (tuple, list)
MAPPINGS = (dict, OrderedDict)
REGISTERED: dict[type[Any], tuple[str, ...]] = {}
"""The classes that are nests though they are no dataclasses, each with the names of its slots."""

Unbox = Callable[[Any], Any]
"""Gives the proxy for a part of a nest, or the part itself if it has none."""


class Structure(NamedTuple):
    """A nest without its leaves. A dict's order is part of it."""

    container: type[Any] | None = None
    """None for a leaf."""
    keys: tuple[Any, ...] = ()
    """Positions for a tuple or a list, keys for a dict, and otherwise names of fields."""
    children: tuple[Structure, ...] = ()

    @property
    def has_fields(self) -> bool:
        return self.container not in (*SEQUENCES, *MAPPINGS, NoneType, None)

    @property
    def is_proxy(self) -> bool:
        return self.container is not None and issubclass(self.container, Proxy)

    @property
    def has_proxies(self) -> bool:
        return self.is_proxy or any(child.has_proxies for child in self.children)

    def expect_boxes(self) -> None:
        """For a nest that leaves the trace."""
        if self.container is not None and issubclass(self.container, Proxy):
            self.container._expect_box()
        for child in self.children:
            child.expect_boxes()

    def step(self, key: Any) -> str:
        """What is written after a nest's name to reach one child."""
        return f".{key}" if self.has_fields else f"[{key!r}]"

    def paths(self, name: str = "") -> list[str]:
        """An expression for each leaf, such as `name[0].mass`."""
        if self.container is None:
            return [name]
        pairs = zip(self.keys, self.children, strict=True)
        return [path for key, child in pairs for path in child.paths(name + self.step(key))]

    def show(self, leaves: Iterator[str]) -> str:
        """The nest as it would be written, given the text for its leaves."""
        if self.container in (None, NoneType):
            return next(leaves) if self.container is None else "None"
        parts = [child.show(leaves) for child in self.children]
        pairs = zip(self.keys, parts, strict=True)
        if self.is_proxy:
            shown = (str(k) if c == "None" else f"{k}={c}" for k, c in pairs)
            return f"{self.container.__name__}({', '.join(shown)})"
        if self.has_fields:
            return f"{self.container.__name__}({', '.join(f'{k}={c}' for k, c in pairs)})"
        if self.container in MAPPINGS:
            return f"{{{', '.join(f'{key!r}: {child}' for key, child in pairs)}}}"
        inside = ", ".join(parts)
        return f"[{inside}]" if self.container is list else f"({inside}{',' * (len(parts) == 1)})"

    def __str__(self) -> str:
        return self.show(itertools.repeat("*"))


LEAF = Structure()


class UnstackedList(NamedTuple):
    """A result that is a list of traced length. Assembling it from real arrays gives that list."""

    item: Any
    """Like an item, with an array for each leaf. An inner list has one item, and adds an axis."""
    are_python: Any
    """Like `item`, with whether each leaf is a Python number."""


class ChosenOption(NamedTuple):
    """A result that is one of several nests. Assembling it gives the one at the position."""

    position: Any
    options: tuple[Any, ...]


def _unstack(item: Any, are_python: Any) -> list[Any]:
    if type(item) is list:
        arrays, structure = flatten(item[0])
        rows = (unflatten(structure, row) for row in zip(*arrays, strict=True))
        return [_unstack(row, are_python[0]) for row in rows]
    if type(are_python) is bool:
        return item.tolist() if are_python else list(item)
    parts = map(_unstack, item, are_python)
    return [tuple.__new__(type(item), row) for row in zip(*parts, strict=True)]


DEFERRED: dict[type[Any], Callable[..., Any]] = {
    UnstackedList: _unstack,
    ChosenOption: lambda position, options: options[position],
}
"""The results whose form is known only after a run, each with the function that gives it."""


def container_of(nest: Any) -> type[Any]:
    """A nest's type, except that a DataFrame that was not unboxed acts as a dict of columns."""
    return dict if is_frame(type(nest)) else type(nest)


def is_frame(kind: type[Any]) -> bool:
    """Whether a class is a table of any library, by its protocol or else by its looks."""
    return hasattr(kind, "__dataframe__") or (
        kind.__name__.endswith("DataFrame")
        and hasattr(kind, "columns")
        and hasattr(kind, "__getitem__")
    )


def is_record(kind: type[Any]) -> bool:
    """Whether a class's attributes are its children: it is a dataclass, or is registered."""
    return hasattr(kind, "__dataclass_fields__") or (bool(REGISTERED) and kind in REGISTERED)


def field_names(kind: type[Any]) -> Sequence[str]:
    """The attributes that a record declares. An instance may have more in its `__dict__`."""
    if kind in REGISTERED:
        return REGISTERED[kind]
    return [field.name for field in dataclasses.fields(kind)]


def children_of(nest: Any) -> dict[Any, Any] | None:
    """A container's children by key, or None for a leaf."""
    container = type(nest)
    if container in SEQUENCES:
        return dict(enumerate(nest))
    if container in MAPPINGS:
        return dict(nest)
    if nest is None:
        return {}
    if issubclass(container, tuple) and hasattr(container, "_fields"):
        return dict(zip(nest._fields, nest, strict=True))
    if is_record(container) and not issubclass(container, BaseModule):
        names = [name for name in field_names(container) if hasattr(nest, name)]
        # `__post_init__` may have added attributes that are not fields.
        return {name: getattr(nest, name) for name in names} | getattr(nest, "__dict__", {})
    if issubclass(container, Proxy):
        return nest._parts()  # type: ignore[no-any-return]
    if container is not np.ndarray and is_frame(container):
        names = list(nest.column_names if hasattr(container, "column_names") else nest.columns)
        if len(set(names)) != len(names):
            raise ValueError(f"the columns of a DataFrame need different names, not {names}")
        return {name: nest[name] for name in names}
    return None


def assemble(container: type[Any], keys: Iterable[Any], children: Iterable[Any]) -> Any:
    """The reverse of `children_of`. No constructor runs, since it has had its say already."""
    if container in SEQUENCES:
        return container(children)
    if container in MAPPINGS:
        return container(zip(keys, children, strict=True))
    if container is NoneType:
        return None
    if container in DEFERRED:
        return DEFERRED[container](*children)
    if issubclass(container, tuple):
        return tuple.__new__(container, children)
    if issubclass(container, Proxy):
        return container._from_parts(dict(zip(keys, children, strict=True)))
    instance = (container if issubclass(container, SimpleNamespace) else object).__new__(container)
    for name, child in zip(keys, children, strict=True):
        _set_field(instance, name, child)
    return instance


def _set_field(record: Any, name: str, child: Any) -> None:
    if name in REGISTERED.get(type(record), (name,)):
        object.__setattr__(record, name, child)
    else:
        vars(record)[name] = child  # Where it was read from. A property would change it again.


def flatten(
    nest: Any, is_leaf: Callable[[Any], bool] | None = None, unbox: Unbox | None = None
) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []

    def visit(part: Any) -> Structure:
        part = unbox(part) if unbox else part
        children = None if is_leaf and is_leaf(part) else children_of(part)
        if children is None:
            leaves.append(part)
            return LEAF
        inner = tuple(map(visit, children.values()))
        return Structure(container_of(part), tuple(children), inner)

    return leaves, visit(nest)


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _fill(structure, iter(leaves))


def _fill(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure.container is None:
        return next(leaves)
    children = [_fill(child, leaves) for child in structure.children]
    return assemble(structure.container, structure.keys, children)


def flatten_like(
    structure: Structure, nest: Any, name: str = "the value", unbox: Unbox | None = None
) -> list[Any]:
    """What `nest` holds in the place of each leaf of `structure`, or ValueError.

    A dict may be in another order, and a list may stand for a tuple. Classes are matched by
    name, since a loaded file has only the names. A proxy and its plain form pass for
    each other, and a frame may have more columns than are asked for.
    """
    if structure.container is None:
        return [nest._array() if isinstance(nest, Proxy) else nest]
    if unbox and (structure.is_proxy or (structure.container is dict and not children_of(nest))):
        nest = unbox(nest)
    if structure.is_proxy:
        if type(nest) is not structure.container:
            bare, kept = plain_structure(structure)
            found = dict(zip(kept, flatten_like(bare, nest, name), strict=True))
            return list(map(found.get, range(len(structure.paths()))))
    elif isinstance(nest, Proxy) or is_frame(type(nest)):
        columns = children_of(nest._plain() if isinstance(nest, Proxy) else nest) or {}
        if columns.keys() >= set(structure.keys):
            nest = {key: columns[key] for key in structure.keys}
    children = children_of(nest)
    kind = container_of(nest)
    alike = any({kind, structure.container} <= set(kin) for kin in (SEQUENCES, MAPPINGS))
    if (
        children is None
        or not (alike or kind.__name__ == structure.container.__name__)
        or children.keys() != set(structure.keys)
    ):
        raise ValueError(
            f"{name} has the structure {flatten(nest, unbox=unbox)[1]}, not {structure}"
        )
    return [
        leaf
        for key, child in zip(structure.keys, structure.children, strict=True)
        for leaf in flatten_like(child, children[key], name + structure.step(key), unbox)
    ]


def plain(nest: Any) -> Any:
    """The nest with each proxy in its plain form."""
    leaves, structure = flatten(nest, lambda part: isinstance(part, Proxy))
    if not any(isinstance(leaf, Proxy) for leaf in leaves):
        return nest
    return unflatten(structure, (x._plain() if isinstance(x, Proxy) else x for x in leaves))


def differentiable(nest: Any) -> Any:
    """The nest without the leaves of proxies that have no derivative, such as indices."""
    leaves, structure = flatten(nest, lambda part: isinstance(part, Proxy))
    if not any(isinstance(leaf, Proxy) for leaf in leaves):
        return nest
    return unflatten(
        structure, (x._differentiable() if isinstance(x, Proxy) else x for x in leaves)
    )


def plain_structure(structure: Structure) -> tuple[Structure, list[int]]:
    """The structure of a nest's plain form, and the positions of the leaves that are left in it."""
    positions, kept = itertools.count(), []

    def visit(part: Structure) -> Structure:
        if part.container is None or part.is_proxy:
            # Positions are no arrays, so a proxy takes its plain form.
            leaves, bare = flatten(_fill(part, positions))
            kept.extend(leaves)
            return bare
        return part._replace(children=tuple(map(visit, part.children)))

    return visit(structure), kept


def leaf_keys(structure: Structure) -> list[tuple[Any, ...]]:
    """For each leaf, the keys that lead to it."""
    if structure.container is None:
        return [()]
    pairs = zip(structure.keys, structure.children, strict=True)
    return [(key, *rest) for key, child in pairs for rest in leaf_keys(child)]


def holder_of(structure: Structure, position: int) -> tuple[Any, ...]:
    """The keys that lead to a leaf, or to the proxy that it is part of."""
    keys = leaf_keys(structure)[position]
    for depth, key in enumerate(keys):
        if structure.is_proxy:
            return keys[:depth]
        structure = structure.children[structure.keys.index(key)]
    return keys


def part_at(nest: Any, keys: tuple[Any, ...]) -> Any:
    for key in keys:
        nest = (children_of(nest) or {})[key]
    return nest


def replace_leaf(nest: Any, keys: tuple[Any, ...], leaf: Any) -> Any:
    """The nest with one leaf replaced: in place as far as its containers can be changed."""
    if not keys:
        return leaf
    key, children = keys[0], children_of(nest) or {}
    child = replace_leaf(children[key], keys[1:], leaf)
    if child is children[key]:
        return nest
    options = getattr(nest, "__dataclass_params__", None)
    if isinstance(nest, tuple | Proxy) or (options and options.frozen):
        return assemble(type(nest), children, (children | {key: child}).values())
    if is_record(type(nest)):
        _set_field(nest, key, child)
    else:
        nest[key] = child
    return nest


def map_leaves(
    function: Callable[[Any], Any], nest: Any, is_leaf: Callable[[Any], bool] | None = None
) -> Any:
    leaves, structure = flatten(nest, is_leaf)
    return unflatten(structure, map(function, leaves))
