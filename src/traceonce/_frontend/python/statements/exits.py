"""How a block ended, which may differ from run to run."""

from __future__ import annotations

from typing import Any, NamedTuple

from traceonce._frontend.python.containers.optionals import DEAD
from traceonce._frontend.python.syntax.liveness import Site

ENDED, CONTINUED, BROKE, RETURNED = range(4)


class Exit(NamedTuple):
    """None stands for a block that ran to its end."""

    code: Any
    """One of `ways`, traced if there are several."""
    ways: frozenset[int]
    value: Any = DEAD
    """What is returned, in the runs that return."""

    def given(self, *ways: int) -> Exit:
        """The same, in the runs where it is known to be one of these ways."""
        return exit_of(self.code, self.ways.intersection(ways), self.value)

    def reaches(self, way: int) -> Any:
        """Whether it is this way or one that leads further out."""
        if min(self.ways) >= way or max(self.ways) < way:
            return min(self.ways) >= way
        return self.code >= way

    def dead(self, site: Site) -> frozenset[str]:
        """The variables that nothing reads after a statement has ended like this."""
        return site.assigned.difference(*(site.flow[way] for way in self.ways))


def exit_of(code: Any, ways: frozenset[int], value: Any = DEAD) -> Exit:
    return Exit(min(ways) if len(ways) == 1 else code, ways, value if RETURNED in ways else DEAD)


def certain(way: int, value: Any = DEAD) -> Exit:
    return Exit(way, frozenset({way}), value)


END, CONTINUE, BREAK = map(certain, (ENDED, CONTINUED, BROKE))


def without_continue(signal: Exit | None) -> Exit | None:
    """How a round ended, to the loop around it."""
    if signal is None or signal.ways <= {ENDED, CONTINUED}:
        return None
    if CONTINUED not in signal.ways:
        return signal
    ways = signal.ways - {CONTINUED} | {ENDED}
    return exit_of(signal.code * signal.reaches(BROKE), ways, signal.value)


class Unreachable(BaseException):
    """Every run that gets this far has raised. It is not an error, so no handler may take it."""
