"""Tracks the containers that are one object in Python, but that staging has copied."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from traceonce._frontend.python.state.conversion import trace_local
from traceonce._frontend.tracer.tracer import refusal
from traceonce._ir.graph.source_info import Origin, user_line

Contents = Callable[[Any], tuple[Any, ...]]


class ContainerVersion(NamedTuple):
    """A container and what it held at some time, for telling whether it has changed since."""

    value: Any
    contents: Contents
    earlier: tuple[Any, ...]

    @property
    def has_changed(self) -> bool:
        now = self.contents(self.value)
        return len(now) != len(self.earlier) or any(map(operator.is_not, now, self.earlier))


def version_of(value: Any, contents: Contents) -> ContainerVersion:
    return ContainerVersion(value, contents, contents(value))


class OuterIdentity(NamedTuple):
    """Which outer object a copy really is in a given run."""

    copy: Any
    position: Any
    """Among `outers`, or -1 for none of them."""
    outers: tuple[Any, ...]


class CopyTracker:
    """Pairs of containers that may be one object. Its length is the number of pairs."""

    def __init__(self) -> None:
        self.identities: dict[int, OuterIdentity] = {}
        """By the id of the copy."""
        self._partners: dict[int, list[tuple[ContainerVersion, ContainerVersion]]] = {}
        self._suspects: dict[int, list[tuple[ContainerVersion, Origin | None]]] = {}
        """For each object, the partners that the code has used since they were linked."""
        self._log: list[tuple[ContainerVersion, ContainerVersion]] = []
        self._linked = set[int]()

    def __len__(self) -> int:
        return len(self._log)

    def link(self, first: ContainerVersion, second: ContainerVersion) -> None:
        """Record that the second container is a copy of the first, in some runs at least."""
        self._log.append((first, second))
        self._linked |= {id(first.value), id(second.value)}
        for own, other in ((first, second), (second, first)):
            self._partners.setdefault(id(own.value), []).append((own, other))

    def originals(self, value: Any) -> list[ContainerVersion]:
        """The containers of which `value` may be a copy."""
        pairs = (pair for pair in self._log if pair[1].value is value)
        found = {id(x.value): x for x, _ in pairs} if id(value) in self._linked else {}
        return [version_of(each.value, each.contents) for each in found.values()]

    def truncate(self, count: int) -> None:
        """Forget the links from work that has been thrown away."""
        dropped = {id(each) for pair in self._log[count:] for each in pair}
        for key in {id(each.value) for pair in self._log[count:] for each in pair}:
            self._partners[key] = [
                x for x in self._partners.get(key, ()) if id(x[0]) not in dropped
            ]
            self._suspects[key] = [
                x for x in self._suspects.get(key, ()) if id(x[0]) not in dropped
            ]
        del self._log[count:]

    def expect_not_copies(self, first: Any, second: Any) -> None:
        """Refuse to say that two objects differ, if one may be a copy of the other."""
        if id(first) not in self._linked or id(second) not in self._linked:
            return
        group, size = {id(first)}, 0
        while size < (size := len(group)):
            for pair in self._log:
                ids = {id(each.value) for each in pair}
                group |= ids if ids & group else set()
        if id(second) in group:
            raise refusal(
                f"a traced branch or loop has copied this {first.__class__.__name__}, so there is "
                "no telling which object it is. Keep its position in a list, and compare that"
            )

    def note_uses(self, is_wanted: Callable[[Any], bool]) -> None:
        """`note_use` for each tracked object that is wanted, such as those that the caller sees."""
        for pair in self._log:
            for each in pair:
                if is_wanted(each.value):
                    self.note_use(each.value)

    def note_use(self, value: Any) -> None:
        """Record that the code uses a container. Refuse that if a partner of it has changed."""
        for own, other in self._partners.pop(id(value), ()):
            self._suspects.setdefault(id(other.value), []).append((own, user_line()))
        for partner, line in self._suspects.get(id(value), ()):
            if partner.has_changed:
                raise refusal(
                    f"this {value.__class__.__name__} may be the same object as one that passed "
                    "through a traced branch or loop and then changed. Change a copy, or use an "
                    "array",
                    line,
                )


copy_tracker = trace_local(CopyTracker)
