"""Substrings, lengths, decoding and hashing."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from traceonce._frontend.tracer.tracer import node_of
from traceonce._function.transient import run_staged
from traceonce._ir.graph.leaves import as_size
from traceonce._ir.graph.node import Node
from traceonce._ir.graph.types import DTYPES, INT64, DType
from traceonce._ir.ops import strings as ops
from traceonce._ir.ops.elementwise import equal, where
from traceonce._ir.ops.shaping import broadcast_together
from traceonce._numpy.composing import checked, counting
from traceonce._numpy.python.strings import decoded
from traceonce._numpy.values import cast, error, extent, new_array, require, result
from traceonce.strings._operands import as_integer_array, as_string_array

_OUT_OF_RANGE = "pos {} out of range for a string of length {}"
_UNEVEN = "decode_raw needs strings of one length, and got {} and {} bytes. Give fixed_length"


def length(input: Any, unit: str = "BYTE") -> Any:
    """The length of each string as int32, in bytes or with `unit="UTF8_CHAR"` in characters."""
    return run_staged(_length, as_string_array(input, "input"), _counts_characters(unit))


def _length(strings: Any, by_character: bool) -> Any:
    node = node_of(strings)
    counts = _character_starts(node).sum(-1) if by_character else result(ops.length(node))
    return counts.astype(np.int32)


def substr(input: Any, pos: Any, len: Any = None, unit: str = "BYTE", *, length: Any = None) -> Any:
    """The bytes of each string from `pos` on, and at most `len` of them. All three broadcast.

    A negative `pos` counts from the end, and one outside the string raises ValueError. A negative
    `len` takes all the rest. `length` is another name for `len`. With `unit="UTF8_CHAR"` both
    count characters.
    """
    if (len is None) == (length is None):
        raise TypeError("substr() needs one of `len` and `length`")
    numbers = as_integer_array(pos, "pos"), as_integer_array(length if len is None else len, "len")
    return run_staged(_substr, as_string_array(input, "input"), *numbers, _counts_characters(unit))


def _substr(strings: Any, pos: Any, count: Any, by_character: bool) -> Any:
    node, start, most = broadcast_together(node_of(strings), cast(pos, INT64), cast(count, INT64))
    size = node_of(_character_starts(node).sum(-1)) if by_character else ops.length(node)
    start = require(
        start, (start >= -size) & (start <= size), ValueError, _OUT_OF_RANGE, start, size
    )
    start = where(start < 0, start + size, start)
    most = where((most < 0) | (most > size), size, most)
    if by_character:
        start, end = _byte_position(node, start), _byte_position(node, start + most)
        most = end - start
    return result(ops.substring(node, start, most))


def _counts_characters(unit: str) -> bool:
    if unit not in ("BYTE", "UTF8_CHAR"):
        raise ValueError(f'unit must be "BYTE" or "UTF8_CHAR", not {unit!r}')
    return unit == "UTF8_CHAR"


def _longest(strings: Node) -> Node:
    lengths = ops.length(strings)
    return node_of(new_array(lengths).max(initial=0)) if lengths.rank else lengths


def _character_starts(strings: Node) -> Any:
    """Along a new last axis, whether a character starts at each byte."""
    octets = new_array(ops.Octets(extent(as_size(_longest(strings))))(strings))
    is_inside = counting(octets.shape[-1]) < new_array(ops.length(strings))[..., None]
    return is_inside & (octets & 0xC0 != 0x80)


def _byte_position(strings: Node, character: Node) -> Node:
    """Where a character starts. For one that is not there, it is the end or beyond."""
    before = _character_starts(strings).cumsum(-1) <= new_array(character)[..., None]
    return node_of(before.sum(-1))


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
    if given.name not in DTYPES:
        raise TypeError(f"decode_raw() makes one of {', '.join(DTYPES)}, not {given}")
    if fixed_length is not None:
        fixed_length = as_integer_array(fixed_length, "fixed_length")[()]
    strings, is_swapped = (
        as_string_array(input_bytes, "input_bytes"),
        not little_endian or not given.isnative,
    )
    return run_staged(_decode_raw, strings, DTYPES[given.name], is_swapped, fixed_length)


def _decode_raw(strings: Any, dtype: DType, is_swapped: bool, fixed_length: Any) -> Any:
    node = node_of(strings)
    if fixed_length is not None:
        width = cast(
            checked(
                fixed_length, fixed_length > 0, ValueError, "fixed_length must be greater than zero"
            ),
            INT64,
        )
    else:
        width, each = _longest(node), ops.length(node)
        node = (
            require(node, equal(each, width), ValueError, _UNEVEN, each, width)
            if node.rank
            else node
        )
    octets = new_array(ops.Octets(extent(as_size(width)))(node))
    return decoded(octets, dtype, is_swapped=is_swapped).copy()


def to_hash_bucket_fast(input: Any, num_buckets: int) -> Any:
    """Each string's FarmHash fingerprint modulo `num_buckets`, as int64. It is TensorFlow's."""
    if not 0 < (count := operator.index(num_buckets)) < 2**63:
        raise error(ValueError, f"num_buckets must be positive and fit in int64, and is {count}")
    return run_staged(_bucket, as_string_array(input, "input"), np.uint64(count))


def _bucket(strings: Any, count: Any) -> Any:
    return (result(ops.fingerprint(node_of(strings))) % count).astype(np.int64)
