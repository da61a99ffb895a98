"""Where a body finds the objects that it was not passed."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from typing import Any, NamedTuple


class Step(enum.Enum):
    """How one object leads to the next, as Python source."""

    ARGUMENT = "leaves[{key}]"
    FIXED = "{key}.value"
    GLOBAL = "{parent}.__globals__[{key}]"
    CELL = "{parent}.__closure__[{key}].cell_contents"
    ATTRIBUTE = "{parent}.{key}"
    ITEM = "{parent}[{key}]"

    __hash__ = object.__hash__  # An enum's own is written in Python, and places are hashed a lot.


class Fixed:
    """An object that every call starts from, compared by identity."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fixed) and self.value is other.value

    def __hash__(self) -> int:
        return id(self.value)


class Place(NamedTuple):
    """A path that can be followed again in a later call. It keeps nothing on the way alive."""

    parent: Place | None
    step: Step
    key: Any
    label: str
    """What the user would write, such as `self.config['rate']`."""

    def attribute(self, name: str, *, shown: bool = True) -> Place:
        return Place(self, Step.ATTRIBUTE, name, f"{self.label}.{name}" if shown else self.label)

    def item(self, key: Any) -> Place:
        return Place(self, Step.ITEM, key, f"{self.label}[{key!r}]")

    @property
    def name(self) -> str:
        """What code calls it, or the container of which it is an item."""
        named = next(each for each in self.lineage() if each.step is not Step.ITEM)
        return named.label.rpartition(".")[2]

    def lineage(self) -> Iterator[Place]:
        """This place, then those that lead to it."""
        place: Place | None = self
        while place is not None:
            yield place
            place = place.parent

    def store(self, parent: Any, value: Any) -> None:
        """Put `value` here, given the parent's value. `MISSING` removes what is there."""
        holder, key = parent, self.key
        if self.step is Step.CELL:
            holder, key = parent.__closure__[key], "cell_contents"
        elif self.step is Step.GLOBAL:
            holder = parent.__globals__
        if self.step in (Step.CELL, Step.ATTRIBUTE):
            delattr(holder, key) if value is MISSING else setattr(holder, key, value)
        elif value is MISSING:
            del holder[key]
        else:
            holder[key] = value


MISSING: Any = object()


def argument(position: int, label: str) -> Place:
    return Place(None, Step.ARGUMENT, position, label)


def fixed(value: Any, label: str) -> Place:
    return Place(None, Step.FIXED, Fixed(value), label)
