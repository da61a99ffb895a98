"""Sources: the paths by which a later call finds again what a traced body read."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any


class Accessor(enum.Enum):
    """How a source gets its value from its parent's. The values are templates of Python code."""

    LEAF = "a leaf of the arguments, by position"
    PARAMETER = "a whole argument, by position"
    CONSTANT = "{key}"
    WEAK = "{key}()"
    CELL = "{parent}.__closure__[{key}]"
    ATTRIBUTE = "getattr({parent}, {key})"
    MEMBER = "{parent}.__dict__[{key}]"
    ITEM = "{parent}[{key}]"


@dataclass(frozen=True, eq=False, slots=True)
class Source:
    """One access to the parent's value, or else a root. It keeps no object on the way alive."""

    parent: Source | None
    accessor: Accessor
    key: Any
    label: str
    """What the user would write, such as `self.config['rate']`."""

    def is_attribute(self, *names: str) -> bool:
        return self.accessor is Accessor.ATTRIBUTE and self.key in names

    def lineage(self) -> Iterator[Source]:
        """This source, then those that lead to it."""
        source: Source | None = self
        while source is not None:
            yield source
            source = source.parent


def constant(value: Any, label: str) -> Source:
    """The root source for an object that is the same in every call."""
    return Source(None, Accessor.CONSTANT, value, label)
