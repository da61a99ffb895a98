"""Which lists are passed to a graph as one array, so that a trace serves any length."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from traceonce._ir.graph.strings import is_string

_FEW_STRINGS = 16
"""A list of no more str than this may well be settings, which the body needs as they are."""
_FEW_NUMBERS = 64
"""Up to this many numbers in a list are an input each."""
_STRING_TYPES = frozenset({bytes, str, np.bytes_, np.str_})


def begins_as_string_list(value: Any) -> bool:
    return type(value) is list and bool(value) and is_string(value[0])


def is_string_list(value: Any) -> bool:
    return begins_as_string_list(value) and _STRING_TYPES.issuperset(map(type, value))


def is_number_list(value: Any) -> bool:
    """Whether a value is a long list of floats, or of ints that have 64 bits."""
    if type(value) is not list or len(value) <= _FEW_NUMBERS:
        return False
    kinds = set(map(type, value))
    return kinds == {float} or (kinds == {int} and min(value) >= -(2**63) and max(value) < 2**63)


def is_data_list(value: Any) -> bool:
    return is_string_list(value) or is_number_list(value)


class ListPolicy:
    """Decides which of a function's lists are data, and which are constants.

    Long lists and lists of bytes are data from the first call, and a few str once they change. If
    the body turns out to need their values, they are constants after all.
    """

    def __init__(self) -> None:
        self._seen: dict[str, list[Any] | None] = {}
        self.refused: set[frozenset[str]] = set()
        """The choices with which the body could not be traced."""

    def choices(self, lists: dict[str, list[Any]]) -> Iterator[frozenset[str]]:
        """The sets of names to try as data, in turn."""
        always = {
            name for name, x in lists.items() if len(x) > _FEW_STRINGS or isinstance(x[0], bytes)
        }
        changed = {name for name in lists.keys() - always if self._has_changed(name, lists[name])}
        for names in dict.fromkeys(map(frozenset, (always | changed, always))):
            if names and names not in self.refused:
                yield names

    def _has_changed(self, name: str, items: list[Any]) -> bool:
        if self._seen.setdefault(name, items.copy()) != items:
            self._seen[name] = None
        return self._seen[name] is None
