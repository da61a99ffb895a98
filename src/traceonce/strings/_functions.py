"""Substrings, lengths, decoding and hashing."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from traceonce.extend import (
    apply_op,
    as_array,
    as_strings,
    error,
    is_traced,
    require,
    rule_for,
    stage,
)

_DTYPES = [np.dtype(code).name for code in "?bhiqBHIQefdFD"]
_OUT_OF_RANGE = "pos {} out of range for a string of length {}"
_UNEVEN = "decode_raw needs strings of one length, and got {} and {} bytes. Give fixed_length"


def length(input: Any, unit: str = "BYTE") -> Any:
    """The length of each string as int32, in bytes or with `unit="UTF8_CHAR"` in characters."""
    return stage(_length, as_strings(input, "input"), _counts_characters(unit))


def _length(strings: Any, by_character: bool) -> Any:
    return _size(as_array(strings), by_character).astype(np.int32)


def _size(strings: Any, by_character: bool = False) -> Any:
    if by_character:
        return _character_starts(strings).sum(-1)
    return apply_op("string_length", strings)


def substr(input: Any, pos: Any, len: Any = None, unit: str = "BYTE", *, length: Any = None) -> Any:
    """The bytes of each string from `pos` on, and at most `len` of them. All three broadcast.

    A negative `pos` counts from the end, and one outside the string raises ValueError. A negative
    `len` takes all the rest. `length` is another name for `len`. With `unit="UTF8_CHAR"` both
    count characters.
    """
    if (len is None) == (length is None):
        raise TypeError("substr() needs one of `len` and `length`")
    numbers = _as_integers(pos, "pos"), _as_integers(length if len is None else len, "len")
    return stage(_substr, as_strings(input, "input"), *numbers, _counts_characters(unit))


def _substr(strings: Any, pos: Any, count: Any, by_character: bool) -> Any:
    numbers = (as_array(each).astype(np.int64) for each in (pos, count))
    strings, start, most = np.broadcast_arrays(as_array(strings), *numbers)
    size = _size(strings, by_character)
    is_inside = (start >= -size) & (start <= size)
    start = require(start, is_inside, ValueError, _OUT_OF_RANGE, start, size)
    start = np.where(start < 0, start + size, start)
    most = np.where((most < 0) | (most > size), size, most)
    if by_character:
        start, end = _byte_position(strings, start), _byte_position(strings, start + most)
        most = end - start
    return apply_op("substring", strings, start, most)


def _counts_characters(unit: str) -> bool:
    if unit not in ("BYTE", "UTF8_CHAR"):
        raise ValueError(f'unit must be "BYTE" or "UTF8_CHAR", not {unit!r}')
    return unit == "UTF8_CHAR"


def _as_integers(value: Any, name: str) -> Any:
    array = as_array(value) if is_traced(value) else np.asarray(value)
    if array.dtype.kind not in "iu" and (is_traced(value) or array.size):
        raise error(TypeError, f"{name} must hold integers, and is of dtype {array.dtype}")
    return array if array.dtype.kind in "iu" else array.astype(np.int64)


def _longest(strings: Any) -> Any:
    return _size(strings).max(initial=0) if strings.ndim else _size(strings)


def _character_starts(strings: Any) -> Any:
    """Along a new last axis, whether a character starts at each byte."""
    octets = apply_op("octets", strings, width=_longest(strings))
    is_inside = rule_for(np.arange)(octets.shape[-1]) < _size(strings)[..., None]
    return is_inside & (octets & 0xC0 != 0x80)


def _byte_position(strings: Any, character: Any) -> Any:
    """Where a character starts. For one that is not there, it is the end or beyond."""
    return (_character_starts(strings).cumsum(-1) <= character[..., None]).sum(-1)


def decode_raw(
    input_bytes: Any,
    dtype: DTypeLike | None = None,
    little_endian: bool = True,
    fixed_length: int | None = None,
    *,
    out_type: DTypeLike | None = None,
) -> Any:
    """The bytes of each string as numbers, along a new last axis. `out_type` is also `dtype`.

    All the strings must have one length, unless they are cut or padded with zeros to
    `fixed_length` bytes. A length that is not a multiple of the dtype's size raises ValueError.
    """
    if (dtype is None) == (out_type is None):
        raise TypeError("decode_raw() needs one of `dtype` and `out_type`")
    given = np.dtype(out_type if dtype is None else dtype)
    if given.name not in _DTYPES:
        raise TypeError(f"decode_raw() makes one of {', '.join(_DTYPES)}, not {given}")
    if fixed_length is not None:
        fixed_length = _as_integers(fixed_length, "fixed_length")[()]
    strings, is_swapped = (
        as_strings(input_bytes, "input_bytes"),
        not little_endian or not given.isnative,
    )
    return stage(_decode_raw, strings, np.dtype(given.name), is_swapped, fixed_length)


def _decode_raw(strings: Any, dtype: np.dtype[Any], is_swapped: bool, fixed_length: Any) -> Any:
    strings = as_array(strings)
    if fixed_length is not None:
        message = "fixed_length must be greater than zero"
        width = as_array(require(fixed_length, fixed_length > 0, ValueError, message))
    else:
        width, each = _longest(strings), _size(strings)
        if strings.ndim:
            strings = require(strings, each == width, ValueError, _UNEVEN, each, width)
    octets = apply_op("octets", strings, width=width)
    message = f"the length of a string is not a multiple of {dtype.itemsize}, the size of {dtype}"
    octets = require(octets, octets.shape[-1] % dtype.itemsize == 0, ValueError, message)
    numbers = octets != 0 if dtype.kind == "b" else octets.view(dtype)
    return numbers.byteswap() if is_swapped and dtype.itemsize > 1 else numbers.copy()


def to_hash_bucket_fast(input: Any, num_buckets: int) -> Any:
    """Each string's FarmHash fingerprint modulo `num_buckets`, as int64. It is TensorFlow's."""
    if not 0 < (count := operator.index(num_buckets)) < 2**63:
        raise error(ValueError, f"num_buckets must be positive and fit in int64, and is {count}")
    return stage(_bucket, as_strings(input, "input"), np.uint64(count))


def _bucket(strings: Any, count: Any) -> Any:
    return (apply_op("fingerprint", as_array(strings)) % count).astype(np.int64)
