"""How a block ended, which may differ from run to run."""

from __future__ import annotations

from typing import Any, NamedTuple

from traceonce._frontend.python.containers.optionals import DEAD
from traceonce._frontend.python.syntax.liveness import StatementSite

ENDED, CONTINUED, BROKE, RETURNED = range(4)
"""The ways to leave a block, in the order of how far out they lead."""


class Exit(NamedTuple):
    """The way in which a block was left. A block that simply ends may give None instead."""

    code: Any
    """One of `ways`, traced if there are several."""
    ways: frozenset[int]
    value: Any = DEAD
    """What is returned, in the runs that return."""

    def given(self, *ways: int) -> Exit:
        """This exit, in the runs where it is known to be one of these ways."""
        return exit_of(self.code, self.ways.intersection(ways), self.value)

    def reaches(self, way: int) -> Any:
        """Whether the exit is this way, or one that leads further out."""
        if min(self.ways) >= way or max(self.ways) < way:
            return min(self.ways) >= way
        return self.code >= way

    def dead(self, site: StatementSite) -> frozenset[str]:
        """The variables that nothing reads after a statement has ended like this."""
        return site.assigned.difference(*(site.flow[way] for way in self.ways))


def exit_of(code: Any, ways: frozenset[int], value: Any = DEAD) -> Exit:
    return Exit(min(ways) if len(ways) == 1 else code, ways, value if RETURNED in ways else DEAD)


def static_exit(way: int, value: Any = DEAD) -> Exit:
    """An exit that is the same in every run."""
    return Exit(way, frozenset({way}), value)


END, CONTINUE, BREAK = map(static_exit, (ENDED, CONTINUED, BROKE))


def without_continue(exit_: Exit | None) -> Exit | None:
    """An iteration's exit as its loop sees it, for which `continue` is an ordinary end."""
    if exit_ is None or exit_.ways <= {ENDED, CONTINUED}:
        return None
    if CONTINUED not in exit_.ways:
        return exit_
    ways = exit_.ways - {CONTINUED} | {ENDED}
    return exit_of(exit_.code * exit_.reaches(BROKE), ways, exit_.value)


class Unreachable(BaseException):
    """Every run that gets this far has raised. It is not an error, so no handler may take it."""
