"""Making a class a nest, taking nests apart, and putting them together."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable, Iterable
from types import MemberDescriptorType
from typing import Any, TypeVar

from traceonce._frontend.tracer import nests
from traceonce._frontend.tracer.protocols import BaseModule, BaseVariable
from traceonce._user_code import package_of

IsLeaf = Callable[[Any], bool]
Class = TypeVar("Class", bound=type[Any])


def register_container(cls: Class) -> Class:
    """Make a class a nest, as a dataclass is: its attributes are its children. It can decorate.

    Copies are made without `__init__`, so the attributes must be all of an instance's state.
    """
    if not isinstance(cls, type):
        raise TypeError(f"register_container takes a class, not {cls!r}")
    if issubclass(cls, BaseModule | BaseVariable | enum.Enum) or hasattr(cls, "__del__"):
        raise TypeError(f"{cls.__name__} cannot be a container, since a copy would not do for one")
    if package_of(cls.__module__) == "traceonce":
        raise TypeError(f"{cls.__name__} is traceonce's own, and cannot be made a container")
    try:
        object.__new__(cls)  # Python refuses this for a class with state in C.
    except TypeError:
        raise TypeError(
            f"{cls.__name__} cannot be a container, since its attributes alone do not make one"
        ) from None
    members = (item for base in cls.__mro__ for item in vars(base).items())
    nests.REGISTERED[cls] = tuple(name for name, x in members if type(x) is MemberDescriptorType)
    return cls


def tree_flatten(nest: Any, is_leaf: IsLeaf | None = None) -> tuple[list[Any], Any]:
    """A nest's leaves and its structure. A part for which `is_leaf` holds is not taken apart.

    A structure is hashable and otherwise opaque, but `structure.paths("x")` names each leaf,
    as in `x[0].mass`.
    """
    return nests.flatten(nest, is_leaf)


def tree_unflatten(structure: Any, leaves: Iterable[Any]) -> Any:
    """The reverse of `tree_flatten`. No constructor runs."""
    remaining = iter(leaves)
    with contextlib.suppress(StopIteration):
        nest = nests.unflatten(structure, remaining)
        if next(remaining, remaining) is remaining:
            return nest
    raise ValueError(f"the structure {structure} takes exactly {len(structure.paths())} leaves")


def tree_map(function: Callable[[Any], Any], nest: Any, is_leaf: IsLeaf | None = None) -> Any:
    """A nest of the same structure, with `function` of each leaf."""
    return nests.map_leaves(function, nest, is_leaf)


def tree_children(nest: Any) -> dict[Any, Any] | None:
    """A container's children by position, key or name, or None for a leaf."""
    return nests.children_of(nest)
