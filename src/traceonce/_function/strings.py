"""Strings among a function's arguments and results."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from traceonce._frontend.tracer.string_widths import common_width
from traceonce._graph.strings import is_string
from traceonce._graph.types import Array, DType

_FEW = 16
"""A list of no more str than this may well be settings, which the body needs as they are."""
_STRING_TYPES = frozenset({bytes, str, np.bytes_, np.str_})


def begins_as_string_list(value: Any) -> bool:
    return type(value) is list and bool(value) and is_string(value[0])


def is_string_list(value: Any) -> bool:
    return begins_as_string_list(value) and _STRING_TYPES.issuperset(map(type, value))


class Lists:
    """Decides which of a function's lists of strings are data, and which are constants.

    Records are data from the first, and a few str once they change. If the body turns out to need
    their values, they are constants after all.
    """

    def __init__(self) -> None:
        self._seen: dict[str, list[Any] | None] = {}
        self.refused: set[frozenset[str]] = set()

    def choices(self, lists: dict[str, list[Any]]) -> Iterator[frozenset[str]]:
        """The sets of names to try as data, in turn."""
        records = {name for name, x in lists.items() if len(x) > _FEW or isinstance(x[0], bytes)}
        changed = {name for name in lists.keys() - records if self._has_changed(name, lists[name])}
        for names in dict.fromkeys(map(frozenset, (records | changed, records))):
            if names and names not in self.refused:
                yield names

    def _has_changed(self, name: str, items: list[Any]) -> bool:
        if self._seen.setdefault(name, items.copy()) != items:
            self._seen[name] = None
        return self._seen[name] is None


def with_width(strings: Array, least: DType, *sources: Array) -> Array:
    """A result in the dtype that NumPy would have given it."""
    return strings.astype(common_width(least, *(each.dtype for each in sources)), copy=False)
