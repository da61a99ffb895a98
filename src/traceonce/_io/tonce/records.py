"""Checked access to a manifest's JSON, in which nothing can be taken on trust."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

Item = TypeVar("Item")
Record: TypeAlias = dict[str, Any]

NEWER = "it may come from a newer version of traceonce"


class Refused(Exception):
    """Why something cannot be saved or loaded. `save` and `load` add the path."""


def brief(value: object) -> str:
    return reprlib.repr(value)


def expect(value: object, kind: type[Item], what: str) -> Item:
    """The value, if it has exactly this type: a bool is no int here."""
    if type(value) is not kind:
        raise Refused(f"{what} should be of type {kind.__name__}, not {brief(value)}")
    return value


def field(record: object, name: str, kind: type[Item]) -> Item:
    fields = expect(record, dict, f'the record with "{name}"')
    if name not in fields:
        raise Refused(f'"{name}" is missing from {brief(record)}')
    return expect(fields[name], kind, f'"{name}"')


def pick(items: Sequence[Item], position: object, what: str) -> Item:
    """The item that a record refers to by its position."""
    if type(position) is not int or not 0 <= position < len(items):
        raise Refused(f"there is no {what} number {brief(position)} at the point of its use")
    return items[position]


def choose(options: dict[str, Item], name: object, what: str) -> Item:
    """The item that a record refers to by its name."""
    if type(name) is not str or name not in options:
        raise Refused(f"the {what} {brief(name)} is unknown; {NEWER}")
    return options[name]
