"""What comes back in place of the user's classes and objects, which a file cannot hold."""

from __future__ import annotations

import collections
import copyreg
import dataclasses
import functools
from typing import Any

from traceonce._frontend.tracer.nests import DEFERRED
from traceonce._io.tonce.records import Refused, brief

_RESERVED = {(True, kind.__name__, kind._fields): kind for kind in DEFERRED}


class Placeholder:
    """Stands for what had no saved form. A default selects the traces that were made with it."""

    def __init__(self, number: int, label: str) -> None:
        self.number, self.label = number, label

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Placeholder) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self.number)

    def __repr__(self) -> str:
        return f"<{'unsaved' if self.number < 0 else 'default'} {self.label}>"


class _StandIn(type):
    """The type of stand-in classes. No module holds them, so they pickle by their recipe."""

    __recipe__: tuple[bool, str, tuple[str, ...], bool]


def stand_in(
    is_tuple: bool, name: str, fields: tuple[str, ...], is_plain: bool = False
) -> type[Any]:
    """The class for a saved name and fields.

    Two such pairs are the format's words for deferred results, unless they are marked as plain.
    """
    reserved = _RESERVED.get((is_tuple, name, fields))
    return reserved if reserved and not is_plain else _plain_class(is_tuple, name, fields)


@functools.cache
def _plain_class(is_tuple: bool, name: str, fields: tuple[str, ...]) -> type[Any]:
    """A named tuple or a dataclass with this name and these fields, and no behaviour."""
    plain = all(type(each) is str and each.isidentifier() for each in (name, *fields))
    if not plain or len(set(fields)) < len(fields) or any(each[:2] == "__" for each in fields):
        raise Refused(f"a class {brief(name)} with the fields {brief(fields)} has no saved form")
    named_tuple = functools.partial(collections.namedtuple, rename=True)
    base = named_tuple(name, fields) if is_tuple else dataclasses.make_dataclass(name, fields)
    made = _StandIn(name, (base,), {"__slots__": ()})
    made.__recipe__ = (is_tuple, name, fields, True)
    return made


def _reduce(made: _StandIn) -> Any:
    return stand_in, made.__recipe__


copyreg.pickle(_StandIn, _reduce)
