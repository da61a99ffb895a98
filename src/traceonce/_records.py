"""Immutable dataclasses that are quick to define, since the package has well over a hundred."""

from __future__ import annotations

import dataclasses
import operator
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def record(cls: type[T]) -> type[T]:
    """Like `dataclass(frozen=True)`, but only mypy refuses assignments.

    That decorator compiles six methods for each class, and this one only `__init__`.
    """
    made: Any = dataclasses.dataclass(cls, eq=False, repr=False)
    compared = (each.name for each in dataclasses.fields(made) if each.compare)
    key = operator.attrgetter("__class__", *compared)

    def equals(self: Any, other: Any) -> Any:
        return key(self) == key(other) if type(self) is type(other) else NotImplemented

    methods = {"__eq__": equals, "__hash__": lambda self: hash(key(self)), "__repr__": _show}
    for name, method in methods.items():
        if vars(cls).get(name) is None:
            setattr(cls, name, method)
    return cls


def _show(self: Any) -> str:
    names = (each.name for each in dataclasses.fields(self) if each.repr)
    shown = (f"{name}={getattr(self, name)!r}" for name in names)
    return f"{type(self).__qualname__}({', '.join(shown)})"
