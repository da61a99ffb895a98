"""Finished functions, and the text of a module that holds some of them."""

from __future__ import annotations

import enum
from collections.abc import Iterable
from typing import NamedTuple

from traceonce._backends.llvm.target import Target


class Effort(enum.IntEnum):
    """How hard LLVM should work on a function. Results never depend on it."""

    LEAST = 0
    """For glue, whose own time does not show beside that of the functions that it calls."""
    USUAL = 1
    """Good instructions and registers, for terms that are already shared and hoisted."""
    MOST = 2
    """The optimiser too, which pays off in loops over a few scalars."""


class Function(NamedTuple):
    """A function with all that it refers to, so that it can be put in any module."""

    name: str
    definition: str
    """Its text, from the type of its result on."""
    lines: int
    effort: Effort
    callees: tuple[Function, ...]
    """The private functions that it calls, or takes the address of."""
    globals: dict[str, str]
    """The text of the other declarations and data that it names."""

    @property
    def declaration(self) -> str:
        return f"declare {self.definition[: self.definition.index(')') + 1]}"


def module_text(
    target: Target, globals: Iterable[str], private: Iterable[Function], public: Iterable[Function]
) -> str:
    return "\n".join(
        [
            f'target triple = "{target.triple}"',
            *globals,
            *(f"define internal {function.definition}" for function in private),
            *(f"define {function.definition}" for function in public),
            f'attributes #0 = {{ nounwind "tune-cpu"="{target.cpu}" '
            f'"prefer-vector-width"="{target.vector_bits}" }}',
            '!0 = !{!"branch_weights", i32 1, i32 2000}',
            "!1 = !{}",
            '!2 = distinct !{!2, !{!"llvm.loop.align", i32 64}}',
        ]
    )
