"""Taking nests apart, and putting them together."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from traceonce._frontend.tracer import nests

IsLeaf = Callable[[Any], bool]


def flatten(nest: Any, is_leaf: IsLeaf | None = None) -> tuple[list[Any], Any]:
    """A nest's leaves and its structure. A part for which `is_leaf` holds is not taken apart.

    Structures are hashable, and `structure.paths("x")` names each leaf, as in `x[0].mass`.
    """
    return nests.flatten(nest, is_leaf)


def unflatten(structure: Any, leaves: Iterable[Any]) -> Any:
    """The reverse of `flatten`. No constructor runs."""
    return nests.unflatten(structure, leaves)


def map_leaves(function: Callable[[Any], Any], nest: Any, is_leaf: IsLeaf | None = None) -> Any:
    """A nest of the same structure, with `function` of each leaf."""
    leaves, structure = nests.flatten(nest, is_leaf)
    return nests.unflatten(structure, map(function, leaves))


def children(nest: Any) -> dict[Any, Any] | None:
    """A container's children by position, key or name, or None for a leaf."""
    return nests.children_of(nest)
