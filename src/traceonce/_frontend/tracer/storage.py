"""The memory behind a traced array, as in a tensor library: views of one array share a storage."""

from __future__ import annotations

import itertools
import weakref
from typing import Any

from traceonce._ir.graph.node import Node, current_trace

_clock = itertools.count()


def now() -> int:
    """A logical time that is later than the `created_at` of every storage so far."""
    return next(_clock)


class Storage:
    """A mutable cell that holds a node. Branches and loops thread the cells that they write."""

    __slots__ = (
        "__weakref__",
        "created_at",
        "is_from_list",
        "is_in_c_order",
        "node",
        "scope",
        "views",
    )

    def __init__(self, node: Node) -> None:
        self.node = node
        """The current contents."""
        self.scope, self.created_at = current_trace().scope, next(_clock)
        self.views: list[weakref.ref[Any]] = []
        """The tracers that are views of it."""
        self.is_in_c_order = True
        """False if NumPy might have laid it out otherwise, which decides whether reshapes copy."""
        self.is_from_list = False
        """Whether it was made from a list that may be empty, whose dtype and rank would differ."""
