"""Ops on strings: length, fingerprint, substring and bytes. Each reads a str as its UTF-8 bytes.

The file ends with FarmHash in Python, which `Fingerprint` runs in the interpreter.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from traceonce._ir.graph.core_ops import constant
from traceonce._ir.graph.failures import Requirement
from traceonce._ir.graph.node import Node, Op
from traceonce._ir.graph.sizes import Size
from traceonce._ir.graph.strings import encoded
from traceonce._ir.graph.types import BOOL, DTYPES, INT64, STRING, Array, ArrayType, DType
from traceonce._ir.ops.elementwise import Pointwise, common_shape
from traceonce._ir.ops.shaping import ints, only, valid_shape

UINT8, UINT64 = DTYPES["uint8"], DTYPES["uint64"]


def _of_each(function: Callable[..., Any], dtype: DType, *arrays: Any) -> Array:
    every = np.broadcast_arrays(*arrays)
    made = map(function, *(array.ravel().tolist() for array in every))
    return np.fromiter(made, dtype, every[0].size).reshape(every[0].shape)


class Measure(Pointwise):
    """The base of the ops that give one number for each string."""

    takes_strings = True
    dtype: ClassVar[DType]

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(only(self, inputs).dtype == STRING, "strings")
        return ArrayType(self.dtype, inputs[0].shape)


@dataclass(frozen=True)
class Length(Measure):
    """The number of bytes in each string."""

    kind = "string_length"
    dtype = INT64

    def evaluate(self, *arrays: Any) -> Array:
        return _of_each(lambda item: len(encoded(item)), INT64, *arrays)


@dataclass(frozen=True)
class IsText(Measure):
    """Whether each string is a str, and not bytes."""

    kind = "is_text"
    dtype = BOOL

    def evaluate(self, *arrays: Any) -> Array:
        return _of_each(str.__instancecheck__, BOOL, *arrays)


@dataclass(frozen=True)
class Fingerprint(Measure):
    """FarmHash's `Fingerprint64`, which is the same on every machine and for ever."""

    kind = "fingerprint"
    dtype = UINT64
    cost = 30

    def evaluate(self, *arrays: Any) -> Array:
        strings = np.asarray(arrays[0])
        return fingerprints(list(map(encoded, strings.ravel().tolist()))).reshape(strings.shape)


@dataclass(frozen=True)
class Substring(Pointwise):
    """`Substring()(strings, starts, counts)` gives bytes. Both numbers are clamped to fit."""

    kind = "substring"
    takes_strings = True

    def infer(self, *inputs: Node) -> ArrayType:
        dtypes = [node.dtype for node in inputs]
        self.expect(dtypes == [STRING, INT64, INT64], "strings, starts and counts")
        return ArrayType(STRING, common_shape(self, inputs))

    def evaluate(self, *arrays: Any) -> Array:
        strings, *numbers = arrays
        return _of_each(
            lambda item, start, count: encoded(item)[start : start + count],
            STRING,
            strings,
            *(np.maximum(each, 0) for each in numbers),
        )


