"""Arrays in a manifest: a scalar stands in place, and any other has a member of its own."""

from __future__ import annotations

import hashlib

import numpy as np

from traceonce._graph.types import DTYPES, Array
from traceonce._saving import container
from traceonce._saving.records import Record, Refused, brief, choose, expect, field


class ArrayWriter:
    """Collects the arrays of a file, each content once."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self._numbers: dict[tuple[str, tuple[int, ...], bytes], int] = {}

    def add(self, array: Array, *, is_unique: bool = False) -> Record:
        """`is_unique` saves the search for an equal array."""
        if array.dtype.name not in DTYPES:
            raise Refused(f"an array of dtype {array.dtype} cannot be saved")
        array = container.little_endian(np.asarray(array))
        if not array.ndim:
            return {"dtype": array.dtype.name, "bytes": array.tobytes().hex()}
        if is_unique:
            self.arrays.append(array)
            return {"member": len(self.arrays) - 1}
        content = (array.dtype.name, array.shape, hashlib.sha256(array.data).digest())
        if content not in self._numbers:
            self._numbers[content] = len(self.arrays)
            self.arrays.append(array)
        return {"member": self._numbers[content]}


def read_array(record: object, file: container.Reader) -> Array:
    if "member" in expect(record, dict, "an array"):
        return file.array(field(record, "member", int))
    dtype = choose(DTYPES, field(record, "dtype", str), "dtype")
    data = bytearray.fromhex(field(record, "bytes", str))
    if len(data) != dtype.itemsize:
        raise Refused(f"{brief(record)} has the wrong number of bytes")
    return container.from_bytes(np.array(data, np.uint8), dtype, ())
