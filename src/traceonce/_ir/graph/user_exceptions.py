"""Encodes an exception that the user raises as text, with placeholders for run-time numbers."""

from __future__ import annotations

import ast
import collections
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

PREFIX = "\0"
"""Starts an encoded exception. The `repr` of `(args, attributes)` follows."""

TYPES: dict[str, type[Any]] = {"int": int, "float": float, "bool": bool} | {
    np.dtype(code).name + "_": np.dtype(code).type for code in "?bhiqBHIQefd"
}
_PLACEHOLDER = re.compile("\x01([0-7]) (\\w+) (=?)((?:[^\\d\x02]|\\d{1,3}(?!\\d))*)\x02")
_kept: collections.deque[bytes | str] = collections.deque(maxlen=256)
"""The latest strings of exceptions that are about to be raised, each by its own thread."""


def keep(string: bytes | str) -> int:
    """A number that stands for a string, for as long as it takes to raise."""
    _kept.append(string)
    return hash(string)


def placeholder(position: int, kind: type[Any], spec: str | None) -> str:
    """A placeholder for run-time value `position`, formatted by `spec`, or as a number for None.

    A float is passed as the bits of a float64, and a `str` as its number from `keep`.
    """
    name = np.dtype(kind).name + "_" if issubclass(kind, np.generic) else kind.__name__
    return f"\x01{position} {name} {'=' if spec is None else ' ' + spec}\x02"


def decode(kind: type[Exception], text: str, details: Sequence[Any]) -> Exception:
    """The exception that a text encodes. Its constructor ran while tracing, so is skipped here."""

    def number(found: re.Match[str]) -> Any:
        if isinstance(detail := details[int(found[1])], str):  # It is not known while tracing.
            return detail
        if found[2] == "str":
            return {hash(each): each for each in _kept.copy()}.get(int(detail), "?")
        own, bits = TYPES[found[2]], np.int64(detail)
        return own(bits.view(np.float64) if "float" in found[2] else bits.astype(own))

    def fill(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if (whole := _PLACEHOLDER.fullmatch(value)) and whole[3]:
            return number(whole)
        return _PLACEHOLDER.sub(formatted, value)

    def formatted(found: re.Match[str]) -> str:
        is_unknown = isinstance(details[int(found[1])], str)
        return format(number(found), "" if is_unknown else found[4][1:])

    error = kind.__new__(kind)
    try:
        args, attributes = ast.literal_eval(text.removeprefix(PREFIX))
        error.args = tuple(map(fill, args))
        vars(error).update({name: fill(value) for name, value in attributes.items()})
    except Exception:  # The text may come from a damaged file.
        error.args = (text,)
    return error
