"""Cuts a program into compilation units, as its functions are finished.

A unit exports one function. Private functions are named by their content, so a unit has the same
text in every program that needs it, and can be cached by that text.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from traceonce._backends.llvm.functions import Effort, Function, module_text
from traceonce._backends.llvm.target import Target

_LEAST_PROGRAM = 400
"""A program whose private functions have fewer lines than this is one unit."""
_LEAST_UNIT = 60
"""A module costs LLVM as much as some tens of lines, so a shorter function joins its callers."""
_MOST_OPTIMIZED = 5_000
"""The optimiser's time grows faster than a function does."""


class Unit(NamedTuple):
    """The text of a module, and the name of the function that it exports."""

    name: str
    text: str
    effort: Effort

    @property
    def cost(self) -> int:
        """Roughly how long it takes to compile, beside other units."""
        return len(self.text) * (1, 4, 8)[self.effort]


class Partitioner:
    """Takes functions, each after its callees, and hands on units that link into their program."""

    def __init__(self, target: Target, take: Callable[[Unit], None]) -> None:
        self._target, self._take = target, take
        self._lines = 0
        self._waiting: list[Function] = []
        self._exported: set[str] = set()

    def add(self, function: Function) -> None:
        """Note a private function."""
        self._lines += function.lines
        if function.lines >= _LEAST_UNIT:
            self._waiting.append(function)
        while self._waiting and self._lines >= _LEAST_PROGRAM:
            self.export(self._waiting.pop(0))

    def export(self, root: Function) -> None:
        """Make the unit of a function, with a copy of each callee that has no unit of its own."""
        if root.name in self._exported:
            return
        self._exported.add(root.name)
        members, globals = [root], dict[str, str]()
        seen = {root.name}
        for member in members:
            globals |= member.globals
            for callee in member.callees:
                if callee.name in seen:
                    continue
                seen.add(callee.name)
                if self._is_apart(callee, root):
                    self.export(callee)
                    globals[callee.name] = callee.declaration
                else:
                    members.append(callee)
        effort = max(member.effort for member in members)
        if sum(member.lines for member in members) > _MOST_OPTIMIZED:
            effort = min(effort, Effort.USUAL)
        text = module_text(self._target, globals.values(), members[1:], [root])
        self._take(Unit(root.name, text, effort))

    def _is_apart(self, callee: Function, root: Function) -> bool:
        is_large = callee.lines >= _LEAST_UNIT and self._lines >= _LEAST_PROGRAM
        return is_large or root.effort is Effort.LEAST
