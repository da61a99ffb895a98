"""Errors that a well-typed graph can raise at run time, and conditions on sizes that cause them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from traceonce._ir.graph import sizes, user_exceptions
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.source_info import Origin, located


class Failure(NamedTuple):
    """An exception class and a message template. Each `{}` takes an integer known at run time.

    For the user's own `raise`, the message is encoded by `user_exceptions.py`.
    """

    error: type[Exception]
    message: str

    def exception(self, details: Sequence[object], origin: Origin | None) -> Exception:
        if self.message.startswith(user_exceptions.PREFIX):
            error = user_exceptions.decode(self.error, self.message, details)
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
    """Raised by `Op.evaluate`. Its arguments fill in the message of the op's `failure`."""


class Requirement(NamedTuple):
    """A run-time condition on sizes: in at least one alternative, every size is 0 or more."""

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
    """An alternative for a `Requirement` that holds when two sizes are equal."""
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
