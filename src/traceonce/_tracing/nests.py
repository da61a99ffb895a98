"""Nests: tuples, lists, dicts, named tuples, dataclasses and None, around leaves."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from types import NoneType
from typing import Any, NamedTuple

SEQUENCES = (tuple, list)
MAPPINGS = (dict, OrderedDict)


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

    def step(self, key: Any) -> str:
        """What is written after a nest's name to reach one child."""
        return f".{key}" if self.has_fields else f"[{key!r}]"

    def paths(self, name: str = "") -> list[str]:
        """An expression for each leaf, such as `name[0].mass`."""
        if self.container is None:
            return [name]
        pairs = zip(self.keys, self.children, strict=True)
        return [path for key, child in pairs for path in child.paths(name + self.step(key))]

    def __str__(self) -> str:
        if self.container in (None, NoneType):
            return "*" if self.container is None else "None"
        pairs = list(zip(self.keys, self.children, strict=True))
        if self.has_fields:
            return f"{self.container.__name__}({', '.join(f'{k}={c}' for k, c in pairs)})"
        if self.container in MAPPINGS:
            return f"{{{', '.join(f'{key!r}: {child}' for key, child in pairs)}}}"
        inside = ", ".join(map(str, self.children))
        return f"[{inside}]" if self.container is list else f"({inside}{',' * (len(pairs) == 1)})"


LEAF = Structure()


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
    if hasattr(container, "__dataclass_fields__"):
        names = [field.name for field in dataclasses.fields(nest) if hasattr(nest, field.name)]
        # `__post_init__` may have added attributes that are not fields.
        return {name: getattr(nest, name) for name in names} | getattr(nest, "__dict__", {})
    return None


def assemble(container: type[Any], keys: Iterable[Any], children: Iterable[Any]) -> Any:
    """The reverse of `children_of`. No constructor runs, since it has had its say already."""
    if container in SEQUENCES:
        return container(children)
    if container in MAPPINGS:
        return container(zip(keys, children, strict=True))
    if container is NoneType:
        return None
    if issubclass(container, tuple):
        return tuple.__new__(container, children)
    instance = object.__new__(container)
    for name, child in zip(keys, children, strict=True):
        object.__setattr__(instance, name, child)
    return instance


def flatten(nest: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []

    def visit(part: Any) -> Structure:
        children = None if is_leaf and is_leaf(part) else children_of(part)
        if children is None:
            leaves.append(part)
            return LEAF
        return Structure(type(part), tuple(children), tuple(map(visit, children.values())))

    return leaves, visit(nest)


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _fill(structure, iter(leaves))


def _fill(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure.container is None:
        return next(leaves)
    children = [_fill(child, leaves) for child in structure.children]
    return assemble(structure.container, structure.keys, children)


def flatten_like(structure: Structure, nest: Any, name: str = "the value") -> list[Any]:
    """What `nest` holds in the place of each leaf of `structure`, or ValueError.

    A dict may be in another order, and a list may stand for a tuple.
    """
    if structure.container is None:
        return [nest]
    children = children_of(nest)
    alike = any({type(nest), structure.container} <= set(kin) for kin in (SEQUENCES, MAPPINGS))
    if (
        children is None
        or not (alike or type(nest) is structure.container)
        or children.keys() != set(structure.keys)
    ):
        raise ValueError(f"{name} has the structure {flatten(nest)[1]}, not {structure}")
    return [
        leaf
        for key, child in zip(structure.keys, structure.children, strict=True)
        for leaf in flatten_like(child, children[key], name + structure.step(key))
    ]


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    leaves, structure = flatten(nest)
    return unflatten(structure, map(function, leaves))
