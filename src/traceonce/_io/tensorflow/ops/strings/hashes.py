"""Hash buckets and crossed features. Weights were trained on these, so each bit is TensorFlow's."""

from __future__ import annotations

import functools
import itertools
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from traceonce import strings
from traceonce._io.tensorflow.conversion.host_calls import like_input, sparse
from traceonce._io.tensorflow.conversion.registry import converts
from traceonce._io.tensorflow.conversion.values import Tensor, Tensors
from traceonce._io.tensorflow.format.tensors import INT64, STRING, DType
from traceonce._io.tensorflow.ops.strings.text import as_sparse, each_of
from traceonce._ir.ops.strings import fingerprint

_WORD = 2**64 - 1
_MURMUR = 0xC6A4A7935BD1E995


@converts("StringToHashBucketFast")
def _farm_bucket(texts: Tensor, *, num_buckets: int) -> Tensor:
    return strings.to_hash_bucket_fast(texts, num_buckets)


def _words(text: bytes) -> tuple[list[int], int]:
    """The whole 64-bit words of a string, and the bytes left over as a number."""
    count = len(text) // 8
    return [*struct.unpack_from(f"<{count}Q", text)], int.from_bytes(text[8 * count :], "little")


def _stirred(word: int) -> int:
    word = word * _MURMUR & _WORD
    return word ^ word >> 47


def _absorbed(state: int, word: int) -> int:
    return (state ^ _stirred(word) * _MURMUR) * _MURMUR & _WORD


def _finished(state: int) -> int:
    return _stirred(state ^ state >> 47)


@converts("StringToHashBucket", on_host=like_input(INT64))
def _murmur_bucket(texts: Tensor, *, num_buckets: int) -> Tensor:
    """By Austin Appleby's MurmurHash64A."""

    def bucket(text: bytes) -> int:
        words, rest = _words(text)
        state = functools.reduce(_absorbed, words, 0xDECAFCAFFE ^ (len(text) * _MURMUR & _WORD))
        return _finished((state ^ rest) * _MURMUR & _WORD if len(text) % 8 else state) % num_buckets

    return each_of(bucket, texts, dtype=INT64)


def _sip_rounds(count: int, a: int, b: int, c: int, d: int) -> tuple[int, int, int, int]:
    def turned(word: int, bits: int) -> int:
        return (word << bits | word >> 64 - bits) & _WORD

    for left, right in ((13, 16), (17, 21)) * count:
        a, c = a + b & _WORD, c + d & _WORD
        a, b, c, d = c, turned(b, left) ^ a, turned(a, 32), turned(d, right) ^ c
    return a, b, c, d


@converts("StringToHashBucketStrong", on_host=like_input(INT64))
def _sip_bucket(texts: Tensor, *, num_buckets: int, key: Sequence[int]) -> Tensor:
    """By Aumasson and Bernstein's SipHash-2-4."""
    start = struct.unpack(">4Q", b"somepseudorandomlygeneratedbytes")

    def bucket(text: bytes) -> int:
        a, b, c, d = (each ^ key[at % 2] & _WORD for at, each in enumerate(start))
        words, rest = _words(text)
        for word in (*words, rest | len(text) % 256 << 56):
            a, b, c, d = _sip_rounds(2, a, b, c, d ^ word)
            a ^= word
        a, b, c, d = _sip_rounds(4, a, b, c ^ 0xFF, d)
        return (a ^ b ^ c ^ d) % num_buckets

    return each_of(bucket, texts, dtype=INT64)


def _batch_size(columns: Tensors, count: int) -> Any:
    """The columns are the indices, values and shapes of `count` sparse tensors, then dense ones."""
    return columns[3 * count].shape[0] if columns[3 * count :] else columns[2 * count][0]


def _combinations(columns: Tensors, count: int) -> list[list[tuple[Any, ...]]]:
    """For each row, every way to take one value from each column."""
    rows: list[list[list[Any]]] = [
        [[] for _ in range(count)] + [dense[row].tolist() for dense in columns[3 * count :]]
        for row in range(_batch_size(columns, count))
    ]
    for column in range(count):
        for row, value in zip(columns[column][:, 0], columns[count + column].tolist(), strict=True):
            rows[row][column].append(value)
    return [list(itertools.product(*row)) for row in rows]


def _spelled(rows: list[list[tuple[Any, ...]]], separator: bytes) -> Any:
    def join(values: tuple[Any, ...]) -> bytes:
        return separator.join(x if type(x) is bytes else b"%d" % x for x in values)

    return as_sparse([list(map(join, row)) for row in rows], STRING)


def _crossed(columns: Tensors, *_: Tensor, N: int, out_type: DType = STRING, **__: Any) -> Any:
    return sparse(out_type, _batch_size(columns, N))


_SPARSE = "output_indices output_values output_shape"


@converts("SparseCross", outputs=_SPARSE, on_host=_crossed)
def _cross(
    columns: Tensors,
    *,
    N: int,
    hashed_output: bool,
    num_buckets: int,
    hash_key: int,
    out_type: DType,
) -> Any:
    def chained(state: int, word: int) -> int:
        return _finished(_absorbed(state ^ _MURMUR, word))

    def bucket(values: tuple[Any, ...]) -> int:
        return functools.reduce(chained, values, hash_key & _WORD) % (num_buckets or 2**63 - 1)

    if not hashed_output:
        return _spelled(_combinations(columns, N), b"_X_")
    rows = _combinations([fingerprint.evaluate(x) if x.dtype == STRING else x for x in columns], N)
    return as_sparse([list(map(bucket, row)) for row in rows], np.dtype(out_type))


@converts("SparseCrossV2", outputs=_SPARSE, on_host=_crossed)
def _cross_with(columns: Tensors, separator: Tensor, *, N: int) -> Any:
    return _spelled(_combinations(columns, N), separator.item())
