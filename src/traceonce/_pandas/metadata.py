"""The static part of a proxy: index, names and dtype. It is in the nest's structure, so guarded."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from traceonce._records import record

_NEUTRAL = {*vars(type("Empty", (), {})), "__firstlineno__", "__static_attributes__"}
_NEUTRAL |= {"__annotations__", "__slots__", "__init__", "__repr__"}
"""What a subclass may define without changing any operation."""


def pandas() -> Any:
    """The module, which the user has imported if there is any pandas object."""
    return sys.modules["pandas"]


class UntracedPart(NamedTuple):
    """Refers to an index, a name or a column that each call supplies, and the trace never sees."""

    kind: str
    number: int

    def __str__(self) -> str:
        return f"{self.kind} {self.number}"


class NeedsPart(BaseException):
    """Restarts a call with an `UntracedPart` included, because the body has turned out to use it.

    Parts are left out at first since converting a column of text or of a nullable type is slow, and
    fixed labels cost traces. This is not an error, so no handler may catch it.
    """

    def __init__(self, column: UntracedPart) -> None:
        self.column = column


@dataclass(frozen=True, eq=False)
class FixedIndex:
    """An index that is the same in every call, such as the columns of a frame."""

    index: Any

    def __eq__(self, other: object) -> bool:
        return type(other) is FixedIndex and are_identical(self.index, other.index)

    def __hash__(self) -> int:
        return len(self.index)

    def __str__(self) -> str:
        return f"{len(self.index)} labels"


def are_identical(first: Any, second: Any) -> bool:
    return first is second or (type(first) is type(second) and first.identical(second))


@record
class Unguarded:
    """A value from one call, kept in the metadata. It equals any other, and so causes no trace."""

    value: Any = field(compare=False, repr=False)


class SeriesMetadata(NamedTuple):
    """Everything about a Series but its values."""

    labels: UntracedPart | FixedIndex
    """The index."""
    is_default: bool
    """Whether the index is 0, 1, 2 and so on with no name, so that a label is a position."""
    names: frozenset[Any]
    """The names of the Series that it was computed from. It has that name if they all agree."""
    dtype: Any = None
    """pandas' own dtype, unless the values are NumPy's numbers."""
    column: UntracedPart | None = None
    """The values, if they are not traced."""
    caveat: str = ""
    """Describes the original if pandas would pass on more than its labels, such as `attrs`."""
    subclass: type[Any] | None = None
    has_gaps: bool | None = None
    """For numbers of a nullable type, whether any may be NA. The array has NaN there."""
    had_gaps: Unguarded | None = None
    """The same while the values are not traced, in case saving comes to need them."""
    had_index: Unguarded | None = None
    """The index of a call that is remembered in order to be saved."""

    def __str__(self) -> str:
        return str(self.labels) if self.dtype is None else f"{self.labels} of {self.dtype}"


UNNAMED = frozenset({None})
ROW_LABEL = frozenset({UntracedPart("row label", 0)})
"""The name of a frame's row, which no call brings."""


def overridden(subclass: type[Any]) -> frozenset[str]:
    """The names that a subclass of pandas' Series or DataFrame defines."""
    theirs = {*pandas().Series.__mro__, *pandas().DataFrame.__mro__}
    names = {name for base in subclass.__mro__ if base not in theirs for name in vars(base)}
    return frozenset(names - _NEUTRAL)


def common_name(names: list[Any]) -> Any:
    """The name that pandas gives a result: that of its operands if they agree, or else None."""
    first = names[0]
    return first if all(each is first or (each == first) is True for each in names) else None
