"""Watches the containers that are one object in Python, but have been copied while tracing.

A copy serves for as long as nobody changes one of the two and then looks at the other.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from traceonce._frontend.tracer.tracer import refusal
from traceonce._ir.graph.failures import Origin, user_line

Contents = Callable[[Any], tuple[Any, ...]]


class Member(NamedTuple):
    value: Any
    contents: Contents
    earlier: tuple[Any, ...]

    @property
    def has_changed(self) -> bool:
        now = self.contents(self.value)
        return len(now) != len(self.earlier) or any(map(operator.is_not, now, self.earlier))


def member(value: Any, contents: Contents) -> Member:
    return Member(value, contents, contents(value))


class Identity(NamedTuple):
    """Which outer object a copy really is in a given run."""

    copy: Any
    position: Any
    """Among `outers`, or -1 for none of them."""
    outers: tuple[Any, ...]


class Twins:
    def __init__(self) -> None:
        self.identities: dict[int, Identity] = {}
        """By the id of the copy."""
        self._partners: dict[int, list[tuple[Member, Member]]] = {}
        self._suspects: dict[int, list[tuple[Member, Origin | None]]] = {}
        """For each object, its partners that the code has had in hand since they were linked."""
        self._log: list[tuple[Member, Member]] = []
        self._linked = set[int]()

    def __len__(self) -> int:
        return len(self._log)

    def link(self, first: Member, second: Member) -> None:
        self._log.append((first, second))
        self._linked |= {id(first.value), id(second.value)}
        for own, other in ((first, second), (second, first)):
            self._partners.setdefault(id(own.value), []).append((own, other))

    def originals(self, value: Any) -> list[Member]:
        """What a copy may really be. A copy of it may be any of those too."""
        pairs = (pair for pair in self._log if pair[1].value is value)
        found = {id(x.value): x for x, _ in pairs} if id(value) in self._linked else {}
        return [member(each.value, each.contents) for each in found.values()]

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

    def tell_apart(self, first: Any, second: Any) -> None:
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

    def look_at_all(self, is_wanted: Callable[[Any], bool]) -> None:
        """For the objects that the caller is about to see."""
        for pair in self._log:
            for each in pair:
                if is_wanted(each.value):
                    self.look_at(each.value)

    def look_at(self, value: Any) -> None:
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
