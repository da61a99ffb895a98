"""FarmHash's Fingerprint64, the hash behind TensorFlow's buckets, by Geoff Pike's algorithm.

It is written once, for any kind of word: a Python int for one string, a uint64 array for many that
take the same path, or a back end's value. An int may run past 64 bits until it is shifted.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from traceonce._ir.graph.types import DTYPES, INT64, Array

_UINT64 = DTYPES["uint64"]
_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_SEED, BLOCK, _MASK = 81, 64, 2**64 - 1
_FEWEST_FOR_ARRAYS = 24
"""With fewer strings, NumPy's cost for each call makes ints the faster."""


def fingerprints(strings: Sequence[bytes]) -> Array:
    """The `Fingerprint64` of each string."""
    if len(strings) < _FEWEST_FOR_ARRAYS:
        return np.fromiter(map(_fingerprint, strings), _UINT64, len(strings))
    lengths = np.fromiter(map(len, strings), INT64, len(strings))
    data, starts = b"".join(strings), np.cumsum(lengths) - lengths
    # Strings take one path if they have the same case and, in the last case, as many blocks.
    paths = np.searchsorted(LONGEST, lengths) + np.maximum(lengths - 1, 0) // BLOCK
    order, found = np.argsort(paths, kind="stable"), np.empty(len(strings), _UINT64)
    for rows in np.split(order, np.flatnonzero(np.diff(paths[order])) + 1):
        if len(rows) < _FEWEST_FOR_ARRAYS:
            found[rows] = fingerprints([strings[row] for row in rows])
        else:
            found[rows] = _hash(_ManyStrings(data, starts[rows], lengths[rows]), lengths[rows[0]])
    return found


def _fingerprint(string: bytes) -> int:
    return int(_hash(_OneString(string), len(string)))


class Text(Protocol):
    length: Any

    def word(self, position: Any, size: int = 8) -> Any:
        """The `size` bytes at `position`, as a little-endian number."""


class _OneString:
    """Reads little-endian words from a string."""

    def __init__(self, data: bytes) -> None:
        self._data, self.length = data, len(data)

    def word(self, position: Any, size: int = 8) -> Any:
        return int.from_bytes(self._data[position : position + size], "little")


class _ManyStrings:
    """Reads a word from each of some strings that lie in one buffer."""

    def __init__(self, data: bytes, starts: Array, lengths: Array) -> None:
        self._data, self._starts, self.length = data, starts.view(_UINT64), lengths.view(_UINT64)

    def word(self, position: Any, size: int = 8) -> Any:
        count = len(self._data) - size + 1
        overlapping: Array = np.ndarray(count, f"<u{size}", self._data, strides=(1,))
        return overlapping[(self._starts + position).view(INT64)].astype(_UINT64, copy=False)


def _hash(text: Text, length: int) -> Any:
    """`length` is that of any of the strings, and chooses the path."""
    if length <= BLOCK:
        return of_short(text, bisect.bisect_left(LONGEST, length))
    state = first_state(text)
    for start in range(0, length - BLOCK, BLOCK):
        state = after_block(text, start, state)
    return after_last_block(text, state)


def of_short(text: Text, case: int) -> Any:
    """The hash of a string whose length is at most `LONGEST[case]`, and fits no earlier case."""
    return _CASES[case](text, text.length * 2 + _K2) & _MASK


def _rotate(word: Any, bits: int) -> Any:
    word = word & _MASK
    return word >> bits | word << 64 - bits


def _shift_mix(word: Any) -> Any:
    word = word & _MASK
    return word ^ word >> 47


def _combine(first: Any, second: Any, multiplier: Any) -> Any:
    inner = _shift_mix((first ^ second) * multiplier)
    return _shift_mix((second ^ inner) * multiplier) * multiplier


def _of_four(a: Any, b: Any, c: Any, d: Any, offset: Any) -> tuple[Any, Any]:
    return _rotate(a + b, 43) + _rotate(c, 30) + d, a + _rotate(b + offset, 18) + c