@dataclass(frozen=True)
class Octets(Op):
    """The first `width` bytes of each string along a new last axis, with zeros after its end."""

    kind = "octets"
    takes_strings = True
    width: Size

    def infer(self, *inputs: Node) -> ArrayType:
        self.expect(only(self, inputs).dtype == STRING, "strings")
        return ArrayType(UINT8, (*inputs[0].shape, self.width))

    def requirements(self, *inputs: Node) -> Iterable[Requirement]:
        return valid_shape((self.width,))

    def evaluate(self, *arrays: Any) -> Array:
        (width,), (strings,) = ints([self.width]), arrays
        rows = (encoded(item)[:width].ljust(width, b"\0") for item in strings.flat)
        return np.frombuffer(b"".join(rows), UINT8).reshape(*strings.shape, width)

    def batch(self, count: Size, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
        return self(*inputs)


length, is_text, fingerprint, substring = Length(), IsText(), Fingerprint(), Substring()


def as_bytes(strings: Node) -> Node:
    """Each str as its UTF-8 bytes."""
    return substring(strings, constant(0, INT64), length(strings))


# FarmHash's Fingerprint64, by Geoff Pike's algorithm. A word is a Python int for one string, or a
# uint64 array for many that take the same path. An int may run past 64 bits until it is shifted.

_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_SEED, _BLOCK, _MASK = 81, 64, 2**64 - 1
_FEWEST_FOR_ARRAYS = 24
"""With fewer strings, NumPy's cost for each call makes ints the faster."""


def fingerprints(strings: Sequence[bytes]) -> Array:
    """The `Fingerprint64` of each string."""
    if len(strings) < _FEWEST_FOR_ARRAYS:
        return np.fromiter(map(_fingerprint, strings), UINT64, len(strings))
    lengths = np.fromiter(map(len, strings), INT64, len(strings))
    data, starts = b"".join(strings), np.cumsum(lengths) - lengths
    # Strings take one path if they have the same case and, in the last case, as many blocks.
    paths = np.searchsorted(_LONGEST, lengths) + np.maximum(lengths - 1, 0) // _BLOCK
    order, found = np.argsort(paths, kind="stable"), np.empty(len(strings), UINT64)
    for rows in np.split(order, np.flatnonzero(np.diff(paths[order])) + 1):
        if len(rows) < _FEWEST_FOR_ARRAYS:
            found[rows] = fingerprints([strings[row] for row in rows])
        else:
            found[rows] = _hash(_ManyStrings(data, starts[rows], lengths[rows]), lengths[rows[0]])
    return found


def _fingerprint(string: bytes) -> int:
    return int(_hash(_OneString(string), len(string)))


class _OneString:
    """Reads little-endian words from a string."""

    def __init__(self, data: bytes) -> None:
        self._data, self.length = data, len(data)

    def word(self, position: Any, size: int = 8) -> Any:
        return int.from_bytes(self._data[position : position + size], "little")


class _ManyStrings:
    """Reads a word from each of some strings that lie in one buffer."""

    def __init__(self, data: bytes, starts: Array, lengths: Array) -> None:
        self._data, self._starts, self.length = data, starts.view(UINT64), lengths.view(UINT64)

    def word(self, position: Any, size: int = 8) -> Any:
        count = len(self._data) - size + 1
        overlapping: Array = np.ndarray(count, f"<u{size}", self._data, strides=(1,))
        return overlapping[(self._starts + position).view(INT64)].astype(UINT64, copy=False)


_Text = _OneString | _ManyStrings


def _hash(text: _Text, length: int) -> Any:
    """`length` is that of any of the strings, and chooses the path."""
    if length > _BLOCK:
        return _by_blocks(text, (length - 1) // _BLOCK) & _MASK
    return _CASES[bisect.bisect_left(_LONGEST, length)](text, text.length * 2 + _K2) & _MASK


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


def _of_ends(text: _Text, factor: int, multiplier: Any) -> tuple[Any, Any]:
    """Two words of state, from the first sixteen bytes and the last sixteen."""
    tail = text.word(text.length - 8) * multiplier, text.word(text.length - 16) * _K2
    return _of_four(text.word(0) * factor, text.word(8), *tail, _K2)


def _up_to_3(text: _Text, multiplier: Any) -> Any:
    low = text.word(0, 1) + (text.word(text.length >> 1, 1) << 8)
    high = text.length + (text.word(text.length - 1, 1) << 2)
    return _shift_mix(low * _K2 ^ high * _K0) * _K2


def _up_to_7(text: _Text, multiplier: Any) -> Any:
    return _combine(text.length + (text.word(0, 4) << 3), text.word(text.length - 4, 4), multiplier)


def _up_to_16(text: _Text, multiplier: Any) -> Any:
    head, tail = text.word(0) + _K2, text.word(text.length - 8)
    first = _rotate(tail, 37) * multiplier + head
    return _combine(first, (_rotate(head, 25) + tail) * multiplier, multiplier)


def _up_to_32(text: _Text, multiplier: Any) -> Any:
    return _combine(*_of_ends(text, _K1, multiplier), multiplier)


def _up_to_64(text: _Text, multiplier: Any) -> Any:
    first, second = _of_ends(text, _K2, multiplier)
    c = (first + text.word(text.length - 32)) * multiplier
    d = (_combine(first, second, multiplier) + text.word(text.length - 24)) * multiplier
    middle = _of_four(text.word(16) * multiplier, text.word(24), c, d, text.word(0) * _K2)
    return _combine(*middle, multiplier)


_LONGEST = (0, 3, 7, 16, 32, _BLOCK)
_CASES: tuple[Callable[[_Text, Any], Any], ...] = (
    lambda text, multiplier: _K2,
    *(_up_to_3, _up_to_7, _up_to_16, _up_to_32, _up_to_64),
)


def _absorb(words: Sequence[Any], a: Any, b: Any) -> tuple[Any, Any]:
    """Two words of state, after the four words of half a block."""
    w, x, y, z = words
    total = a + w + x + y
    return total + z, _rotate(b + a + w + z, 21) + _rotate(total, 44) + a + w


def _after_block(
    text: _Text, start: Any, state: Sequence[Any], multiplier: Any, weight: int
) -> list[Any]:
    words = [text.word(start + offset) for offset in range(0, _BLOCK, 8)]
    x, y, z, v0, v1, w0, w1 = state
    x = _rotate(x + y + v0 + words[1], 37) * multiplier ^ w1 * weight
    y = _rotate(y + v1 + words[6], 42) * multiplier + v0 * weight + words[5]
    z = _rotate(z + w0, 33) * multiplier
    v, w = _absorb(words[:4], v1 * multiplier, x + w0), _absorb(words[4:], z + w1, y + words[2])
    return [word & _MASK for word in (z, y, x, *v, *w)]


def _by_blocks(text: _Text, blocks: int) -> Any:
    zero = text.length * 0
    y = zero + (_SEED * _K1 + 113 & _MASK)
    z = _shift_mix(y * _K2 + 113) * _K2
    state = [text.word(0) + (_SEED * _K2 & _MASK), y, z, zero, zero, zero, zero]
    for start in range(0, blocks * _BLOCK, _BLOCK):
        state = _after_block(text, start, state, _K1, 1)
    # The last block ends with the string, and so may overlap the one before.
    x, y, z, v0, v1, w0, w1 = state
    multiplier = ((z & 0xFF) << 1) + _K1
    w0 = w0 + (text.length - 1) % _BLOCK
    state = [x, y, z, v0 + w0, v1, w0 + v0 + w0, w1]
    x, y, z, v0, v1, w0, w1 = _after_block(text, text.length - _BLOCK, state, multiplier, 9)
    first = _combine(v0, w0, multiplier) + _shift_mix(y) * _K0 + z
    return _combine(first, _combine(v1, w1, multiplier) + x, multiplier)
