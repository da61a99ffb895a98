"""Sources: the paths by which a later call finds again what a traced body read."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any


class Step(enum.Enum):
    """How one object leads to the next. The values are Python source."""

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
    """A step from the parent's value, or else a root. It keeps nothing on the way alive."""

    parent: Source | None
    step: Step
    key: Any
    label: str
    """What the user would write, such as `self.config['rate']`."""

    def is_attribute(self, *names: str) -> bool:
        return self.step is Step.ATTRIBUTE and self.key in names

    def lineage(self) -> Iterator[Source]:
        """This source, then those that lead to it."""
        source: Source | None = self
        while source is not None:
            yield source
            source = source.parent


def constant(value: Any, label: str) -> Source:
    return Source(None, Step.CONSTANT, value, label)
