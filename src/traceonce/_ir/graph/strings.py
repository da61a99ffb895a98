"""Arrays of strings as Python holds them: object arrays in which each element is bytes or a str."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np

from traceonce._errors import Unsupported
from traceonce._ir.graph.source_info import located, user_line
from traceonce._ir.graph.types import BOOL, INT64, STRING, Array

_PLAIN = {bytes, str}


def is_string(value: Any) -> bool:
    """Whether a value is a real bytes or str. `isinstance` would also accept a traced one."""
    return issubclass(type(value), bytes | str)


def holds_strings(array: Array) -> bool:
    """Whether an array holds strings. An object array is judged by its first element."""
    if array.dtype.kind != "O":
        return array.dtype.kind in "SUT"
    return not array.size or is_string(array.flat[0])


def as_strings(value: Any, order: Any = "K") -> Array:
    """A new array of exact `bytes` and `str` objects. A `bytes` keeps its trailing zeros."""
    array: Array = np.array(value, STRING, order=order)
    if _PLAIN.issuperset(map(type, array.flat)):
        return array
    return np.fromiter(map(_plain, array.flat), STRING, array.size).reshape(array.shape)


def _plain(item: Any) -> bytes | str:
    if not is_string(item):
        message = (
            f"an array of strings holds only bytes and str, and {item!r:.40} is neither. "
            "Replace a missing value by a string, and keep numbers in an array of their own"
        )
        raise Unsupported(located(message, user_line()))
    return str.__str__(item) if isinstance(item, str) else bytes.__bytes__(item)


def encoded(item: bytes | str) -> bytes:
    return item.encode() if isinstance(item, str) else item


class PackedStrings(NamedTuple):
    """An array of strings as three numeric arrays. `lengths` and `is_text` have its shape."""

    octets: Array
    """The bytes of all the strings, concatenated. A str is in UTF-8."""
    lengths: Array
    is_text: Array

    @classmethod
    def of(cls, strings: Array) -> PackedStrings:
        items = list(map(encoded, strings.flat))
        is_text = map(isinstance, strings.flat, itertools.repeat(str))
        return cls(
            np.frombuffer(b"".join(items), np.uint8),
            np.fromiter(map(len, items), INT64).reshape(strings.shape),
            np.fromiter(is_text, BOOL).reshape(strings.shape),
        )

    def strings(self) -> Array:
        """The object array of strings. Raises ValueError if the three arrays do not agree."""
        lengths, whole = self.lengths.ravel().tolist(), self.octets.tobytes()
        fits = min(lengths, default=0) >= 0 and sum(lengths) == len(whole)
        if not fits or self.lengths.shape != self.is_text.shape:
            raise ValueError("the lengths of some strings do not match their bytes")
        ends = itertools.pairwise(itertools.accumulate(lengths, initial=0))
        items = (
            whole[start:end].decode() if is_text else whole[start:end]
            for (start, end), is_text in zip(ends, self.is_text.ravel().tolist(), strict=True)
        )
        return np.fromiter(items, STRING, len(lengths)).reshape(self.lengths.shape)
