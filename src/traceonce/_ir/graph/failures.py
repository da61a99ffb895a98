"""How a program that is well typed can still fail, and where in the user's code it did."""

from __future__ import annotations

import linecache
import re
import sys
from collections.abc import Sequence
from types import FrameType
from typing import NamedTuple

from traceonce._ir.graph import sizes, spelling
from traceonce._ir.graph.sizes import Size
from traceonce._user_code import PACKAGE_FOLDER, is_users


class Origin(NamedTuple):
    """A line of the user's code."""

    file: str
    line: int

    def __str__(self) -> str:
        source = linecache.getline(self.file, self.line).strip()
        return f'File "{self.file}", line {self.line}' + (f"\n    {source}" if source else "")


def user_line() -> Origin | None:
    """The innermost running line of the user's code."""
    frame = user_frame()
    return frame and Origin(frame.f_code.co_filename, frame.f_lineno)


def user_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_users_frame(frame):
        frame = frame.f_back
    return frame


def is_users_frame(frame: FrameType) -> bool:
    is_ours = frame.f_code.co_filename.startswith(
        PACKAGE_FOLDER
    )  # It is by far the commonest case.
    return not is_ours and is_users(frame.f_globals.get("__name__"))


def located(message: str, origin: Origin | None) -> str:
    return f"{message}\n  {origin}" if origin else message


def origin_in(message: str) -> Origin | None:
    """The line that `located` has added to a message."""
    found = re.search(r'^  File "(.*)", line (\d+)$', message, re.MULTILINE)
    return found and Origin(found[1], int(found[2]))


class Failure(NamedTuple):
    """An exception in waiting. Each `{}` in the message takes one integer from the run.

    For the user's own `raise`, the message is one that `spelling` wrote.
    """

    error: type[Exception]
    message: str

    def exception(self, details: Sequence[object], origin: Origin | None) -> Exception:
        if self.message.startswith(spelling.OWN):
            error = spelling.rebuild(self.error, self.message, details)
            if origin:
                error.add_note(f"It was raised at\n  {origin}")
            return error
        message = self.message
        for detail in details:
            message = message.replace("{}", str(detail), 1)
        return self.error(located(message, origin))


OVERFLOW = Failure(OverflowError, "a size or a Python integer does not fit in 64 bits")
ZERO_DIVISION = Failure(ZeroDivisionError, "integer division or modulo by zero")


class Failed(Exception):
    """Raised by `Op.evaluate` with the details of the op's own failure."""


class Requirement(NamedTuple):
    """A condition on sizes: in at least one of the alternatives, every size is 0 or more."""

    alternatives: tuple[tuple[Size, ...], ...]
    failure: Failure
    details: tuple[Size, ...] = ()

    def always_holds(self) -> bool:
        return _proved(self.alternatives, effort=3)

    def never_holds(self) -> bool:
        return all(
            any(isinstance(size, int) and size < 0 for size in alternative)
            for alternative in self.alternatives
        )


def equal(left: Size, right: Size) -> tuple[Size, ...]:
    """An alternative that holds when two sizes are equal."""
    return () if left == right else (left - right, right - left)


def shape_template(shape: sizes.Shape) -> tuple[str, tuple[Size, ...]]:
    """A shape for a failure's message, and the details that fill it in."""
    shown = [str(size) if isinstance(size, int) else "{}" for size in shape]
    text = f"({shown[0]},)" if len(shown) == 1 else f"({', '.join(shown)})"
    return text, tuple(size for size in shape if not isinstance(size, int))


def _proved(alternatives: tuple[tuple[Size, ...], ...], effort: int) -> bool:
    if any(all(map(sizes.is_nonnegative, alternative)) for alternative in alternatives):
        return True
    # A minimum or maximum is one of its arguments, and each case may meet another alternative.
    choices = (
        factor
        for alternative in alternatives
        for size in alternative
        for factor in sizes.factors(size)
        if isinstance(factor, sizes.Call) and factor.name in ("min", "max")
    )
    choice = next(choices, None)
    if choice is None or not effort:
        return False

    def given(value: Size) -> tuple[tuple[Size, ...], ...]:
        def chosen(factor: sizes.Factor) -> Size:
            return value if factor == choice else sizes.of(factor)

        return tuple(tuple(sizes.replace(size, chosen) for size in each) for each in alternatives)

    return all(_proved(given(value), effort - 1) for value in choice.arguments)
