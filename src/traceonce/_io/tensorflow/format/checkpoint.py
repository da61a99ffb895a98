"""A checkpoint: a sorted table of entries in LevelDB's format, and shards that hold the data."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Iterator

import cramjam
import google_crc32c
import numpy as np

from traceonce._errors import LoadError
from traceonce._io.tensorflow.format import schema, tensors
from traceonce._io.tensorflow.format.folder import ModelFolder
from traceonce._io.tensorflow.format.schema import Message
from traceonce._io.tensorflow.format.tensors import Array

_PREFIX = "variables/variables"
_INDEX = f"{_PREFIX}.index"
_FOOTER = 48
_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_COPY_AGAIN = "Download or copy the model again"


class TensorBundle:
    """The tensors of a model's checkpoint, by key. A model without variables may have none."""

    def __init__(self, folder: ModelFolder) -> None:
        self._folder = folder
        self._entries = _read_table(folder.read(_INDEX)) if folder.has(_INDEX) else {}
        header = schema.parse("BundleHeaderProto", self._entries.get(b"", b""), _INDEX)
        if header.endianness:
            raise LoadError("its variables were written on a big-endian machine")
        self._shards = header.num_shards

    def __contains__(self, key: str) -> bool:
        return key.encode() in self._entries

    def read(self, key: str) -> Array | None:
        """The tensor under a key, with any slices joined, or None if NumPy lacks its dtype."""
        entry = self._entry(key.encode(), key)
        dtype = tensors.dtype_of(entry.dtype)
        if dtype is None:
            return None
        if not entry.slices:
            return self._tensor(entry, key)
        whole = np.zeros(tensors.full_shape(entry.shape), dtype)
        for part in entry.slices:
            spans = [(e.start, e.length if e.HasField("length") else -1) for e in part.extent]
            where = tuple(slice(at, None if size < 0 else at + size) for at, size in spans)
            whole[where] = self._tensor(self._entry(_slice_key(key, spans), key), key)
        return whole

    def _entry(self, raw_key: bytes, key: str) -> Message:
        if raw_key not in self._entries:
            self._folder.open(_INDEX).close()  # If that is missing, it is the better thing to say.
            raise LoadError(f"{_INDEX} has no value for {key!r}. Is it from another model?")
        return schema.parse("BundleEntryProto", self._entries[raw_key], _INDEX)

    def _tensor(self, entry: Message, key: str) -> Array:
        name = f"{_PREFIX}.data-{entry.shard_id:05}-of-{self._shards:05}"
        if not self._folder.has(name):
            raise LoadError(f"the shard {name} is missing. Copy the whole variables folder")
        with self._folder.open(name) as shard:
            if not 0 <= entry.offset <= entry.offset + entry.size <= shard.seek(0, os.SEEK_END):
                raise LoadError(f"the shard {name} is truncated before {key!r}. {_COPY_AGAIN}")
            shard.seek(entry.offset)
            data = shard.read(entry.size)
        dtype, shape = tensors.dtype_of(entry.dtype), tensors.full_shape(entry.shape)
        what = f"{key!r} in {name}"
        if dtype is None or dtype == tensors.STRING:
            return _strings(data, math.prod(shape), entry.crc32c, what).reshape(shape)
        _verify(data, entry.crc32c, what)
        return tensors.from_bytes(data, dtype).reshape(shape)


def _verify(data: bytes, stored: int, what: str) -> None:
    crc = google_crc32c.value(data)
    # It is stored rotated and shifted, since a checksum of data that holds checksums is weak.
    if ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF != stored:
        raise LoadError(f"{what} fails its checksum, so the file is corrupt. {_COPY_AGAIN}")


class _Cursor:
    """Reads bytes and varints in sequence."""

    def __init__(self, data: bytes, what: str = _INDEX) -> None:
        self._data, self._what, self.position = data, what, 0

    def take(self, count: int) -> bytes:
        self.position += count
        if self.position > len(self._data):
            raise LoadError(f"{self._what} is corrupt: it ends too soon. {_COPY_AGAIN}")
        return self._data[self.position - count : self.position]

    def varint(self) -> int:
        value = 0
        for shift in range(0, 64, 7):
            byte = self.take(1)[0]
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                break
        return value


def _strings(data: bytes, count: int, checksum: int, what: str) -> Array:
    """Decode a tensor of strings: the lengths, a checksum of those, and then the bytes."""
    cursor = _Cursor(data, what)
    lengths = [cursor.varint() for _ in range(count)]
    # The entry's checksum covers the lengths as uint32, not as they are written.
    _verify(np.array(lengths).astype("<u4").tobytes() + data[cursor.position :], checksum, what)
    cursor.take(4)
    return np.array([cursor.take(length) for length in lengths], tensors.STRING)


def _read_table(data: bytes) -> dict[bytes, bytes]:
    if len(data) < _FOOTER or not data.endswith(_MAGIC):
        raise LoadError(f"{_INDEX} is truncated, or is not a checkpoint's index. {_COPY_AGAIN}")
    footer = _Cursor(data[-_FOOTER:])
    footer.varint(), footer.varint()  # The place of the filters, which TensorFlow does not write.
    blocks = (_block(data, _Cursor(place)) for _, place in _block(data, footer))
    return dict(itertools.chain.from_iterable(blocks))


def _block(table: bytes, place: _Cursor) -> Iterator[tuple[bytes, bytes]]:
    """The keys and values of one block. Each key shares a prefix with the one before."""
    reader = _Cursor(table)
    reader.position = place.varint()
    stored = reader.take(place.varint() + 1)
    _verify(stored, int.from_bytes(reader.take(4), "little"), f"a block of {_INDEX}")
    block, is_compressed = stored[:-1], stored[-1]
    if is_compressed:
        block = bytes(cramjam.snappy.decompress_raw(block))
    restarts = int.from_bytes(block[-4:], "little")
    cursor, key = _Cursor(block), b""
    while cursor.position < len(block) - 4 * (restarts + 1):
        shared, own, size = cursor.varint(), cursor.varint(), cursor.varint()
        key = key[:shared] + cursor.take(own)
        yield key, cursor.take(size)


def _slice_key(key: str, spans: list[tuple[int, int]]) -> bytes:
    """The key of one part of a tensor, in a code whose bytes sort as its numbers do."""

    def signed(number: int) -> bytes:
        # As many leading ones as there are bytes, inverted for a negative number.
        size = max(number, ~number).bit_length() // 7 + 1
        ones = ((1 << size) - 1) << (7 * size)
        return ((number % (1 << 8 * size)) ^ ones).to_bytes(size, "big")

    rank = bytes([1, len(spans)]) if spans else b"\0"
    numbers = b"".join(signed(number) for span in spans for number in span)
    return b"\0" + key.encode() + b"\0\1" + rank + numbers
