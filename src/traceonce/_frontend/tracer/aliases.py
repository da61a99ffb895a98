"""May-alias tracking, for arrays that share memory in some runs and not in others.

The result of a branch may be one of its inputs, and a loop that never runs returns the arrays that
it was given. A run-time flag says when that is so, and a later write to one array then reaches the
other. Unless there is such a write, nothing reads the flag and it costs nothing.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

from traceonce._errors import TraceError, Unsupported
from traceonce._frontend.tracer.storage import Storage
from traceonce._ir.graph.core_ops import constant, literal
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.source_info import located, user_line
from traceonce._ir.ops.control import cond
from traceonce._ir.ops.elementwise import Require, where
from traceonce._ir.ops.shaping import conform

STALE = Require(
    TraceError,
    "a reshaped array, or a view that passed through a traced branch or loop, shares memory with "
    "the array written here, and the two cannot be kept in step. Use a copy of it instead",
)


class Alias(NamedTuple):
    """How two storages may overlap."""

    when: Node
    """A bool: whether the two share memory in this run."""
    is_whole: bool
    """Whether they are then the same array. If not, one is some view of the other."""


def select_if_aliased(when: Node, new: Node, old: Node) -> Node:
    """`new if when else old`, for sizes that are known to be equal only when `when` is true."""
    return cond(when, lambda: [conform(new, old.shape, "an array")], lambda: [old])[0]


class Aliases:
    """Every pair of storages that may alias. A storage leaves the table when Python drops it."""

    def __init__(self) -> None:
        self.true = constant(True)
        """A flag that every scope can see, for an alias that must outlive the current one."""
        self._pairs: WeakKeyDictionary[Storage, WeakKeyDictionary[Storage, Alias]]
        self._pairs = WeakKeyDictionary()
        self.write_barriers: dict[Storage, str | BaseException] = {}
        """Storages for memory that the trace cannot update, each with the message for a write.

        An exception in place of the message restarts the trace, so that the write can be made.
        """
        self.suspended: set[Storage] = set()
        """Storages that a loop's body cannot see. They get its writes once, after the loop."""

    def add(self, first: Storage, second: Storage, alias: Alias) -> None:
        if literal(alias.when) is not False:
            if (known := self.of(first).get(second)) is not None:
                alias = Alias(known.when | alias.when, known.is_whole and alias.is_whole)
            self._pairs.setdefault(first, WeakKeyDictionary())[second] = alias
            self._pairs.setdefault(second, WeakKeyDictionary())[first] = alias

    def forget(self, storage: Storage) -> None:
        for other in list(self._pairs.pop(storage, ())):
            del self._pairs[other][storage]

    def of(self, storage: Storage) -> dict[Storage, Alias]:
        """The storages that may alias this one, and that the current scope can see."""
        pairs = self._pairs.get(storage)
        if pairs is None:
            return {}
        return {
            other: alias
            for other, alias in pairs.items()
            if other.scope.is_visible and other not in self.suspended
        }

    def propagate(
        self, storage: Storage, contents: Node, token: Storage
    ) -> Iterator[tuple[Storage, Node]]:
        """Yields the new contents of each alias, for a write of `contents` to `storage`."""
        checked = token.node
        for other, (when, is_whole) in self.of(storage).items():
            old = other.node
            if (reason := self.write_barriers.get(other)) is not None:
                if not isinstance(reason, str):
                    raise reason
                if literal(when):
                    raise Unsupported(located(reason, user_line()))
                yield token, (checked := Require(TraceError, reason)(checked, ~when))
            elif is_whole and old.type == contents.type:
                yield other, where(when, contents, old)
            elif is_whole and old.dtype == contents.dtype and old.rank == contents.rank:
                yield other, select_if_aliased(when, contents, old)
            else:  # This raises only in a run that goes on to use the stale array.
                yield other, STALE(old, ~when)
