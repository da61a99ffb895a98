"""Arrays that share memory in some runs and not in others.

The result of a branch may be one of its inputs, and a loop that never runs returns the arrays that
it was given. A flag says when that is so, and a later write to one array then reaches the other.
Unless there is such a write, nothing reads the flag and it costs nothing.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

from traceonce._errors import TraceError, Unsupported
from traceonce._ir.graph.failures import located, user_line
from traceonce._ir.graph.leaves import literal
from traceonce._ir.graph.node import Node
from traceonce._ir.ops.control import cond
from traceonce._ir.ops.elementwise import Require, where
from traceonce._ir.ops.shaping import conform

if TYPE_CHECKING:
    from traceonce._frontend.tracer.tracer import Storage

_STALE = Require(
    TraceError,
    "a reshaped array, or a view that passed through a traced branch or loop, shares memory with "
    "the array written here, and the two cannot be kept in step. Use a copy of it instead",
)


class Alias(NamedTuple):
    when: Node
    """A bool: whether the two share memory in this run."""
    is_whole: bool
    """Whether they are then the same array. If not, one is some view of the other."""


def either(when: Node, new: Node, old: Node) -> Node:
    """For sizes that are known to be equal only when the two are the same array."""
    return cond(when, lambda: [conform(new, old.shape, "an array")], lambda: [old])[0]


class Aliases:
    """Every pair of storages that may share memory. An array that Python has dropped is in none."""

    def __init__(self) -> None:
        self._pairs: WeakKeyDictionary[Storage, WeakKeyDictionary[Storage, Alias]]
        self._pairs = WeakKeyDictionary()
        self.keepers: dict[Storage, str | BaseException] = {}
        """Each stands for memory that no write can reach, and has the reason for refusing one.

        An exception in its place asks for another run, in which the write can be made.
        """
        self.suspended: set[Storage] = set()
        """Those that a loop cannot see, and that catch up with its writes once it has ended."""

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
        pairs = self._pairs.get(storage)
        if pairs is None:
            return {}
        return {
            other: alias
            for other, alias in pairs.items()
            if other.scope.is_visible and other not in self.suspended
        }

    def consequences(
        self, storage: Storage, contents: Node, token: Storage
    ) -> Iterator[tuple[Storage, Node]]:
        """What other storages hold once `storage` holds `contents`."""
        checked = token.node
        for other, (when, is_whole) in self.of(storage).items():
            if (reason := self.keepers.get(other)) is not None:
                if not isinstance(reason, str):
                    raise reason
                if literal(when):
                    raise Unsupported(located(reason, user_line()))
                yield token, (checked := Require(TraceError, reason)(checked, ~when))
            elif is_whole and other.node.type == contents.type:
                yield other, where(when, contents, other.node)
            elif is_whole and (other.node.dtype, other.node.rank) == (
                contents.dtype,
                contents.rank,
            ):
                yield other, either(when, contents, other.node)
            else:  # This raises only in a run that goes on to use the stale array.
                yield other, _STALE(other.node, ~when)
