"""Arrays in a manifest: a scalar stands in place, and any other has a member of its own."""

from __future__ import annotations

import hashlib
import re
from typing import Any

import numpy as np

from traceonce._errors import TraceError
from traceonce._io.tonce import container, limits
from traceonce._io.tonce.records import Record, Refused, brief, choose, expect, field
from traceonce._ir.graph.strings import PackedStrings, as_strings, holds_strings
from traceonce._ir.graph.types import DTYPES, Array, DType


class ArrayWriter:
    """Collects the arrays of a file, each content once."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self._numbers: dict[tuple[str, tuple[int, ...], bytes], int] = {}

    def add(self, array: Array, *, is_unique: bool = False) -> Record:
        """The record that refers to an array. `is_unique` skips the search for an equal one."""
        if holds_strings(array):
            return self._strings(array)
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

    def _strings(self, array: Array) -> Record:
        try:
            packed = PackedStrings.of(as_strings(array))
        except (TraceError, UnicodeError) as error:
            raise Refused(f"an array of strings cannot be saved: {error}") from None
        return {"strings": list(map(self.add, packed)), "dtype": write_width(array.dtype)}


def write_width(dtype: DType) -> str:
    """The saved name of one of NumPy's string dtypes, such as `S5`."""
    return dtype.str[1:] if dtype.kind in "SU" else dtype.kind


def read_width(name: str) -> DType:
    if not re.fullmatch(r"[OT]|[SU][0-9]{1,8}", name):
        raise Refused(f"{brief(name)} is not a dtype of strings")
    return np.dtype(name)


def _read_strings(record: Record, file: container.Reader) -> Array:
    parts = [read_array(each, file) for each in field(record, "strings", list)]
    if [each.dtype.name for each in parts] != ["uint8", "int64", "bool"]:
        raise Refused("an array of strings needs bytes, lengths and flags")
    dtype, strings = read_width(field(record, "dtype", str)), PackedStrings(*parts).strings()
    room = limits.unpacked_bytes(sum(each.nbytes for each in parts))
    limits.within(strings.size * dtype.itemsize, room, "the size of an array of strings")
    array = strings.astype(dtype, copy=False)
    array.flags.writeable = False
    return array


def read_array(record: Any, file: container.Reader) -> Array:
    if "strings" in expect(record, dict, "an array"):
        return _read_strings(record, file)
    if "member" in record:
        return file.array(field(record, "member", int))
    dtype = choose(DTYPES, field(record, "dtype", str), "dtype")
    data = bytearray.fromhex(field(record, "bytes", str))
    if len(data) != dtype.itemsize:
        raise Refused(f"{brief(record)} has the wrong number of bytes")
    return container.from_bytes(np.array(data, np.uint8), dtype, ())