def _of_ends(text: Text, factor: int, multiplier: Any) -> tuple[Any, Any]:
    """Two words of state, from the first sixteen bytes and the last sixteen."""
    tail = text.word(text.length - 8) * multiplier, text.word(text.length - 16) * _K2
    return _of_four(text.word(0) * factor, text.word(8), *tail, _K2)


def _up_to_3(text: Text, multiplier: Any) -> Any:
    low = text.word(0, 1) + (text.word(text.length >> 1, 1) << 8)
    high = text.length + (text.word(text.length - 1, 1) << 2)
    return _shift_mix(low * _K2 ^ high * _K0) * _K2


def _up_to_7(text: Text, multiplier: Any) -> Any:
    return _combine(text.length + (text.word(0, 4) << 3), text.word(text.length - 4, 4), multiplier)


def _up_to_16(text: Text, multiplier: Any) -> Any:
    head, tail = text.word(0) + _K2, text.word(text.length - 8)
    first = _rotate(tail, 37) * multiplier + head
    return _combine(first, (_rotate(head, 25) + tail) * multiplier, multiplier)


def _up_to_32(text: Text, multiplier: Any) -> Any:
    return _combine(*_of_ends(text, _K1, multiplier), multiplier)


def _up_to_64(text: Text, multiplier: Any) -> Any:
    first, second = _of_ends(text, _K2, multiplier)
    c = (first + text.word(text.length - 32)) * multiplier
    d = (_combine(first, second, multiplier) + text.word(text.length - 24)) * multiplier
    middle = _of_four(text.word(16) * multiplier, text.word(24), c, d, text.word(0) * _K2)
    return _combine(*middle, multiplier)


LONGEST = (0, 3, 7, 16, 32, BLOCK)
_CASES: tuple[Callable[[Text, Any], Any], ...] = (
    lambda text, multiplier: _K2,
    *(_up_to_3, _up_to_7, _up_to_16, _up_to_32, _up_to_64),
)


def _absorb(words: Sequence[Any], a: Any, b: Any) -> tuple[Any, Any]:
    """Two words of state, after the four words of half a block."""
    w, x, y, z = words
    total = a + w + x + y
    return total + z, _rotate(b + a + w + z, 21) + _rotate(total, 44) + a + w


def after_block(
    text: Text, start: Any, state: Sequence[Any], multiplier: Any = _K1, weight: int = 1
) -> list[Any]:
    words = [text.word(start + offset) for offset in range(0, BLOCK, 8)]
    x, y, z, v0, v1, w0, w1 = state
    x = _rotate(x + y + v0 + words[1], 37) * multiplier ^ w1 * weight
    y = _rotate(y + v1 + words[6], 42) * multiplier + v0 * weight + words[5]
    z = _rotate(z + w0, 33) * multiplier
    v, w = _absorb(words[:4], v1 * multiplier, x + w0), _absorb(words[4:], z + w1, y + words[2])
    return [word & _MASK for word in (z, y, x, *v, *w)]


def first_state(text: Text) -> list[Any]:
    """Seven words, for a string that is longer than a block."""
    zero = text.length * 0
    y = zero + (_SEED * _K1 + 113 & _MASK)
    z = _shift_mix(y * _K2 + 113) * _K2
    return [text.word(0) + (_SEED * _K2 & _MASK), y, z, zero, zero, zero, zero]


def after_last_block(text: Text, state: Sequence[Any]) -> Any:
    """The hash. The last block ends with the string, and so may overlap the one before."""
    x, y, z, v0, v1, w0, w1 = state
    multiplier = ((z & 0xFF) << 1) + _K1
    w0 = w0 + (text.length - 1) % BLOCK
    state = [x, y, z, v0 + w0, v1, w0 + v0 + w0, w1]
    x, y, z, v0, v1, w0, w1 = after_block(text, text.length - BLOCK, state, multiplier, 9)
    first = _combine(v0, w0, multiplier) + _shift_mix(y) * _K0 + z
    return _combine(first, _combine(v1, w1, multiplier) + x, multiplier) & _MASK
